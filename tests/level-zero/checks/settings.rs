//! What LLVM's Level Zero settings and OpenMP's allocators make of an OpenMP program's driver calls.

use std::env;

use outboard_level_zero_sys::*;

use crate::product::outboard;

const POOL: &str = "LIBOMPTARGET_LEVEL_ZERO_MEMORY_POOL";
const STAGING: &str = "LIBOMPTARGET_LEVEL_ZERO_STAGING_BUFFER_SIZE";
const THREADS: &str = "OUTBOARD_COPY_THREADS";
const COPY: &str = "zeCommandListAppendMemoryCopy";

checks!(
    by_default_memory_is_pooled_and_copies_are_staged.with(THREADS, "2"),
    pooling_can_be_turned_off.with(POOL, "0"),
    each_pool_has_its_own_limits.with(POOL, "device,4,8,shared,0"),
    a_pool_keeps_no_more_than_its_size.with(POOL, "device,8,4,5"),
    only_copies_that_fit_are_staged.with(STAGING, "16").with(THREADS, "2"),
    staging_can_be_turned_off.with(STAGING, "0").with(THREADS, "2"),
    sync_waits_after_each_command.with("LIBOMPTARGET_LEVEL_ZERO_COMMAND_MODE", "Sync"),
    the_compiler_gets_the_options
        .with("LIBOMPTARGET_LEVEL_ZERO_COMPILATION_OPTIONS", "'-ze-opt-large-register-file -DA=b'"),
    allocators_reach_the_zeroed_pool_and_give_advice,
);

/// All that a correct run of the program printed.
struct Steps(String);

impl Steps {
    fn run() -> Self {
        let program = format!("{}/openmp", env::var("OUTBOARD_TEST_ZE_KERNELS").unwrap());
        let (succeeded, said) = outboard(&["run", &program, "steps"]);
        assert!(succeeded && said.contains(" 0 wrong") && !said.contains("outboard: "));
        Self(said)
    }

    /// The details of each call of a function in a step.
    fn calls(&self, step: &str, function: &str) -> Vec<&str> {
        let start = format!("{step}: {function}");
        self.0.lines().filter_map(|line| line.strip_prefix(&start)).map(str::trim).collect()
    }

    /// The sizes or the advice that they name.
    fn numbers(&self, step: &str, function: &str) -> Vec<u32> {
        self.calls(step, function).iter().map(|details| details.parse().unwrap()).collect()
    }

    /// The blocks of the first step, without the byte by which opening learns the page size.
    fn small_blocks(&self) -> Vec<u32> {
        self.numbers("small", "zeMemAllocDevice").split_off(1)
    }

    /// Whether the host waits after each copy and launch of the regions, before it appends more.
    fn waits_after_each_command(&self) -> bool {
        let mut calls = self.calls("regions", "zeCommandList");
        calls.retain(|call| call.starts_with("Append") || call.starts_with("HostSynchronize"));
        assert!(calls.iter().any(|call| call.starts_with("AppendLaunchKernel")));
        let is_work = |call: &str| call.starts_with("AppendMemory") || call.contains("Launch");
        calls.windows(2).all(|pair| !is_work(pair[0]) || pair[1].starts_with("HostSynchronize"))
    }
}

fn by_default_memory_is_pooled_and_copies_are_staged() {
    let steps = Steps::run();
    assert_eq!(steps.small_blocks(), [2 << 20]);
    assert_eq!(steps.numbers("large", "zeMemAllocDevice"), [6 << 20]);
    assert_eq!(steps.numbers("shared", "zeMemAllocShared"), [2 << 20]);
    // The staging ring is pinned when the device opens.
    assert_eq!(steps.numbers("small", "zeMemAllocHost"), [2 << 20; 4]);
    assert_eq!(steps.calls("long download", COPY).len(), 4);
    assert!(!steps.waits_after_each_command());
}

fn pooling_can_be_turned_off() {
    let steps = Steps::run();
    assert_eq!(steps.small_blocks(), [1000; 3]);
    assert_eq!(steps.calls("shared", "zeMemAllocShared").len(), 3);
    assert_eq!(steps.calls("shared", "zeMemFree").len(), 3);
}

fn each_pool_has_its_own_limits() {
    let steps = Steps::run();
    assert_eq!(steps.small_blocks(), [8 << 20]);
    assert_eq!(steps.numbers("large", "zeMemAllocDevice"), [6 << 20; 3]);
    assert_eq!(steps.calls("shared", "zeMemAllocShared").len(), 3);
}

fn a_pool_keeps_no_more_than_its_size() {
    let steps = Steps::run();
    assert_eq!(steps.small_blocks(), [4 << 20]);
    assert_eq!(steps.numbers("large", "zeMemAllocDevice"), [6 << 20; 3]);
}

fn only_copies_that_fit_are_staged() {
    let steps = Steps::run();
    assert_eq!(steps.0.matches(": zeMemAllocHost").count(), 1);
    assert_eq!(steps.calls("long download", COPY).len(), 1);
}

fn staging_can_be_turned_off() {
    let steps = Steps::run();
    assert!(!steps.0.contains(": zeMemAllocHost"));
    assert_eq!(steps.calls("long download", COPY).len(), 1);
}

fn sync_waits_after_each_command() {
    assert!(Steps::run().waits_after_each_command());
}

fn the_compiler_gets_the_options() {
    let steps = Steps::run();
    let build = steps.0.lines().find(|line| line.contains("zeModuleCreate")).unwrap();
    assert!(
        build.contains("-cl-std=CL2.0") && build.contains(" -ze-opt-large-register-file -DA=b")
    );
}

fn allocators_reach_the_zeroed_pool_and_give_advice() {
    let steps = Steps::run();
    assert_eq!(steps.calls("calloc", "zeCommandListAppendMemoryFill").len(), 1);
    let advice = |step| steps.numbers(step, "zeCommandListAppendMemAdvise").pop();
    assert_eq!(
        ["no advice", "constant", "on the device", "on the host"].map(advice),
        [
            None,
            Some(ZE_MEMORY_ADVICE_SET_READ_MOSTLY),
            Some(ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION),
            Some(ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION),
        ]
    );
}
