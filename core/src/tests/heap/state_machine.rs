//! The state machine of the heap and its deferred frees.
//!
//! It plays the executor's part, so it knows exactly when each queue and each fence has passed.

use super::model::{Checked, Tenant};
use crate::deferred::{Deferred, Fence, Freed, HAS_FENCES};
use crate::driver::{MemoryKind, Queue};
use crate::heap::{Allocation, Heap, Owner, Pool, Refusal, Request};
use crate::lists::{Compact, Fixed, Full, Growable, Storage};
use crate::queues::{Lease, Queues, Ticket};
use crate::testing::Runner;
use crate::testing::strategies::{self, Change, Name, Setting, names, nearest};
use core::cell::Cell;
use proptest::prelude::*;
use proptest::sample::select;
use std::boxed::Box;
use std::collections::{BTreeMap, VecDeque};
use std::vec;
use std::vec::Vec;

/// What holds for a whole case.
#[derive(Clone, Copy, Debug)]
struct Device {
    is_shared: bool,
    page_size: u64,
    block_alignment: u64,
    isolation: u64,
    settings: [Setting; 2],
}

fn devices(largest: u64) -> BoxedStrategy<Device> {
    let is_shared = prop::bool::weighted(if cfg!(feature = "alloc") { 0.5 } else { 0.0 });
    let page_size = select(vec![4096, 1, 3000, largest / 4]);
    let alignment = select(vec![256, 256, 4096, 16, 1]);
    let isolation = select(vec![1, 1, 1, 1, 1, 64, 4096]);
    let settings = [strategies::settings(largest), strategies::settings(largest)];
    (is_shared, page_size, alignment, isolation, settings)
        .prop_map(|(is_shared, page_size, block_alignment, isolation, settings)| Device {
            is_shared,
            page_size,
            block_alignment,
            isolation,
            settings,
        })
        .boxed()
}

#[derive(Clone, Copy, Debug)]
enum How {
    AtOnce,
    AfterQueue(usize),
    AfterFence,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate {
        name: Name,
        request: Request,
        times: usize,
    },
    /// Allocates as when memory is short.
    AllocateExactly {
        name: Name,
        request: Request,
    },
    /// Makes the request with one change, frees that at once, and makes it with another.
    Twice {
        name: Name,
        request: Request,
        changes: [Change; 2],
    },
    /// Repeats the request of the allocation that was freed last, with a change.
    Repeat {
        name: Name,
        change: Change,
    },
    /// The same for the oldest free that waits for this queue, and for work on that queue.
    RepeatOnQueue {
        name: Name,
        change: Change,
        queue: usize,
    },
    /// The same for the oldest free that is on the list for a fence.
    RepeatFenced {
        name: Name,
        change: Change,
    },
    /// Frees one in `one_in` of the allocations of this name.
    Free {
        name: Name,
        one_in: usize,
        how: How,
    },
    /// The queue passes all but the last `left` of the frees that wait for it.
    PassQueue {
        queue: usize,
        left: usize,
    },
    BeginFence,
    /// The newest fence passes, after one has been begun if none is under way.
    PassFence,
    PassOldestFence,
    Trim(Pool),
    /// Two periods of the idle trim, with nothing between them.
    Idle {
        pool: Pool,
        keep: u64,
    },
    Configure(Pool, Setting),
    TearDown,
}

const QUEUES: usize = 2;

