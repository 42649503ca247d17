//! Settings from the environment. `docs/settings.md` lists them.

mod jit;
mod kinds;
mod launch_range;
mod level_zero;
mod meaningless;
mod reader;
mod spelling;

pub(crate) use jit::Jit;
pub use launch_range::LaunchRange;

use crate::report::say;
use core::cell::RefCell;
use kinds::*;
use level_zero::LevelZero;
use outboard_backend::{Facts, Options};
use outboard_core::executor::Tuning;
use outboard_core::heap::{Pool, PoolSettings};
use outboard_core::internal::Side;
use outboard_core::internal::launch::Spread;
use reader::Reader;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

/// What to do with a construct that no device can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    /// Run it on the host.
    Default,
    /// End the program.
    Mandatory,
    /// Run every construct on the host.
    Disabled,
}

/// Whether the GPU is started in the background, before the program's first use of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlyStart {
    /// No.
    Off,
    /// If the program cannot tell the difference.
    IfSafe,
    /// Yes.
    On,
}

/// How much of a profile is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profiling {
    /// None.
    Off,
    /// Times only.
    Time,
    /// Times, and the search for waste.
    Waste,
    /// The same, printed with every line and finding.
    All,
}

/// Every setting, read once.
#[derive(Debug)]
pub struct Settings {
    /// `OMP_TARGET_OFFLOAD`.
    pub offload: Offload,
    /// `OMP_NUM_TEAMS`.
    pub num_teams: Option<u32>,
    /// `OMP_TEAMS_THREAD_LIMIT`.
    pub teams_thread_limit: Option<u32>,
    /// `LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT` and `_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT`.
    pub spread: Spread,
    /// `LIBOMPTARGET_INFO`.
    pub info: u32,
    /// `LIBOMPTARGET_DEVICE_RTL_DEBUG`.
    pub device_debug: u32,
    /// `LIBOMPTARGET_SHARED_MEMORY_SIZE`.
    pub shared_bytes: u32,
    /// `LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS`.
    pub always_attach: bool,
    /// `OUTBOARD_ZERO_COPY`; by default it depends on the device.
    pub zero_copy: Option<bool>,
    /// `OUTBOARD_DEFER_WAITS`.
    pub defer_waits: bool,
    /// `OUTBOARD_LLVM`.
    pub llvm: Option<PathBuf>,
    /// `OUTBOARD_JIT_CACHE`, if it names a folder.
    pub jit_cache: Option<PathBuf>,
    /// Whether that setting is other than `off`.
    pub uses_jit_cache: bool,
    /// `LIBOMPTARGET_RECORD`.
    pub record: bool,
    /// `LIBOMPTARGET_RECORD_DEVICE`.
    pub recorded_device: Option<usize>,
    /// `LIBOMPTARGET_RECORD_DIR`.
    pub recorded_files: Option<PathBuf>,
    /// `LIBOMPTARGET_RECORD_OUTPUT`, or its older name `LIBOMPTARGET_RR_SAVE_OUTPUT`.
    pub save_output: bool,
    /// `OUTBOARD_PROFILE`.
    pub profile: Profiling,
    /// `LIBOMPTARGET_PROFILE`.
    pub trace: Option<PathBuf>,
    /// `LIBOMPTARGET_PROFILE_GRANULARITY`, in nanoseconds.
    pub shortest_slice: u64,
    /// `NVTX_INJECTION64_PATH`.
    pub nvtx_library: Option<PathBuf>,
    /// `OUTBOARD_TRACE_SLICES`.
    pub trace_slices: u32,
    /// `OUTBOARD_CHECK`.
    pub check: bool,
    /// `OUTBOARD_CHECK_FORKS`.
    pub check_forks: bool,
    /// `OUTBOARD_CHECK_KERNEL`.
    pub check_kernels: Vec<String>,
    /// `OUTBOARD_CHECK_LAUNCH`.
    pub check_launches: Option<LaunchRange>,
    /// `OUTBOARD_GUARD_PAGES`.
    pub guard_pages: Option<Side>,
    /// `OUTBOARD_SUPPRESSIONS`.
    pub suppressions: Option<PathBuf>,
    /// `OUTBOARD_QUARANTINE`.
    pub quarantine: Option<u64>,
    /// `OFFLOAD_TRACK_ALLOCATION_TRACES`.
    pub allocation_traces: bool,
    /// `OFFLOAD_TRACK_NUM_KERNEL_LAUNCH_TRACES`.
    pub launch_traces: u32,
    /// The folder in which tools leave their results for the command.
    pub reports: Option<PathBuf>,
    /// The folder in which a command around this process will look for them.
    pub command_folder: Option<PathBuf>,
    /// `GOMP_NVPTX_JIT`: the level of optimisation.
    pub ptx_optimisation: Option<u8>,
    /// `GOMP_NVPTX_LOWLAT_POOL`.
    pub low_latency_pool: u32,
    /// `OUTBOARD_TUNE_LAUNCHES`.
    pub tune_launches: bool,
    /// `OUTBOARD_RECORD`.
    pub record_to: Option<PathBuf>,
    /// `OUTBOARD_RECORD_KERNEL`.
    pub record_kernel: Option<String>,
    /// `OUTBOARD_RECORD_LAUNCH`.
    pub record_launch: u64,
    /// `OFFLOAD_TRACE`.
    pub trace_calls: bool,
    pub(crate) backends: Option<Vec<&'static str>>,
    pub(crate) discovery: Options,
    pub(crate) copy_threads: Option<u32>,
    pub(crate) jit: Jit,
    early_start: EarlyStart,
    largest_pooled: Option<u64>,
    block_capacity: Option<u64>,
    /// `OUTBOARD_CACHE_CAP`.
    pub cache_cap: Option<u64>,
    staging_cap: Option<u64>,
    tuning: Tuning,
    level_zero: LevelZero,
}

