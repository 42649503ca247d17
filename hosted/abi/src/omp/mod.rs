//! The interface of LLVM's libomptarget, as clang 19 to 22 and flang call it.

mod arguments;
mod constructs;
mod devices;
mod diagnostics;
mod ffi;
mod interop;
mod interop_properties;
mod kernel;
mod kernel_language;
mod legacy;
mod libomp;
mod library;
mod loader_lock;
mod memory;
mod nowait;
mod pgo;
mod program;
mod queries;
mod region;
mod replay;
mod source;
mod strided;
mod tool;
mod transfers;
