//! Finds a function in a loaded file's own tables. Unlike `dlsym`, this does not take the lock that the
//! dynamic loader holds while it runs constructors.

use crate::files::{Mapped, array};
use core::ffi::CStr;
use object::elf;

/// The address of the file's plain function of this name, at whatever version comes first. It is `None`
/// too for a file that has no GNU hash table.
pub fn function(file: &Mapped<'_>, name: &CStr) -> Option<u64> {
    let (table, symbols) = (file.table(elf::DT_GNU_HASH)?, file.table(elf::DT_SYMTAB)?);
    // SAFETY: every index below is one that the table itself gives, as the loader would follow it.
    let word = |index: usize| unsafe { array::<u32>(table + 4 * index as u64, 1) }[0] as usize;
    // Four words of header and a filter of 64-bit words come before the buckets, and the chains after.
    let (buckets, first_hashed, start) = (word(0), word(1), 4 + 2 * word(2));
    let mut index = word(start + (elf::gnu_hash(name.to_bytes()) as usize).checked_rem(buckets)?);
    while index >= first_hashed.max(1) {
        // SAFETY: as above.
        let symbol = unsafe { array::<libc::Elf64_Sym>(symbols, index + 1) }[index];
        let is_named =
            file.names()?.get(symbol.st_name as usize..)?.starts_with(name.to_bytes_with_nul());
        if is_named && symbol.st_shndx != 0 && symbol.st_info & 0xf == elf::STT_FUNC.0 {
            return Some(file.bias().wrapping_add(symbol.st_value));
        }
        // The lowest bit marks the end of a chain.
        if word(start + buckets + index - first_hashed) & 1 != 0 {
            break;
        }
        index += 1;
    }
    None
}
