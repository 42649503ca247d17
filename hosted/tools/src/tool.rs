//! The trait that each tool implements, and the list of the tools that are on.

use crate::site::Site;
use outboard_core::observe::Happening;
use outboard_engine::Device;
use std::sync::OnceLock;

/// A construct, or a call of a routine.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// What the user knows it as, such as `target update` or `omp_target_free`.
    pub name: &'static str,
    /// Where it is in the program.
    pub site: Site,
    /// It finishes what an earlier call began, perhaps on another thread.
    pub resumed: bool,
}

/// Why the process is ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It is exiting, and its destructors have run. The drivers still work.
    Exit,
    /// It is about to die. A device may be lost, and other threads are still at work.
    Fatal,
}

/// How much a tool must see. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// Where the program's calls begin and end. The devices work as they do with no tool on.
    Calls,
    /// All that the devices do.
    Happenings,
    /// Also each call that libgomp makes of its plugin, as a call of its own.
    PluginCalls,
}

/// Observes every device. It is called on the thread that does the work, with no lock held.
pub(crate) trait Tool: Sync {
    /// Called for each happening of each device.
    fn observe(&self, device: &'static Device, happening: &Happening<'_>);

    /// How much it must see.
    fn needs(&self) -> Needs {
        Needs::PluginCalls
    }

    /// A call is about to begin. Its site has not been looked for, which may walk the stack.
    fn before_call(&self) {}

    /// This thread has entered a front end.
    fn call_began(&self, _call: &Call) {}

    /// This thread is about to return to the program. Its work may still be queued.
    fn call_ended(&self, _call: &Call) {}

    /// Called once, to report. Happenings may still follow.
    fn finish(&self, _ending: Ending) {}
}

pub(crate) static TOOLS: OnceLock<Vec<&'static dyn Tool>> = OnceLock::new();

/// The tools that are on, in the order in which they are notified.
#[inline]
pub(crate) fn tools() -> &'static [&'static dyn Tool] {
    TOOLS.get().map_or(&[], Vec::as_slice)
}

/// The most that any tool needs, if one is on.
#[inline]
pub(crate) fn needs() -> Option<Needs> {
    tools().iter().map(|tool| tool.needs()).max()
}
