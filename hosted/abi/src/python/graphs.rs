//! The memory of PyTorch's CUDA graphs.
//!
//! A graph has addresses built into it, and writes to them at every replay, long after the tensors
//! that had them were freed. So what is allocated during a capture belongs to that capture's
//! *pool*, and stays allocated in the heap until the last graph of the pool is destroyed.

use rustc_hash::FxHashMap;

/// Tells whether a stream is part of one capture.
pub(super) type StreamFilter = Box<dyn Fn(u64) -> bool + Send>;

/// PyTorch's name for a pool: a pair of numbers, which C++ passes as C does this.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PoolId(u64, u64);

#[derive(Default)]
struct GraphPool {
    graphs: u32,
    /// The freed addresses, by stream and size. Later work that is captured on the same stream may
    /// use them again. Those that several streams have used are under `None`, and are not reused.
    freed: FxHashMap<(Option<u64>, u64), Vec<u64>>,
}

/// The pools of one device.
#[derive(Default)]
pub(super) struct Graphs {
    pools: FxHashMap<PoolId, GraphPool>,
    /// The captures that have begun, oldest first. PyTorch never ends one that has failed.
    capturing: Vec<(PoolId, StreamFilter)>,
}

impl Graphs {
    pub(super) fn begin_capture(&mut self, pool: PoolId, filter: StreamFilter) {
        self.pools.entry(pool).or_default().graphs += 1;
        self.capturing.push((pool, filter));
    }

    pub(super) fn end_capture(&mut self, pool: PoolId) {
        if let Some(at) = self.capturing.iter().rposition(|it| it.0 == pool) {
            drop(self.capturing.remove(at));
        }
    }

    /// For an allocation on a capturing stream: its pool, and freed memory of the pool that suits it.
    pub(super) fn reuse(
        &mut self,
        stream: u64,
        size: u64,
    ) -> Result<(PoolId, Option<u64>), &'static str> {
        // The newest is asked first, so that those which have failed are seldom asked at all.
        let Some(&(pool, _)) = self.capturing.iter().rfind(|(_, filter)| filter(stream)) else {
            return Err(
                "memory cannot be allocated in this graph capture, since nothing will say \
                when the graph is destroyed; allocate before it, or capture with torch.cuda.graph",
            );
        };
        let freed =
            self.pools.get_mut(&pool).and_then(|it| it.freed.get_mut(&(Some(stream), size)));
        Ok((pool, freed.and_then(Vec::pop)))
    }

    /// Keeps freed memory for the pool's graphs. Returns false if it has none any more.
    pub(super) fn keep(
        &mut self,
        pool: PoolId,
        stream: Option<u64>,
        size: u64,
        address: u64,
    ) -> bool {
        let keep = |it: &mut GraphPool| it.freed.entry((stream, size)).or_default().push(address);
        self.pools.get_mut(&pool).map(keep).is_some()
    }

    /// A graph of the pool is destroyed. After the last one, returns the memory that the pool kept.
    pub(super) fn release(&mut self, id: PoolId) -> Vec<u64> {
        let Some(pool) = self.pools.get_mut(&id) else { return Vec::new() };
        pool.graphs -= 1;
        if pool.graphs != 0 {
            return Vec::new();
        }
        self.capturing.retain(|it| it.0 != id);
        self.pools.remove(&id).into_iter().flat_map(|it| it.freed.into_values()).flatten().collect()
    }
}
