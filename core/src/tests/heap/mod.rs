//! The heap's state machine, and the cases that pin down choices which the machine leaves open.

mod capacity;
mod cases;
#[cfg(feature = "alloc")]
mod guards;
mod model;
mod reuse;
#[cfg(feature = "alloc")]
mod sharing;
mod state_machine;
#[cfg(feature = "alloc")]
mod streams;

use crate::heap::{Pool, Request};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn device(size: u64) -> Request {
    Request::new(Pool::Device, size)
}
