//! Loading modules, looking up their kernels and variables, and launching kernels.

use super::{Gpu, handle, raw};
use crate::api::{Api, INVALID_VALUE, NOT_FOUND, out};
use crate::compiler;
use crate::contents::{Contents, lacks};
use core::ffi::{CStr, c_int, c_void};
use core::fmt;
use core::ops::Range;
use core::ptr::null;
use cudarc::driver::sys::{self, CUfunction_attribute::*};
use outboard_core::driver::{
    Arguments, DriverError, DriverResult, Failure, Global, Kernel, Launch, Module, Queue,
};
use smallvec::SmallVec;

/// A kernel must opt in to use more shared memory than this.
const SHARED_BY_DEFAULT: u32 = 48 << 10;

/// The error that the driver would have returned for a name that the image lacks.
fn absent(call: &'static str) -> DriverError {
    DriverError::new(Failure::NotFound, call, "named symbol not found").with_code(NOT_FOUND)
}

// SAFETY: each unsafe method here implements the `Driver` method that calls it, and relies on that
// method's safety contract. Every CUDA call is made with the device's context current, and with
// valid output pointers.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is given above")]
impl Gpu {
    /// # Safety
    ///
    /// The kernel is loaded, and its context is current.
    #[inline]
    pub(super) unsafe fn allow_shared(
        &self,
        api: &Api,
        kernel: &Kernel,
        bytes: u32,
    ) -> DriverResult<()> {
        if bytes + kernel.static_shared_bytes <= SHARED_BY_DEFAULT {
            return Ok(());
        }
        // Always the maximum, so that threads that launch with different sizes do not race.
        let most = (self.info.max_shared_bytes - kernel.static_shared_bytes) as c_int;
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller's promise.
        unsafe { api.cuFuncSetAttribute(raw(kernel.handle), attribute, most) }
    }

    pub(super) unsafe fn load_module(
        &self,
        image: &[u8],
        log: &mut dyn fmt::Write,
    ) -> DriverResult<Module> {
        self.flag.note_image(image);
        // PTX must end in a zero byte, and an ELF image must be aligned.
        let mut copy = vec![0u64; image.len() / 8 + 1];
        unsafe {
            copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(image.as_ptr(), image.len())
        };
        let mut errors = vec![0u8; 8192];
        let options = [
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values =
            [errors.as_mut_ptr().cast(), core::ptr::without_provenance_mut(errors.len() - 1)];
        let (start, values) = (copy.as_ptr().cast::<c_void>(), values.as_mut_ptr());
        let load = || {
            self.context.enter(|api| {
                out(|module| unsafe {
                    api.cuModuleLoadDataEx(module, start, 2, options.as_ptr(), values)
                })
            })
        };
        let is_compiled = image.starts_with(&object::elf::ELFMAG);
        let module = if is_compiled { load() } else { compiler::using("cuModuleLoadDataEx", load) };
        let _ = log
            .write_str(&CStr::from_bytes_until_nul(&errors).unwrap_or_default().to_string_lossy());
        let module = Module(handle(module?));
        // Parse the copy, because the ELF parser needs an aligned image.
        let aligned = unsafe { core::slice::from_raw_parts(start.cast(), image.len()) };
        let contents = Contents::read(aligned);
        self.contents.lock().insert(module.0, contents);
        Ok(module)
    }

    pub(super) unsafe fn find_kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        let listed = match self.contents.lock().get(&module.0) {
            Some(it) if lacks(&it.kernels, name.to_bytes()) => {
                return Err(absent("cuModuleGetFunction"));
            }
            contents => contents.and_then(|it| it.parameters.get(name.to_bytes()).copied()),
        };
        self.context.enter(|api| unsafe {
            let function =
                out(|function| api.cuModuleGetFunction(function, raw(module.0), name.as_ptr()))?;
            let get = |attribute| {
                out(|value| api.cuFuncGetAttribute(value, attribute, function))
                    .map(|value| value as u32)
            };
            let mut kernel =
                Kernel::new(handle(function), get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?)
                    .with_static_shared_bytes(get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?);
            // If the image did not give the number of parameters, ask for each in turn until the
            // driver refuses an index.
            let (mut count, mut offset, mut size) = (0, 0, 0);
            while listed != Some(count) {
                match api.cuFuncGetParamInfo(function, count as usize, &mut offset, &mut size) {
                    Ok(()) => (count, kernel.parameter_bytes) = (count + 1, (offset + size) as u32),
                    Err(error) if error.failure == Failure::Other => break,
                    Err(_) => return Ok(kernel),
                }
            }
            Ok(kernel.with_parameters(Some(count)))
        })
    }

