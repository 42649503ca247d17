//! The allocations and mappings of one device, with who made and who freed each.

use super::between;
use super::findings::{Act, Finding};
use super::runs::{BlockKey, Origin};
use super::shadow::Shadow;
use crate::{Variable, counted};
use core::cmp::Reverse;
use core::fmt::{self, Display};
use core::ops::Range;
use outboard_core::Span;
use outboard_core::heap::Pool;
use outboard_core::internal::Guarded;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// How many blocks are remembered after their memory has gone back to the heap.
const MOST_RETIRED: usize = 4096;
/// So many bytes from a block, an address still has to do with it.
const NEAR: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sort {
    Allocation,
    Mapping,
    /// A `declare target` variable.
    Global,
}

/// What is known of the pattern that a block's body was given when it was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fill {
    /// It had none, or all of it has been uploaded.
    Gone,
    /// No dry run has seen it, so a read of the pattern can only be guessed at.
    Untried,
    Tried,
    /// Its pattern has reached the host, where it is watched.
    Watched,
    /// A read of it has been reported, which is done once.
    Reported,
}

/// Memory that the program has, or had.
pub(super) struct Block {
    /// The logical time at which it was made, which is unique.
    pub(super) id: u64,
    pub(super) sort: Sort,
    pub(super) pool: Pool,
    pub(super) body: Span,
    /// For a mapping, the host memory that it is a copy of.
    pub(super) host: Option<Span>,
    pub(super) variable: Option<Arc<Variable>>,
    pub(super) made: Act,
    pub(super) freed: Option<Act>,
    pub(super) guarded: Option<Guarded>,
    /// Its guards hold its pattern, and so does its body if it is quarantined.
    pub(super) painted: bool,
    pub(super) quarantined: bool,
    pub(super) fill: Fill,
    /// An upload may have brought other blocks' patterns, so they prove nothing about its kernels.
    pub(super) is_tainted: bool,
    /// Two logical times: when its guards and the head of its body were last seen intact, and when
    /// all of it was. They limit which kernels can be blamed for damage.
    pub(super) intact: [u64; 2],
    pub(super) shadow: Option<Box<Shadow>>,
}

impl Block {
    pub(super) fn new(id: u64, sort: Sort, pool: Pool, body: Span, made: Act) -> Self {
        Self {
            id,
            sort,
            pool,
            body,
            host: None,
            variable: None,
            made,
            freed: None,
            guarded: None,
            painted: false,
            quarantined: false,
            fill: Fill::Gone,
            is_tainted: false,
            intact: [id; 2],
            shadow: None,
        }
    }

    pub(super) fn origin(&self) -> Origin {
        (self.made.site, self.variable.as_ref().map_or(0, |it| Arc::as_ptr(it).addr()))
    }

    pub(super) fn guards(&self) -> [Span; 2] {
        let (whole, body) = (self.whole(), self.body);
        [between(whole.start(), body.start()), between(body.end(), whole.end())]
    }

    /// What names it in a clause.
    pub(super) fn item(&self) -> &str {
        self.variable.as_ref().map_or("VARIABLE", |it| it.whole.as_ref().unwrap_or(&it.name))
    }

    /// How to mend a read of its unwritten bytes.
    pub(super) fn upload(&self) -> String {
        let item = self.item();
        match self.sort {
            Sort::Allocation => {
                "copy the host's values to it first, as the `to`, `tofrom` and `copy` clauses do"
                    .to_owned()
            }
            _ => format!(
                "where it is first mapped, use `map(to: {item})`, or `map(tofrom: {item})` if it holds results too"
            ),
        }
    }

    /// How to mend an access outside it.
    pub(super) fn widen(&self) -> String {
        match self.sort {
            Sort::Allocation => {
                "allocate all that the kernel uses, or mend the kernel's index".to_owned()
            }
            _ => format!(
                "make the section in `map({})` cover all that the kernel uses, or mend the kernel's index",
                self.item()
            ),
        }
    }

    pub(super) fn key(&self) -> BlockKey {
        (self.body.start(), self.id)
    }

    /// Its bytes with their guards.
    pub(super) fn whole(&self) -> Span {
        self.guarded.map_or(self.body, |guarded| guarded.whole)
    }

    pub(super) fn is_live(&self) -> bool {
        self.freed.is_none() && !self.quarantined
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.variable.as_ref().map(|variable| &*variable.name)
    }

