//! `kernel<<<grid, block>>>(...)` in programs built with `-foffload-via-llvm`.

use super::kernel::Kernel;
use super::{devices, diagnostics, tool};
use crate::boundary::{Failure, Result, address, array, or_report};
use core::cell::RefCell;
use core::ffi::{c_uint, c_void};
use core::ptr::null_mut;
use outboard_core::driver::{Arguments, Launch, Queue};
use outboard_core::internal::prelude::*;
use outboard_tools as tools;
use outboard_tools::Site;

const FAILED: c_uint = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Extent([u32; 3]);

#[derive(Clone, Copy)]
struct Configuration {
    grid: Extent,
    block: Extent,
    shared_bytes: usize,
    stream: *mut c_void,
}

/// A kernel's parameters, which are laid out as a structure.
#[repr(C)]
pub(crate) union Parameters {
    whole: Whole,
    each: Each,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Whole {
    len: usize,
    bytes: *const u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Each {
    count: u32,
    members: *const *const u8,
}

impl Parameters {
    /// # Safety
    ///
    /// The compiler made them for this kernel, and they are still there.
    unsafe fn bytes(&self, kernel: &Kernel) -> Result<&[u8]> {
        // SAFETY: the caller's promise, and the kernel's release tells the form.
        unsafe {
            let found = kernel.on_device()?;
            // Where the release does not show, a count can be told from a size that is larger.
            let by_size = || {
                let count = found
                    .parameters
                    .filter(|&count| count == 0 || count < found.parameter_bytes)?;
                Some(self.each.count == count)
            };
            match kernel.release.map(|it| it.passes_argument_pointers).or_else(by_size) {
                Some(true) => {}
                Some(false) => return Ok(array(self.whole.bytes, self.whole.len)),
                None => fail!(
                    "{kernel}: its compiler is not known, and releases pass parameters differently: link the program with the compiler's own libomptarget"
                ),
            }
            match (self.each.count, found.parameter_bytes) {
                (0, _) => Ok(&[]),
                (_, 0) => {
                    fail!("{kernel}: the driver is too old to tell the size of its parameters")
                }
                (_, len) => Ok(array(*self.each.members, len as usize)),
            }
        }
    }
}

thread_local! {
    /// A stack, because working out one launch's arguments may make another launch.
    static PUSHED: RefCell<Vec<Configuration>> = const { RefCell::new(Vec::new()) };
}

/// Runs a kernel on device 0 and waits: the language has no call yet to wait with.
///
/// # Safety
///
/// The stream is null or one of that device, and the kernel is sound with these parameters.
unsafe fn launch(
    host: u64,
    configuration: Configuration,
    parameters: Option<&Parameters>,
) -> Result<()> {
    let Configuration { grid: Extent(grid), block: Extent(block), shared_bytes, stream } =
        configuration;
    // clang's own `dim3` leaves the dimensions that are not given at 0.
    let [grid, block] = [grid, block].map(|[x, y, z]| [x, y.max(1), z.max(1)]);
    let Some(target) = devices::for_construct(0)? else {
        fail!("there is no device to run the kernel")
    };
    super::deferred_waits::stop();
    let (kernel, executor) = (target.kernel(host)?, target.executor());
    executor.attach_thread();
    if target.device.facts().interop != Some(outboard_backend::Interop::Cuda) {
        fail!("{kernel} is on {}, which has no grids of threads", target.device.name());
    }
    let Ok(shared_bytes) = shared_bytes.try_into() else {
        fail!("{kernel} asks for {shared_bytes} bytes of shared memory")
    };
    // SAFETY: the caller's promise.
    let parameters = parameters.map_or(Ok(&[][..]), |given| unsafe { given.bytes(&kernel) })?;
    let launch = Launch::new(kernel.on_device()?, grid, block, Arguments::Packed(parameters))
        .with_shared_bytes(shared_bytes);
    let _told = tool::region(target, grid.into_iter().fold(1, u32::saturating_mul));
    diagnostics::launching(target, &kernel, &launch);
    // SAFETY: the caller's promise.
    let ran = unsafe {
        let mut lease = if stream.is_null() {
            executor.lease()
        } else {
            executor.adopt(Queue(address(stream)))
        }?;
        executor.launch(&mut lease, &launch).and(executor.release(lease))
    };
    ran.map_err(|error| Failure::new(format_args!("{kernel}: {error}")))
}

export! {
    fn __llvmPushCallConfiguration(grid: Extent, block: Extent, shared_bytes: usize, stream: *mut c_void) -> c_uint {
        let pushed = PUSHED.try_with(|stack| stack.borrow_mut().push(Configuration { grid, block, shared_bytes, stream }));
        or_report("__llvmPushCallConfiguration", FAILED, || pushed.map(|()| 0).map_err(|_| Failure::new("the thread is ending")))
    }

    fn __llvmPopCallConfiguration(grid: *mut Extent, block: *mut Extent, shared_bytes: *mut usize, stream: *mut *mut c_void) -> c_uint {
        let popped = PUSHED.try_with(|stack| stack.borrow_mut().pop()).ok().flatten();
        // Compiled code launches whatever we return, and an empty grid is then refused.
        let empty = Configuration { grid: Extent([0; 3]), block: Extent([0; 3]), shared_bytes: 0, stream: null_mut() };
        let given = popped.unwrap_or(empty);
        // SAFETY: the compiler gives room for each.
        unsafe { (*grid, *block, *shared_bytes, *stream) = (given.grid, given.block, given.shared_bytes, given.stream) };
        if popped.is_some() { 0 } else { FAILED }
    }

    fn llvmLaunchKernel(host: u64, grid: Extent, block: Extent, parameters: *const Parameters, shared_bytes: usize, stream: *mut c_void) -> c_uint {
        let _call = tools::call("llvmLaunchKernel", Site::caller);
        // SAFETY: these are the compiler's, and live until the call returns.
        or_report("llvmLaunchKernel", FAILED, || unsafe {
            launch(host, Configuration { grid, block, shared_bytes, stream }, parameters.as_ref()).map(|()| 0)
        })
    }
}
