//! Telling whether two runs of bytes are the same, without keeping either.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use outboard_core::Span;
use outboard_core::driver::Direction;
use outboard_engine::Device;
use twox_hash::XxHash3_64;

/// Chunks are hashed apart, so that threads can share the work and a device is read piece by piece.
const CHUNK: usize = 1 << 20;
/// Fewer bytes than this are hashed in less time than it takes to wake a thread.
const CHUNKS_PER_THREAD: usize = 2;

fn chunk(index: usize, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(index as u64, bytes)
}

/// # Safety
///
/// The memory can be read, and stays so while the slice is used.
pub(super) unsafe fn host_bytes<'a>(host: Span) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        core::slice::from_raw_parts(
            core::ptr::with_exposed_provenance(host.start() as usize),
            host.len() as usize,
        )
    }
}

/// The hash of all the bytes.
pub(super) fn whole(bytes: &[u8]) -> u64 {
    if bytes.len() <= CHUNK {
        return chunk(0, bytes);
    }
    let (next, sum) = (AtomicUsize::new(0), AtomicU64::new(0));
    let threads = outboard_engine::copy_threads().min(bytes.len() / CHUNK / CHUNKS_PER_THREAD);
    // The work cannot fail.
    let _ = outboard_engine::fan_out(threads, &|| loop {
        let index = next.fetch_add(1, Relaxed);
        let Some(part) = bytes.chunks(CHUNK).nth(index) else { return Ok(()) };
        sum.fetch_add(chunk(index, part), Relaxed);
    });
    sum.into_inner()
}

/// The hash of a few bytes from all over the range. It is a cheap way to notice that most of the
/// range has been overwritten.
pub(super) fn sparse_hash(bytes: &[u8]) -> u64 {
    let samples =
        bytes.chunks(bytes.len().div_ceil(64).max(8)).map(|part| &part[..part.len().min(8)]);
    samples.fold(0, XxHash3_64::oneshot_with_seed)
}

/// What [`whole`] gives for the bytes on the device, if they can be read.
pub(super) fn on_device(device: &Device, span: Span) -> Option<u64> {
    const AT_ONCE: usize = 8 * CHUNK;
    let (len, mut sum) = (span.len() as usize, 0u64);
    let mut buffer = vec![0u8; len.min(AT_ONCE)];
    for offset in (0..len).step_by(AT_ONCE) {
        let part = &mut buffer[..AT_ONCE.min(len - offset)];
        let (to, from) =
            (part.as_mut_ptr().expose_provenance() as u64, span.start() + offset as u64);
        // SAFETY: the buffer is ours, and callers name memory that the program is using.
        unsafe { device.executor().copy(Direction::ToHost, to, from, part.len() as u64) }.ok()?;
        let hashes =
            part.chunks(CHUNK).zip(offset / CHUNK..).map(|(part, index)| chunk(index, part));
        sum = hashes.fold(sum, u64::wrapping_add);
    }
    Some(sum)
}
