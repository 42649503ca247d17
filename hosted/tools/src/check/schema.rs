//! A finding as `outboard check --json` shows it. docs/checking.md describes each member, and
//! members are only ever added.

#![allow(missing_docs, reason = "the manual describes them")]

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Finding {
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub variable: Option<String>,
    pub lines: Vec<Line>,
    pub notes: Vec<String>,
    pub mend: Option<String>,
    pub process: u32,
    pub rank: Option<u32>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Line {
    pub role: String,
    pub call: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub function: Option<String>,
    pub place: String,
}
