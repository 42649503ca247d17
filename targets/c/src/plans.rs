//! The plans that mapping calls work in. A plan is too large for a task's stack, and a call keeps
//! its plan while it waits for the device, so there is one for each task.

use crate::lock::Locked;
use crate::records::Records;
use crate::status::*;
use crate::table::OutboardDriver;
use core::ops::{Deref, DerefMut};
use outboard_core::mapping::Plan;

pub(crate) struct Plans {
    first: *mut Plan<Records>,
    count: u32,
    /// A bit for each plan that is in use.
    taken: Locked<u32>,
}

// SAFETY: a plan is reached only by the task that set its bit.
unsafe impl Sync for Plans {}

impl Plans {
    pub(crate) const BYTES_EACH: usize = size_of::<Plan<Records>>();
    pub(crate) const MOST: u32 = u32::BITS;

    /// Makes as many plans as fit.
    ///
    /// # Safety
    ///
    /// The `size` bytes from `first`, which is aligned, belong to the result.
    pub(crate) unsafe fn new(first: *mut Plan<Records>, size: usize) -> Self {
        let count = (size / Self::BYTES_EACH).min(Self::MOST as usize);
        for index in 0..count {
            // SAFETY: the caller's promise. A constant does not pass through the stack.
            unsafe { first.add(index).write(const { Plan::new() }) };
        }
        Self { first, count: count as u32, taken: Locked::new(0) }
    }

    /// Takes a plan. If more tasks want one than there are, this yields until one is free.
    ///
    /// # Safety
    ///
    /// The table is the device's.
    pub(crate) unsafe fn take<'a>(
        &'a self,
        table: &'a OutboardDriver,
    ) -> Result<Taken<'a>, Failed> {
        if self.count == 0 {
            return Err(Failed(OUTBOARD_STORAGE_FULL));
        }
        loop {
            // SAFETY: the caller's promise.
            let mut taken = unsafe { self.taken.lock(table) };
            let index = taken.trailing_ones();
            if index < self.count {
                *taken |= 1 << index;
                return Ok(Taken { plans: self, table, index });
            }
            drop(taken);
            table.relax();
        }
    }
}

pub(crate) struct Taken<'a> {
    plans: &'a Plans,
    table: &'a OutboardDriver,
    index: u32,
}

impl Deref for Taken<'_> {
    type Target = Plan<Records>;

    fn deref(&self) -> &Self::Target {
        // SAFETY: the plan exists, and its bit is ours.
        unsafe { &*self.plans.first.add(self.index as usize) }
    }
}

impl DerefMut for Taken<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: the plan exists, and its bit is ours.
        unsafe { &mut *self.plans.first.add(self.index as usize) }
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        // SAFETY: it is the table that `take` was given.
        *unsafe { self.plans.taken.lock(self.table) } &= !(1 << self.index);
    }
}
