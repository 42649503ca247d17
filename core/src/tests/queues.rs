//! The state machine of the queue pool, beside plain lists of queues and tickets.

use super::no_setup;
use crate::driver::{DriverError, Event, Failure, Queue};
use crate::lists::{Fixed, Growable, Storage};
use crate::queues::{Lease, Queues, Ticket};
use crate::testing::Runner;
use proptest::prelude::*;
use std::vec::Vec;

#[derive(Clone, Copy, Debug)]
enum Step {
    Lease,
    Adopt,
    TakeIdle,
    /// Takes every queue out, leased or not.
    Reset,
    /// Visits every queue that fences wait for, as a waiter, and stays.
    Visit,
    /// Acts on one of the leases.
    On(usize, Action),
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Submit,
    /// Submits, and records an event there.
    Mark,
    /// The queue passes all but this many of its tickets.
    Advance(usize),
    Watch(bool),
    /// A waiter leaves, with or without a failure.
    Leave(bool),
    TakeReport,
    Release,
}

fn steps() -> BoxedStrategy<Step> {
    let actions = prop_oneof![
        4 => Just(Action::Submit),
        1 => Just(Action::Mark),
        2 => (0..3usize).prop_map(Action::Advance),
        2 => prop::bool::weighted(0.8).prop_map(Action::Watch),
        3 => any::<bool>().prop_map(Action::Leave),
        1 => Just(Action::TakeReport),
        3 => Just(Action::Release),
    ];
    prop_oneof![
            6 => Just(Step::Lease),
            2 => Just(Step::Adopt),
            2 => Just(Step::TakeIdle),
    1 => Just(Step::Reset),
            4 => Just(Step::Visit),
            32 => (0..4usize, actions).prop_map(|(at, action)| Step::On(at, action)),
        ]
    .boxed()
}

struct Leased {
    lease: Lease,
    is_adopted: bool,
    is_watched: bool,
    /// The tickets that have not passed, oldest first, and how many of them the event is behind.
    pending: Vec<Ticket>,
    marked: Option<(usize, Event)>,
    waiters: u32,
    failure: Option<DriverError>,
}

struct Machine<S: Storage> {
    queues: Queues<S>,
    capacity: usize,
    leased: Vec<Leased>,
    idle: Vec<Queue>,
    /// These must stay passed, whichever queue takes their slot.
    passed: Vec<Ticket>,
    /// Leases from before a reset.
    stale: Vec<Lease>,
}

/// Each queue gets resources of its own, by which the model can tell that they stay with it.
fn events_of(queue: Queue) -> [Option<Event>; 2] {
    [Some(Event(queue.0)), None]
}

impl<S: Storage> Machine<S> {
    fn apply(&mut self, step: Step, turn: u64) {
        match step {
            Step::Lease => {
                let lease = self.queues.lease();
                let given = lease.as_ref().map(|it| (it.queue(), it.resources.events));
                assert_eq!(given, self.idle.pop().map(|queue| (queue, events_of(queue))));
                match lease {
                    Some(lease) => self.note_leased(lease, false),
                    None => self.add(Queue(turn), false),
                }
            }
            Step::Adopt => self.add(Queue(turn), true),
            Step::TakeIdle => assert_eq!(
                self.queues.take_idle().map(|(queue, resources)| (queue, resources.events)),
                self.idle.pop().map(|queue| (queue, events_of(queue))),
            ),
            Step::Reset => self.reset(turn),
            Step::Visit => self.visit(),
            Step::On(_, _) if self.leased.is_empty() => {}
            Step::On(at, action) => self.act(at % self.leased.len(), action, turn),
        }
    }

    fn add(&mut self, queue: Queue, is_adopted: bool) {
        let added = self.queues.add(queue, is_adopted);
        assert_eq!(added.is_ok(), self.leased.len() + self.idle.len() < self.capacity);
        if let Ok(mut lease) = added {
            assert_eq!((lease.queue(), lease.resources.events), (queue, [None; 2]));
            lease.resources.events = events_of(queue);
            self.note_leased(lease, is_adopted);
        }
    }

    fn note_leased(&mut self, lease: Lease, is_adopted: bool) {
        let (is_watched, pending, marked, waiters, failure) = Default::default();
        self.leased.push(Leased {
            lease,
            is_adopted,
            is_watched,
            pending,
            marked,
            waiters,
            failure,
        });
    }

    fn reset(&mut self, turn: u64) {
        (0..=self.idle.len()).for_each(|_| self.apply(Step::TakeIdle, turn));
        // An older stale lease must not end the lease that has its slot now.
        self.stale.drain(..).for_each(|lease| assert!(self.queues.give_back(lease).is_none()));
        while let Some(taken) = self.queues.take_leased() {
            let at = self.leased.iter().position(|it| (it.lease.queue(), it.is_adopted) == taken);
            self.stale.push(self.leased.remove(at.expect("a leased queue")).lease);
        }
        assert!(self.leased.is_empty());
        self.passed.clear();
    }

