//! What every front end stands on: the core, joined to this process's threads, locks and settings.
//!
//! | To | Use |
//! |---|---|
//! | Find devices, or add a vendor | [`discovery`], [`backends`] |
//! | Allocate, map, copy and launch | [`Device::executor`], and [`place`] for copies between devices |
//! | Have several devices work together | [`contexts`] |
//! | Share a queue between threads | [`stream`] |
//! | Turn an image into a loaded program | [`loader`] |
//! | Read a setting, or tell the user something | [`settings`](mod@settings), [`report`] |
//! | Watch what devices do | [`observers`], [`Monitor`] |
//! | Take a lock | [`lock`] |
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

pub mod backends;
pub mod contexts;
mod copy_threads;
mod device;
pub mod discovery;
mod failure;
pub mod folders;
pub mod gate;
pub mod gcc_releases;
mod host_copy;
mod idle_trim;
mod image;
pub mod llvm_releases;
pub mod loader;
pub mod lock;
pub mod observers;
pub mod place;
pub mod raw;
pub mod report;
pub mod settings;
pub mod stream;

pub use copy_threads::{fan_out, size as copy_threads};
pub use device::{
    Claim, Device, Executor, Monitor, Plan, RecentLaunches, Trail, as_callback, fatal, in_callback,
    take_leave,
};
pub use failure::{Failure, Result};
pub use image::{Image, ImageError};
pub use report::say;
pub use settings::settings;
