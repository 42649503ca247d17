//! The places whose findings the user does not want, as `--suppress` and its file name them.

use crate::Source;
use core::fmt;
use core::ops::RangeInclusive;
use core::str::FromStr;
use outboard_engine::report::printable;
use outboard_engine::{Failure, Result, say, settings};
use std::path::Path;
use std::sync::OnceLock;

const FORM: &str = "FILE:LINE or FILE:FIRST-LAST, which a kind of finding may follow";

/// `FILE:LINE` or `FILE:FIRST-LAST`, and perhaps a kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Suppression {
    file: String,
    lines: RangeInclusive<u32>,
    kind: Option<String>,
}

/// A kind of finding as users see it, such as `double-free`.
pub(super) fn public_kind(words: &str) -> String {
    let words = words.split([' ', '\t', '_', '-']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

fn line_range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| *it.start() > 0 && !it.is_empty())
}

impl FromStr for Suppression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            // A file's name may hold colons and spaces, so this works from the end.
            let (mut file, tail) = text.rsplit_once(':')?;
            let (mut lines, kind) =
                tail.trim().split_once(char::is_whitespace).unwrap_or((tail, ""));
            // Compilers print a column too, and people paste it.
            if let Some(shorter) = file.rsplit_once(':').filter(|it| line_range(it.1).is_some()) {
                line_range(lines.trim())?;
                (file, lines) = shorter;
            }
            let (file, kind) = (file.trim(), kind.trim());
            let is_word = |c: char| c.is_ascii_alphabetic() || " \t_-".contains(c);
            // Several places on one line would otherwise pass for one file with an odd name.
            let has_other_place =
                file.split(':').skip(1).any(|it| it.starts_with(char::is_numeric));
            (!file.is_empty() && !has_other_place && kind.chars().all(is_word)).then_some(())?;
            let kind = Some(public_kind(kind)).filter(|kind| !kind.is_empty());
            Some(Self { file: file.to_owned(), lines: line_range(lines.trim())?, kind })
        };
        parse()
            .filter(|it| !it.file.contains(char::is_control))
            .ok_or(format!("it should be {FORM}"))
    }
}

/// As a line of the file. The `./` keeps a name that starts with `#` from being a comment.
impl fmt::Display for Suppression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.file.starts_with('#') { "./" } else { "" };
        let kind = self.kind.as_deref().unwrap_or_default();
        write!(f, "{dot}{}:{}-{} {kind}", self.file, self.lines.start(), self.lines.end())
    }
}

/// A path's names from the last, as far as they say where the file is.
fn names_from_end(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\']).filter(|name| !matches!(*name, "" | ".")).take_while(|it| *it != "..")
}

impl Suppression {
    /// Reads a file with one on each line. `#` starts a comment.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let bytes = std::fs::read(path).map_err(|error| {
            Failure::new(format_args!("cannot read {}: {error}", path.display()))
        })?;
        Self::parse_all(&String::from_utf8_lossy(&bytes))
            .map_err(|why| Failure::new(format_args!("{}: {why}", path.display())))
    }

    fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        if text.contains('\0') {
            return Err("it is not UTF-8 text; if it is UTF-16, save it as UTF-8".to_owned());
        }
        let text = text.replace('\u{feff}', "").replace("\r\n", "\n");
        let mut all = Vec::new();
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let starts_word = |at: &usize| !line[..*at].ends_with(|c: char| !c.is_whitespace());
            let comment = line.match_indices('#').map(|(at, _)| at).find(starts_word);
            let entry = line[..comment.unwrap_or(line.len())].trim();
            if !entry.is_empty() {
                let refusal = |why| format!("line {number} is `{}`, and {why}", printable(entry));
                all.push(entry.parse().map_err(refusal)?);
            }
        }
        Ok(all)
    }

    /// One path need only be the end of the other: the compiler records a file as it was given it.
    pub(super) fn covers(&self, kind: &str, place: &Source) -> bool {
        let mut names = names_from_end(&self.file).zip(names_from_end(&place.file)).peekable();
        self.lines.contains(&place.line)
            && names.peek().is_some()
            && names.all(|(wanted, found)| wanted == found)
            && self.kind.as_ref().is_none_or(|wanted| *wanted == public_kind(kind))
    }
}

/// Those of this process. The file is read at the first call.
pub(super) fn all() -> &'static [Suppression] {
    static ALL: OnceLock<Vec<Suppression>> = OnceLock::new();
    ALL.get_or_init(|| {
        let read = settings().suppressions.as_deref().map_or(Ok(Vec::new()), Suppression::read_all);
        read.unwrap_or_else(|why| {
            say(format_args!("warning: nothing is suppressed: {why}"));
            Vec::new()
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(entry: &str, kind: &str, file: &str, line: u32) -> bool {
        let suppression: Suppression = entry.parse().unwrap();
        assert_eq!(Suppression::parse_all(&suppression.to_string()).unwrap().len(), 1);
        suppression.covers(kind, &Source { file: file.into(), line, ..Source::default() })
    }

    #[test]
    fn a_place_is_matched_by_whole_names_from_the_end_of_its_path() {
        for entry in ["a.c:7", "./src/a.c:7", "/home/me/src/a.c:5-7", r"src\a.c: 7", "a.c:7:12"] {
            assert!(covers(entry, "leak", "../src/a.c", 7), "{entry}");
        }
        for entry in ["a.c:8", "lib/a.c:7", "ba.c:7", ".c:7", "a.c:7 double-free", "/:7", "#a.c:7"]
        {
            assert!(!covers(entry, "leak", "../src/a.c", 7), "{entry}");
        }
        assert!(covers("my dir/a:b.c:7 Double free", "double free", "my dir/a:b.c", 7));
        assert!(!covers("a.c:7", "leak", "", 7));
    }

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let clean = Suppression::parse_all("a.c:7\nc#/b.c:1-9 leak\n").unwrap();
        for text in [
            "\u{feff}a.c:7\r\n\r\nc#/b.c:1-9\tleak",
            "# why\r  a.c:7\u{a0} # see b.c:3\rc#/b.c:1-9  leak \r",
        ] {
            assert_eq!(Suppression::parse_all(text).unwrap(), clean);
        }
        for bad in ["a.c", "a.c:", ":7", "a.c:0", "a.c:9-7", "a.c:7,8", "a.c:7 b.c:8", "a.c:7 - 9"]
        {
            let why = Suppression::parse_all(&format!("a.c:1\r\n{bad}")).unwrap_err();
            assert!(why.starts_with(&format!("line 2 is `{bad}`, and it should be FILE")), "{why}");
        }
        assert!(Suppression::parse_all("a\0.\0c\0").unwrap_err().contains("UTF-16"));
    }
}