    fn visit(&mut self) {
        let (mut last, mut visited) = (None, Vec::new());
        while let Some((queue, ticket)) =
            self.queues.add_waiter(last, |it, watched| watched.then_some(it))
        {
            assert!(self.queues.passed(ticket) && !visited.contains(&queue));
            visited.push(queue);
            last = Some(ticket);
        }
        for leased in &mut self.leased {
            assert_eq!(visited.contains(&leased.lease.queue()), leased.is_watched);
            leased.waiters += u32::from(leased.is_watched);
        }
        assert!(!self.idle.iter().any(|queue| visited.contains(queue)));
    }

    fn act(&mut self, at: usize, action: Action, turn: u64) {
        let (queues, it) = (&mut self.queues, &mut self.leased[at]);
        match action {
            Action::Submit => it.pending.push(it.lease.ticket()),
            Action::Mark => {
                it.pending.push(it.lease.ticket());
                queues.mark(it.lease.last_ticket(), Event(turn));
                it.marked = Some((it.pending.len(), Event(turn)));
            }
            Action::Advance(left) => {
                let count = it.pending.len().saturating_sub(left);
                it.marked = it.marked.map(|(behind, event)| (behind.saturating_sub(count), event));
                // News of an earlier ticket may come late.
                it.pending[..count].iter().rev().for_each(|&ticket| queues.advance(ticket));
                self.passed.extend(it.pending.drain(..count));
            }
            Action::Watch(is_watched) => {
                queues.watch(&mut it.lease, is_watched);
                it.is_watched = is_watched;
                assert_eq!(it.lease.is_watched, is_watched);
            }
            Action::Leave(_) if it.waiters == 0 => {}
            Action::Leave(has_failed) => {
                let call = ["query", "wait"][turn as usize % 2];
                let failure = has_failed.then(|| DriverError::new(Failure::Other, call, ""));
                queues.remove_waiter(it.lease.last_ticket(), failure);
                (it.waiters, it.failure) = (it.waiters - 1, it.failure.or(failure));
            }
            Action::TakeReport => {
                let report = (it.waiters == 0).then(|| it.failure.take().map_or(Ok(()), Err));
                assert_eq!(queues.take_report(it.lease.last_ticket()), report);
            }
            Action::Release => self.release(at, turn),
        }
    }

    /// Ends a lease as the executor does: only after its waiters have left.
    fn release(&mut self, at: usize, turn: u64) {
        (0..self.leased[at].waiters).for_each(|_| self.act(at, Action::Leave(false), turn));
        self.act(at, Action::Watch(false), turn);
        self.act(at, Action::TakeReport, turn);
        let Leased { lease, is_adopted, pending, .. } = self.leased.remove(at);
        let queue = lease.queue();
        let returned = self.queues.give_back(lease).map(|resources| resources.events);
        assert_eq!(returned, is_adopted.then(|| events_of(queue)));
        self.idle.extend((!is_adopted).then_some(queue));
        self.passed.extend(pending);
    }

    fn check(&mut self) {
        let leased = self.leased.len();
        assert_eq!(self.queues.counts(), (self.idle.len() + leased, leased));
        assert!(self.passed.iter().all(|&ticket| self.queues.passed(ticket)));
        assert!(!self.stale.iter().any(|lease| self.queues.holds(lease)));
        for Leased { lease, pending, marked, .. } in &self.leased {
            assert!(self.queues.holds(lease));
            for (index, &ticket) in pending.iter().enumerate() {
                assert!(!self.queues.passed(ticket));
                assert_eq!(lease.last_ticket().at(ticket.sequence()), ticket);
                let event = marked.filter(|&(behind, _)| index < behind).map(|(_, event)| event);
                assert_eq!(self.queues.marker(ticket), event);
            }
        }
        let mut idle = Vec::new();
        self.queues.idle_resources(|resources| idle.push(resources.events));
        assert!(idle.into_iter().eq(self.idle.iter().rev().map(|&queue| events_of(queue))));
    }
}

fn check<S: Storage>(capacity: usize) {
    Runner::new(64, 100).check(no_setup(), steps(), &|(), steps| {
        let (queues, leased, idle, passed, stale) = Default::default();
        let mut machine = Machine::<S> { queues, capacity, leased, idle, passed, stale };
        for (&step, turn) in steps.iter().zip(0..) {
            machine.apply(step, turn);
            machine.check();
        }
    });
}

#[test]
fn a_released_queue_is_leased_again_with_no_flag_left_from_before() {
    let mut queues = Queues::<Growable>::new();
    let mut lease = queues.add(Queue(7), false).unwrap();
    lease.start_next();
    assert!(lease.starts_next);
    queues.release(lease);
    assert_eq!(queues.lease().map(|it| (it.queue(), it.starts_next)), Some((Queue(7), false)));
}

#[test]
fn in_growable_storage() {
    check::<Growable>(usize::MAX);
}

#[test]
fn in_fixed_storage() {
    check::<Fixed<5, 3>>(3);
}
