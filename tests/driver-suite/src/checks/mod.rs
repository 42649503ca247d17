//! The checks, by subject.

/// Lists a module's checks under their own names.
macro_rules! checks {
    ($subject:literal: $($check:ident),* $(,)?) => {
        pub(super) const CHECKS: &[super::Check] =
            &[$((concat!($subject, "::", stringify!($check)), $check)),*];
    };
}

mod copies;
mod device;
mod events;
mod launches;
mod memory;
mod modules;
mod queues;

use crate::rig::{Outcome, Rig};

pub(crate) type Check = (&'static str, fn(&Rig<'_>) -> Outcome);

pub(crate) fn plain() -> impl Iterator<Item = Check> {
    [device::CHECKS, memory::CHECKS, copies::CHECKS, queues::CHECKS, events::CHECKS]
        .into_iter()
        .flatten()
        .copied()
}

pub(crate) fn on_image() -> impl Iterator<Item = Check> {
    modules::CHECKS.iter().chain(launches::CHECKS).copied()
}

pub(crate) const LAST: Check = ("queues::failed_work_is_reported", queues::failed_work_is_reported);
