//! The core of Outboard: every decision of a GPU offload runtime, with no operating system.
//!
//! The crate is `no_std`. It needs no host allocator, threads or I/O, so the same code serves a
//! Linux process and firmware. It has three layers, from the bottom up:
//!
//! - **The driver talks to the device.** A [`driver::Driver`] translates calls such as "allocate",
//!   "copy" and "launch" into one vendor's API, for one device. It makes no decisions.
//! - **Data structures decide what to do.** The [`heap`] picks the address of an allocation, and
//!   the [`mapping`] table works out which copies an OpenMP construct needs. They take `&mut self`,
//!   hold no lock, contain no `unsafe` and never call the driver. When one needs something slow, it
//!   returns a value that says so and changes nothing. Their records live in a
//!   [`storage::Storage`], which is fixed in size or growable.
//! - **The executor does it.** The [`executor`] asks the structures under a lock, drops the lock,
//!   and makes the driver calls. No other part calls the driver. The lock, and any threads, come
//!   from a [`executor::Shell`] that you implement.
//!
//! For example, the executor asks the heap for 1 MiB. The heap has no room, and answers
//! [`heap::Refusal::NeedBlock`]. The executor gets a 2 MiB block from the driver and gives it to
//! the heap, which serves the request from it. The next such request needs no driver call.
//!
//! # Terms
//!
//! | Here | Usual term |
//! |---|---|
//! | queue | A CUDA stream |
//! | [lease](events::Lease) | Exclusive use of one queue from a pool |
//! | [mark](executor::Mark) | An event that has been recorded on a queue |
//! | [ledger](executor::Ledger) | All of the runtime's state for one device |
//! | [happening](observe::Happening) | A notification for a tool, such as a profiler |
//! | program | A loaded module |
//! | shared memory (as a kind of allocation) | Managed memory, as from `cudaMallocManaged` |
//!
//! # Stability
//!
//! The hidden module `internal` serves Outboard's own front ends and tools, and may change in any
//! release. Only this crate implements the traits of [`storage`].
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `deferred-frees` | On | `free_after`, which frees once a queue has completed its work |
//! | `mapping` | On | The mapping table, and the constructs that use it |
//! | `programs` | On | Loading programs, and launching their kernels |
//! | `alloc` | | Growable storage |
//! | `critical-section` | | The module `lock`, which has a lock for firmware |
//! | `log` or `defmt`, not both | | Logging |
//! | `testing` | | The module of that name, with property tests to run on a driver. It needs `std`. |
//!
//! [`storage::Compact`] leaves out more, for the smallest firmware.
#![no_std]
#![deny(unsafe_code)]
// Some helpers of the heap, the queues and the copies serve only the default features.
#![cfg_attr(
    not(all(feature = "deferred-frees", feature = "mapping", feature = "programs")),
    allow(dead_code, unused_imports)
)]

#[cfg(any(test, feature = "alloc"))]
extern crate alloc;
#[cfg(any(test, feature = "testing"))]
extern crate std;

mod deferred;
#[allow(unsafe_code)]
pub mod driver;
mod error;
pub mod events;
#[allow(unsafe_code)]
pub mod executor;
pub mod heap;
#[allow(unsafe_code)]
#[doc(hidden)]
pub mod internal;
mod launch;
mod lists;
#[cfg(feature = "critical-section")]
#[allow(unsafe_code)]
pub mod lock;
#[cfg(feature = "mapping")]
pub mod mapping;
pub mod observe;
pub mod pins;
mod queues;
mod ranges;
mod states;
mod steps;
#[cfg(feature = "testing")]
#[allow(unsafe_code)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod transfer;

/// The states of a device, and the ids of the programs loaded on it.
pub mod lifecycle {
    pub use crate::states::{DeviceState, ProgramId};
}

/// Where the core keeps its records: in place with fixed capacity, or on the global allocator.
pub mod storage {
    #[cfg(any(test, feature = "alloc"))]
    pub use crate::lists::Growable;
    pub use crate::lists::{Compact, Fixed, Full, Storage};
}

pub use error::{Error, Result};
pub use ranges::Span;
