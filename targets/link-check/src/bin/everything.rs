//! Every operation of the core.
#![no_std]
#![no_main]

use outboard_core::executor::{Ledger, Region};
use outboard_core::heap::{Heap, Pool};
use outboard_core::mapping::{Plan, Table};
use outboard_core::transfer::Strided;
use outboard_core::{Result, launch};
use outboard_link_check::{Records, Subject};

unsafe fn begin_region(subject: Subject, plan: &mut Plan<Records>, shared: bool) -> Result<Region> {
    // SAFETY: never called.
    unsafe { subject.begin_region(plan, || shared) }
}

fn peaks(heap: &Heap<Records>, pool: Pool) -> Option<(Option<u32>, u64)> {
    heap.buckets(pool).map(|(size, bucket)| (size, bucket.peak)).max()
}

outboard_link_check::keep![
    Ledger::<Records>::configure_for,
    Heap::<Records>::configure,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    peaks,
    Subject::allocate,
    Subject::allocate_advised,
    Subject::free,
    Subject::free_after,
    Subject::free_allocation,
    Subject::scratch,
    Subject::trim,
    Subject::pin,
    Subject::unpin,
    Subject::is_accessible,
    Subject::lease,
    Subject::adopt,
    Subject::poll,
    Subject::wait,
    Subject::release,
    Subject::take_event,
    Subject::give_event,
    Subject::copy,
    Subject::queue_copy,
    Subject::copy_strided,
    Subject::fill,
    Subject::prefetch,
    Subject::enter,
    Subject::exit,
    Subject::update,
    Subject::update_strided,
    begin_region,
    Subject::run_region,
    Subject::end_region,
    Subject::abandon_region,
    Subject::load,
    Subject::unload,
    Subject::kernel,
    Subject::global,
    Subject::launch,
    Subject::open,
    Subject::shut_down,
    Plan::<Records>::push,
    Table::<Records>::associate,
    Table::<Records>::dissociate,
    Table::<Records>::translate,
    Table::<Records>::mapping_from,
    Strided::of_box,
    Strided::repeat,
    launch::shape,
];
