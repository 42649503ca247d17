//! Every operation of the core.
#![no_std]
#![no_main]

use core::pin::pin;
use core::task::{Context, Poll};
use outboard_core::Result;
use outboard_core::driver::DeviceInfo;
use outboard_core::events::Lease;
use outboard_core::executor::{Ledger, Mark, Region};
use outboard_core::heap::{Heap, Pool};
use outboard_core::internal::launch::{self, tuner::Tuner, unhinted};
use outboard_core::internal::{Operations, ProgramOperations};
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::mapping::{Plan, Table};
use outboard_core::transfer::Strided;
use outboard_link_check::{Opaque, Records, state};

static LEDGER: CriticalSectionMutex<Ledger<Records>> = state(Ledger::new());
static PLAN: CriticalSectionMutex<Plan<Records>> = state(Plan::new());

unsafe fn begin_region(executor: Opaque, plan: &mut Plan<Records>, shared: bool) -> Result<Region> {
    // SAFETY: never called.
    unsafe { executor.begin_region(plan, || shared) }
}

fn poll_futures(
    executor: Opaque,
    lease: &mut Lease,
    mark: &Mark,
    context: &mut Context<'_>,
) -> [Poll<Result<()>>; 2] {
    let for_queue = pin!(executor.wait_async(lease)).poll(context);
    [for_queue, pin!(executor.wait_mark_async(mark)).poll(context)]
}

fn peaks(heap: &Heap<Records>, pool: Pool) -> Option<(Option<u32>, u64)> {
    heap.buckets(pool).map(|(size, bucket)| (size, bucket.peak)).max()
}

fn loop_shape(
    device: &DeviceInfo,
    kernel: &launch::Traits,
    request: &launch::LaunchRequest,
    blocks: u32,
) -> Result<(u32, u32)> {
    launch::shape(device, kernel, request, |_| Ok(blocks))
}

fn open_shapes(device: &DeviceInfo, most: u32, wish: [u32; 3], blocks: u32) -> Result<[u32; 3]> {
    let (teams, warps) = unhinted::teams(device, most, (wish[0], wish[1]), |_| Ok(blocks))?;
    unhinted::gangs(device, most, [teams, warps, wish[2]], |_| Ok(blocks))
}

outboard_link_check::keep![
    &raw const LEDGER,
    &raw const PLAN,
    Ledger::<Records>::configure_for,
    Heap::<Records>::configure,
    Heap::<Records>::find,
    Heap::<Records>::stats,
    peaks,
    Opaque::allocate,
    Opaque::allocate_advised,
    Opaque::free,
    Opaque::free_after,
    Opaque::free_allocation,
    Opaque::trim,
    Opaque::pin,
    Opaque::unpin,
    Opaque::is_accessible,
    Opaque::lease,
    Opaque::adopt,
    Opaque::poll,
    Opaque::wait,
    Opaque::wait_timeout,
    Opaque::wait_mark_timeout,
    poll_futures,
    Opaque::release,
    Opaque::holds,
    Opaque::holds_mark,
    Opaque::borrow_event,
    Opaque::return_event,
    Opaque::take_event,
    Opaque::give_event,
    Opaque::mark,
    Opaque::release_mark,
    Opaque::follow,
    Opaque::poll_mark,
    Opaque::wait_mark,
    Opaque::elapsed,
    Opaque::flush,
    Opaque::queue_transfer,
    Opaque::queue_fill,
    Opaque::queue_upload,
    Opaque::call_host,
    Opaque::occupancy,
    Opaque::copy,
    Opaque::queue_copy,
    Opaque::copy_strided,
    Opaque::fill,
    Opaque::prefetch,
    Opaque::enter,
    Opaque::exit,
    Opaque::update,
    Opaque::update_strided,
    begin_region,
    Opaque::run_region,
    Opaque::end_region,
    Opaque::abandon_region,
    Opaque::load,
    Opaque::unload,
    Opaque::kernel,
    Opaque::global,
    Opaque::launch,
    Opaque::open,
    Opaque::shut_down,
    Opaque::reset,
    Opaque::reach_peer,
    <Opaque as Operations>::transfer,
    <Opaque as Operations>::free_exposed,
    <Opaque as Operations>::free_fenced,
    <Opaque as Operations>::process_frees,
    <Opaque as Operations>::finish_device,
    <Opaque as Operations>::scratch,
    <Opaque as Operations>::reuse,
    <Opaque as Operations>::default_queue,
    <Opaque as Operations>::create_ordered_queue,
    <Opaque as Operations>::destroy_ordered_queue,
    <Opaque as Operations>::attach_thread,
    <Opaque as Operations>::release_ring,
    <Opaque as ProgramOperations>::link,
    Plan::<Records>::push,
    Plan::<Records>::attach,
    Table::<Records>::associate,
    Table::<Records>::dissociate,
    Table::<Records>::translate,
    Table::<Records>::mapping_from,
    Strided::of_box,
    Strided::repeat,
    loop_shape,
    open_shapes,
    Tuner::choose,
    Tuner::report,
];
