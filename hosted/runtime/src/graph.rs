//! Capturing a sequence of work, and replaying it.
//!
//! A graph holds addresses, and neither owns nor borrows their memory. So the program can use its
//! buffers between replays. Each replay borrows them again, and is refused unless what it was given
//! covers all the memory that the graph uses.

use crate::arguments::{Access, Arguments, Borrower, Buffers, Payload};
use crate::block::{Block, Piece};
use crate::device::Device;
use crate::entry::{begin_call, check_thread, clean_up};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Kernel;
use crate::program::Loaded;
use crate::queue::Queue;
use crate::shape::Shape;
use crate::step::Step;
use crate::transfer::Transfer;
use crate::view::{View, ViewMut};
use bytemuck::Pod;
use core::fmt;
use outboard_core::driver::{self, Direction};
use outboard_core::internal::prelude::*;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A run of memory, and how it is used or borrowed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    /// Another allocation at the same address will not do: a driver's graph may refer to the first.
    allocation: u64,
    address: u64,
    bytes: u64,
    writes: bool,
}

impl Use {
    fn of(block: &Block, address: u64, bytes: u64, access: Access) -> Self {
        Self { allocation: block.identity(), address, bytes, writes: access == Access::Write }
    }

    fn covers(&self, needed: &Self) -> bool {
        self.address <= needed.address
            && needed.address + needed.bytes <= self.address + self.bytes
            && self.allocation == needed.allocation
            && self.writes >= needed.writes
    }
}

/// Collects the steps of a [`Graph`]. They are checked, and do not run.
pub struct Capture {
    device: Device,
    steps: Vec<Step>,
    uses: BTreeSet<Use>,
}

/// A sequence of launches, copies and fills that a queue can [replay](Queue::replay) with one call.
///
/// On CUDA it is a CUDA graph, which starts short kernels much sooner than separate launches do.
/// Elsewhere, and under Outboard's tools, a replay queues each step again.
///
/// ```
/// # let queue = outboard::Device::cpu()?.queue()?;
/// let (mut input, mut output) = (queue.alloc::<u8>(2)?, queue.alloc::<u8>(3)?);
/// let mut capture = queue.device().capture();
/// capture.fill(&mut output, 9)?;
/// capture.copy(output.slice_mut(1..)?, &input)?;
/// let graph = capture.finish()?;
/// for round in 0..3 {
///     queue.fill(&mut input, round)?;
///     queue.replay(&graph, (&input, &mut output))?;
///     assert_eq!(queue.download(&output)?, [9, round, round]);
/// }
/// # outboard::Result::Ok(())
/// ```
pub struct Graph {
    device: Device,
    steps: Vec<Step>,
    uses: Vec<Use>,
    native: Option<Arc<Native>>,
}

/// The driver's graph. A queue keeps it until its last replay has completed.
struct Native {
    device: Device,
    /// Locked while it is queued, since CUDA's graphs are not safe for threads.
    handle: Mutex<driver::Graph>,
    kernels: Vec<driver::Kernel>,
    programs: Vec<Arc<Loaded>>,
}

impl Drop for Native {
    fn drop(&mut self) {
        let (device, handle) = (self.device, *self.handle.get_mut());
        let programs = core::mem::take(&mut self.programs);
        clean_up("destroying a graph", move || {
            // SAFETY: the graph, and each queue that replayed it, has let go of this value.
            let destroyed = unsafe { device.0.executor().destroy_graph(handle) };
            drop(programs);
            destroyed
        });
    }
}

impl Device {
    /// Begins a [`Graph`] for this device's queues.
    pub fn capture(self) -> Capture {
        Capture { device: self, steps: Vec::new(), uses: BTreeSet::new() }
    }
}

