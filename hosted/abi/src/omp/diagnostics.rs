//! What `LIBOMPTARGET_INFO` and the dump routines print.

use super::arguments::{Argument, Arguments};
use super::ffi::map;
use super::kernel::Kernel;
use super::source::{self, Location};
use super::target::{self, Target};
use crate::boundary::Failure;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use outboard_core::driver::{Direction, Launch};
use outboard_core::internal::Step;
use outboard_core::mapping::Origin;
use outboard_core::observe::{Happening, Observer};
use outboard_engine::{say, settings};

const ARGUMENTS: u32 = 0x01;
const ALREADY_MAPPED: u32 = 0x02;
const TABLE: u32 = 0x04;
const MAPPING_CHANGES: u32 = 0x08;
const LAUNCHES: u32 = 0x10;
const TRANSFERS: u32 = 0x20;
const UNMATCHED: u32 = 0x40;

/// What the program has set, if it fits 32 bits; else the environment's value holds.
static OVERRIDE: AtomicU64 = AtomicU64::new(u64::MAX);

#[inline]
fn wanted(topics: u32) -> bool {
    u32::try_from(OVERRIDE.load(Relaxed)).unwrap_or_else(|_| settings().info) & topics != 0
}

pub(super) fn inform(target: &Target, message: fmt::Arguments<'_>) {
    say(format_args!("device {}: {message}", target.number));
}

fn named(label: usize) -> String {
    source::variable(label).map_or_else(String::new, |name| format!(" ({name})"))
}

/// Makes the target its device's observer if anything is to be printed.
pub(super) fn observe_if_wanted(target: &'static Target) {
    if wanted(ALREADY_MAPPED | MAPPING_CHANGES | TRANSFERS | UNMATCHED) {
        target.device.observe_with(target);
    }
}

impl Observer for Target {
    fn observe(&self, happening: &Happening<'_>) {
        match *happening {
            Happening::Mapped { host, device, label } if wanted(MAPPING_CHANGES) => {
                inform(self, format_args!("mapped {host} to {device:#x}{}", named(label)));
            }
            Happening::Unmapped { host, device, label } if wanted(MAPPING_CHANGES) => {
                inform(self, format_args!("unmapped {host} from {device:#x}{}", named(label)));
            }
            Happening::Step(Step::Found { host, device, label }) if wanted(ALREADY_MAPPED) => {
                inform(self, format_args!("found {host} mapped to {device:#x}{}", named(label)));
            }
            Happening::Step(Step::Unmatched { host, label }) if wanted(UNMATCHED) => {
                inform(self, format_args!("{host:#x}{} has no device copy", named(label)));
            }
            Happening::Copied { direction, to, from, len, label } if wanted(TRANSFERS) => {
                let way = match direction {
                    Direction::ToDevice => "to the device",
                    Direction::ToHost => "to the host",
                    Direction::OnDevice => "on the device",
                };
                inform(
                    self,
                    format_args!(
                        "copying {len} bytes {way}, from {from:#x} to {to:#x}{}",
                        named(label)
                    ),
                );
            }
            _ => {}
        }
    }
}

fn clause(argument: &Argument) -> &'static str {
    match (argument.is(map::TO), argument.is(map::FROM)) {
        _ if argument.is(map::LITERAL) => "firstprivate",
        (to, _) if argument.is(map::PRIVATE) => {
            if to {
                "firstprivate"
            } else {
                "private"
            }
        }
        _ if argument.is(map::ATTACH) => "attach",
        (true, true) => "tofrom",
        (true, false) => "to",
        (false, true) => "from",
        (false, false) if argument.is(map::DELETE) => "delete",
        (false, false) => "alloc",
    }
}

/// Shows the table when its construct ends, if that is wanted.
pub(super) struct Shown(Option<&'static Target>);

impl Drop for Shown {
    #[inline]
    fn drop(&mut self) {
        self.0.into_iter().for_each(show_table);
    }
}

#[inline]
pub(super) fn construct(
    target: &'static Target,
    name: &str,
    location: Location,
    arguments: Arguments,
) -> Shown {
    if wanted(ARGUMENTS) {
        let describe = |argument: Argument| {
            let name =
                source::variable(argument.name).unwrap_or_else(|| format!("{:#x}", argument.begin));
            let implicit = if argument.is(map::IMPLICIT) { ", implicit" } else { "" };
            format!("\n    {}({name}), {} bytes{implicit}", clause(&argument), argument.size)
        };
        inform(
            target,
            format_args!(
                "{name}{}{}",
                location.at(),
                arguments.iter().map(describe).collect::<String>()
            ),
        );
    }
    Shown(wanted(TABLE).then_some(target))
}

#[inline]
pub(super) fn launching(target: &Target, kernel: &Kernel, launch: &Launch<'_>) {
    if wanted(LAUNCHES) {
        inform(
            target,
            format_args!(
                "launching {kernel} with {:?} teams of {:?} threads",
                launch.grid, launch.block
            ),
        );
    }
}

/// Passes on a failure that is about to end the program, after showing the table if that is wanted.
#[cold]
pub(super) fn failed(target: &'static Target, failure: Failure) -> Failure {
    drop(Shown(wanted(TABLE).then_some(target)));
    failure
}

pub(super) fn show_table(target: &Target) {
    let mut rows = String::new();
    let mut next = 0;
    while let Some(mapping) = target.executor().mapping_from(next) {
        let counts = match mapping.origin {
            Origin::Global => "declare target".to_owned(),
            Origin::Association => "associated".to_owned(),
            _ => format!("{} dynamic and {} held references", mapping.dynamic, mapping.structured),
        };
        rows += &format!(
            "\n    {} at {:#x} on the device, {counts}{}",
            mapping.host,
            mapping.device,
            named(mapping.label)
        );
        next = mapping.host.end();
    }
    inform(
        target,
        format_args!("mapping table:{}", if rows.is_empty() { " empty" } else { &rows }),
    );
}

/// Takes the place of `LIBOMPTARGET_INFO` from now on.
pub(super) fn set_topics(topics: u32) {
    OVERRIDE.store(topics.into(), Relaxed);
    target::known().into_iter().for_each(observe_if_wanted);
}
