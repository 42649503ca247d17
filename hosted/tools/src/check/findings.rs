//! The checker's errors and warnings: how each is worded, printed once, and counted for the
//! command.

use super::schema::{self, Severity};
use super::selection::{self, Seen};
use super::suppressions;
use crate::tool::Ending;
use crate::{Paint, Site, Tint, delivery};
use core::fmt::{self, Display, Write};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_engine::report::{printable, printable_lines, say_painted};
use outboard_engine::say;
use outboard_process::faults;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The most errors, and the most warnings, that one process prints.
const MOST_PRINTED: u64 = 100;
const DEEPEST_STACK: usize = 32;
/// The kind of the files in which a process delivers its findings, one in each.
pub const FINDING: &str = "finding";

/// Something that the program did.
#[derive(Clone)]
pub(super) struct Act {
    call: Option<&'static str>,
    pub(super) site: Site,
    stack: Option<Arc<[Site]>>,
}

impl Act {
    /// What this thread is doing. This takes the dynamic loader's lock, so hold no other.
    pub(super) fn now(with_stack: bool) -> Self {
        Self {
            call: crate::current().map(|call| call.name),
            site: crate::site(),
            stack: with_stack.then(|| Site::callers(DEEPEST_STACK).into()),
        }
    }

    fn for_json(&self, role: &str) -> schema::Line {
        let source = self.site.source();
        let text = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let number = |number: u32| Some(number).filter(|&number| number != 0);
        schema::Line {
            role: role.to_owned(),
            call: self.call.map(str::to_owned),
            file: text(&source.file),
            line: number(source.line),
            column: number(source.column),
            function: text(&source.function),
            place: self.site.to_string(),
        }
    }
}

impl Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(call) = self.call {
            write!(f, "by {call} ")?;
        }
        write!(f, "at {}{}", self.site, Stack(self.stack.as_deref().unwrap_or_default()))
    }
}

/// Calls, innermost first, each on a new line.
pub(super) struct Stack<'a>(pub(super) &'a [Site]);

impl Display for Stack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, site) in self.0.iter().enumerate() {
            let source = site.source();
            write!(f, "\n        #{depth} ")?;
            if !source.file.is_empty() && !source.function.is_empty() {
                write!(f, "{} at ", printable(&source.function))?;
            }
            write!(f, "{site}")?;
            if source.function == "main" {
                break;
            }
        }
        Ok(())
    }
}

/// Findings with the same key are one, however often they occur.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    kind: &'static str,
    variable: Option<String>,
    sites: Vec<Site>,
}

enum Line {
    Note(String),
    /// Kept as it is, so that debug information is read only for what is printed.
    Act(String, Act),
}

/// A fault, or something doubtful.
pub(super) struct Finding {
    is_error: bool,
    title: String,
    lines: Vec<Line>,
    mend: Option<String>,
    pub(super) key: Key,
}

impl Finding {
    pub(super) fn error(kind: &'static str, title: impl Display) -> Self {
        let key = Key { kind, variable: None, sites: Vec::new() };
        Self { is_error: true, title: title.to_string(), lines: Vec::new(), mend: None, key }
    }

    pub(super) fn warning(kind: &'static str, title: impl Display) -> Self {
        Self { is_error: false, ..Self::error(kind, title) }
    }

    pub(super) fn note(mut self, text: impl Display) -> Self {
        self.lines.push(Line::Note(text.to_string()));
        self
    }

    /// Adds a line such as "freed by omp_target_free at a.c:7".
    pub(super) fn act(mut self, verb: impl Display, act: &Act) -> Self {
        self.key.sites.push(act.site);
        self.lines.push(Line::Act(verb.to_string(), act.clone()));
        self
    }

    /// Adds a line such as "read by the host at a.c:7", for a place that is no call of the runtime.
    pub(super) fn at(self, verb: impl Display, site: Site) -> Self {
        self.act(verb, &Act { call: None, site, stack: None })
    }

    /// Says which clause would mend the mistake. It is printed last, after "to mend it: ".
    pub(super) fn mend(mut self, text: impl Display) -> Self {
        self.mend = Some(text.to_string());
        self
    }

    /// Whether the user has asked not to hear of it. This may read debug information.
    pub(super) fn is_suppressed(&self) -> bool {
        suppressions::all().iter().any(|suppression| {
            self.key.sites.iter().any(|site| suppression.covers(self.key.kind, site.source()))
        })
    }

    /// Names the variable, so that the same finding on another variable of the construct is
    /// reported too.
    pub(super) fn about(mut self, variable: Option<&str>) -> Self {
        self.key.variable = variable.map(str::to_owned);
        self
    }

