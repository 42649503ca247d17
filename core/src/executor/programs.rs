//! Loading programs and launching their kernels.

use super::{Executor, Hooks, Shell};
use crate::driver::{DriverResult, Failure, Global, Kernel, Launch, Module};
use crate::observe::Happening;
use crate::queues::Lease;
use crate::states::ProgramId;
use crate::steps::{Clue, Step, Work};
use crate::{Error, Result, launch};
use core::ffi::CStr;
use core::fmt;

impl<H: Shell> Executor<'_, H> {
    /// Loads an image, and writes the driver's messages about it to `log`.
    ///
    /// # Safety
    ///
    /// The image is trusted: loading it may run it.
    pub unsafe fn load(&self, image: &[u8], log: &mut dyn fmt::Write) -> Result<ProgramId> {
        if image.is_empty() {
            return Err(Error::EmptyImage);
        }
        let program = self.ready()?.programs.begin()?;
        // SAFETY: the caller's promise.
        let module = self.checked(unsafe { self.driver().load(image, log) });
        let module =
            module.inspect_err(|_| _ = self.with(|ledger| ledger.programs.remove(program)))?;
        self.with(|ledger| ledger.programs.loaded(program, module));
        self.notify(|| Happening::Loaded { program, image });
        Ok(program)
    }

    /// Compiles and links objects, as [`Driver::link`](crate::driver::Driver::link) does.
    ///
    /// # Safety
    ///
    /// The objects are trusted, and those that are text end in a zero byte.
    pub(crate) unsafe fn link(
        &self,
        objects: &[&[u8]],
        optimisation: Option<u8>,
        log: &mut dyn fmt::Write,
        linked: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        if objects.is_empty() || objects.iter().any(|object| object.is_empty()) {
            return Err(Error::EmptyImage);
        }
        self.open()?;
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().link(objects, optimisation, log, linked) })
    }

    /// The loaded program that has this [number](ProgramId::serial), for a caller that can keep
    /// only plain numbers.
    pub fn program(&self, serial: u64) -> Result<ProgramId> {
        self.with(|ledger| ledger.programs.find(serial)).ok_or(Error::UnknownProgram)
    }

    /// Unloads a program.
    ///
    /// # Safety
    ///
    /// Its kernels and globals are not in use, and are not used again.
    pub unsafe fn unload(&self, program: ProgramId) -> Result<()> {
        let module =
            self.with(|ledger| ledger.programs.remove(program)).ok_or(Error::UnknownProgram)?;
        self.notify(|| Happening::Unloaded { program });
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().unload(module) })
    }

    /// A program's kernel, or `None` if it has none of that name.
    pub fn kernel(&self, program: ProgramId, name: &CStr) -> Result<Option<Kernel>> {
        // SAFETY: the module is loaded, and whoever unloads it vouches that it is not in use.
        let found = self.look_up(program, |module| unsafe { self.driver().kernel(module, name) });
        if let Ok(Some(kernel)) = found {
            self.notify_name(program, kernel, name);
        }
        found
    }

    /// Notifies the tools of the name of a kernel that is in no program, such as a host function.
    pub(crate) fn name_kernel(&self, kernel: Kernel, name: &CStr) {
        self.notify_name(ProgramId::NONE, kernel, name);
    }

    fn notify_name(&self, program: ProgramId, kernel: Kernel, name: &CStr) {
        self.shell.hooks().note(Clue::Named(&kernel, name));
        self.notify(|| Happening::Step(Step::KernelFound { program, name, kernel }));
    }

    /// Where each of a kernel's parameters lies among packed arguments, if the driver can tell.
    ///
    /// # Safety
    ///
    /// The kernel is loaded on this device.
    #[cfg(feature = "alloc")]
    pub(crate) unsafe fn parameters(
        &self,
        kernel: &Kernel,
    ) -> Option<alloc::vec::Vec<core::ops::Range<u32>>> {
        // SAFETY: the caller's promise.
        let place = |index| unsafe { self.driver().parameter(kernel, index) };
        (0..kernel.parameters?).map(place).collect()
    }

    /// A program's variable, or `None` if it has none of that name.
    pub fn global(&self, program: ProgramId, name: &CStr) -> Result<Option<Global>> {
        // SAFETY: as in `kernel`.
        let found = self.look_up(program, |module| unsafe { self.driver().global(module, name) });
        if let Ok(Some(global)) = found {
            self.notify(|| Happening::Step(Step::GlobalFound { program, name, global }));
        }
        found
    }

    fn look_up<T>(
        &self,
        program: ProgramId,
        find: impl FnOnce(Module) -> DriverResult<T>,
    ) -> Result<Option<T>> {
        let module =
            self.with(|ledger| ledger.programs.module(program)).ok_or(Error::UnknownProgram)?;
        match find(module) {
            Err(error) if error.failure == Failure::NotFound => Ok(None),
            found => self.checked(found).map(Some),
        }
    }

    /// How many blocks of this shape one compute unit keeps resident: 0 if it cannot be launched.
    ///
    /// # Safety
    ///
    /// The kernel is loaded on this device.
    pub unsafe fn occupancy(
        &self,
        kernel: &Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        let info = self.info();
        if !(1..=kernel.max_threads.min(info.max_block_threads)).contains(&threads)
            || shared_bytes > info.max_shared_bytes.saturating_sub(kernel.static_shared_bytes)
        {
            return Ok(0);
        }
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().occupancy(kernel, threads, shared_bytes) })
    }

    /// The block size that keeps the most threads resident, and the largest of those that do. It is
    /// `None` if no block with this much dynamic shared memory can be launched.
    ///
    /// # Safety
    ///
    /// The kernel is loaded on this device.
    pub(crate) unsafe fn fullest_block(
        &self,
        kernel: &Kernel,
        shared_bytes: u32,
    ) -> Result<Option<u32>> {
        let info = self.info();
        let (mut best, mut most) = (None, 0);
        let mut threads = kernel.max_threads.min(info.max_block_threads);
        while threads != 0 && most < info.threads_per_unit.max(1) {
            // SAFETY: the caller's promise.
            let blocks = unsafe { self.occupancy(kernel, threads, shared_bytes) }?;
            if blocks.saturating_mul(threads) > most {
                (best, most) = (Some(threads), blocks.saturating_mul(threads));
            }
            // Down to the next whole warp.
            threads -= 1 + (threads - 1).checked_rem(info.warp_size).unwrap_or(0);
        }
        Ok(best)
    }

    /// Queues a kernel, after checking its shape against the limits.
    ///
    /// # Safety
    ///
    /// The kernel is loaded on this device, and is sound with these arguments and this shape.
    #[inline]
    pub unsafe fn launch(&self, lease: &mut Lease, launch: &Launch<'_>) -> Result<()> {
        launch::check(self.info(), launch)?;
        self.shell.hooks().note(Clue::Launching(&launch.kernel));
        self.notify(|| Happening::Launched(launch));
        self.observed(lease, Work::Kernel(launch), |lease| {
            // SAFETY: the caller's promise.
            self.submit(lease, |queue| unsafe { self.driver().launch(queue, launch) })
        })
    }
}
