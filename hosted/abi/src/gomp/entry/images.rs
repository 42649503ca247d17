//! Loading and unloading a program's images.

use crate::boundary::or_report;
use crate::gomp::image::{self, Contents, Extras};
use crate::gomp::{devices, libgomp, succeeds};
use core::ffi::{c_int, c_uint};
use core::ptr::{null, null_mut};
use outboard_engine::observers::housekeeping;
use outboard_tools as tools;
use outboard_tools::Site;

entry_points! {
    /// Returns the number of entries in `table`, or -1. Not every release passes the
    /// arguments after `table`.
    fn GOMP_OFFLOAD_load_image(
        ordinal: c_int, version: c_uint, contents: &Contents, table: &mut *mut [u64; 2],
        reverse_table: *mut *mut u64, indirect_functions: *const u64,
    ) -> c_int {
        let release = &libgomp::get().release;
        let extras = Extras {
            reverse_table: if release.reverse_offload.is_some() { reverse_table } else { null_mut() },
            indirect_functions: if release.has_indirect_functions { indirect_functions } else { null() },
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

    /// At exit the image stays loaded, and `fini_device` runs its destructors.
    fn GOMP_OFFLOAD_unload_image(ordinal: c_int, _version: c_uint, contents: *const Contents) -> bool {
        outboard_process::state::is_exiting() || succeeds("unloading an image", || {
            let open = devices::opened(ordinal)?;
            open.gpu.synchronize()?;
            let image = open.images.lock().extract_if(.., |image| image.is_from(contents)).next();
            image.map_or(Ok(()), |image| image.run_destructors(&open.gpu).and(image.unload()))
        })
    }
}
