//! Outboard's driver for NVIDIA GPUs, through the CUDA driver API.
//!
//! `libcuda` is loaded at run time. So building this needs no CUDA, and a machine without it simply
//! has no such device.
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `api` | The functions of `libcuda`, and their errors |
//! | `contents`, `fit` | What an image defines, and which GPUs can run it |
//! | `context`, `sentinel`, `completion_flag` | Sharing a context with the program, and waiting for work in it |
//! | `compiler`, `link`, `nvrtc` | The PTX compiler and linker, and the compiler for CUDA C++ |
//! | `fixed_address` | Allocations at chosen addresses |
//! | `device` | The `Driver` trait, on top of all these |
//! | `discovery` | Listing the GPUs and their limits |
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

mod api;
mod compiler;
mod completion_flag;
mod contents;
mod context;
mod device;
mod discovery;
mod fit;
mod fixed_address;
mod link;
mod nvrtc;
mod sentinel;

pub use discovery::discover;
use outboard_backend::{Backend, Compiler, Discovered, Facts, Format, Interop, Options, machine};
use outboard_core::driver::DriverError;
use std::path::PathBuf;

/// NVIDIA's back end.
pub struct Cuda;

impl Backend for Cuda {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "cuda",
            vendor: "NVIDIA",
            pci_id: 0x10de,
            machine: Some(machine::NVIDIA),
            interop: Some(Interop::Cuda),
            has_peers: true,
            shares_events: true,
            can_replay: true,
            works_inside_loader: true,
            ..Facts::PLAIN
        }
    }

    fn discover(&self, _: &Options) -> Result<Vec<Discovered>, String> {
        discover()
    }

    fn fit(&self, format: Format, image_architecture: &str, architecture: &str) -> Option<u32> {
        fit::fit(format, image_architecture, architecture)
    }

    fn reads_itself(&self, image: &[u8]) -> bool {
        image.starts_with(contents::FAT_BINARY)
    }

    fn may_print(&self, image: &[u8]) -> bool {
        contents::may_print(image)
    }

    fn may_be_fault(&self, error: &DriverError) -> bool {
        // With these, CUDA has shut down or the program has reset the device.
        ![api::DEINITIALIZED, api::CONTEXT_DESTROYED].contains(&error.code)
    }

    fn compiler(&self, toolkits: &[PathBuf]) -> Result<&'static dyn Compiler, String> {
        Ok(nvrtc::Nvrtc::get(toolkits)?)
    }
}
