//! What the engine needs to know of a vendor, beside the [`Driver`]
//! that runs each of its devices.
//!
//! To add a vendor, write a crate with a `Driver` and a [`Backend`], and list the back end in the
//! engine's `backends` module. `tests/faults/src/backend.rs` is a whole one.
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

use outboard_core::driver::{Driver, DriverError};
use std::ffi::{CStr, CString};
use std::path::PathBuf;

/// A vendor.
pub trait Backend: Sync {
    /// What holds for all its devices.
    fn facts(&self) -> &'static Facts;

    /// Loads the vendor's library and lists its devices, or says why there are none. It opens no
    /// device. Two threads may call it at once, and only one's devices are then used.
    fn discover(&self, options: &Options) -> Result<Vec<Discovered>, String>;

    /// How well an image for its [machine](Facts::machine) suits a device, or `None` if it cannot run
    /// there. The engine picks the highest. Bitcode is not asked about.
    fn fit(&self, _format: Format, _image_architecture: &str, _architecture: &str) -> Option<u32> {
        Some(1)
    }

    /// Whether the bytes are in a format that only its driver can read, and go to it unchecked.
    fn reads_itself(&self, _image: &[u8]) -> bool {
        false
    }

    /// Whether the image's kernels may write to the program's output through the driver.
    fn may_print(&self, _image: &[u8]) -> bool {
        true
    }

    /// Whether a kernel's fault may be what lost a device with this error.
    fn may_be_fault(&self, _error: &DriverError) -> bool {
        true
    }

    /// Loads the vendor's compiler for source text, or says why there is none. `toolkits` are folders
    /// in which the user has said that the vendor's toolkit is.
    fn compiler(&self, _toolkits: &[PathBuf]) -> Result<&'static dyn Compiler, String> {
        Err("its driver has no compiler for source text".to_owned())
    }
}

/// Compiles source text while the program runs.
pub trait Compiler: Sync {
    /// Its name and version, as a part of a file's name.
    fn identity(&self) -> &str;

    /// Whether the result may depend on files, such as headers, and so must not be cached.
    fn reads_files(&self, source: &CStr, options: &[CString]) -> bool;

    /// An image for this architecture, or why there is none. Its messages go to `log`.
    fn compile(
        &self,
        source: &CStr,
        options: &[CString],
        architecture: &str,
        log: &mut String,
    ) -> Result<Vec<u8>, String>;
}

/// What holds for all devices of one vendor. Start from [`Facts::PLAIN`].
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// What settings and messages call the back end, such as `cuda`.
    pub name: &'static str,
    /// Who makes the devices.
    pub vendor: &'static str,
    /// The vendor's PCI id, or 0.
    pub pci_id: u32,
    /// The number that ELF files have for its processor. Images in other formats are given one too.
    pub machine: Option<u16>,
    /// The interface that its native handles belong to, for programs that call that themselves.
    pub interop: Option<Interop>,
    /// Kernels are functions in this process, which the dynamic loader loads. Only such a device can
    /// be used after a fork.
    pub runs_on_host: bool,
    /// Images can be loaded and run by a thread that holds the dynamic loader's lock, as a library's
    /// constructor does. That is not so if the driver waits for threads of its own that need the lock.
    pub works_inside_loader: bool,
    /// Its devices can be asked whether they reach each other's memory.
    pub has_peers: bool,
    /// A queue of one of its devices can wait for an event of another.
    pub shares_events: bool,
    /// It can put memory at chosen addresses, which replaying a recorded kernel needs.
    pub can_replay: bool,
    /// The driver belongs to the program, and expects calls only from the program's threads.
    pub is_programs_own: bool,
}

impl Facts {
    /// Those of a vendor of which nothing is assumed.
    pub const PLAIN: Self = Self {
        name: "",
        vendor: "",
        pci_id: 0,
        machine: None,
        interop: None,
        runs_on_host: false,
        works_inside_loader: false,
        has_peers: false,
        shares_events: false,
        can_replay: false,
        is_programs_own: false,
    };
}

/// An interface that programs can be given handles of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interop {
    /// NVIDIA's.
    Cuda,
    /// Intel's.
    LevelZero,
}

/// The values of [`Facts::machine`] that the engine gives to images which are not ELF files.
pub mod machine {
    /// NVIDIA's GPUs, and so PTX.
    pub const NVIDIA: u16 = 190;
    /// Intel's GPUs, and so SPIR-V.
    pub const INTEL_GPU: u16 = 205;
    /// The processor that this was built for.
    pub const HOST: u16 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
}

/// How an image is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A shared object, a cubin, or an image for Intel GPUs.
    Elf,
    /// NVIDIA's assembly text.
    Ptx,
    /// LLVM's intermediate form, still to be compiled.
    Bitcode,
    /// Khronos's intermediate form, which the driver compiles.
    Spirv,
    /// One that [only the driver can read](Backend::reads_itself).
    Opaque,
}

/// The settings that decide which devices are found, and what their drivers do.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many CPU devices to make.
    pub cpu_devices: u32,
    /// The bytes that each can allocate; by default, the machine's memory.
    pub cpu_memory: Option<u64>,
    /// They claim that staging speeds up large copies, as it does on a GPU, so that it can be tested.
    pub cpu_staging: bool,
    /// More options for the compiler of Level Zero's driver.
    pub level_zero_build: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cpu_devices: 4,
            cpu_memory: None,
            cpu_staging: false,
            level_zero_build: String::new(),
        }
    }
}

/// A device that a back end has found, and not yet opened.
pub struct Discovered {
    /// The product's name.
    pub name: String,
    /// What images must be built for, such as `sm_90`.
    pub architecture: String,
    /// A name for this very device that stays the same from run to run.
    pub uid: String,
    /// The device.
    pub driver: Box<dyn Driver>,
}
