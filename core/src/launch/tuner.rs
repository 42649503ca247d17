//! Chooses how many teams run a kernel, from the kernel's own times.
//!
//! Each team costs something to start and to add to a reduction, which dominates a short kernel.
//! But the same kernel may be given any amount of work next, so the tuner is wary:
//!
//! - It starts at the most teams, and searches only after two launches have taken about as long.
//! - A search halves the teams while that is clearly faster. It then runs the old number and the
//!   new once more, so that a change of work is not taken for a gain.
//! - Fewer teams are kept only while they have saved more than they have lost.
//! - A cycle of heavy and light work can still fool a search, and the savings are then imagined. So
//!   when launches keep outlasting the measured time of the most teams, that is measured again.
//! - Each failure makes the next search wait longer, and long enough to make up for it.

/// What a failure cost is at most this share of the time until the next search.
const PAYBACK: u64 = 32;
/// A kernel that takes more nanoseconds than this for each team is probably busy with real work.
/// It is not searched before it has been launched `PAYBACK` times.
const TEAM_COST: u64 = 10_000;
/// Savings are remembered up to this many launches with the most teams.
const MOST_SAVED: u64 = 64;
/// After this many unusual times in a row, what was learnt is out of date.
const STRANGE_RUN: u32 = 16;
const MOST_PATIENCE: u64 = 1 << 16;

/// What to choose from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    /// The number of teams that suits a long kernel.
    pub most: u32,
    /// Smaller numbers are multiples of this, the compute units, which bounds the cost of a launch
    /// that has far more work than the last.
    pub step: u32,
    /// A gain of fewer nanoseconds is not worth having.
    pub worth: u64,
}

impl Range {
    fn below(&self, teams: u32) -> Option<u32> {
        let fewer = (teams / 2).checked_next_multiple_of(self.step)?;
        (fewer != 0 && fewer < teams).then_some(fewer)
    }

    fn is_gain(&self, before: u64, after: u64) -> bool {
        after.saturating_add(self.worth.max(before / 8)) <= before
    }
}

/// The number of teams for one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// How many.
    pub teams: u32,
    /// Whether the launch's time is to be given to [`Tuner::report`].
    pub timed: bool,
    probe: bool,
    range: Range,
}

/// The best that a search has found.
#[derive(Clone, Copy, Debug)]
struct Best {
    teams: u32,
    time: u64,
}

#[derive(Clone, Copy, Debug)]
enum Search {
    Descending(Best),
    Checking(Best),
    Confirming(Best),
    /// Runs the most teams once, to see whether they are as slow as the savings assume.
    Auditing,
}

/// What has been learnt of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Tuner {
    range: Range,
    /// The number in use, and its time: the latest at the most teams, else that when it was chosen.
    teams: u32,
    usual: u64,
    /// The time that the same work took with the most teams.
    full: u64,
    saved: u64,
    /// By how much launches have outlasted `full` since the last audit.
    excess: u64,
    strange: u32,
    launches: u64,
    /// Launches before a search may start, and the least of that after the next failure.
    wait: u64,
    patience: u64,
    search: Option<Search>,
    /// The search's launch has been handed out, and its time is not in yet.
    probing: bool,
}

fn alike(one: u64, other: u64) -> bool {
    one.abs_diff(other) <= one.min(other) / 3
}

impl Tuner {
    /// Chooses for the next launch. Another range than the last makes it start afresh.
    pub fn choose(&mut self, range: Range) -> Choice {
        if range != self.range {
            *self = Self { range, teams: range.most, ..Self::default() };
        }
        self.launches = self.launches.saturating_add(1);
        self.wait = self.wait.saturating_sub(1);
        let probe = match self.search {
            _ if self.probing => None,
            None => None,
            Some(Search::Descending(best)) => range.below(best.teams),
            Some(Search::Checking(_)) => Some(self.teams),
            Some(Search::Confirming(best)) => Some(best.teams),
            Some(Search::Auditing) => Some(range.most),
        };
        self.probing |= probe.is_some();
        let watching = self.wait <= 1 && self.search.is_none() && range.below(self.teams).is_some();
        let timed = probe.is_some() || watching || self.teams != range.most;
        Choice { teams: probe.unwrap_or(self.teams), timed, probe: probe.is_some(), range }
    }