    /// Adds to a finding where it was made, and where it was freed.
    pub(super) fn history(&self, finding: Finding) -> Finding {
        let (made, freed) = match self.sort {
            Sort::Allocation => ("allocated", "freed"),
            Sort::Mapping => ("mapped", "unmapped"),
            Sort::Global => return finding.about(self.name()),
        };
        let finding = finding.about(self.name()).act(made, &self.made);
        self.freed.iter().fold(finding, |finding, act| finding.act(freed, act))
    }

    /// Where `range` lies in it, as in "bytes 400 to 403".
    pub(super) fn offsets(&self, range: Span) -> String {
        let offset = |address: u64| address.wrapping_sub(self.body.start()).cast_signed();
        match range.len() {
            1 => format!("byte {}", offset(range.start())),
            _ => format!("bytes {} to {}", offset(range.start()), offset(range.end() - 1)),
        }
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = counted(self.body.len(), "byte");
        match (self.name(), self.sort) {
            (Some(name), _) => write!(f, "{name} ({size})"),
            (None, Sort::Mapping | Sort::Global) => write!(f, "a mapping of {size}"),
            (None, Sort::Allocation) => {
                write!(f, "a {} allocation of {size}", self.pool.kind().name())
            }
        }
    }
}

#[derive(Default)]
pub(super) struct AllocationLog {
    /// Live and quarantined, by the start of their bodies.
    pub(super) blocks: BTreeMap<u64, Block>,
    /// The `declare target` variables, in the same way.
    pub(super) globals: BTreeMap<u64, Block>,
    /// Oldest first.
    retired: VecDeque<Block>,
}

impl AllocationLog {
    pub(super) fn add(&mut self, block: Block) {
        // With no quarantine, one thread can report that it has reused an address before another
        // reports that it freed it.
        self.retire(block.body.start());
        self.blocks.insert(block.body.start(), block);
    }

    /// Notes who freed the block that starts at `address`.
    pub(super) fn free(&mut self, address: u64, act: Act) {
        let overtaken = |block: &&mut Block| block.body.start() == address && block.freed.is_none();
        if let Some(block) = self.retired.iter_mut().rev().take(16).find(overtaken) {
            block.freed = Some(act);
        } else if let Some(block) = self.blocks.get_mut(&address) {
            block.freed = Some(act);
            if block.guarded.is_none() {
                self.retire(address);
            }
        }
    }

    /// Moves the block that starts at `address` to the retired blocks, which are kept only for
    /// reports.
    pub(super) fn retire(&mut self, address: u64) {
        let Some(block) = self.blocks.remove(&address) else { return };
        if self.retired.len() == MOST_RETIRED {
            self.retired.pop_front();
        }
        self.retired.push_back(Block { shadow: None, quarantined: true, ..block });
    }

    /// The blocks on either side of `address`.
    fn beside(&self, address: u64) -> impl Iterator<Item = &Block> {
        let below = self.blocks.range(..=address).next_back();
        below.into_iter().chain(self.blocks.range(address..).next()).map(|(_, block)| block)
    }

    /// The live or quarantined block that has `address` in its body or its guards.
    pub(super) fn around(&self, address: u64) -> Option<&Block> {
        // Most addresses that are asked for are the start of a body.
        let inside = || self.beside(address).find(|block| block.whole().holds(address));
        self.blocks.get(&address).or_else(inside)
    }

    /// As [`Self::around`], or else the `declare target` variable at `address`.
    pub(super) fn holder(&self, address: u64) -> Option<&Block> {
        let global = || self.globals.range(..=address).next_back().map(|(_, block)| block);
        self.around(address).or_else(|| global().filter(|it| it.body.holds(address)))
    }

    pub(super) fn holder_mut(&mut self, address: u64) -> Option<&mut Block> {
        let start = self.holder(address)?.body.start();
        self.blocks.get_mut(&start).or_else(|| self.globals.get_mut(&start))
    }

    /// The last block to be made of those that `is_wanted`, retired ones too.
    pub(super) fn newest(&self, is_wanted: impl Fn(&Block) -> bool) -> Option<&Block> {
        let all = self.blocks.values().chain(self.globals.values()).chain(&self.retired);
        all.filter(|it| is_wanted(it)).max_by_key(|it| it.id)
    }

    pub(super) fn set_fill(&mut self, key: BlockKey, fill: Fill) {
        let live = self.blocks.get_mut(&key.0).into_iter();
        let block = live.chain(self.retired.iter_mut().rev()).find(|it| it.key() == key);
        block.into_iter().for_each(|block| block.fill = fill);
    }

