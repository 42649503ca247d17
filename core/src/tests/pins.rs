//! The state machine of the pin map, beside a list of pins and a list of locked pages.

use crate::driver::Locked;
use crate::lists::{Compact, Fixed, Growable, Storage};
use crate::pins::{Pinning, Pins};
use crate::testing::Runner;
use crate::{Error, Span};
use core::cell::Cell;
use proptest::prelude::*;
use proptest::sample::select;
use std::collections::BTreeSet;
use std::vec::Vec;

const MEMORY: u64 = 200;
/// What the pretend driver adds to host addresses, for our locks and for someone else's.
const OURS: u64 = 1 << 40;
const THEIRS: u64 = 2 << 40;
const FAILED: Error = Error::Unsupported("a pretend failure");

/// `failing` says which of a step's driver calls fails, counted from 0.
#[derive(Clone, Copy, Debug)]
enum Step {
    Pin {
        start: u64,
        len: u64,
        failing: Option<u8>,
    },
    Unpin {
        address: u64,
        failing: Option<u8>,
    },
    /// Someone else unlocks what they have locked there, or else locks these pages.
    Meddle {
        start: u64,
        len: u64,
    },
}

fn steps() -> BoxedStrategy<Step> {
    let len = || prop_oneof![1..4u64, 1..20u64, 1..60u64];
    let failing = || prop::option::weighted(0.2, 0..3u8);
    prop_oneof![
        5 => (0..MEMORY, len(), failing())
            .prop_map(|(start, len, failing)| Step::Pin { start, len, failing }),
        5 => (0..MEMORY, failing()).prop_map(|(address, failing)| Step::Unpin { address, failing }),
        1 => (0..MEMORY, len()).prop_map(|(start, len)| Step::Meddle { start, len }),
    ]
    .boxed()
}

struct Pin {
    span: Span,
    references: u32,
    foreign: bool,
    /// An unlock failed, which may have left some of its pages unlocked.
    torn: bool,
}

struct Machine<S: Storage> {
    pins: Pins<S>,
    page: u64,
    model: Vec<Pin>,
    locks: Vec<Span>,
    foreign: Vec<Span>,
    /// How many more driver calls of this step succeed, if one is to fail.
    failing: Option<u8>,
}

fn overlap(a: Span, b: Span) -> bool {
    a.start() < b.end() && b.start() < a.end()
}

impl<S: Storage> Machine<S> {
    fn call_fails(&mut self) -> bool {
        let fails = self.failing == Some(0);
        self.failing = self.failing.and_then(|calls| calls.checked_sub(1));
        fails
    }

    fn ask_driver(&self, address: u64) -> Option<Locked> {
        let ours = self.locks.iter().map(|span| (span, OURS));
        let mut all = ours.chain(self.foreign.iter().map(|span| (span, THEIRS)));
        let (span, offset) = all.find(|(span, _)| span.holds(address))?;
        Some(Locked { host: span.start(), len: span.len(), device: span.start() + offset })
    }

    fn lock_missing(&mut self, address: u64) -> Result<u64, Error> {
        loop {
            let pages = match self.pins.next_step(address, self.page)? {
                Pinning::Done(device) => return Ok(device),
                Pinning::Lock(pages) => pages,
            };
            assert_eq!((pages.start() % self.page, pages.len() % self.page), (0, 0));
            assert!(!self.locks.iter().any(|&lock| overlap(lock, pages)), "locked twice");
            if self.foreign.iter().any(|&lock| overlap(lock, pages)) || self.call_fails() {
                return Err(FAILED);
            }
            self.pins.locked(pages, pages.start() + OURS)?;
            self.locks.push(pages);
        }
    }

    fn release(&mut self, address: u64, may_fail: bool) -> Result<(), Error> {
        while let Some(pages) = self.pins.release(address)? {
            if may_fail && self.call_fails() {
                return Err(FAILED);
            }
            let at = self.locks.iter().position(|&lock| lock == pages).expect("one of our locks");
            self.locks.swap_remove(at);
            self.pins.unlocked(address, pages);
        }
        Ok(())
    }

    /// Returns whether the storage was full.
    fn pin(&mut self, span: Span) -> bool {
        let theirs = self.foreign.iter().copied().find(|lock| lock.holds(span.start()));
        let whole = theirs.unwrap_or(span);
        if whole.covers(span) {
            self.model.retain(|pin| match theirs {
                Some(now) => !pin.foreign || pin.span == now || !overlap(pin.span, now),
                None => !pin.foreign || !pin.span.holds(span.start()),
            });
        }
        let around = self.model.iter().position(|pin| pin.span.covers(span));
        let refused = !whole.covers(span)
            || around.is_none() && self.model.iter().any(|pin| overlap(pin.span, whole));
        match self.pins.acquire(span, self.ask_driver(span.start())) {
            Err(Error::PinOverlap { range, .. }) if refused && range == span => return false,
            Err(Error::Full) if !refused && around.is_none() => return true,
            other => assert_eq!((other, refused), (Ok(()), false)),
        }
        match self.lock_missing(span.start()) {
            Ok(device) => assert_eq!(device - span.start(), theirs.map_or(OURS, |_| THEIRS)),
            Err(error) => {
                assert!(error == FAILED || error == Error::Full);
                self.release(span.start(), false).unwrap();
                return error == Error::Full;
            }
        }
        let pin = Pin { span: whole, references: 1, foreign: theirs.is_some(), torn: false };
        match around.map(|at| &mut self.model[at]) {
            Some(pin) => (pin.references, pin.torn) = (pin.references + 1, false),
            None => self.model.push(pin),
        }
        false
    }

