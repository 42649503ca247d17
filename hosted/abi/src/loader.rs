//! Asking the dynamic loader who called us, whose an address is, and what else is loaded.

use crate::boundary::{address, array, pointer};
use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;
use memchr::memmem;
use object::elf;
use outboard::internal::watch::printable;
use std::ffi::CString;

/// An executable or shared library that is loaded.
#[derive(PartialEq)]
pub(crate) struct File {
    pub(crate) base: u64,
    pub(crate) path: CString,
}

/// The file that holds an address.
///
/// # Safety
///
/// That file stays loaded until this returns.
pub(crate) unsafe fn file_at(place: u64) -> Option<File> {
    // SAFETY: all zeros is a valid `Dl_info`, and a file's name lasts while it is loaded.
    unsafe {
        let mut found: libc::Dl_info = core::mem::zeroed();
        (libc::dladdr(pointer(place), &mut found) != 0 && !found.dli_fname.is_null()).then(|| {
            File { base: address(found.dli_fbase), path: CStr::from_ptr(found.dli_fname).into() }
        })
    }
}

/// Where we were called from: the first return address outside this library.
pub(crate) fn caller() -> Option<u64> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let ours = address(&raw const __ehdr_start)..address(&raw const _etext);
    let mut frames = [core::ptr::null_mut(); 32];
    // SAFETY: it is told how many fit.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let frames = frames.iter().take(count as usize).map(|&frame| address(frame));
    // A sanitizer's wrapper of `backtrace` may come before our own frames.
    frames.skip_while(|frame| !ours.contains(frame)).find(|frame| !ours.contains(frame))
}

/// An executable or shared library as it lies in memory. It is lent only while the loader keeps it there.
pub(crate) struct Mapped<'a>(&'a libc::dl_phdr_info);

/// The first answer that `ask` gives for any loaded file. It must not call the loader or panic.
pub(crate) fn find_mapped<T>(mut ask: impl FnMut(&Mapped<'_>) -> Option<T>) -> Option<T> {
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
    /// Its path, for a message.
    pub(crate) fn path(&self) -> String {
        // SAFETY: the loader gives a C string, which is empty for the executable.
        let name = unsafe { CStr::from_ptr(self.0.dlpi_name) };
        if name.is_empty() {
            "the program".into()
        } else {
            printable(&name.to_string_lossy()).into()
        }
    }

    /// The segments of one type, with the addresses that they are at.
    fn segments(
        &self,
        kind: u32,
    ) -> impl DoubleEndedIterator<Item = (&libc::Elf64_Phdr, Range<u64>)> {
        // SAFETY: the loader gives that many headers.
        let headers = unsafe { array(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.0.dlpi_addr.wrapping_add(header.p_vaddr);
            (header, start..start.saturating_add(header.p_memsz))
        })
    }

    pub(crate) fn holds(&self, place: u64) -> bool {
        self.segments(libc::PT_LOAD).any(|(_, range)| range.contains(&place))
    }

    /// Whether these bytes are among its constants.
    pub(crate) fn has_constant(&self, text: &[u8]) -> bool {
        // Backwards, since constants lie behind the code, which then need not be read in.
        self.segments(libc::PT_LOAD).rev().any(|(header, range)| {
            header.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
                // SAFETY: the segment is mapped and readable, and nothing writes to it.
                && memmem::find(unsafe { array(pointer(range.start), header.p_memsz as usize) }, text).is_some()
        })
    }

    /// The values of one tag in its dynamic section.
    fn dynamic(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(header, range)| {
            // SAFETY: the segment is mapped, and is pairs of a tag and a value.
            unsafe { array::<[u64; 2]>(pointer(range.start), header.p_memsz as usize / 16) }
        });
        let entries = entries.take_while(|entry| entry[0] != 0);
        entries.filter(move |entry| entry[0] == tag.0 as u64).map(|entry| entry[1])
    }

    /// The names of the symbols and libraries that it has and needs, each ended by a zero byte.
    fn names(&self) -> Option<&[u8]> {
        let (given, len) =
            (self.dynamic(elf::DT_STRTAB).next()?, self.dynamic(elf::DT_STRSZ).next()?);
        // The loader has made the address absolute, unless the dynamic section is read-only.
        let start =
            [given, given.wrapping_add(self.0.dlpi_addr)].into_iter().find(|&at| self.holds(at))?;
        // SAFETY: the table lies in the file's own memory, and the loader itself reads it there.
        Some(unsafe { array(pointer(start), len as usize) })
    }

    fn names_under(&self, tag: elf::DynamicTag) -> impl Iterator<Item = &str> {
        let names = self.names().unwrap_or_default();
        self.dynamic(tag).filter_map(|at| {
            CStr::from_bytes_until_nul(names.get(at as usize..)?).ok()?.to_str().ok()
        })
    }

    /// The name that other files ask for it by.
    pub(crate) fn soname(&self) -> Option<&str> {
        self.names_under(elf::DT_SONAME).next()
    }

    /// The names of the libraries that it was linked with.
    pub(crate) fn needed(&self) -> impl Iterator<Item = &str> {
        self.names_under(elf::DT_NEEDED)
    }

    /// Whether it calls or defines this dynamic symbol.
    pub(crate) fn names_symbol(&self, symbol: &CStr) -> bool {
        memmem::find(self.names().unwrap_or_default(), symbol.to_bytes_with_nul()).is_some()
    }
}
