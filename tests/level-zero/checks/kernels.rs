//! Images, build logs, and the kinds of kernel parameter.

use outboard_core::driver::{Arguments, Failure, Launch};

use crate::control::calls;
use crate::gpu::{DISCRETE, Gpu, INTEGRATED, single};
use crate::support::images::{container, native, spirv};

checks!(
    structures_and_vectors_are_unpacked,
    narrow_parameters_get_their_size_at_once,
    a_native_binary_alone_takes_words,
    too_few_arguments_are_refused,
    dynamic_shared_memory_is_a_local_parameter,
    a_kernel_can_require_its_block,
    kernels_may_reach_all_memory,
    a_kernel_is_made_once,
    the_build_log_is_passed_on,
    parts_are_linked,
    the_first_alternative_that_builds_is_taken,
    a_bad_container_is_refused,
);

fn features() -> Vec<u8> {
    spirv("features").unwrap()
}

fn structures_and_vectors_are_unpacked() {
    let gpu = Gpu::open(DISCRETE);
    let (kernel, out) =
        (gpu.kernel_of(&features(), c"unpack").unwrap(), gpu.upload(&[0; 6]).unwrap());
    let mut packed = [0xCC; 72];
    for (at, bytes) in [
        (0, &[1][..]),
        (8, &[2]),
        (16, &3f64.to_ne_bytes()),
        (28, &4i16.to_ne_bytes()),
        (32, &5u16.to_ne_bytes()),
        (60, &6f32.to_ne_bytes()),
        (64, &out.to_ne_bytes()),
    ] {
        packed[at..][..bytes.len()].copy_from_slice(bytes);
    }
    gpu.run(&Launch::single(kernel, Arguments::Packed(&packed))).unwrap();
    assert_eq!(gpu.download(out, 6).unwrap(), [1, 2, 3, 4, 5, 6]);
    assert!(gpu.run(&single(kernel, &[0; 5])).unwrap_err().text.contains("wider than a word"));
}

/// Runs `narrow`, and counts the sizes that Level Zero refused.
fn narrow(gpu: &Gpu, image: &[u8]) -> usize {
    let (kernel, out) = (gpu.kernel_of(image, c"narrow").unwrap(), gpu.upload(&[0; 4]).unwrap());
    let word = 0x8877_6655_4433_2211;
    gpu.run(&single(kernel, &[word, word, word, word, out])).unwrap();
    assert_eq!(gpu.download(out, 4).unwrap(), [0x11, 0x2211, 0x4433_2211, word]);
    calls("zeKernelSetArgumentValue refused").len()
}

fn narrow_parameters_get_their_size_at_once() {
    let gpu = Gpu::open(DISCRETE);
    assert_eq!([features(), native(&features(), true)].map(|image| narrow(&gpu, &image)), [0, 0]);
}

fn a_native_binary_alone_takes_words() {
    let (gpu, image) = (Gpu::open(DISCRETE), native(&features(), false));
    assert_eq!(narrow(&gpu, &image), 3 + 2 + 1);
    let launch = single(gpu.kernel_of(&image, c"narrow").unwrap(), &[]);
    let packed = launch.with_arguments(Arguments::Packed(&[0; 24]));
    assert_eq!(gpu.run(&packed).unwrap_err().failure, Failure::Unsupported);
}

fn too_few_arguments_are_refused() {
    let gpu = Gpu::open(DISCRETE);
    let [known, unknown] =
        [true, false].map(|it| gpu.kernel_of(&native(&features(), it), c"narrow").unwrap());
    let short = Launch::single(known, Arguments::Packed(&[0; 23]));
    for launch in [short, single(known, &[0; 4]), single(unknown, &[0; 4])] {
        assert!(gpu.run(&launch).unwrap_err().text.contains("more arguments"));
    }
    assert!(calls("zeCommandListAppendLaunchKernel").is_empty());
}

fn dynamic_shared_memory_is_a_local_parameter() {
    let gpu = Gpu::open(DISCRETE);
    let kernel = gpu.kernel_of(&features(), c"sum_blocks").unwrap();
    let numbers: Vec<u64> = (0..640).map(|i| i * i).collect();
    let words = [gpu.upload(&numbers).unwrap(), 0, gpu.upload(&[0; 5]).unwrap()];
    let launch = Launch::new(kernel, [5, 1, 1], [128, 1, 1], Arguments::Words(&words));
    gpu.run(&launch.with_shared_bytes(1024)).unwrap();
    let sums: Vec<u64> = numbers.chunks(128).map(|block| block.iter().sum()).collect();
    assert_eq!(gpu.download(words[2], 5).unwrap(), sums);
    // SAFETY: the kernel is live.
    let blocks = [0, 20 << 10].map(|bytes| unsafe { gpu.occupancy(&kernel, 100, bytes) }.unwrap());
    assert_eq!(blocks, [16 * 7 / 4, 3]);
}

