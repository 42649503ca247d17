//! Several observers behind a device's one hook, and the work that they are not to count.

use core::cell::Cell;
use outboard_core::observe::{Happening, Observer};
use std::sync::OnceLock;

thread_local! {
    static HOUSEKEEPING: Cell<bool> = const { Cell::new(false) };
    static UNOBSERVED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with one of this thread's flags set.
#[inline]
fn with_flag<T>(flag: &'static std::thread::LocalKey<Cell<bool>>, work: impl FnOnce() -> T) -> T {
    struct Restore<'a>(&'a Cell<bool>, bool);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    flag.with(|flag| {
        let _restore = Restore(flag, flag.replace(true));
        work()
    })
}

/// Runs `work`, and tells no observer of what this thread does meanwhile.
#[inline]
pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    with_flag(&UNOBSERVED, work)
}

/// Whether this thread is inside [`unobserved`].
#[inline]
pub fn is_unobserved() -> bool {
    UNOBSERVED.get()
}

/// Runs work of the runtime's own, which is not to be laid at the program's door.
pub fn housekeeping<T>(work: impl FnOnce() -> T) -> T {
    with_flag(&HOUSEKEEPING, work)
}

/// Whether this thread is inside [`housekeeping`].
#[inline]
pub fn is_housekeeping() -> bool {
    HOUSEKEEPING.get()
}

/// A list that only grows, so that it is read without a lock.
#[derive(Default)]
pub(crate) struct Observers(OnceLock<Box<(&'static dyn Observer, Observers)>>);

impl Observers {
    pub(crate) fn add(&self, observer: &'static dyn Observer) {
        let (first, rest) = &**self.0.get_or_init(|| Box::new((observer, Self::default())));
        if !core::ptr::addr_eq(*first, observer) {
            rest.add(observer);
        }
    }

    #[inline]
    pub(crate) fn is_one(&self) -> bool {
        self.0.get().is_some_and(|link| link.1.0.get().is_none())
    }

    /// All of them as one, unless there is none.
    #[inline]
    pub(crate) fn hook(&self) -> Option<&dyn Observer> {
        self.0.get().is_some().then_some(self)
    }
}

impl Observer for Observers {
    fn observe(&self, happening: &Happening<'_>) {
        if is_unobserved() {
            return;
        }
        let mut list = self;
        while let Some((observer, rest)) = list.0.get().map(|link| &**link) {
            observer.observe(happening);
            list = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    struct Count(AtomicU32);

    impl Observer for Count {
        fn observe(&self, _: &Happening<'_>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn each_observer_is_told_once_and_not_of_unobserved_work() {
        static COUNTS: [Count; 2] = [const { Count(AtomicU32::new(0)) }; 2];
        let observers = Observers::default();
        assert!(observers.hook().is_none());
        [0, 1, 0, 1].into_iter().for_each(|at| observers.add(&COUNTS[at]));
        let tell = || observers.hook().unwrap().observe(&Happening::Opened);
        tell();
        unobserved(tell);
        tell();
        assert_eq!(COUNTS.each_ref().map(|count| count.0.load(Relaxed)), [2, 2]);
    }
}
