//! Decides which of the costly checks are made, so that a program is slowed only a few times.
//!
//! Each second that the program runs earns the checker one second for reading memory, and one for
//! copies of the process. The checker's own time earns nothing. Both accounts start full, and the
//! first small reads are free, so a small program is checked at every launch.
//!
//! A large program is sampled. Checks of the same kind, place and variable count as one task. A
//! task is due at its 1st, 2nd, 4th, 8th... occasion, and stays due until there is time for it.
//! Occasions that are not due get only what is to spare. A task's first check is owed, and is made on
//! credit.

use super::selection::Selection;
use core::hash::{BuildHasher, Hash};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What an account holds at the start. It can grow by an eighth of the time since.
const SAVINGS_ON_HOST: f64 = 0.4;
const SAVINGS_ON_GPU: f64 = 0.04;
/// The debt that an account may have for checks that are owed. It grows by the program's own time, so a
/// short run stays short, and a longer one comes to every kernel.
const FIRST_CREDIT: f64 = 2.0;
/// Rough costs, in seconds. They only say whether a task can be afforded: its real time is charged.
const PER_BYTE: f64 = 0.4e-9;
const PER_GPU_COPY: f64 = 15e-6;
const PER_FORK: f64 = 5e-3;
/// On a GPU, a task that reads no more than this may be made on credit.
const SMALL: u64 = 256 << 10;
/// So many copies for such tasks are free. They are counted and not timed, because on a GPU that other
/// processes share each can take milliseconds, and a small program's findings should not change.
const FREE_READS: u64 = 2048;

#[derive(Clone, Copy)]
enum Account {
    Reading,
    Forking,
}

/// A check that could be made now.
pub(super) struct Task {
    account: Account,
    key: u64,
    bytes: u64,
    copies: u64,
    selection: Selection,
    /// How many of its first checks are made on credit.
    owed: u64,
    /// That holds on a GPU too, and not only if the task is small.
    is_owed_at_any_size: bool,
}

impl Task {
    /// One that reads so many bytes, of the host or with so many copies from the device.
    pub(super) fn reading(key: impl Hash, bytes: u64, copies: u64) -> Self {
        let (key, selection) = (FxBuildHasher.hash_one(key), Selection::Default);
        Self {
            account: Account::Reading,
            key,
            bytes,
            copies,
            selection,
            owed: 1,
            is_owed_at_any_size: false,
        }
    }

    /// One that makes a copy of the process, to look at so many bytes.
    pub(super) fn forking(key: impl Hash, bytes: u64) -> Self {
        Self { account: Account::Forking, ..Self::reading(key, bytes, 0) }
    }

    /// The user's choice of launches overrules the budget.
    pub(super) fn of(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    pub(super) fn owed(self, owed: u64) -> Self {
        Self { owed, ..self }
    }

    /// For a check that has no later chance.
    pub(super) fn owed_at_any_size(self) -> Self {
        Self { is_owed_at_any_size: true, ..self }
    }

    fn is_small(&self) -> bool {
        self.bytes <= SMALL && self.copies <= 8
    }
}

/// The process's accounts, as one device draws on them.
pub(super) struct Budget {
    runs_on_host: bool,
    began: Instant,
    accounts: Arc<Mutex<Accounts>>,
}

struct Accounts {
    seconds: [f64; 2],
    /// The program's time has been credited up to here.
    credited: Instant,
    /// All of that time, in seconds.
    earned: f64,
    /// How many [`Pause`]s there are.
    pauses: u32,
    free_reads: u64,
    tasks: FxHashMap<u64, History>,
}

/// What has become of one task.
#[derive(Default)]
struct History {
    occasions: u64,
    /// The occasion at which it is due.
    due: u64,
    made: u64,
}

/// The program earns nothing until it is dropped.
pub(super) struct Pause<'a>(&'a Budget);

/// Charges the time until it is dropped.
pub(super) struct Spending<'a> {
    pause: Pause<'a>,
    account: Option<Account>,
    began: Instant,
}

impl Budget {
    pub(super) fn new(runs_on_host: bool) -> Self {
        let began = Instant::now();
        let accounts = Accounts {
            seconds: [f64::INFINITY; 2],
            credited: began,
            earned: 0.0,
            pauses: 0,
            free_reads: FREE_READS,
            tasks: FxHashMap::default(),
        };
        Self { runs_on_host, began, accounts: Arc::new(Mutex::new(accounts)) }
    }

    /// For another device. With accounts of its own, each would earn from the checks of the other.
    pub(super) fn shared(&self, runs_on_host: bool) -> Self {
        Self { runs_on_host, began: self.began, accounts: Arc::clone(&self.accounts) }
    }

