//! Serves the calls that kernels make to the host through LLVM's RPC client.
//!
//! Whoever waits for the device answers meanwhile. A program can also leave a kernel running and
//! wait by other means, so the [`standby`] thread answers too.

pub(super) mod callbacks;
mod calls;
mod port;
mod printf;
mod standby;

use super::module::Module;
use crate::device::{Device, fatal};
use crate::failure::Result;
use crate::image::Image;
use crate::llvm_releases::{LlvmRelease, Rpc};
use crate::raw::pointer;
use core::ffi::CStr;
use core::fmt::Display;
use core::sync::atomic::{AtomicBool, Ordering};
use outboard_core::driver::Global;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_process::threads::relax;
use parking_lot::RwLock;
use port::{Layout, PORTS};
use std::sync::Arc;

const CLIENT: &CStr = c"__llvm_rpc_client";
const POINTER_TO_CLIENT: &CStr = c"__llvm_libc_rpc_client";

/// Each image has its own ports, because the locks that share them out are in the image.
struct Server {
    module: Module,
    /// What the front end's users call the device.
    label: String,
    memory: Allocation,
    layout: Layout,
    /// Which ports a host thread is serving.
    claimed: [AtomicBool; PORTS],
}

static SERVERS: RwLock<Vec<Arc<Server>>> = RwLock::new(Vec::new());

/// The image's client and its protocol, if it has one that it uses. Every GPU image from clang 22 has
/// the variable, and waits must not poll for the many that never touch it.
fn client_of(module: Module, image: &Image<'_>, symbols: &[&str]) -> Result<Option<(Global, Rpc)>> {
    // This one is there only if the program was linked with the GPU's C library.
    if symbols.contains(&&*POINTER_TO_CLIENT.to_string_lossy()) {
        let Some(rpc) = image.release.map(|it| it.rpc).filter(|rpc| rpc.is_behind_pointer) else {
            crate::fail!(
                "it has the RPC client of LLVM 18 or 19, and its program does not show which"
            );
        };
        let (address, len) = (module.read_word(POINTER_TO_CLIENT)?, port::client_bytes(rpc) as u64);
        return Ok(Some((Global { address, len }, rpc)));
    }
    if !image.uses(&CLIENT.to_string_lossy()) {
        return Ok(None);
    }
    let Some(global) = module.device.executor().global(module.id, CLIENT)? else { return Ok(None) };
    let fits = |rpc: Rpc| !rpc.is_behind_pointer && port::client_bytes(rpc) as u64 == global.len;
    let Some(release) = LlvmRelease::find(|it| fits(it.rpc)) else {
        let served = LlvmRelease::describe(|it| !it.rpc.is_behind_pointer).unwrap_or_default();
        crate::fail!(
            "its RPC client has {} bytes, so it speaks no protocol of LLVM {served}",
            global.len
        );
    };
    Ok(Some((global, release.rpc)))
}

/// Connects the image's client, if there is one, and has `construct` run the image's constructors.
pub(crate) fn start(
    module: Module,
    image: &Image<'_>,
    symbols: &[&str],
    label: &dyn Display,
    construct: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some((global, rpc)) = client_of(module, image, symbols)? else { return construct() };
    let device = module.device;
    let lanes = device.info().warp_size.clamp(1, 64) as usize;
    let size = Layout::size(lanes);
    let memory =
        device.executor().allocate(&Request::new(Pool::Host, size as u64).for_runtime())?;
    // SAFETY: it is host memory of that size, which the server keeps while the layout is used.
    let layout = unsafe {
        pointer::<u8>(memory.address()).write_bytes(0, size);
        Layout::new(memory.address(), lanes, rpc)
    };
    let claimed = [const { AtomicBool::new(false) }; PORTS];
    let server = Server { module, label: label.to_string(), memory, layout, claimed };
    module.write(global, &server.layout.client()[..])?;
    SERVERS.write().push(Arc::new(server));
    device.serve_with(move || serve(device));
    // This thread answers the constructors itself. It may hold the dynamic loader's lock, which a host
    // function would wait for if the standby thread called it.
    construct()?;
    standby::start(device)
}

/// Answers the calls that needed no reply and so outlived their kernel, and disconnects.
pub(crate) fn stop(module: Module) {
    let gone = SERVERS.write().extract_if(.., |server| server.module == module).next();
    let Some(server) = gone else { return };
    server.answer();
    // Its memory must be freed now, by this thread: the device may be about to shut down.
    (0..).take_while(|_| Arc::strong_count(&server) > 1).for_each(relax);
}

/// The list is not locked during a call, which may run any code of the program.
fn servers() -> impl Iterator<Item = Arc<Server>> {
    (0..).map_while(|index| SERVERS.read().get(index).cloned())
}

/// Returns whether the device has any client.
fn serve(device: &Device) -> bool {
    let mut any = false;
    for server in servers() {
        if core::ptr::eq(server.module.device, device) {
            any = true;
            server.answer();
        }
    }
    any
}

impl Server {
    /// Returns whether there was a call.
    fn answer(&self) -> bool {
        let mut any = false;
        for index in (0..PORTS).filter(|&index| self.layout.has_message(index)) {
            if self.claimed[index].swap(true, Ordering::Acquire) {
                continue;
            }
            let pause = |attempt| self.pause(attempt);
            if let Some(mut port) = self.layout.open(index, &pause) {
                let answered =
                    callbacks::offer(&mut port).and_then(|is_answered| match is_answered {
                        true => Ok(()),
                        // SAFETY: the kernel is a part of the program, and vouches for what it passes.
                        false => unsafe { calls::answer(self.module.device, &mut port) },
                    });
                if let Err(failure) = answered {
                    self.give_up(&failure);
                }
                port.close();
                any = true;
            }
            self.claimed[index].store(false, Ordering::Release);
        }
        any
    }

    /// Waits a little for the client, which a fault in its kernel may have silenced for good.
    fn pause(&self, attempt: u32) {
        relax(attempt);
        let executor = self.module.device.executor();
        if attempt % 4096 == 4095
            && let Err(error) = executor.with_queue(|lease| executor.poll(lease))
        {
            self.give_up(&error);
        }
    }

    /// The kernel would wait for ever, so the program has to end.
    fn give_up(&self, cause: &dyn Display) -> ! {
        fatal(format_args!("a call from a kernel on device {}: {cause}", self.label))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SAFETY: the image is going, so none of its kernels runs. A failure here is a lost
        // device, which the unloading reports.
        let _ = unsafe { self.module.device.executor().free_allocation(self.memory) };
    }
}
