//! The heap beside lists of its blocks and allocations.

use crate::seeds::{for_seeds, pick};
use fastrand::Rng;
use outboard_core::Span;
use outboard_core::heap::{Allocation, Heap, Owner, Pool, PoolSettings, Refusal, Request};
use outboard_core::storage::{Fixed, Growable, Storage};
use std::collections::BTreeMap;

struct Block {
    len: u64,
    pool: Pool,
    tenants: u32,
    /// Made for a request that may not share it.
    exclusive: bool,
}

#[derive(Clone, Copy)]
struct Tenant {
    allocation: Allocation,
    request: Request,
    taken: u64,
    retired: bool,
}

/// What a pool's statistics must say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    requested: u64,
    in_use: u64,
    peak: u64,
    reserved: u64,
    peak_reserved: u64,
    cached: u64,
    allocations: u64,
    misses: u64,
}

/// A heap over a pretend driver, which checks every answer.
pub struct Shadowed<S: Storage> {
    pub heap: Box<Heap<S>>,
    blocks: BTreeMap<u64, Block>,
    tenants: BTreeMap<u64, Tenant>,
    tallies: [Tally; 5],
    /// For each pool, the bytes that are retired, and whether it has refused a block's alignment.
    retired: [u64; 5],
    misaligned: [bool; 5],
    next_block: u64,
}

impl<S: Storage> Shadowed<S> {
    pub fn new() -> Self {
        let (blocks, tenants, tallies, retired, misaligned) = Default::default();
        Self {
            heap: Box::default(),
            blocks,
            tenants,
            tallies,
            retired,
            misaligned,
            next_block: 1 << 32,
        }
    }

    pub fn configure(&mut self, pool: Pool, change: impl FnOnce(&mut PoolSettings)) {
        let mut settings = self.heap.settings(pool);
        change(&mut settings);
        self.heap.configure(pool, settings);
        self.release_surplus();
    }

    /// Blocks touch their neighbours, and have no more alignment than they must.
    fn grow(&mut self, request: &Request, exact: bool) -> Result<Allocation, Refusal> {
        let settings = self.heap.settings(request.pool);
        let spec = self.heap.block_for(request, exact)?;
        self.release_surplus();
        let address = self.next_block.next_multiple_of(settings.block_alignment);
        let allocation = match self.heap.allocate_in(spec, address, request) {
            // It hoped for a block that starts at a page, and must not hope again.
            Err(Refusal::NeedBlock) => {
                assert!(!std::mem::replace(&mut self.misaligned[request.pool as usize], true));
                return self.grow(request, exact);
            }
            other => other?,
        };
        let exclusive = exact || request.own_block || request.size > settings.largest_pooled;
        let padding = request.align.max(settings.isolation) - 1;
        assert!(!exclusive || spec.size() <= request.size + 2 * padding + 255);
        self.next_block = address + spec.size();
        let block = Block { len: spec.size(), pool: request.pool, tenants: 0, exclusive };
        self.blocks.insert(address, block);
        let tally = &mut self.tallies[request.pool as usize];
        (tally.reserved, tally.cached) = (tally.reserved + spec.size(), tally.cached + spec.size());
        (tally.peak_reserved, tally.misses) =
            (tally.peak_reserved.max(tally.reserved), tally.misses + 1);
        Ok(allocation)
    }

    pub fn allocate(&mut self, request: Request) -> Result<u64, Refusal> {
        self.allocate_as(request, false)
    }

    fn allocate_as(&mut self, request: Request, exact: bool) -> Result<u64, Refusal> {
        let settings = self.heap.settings(request.pool);
        let allocation = match self.heap.allocate(&request) {
            Err(Refusal::NeedBlock) => self.grow(&request, exact)?,
            other => {
                assert!(
                    other.is_err() || !request.own_block && request.size <= settings.largest_pooled
                );
                other?
            }
        };
        let (start, end) = (allocation.address(), allocation.address() + request.size);
        assert_eq!(start % request.align.max(settings.isolation), 0, "{request:?}");
        let (at, block) = self.blocks.range_mut(..=start).next_back().unwrap();
        assert!(end <= at + block.len && block.pool == request.pool, "leaves its block");
        assert!(!block.exclusive || block.tenants == 0, "shares a block that is not for sharing");
        let tally = &mut self.tallies[request.pool as usize];
        tally.cached -= if block.tenants == 0 { block.len } else { 0 };
        block.tenants += 1;
        let alone = end.next_multiple_of(settings.isolation);
        assert!(alone <= at + block.len);
        if let Some((other, tenant)) = self.tenants.range(..alone).next_back() {
            assert!(other + tenant.request.size <= start, "overlaps another allocation");
        }
        let taken = self.heap.stats(request.pool).in_use - tally.in_use;
        let rounded = request.size.next_multiple_of(request.align.max(settings.isolation));
        let most = rounded + if rounded <= 4096 { rounded / 4 } else { 0 } + 256;
        assert!(
            request.size <= taken && (taken <= most || taken <= block.len && block.tenants == 1)
        );
        (tally.requested, tally.in_use) = (tally.requested + request.size, tally.in_use + taken);
        (tally.peak, tally.allocations) = (tally.peak.max(tally.in_use), tally.allocations + 1);
        self.tenants.insert(start, Tenant { allocation, request, taken, retired: false });
        self.check_stats(request.pool);
        Ok(start)
    }

