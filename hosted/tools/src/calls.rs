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
pub struct Scope(Option<Open>);

struct Open {
    /// It began the call, and is not inside another scope.
    is_outermost: bool,
    inside: Option<Inside>,
}

impl Scope {
    /// One that began no call.
    pub(crate) const NONE: Self = Self(None);

    /// Makes it a scope in which code that is not Outboard's may run, and may call `exit`.
    pub(crate) fn around_other_code(mut self) -> Self {
        self.0.iter_mut().for_each(|open| open.inside = None);
        self
    }
}

#[cold]
#[inline(never)]
pub(crate) fn begin(name: &'static str, site: impl FnOnce() -> Site, resumed: bool) -> Scope {
    if is_unobserved() || outboard_process::state::is_forked() {
        return Scope::NONE;
    }
    let inside = Some(enter());
    if CURRENT.get().is_some() {
        return Scope(Some(Open { is_outermost: false, inside }));
    }
    unobserved(|| {
        tools().iter().for_each(|tool| tool.before_call());
        let call = Call { name, site: site(), resumed };
        CURRENT.set(Some(call));
        tools().iter().for_each(|tool| tool.call_began(&call));
    });
    Scope(Some(Open { is_outermost: true, inside }))
}

#[cold]
fn end() {
    if let Some(call) = CURRENT.get() {
        let _inside = enter();
        unobserved(|| tools().iter().for_each(|tool| tool.call_ended(&call)));
        CURRENT.set(None);
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        if self.0.as_ref().is_some_and(|open| open.is_outermost) {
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
