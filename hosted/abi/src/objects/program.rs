//! A loaded program, and the kernels and variables that have been looked up in it.

use super::error::{Code, Error, Result, refuse};
use super::handles::{Handle, Table};
use core::ffi::CStr;
use outboard_core::driver::{Global, Kernel};
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_engine::loader::{self, LoadError, Module};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::Arc;

pub(crate) struct Program {
    pub(crate) code: loader::Program,
    /// The symbols that have been asked for, by kind and name.
    symbols: Mutex<FxHashMap<(SymbolKind, CString), Handle>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum SymbolKind {
    Kernel,
    Variable,
}

pub(crate) struct Symbol {
    pub(crate) module: Module,
    pub(crate) name: String,
    pub(crate) definition: Definition,
}

pub(crate) enum Definition {
    Kernel(Kernel),
    Variable(Global),
}

fn load_error(error: LoadError) -> Error {
    match error {
        LoadError::Compile(why) => Code::CompileFailure.because(why),
        LoadError::Start(why) => {
            Code::BackendFailure.because(format_args!("starting the program: {why}"))
        }
        _ => Code::InvalidBinary.because(error),
    }
}

impl Program {
    /// Loads an image, and runs its constructors.
    ///
    /// # Safety
    ///
    /// The image is trusted: loading it may run it.
    pub(crate) unsafe fn load(device: &'static Device, bytes: &[u8]) -> Result<Self> {
        // The bytes are copied because parsing needs an aligned image.
        let bytes = bytes.to_vec();
        let image = loader::identify(device, &bytes).map_err(load_error)?;
        // The device is opened first, so that a failure to open it is not reported as a bad image.
        device.executor().open()?;
        device.executor().attach_thread();
        // SAFETY: the caller's promise.
        let code = unsafe { loader::Program::load(device, &image, &device.uid(), |_, _| Ok(())) };
        Ok(Self { code: code.map_err(load_error)?, symbols: Mutex::default() })
    }

    /// The handle of a symbol, which is added to `table` when it is first asked for.
    pub(crate) fn symbol(
        &self,
        table: &Table<Symbol>,
        name: &CStr,
        kind: SymbolKind,
    ) -> Result<Handle> {
        Ok(match self.symbols.lock().entry((kind, name.to_owned())) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(table.add(Symbol::look_up(self.code.module, name, kind)?))
            }
        })
    }

    /// Ends its symbols' handles, and waits for the calls that are using them.
    pub(crate) fn withdraw_symbols(
        &self,
        kernels: &Table<Symbol>,
        variables: &Table<Symbol>,
    ) -> Result<()> {
        self.symbols.lock().drain().try_for_each(|((kind, _), symbol)| match kind {
            SymbolKind::Kernel => kernels.take(symbol).map(drop),
            SymbolKind::Variable => variables.take(symbol).map(drop),
        })
    }

    /// Runs the program's destructors and unloads it. None of its kernels may be queued.
    pub(crate) fn unload(&self) -> Result<()> {
        let finished = self.code.run_destructors();
        // SAFETY: its handles are gone, and its kernels have completed.
        let unloaded = unsafe { self.code.unload() };
        finished
            .map_err(|why| Code::BackendFailure.because(format_args!("its destructors: {why}")))?;
        Ok(unloaded?)
    }
}

impl Symbol {
    fn look_up(module: Module, name: &CStr, kind: SymbolKind) -> Result<Arc<Symbol>> {
        let executor = module.device.executor();
        let (definition, what) = match kind {
            SymbolKind::Kernel => {
                (executor.kernel(module.id, name)?.map(Definition::Kernel), "kernel")
            }
            SymbolKind::Variable => {
                (executor.global(module.id, name)?.map(Definition::Variable), "variable")
            }
        };
        let Some(definition) = definition else {
            refuse!(NotFound, "the program has no {what} {name:?}")
        };
        Ok(Arc::new(Symbol { module, name: name.to_string_lossy().into_owned(), definition }))
    }

    /// The kernel, if it is one and is loaded on this device.
    #[inline]
    pub(crate) fn kernel_on(&self, device: &Device) -> Result<Kernel> {
        let (name, ours) = (&self.name, self.module.device);
        match self.definition {
            Definition::Variable(_) => refuse!(SymbolKind, "{name} is a variable, not a kernel"),
            Definition::Kernel(kernel) if core::ptr::eq(device, ours) => Ok(kernel),
            _ => refuse!(InvalidDevice, "{name} is on {}, not on {}", ours.uid(), device.uid()),
        }
    }

    /// The block size that keeps the most threads of this kernel resident.
    pub(crate) fn fullest_block(&self, device: &Device, shared_bytes: u32) -> Result<u32> {
        let kernel = self.kernel_on(device)?;
        // SAFETY: the symbol's program is loaded on this device.
        match unsafe { device.executor().fullest_block(&kernel, shared_bytes) }? {
            Some(threads) => Ok(threads),
            None => refuse!(
                InvalidSize,
                "{} cannot run with {shared_bytes} bytes of shared memory",
                self.name
            ),
        }
    }

    pub(crate) fn device_if_it_holds(&self, address: u64) -> Option<&'static Device> {
        let holds = |global: Global| address.wrapping_sub(global.address) < global.len;
        matches!(self.definition, Definition::Variable(global) if holds(global))
            .then_some(self.module.device)
    }
}
