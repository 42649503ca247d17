//! Runs a scenario once for each of its driver calls, with that call failing.

use crate::{INJECTED, Rig};
use outboard_core::driver::{Capabilities, Driver, Failure};
use outboard_core::executor::{Shell, Tuning};
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_core::{Error, Result};
use std::ffi::CStr;

/// An image that the driver can load, and a kernel in it that one thread can run with no arguments.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// The image, which is trusted.
    pub image: &'a [u8],
    /// The kernel's name.
    pub kernel: &'a CStr,
}

/// Some work for a device. It checks every byte that it is told has moved, and lets go of what it
/// holds however it ends.
pub struct Scenario {
    /// What it is called.
    pub name: &'static str,
    /// It is skipped on a device that lacks any of these.
    pub needs: Capabilities,
    pub(crate) tune: fn(&mut Tuning),
    pub(crate) run: fn(&Rig<'_>, Option<Program<'_>>) -> Result<()>,
}

/// Says which run a panic is from.
struct Whereabouts(String);

impl Drop for Whereabouts {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

impl Scenario {
    /// Fails the 1st, 2nd, ... nth driver call, from opening the device to closing it, with
    /// out-of-memory, a plain failure and the loss of the device. Panics unless each time the error
    /// is the injected one, nothing leaks, and the same work succeeds afterwards.
    ///
    /// `driver` is closed before and after. Returns how many faults were injected: 0 means that the
    /// scenario was skipped, because the device lacks a capability.
    pub fn fail_each_call(&self, driver: &dyn Driver, program: Option<Program<'_>>) -> u64 {
        if !driver.info().has(self.needs) {
            return 0;
        }
        let runs = |failure| {
            (0..).take_while(|&calls| self.fail_one(driver, program, calls, failure)).count() as u64
        };
        [Failure::OutOfMemory, Failure::Other, Failure::DeviceLost].into_iter().map(runs).sum()
    }

    /// Runs it `rounds` times on one device on which one call in `period` fails, as `seed` decides.
    /// Returns how many faults were injected.
    pub fn fail_randomly(&self, driver: &dyn Driver, seed: u64, period: u32, rounds: u32) -> u64 {
        if !driver.info().has(self.needs) {
            return 0;
        }
        let _whereabouts = Whereabouts(format!("in {} with the seed {seed}", self.name));
        let rig = self.rig(driver);
        let failure = [Failure::OutOfMemory, Failure::Other][seed as usize % 2];
        rig.faults.fail_randomly(seed, period, failure);
        for _ in 0..rounds {
            assert_injected((self.run)(&rig, None));
            assert_eq!(rig.ledger().queues().counts().1, 0, "a queue is still leased");
        }
        rig.faults.heal();
        assert_eq!(rig.shut_down(), Ok(()));
        rig.faults.injected().len() as u64
    }

    fn rig<'d>(&self, driver: &'d dyn Driver) -> Rig<'d> {
        let mut rig = Rig::new(driver);
        rig.threads = 2;
        (self.tune)(&mut rig.tuning);
        rig
    }

    /// Returns whether there were more than `calls` calls.
    fn fail_one(
        &self,
        driver: &dyn Driver,
        program: Option<Program<'_>>,
        calls: u64,
        failure: Failure,
    ) -> bool {
        let _whereabouts = Whereabouts(format!("in {}, {failure:?} at call {calls}", self.name));
        let rig = self.rig(driver);
        rig.faults.fail_after(calls, failure);
        // Deferred frees would pass for a leak.
        let run = || (self.run)(&rig, program).and(rig.executor().finish_fenced());
        let outcome = run();
        assert_injected(outcome);
        let injected = rig.faults.injected();
        if injected.is_empty() {
            assert_eq!(outcome, Ok(()));
            assert_at_rest(&rig);
            // The fault falls in the shutdown, which must report it, or nowhere.
            let closed = rig.shut_down();
            assert_injected(closed);
            if closed.is_ok() {
                assert!(rig.faults.injected().is_empty(), "the shutdown hid a failure");
                return false;
            }
        } else if failure == Failure::DeviceLost {
            let state = rig.ledger().state();
            let noticed = matches!(state, DeviceState::Lost(_) | DeviceState::Closed);
            assert!(noticed, "the device is {state:?} after a loss in {injected:?}");
            assert_injected(rig.shut_down());
        } else {
            assert_eq!(rig.executor().finish_fenced(), Ok(()));
            assert_at_rest(&rig);
        }
        assert_eq!(run(), Ok(()), "after {:?} failed", rig.faults.injected());
        assert_at_rest(&rig);
        assert_eq!(rig.shut_down(), Ok(()));
        true
    }
}

fn assert_injected(outcome: Result<()>) {
    match outcome {
        Ok(()) | Err(Error::OutOfMemory { .. }) => {}
        Err(Error::Driver(error) | Error::DeviceLost(error)) if error.text == INJECTED => {}
        Err(other) => panic!("failed with an error that was not injected: {other}"),
    }
}

/// Only what stays with idle queues may be left.
fn assert_at_rest(rig: &Rig<'_>) {
    let ledger = rig.ledger();
    let (queues, leased) = ledger.queues().counts();
    assert_eq!((leased, ledger.table.counts(), ledger.pins().counts()), (0, (0, 0, 0), (0, 0)));
    assert!(ledger.events(false).counts().1 <= 2 * queues && ledger.events(true).counts().1 == 0);
    for pool in [Pool::Device, Pool::Shared, Pool::Zeroed] {
        let stats = ledger.heap.stats(pool);
        assert_eq!((stats.requested, stats.deferred), (0, 0), "{pool:?} memory leaked");
    }
    let staging = u64::from(rig.tuning.staging_bytes);
    let host = ledger.heap.stats(Pool::Host).requested;
    assert!(host.is_multiple_of(staging) && host <= staging * queues as u64, "host memory leaked");
}
