//! An autotuner that chooses the number of teams for a kernel by timing its launches.
//!
//! Each team takes time to start and to add its part to a reduction. That overhead dominates a
//! short kernel, which therefore runs faster with fewer teams. But the tuner cannot see how much
//! work a launch has, and the next launch may have far more. So it is cautious:
//!
//! - It starts with the maximum number of teams. It searches for a better number only after two
//!   launches in a row have taken about the same time.
//! - A search halves the number for as long as that is clearly faster. It then times the old number
//!   and the new one again, in case the launches only got faster because they had less work.
//! - It keeps a balance of the time saved and lost with the smaller number, and returns to the
//!   maximum when the losses exceed the savings.
//! - A repeating pattern of heavy and light launches can still mislead a search. If the maximum is
//!   always timed on a heavy launch and the candidate on a light one, the savings are not real. So
//!   when launches keep taking longer than the time recorded for the maximum, an *audit* times the
//!   maximum again.
//! - After each failure the next search waits longer, and long enough that the time lost is a small
//!   part of the total.

/// After a failure, the next search waits for at least this many times the time that was lost.
const PAYBACK: u64 = 32;
/// A kernel that takes more nanoseconds than this per team is probably busy with real work, not
/// overhead. No search starts for it until it has been launched `PAYBACK` times.
const TEAM_COST: u64 = 10_000;
/// The balance of saved time is capped at the time of this many launches with the maximum teams.
const MOST_SAVED: u64 = 64;
/// After this many launches in a row take under half or over twice the usual time, the workload has
/// changed and the tuner starts over.
const STRANGE_RUN: u32 = 16;
const MOST_PATIENCE: u64 = 1 << 16;

/// The numbers of teams that the tuner may choose from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    /// The maximum, which suits a long kernel.
    pub most: u32,
    /// The number of compute units. Smaller choices are multiples of it, so every unit has a team.
    /// That bounds the loss when a launch has far more work than the last.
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
    /// Whether the caller must time the launch and pass the result to [`Tuner::report`].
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
    /// Runs the maximum number of teams once, to check that it is as slow as the savings assume.
    Auditing,
}

/// What has been learnt of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Tuner {
    range: Range,
    /// The number of teams in use. `usual` is its time: the latest one if this is the maximum, and
    /// otherwise the one measured when it was chosen.
    teams: u32,
    usual: u64,
    /// The time that the same work took with the maximum number of teams.
    full: u64,
    saved: u64,
    /// The total time by which launches have exceeded `full` since the last audit.
    excess: u64,
    strange: u32,
    launches: u64,
    /// The launches left before a search may start. `patience` is the minimum for that wait, and
    /// grows fourfold each time the tuner backs off.
    wait: u64,
    patience: u64,
    search: Option<Search>,
    /// A trial launch has been handed out, and its time has not been reported yet.
    probing: bool,
}

fn alike(one: u64, other: u64) -> bool {
    one.abs_diff(other) <= one.min(other) / 3
}

impl Tuner {
    /// Chooses for the next launch. If `range` differs from the last call's, the tuner starts
    /// afresh.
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

    /// Reports the nanoseconds that a launch took. Launches may overlap, and end in any order.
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

    /// Handles the time of a launch that was not a trial, and starts a search if one is due.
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

    /// Adds a launch with fewer teams than the maximum to the balance of saved time. Returns to the
    /// maximum if the balance is used up or the workload has changed.
    fn account(&mut self, time: u64) {
        // A much lighter launch would have been quicker with the maximum too, so it earns no
        // savings.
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
        // Pick one launch in eight by Fibonacci hashing. With a fixed period, audits could always
        // land on the same phase of a repeating workload.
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

    /// Models a reduction's time: launch overhead, contention between teams adding to the sum, and
    /// `work` nanoseconds on a full device.
    fn reduction(teams: u32, work: u64) -> u64 {
        10_000 + u64::from(teams).pow(2) / 6 + work * 4224 / u64::from(teams.min(4224))
    }

    fn plain(teams: u32, work: u64) -> u64 {
        10_000 + u64::from(teams) * 2 + work * 4224 / u64::from(teams.min(4224))
    }

    /// The total time of these launches relative to always using the maximum, and the final choice.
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
