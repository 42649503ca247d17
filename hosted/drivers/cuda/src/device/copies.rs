//! Rectangles, fills and access to peers.

use super::{Gpu, handle, raw};
use crate::api::{PEER_ALREADY_ENABLED, out};
use core::ffi::c_int;
use core::ptr::null_mut;
use cudarc::driver::sys::{self, CUmemorytype::*};
use outboard_core::driver::{Direction, DriverResult, Failure, Native, Queue, Rect};

pub(super) fn describe_copy(direction: Direction, rect: &Rect) -> sys::CUDA_MEMCPY3D {
    let kind =
        |on_host| if direction == on_host { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_UNIFIED };
    sys::CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: kind(Direction::ToDevice),
        srcHost: raw(rect.from.address),
        srcDevice: rect.from.address,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: rect.from.row_pitch as usize,
        srcHeight: (rect.from.slice_pitch / rect.from.row_pitch) as usize,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: kind(Direction::ToHost),
        dstHost: raw(rect.to.address),
        dstDevice: rect.to.address,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: rect.to.row_pitch as usize,
        dstHeight: (rect.to.slice_pitch / rect.to.row_pitch) as usize,
        WidthInBytes: rect.width as usize,
        Height: rect.height as usize,
        Depth: rect.depth as usize,
    }
}

// SAFETY: each unsafe method here implements the `Driver` method that calls it, and relies on that
// method's safety contract. Every CUDA call is made with the device's context current, and with
// valid output pointers.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is given above")]
impl Gpu {
    pub(super) unsafe fn copy_3d(
        &self,
        queue: Queue,
        direction: Direction,
        rect: &Rect,
    ) -> DriverResult<()> {
        let copy = describe_copy(direction, rect);
        self.context.enter(|api| unsafe { api.cuMemcpy3DAsync(&copy, raw(queue.0)) })
    }

    pub(super) unsafe fn set_memory(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        let (count, stream) = (len as usize / pattern.len(), raw(queue.0));
        self.context.enter(|api| match *pattern {
            [a, b, c, d] => unsafe {
                api.cuMemsetD32Async(address, u32::from_ne_bytes([a, b, c, d]), count, stream)
            },
            [a, b] => unsafe {
                api.cuMemsetD16Async(address, u16::from_ne_bytes([a, b]), count, stream)
            },
            _ => unsafe { api.cuMemsetD8Async(address, pattern[0], count, stream) },
        })
    }

    pub(super) unsafe fn enable_peer(&self, peer: Native) -> DriverResult<bool> {
        if peer.context == handle(self.context.handle()) {
            return Ok(true);
        }
        self.context.enter(|api| {
            if out(|can| unsafe {
                api.cuDeviceCanAccessPeer(can, self.context.device, peer.device as c_int)
            })? == 0
            {
                return Ok(false);
            }
            match unsafe { api.cuCtxEnablePeerAccess(raw(peer.context), 0) } {
                Err(error) if error.failure == Failure::DeviceLost => Err(error),
                // A device can have only so many peers; beyond them, copies go through the host.
                Err(error) => Ok(error.code == PEER_ALREADY_ENABLED),
                Ok(()) => Ok(true),
            }
        })
    }
}
