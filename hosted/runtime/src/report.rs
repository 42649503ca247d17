//! Messages for the user.

use core::fmt;
use std::io::Write;

/// Writes one line to standard error, in one piece so that threads and ranks do not interleave.
pub fn say(message: fmt::Arguments<'_>) {
    // A closed or full stream must not change what the program does.
    let _ = std::io::stderr().write_all(format!("outboard: {message}\n").as_bytes());
}