impl Capture {
    /// Adds the steps that use this memory, or nothing if it is of another device.
    fn add(
        &mut self,
        memory: &[(Piece<'_>, Access)],
        steps: impl IntoIterator<Item = Step>,
    ) -> Result<()> {
        let mut uses = Vec::new();
        for &(Piece { block, address, bytes, .. }, access) in memory {
            let Some(block) = block else { continue };
            if block.stream.device != self.device {
                let (own, other) = (block.stream.device, self.device);
                let message = format_args!("the buffer is on {own:?}, and the graph on {other:?}");
                return Err(Error::new(ErrorKind::WrongDevice, message));
            }
            uses.extend((bytes != 0).then(|| Use::of(block, address, bytes, access)));
        }
        self.uses.extend(uses);
        self.steps.extend(steps);
        Ok(())
    }

    /// Adds a launch. Arguments that are values are copied now, so pass in a buffer what is to change
    /// from one replay to the next.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`], at every replay, with whatever the memory holds then.
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        shape: Shape,
        arguments: impl Arguments,
    ) -> Result<()> {
        arguments.pass_all(|passed| {
            kernel.rehearse(self.device, shape, passed)?;
            let memory = passed.iter().filter_map(|one| {
                let Payload::Elements { block, address, len } = one.payload else { return None };
                let bytes = (len * one.ty.size) as u64;
                Some((Piece { block, address, bytes, len }, one.ty.access))
            });
            self.add(&memory.collect::<Vec<_>>(), [Step::launch(kernel, shape, passed)])
        })
    }

    /// Adds a copy between buffers or views of equal length. The host's end is a
    /// [`Pinned`](crate::Pinned) buffer. A copy between two of those is
    /// [`Unsupported`](ErrorKind::Unsupported), since the device does not make it.
    pub fn copy<'a, 'b, T: Pod>(
        &mut self,
        to: impl Into<ViewMut<'a, T>>,
        from: impl Into<View<'b, T>>,
    ) -> Result<()> {
        let (to, from) = (to.into().0.piece(), from.into().piece());
        Transfer::whole(to, from)?;
        let direction = match (to.place().device, from.place().device) {
            (Some(_), Some(_)) => Direction::OnDevice,
            (Some(_), None) => Direction::ToDevice,
            (None, Some(_)) => Direction::ToHost,
            (None, None) => {
                let message = "a graph cannot copy between two pinned buffers";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let step = Step::Copy { direction, to: to.address, from: from.address, len: to.bytes };
        self.add(&[(to, Access::Write), (from, Access::Read)], (to.bytes != 0).then_some(step))
    }

    /// Adds a fill of a buffer or view with `value`.
    pub fn fill<'a, T: Pod>(&mut self, target: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        let piece = target.into().0.piece();
        let steps = || Step::fill(piece.address, bytemuck::bytes_of(&value), piece.bytes);
        self.add(&[(piece, Access::Write)], (piece.bytes != 0).then(steps).unwrap_or_default())
    }

    /// Prepares the graph.
    pub fn finish(self) -> Result<Graph> {
        check_thread()?;
        let Self { device, steps, uses } = self;
        let mut rooms: Vec<_> = steps.iter().map(|_| None).collect();
        let commands: Option<Vec<_>> =
            steps.iter().zip(&mut rooms).map(|(step, room)| step.command(room)).collect();
        // SAFETY: each step was checked as it was added, and `Native` keeps the programs loaded.
        let create = |commands: Vec<_>| unsafe { device.0.executor().create_graph(&commands) };
        let native = commands.map_or(Ok(None), create)?.map(|handle| {
            let loaded = steps.iter().filter_map(|step| match step {
                Step::Launch { kernel, .. } => kernel.loaded(),
                _ => None,
            });
            let (kernels, programs) = loaded.map(|(kernel, it)| (kernel, Arc::clone(it))).unzip();
            Arc::new(Native { device, handle: Mutex::new(handle), kernels, programs })
        });
        Ok(Graph { device, steps, uses: uses.into_iter().collect(), native })
    }
}

impl Graph {
    /// Whether the driver has prepared it, so that a replay is one call of the driver.
    pub fn is_native(&self) -> bool {
        self.native.is_some()
    }

    /// Refuses a replay unless `given`, which is sorted by address, covers all that the graph uses.
    fn check_covered(&self, given: &[(Use, &Block)]) -> Result<()> {
        let is_covered = |needed: &&Use| {
            // Searched backwards, since it is nearly always the last that starts early enough.
            let before = &given[..given.partition_point(|it| it.0.address <= needed.address)];
            before.iter().rev().any(|it| it.0.covers(needed))
        };
        let Some(Use { address, bytes, writes, .. }) = self.uses.iter().find(|it| !is_covered(it))
        else {
            return Ok(());
        };
        let (verb, borrow) = if *writes { ("writes", "`&mut`") } else { ("reads", "`&`") };
        Err(Error::invalid(format_args!(
            "the graph {verb} {bytes} bytes at {address:#x}, and the replay was not given them; pass \
             {borrow} of the buffer that was captured"
        )))
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Capture({} steps on {:?})", self.steps.len(), self.device)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} steps on {:?})", self.steps.len(), self.device)
    }
}

impl Queue {
    /// Queues the steps of a [`Graph`] of its device.
    ///
    /// `buffers` are those that were captured, in any order, and mutable where the graph writes. They
    /// must belong to this queue. If one is missing, this fails with
    /// [`InvalidInput`](ErrorKind::InvalidInput) and nothing runs. They and the graph are free to be
    /// used or dropped as soon as this returns.
    #[track_caller]
    pub fn replay(&self, graph: &Graph, buffers: impl Buffers) -> Result<()> {
        let (_call, stream) = (begin_call("Queue::replay"), &*self.0);
        if graph.device != stream.device {
            let (own, other) = (graph.device, stream.device);
            let message = format_args!("the graph is on {own:?}, and the queue on {other:?}");
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        let mut given = Vec::new();
        buffers.lend(&mut Borrower(&mut |Piece { block, address, bytes, .. }, access| {
            given.extend(block.map(|block| (Use::of(block, address, bytes, access), block)));
        }));
        given.iter().try_for_each(|(_, block)| block.check_on(stream))?;
        given.sort_unstable_by_key(|it| it.0.address);
        graph.check_covered(&given)?;

        let mut submission = stream.submit()?;
        given.iter().try_for_each(|(_, block)| block.record_use(&mut submission))?;
        // SAFETY: all memory that the graph uses is borrowed as it is used, and its blocks know of this
        // submission. Any bytes are valid elements. Whoever captured a launch vouched for it.
        unsafe {
            if let Some(native) = &graph.native {
                submission.keep(native);
                let (handle, lease) = (native.handle.lock(), &mut submission.lease);
                stream.executor().launch_graph(lease, *handle, &native.kernels)?;
            } else {
                graph.steps.iter().try_for_each(|step| step.submit(stream, &mut submission))?;
            }
        }
        stream.start(submission)
    }
}
