//! [`Queue::map`]: a region in which host slices have copies on the device, as with OpenMP's `map`.

use crate::arguments::for_tuples;
use crate::block::{Block, Ownership, Piece};
use crate::entry::{begin_call, check_process, check_thread};
use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::stream::{Stream, WaitOnDrop};
use crate::view::{View, ViewMut};
use bytemuck::Pod;
use outboard_core::driver::MemoryKind;
use outboard_core::executor::Region;
use outboard_core::mapping::{Item, MapFlags};
use outboard_core::{Error as Core, Span};
use outboard_engine::Plan;

/// A slice that a [region](Queue::map) only writes. It is not uploaded, and starts as zeros.
#[derive(Debug)]
pub struct Output<'a, T>(pub &'a mut [T]);

/// One slice to map, and which ways to copy it.
pub struct Listed {
    host: Span,
    flags: MapFlags,
}

/// The device addresses of the listed slices, in the order of the list.
pub struct Copies<'a> {
    block: &'a Block,
    addresses: core::slice::Iter<'a, u64>,
}

impl<'a> Copies<'a> {
    fn next<T: Pod>(&mut self, len: usize) -> View<'a, T> {
        View::new(self.block, *self.addresses.next().expect("each slice was listed"), len)
    }
}

pub trait Sealed {
    fn list(&mut self, listed: &mut Vec<Listed>);
}

/// What a [region](Queue::map) maps, and what its work gets in place of that.
///
/// | Given | Copied | The work gets |
/// |---|---|---|
/// | `&` of a slice, array or `Vec` | to the device | a [`View`] |
/// | `&mut` of one | there and back | a [`ViewMut`] |
/// | an [`Output`] | back | a [`ViewMut`] |
/// | a tuple of up to 16 of these, or a `Vec` of them | | a tuple or a `Vec` |
pub trait Mappable: Sealed {
    /// What the work gets.
    type Views<'a>;

    #[doc(hidden)]
    fn views<'a>(&self, copies: &mut Copies<'a>) -> Self::Views<'a>;
}

fn listed(piece: Piece<'_>, flags: MapFlags) -> Listed {
    let host = Span::new(piece.address, piece.bytes).expect("a slice does not wrap");
    Listed { host, flags }
}

macro_rules! read {
    ($([$($generics:tt)*] $slice:ty;)*) => {$(
        impl<T: Pod, $($generics)*> Sealed for $slice {
            fn list(&mut self, all: &mut Vec<Listed>) {
                all.push(listed(Piece::of_host(&self[..]), MapFlags::TO));
            }
        }

        impl<T: Pod, $($generics)*> Mappable for $slice {
            type Views<'a> = View<'a, T>;

            fn views<'a>(&self, copies: &mut Copies<'a>) -> View<'a, T> {
                copies.next(self.len())
            }
        }
    )*};
}

macro_rules! written {
    ($([$($generics:tt)*] $slice:ty $(, $field:tt)? => $flags:expr;)*) => {$(
        impl<T: Pod, $($generics)*> Sealed for $slice {
            fn list(&mut self, all: &mut Vec<Listed>) {
                all.push(listed(Piece::of_host(&raw mut self$(.$field)?[..]), $flags));
            }
        }

        impl<T: Pod, $($generics)*> Mappable for $slice {
            type Views<'a> = ViewMut<'a, T>;

            fn views<'a>(&self, copies: &mut Copies<'a>) -> ViewMut<'a, T> {
                ViewMut(copies.next(self$(.$field)?.len()))
            }
        }
    )*};
}

read! {
    [] &[T];
    [const N: usize] &[T; N];
    [] &Vec<T>;
}

written! {
    [] &mut [T] => MapFlags::TO | MapFlags::FROM;
    [const N: usize] &mut [T; N] => MapFlags::TO | MapFlags::FROM;
    [] &mut Vec<T> => MapFlags::TO | MapFlags::FROM;
    [] Output<'_, T>, 0 => MapFlags::FROM;
}

impl<M: Mappable> Sealed for Vec<M> {
    fn list(&mut self, all: &mut Vec<Listed>) {
        self.iter_mut().for_each(|member| member.list(all));
    }
}

impl<M: Mappable> Mappable for Vec<M> {
    type Views<'a> = Vec<M::Views<'a>>;

    fn views<'a>(&self, copies: &mut Copies<'a>) -> Self::Views<'a> {
        self.iter().map(|member| member.views(copies)).collect()
    }
}

macro_rules! tuple {
    () => {};
    ($($a:ident $_m:ident $index:tt)*) => {
        impl<$($a: Mappable),*> Sealed for ($($a,)*) {
            fn list(&mut self, all: &mut Vec<Listed>) {
                $(self.$index.list(all);)*
            }
        }

        impl<$($a: Mappable),*> Mappable for ($($a,)*) {
            type Views<'a> = ($($a::Views<'a>,)*);

            fn views<'a>(&self, copies: &mut Copies<'a>) -> Self::Views<'a> {
                ($(self.$index.views(copies),)*)
            }
        }
    };
}

