use super::*;
use crate::storage::{Fixed, Growable};
use proptest::prelude::*;
use std::collections::BTreeMap;
use std::vec::Vec;

/// A heap beside a list of what must be live, over a pretend driver that never reuses an address.
struct Shadowed<S: Storage> {
    heap: Heap<S>,
    live: BTreeMap<u64, (Allocation, Request)>,
    blocks: BTreeMap<u64, u64>,
    next_block: u64,
}

impl<S: Storage> Shadowed<S> {
    fn new() -> Self {
        let mut heap = Heap::new();
        let settings = PoolSettings { cache_cap: 8 << 20, ..PoolSettings::DEFAULT };
        Pool::ALL.into_iter().for_each(|pool| heap.configure(pool, settings));
        Self { heap, live: BTreeMap::new(), blocks: BTreeMap::new(), next_block: 256 }
    }

    fn allocate(&mut self, request: Request) -> Result<u64, Refusal> {
        let allocation = match self.heap.allocate(&request) {
            Err(Refusal::NeedBlock) => {
                let spec = self.heap.block_for(&request, false)?;
                let allocation = self.heap.allocate_in(spec, self.next_block, &request)?;
                self.blocks.insert(self.next_block, spec.size());
                self.next_block += spec.size().next_multiple_of(256);
                allocation
            }
            other => other?,
        };
        let (start, end) = (allocation.address(), allocation.address() + request.size);
        assert_eq!(start % request.align, 0);
        let (block, size) = self.blocks.range(..=start).next_back().unwrap();
        assert!(end <= block + size, "leaves its block");
        if let Some((other, (_, asked))) = self.live.range(..end).next_back() {
            assert!(other + asked.size <= start, "overlaps a live allocation");
        }
        self.live.insert(start, (allocation, request));
        Ok(start)
    }

    fn free(&mut self, address: u64) {
        let (allocation, request) = self.live.remove(&address).unwrap();
        let found = self.heap.find(address + request.size - 1).unwrap();
        assert_eq!((found.allocation, found.span.len()), (allocation, request.size));
        assert_eq!(self.heap.free(allocation), Ok(()));
        assert_eq!(self.heap.free(allocation), Err(Refusal::NotAllocated));
        assert_eq!(self.heap.find(address), None);
        while let Some((_, span)) = self.heap.take_surplus() {
            assert_eq!(self.blocks.remove(&span.start()), Some(span.len()));
        }
        assert!(self.heap.stats(request.pool).cached <= 8 << 20);
    }

    fn run(mut self, steps: &[(u32, u64, u32, bool)]) {
        for &(bits, random, align_bits, freeing) in steps {
            if let (true, Some(last)) = (freeing, self.live.len().checked_sub(1)) {
                self.free(*self.live.keys().nth(random as usize % (last + 1)).unwrap());
                continue;
            }
            let pool = [Pool::Device, Pool::Host][random as usize / 7 % 2];
            let request = Request::new(pool, 1 + random % (1 << bits))
                .aligned(1 << (align_bits * align_bits / 20));
            assert!(matches!(self.allocate(request), Ok(_) | Err(Refusal::Full)));
        }
        self.live
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|address| self.free(address));
        for pool in Pool::ALL {
            while let Some((_, span)) = self.heap.take_cached(pool) {
                assert_eq!(self.blocks.remove(&span.start()), Some(span.len()));
            }
            let stats = self.heap.stats(pool);
            assert_eq!((stats.requested, stats.in_use, stats.reserved, stats.cached), (0, 0, 0, 0));
        }
        assert!(
            self.blocks.is_empty() && self.heap.segments.len() == 0 && self.heap.slabs.len() == 0
        );
    }
}

proptest! {
    #[test]
    fn allocations_are_aligned_disjoint_and_all_given_back(
        steps in prop::collection::vec((0..25u32, any::<u64>(), 0..22u32, prop::bool::weighted(0.45)), 0..1500),
    ) {
        Shadowed::<Growable>::new().run(&steps);
        Shadowed::<Fixed<64, 16>>::new().run(&steps);
    }
}

#[test]
fn a_wrong_free_is_refused_with_its_reason() {
    let mut shadowed = Shadowed::<Growable>::new();
    for size in [65, 5000, 3 << 20] {
        let at = shadowed.allocate(Request::new(Pool::Device, size).aligned(64)).unwrap();
        let claim = |address, kind, owner| {
            shadowed.heap.claim(address, kind, owner).map(|found| found.span.len())
        };
        assert_eq!(claim(at + 1, MemoryKind::Device, Owner::User), Err(Refusal::Interior));
        assert_eq!(claim(at + size, MemoryKind::Device, Owner::User), Err(Refusal::NotAllocated));
        assert_eq!(claim(at, MemoryKind::Host, Owner::User), Err(Refusal::WrongKind));
        assert_eq!(claim(at, MemoryKind::Device, Owner::Runtime), Err(Refusal::WrongOwner));
        assert_eq!(claim(at, MemoryKind::Device, Owner::User), Ok(size));
    }
}

#[test]
fn an_impossible_request_is_refused_and_the_heap_still_works() {
    let mut shadowed = Shadowed::<Growable>::new();
    for size in [0, u64::MAX, u64::MAX - 4096] {
        assert_eq!(shadowed.allocate(Request::new(Pool::Device, size)), Err(Refusal::BadSize));
    }
    for align in [0, 3, 48] {
        assert_eq!(
            shadowed.allocate(Request::new(Pool::Device, 8).aligned(align)),
            Err(Refusal::BadAlignment)
        );
    }
    assert!(shadowed.allocate(Request::new(Pool::Device, 5 << 30)).is_ok());
}
