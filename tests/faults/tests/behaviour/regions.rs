use crate::{launch, on_device};
use outboard_core::Span;
use outboard_core::executor::{Region, Shell};
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::storage::Growable;
use outboard_faults::{HostBuffer, Rig, Simulated};

const BOTH: MapFlags = MapFlags::TO.union(MapFlags::FROM);

fn plan(items: impl IntoIterator<Item = (Span, MapFlags)>) -> Plan<Growable> {
    let mut plan = Plan::new();
    for (span, flags) in items {
        plan.push(Item::data(span.start(), span, flags)).unwrap();
    }
    plan
}

/// Starts a region whose kernel adds 1 to the first `len` bytes of each item.
fn start(rig: &Rig<'_>, plan: &mut Plan<Growable>, len: u64) -> Region {
    let mut region = unsafe { rig.executor().begin_region(plan, || true) }.unwrap();
    let words: Vec<_> = plan.items().iter().flat_map(|it| [it.device_base(), len, 1]).collect();
    unsafe { rig.executor().run_region(&mut region, plan, &launch(rig, c"add", &words)) }.unwrap();
    region
}

#[test]
fn every_result_comes_back_whether_or_not_one_batch_holds_them() {
    // The last two have more entries than are kept out of the tree, and results too large to stage.
    let cases = [(2, 64, 64), (8, 64, 4000), (8, 64, 9000), (100, 24, 40), (2, 200_000, 200_000)];
    for staging_bytes in [16 << 10, 64 << 10, 2 << 20] {
        for (count, result, input) in cases {
            let device = Simulated::new(Simulated::EVERYTHING);
            let mut rig = Rig::new(&device);
            rig.tuning.staging_bytes = staging_bytes;
            let pair = result + input;
            let host = HostBuffer::new((count * pair) as usize, 1);
            let mut wanted = host.to_vec();
            let mut plan = plan((0..count).map(|nth| nth * pair).flat_map(|at| {
                let bytes = &mut wanted[at as usize..][..result as usize];
                bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
                [(host.span(at, result), BOTH), (host.span(at + result, input), MapFlags::TO)]
            }));
            let region = start(&rig, &mut plan, result);
            rig.executor().end_region(region, &mut plan).unwrap();
            assert!(*host == wanted, "{count} of {result}, {input} apart, in {staging_bytes}");
            assert_eq!(rig.ledger().table.counts(), (0, 0, 0));
            rig.shut_down().unwrap();
        }
    }
}

#[test]
fn a_region_keeps_the_memory_of_a_mapping_that_is_deleted_under_it() {
    on_device(|rig, _| {
        let (executor, host) = (rig.executor(), HostBuffer::new(64, 1));
        let only = |flags| plan([(host.span(0, 64), flags)]);
        unsafe { executor.enter(&mut only(MapFlags::TO)) }.unwrap();
        let mut plan = only(BOTH);
        let region = start(rig, &mut plan, 64);
        unsafe { executor.exit(&mut only(MapFlags::DELETE)) }.unwrap();
        assert_eq!(rig.ledger().table.counts(), (0, 1, 0));
        executor.end_region(region, &mut plan).unwrap();
        assert_eq!(rig.ledger().table.counts(), (0, 0, 0));
    });
}

#[test]
fn overlapping_items_keep_the_alignment_of_each_in_either_order() {
    on_device(|rig, _| {
        let host = HostBuffer::new(4096, 1);
        let aligned = Item::data(host.at(0), host.span(100, 100), BOTH);
        let odd = Item::data(host.at(151), host.span(151, 100), BOTH);
        for items in [[aligned, odd], [odd, aligned]] {
            let mut plan = Plan::new();
            items.into_iter().for_each(|item| _ = plan.push(item).unwrap());
            unsafe { rig.executor().enter(&mut plan) }.unwrap();
            assert_eq!(rig.ledger().table.translate(host.at(100)).unwrap() % 4096, 100);
            unsafe { rig.executor().exit(&mut plan) }.unwrap();
        }
    });
}
