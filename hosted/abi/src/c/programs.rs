//! Loading and unloading programs, and looking up their kernels and variables.

use super::call::call;
use super::pointers::{array, checked, output, text};
use super::status::ob_status;
use super::types::{from_c, ob_device, ob_kernel, ob_program, to_c};
use crate::boundary::pointer;
use crate::objects::program::{Definition, Program, SymbolKind};
use core::ffi::{c_char, c_void};
use std::sync::Arc;

/// Loads an image, and runs its constructors: PTX, a cubin or a fat binary on CUDA, SPIR-V on Level Zero,
/// a shared object on a CPU device, or LLVM bitcode. The bytes are not needed after the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_program_load(
    device: *mut ob_device,
    image: *const c_void,
    size: usize,
    program: *mut *mut ob_program,
) -> ob_status {
    call("ob_program_load", |runtime| {
        let listed = runtime.device(device)?;
        checked(image, "image")?;
        // SAFETY: the header's terms, by which the image is trusted.
        unsafe {
            let (bytes, out) =
                (array(image.cast::<u8>(), size, "image")?, output(program, "program")?);
            out.write(to_c(runtime.programs.add(Arc::new(Program::load(listed.open()?, bytes)?))));
        }
        Ok(())
    })
}

/// Waits for all streams, runs the program's destructors and unloads it, with its kernels and variables.
#[unsafe(no_mangle)]
pub extern "C" fn ob_program_unload(program: *mut ob_program) -> ob_status {
    call("ob_program_unload", |runtime| {
        let program = runtime.programs.take(from_c(program))?;
        program.withdraw_symbols(&runtime.kernels, &runtime.variables)?;
        runtime.live_streams.drain();
        program.unload()
    })
}

/// Gives the kernel with this name. The same name always gives the same handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_program_kernel(
    program: *mut ob_program,
    name: *const c_char,
    kernel: *mut *mut ob_kernel,
) -> ob_status {
    call("ob_program_kernel", |runtime| {
        let program = runtime.programs.get(from_c(program))?;
        // SAFETY: the header's terms.
        let (name, out) = unsafe { (text(name, "name")?, output(kernel, "kernel")?) };
        out.write(to_c(program.symbol(&runtime.kernels, name, SymbolKind::Kernel)?));
        Ok(())
    })
}

/// Gives the device address and the size of the variable with this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_program_variable(
    program: *mut ob_program,
    name: *const c_char,
    address: *mut *mut c_void,
    size: *mut usize,
) -> ob_status {
    call("ob_program_variable", |runtime| {
        let program = runtime.programs.get(from_c(program))?;
        // SAFETY: the header's terms.
        let (name, address, size) =
            unsafe { (text(name, "name")?, output(address, "address")?, output(size, "size")?) };
        let handle = program.symbol(&runtime.variables, name, SymbolKind::Variable)?;
        if let Definition::Variable(global) = runtime.variables.get(handle)?.definition {
            address.write(pointer(global.address));
            size.write(global.len as usize);
        }
        Ok(())
    })
}

versioned!(ob_program_load ob_program_unload ob_program_kernel ob_program_variable);
