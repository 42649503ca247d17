//! A kernel's arguments, when the program gives a pointer and a size for each.
//!
//! A size does not tell an argument's alignment, so only a GPU's driver knows where it belongs among
//! the parameters. Each is therefore handed to the driver by itself.

use crate::boundary::array;
use crate::ol::error::{Result, refuse};
use outboard_core::driver::{Arguments, Kernel};
use smallvec::SmallVec;

/// More than any device takes. It keeps a wild size from being allocated.
const MOST_BYTES: usize = 1 << 20;

/// A copy of the arguments.
#[derive(Default)]
pub(super) struct Gathered {
    words: SmallVec<[u64; 32]>,
    /// The offset of each argument in `words`, in bytes.
    starts: SmallVec<[u32; 32]>,
    /// Where the last one ends.
    len: usize,
    is_structure: bool,
}

/// The arguments as the program gives them.
#[derive(Clone, Copy)]
pub(in crate::ol) struct Listed {
    pub(in crate::ol) count: usize,
    pub(in crate::ol) values: *const *const u8,
    pub(in crate::ol) sizes: *const usize,
}

impl Listed {
    pub(super) fn check(self) -> Result<()> {
        if self.values.is_null() != self.sizes.is_null() {
            refuse!(InvalidArgument, "only one of ArgPtrs and ArgSizes is null");
        }
        if self.count != 0 && self.values.is_null() {
            refuse!(InvalidArgument, "ArgPtrs is null, and NumArgs is {}", self.count);
        }
        Ok(())
    }

    /// Copies them for `kernel`. One that runs on the host takes them as a structure, whose members are
    /// aligned to their sizes up to a word.
    ///
    /// # Safety
    ///
    /// They have passed [`Listed::check`]. Both arrays have `count` elements, and each value has its size.
    pub(super) unsafe fn gather(self, kernel: &Kernel, is_structure: bool) -> Result<Gathered> {
        let count = self.count;
        if let Some(needed) = kernel.parameters.filter(|&needed| needed as usize != count) {
            refuse!(InvalidArgument, "it takes {needed} arguments, and NumArgs is {count}");
        }
        let mut all = Gathered { is_structure, ..Gathered::default() };
        // SAFETY: the caller's promise.
        let (values, sizes) = unsafe { (array(self.values, count), array(self.sizes, count)) };
        for (index, (&value, &size)) in values.iter().zip(sizes).enumerate() {
            if value.is_null() {
                refuse!(InvalidArgument, "argument {index} is null");
            }
            if size == 0 || size > MOST_BYTES.saturating_sub(all.len) {
                refuse!(InvalidSize, "argument {index} cannot have {size} bytes");
            }
            let align = if is_structure { 1 << size.trailing_zeros().min(3) } else { 8 };
            let start = all.len.next_multiple_of(align);
            all.len = start + size;
            all.starts.push(start as u32);
            all.words.resize(all.len.div_ceil(8), 0);
            // SAFETY: the caller's promise, and the words now reach to the argument's end.
            unsafe { all.words.as_mut_ptr().cast::<u8>().add(start).copy_from(value, size) };
        }
        Ok(all)
    }
}

impl Gathered {
    pub(super) fn arguments(&self) -> Arguments<'_> {
        let words = Arguments::Words(&self.words);
        if self.is_structure {
            Arguments::Packed(words.bytes())
        } else if self.words.len() == self.starts.len() {
            words
        } else {
            Arguments::Spread { words: &self.words, starts: &self.starts }
        }
    }
}
