//! How the option `--kernel` of `record` and `check` finds the kernels that it names.

use outboard_engine::report::printable;
use std::collections::BTreeMap;

/// The most launches that a kernel of each readable name has had.
pub type Launches = BTreeMap<String, u64>;

/// How many kernels are named when the user's choice fits none.
const MOST_LISTED: usize = 40;

/// Whether `wanted` is found in one of a kernel's names, without cutting a word or number in two.
pub(crate) fn is_named(wanted: &str, names: [&str; 2]) -> bool {
    let joined = |left: &str, right: &str| {
        left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphanumeric)
    };
    names.into_iter().any(|name| {
        name.match_indices(wanted).any(|(at, _)| {
            !joined(&name[..at], wanted) && !joined(wanted, &name[at + wanted.len()..])
        })
    })
}

/// Says that none of the kernels called `names`, or no kernel at all if there are no names, came to
/// this launch, and lists the kernels that the processes did run.
pub fn why_no_launch<'a>(
    launch: u64,
    names: &[&str],
    processes: impl IntoIterator<Item = &'a Launches>,
) -> String {
    let mut launches = BTreeMap::new();
    for (name, count) in processes.into_iter().flatten() {
        let most: &mut u64 = launches.entry(name).or_default();
        *most = (*most).max(*count);
    }
    if launches.is_empty() {
        return "no kernel was seen to run on Outboard".to_owned();
    }
    let line =
        |(name, count): (&&String, _)| format!("\n    {} (launches: {count})", printable(name));
    let mut list: String = launches.iter().take(MOST_LISTED).map(line).collect();
    if launches.len() > MOST_LISTED {
        list += &format!("\n    and {} more", launches.len() - MOST_LISTED);
    }
    let quoted: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
    let which = match names {
        [] => "any kernel".to_owned(),
        _ => format!("a kernel named {}", quoted.join(" or ")),
    };
    format!("there was no launch {launch} of {which}. These ran:{list}")
}
