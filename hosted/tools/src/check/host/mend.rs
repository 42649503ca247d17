//! Words the clause that would stay inside an allocation.
//!
//! The runtime is told of bytes and not of elements. If the clause's text has a number, that gives an
//! element's size. Otherwise the new clause leaves the division to `sizeof`.

use crate::counted;
use outboard_core::Span;
use outboard_core::mapping::MapFlags;

/// Host memory that a construct is about to map.
#[derive(Clone, Copy)]
pub struct Section {
    /// The array or structure that it is part of, or else its own start.
    pub base: u64,
    /// Its bytes.
    pub host: Span,
    /// Only `TO` and `FROM` count.
    pub flags: MapFlags,
    /// The compiler's label of its clause, or 0.
    pub label: usize,
}

pub(super) struct Clause<'a> {
    pub(super) section: &'a Section,
    /// Its expression, such as `a[0:n]`.
    pub(super) text: Option<&'a str>,
    pub(super) is_update: bool,
}

/// `array[first:length]rest`, where that is the expression's first section.
struct Parts<'a> {
    array: &'a str,
    first: &'a str,
    length: &'a str,
    rest: &'a str,
}

impl<'a> Parts<'a> {
    /// `None` for any other expression, and for one with a step, a condition or a mapper.
    fn of(text: &'a str) -> Option<Self> {
        if text.contains('?') || text.contains(" of ") {
            return None;
        }
        let (mut depth, mut open, mut colon) = (0, 0, None);
        for (at, c) in text.char_indices() {
            let is_scope = || text[at..].starts_with("::") || text[..at].ends_with(':');
            match (c, depth) {
                ('[', 0) => (depth, open) = (1, at),
                ('[', _) => depth += 1,
                (':', 1) if !is_scope() && colon.replace(at).is_some() => return None,
                (']', 1) if colon.is_some() => {
                    let (first, length) = (text[open + 1..colon?].trim(), &text[colon? + 1..at]);
                    let first = if first.is_empty() { "0" } else { first };
                    return Some(Self {
                        array: &text[..open],
                        first,
                        length,
                        rest: &text[at + 1..],
                    });
                }
                (']', _) => depth -= 1,
                _ => {}
            }
        }
        None
    }

    fn element_size(&self, section: &Section) -> Option<u64> {
        let divided = |bytes: i64, count: &str| {
            // The compiler prints a product such as `512 * 512` as it stands.
            let mut factors = count.split('*').map(|factor| factor.trim().parse().ok());
            let count = factors.try_fold(1i64, |product, factor| product.checked_mul(factor?))?;
            let size =
                bytes.checked_div(count).filter(|&size| size > 0 && size * count == bytes)?;
            Some(size.cast_unsigned())
        };
        // For a member, the base may be the structure's.
        let is_plain = self.array.chars().all(|c| c.is_alphanumeric() || c == '_');
        let offset = section.host.start().wrapping_sub(section.base).cast_signed();
        divided(section.host.len().cast_signed(), self.length)
            .or_else(|| divided(offset, self.first).filter(|_| is_plain && self.rest.is_empty()))
    }
}

impl Clause<'_> {
    fn opening(&self) -> &'static str {
        let has = |flag| self.section.flags.contains(flag);
        match (has(MapFlags::TO), has(MapFlags::FROM), self.is_update) {
            (true, _, true) => "to(",
            (false, _, true) => "from(",
            (true, true, _) => "map(tofrom: ",
            (true, false, _) => "map(to: ",
            (false, true, _) => "map(from: ",
            (false, false, _) => "map(alloc: ",
        }
    }

    /// What to write so that the section stays inside `home`.
    pub(super) fn within(&self, home: Span) -> String {
        let range = self.section.host;
        let skipped = home.start().saturating_sub(range.start());
        let kept = range.end().min(home.end()).saturating_sub(range.start().max(home.start()));
        let or_more = match skipped {
            0 => format!(", or give the host's array {} bytes", range.end() - home.start()),
            _ => String::new(),
        };
        if kept == 0 {
            return format!("name only bytes that the host's array has{or_more}");
        }
        let Some(parts) = self.text.and_then(Parts::of) else {
            let start = match skipped {
                0 => String::new(),
                _ => format!("start {} later, and ", counted(skipped, "byte")),
            };
            return format!("{start}name at most {}{or_more}", counted(kept, "byte"));
        };
        let Parts { array, first, rest, .. } = parts;
        let element = parts.element_size(self.section);
        let count = |bytes: u64| match element {
            Some(size) => (bytes / size).to_string(),
            None => format!("{bytes} / sizeof({array}[0])"),
        };
        let first = match element.zip(first.parse::<i64>().ok()) {
            _ if skipped == 0 => first.to_owned(),
            Some((size, first)) => {
                first.saturating_add_unsigned(skipped.div_ceil(size)).to_string()
            }
            None => format!("{first} + {}", count(skipped)),
        };
        format!("`{}{array}[{first}:{}]{rest})`{or_more}", self.opening(), count(kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_new_clause_keeps_what_fits() {
        let home = Span::new(1000, 128).unwrap();
        for (text, start, len, expected) in [
            (
                "a[0:n]",
                1000,
                800,
                "`map(to: a[0:128 / sizeof(a[0])])`, or give the host's array 800",
            ),
            ("a[:10 * 10]", 1000, 800, "`map(to: a[0:16])`"),
            ("a[4:n]", 1016, 800, "`map(to: a[4:28])`, or give the host's array 816 bytes"),
            ("a[-1:n]", 992, 144, "`map(to: a[0:16])`"),
            ("a[i - 1:n]", 992, 16, "`map(to: a[i - 1 + 8 / sizeof(a[0]):8 / sizeof(a[0])])`"),
            ("s.a[2:n]", 1016, 800, "`map(to: s.a[2:112 / sizeof(s.a[0])])`"),
            ("p[k[1]][0:5][0:4]", 1000, 160, "`map(to: p[k[1]][0:4][0:4])`"),
            ("a[0:ns::n]", 1000, 800, "`map(to: a[0:128 / sizeof(a[0])])`"),
            ("a[0:20:2]", 1000, 160, "name at most 128 bytes"),
            ("a(1:n)", 992, 160, "start 8 bytes later, and name at most 128 bytes"),
            ("a[16:4]", 1128, 32, "name only bytes that the host's array has"),
        ] {
            let host = Span::new(start, len).unwrap();
            let section = Section { base: 1000, host, flags: MapFlags::TO, label: 0 };
            let mend =
                Clause { section: &section, text: Some(text), is_update: false }.within(home);
            assert!(mend.starts_with(expected), "{text}: {mend}");
        }
    }
}
