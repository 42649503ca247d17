//! Runs a state machine on random steps, and shrinks a failure.
//!
//! A step must make sense in any state, if only by doing nothing. So any step can be removed from a
//! failing case, and what remains is still a valid case. That is why the machines do not use
//! `proptest-state-machine`, whose model must predict the state while the steps are generated: a
//! heap is free to choose addresses, and to find its storage full.

use core::fmt::{self, Debug};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestError, TestRunner};
use std::string::{String, ToString};
use std::vec::Vec;

/// How many random cases to try. The same runner always tries the same cases.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Runner {
    /// The number of cases.
    pub cases: u32,
    /// The most steps in one case.
    pub steps: usize,
    /// Decides the cases.
    pub seed: u64,
}

/// A failing case, shrunk until no step can be left out. `Debug` prints one step on each line.
#[non_exhaustive]
pub struct Counterexample<Setup, Step> {
    /// What the machine started from.
    pub setup: Setup,
    /// What it then did.
    pub steps: Vec<Step>,
    /// The message of the check that failed.
    pub reason: String,
}

impl<Setup: Debug, Step: Debug> Debug for Counterexample<Setup, Step> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\nafter {} steps from {:?}", self.reason, self.steps.len(), self.setup)?;
        self.steps.iter().try_for_each(|step| writeln!(f, "    {step:?}"))
    }
}

fn setting<T: core::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

impl Runner {
    /// `cases` cases of up to `steps` steps. The environment variable `OUTBOARD_TEST_SCALE`
    /// multiplies the cases, and `OUTBOARD_TEST_SEED` sets the seed, which is otherwise 0.
    pub fn new(cases: u32, steps: usize) -> Self {
        let cases = cases.saturating_mul(setting("OUTBOARD_TEST_SCALE").unwrap_or(1));
        Self { cases, steps, seed: setting("OUTBOARD_TEST_SEED").unwrap_or(0) }
    }

    /// Calls `machine` with each case, and returns the smallest that it can find for which the
    /// machine panics.
    pub fn run<Setup: Clone + Debug, Step: Clone + Debug>(
        &self,
        setups: BoxedStrategy<Setup>,
        steps: BoxedStrategy<Step>,
        machine: &dyn Fn(&Setup, &[Step]),
    ) -> Result<(), Counterexample<Setup, Step>> {
        // This is 0 for mutation testing, which only asks whether anything fails.
        let max_shrink_iters = setting("PROPTEST_MAX_SHRINK_ITERS").unwrap_or(20_000);
        let mut runner = TestRunner::new(ProptestConfig {
            cases: self.cases,
            rng_seed: RngSeed::Fixed(self.seed),
            rng_algorithm: RngAlgorithm::XorShift,
            failure_persistence: None,
            max_shrink_iters,
            ..ProptestConfig::default()
        });
        let test = |(setup, steps): (Setup, Vec<Step>)| {
            machine(&setup, &steps);
            Ok(())
        };
        let cases = (setups, prop::collection::vec(steps, 0..=self.steps));
        let mut least = match runner.run(&cases, test) {
            Ok(()) => return Ok(()),
            Err(TestError::Abort(reason)) => panic!("no case could be made: {reason}"),
            Err(TestError::Fail(reason, (setup, steps))) => {
                Counterexample { setup, steps, reason: reason.to_string() }
            }
        };
        if max_shrink_iters == 0 {
            return Err(least);
        }
        // proptest tries to remove each step only once, and before it simplifies the others. So try
        // again, and also try pairs, such as an allocation and its free.
        loop {
            let count = least.steps.len();
            let mut pairs = (0..count).flat_map(|gap| (gap..count).map(move |at| [at - gap, at]));
            let Some((steps, reason)) = pairs.find_map(|pair| {
                let kept = (0..count).filter(|at| !pair.contains(at));
                let steps: Vec<_> = kept.map(|at| least.steps[at].clone()).collect();
                match runner.run_one(Just((least.setup.clone(), steps)), test) {
                    Err(TestError::Fail(reason, (_, steps))) => Some((steps, reason.to_string())),
                    _ => None,
                }
            }) else {
                return Err(least);
            };
            (least.steps, least.reason) = (steps, reason);
        }
    }

    /// The same for a test: prints the smallest failing case, and panics.
    pub fn check<Setup: Clone + Debug, Step: Clone + Debug>(
        &self,
        setups: BoxedStrategy<Setup>,
        steps: BoxedStrategy<Step>,
        machine: &dyn Fn(&Setup, &[Step]),
    ) {
        if let Err(least) = self.run(setups, steps, machine) {
            std::eprintln!("OUTBOARD_TEST_SEED={}: {least:?}", self.seed);
            // Run it once more, so that the panic shows which check failed.
            machine(&least.setup, &least.steps);
            panic!("the case failed before, but not this time: {}", least.reason);
        }
    }
}
