use crate::{allocate, free, launch, on_device};
use outboard_core::Error;
use outboard_core::driver::{Direction, Driver, Failure, MemoryKind};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_core::mapping::{Item, MapFlags, Plan, Pointer};
use outboard_faults::{HostBuffer, Simulated};

const TRIPPED: Error = Error::Driver(Simulated::KERNEL_FAILURE);

#[test]
fn a_synchronous_call_returns_the_status_of_completion_in_the_drivers_words() {
    on_device(|rig, _| {
        let (executor, failing) = (rig.executor(), launch(rig, c"fail", &[]));
        let ran = executor.with_queue(|lease| unsafe { executor.launch(lease, &failing) });
        assert_eq!(ran.unwrap_err().to_string(), "kernel: it tripped (driver error 700)");
    });
}

#[test]
fn a_failed_query_is_an_error_and_the_queue_is_drained_before_it_is_released() {
    on_device(|rig, device| {
        let (executor, at) = (rig.executor(), allocate(rig, 8));
        let mut lease = executor.lease().unwrap();
        unsafe { executor.launch(&mut lease, &launch(rig, c"fail", &[at, 8, 1])) }.unwrap();
        assert_eq!((executor.poll(&mut lease), device.pending()), (Err(TRIPPED), 1));
        assert_eq!((executor.release(lease), device.pending()), (Ok(()), 0));
    });
}

#[test]
fn a_failed_region_is_drained_before_its_buffers_go_and_copies_nothing_back() {
    let host = HostBuffer::new(100_000, 0);
    on_device(|rig, device| {
        let (executor, original, mut plan) = (rig.executor(), host.to_vec(), Plan::new());
        for span in [host.span(0, 100), host.span(100, 99_900)] {
            plan.push(Item::data(span.start(), span, MapFlags::TO | MapFlags::FROM)).unwrap();
        }
        let mut region = unsafe { executor.begin_region(&mut plan, || false) }.unwrap();
        let words = [plan.items()[0].device_base(), 100, 1];
        unsafe { executor.run_region(&mut region, &plan, &launch(rig, c"fail", &words)) }.unwrap();
        assert_eq!((executor.end_region(region, &mut plan), device.pending()), (Err(TRIPPED), 0));
        assert!(*host == original && rig.ledger().table.counts() == (0, 0, 0));
    });
}

#[test]
fn a_completed_query_releases_deferred_frees_and_one_failed_free_keeps_none_of_the_rest() {
    on_device(|rig, device| {
        let executor = rig.executor();
        let mut lease = executor.lease().unwrap();
        for _ in 0..3 {
            let at =
                executor.allocate(&Request::new(Pool::Device, 8).in_own_block()).unwrap().address();
            unsafe { executor.launch(&mut lease, &launch(rig, c"add", &[at, 8, 1])) }.unwrap();
            unsafe { executor.free_after(&mut lease, at, MemoryKind::Device) }.unwrap();
        }
        rig.faults.fail_named("free", 0, Failure::Other);
        let polls = [0; 4].map(|_| (executor.poll(&mut lease).ok(), rig.faults.count("free")));
        assert_eq!(polls, [(Some(false), 0), (Some(false), 0), (Some(false), 0), (None, 3)]);
        assert_eq!(device.free_memory(), Some(Simulated::MEMORY));
        executor.release(lease).unwrap();
    });
}

#[test]
fn a_failure_that_another_thread_met_while_out_of_memory_still_reaches_the_queues_owner() {
    on_device(|rig, _| {
        let (executor, at) = (rig.executor(), allocate(rig, Simulated::MEMORY));
        let mut lease = executor.lease().unwrap();
        unsafe { executor.launch(&mut lease, &launch(rig, c"fail", &[at, 8, 1])) }.unwrap();
        unsafe { executor.free_after(&mut lease, at, MemoryKind::Device) }.unwrap();
        allocate(rig, Simulated::MEMORY);
        assert_eq!(executor.release(lease), Err(TRIPPED));
    });
}

#[test]
fn an_event_pool_survives_a_batch_that_fails_in_whole_or_in_part() {
    on_device(|rig, _| {
        let executor = rig.executor();
        rig.faults.fail_named("create_event", 0, Failure::OutOfMemory);
        assert!(executor.take_event(false).is_err());
        rig.faults.fail_named("create_event", 2, Failure::OutOfMemory);
        let first = executor.take_event(false).unwrap();
        assert_eq!(rig.ledger().events(false).counts(), (2, 1));
        let more = [0; 5].map(|_| executor.take_event(false).unwrap());
        more.into_iter().chain([first]).for_each(|event| executor.give_event(false, event));
    });
}