    /// Takes the nanoseconds that a launch took. Launches may overlap, and end in any order.
    pub fn report(&mut self, choice: Choice, time: u64) {
        if choice.range != self.range || !choice.timed {
            return;
        }
        let search = if choice.probe { self.search.take() } else { None };
        self.probing &= !choice.probe;
        match search {
            Some(search) => self.advance(search, choice.teams, time),
            None if choice.probe || choice.teams != self.teams => {}
            None => self.watch(time),
        }
    }

    fn advance(&mut self, search: Search, teams: u32, time: u64) {
        let range = self.range;
        self.search = match search {
            Search::Descending(best) if range.is_gain(best.time, time) => {
                let best = Best { teams, time };
                Some(
                    range.below(teams).map_or(Search::Checking(best), |_| Search::Descending(best)),
                )
            }
            Search::Descending(best) if best.teams != self.teams && time <= self.usual => {
                Some(Search::Checking(best))
            }
            Search::Checking(best) if alike(time, self.usual) => Some(Search::Confirming(best)),
            Search::Confirming(best) if range.is_gain(self.usual, time) => {
                if self.teams == range.most {
                    self.full = self.usual;
                }
                (self.teams, self.usual, self.strange) = (best.teams, time, 0);
                self.saved = self.saved.max(self.full.saturating_sub(time));
                return self.back_off(0);
            }
            Search::Auditing if time < self.full / 2 => return self.start_over(0),
            Search::Auditing => None,
            _ if self.teams == range.most => return self.back_off(time.saturating_sub(self.usual)),
            _ => {
                self.back_off(time.saturating_sub(self.usual));
                return self.account(time);
            }
        };
    }

    /// Takes the time of a launch that was no part of a search.
    fn watch(&mut self, time: u64) {
        let (range, teams) = (self.range, self.teams);
        let steady = alike(time, self.usual);
        if teams != range.most {
            self.account(time);
        } else if self.search.is_none() {
            self.usual = time;
        }
        let promising = time <= TEAM_COST.saturating_mul(teams.into()) || self.launches >= PAYBACK;
        let free = self.wait == 0 && self.search.is_none() && !self.probing && self.teams == teams;
        if free && steady && promising && range.below(teams).is_some() {
            self.search = Some(Search::Descending(Best { teams, time: time.min(self.usual) }));
        }
    }

    /// Weighs a launch with fewer teams than the most, and goes back to those if that is wiser.
    fn account(&mut self, time: u64) {
        // Less work than was measured would have been quicker with the most teams too.
        let lighter = time < self.usual / 2;
        let usual = !lighter && time / 2 <= self.usual;
        self.strange = if usual { 0 } else { self.strange.saturating_add(1) };
        let allowed = self.saved.saturating_add(if lighter { time } else { self.full });
        self.saved = allowed.saturating_sub(time).min(self.full.saturating_mul(MOST_SAVED));
        if time > allowed || self.strange >= STRANGE_RUN {
            return self.start_over(time.saturating_sub(allowed));
        }
        self.excess = self.excess.saturating_add(time.saturating_sub(self.full));
        let due = self.excess > self.full.saturating_mul(PAYBACK);
        // One launch in eight, by the golden ratio, so that audits keep step with no cycle.
        let drawn = self.launches.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61 == 0;
        if due && drawn && self.search.is_none() && !self.probing {
            (self.search, self.excess) = (Some(Search::Auditing), 0);
        }
    }

    fn start_over(&mut self, lost: u64) {
        (self.teams, self.usual, self.saved) = (self.range.most, self.full, 0);
        (self.search, self.strange, self.excess) = (None, 0, 0);
        self.back_off(lost);
    }

