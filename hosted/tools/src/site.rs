//! Places in the program's source or code.
//!
//! Each place is described once and interned for the rest of the process. So a [`Site`] is one
//! word, and can still be printed after its library has been unloaded.

use super::debug_info::{self, Code};
use crate::symbols::Source;
use core::cell::Cell;
use core::fmt;
use core::hash::{BuildHasher, Hash, Hasher};
use core::panic::Location;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use outboard_engine::report::printable;
use outboard_process::files::walk_stack;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::OnceLock;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Origin {
    Text(Source),
    Code(Code),
}

#[derive(Debug)]
struct Record {
    origin: Origin,
    resolved: OnceLock<Source>,
}

/// A place in the program. It prints as `file:line`, or as the nearest to that which is known.
#[derive(Clone, Copy, Debug)]
pub struct Site(&'static Record);

/// What a key stands for.
#[derive(Clone, Copy)]
enum Known {
    Site(Site),
    /// Text that says nothing, or code of Outboard or of an OpenMP runtime.
    Nothing,
}

/// The two words that identify a place, and the number of library unloads so far. That number is
/// part of the key because addresses may be reused after an unload.
type Key = [usize; 3];

const CODE: usize = usize::MAX;
const RECENT_SLOTS: usize = 64;

static UNLOADS: AtomicUsize = AtomicUsize::new(0);
static KEYS: Mutex<FxHashMap<Key, Known>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
static SITES: Mutex<FxHashMap<&Origin, Site>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

thread_local! {
    static RECENT: [Cell<Option<(Key, Known)>>; RECENT_SLOTS] = const { [const { Cell::new(None) }; _] };
}

/// Invalidates all keys. Call it when a library may have been unloaded.
pub(super) fn forget_addresses() {
    UNLOADS.fetch_add(1, Relaxed);
    KEYS.lock().clear();
}

fn intern(origin: Origin) -> Site {
    let mut sites = SITES.lock();
    sites.get(&origin).copied().unwrap_or_else(|| {
        let record: &Record = Box::leak(Box::new(Record { origin, resolved: OnceLock::new() }));
        *sites.entry(&record.origin).or_insert(Site(record))
    })
}

#[inline]
fn look_up([first, second]: [usize; 2], describe: impl FnOnce() -> Option<Origin>) -> Option<Site> {
    let key = [first, second, UNLOADS.load(Relaxed)];
    let known = RECENT.with(|recent| {
        let slot = &recent[FxBuildHasher.hash_one(key) as usize % RECENT_SLOTS];
        if let Some((_, known)) = slot.get().filter(|(held, _)| *held == key) {
            return known;
        }
        let shared = KEYS.lock().get(&key).copied();
        let known = shared.unwrap_or_else(|| {
            let known = describe().map(intern).map_or(Known::Nothing, Known::Site);
            *KEYS.lock().entry(key).or_insert(known)
        });
        slot.set(Some((key, known)));
        known
    });
    match known {
        Known::Site(site) => Some(site),
        Known::Nothing => None,
    }
}

impl Site {
    /// The place that `key` stands for, such as the address of a compiler's record and a line.
    /// `describe` is asked only the first time.
    #[inline]
    pub fn of(key: [usize; 2], describe: impl FnOnce() -> Option<Source>) -> Option<Self> {
        look_up(key, || describe().map(Origin::Text))
    }

    /// A place in a Rust program.
    pub fn of_rust(location: &'static Location<'static>) -> Self {
        let site = Self::of([core::ptr::from_ref(location).addr(), 0], || {
            let (file, line, column) = (location.file().into(), location.line(), location.column());
            Some(Source { file, line, column, function: String::new() })
        });
        site.unwrap_or_else(Self::unknown)
    }

    /// A place of which nothing is known.
    pub fn unknown() -> Self {
        static UNKNOWN: OnceLock<Site> = OnceLock::new();
        *UNKNOWN.get_or_init(|| intern(Origin::Text(Source::default())))
    }

    /// The innermost call on this thread's stack that is not in Outboard or an OpenMP runtime.
    pub fn caller() -> Self {
        let mut found = None;
        Self::each_caller(&mut |site| found.replace(site).is_some());
        found.unwrap_or_else(Self::unknown)
    }

    /// Up to `most` such calls, innermost first.
    pub fn callers(most: usize) -> Vec<Self> {
        let mut found = Vec::new();
        Self::each_caller(&mut |site| {
            found.push(site);
            found.len() < most
        });
        found.truncate(most);
        found
    }

    fn each_caller(visit: &mut dyn FnMut(Self) -> bool) {
        walk_stack(|address| {
            // A return address may be on the next line. The byte before it is in the call
            // instruction.
            Self::of_code(address - 1).is_none_or(&mut *visit)
        });
    }

    /// Of these return addresses, innermost first, the first that has a line which the user wrote. It
    /// is the line that made a `std::vector`, say. With no such line it is a place in the code.
    pub(super) fn in_programs_source(calls: &[usize]) -> Option<Self> {
        let is_in_runtime = |call: usize| {
            let names = ["libc.so", "libstdc++.", "libc++", "libgfortran.", "libflang_rt"];
            let path = outboard_process::files::at(call as u64).map(|file| file.path());
            let name = path.as_ref().and_then(|path| path.file_name()?.to_str());
            name.is_some_and(|name| names.iter().any(|it| name.starts_with(it)))
        };
        let calls = || calls.iter().map(|call| call - 1).filter(|&call| !is_in_runtime(call));
        let line = |call| debug_info::resolve_outside_headers(&Code::of_program(call)?);
        let written = calls().find_map(line).map(|source| intern(Origin::Text(source)));
        written.or_else(|| calls().find_map(Self::of_code))
    }

    /// The place of an instruction, unless it is in Outboard or an OpenMP runtime.
    #[inline]
    pub(super) fn of_code(address: usize) -> Option<Self> {
        look_up([address, CODE], || Code::of_program(address).map(Origin::Code))
    }

    /// The same for every instruction of its line, if that is known. A compiler makes several of one
    /// expression when it unrolls a loop.
    pub(crate) fn line(self) -> Self {
        let source = Source { column: 0, ..self.source().clone() };
        if source.line == 0 { self } else { intern(Origin::Text(source)) }
    }

    /// What is known of it. The first call for a return address reads the debug information.
    pub fn source(self) -> &'static Source {
        match &self.0.origin {
            Origin::Text(source) => source,
            Origin::Code(code) => self.0.resolved.get_or_init(|| debug_info::resolve(code)),
        }
    }
}

impl PartialEq for Site {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.0, other.0)
    }
}

impl Eq for Site {}

impl Hash for Site {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        core::ptr::hash(self.0, state);
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Source { file, function, line, .. } = self.source();
        let text = match (&**file, &**function, &self.0.origin) {
            ("", "", Origin::Code(code)) => code.to_string(),
            ("", function, Origin::Code(code)) => format!("{function} ({code})"),
            ("", "", _) => "an unknown place".to_owned(),
            ("", function, _) => format!("{function}:{line}"),
            (file, ..) => format!("{file}:{line}"),
        };
        f.pad(&printable(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_described_once_and_is_the_same_under_another_key() {
        let source = Source { file: "a\n.c".into(), line: 7, ..Source::default() };
        let site = Site::of([1, 7], || Some(source.clone())).unwrap();
        assert_eq!(Site::of([1, 7], || None), Some(site));
        assert_eq!(Site::of([2, 7], || Some(source.clone())), Some(site));
        assert_eq!(Site::of([1, 8], || None), None);
        assert_eq!(site.to_string(), "a\\n.c:7");
    }
}
