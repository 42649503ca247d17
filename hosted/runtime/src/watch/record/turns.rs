//! Keeps device memory still around a kernel that is recorded.
//!
//! All work is waited for as soon as it is given. Other work shares a lock meanwhile, and a recorded
//! kernel has it alone from before its input is read until after its output is. One lock serves all
//! devices, since a copy on one can write another's memory.

use crate::device::Device;
use crate::report::say;
use core::cell::Cell;
use core::time::Duration;
use outboard_core::Error;
use outboard_core::driver::{Failure, Launch, Queue};
use outboard_core::observe::{Happening, Work};
use std::sync::{Condvar, LockResult, Mutex, PoisonError};

/// How long other work gives way to a recorder that waits. A running kernel may be waiting for that
/// very work, and then the recorder's turn cannot come first.
const PATIENCE: Duration = Duration::from_millis(100);

struct Gate {
    sharing: u32,
    waiting: u32,
    taken: bool,
}

// The standard library's, since a thread's first wait in `parking_lot` takes the loader's lock, and
// a library's constructor that holds that may be waiting here.
static GATE: Mutex<Gate> = Mutex::new(Gate { sharing: 0, waiting: 0, taken: false });
static CHANGED: Condvar = Condvar::new();

thread_local! {
    /// How many pieces of work this thread is inside, and whether the outermost is recorded.
    static HELD: Cell<(u32, bool)> = const { Cell::new((0, false)) };
}

/// Nothing panics under the lock.
fn sound<T>(locked: LockResult<T>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}

fn enter(alone: bool) {
    let mut gate = sound(GATE.lock());
    if alone {
        gate.waiting += 1;
        gate = sound(CHANGED.wait_while(gate, |gate| gate.taken || gate.sharing != 0));
        (gate.waiting, gate.taken) = (gate.waiting - 1, true);
    } else {
        gate = sound(CHANGED.wait_timeout_while(gate, PATIENCE, |gate| gate.waiting != 0)).0;
        gate = sound(CHANGED.wait_while(gate, |gate| gate.taken));
        gate.sharing += 1;
    }
    HELD.set((1, alone));
}

fn leave(alone: bool) {
    HELD.set((0, false));
    let mut gate = sound(GATE.lock());
    (gate.taken, gate.sharing) = (false, gate.sharing - u32::from(!alone));
    if alone || gate.waiting != 0 {
        CHANGED.notify_all();
    }
}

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

/// Gives a recorder its turns. It must be told of every happening of the device.
pub fn take_turns(recorder: &impl Recorder, device: &'static Device, happening: &Happening<'_>) {
    match (*happening, HELD.get()) {
        (Happening::Submitting { queue, work }, (0, _)) => {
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
        (Happening::Submitted { queue, failed, starts, .. }, (1, alone)) => {
            let succeeded = settle(device, queue, starts) && !failed;
            if alone {
                recorder.after(succeeded);
            }
            leave(alone);
        }
        (Happening::Submitting { .. }, (depth, alone)) => HELD.set((depth + 1, alone)),
        // The depth is 0 if recording began in the middle of this work.
        (Happening::Submitted { .. }, (depth, alone)) => HELD.set((depth.saturating_sub(1), alone)),
        _ => {}
    }
}

fn settle(device: &Device, queue: Queue, flush: bool) -> bool {
    // SAFETY: the thread that is telling us of the queue holds its lease.
    let settled = unsafe { device.executor().settle(queue, flush) };
    match settled {
        // The queue's owner hears of this from its next call.
        Err(Error::Driver(error)) if error.failure == Failure::DeviceLost => {}
        Err(error) => say(format_args!("error: work on {} failed: {error}", device.name())),
        Ok(()) => {}
    }
    settled.is_ok()
}

/// Runs `work`, which takes memory away, when no other thread is recording.
pub(crate) fn between_turns<T>(work: impl FnOnce() -> T) -> T {
    if HELD.get().0 != 0 {
        return work();
    }
    enter(false);
    let done = work();
    leave(false);
    done
}
