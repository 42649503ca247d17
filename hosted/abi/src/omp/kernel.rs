//! A region's kernel on one device, and the shape that it is launched in.

use super::ffi::KernelArguments;
use crate::boundary::{Failure, Result};
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use outboard_core::driver::{self, Arguments, Launch};
use outboard_core::internal::launch::{self, LaunchRequest, Mode, Traits};
use outboard_engine::llvm_releases::{KERNEL_ENVIRONMENT, LaunchEnvironment, LlvmRelease};
use outboard_engine::loader::Module;
use outboard_engine::settings;
use outboard_tools as tools;
use outboard_tools::{Site, Source};
use std::ffi::CString;
use std::sync::OnceLock;

/// The start of a kernel's environment, which the compiler leaves in the image.
#[derive(Clone, Copy)]
struct Environment {
    /// `None` for a bare kernel, which is launched exactly as asked.
    mode: Option<Mode>,
    min_threads: u32,
    max_threads: u32,
    reduction_bytes: u32,
    reduction_slots: u32,
}

impl Environment {
    /// The most that any release has.
    const BYTES: usize = 48;

    fn decode(bytes: &[u8]) -> Option<Self> {
        // A negative value means that it is unknown.
        let field =
            |at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?).max(0) as u32);
        let mode = match bytes.get(2)? {
            0 => None,
            1 => Some(Mode::Generic),
            3 => Some(Mode::TeamLoop),
            6 => Some(Mode::NoLoop),
            _ => Some(Mode::ThreadLoop),
        };
        let reduction_bytes = field(20)?;
        let release = LlvmRelease::find(|it| it.kernel_environment_bytes == bytes.len());
        let lacks_slots =
            release.is_some_and(|it| it.launch_environment == LaunchEnvironment::Last);
        let reduction_slots = if reduction_bytes == 0 || lacks_slots { 0 } else { field(24)? };
        Some(Self {
            mode,
            min_threads: field(4)?,
            max_threads: field(8)?,
            reduction_bytes,
            reduction_slots,
        })
    }
}

pub(super) struct Kernel {
    pub(super) module: Module,
    pub(super) name: CString,
    pub(super) release: Option<&'static LlvmRelease>,
    pub(super) has_run: AtomicBool,
    from_image: Option<Environment>,
    /// Found on first launch, so that the driver loads only the kernels that run.
    found: OnceLock<(driver::Kernel, Option<Environment>)>,
    /// The latest answer of [`Kernel::occupancy`] in the low 16 bits, under what it was asked.
    occupancy: AtomicU64,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = outboard_engine::report::printable(&self.name.to_string_lossy()).into_owned();
        match tools::region(&name) {
            Some((function, line)) => write!(f, "kernel {name} (line {line} of {function})"),
            None => write!(f, "kernel {name}"),
        }
    }
}

impl Kernel {
    pub(super) fn new(
        module: Module,
        name: CString,
        release: Option<&'static LlvmRelease>,
        environment: Option<&[u8]>,
    ) -> Self {
        Self {
            module,
            name,
            release,
            from_image: environment.and_then(Environment::decode),
            has_run: AtomicBool::new(false),
            found: OnceLock::new(),
            occupancy: AtomicU64::new(0),
        }
    }

    /// Where its region is, for a program built without `-g`.
    pub(super) fn site(&self) -> Site {
        let site = Site::of([self.name.as_ptr().addr(), 0], || {
            let name = self.name.to_string_lossy();
            let (function, line) = tools::region(&name)?;
            Some(Source { function: tools::demangle(function), line, ..Source::default() })
        });
        site.unwrap_or_else(Site::caller)
    }

    #[inline]
    fn found(&self) -> Result<&(driver::Kernel, Option<Environment>)> {
        match self.found.get() {
            Some(found) => Ok(found),
            None => self.find().map(|found| self.found.get_or_init(|| found)),
        }
    }

    /// Whether it has been looked up on the device, as its first launch does.
    pub(super) fn is_known(&self) -> bool {
        self.found.get().is_some()
    }

    pub(super) fn on_device(&self) -> Result<driver::Kernel> {
        self.found().map(|&(kernel, _)| kernel)
    }

