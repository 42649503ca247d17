//! The grid and block sizes of a launch.

use outboard_core::driver::{self, Launch};

/// The blocks and threads of a launch.
///
/// ```
/// # use outboard::Shape;
/// assert_eq!(Shape::covering(1000), Shape::new([4, 1, 1], [256, 1, 1]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// Blocks in x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block in x, y and z.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Shape {
    /// That many blocks of that many threads.
    pub const fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0 }
    }

    /// A row of blocks of 256 threads, at least one, with a thread for each of `elements`.
    pub fn covering(elements: usize) -> Self {
        // A count that overflows becomes `u32::MAX`, which the launch refuses as too large.
        let blocks = elements.div_ceil(256).max(1).try_into().unwrap_or(u32::MAX);
        Self::new([blocks, 1, 1], [256, 1, 1])
    }

    /// The same with dynamic shared memory.
    pub const fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    #[inline]
    pub(crate) fn launch<'a>(
        self,
        kernel: driver::Kernel,
        arguments: driver::Arguments<'a>,
    ) -> Launch<'a> {
        Launch::new(kernel, self.grid, self.block, arguments).with_shared_bytes(self.shared_bytes)
    }
}
