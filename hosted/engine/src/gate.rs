//! Keeps device memory still around a kernel that is recorded.
//!
//! While kernels are recorded, all work passes this gate. Other work shares it, and a recorded kernel has
//! it alone. One gate serves all devices, since a copy on one can write another's memory.

use core::cell::Cell;
use core::time::Duration;
use std::sync::{Condvar, LockResult, Mutex, PoisonError};

/// How long other work gives way to a recorder that waits. A running kernel may be waiting for that
/// very work, and then the recorder cannot come first.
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
    pub static HELD: Cell<(u32, bool)> = const { Cell::new((0, false)) };
}

/// Nothing panics under the lock.
fn sound<T>(locked: LockResult<T>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}

/// Waits until this thread may work: beside others, or `alone`.
pub fn enter(alone: bool) {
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

/// Ends what [`enter`] began.
pub fn leave(alone: bool) {
    HELD.set((0, false));
    let mut gate = sound(GATE.lock());
    (gate.taken, gate.sharing) = (false, gate.sharing - u32::from(!alone));
    if alone || gate.waiting != 0 {
        CHANGED.notify_all();
    }
}

/// Runs `work`, which takes memory away, when no other thread is recording.
pub(crate) fn shared<T>(work: impl FnOnce() -> T) -> T {
    if HELD.get().0 != 0 {
        return work();
    }
    enter(false);
    let done = work();
    leave(false);
    done
}
