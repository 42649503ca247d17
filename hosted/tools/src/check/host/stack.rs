//! What is certain about a range on this thread's stack.
//!
//! Nothing tells where a local array ends. But it lies in one function's frame, and that function has
//! not returned.

use core::cell::Cell;
use core::hash::BuildHasher;
use outboard_core::Span;
use outboard_process::files;
use rustc_hash::FxBuildHasher;

/// A range that is further than this from the stack pointer is not taken to be on the stack.
const DEEPEST: u64 = 1 << 30;
/// A range of up to this many bytes is nearly always a scalar, whose size the compiler gave.
const LARGEST_SCALAR: u64 = 16;

pub(super) enum Misfit {
    /// It is partly outside this frame.
    Leaves(Span),
    Returned,
}

fn stack_pointer() -> u64 {
    let local = 0u8;
    core::hint::black_box(&raw const local).addr() as u64
}

/// Whether it is a scalar in a frame of one of the last few calls.
pub(super) fn is_near(range: Span) -> bool {
    range.len() <= LARGEST_SCALAR && range.start().wrapping_sub(stack_pointer()) < 64 << 10
}

/// Only for a clause can a range in Outboard's own frames be blamed on the program. A copy may be of
/// Outboard's own variables.
pub(super) fn misfit(base: u64, range: Span, is_clause: bool) -> Option<Misfit> {
    thread_local! {
        /// Ranges that did fit, each with the stack pointer then. A loop walks its stack only once.
        static FITTED: [Cell<[u64; 3]>; 128] = const { [const { Cell::new([0; 3]) }; _] };
    }
    let here = stack_pointer();
    let key = [range.start(), range.end(), here];
    if range.len() <= LARGEST_SCALAR
        || range.end() <= here
        || range.start().abs_diff(here) > DEEPEST
    {
        return None;
    }
    FITTED.with(|fitted| {
        let known = &fitted[FxBuildHasher.hash_one(key) as usize % fitted.len()];
        let misfit = (known.get() != key).then(|| walk(base, range, is_clause)).flatten();
        if misfit.is_none() {
            known.set(key);
        }
        misfit
    })
}

fn walk(base: u64, range: Span, is_clause: bool) -> Option<Misfit> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (frame, is_ours) in files::stack_frames() {
        let frames = if is_ours && theirs.is_empty() { &mut ours } else { &mut theirs };
        frames.extend(Span::new(frame.start, frame.end - frame.start));
    }
    let left = |frame: &&Span| {
        frame.start() < range.end() && range.start() < frame.end() && !frame.covers(range)
    };
    let of_base = theirs.iter().filter(left).find(|frame| frame.holds(base));
    let is_in_ours = ours.iter().any(|it| it.start() < range.end() && range.start() < it.end());
    match of_base {
        Some(frame) => Some(Misfit::Leaves(*frame)),
        None if is_in_ours => is_clause.then_some(Misfit::Returned),
        None => theirs.iter().find(left).copied().map(Misfit::Leaves),
    }
}
