//! Records kernels and runs them again in LLVM's own files, for `llvm-omp-kernel-replay`. Outboard's
//! recordings are another thing, whose means of capture and placement this uses.
//!
//! The memory file is one run of addresses: the used part of the device's fixed range, and behind it
//! whatever lay elsewhere, with the pointers to that mended.

use super::devices::{self, Target};
use super::ffi::{ArgumentArrays, Ident, KernelArguments};
use super::kernel::Kernel;
use super::memory::FAILED;
use super::{diagnostics, library, tool};
use crate::boundary::{Failure, Result, array, or_report};
use core::ffi::c_int;
use core::ptr::{null, null_mut};
use outboard::internal::record::{self, Claim, Moves, Peephole, Recorder, Region};
use outboard::internal::watch::{AtomicFile, unobserved};
use outboard::internal::{Device, say, settings};
use outboard_core::Span;
use outboard_core::driver::{Arguments, Global, Launch};
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::observe::{Happening, Observer};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

/// Where the memory is said to start if there is no fixed range. No likely number is near it.
const NOWHERE: u64 = 0x4f42_5252_0000_0000;
const ALIGNMENT: u64 = 256;
/// A word up to this far before the memory is taken for a pointer.
const LONGEST_LEAD: u64 = 1 << 36;

#[derive(Clone, Copy)]
enum Mode {
    Record,
    /// `borrowed` is the heap's memory that stands in if the recorded addresses could not be had.
    Replay {
        recorded_at: u64,
        room: u64,
        borrowed: Option<Allocation>,
    },
}

/// By device number, with whether the memory is saved after each kernel.
static MODES: Mutex<BTreeMap<usize, (Mode, bool)>> = Mutex::new(BTreeMap::new());
static SCRIBES: Mutex<BTreeMap<usize, &Scribe>> = Mutex::new(BTreeMap::new());

fn start_recording(target: &'static Target, save_output: bool) -> Result<()> {
    if record::is_recording() {
        fail!("LLVM's recordings cannot be made under `outboard record`");
    }
    MODES.lock().insert(target.number, (Mode::Record, save_output));
    let new = || &*Box::leak(Box::new(Scribe { target, running: Mutex::default() }));
    target.device.fix_addresses();
    target.device.watch(*SCRIBES.lock().entry(target.number).or_insert_with(new));
    Ok(())
}

pub(super) fn record_if_wanted(target: &'static Target) {
    if settings().record {
        or_report("LIBOMPTARGET_RECORD", (), || start_recording(target, settings().save_output));
    }
}

fn save(kernel: &Kernel, ending: &str, bytes: &[u8]) -> Result<()> {
    let path = format!("{}.{ending}", kernel.name.to_string_lossy());
    let saved = AtomicFile::create(path.as_ref()).and_then(|mut file| {
        file.write_all(bytes)?;
        file.commit()
    });
    saved.map_err(|error| Failure::new(format_args!("cannot write {path}: {error}")))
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
struct Scribe {
    target: &'static Target,
    /// The kernel whose output is to be saved.
    running: Mutex<Option<(Arc<Kernel>, Run)>>,
}

impl Scribe {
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
        let description = serde_json::json!({
            "Name": kernel.name.to_string_lossy(),
            "NumArgs": words.len(),
            "ArgPtrs": pointers,
            "ArgOffsets": offsets,
            "NumTeamsClause": launch.grid[0],
            "ThreadLimitClause": threads,
            "LoopTripCount": 0,
            "DeviceId": number,
            "DeviceMemorySize": run.len,
            "BumpAllocVAStart": run.start,
        });
        let owner = library::all()
            .into_iter()
            .find(|library| library.entries.iter().any(|entry| entry.name == kernel.name));
        let Some(image) = owner.as_ref().and_then(|library| library.image_for(device)) else {
            fail!("its library is gone")
        };
        save(kernel, "image", image.bytes)?;
        // SAFETY: the caller's promise.
        save(kernel, "memory", &unsafe { run.bytes() }?)?;
        save(kernel, "json", description.to_string().as_bytes()).map(|()| run)
    }
}

fn complain(kernel: &Kernel, failure: &Failure) {
    say(format_args!("error: cannot record {kernel}: {failure}"));
}

