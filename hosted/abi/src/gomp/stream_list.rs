//! The streams behind a device's OpenACC queues and interop objects.

use super::stream::Stream;
use crate::boundary::Result;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use parking_lot::Mutex;
use std::sync::Arc;

/// A stream that we created for a queue stays listed until the device closes. That holds even after
/// `acc_set_cuda_stream` replaces it, because the program may have passed its handle to a library.
#[derive(Default)]
pub(super) struct StreamList {
    /// Whether a stream was ever added. Programs with no queues skip the lock.
    any: AtomicBool,
    streams: Mutex<Vec<Arc<Stream>>>,
}

impl StreamList {
    pub(super) fn add(&self, stream: Stream) -> Arc<Stream> {
        let stream = Arc::new(stream);
        self.streams.lock().push(Arc::clone(&stream));
        self.any.store(true, Relaxed);
        stream
    }

    #[inline]
    pub(super) fn are_idle(&self) -> bool {
        !self.any.load(Relaxed) || self.streams.lock().iter().all(|stream| stream.is_idle())
    }

    /// Visits each stream without holding the list's lock. Another thread's removal shifts later
    /// entries down, so the walk goes backwards to miss none.
    #[inline]
    fn each(&self, visit: impl Fn(&Stream) -> Result<()>) -> Result<()> {
        if !self.any.load(Relaxed) {
            return Ok(());
        }
        let count = self.streams.lock().len();
        let at = |index: usize| self.streams.lock().get(index).cloned();
        (0..count).rev().filter_map(at).try_for_each(|stream| visit(&stream))
    }

    #[inline]
    pub(super) fn synchronize(&self) -> Result<()> {
        self.each(Stream::synchronize)
    }

    #[inline]
    pub(super) fn run_tasks(&self) -> Result<()> {
        self.each(|stream| Ok(stream.run_tasks()?))
    }

    /// Removes a stream if the program lent it to us.
    pub(super) fn forget(&self, stream: Arc<Stream>) -> Result<()> {
        if stream.is_owned { Ok(()) } else { self.remove(stream) }
    }

    /// Closes a stream, unless another thread is still using it. Then it stays listed.
    pub(super) fn remove(&self, stream: Arc<Stream>) -> Result<()> {
        let mut streams = self.streams.lock();
        if Arc::strong_count(&stream) > 2 {
            return Ok(());
        }
        streams.retain(|listed| !Arc::ptr_eq(listed, &stream));
        drop(streams);
        Arc::into_inner(stream).map_or(Ok(()), Stream::close)
    }

    /// Closes the newest first, because a stream that the program set may wrap an older one of
    /// ours.
    pub(super) fn close(self) -> Result<()> {
        let streams = self.streams.into_inner().into_iter().rev().filter_map(Arc::into_inner);
        streams.map(Stream::close).fold(Ok(()), Result::and)
    }
}
