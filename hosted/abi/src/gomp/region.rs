//! The region that this thread is in, while libgomp runs it through one of our wrappers.
//!
//! The plugin's interface does not say where one call of the program ends and the next begins. So
//! outside such a region every copy is waited for. Inside, the core's `RegionCopies` says which need
//! not be.

use super::device_wait::ExpectedLaunch;
use super::gpu::Gpu;
use super::profiling;
use crate::boundary::{Result, address, pointer};
use core::cell::Cell;
use outboard_core::driver::Direction;
use outboard_core::internal::region::{Download, Item, RegionCopies};
use outboard_core::transfer::Strided;
use smallvec::SmallVec;

/// A kernel's argument words.
pub(super) type Words = SmallVec<[u64; 64]>;

pub(super) struct Region {
    pub(super) copies: RegionCopies,
    /// Its block starts with the kernel's arguments. That is not so for OpenACC in libgomp 12.
    has_arguments_in_block: bool,
    /// The argument words, if libgomp's upload of them was held back.
    pub(super) arguments: Option<Words>,
    /// It is a `nowait` region, whose kernel can be waited for later.
    pub(super) may_stay_queued: bool,
    /// The kernel has only been queued, as this submission to the main stream.
    pub(super) queued_kernel: Option<u64>,
    /// The last upload that no wait for the kernel covers.
    queued_upload: Option<(&'static Gpu, u64)>,
    /// Until the launch, it tells other threads that their wait could serve this region too.
    pub(super) expected_launch: Option<ExpectedLaunch>,
    /// What has been read ahead.
    buffer: Vec<u8>,
}

thread_local! {
    static CURRENT: Cell<*mut Region> = const { Cell::new(core::ptr::null_mut()) };
}

/// Calls `work` with the region that this thread is in, if there is one.
///
/// An OpenACC profiler's callbacks are code of the program that runs in the middle of a region. So a
/// construct that is being profiled counts as none.
#[inline]
pub(super) fn with<T>(work: impl FnOnce(&mut Region) -> T) -> Option<T> {
    let current = CURRENT.get();
    if current.is_null() || profiling::is_on() {
        return None;
    }
    // Taking it out keeps a nested call from borrowing it again.
    leave();
    // SAFETY: `Region::during` lends it for as long as it is set, and nothing else refers to it.
    let result = work(unsafe { &mut *current });
    CURRENT.set(current);
    Some(result)
}

/// Ends this thread's region early, because code of the program is about to run inside it.
#[inline]
pub(super) fn leave() {
    CURRENT.set(core::ptr::null_mut());
}

impl Region {
    pub(super) fn new(
        gpu: &'static Gpu,
        items: impl Iterator<Item = Item>,
        has_arguments_in_block: bool,
        may_stay_queued: bool,
    ) -> Self {
        Self {
            copies: RegionCopies::new(items),
            has_arguments_in_block,
            arguments: None,
            may_stay_queued,
            queued_kernel: None,
            queued_upload: None,
            expected_launch: (!may_stay_queued).then(|| gpu.device_wait.expect_launch()),
            buffer: Vec::new(),
        }
    }

    /// Makes this the thread's region while `call` has libgomp run it. All uploads have completed
    /// afterwards, except those that a queued kernel follows.
    pub(super) fn during(&mut self, call: impl FnOnce()) -> Result<()> {
        CURRENT.set(self);
        call();
        leave();
        self.expected_launch = None;
        match self.queued_upload {
            Some((gpu, index)) if !gpu.main.progress().has_passed(index) => gpu.land_uploads(),
            _ => Ok(()),
        }
    }

    /// Notes that the kernel is about to be launched, behind the uploads so far.
    pub(super) fn note_launch(&mut self) {
        self.copies.note_launch();
        self.queued_upload = None;
    }

    /// Queues an upload, or holds it back if it is only the kernel's arguments.
    ///
    /// # Safety
    ///
    /// As for `Executor::copy`.
    pub(super) unsafe fn upload(
        &mut self,
        gpu: &'static Gpu,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        self.copies.note_write();
        if self.has_arguments_in_block && self.copies.is_only_arguments(to, len) {
            // SAFETY: the caller vouches for these bytes, which are whole words.
            let word = |at| unsafe { pointer::<u64>(from + 8 * at).read_unaligned() };
            let words: Words = (0..len / 8).map(word).collect();
            if !words.iter().any(|&word| self.copies.is_in_block(word)) {
                self.arguments = Some(words);
                return Ok(());
            }
        }
        // SAFETY: the caller's promise.
        self.queued_upload = Some((gpu, unsafe { gpu.queue_upload(to, from, len) }?));
        Ok(())
    }

    /// Downloads, perhaps together with the results that libgomp will ask for next.
    ///
    /// # Safety
    ///
    /// As for `Executor::copy`.
    pub(super) unsafe fn download(
        &mut self,
        gpu: &Gpu,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        let copy = |to, len| {
            // SAFETY: the caller's ranges, or more of the region's block into the buffer.
            unsafe { gpu.copy(Direction::ToHost, to, from, &Strided::row(len)) }
        };
        let offset = match self.copies.download(from, len) {
            Download::Exact => return copy(to, len),
            Download::Buffered(offset) => offset,
            Download::Ahead(ahead) => {
                self.buffer.clear();
                self.buffer.reserve(ahead as usize);
                copy(address(self.buffer.as_mut_ptr()), ahead)?;
                // SAFETY: the copy has written that many bytes.
                unsafe { self.buffer.set_len(ahead as usize) };
                self.copies.note_read(from, ahead);
                0
            }
        };
        let bytes = &self.buffer[offset as usize..][..len as usize];
        // SAFETY: the caller vouches for the destination.
        unsafe { pointer::<u8>(to).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
