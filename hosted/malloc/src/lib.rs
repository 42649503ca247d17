//! `liboutboard_malloc.so`, which `outboard check` preloads to learn where the host's blocks lie.
//!
//! It stands in front of the program's allocator, whichever that is, and passes each call on. The
//! blocks themselves are unchanged, so a pointer that gets past this library is still good.
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | Exports a function, and finds the one that it stands in front of |
//! | `c`, `cpp` | The functions of C and of C++ |
//! | `blocks` | The table of blocks, by address |
//! | `origins` | Which calls led to an allocation or a free |
//! | `quarantine` | Keeps freed blocks from reuse for a while, so that a stale pointer is known as one |
//! | `start` | Decides whether the program's allocator can be followed |
//!
//! Nothing here takes a lock, allocates or has thread-local state. So threads do not wait for each
//! other, and a child can be forked at any moment without a fork handler.
//!
//! The checker's module `host::heap` calls the functions below.

#[macro_use]
mod entry;
mod blocks;
mod c;
mod cpp;
mod files;
mod origins;
mod quarantine;
mod start;

/// Lists up to `room` blocks that hold `address`, and returns how many. Each is its start, its size,
/// and 1 if it has been freed. There are several only if a block was freed behind our back.
///
/// # Safety
///
/// `found` has room for that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_host_blocks(
    address: usize,
    found: *mut [usize; 3],
    room: usize,
) -> usize {
    let mut count = 0;
    if start::sees_every_free() {
        blocks::each_holding(address, |block| {
            if count < room {
                // SAFETY: the caller's promise.
                unsafe { found.add(count).write([block.start, block.size, block.is_freed.into()]) };
                count += 1;
            }
        });
    }
    count
}

/// Lists up to `room` return addresses of the calls that made the block at `start`, or that freed it,
/// innermost first. Returns how many.
///
/// # Safety
///
/// `found` has room for that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_host_calls(
    start: usize,
    of_free: bool,
    found: *mut usize,
    room: usize,
) -> usize {
    let origin = match of_free {
        true => quarantine::origin_of_free(start),
        false => blocks::starting_at(start).map(|entry| entry.origin()),
    };
    let calls = origin.into_iter().flat_map(origins::Origin::calls).take(room);
    // SAFETY: the caller's promise.
    calls.enumerate().map(|(index, call)| unsafe { found.add(index).write(call) }).count()
}

/// From now on only the direct callers of the allocator are noted.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_host_stop_walking() {
    origins::HAS_STOPPED.store(true, core::sync::atomic::Ordering::Relaxed);
}
