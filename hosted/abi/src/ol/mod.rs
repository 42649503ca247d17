//! The interface of LLVM 22's liboffload, `OffloadAPI.h`.
//!
//! Only `entry` and `ffi` know that version's signatures and numbers. Later versions change them.

mod call;
mod devices;
mod entry;
mod error;
mod events;
mod ffi;
mod handles;
mod info;
mod launch;
mod live_queues;
mod memory;
mod programs;
mod queues;
mod session;
mod transfers;
