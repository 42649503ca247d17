use crate::rig::{ONE, Rig, alone, image, kind, message, pattern};
use outboard::{Device, ErrorKind, Kernel, Program, Result, Shape, Thread};

on_each_device! {
    a_kernel_takes_views_and_values_of_any_size,
    each_thread_of_a_grid_runs_once,
    a_bad_launch_is_refused_and_the_queue_goes_on,
    a_program_lives_while_its_queue_needs_it,
    a_variable_has_one_buffer_at_a_time,
    a_bad_image_is_refused_with_its_reason,
    occupancy_follows_the_shape,
}

fn a_kernel_takes_views_and_values_of_any_size(rig: &Rig) -> Result<()> {
    let (queue, data) = (&rig.queue, pattern(1001));
    let (mut input, mut output) = (queue.alloc_pinned(1001)?, queue.alloc(1003)?);
    input.as_mut_slice()?.copy_from_slice(&data);
    rig.scale(queue, output.slice_mut(2..1002)?, input.slice(1..)?, 200)?;
    let scaled = data[1..].iter().map(|element| element.wrapping_mul(200));
    assert!(queue.download(&output)?.into_iter().eq([0, 0].into_iter().chain(scaled).chain([0])));

    let mut result = queue.alloc::<f64>(1)?;
    unsafe { queue.launch(&rig.weigh, ONE, (3u8, [100.0f64, 20.0], 0.5f32, &mut result)) }?;
    assert_eq!(queue.download(&result)?, [320.5]);
    Ok(())
}

fn each_thread_of_a_grid_runs_once(rig: &Rig) -> Result<()> {
    let mut places = rig.queue.alloc::<u32>(48)?;
    unsafe { rig.queue.launch(&rig.places, Shape::new([2, 2, 2], [2, 3, 1]), (&mut places,)) }?;
    let wanted: Vec<_> = (0..48).map(|at| 100 * (at / 24) + 10 * (at / 4 % 6) + at % 4).collect();
    assert_eq!(rig.queue.download(&places)?, wanted);
    Ok(())
}

fn a_bad_launch_is_refused_and_the_queue_goes_on(rig: &Rig) -> Result<()> {
    let (queue, mut buffer) = (&rig.queue, rig.queue.alloc::<u32>(48)?);
    let mut launch = |shape| message(unsafe { queue.launch(&rig.places, shape, (&mut buffer,)) });
    assert_eq!(
        launch(Shape::new([1; 3], [64, 32, 1])),
        "the launch asks for 2048 threads in a block, and the limit is 1024"
    );
    assert_eq!(launch(Shape::new([0, 1, 1], [1; 3])), "bad shape: a launch has a dimension of 0");
    assert!(launch(Shape::covering(usize::MAX)).contains("blocks in one dimension"));
    let too_few = message(unsafe { queue.launch(&rig.scale, ONE, (&mut buffer,)) });
    assert!(too_few.ends_with("scale takes 4 arguments and was given 1"), "{too_few}");
    let wide = message(unsafe {
        queue.launch(&rig.scale, ONE, (&mut buffer, &queue.alloc::<u32>(1)?, 1u8, 1usize))
    });
    assert!(wide.contains(" 4 of ") && wide.contains("usize"), "{wide}");
    assert_eq!(queue.download(&buffer)?, [0; 48]);
    Ok(())
}

fn a_program_lives_while_its_queue_needs_it(rig: &Rig) -> Result<()> {
    let (queue, mut copy) = (&rig.queue, rig.queue.alloc::<u32>(4)?);
    let program = unsafe { Program::load(rig.device, image(rig.device)) }?;
    let (bump, mut counters) = (program.kernel("bump")?, program.global::<u32>(queue, "counters")?);
    let gate = rig.hold(queue)?;
    queue.copy(counters.slice_mut(3..)?, &[40])?;
    unsafe { queue.launch(&bump, ONE, ()) }?;
    queue.copy(&mut copy, &counters)?;
    drop((program, bump, counters));
    assert!(!queue.record()?.is_done()?, "a drop waited");
    drop(gate);
    assert_eq!(queue.download(&copy)?, [11, 2, 3, 40]);
    Ok(())
}

