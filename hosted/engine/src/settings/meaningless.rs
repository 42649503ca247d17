//! LLVM's settings that have no meaning here. `docs/settings.md` gives the same reasons.

use super::reader::Reader;

/// Each reason, with the settings that it holds for.
const REASONS: &[(&str, &[&str])] = &[
    (
        "it is for a debug build of LLVM's library; LIBOMPTARGET_INFO=-1 shows what the runtime does",
        &["LIBOMPTARGET_DEBUG"],
    ),
    (
        "AMD's GPUs are not served",
        &[
            "LIBOMPTARGET_AMDGPU_HSA_QUEUE_BUSY_TRACKING",
            "LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE",
            "LIBOMPTARGET_AMDGPU_MAX_ASYNC_COPY_BYTES",
            "LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES",
            "LIBOMPTARGET_AMDGPU_NUM_INITIAL_HSA_SIGNALS",
            "LIBOMPTARGET_AMDGPU_STREAM_BUSYWAIT",
            "LIBOMPTARGET_AMDGPU_TEAMS_PER_CU",
            "LIBOMPTARGET_AMDGPU_USE_MULTIPLE_SDMA_ENGINES",
            "OMPX_APU_MAPS",
        ],
    ),
    (
        "it is for LLVM's remote plugin, and devices of other machines are not served",
        &[
            "LIBOMPTARGET_BLOCK_SIZE",
            "LIBOMPTARGET_RPC_ADDRESS",
            "LIBOMPTARGET_RPC_ALLOCATOR_MAX",
            "LIBOMPTARGET_RPC_LATENCY",
        ],
    ),
    (
        "recording needs no memory to be set aside",
        &["LIBOMPTARGET_RECORD_MEMSIZE", "LIBOMPTARGET_RR_DEVMEM_SIZE"],
    ),
    (
        "each recorded kernel has one .json file with its name, so the folder is the list",
        &["LIBOMPTARGET_RECORD_REPORT", "LIBOMPTARGET_RECORD_REPORT_FILENAME"],
    ),
    ("LLVM's replay tool turns replaying on by itself", &["LIBOMPTARGET_REPLAY"]),
    ("the arguments of liboffload's calls are always checked", &["OFFLOAD_DISABLE_VALIDATION"]),
    (
        "a Level Zero queue runs its copies and kernels on one engine",
        &["LIBOFFLOAD_LEVEL_ZERO_USE_COPY_OFFLOAD_HINT"],
    ),
    (
        "it turns on annotations that Intel's own compiler puts in images",
        &["INTEL_ENABLE_OFFLOAD_ANNOTATIONS"],
    ),
];

/// Warns of each that is set. One that is `off` asks for nothing, and gets no warning.
pub(super) fn warn(reader: &mut Reader<'_>) {
    for (reason, names) in REASONS {
        for name in *names {
            if reader.text(name).is_some() && reader.as_switch(name) != Some(false) {
                reader.warnings.push(format!("{name} is ignored: {reason}"));
            }
        }
    }
}
