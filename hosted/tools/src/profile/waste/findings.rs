//! The tally of each kind of waste for each variable and line.

use crate::names::Variable;
use crate::profile::labels::place;
use crate::profile::rows::{Kind, Row};
use crate::profile::schema::Waste;
use core::cmp::Reverse;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Fault {
    /// The host sent what it had sent before.
    UnchangedUpload,
    /// The host sent back what it had fetched.
    RoundTrip,
    /// The host fetched what it had.
    UnchangedDownload,
    Remapped,
    Reallocated,
    /// Overwritten or dropped before any kernel could read it.
    UnusedUpload,
    /// The same for memory whose address the program has, and may have given to a library.
    UnusedHere,
}

/// A call and the variable that it names.
#[derive(Clone)]
pub(super) struct Culprit {
    pub(super) row: &'static Row,
    pub(super) variable: Option<Arc<Variable>>,
}

/// One occurrence, or several added up.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) fault: Fault,
    pub(super) culprit: Culprit,
    /// The call that made the download of a round trip.
    pub(super) partner: Option<&'static Row>,
    pub(super) count: u64,
    pub(super) bytes: u64,
    /// Time lost that is not in copies.
    pub(super) time: u64,
    /// The device's copy was read, and found as it had been left.
    pub(super) verified: bool,
    /// The same host memory also receives results.
    pub(super) holds_results: bool,
}

type Key = (Fault, usize, Option<usize>, Option<Arc<Variable>>);

#[derive(Default)]
pub(super) struct Findings(FxHashMap<Key, Case>);

impl Case {
    pub(super) fn new(fault: Fault, culprit: Culprit, bytes: u64) -> Self {
        Self {
            fault,
            culprit,
            partner: None,
            count: 1,
            bytes,
            time: 0,
            verified: false,
            holds_results: false,
        }
    }

    fn key(&self) -> Key {
        (
            self.fault,
            self.culprit.row.id(),
            self.partner.map(Row::id),
            self.culprit.variable.clone(),
        )
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.key() == other.key()
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        (self.count, self.bytes, self.time) =
            (self.count + other.count, self.bytes + other.bytes, self.time + other.time);
        self.verified |= other.verified;
        self.holds_results |= other.holds_results;
    }

    /// Each copy takes its share, by bytes, of its call's time for copies that way.
    fn lost(&self) -> u64 {
        let copies = |row: &Row, kind| row.totals().time_for(kind, self.bytes);
        match self.fault {
            Fault::Remapped | Fault::Reallocated => self.time,
            Fault::UnchangedDownload => copies(self.culprit.row, Kind::ToHost),
            _ => {
                copies(self.culprit.row, Kind::ToDevice)
                    + self.partner.map_or(0, |row| copies(row, Kind::ToHost))
            }
        }
    }

    /// Its kind in JSON, and what is wrong with the variable.
    fn problem(&self) -> (&'static str, String) {
        let (kind, problem) = match self.fault {
            Fault::UnchangedUpload => ("unchanged_upload", "is uploaded again, unchanged"),
            Fault::RoundTrip => {
                let here = place(self.culprit.row);
                let elsewhere = self.partner.map(place).filter(|from| *from != here);
                let from = elsewhere.map_or_else(String::new, |from| format!(" from {from}"));
                return (
                    "round_trip",
                    format!("makes a round trip{from} through the host, unchanged"),
                );
            }
            Fault::UnchangedDownload => ("unchanged_download", "comes back as the host has it"),
            Fault::Remapped => ("repeated_mapping", "is mapped and unmapped repeatedly"),
            Fault::Reallocated => ("repeated_allocation", "is allocated and freed repeatedly"),
            Fault::UnusedUpload | Fault::UnusedHere => {
                ("unused_upload", "is uploaded and never used")
            }
        };
        (kind, problem.to_owned())
    }
}

impl Findings {
    pub(super) fn add(&mut self, case: Case) {
        self.0.entry(case.key()).and_modify(|sum| sum.absorb(&case)).or_insert(case);
    }

    /// Confirms or withdraws a case that was counted before it had a verdict.
    pub(super) fn judge(&mut self, case: &Case, upheld: bool) {
        let Some(sum) = self.0.get_mut(&case.key()) else { return };
        sum.verified |= upheld;
        if !upheld {
            (sum.count, sum.bytes) =
                (sum.count.saturating_sub(case.count), sum.bytes.saturating_sub(case.bytes));
        }
    }

    pub(super) fn cases(&self) -> Vec<Case> {
        self.0.values().filter(|case| case.count != 0).cloned().collect()
    }
}

/// A construct maps all its variables at once, so each gets an equal share.
fn share_mapping_time(cases: &mut [Case]) {
    let mut rows = FxHashMap::<_, Vec<&mut Case>>::default();
    for case in cases.iter_mut().filter(|case| case.fault == Fault::Remapped) {
        rows.entry(case.culprit.row.id()).or_default().push(case);
    }
    for cases in rows.into_values() {
        let (time, count) =
            cases.iter().fold((0, 0), |(time, count), case| (time + case.time, count + case.count));
        cases.into_iter().for_each(|case| case.time = time / count * case.count);
    }
}

/// The findings of the report, the costliest first. An unrolled loop has several calls on one line.
pub(super) fn ranked(mut cases: Vec<Case>, fix: impl Fn(&Case) -> String) -> Vec<Waste> {
    share_mapping_time(&mut cases);
    let mut lines = BTreeMap::<_, (Case, u64)>::new();
    for case in cases {
        let variable = case.culprit.variable.as_ref().map(|variable| variable.name.clone());
        let (key, lost) =
            ((place(case.culprit.row), variable, case.fault, case.partner.map(place)), case.lost());
        let add = |(sum, total): &mut (Case, u64)| {
            sum.absorb(&case);
            *total += lost;
        };
        lines.entry(key).and_modify(add).or_insert((case, lost));
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|&(_, (_, lost))| Reverse(lost));
    let finding =
        |((place, variable, ..), (case, lost)): ((String, Option<String>, _, _), (Case, u64))| {
            let ((kind, problem), source) = (case.problem(), case.culprit.row.site.source());
            Waste {
                kind: kind.into(),
                variable,
                place,
                file: source.file.clone(),
                line: source.line,
                count: case.count,
                bytes: case.bytes,
                lost_ns: lost,
                problem,
                fix: fix(&case),
            }
        };
    lines.into_iter().map(finding).collect()
}
