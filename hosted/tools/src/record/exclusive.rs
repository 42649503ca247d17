//! Gives a recorded kernel exclusive use of the devices, so that nothing else changes its memory.
//!
//! The engine's [gate](outboard_engine::gate) acts as a readers-writer lock. Ordinary work shares
//! the gate, and is waited for as soon as it is submitted, so no work is in flight outside the
//! gate.
//!
//! A recorded kernel holds the gate exclusively, from before its input is read until after its
//! output is.

use outboard_core::Error;
use outboard_core::driver::{Failure, Launch, Queue};
use outboard_core::internal::prelude::*;
use outboard_core::internal::{Step, Work};
use outboard_core::observe::Happening;
use outboard_engine::gate::{HELD, enter, leave};
use outboard_engine::{Device, say};

/// Records some kernels. Only one may be at work in a process.
pub trait Recorder {
    /// What is known of a launch that it wants.
    type Wanted;

    /// Whether it wants this launch. Other threads are still at work.
    fn wants(&self, device: &'static Device, launch: &Launch<'_>) -> Option<Self::Wanted>;

    /// The kernel is next, and no device is doing anything.
    fn before(&self, device: &'static Device, launch: &Launch<'_>, wanted: Self::Wanted);

    /// The kernel has ended, and nothing else has run since `before`.
    fn after(&self, succeeded: bool);
}

/// Runs each submission inside the gate, and calls the recorder around the launches that it wants.
/// It must be called for every happening of the device.
pub fn take_turns(recorder: &impl Recorder, device: &'static Device, happening: &Happening<'_>) {
    match (*happening, HELD.get()) {
        (Happening::Step(Step::Submitting { queue, work }), (0, _)) => {
            let wanted = match work {
                Work::Kernel(launch) => recorder.wants(device, launch).map(|it| (launch, it)),
                _ => None,
            };
            let Some((launch, wanted)) = wanted else { return enter(false) };
            // The queue may hold work that others put there.
            settle(device, queue, false);
            enter(true);
            recorder.before(device, launch, wanted);
        }
        (Happening::Step(Step::Submitted { queue, failed, starts, .. }), (1, alone)) => {
            let succeeded = settle(device, queue, starts) && !failed;
            if alone {
                recorder.after(succeeded);
            }
            leave(alone);
        }
        (Happening::Step(Step::Submitting { .. }), (depth, alone)) => HELD.set((depth + 1, alone)),
        // The depth is 0 if recording began in the middle of this work.
        (Happening::Step(Step::Submitted { .. }), (depth, alone)) => {
            HELD.set((depth.saturating_sub(1), alone))
        }
        _ => {}
    }
}

fn settle(device: &Device, queue: Queue, flush: bool) -> bool {
    // SAFETY: the thread that is notifying us holds the queue's lease.
    let settled = unsafe { device.executor().settle(queue, flush) };
    match settled {
        // The queue's owner hears of this from its next call.
        Err(Error::Driver(error)) if error.failure == Failure::DeviceLost => {}
        Err(error) => say(format_args!("error: work on {} failed: {error}", device.name())),
        Ok(()) => {}
    }
    settled.is_ok()
}
