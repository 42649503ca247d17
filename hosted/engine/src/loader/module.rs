//! Reads and writes the variables of a loaded image.

use crate::device::Device;
use crate::failure::{Failure, Result};
use crate::observers::housekeeping;
use crate::raw::address;
use core::ffi::CStr;
use outboard_core::driver::{Direction, Global};
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::lifecycle::ProgramId;

/// A loaded image, for reading and writing its variables.
#[derive(Clone, Copy)]
pub struct Module {
    /// Where it is loaded.
    pub device: &'static Device,
    /// What the executor knows it by.
    pub id: ProgramId,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.device, other.device) && self.id == other.id
    }
}

impl Module {
    /// A variable that it must have.
    pub fn global(self, name: &CStr) -> Result<Global> {
        self.device
            .executor()
            .global(self.id, name)?
            .ok_or_else(|| Failure::new(format_args!("the image has no variable {name:?}")))
    }

    /// Copies the start of a variable to the host.
    pub fn read(self, global: Global, bytes: &mut [u8]) -> Result<()> {
        let (to, len) = (address(bytes.as_mut_ptr()), global.len.min(bytes.len() as u64));
        // SAFETY: both sides have that many bytes.
        Ok(housekeeping(|| unsafe {
            self.device.executor().copy(Direction::ToHost, to, global.address, len)
        })?)
    }

    /// The first eight bytes of such a variable.
    pub fn read_word(self, name: &CStr) -> Result<u64> {
        let mut word = [0; 8];
        self.read(self.global(name)?, &mut word).map(|()| u64::from_ne_bytes(word))
    }

    /// Copies as much of `value` as fits to a variable.
    pub fn write<T: ?Sized>(self, global: Global, value: &T) -> Result<()> {
        let from = address(core::ptr::from_ref(value).cast::<u8>());
        let len = global.len.min(size_of_val(value) as u64);
        // SAFETY: both sides have that many bytes.
        Ok(housekeeping(|| unsafe {
            self.device.executor().copy(Direction::ToDevice, global.address, from, len)
        })?)
    }

    /// Puts a table on the device, and adds it to those that [`Module::free`] is to be given.
    pub fn upload(self, words: &[u64], tables: &mut Vec<Allocation>) -> Result<u64> {
        let len = size_of_val(words) as u64;
        let table =
            self.device.executor().allocate(&Request::new(Pool::Device, len).for_runtime())?;
        tables.push(table);
        self.write(Global { address: table.address(), len }, words).map(|()| table.address())
    }

    /// Frees the tables that [`Module::upload`] made. None of its kernels may be running.
    pub fn free(self, tables: &[Allocation]) -> Result<()> {
        // SAFETY: only the module's kernels use its tables, and none is running.
        tables
            .iter()
            .try_for_each(|&table| Ok(unsafe { self.device.executor().free_allocation(table) }?))
    }
}
