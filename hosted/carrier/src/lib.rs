//! The copy of `liboutboard.so` that the command carries.
//!
//! `cargo install` builds and installs only the command, so there this crate's build script builds
//! the library. A build of the workspace leaves the library beside the command, which then carries
//! nothing: the library is not built twice, and no copy of it can be stale.

/// A build of the library.
pub struct Carried {
    /// The whole file.
    pub bytes: &'static [u8],
    /// The whole of `liboutboard_malloc.so`, which `outboard check` preloads.
    pub malloc: &'static [u8],
    /// Tells it from other builds.
    pub digest: u64,
}

/// The library, unless it was built beside the command.
pub static LIBRARY: Option<Carried> = include!(concat!(env!("OUT_DIR"), "/library.rs"));
