//! The safe interface. The crate's root shows how it is used, and `SPEC.md` says why it is sound.
//!
//! A [`stream::Stream`] is a leased queue that numbers its submissions. A [`block::Block`] is memory
//! that belongs to one stream, and knows the last submission that used it. The public types wrap those two.

mod arguments;
mod block;
mod buffer;
mod context;
mod copy;
mod device;
mod error;
mod event;
mod host_kernel;
mod kernel;
mod map;
mod program;
mod queue;
mod stream;
mod view;
mod wake;

pub use arguments::{Argument, Arguments};
pub use buffer::{Buffer, HostVisible, Memory, OnDevice, Pinned, Shared};
pub use context::Context;
pub use copy::{Corner, Scope, Source, Target};
pub use device::{Device, HeapSettings};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use host_kernel::{KernelFn, Thread};
pub use kernel::{Kernel, Shape};
pub use map::{Mappable, Output};
pub use program::Program;
pub use queue::{Queue, Side};
pub use view::{View, ViewMut};

use core::panic::Location;
use outboard_process::threads::{self, Stack};
use outboard_tools::{self as tools, Site};

/// Tells the tools, if any is on, which line of the program this thread is serving.
#[inline]
#[track_caller]
fn serving(name: &'static str) -> tools::Scope {
    let location = Location::caller();
    tools::call(name, || Site::of_rust(location))
}

/// Fails in a child that was forked after its parent used a device.
#[inline]
fn check_process() -> Result<()> {
    outboard_process::state::check_fork().map_err(|why| Error::new(ErrorKind::Forked, why))
}

/// Fails where this thread must not call a driver.
#[inline]
fn check_thread() -> Result<()> {
    check_process()?;
    match outboard_engine::in_callback() {
        true => Err(Error::new(
            ErrorKind::InCallback,
            "a callback or a kernel cannot call a device or wait for one; hand that to another thread",
        )),
        false => Ok(()),
    }
}

/// Runs a destructor's driver calls: on a new thread if this one is in a callback, and never in a
/// forked child, whose parent owns the device.
fn clean_up(what: &'static str, work: impl FnOnce() -> outboard_core::Result<()> + Send + 'static) {
    let work = move || work().unwrap_or_else(|error| log::warn!("{what}: {error}"));
    if check_process().is_err() {
        core::mem::forget(work);
    } else if outboard_engine::in_callback() {
        // Wrapped, so that what it owns is leaked if no thread starts, and not dropped too soon.
        let work = core::mem::ManuallyDrop::new(work);
        let work = move || core::mem::ManuallyDrop::into_inner(work)();
        if let Err(error) = threads::spawn("drop", Stack::Program, work) {
            log::warn!("{what}: {error}");
        }
    } else {
        work();
    }
}
