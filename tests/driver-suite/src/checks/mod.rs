//! The checks, by subject.

/// Lists a module's checks under their own names.
macro_rules! checks {
    ($subject:literal: $($(#[$condition:meta])* $check:ident),* $(,)?) => {
        pub(super) const CHECKS: &[super::Check] =
            &[$($(#[$condition])* (concat!($subject, "::", stringify!($check)), $check)),*];
    };
}

/// Skips the check unless the device has these capabilities.
macro_rules! need {
    ($rig:ident, $($capability:ident)|+) => {$(
        crate::verdict::skip_unless(
            super::has($rig, outboard_core::driver::Capabilities::$capability),
            concat!("the device lacks ", stringify!($capability)),
        )?;
    )+};
}

mod copies;
mod device;
mod events;
mod launches;
mod memory;
mod modules;
mod queues;
#[cfg(feature = "std")]
mod threads;

use outboard_core::driver::Capabilities;

use crate::rig::Rig;
use crate::verdict::Outcome;

pub(crate) type Check = (&'static str, fn(&Rig<'_>) -> Outcome);

pub(crate) const PLAIN: &[&[Check]] = &[
    device::CHECKS,
    memory::CHECKS,
    copies::CHECKS,
    queues::CHECKS,
    events::CHECKS,
    #[cfg(feature = "std")]
    threads::CHECKS,
];

pub(crate) const ON_IMAGE: &[&[Check]] = &[modules::CHECKS, launches::CHECKS];

pub(crate) const LAST: &[&[Check]] =
    &[&[("queues::failed_work_is_reported", queues::failed_work_is_reported)]];

/// The core queues no callbacks behind a cache that DMA does not snoop, so neither does the suite.
fn has(rig: &Rig<'_>, capability: Capabilities) -> bool {
    rig.info().has(capability)
        && (capability != Capabilities::CALLBACKS || rig.info().cache_line().is_none())
}
