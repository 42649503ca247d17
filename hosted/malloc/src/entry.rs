//! Exported functions that stand in front of another library's.

use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Every function here takes at most three words. Its handler gets the caller's return address as a
/// fourth. C++'s `new` throws through it.
pub(crate) type Handler = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

/// Where calls go until [`Entry::take_calls`].
type First = unsafe extern "C" fn();

/// One exported function.
#[repr(C)]
pub(crate) struct Entry {
    /// Where its calls jump to. The instructions in `entries!` expect this first.
    target: AtomicPtr<c_void>,
    handler: Handler,
    /// The function that the calls would have reached without us, or null if that is not known.
    next: AtomicPtr<c_void>,
    pub(crate) name: &'static CStr,
}

impl Entry {
    pub(crate) const fn new(name: &'static str, handler: Handler, first: First) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("a bad name") };
        let next = AtomicPtr::new(core::ptr::null_mut());
        Self { target: AtomicPtr::new(first as *mut c_void), handler, next, name }
    }

    /// Looks for the next function with this handle of the loader's, unless it has been found.
    pub(crate) fn find_next(&self, handle: *mut c_void) {
        if self.next().is_none() {
            // SAFETY: the handle is the loader's, and the name is a C string.
            self.next.store(unsafe { libc::dlsym(handle, self.name.as_ptr()) }, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn next(&self) -> Option<Handler> {
        // SAFETY: it is null or a function, which ignores the registers that it has no parameter for.
        unsafe { core::mem::transmute::<*mut c_void, Option<Handler>>(self.next.load(Relaxed)) }
    }

    /// Sends later calls to the handler.
    pub(crate) fn take_calls(&self) {
        self.target.store(self.handler as *mut c_void, Relaxed);
    }

    /// Sends later calls straight to the next function, with no frame of ours on the stack.
    pub(crate) fn stand_aside(&self) {
        self.next().inspect(|&next| self.target.store(next as *mut c_void, Relaxed));
    }
}

/// Exports each function, and defines its [`Entry`] and the list `ALL` of those. Rust cannot read a
/// return address, so each function is a few instructions that pass that on to its handler.
///
/// The first call of any of them runs `$begin`, which must redirect them all, and then starts again.
/// That call can come from another library's constructor, before ours.
macro_rules! entries {
    (first: $begin:path; $($entry:ident: $name:ident($($argument:pat),*) => $body:expr;)*) => {
        pub(crate) static ALL: &[&Entry] = &[$(&$entry),*];

        /// It is entered with the entry in r11 or x17, and keeps that and the arguments.
        #[unsafe(naked)]
        unsafe extern "C" fn first_call() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                "endbr64",
                ".irp register, rdi, rsi, rdx, rcx, r11", "push \\register", ".endr",
                "call {0}",
                ".irp register, r11, rcx, rdx, rsi, rdi", "pop \\register", ".endr",
                "jmp [r11]",
                sym $begin
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                "stp x17, x30, [sp, -48]!", "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]",
                "bl {0}",
                "ldp x2, x3, [sp, 32]", "ldp x0, x1, [sp, 16]", "ldp x17, x30, [sp], 48",
                "ldr x16, [x17]", "br x16",
                sym $begin
            );
        }
        $(
            pub(crate) static $entry: Entry = Entry::new(concat!(stringify!($name), "\0"), {
                unsafe extern "C-unwind" fn handler($($argument: usize),*) -> usize {
                    // SAFETY: the program vouches for the arguments, as it would to its allocator.
                    unsafe { $body }
                }
                handler
            }, first_call);

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                core::arch::naked_asm!(
                    "endbr64", "mov rcx, [rsp]", "lea r11, [rip + {0}]", "jmp [r11]", sym $entry
                );
                #[cfg(target_arch = "aarch64")]
                core::arch::naked_asm!(
                    "mov x3, x30", "adrp x17, {0}", "add x17, x17, :lo12:{0}", "ldr x16, [x17]", "br x16",
                    sym $entry
                );
            }
        )*
    };
}