fn a_variable_has_one_buffer_at_a_time(rig: &Rig) -> Result<()> {
    let (queue, other) = (&rig.queue, &rig.device.queue()?);
    let program = unsafe { Program::load(rig.device, image(rig.device)) }?;
    let get = |queue| program.global::<u32>(queue, "counters");
    let mut first = get(queue)?;
    assert_eq!(message(get(queue)), "another buffer still stands for \"counters\"");
    let gate = rig.hold(queue)?;
    queue.fill(&mut first, 5)?;
    drop(first);
    assert_eq!(kind(get(other)), ErrorKind::InvalidInput);
    drop(gate);
    assert_eq!(queue.download(&get(queue)?)?, [5; 4]);
    assert_eq!(other.download(&get(other)?)?, [5; 4]);

    assert_eq!(kind(program.global::<[u8; 3]>(queue, "counters")), ErrorKind::InvalidInput);
    assert_eq!(message(program.kernel("absent")), "the program has no kernel named \"absent\"");
    assert_eq!(kind(program.global::<u8>(queue, "absent")), ErrorKind::NotFound);
    assert_eq!(kind(program.kernel("bu\0mp")), ErrorKind::InvalidInput);
    assert_eq!(kind(get(&Device::of_driver("cpu")?[1].queue()?)), ErrorKind::WrongDevice);
    Ok(())
}

fn a_bad_image_is_refused_with_its_reason(rig: &Rig) -> Result<()> {
    let load = |image: &[u8]| unsafe { Program::load(rig.device, image) };
    assert_eq!(message(load(b"")), "the image is empty");
    assert_eq!(message(load(b"hello")), "the image is in an unknown format");
    let too_new = message(load(b".version 6.0\n.target sm_9990\n"));
    assert!(
        too_new.contains("sm_9990") && too_new.contains(rig.device.architecture()),
        "{too_new}"
    );
    if rig.device.driver() == "cuda" {
        let error = load(b".version 6.0\n.target sm_50\nnonsense;").unwrap_err();
        assert_eq!(error.driver_error().map(|error| error.code), Some(218));
        assert!(error.to_string().contains("nonsense"), "{error}");
    }
    Ok(())
}

fn occupancy_follows_the_shape(rig: &Rig) -> Result<()> {
    let blocks = |threads, bytes| {
        rig.scale.occupancy(Shape::new([1; 3], [threads, 1, 1]).with_shared_bytes(bytes))
    };
    assert_eq!((rig.scale.max_threads(), blocks(0, 0)?, blocks(1025, 0)?), (1024, 0, 0));
    if rig.device.driver() == "cuda" {
        let info = rig.device.info();
        assert_eq!(blocks(256, 0)?, info.threads_per_unit / 256);
        assert_eq!(blocks(256, info.max_shared_bytes)?, 1);
        assert_eq!(blocks(256, info.max_shared_bytes + 1)?, 0);
        assert_eq!(kind(Kernel::from_fn(rig.device, |_: Thread| {})), ErrorKind::Unsupported);
    } else {
        assert_eq!(blocks(256, 0)?, 1);
    }
    Ok(())
}

#[test]
fn a_rust_kernel_checks_its_arguments_and_reports_its_panic() -> Result<()> {
    fn store(thread: Thread, to: &mut [u32], value: u32) {
        to[thread.index()] = value;
    }
    let (_alone, queue) = (alone(), Device::cpu()?.queue()?);
    let store = Kernel::from_fn(queue.device(), store)?;
    let (mut words, mut floats) = (queue.alloc::<u32>(4)?, queue.alloc::<f32>(4)?);
    let refused = unsafe {
        [
            (queue.launch(&store, ONE, (&words, 1u32)), "must be &mut [u32], and is &[u32]"),
            (queue.launch(&store, ONE, (&mut floats, 1u32)), "and is &mut [f32]"),
            (queue.launch(&store, ONE, (0u64, 1u32)), "must be &mut [u32], and is u64"),
            (queue.launch(&store, ONE, (&mut words, 1)), "store must be u32, and is i32"),
        ]
    };
    for (launched, reason) in refused {
        assert!(message(launched.clone()).ends_with(reason), "{launched:?}");
    }
    unsafe { queue.launch(&store, Shape::covering(4), (&mut words, 1u32)) }?;
    let error = queue.download(&words).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panicked);
    assert!(error.to_string().contains("store panicked: index out of bounds: the len is 4"));
    Ok(())
}

