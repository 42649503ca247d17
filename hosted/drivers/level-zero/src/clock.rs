//! Times between events, from a counter that wraps: with 32 bits at 19.2 MHz, every 223 seconds.
//!
//! Two readings of the counter do not tell how often it wrapped between them. So a thread polls the
//! timed events several times in each period, and notes the host's time when it first finds each
//! one signalled. Those rough times give the number of wraps.

use outboard_process::threads::{self, Stack};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use parking_lot::Mutex;

/// A host time may be off by up to half a period, so this lets the thread be three polls late.
const POLLS_PER_PERIOD: u32 = 8;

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

    /// Nanoseconds between two readings. `roughly` is the same interval by the host's clock.
    pub(crate) fn between(self, start: u64, end: u64, roughly: Duration) -> u64 {
        let ticks = end.wrapping_sub(start);
        let Some(period) = self.period() else { return self.nanoseconds(ticks) };
        let expected = (roughly.as_secs_f64() * self.ticks_per_second as f64) as u64;
        let wraps = expected.saturating_add(period / 2).saturating_sub(ticks % period) / period;
        self.nanoseconds((wraps * period).saturating_add(ticks % period))
    }
}

/// The polling thread of a session, which starts with its first timed event. Dropping the sender
/// ends it.
#[derive(Default)]
pub(crate) struct WrapWatcher(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl WrapWatcher {
    /// Has the thread call `poll` several times in each period of the counter. Does nothing if the
    /// thread is running, or if the counter is too wide to wrap.
    pub(crate) fn start<S: Send + Sync + 'static>(
        &self,
        counter: Counter,
        session: &Arc<S>,
        poll: fn(&Arc<S>),
    ) -> DriverResult<()> {
        let mut running = self.0.lock();
        let (Some(period), None) = (counter.period(), &*running) else { return Ok(()) };
        let pause = Duration::from_nanos(counter.nanoseconds(period)) / POLLS_PER_PERIOD;
        let (session, (sender, stopped)) = (Arc::downgrade(session), channel());
        let watch = move || {
            while stopped.recv_timeout(pause.min(threads::IDLE)) == Err(RecvTimeoutError::Timeout)
                && !threads::program_has_ended()
            {
                session.upgrade().iter().for_each(poll);
            }
        };
        let thread = threads::spawn("clock", Stack::Own, watch);
        let failed = |_| DriverError::new(Failure::Other, "record", "cannot start a thread");
        *running = Some((sender, thread.map_err(failed)?));
        Ok(())
    }

    /// Joins the thread, so that it holds no event afterwards.
    pub(crate) fn stop(&self) {
        if let Some((sender, thread)) = self.0.lock().take() {
            drop(sender);
            outboard_process::threads::join(thread);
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
