//! Which construct or routine of the program each thread is executing.
//!
//! A front end opens a [`Scope`] at each entry point. Tools attribute all that the thread does
//! until the scope ends to that call.

use crate::site::Site;
use crate::tool::{Call, tools};
use core::cell::Cell;
use outboard_engine::observers::{is_unobserved, unobserved};
use outboard_process::calls::{Inside, enter};

thread_local! {
    // It has no destructor, so it can still be used while the thread ends.
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
}

/// Ends its call when dropped.
#[must_use = "the call ends when this is dropped"]
pub struct Scope(Option<Inside>);

impl Scope {
    /// One that began no call.
    pub(crate) const NONE: Self = Self(None);
}

#[cold]
#[inline(never)]
pub(crate) fn begin(name: &'static str, site: impl FnOnce() -> Site, resumed: bool) -> Scope {
    if CURRENT.get().is_some() || is_unobserved() || outboard_process::state::is_forked() {
        return Scope::NONE;
    }
    let inside = enter();
    unobserved(|| {
        let call = Call { name, site: site(), resumed };
        CURRENT.set(Some(call));
        tools().iter().for_each(|tool| tool.call_began(&call));
    });
    Scope(Some(inside))
}

#[cold]
fn end() {
    if let Some(call) = CURRENT.get() {
        unobserved(|| tools().iter().for_each(|tool| tool.call_ended(&call)));
        CURRENT.set(None);
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            end();
        }
    }
}

/// The call that this thread is serving, if its front end has said.
#[inline]
pub fn current() -> Option<Call> {
    CURRENT.get()
}

/// Where the current call is in the program. With no call, the site is found from this thread's
/// stack.
pub fn site() -> Site {
    current().map_or_else(Site::caller, |call| call.site)
}
