//! In the copy that runs ahead: decides which of the program's accesses are reads of doubtful bytes.
//!
//! The [`Watcher`]'s methods are called in signal handlers.

use super::{Fate, MOST_LEFT, NOTHING, Read, Seen, Test, Watch};
use crate::record::words;
use core::ops::Range;
use core::time::Duration;
use memmap2::{MmapMut, MmapOptions};
use outboard_process::files;
use outboard_process::sandbox::Shared;
use outboard_process::sandbox::run_ahead::{self, Access, PAGE, Watcher};

/// `free` and its like read their own records, which lie in the first bytes of a block.
const ALLOCATORS_BYTES: u64 = 32;
/// A read may turn out to be of bytes that the host itself had changed, so several are noted.
const READS_OF_ONE: u32 = 4;
/// A page in the middle of an array is given up once the host has written to it this often in a row.
const WRITES_TO_PAGE: u32 = 16;

/// Returns what a copy has seen, or `None` in the copy itself. `areas` hold the device's blocks.
pub(super) fn run(watches: &[Watch], areas: &[Range<u64>], limit: Duration) -> Option<Seen> {
    run_ahead::start(NOTHING, limit, |answer| {
        let areas = areas.to_vec().leak();
        crate::check::host::stop_walking_stacks();
        let file = |code: *const ()| files::at(code.addr() as u64).map_or(0..0, |it| it.addresses);
        Some(Watching {
            ranges: watches.iter().map(|it| Watched::new(it, areas)).collect::<Option<_>>()?,
            answer,
            libc: file(libc::gnu_get_libc_version as _),
            ours: file(run as _),
            writes: (0, 0),
            steps_to_note: 0,
            stack: (&raw const limit).addr() as u64,
        })
    })
}

/// A watch, in memory that is not protected.
struct Watched {
    host: Range<u64>,
    /// The device's bytes, or else `None` if the watch is for `pattern`.
    device: Option<u64>,
    pattern: [u8; 4],
    may_be_fields: bool,
    exempt: Vec<Range<u64>>,
    /// A word that points into these on the device is not doubtful: the host needs its own pointer.
    areas: &'static [Range<u64>],
    /// Not zero for each byte that the host has written. Only the pages that are used take memory.
    written: MmapMut,
    unwritten: u64,
    fate: Fate,
    reads: u32,
}

/// # Safety
///
/// The bytes can be read.
unsafe fn bytes<'a>(start: u64, len: u64) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        core::slice::from_raw_parts(
            core::ptr::with_exposed_provenance(start as usize),
            len as usize,
        )
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// `ranges` are in order, and do not overlap.
fn any_holds(ranges: &[Range<u64>], address: u64) -> bool {
    let at = ranges.partition_point(|it| it.end <= address);
    ranges.get(at).is_some_and(|it| it.contains(&address))
}

impl Watched {
    fn new(watch: &Watch, areas: &'static [Range<u64>]) -> Option<Self> {
        let (device, pattern, may_be_fields, exempt) = match watch.test {
            Test::Holds { pattern, may_be_fields } => (None, pattern, may_be_fields, &[][..]),
            Test::Differs { device, unwritten, ref exempt, .. } => {
                (Some(device), unwritten, false, &exempt[..])
            }
        };
        let written =
            MmapOptions::new().len(watch.host.len() as usize).no_reserve_swap().map_anon();
        Some(Self {
            host: watch.host.start()..watch.host.end(),
            device,
            pattern: pattern.to_le_bytes(),
            may_be_fields,
            exempt: exempt.iter().map(|span| span.start()..span.end()).collect(),
            areas,
            written: written.ok()?,
            unwritten: watch.host.len(),
            fate: Fate::Untouched,
            reads: 0,
        })
    }

    /// The first doubtful byte of `range`, which lies in one open page.
    fn first_doubtful(&self, range: &Range<u64>) -> Option<u64> {
        let range = Some(overlap(range, &self.host))
            .filter(|it| !it.is_empty() && self.reads < READS_OF_ONE && self.fate != Fate::Gone)?;
        // SAFETY: the word lies in the same page as the byte, and so does the device's.
        let word_at = |address: u64| unsafe { bytes(address & !3, 4) };
        let Some(device) = self.device else {
            return range.into_iter().find(|&at| word_at(at) == self.pattern);
        };
        let (offset, len) = (range.start - self.host.start, range.end - range.start);
        // SAFETY: the page is open, and the device's bytes are as many as the host's.
        let (here, there) = unsafe { (bytes(range.start, len), bytes(device + offset, len)) };
        let is_pointer = |address: u64| {
            let word = address & !7..(address & !7) + 8;
            // SAFETY: the device has a byte for each of the host's.
            let read = || unsafe { bytes(device + word.start - self.host.start, 8) };
            overlap(&word, &self.host) == word && words(read()).any(|it| any_holds(self.areas, it))
        };
        let is_doubtful = |&at: &u64| {
            // Comparing bytes with the pattern also leaves out the padding that a kernel skips.
            let unwritten = self.pattern[(device + offset + at) as usize % 4];
            ![here[at as usize], unwritten].contains(&there[at as usize])
                && self.written[(offset + at) as usize] == 0
                && !any_holds(&self.exempt, range.start + at)
                && !is_pointer(range.start + at)
        };
        (here != there).then(|| (0..len).find(is_doubtful))?.map(|at| range.start + at)
    }
}

