//! Loading images, and finding what they hold.

use outboard_core::driver::{Arguments, Failure, Launch, Module, Queue};

use super::launches::words;
use crate::rig::{Log, Owned, Rig, Span};
use crate::verdict::{Outcome, ensure, refusal, skip_unless};

checks!("modules":
    a_bad_image_is_refused,
    a_bad_object_is_not_linked,
    unloaded_modules_can_be_loaded_again,
    unknown_names_are_not_found,
    kernels_report_their_limits,
    a_global_is_shared_with_kernels,
    each_load_has_its_own_globals,
);

const NO_IMAGE: &[u8] = b"This is not an image. Nor is this. Nor is any of what follows, which is \
    only here so that the text is longer than the header of any format that a driver may look for.\0";

fn bump(rig: &Rig, queue: Queue, module: Module) -> Outcome {
    rig.launch(queue, &Launch::single(rig.kernel(module, c"suite_bump")?, Arguments::Words(&[])))
}

fn counters(rig: &Rig, module: Module) -> Outcome<Span> {
    skip_unless(rig.size(4) == 4, "DMA cannot copy single counters")?;
    let global = rig.global(module, c"suite_counters")?;
    ensure(global.len == 16, "a global has the wrong size").map(|()| global)
}

#[track_caller]
fn expect_counters(rig: &Rig, queue: Queue, module: Module, wanted: [u32; 4]) -> Outcome {
    rig.expect(queue, counters(rig, module)?, &words(&wanted), "a global has the wrong value")
}

fn a_bad_image_is_refused(rig: &Rig) -> Outcome {
    rig.image()?;
    for image in [&b"?"[..], NO_IMAGE.split_last().map_or(NO_IMAGE, |(_, text)| text)] {
        refusal(rig.try_load(image, &mut Log(false))?, "it loaded what is no image")?;
    }
    rig.kernel(rig.load()?, c"suite_scale")?;
    Ok(())
}

fn a_bad_object_is_not_linked(rig: &Rig) -> Outcome {
    rig.image()?;
    let mut is_linked = false;
    // SAFETY: the object is not code at all, and ends in a zero byte.
    let result =
        unsafe { rig.driver.link(&[NO_IMAGE], None, &mut Log(false), &mut |_| is_linked = true) };
    let failure = refusal(result, "it linked what is no object")?;
    ensure(!is_linked, "a link that failed gave an image")?;
    skip_unless(failure != Failure::Unsupported, "the driver lacks `link`")
}

fn unloaded_modules_can_be_loaded_again(rig: &Rig) -> Outcome {
    (0..10).try_for_each(|_| rig.release(Owned::Module(rig.load()?)))
}

fn unknown_names_are_not_found(rig: &Rig) -> Outcome {
    let module = rig.load()?;
    for name in [c"suite_absent", c"suite_", c"suite_scale2", c"suite_counters2"] {
        let kernel = refusal(rig.kernel(module, name), "it found a kernel that is not there")?;
        let global = refusal(rig.global(module, name), "it found a global that is not there")?;
        ensure([kernel, global] == [Failure::NotFound; 2], "the error is not `NotFound`")?;
    }
    Ok(())
}

fn kernels_report_their_limits(rig: &Rig) -> Outcome {
    let (module, info) = (rig.load()?, rig.info());
    for (name, parameters) in [(c"suite_scale", 4), (c"suite_bump", 0), (c"suite_shape", 1)] {
        let kernel = rig.kernel(module, name)?;
        let fits = (1..=info.max_block_threads).contains(&kernel.max_threads)
            && kernel.static_shared_bytes <= info.max_shared_bytes;
        ensure(fits, "a kernel's limits are beyond the device's")?;
        let is_right = kernel.parameters.is_none_or(|count| count == parameters);
        ensure(is_right, "a kernel has the wrong number of parameters")?;
        let small = rig.occupancy(&kernel, info.warp_size, 0)?;
        let large = rig.occupancy(&kernel, kernel.max_threads, 0)?;
        ensure(1 <= large && large <= small, "no large block is resident, or fewer small ones")?;
        let threads = large.saturating_mul(kernel.max_threads);
        ensure(threads <= info.threads_per_unit, "more threads are resident than a unit has")?;
    }
    Ok(())
}

fn a_global_is_shared_with_kernels(rig: &Rig) -> Outcome {
    let (module, queue) = (rig.load()?, rig.queue()?);
    expect_counters(rig, queue, module, [1, 2, 3, 4])?;
    rig.copy(queue, counters(rig, module)?.part(4, 8), rig.pageable(8, &words(&[20, 30]))?)?;
    bump(rig, queue, module)?;
    bump(rig, queue, module)?;
    expect_counters(rig, queue, module, [3, 22, 32, 6])
}

fn each_load_has_its_own_globals(rig: &Rig) -> Outcome {
    let (first, second, queue) = (rig.load()?, rig.load()?, rig.queue()?);
    bump(rig, queue, first)?;
    expect_counters(rig, queue, first, [2, 3, 4, 5])?;
    expect_counters(rig, queue, second, [1, 2, 3, 4])?;
    rig.release(Owned::Module(first))?;
    bump(rig, queue, second)?;
    expect_counters(rig, queue, second, [2, 3, 4, 5])?;
    expect_counters(rig, queue, rig.load()?, [1, 2, 3, 4])
}
