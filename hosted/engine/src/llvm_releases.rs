//! What tells LLVM's releases apart, and which of them are served. Their libraries have the same
//! symbols at the same symbol version, so the loader lets a program of any release call us.

/// One major release.
#[derive(Clone, Copy, Debug)]
pub struct LlvmRelease {
    /// Its number.
    pub major: u32,
    /// What follows `.so.` in the names of its libraries.
    pub suffix: &'static str,
    /// The version of the structure that its programs launch kernels with.
    pub kernel_arguments: u32,
    /// Whether its programs call `__tgt_register_requires` as they start.
    pub registers_requirements: bool,
    /// Whether they register each image inside an offload container.
    pub registers_containers: bool,
    /// Whether the entries of their tables have 32 bytes, and not 56.
    pub has_short_entries: bool,
    /// What its kernels take beside the program's own arguments.
    pub launch_environment: LaunchEnvironment,
    /// The size of the `_kernel_environment` beside each of its GPU kernels.
    pub kernel_environment_bytes: usize,
    /// Whether arguments are passed as one array of pointers to them, both to its OpenMP kernels
    /// for the CPU and to `llvmLaunchKernel`.
    pub passes_argument_pointers: bool,
    /// Whether a strided update gives its offsets in bytes, and not in rows of an unknown size.
    pub has_strided_byte_offsets: bool,
    /// How its kernels call the host.
    pub rpc: Rpc,
    /// Whether we run its OpenMP programs.
    pub openmp_is_served: bool,
    /// Whether we take the calls of its `llvm-omp-kernel-replay`.
    pub replay_is_served: bool,
    /// Whether we stand in for its liboffload.
    pub liboffload_is_served: bool,
}

/// The structure through which a launch gives a kernel its reduction buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchEnvironment {
    /// Kernels take none.
    Absent,
    /// It is the first argument, and the program does not count it. The image says how many slots
    /// the buffer has, and teams take turns with them.
    First,
    /// It replaces the program's last argument. The buffer has a slot for each team, and the
    /// structure also describes the dynamic shared memory.
    Last,
}

/// The RPC client in an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rpc {
    /// Whether the image exports a pointer to the client, and not the client itself. The C
    /// library's opcodes then count from 0.
    pub is_behind_pointer: bool,
    /// Whether each port's header lies in front of its packets, and not in an array of headers.
    pub has_inline_headers: bool,
    /// Whether the client has the address of a doorbell.
    pub has_doorbell: bool,
    /// How many ports it has locks for.
    pub most_ports: usize,
}

/// How the names of LLVM's OpenMP offload runtime start.
pub const LIBOMPTARGET: &str = "libomptarget.so.";
/// How the names of liboffload start.
pub const LIBOFFLOAD: &str = "libLLVMOffload.so.";

// The table. Each release lists what it changed.

/// Up to 17 a device's constructors are kernels in the table of entries, which we do not run.
const LLVM_15: LlvmRelease = LlvmRelease {
    major: 15,
    suffix: "15",
    kernel_arguments: 1,
    registers_requirements: true,
    registers_containers: true,
    has_short_entries: true,
    launch_environment: LaunchEnvironment::Absent,
    kernel_environment_bytes: 0,
    passes_argument_pointers: false,
    has_strided_byte_offsets: false,
    rpc: Rpc {
        is_behind_pointer: true,
        has_inline_headers: true,
        has_doorbell: false,
        most_ports: 512,
    },
    openmp_is_served: false,
    replay_is_served: false,
    liboffload_is_served: false,
};
const LLVM_16: LlvmRelease =
    LlvmRelease { major: 16, suffix: "16", kernel_arguments: 2, ..LLVM_15 };
const LLVM_17: LlvmRelease = LlvmRelease { major: 17, suffix: "17", ..LLVM_16 };
const LLVM_18: LlvmRelease = LlvmRelease {
    major: 18,
    suffix: "18.1",
    registers_containers: false,
    launch_environment: LaunchEnvironment::First,
    kernel_environment_bytes: 48,
    openmp_is_served: true,
    replay_is_served: true,
    ..LLVM_17
};
const LLVM_19: LlvmRelease = LlvmRelease {
    major: 19,
    suffix: "19.1",
    kernel_arguments: 3,
    registers_requirements: false,
    rpc: Rpc { has_inline_headers: false, most_ports: 4096, ..LLVM_18.rpc },
    ..LLVM_18
};
const LLVM_20: LlvmRelease = LlvmRelease {
    major: 20,
    suffix: "20.1",
    has_short_entries: false,
    rpc: Rpc { is_behind_pointer: false, ..LLVM_19.rpc },
    ..LLVM_19
};
const LLVM_21: LlvmRelease =
    LlvmRelease { major: 21, suffix: "21.1", liboffload_is_served: true, ..LLVM_20 };
const LLVM_22: LlvmRelease = LlvmRelease { major: 22, suffix: "22.1", ..LLVM_21 };
const LLVM_23: LlvmRelease = LlvmRelease {
    major: 23,
    suffix: "23.1",
    kernel_arguments: 5,
    launch_environment: LaunchEnvironment::Last,
    kernel_environment_bytes: 40,
    passes_argument_pointers: true,
    has_strided_byte_offsets: true,
    rpc: Rpc { has_doorbell: true, most_ports: 16384, ..LLVM_22.rpc },
    replay_is_served: false,
    ..LLVM_22
};

/// How the name of the variable beside each GPU kernel ends.
pub const KERNEL_ENVIRONMENT: &str = "_kernel_environment";

/// The number at the start of a version such as `22.1`, or `23.0git` for a build between releases.
pub fn major_of(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl LlvmRelease {
    /// Oldest first. Before 15 the libraries' names had no version.
    pub const ALL: [Self; 9] =
        [LLVM_15, LLVM_16, LLVM_17, LLVM_18, LLVM_19, LLVM_20, LLVM_21, LLVM_22, LLVM_23];

    /// The newest release for which `holds` does.
    #[inline]
    pub fn find(holds: impl Fn(&Self) -> bool) -> Option<&'static Self> {
        Self::ALL.iter().rfind(|release| holds(release))
    }

    /// The releases for which `holds` does, such as "22" or "18 to 23". They follow each other.
    pub fn describe(holds: impl Fn(&Self) -> bool) -> Option<String> {
        let majors: Vec<u32> = Self::ALL.iter().filter(|it| holds(it)).map(|it| it.major).collect();
        Some(match majors[..] {
            [] => return None,
            [.., last] if holds(&Self::ALL[0]) => format!("{last} or earlier"),
            [only] => only.to_string(),
            [first, .., last] => format!("{first} to {last}"),
        })
    }

    /// The names of LLVM's libraries that lead to Outboard in the command's folder of links.
    ///
    /// Every libomptarget is among them, so that a program which is not served is told so and does
    /// not quietly get its own runtime. Another liboffload is not, and so runs on its own library.
    pub fn library_names() -> impl Iterator<Item = String> {
        let openmp = Self::ALL.map(|release| (LIBOMPTARGET, release.suffix));
        let served = Self::ALL.into_iter().filter(|release| release.liboffload_is_served);
        let all = openmp.into_iter().chain(served.map(|release| (LIBOFFLOAD, release.suffix)));
        all.map(|(library, suffix)| format!("{library}{suffix}"))
    }
}
