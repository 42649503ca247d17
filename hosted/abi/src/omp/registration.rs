//! The calls by which a library announces its images when it is loaded, and withdraws them.

use super::ffi::Descriptor;
use super::library::{self, Library};
use super::{chains, devices, libomp, loading, tool};
use crate::early_start;
use outboard_engine::loader::{RpcCallback, register_rpc_callback};
use outboard_process::{exit, state};

export! {
    fn __tgt_register_lib(descriptor: *const Descriptor) {
        // SAFETY: clang passes its descriptor, which lives until it is unregistered.
        let Some(library) = (unsafe { descriptor.as_ref().map(|descriptor| Library::read(descriptor)) }) else { return };
        forget(descriptor.addr(), |_| true);
        let first_backend = devices::backends_of(&library).next().filter(|_| library.is_main);
        library::add(library);
        libomp::look_up_all();
        tool::connect();
        devices::library_added();
        // A tool is to see the program's own calls, and the start where the program causes it.
        if !tool::is_active() {
            chains::library_added(descriptor.addr() as u64);
            // The executable registers last, so the start does not compete with the loader.
            if let Some(backend) = first_backend.filter(|&it| early_start::is_wanted(it)) {
                early_start::begin(backend);
            }
        }
    }

    fn __tgt_unregister_lib(descriptor: *const Descriptor) {
        // At exit it stays, for the destructors that are still to come.
        if !state::is_exiting() {
            forget(descriptor.addr(), |library| !library.is_main);
        }
    }

    fn __tgt_register_rpc_callback(callback: Option<RpcCallback>) {
        // SAFETY: the program vouches for its callback.
        callback.into_iter().for_each(|callback| unsafe { register_rpc_callback(callback) });
    }

    fn __tgt_register_requires(clauses: i64) {
        library::add_requirements(clauses as u64);
    }
}

fn forget(descriptor: usize, may_go: impl Fn(&Library) -> bool) {
    if let Some(library) = library::remove(descriptor, may_go) {
        loading::unload(&library);
        chains::library_removed(descriptor as u64);
        // The library's own handler is gone now, and this lets the C library use its place again.
        exit::watch();
    }
}
