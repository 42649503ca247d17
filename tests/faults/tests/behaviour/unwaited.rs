//! Constructs that run behind work which nobody has waited for.

use crate::launch;
use outboard_core::Result;
use outboard_core::driver::{Arguments, Failure, Launch};
use outboard_core::executor::{Region, Shell};
use outboard_core::internal::Unwaited;
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::storage::Growable;
use outboard_faults::{HostBuffer, Rig, Simulated};
use proptest::prelude::*;

/// The rig's staging buffer holds the first two many times, the third once, and not the last.
const SIZES: [u64; 4] = [8, 600, 5000, 40_000];
const TO: MapFlags = MapFlags::TO;
const FROM: MapFlags = MapFlags::FROM;

#[derive(Clone, Copy, Debug)]
enum Construct {
    Enter(MapFlags),
    Exit(MapFlags),
    Update(MapFlags),
    /// Its kernel adds 1 to every byte of the variable. It also has a private copy of another.
    Region(MapFlags, Option<usize>),
}

fn constructs() -> impl Strategy<Value = Vec<(Construct, usize)>> {
    let flags = |choices: &[MapFlags]| proptest::sample::select(choices.to_vec());
    let (variable, always) = (0..SIZES.len(), MapFlags::ALWAYS);
    let region = (flags(&[TO, TO | FROM, TO | always]), proptest::option::of(variable.clone()));
    let construct = prop_oneof![
        2 => flags(&[TO, TO | always]).prop_map(Construct::Enter),
        1 => flags(&[FROM, MapFlags::empty(), MapFlags::DELETE]).prop_map(Construct::Exit),
        2 => flags(&[TO, TO, FROM]).prop_map(Construct::Update),
        4 => region.prop_map(|(flags, private)| Construct::Region(flags, private)),
    ];
    proptest::collection::vec((construct, variable), 1..60)
}

fn start(rig: &Rig<'_>, add: &Launch<'_>, plan: &mut Plan<Growable>, len: u64) -> Result<Region> {
    let mut region = unsafe { rig.executor().begin_region(plan, || false) }?;
    let words = [plan.items()[0].device_base(), len, 1];
    match unsafe {
        rig.executor().run_region(&mut region, plan, &add.with_arguments(Arguments::Words(&words)))
    } {
        Ok(()) => Ok(region),
        Err(error) => Err(rig.executor().abandon_region(region, plan, error)),
    }
}

/// Runs the constructs, and returns the variable's bytes after each. The host then overwrites them.
fn run(
    rig: &Rig<'_>,
    add: &Launch<'_>,
    constructs: &[(Construct, usize)],
    defers: bool,
) -> Vec<Vec<u8>> {
    let mut host = SIZES.map(|size| HostBuffer::new(size as usize, size));
    let (executor, mut plan, mut seen) = (rig.executor(), Plan::new(), Vec::new());
    let mut unwaited = defers.then(Unwaited::deferring);
    let at_end =
        (0..SIZES.len()).map(|variable| (Construct::Exit(FROM | MapFlags::DELETE), variable));
    for (step, (construct, variable)) in constructs.iter().copied().chain(at_end).enumerate() {
        let span = |variable: usize| host[variable].span(0, SIZES[variable]);
        let (Construct::Enter(flags)
        | Construct::Exit(flags)
        | Construct::Update(flags)
        | Construct::Region(flags, _)) = construct;
        plan.clear();
        plan.push(Item::data(span(variable).start(), span(variable), flags)).unwrap();
        if let Construct::Region(_, Some(other)) = construct {
            plan.push(Item::private(span(other).start(), span(other), true)).unwrap();
        }
        unwaited.take().into_iter().for_each(|it| plan.follow(it));
        let outcome = match construct {
            Construct::Enter(_) => unsafe { executor.enter(&mut plan) },
            Construct::Exit(_) => unsafe { executor.exit(&mut plan) },
            Construct::Update(_) => unsafe { executor.update(&mut plan) },
            Construct::Region(..) => start(rig, add, &mut plan, SIZES[variable])
                .and_then(|it| executor.end_region(it, &mut plan)),
        };
        unwaited = plan.take_unwaited();
        seen.push(if outcome.is_ok() { host[variable].to_vec() } else { Vec::new() });
        host.iter_mut().for_each(|bytes| bytes.fill(step as u8));
    }
    let _ = unwaited.map(|it| executor.finish_unwaited(it));
    seen
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn deferring_waits_changes_no_byte_and_leaves_nothing(constructs in constructs()) {
        let [usual, deferred] = [false, true].map(|defers| {
            let device = Simulated::new(Simulated::EVERYTHING);
            let rig = Rig::new(&device);
            let seen = run(&rig, &launch(&rig, c"add", &[]), &constructs, defers);
            assert_eq!(rig.ledger().table.counts(), (0, 0, 0));
            rig.shut_down().unwrap();
            seen
        });
        prop_assert!(usual == deferred && usual.iter().all(|bytes| !bytes.is_empty()));
    }

    #[test]
    fn a_failed_call_among_deferred_constructs_leaks_nothing(constructs in constructs(), calls in 0..60u64) {
        let device = Simulated::new(Simulated::EVERYTHING);
        let rig = Rig::new(&device);
        let add = launch(&rig, c"add", &[]);
        rig.faults.fail_after(calls, Failure::Other);
        run(&rig, &add, &constructs, true);
        prop_assert!(!rig.executor().is_in_use());
        // The failure may come only now. Whether anything is left is checked either way.
        let _ = rig.shut_down();
    }
}

#[test]
fn a_row_of_regions_on_mapped_data_is_waited_for_once() {
    let waits = |defers| {
        let device = Simulated::new(Simulated::EVERYTHING);
        let rig = Rig::new(&device);
        let mut constructs = vec![(Construct::Enter(TO), 1)];
        constructs.extend([(Construct::Region(TO | FROM, Some(0)), 1); 50]);
        run(&rig, &launch(&rig, c"add", &[]), &constructs, defers);
        let waits = rig.faults.take_counts()["wait"];
        rig.shut_down().unwrap();
        waits
    };
    assert_eq!((waits(false), waits(true)), (52, 1));
}

#[test]
fn a_region_that_has_passed_its_queue_on_keeps_its_mapping_until_it_ends() {
    crate::on_device(|rig, _| {
        let (executor, add, host) =
            (rig.executor(), launch(rig, c"add", &[]), HostBuffer::new(8, 1));
        let before = host[0];
        let plan = |flags| {
            let mut plan = Plan::new();
            plan.push(Item::data(host.at(0), host.span(0, 8), flags)).unwrap();
            plan
        };
        unsafe { executor.enter(&mut plan(TO)) }.unwrap();
        let (mut first, mut second) = (plan(TO | FROM), plan(TO | FROM));
        first.follow(Box::default());
        let region = start(rig, &add, &mut first, 8).unwrap();
        assert!(first.can_pass_on());
        let (passed, work) = executor.pass_on(region, &mut first);
        second.follow(work);
        let mut region = start(rig, &add, &mut second, 8).unwrap();
        // Another thread lets go of the variable, so the last of the two regions must copy it back.
        unsafe { executor.exit(&mut plan(FROM)) }.unwrap();
        executor.wait(region.lease()).unwrap();
        unsafe { executor.end_passed(passed, &mut first) }.unwrap();
        assert_eq!(host[0], before);
        executor.end_region(region, &mut second).unwrap();
        assert_eq!((host[0], rig.ledger().table.counts()), (before.wrapping_add(2), (0, 0, 0)));
    });
}
