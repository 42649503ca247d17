//! Outboard, with the settings that it chooses for the device and all its statistics on.

use crate::churn::{Contender, Workload};
use crate::device::{Device, INFO};
use outboard_core::driver::{Driver, MemoryKind};
use outboard_core::executor::Executor;
use outboard_core::heap::{Allocation, Heap, Pool, PoolSettings, Refusal, Request};
use outboard_core::storage::Growable;

#[inline]
fn request(size: u32) -> Request {
    Request::new(Pool::Device, size.into()).aligned(16)
}

/// The structure alone, freeing by handle: what the three crates are.
pub struct Bare {
    heap: Heap<Growable>,
    device: Device,
}

impl Bare {
    #[cold]
    fn grow(&mut self, size: u32) -> Allocation {
        let spec = self.heap.block_for(&request(size), false).unwrap();
        while self.heap.take_surplus().is_some() {}
        let address = self.device.allocate(MemoryKind::Device, spec.size()).unwrap();
        self.heap.allocate_in(spec, address, &request(size)).unwrap()
    }
}

impl Contender for Bare {
    type Handle = Allocation;

    fn new(_: &Workload) -> Option<Self> {
        let mut heap = Heap::new();
        heap.configure(Pool::Device, PoolSettings::for_device(Pool::Device, &INFO));
        heap.share_device(INFO.memory, None);
        Some(Self { heap, device: Device::new() })
    }

    #[inline]
    fn allocate(&mut self, size: u32) -> Allocation {
        match self.heap.allocate(&request(size)) {
            Err(Refusal::NeedBlock) => self.grow(size),
            other => other.unwrap(),
        }
    }

    #[inline]
    fn free(&mut self, allocation: Allocation) {
        self.heap.free(allocation).unwrap();
        while self.heap.may_have_surplus() && self.heap.take_surplus().is_some() {}
    }
}

/// Through the executor, with a lock and freeing by address: what UMF is.
impl Contender for Device {
    type Handle = std::num::NonZeroU64;

    fn new(_: &Workload) -> Option<Self> {
        Some(Self::new())
    }

    #[inline]
    fn allocate(&mut self, size: u32) -> Self::Handle {
        Executor::new(self).allocate(&request(size)).unwrap().address().try_into().unwrap()
    }

    #[inline]
    fn free(&mut self, address: Self::Handle) {
        // SAFETY: nothing uses the memory.
        unsafe { Executor::new(self).free(address.get(), MemoryKind::Device) }.unwrap();
    }
}
