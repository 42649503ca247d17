//! The program's device buffers: which of them kernels can reach, and which are made and dropped
//! again and again.

use super::findings::{Case, Culprit, Fault, Findings};
use super::{MOST_RECORDS, SMALLEST_JUDGED};
use outboard_core::Span;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Making the same buffer this often at one place is worth a finding.
const OFTEN: u64 = 4;
/// Smaller allocations are not counted as repeats, because GCC's code makes one for the arguments
/// of each region.
const SMALLEST_ALLOCATION: u64 = 1024;

/// A mapping or an allocation.
#[derive(Clone, Copy)]
pub(in crate::profile) struct Buffer {
    pub(in crate::profile) device: Span,
    /// 0 for an allocation.
    host: u64,
    pub(super) label: usize,
}

impl Buffer {
    pub(in crate::profile) fn mapping(host: Span, device: u64, label: usize) -> Self {
        Self { device: super::span(device, host.len()), host: host.start(), label }
    }

    pub(in crate::profile) fn allocation(device: Span) -> Self {
        Self { device, host: 0, label: 0 }
    }

    pub(in crate::profile) fn is_judged(&self) -> bool {
        self.device.len() >= SMALLEST_JUDGED
    }
}

/// Who may read some device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// No kernel has been given its address.
    Nobody,
    /// Any kernel: one that had the address may have stored it.
    Kernels,
    /// Any kernel, and libraries if the program passes on the address that it has.
    Program,
    /// The program asked for the address of a mapping, as it does to call a library.
    Libraries,
}

/// A call, and the host address and length of what it makes.
type Origin = (usize, u64, u64);

struct Live {
    end: u64,
    origin: Origin,
    reach: Reach,
    /// How many kernels had been launched before any could reach it.
    unreached_until: u64,
}

#[derive(Default)]
struct Cycle {
    /// Those made and dropped, and not yet made again.
    dropped: u64,
    repeats: u64,
    /// The time of the repeats that are not in the findings yet.
    time: u64,
}

/// Of one device.
#[derive(Default)]
pub(super) struct Buffers {
    /// By device address.
    live: BTreeMap<u64, Live>,
    /// The device address of each mapping, by host address.
    mapped: BTreeMap<u64, u64>,
    cycles: FxHashMap<Origin, Cycle>,
    pub(super) launches: u64,
}

impl Buffers {
    pub(super) fn add(
        &mut self,
        buffer: Buffer,
        culprit: Culprit,
        took: u64,
        findings: &mut Findings,
    ) {
        let Buffer { device, host, .. } = buffer;
        let origin = (culprit.row.id(), host, device.len());
        let (reach, fault) = if host == 0 {
            (Reach::Program, Fault::Reallocated)
        } else {
            (Reach::Nobody, Fault::Remapped)
        };
        self.live
            .insert(device.start(), Live { end: device.end(), origin, reach, unreached_until: 0 });
        if host != 0 {
            self.mapped.insert(host, device.start());
        }
        let Some(cycle) = self.cycles.get_mut(&origin).filter(|cycle| cycle.dropped != 0) else {
            return;
        };
        (cycle.dropped, cycle.repeats, cycle.time) =
            (cycle.dropped - 1, cycle.repeats + 1, cycle.time + took);
        if cycle.repeats >= OFTEN - 1 {
            let count = if cycle.repeats == OFTEN - 1 { cycle.repeats } else { 1 };
            let time = core::mem::take(&mut cycle.time);
            findings.add(Case { count, time, ..Case::new(fault, culprit, count * device.len()) });
        }
    }

    pub(super) fn remove(&mut self, address: u64) {
        let Some(Live { origin: origin @ (_, host, len), .. }) = self.live.remove(&address) else {
            return;
        };
        if self.mapped.get(&host) == Some(&address) {
            self.mapped.remove(&host);
        }
        if host != 0 || len >= SMALLEST_ALLOCATION {
            if self.cycles.len() >= MOST_RECORDS {
                self.cycles.clear();
            }
            self.cycles.entry(origin).or_default().dropped += 1;
        }
    }

    pub(super) fn end_of(&self, address: u64) -> Option<u64> {
        self.live.get(&address).map(|live| live.end)
    }

    fn widen(&mut self, address: u64, reach: Reach) {
        let nearest = self.live.range_mut(..=address).next_back();
        if let Some((_, live)) = nearest.filter(|(_, live)| address < live.end) {
            if live.reach == Reach::Nobody {
                live.unreached_until = self.launches;
            }
            live.reach = live.reach.max(reach);
        }
    }

    pub(super) fn alias(&mut self, host: u64, reach: Reach) {
        let below =
            self.mapped.range(..=host).next_back().map(|(&start, &device)| (host - start, device));
        let inside = below.filter(|(offset, device)| {
            self.live.get(device).is_some_and(|live| *offset < live.end - device)
        });
        if let Some((offset, device)) = inside {
            self.widen(device + offset, reach);
        }
    }

    /// Any word of the arguments may be an address.
    pub(super) fn launch(&mut self, words: impl Iterator<Item = u64>) {
        if !self.mapped.is_empty() {
            words.for_each(|word| self.widen(word, Reach::Kernels));
        }
        self.launches += 1;
    }

    /// What is wrong with an upload to `address`, made after `launches` kernels, if it ends now.
    pub(super) fn fault_of_upload(&self, address: u64, launches: u64) -> Option<Fault> {
        let live = self
            .live
            .range(..=address)
            .next_back()
            .map(|(_, live)| live)
            .filter(|live| address < live.end);
        // Memory that we did not see made is a variable of the image, or a library's.
        let (reach, from) =
            live.map_or((Reach::Program, 0), |live| (live.reach, live.unreached_until));
        match reach {
            Reach::Nobody => Some(Fault::UnusedUpload),
            _ if self.launches > launches.max(from) => None,
            Reach::Kernels => Some(Fault::UnusedUpload),
            Reach::Program => Some(Fault::UnusedHere),
            Reach::Libraries => None,
        }
    }
}
