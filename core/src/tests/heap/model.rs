//! A heap over a pretend driver, with every answer and every statistic checked.

use crate::heap::{Allocation, Heap, Pool, PoolSettings, PoolStats, Refusal, Request};
use crate::lists::Storage;
use crate::ranges::Span;
use crate::testing::Shadow;
use std::boxed::Box;
use std::collections::BTreeMap;

/// What a block was made for. Each later allocation in it must be like that.
#[derive(Clone, Copy)]
struct Purpose {
    pool: Pool,
    is_exclusive: bool,
    is_large: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Tenant {
    pub allocation: Allocation,
    pub request: Request,
    /// Its size after rounding.
    taken: u64,
    is_retired: bool,
}

pub struct Checked<S: Storage> {
    pub heap: Box<Heap<S>>,
    pub shadow: Shadow,
    pub tenants: BTreeMap<u64, Tenant>,
    purposes: BTreeMap<u64, Purpose>,
    /// What each pool's statistics must say. Every allocation is counted under `pooled`.
    expected: [PoolStats; 8],
    /// Whether each pool has refused a block for its alignment.
    was_misaligned: [bool; 8],
    pub next_block: u64,
    /// For each address, the handle of the last allocation there that has ended.
    stale: BTreeMap<u64, Allocation>,
}

/// Whether a request belongs in a large block. It is `None` near the boundary, where rounding and
/// slabs decide.
fn is_large(request: &Request, settings: &PoolSettings) -> Option<bool> {
    let (half, size) = (settings.block_capacity / 2, request.size.max(request.align));
    let is_small = size.next_multiple_of(settings.isolation.max(256)) <= half;
    (is_small || size > half.max(4096)).then_some(!is_small)
}

impl<S: Storage> Checked<S> {
    pub fn new() -> Self {
        let (heap, shadow, tenants, purposes, expected, was_misaligned, stale) = Default::default();
        Self {
            heap,
            shadow,
            tenants,
            purposes,
            expected,
            was_misaligned,
            next_block: 1 << 32,
            stale,
        }
    }

    pub fn configure(&mut self, pool: Pool, change: impl FnOnce(&mut PoolSettings)) {
        let mut settings = self.heap.settings(pool);
        change(&mut settings);
        self.heap.configure(pool, settings);
        self.settle(pool);
    }

    /// Blocks touch their neighbours, and have no more alignment than they must.
    fn grow(&mut self, request: &Request, exact: bool) -> Result<Allocation, Refusal> {
        let (pool, settings) = (request.pool, self.heap.settings(request.pool));
        let spec = self.heap.block_for(request, exact)?;
        self.release_surplus();
        let address = self.next_block.next_multiple_of(settings.block_alignment);
        let allocation = match self.heap.allocate_in(spec, address, request) {
            // It hoped for a block that starts at a page, and must not hope again.
            Err(Refusal::NeedBlock) => {
                assert!(!core::mem::replace(&mut self.was_misaligned[pool as usize], true));
                return self.grow(request, exact);
            }
            other => other?,
        };
        let is_exclusive = exact || request.own_block || request.size > settings.largest_pooled;
        let padding = request.align.max(settings.isolation) - 1;
        assert!(!is_exclusive || spec.size() <= request.size + 2 * padding, "too large a block");
        self.next_block = address + spec.size();
        self.shadow.add_block(pool.kind(), Span::between(address, self.next_block));
        // Compact storage mixes all sizes.
        let is_large = is_large(request, &settings).filter(|_| !S::IS_COMPACT);
        self.purposes.insert(address, Purpose { pool, is_exclusive, is_large });
        let stats = &mut self.expected[pool as usize];
        (stats.reserved, stats.cached) = (stats.reserved + spec.size(), stats.cached + spec.size());
        stats.peak_reserved = stats.peak_reserved.max(stats.reserved);
        stats.misses += 1;
        Ok(allocation)
    }

    pub fn allocate(&mut self, request: Request) -> Result<u64, Refusal> {
        self.allocate_as(request, false)
    }

