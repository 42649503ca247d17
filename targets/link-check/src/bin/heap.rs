//! The heap alone.
#![no_std]
#![no_main]

use outboard_core::heap::Heap;
use outboard_core::lock::CriticalSectionMutex;
use outboard_link_check::{Records, state};

static HEAP: CriticalSectionMutex<Heap<Records>> = state(Heap::new());

outboard_link_check::keep![
    &raw const HEAP,
    Heap::<Records>::configure,
    Heap::<Records>::allocate,
    Heap::<Records>::block_for,
    Heap::<Records>::allocate_in,
    Heap::<Records>::free,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    Heap::<Records>::take_surplus,
    Heap::<Records>::take_cached,
];
