//! The OpenMP routines that both our LLVM front end and libgomp have.
//!
//! `-loutboard` comes before GCC's own `-lgomp`, so the linker gives a GCC program our routines, which
//! know nothing of GCC's images. Its calls must go on to libgomp.
//!
//! So each of these routines has two symbols. The one at libomptarget's version is the routine itself.
//! The default one, which only a link with `-loutboard` or `dlsym` finds, is a few instructions that
//! choose by the caller. In a process where no GCC file is linked with us, they are a test and a jump.

#[macro_use]
mod symbols;
mod callers;

use crate::boundary::{address, guard};
use crate::unserved::refuse;
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use outboard_process::files;
use parking_lot::RwLock;

/// Twice the number of times that one of the routines has been bound, plus [`ALL_ARE_OURS`].
pub(crate) static STATE: AtomicU64 = AtomicU64::new(0);
/// No file that was loaded at the latest binding needs another library's routines.
const ALL_ARE_OURS: u64 = 1;

/// Forgets the choices made so far, since a new file may be about to call, even at an old one's addresses.
///
/// The loader calls this while it relocates, so it must use no other library and no thread-local.
pub(crate) fn note_binding() {
    let _ =
        STATE.fetch_update(SeqCst, SeqCst, |state| Some((state | ALL_ARE_OURS).wrapping_add(1)));
}

pub(crate) struct Routine {
    /// The name and libgomp's version of it. Both end in a zero byte.
    name: &'static str,
    version: &'static str,
    /// libgomp's function, or 0 until it is needed.
    in_libgomp: AtomicU64,
    choices: RwLock<Choices>,
}

struct Choices {
    /// The [`STATE`] that they hold for.
    state: u64,
    /// The addresses of a file, and what [`choose`] returns for its calls.
    by_caller: Vec<(Range<u64>, u64)>,
}

/// The function for a call that returns to `caller`, or 0 if the call is for our own.
pub(crate) extern "C" fn choose(routine: &Routine, caller: u64) -> u64 {
    let state = STATE.load(SeqCst);
    // The lock is never waited for, since in a forked child nobody would release it.
    let known = routine.choices.try_read().filter(|it| it.state == state).and_then(|choices| {
        choices.by_caller.iter().find(|it| it.0.contains(&caller)).map(|it| it.1)
    });
    known.unwrap_or_else(|| guard("an OpenMP routine", || routine.choose_anew(state, caller)))
}

impl Routine {
    pub(crate) const fn new(name: &'static str, version: &'static str) -> Self {
        let choices = RwLock::new(Choices { state: 0, by_caller: Vec::new() });
        Self { name, version, in_libgomp: AtomicU64::new(0), choices }
    }

    #[cold]
    fn choose_anew(&self, state: u64, caller: u64) -> u64 {
        let name = CStr::from_bytes_with_nul(self.name.as_bytes()).unwrap_or_default();
        let users = callers::Users::if_any_is_gccs(name, caller);
        let is_second = callers::libomptarget_comes_first();
        if users.is_none() && !is_second {
            // This fails if there has been a binding since, whose file we may not have seen.
            let _ = STATE.compare_exchange(state, state | ALL_ARE_OURS, SeqCst, SeqCst);
            return 0;
        }
        let function = match users.as_ref().and_then(callers::Users::libgomp) {
            Some(libgomp) => self.find_in(libgomp),
            // SAFETY: a plain look-up, of a name that we have if no other library does.
            None if is_second => address(unsafe {
                libc::dlvsym(libc::RTLD_DEFAULT, name.as_ptr(), c"VERS1.0".as_ptr())
            }),
            None => 0,
        };
        if let Some((file, mut choices)) = files::at(caller).zip(self.choices.try_write()) {
            if core::mem::replace(&mut choices.state, state) != state {
                choices.by_caller.clear();
            }
            choices.by_caller.push((file.addresses, function));
        }
        function
    }

    /// The function that a link with that libgomp would have given. It can be one of our wrappers.
    fn find_in(&self, libgomp: &CStr) -> u64 {
        if let function @ 1.. = self.in_libgomp.load(SeqCst) {
            return function;
        }
        let (name, version) = (self.name.as_ptr().cast(), self.version.as_ptr().cast());
        // SAFETY: the texts end in a zero byte. The handle is never closed, so the function stays.
        let found = unsafe {
            // The linker leaves libgomp out if the file calls nothing of it but these routines.
            let library = libc::dlopen(libgomp.as_ptr(), libc::RTLD_LAZY);
            let own =
                if library.is_null() { library } else { libc::dlvsym(library, name, version) };
            let first = libc::dlvsym(libc::RTLD_DEFAULT, name, version);
            // The program must not be told of our failures.
            libc::dlerror();
            match (library.is_null(), own.is_null()) {
                (true, _) => Err("cannot be loaded"),
                (_, true) => Err("is too old to have it"),
                _ => Ok(address(if first.is_null() { own } else { first })),
            }
        };
        let function = found.unwrap_or_else(|why| {
            let (name, libgomp) = (self.name.trim_end_matches('\0'), libgomp.to_string_lossy());
            refuse(format_args!(
                "code that is not built with LLVM's OpenMP calls {name}, and {libgomp} {why}. Outboard's own {name} serves only clang and flang"
            ))
        });
        self.in_libgomp.store(function, SeqCst);
        function
    }
}
