//! Messages for the user. They quote names from the program, which must stay text: a file can be
//! named so that a terminal clears its screen, or shows the rest of the line backwards.

use core::fmt::{self, Write as _};
use std::borrow::Cow;
use std::io::Write;

/// Writes a message to standard error, in one piece so that threads and ranks do not interleave.
/// It is made printable first, so each line after the first must be indented.
pub fn say(message: fmt::Arguments<'_>) {
    say_painted(&printable_lines(&message.to_string()));
}

/// As [`say`], for a message in colour. The caller has made its parts printable.
pub fn say_painted(message: &str) {
    let _inside = outboard_process::calls::enter();
    // A closed or full stream must not change what the program does.
    let _ = std::io::stderr().write_all(format!("outboard: {message}\n").as_bytes());
}

/// Whether a terminal or an editor would obey the character instead of showing it.
fn is_command(c: char) -> bool {
    let sets_direction = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || sets_direction || matches!(c, '\u{2028}' | '\u{2029}')
}

/// A name from the program, with its control characters spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return text.into();
    }
    let spell = |c: char| if is_command(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}

/// The same for a message, whose indented lines are kept. No name can then pass for a new message.
pub fn printable_lines(message: &str) -> String {
    const INDENT: &str = "\n    ";
    message.split(INDENT).map(printable).collect::<Vec<_>>().join(INDENT)
}

/// What a compiler or linker printed, with its later lines indented to go at the end of a message.
pub fn indented(log: &str) -> String {
    log.trim().lines().collect::<Vec<_>>().join("\n    ")
}

/// The same JSON with every control character escaped. The format asks that only of those below
/// U+0020, so one of those that is left, such as a line's end, lies between values.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= ' ' && is_command(c) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "é\x1b[2J\r\n\x7f\u{9b}\u{202e}\u{2028}.c";

    #[test]
    fn a_name_is_spelt_out_and_a_messages_own_lines_are_kept() {
        let spelt = r"é\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}\u{2028}.c";
        assert_eq!(printable(NAME), spelt);
        assert_eq!(printable_lines(&format!("a\n      at {NAME}")), format!("a\n      at {spelt}"));
        assert_eq!(printable_lines(&indented("one\r\ntwo\n")), "one\n    two");
    }

    #[test]
    fn json_keeps_its_value() {
        let value = serde_json::json!({ "file": NAME });
        let text = printable_json(&format!("{value:#}"));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), value);
        assert!(text.lines().count() == 3 && !text.lines().any(|line| line.contains(is_command)));
    }
}
