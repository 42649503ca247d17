//! Runs the checks on one device.

use crate::arena::Arena;
use crate::checks::{self, Check};
use crate::rig::Rig;
use crate::target::Target;
use crate::verdict::{Outcome, Verdict, ensure};

/// With less memory, so many checks would be skipped that a pass would mean little.
const LEAST_MEMORY: usize = 16 << 10;

/// How many checks ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its verdict")]
pub struct Summary {
    pub passed: u32,
    pub skipped: u32,
    pub failed: u32,
}

impl Target<'_> {
    /// Runs every check, and calls `report` with the name and the verdict of each. The checks copy
    /// to and from `memory`, which is at least 16 KiB. They grow with it, up to 64 MiB.
    pub fn run(
        &self,
        memory: &mut [u8],
        report: &mut dyn FnMut(&'static str, &Verdict),
    ) -> Summary {
        self.run_only(&|_| true, memory, report)
    }

    /// The same for the checks whose names `is_wanted` accepts.
    pub fn run_only(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
        memory: &mut [u8],
        report: &mut dyn FnMut(&'static str, &Verdict),
    ) -> Summary {
        let mut summary = Summary::default();
        for group in checks::PLAIN.iter().chain(checks::ON_IMAGE).chain(checks::LAST) {
            for &(name, check) in group.iter().filter(|(name, _)| is_wanted(name)) {
                let verdict = self.check((name, check), memory).err().unwrap_or(Verdict::Passed);
                *match verdict {
                    Verdict::Passed => &mut summary.passed,
                    Verdict::Skipped(_) => &mut summary.skipped,
                    Verdict::Failed(_) => &mut summary.failed,
                } += 1;
                report(name, &verdict);
            }
        }
        summary
    }

    pub(crate) fn check(&self, (_, check): Check, memory: &mut [u8]) -> Outcome {
        ensure(memory.len() >= LEAST_MEMORY, "the suite was given less than 16 KiB")?;
        let rig = Rig::new(self, self.driver, Arena::new(memory));
        rig.open()?;
        let (checked, closed) = (check(&rig), rig.close());
        if matches!(checked, Err(Verdict::Failed(_))) { checked } else { closed.and(checked) }
    }
}