#[test]
fn a_program_is_visible_only_once_loaded_and_no_id_is_used_twice() {
    on_device(|rig, _| {
        let (executor, mut log) = (rig.executor(), String::new());
        assert_eq!(unsafe { executor.load(b"", &mut log) }, Err(Error::EmptyImage));
        assert!(unsafe { executor.load(b"bad", &mut log) }.is_err() && log == "line 1: bad");
        let mut ids = Vec::new();
        for round in 0..4 {
            let id = unsafe { executor.load(b"any", &mut log) }.unwrap();
            assert_eq!(executor.kernel(id, c"missing"), Ok(None));
            assert!(
                ids.iter().all(|&old| executor.kernel(old, c"add") == Err(Error::UnknownProgram))
            );
            ids.push(id);
            if round % 2 == 0 { unsafe { executor.unload(id) } } else { rig.shut_down() }.unwrap();
        }
    });
}

#[test]
fn a_device_opens_on_first_use_and_again_after_a_failed_opening_a_loss_or_a_shutdown() {
    on_device(|rig, _| {
        let executor = rig.executor();
        assert_eq!(
            (executor.trim(), rig.shut_down(), rig.faults.count("open")),
            (Ok(()), Ok(()), 0)
        );
        rig.faults.fail_named("open", 0, Failure::Other);
        assert!(executor.open().is_err() && rig.ledger().state() == DeviceState::Closed);

        let (at, mut lease) = (allocate(rig, 8), executor.lease().unwrap());
        assert_eq!(unsafe { executor.shut_down() }, Err(Error::InUse));
        rig.faults.fail_named("wait", 0, Failure::DeviceLost);
        let Err(Error::Driver(cause)) = executor.wait(&mut lease) else { panic!("it was lost") };
        assert_eq!(
            executor.allocate(&Request::new(Pool::Device, 8)),
            Err(Error::DeviceLost(cause))
        );
        assert_eq!((executor.release(lease), free(rig, at)), (Ok(()), Ok(())));
        assert!(rig.shut_down().is_err());
        allocate(rig, 8);
    });
}

#[test]
fn an_adopted_queue_is_waited_for_and_neither_pooled_nor_destroyed() {
    let host = HostBuffer::new(8, 0);
    on_device(|rig, device| {
        let (executor, at) = (rig.executor(), allocate(rig, 8));
        let queue = device.create_queue().unwrap();
        unsafe { device.copy(queue, Direction::ToDevice, at, host.at(0), 8) }.unwrap();
        executor.release(unsafe { executor.adopt(queue) }.unwrap()).unwrap();
        assert!(device.peek(at, 8) == host[..8] && rig.ledger().queues().counts() == (0, 0));
        unsafe { device.destroy_queue(queue) }.unwrap();
    });
}

#[test]
fn a_warm_region_of_many_small_arrays_is_two_copies_a_launch_and_a_wait() {
    let host = HostBuffer::new(8192, 0);
    on_device(|rig, _| {
        let (executor, kernel, mut plan) = (rig.executor(), launch(rig, c"add", &[]), Plan::new());
        for span in (0..32).map(|n| host.span(8 + 136 * n, 100)) {
            plan.push(Item::data(span.start(), span, MapFlags::TO | MapFlags::FROM)).unwrap();
        }
        let [_, warm] = [0; 2].map(|_| {
            let mut region = unsafe { executor.begin_region(&mut plan, || false) }.unwrap();
            unsafe { executor.run_region(&mut region, &plan, &kernel) }.unwrap();
            executor.end_region(region, &mut plan).unwrap();
            rig.faults.take_counts()
        });
        assert_eq!(warm, [("copy", 2), ("launch", 1), ("wait", 1)].into());
    });
}

#[test]
fn a_failed_attachment_neither_changes_the_host_pointer_nor_passes_for_done() {
    for failing_call in ["copy", "wait"] {
        let mut host = HostBuffer::new(4096, 0);
        let (pointer, array) = (host.span(0, 8), host.span(64, 8));
        host[..8].copy_from_slice(&array.start().to_ne_bytes());
        on_device(|rig, device| {
            let (executor, mut data, mut attach) = (rig.executor(), Plan::new(), Plan::new());
            for span in [pointer, array] {
                data.push(Item::data(span.start(), span, MapFlags::FROM)).unwrap();
            }
            attach.attach(Pointer::new(pointer, array.start(), array.start(), true)).unwrap();
            unsafe { executor.enter(&mut data) }.unwrap();
            rig.faults.fail_named(failing_call, 0, Failure::Other);
            assert!(unsafe { executor.enter(&mut attach) }.is_err());
            unsafe { executor.update(&mut data) }.unwrap();
            assert_eq!(host[..8], array.start().to_ne_bytes());

            unsafe { executor.enter(&mut attach) }.unwrap();
            let [pointer, array] =
                [pointer, array].map(|span| rig.ledger().table.translate(span.start()).unwrap());
            assert_eq!(device.peek(pointer, 8), array.to_ne_bytes());
        });
    }
}
