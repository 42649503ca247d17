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
    /// Whether we run its OpenMP programs.
    pub openmp_is_served: bool,
    /// Whether we stand in for its liboffload.
    pub liboffload_is_served: bool,
}

/// How the names of LLVM's OpenMP offload runtime start.
pub const LIBOMPTARGET: &str = "libomptarget.so.";
/// How the names of liboffload start.
pub const LIBOFFLOAD: &str = "libLLVMOffload.so.";

const fn release(
    major: u32,
    suffix: &'static str,
    kernel_arguments: u32,
    [registers_requirements, registers_containers]: [bool; 2],
    [openmp_is_served, liboffload_is_served]: [bool; 2],
) -> LlvmRelease {
    LlvmRelease {
        major,
        suffix,
        kernel_arguments,
        registers_requirements,
        registers_containers,
        openmp_is_served,
        liboffload_is_served,
    }
}

impl LlvmRelease {
    /// Oldest first. Before 15 the libraries' names had no version.
    pub const ALL: [Self; 9] = [
        // Up to 17 a device's constructors are kernels in the table of entries.
        release(15, "15", 1, [true, true], [false, false]),
        release(16, "16", 2, [true, true], [false, false]),
        release(17, "17", 2, [true, true], [false, false]),
        // Its kernels take a launch environment first, though its arguments still have version 2.
        release(18, "18.1", 2, [true, false], [false, false]),
        release(19, "19.1", 3, [false, false], [true, false]),
        release(20, "20.1", 3, [false, false], [true, false]),
        release(21, "21.1", 3, [false, false], [true, false]),
        release(22, "22.1", 3, [false, false], [true, true]),
        // Its kernels take the launch environment last, and on the CPU one array of pointers.
        release(23, "23.1", 5, [false, false], [false, false]),
    ];

    /// The names of LLVM's libraries that lead to Outboard in the command's folder of links.
    ///
    /// Every libomptarget is among them, so that a program which is not served is told so and does
    /// not quietly get its own runtime. Another liboffload is not: a program that opened that name
    /// with `dlopen` would leave no sign of which release's signatures it calls us with.
    pub fn library_names() -> impl Iterator<Item = String> {
        let openmp = Self::ALL.map(|release| (LIBOMPTARGET, release.suffix));
        let served = Self::ALL.into_iter().filter(|release| release.liboffload_is_served);
        let all = openmp.into_iter().chain(served.map(|release| (LIBOFFLOAD, release.suffix)));
        all.map(|(library, suffix)| format!("{library}{suffix}"))
    }
}
