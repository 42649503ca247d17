//! The interface for Outboard's own crates. **It is unstable**, and may change in any release.
//!
//! This file lists all of it. The internal methods of public types are `pub(crate)`, and the traits
//! below forward to them so that our other crates can call them. Import the traits with
//! `use outboard_core::internal::prelude::*`. Each method is documented where it is defined.
//!
//! Three hidden items in the public interface refer to these types: `Happening::Step`,
//! `Shell::hooks`, and the two list types of `Storage`.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "see the definitions")]

pub use crate::executor::deferred::WatchedQueues;
pub use crate::executor::hooks::{Help, Hooks};
pub use crate::executor::ordered::UploadRing;
pub use crate::executor::transfer::Order;
#[cfg(feature = "alloc")]
pub use crate::heap::guards::{Guarded, MOST_WITH_GUARD_PAGES, Side};
pub use crate::lists::List;
pub use crate::queues::{Queues, Ticket};
pub use crate::states::{DeviceStep, Programs};
pub use crate::steps::{Attempt, Clue, Step, Work};
#[cfg(all(feature = "alloc", feature = "mapping"))]
pub use crate::{executor::unwaited::Passed, mapping::unwaited::Unwaited};

pub mod launch {
    pub use crate::launch::*;
}

#[cfg(feature = "alloc")]
pub mod region {
    pub use crate::transfer::region::*;
}

pub mod prelude {
    #[cfg(all(feature = "alloc", feature = "programs"))]
    pub use super::HostedProgramOperations as _;
    #[cfg(feature = "programs")]
    pub use super::ProgramOperations as _;
    pub use super::{
        DeviceStateInternals as _, LeaseInternals as _, LedgerInternals as _, Operations as _,
        StridedInternals as _,
    };
    #[cfg(feature = "alloc")]
    pub use super::{GuardedHeap as _, HostedOperations as _};
    #[cfg(all(feature = "alloc", feature = "mapping"))]
    pub use super::{HostedPlan as _, UnwaitedOperations as _};
    #[cfg(feature = "mapping")]
    pub use super::{PlanInternals as _, TableInternals as _, TableOperations as _};
}

use crate::driver::*;
use crate::events::Events;
#[cfg(feature = "alloc")]
use crate::events::Loan;
use crate::executor::*;
use crate::heap::*;
use crate::lists::Storage;
#[cfg(feature = "mapping")]
use crate::mapping::*;
use crate::pins::Pins;
use crate::queues::Lease;
use crate::states::*;
use crate::transfer::Strided;
use crate::{Result, Span};
#[cfg(all(feature = "alloc", feature = "mapping"))]
use alloc::boxed::Box;
use core::ffi::CStr;
use core::fmt;

/// Declares a trait whose methods call the type's private methods of the same names.
macro_rules! methods {
    ($name:ident[$($generics:tt)*][$($parameter:ident: $bound:path)?] for $type:ty {
        $($([$unsafety:tt])? fn $method:ident($this:ident: $receiver:ty $(, $argument:ident: $kind:ty)*) $(-> $returned:ty)?;)*
    }) => {
        pub trait $name<$($parameter: $bound)?>: Sized {
            $($($unsafety)? fn $method($this: $receiver $(, $argument: $kind)*) $(-> $returned)?;)*
        }

        #[allow(unsafe_op_in_unsafe_fn, reason = "each passes on its caller's promise")]
        #[deny(unconditional_recursion)]
        impl<$($generics)*> $name<$($parameter)?> for $type {$(
            #[inline(always)]
            $($unsafety)? fn $method($this: $receiver $(, $argument: $kind)*) $(-> $returned)? {
                Self::$method($this $(, $argument)*)
            }
        )*}
    };
}