#[test]
fn a_queue_that_is_only_awaited_lets_go_of_the_programs_it_has_finished_with() -> Result<()> {
    let (_alone, rig) = (alone(), Rig::new("cpu")?);
    let launch_a_new_program = || -> Result<()> {
        let program = unsafe { Program::load(rig.device, image(rig.device)) }?;
        rig.queue.fill(&mut program.global::<u32>(&rig.queue, "counters")?, 0)?;
        unsafe { rig.queue.launch(&program.kernel("bump")?, ONE, ()) }
    };
    // Each loaded image is mapped from a file of its own.
    let loaded = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains("r-xp") && line.contains("/memfd:")).count()
    };
    let (before, gate) = (loaded(), rig.hold(&rig.queue)?);
    (0..3).try_for_each(|_| launch_a_new_program())?;
    assert_eq!(loaded(), before + 3);
    drop(gate);
    for _ in 0..3 {
        pollster::block_on(rig.queue.record()?)?;
        launch_a_new_program()?;
        assert_eq!(loaded(), before + 1);
    }
    Ok(())
}

#[test]
fn a_cpu_image_takes_integers_and_refuses_what_would_arrive_wrong() -> Result<()> {
    let (_alone, queue) = (alone(), Device::cpu()?.queue()?);
    let widen = unsafe { Program::load(queue.device(), image(queue.device())) }?.kernel("widen")?;
    let mut to = queue.alloc::<i64>(3)?;
    unsafe { queue.launch(&widen, ONE, (&mut to, -3i8, -300i16, 200u8)) }?;
    let refused = unsafe {
        [
            (queue.launch(&widen, ONE, (&mut to, 1.0f32, 0, 0)), "2 of widen is f32,"),
            (queue.launch(&widen, ONE, (&mut to, 0, 1.0f64, 0)), "3 of widen is f64,"),
            (queue.launch(&widen, ONE, (&mut to, 0, 0, [1.0f32; 2])), "4 of widen is [f32; 2],"),
            (queue.launch(&widen, ONE, (&mut to, 1u128, 0, 0)), "2 of widen is u128,"),
        ]
    };
    for (launched, reason) in refused {
        assert_eq!(kind(launched.clone()), ErrorKind::Unsupported);
        assert!(message(launched.clone()).contains(reason), "{launched:?}");
    }
    assert_eq!(queue.download(&to)?, [-3, -300, 200]);
    Ok(())
}

#[test]
fn a_profile_names_each_rust_kernel() -> Result<()> {
    fn first(_: Thread) {}
    fn second(_: Thread) {}
    if std::env::var_os("OUTBOARD_PROFILE").is_some() {
        let queue = Device::cpu()?.queue()?;
        let device = queue.device();
        for kernel in [Kernel::from_fn(device, first)?, Kernel::from_fn(device, second)?] {
            unsafe { queue.launch(&kernel, ONE, ()) }?;
        }
        return queue.wait();
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.arg("a_profile_names_each_rust_kernel").env("OUTBOARD_PROFILE", "time");
    let profile = String::from_utf8(again.output().unwrap().stderr).unwrap();
    assert!(profile.contains("::first") && profile.contains("::second"), "{profile}");
    Ok(())
}

#[test]
fn source_is_refused_on_a_device_with_no_compiler() -> Result<()> {
    let error = unsafe { Program::compile(Device::cpu()?, "", &[]) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().ends_with("its driver has no compiler for source text"), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU and NVRTC"]
fn cuda_source_is_compiled_with_its_options_and_current_headers() -> Result<()> {
    let (_alone, queue) = (alone(), Device::of_driver("cuda")?[0].queue()?);
    // A `float4` is aligned to 16 bytes, and the Rust array that stands for it to 4.
    let kernel = r#"extern "C" __global__ void set(float *to, float4 v) { *to = v.w * SCALE; }"#;
    let run = |source: &str, options: &[&str]| {
        let set = unsafe { Program::compile(queue.device(), source, options) }?.kernel("set")?;
        let mut result = queue.alloc::<f32>(1)?;
        unsafe { queue.launch(&set, ONE, (&mut result, [1f32, 2., 3., 4.])) }?;
        Ok::<_, outboard::Error>(queue.download(&result)?[0])
    };
    for (option, wanted) in [("-DSCALE=2", 8.0), ("-DSCALE=3", 12.0), ("-DSCALE=2", 8.0)] {
        assert_eq!(run(kernel, &[option])?, wanted);
    }
    let folder = tempfile::tempdir().unwrap();
    let (source, option) =
        (format!("#include <scale.h>\n{kernel}"), format!("-I{}", folder.path().display()));
    for scale in [5f32, 6.] {
        std::fs::write(folder.path().join("scale.h"), format!("#define SCALE {scale}")).unwrap();
        assert_eq!(run(&source, &[&option])?, 4.0 * scale);
    }
    let error = run(kernel, &[]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("\"SCALE\" is undefined"), "{error}");
    Ok(())
}