    /// With `exact`, a new block is the smallest that will do, as when memory is short.
    pub fn allocate_as(&mut self, request: Request, exact: bool) -> Result<u64, Refusal> {
        let settings = self.heap.settings(request.pool);
        let served = match self.heap.allocate(&request) {
            Err(Refusal::NeedBlock) => self.grow(&request, exact),
            other => other.inspect(|_| {
                assert!(!request.own_block && request.size <= settings.largest_pooled, "pooled");
            }),
        };
        let allocation = served.inspect_err(|_| self.check_stats(request.pool))?;
        let taken = self.note_live(request, allocation);

        let (start, end) = (allocation.address(), allocation.address() + request.size);
        let (block, tenants) = self.shadow.block_at(start).unwrap();
        let purpose = self.purposes[&block.start()];
        assert!(!purpose.is_exclusive || tenants == 1, "shares a block that is not for sharing");
        if let (Some(block), Some(request)) = (purpose.is_large, is_large(&request, &settings)) {
            assert_eq!(block, request, "small and large allocations are mixed");
        }
        let alone = end.next_multiple_of(settings.isolation);
        assert!(start % settings.isolation == 0 && alone <= block.end(), "not isolated");
        assert!(self.tenants.range(end..alone).next().is_none(), "not isolated");
        let rounded = request.size.next_multiple_of(request.align.max(settings.isolation));
        let most = rounded + if rounded <= 4096 { rounded / 4 } else { 0 } + 256;
        assert!(request.size <= taken && (taken <= most || taken <= block.len() && tenants == 1));
        Ok(start)
    }

    /// The heap has made a new allocation. Returns the bytes that it takes.
    fn note_live(&mut self, request: Request, allocation: Allocation) -> u64 {
        self.shadow.allocate(&request, allocation);
        if let Some(stale) = self.stale.remove(&allocation.address()) {
            for free in [Heap::free, Heap::retire, Heap::reclaim] {
                assert_eq!(free(&mut self.heap, stale), Err(Refusal::NotAllocated), "stale handle");
            }
        }
        let (block, tenants) = self.shadow.block_at(allocation.address()).unwrap();
        assert_eq!(self.purposes[&block.start()].pool, request.pool, "in another pool's block");
        let taken = self.heap.footprint(allocation).expect("a live allocation");
        let stats = &mut self.expected[request.pool as usize];
        stats.cached -= if tenants == 1 { block.len() } else { 0 };
        (stats.requested, stats.in_use) = (stats.requested + request.size, stats.in_use + taken);
        (stats.peak, stats.pooled) = (stats.peak.max(stats.in_use), stats.pooled + 1);
        let tenant = Tenant { allocation, request, taken, is_retired: false };
        self.tenants.insert(allocation.address(), tenant);
        self.check_stats(request.pool);
        taken
    }

    /// The heap has made a retired allocation live again, for `request`.
    pub fn note_revived(&mut self, request: Request, allocation: Allocation) {
        self.note_reclaimed(allocation.address());
        self.note_live(request, allocation);
    }

    pub fn retire(&mut self, address: u64) {
        assert_eq!(self.heap.retire(self.tenants[&address].allocation), Ok(()));
        self.note_retired(address);
    }

    /// The heap has retired this allocation.
    pub fn note_retired(&mut self, address: u64) {
        let tenant = self.tenants.get_mut(&address).unwrap();
        for again in [Heap::retire, Heap::free] {
            assert_eq!(again(&mut self.heap, tenant.allocation), Err(Refusal::NotAllocated));
        }
        tenant.is_retired = true;
        let Tenant { request, taken, .. } = *tenant;
        let stats = &mut self.expected[request.pool as usize];
        (stats.requested, stats.in_use) = (stats.requested - request.size, stats.in_use - taken);
        stats.deferred += taken;
        self.shadow.retire(address);
        self.check_stats(request.pool);
    }

    /// The heap has got back the memory of this retired allocation. Call `settle` afterwards.
    pub fn note_reclaimed(&mut self, address: u64) {
        let Tenant { allocation, request, taken, .. } = self.tenants.remove(&address).unwrap();
        self.stale.insert(address, allocation);
        self.shadow.free(address);
        let (block, tenants) = self.shadow.block_at(address).unwrap();
        let stats = &mut self.expected[request.pool as usize];
        stats.deferred -= taken;
        stats.cached += if tenants == 0 { block.len() } else { 0 };
    }

