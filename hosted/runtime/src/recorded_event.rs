//! The driver's event behind an [`Event`](crate::Event), which its clones and the waker thread
//! share, or behind a checkpoint of a stream.

use crate::device::Device;
use crate::entry::{check_process, check_thread};
use crate::error::{Error, Result};
use core::mem::ManuallyDrop;
use outboard_core::executor::Mark;
use std::sync::Arc;

pub(crate) type Progress = outboard_engine::stream::Progress<Error>;

pub(crate) struct RecordedEvent {
    pub(crate) device: Device,
    pub(crate) progress: Arc<Progress>,
    /// The index of the submission that recorded it.
    pub(crate) index: u64,
    pub(crate) mark: ManuallyDrop<Mark>,
    pub(crate) timed: bool,
}

impl RecordedEvent {
    pub(crate) fn is_done(&self) -> Result<bool> {
        check_thread()?;
        let passed = self.device.0.executor().poll_mark(&self.mark);
        self.conclude(passed)
    }

    pub(crate) fn wait(&self) -> Result<()> {
        check_thread()?;
        let waited = self.device.0.executor().wait_mark(&self.mark);
        self.conclude(waited.map(|()| true)).map(drop)
    }

    /// Passes the result of a poll or a wait on to the queue's progress, and returns any failure of
    /// the queue or its device.
    fn conclude(&self, passed: outboard_core::Result<bool>) -> Result<bool> {
        let passed = passed.map_err(|error| self.progress.fail(error.into()))?;
        if passed {
            // If the event proves nothing, index 0 is passed instead. That marks no work as
            // complete, but still takes on the failures of the queues that this one followed.
            self.progress.pass(if self.device.events_prove_success() { self.index } else { 0 });
        }
        self.progress.check()?;
        // A driver may report a lost device only once, and another thread may have got that report.
        self.device.0.executor().open()?;
        Ok(passed)
    }
}

impl Drop for RecordedEvent {
    fn drop(&mut self) {
        if check_process().is_ok() {
            // SAFETY: this is the destructor, so the mark is not used again.
            self.device.0.executor().release_mark(unsafe { ManuallyDrop::take(&mut self.mark) });
        }
    }
}
