//! Keeps a vendor's library alive for the program's exit handlers.
//!
//! `cuInit` registers an exit handler that shuts CUDA down. Handlers run in reverse order, and we
//! call `cuInit` only on first use, so a destructor registered before then would find CUDA gone.
//! So the library's calls of `__cxa_atexit` are sent here, through its own import table, and what it
//! registers runs [in our finaliser](crate::exit): after every handler and destructor of our users.

use crate::exit::{self, Stage};
use core::ffi::{CStr, c_char, c_int, c_void};
use object::elf;
use rustix::mm::{MprotectFlags, mprotect};
use std::sync::{Mutex, PoisonError};

type Handler = unsafe extern "C" fn(*mut c_void);

/// Handlers with their arguments, and import slots with what they held.
static HANDLERS: Mutex<Vec<(Handler, usize)>> = Mutex::new(Vec::new());
static DIVERTED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

/// The public head of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: isize,
}

extern "C" fn keep(handler: Handler, argument: *mut c_void, _library: *mut c_void) -> c_int {
    HANDLERS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .push((handler, argument.expose_provenance()));
    0
}

fn finish() {
    // A forked child may have inherited a held lock, and has no use for CUDA's handlers anyway.
    let taken = DIVERTED.try_lock().ok().zip(HANDLERS.try_lock().ok());
    let Some((diverted, handlers)) =
        taken.map(|(mut a, mut b)| (core::mem::take(&mut *a), core::mem::take(&mut *b)))
    else {
        return;
    };
    // SAFETY: the slots get back what they held, and the handlers are called as `exit` would.
    unsafe {
        diverted.into_iter().for_each(|(slot, original)| _ = replace(slot, original));
        handlers.into_iter().rev().for_each(|(handler, argument)| {
            handler(core::ptr::with_exposed_provenance_mut(argument))
        });
    }
}

/// Writes an import slot, which may have been made read-only, and returns what it held.
unsafe fn replace(slot: usize, value: usize) -> Option<usize> {
    // SAFETY: the caller gives an aligned slot in a library's data, where writing is harmless.
    unsafe {
        let page = rustix::param::page_size();
        let start = core::ptr::with_exposed_provenance_mut(slot & !(page - 1));
        let writable = mprotect(start, page, MprotectFlags::READ | MprotectFlags::WRITE).is_ok();
        writable.then(|| core::ptr::with_exposed_provenance_mut::<usize>(slot).replace(value))
    }
}

/// Diverts the library's later exit handlers. If that cannot be done they run as they would have.
///
/// # Safety
///
/// `library` is a handle from `dlopen` that is never closed.
pub unsafe fn postpone(library: *mut c_void) {
    let mut map = core::ptr::null::<LinkMap>();
    // SAFETY: the loader describes a loaded library, whose dynamic section ends in a null entry and
    // gives tables of the stated sizes.
    unsafe {
        if libc::dlinfo(library, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return;
        }
        let LinkMap { base, dynamic, .. } = *map;
        let entries = || (0..).map(|at| *dynamic.add(at)).take_while(|entry| entry[0] != 0);
        let value = |tag: elf::DynamicTag| {
            entries().find(|entry| entry[0] == tag.0 as usize).map(|entry| entry[1])
        };
        // glibc relocates these addresses in place, and other loaders do not.
        let table =
            |tag| value(tag).map(|address| if address < base { address + base } else { address });
        let Some((symbols, names)) = table(elf::DT_SYMTAB).zip(table(elf::DT_STRTAB)) else {
            return;
        };
        for (start, size) in [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)] {
            let Some((start, size)) = table(start).zip(value(size)) else { continue };
            let start = core::ptr::with_exposed_provenance::<Relocation>(start);
            for relocation in core::slice::from_raw_parts(start, size / size_of::<Relocation>()) {
                let index = relocation.info >> 32;
                let symbol =
                    core::ptr::with_exposed_provenance::<libc::Elf64_Sym>(symbols).add(index);
                let name = || {
                    CStr::from_ptr(core::ptr::with_exposed_provenance(
                        names + (*symbol).st_name as usize,
                    ))
                };
                if index != 0 && relocation.addend == 0 && name() == c"__cxa_atexit" {
                    let slot = base + relocation.offset;
                    // Two threads may be here at once, and the second finds it diverted.
                    let mut diverted = DIVERTED.lock().unwrap_or_else(PoisonError::into_inner);
                    let ours = keep as *const () as usize;
                    let original = replace(slot, ours).filter(|&original| original != ours);
                    diverted.extend(original.map(|original| (slot, original)));
                }
            }
        }
    }
    exit::at_end(Stage::Drivers, finish);
}
