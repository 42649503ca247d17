//! Sends one loaded file's calls of a library function to another function.

use crate::files::Mapped;
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use object::elf;
use rustix::mm::{MprotectFlags, mprotect};

/// The word through which a file calls a function that it imports.
#[derive(Clone, Copy)]
pub struct Slot {
    address: usize,
    /// The loader has made its page read-only.
    is_protected: bool,
}

/// The slots of a file for the function of this name.
pub fn slots(file: &Mapped<'_>, function: &CStr) -> Vec<Slot> {
    let page = rustix::param::page_size() as u64;
    // The loader protects only the whole pages of this segment.
    let protected = file
        .segments(libc::PT_GNU_RELRO)
        .next()
        .map_or(0..0, |(_, range)| range.start & !(page - 1)..range.end & !(page - 1));
    let (Some(symbols), Some(names)) = (file.table(elf::DT_SYMTAB), file.names()) else {
        return Vec::new();
    };
    let tables = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
    let tables = tables
        .into_iter()
        .filter_map(|(start, size)| file.table(start).zip(file.dynamic(size).next()));
    // SAFETY: a table has that many bytes of relocations: an offset, a symbol with a kind, and an addend.
    let relocations = tables.flat_map(|(start, size)| unsafe {
        crate::files::array::<[u64; 3]>(start, size as usize / size_of::<[u64; 3]>())
    });
    let is_wanted = |&&[_, info, addend]: &&[u64; 3]| {
        let index = (info >> 32) as usize;
        // SAFETY: a relocation names a symbol of the file's table.
        let symbol = unsafe { crate::files::array::<libc::Elf64_Sym>(symbols, index + 1) }[index];
        let name = names.get(symbol.st_name as usize..).unwrap_or_default();
        index != 0 && addend == 0 && name.starts_with(function.to_bytes_with_nul())
    };
    let slot = |&[offset, ..]: &[u64; 3]| {
        let address = file.bias().wrapping_add(offset);
        Slot { address: address as usize, is_protected: protected.contains(&address) }
    };
    relocations.filter(is_wanted).map(slot).collect()
}

impl Slot {
    /// Writes it, and returns what it held. That is `None` if the system forbids the write.
    ///
    /// # Safety
    ///
    /// Its file is still loaded, `function` can stand in for the import, and no other thread is
    /// replacing a slot of that file.
    pub unsafe fn replace(self, function: usize) -> Option<usize> {
        let page = rustix::param::page_size();
        let start = core::ptr::with_exposed_provenance_mut(self.address & !(page - 1));
        // SAFETY: the slot is an aligned word of the file's data, and its page ends up as it was.
        unsafe {
            let allow = |flags| !self.is_protected || mprotect(start, page, flags).is_ok();
            let word = &*core::ptr::with_exposed_provenance::<AtomicUsize>(self.address);
            let held = allow(MprotectFlags::READ | MprotectFlags::WRITE)
                .then(|| word.swap(function, SeqCst));
            allow(MprotectFlags::READ);
            held
        }
    }
}
