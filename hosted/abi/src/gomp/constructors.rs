//! The kernels that run an image's constructors and destructors, which GCC links in from 15 on.

use super::gpu::Gpu;
use super::kernel::{Kernel, Shape, Wait};
use super::stacks::STACK_BYTES;
use crate::boundary::{Failure, Result};
use core::ffi::CStr;
use outboard_engine::loader::Program;

/// One of the two lists of functions, by the names that the kernel which calls them may have.
pub(super) struct Functions {
    what: &'static str,
    in_openacc: &'static CStr,
    /// OpenMP's code keeps its stack in global memory, and this kernel is given the top of one.
    in_openmp: &'static CStr,
}

pub(super) const CONSTRUCTORS: Functions = Functions {
    what: "constructors",
    in_openacc: c"__do_global_ctors__entry",
    in_openmp: c"__do_global_ctors__entry__mgomp",
};

pub(super) const DESTRUCTORS: Functions = Functions {
    what: "destructors",
    in_openacc: c"__do_global_dtors__entry",
    in_openmp: c"__do_global_dtors__entry__mgomp",
};

impl Functions {
    /// Runs them on one thread and waits, if the program has any.
    pub(super) fn run(&self, gpu: &'static Gpu, program: &Program) -> Result<()> {
        for (name, needs_stack) in [(self.in_openacc, false), (self.in_openmp, true)] {
            let Some(found) = gpu.executor().kernel(program.module.id, name)? else { continue };
            let kernel = Kernel::new(gpu, name, found, [0; 3], None);
            let stack = needs_stack.then(|| gpu.main.stacks.get(gpu.device, 1, 1)).transpose()?;
            let top = stack.as_ref().map(|(stack, _)| stack.address() + STACK_BYTES);
            let shape = Shape { blocks: 1, threads: [1, 1], shared_bytes: 0 };
            // SAFETY: the image is trusted, and the stack lasts until the kernel has ended.
            let ran = unsafe {
                kernel.run(&kernel.launch(shape, top.as_slice()), None, Wait::Kernel, || {})
            };
            return ran.map_err(|why| Failure::new(format_args!("its {}: {why}", self.what)));
        }
        Ok(())
    }
}
