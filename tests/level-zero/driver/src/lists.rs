//! Immediate command lists: their threads, and what the host has observed of them.

use std::collections::VecDeque;

use outboard_level_zero_sys::*;
use parking_lot::MutexGuard;

use crate::devices::{COMPUTE_GROUP, profile};
use crate::events::Phase;
use crate::state::{CHANGED, Handle, Locked, Outcome, State, answer, lock, require_tag, wait};

pub(crate) type Work = Box<dyn FnOnce() + Send>;

/// The events of a command, as every append takes them.
pub(crate) struct Links(pub Handle, pub u32, pub *const Handle);

impl Links {
    pub(crate) const NONE: Self = Self(0, 0, std::ptr::null());
}

struct Command {
    /// Absent if it hangs the device.
    work: Option<Work>,
    signal: Handle,
    waits: Vec<Handle>,
}

pub(crate) struct List {
    pub context: Handle,
    pub device: usize,
    pub lost: bool,
    running: bool,
    pending: VecDeque<Command>,
    /// For each command after the `observed` first: the events it waits for, and all that it names.
    unobserved: VecDeque<(Vec<Handle>, Vec<Handle>)>,
    observed: u64,
    done: u64,
}

impl List {
    fn appended(&self) -> u64 {
        self.observed + self.unobserved.len() as u64
    }
}

impl State {
    pub(crate) fn append(
        &mut self,
        handle: Handle,
        Links(signal, count, waits): Links,
        names: impl IntoIterator<Item = Handle>,
        work: impl FnOnce() + Send + 'static,
    ) -> Outcome {
        let list = self.lists.get(handle)?;
        if list.lost {
            return answer(ZE_RESULT_ERROR_DEVICE_LOST);
        }
        let (context, number) = (list.context, list.appended() + 1);
        // SAFETY: the caller passes `count` events.
        let waits: Vec<_> = (0..count as usize).map(|i| unsafe { *waits.add(i) }).collect();
        let events: Vec<_> = waits.iter().copied().chain((signal != 0).then_some(signal)).collect();
        for &event in &events {
            require!(self.pool_of(event)?.context == context, "the event is of another context");
        }
        if signal != 0 {
            let event = self.events.get(signal)?;
            require!(
                event.phase == Phase::Clear,
                "the event has not been reset since it was to signal"
            );
            (event.phase, event.signaller) = (Phase::Queued, Some((handle, number)));
        }
        let names: Vec<_> = names.into_iter().chain(events).collect();
        names.iter().for_each(|&name| *self.uses.entry(name).or_default() += 1);
        let hangs = std::mem::take(&mut self.control.next_command_hangs);
        let list = self.lists.get(handle)?;
        list.unobserved.push_back((waits.clone(), names));
        list.pending.push_back(Command {
            work: (!hangs).then(|| Box::new(work) as Work),
            signal,
            waits,
        });
        CHANGED.notify_all();
        Ok(())
    }

    /// The host now knows that a list has done `count` commands, and so all that they waited for.
    pub(crate) fn observe(&mut self, handle: Handle, count: u64) {
        while let Some(list) = self.lists.0.get_mut(&handle).filter(|it| it.observed < count) {
            let (waits, names) = list.unobserved.pop_front().unwrap();
            list.observed += 1;
            let lost = list.lost;
            for name in names {
                self.uses.entry(name).and_modify(|uses| *uses -= 1);
                if self.uses[&name] == 0 {
                    self.uses.remove(&name);
                }
            }
            for event in waits.into_iter().filter(|_| !lost) {
                if let Some((list, count)) = self.events.0[&event].signaller {
                    self.observe(list, count);
                }
            }
        }
    }

    fn next_command(&mut self, handle: Handle) -> Option<Command> {
        let list = self.lists.0.get_mut(&handle).filter(|it| !self.lost[it.device])?;
        let signalled = |event: &Handle| self.events.0[event].phase == Phase::Signalled;
        let command = list.pending.pop_front_if(|it| it.waits.iter().all(signalled))?;
        list.running = true;
        Some(command)
    }
}

