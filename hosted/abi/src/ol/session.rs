//! Everything that lives from the first `olInit` to the last `olShutDown`.

use super::registrations::Registrations;
use super::releases::Release;
use super::{caller, devices};
use crate::objects::error::{Code, Result, refuse};
use crate::objects::event::Event;
use crate::objects::handles::Table;
use crate::objects::live_queues::LiveQueues;
use crate::objects::program::{Program, Symbol};
use crate::objects::queue::Queue;
use outboard_engine::contexts::Context;
use outboard_engine::loader::{RpcCallback, unregister_rpc_callback};
use outboard_process::state::note_use;
use parking_lot::{Mutex, RecursiveRwLock};

pub(super) struct Session {
    pub(super) release: &'static Release,
    /// The back ends whose devices are listed. If it is empty, all are.
    pub(super) platforms: Vec<u32>,
    pub(super) contexts: Table<Context>,
    pub(super) queues: Table<Queue>,
    pub(super) events: Table<Event>,
    pub(super) programs: Table<Program>,
    pub(super) symbols: Table<Symbol>,
    pub(super) registrations: Registrations,
    pub(super) live_queues: LiveQueues,
    /// They end with the session, since the library that holds them may be unloaded then.
    pub(super) rpc_callbacks: parking_lot::Mutex<Vec<RpcCallback>>,
}

/// How many calls of `olInit` have had no `olShutDown`. Locked while the session starts or ends.
static USERS: Mutex<u64> = Mutex::new(0);
/// Each call holds the read lock until it returns, so the session cannot end under a call.
///
/// The lock is recursive because a wait serves RPC from kernels, which may run any code of the
/// program, including another liboffload call.
static SESSION: RecursiveRwLock<Option<Session>> = RecursiveRwLock::new(None);

const NOT_STARTED: &str = "liboffload is not initialised: call olInit first";

#[inline]
pub(super) fn with<T>(call: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
    if let Some(session) = &*SESSION.read() {
        return call(session);
    }
    // It takes the dynamic loader's lock, which comes before the session's.
    not_started()
}

/// The error of a call outside a session. A program that is not served ends here instead.
#[cold]
pub(super) fn not_started<T>() -> Result<T> {
    caller::release();
    refuse!(Uninitialized, "{NOT_STARTED}")
}

/// Loads the drivers, and opens no device. Only the call that starts a session chooses its platforms.
pub(super) fn init(release: &'static Release, platforms: &[u32]) -> Result<()> {
    let mut users = USERS.lock();
    if *users == 0 {
        note_use();
        devices::all().for_each(|device| device.hold());
        *SESSION.write() = Some(Session {
            release,
            platforms: platforms.to_vec(),
            contexts: Table::new("context", Code::InvalidHandle),
            queues: Table::new("queue", Code::InvalidQueue),
            events: Table::new("event", Code::InvalidEvent),
            programs: Table::new("program", Code::InvalidHandle),
            symbols: Table::new("symbol", Code::InvalidHandle),
            registrations: Registrations::default(),
            live_queues: LiveQueues::new(devices::all().collect()),
            rpc_callbacks: parking_lot::Mutex::default(),
        });
    }
    *users += 1;
    Ok(())
}

pub(super) fn shut_down() -> Result<()> {
    let mut users = USERS.lock();
    let Some(left) = users.checked_sub(1) else { refuse!(Uninitialized, "{NOT_STARTED}") };
    *users = left;
    let ended = if left == 0 { SESSION.write().take() } else { None };
    ended.map_or(Ok(()), Session::end)
}

impl Session {
    /// Releases all that it can, and then reports the first failure.
    fn end(self) -> Result<()> {
        let mut outcome = self.live_queues.finish();
        for program in self.programs.take_all() {
            outcome = outcome.and(program.unload());
        }
        self.registrations.release_all();
        self.rpc_callbacks.lock().drain(..).for_each(unregister_rpc_callback);
        // The queues and events go back to their devices here.
        drop(self);
        for device in devices::all() {
            // SAFETY: no call is in the session, and the header ends the life of all that it made.
            outcome = outcome.and(unsafe { device.let_go() }.map_err(Into::into));
        }
        outcome
    }
}