    #[cold]
    fn find(&self) -> Result<(driver::Kernel, Option<Environment>)> {
        let (executor, id) = (self.module.device.executor(), self.module.id);
        let kernel = executor
            .kernel(id, &self.name)?
            .ok_or_else(|| Failure::new("the image has no such kernel"))?;
        if self.from_image.is_some() {
            return Ok((kernel, self.from_image));
        }
        // PTX has no symbol table that we read, but the loaded module has the variable.
        let name = CString::new([self.name.as_bytes(), KERNEL_ENVIRONMENT.as_bytes()].concat())
            .map_err(Failure::new)?;
        let mut bytes = [0; Environment::BYTES];
        let Some(global) = executor.global(id, &name)? else { return Ok((kernel, None)) };
        let bytes = &mut bytes[..Environment::BYTES.min(global.len as usize)];
        self.module.read(global, bytes).map(|()| (kernel, Environment::decode(bytes)))
    }

    /// How many teams fit on one compute unit. A kernel's launches nearly always ask the same, so
    /// one answer is kept.
    #[inline]
    fn occupancy(
        &self,
        kernel: &driver::Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> outboard_core::Result<u32> {
        // A team has fewer than 65,536 threads and at least one, so no key is 0 or like another.
        let key = u64::from(shared_bytes) << 16 | u64::from(threads);
        let known = self.occupancy.load(Relaxed);
        if known >> 16 == key {
            return Ok((known as u16).into());
        }
        let executor = self.module.device.executor();
        // SAFETY: the kernel is of our module, which is loaded for as long as this record lives.
        let teams = unsafe { executor.occupancy(kernel, threads, shared_bytes) }?;
        let teams = u16::try_from(teams).unwrap_or(u16::MAX);
        self.occupancy.store(key << 16 | u64::from(teams), Relaxed);
        Ok(teams.into())
    }

    /// The launch for what the construct asks, still without its arguments.
    #[inline]
    pub(super) fn shape(&self, asked: &KernelArguments) -> Result<Launch<'static>> {
        let &(mut kernel, environment) = self.found()?;
        let (info, settings) = (self.module.device.info(), settings());
        let given = |count: u32| (count as i32).max(0) as u32;
        let (mut grid, mut block) =
            (asked.teams.map(|n| given(n).max(1)), asked.threads.map(|n| given(n).max(1)));
        let mut shared_bytes = asked.shared_bytes.max(settings.shared_bytes);
        if info.max_grid == [1; 3] {
            // The kernel makes its own teams and threads, with the host's OpenMP runtime.
            (grid, block, shared_bytes) = ([1; 3], [1; 3], 0);
            kernel.takes_pointers = asked.release().is_some_and(|it| it.passes_argument_pointers);
        } else if let Some((environment, mode)) =
            environment.and_then(|environment| Some((environment, environment.mode?)))
        {
            let limits = [
                kernel.max_threads,
                environment.max_threads,
                settings.teams_thread_limit.unwrap_or(0),
            ];
            let max_threads = limits.into_iter().filter(|&limit| limit != 0).min().unwrap_or(1);
            let traits = Traits {
                mode,
                min_threads: environment.min_threads,
                max_threads,
                reduces: environment.reduction_bytes != 0,
            };
            let request = LaunchRequest {
                teams: given(asked.teams[0]),
                threads: given(asked.threads[0]),
                trips: asked.trips,
                spread: settings.spread,
            };
            let occupancy = |threads| self.occupancy(&kernel, threads, shared_bytes);
            let (teams, threads) = launch::shape(info, &traits, &request, occupancy)?;
            let most = settings
                .num_teams
                .filter(|_| request.teams == 0 && mode != Mode::NoLoop)
                .unwrap_or(teams);
            (grid, block) = ([teams.min(most), 1, 1], [threads, 1, 1]);
        }
        Ok(Launch::new(kernel, grid, block, Arguments::Words(&[])).with_shared_bytes(shared_bytes))
    }

    /// If `launch` is of this kernel, the `thread_limit` for which [`Kernel::shape`] gives its block.
    pub(super) fn thread_limit_of(&self, launch: &Launch<'_>) -> Option<u32> {
        let (_, environment) =
            self.found.get().filter(|found| found.0.handle == launch.kernel.handle)?;
        let has_main_warp = environment.is_some_and(|it| it.mode == Some(Mode::Generic));
        let main_warp = if has_main_warp { self.module.device.info().warp_size } else { 0 };
        Some(launch.block[0].saturating_sub(main_warp).max(1))
    }

    /// The size of one team's results in its reduction across teams, and how many slots the image
    /// wants for them. Both are 0 if it has no such reduction.
    #[inline]
    pub(super) fn reduction(&self) -> Result<(u32, u32)> {
        Ok(self.found()?.1.map_or((0, 0), |it| (it.reduction_bytes, it.reduction_slots)))
    }
}
