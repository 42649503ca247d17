//! Loading and unloading programs, and looking up their symbols.

use crate::boundary::array;
use crate::objects::error::{Result, refuse};
use crate::objects::handles::Handle;
use crate::objects::program::{Program, SymbolKind};
use crate::ol::devices;
use crate::ol::ffi::{Out, non_null, symbol_kind};
use crate::ol::session::Session;
use core::ffi::{CStr, c_char};
use outboard_engine::loader;
use std::sync::Arc;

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
    // SAFETY: the caller's promise.
    let program = unsafe { Program::load(device, array(image, size)) }?;
    out.write(session.programs.add(Arc::new(program)));
    Ok(())
}

pub(in crate::ol) fn destroy(session: &Session, program: Handle) -> Result<()> {
    let program = session.programs.take(program)?;
    program.withdraw_symbols(&session.symbols, &session.symbols)?;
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
    let kind = match kind {
        symbol_kind::KERNEL => SymbolKind::Kernel,
        symbol_kind::GLOBAL_VARIABLE => SymbolKind::Variable,
        _ => refuse!(InvalidEnumeration, "there is no kind {kind} of symbol"),
    };
    out.write(program.symbol(&session.symbols, name, kind)?);
    Ok(())
}
