//! The one test suite that every driver passes, written against [`Driver`] and its contract.
//!
//! Every check runs between an `open` and a `close` of its own. A check of something that the
//! driver does not announce is skipped, with the reason. Copies keep the device's DMA limits, and
//! sizes follow its memory.
//!
//! # Anywhere
//!
//! Without its default feature `std` the suite needs no operating system, allocator or
//! compare-and-swap, and it reports a failure without a panic. Give it a closed driver, a clock, and
//! at least 16 KiB of memory that the device's DMA can reach:
//!
//! ```
//! use outboard_driver_suite::Target;
//! # let driver = outboard_faults::Simulated::new(outboard_core::driver::Capabilities::empty());
//! # let start = std::time::Instant::now();
//! # let milliseconds = || start.elapsed().as_millis() as u32;
//!
//! let mut memory = [0; 16 << 10];
//! let summary = Target::new(&driver, &milliseconds).run(&mut memory, &mut |name, verdict| {
//!     println!("{name}: {verdict}");
//! });
//! assert_eq!(summary.failed, 0);
//! ```
//!
//! # As a test program
//!
//! With `std`, a hosted driver's `tests/suite.rs`, with `harness = false`, runs every check on every
//! device, those with threads included:
//!
//! ```no_run
//! use outboard_driver_suite::Suite;
//! # fn discover() -> Result<Vec<outboard_backend::Discovered>, String> { Ok(vec![]) }
//! # fn build() -> Vec<u8> { vec![] }
//!
//! fn main() -> std::process::ExitCode {
//!     Suite::new(discover).image("ptx", |_device| Ok(build())).packed_arguments().run()
//! }
//! ```
//!
//! # Images
//!
//! Each image holds these, with unmangled names. `first` is the thread's index in the whole grid
//! along x, and `stride` the grid's threads along x; a device that runs a kernel as one call has 0
//! and 1.
//!
//! ```c
//! uint32_t suite_counters[4] = {1, 2, 3, 4};
//!
//! void suite_scale(uint32_t *out, uint32_t factor, const uint32_t *in, uint64_t count) {
//!     for (uint64_t i = first; i < count; i += stride) out[i] = in[i] * factor + (uint32_t)i;
//! }
//!
//! // Launched with one thread.
//! void suite_bump(void) {
//!     for (int i = 0; i < 4; i++) suite_counters[i] += 1;
//! }
//!
//! // Any or every thread stores the blocks of the grid (x, y, z), then the threads of a block.
//! void suite_shape(uint32_t out[6]);
//! ```
//!
//! [`Driver`]: outboard_core::driver::Driver
#![no_std]

#[cfg(feature = "std")]
extern crate std;

mod arena;
mod checks;
mod gate;
#[cfg(feature = "std")]
mod hosted;
mod rig;
mod runner;
mod target;
mod verdict;

#[cfg(feature = "std")]
pub use hosted::{BuildImage, Suite};
pub use runner::Summary;
pub use target::{QueueFault, Target};
pub use verdict::{Fault, Verdict};
