//! Follows `declare target` variables, which are mapped from when their image is loaded.

use super::allocation_log::{Block, Sort};
use super::budget::Task;
use super::digests::{ATTACHED, changed, read_host, set};
use super::now;
use super::runs::BlockKey;
use super::shadow::{Shadow, Tie};
use super::state::Locked;
use crate::record::words;
use crate::{Variable, demangle};
use outboard_core::Span;
use outboard_core::heap::Pool;
use outboard_core::lifecycle::ProgramId;
use outboard_core::mapping::Origin;
use outboard_engine::observers::is_housekeeping;
use outboard_process::memory_map::MemoryMap;
use std::sync::Arc;

/// The first values of a larger variable are not read, so it is followed only from its first copy.
const LARGEST_READ_AT_LOAD: u64 = 4 << 20;
/// How clang names the pointer to a `declare target link` variable, which each side has its own of.
const LINK_SUFFIX: &str = "_decl_tgt_ref_ptr";
/// The most bytes of a variable that is taken for a scalar.
const LARGEST_SCALAR: u64 = 8;

impl Locked<'_> {
    /// Adds the variables of new images to the log. This waits for the program's first copy or
    /// launch, since the image's constructors have run by then.
    pub(super) fn find_globals(&mut self) {
        if self.state.globals.new.is_empty() || is_housekeeping() || self.device.in_callback() {
            return;
        }
        let (mut new, mut next) = (core::mem::take(&mut self.state.globals.new), 0);
        // With unified memory kernels use the host's variables.
        if self.device.executor().uses_host_memory() {
            return;
        }
        let map = std::cell::LazyCell::new(MemoryMap::read);
        while let Some(mapping) = self.device.executor().mapping_from(next) {
            next = mapping.host.end();
            let found = new.remove(&mapping.device).filter(|_| mapping.origin == Origin::Global);
            let body = Span::new(mapping.device, mapping.host.len());
            let Some(((program, symbol, act), body)) = found.zip(body) else { continue };
            let mut block = Block::new(now(), Sort::Global, Pool::Device, body, act);
            block.variable = Some(Arc::new(Variable { name: demangle(&symbol), whole: None }));
            let mut shadow = Shadow::new(body.len());
            self.read_first_values(&mut shadow, mapping.host, body, &map);
            if symbol.ends_with(LINK_SUFFIX) {
                shadow.on_host.fill(ATTACHED);
            }
            (block.host, block.shadow) = (Some(mapping.host), Some(Box::new(shadow)));
            self.state.log.globals.insert(body.start(), block);
            self.state.globals.programs.insert(body.start(), program);
        }
    }

    /// Both copies began with the same values, and the host may have changed its own since. So the
    /// device's values are what the host's are compared with.
    fn read_first_values(&self, shadow: &mut Shadow, host: Span, body: Span, map: &MemoryMap) {
        shadow.ties.fill(Tie::Unsure);
        if body.len() > LARGEST_READ_AT_LOAD {
            return;
        }
        let (mut on_host, mut on_device) = (Vec::new(), vec![0; body.len() as usize]);
        if !read_host(host, &mut on_host) || self.read(Pool::Device, body, &mut on_device).is_err()
        {
            return;
        }
        // Each side has run its own constructor, and need not have come to the same values.
        if on_device.iter().any(|&byte| byte != 0) && super::host::starts_as_zeros(host.start()) {
            return;
        }
        set(&mut shadow.on_host, shadow.grid.digests_of(&on_device));
        shadow.on_device.clone_from(&shadow.on_host);
        shadow.ties.fill(Tie::Copied);
        // A pointer that each side's loader or constructor has set differs by design.
        let pairs = (0..).step_by(8).zip(words(&on_host).zip(words(&on_device)));
        for (offset, (here, there)) in pairs {
            if here != there && there != 0 && map.at(here).is_some() {
                let chunks = shadow.grid.touching(0, super::between(offset, offset + 8));
                shadow.on_host[chunks].fill(ATTACHED);
            }
        }
    }

    /// After a kernel: drops the doubt that a scalar is stale, if kernels set it themselves. It is then
    /// as a rule a loop's counter or a temporary, of which each side uses its own copy.
    pub(super) fn excuse_temporaries(&mut self) {
        let is_set_by_kernels = |key: &BlockKey| {
            let block = self.state.log.globals.get(&key.0).filter(|it| it.key() == *key)?;
            let shadow = block.shadow.as_ref().filter(|_| block.body.len() <= LARGEST_SCALAR)?;
            let _spending = self.checked.budget.admit(Task::reading(("temporary", key), 8, 1))?;
            let all = 0..shadow.grid.count();
            changed(&shadow.on_device, all.clone(), &self.device_digests(block, shadow, all))
        };
        let doubted = self.state.deferred.maybe_stale.keys().copied();
        for key in Vec::from_iter(doubted.filter(|key| is_set_by_kernels(key).is_some())) {
            self.state.deferred.maybe_stale.remove(&key);
        }
    }

    pub(super) fn forget_globals(&mut self, program: ProgramId) {
        let state = &mut *self.state;
        state.globals.new.retain(|_, (owner, ..)| *owner != program);
        for (address, _) in state.globals.programs.extract_if(|_, owner| *owner == program) {
            state.log.globals.remove(&address);
        }
    }
}
