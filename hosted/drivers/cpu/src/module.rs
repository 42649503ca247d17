//! Loads an image as a shared object of its own, so that each device has its own globals.

use core::ffi::{CStr, c_void};
use core::fmt;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};
use outboard_core::driver::{DriverError, DriverResult, Failure, Global};
use outboard_process::MemoryFile;
use std::collections::BTreeMap;

struct Symbol {
    len: u64,
    is_function: bool,
}

pub(crate) struct Library {
    handle: *mut c_void,
    _file: MemoryFile,
    symbols: BTreeMap<Box<[u8]>, Symbol>,
}

impl Library {
    /// # Safety
    ///
    /// The image's initialisers are sound to run.
    pub(crate) unsafe fn load(image: &[u8], log: &mut dyn fmt::Write) -> DriverResult<Self> {
        let mut fail = |call, why: &dyn fmt::Display| {
            let _ = write!(log, "{why}");
            DriverError::new(Failure::Other, call, "the image could not be loaded")
        };
        let file = MemoryFile::new(c"outboard-image", image);
        let file = file.map_err(|error| fail("memfd_create", &error))?;
        // Lazy, as for the program itself: an image may name functions that it never calls.
        // SAFETY: the caller's promise.
        let handle =
            unsafe { libc::dlopen(file.path().as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` gives this thread a C string.
            return Err(fail(
                "dlopen",
                &unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy(),
            ));
        }
        Ok(Self { handle, _file: file, symbols: symbols_of(image) })
    }

    /// # Safety
    ///
    /// None of its code or data is in use.
    pub(crate) unsafe fn unload(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::dlclose(self.handle) };
    }

    /// A function or variable of the image itself, not of a library that it needs.
    pub(crate) fn symbol(&self, name: &CStr, function: bool) -> DriverResult<Global> {
        let missing = DriverError::new(Failure::NotFound, "dlsym", "the image has no such symbol");
        let symbol = self.symbols.get(name.to_bytes()).filter(|it| it.is_function == function);
        let len = symbol.ok_or(missing)?.len;
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.handle, name.as_ptr()) };
        let address = Some(address).filter(|address| !address.is_null()).ok_or(missing)?;
        Ok(Global { address: address.expose_provenance() as u64, len })
    }
}

/// What the image defines. The loader tells a symbol's size only by searching all of them, which
/// would make loading quadratic in the number of variables.
fn symbols_of(image: &[u8]) -> BTreeMap<Box<[u8]>, Symbol> {
    let Ok(file) = ElfFile64::<Endianness>::parse(image) else { return BTreeMap::new() };
    let defined = file.dynamic_symbols().filter(|it| it.is_definition()).filter_map(|it| {
        let symbol = Symbol { len: it.size(), is_function: it.kind() == SymbolKind::Text };
        Some((it.name_bytes().ok()?.into(), symbol))
    });
    defined.collect()
}
