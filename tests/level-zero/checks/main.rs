//! What is particular to Level Zero, on the test driver.
//!
//! Each check runs in a process of its own, because the loader reads its settings once and counts
//! leaks at exit.

#[path = "../support/mod.rs"]
mod support;

/// Lists a module's checks under their own names, each with any changes to its [`Check`].
macro_rules! checks {
    ($($run:ident $(.$change:ident($($argument:expr),*))*),* $(,)?) => {
        pub fn checks() -> Vec<crate::Check> {
            let name = |run| format!("{}::{run}", module_path!().trim_start_matches("checks::"));
            vec![$(crate::Check::new(name(stringify!($run)), $run)$(.$change($($argument),*))*),*]
        }
    };
}

mod discovery;
mod faults;
mod foreign;
mod gpu;
mod heap;
mod kernels;
mod memory;
mod product;
mod queues;
mod settings;
mod strictness;

use std::env;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use support::control;

/// Names the check that a child process runs.
const CHILD: &str = "OUTBOARD_TEST_ZE_CHECK";

/// How a check's process must end.
enum Ending {
    /// The leak checker has counted, and found nothing.
    Clean,
    /// The leak checker has found a leak.
    Leak,
    /// The loader does not get as far as its leak checker.
    Unchecked,
    /// The test driver has aborted, with these words.
    Violation(&'static str),
}

struct Check {
    name: String,
    run: fn(),
    variables: Vec<(&'static str, String)>,
    ending: Ending,
}

impl Check {
    fn new(name: String, run: fn()) -> Self {
        Self { name, run, variables: Vec::new(), ending: Ending::Clean }
    }

    fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    fn on(self, profile: &'static str) -> Self {
        self.with("ZE_TEST_DRIVER", profile)
    }

    fn ends(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }

    fn spawn(self) -> Result<Completion, Failed> {
        if let Err(reason) = control::present() {
            return Ok(Completion::ignored_with(reason));
        }
        let child = Command::new(env::current_exe()?)
            .env(CHILD, self.name)
            .envs(self.variables)
            .output()?;
        let said = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
        let (passed, counted) =
            (child.status.success(), said.contains("Check balance of create/destroy"));
        let as_expected = match self.ending {
            Ending::Clean => passed && counted && !said.contains("LEAK"),
            Ending::Leak => passed && said.contains("LEAK"),
            Ending::Unchecked => passed && !said.contains("LEAK"),
            Ending::Violation(words) => {
                !passed && said.contains("VIOLATION") && said.contains(words)
            }
        };
        if as_expected {
            Ok(Completion::Completed)
        } else {
            Err(format!("{}\n{said}", child.status).into())
        }
    }
}

fn main() -> ExitCode {
    let subjects = [
        discovery::checks,
        memory::checks,
        queues::checks,
        kernels::checks,
        faults::checks,
        foreign::checks,
        heap::checks,
        product::checks,
        settings::checks,
        strictness::checks,
    ];
    let mut checks = subjects.into_iter().flat_map(|list| list());
    if let Ok(name) = env::var(CHILD) {
        (checks.find(|check| check.name == name).unwrap().run)();
        return ExitCode::SUCCESS;
    }
    let trials = checks.map(|check| Trial::ignorable_test(check.name.clone(), || check.spawn()));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
