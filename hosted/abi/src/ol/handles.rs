//! Handles are numbers that are never reused, so a stale or foreign one is refused, not followed.

use super::error::{Code, Result, refuse};
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// No pointer has these high bits, so none is taken for a handle.
const TAG: u64 = 0x6f6c << 48;
/// C++ containers keep flags in a pointer's low bits.
const STEP: u64 = 16;

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(super) u64);

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// One sort of handle.
pub(super) struct Sort {
    pub(super) name: &'static str,
    /// For a handle that is not null and is not live.
    pub(super) invalid: Code,
}

impl Handle {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(TAG + STEP);
        Self(NEXT.fetch_add(STEP, Relaxed))
    }

    pub(super) fn optional(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }

    /// What was found for the handle, or the error for its sort.
    #[inline]
    pub(super) fn gave<T>(self, found: Option<T>, sort: &Sort) -> Result<T> {
        match (found, sort.name) {
            (Some(found), _) => Ok(found),
            (None, name) if self.0 == 0 => refuse!(InvalidNullHandle, "the {name} is null"),
            (None, name) => Err(sort.invalid.because(format_args!(
                "{self:?} is no live {name}: it was destroyed, or is something else"
            ))),
        }
    }
}

/// The live objects of one sort.
pub(super) struct Table<T> {
    sort: Sort,
    live: RwLock<FxHashMap<Handle, Arc<T>>>,
}

impl<T> Table<T> {
    pub(super) fn new(name: &'static str, invalid: Code) -> Self {
        Self { sort: Sort { name, invalid }, live: RwLock::default() }
    }

    pub(super) fn add(&self, object: Arc<T>) -> Handle {
        let handle = Handle::new();
        self.live.write().insert(handle, object);
        handle
    }

    #[inline]
    pub(super) fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.look_at(handle, Arc::clone)
    }

    /// Cheaper than [`Table::get`], but the table is locked meanwhile.
    #[inline]
    pub(super) fn look_at<R>(&self, handle: Handle, look: impl FnOnce(&Arc<T>) -> R) -> Result<R> {
        handle.gave(self.live.read().get(&handle).map(look), &self.sort)
    }

    /// Null means none.
    #[inline]
    pub(super) fn get_optional(&self, handle: Handle) -> Result<Option<Arc<T>>> {
        handle.optional().map(|handle| self.get(handle)).transpose()
    }

    pub(super) fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        handle.gave(self.live.write().remove(&handle), &self.sort)
    }

    pub(super) fn find<R>(&self, pick: impl Fn(&T) -> Option<R>) -> Option<R> {
        self.live.read().values().find_map(|object| pick(object))
    }

    /// Removes them all, the newest first.
    pub(super) fn take_all(&self) -> Vec<Arc<T>> {
        let mut all: Vec<_> = self.live.write().drain().collect();
        all.sort_by_key(|(handle, _)| core::cmp::Reverse(handle.0));
        all.into_iter().map(|(_, object)| object).collect()
    }
}