fn steps(pools: &[Pool], largest: u64) -> BoxedStrategy<Step> {
    let (requests, changes) =
        (strategies::requests(pools, largest), strategies::changes(pools, largest));
    let pool = || select(pools.to_vec());
    // More than 64 fill a slab.
    let times = prop_oneof![24 => Just(1), 5 => 2..6usize, 1 => 6..140usize];
    let fenced = if HAS_FENCES { How::AfterFence } else { How::AtOnce };
    let (once, queue) = (How::AtOnce, How::AfterQueue);
    let how = select(vec![once, once, once, once, queue(0), queue(1), fenced, fenced]);
    let fences = vec![Step::PassFence, Step::PassFence, Step::BeginFence, Step::PassOldestFence];
    prop_oneof![
        56 => (names(), requests.clone(), times)
            .prop_map(|(name, request, times)| Step::Allocate { name, request, times }),
        56 => (names(), select(vec![1, 1, 1, 2, 3]), how)
            .prop_map(|(name, one_in, how)| Step::Free { name, one_in, how }),
        24 => (names(), requests.clone(), [changes.clone(), changes.clone()])
            .prop_map(|(name, request, changes)| Step::Twice { name, request, changes }),
        40 => (0..4usize, names(), changes).prop_map(|(which, name, change)| match which {
            0 | 1 => Step::Repeat { name, change },
            2 => Step::RepeatOnQueue { name, change, queue: usize::from(name) % QUEUES },
            _ => Step::RepeatFenced { name, change },
        }),
        8 => (0..QUEUES, 0..3usize).prop_map(|(queue, left)| Step::PassQueue { queue, left }),
        14 => select(fences),
        3 => pool().prop_map(Step::Trim),
        5 => (pool(), select(vec![0, largest])).prop_map(|(pool, keep)| Step::Idle { pool, keep }),
        4 => (pool(), strategies::settings(largest)).prop_map(|(it, to)| Step::Configure(it, to)),
        2 => (names(), requests)
            .prop_map(|(name, request)| Step::AllocateExactly { name, request }),
        1 => Just(Step::TearDown),
    ]
    .boxed()
}

struct Machine<'a, S: Storage> {
    checked: Checked<S>,
    deferred: Box<Deferred<S>>,
    /// The live allocations' names, by address.
    live: BTreeMap<u64, Name>,
    freed_last: Option<Request>,
    /// Each queue, and the addresses that wait for it, oldest first.
    queues: [(Lease, VecDeque<(u64, Ticket)>); QUEUES],
    /// The addresses on the list for a fence, each with how many fences had begun before its free.
    fenced: VecDeque<(u64, usize)>,
    /// Every fence that has begun. Those before `passed` are over.
    fences: Vec<Fence>,
    passed: usize,
    /// Counts the times that the storage was full.
    full: &'a Cell<u32>,
}

