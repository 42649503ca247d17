//! A choice among a kernel's launches, as the command's option and the setting both take it.

use core::fmt;
use core::str::FromStr;

/// From one launch to another, both included and counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchRange {
    /// The first launch that is chosen.
    pub first: u64,
    last: u64,
}

impl LaunchRange {
    pub(super) const FORM: &str = "a launch's number from 1 up, or a range such as 3-10";

    /// Whether this launch is among those chosen.
    pub fn holds(self, launch: u64) -> bool {
        (self.first..=self.last).contains(&launch)
    }
}

impl FromStr for LaunchRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|number| number.trim().parse()) {
            [Ok(first @ 1..), Ok(last)] if first <= last => Ok(Self { first, last }),
            _ => Err(format!("it should be {}", Self::FORM)),
        }
    }
}

impl fmt::Display for LaunchRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}
