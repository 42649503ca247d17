//! A file that exists only in memory, for the dynamic loader to open.

use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rustix::fs::{MemfdFlags, fstat, memfd_create};
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};

/// The descriptor stays open so that debuggers can read the file. A program may close it all the same,
/// as daemons do, and then get its number for a file of its own.
pub struct MemoryFile {
    descriptor: Option<OwnedFd>,
    identity: (u64, u64),
    path: CString,
}

fn identity(descriptor: &OwnedFd) -> io::Result<(u64, u64)> {
    Ok(fstat(descriptor).map(|file| (file.st_dev, file.st_ino))?)
}

impl MemoryFile {
    /// One that holds `bytes`.
    pub fn new(name: &CStr, bytes: &[u8]) -> io::Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        // By number, because to a debugger `self` is the debugger. The process's own folder is
        // empty once its first thread has ended.
        let own = if crate::threads::main_has_ended() { "/proc/thread-self" } else { "/proc/self" };
        let folder = std::fs::canonicalize(own)?;
        // The loader takes a path that it knows for the library that it has. So each path is unique
        // even if a number comes again: it spells a count in binary, with steps that lead nowhere.
        let count = MADE.fetch_add(1, Relaxed);
        let bits = (0..u64::BITS - count.leading_zeros()).map(|bit| count >> bit & 1);
        let steps: String = bits.map(|bit| if bit == 0 { "/" } else { "./" }).collect();
        let path = CString::new(format!("{}/fd/{steps}{}", folder.display(), file.as_raw_fd()))?;
        let descriptor = OwnedFd::from(file);
        Ok(Self { identity: identity(&descriptor)?, descriptor: Some(descriptor), path })
    }

    /// A path that no other such file has had.
    pub fn path(&self) -> &CStr {
        &self.path
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        let is_lost = |it: &mut OwnedFd| identity(it).ok() != Some(self.identity);
        let _ = self.descriptor.take_if(is_lost).map(IntoRawFd::into_raw_fd);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::FromRawFd;

    #[test]
    fn a_descriptor_that_the_program_has_taken_over_is_left_open() {
        let [first, second] = [b"one", b"two"].map(|it| MemoryFile::new(c"test", it).unwrap());
        assert_eq!(std::fs::read(second.path().to_str().unwrap()).unwrap(), b"two");
        let number = first.descriptor.as_ref().unwrap().as_raw_fd();
        // SAFETY: the number is open, and `first` gives it up.
        let mut taken = unsafe { OwnedFd::from_raw_fd(number) };
        rustix::io::dup2(second.descriptor.as_ref().unwrap(), &mut taken).unwrap();
        drop(first);
        assert_eq!(identity(&taken).unwrap(), second.identity);
    }
}
