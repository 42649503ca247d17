//! `liboutboard.so`: Outboard behind its own C interface and those of other offload runtimes.
//!
//! A front end only decodes its ABI and calls the engine. One library holds them all, reached by a
//! symbolic link for each name, so that a process has one heap and one set of threads.

#[macro_use(fail)]
extern crate outboard_engine;

#[macro_use]
mod boundary;
#[macro_use]
mod shared_routines;
mod c;
mod early_start;
#[cfg(feature = "faults")]
mod faults;
mod gomp;
mod loader_lock;
mod objects;
mod ol;
mod omp;
mod python;
mod unserved;

#[global_allocator]
static ALLOCATOR: outboard_process::allocator::Allocator = outboard_process::allocator::Allocator;

#[cfg(not(test))]
outboard_process::own_thread_locals!();
