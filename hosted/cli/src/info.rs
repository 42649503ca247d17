//! `outboard info`: the devices of each driver, or why it has none.

use outboard_core::driver::Capabilities;
use outboard_engine::{backends, discovery};
use outboard_tools::size;
use serde::Serialize;

#[derive(Serialize)]
struct Info {
    version: &'static str,
    drivers: Vec<Driver>,
}

#[derive(Serialize)]
struct Driver {
    name: &'static str,
    devices: Vec<Device>,
    why_none: Option<&'static str>,
}

#[derive(Serialize)]
struct Device {
    uid: &'static str,
    name: &'static str,
    architecture: &'static str,
    memory_bytes: u64,
    compute_units: u32,
    unified_shared_memory: bool,
}

fn drivers() -> Vec<Driver> {
    let describe = |&device: &&'static outboard_engine::Device| Device {
        uid: device.uid(),
        name: device.name(),
        architecture: device.architecture(),
        memory_bytes: device.info().memory,
        compute_units: device.info().compute_units,
        unified_shared_memory: device.info().has(Capabilities::PAGEABLE_ACCESS),
    };
    let drivers = backends::all().iter().map(|&backend| {
        let found = discovery::devices(backend);
        let devices = found.unwrap_or_default().iter().map(describe).collect();
        Driver { name: backend.facts().name, devices, why_none: found.err() }
    });
    drivers.collect()
}

pub(crate) fn text() -> String {
    let describe =
        |Device { uid, name, architecture, memory_bytes, unified_shared_memory, .. }| {
            let unified = if unified_shared_memory { ", unified shared memory" } else { "" };
            format!("  {uid}: {name}, {architecture}, {}{unified}\n", size(memory_bytes))
        };
    let list = |Driver { name, devices, why_none }| match why_none {
        None => format!("{name}:\n{}", devices.into_iter().map(describe).collect::<String>()),
        Some(why) => format!("{name}: no device: {why}\n"),
    };
    drivers().into_iter().map(list).collect()
}

pub(crate) fn json() -> String {
    let info = Info { version: env!("CARGO_PKG_VERSION"), drivers: drivers() };
    serde_json::to_string_pretty(&info).unwrap_or_default() + "\n"
}
