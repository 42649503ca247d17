//! Creating, destroying and waiting for queues, and queuing host functions on them.

use crate::objects::error::Result;
use crate::objects::handles::Handle;
use crate::ol::devices;
use crate::ol::ffi::{HostFunction, Out, required};
use crate::ol::session::Session;
use core::ffi::c_void;

pub(in crate::ol) fn create(session: &Session, device: Handle, out: Out<'_, Handle>) -> Result<()> {
    let (device, out) = (devices::real(device)?, out.required("Queue")?);
    out.write(session.queues.add(session.live_queues.create(device)?));
    Ok(())
}

/// Does not wait: the session keeps the queue until its work is over.
pub(in crate::ol) fn destroy(session: &Session, queue: Handle) -> Result<()> {
    session.queues.remove(queue)?.set_destroyed();
    session.live_queues.release_destroyed();
    Ok(())
}

#[inline]
pub(in crate::ol) fn sync(session: &Session, queue: Handle) -> Result<()> {
    session.queues.get(queue)?.sync()?;
    session.live_queues.flush_deferred_frees()
}

/// Starts the queue's work, and tells whether it has completed.
pub(in crate::ol) fn query(session: &Session, queue: Handle, out: Out<'_, bool>) -> Result<()> {
    let queue = session.queues.get(queue)?;
    let is_done = queue.poll().map_err(|error| queue.with_last_kernel(error))?;
    if let Some(out) = out.optional() {
        out.write(is_done);
    }
    Ok(())
}

/// # Safety
///
/// `function` is sound to call with `data`, on any thread.
pub(in crate::ol) unsafe fn call_host(
    session: &Session,
    queue: Handle,
    function: Option<HostFunction>,
    data: *mut c_void,
) -> Result<()> {
    let (queue, function) = (session.queues.get(queue)?, required(function, "Callback")?);
    // SAFETY: the caller's promise.
    unsafe { queue.call_host(function, data) }
}
