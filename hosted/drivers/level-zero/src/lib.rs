//! Outboard's driver for Intel GPUs, through Level Zero.
//!
//! It passes the loader's validation layer on a CPU-backed test driver, and has not yet run on
//! Intel hardware.
//!
//! | Outboard | Level Zero |
//! |---|---|
//! | Device | A root GPU. The open devices of one Level Zero driver share a context. |
//! | Queue | An in-order immediate command list. |
//! | Event | A pooled event for each recording, which is reset once nothing refers to it. |
//! | Callback | A call on the queue's own thread, while the list waits for an event. |
//! | Module | One module for each part of the image, linked if they import anything. |
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `error`, `loader` | Calling Level Zero and checking its results |
//! | `spirv`, `image` | Parsing images |
//! | `clock`, `extensions`, `properties`, `platform` | What a driver and its GPUs offer |
//! | `event_pool`, `session`, `memory` | An open device, with its events and allocations |
//! | `events`, `callbacks`, `queue`, `copies` | Queues and their commands |
//! | `kernel`, `module` | Loaded code |
//! | `device` | The `Driver` trait, on top of all these |
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

#[macro_use]
mod error;

mod callbacks;
mod clock;
mod copies;
mod device;
mod event_pool;
mod events;
mod extensions;
mod image;
mod kernel;
mod loader;
mod memory;
mod module;
mod platform;
mod properties;
mod queue;
mod session;
mod spirv;

use std::sync::Arc;

use outboard_backend::{Backend, Discovered, Facts, Interop, Options, machine};

/// Intel's back end.
pub struct LevelZero;

impl Backend for LevelZero {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "level-zero",
            vendor: "Intel",
            pci_id: 0x8086,
            machine: Some(machine::INTEL_GPU),
            interop: Some(Interop::LevelZero),
            has_peers: true,
            ..Facts::PLAIN
        }
    }

    fn discover(&self, options: &Options) -> Result<Vec<Discovered>, String> {
        discover_with(options)
    }
}

/// Finds the GPUs of every Level Zero driver, or says why there is none.
///
/// This opens the loader, and makes no context: that waits for a device's `open`.
pub fn discover() -> Result<Vec<Discovered>, String> {
    discover_with(&Options::default())
}

fn discover_with(options: &Options) -> Result<Vec<Discovered>, String> {
    let loader = loader::get()?;
    let (mut found, mut reasons) = (Vec::new(), Vec::new());
    for driver in loader.drivers()? {
        match platform::Platform::probe(&loader.api, driver, &options.level_zero_build) {
            Ok((platform, gpus)) => {
                let platform = Arc::new(platform);
                found.extend(gpus.into_iter().map(|gpu| device::discovered(&platform, gpu)));
            }
            Err(reason) => reasons.push(reason),
        }
    }
    if found.is_empty() {
        return Err(reasons.join("; "));
    }
    reasons.iter().for_each(|reason| log::warn!("a Level Zero driver is left out: {reason}"));
    Ok(found)
}
