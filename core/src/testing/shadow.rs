//! The invariant checker: plain lists of blocks and allocations, with which a heap must agree.

use crate::driver::MemoryKind;
use crate::heap::{Allocation, Found, Heap, Request};
use crate::lists::Storage;
use crate::ranges::Span;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
struct Block {
    span: Span,
    kind: MemoryKind,
    /// How many live and retired allocations it holds.
    tenants: usize,
}

#[derive(Clone, Copy, Debug)]
struct Tenant {
    found: Found,
    is_retired: bool,
}

/// A naive record of one heap's memory. Tell it what happens, and it panics as soon as one of these
/// invariants is broken:
///
/// - Blocks are disjoint, and go back to the driver only when they are empty.
/// - An allocation is aligned, lies inside one block of its kind, and overlaps no other, whether
///   that one is live or retired.
/// - A search finds each live allocation by any of its bytes, and nothing else.
/// - The heap reserves only the blocks that hold allocations, and empty ones up to its caps.
#[derive(Clone, Debug, Default)]
pub struct Shadow {
    blocks: BTreeMap<u64, Block>,
    tenants: BTreeMap<u64, Tenant>,
}

impl Shadow {
    /// The heap has got a block from the driver.
    pub fn add_block(&mut self, kind: MemoryKind, span: Span) {
        if let Some((_, other)) = self.blocks.range(..span.end()).next_back() {
            let other = other.span;
            assert!(other.end() <= span.start(), "the blocks of {span} and {other} overlap");
        }
        self.blocks.insert(span.start(), Block { span, kind, tenants: 0 });
    }

    /// The heap has given back the block that starts at `address`. Returns the block.
    pub fn remove_block(&mut self, kind: MemoryKind, address: u64) -> Span {
        let block = self.blocks.remove(&address).expect("gave back a block that it does not have");
        assert_eq!(block.kind, kind, "gave back a block as another kind of memory");
        assert_eq!(block.tenants, 0, "gave back the block of {}, which is in use", block.span);
        block.span
    }

    /// The block that holds `address`, and how many live and retired allocations are in it.
    pub fn block_at(&self, address: u64) -> Option<(Span, usize)> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        (address < block.span.end()).then_some((block.span, block.tenants))
    }

    fn block_mut(&mut self, address: u64) -> &mut Block {
        self.blocks.range_mut(..=address).next_back().expect("an address in no block").1
    }

    /// The heap has served a request.
    pub fn allocate(&mut self, request: &Request, allocation: Allocation) {
        let span = Span::new(allocation.address(), request.size).expect("an allocation wraps");
        assert_eq!(span.start() % request.align, 0, "{span} are not aligned for {request:?}");
        let block = self.block_mut(span.start());
        assert!(span.end() <= block.span.end(), "{span} leave the block of {}", block.span);
        assert_eq!(block.kind, request.pool.kind(), "{span} are in another kind of memory");
        block.tenants += 1;
        if let Some((_, other)) = self.tenants.range(..span.end()).next_back() {
            let (other, state) =
                (other.found.span, if other.is_retired { "retired" } else { "live" });
            assert!(other.end() <= span.start(), "{span} overlap the {state} {other}");
        }
        let found = Found { allocation, span, pool: request.pool, owner: request.owner };
        self.tenants.insert(span.start(), Tenant { found, is_retired: false });
    }

    /// The allocation at `address` has been freed, but work on the device may still use it.
    pub fn retire(&mut self, address: u64) {
        self.tenants.get_mut(&address).expect("not an allocation").is_retired = true;
    }

    /// The memory of the live or retired allocation at `address` may be reused.
    pub fn free(&mut self, address: u64) {
        self.tenants.remove(&address).expect("not an allocation");
        self.block_mut(address).tenants -= 1;
    }

    /// Checks the heap's answers about one address.
    pub fn check_address<S: Storage>(&self, heap: &Heap<S>, address: u64) {
        let around = self.tenants.range(..=address).next_back().map(|(_, it)| it);
        let around = around.filter(|it| !it.is_retired && address < it.found.span.end());
        assert_eq!(heap.find(address), around.map(|it| it.found), "at {address:#x}");
        let above = || self.tenants.range(address..).map(|(_, it)| it).find(|it| !it.is_retired);
        let first = around.or_else(above).map(|it| it.found);
        assert_eq!(heap.find_from(address), first, "from {address:#x}");
        assert_eq!(heap.manages(address), self.block_at(address).is_some(), "at {address:#x}");
    }

    /// Checks the whole heap. Its surplus blocks must have been given back.
    pub fn check<S: Storage>(&self, heap: &Heap<S>) {
        let mut from = 0;
        for Tenant { found, .. } in self.tenants.values().filter(|it| !it.is_retired) {
            assert_eq!(heap.find_from(from), Some(*found), "from {from:#x}");
            assert_eq!(heap.find(found.span.end() - 1), Some(*found), "by its last byte");
            from = found.span.end();
        }
        assert_eq!(heap.find_from(from), None, "an allocation that nobody has");

        for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared] {
            let (mut reserved, mut cached, mut deferred) = (0, 0, 0);
            for pool in Heap::<S>::pools().filter(|pool| pool.kind() == kind) {
                let (stats, cap) = (heap.stats(pool), heap.settings(pool).cache_cap);
                assert!(stats.cached <= cap, "{pool:?} caches {}, above {cap}", stats.cached);
                (reserved, cached) = (reserved + stats.reserved, cached + stats.cached);
                deferred += stats.deferred;
            }
            let blocks = self.blocks.values().filter(|block| block.kind == kind);
            let len = |block: &Block| block.span.len();
            let empty: u64 = blocks.clone().filter(|block| block.tenants == 0).map(len).sum();
            assert_eq!(reserved, blocks.map(len).sum(), "reserved bytes of {kind:?}");
            // The heap may hold on to a deferred free for longer than it must.
            assert!(
                cached == empty || cached < empty && deferred != 0,
                "{empty} bytes of {kind:?} are in empty blocks, but {cached} count as cached"
            );
        }
    }
}
