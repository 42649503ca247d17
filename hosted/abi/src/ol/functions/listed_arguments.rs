//! A kernel's arguments, when the program gives a pointer and a size for each.
//!
//! A size does not tell an argument's alignment, so only a GPU's driver knows where it belongs among
//! the parameters. Each is therefore handed to the driver by itself.

use crate::boundary::array;
use crate::objects::arguments::Gathered;
use crate::objects::error::{Result, refuse};
use outboard_core::driver::Kernel;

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
        let mut all = Gathered::new(is_structure);
        // SAFETY: the caller's promise.
        let (values, sizes) = unsafe { (array(self.values, count), array(self.sizes, count)) };
        for (&value, &size) in values.iter().zip(sizes) {
            let align = if is_structure { 1 << size.trailing_zeros().min(3) } else { 8 };
            // SAFETY: the caller's promise.
            unsafe { all.push(value, size, align) }?;
        }
        Ok(all)
    }
}
