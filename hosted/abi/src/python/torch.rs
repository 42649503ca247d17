//! The functions of PyTorch's `CUDAPluggableAllocator`, and the C++ exceptions that it expects.
//!
//! PyTorch does not look at what an allocator returns, and would run kernels on a null pointer. So
//! a failure must be thrown. We link to neither PyTorch nor the C++ library: the package finds the
//! few functions that it takes, and hands them to [`prepare`].

use super::graphs::PoolId;
use super::{gpu, last_refusal};
use crate::boundary::{guard, quick};
use core::ffi::{c_char, c_int};
use outboard_engine::{fatal, say};
use outboard_process::state;
use std::sync::OnceLock;

/// libstdc++'s `std::string`, which points into itself and so must not move.
type CxxString = [usize; 4];

/// `c10::SourceLocation`.
#[repr(C)]
struct SourceLocation {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// The start of a virtual table, in the Itanium C++ ABI. Objects point to `destroy`.
#[repr(C)]
struct VirtualTable {
    offset: usize,
    type_info: usize,
    destroy: usize,
}

/// libstdc++'s `std::function<bool(cudaStream_t)>`. It moves by a copy of its bytes, and is empty
/// once its functions are null.
#[repr(C)]
#[derive(Default)]
pub(super) struct CxxFilter {
    state: [usize; 2],
    manage: Option<unsafe extern "C" fn(*mut Self, *const Self, c_int) -> bool>,
    invoke: Option<unsafe extern "C-unwind" fn(*const Self, &u64) -> bool>,
}

impl CxxFilter {
    fn accepts(&self, stream: u64) -> bool {
        // SAFETY: this is the call that `std::function` makes. PyTorch's own allocator too keeps
        // the filter until the capture ends, and calls it from any thread.
        self.invoke.is_some_and(|invoke| unsafe { invoke(self, &stream) })
    }
}

impl Drop for CxxFilter {
    fn drop(&mut self) {
        const DESTROY: c_int = 3;
        let (manage, this) = (self.manage, &raw mut *self);
        // SAFETY: this is the call that the destructor of `std::function` makes.
        manage.map(|manage| unsafe { manage(this, this, DESTROY) });
    }
}

/// The addresses of `_CXX` in the package's `_torch.py`, in that order.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Cxx {
    throw_runtime_error: unsafe extern "C-unwind" fn(*const c_char) -> !,
    allocate_exception: unsafe extern "C" fn(usize) -> *mut *const usize,
    throw: unsafe extern "C-unwind" fn(*mut *const usize, usize, usize) -> !,
    make_string: unsafe extern "C-unwind" fn(*mut CxxString, *const c_char, *const u8),
    destroy_string: unsafe extern "C" fn(*mut CxxString),
    /// These two are missing in a PyTorch that was built for the strings of GCC 4.
    make_error:
        Option<unsafe extern "C-unwind" fn(*mut *const usize, SourceLocation, *mut CxxString)>,
    out_of_memory: Option<&'static VirtualTable>,
}

/// Several times the size of a `c10::Error`, which differs between releases.
const ERROR_BYTES: usize = 2048;

static CXX: OnceLock<Cxx> = OnceLock::new();

pub(super) extern "C" fn prepare(cxx: &Cxx) {
    CXX.get_or_init(|| *cxx);
}

/// Throws this thread's last refusal. Programs catch `c10::OutOfMemoryError` to try a smaller
/// batch, and PyTorch does to try a convolution that needs less room.
#[cold]
fn throw() -> ! {
    let Some(cxx) = CXX.get() else { fatal(format_args!("PyTorch's allocator was not prepared")) };
    let (mut is_out_of_memory, mut string) = (false, [0; 4]);
    let text = last_refusal(&mut is_out_of_memory);
    let place =
        SourceLocation { function: c"allocate".as_ptr(), file: c"outboard".as_ptr(), line: 0 };
    // SAFETY: the types are those in the functions' mangled names. `OutOfMemoryError` adds only its
    // virtual table to `Error`. No frame that the exception passes has anything to drop.
    unsafe {
        let (true, Some(make_error), Some(table)) =
            (is_out_of_memory, cxx.make_error, cxx.out_of_memory)
        else {
            (cxx.throw_runtime_error)(text)
        };
        let error = (cxx.allocate_exception)(ERROR_BYTES);
        (cxx.make_string)(&raw mut string, text, &0);
        make_error(error, place, &raw mut string);
        (cxx.destroy_string)(&raw mut string);
        error.write(&raw const table.destroy);
        (cxx.throw)(error, table.type_info, table.destroy)
    }
}

pub(super) unsafe extern "C-unwind" fn allocate(size: usize, device: c_int, stream: u64) -> u64 {
    if size == 0 {
        return 0;
    }
    // SAFETY: PyTorch gives the stream that it is about to use.
    match unsafe { super::allocate(size, device, stream) } {
        0 => throw(),
        address => address,
    }
}

pub(super) unsafe extern "C" fn free(address: u64, _size: usize, device: c_int, _stream: u64) {
    // SAFETY: PyTorch's rule is that any other stream which uses a tensor is recorded.
    unsafe { super::free(address, device) }
}

/// PyTorch calls it for other libraries' memory too, and does not say which device it is on.
pub(super) extern "C" fn record_stream(address: u64, stream: u64) {
    quick("record_stream", || gpu::all_open().for_each(|gpu| gpu.record_stream(address, stream)));
}

pub(super) extern "C" fn empty_cache() {
    guard("empty_cache", || {
        if let Err(refusal) = gpu::trim_all() {
            say(format_args!("error: empty_cache: {}", refusal.cause));
        }
    });
}

/// `filter` picks the capture's streams. The caller destroys what is left of it.
pub(super) extern "C" fn begin_capture(device: c_int, pool: PoolId, filter: &mut CxxFilter) {
    guard("capture_begin", || {
        // If the device does not open, the capture's first allocation says why.
        let Ok(gpu) = gpu::open(device) else { return };
        let filter = core::mem::take(filter);
        gpu.graphs.lock().begin_capture(pool, Box::new(move |stream| filter.accepts(stream)));
    });
}

pub(super) extern "C" fn end_capture(device: c_int, pool: PoolId) {
    guard("capture_end", || gpu::if_open(device).map(|it| it.graphs.lock().end_capture(pool)));
}

pub(super) unsafe extern "C" fn release_pool(device: c_int, pool: PoolId) {
    guard("destroying a graph", || {
        let Some(gpu) = gpu::if_open(device).filter(|_| !state::is_exiting()) else { return };
        let kept = gpu.graphs.lock().release(pool);
        // SAFETY: the pool's graphs cannot be replayed again.
        kept.into_iter().for_each(|address| unsafe { gpu.free_after_fence(address) });
    });
}