    /// Frees it, or reclaims it if it is retired.
    pub fn free(&mut self, address: u64) {
        let Tenant { allocation, request, taken, is_retired } = self.tenants[&address];
        let [right, wrong] =
            if is_retired { [Heap::reclaim, Heap::free] } else { [Heap::free, Heap::reclaim] };
        assert_eq!(wrong(&mut self.heap, allocation), Err(Refusal::NotAllocated));
        assert_eq!(right(&mut self.heap, allocation), Ok(()));
        for again in [right, wrong, Heap::retire] {
            assert_eq!(again(&mut self.heap, allocation), Err(Refusal::NotAllocated));
        }
        if !is_retired {
            let stats = &mut self.expected[request.pool as usize];
            stats.requested -= request.size;
            (stats.in_use, stats.deferred) = (stats.in_use - taken, stats.deferred + taken);
        }
        self.note_reclaimed(address);
        self.settle(request.pool);
        let kept = self.shadow.block_at(address).map(|(block, _)| self.purposes[&block.start()]);
        assert!(!kept.is_some_and(|it| it.is_exclusive), "kept a block of one allocation");
    }

    /// The heap has given up this block.
    pub fn give_back(&mut self, (pool, span): (Pool, Span)) {
        assert_eq!(self.shadow.remove_block(pool.kind(), span.start()), span);
        assert_eq!(self.purposes.remove(&span.start()).unwrap().pool, pool);
        let stats = &mut self.expected[pool as usize];
        (stats.reserved, stats.cached) = (stats.reserved - span.len(), stats.cached - span.len());
    }

    fn release_surplus(&mut self) {
        if self.heap.may_have_surplus() {
            while let Some(block) = self.heap.take_surplus() {
                self.give_back(block);
            }
        }
        assert!(!self.heap.may_have_surplus());
    }

    /// Gives back the surplus blocks, after which the pool must be within its limit.
    pub fn settle(&mut self, pool: Pool) {
        self.release_surplus();
        let (cached, limit) = (self.expected[pool as usize].cached, self.heap.cache_limit(pool));
        assert!(cached <= limit && limit <= self.heap.settings(pool).cache_cap, "caches too much");
        self.check_stats(pool);
    }

    pub fn trim(&mut self, pool: Pool) {
        while let Some(block) = self.heap.take_cached(pool) {
            self.give_back(block);
        }
        assert_eq!(self.expected[pool as usize].cached, 0);
        self.settle(pool);
    }

    fn check_stats(&self, pool: Pool) {
        let mut stats = self.heap.stats(pool);
        (stats.pooled, stats.direct) = (stats.pooled + stats.direct, 0);
        assert_eq!(stats, self.expected[pool as usize]);
        let (held, limit) = (self.heap.held_by_retired(pool), self.heap.cache_limit(pool));
        assert!(stats.deferred <= held && held <= stats.reserved - stats.cached);
        assert_eq!(held == 0, stats.deferred == 0);
        let room = limit.saturating_add(limit / 16).saturating_sub(stats.cached + held);
        assert_eq!(self.heap.cache_room(pool), room);
    }

    /// Empties the heap without freeing anything first, as a shutdown does.
    pub fn tear_down(&mut self) {
        core::mem::take(&mut self.tenants).into_keys().for_each(|at| self.shadow.free(at));
        while let Some((pool, span)) = self.heap.take_any() {
            assert_eq!(self.shadow.remove_block(pool.kind(), span.start()), span);
            assert_eq!(self.purposes.remove(&span.start()).unwrap().pool, pool);
        }
        self.expected = Default::default();
        self.check_empty();
    }

    /// No block and no record may be left.
    pub fn check_empty(&mut self) {
        Heap::<S>::pools().for_each(|pool| self.trim(pool));
        assert_eq!((self.purposes.len(), self.heap.counts()), (0, (0, 0, 0)));
    }
}

/// Allocates from a bare heap. Its blocks are far apart, and start at the same addresses each time.
pub fn allocate<S: Storage>(heap: &mut Heap<S>, request: Request) -> Allocation {
    heap.allocate(&request).unwrap_or_else(|_| {
        let address = (1..).map(|n| n << 40).find(|&it| !heap.manages(it)).unwrap();
        let spec = heap.block_for(&request, false).unwrap();
        heap.allocate_in(spec, address, &request).unwrap()
    })
}
