//! Every operation of the core.
#![no_std]
#![no_main]

use outboard_core::internal::launch::{tuner::Tuner, unhinted};
use outboard_core::driver::{DeviceInfo};
use outboard_core::executor::{Ledger, Region};
use outboard_core::heap::{Heap, Pool};
use outboard_core::mapping::{Plan, Table};
use outboard_core::transfer::{Strided};
use outboard_core::{Result, launch};
use outboard_link_check::{Opaque, Records};

unsafe fn begin_region(executor: Opaque, plan: &mut Plan<Records>, shared: bool) -> Result<Region> {
    // SAFETY: never called.
    unsafe { executor.begin_region(plan, || shared) }
}

fn peaks(heap: &Heap<Records>, pool: Pool) -> Option<(Option<u32>, u64)> {
    heap.buckets(pool).map(|(size, bucket)| (size, bucket.peak)).max()
}

fn open_shapes(device: &DeviceInfo, most: u32, wish: [u32; 3], blocks: u32) -> Result<[u32; 3]> {
    let (teams, warps) = unhinted::teams(device, most, (wish[0], wish[1]), |_| Ok(blocks))?;
    unhinted::gangs(device, most, [teams, warps, wish[2]], |_| Ok(blocks))
}

outboard_link_check::keep![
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
    Opaque::scratch,
    Opaque::trim,
    Opaque::pin,
    Opaque::unpin,
    Opaque::is_accessible,
    Opaque::lease,
    Opaque::adopt,
    Opaque::poll,
    Opaque::wait,
    Opaque::release,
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
    Opaque::download_behind,
    Opaque::reuse,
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
    Opaque::default_queue,
    Opaque::create_ordered_queue,
    Opaque::destroy_ordered_queue,
    Opaque::attach_thread,
    Opaque::copy_in_order,
    Opaque::post,
    Opaque::release_ring,
    Opaque::link,
    Opaque::load,
    Opaque::unload,
    Opaque::kernel,
    Opaque::global,
    Opaque::launch,
    Opaque::open,
    Opaque::shut_down,
    Opaque::reach_peer,
    Plan::<Records>::push,
    Plan::<Records>::attach,
    Table::<Records>::associate,
    Table::<Records>::dissociate,
    Table::<Records>::translate,
    Table::<Records>::mapping_from,
    Strided::of_box,
    Strided::repeat,
    launch::shape,
    open_shapes,
    Tuner::choose,
    Tuner::report,
];
