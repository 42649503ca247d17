//! Outboard's own C interface. `include/outboard.h` is generated from these files, so the comments on
//! their public items are written for its readers.
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `types`, `pointers` | The header's handles, and the checks of the program's pointers |
//! | `status` | Status codes and the last error |
//! | `runtime` | The devices, and the tables of [objects](crate::objects) |
//! | `call` | The wrapper around every call |
//! | The others | The exported functions |
//!
//! Every exported function is `unsafe` on the same terms, which are at the top of the header: a
//! pointer that is neither null nor misaligned is valid for its use, and images and kernels are trusted.

#![allow(non_camel_case_types, reason = "the header's names")]

// The header lists the items in the order of these lines, which the blank ones keep from being sorted.
#[macro_use]
mod call;

mod pointers;
mod runtime;
mod status;
mod types;

mod devices;

mod contexts;

mod memory;

mod streams;

mod events;

mod copies;

mod programs;

mod launches;