    fn print(&self) {
        let paint = Paint::of(&std::io::stderr());
        let mut text = crate::rank().map_or_else(String::new, |rank| format!("rank {rank}: "));
        text += &match self.is_error {
            true => paint.tint(Tint::Error, "error: "),
            false => paint.tint(Tint::Warning, "warning: "),
        };
        text += &paint.tint(Tint::Strong, printable(&self.title));
        for line in &self.lines {
            let _ = match line {
                Line::Note(note) => write!(text, "\n    {}", printable_lines(note)),
                Line::Act(verb, act) => write!(text, "\n    {} {act}", printable(verb)),
            };
        }
        if let Some(mend) = &self.mend {
            let _ = write!(text, "\n    to mend it: {}", printable_lines(mend));
        }
        say_painted(&text);
    }

    fn for_json(&self) -> schema::Finding {
        let (mut lines, mut notes) = (Vec::new(), Vec::new());
        for line in &self.lines {
            match line {
                Line::Note(note) => notes.push(note.clone()),
                Line::Act(verb, act) => lines.push(act.for_json(verb)),
            }
        }
        schema::Finding {
            kind: suppressions::public_kind(self.key.kind),
            severity: if self.is_error { Severity::Error } else { Severity::Warning },
            message: self.title.clone(),
            variable: self.key.variable.clone(),
            lines,
            notes,
            mend: self.mend.clone(),
            process: faults::reported_process(),
            rank: crate::rank(),
        }
    }

    /// Prints and counts it, unless that has been done or it is suppressed.
    pub(super) fn report(self) {
        let mut tally = TALLY.lock();
        if !tally.seen.insert(self.key.clone()) {
            return;
        }
        if self.is_suppressed() {
            tally.suppressed += 1;
            return tally.deliver();
        }
        let count = if self.is_error { &mut tally.errors } else { &mut tally.warnings };
        *count += 1;
        if *count <= MOST_PRINTED {
            self.print();
        } else if *count == MOST_PRINTED + 1 {
            let sort = if self.is_error { "errors" } else { "warnings" };
            say(format_args!("further {sort} are counted and not printed"));
        }
        // At once, since the program may not live to exit.
        if outboard_engine::settings().check {
            delivery::deliver_another(FINDING, &self.for_json());
        }
        tally.deliver();
    }
}

/// What a process that is checked delivers to the command.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Counts {
    /// The mistakes that are certain.
    pub errors: u64,
    /// The rest.
    pub warnings: u64,
    /// The findings that the user asked not to hear of.
    pub suppressed: u64,
    /// Whether it has lived to look for what shows only at exit, such as leaks.
    pub has_reached_exit: bool,
    /// The launches, if the user has chosen some.
    pub seen: Seen,
}

struct Tally {
    errors: u64,
    warnings: u64,
    suppressed: u64,
    has_reached_exit: bool,
    seen: FxHashSet<Key>,
}

static TALLY: Mutex<Tally> = Mutex::new(Tally {
    errors: 0,
    warnings: 0,
    suppressed: 0,
    has_reached_exit: false,
    seen: FxHashSet::with_hasher(FxBuildHasher),
});

static IS_ANNOUNCED: AtomicBool = AtomicBool::new(false);

impl Tally {
    fn deliver(&self) {
        if outboard_engine::settings().check {
            // A fault is counted by the copy of the process that reports it, and not in this one.
            let is_original = faults::reported_process() == std::process::id();
            let errors = self.errors + u64::from(is_original && faults::has_reported());
            delivery::deliver(
                "check",
                &Counts {
                    errors,
                    warnings: self.warnings,
                    suppressed: self.suppressed,
                    has_reached_exit: self.has_reached_exit,
                    seen: selection::seen(),
                },
            );
        }
    }
}

/// Lets the command know that this process is being checked.
pub(super) fn announce() {
    // Their file is read now, before the program can change its current folder.
    suppressions::all();
    IS_ANNOUNCED.store(true, Relaxed);
    TALLY.lock().deliver();
}

/// Delivers the last result of a process that has been checked.
pub(super) fn conclude(ending: Ending) {
    if outboard_engine::settings().check && IS_ANNOUNCED.load(Relaxed) {
        selection::conclude();
        // A thread that was stopped in the middle of a report may hold the lock.
        if let Some(mut tally) = TALLY.try_lock_for(super::PATIENCE) {
            tally.has_reached_exit = ending == Ending::Exit;
            tally.deliver();
        }
    }
}
