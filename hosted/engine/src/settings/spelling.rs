//! Finds variables that were meant as settings and are none, which would otherwise do nothing.

use strsim::osa_distance;

const PREFIX: &str = "OUTBOARD_";
/// Whatever starts so is meant for the library that we stand in for.
const LLVM_PREFIX: &str = "LIBOMPTARGET_";

/// After the prefix: what module files set for any package, and what our own tests read.
fn is_for_others(rest: &str) -> bool {
    ["ROOT", "HOME", "DIR", "PREFIX", "VERSION", "GPU_CC", "GPU_GCC"].contains(&rest)
        || rest.starts_with("TEST_")
}

/// How unlike a setting's name the variable's is. The part after the first word counts alone, so
/// that `OUTBOARD_INFO` leads to `LIBOMPTARGET_INFO`, and `OUTBOARD_STAGING` to a name with that word.
fn unlikeness(given: &str, setting: &str) -> impl Ord {
    let [given, rest] = [given, setting].map(|name| name.split_once('_').map_or(name, |it| it.1));
    let distance = osa_distance(given, rest);
    let is_part = given.len() > 2 && rest.contains(given);
    (if is_part { distance.min(2) } else { distance }, !setting.starts_with(PREFIX), distance)
}

/// The warning for a variable of the environment, if it looks like one of ours and is not `known`.
pub(super) fn warning(variable: &str, known: &[String]) -> Option<String> {
    /// Far more than any setting's name, and little enough to compare quickly.
    const LONGEST: usize = 80;
    if known.iter().any(|name| name == variable)
        || variable.strip_prefix(PREFIX).is_some_and(is_for_others)
    {
        return None;
    }
    let given: String = variable.trim().to_uppercase().chars().take(LONGEST).collect();
    let nearest = if given.starts_with(PREFIX) {
        known.iter().min_by_key(|name| unlikeness(&given, name))
    } else if given.starts_with(LLVM_PREFIX) {
        // Other vendors' builds of that library have many more settings, and those are no slips.
        let nearest = known.iter().min_by_key(|name| osa_distance(&given, name));
        match nearest.filter(|name| osa_distance(&given, name) <= 5) {
            None => return Some(format!("{variable:?} is ignored: there is no such setting")),
            close => close,
        }
    } else {
        // The slip may be in the prefix itself, as in `OUTBORD_CHECK`.
        let prefix = [PREFIX, LLVM_PREFIX].into_iter().find(|prefix| {
            osa_distance(&given.chars().take(prefix.len()).collect::<String>(), prefix) <= 3
        })?;
        let is_close = |name: &&String| name.starts_with(prefix) && osa_distance(&given, name) <= 2;
        known.iter().filter(is_close).min_by_key(|name| osa_distance(&given, name))
    }?;
    Some(format!("{variable:?} is ignored: there is no such setting, and the nearest is {nearest}"))
}