    fn unpin(&mut self, address: u64) {
        let at = self.model.iter().position(|pin| pin.span.holds(address));
        match (self.release(address, true), at) {
            (Ok(()), Some(at)) => self.model[at].references -= 1,
            (Err(FAILED), Some(at)) => self.model[at].torn = true,
            (result, _) => assert_eq!((result, at), (Err(Error::NotPinned(address)), None)),
        }
        self.model.retain(|pin| pin.references != 0);
    }

    fn meddle(&mut self, span: Span) {
        let start = span.start() / self.page * self.page;
        let pages = Span::new(start, span.len().next_multiple_of(self.page)).unwrap();
        let ours = self.model.iter().filter(|pin| !pin.foreign).map(|pin| &pin.span);
        if self.foreign.iter().any(|&lock| overlap(lock, pages)) {
            self.foreign.retain(|&lock| !overlap(lock, pages));
        } else if !ours.chain(&self.locks).any(|&ours| overlap(ours, pages)) {
            self.foreign.push(pages);
        }
    }

    fn check(&self) {
        let pages = |span: Span| span.start() / self.page..span.end().div_ceil(self.page);
        let of_pins = |with_torn: bool| -> BTreeSet<u64> {
            let ours = self.model.iter().filter(|pin| !pin.foreign && (with_torn || !pin.torn));
            ours.flat_map(|pin| pages(pin.span)).collect()
        };
        let locked: BTreeSet<_> = self.locks.iter().copied().flat_map(pages).collect();
        assert!(of_pins(false).is_subset(&locked) && locked.is_subset(&of_pins(true)));
        assert_eq!(self.pins.counts(), (self.model.len(), self.locks.len()));
        for pin in &self.model {
            assert_eq!(self.pins.references(pin.span.end() - 1), pin.references);
        }
    }
}

/// Returns how many steps found the storage full.
fn check<S: Storage>() -> u32 {
    let (full, pages) = (Cell::new(0), select(&[16, 8, 1][..]).boxed());
    Runner::new(96, 100).check(pages, steps(), &|&page, steps| {
        let (pins, model, locks, foreign, failing) = Default::default();
        let mut machine = Machine::<S> { pins, page, model, locks, foreign, failing };
        for &step in steps {
            match step {
                Step::Pin { start, len, failing } => {
                    machine.failing = failing;
                    full.set(full.get() + u32::from(machine.pin(Span::new(start, len).unwrap())));
                }
                Step::Unpin { address, failing } => {
                    machine.failing = failing;
                    machine.unpin(address);
                }
                Step::Meddle { start, len } => machine.meddle(Span::new(start, len).unwrap()),
            }
            machine.check();
        }
        while let Some(pages) = machine.pins.take_any() {
            let at = machine.locks.iter().position(|&lock| lock == pages);
            machine.locks.swap_remove(at.expect("one of our locks"));
        }
        assert_eq!((machine.pins.counts(), machine.locks.len()), ((0, 0), 0));
    });
    full.get()
}

#[test]
fn in_growable_storage() {
    assert_eq!(check::<Growable>(), 0);
}

#[test]
fn in_fixed_storage() {
    assert!(check::<Fixed<0, 6>>() > 0, "the storage was never full");
}

#[test]
fn in_compact_storage() {
    assert!(check::<Compact<0, 6>>() > 0, "the storage was never full");
}

#[test]
fn an_empty_range_one_at_the_end_of_memory_and_one_that_the_device_sees_in_pieces_are_refused() {
    let mut pins = Pins::<Growable>::new();
    assert_eq!(pins.acquire(Span::new(5, 0).unwrap(), None), Err(Error::BadSize(0)));
    pins.acquire(Span::new(u64::MAX - 2, 1).unwrap(), None).unwrap();
    assert_eq!(pins.next_step(u64::MAX - 2, 16), Err(Error::BadSize(1)));
    assert_eq!(pins.next_step(u64::MAX - 2, 24), Err(Error::BadAlignment(24)));

    pins.acquire(Span::new(8, 16).unwrap(), None).unwrap();
    for device in [1000, 3000] {
        let Ok(Pinning::Lock(pages)) = pins.next_step(8, 16) else { panic!("a page is missing") };
        pins.locked(pages, device).unwrap();
    }
    assert!(matches!(pins.next_step(8, 16), Err(Error::Unsupported(_))));
}
