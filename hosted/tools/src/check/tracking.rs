//! What the checker does when a block is made or freed, when kernels end, and when a device closes.

use super::allocation_log::{Block, Sort};
use super::runs::{Run, Runs};
use super::shadow::Shadow;
use super::state::{CheckedDevice, State};
use super::{PATIENCE, act, construct, now};
use crate::names;
use outboard_core::Span;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::settings;
use std::sync::Arc;

impl CheckedDevice {
    pub(super) fn add(&self, sort: Sort, pool: Pool, body: Span, host: Option<Span>, label: usize) {
        let mut block = Block::new(now(), sort, pool, body, act());
        (block.host, block.variable) = (host, names::variable(label));
        block.guarded = self.device.ledger().heap.guarded(body.start());
        let is_followed = block.guarded.is_some() && sort == Sort::Mapping;
        block.shadow = is_followed.then(|| Box::new(Shadow::new(body.len())));
        self.with(|locked| {
            host.into_iter().for_each(|host| locked.end_watch(host));
            locked.fill(&mut block);
            locked.state.log.add(block);
            locked.paint(body.start());
            if settings().check {
                locked.choose_guards();
                locked.check_guard_pages();
            }
        });
    }

    pub(super) fn free(&'static self, address: u64) {
        let act = act();
        self.with(|locked| {
            locked.state.log.free(address, act);
            // A construct's mappings are quarantined together at its end, by when the checker has
            // been notified of every one.
            if !construct::will_end(self) {
                locked.quarantine(self.capacity());
            }
        });
    }

    /// Inspects memory after the kernels that `end` finds to have ended.
    pub(super) fn after(&self, end: impl FnOnce(&mut Runs) -> Vec<Arc<Run>>) {
        let ended = end(&mut self.runs.lock());
        if settings().check && !ended.is_empty() {
            self.with(|locked| {
                locked.inspect_after(&ended);
                if !locked.device.in_callback() {
                    locked.excuse_temporaries();
                }
            });
        }
    }

    /// Inspects all memory one last time. If `end` names the occasion, such as "exit", live blocks
    /// are reported as leaks.
    pub(super) fn conclude(&self, end: Option<&str>) {
        let is_ready = matches!(self.device.ledger().state(), DeviceState::Ready);
        let Some(state) = self.state.try_lock_for(PATIENCE).filter(|_| is_ready) else { return };
        self.with_state(state, |locked| {
            locked.quarantine(self.capacity());
            locked.inspect_everything();
            locked.end_all_watches();
            let State { log, deferred, .. } = &mut *locked.state;
            locked.findings.extend(deferred.take_unexcused());
            locked.findings.extend(end.into_iter().flat_map(|end| log.leaks(end)));
        });
    }
}
