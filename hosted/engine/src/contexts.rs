//! Devices that work together. The Rust API's contexts and liboffload's are both these.
//!
//! A context only names its devices. Each device keeps its one heap and its one pool of queues,
//! whichever contexts it is in.

use crate::device::Device;
use outboard_core::{Result, Span};
use std::sync::Arc;

/// A set of open devices, which is cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<[&'static Device]>);

impl Context {
    /// Opens the devices. One that is named twice counts once.
    pub fn open(devices: impl IntoIterator<Item = &'static Device>) -> Result<Self> {
        outboard_process::state::note_use();
        let mut members: Vec<&Device> = Vec::new();
        for device in devices {
            device.executor().open()?;
            if !members.iter().any(|&member| core::ptr::eq(member, device)) {
                members.push(device);
            }
        }
        Ok(Self(members.into()))
    }

    /// Its devices, in the order given.
    pub fn devices(&self) -> &[&'static Device] {
        &self.0
    }

    /// Whether the device is one of them.
    #[inline]
    pub fn contains(&self, device: &Device) -> bool {
        self.0.iter().any(|&member| core::ptr::eq(member, device))
    }

    /// Pins host memory for all its devices, or else for none.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until it is [unpinned](Self::unpin).
    pub unsafe fn pin(&self, host: Span) -> Result<()> {
        for (index, device) in self.0.iter().enumerate() {
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { device.executor().pin(host) } {
                // SAFETY: nothing has used these pins yet. The first failure is the one to report.
                let _ = unsafe { unpin_from(&self.0[..index], host.start()) };
                return Err(error);
            }
        }
        Ok(())
    }

    /// Undoes [`Context::pin`] on every device, and then reports the first failure.
    ///
    /// # Safety
    ///
    /// No queued work uses the memory.
    pub unsafe fn unpin(&self, address: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { unpin_from(&self.0, address) }
    }
}

/// Unpins in reverse order, since a later device may rely on an earlier one's lock of the pages.
///
/// # Safety
///
/// As for [`Context::unpin`].
unsafe fn unpin_from(devices: &[&Device], address: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    let unpin = |device: &&Device| unsafe { device.executor().unpin(address) };
    devices.iter().rev().map(unpin).fold(Ok(()), Result::and)
}
