//! Which of GCC's releases are served.

use core::ops::RangeInclusive;

/// The major versions of libgomp whose plugin we stand in for.
pub const SERVED: RangeInclusive<u32> = 12..=16;

/// The first name that libgomp looks up in a plugin. One that was configured with no offload target, as
/// conda-forge's is, lacks the code that loads plugins, and so this text.
pub const FIRST_LOOK_UP: &[u8] = b"GOMP_OFFLOAD_version";
