//! The uploads that regions have queued on a GPU's main stream, for threads that must see them done.

use super::stream::Stream;
use crate::boundary::Result;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};
use outboard_core::executor::Mark;
use outboard_engine::Executor;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct QueuedUploads {
    /// The index of the last one's submission.
    last: AtomicU64,
    /// An event behind the last one. Waiting for the stream would not do, because the kernel that
    /// follows may itself be waiting for the thread that asks.
    mark: Mutex<Option<Mark>>,
}

impl QueuedUploads {
    /// Notes an upload. libgomp's lock on the device keeps them in order.
    pub(super) fn note(&self, executor: Executor<'_>, mark: Mark, index: u64) {
        let earlier = self.mark.lock().replace(mark);
        self.last.store(index, Release);
        earlier.into_iter().for_each(|mark| executor.release_mark(mark));
    }

    /// Waits until they have all completed.
    #[inline]
    pub(super) fn land(&self, main: &Stream) -> Result<()> {
        let last = self.last.load(Acquire);
        // The driver allows no wait in a stream's callback.
        if main.progress().has_passed(last) || main.device().in_callback() {
            return Ok(());
        }
        let _inside = outboard_process::calls::enter();
        self.mark.lock().iter().try_for_each(|mark| main.executor().wait_mark(mark))?;
        main.progress().pass(last);
        Ok(())
    }

    pub(super) fn release(self, executor: Executor<'_>) {
        self.mark.into_inner().into_iter().for_each(|mark| executor.release_mark(mark));
    }
}
