//! Graphs: sequences of work that a driver prepares once, and then queues with one call.

use super::{Direction, Launch};

/// A driver's prepared sequence, such as an instantiated CUDA graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graph(pub u64);

/// One step of a graph. Each takes what the driver's method of the same name takes, except that
/// host memory is never pageable.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "see the driver's methods")]
pub enum Command<'a> {
    Copy { direction: Direction, to: u64, from: u64, len: u64 },
    Fill { address: u64, pattern: &'a [u8], len: u64 },
    Launch(Launch<'a>),
}
