//! The interface of LLVM's libomptarget, as clang 19 to 22 and flang call it.

mod arguments;
mod constructs;
mod devices;
mod diagnostics;
mod ffi;
mod kernel;
mod legacy;
mod libomp;
mod library;
mod memory;
mod nowait;
mod program;
mod queries;
mod region;
mod source;
mod strided;
mod transfers;
