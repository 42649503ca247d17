//! A device's facts, its life and its peers.

use outboard_core::driver::{Capabilities, Failure, Limit, MemoryKind};

use crate::rig::{Outcome, Rig, Skip, assert_bytes, noise};

checks!("device":
    facts_are_consistent,
    identity_is_given_and_unique,
    capabilities_match_methods,
    works_after_reopening,
    limits_can_be_set,
    native_handles_are_stable,
    closing_a_peer_leaves_this_one_open,
    copies_reach_a_peer,
);

fn facts_are_consistent(rig: &Rig) -> Outcome {
    let info = rig.info();
    for unit in [info.alignment, info.page_size, info.shared_page_size, info.lock_size] {
        assert!(unit.is_power_of_two(), "{info:?}");
    }
    assert!(info.memory > 0 && info.max_pitch > 0 && info.compute_units > 0, "{info:?}");
    assert!((1..=info.max_block_threads).contains(&info.warp_size), "{info:?}");
    assert!(info.threads_per_unit >= info.warp_size, "{info:?}");
    assert!(!info.max_block.contains(&0) && !info.max_grid.contains(&0), "{info:?}");
    assert!(rig.driver.free_memory().is_none_or(|free| free <= info.memory));
    Ok(())
}

/// The other devices are closed, so this also asks them for their facts while they are.
fn identity_is_given_and_unique(rig: &Rig) -> Outcome {
    for device in rig.devices {
        assert!(!device.name.is_empty() && !device.architecture.is_empty());
        assert!(!device.uid.is_empty() && device.driver.info().memory > 0);
        assert_eq!(rig.devices.iter().filter(|other| other.uid == device.uid).count(), 1);
    }
    Ok(())
}

fn capabilities_match_methods(rig: &Rig) -> Outcome {
    let has = |capability| rig.info().has(capability);
    for (kind, capability) in [
        (MemoryKind::Host, Capabilities::HOST_MEMORY),
        (MemoryKind::Shared, Capabilities::SHARED_MEMORY),
    ] {
        if has(capability) {
            rig.allocate(kind, 64);
        } else {
            assert_eq!(rig.driver.allocate(kind, 64).unwrap_err().failure, Failure::Unsupported);
        }
    }
    if has(Capabilities::EVENTS) {
        rig.event(false);
    } else {
        assert_eq!(rig.driver.create_event(false).unwrap_err().failure, Failure::Unsupported);
    }
    Ok(())
}

fn works_after_reopening(rig: &Rig) -> Outcome {
    let facts = format!("{:?}", rig.info());
    for round in 0..3 {
        let (queue, bytes) = (rig.queue(), noise(round, 1000));
        assert_bytes(&rig.download(queue, rig.upload(queue, &bytes)), &bytes, round);
        if rig.info().has(Capabilities::EVENTS) {
            let event = rig.event(true);
            rig.record(queue, event);
            rig.wait_event(event);
        }
        rig.reopen();
        assert_eq!(format!("{:?}", rig.info()), facts);
    }
    Ok(())
}

fn limits_can_be_set(rig: &Rig) -> Outcome {
    assert_eq!(rig.driver.set_limit(Limit::Stack, 2048), Ok(()));
    assert_eq!(rig.driver.set_limit(Limit::Heap, 16 << 20), Ok(()));
    Ok(())
}

fn native_handles_are_stable(rig: &Rig) -> Outcome {
    let before = rig.driver.native();
    let (a, b) = (rig.queue(), rig.queue());
    // SAFETY: the rig keeps the queues alive.
    let [a, again, b] = [a, a, b].map(|queue| unsafe { rig.driver.native_queue(queue) });
    assert!(a == again && a != b);
    assert_eq!(rig.driver.native(), before);
    Ok(())
}

fn closing_a_peer_leaves_this_one_open(rig: &Rig) -> Outcome {
    let (queue, bytes) = (rig.queue(), noise(1, 5000));
    let ours = rig.upload(queue, &bytes);
    let peer = rig.peer()?;
    peer.upload(peer.queue(), &noise(2, 5000));
    drop(peer);
    assert_bytes(&rig.download(queue, ours), &bytes, "our memory");
    Ok(())
}

fn copies_reach_a_peer(rig: &Rig) -> Outcome {
    let peer = rig.peer()?;
    // SAFETY: the peer is an open device of the same driver.
    let reach = || unsafe { rig.driver.reach_peer(peer.driver.native()) }.unwrap();
    if !reach() {
        return Err(Skip("the device does not reach its peer".to_owned()));
    }
    assert!(reach(), "asking again gave another answer");
    let (queue, their_queue) = (rig.queue(), peer.queue());
    let (a, b) = (noise(1, 70_001), noise(2, 70_001));
    let (ours, theirs) = (rig.upload(queue, &a), peer.upload(their_queue, &b));
    let pulled = rig.allocate(MemoryKind::Device, theirs.len);
    rig.copy(queue, pulled, theirs);
    rig.copy(queue, theirs, ours);
    assert_bytes(&rig.download(queue, pulled), &b, "from the peer");
    assert_bytes(&peer.download(their_queue, theirs), &a, "to the peer");
    Ok(())
}
