//! Launching kernels, in exactly the shape asked for.

use crate::boundary::array;
use crate::ol::devices;
use crate::ol::error::{Code, Error, Result, refuse};
use crate::ol::ffi::{LaunchSize, Out, required};
use crate::ol::handles::Handle;
use crate::ol::session::Session;
use crate::ol::site::Site;
use outboard_core::driver::{Arguments, Launch};
use outboard_core::internal::prelude::*;

fn shared_size(bytes: usize) -> Result<u32> {
    bytes
        .try_into()
        .or_else(|_| refuse!(InvalidSize, "no device has {bytes} bytes of shared memory"))
}

/// # Safety
///
/// `arguments` is null or has `size` bytes, and the kernel is sound with them and this shape.
#[allow(clippy::too_many_arguments, reason = "the header's six, the session and the site")]
pub(in crate::ol) unsafe fn launch(
    session: &Session,
    site: Site<'_>,
    queue: Handle,
    device: Handle,
    kernel: Handle,
    arguments: *const u8,
    size: usize,
    shape: Option<&LaunchSize>,
) -> Result<()> {
    if size != 0 && arguments.is_null() {
        refuse!(InvalidArgument, "ArgumentsData is null, and ArgumentsSize is {size}");
    }
    let device = devices::real(device)?;
    let found = session.symbols.with(kernel, |symbol| symbol.kernel_on(device))?;
    let (shape, queue) = (required(shape, "LaunchSizeArgs")?, session.queues.get_optional(queue)?);
    if let Some(other) = queue.as_ref().filter(|queue| !core::ptr::eq(queue.device, device)) {
        refuse!(InvalidDevice, "the queue is on {}, not on {}", other.device.uid(), device.uid());
    }
    // SAFETY: the caller's promise.
    let packed = unsafe { array(arguments, size) };
    let launch = Launch::new(found?, shape.groups, shape.group_size, Arguments::Packed(packed))
        .with_shared_bytes(shared_size(shape.shared_bytes)?);
    let executor = device.executor();
    executor.attach_thread();
    // SAFETY: the caller's promise, and the symbol's program is loaded on this device.
    let start = |lease: &mut _| unsafe { executor.launch(lease, &launch) };
    let launched = match &queue {
        Some(queue) => {
            queue.submit(start).map(|()| queue.note_kernel(&session.symbols, kernel, site))
        }
        None => executor.with_queue(start),
    };
    launched.map_err(|error| {
        let Error { code, cause } = error.into();
        // The shape has been checked, so a driver that refuses the launch refuses its arguments.
        let code = if code == Code::Unknown { Code::InvalidArgument } else { code };
        let name = session.symbols.with(kernel, |it| it.name.clone()).unwrap_or_default();
        code.because(format_args!("kernel {name}: {cause}"))
    })
}

/// The header says that `shared_bytes` is per work item. LLVM treats it as per group, and so do we.
pub(in crate::ol) fn best_group_size(
    session: &Session,
    device: Handle,
    kernel: Handle,
    shared_bytes: usize,
    out: Out<'_, usize>,
) -> Result<()> {
    let (device, symbol) = (devices::real(device)?, session.symbols.get(kernel)?);
    let (out, kernel) = (out.required("GroupSize")?, symbol.kernel_on(device)?);
    // SAFETY: the symbol's program is loaded on this device.
    let best = unsafe { device.executor().fullest_block(&kernel, shared_size(shared_bytes)?) }?;
    let Some(threads) = best else {
        refuse!(
            InvalidSize,
            "{} cannot run with {shared_bytes} bytes of shared memory",
            symbol.name
        )
    };
    out.write(threads as usize);
    Ok(())
}
