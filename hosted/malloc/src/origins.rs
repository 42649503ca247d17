//! Which calls led to an allocation or a free.
//!
//! The caller of `malloc` is often not the line that a person wants: it may be inside `std::vector` or
//! Fortran's runtime. Walking the stack finds that line, but takes as long as a hundred allocations.
//! So it is done for large blocks, and for the first calls from each place.

use crate::files;
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::OnceLock;

const DEPTH: usize = 12;
const WALKS_FROM_EACH_PLACE: u32 = 256;
const ALWAYS_WALKED_SIZE: usize = 64 << 10;
const MOST_STACKS: usize = 1 << 14;
/// No address has this bit.
const IS_STACK: usize = 1 << (usize::BITS - 1);

/// A return address, or the index of a stack with the bit [`IS_STACK`], or 0 if nothing is known.
#[derive(Clone, Copy)]
pub(crate) struct Origin(pub(crate) usize);

struct Stack {
    /// Of its calls. It is 0 while this entry is unused.
    hash: AtomicUsize,
    calls: [AtomicUsize; DEPTH],
}

/// A hash table that only grows.
static STACKS: [Stack; MOST_STACKS] =
    [const { Stack { hash: AtomicUsize::new(0), calls: [const { AtomicUsize::new(0) }; DEPTH] } };
        MOST_STACKS];
/// By a hash of the return address.
static WALKS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; _];
/// Set if stacks can be walked. It has the code of the unwinder and of the loader, which allocate while
/// their own lists are locked or half changed.
static UNWALKABLE: OnceLock<[Range<usize>; 2]> = OnceLock::new();

pub(crate) static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn _Unwind_Backtrace(
        step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// A hash of one word.
#[inline]
pub(crate) fn mix(word: usize) -> usize {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24)
}

/// Lets stacks be walked, if the unwinder finds code by `_dl_find_object`, which glibc has from 2.35.
/// Otherwise it takes the loader's lock, and a child that was forked meanwhile would hang on that.
pub(crate) fn start() {
    const LOOK_UP: &core::ffi::CStr = c"_dl_find_object";
    let unwinder = files::around(_Unwind_Backtrace as *const () as usize);
    // The names of the symbols that a library uses are in its first segment.
    let (names, name) = (unwinder.first_segment, LOOK_UP.to_bytes());
    let start = core::ptr::with_exposed_provenance(names.start);
    // SAFETY: that segment is mapped and readable.
    if !unsafe { libc::memmem(start, names.len(), name.as_ptr().cast(), name.len()) }.is_null() {
        let _ = UNWALKABLE.set([unwinder.whole, files::around(files::symbol(LOOK_UP)).whole]);
    }
}

struct Walk {
    caller: usize,
    calls: [usize; DEPTH],
    len: usize,
}

unsafe extern "C" fn step(frame: *mut c_void, walk: *mut c_void) -> c_int {
    const GO_ON: c_int = 0;
    const END_OF_STACK: c_int = 5;
    // SAFETY: the unwinder gives a frame, and the argument that it was given.
    let (address, walk) = unsafe { (_Unwind_GetIP(frame), &mut *walk.cast::<Walk>()) };
    // Our own frames come first.
    if walk.len != 0 || address == walk.caller {
        walk.calls[walk.len] = address;
        walk.len += 1;
    }
    if walk.len < DEPTH { GO_ON } else { END_OF_STACK }
}

impl Origin {
    /// For the call from `caller` that this thread is in, which is about a block of this size.
    #[inline]
    pub(crate) fn now(caller: usize, size: usize) -> Self {
        let walks = &WALKS[mix(caller) % WALKS.len()];
        if size < ALWAYS_WALKED_SIZE && walks.load(Relaxed) >= WALKS_FROM_EACH_PLACE {
            return Self(caller);
        }
        walks.store(walks.load(Relaxed).saturating_add(1), Relaxed);
        Self::of_stack(caller).unwrap_or(Self(caller))
    }

    #[cold]
    fn of_stack(caller: usize) -> Option<Self> {
        (!HAS_STOPPED.load(Relaxed)).then_some(())?;
        UNWALKABLE.get().filter(|files| files.iter().all(|file| !file.contains(&caller)))?;
        let mut walk = Walk { caller, calls: [0; DEPTH], len: 0 };
        // SAFETY: `step` takes the argument for what it is, and only during this call.
        unsafe { _Unwind_Backtrace(step, (&raw mut walk).cast()) };
        if walk.len < 2 {
            return None;
        }
        let hash = walk.calls.iter().fold(0, |hash, &call| mix(hash ^ call)).max(1);
        let index = (0..8).map(|tries| hash.wrapping_add(tries) % MOST_STACKS).find(|&index| {
            let claimed = STACKS[index].hash.compare_exchange(0, hash, Relaxed, Relaxed);
            if claimed.is_ok() {
                let calls = STACKS[index].calls.iter().zip(walk.calls);
                calls.rev().for_each(|(kept, call)| kept.store(call, Release));
            }
            claimed.is_ok() || claimed == Err(hash)
        })?;
        Some(Self(IS_STACK | index))
    }

    /// Its return addresses, innermost first.
    pub(crate) fn calls(self) -> impl Iterator<Item = usize> {
        let stack = self.0.checked_sub(IS_STACK).and_then(|index| STACKS.get(index));
        let calls = stack.into_iter().flat_map(|stack| &stack.calls).map(|call| call.load(Acquire));
        calls.chain(stack.is_none().then_some(self.0)).take_while(|&call| call != 0)
    }
}
