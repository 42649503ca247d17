//! Decides whether a repeated upload was needed. It was if kernels changed the device's copy since
//! the last one.
//!
//! Only reading the device's memory can tell, and that is slow. So the memory is read at the first
//! repeat of each copy, the second, the fourth and so on. The repeats in between get the last
//! verdict.

use super::MOST_RECORDS;
use super::findings::{Case, Findings};
use crate::profile::rows::Row;
use outboard_core::Span;
use rustc_hash::FxHashMap;

/// A copy that the program may make again and again: its call, clause and host memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    row: usize,
    label: usize,
    /// The address and the length.
    pub(super) host: (u64, u64),
}

impl Route {
    pub(super) fn new(row: &Row, label: usize, host: Span) -> Self {
        Self { row: row.id(), label, host: (host.start(), host.len()) }
    }
}

#[derive(Default)]
struct Verdict {
    left_alone: Option<bool>,
    /// How often its bytes were sent again, and at what count the next reading is due.
    repeats: u64,
    due_at: u64,
    /// What was counted before there was a verdict.
    unverified: Option<Case>,
}

#[derive(Default)]
pub(super) struct Verdicts(FxHashMap<Route, Verdict>);

impl Verdicts {
    /// Notes that the route's bytes are being sent again, and returns whether a reading is due.
    pub(super) fn note_repeat(&mut self, route: Route) -> bool {
        if self.0.len() >= MOST_RECORDS {
            self.0.clear();
        }
        self.0.entry(route).or_default().repeats += 1;
        self.is_due(route)
    }

    pub(super) fn is_due(&self, route: Route) -> bool {
        self.0.get(&route).is_some_and(|verdict| verdict.repeats >= verdict.due_at)
    }

    /// Adds a case to the findings, unless kernels are known to change the route's bytes.
    pub(super) fn charge(&mut self, route: Route, case: Case, findings: &mut Findings) {
        let verdict = self.0.entry(route).or_default();
        match (verdict.left_alone, &mut verdict.unverified) {
            (Some(false), _) => return,
            (Some(true), _) => {}
            (None, Some(earlier)) if earlier.is_like(&case) => earlier.absorb(&case),
            (None, unsettled) => *unsettled = Some(case.clone()),
        }
        findings.add(Case { verified: verdict.left_alone.is_some(), ..case });
    }

    /// Notes what a reading showed, if the route was in doubt.
    pub(super) fn settle(&mut self, route: Route, left_alone: bool, findings: &mut Findings) {
        let Some(verdict) = self.0.get_mut(&route) else { return };
        (verdict.left_alone, verdict.due_at) = (Some(left_alone), verdict.repeats * 2);
        verdict.unverified.take().into_iter().for_each(|case| findings.judge(&case, left_alone));
    }
}
