//! The host memory that the program has pinned with `olMemRegister`.

use outboard_core::Span;
use outboard_engine::Device;
use parking_lot::Mutex;

/// One call of `olMemRegister`.
pub(super) struct Registration {
    pub(super) device: &'static Device,
    pub(super) host: Span,
    /// The memory's device address. The program may unregister it by either address.
    pub(super) pinned: u64,
}

/// Registrations end with the session, even if another front end keeps the device open, because the
/// program may free the memory after `olShutDown`.
#[derive(Default)]
pub(super) struct Registrations(Mutex<Vec<Registration>>);

impl Registrations {
    pub(super) fn add(&self, registration: Registration) {
        self.0.lock().push(registration);
    }

    /// Removes the newest registration that starts at the address, or else the newest that contains
    /// it.
    pub(super) fn take(&self, device: &Device, address: u64) -> Option<Registration> {
        let mut all = self.0.lock();
        let offset = |it: &Registration| {
            let offsets = [it.host.start(), it.pinned].map(|start| address.wrapping_sub(start));
            let inside = offsets.into_iter().find(|&offset| offset < it.host.len());
            inside.filter(|_| core::ptr::eq(it.device, device))
        };
        let starting = all.iter().rposition(|it| offset(it) == Some(0));
        let index = starting.or_else(|| all.iter().rposition(|it| offset(it).is_some()))?;
        Some(all.remove(index))
    }

    /// Unpins everything. The queues must be idle.
    pub(super) fn release_all(&self) {
        for Registration { device, host, .. } in core::mem::take(&mut *self.0.lock()) {
            // SAFETY: no work is queued. It fails if another front end has unpinned it, which is as good.
            let _ = unsafe { device.executor().unpin(host.start()) };
        }
    }
}
