//! The Level Zero loader, opened on first use and kept until the process ends.

use std::error::Error;
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;
use outboard_core::driver::DriverResult;
use outboard_level_zero_sys::*;

use crate::error::{list, translate};

const NAME: &str = "libze_loader.so.1";

pub(crate) struct Loader {
    pub api: Api,
    /// Absent before version 1.10 of the specification.
    init_drivers: ze_pfnInitDrivers_t,
}

pub(crate) fn get() -> Result<&'static Loader, String> {
    static LOADER: OnceLock<Result<Loader, String>> = OnceLock::new();
    outboard_process::calls::get_or_race(&LOADER, open).as_ref().map_err(String::clone)
}

fn open() -> Result<Loader, String> {
    let cause = |error: libloading::Error| error.source().unwrap_or(&error).to_string();
    // SAFETY: the library of this name is the Level Zero loader, which is safe to initialise.
    let library = unsafe { Library::new(NAME) }
        .map_err(|error| format!("the Level Zero loader cannot be opened ({})", cause(error)))?;
    // SAFETY: the type is the header's, and `api` keeps the library open.
    let init_drivers = unsafe { library.get(c"zeInitDrivers") }.ok().and_then(|symbol| *symbol);
    // SAFETY: the bindings come from the loader's own header.
    let api = unsafe { Api::from_library(library) }
        .map_err(|error| format!("the Level Zero loader is too old ({})", cause(error)))?;
    Ok(Loader { api, init_drivers })
}

impl Loader {
    /// The GPU drivers: at least one.
    pub(crate) fn drivers(&self) -> Result<Vec<ze_driver_handle_t>, String> {
        const NONE: &str = "the Level Zero loader finds no GPU driver with a device";
        match self.init_drivers().map_or_else(|| self.init_older_drivers(), Ok) {
            Ok(drivers) if drivers.is_empty() => Err(NONE.to_owned()),
            Ok(drivers) => Ok(drivers),
            Err(error) => Err(format!("{NONE} ({error})")),
        }
    }

    /// Lists drivers with `zeInitDrivers`. It must not be mixed with the older `zeInit`, so that
    /// one is tried only if this finds no driver.
    fn init_drivers(&self) -> Option<Vec<ze_driver_handle_t>> {
        let init = self.init_drivers?;
        let mut kinds = tagged!(ze_init_driver_type_desc_t, ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
            flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU);
        let ask = |count: &mut u32, to| {
            // SAFETY: `list` gives room for `count` handles.
            translate("zeInitDrivers", unsafe { init(count, to, &mut kinds) })
        };
        list(null_mut(), ask).ok().filter(|drivers| !drivers.is_empty())
    }

    fn init_older_drivers(&self) -> DriverResult<Vec<ze_driver_handle_t>> {
        // SAFETY: `zeInit` may be called again, and `list` gives room for `count` handles.
        unsafe {
            ze!(self.api, zeInit(ZE_INIT_FLAG_GPU_ONLY))?;
            list(null_mut(), |count, to| ze!(self.api, zeDriverGet(count, to)))
        }
    }
}
