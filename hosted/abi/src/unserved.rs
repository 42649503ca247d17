//! Notices programs that we would run wrongly, or that would never reach us, and says so.

use crate::boundary::{guard, take_leave};
use core::fmt;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use outboard_engine::llvm_releases::{LIBOMPTARGET, LlvmRelease, major_of};
use outboard_engine::report::printable;
use outboard_engine::settings::Offload;
use outboard_engine::{gcc_releases, say, settings};
use outboard_process::exit;
use outboard_process::files::{Mapped, find_mapped};

/// Ends the program with a status and not a crash, as the loader does for a library that is missing.
/// Its exit handlers do not run, since they would make more of the calls that we have refused.
pub(crate) fn refuse(message: fmt::Arguments<'_>) -> ! {
    take_leave(message);
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(1) }
}

/// Ends the program, unless offloading is disabled: on the host, code of any release runs as it should.
fn refuse_openmp(what: fmt::Arguments<'_>) {
    if settings().offload != Offload::Disabled {
        let served = LlvmRelease::describe(|release| release.openmp_is_served).unwrap_or_default();
        refuse(format_args!(
            "{what}. Outboard serves clang and flang {served}; build it with one of those, or run it without Outboard"
        ));
    }
}

/// The release whose libomptarget the file that holds `address` was linked with. One that is not
/// served is refused.
pub(crate) fn check_libomptarget(address: u64) -> Option<&'static LlvmRelease> {
    let (path, major, suffix) = find_mapped(|file| {
        let mut needed = file.holds(address).then(|| file.needed())?;
        let suffix = needed.find_map(|name| name.strip_prefix(LIBOMPTARGET))?;
        Some((path(file), major_of(suffix)?, suffix.to_owned()))
    })?;
    let release = LlvmRelease::find(|it| it.major == major && it.openmp_is_served);
    if release.is_none() {
        refuse_openmp(format_args!(
            "{path} was built by clang {major}, for {LIBOMPTARGET}{suffix}"
        ));
    }
    release
}

/// The release of a file that calls `__tgt_register_requires`, unless it is refused. One that was
/// linked with Outboard itself, or with a newer libomptarget, shows its release in no other way.
#[cold]
pub(crate) fn check_old_registration(
    path: &str,
    address: u64,
    has_containers: bool,
) -> Option<&'static LlvmRelease> {
    // Before 15 there were no containers either, but regions were started by other calls.
    let old_calls = [
        c"__tgt_target_mapper",
        c"__tgt_target_teams_mapper",
        c"__tgt_target",
        c"__tgt_target_teams",
    ];
    let is_older = |file: &Mapped<'_>| {
        !file.names_symbol(c"__tgt_target_kernel")
            && old_calls.iter().any(|it| file.names_symbol(it))
    };
    if has_containers
        || find_mapped(|file| file.holds(address).then(|| is_older(file))) == Some(true)
    {
        let built = LlvmRelease::describe(|it| it.registers_containers).unwrap_or_default();
        refuse_openmp(format_args!("{path} was built by clang {built}"));
        return None;
    }
    LlvmRelease::find(|it| it.registers_requirements)
}

/// Refuses a region whose kernel arguments have a version that no served release passes.
#[cold]
pub(crate) fn refuse_kernel_arguments(version: u32) {
    let built = LlvmRelease::describe(|release| release.kernel_arguments == version)
        .unwrap_or_else(|| {
            let older = LlvmRelease::ALL.iter().rfind(|release| release.kernel_arguments < version);
            format!("{} or later", older.map_or(0, |release| release.major + 1))
        });
    refuse_openmp(format_args!(
        "a region was built by clang {built}: its kernel arguments have version {version}"
    ));
}

/// Whether this is a libgomp that was configured with no offload target.
fn loads_no_plugin(file: &Mapped<'_>) -> bool {
    // Packages rename their copies, to names such as `libgomp-a34b3233.so.1`.
    file.soname().is_some_and(|name| name.starts_with("libgomp"))
        && file.names_symbol(c"GOMP_offload_register_ver")
        && !file.has_constant(gcc_releases::FIRST_LOOK_UP)
}

/// Warns if a loaded file gives its regions to such a libgomp. Returns whether it found one.
fn check_libgomp() -> bool {
    let mut libgomps = Vec::new();
    find_mapped(|file| {
        libgomps.extend(
            file.soname()
                .filter(|_| loads_no_plugin(file))
                .map(|name| (name.to_owned(), path(file))),
        );
        None::<()>
    });
    let offloads = [c"GOMP_offload_register_ver", c"GOMP_target_ext", c"GOACC_parallel_keyed"];
    let found = libgomps.iter().find_map(|(soname, libgomp)| {
        find_mapped(|file| {
            let uses_it = file.needed().any(|name| name == soname);
            (uses_it && offloads.iter().any(|symbol| file.names_symbol(symbol)))
                .then(|| (path(file), libgomp))
        })
    });
    let Some((user, libgomp)) = found else { return false };
    if settings().offload != Offload::Disabled {
        say(format_args!(
            "warning: the regions of {user} run on the host: {libgomp} was built without offloading, and loads no plugin. \
             Use a libgomp that does, such as the one that came with the offloading compiler"
        ));
    }
    true
}

/// The process that is to look again at exit. A forked child must not: the loader's lock may be held.
static LOOKS_AT_EXIT: AtomicU32 = AtomicU32::new(0);

// Such a libgomp never calls us, so we look when we are preloaded, and at exit for what has been
// loaded since, such as a Python extension.
outboard_process::on_load!(ON_LOAD, look());

fn look() {
    if !guard("start", check_libgomp) {
        LOOKS_AT_EXIT.store(std::process::id(), Relaxed);
        exit::at_end(exit::Stage::FrontEnds, || {
            if LOOKS_AT_EXIT.load(Relaxed) == std::process::id() {
                check_libgomp();
            }
        });
    }
}

/// A loaded file's path, for a message.
pub(crate) fn path(file: &Mapped<'_>) -> String {
    match file.name().to_string_lossy() {
        name if name.is_empty() => "the program".into(),
        name => printable(&name).into(),
    }
}
