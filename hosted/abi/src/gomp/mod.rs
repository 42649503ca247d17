//! The interface of GCC's `libgomp-plugin-nvptx`, as libgomp 12 to 16 call it.
//!
//! libgomp keeps the mapping table itself, and asks its plugin only for memory, copies and
//! launches.
//!
//! libgomp holds its lock on the device during every call except launches, waits and a few
//! routines, and its exit handler takes the same lock. So only those may end the program with `exit`.
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `releases` | What differs between the releases of libgomp |
//! | `places`, `libgomp`, `profiling` | The functions of libgomp that we call, and OpenACC's profiling events |
//! | `stacks`, `argument_blocks`, `team_memory`, `indirect` | Device memory that GCC's kernels need |
//! | `leaf_kernels` | A shorter start for OpenMP kernels that call no function |
//! | `turns`, `stream`, `stream_list` | A CUDA stream with its resources, and the list of a device's streams |
//! | `device_wait`, `queued_uploads`, `gpu`, `async_queue` | An open GPU with its copies and waits, and an OpenACC queue on it |
//! | `region`, `rectangle` | The call of the program that a copy belongs to, if that is known |
//! | `reverse`, `kernel`, `constructors`, `image` | Reverse offload, kernels, and the loaded images that own them |
//! | `devices` | The table of devices, and opening and closing them |
//! | `wrappers` | Wrappers around libgomp's own functions, which tell us of the program's calls |
//! | `early`, `entry` | The early start, and the exported functions |

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "it serves the wrappers"))]

mod argument_blocks;
mod async_queue;
mod constructors;
mod device_wait;
mod devices;
mod early;
mod entry;
mod gpu;
mod image;
mod indirect;
mod kernel;
mod leaf_kernels;
mod libgomp;
mod places;
mod profiling;
mod queued_uploads;
mod rectangle;
mod region;
mod releases;
mod reverse;
mod stacks;
mod stream;
mod stream_list;
mod team_memory;
mod turns;
#[cfg(target_arch = "x86_64")]
mod wrappers;

use crate::boundary::{Result, or_report};
use core::fmt;

/// Runs `body`, and prints its failure if it has one. On `false`, libgomp ends the program or
/// returns an error to it.
#[inline]
fn succeeds(what: &str, body: impl FnOnce() -> Result<()>) -> bool {
    or_report(what, false, || body().map(|()| true))
}

/// Ends the program as libgomp does: with status 1, and through the exit handlers, which write out
/// what Fortran has buffered.
#[cold]
fn stop(message: fmt::Arguments<'_>) -> ! {
    outboard_engine::say(format_args!("error: {message}"));
    std::process::exit(1)
}
