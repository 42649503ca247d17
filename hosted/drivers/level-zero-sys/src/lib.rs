//! The part of the Level Zero API that Outboard uses. [`Api::new`] opens the loader at run time.
//!
//! `bindings.rs` is what the `regenerate` script of this package makes of Intel's headers (MIT
//! licence, copyright Intel Corporation), version 1.32.0. The names are Level Zero's own; the set
//! follows the needs of `outboard-level-zero` and is not stable.

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

#[doc(hidden)]
pub use bindings::*;
