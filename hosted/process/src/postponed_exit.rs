//! Keeps a vendor's library alive for the program's exit handlers.
//!
//! `cuInit` registers an exit handler that shuts CUDA down. Handlers run in reverse order, and we
//! call `cuInit` only on first use, so a destructor registered before then would find CUDA gone.
//! So the library's calls of `__cxa_atexit` are sent here, through its own import table, and what it
//! registers runs [in our finaliser](crate::exit): after every handler and destructor of our users.

use crate::exit::{self, Stage};
use crate::files::find_mapped;
use crate::imports::{self, Slot};
use core::ffi::{c_char, c_int, c_void};
use std::sync::{Mutex, PoisonError};

type Handler = unsafe extern "C" fn(*mut c_void);

/// Handlers with their arguments, and import slots with what they held.
static HANDLERS: Mutex<Vec<(Handler, usize)>> = Mutex::new(Vec::new());
static DIVERTED: Mutex<Vec<(Slot, usize)>> = Mutex::new(Vec::new());

/// The public head of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    _base: usize,
    _name: *const c_char,
    dynamic: u64,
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
        diverted.into_iter().for_each(|(slot, original)| _ = slot.replace(original));
        handlers.into_iter().rev().for_each(|(handler, argument)| {
            handler(core::ptr::with_exposed_provenance_mut(argument))
        });
    }
}

/// Diverts the library's later exit handlers. If that cannot be done they run as they would have.
///
/// # Safety
///
/// `library` is a handle from `dlopen` that is never closed.
pub unsafe fn postpone(library: *mut c_void) {
    let mut map = core::ptr::null::<LinkMap>();
    // SAFETY: the loader gives the address of its record of the library.
    let dynamic = unsafe {
        if libc::dlinfo(library, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return;
        }
        (*map).dynamic
    };
    let slots =
        find_mapped(|file| file.holds(dynamic).then(|| imports::slots(file, c"__cxa_atexit")));
    // Two threads may be here at once, and the second finds the slots diverted.
    let mut diverted = DIVERTED.lock().unwrap_or_else(PoisonError::into_inner);
    let ours = keep as *const () as usize;
    for slot in slots.unwrap_or_default() {
        // SAFETY: the library stays loaded, `keep` has that function's form, and the lock is held.
        let original = unsafe { slot.replace(ours) }.filter(|&original| original != ours);
        diverted.extend(original.map(|original| (slot, original)));
    }
    exit::at_end(Stage::Drivers, finish);
}
