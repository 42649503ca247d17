//! Copies, fills and prefetches.

use super::call::call;
use super::pointers::{array, check_mapped, checked};
use super::runtime::Runtime;
use super::status::ob_status;
use super::types::{from_c, ob_stream};
use crate::objects::error::{Result, refuse};
use crate::objects::memory::place;
use crate::objects::program::{Definition, Symbol};
use core::ffi::c_void;
use outboard_core::driver::{Direction, MemoryKind};
use outboard_core::transfer::Strided;
use outboard_core::{Error, Span};
use outboard_engine::Device;
use outboard_engine::place::Place;

/// OB_TO_DEVICE, OB_TO_HOST or OB_ON_DEVICE.
pub type ob_direction = u32;

/// From the host to the stream's device.
pub const OB_TO_DEVICE: ob_direction = 0;
/// From the stream's device to the host.
pub const OB_TO_HOST: ob_direction = 1;
/// Within a device, or between two. Memory that Outboard does not know is taken to be the stream's device's.
pub const OB_ON_DEVICE: ob_direction = 2;

/// Where the program says that one side of a copy is.
#[derive(Clone, Copy)]
enum Side {
    Host,
    On(&'static Device),
    /// On the device that is known to have the memory, or else on this one.
    AnyOr(&'static Device),
}

impl Side {
    fn device(self, owner: Option<&'static Device>) -> Option<&'static Device> {
        match self {
            Self::Host => None,
            Self::On(device) => Some(device),
            Self::AnyOr(device) => owner.or(Some(device)),
        }
    }

    /// Refuses a range that is known to be elsewhere, or to leave its allocation or variable.
    fn place(self, runtime: &Runtime, address: u64, len: u64, name: &str) -> Result<Place> {
        let range = Span::new(address, len).ok_or(Error::BadSize(len))?;
        if let located @ Some((owner, found)) = runtime.locate(address) {
            let is_owners = found.is_some_and(|it| it.pool.kind() == MemoryKind::Device);
            let device = self.device(is_owners.then_some(owner));
            return place(located, device, address, len, format_args!("`{name}`"));
        }
        let variable = runtime.variables.find(|it: &Symbol| match it.definition {
            Definition::Variable(global) => Some((it.device_if_it_holds(address)?, global)),
            Definition::Kernel(_) => None,
        });
        let device = self.device(variable.map(|(owner, _)| owner));
        match variable {
            Some((owner, _)) if !device.is_some_and(|it| core::ptr::eq(it, owner)) => {
                let named = device.map_or("the host", Device::uid);
                refuse!(
                    InvalidArgument,
                    "`{name}` is a variable of {}, not of {named}",
                    owner.uid()
                )
            }
            Some((_, global)) if range.end() > global.address + global.len => {
                refuse!(InvalidSize, "{range} leave a variable of {} bytes", global.len)
            }
            // A GPU's driver refuses an address that is not memory, where the CPU device would crash.
            None if device.is_some_and(|it| it.facts().runs_on_host) => {
                check_mapped(address, len, name)?
            }
            _ => {}
        }
        Ok(Place { device, address })
    }
}

/// # Safety
///
/// Both ranges are valid, and not otherwise in use, until the copy has completed.
#[inline]
unsafe fn copy(
    runtime: &Runtime,
    stream: *mut ob_stream,
    direction: ob_direction,
    to: *mut c_void,
    from: *const c_void,
    shape: &Strided,
) -> Result<()> {
    let stream = runtime.streams.get(from_c(stream))?;
    let (to_side, from_side) = match direction {
        OB_TO_DEVICE => (Side::On(stream.device), Side::Host),
        OB_TO_HOST => (Side::Host, Side::On(stream.device)),
        OB_ON_DEVICE => (Side::AnyOr(stream.device), Side::AnyOr(stream.device)),
        _ => refuse!(InvalidEnumeration, "a copy has no direction {direction}"),
    };
    if shape.is_empty() {
        return Ok(());
    }
    let (to_len, from_len) = shape.extents();
    let to = to_side.place(runtime, checked(to, "to")?, to_len, "to")?;
    let from = from_side.place(runtime, checked(from, "from")?, from_len, "from")?;
    // The rows of two strided ranges may lie between each other, so only plain ranges are compared.
    let is_plain = to_len == shape.row_len() && from_len == to_len;
    if is_plain && direction == OB_ON_DEVICE && to.address.abs_diff(from.address) < to_len {
        refuse!(InvalidArgument, "`to` and `from` overlap");
    }
    // SAFETY: the caller's promise.
    unsafe { stream.copy(to, from, shape) }
}

/// Queues a copy. Both ranges must stay valid until it has completed, and must not overlap. A copy of
/// pageable host memory, or between devices that cannot reach each other, may wait for the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_copy(
    stream: *mut ob_stream,
    direction: ob_direction,
    to: *mut c_void,
    from: *const c_void,
    size: usize,
) -> ob_status {
    // SAFETY: the header asks for that.
    call("ob_copy", |runtime| unsafe {
        copy(runtime, stream, direction, to, from, &Strided::row(size as u64))
    })
}

/// The same for `rows` rows of `row_size` bytes. A pitch is the bytes from one row's start to the next's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_copy_rows(
    stream: *mut ob_stream,
    direction: ob_direction,
    to: *mut c_void,
    to_pitch: usize,
    from: *const c_void,
    from_pitch: usize,
    row_size: usize,
    rows: usize,
) -> ob_status {
    call("ob_copy_rows", |runtime| {
        let mut shape = Strided::row(row_size as u64);
        shape.repeat(rows as u64, to_pitch as u64, from_pitch as u64)?;
        // SAFETY: the header asks for that.
        unsafe { copy(runtime, stream, direction, to, from, &shape) }
    })
}

/// Queues a fill of `size` bytes of the stream's device with a pattern, whose size must divide `size`.
/// The pattern is read before this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_fill(
    stream: *mut ob_stream,
    to: *mut c_void,
    pattern: *const c_void,
    pattern_size: usize,
    size: usize,
) -> ob_status {
    call("ob_fill", |runtime| {
        let (stream, len) = (runtime.streams.get(from_c(stream))?, size as u64);
        if size.checked_rem(pattern_size) != Some(0) {
            refuse!(InvalidSize, "a pattern of {pattern_size} bytes cannot fill {size} bytes");
        }
        if size == 0 {
            return Ok(());
        }
        let to = Side::On(stream.device).place(runtime, checked(to, "to")?, len, "to")?.address;
        // SAFETY: the header's terms.
        let pattern = unsafe { array(pattern.cast::<u8>(), pattern_size, "pattern") }?;
        // SAFETY: the range has been checked as far as it can be, and the program vouches for the rest.
        let fill =
            |lease: &mut _| unsafe { stream.device.executor().queue_fill(lease, to, pattern, len) };
        stream.submit(fill).map_err(|error| stream.with_last_kernel(error))
    })
}

/// Queues a hint to move shared memory, with OB_TO_DEVICE or OB_TO_HOST. Other memory stays where it is.
#[unsafe(no_mangle)]
pub extern "C" fn ob_prefetch(
    stream: *mut ob_stream,
    direction: ob_direction,
    memory: *const c_void,
    size: usize,
) -> ob_status {
    call("ob_prefetch", |runtime| {
        let (stream, start) = (runtime.streams.get(from_c(stream))?, checked(memory, "memory")?);
        let direction = match direction {
            OB_TO_DEVICE => Direction::ToDevice,
            OB_TO_HOST => Direction::ToHost,
            _ => refuse!(InvalidEnumeration, "a prefetch has no direction {direction}"),
        };
        stream
            .submit(|lease| stream.device.executor().prefetch(lease, direction, start, size as u64))
            .map_err(|error| stream.with_last_kernel(error))
    })
}

versioned!(ob_copy ob_copy_rows ob_fill ob_prefetch);
