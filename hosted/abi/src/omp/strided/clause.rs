//! Reads the text of a list item, which clang passes in programs built with `-g`.
//!
//! The text says what the compiler's descriptor leaves out: how many dimensions there are, which
//! steps they have, and whether subscripts stand in front of them.

use outboard_core::transfer::Strided;

pub(super) const MOST_DIMENSIONS: usize = Strided::MAX_AXES;

/// One `[first : length : step]`, or a subscript behind one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Section {
    /// It runs to the end of its dimension.
    pub(super) is_open: bool,
    /// It is known to name at most one element.
    pub(super) is_single: bool,
    /// `None` if the step is an expression, and not a number.
    pub(super) step: Option<u64>,
}

impl Section {
    const SUBSCRIPT: Self = Self { is_open: false, is_single: true, step: Some(1) };

    /// What is between a pair of brackets, or `None` if that is a subscript.
    fn read(text: &str) -> Option<Self> {
        let mut colons = separators(text);
        let (first, second) = (colons.next()?, colons.next());
        let length = text[first + 1..second.unwrap_or(text.len())].trim();
        Some(Self {
            is_open: length.is_empty(),
            is_single: number(length).is_some_and(|length| length <= 1),
            step: second.map_or(Some(1), |second| number(&text[second + 1..])),
        })
    }
}

/// A list item such as `grid.cells[2][1:3:2][0:n]`.
pub(super) struct Clause<'a> {
    pub(super) text: &'a str,
    /// What stands before the last run of brackets: `grid.cells`.
    pub(super) variable: &'a str,
    /// How many subscripts follow that: one, `[2]`.
    pub(super) subscripts: usize,
    /// Whether one of those subscripts may be other than 0.
    pub(super) skips_rows: bool,
    sections: [Section; MOST_DIMENSIONS],
    used: usize,
}

impl<'a> Clause<'a> {
    /// `None` if the item has more dimensions than can be copied.
    pub(super) fn read(text: &'a str) -> Option<Self> {
        let start = outer_characters(text)
            .filter(|&(_, character)| !matches!(character, b'[' | b']'))
            .last()
            .map_or(0, |(at, _)| at + 1);
        let (variable, brackets) = text.split_at_checked(start)?;
        let sections = [Section::SUBSCRIPT; MOST_DIMENSIONS];
        let mut clause =
            Self { text, variable, subscripts: 0, skips_rows: false, sections, used: 0 };
        let mut ends = outer_characters(brackets).map(|(at, _)| at);
        while let Some((open, close)) = ends.next().zip(ends.next()) {
            let inside = brackets.get(open + 1..close)?;
            let section = match Section::read(inside) {
                Some(section) => section,
                // The outermost section must have a length, so this is no `[first::step]`.
                None if clause.used == 0 => {
                    clause.subscripts += 1;
                    clause.skips_rows |= number(inside) != Some(0);
                    continue;
                }
                // `[space::name]` and `[first::step]` look the same.
                None if inside.contains("::") => Section { step: None, ..Section::SUBSCRIPT },
                None => Section::SUBSCRIPT,
            };
            *clause.sections.get_mut(clause.used)? = section;
            clause.used += 1;
        }
        Some(clause)
    }

    /// The sections, outermost first.
    pub(super) fn sections(&self) -> &[Section] {
        &self.sections[..self.used]
    }
}

/// The bytes that no brackets or parentheses enclose, and the outermost of those themselves.
fn outer_characters(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut depth = 0u32;
    text.bytes().enumerate().filter(move |&(_, character)| {
        let before = depth;
        match character {
            b'[' | b'(' => depth += 1,
            b']' | b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        before.min(depth) == 0
    })
}

/// The places of a section's own colons, without those of `x ? y : z` and `space::name`.
fn separators(text: &str) -> impl Iterator<Item = usize> {
    let mut conditions = 0u32;
    outer_characters(text).filter_map(move |(at, character)| {
        match character {
            b'?' => conditions += 1,
            b':' if is_in_qualified_name(text, at) => {}
            b':' if conditions > 0 => conditions -= 1,
            b':' => return Some(at),
            _ => {}
        }
        None
    })
}

fn is_in_qualified_name(text: &str, colon: usize) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let starts_name = |character: char| is_in_name(character) && !character.is_ascii_digit();
    let (before, after) = text.split_at(colon - usize::from(text[..colon].ends_with(':')));
    let word_before = &before[before.trim_end_matches(is_in_name).len()..];
    after.strip_prefix("::").is_some_and(|name| name.starts_with(starts_name))
        && !word_before.starts_with(|first: char| first.is_ascii_digit())
}

/// The value of a literal as clang prints it, such as `2` or `(2UL)`.
fn number(text: &str) -> Option<u64> {
    text.trim_matches([' ', '(', ')']).trim_end_matches(['U', 'L']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_read_where_they_are_numbers() {
        let steps = |text| {
            Clause::read(text).unwrap().sections().iter().map(|it| it.step).collect::<Vec<_>>()
        };
        assert_eq!(steps("a[1:2:(2U)][3][0:2]"), [Some(2), Some(1), Some(1)]);
        assert_eq!(steps("s[k].a[b[0]:n ? 1 : 2][ns::i:(x ? y : z):k]"), [Some(1), None]);
        assert_eq!(steps("a[0:2][1::3][::2][:]"), [Some(1), Some(3), Some(2), Some(1)]);
        assert_eq!(steps("a[0:2][1::k][i::k][0:2:(1) + (1)]"), [Some(1), None, None, None]);
        assert_eq!(steps("größe"), []);
    }

    #[test]
    fn only_subscripts_right_in_front_of_the_sections_count() {
        let front = |text| Clause::read(text).map(|it| (it.variable, it.subscripts, it.skips_rows));
        assert_eq!(front("s[k].a[0][ns::i][1:3:2][4]"), Some(("s[k].a", 2, true)));
        assert_eq!(front("(*p[1])[0][1:3:2]"), Some(("(*p[1])", 1, false)));
        assert_eq!(front("a"), Some(("a", 0, false)));
    }
}
