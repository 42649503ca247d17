//! The tools `check`, `profile` and `record`, the ranges for NVTX, and the code that they share.
//!
//! A tool observes devices through the core's one hook, so the tools cost one branch when none is
//! on. A tool uses a device's executor, and never its driver.
//!
//! # For a front end
//!
//! Call [`install`] before looking for devices. The tools are then notified of all that each
//! executor does. The front end adds which call of the program asked for it, by holding a [`Scope`]
//! for the length of each entry point:
//!
//! ```text
//! let _call = tools::call("acc_malloc", Site::caller);                    // by the return address
//! let _call = tools::call("olMemcpy", || Site::of([file, line], || ..));  // by text that it was given
//! let _call = tools::call("Queue::copy", || Site::of_rust(location));     // by `#[track_caller]`
//! ```
//!
//! The closure runs only while a tool is on. Inside another scope, the outer one stands. Copies that
//! the program did not ask for go inside [`housekeeping`](outboard_engine::observers::housekeeping).
//!
//! # For a tool
//!
//! Implement `Tool` in a folder here, turn it on by a setting, and list it in `monitor.rs`.
//!
//! | For | Use |
//! |---|---|
//! | Who asked | [`current`] and [`site()`]. A [`Site`] is one word, and finds its line when printed. |
//! | Names | `names::kernel` for a launch, `names::variable` for a label |
//! | Memory before and after a kernel | On `Submitting` or `Submitted`, `Executor::settle` the queue, then copy. |
//! | Time on the device | [`Stamps`] around the work, and an [`Anchor`] to place it on the clock of [`now`] |
//! | The device | Its executor. Observers are not notified of what a tool does inside its own methods. |
//! | Results | `delivery::deliver` to the command, and an [`AtomicFile`] at [`own_path`] |
//! | The terminal | [`Paint`] and [`Progress`] |
//!
//! Looking up a site or a name takes the dynamic loader's lock, so do it before taking a lock of
//! the tool's. A thread in a library's constructor holds the loader's lock and may want the tool's,
//! so the other order can deadlock.
//!
//! The command's module `supervised` runs a program with a tool on, and collects what was
//! delivered.
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

mod calls;
pub mod check;
mod debug_info;
mod delivery;
mod kernel_choice;
mod monitor;
mod names;
mod nvtx;
mod output;
pub mod profile;
pub mod record;
mod site;
mod stamps;
mod symbols;
mod terminal;
mod tool;

pub use calls::{Scope, current, site};
pub use delivery::{LOST, OUR_FAILURE, RESULT, UNFINISHED, process_of};
pub use kernel_choice::why_no_launch;
pub use monitor::{
    are_wanted, call, construct, hand_out, install, is_on, resume, wants_constructs,
};
pub use names::{Variable, clang_fields, part_label, read_label};
pub use output::{AtomicFile, destination, own_path, rank};
pub use site::Site;
pub use stamps::{Anchor, Stamps, now};
pub use symbols::{Source, demangle, region};
pub use terminal::{Paint, Progress, Tint, counted, duration, size};
pub use tool::Call;
