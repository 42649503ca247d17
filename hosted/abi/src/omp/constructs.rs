//! `target data`, `enter data`, `exit data` and `update`.

use super::arguments::{Arguments, Borrowed, Phase};
use super::ffi::{ArgumentArrays, Ident, Mapper, map};
use super::source::Location;
use super::{deferred_waits, devices, diagnostics, host_sections, strided};
use crate::boundary::{Result, fatal};
use outboard_core::internal::prelude::*;
use outboard_tools as tools;
use outboard_tools::Site;

/// Carries out a data construct, or ends the program: there is no way to report its failure.
///
/// With `nowait` it is called inside a task, which is what lets the program go on meanwhile.
pub(super) fn run(phase: Phase, location: Location, device: i64, arguments: Arguments) {
    let name = match phase {
        Phase::Enter => "target enter data",
        Phase::Exit => "target exit data",
        Phase::Update => "target update",
    };
    let _call = tools::call(name, || location.site().unwrap_or_else(Site::caller));
    if let Err(failure) = try_run(phase, name, location, device, arguments) {
        fatal(format_args!("{name}{}: {failure}", location.at()));
    }
}

#[inline]
fn try_run(
    phase: Phase,
    name: &str,
    location: Location,
    device: i64,
    arguments: Arguments,
) -> Result<()> {
    let Some(target) = devices::for_construct(device)? else { return Ok(()) };
    let _told = super::tool::data_construct(target, phase);
    let _shown = diagnostics::construct(target, name, location, arguments);
    if phase == Phase::Update && arguments.has_names() {
        for argument in arguments.iter().filter(|argument| !argument.is(map::STRIDED)) {
            // SAFETY: it is one of this update's, and not marked as strided.
            unsafe { strided::refuse_dropped_step(target, &argument) }?;
        }
    }
    if phase == Phase::Enter {
        host_sections::check(target, arguments);
    }
    let mut workspace = Borrowed::take();
    workspace.decode(arguments, phase)?;
    let (executor, plan) = (target.executor(), &mut workspace.plan);
    let has = |kind| arguments.iter().any(|argument| argument.is(kind));
    if deferred_waits::is_on() && has(map::RETURNED) {
        deferred_waits::hand_out();
    }
    let mut turn = deferred_waits::turn(target, || !has(map::STRIDED) && !has(map::RETURNED));
    turn.iter_mut().for_each(|turn| turn.begin(plan));
    // SAFETY: the items are the program's own memory, as its map clauses name it.
    let done = unsafe {
        match phase {
            Phase::Enter => executor.enter(plan),
            Phase::Exit => executor.exit(plan),
            Phase::Update => executor.update(plan),
        }
    };
    done.map_err(|error| {
        deferred_waits::blame_earlier(target, None, &error);
        diagnostics::failed(target, workspace.explain(error))
    })?;
    if let Some(turn) = turn {
        // SAFETY: the program's memory is valid until the construct returns.
        unsafe { turn.end(&mut workspace.plan, None) };
    }
    if phase == Phase::Update || workspace.plan.used_device() {
        executor.attach_thread();
    }
    match phase {
        Phase::Enter => workspace.return_addresses(target.device, arguments),
        Phase::Exit => {}
        Phase::Update => {
            for argument in arguments.iter().filter(|argument| argument.is(map::STRIDED)) {
                // SAFETY: it is marked as strided.
                unsafe { strided::update(target, &mut workspace, &argument, arguments) }?;
            }
        }
    }
    Ok(())
}

/// The `nowait` forms have four more parameters, for dependences that libomp has already met.
macro_rules! data_constructs {
    ($($name:ident: $phase:ident,)*) => {
        export! {$(
            fn $name(
                location: *const Ident, device: i64, count: i32, bases: *mut u64, begins: *const u64,
                sizes: *const i64, kinds: *const u64, names: *const usize, mappers: *const Option<Mapper>,
            ) {
                let arrays = ArgumentArrays { bases, begins, sizes, kinds, names, mappers };
                // SAFETY: these are the compiler's, and live until the call returns.
                let (location, arguments) = unsafe { (Location::new(location), Arguments::new(count.into(), arrays)) };
                run(Phase::$phase, location, device, arguments);
            }
        )*}
    };
}

data_constructs! {
    __tgt_target_data_begin_mapper: Enter,
    __tgt_target_data_begin_nowait_mapper: Enter,
    __tgt_target_data_end_mapper: Exit,
    __tgt_target_data_end_nowait_mapper: Exit,
    __tgt_target_data_update_mapper: Update,
    __tgt_target_data_update_nowait_mapper: Update,
}