    fn back_off(&mut self, lost: u64) {
        self.patience = self.patience.saturating_mul(4).clamp(8, MOST_PATIENCE);
        let payback = lost.saturating_mul(PAYBACK).checked_div(self.usual).unwrap_or(0);
        self.wait = self.patience.max(payback);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const GANGS: Range = Range { most: 8448, step: 132, worth: 2000 };

    /// A launch, teams that contend to add to a sum, and `work` nanoseconds for a full device.
    fn reduction(teams: u32, work: u64) -> u64 {
        10_000 + u64::from(teams).pow(2) / 6 + work * 4224 / u64::from(teams.min(4224))
    }

    fn plain(teams: u32, work: u64) -> u64 {
        10_000 + u64::from(teams) * 2 + work * 4224 / u64::from(teams.min(4224))
    }

    /// The time of these launches as a share of that with the most teams, and the last choice.
    fn run(cost: fn(u32, u64) -> u64, works: impl Iterator<Item = u64>) -> (f64, u32) {
        let (mut tuner, mut taken, mut fixed) = (Tuner::default(), 0, 0);
        for work in works {
            let choice = tuner.choose(GANGS);
            assert!(choice.teams.is_multiple_of(132) && (132..=8448).contains(&choice.teams));
            tuner.report(choice, cost(choice.teams, work));
            (taken, fixed) = (taken + cost(choice.teams, work), fixed + cost(GANGS.most, work));
        }
        (taken as f64 / fixed as f64, tuner.teams)
    }

    #[test]
    fn a_short_reduction_gets_few_teams_within_ten_launches() {
        assert_eq!(run(reduction, [4000; 2].into_iter()), (1.0, 8448));
        assert_eq!(run(reduction, [4000; 10].into_iter()).1, 528);
        assert!(run(reduction, [4000; 1000].into_iter()).0 < 0.02);
    }

    #[test]
    fn a_long_kernel_loses_little_however_often_it_runs() {
        let saturating = |teams: u32, work: u64| work * 8448 / u64::from(teams);
        for launches in [1, 3, 31, 33, 100, 10_000] {
            let (share, teams) = run(saturating, core::iter::repeat_n(1_000_000_000, launches));
            assert!(share < 1.04 && teams == 8448, "{launches}: {share}");
        }
    }

    #[test]
    fn a_kernel_that_grows_goes_back_to_the_most_teams_at_once() {
        let works = |long| core::iter::repeat_n(100, 50).chain(core::iter::repeat_n(1 << 30, long));
        assert!(run(plain, works(0)).1 < 4224);
        assert_eq!(run(plain, works(1)).1, 8448);
    }

    #[test]
    fn a_change_of_work_is_not_taken_for_a_gain() {
        for repeats in 1..5 {
            // A multigrid cycle: each level has an eighth of the work of the one above.
            let level = |at: u64| (at / repeats % 10).min(10 - at / repeats % 10);
            let (share, _) = run(plain, (0..5000).map(|at| 8_000_000 >> (3 * level(at))));
            assert!(share < 1.02, "{repeats}: {share}");
        }
    }

    /// Each launch has two to the power of one of `bits` as its work.
    fn share_of_cycle(bits: &[u32]) -> f64 {
        run(plain, bits.iter().cycle().take(20_000).map(|bits| 1 << bits)).0
    }

    #[test]
    fn a_search_that_a_cycle_has_fooled_is_found_out() {
        for bits in [
            &[19, 19, 0, 10, 19, 0, 0, 5, 0, 0][..],
            &[24, 24, 22, 9, 20, 24, 3, 12, 11, 6, 21],
            &[25, 25, 24, 10, 13, 25, 3, 8],
            &[9, 16, 10, 8, 10, 5, 16, 16, 11, 5],
        ] {
            assert!(share_of_cycle(bits) < 1.05, "{bits:?}: {}", share_of_cycle(bits));
        }
    }

    #[test]
    fn a_true_gain_outlives_its_audits() {
        let now_and_then_heavy = (1..5000).map(|at| if at % 50 == 0 { 10_000_000 } else { 4000 });
        let (share, teams) = run(reduction, now_and_then_heavy);
        assert!(share < 0.2 && teams == 528, "{share}, {teams}");
    }

    #[test]
    fn only_one_of_the_launches_in_flight_is_a_trial() {
        let mut tuner = Tuner::default();
        for _ in 0..12 {
            let flying: [Choice; 5] = core::array::from_fn(|_| tuner.choose(GANGS));
            assert!(flying.iter().filter(|choice| choice.teams != tuner.teams).count() <= 1);
            flying.iter().rev().for_each(|&one| tuner.report(one, reduction(one.teams, 4000)));
        }
        assert_eq!(tuner.teams, 528);
    }

    proptest! {
        #[test]
        fn any_cycle_of_work_loses_little(bits in prop::collection::vec(0..26u32, 1..12)) {
            let share = share_of_cycle(&bits);
            prop_assert!(share < 1.05, "{share}");
        }

        #[test]
        fn any_times_give_a_choice_in_range(most in 1..20_000u32, step in 0..200u32, times: std::vec::Vec<u64>) {
            let mut tuner = Tuner::default();
            for time in times.iter().flat_map(|&time| [time, time, time / 2, time, time / 2]) {
                let choice = tuner.choose(Range { most, step, worth: 0 });
                prop_assert!((1..=most).contains(&choice.teams));
                tuner.report(choice, time);
            }
        }
    }
}
