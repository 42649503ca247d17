//! The heap, pins, queues and events, with the executor that drives them.
#![no_std]
#![no_main]

use outboard_core::executor::Ledger;
use outboard_core::heap::Heap;
use outboard_core::lock::CriticalSectionMutex;
use outboard_link_check::{Plain, Records, state};

static LEDGER: CriticalSectionMutex<Ledger<Records>> = state(Ledger::new());

outboard_link_check::keep![
    &raw const LEDGER,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    Plain::allocate,
    Plain::free,
    Plain::free_after,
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