    fn retire(&mut self, address: u64) {
        let tenant = self.tenants.get_mut(&address).unwrap();
        let expected = if tenant.retired { Err(Refusal::NotAllocated) } else { Ok(()) };
        assert_eq!(self.heap.retire(tenant.allocation), expected);
        let pool = tenant.request.pool;
        if !std::mem::replace(&mut tenant.retired, true) {
            self.retired[pool as usize] += tenant.taken;
            self.tallies[pool as usize].requested -= tenant.request.size;
            self.tallies[pool as usize].in_use -= tenant.taken;
        }
        self.check_stats(pool);
    }

    /// Frees it, or reclaims it if it is retired.
    pub fn free(&mut self, address: u64) {
        let Tenant { allocation, request, taken, retired } = self.tenants.remove(&address).unwrap();
        let [right, wrong] = match retired {
            true => [Heap::reclaim, Heap::free],
            false => [Heap::free, Heap::reclaim],
        };
        assert_eq!(wrong(&mut self.heap, allocation), Err(Refusal::NotAllocated));
        assert_eq!(right(&mut self.heap, allocation), Ok(()));
        for again in [right, wrong, Heap::retire] {
            assert_eq!(again(&mut self.heap, allocation), Err(Refusal::NotAllocated));
        }
        self.retired[request.pool as usize] -= if retired { taken } else { 0 };
        let (&at, block) = self.blocks.range_mut(..=address).next_back().unwrap();
        block.tenants -= 1;
        let exclusive = block.exclusive;
        let tally = &mut self.tallies[request.pool as usize];
        tally.cached += if block.tenants == 0 { block.len } else { 0 };
        if !retired {
            (tally.requested, tally.in_use) =
                (tally.requested - request.size, tally.in_use - taken);
        }
        self.release_surplus();
        assert!(!exclusive || !self.blocks.contains_key(&at), "kept a block of one allocation");
        assert!(
            self.tallies[request.pool as usize].cached
                <= self.heap.settings(request.pool).cache_cap
        );
        self.check_stats(request.pool);
    }

    fn give_back(&mut self, (pool, span): (Pool, Span)) {
        let block = self.blocks.remove(&span.start()).expect("a live block");
        assert_eq!((block.pool, block.len, block.tenants), (pool, span.len(), 0));
        let tally = &mut self.tallies[pool as usize];
        (tally.reserved, tally.cached) = (tally.reserved - block.len, tally.cached - block.len);
    }

    fn release_surplus(&mut self) {
        if self.heap.may_have_surplus() {
            while let Some(block) = self.heap.take_surplus() {
                self.give_back(block);
            }
        }
        assert!(!self.heap.may_have_surplus());
    }

    pub fn trim(&mut self, pool: Pool) {
        while let Some(block) = self.heap.take_cached(pool) {
            self.give_back(block);
        }
        assert_eq!(self.tallies[pool as usize].cached, 0);
        self.check_stats(pool);
    }

    fn check_stats(&self, pool: Pool) {
        let stats = self.heap.stats(pool);
        let actual = Tally {
            requested: stats.requested,
            in_use: stats.in_use,
            peak: stats.peak,
            reserved: stats.reserved,
            peak_reserved: stats.peak_reserved,
            cached: stats.cached,
            allocations: stats.pooled + stats.direct,
            misses: stats.misses,
        };
        assert_eq!(actual, self.tallies[pool as usize]);
        let cap = self.heap.settings(pool).cache_cap;
        let (held, retired) = (self.heap.held_by_retired(pool), self.retired[pool as usize]);
        assert_eq!(stats.deferred, retired);
        assert!(
            retired <= held
                && (held == 0) == (retired == 0)
                && held <= actual.reserved - actual.cached
        );
        let unused = actual.cached + held;
        assert_eq!(self.heap.cache_room(pool), cap.saturating_add(cap / 16).saturating_sub(unused));
    }

    fn look_up(&self, address: u64) {
        let around = self.tenants.range(..=address).next_back();
        let expected = around.filter(|(at, t)| address < *at + t.request.size && !t.retired);
        assert_eq!(
            self.heap.find(address).map(|it| (it.allocation, it.span.len(), it.pool, it.owner)),
            expected.map(|(_, t)| (t.allocation, t.request.size, t.request.pool, t.request.owner)),
        );
        let above = self.tenants.range(address..).find(|(_, t)| !t.retired);
        assert_eq!(
            self.heap.find_from(address).map(|it| it.allocation),
            expected.or(above).map(|(_, t)| t.allocation),
        );
        let block = self.blocks.range(..=address).next_back();
        assert_eq!(self.heap.manages(address), block.is_some_and(|(at, b)| address < at + b.len));
    }