for_tuples!(tuple);

/// A region of the core, which is abandoned if it is dropped before it has ended.
struct OpenRegion<'a> {
    stream: &'a Stream,
    plan: Plan,
    region: Option<Region>,
}

impl<'a> OpenRegion<'a> {
    /// Makes the copies, and returns their addresses.
    ///
    /// # Safety
    ///
    /// The slices stay borrowed, exclusively if they are copied back, until this is dropped.
    unsafe fn begin(stream: &'a Stream, slices: &[Listed]) -> Result<(Self, Vec<u64>)> {
        let (executor, mut plan) = (stream.executor(), Plan::new());
        for &Listed { host, flags } in slices.iter().filter(|slice| !slice.host.is_empty()) {
            // Shared slices may overlap each other, in this region or in another thread's, so each
            // gets a private copy that is not in the mapping table. A mutable slice does go in the
            // table, where no other region can find it, since nobody else can name that memory.
            let item = match flags.contains(MapFlags::FROM) {
                true => Item::data(host.start(), host, flags),
                false => Item::private(host.start(), host, true),
            };
            plan.push(item).map_err(Core::from)?;
        }
        // SAFETY: the caller's promise.
        let region = unsafe { executor.begin_region(&mut plan, || false) }?;
        let mut open = Self { stream, plan, region: None };
        let (lease, mut items) = (open.region.insert(region).lease(), open.plan.items().iter());
        let mut addresses = Vec::with_capacity(slices.len());
        for &Listed { host, flags } in slices {
            let item = if host.is_empty() { None } else { items.next() };
            let address = item.map_or(host.start(), Item::device_base);
            if !flags.contains(MapFlags::TO) {
                // SAFETY: the region holds this memory, and nobody else knows of it yet.
                unsafe { executor.queue_fill(lease, address, &[0], host.len()) }?;
            }
            addresses.push(address);
        }
        executor.wait(lease)?;
        Ok((open, addresses))
    }

    fn end(mut self) -> Result<()> {
        let end = |region| self.stream.executor().end_region(region, &mut self.plan);
        Ok(self.region.take().map_or(Ok(()), end)?)
    }
}

impl Drop for OpenRegion<'_> {
    fn drop(&mut self) {
        if let Some(region) = self.region.take().filter(|_| check_process().is_ok()) {
            // The core just returns the error that it is given, so any will do.
            self.stream.executor().abandon_region(region, &mut self.plan, Core::InUse);
        }
    }
}

impl Queue {
    /// Gives host slices copies on the device while `work` runs, as OpenMP's `map` does. Then it waits
    /// for the queue, and copies back those that are mutable. Small slices travel together, in one copy
    /// each way.
    ///
    /// The work gets [views](Mappable) that belong to this queue. If it fails or panics, or the queue
    /// fails, nothing is copied back.
    ///
    /// ```
    /// # use outboard::Output;
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let (input, mut state, mut output) = ([1, 2], vec![3, 4], [9; 3]);
    /// queue.map((&input, &mut state, Output(&mut output)), |(input, state, mut output)| {
    ///     queue.copy(output.slice_mut(..2)?, &state)?;
    ///     queue.copy(state, input)
    /// })?;
    /// assert_eq!((state, output), (vec![1, 2], [3, 4, 0]));
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn map<M: Mappable, R>(
        &self,
        slices: M,
        work: impl for<'a> FnOnce(M::Views<'a>) -> Result<R>,
    ) -> Result<R> {
        self.try_map(slices, work)
    }

    /// Like [`map`](Self::map), for work with an error type of your own. If it fails, the slices are
    /// left as they were.
    ///
    /// ```
    /// # use {outboard::Output, std::error::Error};
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let mut output = [9; 3];
    /// let failed = queue.try_map(Output(&mut output), |output| -> Result<(), Box<dyn Error>> {
    ///     Ok(queue.fill(output, "seven".parse::<i32>()?)?)
    /// });
    /// assert!(failed.is_err() && output == [9; 3]);
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn try_map<M: Mappable, R, E: From<Error>>(
        &self,
        mut slices: M,
        work: impl for<'a> FnOnce(M::Views<'a>) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        let entering = begin_call("Queue::map");
        check_thread()?;
        self.0.check()?;
        let mut listed = Vec::new();
        slices.list(&mut listed);
        // SAFETY: `slices` is a parameter, so it outlives the region.
        let (open, addresses) = unsafe { OpenRegion::begin(&self.0, &listed) }?;
        drop(entering);
        // In a panic this is dropped first, so the copies are freed only once the queue is idle.
        let wait_on_drop = WaitOnDrop(&self.0);
        let block = Block::new(&self.0, (0, 0), MemoryKind::Device, Ownership::Borrowed, 0);
        let views = slices.views(&mut Copies { block: &block, addresses: addresses.iter() });
        let value = wait_on_drop.finish(work(views))?;
        let _call = begin_call("Queue::map");
        Error::after(Ok(value), open.end())
    }
}