/// Stops a device: its lists drop their work and name nothing any more.
pub(crate) fn lose(state: &mut Locked, device: usize) {
    state.lost[device] = true;
    while state.lists.any(|it| it.device == device && it.running) {
        CHANGED.wait(state);
    }
    state.contexts.0.values_mut().for_each(|it| it.invalid = true);
    let mut ends = Vec::new();
    for (&handle, list) in state.lists.0.iter_mut().filter(|it| it.1.device == device) {
        list.lost = true;
        list.pending.clear();
        ends.push((handle, list.appended()));
    }
    ends.into_iter().for_each(|(handle, end)| state.observe(handle, end));
    CHANGED.notify_all();
}

pub(crate) fn await_idle(state: &mut Locked, handle: Handle) {
    while state.lists.0.get(&handle).is_some_and(|it| !it.lost && it.done < it.appended()) {
        let stuck = CHANGED.wait_for(state, std::time::Duration::from_secs(20)).timed_out();
        assert!(!stuck, "a command waits for something that only its caller can do");
    }
}

fn serve(handle: Handle, device: usize) {
    let mut state = lock();
    while state.lists.0.contains_key(&handle) {
        let Some(Command { work, signal, .. }) = state.next_command(handle) else {
            CHANGED.wait(&mut state);
            continue;
        };
        let ran = work.map(|work| MutexGuard::unlocked_fair(&mut state, work)).is_some();
        let list = state.lists.0.get_mut(&handle).unwrap();
        list.running = false;
        if ran {
            list.done += 1;
            state.events.0.entry(signal).and_modify(|event| event.signal(device));
        } else {
            lose(&mut state, device);
        }
        CHANGED.notify_all();
    }
}

/// Waits for every command that names the handle.
pub(crate) fn await_users(state: &mut Locked, name: Handle) -> Outcome {
    let last_use = |(&handle, list): (&Handle, &List)| {
        let last = list.unobserved.iter().rposition(|(_, names)| names.contains(&name))?;
        Some((handle, list.observed + last as u64 + 1))
    };
    while let Some((handle, end)) = state.lists.0.iter().find_map(last_use) {
        wait(state, u64::MAX, |state| state.lists.get(handle).map(|it| it.lost || it.done >= end))?;
        state.observe(handle, end);
    }
    Ok(())
}

entry_points! {
    fn zeCommandListCreateImmediate(state, context: Handle, device: Handle, it: &ze_command_queue_desc_t, to: &mut Handle) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC)?;
        require!(it.ordinal == COMPUTE_GROUP && it.index == 0, "that engine runs no kernels");
        require!(profile().in_order && it.flags == ZE_COMMAND_QUEUE_FLAG_IN_ORDER, "the list would keep no order");
        require!(it.mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, "the list may block its caller");
        let device = state.place(context, device)?;
        let (pending, unobserved) = Default::default();
        let list = List { context, device, lost: false, running: false, pending, unobserved, observed: 0, done: 0 };
        let handle = state.lists.add(list);
        std::thread::spawn(move || serve(handle, device));
        *to = handle;
        Ok(())
    }

    fn zeCommandListDestroy[list](state, list: Handle) {
        require!(state.lists.get(list)?.unobserved.is_empty(), "the list may still be running");
        state.lists.0.remove(&list);
        CHANGED.notify_all();
        Ok(())
    }

    fn zeCommandListHostSynchronize(state, handle: Handle, timeout: u64) {
        let end = state.lists.get(handle)?.appended();
        wait(state, timeout, |state| match state.lists.get(handle)? {
            list if list.lost => answer(ZE_RESULT_ERROR_DEVICE_LOST),
            list => Ok(list.done >= end),
        })?;
        state.observe(handle, end);
        Ok(())
    }
}
