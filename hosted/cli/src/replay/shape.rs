//! Other team and thread counts than the recorded ones.

use anyhow::{Result, ensure};
use core::fmt;
use core::str::FromStr;
use outboard_tools::record::Subject;

/// Each team and thread there is a thread of the host.
const MOST_ON_CPU: u32 = 1024;

/// One to three counts, as given on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dimensions {
    counts: [u32; 3],
    given: usize,
}

impl Dimensions {
    /// Without the ones at its end.
    fn of(counts: [u32; 3]) -> Self {
        Self { counts, given: counts.iter().rposition(|&count| count != 1).unwrap_or(0) + 1 }
    }

    fn total(self) -> f64 {
        self.counts.into_iter().map(f64::from).product()
    }
}

impl FromStr for Dimensions {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "it should be up to three whole numbers above 0, separated by commas";
        let mut parsed = Self { counts: [1; 3], given: 0 };
        for part in text.split(',') {
            let count = part.trim().parse().ok().filter(|&count| count != 0).ok_or(EXPECTED)?;
            *parsed.counts.get_mut(parsed.given).ok_or(EXPECTED)? = count;
            parsed.given += 1;
        }
        Ok(parsed)
    }
}

impl fmt::Display for Dimensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.counts.map(|count| count.to_string())[..self.given].join(","))
    }
}

/// Teams and threads. On the CPU device the kernel makes its own, and the launch has one of each.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    teams: Option<Dimensions>,
    threads: Option<Dimensions>,
    on_cpu: bool,
}

impl Shape {
    pub(super) fn recorded(subject: &Subject) -> Self {
        let on_cpu = subject.platform == "cpu";
        let [teams, threads] =
            [subject.grid, subject.block].map(|counts| (!on_cpu).then(|| Dimensions::of(counts)));
        Self { teams, threads, on_cpu }
    }

    pub(super) fn changed(
        self,
        teams: Option<Dimensions>,
        threads: Option<Dimensions>,
    ) -> Result<Self> {
        for (flag, wanted, recorded) in
            [("--teams", teams, self.teams), ("--threads", threads, self.threads)]
        {
            let Some(wanted) = wanted else { continue };
            ensure!(!self.on_cpu || wanted.given == 1, "{flag} takes one number on the CPU device");
            ensure!(
                !self.on_cpu || wanted.counts[0] <= MOST_ON_CPU,
                "{flag} can be at most {MOST_ON_CPU} on the CPU device"
            );
            if let Some(recorded) = recorded {
                ensure!(
                    wanted.given >= recorded.given,
                    "{flag} needs {} numbers, as the recorded {recorded} has",
                    recorded.given
                );
            }
        }
        Ok(Self { teams: teams.or(self.teams), threads: threads.or(self.threads), ..self })
    }

    /// The grid and the block.
    pub(super) fn launched(self) -> [[u32; 3]; 2] {
        [self.teams, self.threads]
            .map(|it| it.filter(|_| !self.on_cpu).map_or([1; 3], |it| it.counts))
    }

    /// How many times the threads of `other` it has in all, rounded up.
    pub(super) fn times(self, other: Self) -> u64 {
        let threads = |shape: Self| {
            shape.launched().map(Dimensions::of).map(Dimensions::total).iter().product::<f64>()
        };
        (threads(self) / threads(other)).ceil() as u64
    }

    /// What tells the host's OpenMP runtime to make these teams and threads.
    pub(super) fn host_settings(self) -> Vec<(&'static str, String)> {
        let [teams, threads] = [self.teams, self.threads]
            .map(|it| it.filter(|_| self.on_cpu).map(|it| u64::from(it.counts[0])));
        // libomp would otherwise allow no more threads in all teams than there are cores.
        let all = threads.map(|threads| threads * teams.unwrap_or(1));
        let all = all.or(teams).map(|all| all.max(outboard_process::cores::available() as u64));
        let settings = [
            ("OMP_NUM_TEAMS", teams),
            ("OMP_TEAMS_THREAD_LIMIT", threads),
            ("OMP_NUM_THREADS", threads),
            ("KMP_TEAMS_THREAD_LIMIT", all),
        ];
        settings.into_iter().filter_map(|(name, value)| Some((name, value?.to_string()))).collect()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [teams, threads] = [self.teams, self.threads]
            .map(|it| it.map_or_else(|| "the default".to_owned(), |it| it.to_string()));
        match (self.on_cpu, self.teams.or(self.threads)) {
            (true, None) => f.write_str("the kernel makes its own teams and threads"),
            (true, Some(_)) => {
                write!(f, "teams {teams}, threads {threads}, where no clause says otherwise")
            }
            (false, _) => write!(f, "teams {teams}, threads {threads}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_the_dimensions_of_the_recorded_shape() {
        let subject = Subject {
            platform: "cuda".into(),
            grid: [10, 1, 1],
            block: [32, 8, 1],
            ..Subject::default()
        };
        let (recorded, given) = (Shape::recorded(&subject), |text: &str| text.parse().ok());
        assert_eq!(recorded.to_string(), "teams 10, threads 32,8");
        let changed = recorded.changed(given("25"), given("32,4")).unwrap();
        assert_eq!((changed.launched(), changed.times(recorded)), ([[25, 1, 1], [32, 4, 1]], 2));
        assert_eq!(changed.host_settings(), []);
        let refused = recorded.changed(None, given("64")).err().unwrap();
        assert_eq!(refused.to_string(), "--threads needs 2 numbers, as the recorded 32,8 has");
        let on_cpu = Shape { teams: None, threads: None, on_cpu: true };
        let refused = on_cpu.changed(None, given("1025")).err().unwrap();
        assert_eq!(refused.to_string(), "--threads can be at most 1024 on the CPU device");
        assert_eq!(["", "0", "1,", "1,2,3,4", "-1", "4294967296"].map(given), [None; 6]);
    }
}
