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
//! What these pages do not show serves Outboard's own front ends and tools, and may change in any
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

#[doc(hidden)]
pub mod deferred;
#[allow(unsafe_code)]
pub mod driver;
mod error;
pub mod events;
#[allow(unsafe_code)]
pub mod executor;
pub mod heap;
#[doc(hidden)]
pub mod launch;
pub mod lifecycle;
pub mod mapping;
pub mod observe;
#[doc(hidden)]
pub mod pins;
mod ranges;
pub mod storage;
pub mod transfer;

pub use error::{Error, Result};
pub use ranges::Span;
