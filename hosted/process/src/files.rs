//! The executables and shared libraries that are loaded, and the calls on a thread's stack.
//!
//! Only [`stay_loaded`] takes the lock that the dynamic loader holds while it runs constructors.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;
use memchr::memmem;
use object::elf;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

/// An executable or shared library that is loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// From its first byte in memory to its last.
    pub addresses: Range<u64>,
    /// What the loader has added to the addresses in the file.
    pub bias: u64,
    /// What the loader knows it by, which is nothing for the executable.
    pub name: CString,
}

impl File {
    /// Whether it is the executable.
    pub fn is_executable(&self) -> bool {
        self.name.is_empty()
    }

    /// Its path, or for the executable the name that it was started by.
    pub fn path(&self) -> PathBuf {
        match self.is_executable() {
            true => std::env::args_os().next().unwrap_or_default().into(),
            false => OsStr::from_bytes(self.name.to_bytes()).into(),
        }
    }

    /// Whether it holds Outboard.
    pub fn is_ours(&self) -> bool {
        self.addresses.contains(&(at as *const () as u64))
    }
}

/// The file that holds an address.
pub fn at(address: u64) -> Option<File> {
    find_mapped(|file| file.holds(address).then(|| file.describe())?)
}

/// What the loader knows LLVM's or Intel's host OpenMP runtime by, if one is loaded. Packages rename
/// their copies, to names such as `libomp-a34b3233.so.5`.
pub fn libomp() -> Option<CString> {
    let is_libomp =
        |name: &str| ["libomp.", "libomp-", "libiomp5"].iter().any(|it| name.starts_with(it));
    find_mapped(|file| file.soname().is_some_and(is_libomp).then(|| file.name().into()))
}

/// A number that rises whenever a file is loaded.
pub fn loads() -> u64 {
    find_mapped(|file| Some(file.0.dlpi_adds)).unwrap_or(0)
}

fn own() -> Option<&'static File> {
    static OWN: OnceLock<Option<File>> = OnceLock::new();
    OWN.get_or_init(|| at(at as *const () as u64)).as_ref()
}

/// Keeps the library that holds Outboard from being unloaded. Its threads and exit handlers outlive
/// any `dlclose`, and its finaliser would shut CUDA down for the whole process.
pub fn stay_loaded() {
    static DONE: OnceLock<()> = OnceLock::new();
    crate::calls::get_or_race(&DONE, || {
        if let Some(own) = own().filter(|own| !own.is_executable()) {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            // SAFETY: this loads nothing, and only marks a library that is running.
            unsafe { libc::dlopen(own.name.as_ptr(), flags) };
        }
    });
}

/// Gives `visit` each return address of this thread, innermost first, until it returns false.
pub fn walk_stack(mut visit: impl FnMut(usize) -> bool) {
    let step = |frame: &backtrace::Frame| !frame.ip().is_null() && visit(frame.ip().addr());
    // SAFETY: only on Windows does this need a lock, which a signal handler could not take.
    unsafe { backtrace::trace_unsynchronized(step) };
}

/// The memory of each frame on this thread's stack, innermost first, and whether its function is in the
/// file that holds Outboard. The list ends where the calls began on another stack, as a signal's may.
pub fn stack_frames() -> Vec<(Range<u64>, bool)> {
    let is_ours = |code: u64| own().is_some_and(|own| own.addresses.contains(&code));
    let mut calls: Vec<(u64, u64)> = Vec::new();
    let step = |frame: &backtrace::Frame| {
        let (code, bottom) = (frame.ip().addr() as u64, frame.sp().addr() as u64);
        let goes_on = code != 0 && calls.last().is_none_or(|&(_, below)| below <= bottom);
        calls.extend(goes_on.then_some((code, bottom)));
        goes_on
    };
    // SAFETY: only on Windows does this need a lock.
    unsafe { backtrace::trace_unsynchronized(step) };
    calls.windows(2).map(|pair| (pair[0].1..pair[1].1, is_ours(pair[0].0))).collect()
}

/// Where we were called from: the first return address outside this library.
pub fn caller() -> Option<u64> {
    let (ours, mut found) = (&own()?.addresses, None);
    walk_stack(|address| {
        found = Some(address as u64).filter(|address| !ours.contains(address));
        found.is_none()
    });
    found
}

/// # Safety
///
/// There are `len` elements at `address`, which stay as they are for `'a`.
pub(crate) unsafe fn array<'a, T>(address: u64, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe {
        core::slice::from_raw_parts(core::ptr::with_exposed_provenance(address as usize), len)
    }
}

/// An executable or shared library as it lies in memory. It is lent only while the loader keeps it there.
pub struct Mapped<'a>(&'a libc::dl_phdr_info);

