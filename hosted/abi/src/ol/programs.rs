//! Programs, and their kernels and variables.

use super::devices;
use super::error::{Code, Result, refuse};
use super::ffi::{self, Out, non_null, symbol_kind};
use super::handles::Handle;
use super::info::{Subject, Value, no_such};
use super::session::Session;
use crate::boundary::array;
use core::ffi::{CStr, c_char};
use outboard_core::driver::{Global, Kernel};
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_engine::loader::{self, LoadError, Module};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::Arc;

pub(super) struct Program {
    code: loader::Program,
    /// The symbols that have been asked for, by kind and name.
    symbols: Mutex<FxHashMap<(u32, CString), Handle>>,
}

pub(super) struct Symbol {
    pub(super) module: Module,
    pub(super) name: String,
    meaning: Meaning,
}

enum Meaning {
    Kernel(Kernel),
    Variable(Global),
}

impl Program {
    /// None of its kernels may be queued.
    pub(super) fn unload(&self) -> Result<()> {
        let finished = self.code.run_destructors();
        // SAFETY: its handles are gone, and its kernels have completed.
        let unloaded = unsafe { self.code.unload() };
        finished
            .map_err(|why| Code::BackendFailure.because(format_args!("its destructors: {why}")))?;
        Ok(unloaded?)
    }
}

impl Symbol {
    /// The kernel, if it is one and is loaded on this device.
    #[inline]
    pub(super) fn kernel_on(&self, device: &Device) -> Result<Kernel> {
        let (name, ours) = (&self.name, self.module.device);
        match self.meaning {
            Meaning::Variable(_) => refuse!(SymbolKind, "{name} is a variable, not a kernel"),
            Meaning::Kernel(kernel) if core::ptr::eq(device, ours) => Ok(kernel),
            _ => refuse!(InvalidDevice, "{name} is on {}, not on {}", ours.uid(), device.uid()),
        }
    }

    pub(super) fn device_if_it_holds(&self, address: u64) -> Option<&'static Device> {
        let holds = |global: Global| address.wrapping_sub(global.address) < global.len;
        matches!(self.meaning, Meaning::Variable(global) if holds(global))
            .then_some(self.module.device)
    }
}

fn refusal(error: LoadError) -> super::error::Error {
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
pub(super) unsafe fn is_valid(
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
pub(super) unsafe fn create(
    session: &Session,
    device: Handle,
    image: *const u8,
    size: usize,
    out: Out<'_, Handle>,
) -> Result<()> {
    let device = devices::real(device)?;
    non_null(image, "ProgData")?;
    let out = out.required("Program")?;
    // SAFETY: the caller's promise. Images are read in words, and the program's need not be aligned.
    let bytes = unsafe { array(image, size) }.to_vec();
    let image = loader::identify(device, &bytes).map_err(refusal)?;
    // Opened apart, so that a failure to open is not put down to the image.
    device.executor().open()?;
    device.executor().attach_thread();
    // SAFETY: the caller's promise.
    let code = unsafe { loader::Program::load(device, &image, &device.uid(), |_, _| Ok(())) };
    let program = Program { code: code.map_err(refusal)?, symbols: Mutex::default() };
    if let Err(why) = program.code.answer_in_background() {
        // The first failure is the one to report.
        let _ = program.unload();
        return Err(refusal(LoadError::Start(why)));
    }
    out.write(session.programs.add(Arc::new(program)));
    Ok(())
}

pub(super) fn destroy(session: &Session, program: Handle) -> Result<()> {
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
pub(super) unsafe fn symbol(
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
            *new.insert(session.symbols.add(look_up(program.code.module, name, kind)?))
        }
    });
    Ok(())
}

fn look_up(module: Module, name: &CStr, kind: u32) -> Result<Arc<Symbol>> {
    let executor = module.device.executor();
    let (meaning, what) = match kind {
        symbol_kind::KERNEL => (executor.kernel(module.id, name)?.map(Meaning::Kernel), "kernel"),
        symbol_kind::GLOBAL_VARIABLE => {
            (executor.global(module.id, name)?.map(Meaning::Variable), "variable")
        }
        _ => refuse!(InvalidEnumeration, "there is no kind {kind} of symbol"),
    };
    let Some(meaning) = meaning else { refuse!(NotFound, "the program has no {what} {name:?}") };
    Ok(Arc::new(Symbol { module, name: name.to_string_lossy().into_owned(), meaning }))
}

impl Subject for Arc<Symbol> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.symbols.get(handle)
    }

    fn property(&self, property: u32) -> Result<Value> {
        use ffi::symbol::{ADDRESS, KIND, SIZE};
        Ok(match (property, &self.meaning) {
            (KIND, Meaning::Kernel(_)) => symbol_kind::KERNEL.into(),
            (KIND, Meaning::Variable(_)) => symbol_kind::GLOBAL_VARIABLE.into(),
            (ADDRESS, Meaning::Variable(global)) => global.address.into(),
            (SIZE, Meaning::Variable(global)) => global.len.into(),
            (ADDRESS | SIZE, _) => refuse!(SymbolKind, "{} is a kernel, not a variable", self.name),
            _ => return no_such("a symbol", property),
        })
    }
}