    /// Frees everything one by one, or else tears the heap down with it.
    fn empty(&mut self, gently: bool) {
        if gently {
            self.tenants
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|at| self.free(at));
            Pool::ALL.into_iter().for_each(|pool| self.trim(pool));
        } else {
            while let Some((pool, span)) = self.heap.take_any() {
                let block = self.blocks.remove(&span.start()).expect("a live block");
                assert_eq!((block.pool, block.len), (pool, span.len()));
            }
            (self.tenants, self.tallies, self.retired) = Default::default();
            Pool::ALL.into_iter().for_each(|pool| self.check_stats(pool));
        }
        assert_eq!((self.blocks.len(), self.heap.counts()), (0, (0, 0, 0)));
    }
}

fn random_settings(random: &mut Rng, settings: &mut PoolSettings) {
    settings.largest_pooled = pick(random, &[u64::MAX, u64::MAX, u64::MAX, 100_000, 1000, 0]);
    settings.block_capacity = pick(random, &[0, 5000, 64 << 10, 2 << 20, 2 << 20]);
    settings.cache_cap = pick(random, &[0, 300_000, 8 << 20, 1 << 30, u64::MAX]);
    settings.page_size = pick(random, &[0, 3000, 4096, 2 << 20]);
}

/// Returns how many requests found the storage full.
fn run<S: Storage>(mut random: Rng, steps: u64) -> u64 {
    let mut shadowed = Shadowed::<S>::new();
    if random.bool() {
        // Every cap is above the usual one of so small a device, so the cap is the cache's limit.
        shadowed.heap.share_device(1 << 20, None);
    }
    for pool in Pool::ALL {
        shadowed.configure(pool, |settings| {
            random_settings(&mut random, settings);
            settings.isolation = pick(&mut random, &[1, 1, 1, 1, 64, 4096]);
            settings.block_alignment = pick(&mut random, &[1, 16, 256, 256, 4096]);
        });
    }
    let pools = &Pool::ALL[..pick(&mut random, &[1, 1, 2, 5])];
    let size_bits = pick(&mut random, &[5, 9, 13, 18, 24, 36]);
    let (mut live, mut full, mut freeing) = (Vec::new(), 0, 40);
    for _ in 0..steps {
        let pool = pick(&mut random, pools);
        match random.u16(..1000) {
            0 => shadowed.configure(pool, |settings| random_settings(&mut random, settings)),
            1 => shadowed.trim(pool),
            2 if random.u8(..4) == 0 => {
                shadowed.empty(random.bool());
                live.clear();
            }
            3..6 => freeing = random.u8(20..75),
            6..40 if !live.is_empty() => shadowed.retire(pick(&mut random, &live)),
            _ if !live.is_empty() && random.u8(..100) < freeing => {
                let address = live.swap_remove(random.usize(..live.len()));
                shadowed.look_up(address);
                shadowed.free(address);
                shadowed.look_up(address);
            }
            _ => {
                let most = 1 << random.u32(..=size_bits);
                let size = if random.u8(..4) == 0 { most } else { random.u64(1..=most) };
                let mut request = Request::new(pool, size);
                if random.u8(..4) == 0 {
                    request.align = 1 << random.u32(..=size_bits);
                }
                request.owner = pick(&mut random, &[Owner::User, Owner::Runtime]);
                request.own_block = random.u8(..50) == 0;
                match shadowed.allocate_as(request, random.u8(..20) == 0) {
                    Ok(address) => live.push(address),
                    Err(Refusal::Full) => full += 1,
                    Err(other) => panic!("{request:?}: {other:?}"),
                }
                shadowed.check_stats(pool);
            }
        }
        if !live.is_empty() {
            let address = pick(&mut random, &live);
            let size = shadowed.tenants[&address].request.size;
            let near = random.u64(address - 2 * size.min(1 << 30)..address + 2 * size);
            shadowed.look_up(pick(
                &mut random,
                &[near, address - 1, address + size - 1, address + size],
            ));
        }
    }
    shadowed.empty(true);
    full
}

#[test]
fn in_growable_storage() {
    for_seeds(100, 4000, |random, steps| assert_eq!(run::<Growable>(random, steps), 0));
}

#[test]
fn in_fixed_storage() {
    let mut full = 0;
    for_seeds(100, 2000, |random, steps| {
        full += match random.get_seed() % 2 {
            0 => run::<Fixed<24, 20>>(random, steps),
            _ => run::<Fixed<100, 4>>(random, steps),
        }
    });
    assert!(full > 0, "the storage was never full");
}
