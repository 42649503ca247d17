//! Modules, kernels and launches, as a driver sees them.

/// A driver's loaded image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module(pub u64);

/// A kernel of a loaded module, and its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The driver's handle, valid until the module is unloaded.
    pub handle: u64,
    /// The most threads in a block.
    pub max_threads: u32,
    /// Shared memory that it declares.
    pub static_shared_bytes: u32,
    /// How many parameters it takes, if the driver can tell.
    pub parameters: Option<u32>,
    /// The offset at which the last parameter ends, for a driver that needs it at each launch.
    pub parameter_bytes: u32,
    /// For a driver that calls kernels as host functions: this one takes a single array of pointers
    /// to the words of its launch. Whoever launches it knows, and the driver cannot.
    pub takes_pointers: bool,
}

impl Kernel {
    /// A kernel that declares no shared memory, and whose parameters are not known.
    pub const fn new(handle: u64, max_threads: u32) -> Self {
        Self {
            handle,
            max_threads,
            static_shared_bytes: 0,
            parameters: None,
            parameter_bytes: 0,
            takes_pointers: false,
        }
    }

    /// The same with the shared memory that it declares.
    pub const fn with_static_shared_bytes(self, static_shared_bytes: u32) -> Self {
        Self { static_shared_bytes, ..self }
    }

    /// The same with its number of parameters.
    pub const fn with_parameters(self, parameters: Option<u32>) -> Self {
        Self { parameters, ..self }
    }
}

/// A variable of a loaded module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Global {
    /// Its device address.
    pub address: u64,
    /// Its size.
    pub len: u64,
}

/// A kernel's arguments.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Arguments<'a> {
    /// One word for each parameter. A narrower parameter takes the low bytes; spare words are
    /// ignored.
    Words(&'a [u64]),
    /// The parameters laid out as the members of a C structure.
    Packed(&'a [u8]),
    /// Parameters of any size, for a caller that does not know how they are aligned. A driver need
    /// not take them.
    Spread {
        /// The parameters in order, each from the start of a word.
        words: &'a [u64],
        /// The offset of each among the words, in bytes.
        starts: &'a [u32],
    },
}

impl<'a> Arguments<'a> {
    /// Their bytes, as they lie in memory.
    pub fn bytes(self) -> &'a [u8] {
        match self {
            // SAFETY: these are the words' own bytes, and words have no padding.
            Self::Words(words) | Self::Spread { words, .. } => unsafe {
                core::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words))
            },
            Self::Packed(bytes) => bytes,
        }
    }

    /// Their bytes as aligned 64-bit words. Any pointer among the arguments is one of these.
    pub fn words(self) -> impl Iterator<Item = u64> + Clone {
        self.bytes().as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
    }
}

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// What to run.
    pub kernel: Kernel,
    /// Blocks, by dimension.
    pub grid: [u32; 3],
    /// Threads of a block, by dimension.
    pub block: [u32; 3],
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Its arguments.
    pub arguments: Arguments<'a>,
}

impl<'a> Launch<'a> {
    /// A launch with no dynamic shared memory.
    #[inline]
    pub const fn new(
        kernel: Kernel,
        grid: [u32; 3],
        block: [u32; 3],
        arguments: Arguments<'a>,
    ) -> Self {
        Self { kernel, grid, block, shared_bytes: 0, arguments }
    }

    /// A launch of one thread.
    #[inline]
    pub const fn single(kernel: Kernel, arguments: Arguments<'a>) -> Self {
        Self::new(kernel, [1; 3], [1; 3], arguments)
    }

    /// The same with dynamic shared memory.
    #[inline]
    pub const fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// The same with other arguments.
    #[inline]
    pub const fn with_arguments(self, arguments: Arguments<'_>) -> Launch<'_> {
        let Self { kernel, grid, block, shared_bytes, arguments: _ } = self;
        Launch { kernel, grid, block, shared_bytes, arguments }
    }
}

/// A device-wide size that applies to all kernels, like CUDA's `CUlimit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Each thread's stack.
    Stack,
    /// The heap behind `malloc` in kernels.
    Heap,
}
