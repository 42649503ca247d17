//! The driver's compiler and linker for PTX.

use crate::api::{Api, out};
use core::ffi::CStr;
use core::fmt;
use core::ptr::{null, null_mut, without_provenance_mut};
use cudarc::driver::sys::{CUjit_option::*, CUjitInputType::*};
use outboard_core::driver::DriverResult;

const LOG_BYTES: usize = 16 << 10;

/// # Safety
///
/// A context is current, and each object is an ELF file or PTX that ends in a zero byte.
pub(crate) unsafe fn link(
    api: &Api,
    objects: &[&[u8]],
    optimisation: Option<u8>,
    log: &mut dyn fmt::Write,
    linked: &mut dyn FnMut(&[u8]),
) -> DriverResult<()> {
    let mut errors = vec![0u8; LOG_BYTES];
    let options =
        [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_OPTIMIZATION_LEVEL];
    let mut values = [
        errors.as_mut_ptr().cast(),
        without_provenance_mut(LOG_BYTES - 1),
        without_provenance_mut(optimisation.unwrap_or(0).into()),
    ];
    let count = 2 + u32::from(optimisation.is_some());
    // SAFETY: the options and the log outlive the state, and the state outlives its image's use.
    let result = unsafe {
        let state =
            out(|state| api.cuLinkCreate(count, options.as_ptr(), values.as_mut_ptr(), state))?;
        let add = |object: &&[u8]| {
            let is_elf = object.starts_with(b"\x7fELF");
            let kind = if is_elf { CU_JIT_INPUT_CUBIN } else { CU_JIT_INPUT_PTX };
            let data = object.as_ptr().cast();
            api.cuLinkAddData(state, kind, data, object.len(), null(), 0, null(), null_mut())
        };
        let (mut image, mut len) = (null(), 0);
        let result = objects
            .iter()
            .try_for_each(add)
            .and_then(|()| api.cuLinkComplete(state, &mut image, &mut len))
            .map(|()| linked(core::slice::from_raw_parts(image, len)));
        result.and(api.cuLinkDestroy(state))
    };
    let _ =
        log.write_str(&CStr::from_bytes_until_nul(&errors).unwrap_or_default().to_string_lossy());
    result
}
