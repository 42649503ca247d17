//! Freed memory is neither handed out nor given to the driver while work can touch it, and is not
//! held for ever. The simulated device runs work as late as it can, and panics if used memory goes.

use crate::{allocate, launch};
use outboard_core::Error;
use outboard_core::driver::{Capabilities, Driver, MemoryKind::Device, Queue};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use outboard_faults::{Rig, Simulated};
use proptest::prelude::*;

const MEMORY: u64 = Simulated::MEMORY;
const KEEP: u64 = MEMORY / 16;
const QUEUES: usize = 2;

/// How the device can be waited for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fence {
    /// Only we give it work, so a fence is a wait for each watched queue.
    OwnQueues,
    Blocking,
    Event,
}

fn on_device(fence: Fence, test: impl FnOnce(&Rig<'_>, &Simulated, Queue)) {
    let device = Simulated::new(match fence {
        Fence::OwnQueues => Simulated::EVERYTHING,
        Fence::Blocking => Simulated::EVERYTHING | Capabilities::FOREIGN_WORK,
        Fence::Event => Simulated::EVERYTHING | Capabilities::FOREIGN_WORK | Capabilities::FENCE,
    });
    let mut rig = Rig::new(&device);
    (rig.tuning.spare_captures, rig.tuning.cache_keep) = (false, Some(KEEP));
    rig.executor().open().unwrap();
    let foreign = device.create_queue().unwrap();
    test(&rig, &device, foreign);
    unsafe { device.wait(foreign).and_then(|()| device.destroy_queue(foreign)) }.unwrap();
    assert_eq!(rig.shut_down(), Ok(()));
}

/// Frees memory that another library has just been given.
fn free_under(rig: &Rig<'_>, device: &Simulated, foreign: Queue, at: u64) {
    unsafe { device.fill(foreign, at, &[1], 1) }.unwrap();
    unsafe { rig.executor().free_exposed(at, Device) }.unwrap();
}

/// Who has work on a buffer when it is freed.
#[derive(Clone, Copy, Debug)]
enum Users {
    OneQueue(usize),
    AllQueues,
    AnotherLibrary,
}

#[derive(Clone, Debug)]
enum Step {
    Allocate(u64),
    /// For a queue, which may get memory that its own earlier work still uses.
    AllocateOn(usize, u64),
    Free(prop::sample::Index, Users),
    Poll(usize),
    Wait(usize),
    IdleTrim,
    Trim,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let size = || prop::sample::select(vec![100, 9 << 10, 64 << 10, MEMORY / 8, MEMORY / 3]);
    let users = prop_oneof![
        (0..QUEUES).prop_map(Users::OneQueue),
        Just(Users::AllQueues),
        Just(Users::AnotherLibrary)
    ];
    let step = prop_oneof![
        6 => size().prop_map(Step::Allocate),
        2 => (0..QUEUES, size()).prop_map(|(queue, size)| Step::AllocateOn(queue, size)),
        8 => (any::<prop::sample::Index>(), users).prop_map(|(it, users)| Step::Free(it, users)),
        2 => (0..QUEUES).prop_map(Step::Poll),
        1 => (0..QUEUES).prop_map(Step::Wait),
        2 => Just(Step::IdleTrim),
        1 => Just(Step::Trim),
    ];
    prop::collection::vec(step, 1..120)
}

fn take_steps(rig: &Rig<'_>, device: &Simulated, foreign: Option<Queue>, steps: Vec<Step>) {
    let executor = rig.executor();
    let mut leases = [(); QUEUES].map(|()| executor.lease().unwrap());
    leases.iter_mut().for_each(|lease| executor.watch(lease));
    let touch = |lease: &mut _, at| unsafe {
        executor.launch(lease, &launch(rig, c"add", &[at, 1, 1])).unwrap();
    };
    let mut live = Vec::new();
    for step in steps {
        match step {
            Step::Allocate(size) => match executor.allocate(&Request::new(Pool::Device, size)) {
                Ok(allocation) => {
                    assert_eq!(device.users(allocation.address(), size), []);
                    live.push(allocation.address());
                }
                Err(error) => assert!(matches!(error, Error::OutOfMemory { .. }), "{error}"),
            },
            Step::AllocateOn(queue, size) => {
                let lease = &mut leases[queue];
                if let Some(reused) = executor.reuse(lease, &Request::new(Pool::Device, size)) {
                    assert!(
                        device.users(reused.address(), size).iter().all(|&it| it == lease.queue())
                    );
                    unsafe { executor.free_after(lease, reused.address(), Device) }.unwrap();
                }
            }
            Step::Free(_, _) if live.is_empty() => {}
            Step::Free(which, users) => {
                let at = live.swap_remove(which.index(live.len()));
                match (users, foreign) {
                    (Users::OneQueue(queue), _) => {
                        touch(&mut leases[queue], at);
                        unsafe { executor.free_after(&mut leases[queue], at, Device) }.unwrap();
                    }
                    (Users::AnotherLibrary, Some(queue)) => free_under(rig, device, queue, at),
                    _ => {
                        leases.iter_mut().for_each(|lease| touch(lease, at));
                        if unsafe { executor.free_fenced(at, Device) }.unwrap() {
                            executor.process_frees(WatchedQueues::Unknown).unwrap();
                        }
                    }
                }
                assert!(unsafe { executor.free_exposed(at, Device) }.is_err(), "freed twice");
            }
            Step::Poll(queue) => drop(executor.poll(&mut leases[queue]).unwrap()),
            Step::Wait(queue) => executor.wait(&mut leases[queue]).unwrap(),
            Step::IdleTrim => executor.trim_idle().unwrap(),
            Step::Trim => executor.trim().unwrap(),
        }
    }
    live.into_iter().for_each(|at| unsafe { executor.free_exposed(at, Device) }.unwrap());
    // This fits only if nothing is left on the list.
    let all = allocate(rig, MEMORY);
    assert_eq!(device.users(all, MEMORY), []);
    leases.into_iter().for_each(|lease| executor.release(lease).unwrap());
}

proptest! {
    #[test]
    fn no_memory_is_reused_early_or_kept_for_ever(
        fence in prop::sample::select(vec![Fence::OwnQueues, Fence::Blocking, Fence::Event]),
        steps in steps(),
    ) {
        on_device(fence, |rig, device, foreign| {
            take_steps(rig, device, Some(foreign).filter(|_| fence != Fence::OwnQueues), steps);
        });
    }
}

#[test]
fn one_fence_serves_a_batch() {
    for (fence, call) in [(Fence::Blocking, "wait_idle"), (Fence::Event, "fence")] {
        on_device(fence, |rig, _, _| {
            for _ in 0..1000 {
                unsafe { rig.executor().free_exposed(allocate(rig, 256), Device) }.unwrap();
            }
            assert!((1..=20).contains(&rig.faults.count(call)), "{}", rig.faults.count(call));
            assert!(rig.ledger().heap.stats(Pool::Device).reserved <= KEEP);
        });
    }
}

#[test]
fn the_idle_trim_never_waits_and_frees_only_behind_a_fence() {
    for fence in [Fence::Blocking, Fence::Event] {
        on_device(fence, |rig, device, foreign| {
            let at = allocate(rig, KEEP / 8);
            free_under(rig, device, foreign, at);
            (0..8).for_each(|_| rig.executor().trim_idle().unwrap());
            let is_back = allocate(rig, KEEP / 8) == at;
            assert_eq!((is_back, rig.faults.count("wait_idle")), (fence == Fence::Event, 0));
        });
    }
}

#[test]
fn memory_that_may_not_stay_is_with_the_driver_when_the_free_returns() {
    for fence in [Fence::Blocking, Fence::Event] {
        on_device(fence, |rig, device, foreign| {
            free_under(rig, device, foreign, allocate(rig, MEMORY / 8 * 7));
            assert_eq!(device.free_memory(), Some(MEMORY));
        });
    }
}

#[test]
fn a_free_inside_a_callback_leaves_the_fence_to_the_next_call() {
    on_device(Fence::Blocking, |rig, device, foreign| {
        let at = allocate(rig, MEMORY / 8 * 7);
        rig.as_callback(|| free_under(rig, device, foreign, at));
        assert_eq!(device.pending(), 1);
        rig.executor().process_frees(WatchedQueues::Unknown).unwrap();
        assert_eq!((device.pending(), device.free_memory()), (0, Some(MEMORY)));
    });
}

#[test]
fn a_loop_recycles_its_batch_and_another_size_gets_what_is_left() {
    on_device(Fence::Blocking, |rig, device, foreign| {
        let (size, stats) = (KEEP / 8, || rig.ledger().heap.stats(Pool::Device));
        let mut first_batch = Vec::new();
        while rig.faults.count("wait_idle") == 0 {
            first_batch.push(allocate(rig, size));
            free_under(rig, device, foreign, *first_batch.last().unwrap());
        }
        assert_eq!((stats().in_use, stats().deferred), (0, size * first_batch.len() as u64));
        for &expected in &first_batch[..2] {
            assert_eq!(allocate(rig, size), expected);
            free_under(rig, device, foreign, expected);
        }
        let other = allocate(rig, size / 2);
        assert_eq!(device.users(other, size / 2), []);
        assert_eq!((stats().in_use, stats().peak, stats().deferred), (size / 2, size, 2 * size));
    });
}
