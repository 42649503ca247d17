//! The storage for a device's records, as the environment of the library's build sets it.

const fn setting(text: Option<&str>, default: usize) -> usize {
    let Some(text) = text else { return default };
    let Ok(value) = usize::from_str_radix(text, 10) else { panic!("a capacity is not a number") };
    value
}

const MANY: usize = setting(option_env!("OUTBOARD_MANY"), 64);
const FEW: usize = setting(option_env!("OUTBOARD_FEW"), 16);
const POOLS: usize = setting(option_env!("OUTBOARD_POOLS"), 5);

#[cfg(compact)]
pub(crate) type Records = outboard_core::storage::Compact<MANY, FEW, POOLS>;
#[cfg(not(compact))]
pub(crate) type Records = outboard_core::storage::Fixed<MANY, FEW, POOLS>;
