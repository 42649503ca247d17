//! Device memory, copies and kernel launches for GPUs, from safe Rust. A CPU device runs the same
//! program where there is no GPU, with a Rust function as its kernel.
//!
//! ```
#![doc = include_str!("../examples/vector_add.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Find devices, and tune or trim their heaps | [`Device`] |
//! | Let several work together, or pin a slice | [`Context`] |
//! | Allocate, copy, fill, launch, or call the host | [`Queue`] |
//! | Hold memory, and name parts of it | [`Buffer`], [`View`], [`ViewMut`] |
//! | Copy slices asynchronously, or map them | [`Queue::scope`], [`Queue::map`] |
//! | Wait, await, time, or order two queues | [`Event`] |
//! | Use a buffer on several queues | [`Queue::acquire`], [`Buffer::split_off`], [`ReadOnly`] |
//! | Compile or load code, and reach its kernels and variables | [`Program`], [`Kernel`] |
//! | Capture a sequence of work, and replay it | [`Graph`] |
//! | Work with cuBLAS and other libraries | [`Queue::raw`], [`Buffer::raw`], [`Context::queue_from_raw`], [`Buffer::from_raw`] |
//! | Bring your own hardware | [`Device::register`], [`driver`] |
//!
//! # Misuse
//!
//! Loading code, launching it and taking in a raw handle are `unsafe`. Any other misuse is harmless,
//! returns an [`Error`], or does not compile, and none of that relies on a destructor being run.
//!
//! A buffer can be dropped or forgotten while its queue is using it. On another queue or device it is
//! refused with [`ErrorKind::WrongQueue`] or [`ErrorKind::WrongDevice`]. Host memory cannot be touched
//! while a copy has it:
//!
//! ```compile_fail,E0502
//! # let queue = outboard::Device::cpu()?.queue()?;
//! let (mut host, mut buffer) = (vec![0u8; 100], queue.alloc(100)?);
//! queue.scope(|scope| {
//!     scope.copy(&mut buffer, &host)?;
//!     host[0] = 1; // error: `host` is borrowed until the scope has waited
//!     Ok(())
//! })?;
//! # outboard::Result::Ok(())
//! ```
//!
//! # Threads, forks and logs
//!
//! Devices, contexts, queues, buffers, events, programs, kernels and graphs are `Send` and `Sync`. In a child
//! that was forked after a device was first used, calls fail with [`ErrorKind::Forked`] and destructors
//! leave the device alone. Messages go to the [`log`] crate.

// `SPEC.md` says why this interface is sound. Two private types carry most of that. A `Stream` is a
// leased queue that numbers its submissions. A `Block` is memory that belongs to one stream, and
// knows the last submission that used it. `Queue` and `Buffer` wrap those two.
//
// Each module imports only from those before it in this list:
//
//     error, entry, timeout, backup, device, context, recorded_event, stream, block, view, queue,
//     buffer, sharing, transfer, copy, scope, arguments, map, shape, host_kernel, program, kernel,
//     step, graph, wake, event
//
// So a method that returns a later type is in that type's module: `Queue::alloc` is in `buffer`.
mod arguments;
mod backup;
mod block;
mod buffer;
mod context;
mod copy;
mod device;
mod entry;
mod error;
mod event;
mod graph;
mod host_kernel;
mod kernel;
mod map;
mod program;
mod queue;
mod recorded_event;
mod scope;
mod shape;
mod sharing;
mod step;
mod stream;
mod timeout;
mod transfer;
mod view;
mod wake;

pub use arguments::{Argument, Arguments, Buffers};
pub use buffer::{Buffer, HostVisible, Memory, OnDevice, Pinned, Shared};
pub use context::Context;
pub use copy::{Source, Target};
pub use device::{Device, HeapSettings};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use graph::{Capture, Graph};
pub use host_kernel::{KernelFn, Thread};
pub use kernel::Kernel;
pub use map::{Mappable, Output};
pub use program::Program;
pub use queue::{Queue, Side};
pub use scope::Scope;
pub use shape::Shape;
pub use sharing::ReadOnly;
pub use transfer::Corner;
pub use view::{View, ViewMut};

#[doc(no_inline)]
pub use bytemuck::{Pod, Zeroable};
pub use outboard_core::driver::{self, Advice, DeviceInfo, MemoryKind};
pub use outboard_core::heap::PoolStats as HeapStats;
