//! Connects to libomp's tool when the first library registers, and takes leave of it at exit.

use super::super::{libomp, target};
use super::link::{ACTIVE, Client, Data, Finalize, initialize, is_active, link};
use super::{lifetimes, observe_if_active, trace};
use crate::boundary::guard;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering};
use outboard_process::{calls, exit, state, threads};
use parking_lot::Mutex;

/// Those of the libraries that have connected to us in turn.
static FINALIZERS: Mutex<Vec<Finalize>> = Mutex::new(Vec::new());

/// The tool must hear of the devices' end before its own, which comes with libomp's destructor.
fn exiting() {
    if state::check_fork().is_ok() {
        guard("exit", lifetimes::close_all);
    }
    ACTIVE.store(false, Ordering::Release);
}

/// libomp would finish the outstanding `nowait` constructs only after the trace has ended.
fn exit_began() {
    if trace::is_in_use()
        && is_active()
        && !state::is_forked()
        && !calls::is_inside()
        && threads::is_main()
        && !libomp::in_parallel()
    {
        libomp::wait_for_tasks();
    }
    exiting();
}

unsafe extern "C" fn finalize(_data: *mut Data) {
    exiting();
    let finalizers = core::mem::take(&mut *FINALIZERS.lock());
    // SAFETY: each was given to us to be called now.
    finalizers.into_iter().for_each(|finalize| unsafe { finalize(null_mut()) });
}

/// Has libomp start its tool, if there is one. The first library to register calls it, because
/// later on we may be inside libomp's own start, where it cannot tell yet.
pub(in crate::omp) fn connect() {
    static US: Client = Client { initialize: Some(initialize), finalize: Some(finalize), data: 0 };
    static ASKED: AtomicBool = AtomicBool::new(false);
    if ASKED.swap(true, Ordering::Relaxed) {
        return;
    }
    // SAFETY: libomp only reads the structure, which lives for ever.
    if unsafe { libomp::ompt_libomp_connect((&raw const US).cast()) }.is_none() {
        ASKED.store(false, Ordering::Relaxed);
    }
    if is_active() {
        target::known().into_iter().for_each(observe_if_active);
        static BEFORE_LIBOMP_ENDS: exit::Point = exit::Point::new(exit_began);
        BEFORE_LIBOMP_ENDS.renew();
    }
}

export! {
    /// How LLVM 19's plugins, and libraries like them, reach the tool through us.
    fn ompt_libomptarget_connect(client: *const Client) {
        connect();
        // SAFETY: the caller gives null or a structure with its own functions.
        unsafe {
            let Some((client, link)) = client.as_ref().zip(link()) else { return };
            FINALIZERS.lock().extend(client.finalize);
            client.initialize.map(|initialize| initialize(Some(link.lookup), 0, null_mut()));
        }
    }
}
