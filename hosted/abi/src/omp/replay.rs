//! Records kernels with their memory, and runs them again, in the files of `llvm-omp-kernel-replay`.
//!
//! A recording holds the allocations that a kernel can reach from its arguments, side by side at
//! made-up addresses. A replay moves them to wherever it gets memory. Both take an aligned word for
//! a pointer if it points into that memory.

use super::devices::{self, Target};
use super::ffi::{ArgumentArrays, Ident, KernelArguments, map};
use super::kernel::Kernel;
use super::memory::FAILED;
use super::program::Loaded;
use super::{diagnostics, library, tool};
use crate::boundary::{Failure, Result, array, or_report};
use core::ffi::c_int;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard::internal::{Plan, settings};
use outboard_core::Span;
use outboard_core::driver::{Arguments, Global, Launch};
use outboard_core::executor::{Region, Shell};
use outboard_core::heap::{Allocation, Pool, Request};

use parking_lot::Mutex;
use std::collections::BTreeMap;

/// Where a recording says that its memory was. No real address or likely number is near it.
const RECORDED_AT: u64 = 0x4f42_5252_0000_0000;
const ALIGNMENT: u64 = 256;

#[derive(Clone, Copy)]
enum Mode {
    Record,
    Replay { memory: Allocation, len: u64, recorded_at: u64 },
}

/// By device number, with whether the memory is saved after each kernel.
static MODES: Mutex<BTreeMap<usize, (Mode, bool)>> = Mutex::new(BTreeMap::new());
static ANY_RECORDING: AtomicBool = AtomicBool::new(false);

fn start_recording(target: &Target, save_output: bool) {
    MODES.lock().insert(target.number, (Mode::Record, save_output));
    ANY_RECORDING.store(true, Relaxed);
}

pub(super) fn record_if_wanted(target: &Target) {
    if settings().record {
        start_recording(target, settings().save_output);
    }
}

#[inline]
pub(super) fn may_record() -> bool {
    ANY_RECORDING.load(Relaxed)
}

fn save(kernel: &Kernel, ending: &str, bytes: &[u8]) -> Result<()> {
    let path = format!("{}.{ending}", kernel.name.to_string_lossy());
    std::fs::write(&path, bytes)
        .map_err(|error| Failure::new(format_args!("cannot write {path}: {error}")))
}

fn fetch(program: Loaded, address: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    program.read(Global { address, len }, &mut bytes).map(|()| bytes)
}

fn move_pointers(bytes: &mut [u8], mut moved: impl FnMut(u64) -> Option<u64>) {
    for word in bytes.as_chunks_mut().0 {
        *word = moved(u64::from_ne_bytes(*word)).map_or(*word, u64::to_ne_bytes);
    }
}

/// The allocations in a recording, each with its offset there.
#[derive(Default)]
struct Reached {
    parts: Vec<(Span, u64)>,
    offsets: BTreeMap<u64, u64>,
    len: u64,
}

impl Reached {
    /// The recorded address for a device address, whose allocation is added if `may_add`.
    fn place(&mut self, target: &Target, address: u64, may_add: bool) -> Option<u64> {
        let span = target.device.ledger().heap.find(address)?.span;
        if may_add && !self.offsets.contains_key(&span.start()) {
            let offset = self.len.next_multiple_of(ALIGNMENT) + span.start() % ALIGNMENT;
            self.offsets.insert(span.start(), offset);
            self.parts.push((span, offset));
            self.len = offset + span.len();
        }
        Some(RECORDED_AT + self.offsets.get(&span.start())? + (address - span.start()))
    }

    fn snapshot(&mut self, program: Loaded, may_add: bool) -> Result<Vec<u8>> {
        let (mut all, mut next) = (Vec::new(), 0);
        while let Some(&(span, offset)) = self.parts.get(next) {
            let mut bytes = fetch(program, span.start(), span.len())?;
            move_pointers(&mut bytes, |word| self.place(program.target, word, may_add));
            all.resize(offset as usize, 0);
            all.extend(bytes);
            next += 1;
        }
        Ok(all)
    }
}

