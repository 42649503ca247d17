//! A kernel: its limits, its arguments and its launch.

use std::ffi::CStr;
use std::ops::Range;
use std::ptr::{self, null, null_mut};

use outboard_core::driver::{Arguments, DriverError, DriverResult, Failure, Kernel, Launch};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::is;
use crate::queue::{List, append};
use crate::session::Session;
use crate::spirv::{Layout, Parameter};

/// Mapped data holds pointers, so a kernel may reach any allocation that no argument names.
const INDIRECT_ACCESS: ze_kernel_indirect_access_flags_t = ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST
    | ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
    | ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;

/// What a kernel handle of the core points to.
pub(crate) struct Function {
    /// Level Zero stores arguments and block size in the kernel object, so it stays locked from
    /// setting them until the launch.
    handle: Mutex<ze_kernel_handle_t>,
    limits: Kernel,
    /// Unknown for a native binary that has kept no SPIR-V.
    signature: Option<Vec<Parameter>>,
}

fn refuse<T>(failure: Failure, text: &'static str) -> DriverResult<T> {
    Err(DriverError::new(failure, "launch", text))
}

impl Function {
    /// # Safety
    ///
    /// The module is live, and outlives the kernel.
    pub(crate) unsafe fn create(
        session: &Session,
        module: ze_module_handle_t,
        name: &CStr,
        signature: Option<&[Parameter]>,
    ) -> DriverResult<Self> {
        let description =
            tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        let mut handle = null_mut();
        // SAFETY: the module is live, the pointers are to locals, and no one else knows the kernel.
        let limits = unsafe {
            ze!(session, zeKernelCreate(module, &description, &mut handle))?;
            ze!(session, zeKernelSetIndirectAccess(handle, INDIRECT_ACCESS))
                .and_then(|()| limits(session, handle))
                .inspect_err(|_| _ = ze!(session, zeKernelDestroy(handle)))?
        };
        let signature = signature.filter(|it| Some(it.len() as u32) == limits.parameters);
        Ok(Self { handle: Mutex::new(handle), limits, signature: signature.map(<[_]>::to_vec) })
    }

    /// # Safety
    ///
    /// No queued work uses the kernel, and it is not launched again.
    pub(crate) unsafe fn destroy(&self, session: &Session) -> DriverResult<()> {
        // SAFETY: as the caller says.
        unsafe { ze!(session, zeKernelDestroy(*self.handle.lock())) }
    }

    /// Where a parameter lies among packed arguments. It is not told for a kernel with a local buffer,
    /// whose argument is ignored, and so may have any size.
    pub(crate) fn parameter(&self, index: u32) -> Option<Range<u32>> {
        let signature = self.signature.as_ref().filter(|it| !it.contains(&Parameter::Local))?;
        let place =
            signature.get(..=index as usize)?.iter().try_fold(0..0usize, |last, next| {
                let Layout { size, align } = next.layout();
                let start = last.end.checked_next_multiple_of(align)?;
                Some(start..start.checked_add(size)?)
            })?;
        Some(place.start.try_into().ok()?..place.end.try_into().ok()?)
    }

    pub(crate) fn describe(&self) -> Kernel {
        let mut kernel = self.limits;
        kernel.handle = ptr::from_ref(self) as u64;
        kernel
    }

    /// # Safety
    ///
    /// As for the driver trait's `launch`.
    pub(crate) unsafe fn launch(&self, list: &List, launch: &Launch<'_>) -> DriverResult<()> {
        let (session, handle) = (&*list.session, self.handle.lock());
        let mut set = |index: u32, size: usize, bytes: Option<&[u8]>| {
            let value = bytes.map_or(null(), |it| it[..size].as_ptr().cast());
            // SAFETY: we hold the kernel's lock, and the value has `size` bytes.
            unsafe { ze!(session, zeKernelSetArgumentValue(*handle, index, size, value)) }
        };
        match &self.signature {
            Some(signature) => set_known(signature, launch, &mut set),
            None => set_unknown(self.limits.parameters.unwrap_or(0), launch.arguments, &mut set),
        }?;
        let ([x, y, z], grid) = (launch.block, launch.grid);
        let grid =
            ze_group_count_t { groupCountX: grid[0], groupCountY: grid[1], groupCountZ: grid[2] };
        // SAFETY: we hold the kernel's lock, and the caller vouches for the list and the arguments.
        unsafe {
            ze!(session, zeKernelSetGroupSize(*handle, x, y, z))?;
            append!(list, zeCommandListAppendLaunchKernel(*handle, &grid))
        }
    }
}

