//! Launching kernels, in exactly the shape asked for.

use super::listed_arguments::Listed;
use crate::boundary::array;
use crate::objects::error::{Code, Error, Result, refuse};
use crate::objects::handles::Handle;
use crate::objects::program::Symbol;
use crate::objects::queue::Queue;
use crate::ol::devices;
use crate::ol::ffi::{LaunchProperty, LaunchSize, Out, launch_property, non_null, required};
use crate::ol::session::Session;
use crate::ol::site::Site;
use outboard_core::driver::{Arguments, Kernel, Launch};
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use std::sync::Arc;

fn shared_size(bytes: usize) -> Result<u32> {
    bytes
        .try_into()
        .or_else(|_| refuse!(InvalidSize, "no device has {bytes} bytes of shared memory"))
}

const NOT_COOPERATIVE: &str = "Outboard has no cooperative launches";

/// What every release's launch names, beside the kernel's arguments.
#[derive(Clone, Copy)]
pub(in crate::ol) struct Asked<'a> {
    pub(in crate::ol) site: Site<'a>,
    pub(in crate::ol) queue: Handle,
    pub(in crate::ol) device: Handle,
    pub(in crate::ol) kernel: Handle,
    pub(in crate::ol) shape: Option<&'a LaunchSize>,
}

/// The same, looked up and checked.
struct Found<'a> {
    queue: Option<Arc<Queue>>,
    device: &'static Device,
    kernel: Kernel,
    /// While this reference lasts, another thread that destroys the program waits.
    symbol: Arc<Symbol>,
    shape: &'a LaunchSize,
}

impl<'a> Asked<'a> {
    #[inline]
    fn find(self, session: &Session) -> Result<Found<'a>> {
        let device = devices::real(self.device)?;
        let symbol = session.symbols.get(self.kernel)?;
        let shape = required(self.shape, "LaunchSizeArgs")?;
        let queue = session.queues.get_optional(self.queue)?;
        if let Some(other) = queue.as_ref().filter(|queue| !core::ptr::eq(queue.device, device)) {
            refuse!(
                InvalidDevice,
                "the queue is on {}, not on {}",
                other.device.uid(),
                device.uid()
            );
        }
        Ok(Found { queue, device, kernel: symbol.kernel_on(device)?, symbol, shape })
    }

    /// # Safety
    ///
    /// The kernel is sound with these arguments and this shape.
    #[inline]
    unsafe fn start(
        self,
        session: &Session,
        found: &Found<'_>,
        arguments: Arguments<'_>,
    ) -> Result<()> {
        let Found { queue, device, kernel, shape, .. } = found;
        let launch = Launch::new(*kernel, shape.groups, shape.group_size, arguments)
            .with_shared_bytes(shared_size(shape.shared_bytes)?);
        let executor = device.executor();
        executor.attach_thread();
        // SAFETY: the caller's promise, and the symbol's program is loaded on this device.
        let start = |lease: &mut _| unsafe { executor.launch(lease, &launch) };
        let launched = match queue {
            Some(queue) => queue
                .submit(start)
                .map(|()| queue.note_kernel(&session.symbols, self.kernel, self.site.if_given())),
            None => executor.with_queue(start),
        };
        launched.map_err(|error| found.naming_kernel(error.into()))
    }
}

impl Found<'_> {
    #[cold]
    fn naming_kernel(&self, Error { code, cause }: Error) -> Error {
        // The shape has been checked, so a driver that refuses the launch refuses its arguments.
        let code = if code == Code::Unknown { Code::InvalidArgument } else { code };
        code.because(format_args!("kernel {}: {cause}", self.symbol.name))
    }
}

/// # Safety
///
/// `arguments` is null or has `size` bytes, and the kernel is sound with them and this shape.
#[inline]
pub(in crate::ol) unsafe fn packed(
    session: &Session,
    asked: Asked<'_>,
    arguments: *const u8,
    size: usize,
) -> Result<()> {
    if size != 0 && arguments.is_null() {
        refuse!(InvalidArgument, "ArgumentsData is null, and ArgumentsSize is {size}");
    }
    let found = asked.find(session)?;
    // SAFETY: the caller's promise.
    unsafe { asked.start(session, &found, Arguments::Packed(array(arguments, size))) }
}

/// # Safety
///
/// The properties and the arguments are as the header asks, and the kernel is sound with them and
/// this shape.
pub(in crate::ol) unsafe fn listed(
    session: &Session,
    asked: Asked<'_>,
    properties: *const LaunchProperty,
    arguments: Listed,
) -> Result<()> {
    arguments.check()?;
    let found = asked.find(session)?;
    // SAFETY: the caller's promise.
    unsafe {
        check_properties(properties)?;
        let gathered = arguments.gather(&found.kernel, found.device.facts().runs_on_host);
        let gathered = gathered.map_err(|error| found.naming_kernel(error))?;
        asked.start(session, &found, gathered.arguments())
    }
}

/// Refuses the properties that would change a launch.
///
/// # Safety
///
/// The list is null or has an end, and each property's data is null or of its type.
unsafe fn check_properties(mut next: *const LaunchProperty) -> Result<()> {
    // SAFETY: the caller's promise.
    while let Some(&LaunchProperty { kind, data }) = unsafe { next.as_ref() } {
        match kind {
            launch_property::NONE => break,
            launch_property::IS_COOPERATIVE => {
                non_null(data, "a property's data")?;
                // SAFETY: the caller's promise.
                if unsafe { data.cast::<u8>().read() } != 0 {
                    refuse!(Unsupported, "{NOT_COOPERATIVE}");
                }
            }
            _ => refuse!(InvalidEnumeration, "a launch has no property {kind}"),
        }
        next = next.wrapping_add(1);
    }
    Ok(())
}

/// Checks its arguments, and then gives the header's error for a device without such launches.
pub(in crate::ol) fn most_cooperative_groups(
    session: &Session,
    device: Handle,
    kernel: Handle,
    shape: Option<&LaunchSize>,
    out: Out<'_, u32>,
) -> Result<()> {
    let (device, symbol) = (devices::real(device)?, session.symbols.get(kernel)?);
    required(shape, "LaunchSizeArgs")?;
    out.required("MaxGroupCount")?;
    symbol.kernel_on(device)?;
    refuse!(Unsupported, "{NOT_COOPERATIVE}")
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
    let out = out.required("GroupSize")?;
    out.write(symbol.fullest_block(device, shared_size(shared_bytes)?)? as usize);
    Ok(())
}
