//! Loading and unloading programs, and looking up their symbols.

use crate::boundary::array;
use crate::ol::devices;
use crate::ol::error::{Code, Error, Result};
use crate::ol::ffi::{Out, non_null};
use crate::ol::handles::Handle;
use crate::ol::program::{Program, Symbol};
use crate::ol::session::Session;
use core::ffi::{CStr, c_char};
use outboard_core::internal::prelude::*;
use outboard_engine::loader::{self, LoadError};
use parking_lot::Mutex;
use std::collections::hash_map::Entry;
use std::sync::Arc;

fn load_error(error: LoadError) -> Error {
    match error {
        LoadError::Compile(why) => Code::CompileFailure.because(why),
        LoadError::Start(why) => {
            Code::BackendFailure.because(format_args!("starting the program: {why}"))
        }
        _ => Code::InvalidBinary.because(error),
    }
}

/// # Safety
///
/// `image` is null or has `size` bytes.
pub(in crate::ol) unsafe fn is_valid(
    _: &Session,
    device: Handle,
    image: *const u8,
    size: usize,
    out: Out<'_, bool>,
) -> Result<()> {
    let device = devices::or_host(device)?.device;
    non_null(image, "ProgData")?;
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(image, size) };
    out.required("Valid")?
        .write(device.is_some_and(|device| loader::identify(device, bytes).is_ok()));
    Ok(())
}

/// # Safety
///
/// `image` is null or has `size` bytes, and is trusted: loading it may run it.
pub(in crate::ol) unsafe fn create(
    session: &Session,
    device: Handle,
    image: *const u8,
    size: usize,
    out: Out<'_, Handle>,
) -> Result<()> {
    let device = devices::real(device)?;
    non_null(image, "ProgData")?;
    let out = out.required("Program")?;
    // SAFETY: the caller's promise. The bytes are copied because parsing needs an aligned image.
    let bytes = unsafe { array(image, size) }.to_vec();
    let image = loader::identify(device, &bytes).map_err(load_error)?;
    // The device is opened first, so that a failure to open it is not reported as a bad image.
    device.executor().open()?;
    device.executor().attach_thread();
    // SAFETY: the caller's promise.
    let code = unsafe { loader::Program::load(device, &image, &device.uid(), |_, _| Ok(())) };
    let program = Program { code: code.map_err(load_error)?, symbols: Mutex::default() };
    out.write(session.programs.add(Arc::new(program)));
    Ok(())
}

pub(in crate::ol) fn destroy(session: &Session, program: Handle) -> Result<()> {
    let program = session.programs.remove(program)?;
    for (_, symbol) in program.symbols.lock().drain() {
        session.symbols.remove(symbol)?;
    }
    session.live_queues.drain();
    program.unload()
}

/// # Safety
///
/// `name` is null or a C string.
pub(in crate::ol) unsafe fn symbol(
    session: &Session,
    program: Handle,
    name: *const c_char,
    kind: u32,
    out: Out<'_, Handle>,
) -> Result<()> {
    let program = session.programs.get(program)?;
    non_null(name, "Name")?;
    // SAFETY: the caller's promise.
    let (name, out) = (unsafe { CStr::from_ptr(name) }, out.required("Symbol")?);
    out.write(match program.symbols.lock().entry((kind, name.to_owned())) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(new) => {
            *new.insert(session.symbols.add(Symbol::look_up(program.code.module, name, kind)?))
        }
    });
    Ok(())
}
