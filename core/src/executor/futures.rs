//! Waits for `async` code, which sleep until the device's interrupt wakes them.

use super::{Executor, Mark, Shell};
use crate::Result;
use crate::queues::Lease;
use core::future::poll_fn;
use core::task::{Context, Poll};

impl<'a, H: Shell> Executor<'a, H> {
    /// Like [`Executor::wait`], but lets other tasks run. [`Shell::register_waker`] says when to
    /// look again. The timeout runs from this call.
    ///
    /// Dropping the future does not cancel the work: wait again, or release the lease.
    pub fn wait_async<'l>(
        &self,
        lease: &'l mut Lease,
    ) -> impl Future<Output = Result<()>> + use<'a, 'l, H> {
        self.until(move |executor| {
            // As after a failed `wait`, the queue must be idle when the caller gets the error.
            executor.poll(lease).inspect_err(|_| _ = executor.wait(lease))
        })
    }

    /// Like [`Executor::wait_mark`], but lets other tasks run: see [`Executor::wait_async`].
    pub fn wait_mark_async<'m>(
        &self,
        mark: &'m Mark,
    ) -> impl Future<Output = Result<()>> + use<'a, 'm, H> {
        self.until(move |executor| executor.poll_mark(mark))
    }

    // Not an `async fn`, which holds a panic for being polled after it has completed.
    fn until<F: FnMut(Self) -> Result<bool>>(
        self,
        mut is_done: F,
    ) -> impl Future<Output = Result<()>> + use<'a, H, F> {
        let deadline = self.deadline();
        poll_fn(move |context: &mut Context<'_>| {
            let time_left = deadline.map(|deadline| self.time_left(deadline));
            // Register first, or an interrupt right after the query would wake nobody.
            self.shell.register_waker(context.waker(), time_left);
            match is_done(self) {
                Ok(false) if time_left == Some(0) => Poll::Ready(Err(self.time_out())),
                Ok(false) => Poll::Pending,
                done => Poll::Ready(done.map(drop)),
            }
        })
    }
}