impl Recorder for Scribe {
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

impl Observer for Scribe {
    fn observe(&self, happening: &Happening<'_>) {
        unobserved(|| record::take_turns(self, self.target.device, happening));
    }
}

/// Returns how far below its recorded address the memory will be.
fn activate(
    device: i64,
    room: u64,
    recorded_at: u64,
    record: bool,
    save_output: bool,
) -> Result<u64> {
    let Some(target) = devices::by_number(device)? else {
        fail!("the host cannot record or replay")
    };
    let earlier = MODES.lock().remove(&target.number);
    if let Some((Mode::Replay { borrowed: Some(memory), .. }, _)) = earlier {
        // SAFETY: a replay waits for its kernel.
        unsafe { target.executor().free_allocation(memory) }?;
    }
    if record {
        return start_recording(target, save_output).map(|()| 0);
    }
    target.executor().open()?;
    let recorded = Span::new(recorded_at, room.max(1)).filter(|_| recorded_at != 0);
    let borrowed =
        match recorded.is_some_and(|span| Claim::new([span]).place(target.device).is_ok()) {
            true => None,
            false => Some(target.executor().allocate(
                &Request::new(Pool::Device, room.max(1)).aligned(ALIGNMENT).for_runtime(),
            )?),
        };
    MODES.lock().insert(target.number, (Mode::Replay { recorded_at, room, borrowed }, save_output));
    Ok(recorded.and(borrowed).map_or(0, |memory| recorded_at.wrapping_sub(memory.address())))
}

/// # Safety
///
/// The kernel is sound with these arguments, in this shape, on this memory.
unsafe fn replay(
    device: i64,
    host: u64,
    recorded: &[u8],
    words: &[u64],
    asked: &KernelArguments,
) -> Result<()> {
    let Some(target) = devices::for_construct(device)? else {
        fail!("there is no device to replay on")
    };
    let mode = MODES.lock().get(&target.number).copied();
    let Some((Mode::Replay { recorded_at, room, borrowed }, save_output)) = mode else {
        fail!("__tgt_activate_record_replay has not set device {} to replay", target.number)
    };
    let (start, len) =
        (borrowed.map_or(recorded_at, |memory| memory.address()), recorded.len() as u64);
    if len > room {
        fail!("the recording has {len} bytes, and {room} were set aside for it");
    }
    let (kernel, executor) = (target.kernel(host)?, target.executor());
    let mend = |bytes: &mut [u8], from: u64, to: u64| {
        let mut moves = Moves::default();
        if let Some(span) = Span::new(from, len).filter(|_| recorded_at != 0 && from != to) {
            moves.add(span, to);
        }
        moves.apply(bytes);
    };
    let (memory, mut bytes) = (Global { address: start, len }, recorded.to_vec());
    mend(&mut bytes, recorded_at, start);
    let _told = tool::region(target, asked.teams[0]);
    kernel.program.write(memory, &bytes[..])?;
    let launch = kernel.shape(asked)?.with_arguments(Arguments::Words(words));
    diagnostics::launching(target, &kernel, &launch);
    // SAFETY: the caller's promise.
    executor.with_queue(|lease| unsafe { executor.launch(lease, &launch) })?;
    if save_output {
        kernel.program.read(memory, &mut bytes)?;
        mend(&mut bytes, start, recorded_at);
        save(&kernel, "replay.output", &bytes)?;
    }
    Ok(())
}

export! {
    /// The caller of a replay subtracts `offset` from each argument that points into the recording.
    fn __tgt_activate_record_replay(device: i64, len: u64, recorded_at: u64, record: bool, save_output: bool, offset: *mut u64) -> c_int {
        or_report("__tgt_activate_record_replay", FAILED, || {
            let moved = activate(device, len, recorded_at, record, save_output)?;
            // SAFETY: the caller gives room for the answer.
            if let Some(offset) = unsafe { offset.as_mut() } {
                *offset = moved;
            }
            Ok(0)
        })
    }

    fn __tgt_target_kernel_replay(
        _location: *const Ident, device: i64, host: u64, memory: *const u8, len: i64, pointers: *const u64, offsets: *const u64,
        count: i32, teams: i32, threads: i32, trips: u64,
    ) -> c_int {
        let arrays = ArgumentArrays { bases: null_mut(), begins: null(), sizes: null(), kinds: null(), names: null(), mappers: null() };
        let asked = KernelArguments::version_1(0, arrays, trips, teams, threads);
        // SAFETY: the caller gives a recording of this kernel, with arrays of these lengths.
        or_report("__tgt_target_kernel_replay", FAILED, || unsafe {
            let [pointers, offsets] = [pointers, offsets].map(|list| array(list, count.max(0) as usize));
            let offsets = offsets.iter().chain(core::iter::repeat(&0));
            let words: Vec<_> = pointers.iter().zip(offsets).map(|(pointer, &offset)| pointer.wrapping_add(offset)).collect();
            replay(device, host, array(memory, len.max(0) as usize), &words, &asked).map(|()| 0)
        })
    }
}
