//! The core of Outboard: every decision of a GPU offload runtime, with no operating system.
//!
//! It needs no heap, thread or I/O, and has three layers.
//!
//! - A [`driver::Driver`] translates calls for one device and decides nothing.
//! - Structures such as the [`heap`] and the [`mapping`] table decide. They take `&mut self`, hold no
//!   lock, contain no `unsafe` and never call the driver. When one needs something slow it says so and
//!   changes nothing. Their records live in a [`storage::Storage`], fixed or growable.
//! - The [`executor`] acts on those decisions and alone calls the driver. It borrows a lock, and
//!   threads if there are any, from a [`executor::Shell`] that you supply.
//!
//! The hidden module `internal` serves Outboard's own front ends and tools, and may change in any
//! release. Only this crate implements the traits of [`storage`].
//!
//! # Features
//!
//! `alloc` adds growable storage. `log` or `defmt`, not both, turns logging on.
#![no_std]
#![deny(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

mod deferred;
#[allow(unsafe_code)]
pub mod driver;
mod error;
#[allow(unsafe_code)]
pub mod executor;
pub mod heap;
#[allow(unsafe_code)]
#[doc(hidden)]
pub mod internal;
mod launch;
mod lists;
pub mod mapping;
pub mod observe;
mod pins;
mod queues;
mod ranges;
mod states;
mod steps;
pub mod transfer;

/// The right to give work to a queue.
pub mod events {
    pub use crate::queues::Lease;
}

/// The states of a device, and the names of its programs.
pub mod lifecycle {
    pub use crate::states::{DeviceState, ProgramId};
}

/// Where the core keeps its records: in place with fixed capacity, or on the global allocator.
pub mod storage {
    #[cfg(feature = "alloc")]
    pub use crate::lists::Growable;
    pub use crate::lists::{Fixed, Full, Storage};
}

pub use error::{Error, Result};
pub use ranges::Span;
