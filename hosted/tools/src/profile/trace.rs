//! The timeline: a bounded collection of slices, which `trace_file` writes at the end.

use super::Transfer;
use super::rows::{Kind, Row};
use crate::names;
use core::cmp::{Ordering, Reverse};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::collections::BinaryHeap;
use std::path::{Path, PathBuf};

/// How many variables a slice names, and how many such lists are kept.
const MOST_NAMES: usize = 8;
const MOST_LISTS: usize = 16 << 10;

/// The bytes that an operation moves, and the names of their variables.
#[derive(Clone, Copy)]
pub(super) struct Payload {
    pub(super) bytes: u64,
    pub(super) names: &'static str,
}

impl Payload {
    pub(super) const NONE: Self = Self { bytes: 0, names: "" };
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum What {
    Call,
    /// The profile's own search for waste.
    Judging,
    Work(Kind),
    /// By its index among the row's kernels.
    Kernel(u32),
}

/// An interval of time on a thread or a queue. Slices are ordered by length.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub(super) track: u32,
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) row: &'static Row,
    pub(super) what: What,
    pub(super) payload: Payload,
    pub(super) estimated: bool,
}

impl Ord for Slice {
    fn cmp(&self, other: &Self) -> Ordering {
        self.len.cmp(&other.len)
    }
}

impl PartialOrd for Slice {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Slice {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len
    }
}

impl Eq for Slice {}

/// The slices that are kept: all of them until four fifths of the room is used, and after that only
/// the longest.
#[derive(Default)]
pub(super) struct Kept {
    pub(super) first: Vec<Slice>,
    pub(super) longest: BinaryHeap<Reverse<Slice>>,
    pub(super) seen: u64,
}

pub(super) struct Trace {
    /// The user's path, made absolute because the program may change its current folder.
    pub(super) path: PathBuf,
    room: usize,
    pub(super) kept: Mutex<Kept>,
    lists: Mutex<FxHashSet<&'static str>>,
}

impl Trace {
    pub(super) fn new(path: &Path, room: u32) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, room: room as usize, kept: Mutex::default(), lists: Mutex::default() }
    }

    pub(super) fn add(&self, slice: Slice) {
        if slice.len < outboard_engine::settings().shortest_slice {
            return;
        }
        let mut kept = self.kept.lock();
        kept.seen += 1;
        if kept.first.len() < self.room - self.room / 5 {
            kept.first.push(slice);
        } else if kept.longest.len() < self.room / 5 {
            kept.longest.push(Reverse(slice));
        } else if let Some(mut shortest) =
            kept.longest.peek_mut().filter(|shortest| shortest.0 < slice)
        {
            shortest.0 = slice;
        }
    }

    pub(super) fn payload(&self, copies: &[Transfer]) -> Payload {
        let mut list = String::new();
        let variables = copies.iter().filter_map(|copy| names::variable(copy.label));
        for (index, variable) in variables.take(MOST_NAMES + 1).enumerate() {
            list += if index == 0 { "" } else { ", " };
            list += if index == MOST_NAMES { "..." } else { &variable.name };
        }
        let mut lists = self.lists.lock();
        let names = lists.get(&*list).copied().or_else(|| {
            let list: &str = (lists.len() < MOST_LISTS).then(|| list.leak())?;
            lists.insert(list).then_some(list)
        });
        Payload {
            bytes: copies.iter().map(|copy| copy.len).sum(),
            names: names.unwrap_or_default(),
        }
    }
}