/// The settings of this process. The first call warns of each bad value and each misspelt name.
#[inline]
pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| {
        let (settings, warnings) = from_environment();
        let given = std::env::var(WARNED).unwrap_or_default();
        for warning in warnings.iter().filter(|warning| !given.contains(&checksum(warning))) {
            // A Rust program with a logger decides where warnings go.
            match log::max_level() {
                log::LevelFilter::Off => say(format_args!("warning: {warning}")),
                _ => log::warn!("{warning}"),
            }
        }
        settings
    })
}

/// `OUTBOARD_EARLY_START`, without fixing the other settings: the program may still set those.
pub fn early_start() -> EarlyStart {
    Settings::read(&|name| (name == EARLY_START).then(|| std::env::var_os(name))?).0.early_start
}

const EARLY_START: &str = "OUTBOARD_EARLY_START";

/// The variable that has the checksums of the warnings that the command has given.
const WARNED: &str = "OUTBOARD_COMMAND_WARNED";

fn checksum(warning: &str) -> String {
    format!("{:08x},", crc32fast::hash(warning.as_bytes()))
}

/// Gives the warnings now, and returns a variable that keeps child processes from repeating them.
pub fn warn_for_children() -> Option<(&'static str, String)> {
    settings();
    let checksums: String = from_environment().1.iter().map(|warning| checksum(warning)).collect();
    (!checksums.is_empty()).then_some((WARNED, checksums))
}

#[cold]
fn from_environment() -> (Settings, Vec<String>) {
    let known = RefCell::new(vec![WARNED.to_owned()]);
    let (settings, mut warnings) = Settings::read(&|name| {
        known.borrow_mut().push(name.to_owned());
        std::env::var_os(name)
    });
    let known = known.into_inner();
    let misspelt = |(name, _): (OsString, _)| spelling::warning(&name.to_string_lossy(), &known);
    warnings.extend(std::env::vars_os().filter_map(misspelt));
    (settings, warnings)
}