impl<'a, S: Storage> Machine<'a, S> {
    fn new(device: &Device, full: &'a Cell<u32>) -> Self {
        let mut checked = Checked::new();
        #[cfg(feature = "alloc")]
        if device.is_shared {
            // So small a device has a tiny usual cap. Any cap above that is itself the limit.
            checked.heap.share_device(1 << 10, None);
        }
        assert!(cfg!(feature = "alloc") || !device.is_shared);
        for pool in Heap::<S>::pools() {
            checked.configure(pool, |it| {
                (it.page_size, it.isolation) = (device.page_size, device.isolation);
                (it.block_alignment, it.cache_cap) = (device.block_alignment, u64::MAX);
                device.settings.iter().for_each(|setting| setting.apply(it));
            });
        }
        let mut pool = Queues::<Fixed<QUEUES, QUEUES>>::new();
        let queues = [0, 1].map(|id| (pool.add(Queue(id), false).unwrap(), VecDeque::new()));
        let (deferred, live, freed_last, fenced, fences, passed) = Default::default();
        Self { checked, deferred, live, freed_last, queues, fenced, fences, passed, full }
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Allocate { name, request, times } => {
                (0..times).for_each(|_| self.allocate(name, request, false));
            }
            Step::AllocateExactly { name, request } => self.allocate(name, request, true),
            Step::Twice { name, request, changes: [first, second] } => {
                // No other step uses this name.
                self.allocate(Name::MAX, first.apply(request), false);
                let made =
                    self.live.iter().find(|&(_, &name)| name == Name::MAX).map(|(&at, _)| at);
                made.into_iter().for_each(|address| self.free(address, How::AtOnce));
                self.allocate(name, second.apply(request), false);
            }
            Step::Repeat { name, change } => {
                self.freed_last
                    .into_iter()
                    .for_each(|it| self.allocate(name, change.apply(it), false));
            }
            Step::RepeatOnQueue { name, change, queue } => {
                self.repeat_on_queue(name, change, queue)
            }
            Step::RepeatFenced { name, change } => {
                if let Some((address, _)) = self.fenced.front() {
                    self.allocate(name, change.apply(self.checked.tenants[address].request), false);
                }
            }
            Step::Free { name, one_in, how } => {
                let name = nearest(name, self.live.values().copied());
                let named = self.live.iter().filter(|&(_, &other)| Some(other) == name);
                let addresses: Vec<_> = named.map(|(&at, _)| at).step_by(one_in).collect();
                addresses.into_iter().for_each(|address| self.free(address, how));
            }
            Step::PassQueue { queue, left } => self.pass_queue(queue, left),
            Step::BeginFence => self.fences.push(self.deferred.begin_fence()),
            Step::PassFence => {
                if self.passed == self.fences.len() {
                    self.apply(Step::BeginFence);
                }
                self.pass_fence(self.fences.len() - 1);
            }
            Step::PassOldestFence if self.passed < self.fences.len() => {
                self.pass_fence(self.passed)
            }
            Step::PassOldestFence => {}
            Step::Trim(pool) => {
                self.deferred.reclaim_completed(&mut self.checked.heap);
                self.note_completed_reclaimed();
                self.checked.trim(pool);
            }
            Step::Idle { pool, keep } => self.idle(pool, keep),
            Step::Configure(pool, setting) => self.checked.configure(pool, |it| setting.apply(it)),
            Step::TearDown => {
                self.deferred.clear();
                self.checked.tear_down();
                (self.live, self.fenced) = Default::default();
                self.queues.iter_mut().for_each(|(_, waiting)| waiting.clear());
            }
        }
    }

    /// Whether the retired allocation at `address` is to be reused as it is for `request`.
    fn suits(&self, address: u64, request: &Request) -> bool {
        let old = self.checked.tenants[&address].request;
        (request.pool, request.size, request.owner) == (old.pool, old.size, Owner::User)
            && address.is_multiple_of(request.align)
            && !request.own_block
    }

    fn allocate(&mut self, name: Name, request: Request, exact: bool) {
        let completed = self.fenced.front().filter(|&&(_, fence)| fence < self.passed);
        let due = completed.map(|&(address, _)| address).filter(|&it| self.suits(it, &request));
        let address = match self.deferred.recycle(&mut self.checked.heap, &request) {
            Some(allocation) => {
                assert_eq!(Some(allocation.address()), due, "reused the wrong deferred free");
                self.fenced.pop_front();
                self.checked.note_revived(request, allocation);
                allocation.address()
            }
            None => {
                assert!(
                    due.is_none_or(|it| self.was_runtimes(it)),
                    "did not reuse a completed free"
                );
                self.note_completed_reclaimed();
                match self.checked.allocate_as(request, exact) {
                    Ok(address) => address,
                    Err(Refusal::Full) => return self.full.update(|count| count + 1),
                    Err(other) => panic!("{request:?} was refused: {other:?}"),
                }
            }
        };
        self.note_allocated(name, address);
    }

    /// The heap may or may not hand such a retired allocation straight to the user.
    fn was_runtimes(&self, address: u64) -> bool {
        self.checked.tenants[&address].request.owner == Owner::Runtime
    }

    fn note_allocated(&mut self, name: Name, address: u64) {
        self.live.insert(address, name);
        if name.is_multiple_of(2) {
            self.checked.heap.remember(self.checked.tenants[&address].allocation);
        }
    }

    fn repeat_on_queue(&mut self, name: Name, change: Change, queue: usize) {
        let (lease, waiting) = &self.queues[queue];
        let Some((oldest, _)) = waiting.front() else { return };
        let request = change.apply(self.checked.tenants[oldest].request);
        let revived = self.deferred.revive(&mut self.checked.heap, lease.last_ticket(), &request);
        let address = revived.map(|allocation| allocation.address());
        let due = waiting.iter().position(|&(it, _)| {
            self.suits(it, &request) && (!self.was_runtimes(it) || Some(it) == address)
        });
        let due = due.and_then(|at| self.queues[queue].1.remove(at));
        assert_eq!(address, due.map(|(it, _)| it), "reused the wrong free of the queue");
        if let Some(allocation) = revived {
            self.checked.note_revived(request, allocation);
            self.note_allocated(name, allocation.address());
        }
    }

    fn free(&mut self, address: u64, how: How) {
        let Tenant { allocation, request, .. } = self.checked.tenants[&address];
        self.check_claims(allocation, &request);
        let (heap, Request { pool, size, .. }) = (&mut *self.checked.heap, request);
        let listed = match how {
            How::AtOnce => Ok(()),
            How::AfterQueue(queue) => {
                let (lease, waiting) = &mut self.queues[queue];
                let ticket = lease.ticket();
                let listed = self.deferred.after_queue(heap, allocation, ticket);
                listed.map(|()| waiting.push_back((address, ticket)))
            }
            How::AfterFence => {
                self.deferred.after_fence(heap, Freed { allocation, pool, size }).map(|()| {
                    let must_wait = self.deferred.wants_fence() && self.deferred.is_urgent();
                    assert!(must_wait || heap.cache_room(pool) != 0, "deferred too much");
                    self.fenced.push_back((address, self.fences.len()));
                })
            }
        };
        match (listed, how) {
            (Err(Full), _) => return self.full.update(|count| count + 1),
            (Ok(()), How::AtOnce) => self.checked.free(address),
            (Ok(()), _) => self.checked.note_retired(address),
        }
        self.live.remove(&address);
        self.freed_last = Some(request);
        assert_eq!(self.checked.heap.recall(address, pool.kind()), None, "recalled after its free");
        self.checked.shadow.check_address(&self.checked.heap, address);
    }

    /// Only the owner may free a live allocation, by its start and as its own kind of memory.
    fn check_claims(&self, allocation: Allocation, request: &Request) {
        let (heap, address, kind) = (&self.checked.heap, allocation.address(), request.pool.kind());
        let other = if kind == MemoryKind::Host { MemoryKind::Device } else { MemoryKind::Host };
        let users =
            (request.owner == Owner::User).then_some((allocation, request.pool, request.size));
        assert_eq!((heap.recall(address, kind), heap.recall(address, other)), (users, None));
        assert!(request.size == 1 || heap.recall(address + 1, kind).is_none());
        let claimed = heap.claim(address, kind, Owner::User).map(|found| found.allocation);
        assert_eq!(claimed, users.map(|_| allocation).ok_or(Refusal::WrongOwner));
    }

    fn pass_queue(&mut self, queue: usize, left: usize) {
        let waiting = &mut self.queues[queue].1;
        let passed: Vec<_> = waiting.drain(..waiting.len().saturating_sub(left)).collect();
        if let Some(&(_, ticket)) = passed.last() {
            self.deferred.pass_queue(&mut self.checked.heap, ticket);
        }
        self.note_reclaimed(passed.into_iter().map(|(address, _)| address).collect());
    }

    fn pass_fence(&mut self, index: usize) {
        self.deferred.pass_fence(&mut self.checked.heap, self.fences[index]);
        self.note_completed_reclaimed();
        self.passed = index + 1;
    }

    /// The list has given the heap each free whose fence has passed.
    fn note_completed_reclaimed(&mut self) {
        let completed = self.fenced.iter().take_while(|&&(_, fence)| fence < self.passed).count();
        let addresses = self.fenced.drain(..completed).map(|(address, _)| address).collect();
        self.note_reclaimed(addresses);
    }

    fn note_reclaimed(&mut self, addresses: Vec<u64>) {
        let pool = |address| self.checked.tenants[address].request.pool;
        let mut pools: Vec<_> = addresses.iter().map(pool).collect();
        pools.dedup();
        addresses.into_iter().for_each(|address| self.checked.note_reclaimed(address));
        pools.into_iter().for_each(|pool| self.checked.settle(pool));
    }

    /// The idle trim gives back empty blocks down to `keep`, and no further.
    #[cfg(feature = "alloc")]
    fn idle(&mut self, pool: Pool, keep: u64) {
        let unused = |it: crate::heap::PoolStats| it.reserved - it.in_use;
        self.checked.heap.mark_idle(pool, keep);
        while let Some(block) = self.checked.heap.take_idle(pool, keep) {
            assert!(unused(self.checked.heap.stats(pool)) + block.len() > keep, "kept too little");
            self.checked.give_back((pool, block));
        }
        let stats = self.checked.heap.stats(pool);
        assert!(unused(stats) <= keep || stats.cached == 0, "kept too much");
        self.checked.settle(pool);
    }

    /// Firmware has no idle trim.
    #[cfg(not(feature = "alloc"))]
    fn idle(&mut self, _: Pool, _: u64) {}

    /// Looks up the addresses around one allocation, which `turn` picks.
    fn check(&self, turn: usize) {
        let Checked { heap, shadow, tenants, .. } = &self.checked;
        let is_waiting = self.fenced.back().is_some_and(|&(_, fence)| fence >= self.passed);
        assert_eq!(self.deferred.awaits_fence(), is_waiting);
        if let Some((&start, tenant)) = tenants.iter().nth(turn * 7 % tenants.len().max(1)) {
            let end = start + tenant.request.size;
            [start - 1, end - 1, end].into_iter().for_each(|at| shadow.check_address(heap, at));
        }
    }

    /// Frees everything, after which no block and no record may be left.
    fn finish(mut self) {
        self.checked.shadow.check(&self.checked.heap);
        (0..QUEUES).for_each(|queue| self.pass_queue(queue, 0));
        for step in [Step::BeginFence, Step::PassFence, Step::Trim(Pool::Device)] {
            self.apply(step);
        }
        self.live.into_keys().for_each(|address| self.checked.free(address));
        self.checked.check_empty();
    }
}

