//! The calls by which `llvm-omp-kernel-replay` runs a kernel again from LLVM's own files.

use super::ffi::{ArgumentArrays, Ident, KernelArguments};
use super::memory::FAILED;
use super::record::{ALIGNMENT, MODES, Mode, save, start_recording};
use super::{devices, diagnostics, tool};
use crate::boundary::{Result, array, or_report};
use crate::unserved::check_libomptarget;
use core::ffi::c_int;
use outboard_core::Span;
use outboard_core::driver::{Arguments, Global};
use outboard_core::heap::{Pool, Request};
use outboard_engine::Claim;
use outboard_engine::llvm_releases::LlvmRelease;
use outboard_tools::record::Moves;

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
    super::deferred_waits::stop();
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
    kernel.module.write(memory, &bytes[..])?;
    let launch = kernel.shape(asked)?.with_arguments(Arguments::Words(words));
    diagnostics::launching(target, &kernel, &launch);
    // SAFETY: the caller's promise.
    executor.with_queue(|lease| unsafe { executor.launch(lease, &launch) })?;
    if save_output {
        kernel.module.read(memory, &mut bytes)?;
        mend(&mut bytes, start, recorded_at);
        save(&kernel, "replay.output", &bytes)?;
    }
    Ok(())
}

export! {
    /// The caller of a replay subtracts `offset` from each argument that points into the recording.
    fn __tgt_activate_record_replay(device: i64, len: u64, recorded_at: u64, record: bool, save_output: bool, offset: *mut u64) -> c_int {
        or_report("__tgt_activate_record_replay", FAILED, || {
            // Its other parameters have changed, and its recordings too.
            if outboard_process::files::caller().and_then(check_libomptarget).is_some_and(|it| !it.replay_is_served) {
                let served = LlvmRelease::describe(|it| it.replay_is_served).unwrap_or_default();
                fail!("Outboard takes the recording calls of LLVM {served} only; use `outboard record` and `outboard replay`");
            }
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
        let asked = KernelArguments::version_1(0, ArgumentArrays::NONE, trips, teams, threads);
        // SAFETY: the caller gives a recording of this kernel, with arrays of these lengths.
        or_report("__tgt_target_kernel_replay", FAILED, || unsafe {
            let [pointers, offsets] = [pointers, offsets].map(|list| array(list, count.max(0) as usize));
            let offsets = offsets.iter().chain(core::iter::repeat(&0));
            let words: Vec<_> = pointers.iter().zip(offsets).map(|(pointer, &offset)| pointer.wrapping_add(offset)).collect();
            replay(device, host, array(memory, len.max(0) as usize), &words, &asked).map(|()| 0)
        })
    }
}
