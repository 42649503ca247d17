//! A copy of a kernel's arguments, which the program gives one by one.

use super::error::{Result, refuse};
use outboard_core::driver::Arguments;
use smallvec::SmallVec;

/// More than any device takes. It keeps a wild size from being allocated.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Gathered {
    words: SmallVec<[u64; 32]>,
    /// The offset of each argument in `words`, in bytes.
    starts: SmallVec<[u32; 32]>,
    /// Where the last one ends.
    len: usize,
    is_structure: bool,
}

impl Gathered {
    /// The driver gets them as one structure, or else one by one. For the latter, each must be aligned
    /// to a word.
    pub(crate) fn new(is_structure: bool) -> Self {
        Self { is_structure, ..Self::default() }
    }

    /// Adds an argument. `align` is a small power of two.
    ///
    /// # Safety
    ///
    /// `value` is null or has `size` bytes.
    #[inline]
    pub(crate) unsafe fn push(
        &mut self,
        value: *const u8,
        size: usize,
        align: usize,
    ) -> Result<()> {
        let index = self.starts.len();
        if value.is_null() {
            refuse!(InvalidArgument, "argument {index} is null");
        }
        if size == 0 || size > MOST_BYTES.saturating_sub(self.len) {
            refuse!(InvalidSize, "argument {index} cannot have {size} bytes");
        }
        let start = self.len.next_multiple_of(align);
        self.len = start + size;
        self.starts.push(start as u32);
        self.words.resize(self.len.div_ceil(8), 0);
        // SAFETY: the caller's promise, and the words now reach to the argument's end.
        unsafe { self.words.as_mut_ptr().cast::<u8>().add(start).copy_from(value, size) };
        Ok(())
    }

    /// The offset at which the last argument ends.
    pub(crate) fn end(&self) -> usize {
        self.len
    }

    pub(crate) fn arguments(&self) -> Arguments<'_> {
        let words = Arguments::Words(&self.words);
        if self.is_structure {
            Arguments::Packed(&words.bytes()[..self.len])
        } else if self.words.len() == self.starts.len() {
            words
        } else {
            Arguments::Spread { words: &self.words, starts: &self.starts }
        }
    }
}