/// Sets an argument, given its index, its size and its bytes. With no bytes, the size is that of a
/// shared-memory buffer.
type Set<'a> = &'a mut dyn FnMut(u32, usize, Option<&[u8]>) -> DriverResult<()>;

const TOO_FEW: &str = "the kernel takes more arguments than were given";

/// Sets the arguments of a kernel whose parameter types are known.
fn set_known(signature: &[Parameter], launch: &Launch<'_>, set: Set<'_>) -> DriverResult<()> {
    if signature.iter().filter(|&&it| it == Parameter::Local).count() > 1 {
        return refuse(Failure::Unsupported, "the kernel takes more than one local buffer");
    }
    let mut end = 0usize;
    for (index, &parameter) in (0..).zip(signature) {
        let (Layout { size, align }, word) = (parameter.layout(), index as usize);
        let low_first;
        let bytes = match launch.arguments {
            Arguments::Words(_) if size > 8 => {
                return refuse(
                    Failure::Other,
                    "a parameter is wider than a word: pack the arguments",
                );
            }
            Arguments::Words(words) => {
                low_first = words.get(word).map(|word| word.to_le_bytes());
                low_first.as_ref().map(|bytes| &bytes[..size])
            }
            Arguments::Packed(packed) => {
                let start = end.next_multiple_of(align);
                end = start.saturating_add(size);
                packed.get(start..end)
            }
            _ => return Err(DriverError::unsupported("launch")),
        };
        match (parameter, bytes) {
            (_, None) => refuse(Failure::Other, TOO_FEW),
            // Level Zero takes no empty buffer.
            (Parameter::Local, _) => set(index, launch.shared_bytes.max(1) as usize, None),
            (Parameter::Value(_), bytes) => set(index, size, bytes),
        }?;
    }
    Ok(())
}

/// Sets the arguments of a kernel whose parameter types are unknown. Each word is tried as 8, 4, 2
/// and 1 bytes, until the driver accepts the size.
fn set_unknown(count: u32, arguments: Arguments<'_>, set: Set<'_>) -> DriverResult<()> {
    let words = match arguments {
        Arguments::Words(words) if words.len() < count as usize => {
            return refuse(Failure::Other, TOO_FEW);
        }
        Arguments::Words(words) => words,
        Arguments::Packed(_) if count == 0 => &[],
        Arguments::Packed(_) => {
            return refuse(Failure::Unsupported, "packed arguments need the kernel's SPIR-V");
        }
        _ => return Err(DriverError::unsupported("launch")),
    };
    (0..count).zip(words).try_for_each(|(index, word)| {
        let mut size = 8;
        loop {
            match set(index, size, Some(&word.to_le_bytes())) {
                Err(it) if size > 1 && is(&it, ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE) => {
                    size /= 2
                }
                answer => return answer,
            }
        }
    })
}

/// # Safety
///
/// The kernel is live.
unsafe fn limits(session: &Session, kernel: ze_kernel_handle_t) -> DriverResult<Kernel> {
    let mut group = tagged!(
        ze_kernel_max_group_size_properties_ext_t,
        ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES
    );
    let mut properties = tagged!(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
    if session.platform.extensions.kernel_group_size {
        properties.pNext = (&raw mut group).cast();
    }
    // SAFETY: the kernel is live, and the pointers are to locals.
    unsafe { ze!(session, zeKernelGetProperties(kernel, &mut properties)) }?;
    // Each of these is 0 where it does not apply.
    let bounds = [
        group.maxGroupSize,
        properties.maxSubgroupSize.saturating_mul(properties.maxNumSubgroups),
        properties
            .requiredGroupSizeX
            .saturating_mul(properties.requiredGroupSizeY)
            .saturating_mul(properties.requiredGroupSizeZ),
    ];
    let device = session.properties.info.max_block_threads;
    let max_threads = bounds.into_iter().filter(|&bound| bound > 0).fold(device, u32::min);
    Ok(Kernel::new(0, max_threads)
        .with_static_shared_bytes(properties.localMemSize)
        .with_parameters(Some(properties.numKernelArgs)))
}
