//! Plans the driver calls for copies: packs small ones, cuts large ones, and collapses strided
//! ones to rectangles.

mod chunks;
mod runs;
mod strided;

pub(crate) use chunks::{Chunks, Slabs};
pub(crate) use runs::{LARGEST_GAP, Move, Run, arrange};
pub use strided::Strided;