/// Whether this program is set-user-ID, or has gained rights in another way. Whoever starts it must
/// not choose the files that it opens, nor have it write its memory to any.
pub fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// A path in a variable of the system's, such as `HOME`.
pub(crate) fn path_setting(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|_| !is_privileged()).map(PathBuf::from)
}

impl Settings {
    /// The settings that `source` gives by name, and a warning for each bad one.
    pub fn read(source: &dyn Fn(&str) -> Option<OsString>) -> (Self, Vec<String>) {
        let mut reader = Reader::new(source);

        let discovery = Options {
            cpu_devices: reader
                .get("OUTBOARD_CPU_DEVICES", FEW)
                .unwrap_or(Options::default().cpu_devices),
            cpu_memory: reader.get("OUTBOARD_CPU_MEMORY", SIZE),
            cpu_staging: reader.get("OUTBOARD_CPU_STAGING", SWITCH).unwrap_or(false),
            level_zero_build: reader.options("LIBOMPTARGET_LEVEL_ZERO_COMPILATION_OPTIONS"),
        };

        let mut tuning = Tuning::DEFAULT;
        tuning.stack_bytes = reader.get("LIBOMPTARGET_STACK_SIZE", SIZE);
        tuning.heap_bytes = reader.get("LIBOMPTARGET_HEAP_SIZE", SIZE);
        tuning.initial_queues = reader.get("LIBOMPTARGET_NUM_INITIAL_STREAMS", FEW).unwrap_or(0);
        tuning.initial_events = reader.get("LIBOMPTARGET_NUM_INITIAL_EVENTS", FEW).unwrap_or(0);
        let pinning = reader.get("LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS", PINNING);
        tuning.pin_mapped = pinning.unwrap_or(tuning.pin_mapped);
        tuning.synchronous = reader.get("OUTBOARD_SYNCHRONOUS", SWITCH).unwrap_or(false);
        tuning.spare_captures = reader.get("OUTBOARD_SPARE_CAPTURES", SWITCH).unwrap_or(true);
        tuning.cache_keep = reader.get("OUTBOARD_CACHE_KEEP", RESERVE);

        let spread = Spread {
            least_threads: reader.get("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT", POSITIVE),
            reuses_teams: reader
                .get("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT", SWITCH)
                .unwrap_or(true),
        };
        // `off` only allows maps not to be atomic, and ours are at no cost.
        reader.get("LIBOMPTARGET_MAP_FORCE_ATOMIC", SWITCH);
        meaningless::warn(&mut reader);

        let settings = Self {
            offload: reader.get("OMP_TARGET_OFFLOAD", OFFLOAD).unwrap_or(Offload::Default),
            num_teams: reader.get("OMP_NUM_TEAMS", POSITIVE),
            teams_thread_limit: reader.get("OMP_TEAMS_THREAD_LIMIT", POSITIVE),
            spread,
            info: reader.get("LIBOMPTARGET_INFO", MASK).unwrap_or(0),
            device_debug: reader.get("LIBOMPTARGET_DEVICE_RTL_DEBUG", MASK).unwrap_or(0),
            shared_bytes: reader.get("LIBOMPTARGET_SHARED_MEMORY_SIZE", SMALL_SIZE).unwrap_or(0),
            always_attach: reader
                .get("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS", SWITCH)
                .unwrap_or(false),
            zero_copy: reader.get("OUTBOARD_ZERO_COPY", SWITCH),
            early_start: reader.get(EARLY_START, EARLY).unwrap_or(EarlyStart::IfSafe),
            defer_waits: reader.get("OUTBOARD_DEFER_WAITS", SWITCH).unwrap_or(false),
            llvm: reader.path("OUTBOARD_LLVM", "a libLLVM"),
            jit_cache: reader.path_or_switch("OUTBOARD_JIT_CACHE"),
            uses_jit_cache: reader.as_switch("OUTBOARD_JIT_CACHE").unwrap_or(true),
            record: reader.get("LIBOMPTARGET_RECORD", SWITCH).unwrap_or(false) && !is_privileged(),
            recorded_device: reader.get("LIBOMPTARGET_RECORD_DEVICE", DEVICE),
            recorded_files: reader.path("LIBOMPTARGET_RECORD_DIR", "a folder"),
            save_output: reader
                .get("LIBOMPTARGET_RECORD_OUTPUT", SWITCH)
                .or(reader.get("LIBOMPTARGET_RR_SAVE_OUTPUT", SWITCH))
                .unwrap_or(false),
            profile: reader.get("OUTBOARD_PROFILE", PROFILING).unwrap_or(Profiling::Off),
            nvtx_library: reader.path("NVTX_INJECTION64_PATH", "a library"),
            trace: reader.path("LIBOMPTARGET_PROFILE", "a file"),
            shortest_slice: reader
                .get("LIBOMPTARGET_PROFILE_GRANULARITY", MICROSECONDS)
                .unwrap_or(0),
            trace_slices: reader.get("OUTBOARD_TRACE_SLICES", POSITIVE).unwrap_or(250_000),
            check: reader.get("OUTBOARD_CHECK", SWITCH).unwrap_or(false),
            check_forks: reader.get("OUTBOARD_CHECK_FORKS", SWITCH).unwrap_or(true),
            check_kernels: reader.list("OUTBOARD_CHECK_KERNEL"),
            check_launches: reader.get("OUTBOARD_CHECK_LAUNCH", LAUNCHES),
            guard_pages: reader.get("OUTBOARD_GUARD_PAGES", GUARD_PAGES).flatten(),
            suppressions: reader.path("OUTBOARD_SUPPRESSIONS", "a file"),
            quarantine: reader.get("OUTBOARD_QUARANTINE", RESERVE),
            allocation_traces: reader
                .get("OFFLOAD_TRACK_ALLOCATION_TRACES", SWITCH)
                .unwrap_or(false),
            // LLVM's manual has both names.
            launch_traces: reader
                .get("OFFLOAD_TRACK_NUM_KERNEL_LAUNCH_TRACES", FEW)
                .or(reader.get("OFFLOAD_TRACK_KERNEL_LAUNCH_TRACES", FEW))
                .unwrap_or(0),
            reports: reader.path("OUTBOARD_REPORTS", "a folder"),
            command_folder: reader.path("OUTBOARD_COMMAND_FOLDER", "a folder"),
            ptx_optimisation: reader.get("GOMP_NVPTX_JIT", OPTIMISATION),
            low_latency_pool: reader.get("GOMP_NVPTX_LOWLAT_POOL", SMALL_SIZE).unwrap_or(8 << 10),
            tune_launches: reader.get("OUTBOARD_TUNE_LAUNCHES", SWITCH).unwrap_or(true),
            record_to: reader.path("OUTBOARD_RECORD", "a folder"),
            record_kernel: reader
                .text("OUTBOARD_RECORD_KERNEL")
                .map(|name| name.to_string_lossy().into()),
            record_launch: reader.get("OUTBOARD_RECORD_LAUNCH", POSITIVE).unwrap_or(1).into(),
            trace_calls: reader.get("OFFLOAD_TRACE", SWITCH).unwrap_or(false),
            backends: reader.get("OUTBOARD_DRIVERS", BACKENDS),
            largest_pooled: reader.get("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", SIZE),
            block_capacity: reader.get("OUTBOARD_BLOCK_SIZE", SIZE),
            cache_cap: reader.get("OUTBOARD_CACHE_CAP", SIZE),
            copy_threads: reader.get("OUTBOARD_COPY_THREADS", THREADS),
            staging_cap: reader.get("OUTBOARD_STAGING_CAP", SIZE),
            jit: Jit::read(&mut reader),
            level_zero: LevelZero::read(&mut reader),
            discovery,
            tuning,
        };
        (settings, reader.warnings)
    }

