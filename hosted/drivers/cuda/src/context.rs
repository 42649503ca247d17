//! The context that a device works in, shared with the rest of the program.

use crate::api::{Api, NOT_PERMITTED, out};
use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use cudarc::driver::sys::{CUcontext, CUctx_st, CUstreamCaptureMode};
use outboard_core::driver::DriverResult;

/// The core orders `open` and `close` with every other call but `attach_thread`, which may find the
/// handle as soon as it is stored.
pub(crate) struct Context {
    pub(crate) api: &'static Api,
    pub(crate) device: c_int,
    handle: AtomicPtr<CUctx_st>,
    /// We hold a reference to the primary context.
    retained: AtomicBool,
}

impl Context {
    pub(crate) fn new(api: &'static Api, device: c_int) -> Self {
        Self { api, device, handle: AtomicPtr::default(), retained: AtomicBool::new(false) }
    }

    pub(crate) fn handle(&self) -> CUcontext {
        self.handle.load(Acquire)
    }

    /// Adopts this thread's current context if it is on our device, and otherwise the primary
    /// context.
    ///
    /// The context's flags are left alone. By default the driver spins in waits, which is what
    /// makes short regions fast.
    pub(crate) fn open(&self) -> DriverResult<()> {
        let api = self.api;
        // SAFETY: each call gets room for its answer.
        let (current, ours, primary) = unsafe {
            let current: CUcontext = out(|context| api.cuCtxGetCurrent(context))?;
            let ours =
                !current.is_null() && out(|device| api.cuCtxGetDevice(device)) == Ok(self.device);
            (current, ours, out(|context| api.cuDevicePrimaryCtxRetain(context, self.device))?)
        };
        self.retained.store(true, Relaxed);
        if ours && current != primary {
            self.close()?;
        }
        self.handle.store(if ours { current } else { primary }, Release);
        Ok(())
    }

    pub(crate) fn close(&self) -> DriverResult<()> {
        let handle = self.handle.swap(core::ptr::null_mut(), Relaxed);
        if !self.retained.swap(false, Relaxed) {
            return Ok(());
        }
        // SAFETY: gives up the reference that `open` took, and leaves no dead context current here.
        unsafe {
            if out(|context| self.api.cuCtxGetCurrent(context)) == Ok(handle) {
                self.api.cuCtxSetCurrent(core::ptr::null_mut())?;
            }
            self.api.cuDevicePrimaryCtxRelease(self.device)
        }
    }

    /// Makes the context current and leaves it so, unless this thread already has a context on the
    /// same device.
    #[inline]
    pub(crate) fn attach(&self) -> DriverResult<()> {
        let (api, ours) = (self.api, self.handle());
        // SAFETY: `out` gives room for the answers, and a context that we hold is alive.
        unsafe {
            let theirs: CUcontext = out(|context| api.cuCtxGetCurrent(context))?;
            let is_right = theirs == ours
                || ours.is_null()
                || !theirs.is_null() && out(|device| api.cuCtxGetDevice(device)) == Ok(self.device);
            if is_right { Ok(()) } else { api.cuCtxSetCurrent(ours) }
        }
    }

    /// Like `enter`, with this thread's stream capture mode relaxed.
    ///
    /// The heap allocates and frees at times that the program cannot foresee. In any other mode,
    /// such a call would invalidate a graph that any thread is capturing.
    pub(crate) fn enter_capture_safe<T>(
        &self,
        call: impl FnOnce(&Api) -> DriverResult<T>,
    ) -> DriverResult<T> {
        let _inside = outboard_process::calls::enter();
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: it swaps a valid mode with the thread's.
        let mut swap = |api: &Api| unsafe { api.cuThreadExchangeStreamCaptureMode(&mut mode) };
        self.enter(|api| {
            swap(api)?;
            let result = call(api);
            // The same swap has just worked, and a failure must not lose what `call` made.
            let _ = swap(api);
            result
        })
    }

    /// Whether the driver refuses this thread's calls, as it does in a stream's callback.
    pub(crate) fn is_in_callback(&self) -> bool {
        // With no context the call would fail anyway, and compute-sanitizer would report that.
        // SAFETY: `out` gives room for the answer.
        let ask = |api: &Api| out(|device| unsafe { api.cuCtxGetDevice(device) });
        !self.handle().is_null() && self.enter(ask).is_err_and(|error| error.code == NOT_PERMITTED)
    }

    /// Runs `call` with the context current. A thread that had another gets it back.
    #[inline]
    pub(crate) fn enter<T>(&self, call: impl FnOnce(&Api) -> DriverResult<T>) -> DriverResult<T> {
        let (api, ours) = (self.api, self.handle());
        // SAFETY: `out` gives room for the answer.
        let theirs: CUcontext = out(|context| unsafe { api.cuCtxGetCurrent(context) })?;
        if theirs == ours {
            return call(api);
        }
        // SAFETY: the device is open, so its context is alive.
        unsafe { api.cuCtxSetCurrent(ours) }?;
        let result = call(api);
        if !theirs.is_null() {
            // SAFETY: it was current a moment ago. If it has been destroyed, ours stays.
            let _ = unsafe { api.cuCtxSetCurrent(theirs) };
        }
        result
    }
}
