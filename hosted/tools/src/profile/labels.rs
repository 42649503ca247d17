//! What the report and the trace call a program, a call and a device.

use super::START_UP;
use super::rows::Row;
use crate::Site;
use outboard_engine::Device;

pub(super) fn program() -> String {
    let path = std::fs::read_link("/proc/thread-self/exe").unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn place(row: &Row) -> String {
    if row.name == START_UP { START_UP.to_owned() } else { row.site.to_string() }
}

/// What the call is, and its place without the folders.
pub(crate) fn title(name: &str, site: Site) -> String {
    let source = site.source();
    match source.file.rsplit('/').next() {
        _ if name == START_UP => START_UP.to_owned(),
        None | Some("") => format!("{name} {site}"),
        Some(file) => format!("{name} {file}:{}", source.line),
    }
}

/// Its driver, and its number among that driver's devices.
pub(super) fn device_label(device: &Device) -> String {
    let siblings = Device::all().filter(|other| other.is_like(device));
    let number = siblings.take_while(|&other| !core::ptr::eq(other, device)).count();
    format!("{}:{number}", device.facts().name)
}
