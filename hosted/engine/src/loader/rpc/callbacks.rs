//! Lets the program answer opcodes of its own.
//!
//! Its callback is built from LLVM's `shared/rpc.h`, whose inline code sends and receives. So it is
//! handed a port in the form that this header gives one.

use super::port::Port;
use crate::failure::Result;
use crate::llvm_releases::LlvmRelease;
use core::ffi::c_void;
use parking_lot::RwLock;

/// It is given a port and the number of lanes, and returns a status.
pub type RpcCallback = unsafe extern "C" fn(*mut c_void, u32) -> u32;

const SUCCESS: u32 = 0;
const UNHANDLED: u32 = 0x1001;

#[repr(C)]
struct ServerPort {
    process: *const u64,
    /// Those of the server, which has one.
    active_lanes: u64,
    lanes: u32,
    index: u32,
    flag: u32,
    has_received: bool,
    holds_packets: bool,
}

static CALLBACKS: RwLock<Vec<RpcCallback>> = RwLock::new(Vec::new());

/// Has every call from a kernel offered to `callback`, after those that were registered earlier.
///
/// # Safety
///
/// It is sound to call with any port, on any thread, until it is unregistered.
pub unsafe fn register_rpc_callback(callback: RpcCallback) {
    let mut callbacks = CALLBACKS.write();
    if !callbacks.iter().any(|&known| core::ptr::fn_addr_eq(known, callback)) {
        callbacks.push(callback);
    }
}

/// Takes a callback off the list.
pub fn unregister_rpc_callback(callback: RpcCallback) {
    CALLBACKS.write().retain(|&known| !core::ptr::fn_addr_eq(known, callback));
}

/// Returns whether a callback has answered the call.
pub(super) fn offer(port: &mut Port<'_>) -> Result<bool> {
    // Callbacks came with the doorbell, and know no opcodes of 16 bits.
    let release = LlvmRelease::find(|it| it.rpc.has_doorbell);
    let Some(release) = release.filter(|_| !port.layout.rpc.is_behind_pointer) else {
        return Ok(false);
    };
    // The list is not locked during a call, which may register another.
    for callback in (0..).map_while(|index| CALLBACKS.read().get(index).copied()) {
        let (process, lanes) = (port.layout.server(release.rpc), port.layout.lanes as u32);
        let mut given = ServerPort {
            process: process.as_ptr(),
            active_lanes: 1,
            lanes,
            index: port.index as u32,
            flag: port.flag(),
            has_received: false,
            holds_packets: true,
        };
        // SAFETY: the promise made when it was registered.
        match unsafe { callback((&raw mut given).cast(), lanes) } {
            UNHANDLED => {}
            SUCCESS => {
                port.has_read = given.holds_packets;
                return Ok(true);
            }
            status => crate::fail!(
                "the program's callback for opcode {:#x} returned {status:#x}",
                port.opcode
            ),
        }
    }
    Ok(false)
}