fn a_kernel_can_require_its_block() {
    let gpu = Gpu::open(INTEGRATED);
    let kernel = gpu.kernel_of(&features(), c"transpose").unwrap();
    assert_eq!((kernel.max_threads, kernel.static_shared_bytes), (16, 128));
    let words = [Vec::from_iter(0..144), vec![0; 144]].map(|it| gpu.upload(&it).unwrap());
    let launch = Launch::new(kernel, [3, 3, 1], [4, 4, 1], Arguments::Words(&words));
    let wrong =
        gpu.run(&Launch::new(kernel, launch.grid, [16, 1, 1], launch.arguments)).unwrap_err();
    assert_eq!(wrong.text, "the kernel cannot have this block");
    gpu.run(&launch).unwrap();
    let transposed = Vec::from_iter((0..144).map(|i| i % 12 * 12 + i / 12));
    assert_eq!(gpu.download(words[1], 144).unwrap(), transposed);
}

fn kernels_may_reach_all_memory() {
    let gpu = Gpu::open(DISCRETE);
    let kernel = gpu.kernel_of(&features(), c"chase").unwrap();
    let words = [gpu.upload(&[42]).unwrap(), 0].map(|word| gpu.upload(&[word]).unwrap());
    gpu.run(&single(kernel, &words)).unwrap();
    assert_eq!(gpu.download(words[1], 1).unwrap(), [42]);
    assert!(calls("zeCommandListAppendLaunchKernel")[0].ends_with("indirect=7"));
}

fn a_kernel_is_made_once() {
    let gpu = Gpu::open(DISCRETE);
    let module = gpu.module(&features(), &mut String::new()).unwrap();
    // SAFETY: the module is loaded.
    let [first, again] = [(); 2].map(|()| unsafe { gpu.kernel(module, c"chase") }.unwrap());
    assert_eq!((first, first.max_threads, calls("zeKernelCreate").len()), (again, 192, 1));
}

fn the_build_log_is_passed_on() {
    let (gpu, image) = (Gpu::open(DISCRETE), features());
    for (image, call, words) in [
        (&image[..image.len() - 4], "zeModuleCreate", "the module is malformed"),
        (&spirv("importer").unwrap(), "zeModuleDynamicLink", "triple"),
    ] {
        let mut log = String::new();
        assert_eq!(gpu.module(image, &mut log).unwrap_err().call, call);
        assert!(log.contains(words), "{log}");
    }
}

fn parts_are_linked() {
    let gpu = Gpu::open(DISCRETE);
    let [importer, exporter] = ["importer", "exporter"].map(|name| spirv(name).unwrap());
    for parts in [[&importer[..], &exporter], [&exporter, &importer]] {
        let (image, mut log) = (container("1.0", &[("1\0\0", &parts)]), String::new());
        let module = gpu.module(&image, &mut log).unwrap_or_else(|error| panic!("{error}: {log}"));
        // SAFETY: the module is loaded.
        let (kernel, offset) =
            unsafe { (gpu.kernel(module, c"call_library"), gpu.global(module, c"library_offset")) };
        let out = gpu.upload(&[0]).unwrap();
        gpu.run(&single(kernel.unwrap(), &[7, out])).unwrap();
        assert_eq!(gpu.download(out, 1).unwrap(), [121]);
        assert_eq!(gpu.download(offset.unwrap().address, 1).unwrap(), [100]);
    }
}

fn the_first_alternative_that_builds_is_taken() {
    let image = container(
        "1.0",
        &[
            ("0\0\0", &[b"for another GPU"]),
            ("7\0\0", &[b"of a future format"]),
            ("1\0-ze-opt-disable\0-g", &[&features()]),
            ("1\0\0", &[&features()]),
        ],
    );
    for (index, large) in [(DISCRETE, true), (INTEGRATED, false)] {
        Gpu::open(index).kernel_of(&image, c"chase").unwrap();
        let builds = calls("zeModuleCreate");
        assert!(builds.len() == 2 && builds[1].ends_with(" -ze-opt-disable -g"), "{builds:?}");
        assert_eq!(builds[1].contains("greater-than-4GB"), large);
    }
}

fn a_bad_container_is_refused() {
    let gpu = Gpu::open(DISCRETE);
    for (image, words) in [
        (container("2.0", &[("1\0\0", &[&features()])]), "unknown version"),
        (container("1.0", &[("1\0\0", &[])]), "no code"),
        (container("1.0", &[("1\0\0", &[&[]])]), "no code"),
        (container("1.0", &[("1\0\0", &[&features()])])[..200].to_vec(), "neither SPIR-V nor"),
    ] {
        let error = gpu.module(&image, &mut String::new()).unwrap_err();
        assert!(error.text.contains(words), "{error}");
    }
}