methods! {
    Operations[H: Shell][] for Executor<'_, H> {
        // executor/deferred.rs
        [unsafe] fn free_exposed(self: &Self, address: u64, kind: MemoryKind) -> Result<()>;
        [unsafe] fn free_fenced(self: &Self, address: u64, kind: MemoryKind) -> Result<bool>;
        fn set_shared(self: &Self, is_shared: bool);
        fn watch(self: &Self, lease: &mut Lease);
        fn reuse(self: &Self, lease: &mut Lease, request: &Request) -> Option<Allocation>;
        fn is_too_far_ahead(self: &Self, lease: &Lease, pool: Pool) -> bool;
        fn process_frees(self: &Self, queues: WatchedQueues) -> Result<()>;
        fn finish_device(self: &Self, spare_captures: bool) -> Result<()>;
        fn finish_fenced(self: &Self) -> Result<()>;
        // executor/device.rs
        fn is_in_use(self: &Self) -> bool;
        fn set_limit(self: &Self, limit: Limit, bytes: u64) -> Result<()>;
        // executor/marks.rs
        [unsafe] fn wait_beside(self: &Self, queue: Queue, ticket: Option<Ticket>) -> Result<()>;
        // executor/memory.rs
        fn scratch(self: &Self, lease: &mut Lease, size: u64) -> Result<(u64, bool)>;
        // executor/ordered.rs
        fn default_queue(self: &Self) -> Result<Queue>;
        fn create_ordered_queue(self: &Self) -> Result<Queue>;
        [unsafe] fn destroy_ordered_queue(self: &Self, queue: Queue) -> Result<()>;
        fn attach_thread(self: &Self);
        fn join_ordered(self: &Self, lease: &mut Lease) -> Result<()>;
        [unsafe] fn release_ring(self: &Self, ring: UploadRing) -> Result<()>;
        // executor/pools.rs
        fn locate(self: &Self, address: u64) -> Option<Option<Found>>;
        fn expect_scratch(self: &Self, bytes: u64);
        fn available_memory(self: &Self) -> Result<u64>;
        // executor/queues.rs
        fn drain(self: &Self, lease: &mut Lease) -> Result<()>;
        [unsafe] fn settle(self: &Self, queue: Queue, flush: bool) -> Result<()>;
        // executor/transfer.rs
        [unsafe] fn transfer(self: &Self, direction: Direction, to: u64, from: u64, shape: &Strided, order: Order<'_>) -> Result<()>;
    }
}

#[cfg(feature = "alloc")]
methods! {
    HostedOperations[H: Shell][] for Executor<'_, H> {
        // executor/for_kernels.rs
        fn allocate_for_kernel(self: &Self, size: u64) -> Option<u64>;
        [unsafe] fn free_for_kernel(self: &Self, address: u64) -> Result<()>;
        // executor/for_tools.rs
        [unsafe] fn stamp(self: &Self, queue: Queue) -> Option<Loan>;
        [unsafe] fn has_reached(self: &Self, stamp: Event) -> bool;
        [unsafe] fn time_between(self: &Self, start: Event, end: Event) -> Option<u64>;
        fn foreign_allocation(self: &Self, address: u64) -> Option<Span>;
        fn is_on_host(self: &Self, address: u64) -> bool;
        [unsafe] fn peek(self: &Self, lease: &Lease, to: &mut [u8], from: u64, is_on_host: bool) -> DriverResult<()>;
        // executor/guards.rs
        [unsafe] fn copy_unchecked(self: &Self, pool: Pool, direction: Direction, pieces: impl Iterator<Item = (Span, u64)>) -> Result<()>;
        [unsafe] fn fill_guarded(self: &Self, guarded: Guarded, pattern: [u8; 4]) -> Result<()>;
        [unsafe] fn release_quarantined(self: &Self, guarded: Guarded) -> Result<()>;
        // executor/sharing.rs
        fn needs_idle_trim(self: &Self) -> bool;
        fn trim_idle(self: &Self) -> Result<()>;
        // executor/streams.rs
        [unsafe] fn identify(self: &Self, queue: Queue) -> Result<ForeignQueue>;
        fn allocate_on_stream(self: &Self, stream: u64, request: &Request) -> Result<Allocation>;
        [unsafe] fn free_on_stream(self: &Self, stream: u64, address: u64) -> Result<()>;
        fn pack_for_streams(self: &Self, cache_cap: Option<u64>);
    }
}

