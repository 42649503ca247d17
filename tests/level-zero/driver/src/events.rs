//! Event pools and events.

use std::sync::LazyLock;
use std::time::Instant;

use outboard_level_zero_sys::*;

use crate::devices::MODELS;
use crate::state::{CHANGED, Handle, Outcome, State, answer, require_tag, wait};

pub(crate) struct Pool {
    pub context: Handle,
    flags: ze_event_pool_flags_t,
    count: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Clear,
    Queued,
    Signalled,
}

pub(crate) struct Event {
    pool: Handle,
    index: u32,
    flushes_to_host: bool,
    pub phase: Phase,
    /// A list, and the number of its command.
    pub signaller: Option<(Handle, u64)>,
    ticks: Option<u64>,
    host_waiters: u32,
}

impl Event {
    pub(crate) fn signal(&mut self, device: usize) {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let model = &MODELS[device];
        let ticks = (START.elapsed().as_secs_f64() * model.ticks_per_second as f64) as u64;
        // The counter wraps just after the first signal.
        self.ticks = Some(ticks.wrapping_sub(10_000) & u64::MAX >> (64 - model.timestamp_bits()));
        self.phase = Phase::Signalled;
    }
}

impl State {
    pub(crate) fn pool_of(&mut self, event: Handle) -> Outcome<&mut Pool> {
        let pool = self.events.get(event)?.pool;
        self.pools.get(pool)
    }

    fn host_event(&mut self, event: Handle) -> Outcome<&mut Event> {
        require!(
            self.pool_of(event)?.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0,
            "the host cannot see the event"
        );
        self.events.get(event)
    }

    fn require_unwatched(&mut self, event: Handle) -> Outcome {
        require!(self.events.get(event)?.host_waiters == 0, "a thread waits for the event");
        self.require_unused(event)
    }
}

entry_points! {
    fn zeEventPoolCreate(state, context: Handle, it: &ze_event_pool_desc_t, devices: u32, _list: *const Handle, to: &mut Handle) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC)?;
        require!(it.count > 0 && devices == 0, "the pool is empty, or hidden from some device");
        state.contexts.get(context)?;
        *to = state.pools.add(Pool { context, flags: it.flags, count: it.count });
        Ok(())
    }

    fn zeEventPoolDestroy[pool](state, pool: Handle) {
        state.pools.get(pool)?;
        require!(!state.events.any(|it| it.pool == pool), "the pool still has an event");
        state.pools.0.remove(&pool);
        Ok(())
    }

    fn zeEventCreate[pool](state, pool: Handle, it: &ze_event_desc_t, to: &mut Handle) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_EVENT_DESC)?;
        let (index, flushes_to_host) = (it.index, it.signal & ZE_EVENT_SCOPE_FLAG_HOST != 0);
        require!(index < state.pools.get(pool)?.count, "the index is outside the pool");
        require!(!state.events.any(|it| (it.pool, it.index) == (pool, index)), "the index is taken");
        let event = Event { pool, index, flushes_to_host, phase: Phase::Clear, signaller: None, ticks: None, host_waiters: 0 };
        *to = state.events.add(event);
        Ok(())
    }

    fn zeEventDestroy[event](state, event: Handle) {
        state.require_unwatched(event)?;
        state.events.0.remove(&event);
        Ok(())
    }

    fn zeEventHostSignal(state, event: Handle) {
        let event = state.host_event(event)?;
        require!(event.phase == Phase::Clear, "the event has signalled, or a command will signal it");
        event.phase = Phase::Signalled;
        CHANGED.notify_all();
        Ok(())
    }

    fn zeEventHostReset(state, event: Handle) {
        state.require_unwatched(event)?;
        let event = state.host_event(event)?;
        (event.phase, event.signaller, event.ticks) = (Phase::Clear, None, None);
        Ok(())
    }

    fn zeEventHostSynchronize(state, handle: Handle, timeout: u64) {
        let event = state.host_event(handle)?;
        require!(event.flushes_to_host, "the event makes no write visible to the host");
        event.host_waiters += 1;
        let waited = wait(state, timeout, |state| {
            let Event { phase, signaller, .. } = *state.events.get(handle)?;
            let lost = signaller.is_some_and(|(list, _)| state.lists.0.get(&list).is_none_or(|it| it.lost));
            if phase == Phase::Queued && lost { answer(ZE_RESULT_ERROR_DEVICE_LOST) } else { Ok(phase == Phase::Signalled) }
        });
        let event = state.events.get(handle)?;
        event.host_waiters -= 1;
        if let (Ok(()), Some((list, count))) = (&waited, event.signaller) {
            state.observe(list, count);
        }
        waited
    }

    fn zeEventQueryKernelTimestamp(state, event: Handle, to: &mut ze_kernel_timestamp_result_t) {
        require!(state.pool_of(event)?.flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP != 0, "the pool has no timestamps");
        let Some(ticks) = state.events.get(event)?.ticks else { return answer(ZE_RESULT_NOT_READY) };
        to.global = ze_kernel_timestamp_data_t { kernelStart: ticks, kernelEnd: ticks };
        to.context = ze_kernel_timestamp_data_t::default();
        Ok(())
    }
}
