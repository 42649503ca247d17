//! A session's Level Zero events, which are created in batches, reference-counted and reused.

use std::ptr::null_mut;
use std::time::Instant;

use outboard_core::driver::DriverResult;
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::{Caller, all};

/// Events in one Level Zero pool.
const BATCH: u32 = 64;

/// When a timed event signalled by the host's clock, as far as the polling thread of
/// [`crate::clock`] knows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostTime {
    /// No timed command is to signal it.
    Untimed,
    Pending,
    /// The event signalled shortly before this time.
    Seen(Instant),
}

struct Slot {
    handle: ze_event_handle_t,
    timed: bool,
    references: u32,
    /// Whether it may have signalled.
    used: bool,
    host_time: HostTime,
}

#[derive(Default)]
struct Slots {
    batches: Vec<ze_event_pool_handle_t>,
    all: Vec<Slot>,
    /// The indices of the slots that have no references: untimed ones first, then timed ones.
    free: [Vec<usize>; 2],
}

/// All Level Zero events of a session.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Slots>);

impl Pool {
    /// Adds a batch of events. If only some can be created, those are kept and the call succeeds.
    pub(crate) fn grow(
        &self,
        caller: &impl Caller,
        context: ze_context_handle_t,
        timed: bool,
    ) -> DriverResult<()> {
        let stamps = if timed { ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 };
        let description = tagged!(ze_event_pool_desc_t, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | stamps, count: BATCH);
        let mut batch = null_mut();
        // SAFETY: the context is open. Naming no device lets the queues of all wait for the events.
        unsafe {
            ze!(caller, zeEventPoolCreate(context, &description, 0, null_mut(), &mut batch))
        }?;

        let mut made = Vec::new();
        let result = (0..BATCH).try_for_each(|index| {
            let description = tagged!(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC,
                index: index, signal: ZE_EVENT_SCOPE_FLAG_HOST, wait: ZE_EVENT_SCOPE_FLAG_HOST);
            let mut handle = null_mut();
            // SAFETY: no other thread knows the batch, and the index is unused.
            unsafe { ze!(caller, zeEventCreate(batch, &description, &mut handle)) }?;
            made.push(Slot {
                handle,
                timed,
                references: 0,
                used: false,
                host_time: HostTime::Untimed,
            });
            Ok(())
        });
        if made.is_empty() {
            // SAFETY: the batch holds no event.
            return result.and(unsafe { ze!(caller, zeEventPoolDestroy(batch)) });
        }
        let slots = &mut *self.0.lock();
        slots.batches.push(batch);
        slots.free[usize::from(timed)].extend(slots.all.len()..slots.all.len() + made.len());
        slots.all.append(&mut made);
        Ok(())
    }

    /// Gives a free event its first reference. Returns its slot, its handle, and whether it has been
    /// used before and so needs a reset.
    pub(crate) fn acquire(&self, timed: bool) -> Option<(usize, ze_event_handle_t, bool)> {
        let mut slots = self.0.lock();
        let index = slots.free[usize::from(timed)].pop()?;
        let slot = &mut slots.all[index];
        (slot.references, slot.host_time) = (1, HostTime::Untimed);
        Some((index, slot.handle, std::mem::replace(&mut slot.used, true)))
    }

    pub(crate) fn retain(&self, slot: usize) {
        self.0.lock().all[slot].references += 1;
    }

    /// Adds a reference to each event whose time is pending, and passes its slot and handle to
    /// `keep`. The pool is locked meanwhile.
    pub(crate) fn retain_pending(&self, mut keep: impl FnMut(usize, ze_event_handle_t)) {
        for (index, slot) in self.0.lock().all.iter_mut().enumerate() {
            if slot.references != 0 && slot.host_time == HostTime::Pending {
                slot.references += 1;
                keep(index, slot.handle);
            }
        }
    }

    pub(crate) fn release(&self, index: usize) {
        let slots = &mut *self.0.lock();
        let slot = &mut slots.all[index];
        slot.references -= 1;
        if slot.references == 0 {
            slots.free[usize::from(slot.timed)].push(index);
        }
    }

    pub(crate) fn host_time(&self, slot: usize) -> HostTime {
        self.0.lock().all[slot].host_time
    }

    pub(crate) fn set_host_time(&self, slot: usize, host_time: HostTime) {
        self.0.lock().all[slot].host_time = host_time;
    }

    /// # Safety
    ///
    /// No signal of the session is used again.
    pub(crate) unsafe fn destroy(&self, caller: &impl Caller) -> DriverResult<()> {
        let slots = self.0.lock();
        // SAFETY: nothing names the events, and they go before their batches.
        unsafe {
            all(slots.all.iter().map(|slot| ze!(caller, zeEventDestroy(slot.handle))))
                .and(all(slots.batches.iter().map(|&it| ze!(caller, zeEventPoolDestroy(it)))))
        }
    }
}
