//! The routines that copy and fill, at once or as a task.

use super::libomp::{self, Dependence};
use super::memory::FAILED;
use super::{chains, deferred_waits, devices};
use crate::boundary::{Result, address, array, fatal, or_report, pointer};
use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use outboard_core::internal::prelude::*;
use outboard_engine::place;
use outboard_tools as tools;
use outboard_tools::Site;

use outboard_core::transfer::Strided;
use outboard_engine::place::Place;

fn place(memory: *const c_void, device: c_int) -> Result<Place> {
    deferred_waits::wait();
    Ok(Place {
        device: devices::by_number(device.into())?.map(|target| target.device),
        address: address(memory),
    })
}

/// A routine's checked arguments, which a task can own.
#[allow(clippy::large_enum_variant, reason = "it lives on the stack, or in the task's one box")]
enum Transfer {
    Nothing,
    Copy { to: Place, from: Place, len: u64 },
    Box { to: Place, from: Place, shape: Strided },
    Fill { to: Place, byte: u8, len: u64 },
}

impl Transfer {
    fn unless_empty(self, is_empty: bool, places: &[Place]) -> Result<Self> {
        if !is_empty && places.iter().any(|place| place.address == 0) {
            fail!("a pointer is null");
        }
        Ok(if is_empty { Self::Nothing } else { self })
    }

    fn copy(
        to: Place,
        from: Place,
        len: usize,
        to_offset: usize,
        from_offset: usize,
    ) -> Result<Self> {
        let copy = Self::Copy {
            to: to.plus(to_offset as u64)?,
            from: from.plus(from_offset as u64)?,
            len: len as u64,
        };
        copy.unless_empty(len == 0, &[to, from])
    }

    /// `lists` are the volume, the two offsets and the two sets of dimensions.
    ///
    /// # Safety
    ///
    /// Each list is null, or has a number for each dimension.
    unsafe fn of_box(
        to: Place,
        from: Place,
        element: usize,
        dimensions: c_int,
        lists: [*const u64; 5],
    ) -> Result<Self> {
        if dimensions < 1 || element == 0 || lists.iter().any(|list| list.is_null()) {
            fail!("the shape needs an element size, at least one dimension, and five arrays");
        }
        // SAFETY: the caller's promise.
        let [volume, to_offsets, from_offsets, to_sizes, from_sizes] =
            lists.map(|list| unsafe { array(list, dimensions as usize) });
        let (shape, to_start, from_start) = Strided::of_box(
            element as u64,
            volume,
            (to_sizes, to_offsets),
            (from_sizes, from_offsets),
        )
        .inspect_err(tools::check::report_bad_shape)?;
        Self::Box { to: to.plus(to_start)?, from: from.plus(from_start)?, shape }
            .unless_empty(shape.is_empty(), &[to, from])
    }

    fn fill(to: Place, value: c_int, len: usize) -> Result<Self> {
        Self::Fill { to, byte: value as u8, len: len as u64 }.unless_empty(len == 0, &[to])
    }

    /// # Safety
    ///
    /// The memory that it names is valid, and not otherwise in use.
    unsafe fn run(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Nothing => {}
                Self::Copy { to, from, len } => place::copy(to, from, len)?,
                Self::Box { to, from, ref shape } => place::copy_strided(to, from, shape)?,
                Self::Fill { to: Place { device: Some(device), address }, byte, len } => {
                    device.executor().fill(address, &[byte], len)?
                }
                Self::Fill { to, byte, len } => {
                    pointer::<u8>(to.address).write_bytes(byte, len as usize)
                }
            }
        }
        // Between two devices, LLVM's runtime leaves the source's current.
        let device = match self {
            Self::Nothing => None,
            Self::Copy { to, from, .. } | Self::Box { to, from, .. } => from.device.or(to.device),
            Self::Fill { to, .. } => to.device,
        };
        device.inspect(|device| device.executor().attach_thread());
        Ok(())
    }

    /// Even an empty one is a task, which orders what depends on it.
    ///
    /// # Safety
    ///
    /// As for [`Transfer::run`] until the task is done, and `objects` is null or has `count` depend objects.
    unsafe fn defer(
        self,
        routine: &'static str,
        count: c_int,
        objects: *const *const Dependence,
    ) -> Result<()> {
        if count < 0 || count > 0 && objects.is_null() {
            fail!("the list of {count} depend objects is missing");
        }
        deferred_waits::stop();
        chains::interrupt();
        let site = tools::is_on().then(Site::caller);
        // SAFETY: the caller's promise.
        unsafe {
            // By then the routine has returned success, so going on would give wrong results.
            let work = move || {
                let _call = site.map(|site| tools::call(routine, || site));
                self.run().unwrap_or_else(|failure| fatal(format_args!("{routine}: {failure}")))
            };
            libomp::spawn(array(objects, count as usize), work);
        }
        Ok(())
    }
}

