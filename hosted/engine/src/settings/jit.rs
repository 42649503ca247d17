//! The settings of LLVM's JIT, for images that are bitcode.

use super::kinds::{JIT_LEVEL, SWITCH};
use super::reader::Reader;
use std::path::PathBuf;

/// Each is `LIBOMPTARGET_JIT_` and its name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Jit {
    pub(crate) opt_level: u8,
    pub(crate) skip_opt: bool,
    pub(crate) replacement_object: Option<PathBuf>,
    pub(crate) replacement_module: Option<PathBuf>,
    pub(crate) pre_opt_ir_module: Option<PathBuf>,
    pub(crate) post_opt_ir_module: Option<PathBuf>,
}

impl Jit {
    pub(crate) const DEFAULT: Self = Self {
        opt_level: 3,
        skip_opt: false,
        replacement_object: None,
        replacement_module: None,
        pre_opt_ir_module: None,
        post_opt_ir_module: None,
    };

    pub(super) fn read(reader: &mut Reader<'_>) -> Self {
        let level = reader.get("LIBOMPTARGET_JIT_OPT_LEVEL", JIT_LEVEL);
        Self {
            opt_level: level.unwrap_or(Self::DEFAULT.opt_level),
            skip_opt: reader.get("LIBOMPTARGET_JIT_SKIP_OPT", SWITCH).unwrap_or(false),
            replacement_object: reader.path("LIBOMPTARGET_JIT_REPLACEMENT_OBJECT", "a file"),
            replacement_module: reader.path("LIBOMPTARGET_JIT_REPLACEMENT_MODULE", "a file"),
            pre_opt_ir_module: reader.path("LIBOMPTARGET_JIT_PRE_OPT_IR_MODULE", "a file"),
            post_opt_ir_module: reader.path("LIBOMPTARGET_JIT_POST_OPT_IR_MODULE", "a file"),
        }
    }
}
