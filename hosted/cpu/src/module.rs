//! Loads an image as a shared object of its own, so that each device has its own globals.

use core::ffi::{CStr, c_int, c_void};
use core::fmt;
use core::ptr::null_mut;
use outboard_core::driver::{DriverError, DriverResult, Failure, Global};
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;
const STT_FUNC: u8 = 2;

pub(crate) struct Library {
    handle: *mut c_void,
    /// The loader knows a library by its path, so the descriptor in it must not be reused.
    file: File,
    path: CString,
}

impl Library {
    /// # Safety
    ///
    /// The image's initialisers are sound to run.
    pub(crate) unsafe fn load(image: &[u8], log: &mut dyn fmt::Write) -> DriverResult<Self> {
        let mut fail = |call, why: &dyn fmt::Display| {
            let _ = write!(log, "{why}");
            DriverError::new(Failure::Other, call, "the image could not be loaded")
        };
        // SAFETY: the name is a C string.
        let descriptor =
            unsafe { libc::memfd_create(c"outboard-image".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(fail("memfd_create", &std::io::Error::last_os_error()));
        }
        // SAFETY: the descriptor is new, and nobody else owns it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        file.write_all(image).map_err(|error| fail("write", &error))?;
        // By number, because a debugger opens this path too, and `self` would be the debugger.
        let process = std::fs::canonicalize("/proc/self").map_err(|error| fail("/proc", &error))?;
        let path = CString::new(format!("{}/fd/{}", process.display(), file.as_raw_fd()))
            .map_err(|error| fail("dlopen", &error))?;
        // Lazy, as for the program itself: an image may name functions that it never calls.
        // SAFETY: the caller's promise.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` gives this thread a C string.
            return Err(fail(
                "dlopen",
                &unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy(),
            ));
        }
        Ok(Self { handle, file, path })
    }

    /// # Safety
    ///
    /// None of its code or data is in use.
    pub(crate) unsafe fn unload(self) {
        // SAFETY: the caller's promise; the second pair of calls only asks whether it is still there.
        unsafe {
            libc::dlclose(self.handle);
            let resident = libc::dlopen(self.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !resident.is_null() {
                libc::dlclose(resident);
                core::mem::forget(self.file);
            }
        }
    }

    /// A function or variable of the image itself, not of a library that it needs.
    pub(crate) fn symbol(&self, name: &CStr, function: bool) -> DriverResult<Global> {
        let missing = DriverError::new(Failure::NotFound, "dlsym", "the image has no such symbol");
        let (mut own, mut owner, mut entry) = (null_mut::<c_void>(), null_mut(), null_mut());
        // SAFETY: the handle is open, and each call gets room for what it is asked.
        unsafe {
            let address = libc::dlsym(self.handle, name.as_ptr());
            let mut info = core::mem::zeroed();
            libc::dlinfo(self.handle, libc::RTLD_DI_LINKMAP, (&raw mut own).cast());
            libc::dladdr1(address, &mut info, &mut owner, RTLD_DL_LINKMAP);
            libc::dladdr1(address, &mut info, &mut entry, RTLD_DL_SYMENT);
            let entry = entry.cast::<libc::Elf64_Sym>().as_ref().filter(|_| owner == own);
            let entry = entry
                .filter(|entry| (entry.st_info & 0xf == STT_FUNC) == function)
                .ok_or(missing)?;
            Ok(Global { address: address.expose_provenance() as u64, len: entry.st_size })
        }
    }
}
