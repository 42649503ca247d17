//! Closures that run on the host, in a queue's order.

use super::Device;
use core::cell::Cell;
use core::ffi::c_void;
use outboard_core::Result;
use outboard_core::events::Lease;

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a queued closure, and so must not call a driver.
#[inline]
pub fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Runs work that a driver has called, and that does not unwind.
pub fn as_callback(work: impl FnOnce()) {
    // A driver may run it on a thread that is waiting for the queue, which may be in a callback too.
    let outer = IN_CALLBACK.replace(true);
    work();
    IN_CALLBACK.set(outer);
}

/// A panic cannot unwind out of an `extern "C"` function: it ends the program with its message.
unsafe extern "C" fn run<F: FnOnce()>(closure: *mut c_void) {
    // SAFETY: `call_host` leaked this box, and the driver calls once.
    as_callback(unsafe { Box::from_raw(closure.cast::<F>()) });
}

impl Device {
    /// Queues `closure`, which may free memory but must not call the driver. After an error it has
    /// been dropped. If the device is lost first, it may be neither called nor dropped.
    pub fn call_host<F: FnOnce() + Send + 'static>(
        &self,
        lease: &mut Lease,
        closure: F,
    ) -> Result<()> {
        let closure = Box::into_raw(Box::new(closure));
        // SAFETY: the closure borrows nothing and can go to any thread. After an error the driver
        // does not have it.
        unsafe {
            self.executor()
                .call_host(lease, run::<F>, closure.cast())
                .inspect_err(|_| drop(Box::from_raw(closure)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::channel;

    #[test]
    fn a_closure_knows_that_it_is_a_callback_and_holds_back_a_queue_that_follows() {
        let [first, second, ..] = crate::discovery::devices_of("cpu").unwrap() else { panic!() };
        let (tell, told) = channel();
        let mut leases = [first, second].map(|device| device.executor().lease().unwrap());
        let tell_first = tell.clone();
        first
            .call_host(&mut leases[0], move || tell_first.send((1, in_callback())).unwrap())
            .unwrap();
        let mark = first.executor().mark(&mut leases[0], true).unwrap();
        crate::place::follow(second, &mut leases[1], first, &mark).unwrap();
        first.executor().release_mark(mark);
        second.call_host(&mut leases[1], move || tell.send((2, in_callback())).unwrap()).unwrap();
        let [earlier, later] = leases;
        second.executor().release(later).unwrap();
        assert_eq!(told.try_iter().collect::<Vec<_>>(), [(1, true), (2, true)]);
        assert!(!in_callback());
        first.executor().release(earlier).unwrap();
    }
}
