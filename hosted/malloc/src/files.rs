//! Where the loaded executable and libraries lie in memory, and which symbols they have.

use core::ffi::{c_int, c_void};
use core::ops::Range;

#[derive(Default)]
pub(crate) struct File {
    pub(crate) whole: Range<usize>,
    pub(crate) first_segment: Range<usize>,
}

/// The file that holds `address`. Its ranges are empty if none does.
pub(crate) fn around(address: usize) -> File {
    unsafe extern "C" fn step(file: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader gives its record of a file, and the argument that it was given below.
        let (file, (address, found)) = unsafe { (&*file, &mut *data.cast::<Search>()) };
        // SAFETY: the loader gives that many headers.
        let headers =
            unsafe { core::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()) };
        let at = |offset: u64| file.dlpi_addr.wrapping_add(offset) as usize;
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let mut segments = segments.map(|it| at(it.p_vaddr)..at(it.p_vaddr + it.p_memsz));
        let first_segment = segments.next().unwrap_or_default();
        let whole = first_segment.start..segments.next_back().unwrap_or(first_segment.clone()).end;
        *found = whole.contains(address).then_some(File { whole, first_segment });
        found.is_some().into()
    }
    type Search = (usize, Option<File>);
    let mut search: Search = (address, None);
    // SAFETY: `step` takes the argument for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut search).cast()) };
    search.1.unwrap_or_default()
}

/// The address of a symbol in the global scope, or 0.
pub(crate) fn symbol(name: &core::ffi::CStr) -> usize {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.expose_provenance()
}

/// Whether a sanitizer with an allocator is loaded. UndefinedBehaviorSanitizer has none.
pub(crate) fn has_sanitizer() -> bool {
    symbol(c"__sanitizer_get_allocated_size") != 0
}