    /// For the checker's own work, whether or not that is charged.
    pub(super) fn pause(&self) -> Pause<'_> {
        self.pause_at(Instant::now());
        Pause(self)
    }

    fn pause_at(&self, now: Instant) {
        let mut accounts = self.accounts.lock();
        if accounts.pauses == 0 {
            let earned = now.saturating_duration_since(accounts.credited).as_secs_f64();
            let most = self.most(now);
            accounts.seconds = accounts.seconds.map(|seconds| most.min(seconds + earned));
            accounts.earned += earned;
        }
        accounts.pauses += 1;
    }

    fn resume_at(&self, now: Instant) {
        let mut accounts = self.accounts.lock();
        (accounts.pauses, accounts.credited) = (accounts.pauses - 1, now);
    }

    /// What an account can hold.
    fn most(&self, now: Instant) -> f64 {
        let savings = if self.runs_on_host { SAVINGS_ON_HOST } else { SAVINGS_ON_GPU };
        savings + (now - self.began).as_secs_f64() / 8.0
    }

    /// Whether to make the check.
    pub(super) fn admit(&self, task: Task) -> Option<Spending<'_>> {
        let (pause, began) = (self.pause(), Instant::now());
        let account = (!self.is_free(&task)).then_some(task.account);
        let is_admitted = account.is_none() || self.admits_at(&task, began);
        is_admitted.then(|| Spending { pause, account, began })
    }

    fn is_free(&self, task: &Task) -> bool {
        let reads = if self.runs_on_host { 1 } else { task.copies.max(1) };
        let mut accounts = self.accounts.lock();
        let is_free = matches!(task.account, Account::Reading)
            && task.is_small()
            && task.selection == Selection::Default
            && accounts.free_reads >= reads;
        accounts.free_reads -= if is_free { reads } else { 0 };
        is_free
    }

    fn admits_at(&self, task: &Task, now: Instant) -> bool {
        let (most, mut accounts) = (self.most(now), self.accounts.lock());
        let copies = if self.runs_on_host { 0.0 } else { task.copies as f64 * PER_GPU_COPY };
        let fork = if matches!(task.account, Account::Forking) { PER_FORK } else { 0.0 };
        let balance = accounts.seconds[task.account as usize];
        let left = balance - (task.bytes as f64 * PER_BYTE + copies + fork);
        let credit = FIRST_CREDIT + accounts.earned;
        let History { occasions, due, made } = accounts.tasks.entry(task.key).or_default();
        *occasions += 1;
        let is_owed = *made < task.owed
            && balance > -credit
            && (self.runs_on_host || task.is_owed_at_any_size || task.is_small());
        let is_admitted = match task.selection {
            Selection::Default => {
                is_owed || left >= if occasions >= due { 0.0 } else { most / 2.0 }
            }
            selection => selection == Selection::Chosen,
        };
        *made += u64::from(is_admitted);
        if is_admitted && occasions >= due {
            *due = 2 * *occasions;
        }
        is_admitted
    }

    fn charge(&self, account: Account, time: Duration) {
        self.accounts.lock().seconds[account as usize] -= time.as_secs_f64();
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.resume_at(Instant::now());
    }
}

impl Drop for Spending<'_> {
    fn drop(&mut self) {
        self.account.inspect(|&account| self.pause.0.charge(account, self.began.elapsed()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_take_no_longer_than_the_program_and_starve_no_task() {
        let budget = Budget::new(false);
        let (launch, mut now) = (Duration::from_micros(20), budget.began);
        let (mut spent, mut large) = (Duration::ZERO, Vec::new());
        for occasion in 0..100_000u32 {
            now += launch;
            budget.pause_at(now);
            let is_large = occasion % 10 == 9;
            let bytes = if is_large { 25 << 20 } else { 1 << 20 };
            if budget.admits_at(&Task::reading(is_large, bytes, 0), now) {
                let time = Duration::from_secs_f64(bytes as f64 * PER_BYTE);
                budget.charge(Account::Reading, time);
                (now, spent) = (now + time, spent + time);
                large.extend(is_large.then_some(occasion + 1));
            }
            // The checker's work that is not charged.
            now += 3 * launch;
            budget.resume_at(now);
        }
        let program = (100_000 * launch).as_secs_f64();
        assert!((program / 2.0..program + SAVINGS_ON_GPU).contains(&spent.as_secs_f64()));
        // The first few use up the savings. From then on each is made when it is due.
        large.retain(|&occasion| occasion > 1000);
        let is_on_time = large.windows(2).all(|pair| pair[1] <= 2 * pair[0]);
        assert!(is_on_time && large.len() >= 6, "{large:?}");
    }

    #[test]
    fn a_choice_or_a_first_occasion_overrules_an_empty_account() {
        let budget = Budget::new(true);
        let admits = |task| budget.admits_at(&task, budget.began);
        drop(budget.pause());
        assert!(!admits(Task::forking(0, 0).of(Selection::LeftOut)));
        budget.charge(Account::Forking, Duration::from_secs(2));
        assert_eq!([(); 2].map(|()| admits(Task::forking(1, 1 << 30))), [true, false]);
        assert!(admits(Task::forking(1, 1 << 30).of(Selection::Chosen)));
        assert!(admits(Task::reading(1, 1, 1)));
    }

    #[test]
    fn a_check_that_is_owed_waits_until_the_program_has_earned_the_credit() {
        let budget = Budget::new(true);
        let admits_after = |seconds| {
            let now = budget.began + Duration::from_secs(seconds);
            budget.pause_at(now);
            budget.resume_at(now);
            budget.admits_at(&Task::forking(0, 0), now)
        };
        drop(budget.pause());
        budget.charge(Account::Forking, Duration::from_secs(7));
        assert_eq!([0, 2, 3, 4].map(admits_after), [false, false, true, false]);
    }

    #[test]
    fn the_first_small_reads_are_made_however_long_they_take() {
        let budget = Budget::new(false);
        let _pause = budget.pause();
        budget.charge(Account::Reading, Duration::from_secs(60));
        assert!(budget.admit(Task::reading(0, SMALL + 1, 1)).is_none());
        let admitted = (0..2 * FREE_READS).filter_map(|_| budget.admit(Task::reading(0, 64, 4)));
        assert_eq!(admitted.count(), FREE_READS as usize / 4);
    }
}
