//! All that the driver knows, under one lock, and the way into and out of every call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use outboard_level_zero_sys::*;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::control::Control;
use crate::{events, kernels, lists, memory, modules};

/// A number that is never used again, so that a stale handle is always caught.
pub(crate) type Handle = u64;

pub(crate) enum Stop {
    /// An answer that a correct program may get.
    Answer(ze_result_t),
    /// The program broke this rule.
    Violation(String),
}

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

pub(crate) fn answer<T>(result: ze_result_t) -> Outcome<T> {
    Err(Stop::Answer(result))
}

/// The live objects of one kind.
pub(crate) struct Table<T>(pub HashMap<Handle, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Table<T> {
    pub(crate) fn add(&mut self, object: T) -> Handle {
        static NEXT: Mutex<Handle> = Mutex::new(0x1000);
        let mut handle = NEXT.lock();
        *handle += 1;
        self.0.insert(*handle, object);
        *handle
    }

    pub(crate) fn get(&mut self, handle: Handle) -> Outcome<&mut T> {
        let dead = || format!("{handle:#x} is not a live {}", std::any::type_name::<T>());
        self.0.get_mut(&handle).ok_or_else(|| Stop::Violation(dead()))
    }

    pub(crate) fn any(&self, test: impl FnMut(&T) -> bool) -> bool {
        self.0.values().any(test)
    }
}

pub(crate) struct Context {
    /// Whether a device was lost in its lifetime.
    pub invalid: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub initialised: bool,
    pub lost: [bool; 2],
    pub contexts: Table<Context>,
    pub lists: Table<lists::List>,
    pub pools: Table<events::Pool>,
    pub events: Table<events::Event>,
    pub modules: Table<modules::Module>,
    pub logs: Table<String>,
    pub kernels: Table<kernels::Kernel>,
    pub allocations: BTreeMap<u64, memory::Allocation>,
    /// Handles, and addresses of allocations, that unobserved commands name.
    pub uses: HashMap<Handle, usize>,
    /// Handles with which a call is in progress that wants them for itself.
    claimed: HashSet<Handle>,
    pub control: Control,
}

pub(crate) type Locked = MutexGuard<'static, State>;

pub(crate) fn lock() -> Locked {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock()
}

pub(crate) static CHANGED: Condvar = Condvar::new();

pub(crate) fn enter(
    name: &'static str,
    alone: &[Handle],
    body: impl FnOnce(&mut Locked) -> Outcome,
) -> ze_result_t {
    let mut state = lock();
    let outcome = if alone.iter().all(|&handle| state.claimed.insert(handle)) {
        if !alone.is_empty() {
            // Gives another thread the chance to break the rule.
            MutexGuard::unlocked_fair(&mut state, std::thread::yield_now);
        }
        let outcome = crate::control::run(&mut state, name, alone.first().copied(), body);
        if crate::devices::profile().appends_block && name.starts_with("zeCommandListAppend") {
            lists::await_idle(&mut state, alone[0]);
        }
        state.claimed.retain(|handle| !alone.contains(handle));
        outcome
    } else {
        Err(Stop::Violation("two threads pass the same handle at once".to_owned()))
    };
    match outcome {
        Ok(()) => ZE_RESULT_SUCCESS,
        Err(Stop::Answer(result)) => result,
        Err(Stop::Violation(rule)) => {
            eprintln!("VIOLATION in {name}: {rule}");
            std::process::abort()
        }
    }
}

/// Sleeps until `ready` says so, or for `timeout` nanoseconds.
pub(crate) fn wait(
    state: &mut Locked,
    timeout: u64,
    mut ready: impl FnMut(&mut State) -> Outcome<bool>,
) -> Outcome {
    let deadline = Instant::now() + Duration::from_nanos(timeout);
    while !ready(state)? {
        if Instant::now() >= deadline {
            return answer(ZE_RESULT_NOT_READY);
        }
        CHANGED.wait_until(state, deadline);
    }
    Ok(())
}

impl State {
    pub(crate) fn require_unused(&self, handle: Handle) -> Outcome {
        require!(
            !self.uses.contains_key(&handle),
            "a command that may still run names {handle:#x}"
        );
        Ok(())
    }

    /// Checks a context and a device for making something new, and gives the device's index.
    pub(crate) fn place(&mut self, context: Handle, device: Handle) -> Outcome<usize> {
        self.contexts.get(context)?;
        let device = crate::devices::index(device)?;
        if self.lost[device] { answer(ZE_RESULT_ERROR_DEVICE_LOST) } else { Ok(device) }
    }
}

pub(crate) fn require_tag(found: ze_structure_type_t, wanted: ze_structure_type_t) -> Outcome {
    require!(found == wanted, "a structure has the tag {found:#x}, not {wanted:#x}");
    Ok(())
}

/// The structures that hang from a `pNext`, each of which must be one of those allowed.
pub(crate) fn chain(
    mut next: *const std::ffi::c_void,
    allowed: &[ze_structure_type_t],
) -> Outcome<HashMap<ze_structure_type_t, *mut std::ffi::c_void>> {
    let mut found = HashMap::new();
    // SAFETY: every extension structure starts with a tag and a link.
    while let Some(link) = unsafe { next.cast::<ze_base_desc_t>().as_ref() } {
        let offered = crate::devices::profile().extensions && allowed.contains(&link.stype);
        require!(offered, "the driver did not offer the extension with the tag {:#x}", link.stype);
        found.insert(link.stype, next.cast_mut());
        next = link.pNext;
    }
    Ok(found)
}

/// Answers a call that gives a count first, and then fills that many items.
pub(crate) fn enumerate<T>(
    count: &mut u32,
    to: *mut T,
    available: usize,
    mut fill: impl FnMut(usize, &mut T) -> Outcome,
) -> Outcome {
    let room = std::mem::replace(count, available as u32).min(available as u32);
    if room == 0 || to.is_null() {
        return Ok(());
    }
    *count = room;
    // SAFETY: the caller said that it has room for this many.
    (0..room as usize).try_for_each(|index| fill(index, unsafe { &mut *to.add(index) }))
}
