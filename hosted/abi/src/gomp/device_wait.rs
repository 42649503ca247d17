//! The wait for the whole device that ends a region, which threads share.
//!
//! Such a wait holds up other threads' calls of the driver, and takes longer than a launch. But one
//! that starts after a kernel was launched ends that kernel's region, whichever thread makes it. So the
//! first thread to need a wait lets those that are about to launch do so, and then waits for them all.

use super::stream::Stream;
use super::turns::{Turns, spin_until};
use crate::boundary::Result;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};
use outboard_core::internal::prelude::*;
use std::time::Duration;

/// How long the thread that will wait holds back for other threads' launches.
const GATHERING: Duration = Duration::from_micros(80);
/// How long a thread leaves the wait to another. After that the kernels are long enough that a wait of
/// its own costs little, and the driver waits in the way that the program has chosen.
const PATIENCE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct DeviceWait {
    waiter: Turns,
    /// The main stream's last submission at the start of the latest wait that has ended.
    covered: AtomicU64,
    /// The threads that have entered a region, and have not launched its kernel yet.
    expected: AtomicU32,
}

/// Counts a launch as expected until it is dropped.
pub(super) struct ExpectedLaunch(&'static DeviceWait);

impl Drop for ExpectedLaunch {
    fn drop(&mut self) {
        self.0.expected.fetch_sub(1, Relaxed);
    }
}

impl DeviceWait {
    pub(super) fn expect_launch(&'static self) -> ExpectedLaunch {
        self.expected.fetch_add(1, Relaxed);
        ExpectedLaunch(self)
    }

    /// Returns once a wait that started after this submission to the main stream has ended. Unless
    /// `spare_captures` is set, it may invalidate graph captures.
    pub(super) fn finish(&self, main: &Stream, index: u64, spare_captures: bool) -> Result<()> {
        let is_covered = || self.covered.load(Acquire) >= index;
        let mut has_turn = false;
        spin_until(PATIENCE, || {
            is_covered() || {
                has_turn = self.waiter.try_take();
                has_turn
            }
        });
        let waited = if is_covered() {
            Ok(())
        } else {
            if has_turn {
                spin_until(GATHERING, || self.expected.load(Relaxed) == 0);
            }
            self.wait(main, spare_captures)
        };
        if has_turn {
            self.waiter.give_up();
        }
        waited
    }

    fn wait(&self, main: &Stream, spare_captures: bool) -> Result<()> {
        let (index, executor) = (main.submitted(), main.executor());
        if spare_captures {
            // This wait is a free. That need not flush the kernels' `printf`, and keeps other threads
            // out of the driver while it lasts. So the kernels are waited for first.
            if !main.is_idle() {
                main.wait()?;
            }
            main.turns.take(|| executor.finish_device(true))?;
        } else {
            executor.finish_device(false)?;
        }
        main.progress().pass(index);
        self.covered.fetch_max(index, Release);
        Ok(())
    }
}
