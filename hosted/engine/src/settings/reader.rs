//! Reads settings as people type them, and words a warning for each one that cannot be understood.

use super::is_privileged;
use super::kinds::{Kind, switch};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The longest path on Linux.
pub(super) const LONGEST_VALUE: usize = 4096;

/// No shell takes these off a value that comes from an environment file or a job's description.
const QUOTES: [[&str; 2]; 4] = [["\"", "\""], ["'", "'"], ["“", "”"], ["‘", "’"]];

/// Spaces, with the invisible marks that editors and web pages leave.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

/// It works on bytes, since a path need not be UTF-8.
fn trimmed(bytes: &[u8]) -> &[u8] {
    let head = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let bytes = &bytes[head.len() - head.trim_start_matches(is_blank).len()..];
    let last = bytes.utf8_chunks().last().filter(|chunk| chunk.invalid().is_empty());
    let tail = last.map_or("", |chunk| chunk.valid());
    &bytes[..bytes.len() - (tail.len() - tail.trim_end_matches(is_blank).len())]
}

/// The value without the spaces and the pair of quotes around it.
fn bare(given: &OsStr) -> &OsStr {
    let bytes = trimmed(given.as_bytes());
    let inside = QUOTES.iter().find_map(|[open, close]| {
        bytes.strip_prefix(open.as_bytes())?.strip_suffix(close.as_bytes())
    });
    OsStr::from_bytes(inside.map_or(bytes, trimmed))
}

pub(super) struct Reader<'a> {
    source: &'a dyn Fn(&str) -> Option<OsString>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(source: &'a dyn Fn(&str) -> Option<OsString>) -> Self {
        Self { source, warnings: Vec::new() }
    }

    /// The value, of any length, unless it is empty.
    pub(super) fn text(&self, name: &str) -> Option<OsString> {
        Some(bare(&(self.source)(name)?).to_owned()).filter(|given| !given.is_empty())
    }

    /// The items of a value, in their own letter case. A semicolon parts them, because a C++ name
    /// can hold commas and spaces.
    pub(super) fn list(&self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default();
        let text = text.to_string_lossy();
        let items = text.split(';').map(|item| item.trim_matches(is_blank));
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    fn short_text(&mut self, name: &str) -> Option<OsString> {
        let given = self.text(name)?;
        if given.len() > LONGEST_VALUE {
            self.warnings
                .push(format!("{name} is ignored: it is longer than {LONGEST_VALUE} bytes"));
            return None;
        }
        Some(given)
    }

    pub(super) fn get<T>(&mut self, name: &str, Kind(parse, expected): Kind<T>) -> Option<T> {
        let given = self.short_text(name)?;
        let value = given.to_ascii_lowercase().to_str().and_then(parse);
        if value.is_none() {
            self.warnings.push(format!("{name}={given:?} is ignored: it should be {expected}"));
        }
        value
    }

    /// A compiler's options, in their own letter case and with one space between words. They can
    /// name files, so a privileged program has none.
    pub(super) fn options(&mut self, name: &str) -> String {
        let given = self.short_text(name).filter(|_| !is_privileged()).unwrap_or_default();
        let Some(text) = given.to_str() else {
            self.warnings.push(format!("{name}={given:?} is ignored: it should be UTF-8 text"));
            return String::new();
        };
        let words = text.split(is_blank).filter(|word| !word.is_empty());
        let options = words.collect::<Vec<_>>().join(" ");
        if self.as_switch(name) == Some(false) { String::new() } else { options }
    }

    /// The position of a switch, if the value is one. A file named `off` is written `./off`.
    pub(super) fn as_switch(&self, name: &str) -> Option<bool> {
        switch(self.text(name)?.to_ascii_lowercase().to_str()?)
    }

    /// The path, unless the value is a switch.
    pub(super) fn path_or_switch(&mut self, name: &str) -> Option<PathBuf> {
        if is_privileged() || self.as_switch(name).is_some() {
            return None;
        }
        let path = PathBuf::from(self.short_text(name)?);
        // A shell leaves a `~` in quotes as it is, and nobody means a folder of that name.
        let Ok(inside) = path.strip_prefix("~") else { return Some(path) };
        let home = std::env::home_dir().map(|home| Path::join(&home, inside));
        if home.is_none() {
            self.warnings.push(format!("{name}={path:?} is ignored: there is no home folder"));
        }
        home
    }

    /// The path of `what`, which has no default. So `off` is none, and `on` is not enough.
    pub(super) fn path(&mut self, name: &str, what: &str) -> Option<PathBuf> {
        if let (Some(true), Some(given)) = (self.as_switch(name), self.text(name)) {
            self.warnings.push(format!(
                "{name}={given:?} is ignored: it should be the path of {what}; for one of that name, write ./{}",
                given.display()
            ));
        }
        self.path_or_switch(name)
    }
}
