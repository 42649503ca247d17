//! Pools of queues and events beside plain lists.

use crate::seeds::for_seeds;
use fastrand::Rng;
use outboard_core::driver::{Event, Queue};
use outboard_core::events::Lease;
use outboard_core::internal::prelude::*;
use outboard_core::internal::{Events, Queues, Ticket};
use outboard_core::storage::{Fixed, Full, Growable, Storage};

/// A lease, and the points of its queue in order.
struct Leased {
    lease: Lease,
    adopted: bool,
    points: Vec<Ticket>,
}

struct World<S: Storage> {
    queues: Queues<S>,
    leased: Vec<Leased>,
    idle: Vec<Queue>,
    /// A sample of the tickets that have passed, which they must stay whatever takes their slot.
    passed: Vec<Ticket>,
}

impl<S: Storage> World<S> {
    fn lease(&mut self, new: Queue, adopted: bool) -> Result<(), Full> {
        let reused = if adopted { None } else { self.queues.lease() };
        assert!(adopted || reused.as_ref().map(Lease::queue) == self.idle.pop());
        let lease = reused.map_or_else(|| self.queues.add(new, adopted), Ok)?;
        self.leased.push(Leased { lease, adopted, points: Vec::new() });
        Ok(())
    }

    /// The queue passes its first `count` points.
    fn advance(&mut self, at: usize, count: usize) {
        let points: Vec<_> = self.leased[at].points.drain(..count).collect();
        let Some(&last) = points.last() else { return };
        self.queues.advance(last);
        // News of an earlier point may come late.
        self.queues.advance(points[0]);
        self.passed.extend(points);
        self.passed.drain(..self.passed.len().saturating_sub(30));
    }

    fn release(&mut self, at: usize) {
        self.advance(at, self.leased[at].points.len());
        let Leased { mut lease, adopted, .. } = self.leased.swap_remove(at);
        self.passed.push(lease.ticket());
        self.idle.extend((!adopted).then_some(lease.queue()));
        self.queues.release(lease);
    }

    fn check(&mut self) {
        let leased = self.leased.len();
        assert_eq!(self.queues.counts(), (self.idle.len() + leased, leased));
        assert!(self.passed.iter().all(|&ticket| self.queues.passed(ticket)));
        for &ticket in self.leased.iter().flat_map(|leased| &leased.points) {
            assert!(!self.queues.passed(ticket));
        }
    }
}

fn run_queues<S: Storage>(mut random: Rng, steps: u64) -> u64 {
    let (leased, idle, passed) = Default::default();
    let mut world = World { queues: Queues::<S>::new(), leased, idle, passed };
    let mut full = 0;
    for step in 0..steps {
        let at = random.usize(..=world.leased.len());
        let Some(Leased { lease, points, .. }) = world.leased.get_mut(at) else {
            full += u64::from(world.lease(Queue(step), random.u8(..4) == 0).is_err());
            continue;
        };
        match random.u8(..10) {
            0 | 1 => world.release(at),
            2 | 3 => {
                let count = random.usize(..=points.len());
                world.advance(at, count);
            }
            _ => points.push(lease.ticket()),
        }
        world.check();
    }
    (0..world.leased.len()).for_each(|_| world.release(0));
    world.check();
    full
}

fn run_events<S: Storage>(mut random: Rng, steps: u64, capacity: usize) {
    let mut events = Events::<S>::new();
    let (mut idle, mut lent) = (Vec::new(), Vec::new());
    for step in 0..steps {
        match random.u8(..9) {
            0 => {
                assert_eq!(events.add(Event(step)).is_ok(), idle.len() + lent.len() < capacity);
                idle.extend((idle.len() + lent.len() < capacity).then_some(Event(step)));
            }
            1..5 => {
                let taken = events.take();
                assert_eq!(taken, idle.pop());
                lent.extend(taken);
            }
            _ if lent.is_empty() => {}
            _ => {
                idle.push(lent.swap_remove(random.usize(..lent.len())));
                events.give_back(idle[idle.len() - 1]);
            }
        }
        assert_eq!(events.counts(), (idle.len() + lent.len(), lent.len()));
    }
}

#[test]
fn queues_in_growable_storage() {
    for_seeds(20, 2000, |random, steps| assert_eq!(run_queues::<Growable>(random, steps), 0));
}

#[test]
fn queues_in_fixed_storage() {
    let mut full = 0;
    for_seeds(20, 2000, |random, steps| full += run_queues::<Fixed<5, 4>>(random, steps));
    assert!(full > 0, "the storage was never full");
}

#[test]
fn events_in_growable_storage() {
    for_seeds(10, 1000, |random, steps| run_events::<Growable>(random, steps, usize::MAX));
}

#[test]
fn events_in_fixed_storage() {
    for_seeds(10, 1000, |random, steps| run_events::<Fixed<0, 7>>(random, steps, 7));
}
