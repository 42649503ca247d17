//! Everything that Outboard does to the process that it is a guest in.
//!
//! Only this crate starts a thread, sets a signal handler, registers a handler for exit or fork, or
//! keeps a file descriptor open. It lies below the drivers because they need threads too.
//!
//! | To | Use |
//! |---|---|
//! | Know whether the process is running, exiting or a forked child | [`state`] |
//! | Start a thread, or wait for one politely | [`threads`] |
//! | Keep a helper thread quick on a busy host | [`scheduling`] |
//! | Protect a call from cancellation and from a small stack | [`calls`] |
//! | Run code at load or at exit | [`on_load!`], [`exit`] |
//! | Report before a signal ends the process | [`faults`], [`last_report`] |
//! | Ask about loaded files and the stack | [`files`] |
//! | Ask what lies at an address | [`memory_map`] |
//! | Try something in a copy of the process | `sandbox`, with the feature of that name |
//! | Know what the program is able to do | [`program`] |
//! | Find a function without the loader's lock | [`exports`] |
//! | See or replace the calls that one file makes | [`imports`] |
//! | Give the dynamic loader an image that is in memory | [`MemoryFile`] |
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

pub mod allocator;
pub mod calls;
pub mod cores;
pub mod exit;
pub mod exports;
pub mod faults;
pub mod files;
pub mod forwarding;
pub mod imports;
pub mod last_report;
mod memory_file;
pub mod memory_map;
pub mod postponed_exit;
pub mod program;
#[cfg(feature = "sandbox")]
pub mod sandbox;
pub mod scheduling;
mod signals;
pub mod state;
pub mod thread_locals;
pub mod threads;

pub use memory_file::MemoryFile;

/// Calls a function when the library or program that holds this is loaded.
#[macro_export]
macro_rules! on_load {
    ($name:ident, $function:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static $name: extern "C" fn() = {
            extern "C" fn run() {
                $function;
            }
            run
        };
    };
}

// rustix looks up a function with `dlsym` at its first use of the clock. That takes the
// dynamic loader's lock, which is safe now, but not under one of our locks or in a signal handler.
on_load!(LOOK_UP, _ = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic));
