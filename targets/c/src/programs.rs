//! Loading programs and launching their kernels.

use crate::device::{OutboardDevice, on};
use crate::driver::{kernel_from_c, kernel_to_c};
use crate::queues::{OutboardLease, held};
use crate::status::*;
use crate::table::{OutboardKernel, OutboardLaunch};
use core::ffi::{CStr, c_char, c_void};
use core::fmt;
use outboard_core::driver::{Arguments, Launch};

const NOT_FOUND: Failed = Failed(OUTBOARD_NOT_FOUND);

/// A driver in C prints its own messages.
struct NoLog;

impl fmt::Write for NoLog {
    fn write_str(&mut self, _: &str) -> fmt::Result {
        Ok(())
    }

    fn write_char(&mut self, _: char) -> fmt::Result {
        Ok(())
    }

    fn write_fmt(&mut self, _: fmt::Arguments<'_>) -> fmt::Result {
        Ok(())
    }
}

/// An array that C passed, which may be null if it is empty.
pub(crate) unsafe fn array_of<'a, T>(start: *const T, len: usize) -> Result<&'a [T], Failed> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(BAD_ARGUMENT),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { core::slice::from_raw_parts(start, len) }),
    }
}

/// `CStr::from_ptr` would call `strlen`, which a program without a C library lacks.
unsafe fn name_of<'a>(name: *const c_char) -> Result<&'a CStr, Failed> {
    if name.is_null() {
        return Err(BAD_ARGUMENT);
    }
    // SAFETY: the caller gives a string that ends in a zero byte. The reads are volatile so that the
    // optimiser does not turn them into that call.
    unsafe {
        let len = (0..usize::MAX).take_while(|&at| name.add(at).read_volatile() != 0).count();
        Ok(CStr::from_bytes_with_nul_unchecked(array_of(name.cast(), len + 1)?))
    }
}

/// Loads an image, which is trusted, and gives the program's number. No number is 0 or used twice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_load(
    device: Option<&OutboardDevice>,
    image: *const c_void,
    len: usize,
    program: Option<&mut u64>,
) -> OutboardStatus {
    on(device, |executor| {
        let program = program.ok_or(BAD_ARGUMENT)?;
        // SAFETY: the caller's promise.
        *program = unsafe { executor.load(array_of(image.cast(), len)?, &mut NoLog) }?.serial();
        Ok(())
    })
}

/// Unloads a program that no work uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_unload(
    device: Option<&OutboardDevice>,
    program: u64,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| Ok(unsafe { executor.unload(executor.program(program)?) }?))
}

/// Finds a kernel of a program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_kernel(
    device: Option<&OutboardDevice>,
    program: u64,
    name: *const c_char,
    kernel: Option<&mut OutboardKernel>,
) -> OutboardStatus {
    on(device, |executor| {
        // SAFETY: the caller's promise.
        let (name, kernel) = (unsafe { name_of(name) }?, kernel.ok_or(BAD_ARGUMENT)?);
        let found = executor.kernel(executor.program(program)?, name)?.ok_or(NOT_FOUND)?;
        *kernel = kernel_to_c(found, program);
        Ok(())
    })
}

/// Finds a variable of a program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_global(
    device: Option<&OutboardDevice>,
    program: u64,
    name: *const c_char,
    address: Option<&mut u64>,
    len: Option<&mut u64>,
) -> OutboardStatus {
    on(device, |executor| {
        // SAFETY: the caller's promise.
        let (name, (address, len)) =
            (unsafe { name_of(name) }?, address.zip(len).ok_or(BAD_ARGUMENT)?);
        let found = executor.global(executor.program(program)?, name)?.ok_or(NOT_FOUND)?;
        (*address, *len) = (found.address, found.len);
        Ok(())
    })
}

/// Checks a launch against the limits of the device and of the kernel, and runs it: behind the
/// queue's work, or at once, with a wait, if `lease` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_launch(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
    launch: Option<&OutboardLaunch>,
) -> OutboardStatus {
    // SAFETY: the caller vouches for the arguments, and the kernel's program is still loaded.
    on(device, |executor| unsafe {
        let given = launch.ok_or(BAD_ARGUMENT)?;
        if given.kernel.program != 0 {
            executor.program(given.kernel.program)?;
        }
        let arguments = Arguments::Words(array_of(given.arguments, given.argument_count)?);
        let launch = Launch::new(kernel_from_c(given.kernel), given.grid, given.block, arguments)
            .with_shared_bytes(given.shared_bytes);
        Ok(match lease {
            None => executor.with_queue(|lease| executor.launch(lease, &launch)),
            lease => executor.launch(held(device, lease)?, &launch),
        }?)
    })
}
