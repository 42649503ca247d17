//! What mappings cost: device memory, driver calls and room in the plan.

use crate::on_device;
use outboard_core::Span;
use outboard_core::executor::Shell;
use outboard_core::heap::Pool;
use outboard_core::mapping::{Item, MapFlags, Plan, Pointer};
use outboard_core::storage::{Fixed, Growable, Storage};
use outboard_core::transfer::Strided;
use outboard_faults::{HostBuffer, Rig, Simulated};

fn plan<S: Storage>(spans: impl IntoIterator<Item = Span>, flags: MapFlags) -> Box<Plan<S>> {
    let mut plan = Box::new(Plan::new());
    spans.into_iter().for_each(|it| _ = plan.push(Item::data(it.start(), it, flags)).unwrap());
    plan
}

fn in_use(rig: &Rig<'_>) -> u64 {
    rig.ledger().heap.stats(Pool::Device).in_use
}

#[test]
fn a_small_mapping_that_stays_holds_nothing_of_those_that_came_with_it() {
    const ROUNDS: u64 = 200;
    for (len, count) in [(12_000, 4), (1000, 40), (24, 100)] {
        on_device(|rig, _| {
            let (kept, brief) =
                (HostBuffer::new(64 * ROUNDS as usize, 1), HostBuffer::new(1 << 16, 2));
            let others = || (0..count).map(|nth| brief.span(8 + nth * len, len));
            for round in 0..ROUNDS {
                let mut all: Vec<_> = others().collect();
                all.insert((round % (count + 1)) as usize, kept.span(8 + 64 * round, 40));
                unsafe { rig.executor().enter(&mut plan(all, MapFlags::TO)) }.unwrap();
                unsafe { rig.executor().exit(&mut plan(others(), MapFlags::FROM)) }.unwrap();
            }
            rig.executor().trim().unwrap();
            assert!(in_use(rig) <= 512 * ROUNDS, "{} bytes beside {count} of {len}", in_use(rig));
        });
    }
}

#[test]
fn new_neighbours_travel_in_one_copy_and_spare_a_mapping_between_them() {
    on_device(|rig, device| {
        let host = HostBuffer::new(1 << 16, 1);
        let nth = |nth: u64| host.span(8 + 400 * nth, 300);
        let enter = |spans: &[u64]| {
            let before = rig.faults.count("copy");
            let mut plan = plan(spans.iter().copied().map(nth), MapFlags::TO);
            unsafe { rig.executor().enter(&mut plan) }.unwrap();
            rig.faults.count("copy") - before
        };
        assert_eq!(enter(&[0, 1, 2, 3, 4]), 1);
        unsafe { rig.executor().exit(&mut plan([0, 1, 3, 4].map(nth), MapFlags::DELETE)) }.unwrap();
        rig.executor().trim().unwrap();
        assert_eq!(enter(&[5, 6, 7, 8]), 2);
        for span in [2, 5, 6, 7, 8].map(nth) {
            let copy = device.peek(rig.executor().translate(span.start()).unwrap(), 300);
            assert!(copy == host[(span.start() - host.at(0)) as usize..][..300]);
        }
    });
}

#[test]
fn only_the_first_section_of_an_array_keeps_the_whole_alignment_of_its_base() {
    const SECTIONS: u64 = 500;
    let orders: [fn(u64) -> u64; 3] = [|n| n, |n| SECTIONS - 1 - n, |n| n * 119 % SECTIONS];
    for (order, pitch) in orders.into_iter().flat_map(|order| [(order, 48), (order, 4096)]) {
        on_device(|rig, _| {
            let host = HostBuffer::new(((SECTIONS + 1) * pitch) as usize, 1);
            for nth in 0..SECTIONS {
                let (mut plan, section) =
                    (Plan::<Growable>::new(), host.span((1 + order(nth)) * pitch, 32));
                plan.push(Item::data(host.at(0), section, MapFlags::TO)).unwrap();
                unsafe { rig.executor().enter(&mut plan) }.unwrap();
                assert_eq!(plan.items()[0].device_base() % if nth == 0 { 4096 } else { 64 }, 0);
            }
            assert!(in_use(rig) <= 8192 + 128 * SECTIONS, "{} bytes", in_use(rig));
        });
    }
}

/// The plan has room for 16 moves, so it would be refused if it prepared to go round each pointer.
#[test]
fn a_mapping_that_stays_costs_nothing_for_the_pointers_attached_in_it() {
    let device = Simulated::new(Simulated::EVERYTHING);
    let (rig, host) = (Rig::<Fixed<64, 16>>::new(&device), HostBuffer::new(4096, 1));
    let whole = |flags| plan([host.span(0, 4096)], flags);
    unsafe { rig.executor().enter(&mut whole(MapFlags::TO)) }.unwrap();
    for nth in 0..40 {
        let mut plan = plan([], MapFlags::TO);
        plan.attach(Pointer::new(host.span(16 * nth, 8), host.at(2048), host.at(2048), true))
            .unwrap();
        unsafe { rig.executor().enter(&mut plan) }.unwrap();
    }
    for flags in [MapFlags::FROM, MapFlags::FROM | MapFlags::HOLD] {
        unsafe { rig.executor().enter(&mut whole(flags)) }.unwrap();
        assert_eq!(unsafe { rig.executor().exit(&mut whole(flags)) }, Ok(()));
    }
    assert_eq!(rig.ledger().table.counts(), (1, 1, 40));
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn rows_that_are_partly_mapped_are_planned_a_bounded_number_at_a_time() {
    const ROWS: u64 = 20_000;
    on_device(|rig, device| {
        let host = HostBuffer::new(2 * ROWS as usize, 1);
        let mut shape = Strided::row(1);
        shape.repeat(ROWS, 2, 2).unwrap();
        let update = || {
            let (executor, mut plan) = (rig.executor(), Plan::new());
            unsafe { executor.update_strided(&mut plan, host.at(0), &shape, MapFlags::TO, 0) }
                .unwrap();
            plan.items().len()
        };
        assert_eq!(update(), 1, "nothing is mapped");
        let mapped = host.span(8000, 2 * ROWS - 8000);
        unsafe { rig.executor().enter(&mut plan([mapped], MapFlags::empty())) }.unwrap();
        let copy = rig.executor().translate(mapped.start()).unwrap();
        unsafe { rig.executor().fill(copy, &[7], mapped.len()) }.unwrap();
        assert!(update() <= 4096);
        let wanted = (8000..2 * ROWS as usize).map(|at| if at % 2 == 0 { host[at] } else { 7 });
        assert!(device.peek(copy, mapped.len()).into_iter().eq(wanted));
    });
}
