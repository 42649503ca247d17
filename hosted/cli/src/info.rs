//! `outboard info`: the devices of each driver, or why it has none.

use outboard::internal::watch::size;
use outboard::internal::{Device, Platform};
use outboard_core::driver::Capabilities;
use serde_json::json;

pub(crate) fn text() -> String {
    let describe = |device: &Device| {
        let info = device.info();
        let unified =
            if info.has(Capabilities::PAGEABLE_ACCESS) { ", unified shared memory" } else { "" };
        format!(
            "  {}: {}, {}, {}{unified}\n",
            device.uid(),
            device.name(),
            device.architecture(),
            size(info.memory)
        )
    };
    let list = |platform: Platform| match platform.devices() {
        Ok(devices) => {
            format!("{}:\n{}", platform.name(), devices.iter().map(describe).collect::<String>())
        }
        Err(why) => format!("{}: no device: {why}\n", platform.name()),
    };
    Platform::ALL.map(list).concat()
}

pub(crate) fn json() -> String {
    let describe = |device: &Device| {
        let info = device.info();
        json!({
            "uid": device.uid(),
            "name": device.name(),
            "architecture": device.architecture(),
            "memory_bytes": info.memory,
            "compute_units": info.compute_units,
            "unified_shared_memory": info.has(Capabilities::PAGEABLE_ACCESS),
        })
    };
    let list = |platform: Platform| {
        let found = platform.devices();
        let devices: Vec<_> = found.unwrap_or_default().iter().map(describe).collect();
        json!({ "name": platform.name(), "devices": devices, "why_none": found.err() })
    };
    format!(
        "{:#}\n",
        json!({ "version": env!("CARGO_PKG_VERSION"), "drivers": Platform::ALL.map(list) })
    )
}
