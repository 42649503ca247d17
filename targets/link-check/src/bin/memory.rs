//! The heap, pins, queues and events, with the executor that drives them.
#![no_std]
#![no_main]

use outboard_core::executor::Ledger;
use outboard_core::heap::Heap;
use outboard_core::lock::CriticalSectionMutex;
use outboard_link_check::{Plain, Records, state};

static LEDGER: CriticalSectionMutex<Ledger<Records>> = state(Ledger::new());

#[cfg(feature = "deferred-frees")]
const FREE_AFTER: *const () = Plain::free_after as _;
#[cfg(not(feature = "deferred-frees"))]
const FREE_AFTER: *const () = core::ptr::null();

outboard_link_check::keep![
    &raw const LEDGER,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    Plain::allocate,
    Plain::free,
    FREE_AFTER,
    Plain::trim,
    Plain::pin,
    Plain::unpin,
    Plain::lease,
    Plain::poll,
    Plain::wait,
    Plain::release,
    Plain::take_event,
    Plain::give_event,
    Plain::shut_down,
];
