//! The system calls that a copy may make.

use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule};
use std::collections::BTreeMap;

/// These concern only the caller's own memory, or ask a question.
const HARMLESS: &[i64] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_exit_group,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_getrusage,
    libc::SYS_gettid,
    libc::SYS_gettimeofday,
    libc::SYS_madvise,
    libc::SYS_mprotect,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sysinfo,
    libc::SYS_times,
    libc::SYS_uname,
];

/// A call that is allowed only if the bits `mask` of one argument have the value `bits`.
pub(super) struct Conditional {
    pub(super) call: i64,
    pub(super) argument: u8,
    pub(super) mask: i32,
    pub(super) bits: i32,
}

/// From now on this thread, and all that it starts, can make only harmless calls and those given.
pub(super) fn install(always: &[i64], only: Conditional, otherwise: SeccompAction) -> Option<()> {
    // A mapping of a file could write to it.
    let anonymous = libc::MAP_ANONYMOUS;
    let memory =
        Conditional { call: libc::SYS_mmap, argument: 3, mask: anonymous, bits: anonymous };
    let mut rules: BTreeMap<_, _> =
        HARMLESS.iter().chain(always).map(|&call| (call, Vec::new())).collect();
    for Conditional { call, argument, mask, bits } in [memory, only] {
        let test = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
        let condition = SeccompCondition::new(argument, Dword, test, bits as u64).ok()?;
        rules.insert(call, vec![SeccompRule::new(vec![condition]).ok()?]);
    }
    let machine = std::env::consts::ARCH.try_into().ok()?;
    let filter = SeccompFilter::new(rules, otherwise, SeccompAction::Allow, machine).ok()?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter).ok()?).ok()
}
