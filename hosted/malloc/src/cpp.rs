//! C++'s `new` and `delete`, by their mangled names.
//!
//! The C++ library's call `malloc` and `free`, so those note the block, and only its origin is put
//! right here. An allocator such as jemalloc has its own, which do not.

use crate::entry::{Entry, Handler};
use crate::origins::Origin;
use crate::{blocks, c, files};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether `new` and `delete` are in the same library as `malloc`.
static ARE_THE_ALLOCATORS: AtomicBool = AtomicBool::new(false);

macro_rules! operators {
    (new: $($new:ident $new_name:ident),*; delete: $($delete:ident $delete_name:ident),*;) => {
        entries! {
            first: take_calls;
            $($new: $new_name(size, b, c, caller) => new(&$new, [size, b, c], caller);)*
            $($delete: $delete_name(start, b, c, caller) => delete(&$delete, [start, b, c], caller);)*
        }
    };
}

operators! {
    new: NEW _Znwm, NEW_ARRAY _Znam,
        NEW_NOTHROW _ZnwmRKSt9nothrow_t, NEW_ARRAY_NOTHROW _ZnamRKSt9nothrow_t,
        NEW_ALIGNED _ZnwmSt11align_val_t, NEW_ARRAY_ALIGNED _ZnamSt11align_val_t,
        NEW_ALIGNED_NOTHROW _ZnwmSt11align_val_tRKSt9nothrow_t,
        NEW_ARRAY_ALIGNED_NOTHROW _ZnamSt11align_val_tRKSt9nothrow_t;
    delete: DELETE _ZdlPv, DELETE_ARRAY _ZdaPv,
        DELETE_SIZED _ZdlPvm, DELETE_ARRAY_SIZED _ZdaPvm,
        DELETE_NOTHROW _ZdlPvRKSt9nothrow_t, DELETE_ARRAY_NOTHROW _ZdaPvRKSt9nothrow_t,
        DELETE_ALIGNED _ZdlPvSt11align_val_t, DELETE_ARRAY_ALIGNED _ZdaPvSt11align_val_t,
        DELETE_SIZED_ALIGNED _ZdlPvmSt11align_val_t, DELETE_ARRAY_SIZED_ALIGNED _ZdaPvmSt11align_val_t,
        DELETE_ALIGNED_NOTHROW _ZdlPvSt11align_val_tRKSt9nothrow_t,
        DELETE_ARRAY_ALIGNED_NOTHROW _ZdaPvSt11align_val_tRKSt9nothrow_t;
}

pub(crate) extern "C" fn take_calls() {
    ALL.iter().for_each(|entry| entry.take_calls());
}

pub(crate) fn find_operators() {
    ALL.iter().for_each(|entry| entry.find_next(libc::RTLD_NEXT));
}

/// Follows the allocator's own operators from now on, if it has any and the program has not replaced
/// them.
pub(crate) fn follow_allocator() {
    let address = |entry: &Entry| entry.next().map_or(0, |next| next as usize);
    let allocator = files::around(address(&c::MALLOC)).whole;
    let ours = files::around(follow_allocator as *const () as usize).whole;
    let is_plain = [&NEW, &DELETE].iter().all(|entry| allocator.contains(&address(entry)))
        && ALL.iter().all(|entry| ours.contains(&files::symbol(entry.name)));
    ARE_THE_ALLOCATORS.store(is_plain, Relaxed);
}

/// A program in C, such as Python, gets the C++ library only with a module that it opens later. That
/// library is then in no scope but the module's.
#[cold]
fn find_late(entry: &Entry, caller: usize) -> Handler {
    find_operators();
    // SAFETY: zeros are a valid `Dl_info`, and the names are C strings. No library is loaded, and the
    // handles are left open so that the functions stay.
    unsafe {
        let mut module: libc::Dl_info = core::mem::zeroed();
        libc::dladdr(core::ptr::without_provenance(caller), &mut module);
        let names = [c"libstdc++.so.6".as_ptr(), c"libc++.so.1".as_ptr(), module.dli_fname];
        for name in names.into_iter().filter(|name| !name.is_null() && entry.next().is_none()) {
            let handle = libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !handle.is_null() {
                ALL.iter().for_each(|entry| entry.find_next(handle));
            }
        }
        // The program must not be told of our failures.
        libc::dlerror();
    }
    entry.next().unwrap_or_else(|| {
        eprintln!("outboard: error: no loaded library has C++'s {:?}", entry.name);
        std::process::abort()
    })
}

#[inline]
unsafe fn pass_on(entry: &Entry, [a, b, c]: [usize; 3], caller: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { entry.next().unwrap_or_else(|| find_late(entry, caller))(a, b, c, 0) }
}

#[inline]
unsafe fn new(entry: &Entry, arguments @ [size, ..]: [usize; 3], caller: usize) -> usize {
    // SAFETY: the caller's promise.
    let start = unsafe { pass_on(entry, arguments, caller) };
    if ARE_THE_ALLOCATORS.load(Relaxed) {
        return c::note(start, size, caller);
    }
    blocks::starting_at(start).inspect(|record| record.set_origin(Origin::now(caller, size)));
    start
}

#[inline]
unsafe fn delete(entry: &Entry, arguments @ [start, ..]: [usize; 3], caller: usize) -> usize {
    // SAFETY: the caller's promise. An allocator's `delete` is its `free` under another name.
    unsafe {
        match ARE_THE_ALLOCATORS.load(Relaxed) {
            true => c::release(start, caller),
            false => pass_on(entry, arguments, caller),
        }
    }
}
