//! The header's handles. To C each is a pointer to an incomplete type, so that the compiler tells
//! them apart. Its value is a [`Handle`], and points to nothing.

use crate::objects::handles::Handle;

/// A GPU, or a CPU device. Its handle lasts as long as the process.
pub struct ob_device;
/// Devices that work together, and the host memory that is pinned for them.
pub struct ob_context;
/// Runs copies, kernels and host functions on one device, in order.
pub struct ob_stream;
/// A point in a stream's work. It may outlive the stream.
pub struct ob_event;
/// An image that is loaded on one device.
pub struct ob_program;
/// A kernel of a program. Its handle lasts until the program is unloaded.
pub struct ob_kernel;

#[inline]
pub(super) fn from_c<T>(handle: *mut T) -> Handle {
    Handle(handle.addr() as u64)
}

#[inline]
pub(super) fn to_c<T>(handle: Handle) -> *mut T {
    core::ptr::without_provenance_mut(handle.0 as usize)
}
