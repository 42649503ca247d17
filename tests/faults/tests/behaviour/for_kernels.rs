use crate::on_device;
use outboard_core::Error;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_faults::Simulated;

/// A driver's free would wait for the kernel, which is waiting for the answer.
#[test]
fn no_block_goes_back_while_a_kernel_allocates_and_frees() {
    on_device(|rig, device| {
        let executor = rig.executor();
        executor.configure_pool(Pool::Device, |it| (it.largest_pooled, it.cache_cap) = (0, 0));
        let first = executor.allocate_for_kernel(1000).unwrap();
        assert_eq!(unsafe { executor.free_for_kernel(first) }, Ok(()));
        assert_eq!(unsafe { executor.free_for_kernel(first) }, Err(Error::NotAllocated(first)));

        let second = executor.allocate_for_kernel(100_000).unwrap();
        assert_eq!(executor.allocation_at(second).map(|found| found.span.len()), Some(100_000));
        assert_eq!(executor.allocate_for_kernel(Simulated::MEMORY), None);
        assert!(device.block_around(first).is_some_and(|(_, len)| len < 100_000));

        crate::free(rig, second).unwrap();
        assert_eq!(device.block_around(first), None);
    });
}
