//! The [early start](crate::early_start) of a program from GCC. libgomp loads its plugin only at the first
//! use of a device, so this runs when `outboard run` has preloaded us.

use super::places::Places;
use crate::boundary::guard;
use crate::early_start;
use libloading::os::unix::Library;
use outboard_engine::backends;
use outboard_process::files::find_mapped;

outboard_process::on_load!(ON_LOAD, guard("start", begin));

fn begin() {
    // The executable comes first.
    let has_images = find_mapped(|file| Some(file.names_symbol(c"GOMP_offload_register_ver")));
    if has_images == Some(true)
        && let Some(cuda) = backends::named("cuda")
        && early_start::is_wanted(cuda)
    {
        // SAFETY: the executable was linked with libgomp, which therefore stays.
        unsafe { Places::find(&Library::this()) }.inspect(Places::allow);
        early_start::begin(cuda);
    }
}
