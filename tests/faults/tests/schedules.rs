//! Model-checks the map, free and retire protocols. Shuttle picks which thread runs at every taking
//! of the ledger's lock and before every driver call, and reports a schedule that deadlocks or fails.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each test owns the memory that it names")]

use outboard_core::driver::{Arguments, Direction, Driver, Kernel, Launch, MemoryKind};
use outboard_core::executor::{Executor, Ledger, Shell, Tuning};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::storage::Growable;
use outboard_core::{Error, Result, Span};
use outboard_faults::{HostBuffer, Simulated};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::Mutex;
use shuttle::{Config, Runner, thread};
use std::ops::DerefMut;
use std::time::Duration;

const BOTH: MapFlags = MapFlags::TO.union(MapFlags::FROM);
const LEN: u64 = 64;

struct World {
    device: Simulated,
    tuning: Tuning,
    ledger: Mutex<Ledger<Growable>>,
}

// SAFETY: the world owns its ledger behind a mutex.
unsafe impl Shell for World {
    type Storage = Growable;

    fn driver(&self) -> &dyn Driver {
        thread::sleep(Duration::ZERO);
        &self.device
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Growable>> {
        self.ledger.lock().unwrap()
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn relax(&self, _: u32) {
        thread::yield_now();
    }
}

impl World {
    fn executor(&self) -> Executor<'_, Self> {
        Executor::new(self)
    }

    fn kernel(&self, name: &std::ffi::CStr) -> Kernel {
        let program = unsafe { self.executor().load(b"image", &mut String::new()) }.unwrap();
        self.executor().kernel(program, name).unwrap().unwrap()
    }

    /// A region that maps the ranges both ways, and gives the kernel each with the amount 1.
    fn region(&self, kernel: Kernel, ranges: &[Span], marked: bool) -> Result<()> {
        let (executor, mut plan) = (self.executor(), plan(ranges, BOTH));
        let mut region = unsafe { executor.begin_region(&mut plan, || marked) }?;
        let words: Vec<_> = plan.items().iter().flat_map(|i| [i.device_base(), LEN, 1]).collect();
        unsafe { executor.run_region(&mut region, &plan, &launch(kernel, &words)) }.unwrap();
        executor.end_region(region, &mut plan)
    }
}

fn launch(kernel: Kernel, words: &[u64]) -> Launch<'_> {
    let arguments = Arguments::Words(words);
    Launch::single(kernel, arguments)
}

fn plan(ranges: &[Span], flags: MapFlags) -> Plan<Growable> {
    let mut plan = Plan::new();
    for &range in ranges {
        plan.push(Item::data(range.start(), range, flags)).unwrap();
    }
    plan
}

fn together(threads: &[&(dyn Fn() + Sync)]) {
    thread::scope(|scope| threads.iter().for_each(|work| _ = scope.spawn(work)));
}

/// Runs `scenario` on three ranges under many schedules. Each must have gained as much as it returns,
/// and nothing may be left on the device.
fn explore(scenario: fn(&World, [Span; 3]) -> [u8; 3]) {
    let once = move || {
        let mut tuning = Tuning::DEFAULT;
        tuning.staging_bytes = 4096;
        let (device, mut ledger) = (Simulated::new(Simulated::EVERYTHING), Ledger::new());
        ledger.configure_for(device.info());
        let world = World { device, tuning, ledger: Mutex::new(ledger) };
        let host = HostBuffer::new(4096, 1);
        let before = host.to_vec();
        let gains = scenario(&world, [0, 1, 2].map(|nth| host.span(nth * LEN, LEN)));
        let gain = |at: usize| gains.get(at / LEN as usize).copied().unwrap_or(0);
        assert!((0..4096).all(|at| host[at] == before[at].wrapping_add(gain(at))), "a wrong byte");
        assert_eq!(world.ledger().table.counts(), (0, 0, 0));
        assert_eq!((world.ledger().queues().counts().1, world.device.pending()), (0, 0));
        unsafe { world.executor().shut_down() }.unwrap();
    };
    let schedules = std::env::var("SCHEDULES").map_or(2000, |count| count.parse().unwrap());
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone()).run(once);
    Runner::new(PctScheduler::new_from_seed(1, 4, schedules), config).run(once);
}

