//! Starting the library, listing its devices, and what is asked of a whole platform.

use crate::boundary::array;
use crate::objects::error::{Result, refuse};
use crate::objects::handles::Handle;
use crate::ol::ffi::{DeviceVisitor, InitArguments, non_null, required};
use crate::ol::releases::Release;
use crate::ol::session::Session;
use crate::ol::{devices, session};
use core::ffi::c_void;
use outboard_engine::loader::{self, RpcCallback};

/// # Safety
///
/// `arguments` is null or as long as its first member says, and its array is as long as it says.
pub(in crate::ol) unsafe fn init(
    release: &'static Release,
    arguments: *const InitArguments,
) -> Result<()> {
    if arguments.is_null() {
        return session::init(release, &[]);
    }
    // SAFETY: the caller's promise. The other members are read only if the size covers them.
    let platforms = unsafe {
        let size = (*arguments).size;
        if size < size_of::<InitArguments>() {
            refuse!(InvalidSize, "InitArgs has a Size of {size}, which is less than its members");
        }
        let InitArguments { platform_count, platforms, .. } = *arguments;
        if platform_count != 0 {
            non_null(platforms, "Platforms")?;
        }
        array(platforms, platform_count as usize)
    };
    session::init(release, platforms)
}

/// # Safety
///
/// `visit` is sound to call with `data`.
pub(in crate::ol) unsafe fn iterate(visit: Option<DeviceVisitor>, data: *mut c_void) -> Result<()> {
    // The session's lock is released before the callback runs, because it may call `olShutDown`.
    let (visit, handles) = session::with(|session| {
        Ok((required(visit, "Callback")?, devices::handles(&session.platforms)))
    })?;
    // SAFETY: the caller's promise.
    handles.into_iter().all(|handle| unsafe { visit(handle, data) });
    Ok(())
}

pub(in crate::ol) fn register_rpc_callback(
    session: &Session,
    platform: Handle,
    callback: Option<RpcCallback>,
) -> Result<()> {
    devices::platform(platform)?;
    let callback = required(callback, "Callback")?;
    // SAFETY: the program vouches for its callback. Kernels of the other platforms reach it too.
    unsafe { loader::register_rpc_callback(callback) };
    session.rpc_callbacks.lock().push(callback);
    Ok(())
}