/// The first answer that `ask` gives for any loaded file. It must not call the loader or panic.
pub fn find_mapped<T>(mut ask: impl FnMut(&Mapped<'_>) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Mapped<'_>) -> bool;
    unsafe extern "C" fn step(
        file: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives its record of a file, and the argument that it was given below.
        unsafe { (*visit.cast::<Visit<'_>>())(&Mapped(&*file)).into() }
    }
    let mut answer = None;
    let mut visit: Visit<'_> = &mut |file| {
        answer = ask(file);
        answer.is_some()
    };
    // SAFETY: `step` takes the argument for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
    answer
}

impl Mapped<'_> {
    /// What the loader knows it by, which is nothing for the executable.
    pub fn name(&self) -> &CStr {
        // SAFETY: the loader gives a C string.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    fn describe(&self) -> Option<File> {
        let mut loaded = self.segments(libc::PT_LOAD).map(|(_, range)| range);
        let first = loaded.next()?;
        let addresses = first.start..loaded.next_back().unwrap_or(first).end;
        Some(File { addresses, bias: self.0.dlpi_addr, name: self.name().into() })
    }

    /// The segments of one type, with the addresses that they are at.
    pub(crate) fn segments(
        &self,
        kind: u32,
    ) -> impl DoubleEndedIterator<Item = (&libc::Elf64_Phdr, Range<u64>)> {
        // SAFETY: the loader gives that many headers.
        let headers = unsafe {
            array::<libc::Elf64_Phdr>(
                self.0.dlpi_phdr.expose_provenance() as u64,
                self.0.dlpi_phnum.into(),
            )
        };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.0.dlpi_addr.wrapping_add(header.p_vaddr);
            (header, start..start.saturating_add(header.p_memsz))
        })
    }

    /// Whether an address lies in it.
    pub fn holds(&self, place: u64) -> bool {
        self.segments(libc::PT_LOAD).any(|(_, range)| range.contains(&place))
    }

    /// Whether these bytes are among its constants.
    pub fn has_constant(&self, text: &[u8]) -> bool {
        // Backwards, since constants lie behind the code, which then need not be read in.
        self.segments(libc::PT_LOAD).rev().any(|(header, range)| {
            header.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
                // SAFETY: the segment is mapped and readable, and nothing writes to it.
                && memmem::find(unsafe { array(range.start, header.p_memsz as usize) }, text).is_some()
        })
    }

    /// The values of one tag in its dynamic section.
    pub(crate) fn dynamic(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(header, range)| {
            // SAFETY: the segment is mapped, and is pairs of a tag and a value.
            unsafe { array::<[u64; 2]>(range.start, header.p_memsz as usize / 16) }
        });
        let entries = entries.take_while(|entry| entry[0] != 0);
        entries.filter(move |entry| entry[0] == tag.0 as u64).map(|entry| entry[1])
    }

    /// What the loader has added to the addresses in the file.
    pub(crate) fn bias(&self) -> u64 {
        self.0.dlpi_addr
    }

    /// The address of a table that its dynamic section names.
    pub(crate) fn table(&self, tag: elf::DynamicTag) -> Option<u64> {
        let given = self.dynamic(tag).next()?;
        // The loader has made the address absolute, unless the dynamic section is read-only.
        [given, given.wrapping_add(self.bias())].into_iter().find(|&at| self.holds(at))
    }

    /// The names of the symbols and libraries that it has and needs, each ended by a zero byte.
    pub(crate) fn names(&self) -> Option<&[u8]> {
        let (start, len) = (self.table(elf::DT_STRTAB)?, self.dynamic(elf::DT_STRSZ).next()?);
        // SAFETY: the table lies in the file's own memory, and the loader itself reads it there.
        Some(unsafe { array(start, len as usize) })
    }

    fn names_under(&self, tag: elf::DynamicTag) -> impl Iterator<Item = &str> {
        let names = self.names().unwrap_or_default();
        self.dynamic(tag).filter_map(|at| {
            CStr::from_bytes_until_nul(names.get(at as usize..)?).ok()?.to_str().ok()
        })
    }

    /// The name that other files ask for it by.
    pub fn soname(&self) -> Option<&str> {
        self.names_under(elf::DT_SONAME).next()
    }

    /// The names of the libraries that it was linked with.
    pub fn needed(&self) -> impl Iterator<Item = &str> {
        self.names_under(elf::DT_NEEDED)
    }

    /// Whether it calls or defines this dynamic symbol.
    pub fn names_symbol(&self, symbol: &CStr) -> bool {
        memmem::find(self.names().unwrap_or_default(), symbol.to_bytes_with_nul()).is_some()
    }
}
