//! Finds the function that a call would have reached if we had not wrapped it.

use crate::boundary::{address, fatal};
use core::ffi::{CStr, c_void};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};
use outboard_process::files;
use parking_lot::RwLock;

pub(super) struct Next {
    /// Both end in a zero byte.
    name: &'static str,
    version: &'static str,
    /// The function in the global scope, which serves every caller, or 0 if none is known.
    for_all: AtomicU64,
    /// Otherwise libgomp came with a library that was opened privately, such as a Python module.
    /// Each of those can have its own copy, so the functions are listed by the caller's addresses.
    by_caller: RwLock<ByCaller>,
}

struct ByCaller {
    /// The loader's count of loads when the list was begun. Another file may lie at those addresses later.
    loads: u64,
    functions: Vec<(Range<u64>, u64)>,
}

/// Gives `work` a handle for a file that is loaded already.
fn with_handle<T>(
    name: &CStr,
    flags: i32,
    work: impl FnOnce(*mut c_void) -> Option<T>,
) -> Option<T> {
    // SAFETY: this loads nothing, and the handle is closed only once.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags);
        let result = if handle.is_null() { None } else { work(handle) };
        if !handle.is_null() {
            libc::dlclose(handle);
        }
        // The program must not be told of our failures.
        libc::dlerror();
        result
    }
}

/// Whether the function is in a library that the executable was linked with, which every file then uses.
fn is_executables_own(function: u64) -> bool {
    let soname =
        files::find_mapped(|file| file.holds(function).then(|| file.soname().map(str::to_owned)));
    // The executable comes first.
    let needs = |name: String| files::find_mapped(|file| Some(file.needed().any(|it| it == name)));
    soname.flatten().and_then(needs) == Some(true)
}

impl Next {
    pub(super) const fn new(name: &'static str, version: &'static str) -> Self {
        let by_caller = RwLock::new(ByCaller { loads: 0, functions: Vec::new() });
        Self { name, version, for_all: AtomicU64::new(0), by_caller }
    }

    /// The function for a call that returns to this address.
    #[inline]
    pub(super) fn find(&self, caller: u64) -> u64 {
        match self.for_all.load(Acquire) {
            0 => self.find_by_caller(caller),
            function => function,
        }
    }

    fn c_name(&self) -> &CStr {
        CStr::from_bytes_with_nul(self.name.as_bytes()).unwrap_or_default()
    }

    /// The function, if just one loaded file other than ours defines it.
    fn sole_definition(&self) -> Option<u64> {
        let mut found = Vec::new();
        files::find_mapped::<()>(|file| {
            if !file.holds(address(Self::new as *const ())) {
                found.extend(outboard_process::exports::function(file, self.c_name()));
            }
            None
        });
        found.first().copied().filter(|_| found.len() == 1)
    }

    /// The function in each OpenMP runtime that has it, in the order of their loading. No other file is
    /// opened to ask, because that would run its constructors if their turn has not come yet.
    fn in_runtimes(&self) -> impl Iterator<Item = u64> {
        let is_runtime = |name: &str| {
            ["libgomp", "libomp.", "libomp-", "libiomp5"].iter().any(|it| name.starts_with(it))
        };
        let name = self.c_name();
        let mut runtimes = Vec::new();
        files::find_mapped::<()>(|file| {
            let has_it = file.soname().is_some_and(is_runtime) && file.names_symbol(name);
            runtimes.extend(has_it.then(|| file.name().to_owned()));
            None
        });
        runtimes.into_iter().filter_map(|file| self.beside(&file))
    }

    /// The function that a file has among its own dependencies.
    fn beside(&self, file: &CStr) -> Option<u64> {
        with_handle(file, 0, |handle| self.look_up(handle))
    }

    /// Looks for a function in the global scope that serves every caller. It does not if a library was
    /// bound to another copy before that one was loaded.
    pub(super) fn find_for_all(&self) -> Option<u64> {
        let global = self.look_up(libc::RTLD_NEXT)?;
        let first = self.in_runtimes().next();
        first
            .is_none_or(|first| first == global)
            .then(|| self.for_all.store(global, Release))
            .map(|()| global)
    }

    #[cold]
    fn find_by_caller(&self, caller: u64) -> u64 {
        let (loads, known) = (files::loads(), self.by_caller.read());
        let is_listed = |it: &&(Range<u64>, u64)| known.loads == loads && it.0.contains(&caller);
        if let Some(&(_, function)) = known.functions.iter().find(is_listed) {
            return function;
        }
        drop(known);
        let _inside = outboard_process::calls::enter();
        let remember = |callers, function| {
            let mut known = self.by_caller.write();
            if core::mem::replace(&mut known.loads, loads) != loads {
                known.functions.clear();
            }
            known.functions.push((callers, function));
            function
        };
        // This needs no lock of the dynamic loader. The caller may be a worker of a parallel region in a
        // library's constructor, whose thread holds that lock until the region ends.
        if let Some(function) = self.sole_definition() {
            if is_executables_own(function) {
                self.for_all.store(function, Release);
            }
            return remember(0..u64::MAX, function);
        }
        if let Some(function) = self.find_for_all() {
            return function;
        }
        let (file, global) = (files::at(caller), self.look_up(libc::RTLD_NEXT));
        // The global scope comes first, if it had the function when the caller was loaded.
        let was_there = |&global: &u64| {
            let is_first = |file: &files::Mapped<'_>| {
                (file.holds(global) || file.holds(caller)).then(|| file.holds(global))
            };
            files::find_mapped(is_first) == Some(true)
        };
        let found = (global.filter(was_there))
            .or_else(|| self.beside(&file.as_ref()?.name))
            // After a tail call, the return address is in a file that may know nothing of libgomp.
            .or(global)
            .or_else(|| self.in_runtimes().next());
        let Some(function) = found else {
            let name = self.name.trim_end_matches('\0');
            fatal(format_args!("the program calls {name}, but has loaded no library that has it"))
        };
        remember(file.map_or(caller..caller + 1, |it| it.addresses), function)
    }

    /// Looks in a handle's scope, and keeps the file that it finds from being unloaded.
    fn look_up(&self, handle: *mut c_void) -> Option<u64> {
        // SAFETY: the handle is valid, and the texts end in a zero byte.
        let function = unsafe {
            let function =
                libc::dlvsym(handle, self.name.as_ptr().cast(), self.version.as_ptr().cast());
            libc::dlerror();
            address(function)
        };
        let file = files::at(function).filter(|file| !file.is_ours())?;
        with_handle(&file.name, libc::RTLD_NODELETE, Some);
        Some(function)
    }
}
