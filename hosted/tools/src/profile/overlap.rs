//! Counts each moment of a queue once, although the host and the device work at the same time.
//!
//! While the device runs queued work, the host is already queueing more. Adding the two would give
//! more time than the program took. So the queue's work is laid out in time, each operation from
//! its submission or from the end of the one before. A call's time on the host then counts only
//! where the queue was idle, since only there did it delay anything.

use super::rows::{Kind, Row};

/// The host's time in a call that returned before its work had ended.
pub(super) struct QueuedCall {
    pub(super) row: &'static Row,
    pub(super) began: u64,
    pub(super) ended: u64,
    /// The time spent in queueing small copies, by [`Kind`].
    pub(super) copies: [u64; Kind::COPIES],
    pub(super) overhead: u64,
}

impl QueuedCall {
    /// Adds its times to its row, reduced in proportion so that together they are at most `limit`.
    pub(super) fn charge(&self, limit: u64) {
        let whole = self.copies.iter().sum::<u64>() + self.overhead;
        let share = |time: u64| scaled(time, limit.min(whole), whole);
        let mut totals = self.row.totals();
        totals.overhead += share(self.overhead);
        totals.time.iter_mut().zip(self.copies).for_each(|(sum, time)| *sum += share(time));
    }
}

/// `value` times `part` over `whole`.
pub(super) fn scaled(value: u64, part: u64, whole: u64) -> u64 {
    (u128::from(value) * u128::from(part) / u128::from(whole.max(1))) as u64
}

/// One queue's work, laid out on the host's clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    /// The end of all that has been counted.
    pub(super) end: u64,
    /// For how long the queue has been idle during the call that is being laid out.
    idle: u64,
}

impl Layout {
    /// Adds an operation that takes `time`.
    pub(super) fn add_work(&mut self, call_began: u64, submitted: u64, time: u64) {
        self.idle += submitted.saturating_sub(self.end.max(call_began));
        self.end = self.end.max(submitted) + time;
    }

    /// Adds a call after its operations, and returns for how much of it the queue was idle.
    pub(super) fn add_call(&mut self, began: u64, ended: u64) -> u64 {
        let idle = core::mem::take(&mut self.idle) + ended.saturating_sub(self.end.max(began));
        self.end = self.end.max(ended);
        idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_counts_only_while_its_queue_is_idle() {
        // Calls of 50 follow each other, and each submits a kernel 40 after its start.
        let counted = |kernel| {
            let mut layout = Layout::default();
            [100, 150, 200].map(|began| {
                layout.add_work(began, began + 40, kernel);
                layout.add_call(began, began + 50)
            })
        };
        assert_eq!(counted(4), [46, 46, 46]);
        assert_eq!(counted(30), [40, 20, 20]);
        assert_eq!(counted(70), [40, 0, 0]);
    }
}
