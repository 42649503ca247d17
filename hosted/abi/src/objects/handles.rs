//! Handles, and the tables that map them to objects.
//!
//! A handle is a number that is never reused, not a pointer. So a stale handle, or one of the wrong
//! kind, gives an error instead of a crash.

use super::error::{Code, Result, refuse};
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// No pointer has these high bits, so none is taken for a handle.
const TAG: u64 = 0x6f6c << 48;
/// Handles look aligned, because some C++ containers keep flags in a pointer's low bits.
const STEP: u64 = 16;

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) u64);

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// How to report a bad handle of one kind, such as a queue's.
pub(crate) struct HandleKind {
    pub(crate) name: &'static str,
    /// The error for a handle that is neither null nor live.
    pub(crate) invalid: Code,
}

impl Handle {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(TAG + STEP);
        Self(NEXT.fetch_add(STEP, Relaxed))
    }

    /// Whether it has the form of a handle, which no pointer has.
    pub(crate) fn is_tagged(self) -> bool {
        self.0 >> 48 == TAG >> 48
    }

    pub(crate) fn optional(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }

    /// Returns `found`, the result of looking this handle up, or else the error for a bad handle.
    #[inline]
    pub(crate) fn or_invalid<T>(self, found: Option<T>, kind: &HandleKind) -> Result<T> {
        match (found, kind.name) {
            (Some(found), _) => Ok(found),
            (None, name) if self.0 == 0 => refuse!(InvalidNullHandle, "the {name} is null"),
            (None, name) => Err(kind.invalid.because(format_args!(
                "{self:?} is no live {name}: it was destroyed, or is something else"
            ))),
        }
    }
}

/// The live objects of one kind.
pub(crate) struct Table<T> {
    kind: HandleKind,
    live: RwLock<FxHashMap<Handle, Arc<T>>>,
}

impl<T> Table<T> {
    pub(crate) fn new(name: &'static str, invalid: Code) -> Self {
        Self { kind: HandleKind { name, invalid }, live: RwLock::default() }
    }

    pub(crate) fn add(&self, object: Arc<T>) -> Handle {
        let handle = Handle::new();
        self.live.write().insert(handle, object);
        handle
    }

    #[inline]
    pub(crate) fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.with(handle, Arc::clone)
    }

    /// Calls `look` on the object. This saves the reference count of [`Table::get`], but the table
    /// is locked meanwhile.
    #[inline]
    pub(crate) fn with<R>(&self, handle: Handle, look: impl FnOnce(&Arc<T>) -> R) -> Result<R> {
        handle.or_invalid(self.live.read().get(&handle).map(look), &self.kind)
    }

    /// Like [`Table::get`], but a null handle gives `None`.
    #[inline]
    pub(crate) fn get_optional(&self, handle: Handle) -> Result<Option<Arc<T>>> {
        handle.optional().map(|handle| self.get(handle)).transpose()
    }

    pub(crate) fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        handle.or_invalid(self.live.write().remove(&handle), &self.kind)
    }

    /// Like [`Table::remove`], but it also waits for the calls of other threads that have looked the
    /// object up already. Nothing but such calls may hold a reference to it.
    pub(crate) fn take(&self, handle: Handle) -> Result<T> {
        let mut shared = self.remove(handle)?;
        loop {
            match Arc::try_unwrap(shared) {
                Ok(object) => return Ok(object),
                Err(still_shared) => shared = still_shared,
            }
            std::thread::sleep(core::time::Duration::from_micros(50));
        }
    }

    pub(crate) fn find<R>(&self, pick: impl Fn(&T) -> Option<R>) -> Option<R> {
        self.live.read().values().find_map(|object| pick(object))
    }

    /// Removes them all, the newest first.
    pub(crate) fn take_all(&self) -> Vec<Arc<T>> {
        let mut all: Vec<_> = self.live.write().drain().collect();
        all.sort_by_key(|(handle, _)| core::cmp::Reverse(handle.0));
        all.into_iter().map(|(_, object)| object).collect()
    }
}
