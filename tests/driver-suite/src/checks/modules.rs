//! Loading images, and finding what they hold.

use outboard_core::driver::{Arguments, Failure, Launch, Module, Queue};

use super::launches::bytes_of;
use crate::rig::{Outcome, Rig};

checks!("modules":
    a_bad_image_is_refused,
    unknown_names_are_not_found,
    kernels_report_their_limits,
    a_global_is_shared_with_kernels,
    each_load_has_its_own_globals,
);

fn bump(rig: &Rig, queue: Queue, module: Module) {
    let launch = Launch::single(rig.kernel(module, c"suite_bump").unwrap(), Arguments::Words(&[]));
    rig.launch(queue, &launch);
}

fn counters(rig: &Rig, queue: Queue, module: Module) -> Vec<u8> {
    rig.download(queue, rig.global(module, c"suite_counters").unwrap())
}

fn a_bad_image_is_refused(rig: &Rig) -> Outcome {
    rig.image()?;
    for image in [&b"?"[..], &b"This is not an image. ".repeat(20)] {
        let error = rig.try_load(image, &mut String::new()).unwrap_err();
        assert!(error.failure != Failure::DeviceLost && !error.text.is_empty(), "{error}");
    }
    assert!(rig.kernel(rig.load()?, c"suite_scale").is_ok());
    Ok(())
}

fn unknown_names_are_not_found(rig: &Rig) -> Outcome {
    let module = rig.load()?;
    for name in [c"suite_absent", c"suite_", c"suite_scale2", c"suite_counters2"] {
        assert_eq!(rig.kernel(module, name).unwrap_err().failure, Failure::NotFound, "{name:?}");
        assert_eq!(rig.global(module, name).unwrap_err().failure, Failure::NotFound, "{name:?}");
    }
    Ok(())
}

fn kernels_report_their_limits(rig: &Rig) -> Outcome {
    let (module, info) = (rig.load()?, rig.info());
    for (name, parameters) in [(c"suite_scale", 4), (c"suite_bump", 0), (c"suite_shape", 1)] {
        let kernel = rig.kernel(module, name).unwrap();
        assert!((1..=info.max_block_threads).contains(&kernel.max_threads), "{kernel:?}");
        assert!(kernel.static_shared_bytes <= info.max_shared_bytes, "{kernel:?}");
        assert!(kernel.parameters.is_none_or(|count| count == parameters), "{kernel:?}");
        let [small, large] =
            [info.warp_size, kernel.max_threads].map(|threads| rig.occupancy(&kernel, threads, 0));
        assert!(1 <= large && large <= small, "{small} small blocks, {large} large ones");
        assert!(large * kernel.max_threads <= info.threads_per_unit);
    }
    Ok(())
}

fn a_global_is_shared_with_kernels(rig: &Rig) -> Outcome {
    let (module, queue) = (rig.load()?, rig.queue());
    assert_eq!(counters(rig, queue, module), bytes_of([1, 2, 3, 4]));
    let global = rig.global(module, c"suite_counters").unwrap();
    rig.copy(queue, global.part(4, 8), rig.pageable(&bytes_of([20, 30])));
    bump(rig, queue, module);
    bump(rig, queue, module);
    assert_eq!(counters(rig, queue, module), bytes_of([3, 22, 32, 6]));
    Ok(())
}

fn each_load_has_its_own_globals(rig: &Rig) -> Outcome {
    let (first, second, queue) = (rig.load()?, rig.load()?, rig.queue());
    bump(rig, queue, first);
    assert_eq!(counters(rig, queue, first), bytes_of([2, 3, 4, 5]));
    assert_eq!(counters(rig, queue, second), bytes_of([1, 2, 3, 4]));
    rig.unload(first);
    bump(rig, queue, second);
    assert_eq!(counters(rig, queue, second), bytes_of([2, 3, 4, 5]));
    assert_eq!(counters(rig, queue, rig.load()?), bytes_of([1, 2, 3, 4]));
    Ok(())
}
