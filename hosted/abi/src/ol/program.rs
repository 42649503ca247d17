//! A loaded program, and the kernels and variables that have been looked up in it.

use super::error::{Code, Result, refuse};
use super::ffi::symbol_kind;
use super::handles::Handle;
use core::ffi::CStr;
use outboard_core::driver::{Global, Kernel};
use outboard_engine::Device;
use outboard_engine::loader::{self, Module};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::sync::Arc;

pub(super) struct Program {
    pub(super) code: loader::Program,
    /// The symbols that have been asked for, by kind and name.
    pub(super) symbols: Mutex<FxHashMap<(u32, CString), Handle>>,
}

pub(super) struct Symbol {
    pub(super) module: Module,
    pub(super) name: String,
    pub(super) definition: Definition,
}

pub(super) enum Definition {
    Kernel(Kernel),
    Variable(Global),
}

impl Program {
    /// Runs the program's destructors and unloads it. None of its kernels may be queued.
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
    pub(super) fn look_up(module: Module, name: &CStr, kind: u32) -> Result<Arc<Symbol>> {
        let executor = module.device.executor();
        let (definition, what) = match kind {
            symbol_kind::KERNEL => {
                (executor.kernel(module.id, name)?.map(Definition::Kernel), "kernel")
            }
            symbol_kind::GLOBAL_VARIABLE => {
                (executor.global(module.id, name)?.map(Definition::Variable), "variable")
            }
            _ => refuse!(InvalidEnumeration, "there is no kind {kind} of symbol"),
        };
        let Some(definition) = definition else {
            refuse!(NotFound, "the program has no {what} {name:?}")
        };
        Ok(Arc::new(Symbol { module, name: name.to_string_lossy().into_owned(), definition }))
    }

    /// The kernel, if it is one and is loaded on this device.
    #[inline]
    pub(super) fn kernel_on(&self, device: &Device) -> Result<Kernel> {
        let (name, ours) = (&self.name, self.module.device);
        match self.definition {
            Definition::Variable(_) => refuse!(SymbolKind, "{name} is a variable, not a kernel"),
            Definition::Kernel(kernel) if core::ptr::eq(device, ours) => Ok(kernel),
            _ => refuse!(InvalidDevice, "{name} is on {}, not on {}", ours.uid(), device.uid()),
        }
    }

    pub(super) fn device_if_it_holds(&self, address: u64) -> Option<&'static Device> {
        let holds = |global: Global| address.wrapping_sub(global.address) < global.len;
        matches!(self.definition, Definition::Variable(global) if holds(global))
            .then_some(self.module.device)
    }
}