/// Returns how many steps found the storage full.
fn check<S: Storage>(cases: u32, pools: &[Pool], largest: u64) -> u32 {
    let full = Cell::new(0);
    Runner::new(cases, 120).check(devices(largest), steps(pools, largest), &|device, steps| {
        let mut machine = Machine::<S>::new(device, &full);
        for (turn, &step) in steps.iter().enumerate() {
            machine.apply(step);
            machine.check(turn);
        }
        machine.finish();
    });
    full.get()
}

const TWO: [Pool; 2] = [Pool::Device, Pool::Scratch];

#[test]
fn a_mix_of_small_and_large_requests() {
    assert_eq!(check::<Growable>(128, &TWO, 4 << 20), 0);
}

#[test]
fn requests_around_the_size_of_slabs() {
    assert_eq!(check::<Growable>(96, &TWO, 32 << 10), 0);
}

#[test]
fn requests_of_any_size_in_every_pool() {
    assert_eq!(check::<Growable>(64, &Pool::ALL, 1 << 36), 0);
}

#[test]
fn storage_with_few_segments() {
    assert!(check::<Fixed<12, 20>>(96, &TWO, 256 << 10) > 0, "the storage was never full");
}

#[test]
fn storage_with_few_blocks_and_slabs() {
    assert!(check::<Fixed<100, 4>>(64, &TWO, 256 << 10) > 0, "the storage was never full");
}

#[test]
fn compact_storage() {
    assert!(check::<Compact<24, 6, 4>>(96, &TWO, 256 << 10) > 0, "the storage was never full");
    assert!(check::<Compact<40, 4>>(32, &[Pool::Device], 8 << 10) > 0, "it was never full");
}

#[test]
fn several_banks() {
    check::<Fixed<64, 16, 8>>(32, &Pool::BANKS, 256 << 10);
}
