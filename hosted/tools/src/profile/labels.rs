//! What the report and the trace call a program, a call and a device.

use super::START_UP;
use super::rows::Row;
use outboard_engine::Device;

pub(super) fn program() -> String {
    let path = std::fs::read_link("/proc/thread-self/exe").unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn place(row: &Row) -> String {
    if row.name == START_UP { START_UP.to_owned() } else { row.site.to_string() }
}

/// What the call is, and its place without the folders.
pub(super) fn title(row: &Row) -> String {
    let source = row.site.source();
    match source.file.rsplit('/').next() {
        _ if row.name == START_UP => START_UP.to_owned(),
        None | Some("") => format!("{} {}", row.name, row.site),
        Some(file) => format!("{} {file}:{}", row.name, source.line),
    }
}

/// Its driver, and its number among that driver's devices.
pub(super) fn device_label(device: &Device) -> String {
    let siblings = Device::all().filter(|other| other.is_like(device));
    let number = siblings.take_while(|&other| !core::ptr::eq(other, device)).count();
    format!("{}:{number}", device.facts().name)
}
