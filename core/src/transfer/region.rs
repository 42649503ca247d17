//! Fewer waits for a region whose copies arrive one at a time, as libgomp's do.
//!
//! libgomp runs a region in these steps, with none of the program's code in between:
//!
//! 1. It allocates one block, for the kernel's argument words and all data that is not mapped yet.
//! 2. It uploads into that block, and perhaps into older mappings.
//! 3. It launches the kernel.
//! 4. It takes its lock, downloads each result in the order of their addresses, and releases the lock.
//!
//! One wait for each copy would be most of a short region's time. [`RegionCopies`] follows the steps,
//! and says which copies need no wait of their own. It lives for one region, so nothing that it has
//! read is ever used by a later call of the program.
//!
//! **Why step 4 may read ahead.** Another thread can map the same data while the kernel runs, have
//! cuBLAS write to it, and unmap it. This region then ends the mapping, and must bring back what
//! cuBLAS wrote. So nothing is read behind the kernel. But unmapping needs libgomp's lock, and so the
//! other thread has finished with a result before step 4 starts, or else that result is not
//! downloaded at all. The first download of step 4 can therefore bring the later ones with it.

use crate::ranges::Span;

/// The most bytes that one download reads. That many take about half as long as a wait does.
const WINDOW: u64 = 64 << 10;
/// A larger result leaves no room in the window for another like it.
const LARGEST_RESULT: u64 = WINDOW / 2;
/// libgomp adds this to a block's size, so that it can align the block's start.
const PADDING: u64 = 31;
const WORD: u64 = 8;

/// What a region maps, as far as it bears on the copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// Bytes that come back if this region ends their mapping.
    Result(u64),
    /// Bytes that always come back.
    AlwaysResult(u64),
    /// Bytes of which the kernel gets a private copy.
    Private(u64),
    /// Anything else.
    Other,
}

/// How to get the bytes of a download.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Download {
    /// Copy just them.
    Exact,
    /// Copy this many bytes from the same address into a buffer, and take them from its start. Then
    /// call [`RegionCopies::note_read`].
    Ahead(u64),
    /// Take them from the buffer, at this offset.
    Buffered(u64),
}

/// The copies of one region.
#[derive(Clone, Debug)]
pub struct RegionCopies {
    /// The bytes of the argument words, one for each item.
    arguments: u64,
    /// The most that the block can need for private copies.
    private: u64,
    /// How many results are small enough to share a download, and have not been asked for.
    small_results: u64,
    always_downloads: bool,
    block: Option<Span>,
    is_launched: bool,
    /// The device memory that the buffer holds.
    buffered: Span,
}

impl RegionCopies {
    /// A region that has not allocated its block yet.
    pub fn new(items: impl Iterator<Item = Item>) -> Self {
        let mut region = Self {
            arguments: 0,
            private: 0,
            small_results: 0,
            always_downloads: false,
            block: None,
            is_launched: false,
            buffered: Span::NOWHERE,
        };
        for item in items {
            region.arguments = region.arguments.saturating_add(WORD);
            region.always_downloads |= matches!(item, Item::AlwaysResult(_));
            match item {
                Item::Result(1..=LARGEST_RESULT) | Item::AlwaysResult(1..=LARGEST_RESULT) => {
                    region.small_results = region.small_results.saturating_add(1);
                }
                Item::Private(len) => {
                    let aligned = len.checked_next_multiple_of(WORD).unwrap_or(u64::MAX);
                    region.private = region.private.saturating_add(aligned);
                }
                _ => {}
            }
        }
        region
    }

    /// Notes the region's allocation.
    pub fn note_block(&mut self, block: Span) {
        if !self.is_launched {
            self.block.get_or_insert(block);
        }
    }

    /// Whether an upload is the whole of a block that holds only the argument words. Nobody but the
    /// kernel has a use for that block, so the words may reach it in another way.
    pub fn is_only_arguments(&self, to: u64, len: u64) -> bool {
        let fits = |block: Span| block.start() == to && block.len() == len.saturating_add(PADDING);
        !self.is_launched && len == self.arguments && self.block.is_some_and(fits)
    }

    /// Whether an address lies in the region's block.
    pub fn is_in_block(&self, address: u64) -> bool {
        self.block.is_some_and(|block| block.holds(address))
    }

    /// Whether the region can end while its kernel still runs. That is so if the kernel's arguments
    /// are not in the caller's memory, and no download is expected, which would wait for the kernel.
    pub fn can_outlast_its_call(&self) -> bool {
        let most = self.arguments.saturating_add(self.private).saturating_add(PADDING);
        !self.always_downloads && self.block.map_or(self.arguments == 0, |it| it.len() <= most)
    }

    /// Notes that the kernel has been launched.
    pub fn note_launch(&mut self) {
        self.is_launched = true;
        self.note_write();
    }

    /// Notes that device memory is being written or freed, after which the buffer may be stale.
    pub fn note_write(&mut self) {
        self.buffered = Span::NOWHERE;
    }

    /// Decides how to get the `len` bytes at `from`.
    pub fn download(&mut self, from: u64, len: u64) -> Download {
        let (Some(wanted), Some(block)) = (Span::new(from, len), self.block) else {
            return Download::Exact;
        };
        if !self.is_launched || !(1..=LARGEST_RESULT).contains(&len) || !block.covers(wanted) {
            return Download::Exact;
        }
        self.small_results = self.small_results.saturating_sub(1);
        if self.buffered.covers(wanted) {
            Download::Buffered(from - self.buffered.start())
        } else if self.small_results == 0 {
            Download::Exact
        } else {
            // The caller is about to overwrite the buffer, and may fail part of the way.
            self.buffered = Span::NOWHERE;
            Download::Ahead((block.end() - from).min(WINDOW))
        }
    }

    /// Notes that the buffer now holds the `len` bytes at `from`.
    pub fn note_read(&mut self, from: u64, len: u64) {
        self.buffered = Span::new(from, len).unwrap_or(Span::NOWHERE);
    }
}
