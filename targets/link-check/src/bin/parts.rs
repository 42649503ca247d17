//! The heap, the pin map and the event pool, with no executor.
#![no_std]
#![no_main]

use outboard_core::events::Events;
use outboard_core::heap::Heap;
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::pins::Pins;
use outboard_link_check::{Records, state};

static HEAP: CriticalSectionMutex<Heap<Records>> = state(Heap::new());
static PINS: CriticalSectionMutex<Pins<Records>> = state(Pins::new());
static EVENTS: CriticalSectionMutex<Events<Records>> = state(Events::new());

outboard_link_check::keep![
    &raw const HEAP,
    Heap::<Records>::configure_for,
    Heap::<Records>::configure,
    Heap::<Records>::allocate,
    Heap::<Records>::block_for,
    Heap::<Records>::allocate_in,
    Heap::<Records>::free,
    Heap::<Records>::retire,
    Heap::<Records>::reclaim,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    Heap::<Records>::take_surplus,
    Heap::<Records>::take_cached,
    Heap::<Records>::take_any,
    &raw const PINS,
    Pins::<Records>::acquire,
    Pins::<Records>::next_step,
    Pins::<Records>::locked,
    Pins::<Records>::release,
    Pins::<Records>::unlocked,
    Pins::<Records>::references,
    Pins::<Records>::take_any,
    &raw const EVENTS,
    Events::<Records>::add,
    Events::<Records>::take,
    Events::<Records>::give_back,
    Events::<Records>::loan_of,
    Events::<Records>::take_any,
];
