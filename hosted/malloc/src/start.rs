//! Decides, as the library is loaded, how the program's allocator can be followed.

use crate::origins::{self, Origin};
use crate::{blocks, c, cpp, files};
use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

static SEES_EVERY_FREE: AtomicBool = AtomicBool::new(false);

/// Whether the table of blocks can be trusted.
pub(crate) fn sees_every_free() -> bool {
    SEES_EVERY_FREE.load(Relaxed)
}

/// A sanitizer names the caller of `malloc` in its reports and has a quarantine of its own, so it is
/// called directly. It tells us of each block. Returns `None` if there is no sanitizer.
fn listen_to_sanitizer() -> Option<bool> {
    extern "C" fn allocated(start: usize, size: usize) {
        blocks::add(start, size, Origin(0));
    }
    extern "C" fn freed(start: usize) {
        blocks::starting_at(start).inspect(|record| _ = record.remove());
    }
    type Install = extern "C" fn(extern "C" fn(usize, usize), extern "C" fn(usize)) -> c_int;
    files::has_sanitizer().then_some(())?;
    let install = files::symbol(c"__sanitizer_install_malloc_and_free_hooks");
    // SAFETY: it is null, or the function that the sanitizers' `allocator_interface.h` declares.
    let install = unsafe { transmute::<usize, Option<Install>>(install) };
    Some(install.is_some_and(|install| install(allocated, freed) != 0))
}

/// Whether the program's calls come here. They do not if its executable has an allocator of its own,
/// or under valgrind.
fn is_in_front() -> bool {
    // SAFETY: these are C's functions, as the program finds them.
    let (malloc, free) = unsafe {
        (
            transmute::<usize, Option<extern "C" fn(usize) -> usize>>(files::symbol(c"malloc")),
            transmute::<usize, Option<extern "C" fn(usize)>>(files::symbol(c"free")),
        )
    };
    let Some((malloc, free)) = malloc.zip(free) else { return false };
    let start = malloc(64);
    let was_noted = blocks::starting_at(start).is_some();
    free(start);
    was_noted && blocks::starting_at(start).is_none()
}

extern "C" fn start() {
    c::find_allocator();
    cpp::take_calls();
    cpp::find_operators();
    let by_sanitizer = listen_to_sanitizer();
    let is_in_front = by_sanitizer.is_none() && is_in_front();
    if is_in_front {
        origins::start();
        cpp::follow_allocator();
        let _ = c::OUTBOARD.set(files::around(files::symbol(c"ob_last_error")).whole);
    } else {
        c::ALL.iter().chain(cpp::ALL).for_each(|entry| entry.stand_aside());
    }
    SEES_EVERY_FREE.store(by_sanitizer.unwrap_or(is_in_front), Relaxed);
    // SAFETY: it has no preconditions. The program must not be told of the symbols that we missed.
    unsafe { libc::dlerror() };
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
