//! A Level Zero driver on the CPU, which the real loader loads through `ZE_ENABLE_ALT_DRIVERS`.
//!
//! It has a discrete and an integrated GPU. Each command list runs on a thread of its own, and
//! kernels run through PoCL. A call that breaks a rule of the specification aborts the process.
//!
//! An object counts as in use until the *host has observed* that the last command naming it is
//! done, by synchronising with the list or with a later event. So a missing wait is caught on every
//! run, and not only when it loses a race.
//!
//! `control` has the functions with which tests make it fail, and `devices` the older drivers that
//! it can imitate.

#![allow(non_snake_case, reason = "entry points have Level Zero's names")]
#![allow(clippy::too_many_arguments, reason = "and its signatures")]

/// Ends the call as a violation unless the rule holds.
macro_rules! require {
    ($holds:expr, $($rule:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::state::Stop::Violation(format!($($rule)*)));
        }
    };
}

/// Defines entry points. Each body runs under the one lock, once fault injection has let it. A
/// handle in brackets must not be passed by two threads at once.
macro_rules! entry_points {
    ($(fn $name:ident $([$alone:ident])? ($state:pat $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) -> ze_result_t {
            $crate::state::enter(stringify!($name), &[$($alone)?], |$state| $body)
        }
    )*};
}

/// Exports the functions through which the loader asks for entry points.
macro_rules! tables {
    ($($table:ident { $($slot:literal => $name:ident,)* })*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $table(_: u32, table: *mut *const ()) -> u32 {
            $(if devices::exports(stringify!($name)) {
                // SAFETY: the slots come from the header of a loader no newer than this one.
                unsafe { table.add($slot).write($name as *const ()) };
            })*
            0
        }
    )*};
}

mod commands;
mod control;
mod devices;
mod events;
mod kernels;
mod lists;
mod memory;
mod modules;
mod pocl;
mod spirv;
mod state;

use {commands::*, devices::*, events::*, kernels::*, lists::*, memory::*, modules::*};

include!("slots.rs");
