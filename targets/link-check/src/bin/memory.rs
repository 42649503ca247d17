//! The heap, pins, queues and events, with the executor that drives them.
#![no_std]
#![no_main]

use outboard_core::executor::Ledger;
use outboard_core::heap::Heap;
use outboard_link_check::{Records, Subject};

outboard_link_check::keep![
    Ledger::<Records>::configure_for,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    Subject::allocate,
    Subject::free,
    Subject::free_after,
    Subject::trim,
    Subject::pin,
    Subject::unpin,
    Subject::lease,
    Subject::poll,
    Subject::wait,
    Subject::release,
    Subject::take_event,
    Subject::give_event,
    Subject::shut_down,
];
