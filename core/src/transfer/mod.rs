//! Plans the driver calls for copies.
//!
//! Small copies are packed together so that one driver call carries many. Large ones are split into
//! chunks for several threads to stage. Strided ones ([`Strided`]) are reduced to as few rectangle
//! copies as possible.

mod chunks;
#[cfg(target_has_atomic = "ptr")]
pub(crate) mod pieces;
#[cfg(feature = "alloc")]
pub(crate) mod region;
mod runs;
mod strided;

pub(crate) use chunks::{Chunks, Slabs};
pub(crate) use runs::{LARGEST_GAP, Move, Run, arrange};
pub use strided::Strided;
