//! Finding devices, or saying why there is none.

use std::path::Path;
use std::{env, fs};

use outboard_core::driver::{Capabilities, Failure, MemoryKind};
use outboard_level_zero::discover;
use outboard_level_zero_sys::*;

use crate::Ending::Unchecked;
use crate::control;
use crate::gpu::{DISCRETE, Gpu, INTEGRATED};
use crate::support::images;

checks!(
    devices_are_described,
    no_context_is_made_before_open,
    open_devices_share_one_context,
    a_driver_without_extensions_works.on("basic"),
    a_driver_without_in_order_lists_is_refused.on("ancient"),
    other_accelerators_are_left_alone.on("no-gpu"),
    no_driver_is_a_reason.with("ZE_ENABLE_ALT_DRIVERS", "/nonexistent.so").ends(Unchecked),
    no_loader_is_a_reason.with("LD_LIBRARY_PATH", loader("broken", &[])).ends(Unchecked),
    an_old_loader_is_a_reason
        .with("LD_LIBRARY_PATH", loader("old", &library_without_calls()))
        .ends(Unchecked),
    a_failed_query_is_a_reason,
);

/// A folder in which this file passes for the loader.
fn loader(name: &str, contents: &[u8]) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ze-loader-{name}"));
    if env::var_os(crate::CHILD).is_none() {
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("libze_loader.so.1"), contents).unwrap();
    }
    folder.display().to_string()
}

fn library_without_calls() -> Vec<u8> {
    env::var_os("OUTBOARD_TEST_ZE_DRIVER").map(|path| fs::read(path).unwrap()).unwrap_or_default()
}

#[track_caller]
fn assert_reason(words: &str) {
    let reason = discover().err().expect("a device was found");
    assert!(reason.contains(words), "{reason}");
}

fn devices_are_described() {
    let found = discover().unwrap();
    let names: Vec<_> = found.iter().map(|it| [&it.name, &it.architecture, &it.uid]).collect();
    assert_eq!(
        names,
        [
            ["Test GPU (discrete)", "spirv64-intel", "00010203-0405-0607-0809-0a0b0c0d0e0f"],
            ["Test GPU (integrated)", "spirv64-intel", "10111213-1415-1617-1819-1a1b1c1d1e1f"],
        ]
    );
    let [discrete, integrated] = [0, 1].map(|index| found[index].driver.info());
    let of_integrated = Capabilities::INTEGRATED | Capabilities::FAST_PAGEABLE_COPY;
    let beside_others = Capabilities::FOREIGN_WORK | Capabilities::FENCE;
    let others = Capabilities::EXCLUSIVE_SHARED_MEMORY | Capabilities::ABORT;
    let all = Capabilities::all() - others - beside_others;
    assert_eq!(discrete.capabilities, all - of_integrated);
    assert_eq!(integrated.capabilities, all);
    assert_eq!((discrete.memory, integrated.memory), (8 << 30, 2 << 30));
    assert_eq!((discrete.compute_units, discrete.warp_size), (6, 32));
    assert_eq!((discrete.threads_per_unit, discrete.max_block_threads), (16 * 7 * 32, 512));
    assert_eq!((discrete.max_block, discrete.max_grid), ([512, 256, 64], [1 << 20, 65535, 65535]));
    assert_eq!(discrete.max_shared_bytes, 64 << 10);
}

fn no_context_is_made_before_open() {
    let driver = discover().unwrap().remove(0).driver;
    assert_eq!(driver.native().context, 0);
    assert!(driver.allocate(MemoryKind::Device, 1).unwrap_err().text.contains("not open"));
    assert!(control::calls("zeContext").is_empty());
    drop(Gpu::try_open(&*driver).unwrap());
    assert_eq!(control::calls("zeContext"), ["zeContextCreate", "zeContextDestroy"]);
    assert_eq!(control::live_objects(), 0);
}

fn open_devices_share_one_context() {
    let found = discover().unwrap();
    let [a, b] = [0, 1].map(|index| Gpu::try_open(&*found[index].driver).unwrap());
    assert!(a.native().context == b.native().context && a.native().device != b.native().device);
    let host = a.memory(MemoryKind::Host, 64).unwrap();
    assert_eq!(b.locked(host).map(|it| it.host), Some(host));
    drop(a);
    assert!(control::calls("zeContextDestroy").is_empty());
    drop(b);
    assert_eq!(control::live_objects(), 0);
}

fn a_driver_without_extensions_works() {
    let found = discover().unwrap();
    let [gpu, peer] = [DISCRETE, INTEGRATED].map(|it| Gpu::try_open(&*found[it].driver).unwrap());
    assert!(
        !gpu.info().capabilities.intersects(Capabilities::PINNING | Capabilities::PAGEABLE_ACCESS)
    );
    assert_eq!(gpu.free_memory(), None);
    // SAFETY: the peer is open, and the lock is refused before it looks at the pages.
    unsafe {
        assert_eq!(gpu.reach_peer(peer.native()), Ok(false));
        assert_eq!(gpu.lock_pages(4096, 4096).unwrap_err().failure, Failure::Unsupported);
    }
    for (kind, largest) in [(MemoryKind::Device, 1 << 30), (MemoryKind::Host, 256 << 20)] {
        assert_eq!(gpu.memory(kind, largest + 1).unwrap_err().failure, Failure::OutOfMemory);
        gpu.memory(kind, largest).unwrap();
    }
    let kernel = gpu.kernel_of(&images::spirv("suite").unwrap(), c"suite_shape").unwrap();
    assert_eq!(kernel.max_threads, 256);
    assert_eq!(gpu.download(gpu.upload(&[1, 2, 3]).unwrap(), 3).unwrap(), [1, 2, 3]);
}

fn a_driver_without_in_order_lists_is_refused() {
    assert_reason("has no in-order command lists");
}

fn other_accelerators_are_left_alone() {
    assert_reason("no GPU");
}

fn no_driver_is_a_reason() {
    assert_reason("finds no GPU driver");
}

fn no_loader_is_a_reason() {
    assert_reason("cannot be opened");
    assert_reason("libze_loader.so.1");
}

fn an_old_loader_is_a_reason() {
    assert_reason("too old");
    assert_reason("zeInit");
}

fn a_failed_query_is_a_reason() {
    discover().unwrap();
    for call in [
        c"zeDriverGetApiVersion",
        c"zeDriverGetExtensionProperties",
        c"zeDeviceGet",
        c"zeDeviceGetProperties",
        c"zeDeviceGetComputeProperties",
        c"zeDeviceGetMemoryProperties",
        c"zeDeviceGetMemoryAccessProperties",
        c"zeDeviceGetCommandQueueGroupProperties",
    ] {
        control::fail(call, 0, u64::MAX, ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS);
        assert_reason(&format!("{}: permission denied", call.to_string_lossy()));
    }
    control::recover();
    assert_eq!(discover().unwrap().len(), 2);
}
