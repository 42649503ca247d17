//! The devices that each back end finds.

use crate::backends;
use crate::device::Device;
use crate::settings::settings;
use outboard_backend::Backend;
use outboard_process::{calls, state};
use std::sync::{LazyLock, OnceLock};

type Found = Result<Vec<&'static Device>, String>;

/// In the order of [`backends::all`].
static FOUND: LazyLock<Vec<OnceLock<Found>>> =
    LazyLock::new(|| backends::all().iter().map(|_| OnceLock::new()).collect());

/// Whether `OUTBOARD_DRIVERS` is set, and names the back end.
pub fn is_asked_for(backend: &dyn Backend) -> bool {
    settings().backends.as_ref().is_some_and(|wanted| wanted.contains(&backend.facts().name))
}

/// The devices of a back end, or why it has none. The first call loads its driver, and opens no device.
pub fn devices(backend: &dyn Backend) -> Result<&'static [&'static Device], &'static str> {
    let mut listed = backends::all().iter().zip(&*FOUND);
    let (&backend, found) = listed
        .find(|(listed, _)| listed.facts().name == backend.facts().name)
        .ok_or("it is not a back end that finds devices")?;
    let found = found.get().unwrap_or_else(|| calls::with_deep_stack(|| discover(backend, found)));
    found.as_deref().map_err(String::as_str)
}

/// The same for the back end of this name.
pub fn devices_of(name: &str) -> Result<&'static [&'static Device], &'static str> {
    devices(backends::named(name).ok_or("there is no such driver")?)
}

#[cold]
fn discover(backend: &'static dyn Backend, found: &'static OnceLock<Found>) -> &'static Found {
    // No lock is held while a driver loads, because a library's constructor may be coming here too.
    let discovered = match settings().backends.is_some() && !is_asked_for(backend) {
        true => Err("OUTBOARD_DRIVERS leaves it out".to_owned()),
        false => backend.discover(&settings().discovery),
    };
    if discovered.is_ok() && !backend.facts().runs_on_host {
        // A GPU's driver does not survive a fork once it has started.
        state::note_use();
    }
    found.get_or_init(|| Ok(discovered?.into_iter().map(|it| Device::add(backend, it)).collect()))
}