    /// As [`Self::around`], or else the most recently retired block that had `address` in its body.
    pub(super) fn ever_around(&self, address: u64) -> Option<&Block> {
        self.around(address)
            .or_else(|| self.retired.iter().rfind(|block| block.body.holds(address)))
    }

    /// As [`Self::ever_around`], or else the nearest block, if it is within its own length or
    /// [`NEAR`].
    pub(super) fn near(&self, address: u64) -> Option<&Block> {
        let distance = |block: &&Block| {
            address.abs_diff(block.body.start()).min(address.abs_diff(block.body.end()))
        };
        let nearest = self.beside(address).min_by_key(distance);
        self.ever_around(address)
            .or(nearest.filter(|block| distance(block) <= block.body.len().max(NEAR)))
    }

    /// From the first block to the last.
    pub(super) fn addresses(&self) -> Range<u64> {
        match [self.blocks.first_key_value(), self.blocks.last_key_value()] {
            [Some((_, first)), Some((_, last))] => first.whole().start()..last.whole().end(),
            _ => 0..0,
        }
    }

    /// The parts of the address space that the blocks lie in, in order. These can be so far apart
    /// that most pairs of integers, read as an address, lie between the first and the last.
    pub(super) fn areas(&self) -> Vec<Range<u64>> {
        let mut areas = Vec::<Range<u64>>::new();
        for whole in self.blocks.values().map(Block::whole) {
            match areas.last_mut().filter(|last| whole.start() <= last.end + NEAR) {
                Some(last) => last.end = whole.end(),
                None => areas.push(whole.start()..whole.end()),
            }
        }
        areas
    }

    /// The last mapping that held this host address and has been unmapped.
    pub(super) fn last_mapping_of(&self, host: u64) -> Option<&Block> {
        self.newest(|block| {
            block.freed.is_some() && block.host.is_some_and(|span| span.holds(host))
        })
    }

    /// A warning for each source line that made blocks which are live at `end`, the largest first.
    pub(super) fn leaks(&self, end: &str) -> Vec<Finding> {
        let mut lines = rustc_hash::FxHashMap::<_, Vec<&Block>>::default();
        for block in self.blocks.values().filter(|it| it.is_live()) {
            // One line can have several sites, as when the compiler unrolls a loop.
            lines.entry(block.made.site.to_string()).or_default().push(block);
        }
        let bytes = |blocks: &[&Block]| blocks.iter().map(|it| it.body.len()).sum::<u64>();
        let mut lines: Vec<_> = lines.into_values().collect();
        for blocks in &mut lines {
            blocks.sort_by_key(|block| (Reverse(block.body.len()), block.id));
        }
        lines.sort_by_key(|blocks| (Reverse(bytes(blocks)), blocks[0].id));
        lines.iter().map(|blocks| leak(blocks, bytes(blocks), end)).collect()
    }
}

/// The warning for the blocks that one line made, which are listed largest first.
fn leak(blocks: &[&Block], bytes: u64, end: &str) -> Finding {
    let (block, count) = (blocks[0], blocks.len());
    let variables = blocks.iter().filter_map(|block| block.variable.as_deref());
    let (mut names, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
    names.extend(variables.map(|it| &**it.whole.as_ref().unwrap_or(&it.name)));
    names.retain(|name| seen.insert(*name));
    let list = names.join(", ");

    let state = if block.sort == Sort::Mapping { "still mapped" } else { "not freed" };
    let mut leak = Finding::warning("leak", format_args!("leak: {block} is {state} at {end}"));
    if count > 1 {
        let which = if names.len() > 1 { format!(": {list}") } else { String::new() };
        leak = leak.note(format_args!("it is one of {count}, with {bytes} bytes in all{which}"));
    }
    leak = block.history(leak);
    if let Some(site) = block.host.and_then(|host| super::host::freed_at(host.start())) {
        leak = leak.at("its host memory was freed", site);
    }
    match names.is_empty() {
        true => leak,
        false => leak.mend(format_args!("`target exit data map(delete: {list})`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_space_between_distant_blocks_is_in_no_area() {
        let (low, high) = (0x3_0200_0000, 0x7f00_0000_0000);
        let mut log = AllocationLog::default();
        for (id, start) in (0..).zip([low, low + 4096, high]) {
            let body = between(start, start + 512);
            log.add(Block::new(id, Sort::Mapping, Pool::Device, body, Act::now(false)));
        }
        assert_eq!(log.areas(), [low..low + 4608, high..high + 512]);
    }
}
