//! The cores that this process may really use.

use std::sync::OnceLock;

static AT_START: OnceLock<Option<libc::cpu_set_t>> = OnceLock::new();
static WIDENED: OnceLock<libc::cpu_set_t> = OnceLock::new();

// OpenMP may bind the main thread to one core, and new threads would inherit that. So the mask is
// read when the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn remember() {
        at_start();
    }
    remember
};

fn at_start() -> Option<&'static libc::cpu_set_t> {
    WIDENED.get().or(AT_START.get_or_init(|| affinity(0)).as_ref())
}

/// Adds cores that the process had before it was bound. libgomp binds the main thread in its
/// constructor, which runs before ours. Only the first call counts, before any large copy.
pub fn allow(cores: impl Iterator<Item = usize>) {
    let Some(mut set) = at_start().copied() else { return };
    for core in cores.filter(|&core| core < libc::CPU_SETSIZE as usize) {
        // SAFETY: the set has room for that core.
        unsafe { libc::CPU_SET(core, &mut set) };
    }
    let _ = WIDENED.set(set);
}

/// Where a process may run; 0 is this thread.
fn affinity(process: libc::pid_t) -> Option<libc::cpu_set_t> {
    // SAFETY: all zeros is an empty set, and the call is told its size.
    unsafe {
        let mut set = core::mem::zeroed();
        (libc::sched_getaffinity(process, size_of_val(&set), &mut set) == 0).then_some(set)
    }
}

fn bind(set: Option<&libc::cpu_set_t>) {
    if let Some(set) = set {
        // SAFETY: the call is told the set's size.
        unsafe { libc::sched_setaffinity(0, size_of_val(set), set) };
    }
}

fn members(set: &libc::cpu_set_t) -> Vec<usize> {
    // SAFETY: each number is within the set.
    (0..libc::CPU_SETSIZE as usize).filter(|&core| unsafe { libc::CPU_ISSET(core, set) }).collect()
}

/// Lets this thread run wherever the process could when it started.
pub fn unbind() {
    core::hint::black_box(&ON_LOAD);
    bind(at_start());
}

/// How many of these cores our cgroup allows.
fn usable(set: Option<&libc::cpu_set_t>) -> usize {
    let before = affinity(0);
    // The standard library knows the quota, and judges by this thread's affinity.
    bind(set);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    bind(before.as_ref());
    cores
}

/// The MPI ranks on this machine, and the launcher's variable that tells.
fn local_ranks() -> Option<(usize, &'static str)> {
    let names = [
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "MPI_LOCALNRANKS",
        "MV2_COMM_WORLD_LOCAL_SIZE",
        "PALS_LOCAL_SIZE",
        "SLURM_STEP_TASKS_PER_NODE",
    ];
    // Slurm writes "4(x2),3": the first number is the most.
    let leading = |text: String| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    names.into_iter().find_map(|name| Some((leading(std::env::var(name).ok()?)?, name)))
}

fn about(process: libc::pid_t, file: &str) -> Option<String> {
    let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The nearest ancestor that was started without `variable`. Those between are a rank's wrappers.
fn launcher(variable: &str) -> Option<libc::pid_t> {
    let parent = |&process: &libc::pid_t| {
        let status = about(process, "status")?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        parent.trim().parse().ok().filter(|&parent| parent != 0)
    };
    let has_it = |all: String| all.split('\0').any(|one| one.split('=').next() == Some(variable));
    let ancestors = std::iter::successors(parent(&std::process::id().cast_signed()), parent);
    ancestors.take(64).find(|&process| !about(process, "environ").is_some_and(has_it))
}

/// The cores that the ranks on this machine have between them, if their launcher's tell. A job often
/// has only part of a machine, and a rank's own affinity does not say how many others share it.
fn cores_of_job(variable: &str) -> Option<usize> {
    let launcher = launcher(variable)?;
    let set = affinity(launcher)?;
    let cores = members(&set);
    // Some launchers keep to a core of their own.
    let has_ours = members(at_start()?).iter().all(|core| cores.contains(core));
    let shares_quota =
        about(launcher, "cgroup") == about(std::process::id().cast_signed(), "cgroup");
    has_ours.then(|| if shares_quota { usable(Some(&set)) } else { cores.len() })
}

/// The least of the starting affinity, the cgroup's quota and this rank's share of its job's cores.
pub fn available() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| {
        let own = usable(at_start());
        let Some((ranks @ 2.., variable)) = local_ranks() else { return own };
        // SAFETY: `sysconf` has no preconditions.
        let online = || unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
        own.min(cores_of_job(variable).unwrap_or_else(online) / ranks).max(1)
    })
}
