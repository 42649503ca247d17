use crate::{launch, on_device};
use outboard_core::driver::Arguments;
use outboard_core::executor::Shell;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_faults::HostBuffer;

#[test]
fn threads_that_map_one_range_at_once_lose_no_update() {
    for marked in [false, true] {
        let host = HostBuffer::new(4096, 0);
        let (before, span) = (host.to_vec(), host.span(0, 4096));
        on_device(|rig, _| {
            let (executor, add) = (rig.executor(), launch(rig, c"add", &[]));
            let work = || {
                let mut plan = Plan::new();
                plan.push(Item::data(span.start(), span, MapFlags::TO | MapFlags::FROM)).unwrap();
                for _ in 0..1001 {
                    let mut region =
                        unsafe { executor.begin_region(&mut plan, || marked) }.unwrap();
                    std::thread::yield_now();
                    let words = [plan.items()[0].device_base(), 4096, 1];
                    let launch = add.with_arguments(Arguments::Words(&words));
                    unsafe { executor.run_region(&mut region, &plan, &launch) }.unwrap();
                    executor.end_region(region, &mut plan).unwrap();
                }
            };
            std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
            assert_eq!(rig.ledger().table.counts(), (0, 0, 0));
        });
        assert!(
            host.iter().zip(before).all(|(now, was)| *now == was.wrapping_add((4004 % 256) as u8))
        );
    }
}
