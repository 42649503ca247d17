//! One library's image on one device: its globals, environment, constructors and kernels.

use super::ffi::entry;
use super::kernel::Kernel;
use super::library::{Entry, Library};
use super::pgo::Profile;
use super::target::{self, Target};
use crate::boundary::{Failure, Result};
use outboard_core::Span;
use outboard_core::driver::Direction;
use outboard_core::heap::Allocation;
use outboard_core::mapping::Origin;
use outboard_engine::llvm_releases::KERNEL_ENVIRONMENT;
use outboard_engine::loader::{self, Module};
use outboard_engine::{Image, say, settings};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What LLVM's device runtime reads from `__omp_rtl_device_environment`.
#[repr(C)]
struct DeviceEnvironment {
    debug: u32,
    devices: u32,
    number: u32,
    shared_bytes: u32,
    ticks_per_second: u64,
    indirect_table: u64,
    indirect_count: u64,
    resident_warps: u64,
}

pub(super) struct Program {
    pub(super) library: Arc<Library>,
    /// `None` if the library has no image for the device.
    code: Option<loader::Program>,
    /// The host addresses that it mapped.
    globals: Vec<u64>,
    tables: Vec<Allocation>,
    profile: Option<Profile>,
}

impl Program {
    fn absent(library: Arc<Library>) -> Self {
        Self { library, code: None, globals: Vec::new(), tables: Vec::new(), profile: None }
    }

    /// Its kernels become visible last, and nothing is left of it after a failure.
    pub(super) fn load(target: &'static Target, library: Arc<Library>) -> Result<Self> {
        let mut program = Self::absent(Arc::clone(&library));
        let Some(image) = library.image_for(target.device) else { return Ok(program) };
        let mut kernels = Vec::new();
        let prepare = |module: Module, image: &Image<'_>| {
            kernels = program.prepare(target, module, image)?;
            Ok(())
        };
        // SAFETY: the image is a part of the program that is running.
        let loaded =
            unsafe { loader::Program::load(target.device, image, &target.number, prepare) };
        // The first failure is the one to report.
        program.code = Some(loaded.inspect_err(|_| _ = program.unmap(target))?);
        let mut known = target.kernels.write();
        kernels.into_iter().for_each(|(host, kernel)| _ = known.entry(host).or_insert(kernel));
        Ok(program)
    }

    /// Sets its variables, and returns its kernels by the addresses that the host knows them by.
    fn prepare(
        &mut self,
        target: &Target,
        module: Module,
        image: &Image<'_>,
    ) -> Result<Vec<(u64, Arc<Kernel>)>> {
        if settings().defer_waits && target.device.backend().may_print(image.bytes) {
            target.shows_results.store(true, core::sync::atomic::Ordering::Release);
        }
        let library = Arc::clone(&self.library);
        let (kernels, variables): (Vec<&Entry>, Vec<_>) =
            library.entries.iter().partition(|entry| entry.size == 0);
        let mut indirect = Vec::new();
        for variable in variables {
            self.map_variable(target, module, variable, &mut indirect)?;
        }
        self.describe_device(target, module, indirect)?;
        self.profile = Profile::find(module, &library, image)?;

        let environments: FxHashMap<_, _> =
            image.variables(KERNEL_ENVIRONMENT).into_iter().collect();
        let kernel = |entry: &Entry| {
            let environment =
                entry.name.to_str().ok().and_then(|name| environments.get(name).copied());
            (
                entry.host,
                Arc::new(Kernel::new(module, entry.name.clone(), library.release, environment)),
            )
        };
        Ok(kernels.into_iter().map(kernel).collect())
    }

    /// Maps a variable, or adds to `indirect` the host and device addresses of functions.
    fn map_variable(
        &mut self,
        target: &Target,
        module: Module,
        variable: &Entry,
        indirect: &mut Vec<[u64; 2]>,
    ) -> Result<()> {
        if variable.flags & (entry::INDIRECT | entry::VTABLE) != 0 {
            let device = module.read_word(&variable.name)?;
            indirect.extend(
                (0..variable.size).step_by(8).map(|slot| [variable.host + slot, device + slot]),
            );
            // Clang counts on a function pointer being translated as it enters a region, like any other.
            if let Some(first_byte) =
                Span::new(variable.host, 1).filter(|_| variable.flags & entry::VTABLE == 0)
            {
                self.associate(target, first_byte, device);
            }
            return Ok(());
        }
        let Some(global) = target.executor().global(module.id, &variable.name)? else {
            // Harmless only if the device's linker dropped it because no kernel uses it.
            say(format_args!(
                "warning: the image has no variable {:?}, so it is not mapped",
                variable.name
            ));
            return Ok(());
        };
        if global.len != variable.size {
            fail!(
                "{:?} has {} bytes on the host and {} on the device",
                variable.name,
                variable.size,
                global.len
            );
        }
        let host = Span::new(variable.host, variable.size)
            .ok_or(outboard_core::Error::BadSize(variable.size))?;
        self.associate(target, host, global.address);
        if target.executor().uses_host_memory() {
            // Kernels then reach the host's variable through a pointer, which is what was listed.
            // SAFETY: both sides are that variable.
            unsafe {
                target.executor().copy(
                    Direction::ToDevice,
                    global.address,
                    variable.host,
                    variable.size,
                )
            }?;
        }
        Ok(())
    }

    /// What is inline is listed by each library that has it, and the first one's copy serves.
    fn associate(&mut self, target: &Target, host: Span, device: u64) {
        if target.executor().associate(host, device, Origin::Global).is_ok() {
            self.globals.push(host.start());
        }
    }

    fn describe_device(
        &mut self,
        target: &Target,
        module: Module,
        mut indirect: Vec<[u64; 2]>,
    ) -> Result<()> {
        let Some(global) = target.executor().global(module.id, c"__omp_rtl_device_environment")?
        else {
            return Ok(());
        };
        indirect.sort_unstable();
        let info = target.device.info();
        let environment = DeviceEnvironment {
            debug: settings().device_debug,
            devices: target::known().len() as u32,
            number: target.number as u32,
            shared_bytes: settings().shared_bytes,
            ticks_per_second: 1_000_000_000,
            indirect_table: if indirect.is_empty() {
                0
            } else {
                module.upload(indirect.as_flattened(), &mut self.tables)?
            },
            indirect_count: indirect.len() as u64,
            resident_warps: u64::from(
                info.compute_units * (info.threads_per_unit / info.warp_size.max(1)),
            ),
        };
        module.write(global, &environment)
    }

    /// The last work on the device: its destructors, and then reading its profile.
    pub(super) fn finish(&self) -> Result<()> {
        let Some(code) = &self.code else { return Ok(()) };
        code.run_destructors()?;
        self.profile.as_ref().map_or(Ok(()), |profile| profile.write(code.module))
    }

    pub(super) fn unload(&self, target: &'static Target) -> Result<()> {
        let Some(code) = &self.code else { return Ok(()) };
        target.kernels.write().retain(|_, kernel| kernel.module.id != code.module.id);
        // SAFETY: its kernels and globals can no longer be found, and its library is going.
        self.unmap(target).and(unsafe { code.unload() }.map_err(Failure::from))
    }

    /// Undoes [`Program::prepare`].
    fn unmap(&self, target: &Target) -> Result<()> {
        for &global in &self.globals {
            // An entry that is listed twice is gone the second time.
            let _ = target.executor().dissociate(global, Origin::Global);
        }
        // SAFETY: only its kernels use its tables, and none is running.
        self.tables
            .iter()
            .try_for_each(|&table| Ok(unsafe { target.executor().free_allocation(table) }?))
    }
}
