//! Finds out which release of liboffload the program was built for.
//!
//! A call does not show it: the releases have the same names at the same symbol version. Only the
//! name that the library was asked for by does. Every such name in the process must agree.

use super::own_names;
use super::releases::{self, Release, UNDER_OUR_NAME};
use crate::unserved::{path, refuse};
use outboard_engine::llvm_releases::{LIBOFFLOAD, LlvmRelease};
use outboard_process::files::{Mapped, find_mapped};
use std::ffi::CString;
use std::sync::OnceLock;

const OUR_NAME: &str = "liboutboard.so";

/// A file that depends on a signature or a number of one release calls one of these.
const SENSITIVE: [&str; 8] = [
    "olInit",
    "olIterateDevices",
    "olGetDeviceInfo",
    "olGetPlatformInfo",
    "olMemcpy",
    "olMemUnregister",
    "olCreateEvent",
    "olLaunchKernel",
];

/// A sign that a part of the program uses one release.
struct Sign {
    /// What follows `.so.` in that release's name.
    suffix: String,
    /// What was seen, for a message.
    source: String,
}

fn file_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

fn suffix_in(name: &str) -> Option<&str> {
    file_name(name).strip_prefix(LIBOFFLOAD)
}

fn suffix_of(release: &Release) -> &'static str {
    LlvmRelease::ALL.iter().find(|it| it.major == release.major).map_or("", |it| it.suffix)
}

impl Sign {
    fn new(suffix: &str, source: String) -> Self {
        Self { suffix: suffix.to_owned(), source }
    }

    fn of_our_name(source: String) -> Self {
        Self::new(suffix_of(UNDER_OUR_NAME), source)
    }

    fn release(&self) -> &'static Release {
        let Self { suffix, source } = self;
        releases::ALL.iter().find(|it| suffix_of(it) == suffix).unwrap_or_else(|| {
            let served = LlvmRelease::describe(|release| release.liboffload_is_served).unwrap_or_default();
            refuse(format_args!(
                "the program uses liboffload {suffix} ({source}). Outboard serves liboffload {served}; build it with one of those, or run it without Outboard"
            ))
        })
    }
}

/// Whether the file has a symbol for either form of the function.
fn names_function(file: &Mapped<'_>, name: &str) -> bool {
    let symbols = ["", "WithCodeLoc"].map(|form| CString::new(format!("{name}{form}")));
    symbols.iter().flatten().any(|symbol| file.names_symbol(symbol))
}

/// Adds what one loaded file shows.
fn note_file(file: &Mapped<'_>, signs: &mut Vec<Sign>) {
    let before = signs.len();
    // LLVM's own library may be loaded beside us, and our symbols then win over its.
    let own = file.soname().and_then(suffix_in);
    signs.extend(own.map(|suffix| Sign::new(suffix, format!("{} is loaded", path(file)))));
    for suffix in file.needed().filter_map(suffix_in) {
        signs.push(Sign::new(suffix, format!("{} is linked with it", path(file))));
    }
    let calls =
        |names: &[&'static str]| names.iter().copied().find(|name| names_function(file, name));
    if signs.len() == before
        && file.needed().any(|name| file_name(name) == OUR_NAME)
        && calls(&SENSITIVE).is_some()
    {
        signs.push(Sign::of_our_name(format!("{} is linked with {OUR_NAME}", path(file))));
        // It may have been compiled with another release's header all the same.
        for release in &releases::ALL {
            let source = |name| format!("{} calls {name}", path(file));
            let called = calls(release.own_functions);
            signs.extend(called.map(|name| Sign::new(suffix_of(release), source(name))));
        }
    }
}

fn signs() -> Vec<Sign> {
    let (mut signs, mut is_linked) = (Vec::new(), false);
    find_mapped(|file| {
        note_file(file, &mut signs);
        is_linked |= file.needed().any(|name| file_name(name) == OUR_NAME);
        None::<()>
    });
    let names = own_names::all();
    for (name, suffix) in names.iter().filter_map(|name| Some((name, suffix_in(name)?))) {
        signs.push(Sign::new(suffix, format!("{name} was opened")));
    }
    // Our own name shows nothing if it was preloaded, which only the first name can have been. Nor
    // does it if a file is linked with it, perhaps for OpenMP, unless there is no other sign.
    let is_ours = |name: &String| file_name(name) == OUR_NAME;
    let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
    let was_opened = |name: &String| !preloaded.split([':', ' ']).any(|it| it == name);
    let counts = match signs.is_empty() {
        true => is_linked || names.iter().any(|name| is_ours(name) && was_opened(name)),
        false => !is_linked && names.iter().skip(1).any(is_ours),
    };
    signs.extend(counts.then(|| Sign::of_our_name(format!("{OUR_NAME} was opened"))));
    signs
}

/// The program's release. Ends the program if that is unknown or not served, or if there are two.
#[cold]
pub(super) fn release() -> &'static Release {
    // It is kept because its file may be unloaded, while the session that it started goes on.
    static FIRST: OnceLock<Sign> = OnceLock::new();
    let mut signs = signs().into_iter();
    if FIRST.get().is_none() {
        let Some(sign) = signs.next() else {
            refuse(format_args!(
                "cannot tell which release of liboffload the program was built for. Link it with that release's library, or open the library by a name such as {LIBOFFLOAD}{}",
                suffix_of(UNDER_OUR_NAME)
            ))
        };
        // If another thread was first, this sign is checked against that thread's.
        if let Err(sign) = FIRST.set(sign) {
            signs = signs.chain([sign]).collect::<Vec<_>>().into_iter();
        }
    }
    let first = FIRST.wait();
    let release = first.release();
    if let Some(other) = signs.find(|sign| sign.release().major != release.major) {
        refuse(format_args!(
            "the program mixes liboffload {} ({}) and {} ({}), whose functions take different parameters. Build all of it for one release, and link it with that release's library",
            first.suffix, first.source, other.suffix, other.source
        ));
    }
    release
}
