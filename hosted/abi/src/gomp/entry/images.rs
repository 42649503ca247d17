//! Loading and unloading a program's images.

use crate::boundary::or_report;
use crate::gomp::image::{self, Contents, Extras, Image};
use crate::gomp::libgomp::{self, Abi};
use crate::gomp::{devices, succeeds};
use core::ffi::{c_int, c_uint};
use outboard_engine::observers::housekeeping;
use outboard_tools as tools;
use outboard_tools::Site;

entry_points! {
    /// Returns the number of entries in `table`, or -1. libgomp 12 passes no arguments after
    /// `table`.
    fn GOMP_OFFLOAD_load_image(
        ordinal: c_int, version: c_uint, contents: &Contents, table: &mut *mut [u64; 2],
        reverse_table: *mut *mut u64, indirect_functions: *const u64,
    ) -> c_int {
        let extras = match libgomp::get().abi {
            Abi::Gcc12 => Extras { reverse_table: core::ptr::null_mut(), indirect_functions: core::ptr::null() },
            Abi::Gcc14 => Extras { reverse_table, indirect_functions },
        };
        let _call = tools::resume(tools::profile::START_UP, Site::unknown);
        or_report("loading the program's PTX", -1, || {
            housekeeping(|| {
                let open = devices::opened(ordinal)?;
                open.gpu.attach_thread();
                // SAFETY: the arguments are passed on as libgomp gave them.
                let (image, symbols) = unsafe { image::load(&open.gpu, version, contents, table, extras) }?;
                open.images.lock().push(image);
                Ok(symbols)
            })
        })
    }

    fn GOMP_OFFLOAD_unload_image(ordinal: c_int, _version: c_uint, contents: *const Contents) -> bool {
        outboard_process::state::is_exiting() || succeeds("unloading an image", || {
            let open = devices::opened(ordinal)?;
            open.gpu.synchronize()?;
            let image = open.images.lock().extract_if(.., |image| image.is_from(contents)).next();
            image.map_or(Ok(()), Image::unload)
        })
    }
}
