//! The layouts of trace records, and the clock that their times are on.

use core::ffi::{CStr, c_int, c_uint};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

/// A time of [`outboard_tools::now`] as an `ompt_device_time_t`.
///
/// That counts nanoseconds from 1970, because HPCToolkit puts it beside the host's real time without
/// translating it. It does not jump when the system's clock is set.
pub(super) fn device_time(time: u64) -> u64 {
    static OFFSET: LazyLock<u64> = LazyLock::new(|| {
        let read = |_| {
            let before = outboard_tools::now();
            let real = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            (outboard_tools::now() - before, (real.as_nanos() as u64).wrapping_sub(before))
        };
        // The quickest reading is one in which the thread was not interrupted.
        (0..4).map(read).min().map_or(0, |(_, offset)| offset)
    });
    time.wrapping_add(*OFFSET)
}

/// The values of `ompt_callbacks_t` for the two forms of one event.
#[derive(Clone, Copy)]
pub(super) struct Forms {
    pub(super) plain: c_int,
    pub(super) emi: c_int,
}

pub(super) const TARGET: Forms = Forms { plain: 8, emi: 33 };
pub(super) const DATA_OPERATION: Forms = Forms { plain: 9, emi: 34 };
pub(super) const SUBMIT: Forms = Forms { plain: 10, emi: 35 };

/// In place of an event: there are no more records in the buffer.
pub(super) const NO_MORE: c_int = 0;
/// In place of an event: the body is a [`Native`].
pub(super) const NATIVE: c_int = -1;

/// The values of `ompt_native_mon_flag_t` that there are records for.
pub(super) const EXPLICIT_COPIES: c_int = 0x01;
pub(super) const IMPLICIT_COPIES: c_int = 0x02;
pub(super) const KERNELS: c_int = 0x08;

/// `ompt_record_ompt_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) event: c_int,
    pub(super) time: u64,
    pub(super) thread: u64,
    pub(super) construct: u64,
    pub(super) body: Body,
}

const _: () = assert!(size_of::<Record>() == 104);

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) union Body {
    pub(super) construct: Construct,
    pub(super) data: DataOperation,
    pub(super) kernel: Kernel,
    pub(super) native: Native,
}

/// `ompt_record_target_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Construct {
    pub(super) kind: c_int,
    pub(super) endpoint: c_int,
    pub(super) device: c_int,
    pub(super) task: u64,
    pub(super) id: u64,
    pub(super) caller: u64,
}

/// `ompt_record_target_data_op_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(in crate::omp::tool) struct DataOperation {
    pub(super) id: u64,
    kind: c_int,
    from: u64,
    from_device: c_int,
    to: u64,
    to_device: c_int,
    pub(super) len: u64,
    pub(super) end: u64,
    caller: u64,
}

impl DataOperation {
    /// Each side is an address and a device's number.
    pub(in crate::omp::tool) fn new(
        id: u64,
        kind: c_int,
        (from, from_device): (u64, c_int),
        (to, to_device): (u64, c_int),
        len: u64,
        caller: u64,
    ) -> Self {
        Self { id, kind, from, from_device, to, to_device, len, end: 0, caller }
    }
}

/// `ompt_record_target_kernel_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub(super) id: u64,
    pub(super) requested: c_uint,
    pub(super) granted: c_uint,
    pub(super) end: u64,
}

/// Our native record: an `ompt_record_abstract_t`, and then the operation's id.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Native {
    class: c_int,
    name: usize,
    start: u64,
    end: u64,
    queue: u64,
    pub(super) id: u64,
}

impl Native {
    pub(super) fn new(name: &'static CStr, start: u64, end: u64, queue: u64, id: u64) -> Self {
        /// `ompt_record_native_event`.
        const EVENT: c_int = 2;
        Self { class: EVENT, name: name.as_ptr().expose_provenance(), start, end, queue, id }
    }
}
