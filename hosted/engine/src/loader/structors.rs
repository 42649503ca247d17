//! NVIDIA images list their constructors, or destructors, as variables for the host to gather, and
//! have one kernel that calls the list.

use super::module::Module;
use crate::failure::Result;
use crate::observers::housekeeping;
use core::ffi::CStr;
use outboard_core::driver::{Arguments, Launch};
use std::ffi::CString;

pub(super) struct Structors {
    kernel: &'static CStr,
    prefix: &'static str,
    bounds: [&'static CStr; 2],
}

pub(super) const CONSTRUCTORS: Structors = Structors {
    kernel: c"nvptx$device$init",
    prefix: "__init_array_object_",
    bounds: [c"__init_array_start", c"__init_array_end"],
};
pub(super) const DESTRUCTORS: Structors = Structors {
    kernel: c"nvptx$device$fini",
    prefix: "__fini_array_object_",
    bounds: [c"__fini_array_start", c"__fini_array_end"],
};

impl Structors {
    /// Their variables, by the priority that ends each name.
    pub(super) fn listed_in(&self, symbols: &[&str]) -> Vec<CString> {
        let mut names: Vec<&str> =
            symbols.iter().copied().filter(|name| name.starts_with(self.prefix)).collect();
        names.sort_by_key(|name| {
            name.rsplit('_').next().and_then(|priority| priority.parse::<u32>().ok())
        });
        names.into_iter().filter_map(|name| CString::new(name).ok()).collect()
    }

    /// Calls the functions that these variables point to, and waits.
    pub(super) fn run(&self, module: Module, names: &[CString]) -> Result<()> {
        let executor = module.device.executor();
        if names.is_empty() {
            return Ok(());
        }
        let Some(kernel) = executor.kernel(module.id, self.kernel)? else { return Ok(()) };
        let functions =
            names.iter().map(|name| module.read_word(name)).collect::<Result<Vec<_>>>()?;
        let mut tables = Vec::new();
        let ran = module.upload(&functions, &mut tables).and_then(|start| {
            module.write(module.global(self.bounds[0])?, &start)?;
            module.write(
                module.global(self.bounds[1])?,
                &(start + size_of_val(&*functions) as u64),
            )?;
            let launch = Launch::single(kernel, Arguments::Words(&[]));
            // SAFETY: the compiler made the kernel to be run so.
            let start = |lease: &mut _| unsafe { executor.launch(lease, &launch) };
            Ok(housekeeping(|| executor.with_queue(start))?)
        });
        ran.and(module.free(&tables))
    }
}
