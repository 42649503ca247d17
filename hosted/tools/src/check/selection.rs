//! Which launches the user has chosen with `--kernel` and `--launch`, and whether that choice fitted
//! any.

use crate::kernel_choice::{Launches, is_named, why_no_launch};
use outboard_engine::settings::LaunchRange;
use outboard_engine::{say, settings};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What the user has said of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Selection {
    /// The user has chosen no kernel and no launch.
    Default,
    Chosen,
    LeftOut,
}

/// What one process has launched. It is only kept if the user has made a choice.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Seen {
    launches: Launches,
    /// The user's names that have chosen a launch.
    fitted: BTreeSet<String>,
}

static SEEN: Mutex<Seen> = Mutex::new(Seen { launches: Launches::new(), fitted: BTreeSet::new() });

/// Whether the user has chosen this launch of a kernel, counted from 1. Call it for every launch, so
/// that a choice which fits none can be reported.
pub(super) fn of(kernel_symbol: &str, readable: &str, launch: u64) -> Selection {
    if !has_choice() {
        return Selection::Default;
    }
    let (names, range) = (&settings().check_kernels, settings().check_launches);
    SEEN.lock().select(names, range, [readable, kernel_symbol], launch)
}

pub(super) fn has_choice() -> bool {
    !settings().check_kernels.is_empty() || settings().check_launches.is_some()
}

pub(super) fn seen() -> Seen {
    SEEN.lock().clone()
}

/// Warns of a choice that fitted no launch, if there is no command to say so.
pub(super) fn conclude() {
    let settings = settings();
    if settings.reports.is_none()
        && let Some(why) = Seen::unmet(&[&seen()], &settings.check_kernels, settings.check_launches)
    {
        say(format_args!("warning: {why}"));
    }
}

impl Seen {
    fn select(
        &mut self,
        names: &[String],
        range: Option<LaunchRange>,
        kernel @ [readable, _]: [&str; 2],
        launch: u64,
    ) -> Selection {
        match self.launches.get_mut(readable) {
            Some(most) => *most = launch.max(*most),
            None => drop(self.launches.insert(readable.to_owned(), launch)),
        }
        if range.is_some_and(|range| !range.holds(launch)) {
            return Selection::LeftOut;
        }
        let mut is_chosen = names.is_empty();
        for name in names.iter().filter(|name| is_named(name, kernel)) {
            is_chosen = true;
            self.fitted.insert(name.clone());
        }
        if is_chosen { Selection::Chosen } else { Selection::LeftOut }
    }

    /// What to tell the user if one of the `names`, or the `range`, chose no launch in any process.
    pub fn unmet(
        processes: &[&Self],
        names: &[String],
        range: Option<LaunchRange>,
    ) -> Option<String> {
        let first = range.map_or(1, |range| range.first);
        let has_fitted = |name: &str| processes.iter().any(|seen| seen.fitted.contains(name));
        let missing: Vec<_> =
            names.iter().map(|name| &**name).filter(|it| !has_fitted(it)).collect();
        let launches = || processes.iter().map(|seen| &seen.launches);
        let is_reached = range.is_none() || launches().flatten().any(|(_, &most)| most >= first);
        (!missing.is_empty() || !is_reached).then(|| {
            format!(
                "what was chosen was not checked: {}",
                why_no_launch(first, &missing, launches())
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Selection::{Chosen, LeftOut};
    use super::*;

    #[test]
    fn a_launch_is_chosen_by_both_its_kernel_and_its_number() {
        let (names, range) = (["solve".to_owned(), "init:7".to_owned()], "2-3".parse().ok());
        let mut seen = Seen::default();
        let mut select = |kernel, launch| seen.select(&names, range, [kernel, "k"], launch);
        assert_eq!(
            [1, 2, 3, 4].map(|it| select("solve:9", it)),
            [LeftOut, Chosen, Chosen, LeftOut]
        );
        assert_eq!([select("init:70", 2), select("init:7", 1)], [LeftOut; 2]);
        let why = Seen::unmet(&[&seen], &names, range).unwrap();
        assert!(why.contains("no launch 2 of a kernel named \"init:7\". "), "{why}");
        assert!(why.ends_with("solve:9 (launches: 4)"), "{why}");

        let mut other = Seen::default();
        assert_eq!(other.select(&names, range, ["init:7", "k"], 3), Chosen);
        assert_eq!(Seen::unmet(&[&seen, &other], &names, range), None);
        assert_eq!(Seen::unmet(&[&seen], &[], "4".parse().ok()), None);
        assert!(Seen::unmet(&[&seen], &[], "5".parse().ok()).unwrap().contains("5 of any kernel"));
    }
}
