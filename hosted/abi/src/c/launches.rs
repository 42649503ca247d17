//! Launching kernels, in exactly the shape asked for.

use super::call::call;
use super::pointers::{array, checked, output};
use super::status::ob_status;
use super::types::{from_c, ob_kernel, ob_stream};
use crate::objects::arguments::Gathered;
use crate::objects::error::{Error, Result, refuse};
use core::ffi::c_void;
use outboard_core::driver::{Kernel, Launch};

/// The blocks and threads of a launch. No dimension is 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ob_shape {
    /// Blocks, by dimension.
    pub grid: [u32; 3],
    /// Threads of a block, by dimension.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub shared_bytes: u32,
}

/// One argument of a kernel. OB_ARGUMENT fills it in.
#[repr(C)]
pub struct ob_argument {
    /// Where the value is. For an argument that is a pointer, this points to the pointer.
    pub value: *const c_void,
    /// The size of its type.
    pub size: usize,
    /// The alignment of its type, up to 64.
    pub alignment: usize,
}

/// The CPU device aligns the structure of arguments to this.
const MOST_ALIGNMENT: usize = 64;

/// Lays the arguments out as a C structure, and compares them with what the driver knows of the kernel.
///
/// # Safety
///
/// Each value is null or has its size.
#[inline]
unsafe fn gather(kernel: &Kernel, arguments: &[ob_argument]) -> Result<Gathered> {
    let count = arguments.len();
    if let Some(needed) = kernel.parameters.filter(|&needed| needed as usize != count) {
        refuse!(InvalidArgument, "it takes {needed} arguments, and was given {count}");
    }
    let mut all = Gathered::new(true);
    for (index, &ob_argument { value, size, alignment }) in arguments.iter().enumerate() {
        if !alignment.is_power_of_two() || alignment > MOST_ALIGNMENT {
            refuse!(InvalidArgument, "argument {index} cannot have an alignment of {alignment}");
        }
        // SAFETY: the caller's promise.
        unsafe { all.push(value.cast(), size, alignment) }?;
    }
    let (given, needed) = (all.end(), kernel.parameter_bytes as usize);
    if kernel.parameters.is_some() && needed != 0 && given != needed {
        refuse!(InvalidSize, "its parameters take {needed} bytes, and the arguments take {given}");
    }
    Ok(all)
}

/// Queues a kernel of the stream's device. The shape and the `count` arguments are read before this
/// returns. A CPU device runs one thread, which gets a pointer to a structure of the arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_launch(
    stream: *mut ob_stream,
    kernel: *mut ob_kernel,
    shape: *const ob_shape,
    arguments: *const ob_argument,
    count: usize,
) -> ob_status {
    call("ob_launch", |runtime| {
        let (stream, handle) = (runtime.streams.get(from_c(stream))?, from_c(kernel));
        // While this reference lasts, another thread that unloads the program waits.
        let symbol = runtime.kernels.get(handle)?;
        let kernel = symbol.kernel_on(stream.device)?;
        let naming_it =
            |Error { code, cause }| code.because(format_args!("kernel {}: {cause}", symbol.name));
        checked(shape, "shape")?;
        // SAFETY: the header's terms, and the checks.
        let (ob_shape { grid, block, shared_bytes }, gathered) = unsafe {
            (*shape, gather(&kernel, array(arguments, count, "arguments")?).map_err(naming_it)?)
        };
        let launch =
            Launch::new(kernel, grid, block, gathered.arguments()).with_shared_bytes(shared_bytes);
        // SAFETY: the kernel is loaded on this device, and the program vouches for it and its arguments.
        let launched =
            stream.submit(|lease| unsafe { stream.device.executor().launch(lease, &launch) });
        launched.map_err(|error| naming_it(stream.with_last_kernel(error)))?;
        stream.note_kernel(&runtime.kernels, handle, None);
        Ok(())
    })
}

/// Gives the block size with which the device keeps the most threads of the kernel resident.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_kernel_best_block(
    kernel: *mut ob_kernel,
    shared_bytes: u32,
    threads: *mut u32,
) -> ob_status {
    call("ob_kernel_best_block", |runtime| {
        // SAFETY: the header's terms.
        let (symbol, out) =
            (runtime.kernels.get(from_c(kernel))?, unsafe { output(threads, "threads") }?);
        out.write(symbol.fullest_block(symbol.module.device, shared_bytes)?);
        Ok(())
    })
}

versioned!(ob_launch ob_kernel_best_block);