/// [`Executor::run_region`](outboard_core::executor::Executor::run_region), recorded if its device
/// is set to that.
///
/// # Safety
///
/// As for that, and `asked` is as the compiler made it.
#[cold]
pub(super) unsafe fn run_region(
    kernel: &Kernel,
    asked: &KernelArguments,
    region: &mut Region,
    plan: &Plan,
    launch: &Launch<'_>,
) -> Result<()> {
    let (program, target) = (kernel.program, kernel.program.target);
    let executor = target.executor();
    let mode = MODES.lock().get(&target.number).copied();
    let (Some((Mode::Record, save_output)), Arguments::Words(words)) = (mode, launch.arguments)
    else {
        // SAFETY: the caller's promise.
        return Ok(unsafe { executor.run_region(region, plan, launch) }?);
    };
    executor.wait(region.lease())?;
    let mut reached = Reached::default();
    let (mut pointers, mut offsets) = (Vec::new(), Vec::new());
    // SAFETY: the caller's promise.
    let arguments = unsafe { super::arguments::Arguments::new(asked.count.into(), asked.arrays) };
    // For `a[10:5]` the kernel gets `a`, which lies before what was allocated.
    let leads = arguments.iter().filter(|argument| argument.is(map::PARAMETER)).map(|argument| {
        if argument.is(map::LITERAL) || argument.is(map::POINTER_AND_OBJECT) {
            0
        } else {
            argument.begin.wrapping_sub(argument.base)
        }
    });
    let environment = (asked.version >= 3).then_some(0);
    for (&word, lead) in words.iter().zip(environment.into_iter().chain(leads)) {
        let inside = word.wrapping_add(lead);
        pointers.push(reached.place(target, inside, true).unwrap_or(inside) as i64);
        offsets.push(word.wrapping_sub(inside) as i64);
    }
    let memory = reached.snapshot(program, true)?;
    let description = serde_json::json!({
        "Name": kernel.name.to_string_lossy(),
        "NumArgs": words.len(),
        "ArgPtrs": pointers,
        "ArgOffsets": offsets,
        "NumTeamsClause": asked.teams[0],
        "ThreadLimitClause": asked.threads[0],
        "LoopTripCount": asked.trips,
        "DeviceId": target.number,
        "DeviceMemorySize": memory.len(),
        "BumpAllocVAStart": RECORDED_AT,
    });
    let owner = library::all()
        .into_iter()
        .find(|library| library.entries.iter().any(|entry| entry.name == kernel.name));
    let Some(image) = owner.as_ref().and_then(|library| library.image_for(target.device)) else {
        fail!("its library is gone")
    };
    save(kernel, "image", image.bytes)?;
    save(kernel, "memory", &memory)?;
    save(kernel, "json", description.to_string().as_bytes())?;
    // SAFETY: the caller's promise.
    unsafe { executor.run_region(region, plan, launch) }?;
    if save_output {
        executor.wait(region.lease())?;
        save(kernel, "original.output", &reached.snapshot(program, false)?)?;
    }
    Ok(())
}

/// Returns how far below its recorded address the memory will be.
fn activate(
    device: i64,
    len: u64,
    recorded_at: u64,
    record: bool,
    save_output: bool,
) -> Result<u64> {
    let Some(target) = devices::by_number(device)? else {
        fail!("the host cannot record or replay")
    };
    let earlier = MODES.lock().remove(&target.number);
    if let Some((Mode::Replay { memory, .. }, _)) = earlier {
        // SAFETY: a replay waits for its kernel.
        unsafe { target.executor().free_allocation(memory) }?;
    }
    if record {
        start_recording(target, save_output);
        return Ok(0);
    }
    let memory = target
        .executor()
        .allocate(&Request::new(Pool::Device, len.max(1)).aligned(ALIGNMENT).for_runtime())?;
    MODES.lock().insert(target.number, (Mode::Replay { memory, len, recorded_at }, save_output));
    Ok(if recorded_at == 0 { 0 } else { recorded_at.wrapping_sub(memory.address()) })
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
    let Some((Mode::Replay { memory, len: room, recorded_at }, save_output)) = mode else {
        fail!("__tgt_activate_record_replay has not set device {} to replay", target.number)
    };
    let (start, len) = (memory.address(), recorded.len() as u64);
    if len > room {
        fail!("the recording has {len} bytes, and {room} were set aside for it");
    }
    let (kernel, executor) = (target.kernel(host)?, target.executor());
    let between = |from: u64, to: u64| {
        move |word: u64| {
            (recorded_at != 0 && word.wrapping_sub(from) < len).then(|| word - from + to)
        }
    };
    let mut bytes = recorded.to_vec();
    move_pointers(&mut bytes, between(recorded_at, start));
    let _told = tool::region(target, asked.teams[0]);
    kernel.program.write(Global { address: start, len }, &bytes[..])?;
    let launch = Launch { arguments: Arguments::Words(words), ..kernel.shape(asked)? };
    diagnostics::launching(target, &kernel, &launch);
    // SAFETY: the caller's promise.
    executor.with_queue(|lease| unsafe { executor.launch(lease, &launch) })?;
    if save_output {
        let mut bytes = fetch(kernel.program, start, len)?;
        move_pointers(&mut bytes, between(start, recorded_at));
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
