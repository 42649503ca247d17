//! Outboard's driver for Intel GPUs, through Level Zero.
//!
//! It passes the loader's validation layer on a CPU-backed test driver, and has not yet run on
//! Intel hardware.
//!
//! | Outboard | Level Zero |
//! |---|---|
//! | Device | A root GPU. The open devices of one Level Zero driver share a context. |
//! | Queue | An in-order immediate command list. |
//! | Event | Its latest recording: a pooled event, reset only once nothing names it. |
//! | Callback | A thread of the queue, between a signal to the host and one from it. |
//! | Module | One module for each part of the image, linked if they import anything. |
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

#[macro_use]
mod error;

mod callbacks;
mod clock;
mod copies;
mod device;
mod events;
mod facts;
mod image;
mod kernel;
mod loader;
mod memory;
mod module;
mod platform;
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

    fn discover(&self, _: &Options) -> Result<Vec<Discovered>, String> {
        discover()
    }
}

/// Finds the GPUs of every Level Zero driver, or says why there is none.
///
/// This opens the loader, and makes no context: that waits for a device's `open`.
pub fn discover() -> Result<Vec<Discovered>, String> {
    let loader = loader::get()?;
    let (mut found, mut reasons) = (Vec::new(), Vec::new());
    for driver in loader.drivers()? {
        match platform::Platform::survey(&loader.api, driver) {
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