export! {
    fn omp_target_memcpy(to: *mut c_void, from: *const c_void, len: usize, to_offset: usize, from_offset: usize, to_device: c_int, from_device: c_int) -> c_int {
        let _call = tools::call("omp_target_memcpy", Site::caller);
        or_report("omp_target_memcpy", FAILED, || {
            let transfer = Transfer::copy(place(to, to_device)?, place(from, from_device)?, len, to_offset, from_offset)?;
            // SAFETY: OpenMP makes the program answer for the memory and the lists that it passes.
            unsafe { transfer.run() }.map(|()| 0)
        })
    }

    fn omp_target_memcpy_async(
        to: *mut c_void, from: *const c_void, len: usize, to_offset: usize, from_offset: usize, to_device: c_int, from_device: c_int,
        count: c_int, objects: *const *const Dependence,
    ) -> c_int {
        const ROUTINE: &str = "omp_target_memcpy_async";
        or_report(ROUTINE, FAILED, || {
            let transfer = Transfer::copy(place(to, to_device)?, place(from, from_device)?, len, to_offset, from_offset)?;
            // SAFETY: OpenMP makes the program answer for the memory and the lists that it passes.
            unsafe { transfer.defer(ROUTINE, count, objects) }.map(|()| 0)
        })
    }

    /// With two null pointers it returns the most dimensions that it takes.
    fn omp_target_memcpy_rect(
        to: *mut c_void, from: *const c_void, element: usize, dimensions: c_int, volume: *const u64, to_offsets: *const u64,
        from_offsets: *const u64, to_sizes: *const u64, from_sizes: *const u64, to_device: c_int, from_device: c_int,
    ) -> c_int {
        let _call = tools::call("omp_target_memcpy_rect", Site::caller);
        or_report("omp_target_memcpy_rect", FAILED, || {
            let (to, from) = (place(to, to_device)?, place(from, from_device)?);
            if to.address == 0 && from.address == 0 {
                return Ok(Strided::MAX_AXES as c_int);
            }
            // SAFETY: OpenMP makes the program answer for the memory and the lists that it passes.
            unsafe { Transfer::of_box(to, from, element, dimensions, [volume, to_offsets, from_offsets, to_sizes, from_sizes])?.run() }.map(|()| 0)
        })
    }

    fn omp_target_memcpy_rect_async(
        to: *mut c_void, from: *const c_void, element: usize, dimensions: c_int, volume: *const u64, to_offsets: *const u64,
        from_offsets: *const u64, to_sizes: *const u64, from_sizes: *const u64, to_device: c_int, from_device: c_int,
        count: c_int, objects: *const *const Dependence,
    ) -> c_int {
        const ROUTINE: &str = "omp_target_memcpy_rect_async";
        or_report(ROUTINE, FAILED, || {
            let (to, from) = (place(to, to_device)?, place(from, from_device)?);
            if to.address == 0 && from.address == 0 {
                return Ok(Strided::MAX_AXES as c_int);
            }
            let lists = [volume, to_offsets, from_offsets, to_sizes, from_sizes];
            // SAFETY: OpenMP makes the program answer for the memory and the lists that it passes.
            unsafe { Transfer::of_box(to, from, element, dimensions, lists)?.defer(ROUTINE, count, objects) }.map(|()| 0)
        })
    }

    fn omp_target_memset(memory: *mut c_void, value: c_int, len: usize, device: c_int) -> *mut c_void {
        let _call = tools::call("omp_target_memset", Site::caller);
        // SAFETY: OpenMP makes the program answer for the memory and the lists that it passes.
        or_report("omp_target_memset", null_mut(), || unsafe { Transfer::fill(place(memory, device)?, value, len)?.run() }.map(|()| memory))
    }

    fn omp_target_memset_async(memory: *mut c_void, value: c_int, len: usize, device: c_int, count: c_int, objects: *const *const Dependence) -> *mut c_void {
        const ROUTINE: &str = "omp_target_memset_async";
        // SAFETY: OpenMP makes the program answer for the memory and the lists that it passes.
        or_report(ROUTINE, null_mut(), || unsafe { Transfer::fill(place(memory, device)?, value, len)?.defer(ROUTINE, count, objects) }.map(|()| memory))
    }
}
