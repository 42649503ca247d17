//! The core of Outboard.
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod driver;
