//! Tells from the loaded files whether a call is meant for libgomp.

use core::ffi::CStr;
use outboard_engine::llvm_releases::LIBOMPTARGET;
use outboard_process::files::{Mapped, find_mapped};
use std::ffi::CString;

/// A file that is linked with us, or is the caller.
struct User {
    is_caller: bool,
    /// Whether the linker may have bound its calls of the routine to us.
    names_routine: bool,
    /// The libgomp that is to serve it. Without one, our LLVM front end does.
    libgomp: Option<CString>,
}

pub(super) struct Users(Vec<User>);

fn is_linked_with_us(file: &Mapped<'_>) -> bool {
    file.needed().any(|name| name.rsplit('/').next() == Some("liboutboard.so"))
}

fn is_llvms(file: &Mapped<'_>) -> bool {
    // Packages rename their copies, to names such as `libomp-a34b3233.so.5`.
    let runtimes = ["libomp.", "libomp-", "libiomp5", LIBOMPTARGET];
    let is_runtime = |name: &str| runtimes.iter().any(|it| name.starts_with(it));
    file.needed().chain(file.soname()).any(is_runtime)
        || is_linked_with_us(file)
            && [c"__tgt_register_lib", c"__tgt_init_all_rtls"]
                .iter()
                .any(|it| file.names_symbol(it))
}

/// Whether LLVM's own library was loaded before us. It may then have the regions of clang's files, even
/// of those that are linked with us, and must have their routines too.
pub(super) fn libomptarget_comes_first() -> bool {
    let first = find_mapped(|file| {
        let is_llvms = file.soname().is_some_and(|name| name.starts_with(LIBOMPTARGET));
        (is_llvms || file.holds(is_linked_with_us as *const () as u64)).then_some(is_llvms)
    });
    first == Some(true)
}

impl Users {
    /// Those of a routine, or `None` if no file needs libgomp for any routine.
    pub(super) fn if_any_is_gccs(routine: &CStr, caller: u64) -> Option<Self> {
        // A file that is linked with neither runtime uses LLVM's if the process has that.
        let has_llvm = find_mapped(|file| is_llvms(file).then_some(())).is_some();
        let mut users = Vec::new();
        find_mapped::<()>(|file| {
            let (is_caller, is_linked) = (file.holds(caller), is_linked_with_us(file));
            if is_caller || is_linked {
                let is_llvms = is_llvms(file);
                let libgomp = (file.needed().find(|name| name.starts_with("libgomp")))
                    .or((!has_llvm).then_some("libgomp.so.1"))
                    .filter(|_| is_linked && !is_llvms)
                    .and_then(|name| CString::new(name).ok());
                let names_routine = (is_linked || is_llvms) && file.names_symbol(routine);
                users.push(User { is_caller, names_routine, libgomp });
            }
            None
        });
        users.iter().any(|it| it.libgomp.is_some()).then_some(Self(users))
    }

    /// The libgomp that the call is for, if it is for one.
    pub(super) fn libgomp(&self) -> Option<&CStr> {
        let caller = self.0.iter().find(|it| it.is_caller);
        let mut naming = self.0.iter().filter(|it| it.names_routine);
        // After a tail call the return address is in another file than the one that made the call.
        // If no file names the routine, the caller has it from `dlsym`.
        let user = (caller.filter(|it| it.names_routine))
            .or_else(|| naming.clone().find(|it| it.libgomp.is_none()))
            .or_else(|| naming.next())
            .or(caller);
        user?.libgomp.as_deref()
    }
}