    pub(super) unsafe fn find_global(&self, module: Module, name: &CStr) -> DriverResult<Global> {
        if self
            .contents
            .lock()
            .get(&module.0)
            .is_some_and(|it| lacks(&it.variables, name.to_bytes()))
        {
            return Err(absent("cuModuleGetGlobal"));
        }
        let mut len = 0;
        let address = self.context.enter(|api| {
            out(|address| unsafe {
                api.cuModuleGetGlobal(address, &mut len, raw(module.0), name.as_ptr())
            })
        });
        match address {
            // The driver returns this when the name is a kernel's.
            Err(error) if error.code == INVALID_VALUE => Err(error.with_failure(Failure::NotFound)),
            _ => Ok(Global { address: address?, len: len as u64 }),
        }
    }

    pub(super) unsafe fn resident_blocks(
        &self,
        kernel: &Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> DriverResult<u32> {
        let (function, threads, shared) =
            (raw(kernel.handle), threads as c_int, shared_bytes as usize);
        let blocks = self.context.enter(|api| {
            out(|blocks| unsafe {
                self.allow_shared(api, kernel, shared_bytes)?;
                api.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
            })
        });
        blocks.map(|blocks| blocks as u32)
    }

    #[inline]
    pub(super) unsafe fn launch_kernel(
        &self,
        queue: Queue,
        launch: &Launch<'_>,
    ) -> DriverResult<()> {
        let &Launch { kernel, grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, .. } = launch;
        with_parameters(launch, |parameters, extra| {
            self.context.enter(|api| unsafe {
                self.allow_shared(api, &kernel, shared_bytes)?;
                api.cuLaunchKernel(
                    raw(kernel.handle),
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    raw(queue.0),
                    parameters,
                    extra,
                )
            })
        })
    }

    pub(super) unsafe fn find_parameter(&self, kernel: &Kernel, index: u32) -> Option<Range<u32>> {
        let mut offset = 0;
        let size = self.context.enter(|api| {
            out(|size| unsafe {
                api.cuFuncGetParamInfo(raw(kernel.handle), index as usize, &mut offset, size)
            })
        });
        size.ok().map(|size| offset as u32..(offset + size) as u32)
    }
}

/// Gives `start` a launch's arguments as CUDA's `kernelParams` and `extra`.
#[inline]
pub(super) fn with_parameters<T>(
    launch: &Launch<'_>,
    start: impl FnOnce(*const *const c_void, *const *const c_void) -> DriverResult<T>,
) -> DriverResult<T> {
    let kernel = &launch.kernel;
    match launch.arguments {
        Arguments::Words(words) => {
            let parameters: SmallVec<[*const c_void; 128]> =
                words.iter().map(|word| core::ptr::from_ref(word).cast()).collect();
            start(parameters.as_ptr(), null())
        }
        Arguments::Spread { words, starts } => {
            let at = |&offset: &u32| words.as_ptr().wrapping_byte_add(offset as usize).cast();
            let parameters: SmallVec<[*const c_void; 128]> = starts.iter().map(at).collect();
            start(parameters.as_ptr(), null())
        }
        Arguments::Packed(_) if kernel.parameters == Some(0) => start(null(), null()),
        Arguments::Packed([]) if kernel.parameters.is_none() => start(null(), null()),
        Arguments::Packed(bytes) => {
            // A C structure may end in padding, and the driver wants no byte beyond the last parameter.
            let len = kernel.parameters.map_or(bytes.len(), |_| kernel.parameter_bytes as usize);
            if bytes.len() < len {
                let text = "the arguments have fewer bytes than the kernel's parameters";
                return Err(DriverError::new(Failure::Other, "cuLaunchKernel", text));
            }
            let key = |key: u32| core::ptr::without_provenance(key as usize);
            let (buffer, size) = (
                key(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT),
                key(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT),
            );
            start(
                null(),
                [buffer, bytes.as_ptr().cast(), size, (&raw const len).cast(), null()].as_ptr(),
            )
        }
        _ => Err(DriverError::unsupported("launch")),
    }
}
