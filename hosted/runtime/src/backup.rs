//! Undoes what a closure that failed has written to the user's slices.

use crate::error::{Error, ErrorKind, Result};
use parking_lot::Mutex;

/// Copies of host memory, which are put back when this is dropped, unless they have been discarded.
#[derive(Debug, Default)]
pub(crate) struct Backup(Mutex<Vec<(usize, Vec<u8>)>>);

impl Backup {
    /// # Safety
    ///
    /// The bytes are initialised, plain data and borrowed exclusively until this is dropped. Nothing
    /// is writing them now, and nothing uses them then.
    pub(crate) unsafe fn save(&self, address: u64, bytes: u64) -> Result<()> {
        let (address, len, mut copy) = (address as usize, bytes as usize, Vec::new());
        copy.try_reserve_exact(len).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        let start = core::ptr::with_exposed_provenance(address);
        // SAFETY: the caller's promise.
        copy.extend_from_slice(unsafe { core::slice::from_raw_parts(start, len) });
        self.0.lock().push((address, copy));
        Ok(())
    }

    pub(crate) fn discard(&self) {
        self.0.lock().clear();
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        for (address, copy) in self.0.get_mut() {
            let start = core::ptr::with_exposed_provenance_mut::<u8>(*address);
            // SAFETY: the promise made to `save`.
            unsafe { start.copy_from_nonoverlapping(copy.as_ptr(), copy.len()) };
        }
    }
}
