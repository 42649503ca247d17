//! Text for people: colour, progress, sizes and times.

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use core::fmt::Display;
use outboard_engine::report::printable;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

/// What a piece of text is, which decides its colour.
#[derive(Clone, Copy, Debug)]
pub enum Tint {
    /// A heading or a name.
    Strong,
    /// A remark.
    Faint,
    /// A fault.
    Error,
    /// Something doubtful or wasteful.
    Warning,
    /// A success or a remedy.
    Good,
}

/// Colours text, if it goes to a terminal and `NO_COLOR` is not set.
#[derive(Clone, Copy, Debug)]
pub struct Paint(bool);

impl Paint {
    /// No colour.
    pub const PLAIN: Self = Self(false);

    /// For text that goes to `stream`.
    pub fn of(stream: &impl RawStream) -> Self {
        Self(AutoStream::choice(stream) != ColorChoice::Never)
    }

    /// The text, in the colour for `tint`.
    pub fn tint(self, tint: Tint, text: impl Display) -> String {
        let style = match tint {
            _ if !self.0 => Style::new(),
            Tint::Strong => Style::new().bold(),
            Tint::Faint => Style::new().dimmed(),
            Tint::Error => AnsiColor::Red.on_default().bold(),
            Tint::Warning => AnsiColor::Yellow.on_default().bold(),
            Tint::Good => AnsiColor::Green.on_default(),
        };
        format!("{style}{text}{style:#}")
    }
}

/// One line on standard error that shows how far long work has come, and is wiped when dropped.
/// It shows only on a terminal, and only once the work has taken a moment.
pub struct Progress {
    what: String,
    total: u64,
    /// When to draw next, if ever.
    due: Option<Instant>,
    drawn: bool,
}

impl Progress {
    /// For work of `total` units, such as "writing the trace".
    pub fn new(what: impl Display, total: u64) -> Self {
        let due = (std::io::stderr().is_terminal() && Paint::of(&std::io::stderr()).0)
            .then(|| Instant::now() + Duration::from_millis(500));
        Self { what: printable(&what.to_string()).into(), total, due, drawn: false }
    }

    /// Says that `done` units are done.
    pub fn reach(&mut self, done: u64) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            (self.due, self.drawn) = (Some(Instant::now() + Duration::from_millis(100)), true);
            let percent = u128::from(done.min(self.total)) * 100 / u128::from(self.total.max(1));
            draw(&format!("outboard: {}: {percent}%", self.what));
        }
    }
}

fn draw(line: &str) {
    // A closed terminal must not stop the work.
    let _ = std::io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            draw("");
        }
    }
}

/// A count with its noun, such as "1 byte" or "2 bytes".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A count with commas between its thousands.
pub(crate) fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// A byte count in the unit that suits it.
pub fn size(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / (1u64 << (10 * power)) as f64,
            &"KMGTPE"[power as usize - 1..][..1]
        ),
    }
}

/// A time to three figures, in the unit that suits it.
pub fn duration(nanoseconds: u64) -> String {
    let (value, unit) = match nanoseconds {
        0..1000 => return format!("{nanoseconds} ns"),
        1000..999_500 => (nanoseconds as f64 / 1e3, "us"),
        999_500..999_500_000 => (nanoseconds as f64 / 1e6, "ms"),
        _ => (nanoseconds as f64 / 1e9, "s"),
    };
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_figures() {
        assert_eq!(
            [999, 1000, 9996, 999_499, 999_500, 12_340_000_000].map(duration),
            ["999 ns", "1.00 us", "10.0 us", "999 us", "1.00 ms", "12.3 s"]
        );
    }
}
