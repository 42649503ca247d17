//! Contexts, as LLVM's main branch has them. No release has these calls, so they are not promised.

use super::info::{Subject, Value, no_such};
use super::queues;
use crate::boundary::array;
use crate::objects::error::{Result, refuse};
use crate::objects::handles::Handle;
use crate::ol::devices;
use crate::ol::ffi::{self, Out, non_null};
use crate::ol::releases::Release;
use crate::ol::session::Session;
use outboard_engine::contexts::Context;
use std::sync::Arc;

/// # Safety
///
/// `handles` is null, or has `count` elements.
pub(in crate::ol) unsafe fn create(
    session: &Session,
    count: usize,
    handles: *const Handle,
    out: Out<'_, Handle>,
) -> Result<()> {
    if count == 0 {
        refuse!(InvalidSize, "DevicesCount is 0");
    }
    non_null(handles, "Devices")?;
    // SAFETY: the caller's promise.
    let (handles, out) = (unsafe { array(handles, count) }, out.required("Context")?);
    let members = handles.iter().map(|&it| devices::real(it)).collect::<Result<Vec<_>>>()?;
    let first = members[0];
    if let Some(other) = members.iter().find(|it| it.facts().name != first.facts().name) {
        refuse!(InvalidDevice, "{} and {} are of different platforms", first.uid(), other.uid());
    }
    out.write(session.contexts.add(Arc::new(Context::open(members)?)));
    Ok(())
}

/// Its queues go on working, since they hold nothing of it.
pub(in crate::ol) fn destroy(session: &Session, context: Handle) -> Result<()> {
    session.contexts.remove(context).map(drop)
}

pub(in crate::ol) fn create_queue(
    session: &Session,
    context: Handle,
    device: Handle,
    out: Out<'_, Handle>,
) -> Result<()> {
    let (context, named) = (session.contexts.get(context)?, devices::real(device)?);
    if !context.contains(named) {
        refuse!(InvalidDevice, "{} is not in the context", named.uid());
    }
    queues::create(session, device, out)
}

impl Subject for Arc<Context> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.contexts.get(handle)
    }

    fn property(&self, _: &Release, property: u32) -> Result<Value> {
        let handles: Vec<_> = self.devices().iter().map(|it| devices::handle_of(it)).collect();
        Ok(match property {
            ffi::context::NUM_DEVICES => (handles.len() as u64).into(),
            ffi::context::DEVICES => handles.as_slice().into(),
            ffi::context::PLATFORM => devices::or_host(handles[0])?.platform.handle.into(),
            _ => return no_such("a context", property),
        })
    }
}