#[test]
fn regions_on_overlapping_sets_of_ranges_lose_no_update() {
    explore(|world, [a, b, c]| {
        let add = world.kernel(c"add");
        together(&[
            &|| world.region(add, &[a, b], false).unwrap(),
            &|| world.region(add, &[c, b], true).unwrap(),
            &|| (0..2).for_each(|_| world.region(add, &[c, a], false).unwrap()),
        ]);
        [3, 2, 3]
    });
}

#[test]
fn a_data_scope_and_regions_hand_an_entry_over() {
    explore(|world, [a, b, c]| {
        let (add, executor) = (world.kernel(c"add"), world.executor());
        together(&[
            &|| unsafe {
                executor.enter(&mut plan(&[a, b, c], MapFlags::TO)).unwrap();
                world.region(add, &[c], false).unwrap();
                executor.exit(&mut plan(&[b], MapFlags::FROM)).unwrap();
                executor.exit(&mut plan(&[a, c], MapFlags::FROM)).unwrap();
            },
            &|| (0..2).for_each(|_| world.region(add, &[b], true).unwrap()),
            &|| world.region(add, &[a, b], false).unwrap(),
        ]);
        [1, 3, 1]
    });
}

#[test]
fn a_failed_region_frees_those_who_wait_for_it() {
    explore(|world, [a, b, c]| {
        let (add, fail) = (world.kernel(c"add"), world.kernel(c"fail"));
        together(&[
            &|| assert!(world.region(fail, &[a, c], false).is_err()),
            &|| assert!(world.region(fail, &[a, c], true).is_err()),
            &|| world.region(add, &[b], false).unwrap(),
        ]);
        [0, 1, 0]
    });
}

#[test]
fn memory_freed_on_a_queue_is_not_reused_before_the_queue_has_passed() {
    explore(|world, [a, b, _]| {
        let (add, executor) = (world.kernel(c"add"), world.executor());
        // Two of the larger size do not fit, so one thread must finish the other's deferred free.
        let size = [LEN, Simulated::MEMORY * 5 / 8][thread_rng().gen_range(0..2)];
        let allocate = || loop {
            match executor.allocate(&Request::new(Pool::Device, size)) {
                Err(Error::OutOfMemory { .. }) => thread::yield_now(),
                other => break other.unwrap().address(),
            }
        };
        let add_one = |range: Span| unsafe {
            let device = allocate();
            let mut lease = executor.lease().unwrap();
            let host = range.start();
            executor.queue_copy(&mut lease, Direction::ToDevice, device, host, LEN).unwrap();
            executor.launch(&mut lease, &launch(add, &[device, LEN, 1])).unwrap();
            executor.queue_copy(&mut lease, Direction::ToHost, host, device, LEN).unwrap();
            executor.free_after(&mut lease, device, MemoryKind::Device).unwrap();
            executor.release(lease).unwrap();
        };
        together(&[&|| (0..2).for_each(|_| add_one(a)), &|| add_one(b), &|| {
            executor.trim().unwrap()
        }]);
        [2, 1, 0]
    });
}

#[test]
fn of_two_frees_of_one_address_exactly_one_succeeds() {
    explore(|world, _| {
        let executor = world.executor();
        let address = executor.allocate(&Request::new(Pool::Device, LEN)).unwrap().address();
        let freed = Mutex::new(0);
        let count = |outcome: Result<()>| *freed.lock().unwrap() += u32::from(outcome.is_ok());
        together(&[&|| count(unsafe { executor.free(address, MemoryKind::Device) }), &|| {
            count(executor.with_queue(|lease| unsafe {
                executor.free_after(lease, address, MemoryKind::Device)
            }))
        }]);
        assert_eq!(
            (*freed.lock().unwrap(), world.ledger().heap.find(address).is_some()),
            (1, false)
        );
        [0; 3]
    });
}