struct Watching {
    ranges: Vec<Watched>,
    answer: Shared<Seen>,
    libc: Range<u64>,
    ours: Range<u64>,
    /// The page that was last written, and how often in a row.
    writes: (u64, u32),
    /// How many more instructions belong in `next` of the last read.
    steps_to_note: usize,
    /// An address on the stack, below all of the program's frames when the copy was made.
    stack: u64,
}

impl Watching {
    fn update(&self, change: impl FnOnce(&mut Seen)) {
        let mut seen = self.answer.get();
        change(&mut seen);
        self.answer.set(seen);
    }

    /// A fate that is unknown stays so, and bytes that are gone stay gone.
    fn settle(&mut self, index: usize, fate: Fate) {
        let known = &mut self.ranges[index].fate;
        if *known != fate && matches!(known, Fate::Untouched | Fate::Touched) {
            *known = fate;
            if index < MOST_LEFT {
                self.update(|seen| seen.fates[index] = fate);
            }
        }
    }

    fn read(&mut self, access: &Access) {
        let is_libc = self.libc.contains(&(access.code as u64));
        let (start, page_end) =
            (access.bytes.start, (access.bytes.start + 1).next_multiple_of(PAGE));
        for index in 0..self.ranges.len() {
            let watched = &mut self.ranges[index];
            // The C library reads past the ends of strings, and copying unwritten bytes is harmless.
            let end = match () {
                () if is_libc
                    && (watched.device.is_none()
                        || start < watched.host.start + ALLOCATORS_BYTES) =>
                {
                    start
                }
                // A wide read copies a whole structure, with the fields that are not in use.
                () if watched.may_be_fields && access.bytes.end - start > 8 => start,
                () if is_libc || watched.may_be_fields => start + 1,
                () => access.bytes.end.min(page_end),
            };
            let Some(address) = watched.first_doubtful(&(start..end)) else { continue };
            watched.reads += 1;
            let mut read = Read { watch: index, address, code: [access.code; _], next: [0; _] };
            let mut depth = 0;
            self.steps_to_note = read.next.len();
            files::walk_stack(|code| {
                if depth != 0 {
                    read.code[depth] = code - 1;
                }
                depth += usize::from(depth != 0 || code.abs_diff(access.code) <= 1);
                depth < read.code.len()
            });
            self.update(|seen| {
                _ = seen.reads.iter_mut().find(|it| it.is_none()).map(|it| *it = Some(read))
            });
        }
    }
}

impl Watcher for Watching {
    fn ranges(&self) -> Vec<Range<u64>> {
        self.ranges.iter().map(|it| it.host.clone()).collect()
    }

    fn wants(&self, page: u64) -> bool {
        self.ranges.iter().any(|it| it.first_doubtful(&(page..page + PAGE)).is_some())
    }

    fn access(&mut self, access: &Access) -> bool {
        for index in 0..self.ranges.len() {
            // Other functions now use that part of the stack.
            if (self.stack..access.stack).contains(&self.ranges[index].host.start) {
                self.ranges[index].reads = READS_OF_ONE;
                self.settle(index, Fate::Gone);
            }
        }
        if access.reads && !self.ours.contains(&(access.code as u64)) {
            self.read(access);
        }
        if !access.writes {
            return true;
        }
        let page = access.bytes.start & !(PAGE - 1);
        let mut is_inside = false;
        for index in 0..self.ranges.len() {
            let watched = &mut self.ranges[index];
            is_inside |= watched.host.start <= page && page + PAGE <= watched.host.end;
            let part = overlap(&access.bytes, &watched.host);
            for at in part.clone() {
                let written = &mut watched.written[(at - watched.host.start) as usize];
                watched.unwritten -= u64::from(core::mem::replace(written, 1) == 0);
            }
            if !part.is_empty() {
                // A pattern may only have been moved, as by a sort.
                let is_gone = watched.unwritten == 0 && watched.device.is_some();
                self.settle(index, if is_gone { Fate::Gone } else { Fate::Touched });
            }
        }
        self.writes = (page, if self.writes.0 == page { self.writes.1 + 1 } else { 1 });
        !is_inside || self.writes.1 < WRITES_TO_PAGE
    }

    fn step(&mut self, code: usize) -> bool {
        let Some(left) = self.steps_to_note.checked_sub(1) else { return false };
        self.steps_to_note = left;
        self.update(|seen| {
            let last = seen.reads.iter_mut().flatten().next_back();
            if let Some(place) = last.and_then(|it| it.next.iter_mut().find(|it| **it == 0)) {
                *place = code;
            }
        });
        left != 0
    }

    fn lose(&mut self, bytes: Range<u64>) {
        for index in 0..self.ranges.len() {
            if !overlap(&bytes, &self.ranges[index].host).is_empty() {
                self.settle(index, Fate::Unknown);
            }
        }
    }

    fn arrive(&mut self) {
        self.update(|seen| seen.has_arrived = true);
    }
}