    fn level_zero_for(&self, vendor: &Facts) -> Option<&LevelZero> {
        (vendor.interop == Some(outboard_backend::Interop::LevelZero)).then_some(&self.level_zero)
    }

    /// How the executor of this vendor's devices goes about its work.
    pub(crate) fn tuning_for(&self, vendor: &Facts) -> Tuning {
        let mut tuning = self.tuning;
        tuning.stages_from_start = !vendor.runs_on_host && !vendor.is_programs_own;
        let usual_cap = u64::from(tuning.staging_buffers) * u64::from(tuning.staging_bytes);
        self.level_zero_for(vendor).inspect(|own| own.tune(&mut tuning));
        let buffers =
            self.staging_cap.unwrap_or(usual_cap).checked_div(tuning.staging_bytes.into());
        tuning.staging_buffers = buffers.unwrap_or(0).try_into().unwrap_or(u32::MAX);
        tuning
    }

    /// Changes a pool's defaults. A setting for all devices overrules one for this vendor's.
    pub(crate) fn configure(&self, vendor: &Facts, pool: Pool, chosen: &mut PoolSettings) {
        self.level_zero_for(vendor).inspect(|own| own.configure(pool, chosen));
        chosen.largest_pooled = self.largest_pooled.unwrap_or(chosen.largest_pooled);
        chosen.block_capacity = self.block_capacity.unwrap_or(chosen.block_capacity);
        // The setting is the device pool's cap, and only lowers the smaller caps of the others.
        let most = if pool == Pool::Device { u64::MAX } else { chosen.cache_cap };
        chosen.cache_cap = self.cache_cap.map_or(chosen.cache_cap, |cap| cap.min(most));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use outboard_backend::Backend;
    use outboard_core::executor::PinMapped;
    use reader::LONGEST_VALUE;
    use std::os::unix::ffi::OsStringExt;

    fn read(pairs: &[(&str, &str)]) -> (Settings, Vec<String>) {
        Settings::read(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn values_are_read_in_any_case_and_with_spaces_around_them() {
        let (settings, warnings) = read(&[
            ("OMP_TARGET_OFFLOAD", " MandaTory\r\n"),
            ("LIBOMPTARGET_INFO", "-1"),
            ("LIBOMPTARGET_DEVICE_RTL_DEBUG", "0X1f"),
            ("LIBOMPTARGET_HEAP_SIZE", "\t64 MiB "),
            ("LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS", "TRUE"),
            ("OUTBOARD_DRIVERS", "CPU, cuda"),
            ("OMP_NUM_TEAMS", " "),
        ]);
        assert_eq!(warnings, [""; 0]);
        assert_eq!(
            (settings.offload, settings.info, settings.device_debug),
            (Offload::Mandatory, u32::MAX, 31)
        );
        assert_eq!(
            (settings.tuning.heap_bytes, settings.tuning.pin_mapped),
            (Some(64 << 20), PinMapped::IfPossible)
        );
        assert_eq!((settings.backends, settings.num_teams), (Some(vec!["cpu", "cuda"]), None));
    }

    #[test]
    fn a_bad_value_is_named_and_the_default_stands() {
        for bad in ["lots", "-5", "1.5G", "99999999999G", "12 34"] {
            let (settings, warnings) = read(&[("LIBOMPTARGET_STACK_SIZE", bad)]);
            assert_eq!(settings.tuning, Tuning::DEFAULT);
            assert!(
                warnings[0].starts_with(&format!("LIBOMPTARGET_STACK_SIZE={bad:?} is ignored")),
                "{warnings:?}"
            );
        }
    }

    #[test]
    fn a_value_beyond_the_limits_is_refused() {
        let long = "0".repeat(LONGEST_VALUE + 1);
        let (settings, warnings) =
            read(&[("OUTBOARD_LLVM", &long), ("LIBOMPTARGET_NUM_INITIAL_STREAMS", "1025")]);
        assert_eq!((settings.llvm, settings.tuning), (None, Tuning::DEFAULT));
        assert!(warnings[0].ends_with("up to 1024") && warnings[1].ends_with("than 4096 bytes"));
    }

    /// The settings as text, which can be compared, if they get no warning.
    fn understood(name: &str, value: &str) -> String {
        let (settings, warnings) = read(&[(name, value)]);
        assert_eq!(warnings, [""; 0]);
        format!("{settings:?}")
    }

    #[test]
    fn quotes_and_invisible_characters_around_a_value_change_nothing() {
        for (name, value) in [
            ("OUTBOARD_CHECK", "on"),
            ("OUTBOARD_CACHE_CAP", "64 M"),
            ("OUTBOARD_DRIVERS", "cpu,cuda"),
            ("OUTBOARD_RECORD", "my Kernels"),
            ("OUTBOARD_RECORD_KERNEL", "solve:32"),
        ] {
            let clean = understood(name, value);
            assert_ne!(clean, understood(name, "\"\""));
            for form in ["\"{}\"", " ' {} '\r", "“{}”", "\u{feff}{}\u{a0}\u{200b}"] {
                assert_eq!(understood(name, &form.replace("{}", value)), clean, "{form}");
            }
        }
        let drivers = |value| read(&[("OUTBOARD_DRIVERS", value)]).0.backends;
        assert_eq!(drivers("cpu level_zero;"), Some(vec!["cpu", "level-zero"]));
        assert_eq!([drivers("All"), drivers(",")], [Some(vec!["cuda", "level-zero", "cpu"]), None]);
    }

    #[test]
    fn off_is_understood_or_named_and_is_never_a_path() {
        let paths =
            ["OUTBOARD_RECORD", "OUTBOARD_REPORTS", "OUTBOARD_LLVM", "LIBOMPTARGET_PROFILE"];
        for off in ["off", "0", "No", " FALSE ", "'off'", "none", "disabled"] {
            for name in paths {
                assert_eq!(understood(name, off), understood(name, ""), "{name}={off}");
            }
            for name in ["OUTBOARD_QUARANTINE", "OUTBOARD_CPU_DEVICES", "LIBOMPTARGET_INFO"] {
                assert_eq!(understood(name, off), understood(name, "0"), "{name}={off}");
            }
            let (settings, _) = read(&[("OUTBOARD_JIT_CACHE", off), ("OUTBOARD_DRIVERS", off)]);
            assert_eq!((settings.uses_jit_cache, settings.backends), (false, Some(vec![])));
        }
        assert!(read(&[("OUTBOARD_CACHE_CAP", "off")]).1[0].contains("should be a size"));
        assert_eq!(understood("OUTBOARD_JIT_CACHE", "On"), understood("OUTBOARD_JIT_CACHE", ""));
        for name in paths {
            let (settings, warnings) = read(&[(name, "1")]);
            assert_eq!(format!("{settings:?}"), understood(name, ""));
            assert!(warnings[0].starts_with(name) && warnings[0].ends_with("write ./1"));
        }
    }

    #[test]
    fn a_path_keeps_its_bytes() {
        let path = |given: &[u8]| {
            let value = OsString::from_vec(given.to_vec());
            Settings::read(&|name| (name == "OUTBOARD_RECORD").then(|| value.clone())).0.record_to
        };
        assert_eq!(
            path(b" \xe9t\xe9 \xe9 "),
            Some(OsString::from_vec(b"\xe9t\xe9 \xe9".into()).into())
        );
        assert_eq!([path(b"./off"), path(b"~a")], [Some("./off".into()), Some("~a".into())]);
        assert_eq!(path(b"~/a"), std::env::home_dir().map(|home| home.join("a")));
    }

    #[test]
    fn a_misspelt_name_is_given_the_nearest_one() {
        let known = RefCell::new(Vec::new());
        Settings::read(&|name| {
            known.borrow_mut().push(name.to_owned());
            None
        });
        let known = known.into_inner();
        for (given, meant) in [
            ("OUTBOARD_CHEK", "OUTBOARD_CHECK"),
            ("outboard_check", "OUTBOARD_CHECK"),
            ("OUTBOARD_CHECK ", "OUTBOARD_CHECK"),
            ("OUTBORD_PROFILE", "OUTBOARD_PROFILE"),
            ("OUTBOARD_PROFILING", "OUTBOARD_PROFILE"),
            ("OUTBOARD_SYNC", "OUTBOARD_SYNCHRONOUS"),
            ("OUTBOARD_CACHECAP", "OUTBOARD_CACHE_CAP"),
            ("OUTBOARD_INFO", "LIBOMPTARGET_INFO"),
            ("LIBOMPTARGET_STACKSIZE", "LIBOMPTARGET_STACK_SIZE"),
            ("LIBOMP_TARGET_INFO", "LIBOMPTARGET_INFO"),
            ("LIBOMPTARGET_LEVEL0_MEMORY_POOL", "LIBOMPTARGET_LEVEL_ZERO_MEMORY_POOL"),
        ] {
            let warning = spelling::warning(given, &known).unwrap();
            assert!(warning.contains(given) && warning.ends_with(meant), "{warning}");
        }
        let foreign = spelling::warning("LIBOMPTARGET_PLUGIN_PROFILE", &known);
        assert!(foreign.unwrap().ends_with("there is no such setting"));
        for other in [
            "LIBOMP_USE_HIDDEN_HELPER_TASK",
            "OUTBOARD_CHECK",
            "OUTBOARD_ROOT",
            "OUTBOARD_TEST_SEED",
            "KEYBOARD_LAYOUT",
        ] {
            assert_eq!(spelling::warning(other, &known), None);
        }
    }

    const POOL: &str = "LIBOMPTARGET_LEVEL_ZERO_MEMORY_POOL";
    const STAGING: &str = "LIBOMPTARGET_LEVEL_ZERO_STAGING_BUFFER_SIZE";
    const MODE: &str = "LIBOMPTARGET_LEVEL_ZERO_COMMAND_MODE";

    #[test]
    fn llvms_settings_are_read_as_people_type_them() {
        for (name, clean, typed) in [
            ("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT", "8", &["'8'", "+8", "08"][..]),
            ("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT", "0", &["FALSE", "off"]),
            ("LIBOMPTARGET_JIT_OPT_LEVEL", "1", &["O1", "-O1"]),
            ("LIBOMPTARGET_PROFILE_GRANULARITY", "2000", &["2000us", "2000 µs", "2MS"]),
            (STAGING, "2048", &["2048K", "2048 KB", "2MiB"]),
            (STAGING, "0", &["off"]),
            (MODE, "sync", &["SYNC", "Synchronous"]),
            (POOL, "0", &["Off"]),
            (POOL, "host,0", &["HOST, off"]),
            (POOL, "device,8,4,1024", &["Device, 8, 4, 1024,", "device,8MB,,1G"]),
            (POOL, "all,1,4,256", &["all", "all,,,"]),
            ("LIBOMPTARGET_LEVEL_ZERO_COMPILATION_OPTIONS", "-g -DA", &["\" -g\n\t-DA\""]),
        ] {
            assert_ne!(understood(name, clean), understood(name, ""), "{name}");
            for typed in typed {
                assert_eq!(understood(name, typed), understood(name, clean), "{name}={typed}");
            }
        }
        for mode in ["async", "async_ordered", "Async-Ordered", "inorder"] {
            assert_eq!(understood(MODE, mode), understood(MODE, ""));
        }
        for (name, other) in [
            ("LIBOMPTARGET_RECORD_OUTPUT", "LIBOMPTARGET_RR_SAVE_OUTPUT"),
            ("OFFLOAD_TRACK_NUM_KERNEL_LAUNCH_TRACES", "OFFLOAD_TRACK_KERNEL_LAUNCH_TRACES"),
        ] {
            assert_eq!(understood(name, "1"), understood(other, "1"));
            assert_ne!(understood(name, "1"), understood(name, ""));
        }
    }

    #[test]
    fn what_is_not_done_as_asked_is_named() {
        for (name, value, words) in [
            (POOL, "16", "should be 0, or all"),
            (POOL, "gpu,1", "should be 0, or all"),
            (POOL, "device,1,0", "should be 0, or all"),
            (POOL, "device,-1", "should be 0, or all"),
            (POOL, "device,1,4,256,7", "should be 0, or all"),
            (POOL, "all,2,host,0", "only `all` counts"),
            (STAGING, "65536", "counts KiB, not bytes"),
            (MODE, "on", "should be sync"),
            ("LIBOMPTARGET_JIT_OPT_LEVEL", "-1", "should be 0, 1, 2 or 3"),
            ("LIBOMPTARGET_MAP_FORCE_ATOMIC", "maybe", "should be on or off"),
            ("LIBOMPTARGET_DEBUG", "1", "LIBOMPTARGET_INFO"),
            ("LIBOMPTARGET_AMDGPU_TEAMS_PER_CU", "4", "AMD's GPUs are not served"),
        ] {
            let (_, warnings) = read(&[(name, value)]);
            assert!(
                matches!(&warnings[..], [one] if one.starts_with(name) && one.contains(words)),
                "{name}={value}: {warnings:?}"
            );
        }
        assert_eq!(understood("LIBOMPTARGET_DEBUG", "0"), understood("LIBOMPTARGET_DEBUG", ""));
    }

    #[test]
    fn level_zeros_settings_are_for_its_devices_and_yield_to_general_ones() {
        let (intel, other) = (outboard_level_zero::LevelZero.facts(), &Facts::PLAIN);
        let pool = |settings: &Settings, vendor, pool| {
            let mut it = PoolSettings::DEFAULT;
            settings.configure(vendor, pool, &mut it);
            [it.largest_pooled, it.block_capacity, it.cache_cap].map(|bytes| bytes >> 20)
        };
        let own = [(POOL, "device,128,64,16384,shared,,2"), (STAGING, "16M"), (MODE, "sync")];
        let (settings, usual) = (read(&own).0, [u64::MAX >> 20, 2, 256]);
        assert_eq!(
            [Pool::Device, Pool::Shared, Pool::Host].map(|it| pool(&settings, intel, it)),
            [[128, 64, 16384], [1, 2, 256], usual]
        );
        assert_eq!(pool(&settings, other, Pool::Device), usual);
        assert_eq!(settings.tuning_for(other), read(&[]).0.tuning_for(other));
        assert_eq!(settings.tuning_for(intel).staging_buffers, 3);

        let general = [("OUTBOARD_CACHE_CAP", "1G"), ("OUTBOARD_STAGING_CAP", "64M")];
        let settings = read(&[&own[..], &general].concat()).0;
        assert_eq!(pool(&settings, intel, Pool::Device), [128, 64, 1024]);
        assert_eq!([intel, other].map(|it| settings.tuning_for(it).staging_buffers), [2, 32]);
    }

    #[test]
    fn the_manual_lists_every_setting() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md"))
                .unwrap();
        let missing = RefCell::new(Vec::new());
        Settings::read(&|name| {
            missing
                .borrow_mut()
                .extend((!manual.contains(&format!("`{name}`"))).then(|| name.to_owned()));
            None
        });
        assert_eq!(missing.into_inner(), [""; 0]);
    }
}
