//! Device memory at addresses of our choice: those that another process can have too, or with
//! unmapped pages between them.

use super::Device;
use crate::gate;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use outboard_core::Span;
use outboard_core::driver::{Driver, DriverError, DriverResult, Failure, MemoryKind};
use outboard_core::heap::Pool;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::OnceLock;

/// Far from where Linux, CUDA and AddressSanitizer put things.
const FIRST_RANGE: u64 = 0x2000_0000_0000;
const LARGEST_RANGE: u64 = 1 << 40;
/// A claim is for multiples of this, which is a multiple of every device's page size.
const UNIT: u64 = 2 << 20;

/// The parts of a range that are not taken, by start and end.
struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    /// The lowest that will do, which keeps what is in use close together.
    fn take(&mut self, len: u64) -> Option<u64> {
        let (&start, &end) = self.0.iter().find(|&(start, end)| end - start >= len)?;
        self.0.remove(&start);
        self.0.extend((start + len < end).then_some((start + len, end)));
        Some(start)
    }

    fn give(&mut self, start: u64, len: u64) {
        let end = self.0.remove(&(start + len)).unwrap_or(start + len);
        let below = self.0.range(..start).next_back().filter(|&(_, &end)| end == start);
        self.0.insert(below.map_or(start, |(&start, _)| start), end);
    }
}

/// One device's fixed range.
struct Range {
    span: Span,
    gaps: Mutex<Gaps>,
    /// The start of each block in it, and its length with the unmapped pages after it.
    blocks: Mutex<BTreeMap<u64, u64>>,
}

impl Range {
    /// Reserves the next one for an open device.
    fn reserve(driver: &dyn Driver) -> Option<Self> {
        static RANGES: AtomicU64 = AtomicU64::new(0);
        let start = FIRST_RANGE + RANGES.fetch_add(1, Relaxed) * LARGEST_RANGE;
        // With room to spare, since freed blocks leave gaps.
        let len = driver.info().memory.clamp(1 << 30, LARGEST_RANGE / 2).next_power_of_two() * 2;
        let span = Span::new(start, len).filter(|_| driver.reserve(start, len).is_ok())?;
        let gaps = Mutex::new(Gaps([(start, span.end())].into()));
        Some(Self { span, gaps, blocks: Mutex::default() })
    }

    /// `None` if the block cannot be in the range.
    fn allocate(
        &self,
        driver: &dyn Driver,
        kind: MemoryKind,
        size: u64,
        is_spaced: bool,
    ) -> Option<DriverResult<u64>> {
        let len = size.checked_next_multiple_of(driver.info().page_size)?;
        // A larger array has longer strides, which would jump over a single page.
        let taken = len.checked_mul(1 + u64::from(is_spaced))?;
        let start = self.gaps.lock().take(taken)?;
        // SAFETY: whole pages of our reservation, which were just taken from its gaps.
        let Err(error) = (unsafe { driver.allocate_at(kind, start, len) }) else {
            self.blocks.lock().insert(start, taken);
            return Some(Ok(start));
        };
        self.gaps.lock().give(start, taken);
        (error.failure != Failure::Unsupported).then_some(Err(error))
    }
}

/// Where one device's heap gets its blocks: anywhere, or from a fixed range while kernels are recorded
/// or have guard pages.
pub(super) struct Placement {
    fixed: AtomicBool,
    /// Unmapped pages follow each block.
    is_spaced: AtomicBool,
    /// Reserved for the first block that is to be in it.
    range: OnceLock<Option<Range>>,
}

impl Placement {
    pub(super) fn new(fixed: bool) -> Self {
        Self { fixed: fixed.into(), is_spaced: false.into(), range: OnceLock::new() }
    }

    fn range(&self, driver: &dyn Driver) -> Option<&Range> {
        self.range.get_or_init(|| Range::reserve(driver)).as_ref()
    }

    /// Falls back on any address: a replay can most often have that one too.
    pub(super) fn allocate(
        &self,
        driver: &dyn Driver,
        kind: MemoryKind,
        size: u64,
    ) -> DriverResult<u64> {
        let is_spaced = self.is_spaced.load(Relaxed);
        let range = (is_spaced || self.fixed.load(Relaxed)).then(|| self.range(driver)).flatten();
        let placed = range.and_then(|range| range.allocate(driver, kind, size, is_spaced));
        placed.unwrap_or_else(|| driver.allocate(kind, size))
    }

    /// # Safety
    ///
    /// As for [`Driver::free`].
    pub(super) unsafe fn free(
        &self,
        driver: &dyn Driver,
        kind: MemoryKind,
        start: u64,
    ) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        let free = || unsafe { driver.free(kind, start) };
        // A recorder may be reading what another thread has just given up.
        if self.fixed.load(Relaxed) { gate::shared(free) } else { free() }?;
        if let Some(Some(range)) = self.range.get()
            && let Some(len) = { range.blocks.lock().remove(&start) }
        {
            range.gaps.lock().give(start, len);
        }
        Ok(())
    }
}

