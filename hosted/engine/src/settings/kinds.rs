//! The kinds of value that settings take.

use super::{EarlyStart, LaunchRange, Offload, Profiling};
use crate::backends;
use outboard_core::executor::PinMapped;
use outboard_core::internal::Side;

/// How to read a value, and what to call it in a warning. The text is in lower case.
pub(super) struct Kind<T>(pub(super) fn(&str) -> Option<T>, pub(super) &'static str);

/// For what is made at once, so that a slip of the keyboard does not take the machine.
pub(super) const FEW: Kind<u32> =
    Kind(|text| or_zero(text).parse().ok().filter(|&n| n <= 1024), "a whole number up to 1024");
pub(super) const THREADS: Kind<u32> =
    Kind(|text| FEW.0(text).filter(|&n| n != 0), "a whole number from 1 to 1024");
pub(super) const POSITIVE: Kind<u32> =
    Kind(|text| text.parse().ok().filter(|&n| n != 0), "a whole number above 0");
/// `off` is not read here. For a cap, say, it could mean either no memory or no limit.
pub(super) const SIZE: Kind<u64> = Kind(size, "a size, such as 0, 4096, 64K or 2GiB");
/// For memory that is set aside, where `off` can only mean none.
pub(super) const RESERVE: Kind<u64> = Kind(|text| size(or_zero(text)), SIZE.1);
pub(super) const SMALL_SIZE: Kind<u32> =
    Kind(|text| size(text)?.try_into().ok(), "a size below 4GiB");
pub(super) const SWITCH: Kind<bool> = Kind(switch, "on or off");
pub(super) const MASK: Kind<u32> = Kind(mask, "a bit mask, such as 16, 0x30 or -1");
pub(super) const OFFLOAD: Kind<Offload> = Kind(offload, "default, mandatory or disabled");
pub(super) const OPTIMISATION: Kind<u8> = Kind(optimisation, "-O0 to -O4");
pub(super) const JIT_LEVEL: Kind<u8> = Kind(jit_level, "0, 1, 2 or 3");
pub(super) const DEVICE: Kind<usize> = Kind(|text| text.parse().ok(), "a device's number");
pub(super) const LAUNCHES: Kind<LaunchRange> = Kind(|text| text.parse().ok(), LaunchRange::FORM);
pub(super) const MICROSECONDS: Kind<u64> =
    Kind(nanoseconds, "a whole number of microseconds, or a time such as 500us or 2ms");
pub(super) const PINNING: Kind<PinMapped> = Kind(pin_mapped, "on, off or mandatory");
pub(super) const EARLY: Kind<EarlyStart> = Kind(early_start, "on, off or auto");
pub(super) const PROFILING: Kind<Profiling> = Kind(profiling, "on, off, time or all");
pub(super) const GUARD_PAGES: Kind<Option<Side>> = Kind(guard_pages, "after, before or off");
pub(super) const BACKENDS: Kind<Vec<&'static str>> =
    Kind(backend_names, "all, none, or names from `outboard info`, separated by commas");

pub(super) fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "on" | "yes" | "true" | "enabled" => Some(true),
        "0" | "off" | "no" | "false" | "none" | "disabled" => Some(false),
        _ => None,
    }
}

pub(super) fn or_zero(text: &str) -> &str {
    if switch(text) == Some(false) { "0" } else { text }
}

fn mask(text: &str) -> Option<u32> {
    let text = or_zero(text);
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok().or_else(|| text.parse::<i32>().ok().map(i32::cast_unsigned)),
    }
}

fn number_and_unit(text: &str) -> Option<(u64, &str)> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, unit.trim_start()))
}

fn size(text: &str) -> Option<u64> {
    size_in(text, 0)
}

/// A size in bytes, where a plain number counts units of `1 << usual` bytes.
pub(super) fn size_in(text: &str, usual: u32) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let shift = match unit {
        "" => usual,
        "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    number.checked_mul(1 << shift)
}

/// A plain number counts microseconds.
fn nanoseconds(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(or_zero(text))?;
    number.checked_mul(match unit {
        "ns" => 1,
        "" | "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        _ => return None,
    })
}

/// LLVM's manual likens it to the compiler's option, so people write that too.
fn jit_level(text: &str) -> Option<u8> {
    let digit = text.strip_prefix("-o").or(text.strip_prefix('o')).unwrap_or(text);
    digit.parse().ok().filter(|&level| level <= 3)
}

fn offload(text: &str) -> Option<Offload> {
    match text {
        "default" => Some(Offload::Default),
        "mandatory" => Some(Offload::Mandatory),
        "disabled" => Some(Offload::Disabled),
        _ => None,
    }
}

/// Of several options the last counts.
fn optimisation(text: &str) -> Option<u8> {
    let level = |option: &str| option.strip_prefix("-o")?.parse().ok().filter(|&level| level <= 4);
    text.split_whitespace().map(level).collect::<Option<Vec<u8>>>()?.pop()
}

fn pin_mapped(text: &str) -> Option<PinMapped> {
    match (text, switch(text)) {
        ("mandatory", _) => Some(PinMapped::Always),
        (_, on) => on.map(|on| if on { PinMapped::IfPossible } else { PinMapped::Never }),
    }
}

fn early_start(text: &str) -> Option<EarlyStart> {
    match (text, switch(text)) {
        ("auto" | "default", _) => Some(EarlyStart::IfSafe),
        (_, on) => on.map(|on| if on { EarlyStart::On } else { EarlyStart::Off }),
    }
}

fn profiling(text: &str) -> Option<Profiling> {
    match (text, switch(text)) {
        ("all", _) => Some(Profiling::All),
        ("time", _) => Some(Profiling::Time),
        (_, on) => on.map(|on| if on { Profiling::Waste } else { Profiling::Off }),
    }
}

fn guard_pages(text: &str) -> Option<Option<Side>> {
    match (text, switch(text)) {
        ("before", _) => Some(Some(Side::Before)),
        ("after", _) => Some(Some(Side::After)),
        (_, on) => on.map(|on| on.then_some(Side::After)),
    }
}

fn backend_names(text: &str) -> Option<Vec<&'static str>> {
    let named = |name: &str| {
        let name = name.replace('_', "-");
        backends::named(&name).map(|backend| backend.facts().name)
    };
    let names = text.split(|c: char| c.is_whitespace() || ",;:".contains(c));
    match text {
        "all" => Some(backends::all().iter().map(|backend| backend.facts().name).collect()),
        _ if switch(text) == Some(false) => Some(Vec::new()),
        _ => {
            let list: Option<Vec<_>> = names.filter(|name| !name.is_empty()).map(named).collect();
            list.filter(|list| !list.is_empty())
        }
    }
}
