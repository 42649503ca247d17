//! Times between events, from a counter that wraps: with 32 bits at 19.2 MHz, every 223 seconds.
//!
//! Two readings of the counter give the time only up to a whole number of its periods. So a thread
//! looks at the timed events several times in each period, and notes when it first finds each one
//! signalled. Those rough times tell how often the counter has wrapped.

use outboard_process::threads::{self, Stack};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use parking_lot::Mutex;

use crate::events::Signal;
use crate::session::Session;

/// A rough time may be off by up to half a period, so the thread can be late by three looks.
const LOOKS_PER_PERIOD: u32 = 8;

/// The counter that a device stamps its events with.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub bits: u32,
    pub ticks_per_second: u64,
}

impl Counter {
    fn nanoseconds(self, ticks: u64) -> u64 {
        let nanoseconds =
            u128::from(ticks) * 1_000_000_000 / u128::from(self.ticks_per_second.max(1));
        nanoseconds.try_into().unwrap_or(u64::MAX)
    }

    /// How many ticks it wraps after, unless that is too many to matter.
    fn period(self) -> Option<u64> {
        (1..56).contains(&self.bits).then(|| 1 << self.bits)
    }

    /// Nanoseconds between two readings that the host's clock puts `roughly` so far apart.
    pub(crate) fn between(self, start: u64, end: u64, roughly: Duration) -> u64 {
        let ticks = end.wrapping_sub(start);
        let Some(period) = self.period() else { return self.nanoseconds(ticks) };
        let expected = (roughly.as_secs_f64() * self.ticks_per_second as f64) as u64;
        let wraps = expected.saturating_add(period / 2).saturating_sub(ticks % period) / period;
        self.nanoseconds((wraps * period).saturating_add(ticks % period))
    }
}

/// A session's thread, which starts with its first timed event. Dropping the sender ends it.
#[derive(Default)]
pub(crate) struct WrapWatcher(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl WrapWatcher {
    pub(crate) fn start(&self, session: &Arc<Session>) -> DriverResult<()> {
        let (counter, mut running) = (session.facts.counter, self.0.lock());
        let (Some(period), None) = (counter.period(), &*running) else { return Ok(()) };
        let pause = Duration::from_nanos(counter.nanoseconds(period)) / LOOKS_PER_PERIOD;
        let (session, (sender, stopped)) = (Arc::downgrade(session), channel());
        let watch = move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                session.upgrade().iter().for_each(Signal::note_those_signalled);
            }
        };
        let thread = threads::spawn("clock", Stack::Own, watch);
        let failed = |_| DriverError::new(Failure::Other, "record", "cannot start a thread");
        *running = Some((sender, thread.map_err(failed)?));
        Ok(())
    }

    /// Returns once the thread holds no event.
    pub(crate) fn stop(&self) {
        if let Some((sender, thread)) = self.0.lock().take() {
            drop(sender);
            // It has ended either way.
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_survives_any_number_of_wraps_and_keeps_fractions_of_a_tick() {
        const RATE: u64 = 19_200_000;
        let [short, long] = [32, 64].map(|bits| Counter { bits, ticks_per_second: RATE });
        for seconds in [1, 200, 223, 224, 300, 86_400] {
            let end = (0xFFFF_FFFF + seconds * RATE) & 0xFFFF_FFFF;
            for roughly in [seconds.saturating_sub(100), seconds, seconds + 100] {
                let time = short.between(0xFFFF_FFFF, end, Duration::from_secs(roughly));
                assert_eq!(time, seconds * 1_000_000_000, "at roughly {roughly} s");
            }
        }
        assert_eq!(long.between(5, 17, Duration::from_secs(1000)), 625);
    }
}