/// The fewest runs of whole units that cover `spans`, in rising order.
fn covering_runs(spans: impl IntoIterator<Item = Span>, unit: u64) -> Vec<Span> {
    let round =
        |span: Span| (span.start() / unit * unit, span.end().div_ceil(unit).saturating_mul(unit));
    let mut runs: Vec<_> = spans.into_iter().map(round).collect();
    runs.sort_unstable();
    runs.dedup_by(|next, run| {
        let joins = next.0 <= run.1;
        run.1 = if joins { run.1.max(next.1) } else { run.1 };
        joins
    });
    runs.into_iter().filter_map(|(start, end)| Span::new(start, end - start)).collect()
}

impl Device {
    /// From now on, allocations come from a fixed range.
    pub fn fix_addresses(&self) {
        let heap = &mut self.ledger().heap;
        if !self.placement.fixed.swap(true, Relaxed) && heap.counts().0 != 0 {
            // Or they would be served from the blocks that lie elsewhere.
            for pool in Pool::ALL {
                let mut settings = heap.settings(pool);
                settings.largest_pooled = 0;
                heap.configure(pool, settings);
            }
        }
    }

    /// From now on, unmapped pages lie between the blocks of an open device. Returns whether its driver
    /// can do that.
    pub fn space_blocks(&self) -> bool {
        let can = self.placement.range(self.driver()).is_some();
        self.placement.is_spaced.store(can, Relaxed);
        can
    }

    /// The fixed range, once it is in use.
    pub fn fixed_range(&self) -> Option<Span> {
        Some(self.placement.range.get()?.as_ref()?.span)
    }
}

/// Addresses at which a device is to have memory.
pub struct Claim(Vec<Span>);

impl Claim {
    /// For memory that covers `spans`.
    pub fn new(spans: impl IntoIterator<Item = Span>) -> Self {
        Self(covering_runs(spans, UNIT))
    }

    /// How much memory it takes.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|run| run.len()).sum()
    }

    /// Gives an open device that memory, outside its heap, until the process ends. A failure comes
    /// with the addresses that could not be had, and gives back nothing.
    ///
    /// The addresses cannot be kept free from before the driver starts: CUDA then never gives them.
    pub fn place(self, device: &Device) -> Result<(), (Span, DriverError)> {
        let (driver, mut left) = (device.driver(), self.0.clone());
        // CUDA takes addresses from the system in aligned units of 32 MiB, so wide ones are surest.
        for unit in [16 << 30, 1 << 30, 32 << 20] {
            for wide in covering_runs(left.clone(), unit) {
                if wide.start() != 0 && driver.reserve(wide.start(), wide.len()).is_ok() {
                    left.retain(|&run| !wide.covers(run));
                }
            }
        }
        for run in left {
            driver.reserve(run.start(), run.len()).map_err(|error| (run, error))?;
        }
        self.0.into_iter().try_for_each(|run| {
            // SAFETY: whole pages of a new reservation, and the runs are disjoint.
            let placed = unsafe { driver.allocate_at(MemoryKind::Device, run.start(), run.len()) };
            placed.map_err(|error| (run, error))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_gap_is_used_and_freed_neighbours_join() {
        let mut gaps = Gaps([(100, 200)].into());
        assert_eq!(
            [30, 30, 30, 30].map(|len| gaps.take(len)),
            [Some(100), Some(130), Some(160), None]
        );
        gaps.give(100, 30);
        gaps.give(160, 30);
        assert_eq!([41, 40, 10].map(|len| gaps.take(len)), [None, Some(160), Some(100)]);
        [(160, 40), (100, 10), (130, 30)]
            .into_iter()
            .for_each(|(start, len)| gaps.give(start, len));
        assert_eq!(gaps.0, [(100, 200)].into());
    }

    #[test]
    fn a_claim_gets_what_is_free_beside_what_is_taken_and_names_what_is_not() {
        let device = crate::discovery::devices_of("cpu").unwrap()[3];
        device.executor().open().unwrap();
        let at = |units| Span::new(0x3100_0000_0000 + units * UNIT, 8).unwrap();
        Claim::new([at(1)]).place(device).unwrap();
        assert_eq!(Claim::new([at(1)]).place(device).unwrap_err().0.start(), at(1).start());

        let [below, taken, above] = [0, 1, 2].map(|units| at((1 << 20) + units));
        device.driver().reserve(taken.start(), UNIT).unwrap();
        Claim::new([below, above]).place(device).unwrap();
        for span in [below, above] {
            // SAFETY: the CPU device's memory is this process's.
            let word = unsafe { *core::ptr::with_exposed_provenance::<u64>(span.start() as usize) };
            assert_eq!(word, 0);
        }
    }

    #[test]
    fn runs_are_whole_units_and_do_not_touch() {
        let span = |(start, len)| Span::new(start, len).unwrap();
        let runs = covering_runs([(95, 1), (11, 30), (12, 1), (50, 10), (71, 9)].map(span), 10);
        assert_eq!(runs, [(10, 50), (70, 10), (90, 10)].map(span));
    }
}
