//! The cores that this process may really use.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::sync::OnceLock;

static AT_START: OnceLock<Option<CpuSet>> = OnceLock::new();
static WIDENED: OnceLock<CpuSet> = OnceLock::new();

// OpenMP may bind the main thread to one core, and new threads would inherit that. So the mask is
// read when the library is loaded.
crate::on_load!(ON_LOAD, at_start());

pub(crate) fn at_start() -> Option<&'static CpuSet> {
    WIDENED.get().or(AT_START.get_or_init(|| sched_getaffinity(None).ok()).as_ref())
}

/// Adds cores that the process had before it was bound. libgomp binds the main thread in its
/// constructor, which runs before ours. Only the first call counts, before any large copy.
pub fn allow(cores: impl Iterator<Item = usize>) {
    let Some(mut set) = at_start().copied() else { return };
    cores.filter(|&core| core < CpuSet::MAX_CPU).for_each(|core| set.set(core));
    let _ = WIDENED.set(set);
}

/// If that is refused, the thread stays where it is.
fn bind(set: Option<&CpuSet>) {
    let _ = set.map(|set| sched_setaffinity(None, set));
}

fn members(set: &CpuSet) -> Vec<usize> {
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
}

/// Lets this thread run wherever the process could when it started.
pub(crate) fn unbind() {
    core::hint::black_box(&ON_LOAD);
    bind(at_start());
}

/// How many of these cores our cgroup allows.
fn usable(set: Option<&CpuSet>) -> usize {
    let before = sched_getaffinity(None).ok();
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
    let set = sched_getaffinity(Some(Pid::from_raw(launcher)?)).ok()?;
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
