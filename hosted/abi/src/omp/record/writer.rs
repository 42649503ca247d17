//! Writes LLVM's files for each kernel that is launched.
//!
//! The memory file is one run of addresses: the used part of the device's fixed range, and behind it
//! whatever lay elsewhere, with the pointers to that mended.

use super::super::kernel::Kernel;
use super::super::library;
use super::super::target::Target;
use super::{ALIGNMENT, MODES, Mode, save};
use crate::boundary::{Failure, Result};
use outboard_core::Span;
use outboard_core::driver::{Arguments, Launch};
use outboard_core::observe::{Happening, Observer};
use outboard_engine::observers::unobserved;
use outboard_engine::{Device, say};
use outboard_tools::record;
use outboard_tools::record::{Moves, Peephole, Recorder, Region};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where the memory is said to start if there is no fixed range. No likely number is near it.
const NOWHERE: u64 = 0x4f42_5252_0000_0000;
/// A word up to this far before the memory is taken for a pointer.
const LONGEST_LEAD: u64 = 1 << 36;

/// Gives the device its writer, which stays for good and writes while the mode is to record.
pub(super) fn observe(target: &'static Target) {
    static WRITERS: Mutex<BTreeMap<usize, &Writer>> = Mutex::new(BTreeMap::new());
    let new = || &*Box::leak(Box::new(Writer { target, running: Mutex::default() }));
    target.device.fix_addresses();
    target.device.observe_with(*WRITERS.lock().entry(target.number).or_insert_with(new));
}

/// The device's allocations as one run of addresses.
struct Run {
    start: u64,
    len: u64,
    regions: Vec<Region>,
    moves: Moves,
    peephole: Peephole<'static>,
}

impl Run {
    fn of(device: &'static Device, launch: &Launch<'_>) -> Result<Self> {
        let (regions, range) = (record::allocations(device, launch), device.fixed_range());
        let spans = regions.iter().map(|region| region.span);
        let (inside, outside): (Vec<_>, Vec<_>) =
            spans.partition(|&span| range.is_some_and(|range| range.covers(span)));
        let start = range.map_or(NOWHERE, Span::start);
        let (mut end, mut moves) =
            (inside.last().map_or(start, |span| span.end()), Moves::default());
        for span in outside {
            let place = end.next_multiple_of(ALIGNMENT) + span.start() % ALIGNMENT;
            moves.add(span, place);
            end = place + span.len();
        }
        Ok(Self { start, len: end - start, regions, moves, peephole: Peephole::new(device)? })
    }

    /// An argument as a pointer and an offset. If the memory has to move, LLVM's tool moves only
    /// pointers into it; but for `a[100:5]` the kernel gets `a`, which can lie before it.
    fn argument(&self, word: u64) -> (i64, i64) {
        let word = self.moves.moved(word);
        let lead = self.start.checked_sub(word).filter(|&lead| lead <= LONGEST_LEAD).unwrap_or(0);
        ((word + lead) as i64, -(lead as i64))
    }

    /// # Safety
    ///
    /// It is still the recorder's turn in which this was made.
    unsafe fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut all = vec![0; self.len as usize];
        for region in &self.regions {
            let at = self.moves.moved(region.span.start()) - self.start;
            let place = |offset, piece: &[u8]| -> Result<()> {
                all[(at + offset) as usize..][..piece.len()].copy_from_slice(piece);
                Ok(())
            };
            // SAFETY: the caller's promise.
            unsafe { self.peephole.read(region, place) }?;
        }
        self.moves.apply(&mut all);
        Ok(all)
    }
}

/// Writes the files for one device's kernels.
struct Writer {
    target: &'static Target,
    /// The kernel whose output is to be saved.
    running: Mutex<Option<(Arc<Kernel>, Run)>>,
}

impl Writer {
    /// # Safety
    ///
    /// It is a recorder's turn.
    unsafe fn save_input(&self, kernel: &Kernel, threads: u32, launch: &Launch<'_>) -> Result<Run> {
        let Target { device, number, .. } = *self.target;
        let Arguments::Words(words) = launch.arguments else {
            fail!("its arguments are not words")
        };
        let mut run = Run::of(device, launch)?;
        let (pointers, offsets): (Vec<_>, Vec<_>) =
            words.iter().map(|&word| run.argument(word)).unzip();
        let description = Description {
            name: kernel.name.to_string_lossy().into_owned(),
            num_args: words.len(),
            arg_ptrs: pointers,
            arg_offsets: offsets,
            num_teams_clause: launch.grid[0],
            thread_limit_clause: threads,
            loop_trip_count: 0,
            device_id: number,
            device_memory_size: run.len,
            bump_alloc_start: run.start,
        };
        let owner = library::all()
            .into_iter()
            .find(|library| library.entries.iter().any(|entry| entry.name == kernel.name));
        let Some(image) = owner.as_ref().and_then(|library| library.image_for(device)) else {
            fail!("its library is gone")
        };
        save(kernel, "image", image.bytes)?;
        // SAFETY: the caller's promise.
        save(kernel, "memory", &unsafe { run.bytes() }?)?;
        save(
            kernel,
            "json",
            &serde_json::to_vec(&description).map_err(crate::boundary::Failure::new)?,
        )
        .map(|()| run)
    }
}

fn complain(kernel: &Kernel, failure: &Failure) {
    say(format_args!("error: cannot record {kernel}: {failure}"));
}

impl Recorder for Writer {
    /// The kernel, its thread limit, and whether its output is saved.
    type Wanted = (Arc<Kernel>, u32, bool);

    fn wants(&self, _: &Device, launch: &Launch<'_>) -> Option<Self::Wanted> {
        let (Mode::Record, save_output) = *MODES.lock().get(&self.target.number)? else {
            return None;
        };
        let kernels = self.target.kernels.read();
        kernels.values().find_map(|kernel| {
            kernel.thread_limit_of(launch).map(|threads| (Arc::clone(kernel), threads, save_output))
        })
    }

    fn before(
        &self,
        _: &Device,
        launch: &Launch<'_>,
        (kernel, threads, save_output): Self::Wanted,
    ) {
        // SAFETY: it is our turn.
        match unsafe { self.save_input(&kernel, threads, launch) } {
            Ok(run) => *self.running.lock() = save_output.then_some((kernel, run)),
            Err(failure) => complain(&kernel, &failure),
        }
    }

    fn after(&self, succeeded: bool) {
        let Some((kernel, mut run)) = self.running.lock().take().filter(|_| succeeded) else {
            return;
        };
        // SAFETY: it is still our turn.
        let saved =
            unsafe { run.bytes() }.and_then(|bytes| save(&kernel, "original.output", &bytes));
        saved.unwrap_or_else(|failure| complain(&kernel, &failure));
    }
}

impl Observer for Writer {
    fn observe(&self, happening: &Happening<'_>) {
        unobserved(|| record::take_turns(self, self.target.device, happening));
    }
}

/// What `llvm-omp-kernel-replay` reads of a launch.
#[derive(serde::Serialize)]
#[serde(rename_all = "PascalCase")]
struct Description {
    name: String,
    num_args: usize,
    arg_ptrs: Vec<i64>,
    arg_offsets: Vec<i64>,
    num_teams_clause: u32,
    thread_limit_clause: u32,
    loop_trip_count: u64,
    device_id: usize,
    device_memory_size: u64,
    #[serde(rename = "BumpAllocVAStart")]
    bump_alloc_start: u64,
}
