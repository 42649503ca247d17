//! How much device memory the program holds, mapped or allocated, over time.

use super::now;
use super::rows::Row;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use outboard_core::heap::Pool;
use outboard_engine::Device;
use parking_lot::Mutex;

/// When a device's history has this many intervals, neighbours are joined.
const MOST_INTERVALS: usize = 16 << 10;

/// One change in the bytes held, or several close ones, of which only the peak and the last value
/// are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub(super) start: u64,
    pub(super) most: u64,
    pub(super) end: u64,
    pub(super) last: u64,
}

impl Interval {
    fn join(&mut self, later: Self) {
        *self = Self { start: self.start, most: self.most.max(later.most), ..later };
    }
}

#[derive(Clone, Default)]
pub(super) struct History {
    pub(super) intervals: Vec<Interval>,
    /// Changes within this many nanoseconds share an interval.
    resolution: u64,
}

impl History {
    fn add(&mut self, time: u64, bytes: u64) {
        let change = Interval { start: time, most: bytes, end: time, last: bytes };
        match self.intervals.last_mut() {
            Some(last) if time - last.start <= self.resolution => last.join(change),
            _ => self.intervals.push(change),
        }
        while self.intervals.len() >= MOST_INTERVALS {
            self.resolution = (self.resolution * 2).max(1000);
            let resolution = self.resolution;
            self.intervals.dedup_by(|later, earlier| {
                (later.end - earlier.start <= resolution).then(|| earlier.join(*later)).is_some()
            });
        }
    }
}

/// The figures of a pool, over all the times that its device was open.
#[derive(Clone, Copy, Default)]
pub(super) struct PoolFigures {
    pub(super) allocations: u64,
    pub(super) from_driver: u64,
    pub(super) peak_in_use: u64,
    pub(super) peak_reserved: u64,
    pub(super) in_use: u64,
}

type Pools = [PoolFigures; Pool::ALL.len()];

#[derive(Clone)]
pub(super) struct Usage {
    pub(super) device: &'static Device,
    held: u64,
    pub(super) peak: u64,
    /// The call that reached the peak.
    pub(super) peak_at: Option<&'static Row>,
    pub(super) history: History,
    /// As of the last shutdown, which the heap's own figures do not survive.
    earlier: Pools,
}

pub(super) struct Memory {
    devices: Mutex<Vec<Usage>>,
    /// The smallest distance of any device from its peak, which can be read without the lock.
    headroom: AtomicU64,
    keeps_history: bool,
}

impl Memory {
    pub(super) fn new(keeps_history: bool) -> Self {
        Self { devices: Mutex::default(), headroom: 0.into(), keeps_history }
    }

    #[inline]
    fn change(&self, device: &'static Device, change: impl FnOnce(&mut Usage)) {
        let mut devices = self.devices.lock();
        let at = devices.iter().position(|usage| core::ptr::eq(usage.device, device));
        let usage = match at {
            Some(at) => &mut devices[at],
            None => devices.push_mut(Usage {
                device,
                held: 0,
                peak: 0,
                peak_at: None,
                history: History::default(),
                earlier: Pools::default(),
            }),
        };
        change(usage);
        if self.keeps_history {
            usage.history.add(now(), usage.held);
        }
        let headroom = devices.iter().map(|usage| usage.peak - usage.held).min();
        self.headroom.store(headroom.unwrap_or(0), Relaxed);
    }

    /// Whether holding this much more could be a new peak.
    #[inline]
    pub(super) fn may_peak_by(&self, bytes: u64) -> bool {
        bytes > self.headroom.load(Relaxed)
    }

    pub(super) fn gain(&self, device: &'static Device, bytes: u64, row: &'static Row) {
        self.change(device, |usage| {
            usage.held += bytes;
            if usage.held > usage.peak {
                (usage.peak, usage.peak_at) = (usage.held, Some(row));
            }
        });
    }

    pub(super) fn lose(&self, device: &'static Device, bytes: u64) {
        self.change(device, |usage| usage.held = usage.held.saturating_sub(bytes));
    }

    /// In the order of [`Pool::ALL`].
    pub(super) fn pools(&self, device: &Device) -> Pools {
        let mut pools = self.of(device).map(|usage| usage.earlier).unwrap_or_default();
        for (pool, sum) in Pool::ALL.into_iter().zip(&mut pools) {
            let stats = device.ledger().heap.stats(pool);
            sum.allocations += stats.pooled + stats.direct;
            sum.from_driver += stats.misses;
            sum.peak_in_use = sum.peak_in_use.max(stats.peak);
            sum.peak_reserved = sum.peak_reserved.max(stats.peak_reserved);
            sum.in_use = stats.in_use;
        }
        pools
    }

    pub(super) fn closing(&self, device: &'static Device) {
        let pools = self.pools(device);
        self.change(device, |usage| (usage.held, usage.earlier) = (0, pools));
    }

    pub(super) fn of(&self, device: &Device) -> Option<Usage> {
        self.devices.lock().iter().find(|usage| core::ptr::eq(usage.device, device)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_stays_small_and_keeps_its_peak_and_its_end() {
        let mut history = History::default();
        (0..1_000_000)
            .for_each(|step| history.add(step * 700, if step == 123_456 { 99 } else { step % 7 }));
        let intervals = &history.intervals;
        assert!((MOST_INTERVALS / 4..MOST_INTERVALS).contains(&intervals.len()));
        let peak = intervals.iter().find(|interval| interval.most == 99).unwrap();
        assert!((peak.start..=peak.end).contains(&(123_456 * 700)));
        assert_eq!(
            intervals.last().map(|last| (last.end, last.last)),
            Some((999_999 * 700, 999_999 % 7))
        );
    }
}
