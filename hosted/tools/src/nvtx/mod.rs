//! Shows each of the program's calls as an NVTX range, to a tool such as Nsight Systems.
//!
//! It observes no device, so the program runs as it does without a tool: waits are still deferred,
//! and regions chained.

mod injection;

use crate::profile::labels::title;
use crate::site::Site;
use crate::tool::{Call, Needs, Tool};
use injection::{Domain, Message};
use outboard_engine::{say, settings};
use outboard_process::calls::{get_or_race, with_deep_stack};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::OnceLock;

struct Ranges {
    library: &'static Path,
    /// The library is opened at the first call, when no thread waits for the tools to start. A thread
    /// that waited could hold the dynamic loader's lock.
    domain: OnceLock<Option<Domain>>,
    messages: RwLock<FxHashMap<(Site, &'static str), Message>>,
}

/// The tool, if a profiler has named its library.
pub(super) fn start() -> Option<&'static dyn Tool> {
    // This name is NVTX's way to say that there is no library.
    let library = settings().nvtx_library.as_deref().filter(|path| path.as_os_str() != "./.")?;
    Some(Box::leak(Box::new(Ranges {
        library,
        domain: OnceLock::new(),
        messages: RwLock::default(),
    })))
}

impl Ranges {
    fn domain(&self) -> Option<&Domain> {
        let open = || {
            with_deep_stack(|| Domain::open(self.library, c"Outboard")).inspect_err(|why| {
                say(format_args!("warning: NVTX_INJECTION64_PATH is ignored: {why}"))
            })
        };
        get_or_race(&self.domain, || open().ok()).as_ref()
    }
}

impl Tool for Ranges {
    fn observe(
        &self,
        _: &'static outboard_engine::Device,
        _: &outboard_core::observe::Happening<'_>,
    ) {
    }

    fn needs(&self) -> Needs {
        Needs::Calls
    }

    fn call_began(&self, call: &Call) {
        let Some(domain) = self.domain() else { return };
        let key = (call.site, call.name);
        let known = self.messages.read().get(&key).copied();
        domain.push(known.unwrap_or_else(|| {
            // Reading debug information needs more stack than the program's thread may have.
            let message = with_deep_stack(|| domain.message(&title(call.name, call.site)));
            *self.messages.write().entry(key).or_insert(message)
        }));
    }

    fn call_ended(&self, _: &Call) {
        self.domain().into_iter().for_each(Domain::pop);
    }
}