#[cfg(all(feature = "alloc", feature = "mapping"))]
methods! {
    UnwaitedOperations[H: Shell][H: Shell] for Executor<'_, H> {
        // executor/unwaited.rs
        fn finish_unwaited(self: &Self, unwaited: Box<Unwaited>) -> Result<()>;
        fn pass_on(self: &Self, region: Region, plan: &mut Plan<H::Storage>) -> (Passed, Box<Unwaited>);
        [unsafe] fn end_passed(self: &Self, passed: Passed, plan: &mut Plan<H::Storage>) -> Result<()>;
        [unsafe] fn write_word(self: &Self, lease: &mut Lease, address: u64, value: u32) -> Result<()>;
        [unsafe] fn gives_foreign_pointer(self: &Self, plan: &Plan<H::Storage>, literals: &mut dyn Iterator<Item = u64>) -> bool;
    }
}

#[cfg(all(feature = "alloc", feature = "mapping"))]
methods! {
    HostedPlan[S: Storage][] for Plan<S> {
        // mapping/unwaited.rs
        fn follow(self: &mut Self, earlier: Box<Unwaited>);
        fn take_unwaited(self: &mut Self) -> Option<Box<Unwaited>>;
        fn can_pass_on(self: &Self) -> bool;
        fn has_unmapped(self: &Self) -> bool;
    }
}

methods! {
    LedgerInternals[S: Storage][S: Storage] for Ledger<S> {
        fn pins(self: &Self) -> &Pins<S>;
        fn queues(self: &Self) -> &Queues<S>;
        fn events(self: &Self, timed: bool) -> &Events<S>;
    }
}

#[cfg(feature = "alloc")]
methods! {
    GuardedHeap[S: Storage][] for Heap<S> {
        fn guard_with(self: &mut Self, width: u16);
        fn guard_with_pages(self: &mut Self, side: Option<Side>);
        fn has_guard_pages(self: &Self) -> bool;
        fn guarded(self: &Self, address: u64) -> Option<Guarded>;
        fn take_quarantined(self: &mut Self) -> Option<Guarded>;
        fn release_quarantined(self: &mut Self, guarded: Guarded) -> core::result::Result<(), Refusal>;
    }
}

#[cfg(feature = "programs")]
methods! {
    ProgramOperations[H: Shell][] for Executor<'_, H> {
        [unsafe] fn link(self: &Self, objects: &[&[u8]], optimisation: Option<u8>, log: &mut dyn fmt::Write, linked: &mut dyn FnMut(&[u8])) -> Result<()>;
        fn name_kernel(self: &Self, kernel: Kernel, name: &CStr);
        [unsafe] fn fullest_block(self: &Self, kernel: &Kernel, shared_bytes: u32) -> Result<Option<u32>>;
    }
}

#[cfg(all(feature = "alloc", feature = "programs"))]
methods! {
    HostedProgramOperations[H: Shell][] for Executor<'_, H> {
        // executor/graphs.rs
        [unsafe] fn create_graph(self: &Self, commands: &[Command<'_>]) -> Result<Option<Graph>>;
        [unsafe] fn launch_graph(self: &Self, lease: &mut Lease, graph: Graph, kernels: &[Kernel]) -> Result<()>;
        [unsafe] fn destroy_graph(self: &Self, graph: Graph) -> Result<()>;
        // executor/programs.rs
        [unsafe] fn parameters(self: &Self, kernel: &Kernel) -> Option<alloc::vec::Vec<core::ops::Range<u32>>>;
    }
}

#[cfg(feature = "mapping")]
methods! {
    TableOperations[H: Shell][] for Executor<'_, H> {
        fn address_in_kernels(self: &Self, host: u64) -> Option<u64>;
    }
}

#[cfg(feature = "mapping")]
methods! {
    TableInternals[S: Storage][] for Table<S> {
        fn attachment_in(self: &Self, host: Span) -> Option<Span>;
    }
}

#[cfg(feature = "mapping")]
methods! {
    PlanInternals[S: Storage][] for Plan<S> {
        fn used_device(self: &Self) -> bool;
    }
}

methods! {
    LeaseInternals[][] for Lease {
        fn start_next(self: &mut Self);
        fn ticket(self: &mut Self) -> Ticket;
    }
}

methods! {
    DeviceStateInternals[][] for DeviceState {
        fn step(self: &mut Self, step: DeviceStep) -> bool;
    }
}

methods! {
    StridedInternals[][] for Strided {
        fn dense_source(self: &Self) -> Self;
        fn dense_destination(self: &Self) -> Self;
        fn halves(self: &Self) -> (Self, Self, u64, u64);
    }
}
