//! What to do about each kind of waste. A suggested clause is one that its construct allows.

use super::findings::{Case, Fault};
use crate::profile::rows::Row;

/// The directive that a call came from, as far as its clauses differ.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Directive {
    /// `target` or `target data`, which take every map type but `release` and `delete`.
    Structured,
    EnterData,
    ExitData,
    /// An update, a routine, or anything that is not OpenMP.
    None,
}

impl Directive {
    /// The compiler turns `target data` into an entry and an exit that have the same place.
    fn of(row: &Row, rows: &[&Row]) -> Self {
        let has = |name| rows.iter().any(|other| other.site == row.site && other.name == name);
        match row.name {
            "target" => Self::Structured,
            "target enter data" if has("target exit data") => Self::Structured,
            "target exit data" if has("target enter data") => Self::Structured,
            "target enter data" => Self::EnterData,
            "target exit data" => Self::ExitData,
            _ => Self::None,
        }
    }
}

/// The fix for a case, given all the program's `rows`. Only the repeats are seen, and not whether a
/// loop makes them.
pub(super) fn fix(case: &Case, rows: &[&Row]) -> String {
    let (variable, directive) = (&case.culprit.variable, Directive::of(case.culprit.row, rows));
    let name = variable.as_ref().map(|variable| &*variable.name);
    let whole = variable.as_ref().and_then(|variable| variable.whole.as_deref());
    let keep_mapped = |what: &str| {
        format!(
            "map {what} once, with `target data` around all its uses, and `target update` what changes"
        )
    };
    let part = if whole == name { "the structure itself" } else { "this part" };
    // Without the variable's name there is no clause to give.
    let clause = |kind: &str| match name {
        Some(name) => format!("`map({kind}: {name})`"),
        None => format!("the map type `{kind}`"),
    };
    let is_clause = directive != Directive::None;
    // What suits one of a mapper's parts may not suit the others, so it gets no clause.
    let fix = match (case.fault, whole) {
        (Fault::Reallocated, _) => "allocate or map it once, and keep it".to_owned(),
        (Fault::Remapped, _) => keep_mapped(whole.unwrap_or("it")),
        (Fault::UnchangedUpload, _) if !is_clause => {
            "upload it once, and again only when the host has changed it".to_owned()
        }
        (Fault::RoundTrip, _) if !is_clause => {
            "leave it on the device, and drop the upload".to_owned()
        }
        // Without debug information, the end of `target data` cannot be told from `target exit data`.
        (Fault::UnchangedDownload, _) if !is_clause || name.is_none() => {
            "drop the download".to_owned()
        }
        (Fault::UnusedUpload | Fault::UnusedHere, _) if !is_clause => "drop the upload".to_owned(),
        (Fault::UnchangedUpload | Fault::RoundTrip, _) => match name.filter(|_| whole.is_none()) {
            Some(name) => {
                let kind = if case.holds_results { "tofrom" } else { "to" };
                format!("map it once, with `target data map({kind}: {name})` around all its uses")
            }
            None => keep_mapped(whole.unwrap_or("it")),
        },
        (Fault::UnchangedDownload, Some(_)) => format!("use a mapper that maps {part} `to`"),
        (Fault::UnchangedDownload, None) => {
            format!(
                "use {}",
                clause(if directive == Directive::ExitData { "release" } else { "to" })
            )
        }
        (Fault::UnusedUpload | Fault::UnusedHere, Some(_)) => {
            format!("use a mapper that maps {part} `alloc`")
        }
        (Fault::UnusedUpload | Fault::UnusedHere, None) if directive == Directive::Structured => {
            format!("use {}, or {} if it brings results back", clause("alloc"), clause("from"))
        }
        (Fault::UnusedUpload | Fault::UnusedHere, None) => format!("use {}", clause("alloc")),
    };
    fix + match case.fault {
        Fault::UnchangedUpload | Fault::RoundTrip if !case.verified => {
            ", unless kernels change the device's copy"
        }
        Fault::UnusedHere => ", unless a library's own kernels read it",
        _ => "",
    }
}
