//! `liboutboard.so`: Outboard behind the C interfaces of other offload runtimes.
//!
//! A front end only decodes its ABI and calls the runtime. One library holds them all, reached by a
//! symbolic link for each name, so that a process has one heap and one set of threads.

#[macro_use]
mod boundary;
mod code;
#[cfg(feature = "faults")]
mod faults;
mod gomp;
mod loader;
mod ol;
mod omp;
mod unserved;
