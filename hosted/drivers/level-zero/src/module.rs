//! A loaded image: its Level Zero modules, and the kernels made from them.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::fmt;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use outboard_core::driver::{DriverError, DriverResult, Failure, Global, Kernel};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::{is, text};
use crate::image::{self, Alternative};
use crate::kernel::Function;
use crate::session::Session;
use crate::spirv::{self, Signatures};

/// OpenMP's atomics need OpenCL 2.0, and without `-ze-take-global-address` Intel's compiler hides
/// global variables.
const OPTIONS: &str = "-cl-std=CL2.0 -ze-take-global-address";
/// Without this, offsets into an allocation may be computed in 32 bits.
const LARGE_BUFFERS: &str = "-ze-opt-greater-than-4GB-buffer-required";

/// What a module handle of the core points to.
pub(crate) struct Program {
    session: Arc<Session>,
    modules: Vec<ze_module_handle_t>,
    signatures: Signatures,
    /// Boxed, because kernel handles point to them.
    functions: Mutex<HashMap<CString, Box<Function>>>,
}

impl Program {
    /// Builds the first alternative that the device takes.
    pub(crate) fn load(
        session: &Arc<Session>,
        image: &[u8],
        log: &mut dyn fmt::Write,
    ) -> DriverResult<Self> {
        let mut alternatives = image::alternatives(image)?.into_iter().peekable();
        loop {
            let mut program = Self {
                session: Arc::clone(session),
                modules: Vec::new(),
                signatures: Signatures::new(),
                functions: Mutex::default(),
            };
            let built = alternatives.next().map_or(Ok(()), |it| program.build(&it, log));
            let Err(error) = built else { return Ok(program) };
            // SAFETY: nothing has used the modules. The first failure is the one to report.
            let _ = unsafe { program.unload() };
            if error.failure != Failure::Other || alternatives.peek().is_none() {
                return Err(error);
            }
        }
    }

    fn build(&mut self, alternative: &Alternative, log: &mut dyn fmt::Write) -> DriverResult<()> {
        let session = &*self.session;
        let large = if session.properties.info.memory > 1 << 32 { LARGE_BUFFERS } else { "" };
        let users = &session.platform.build_options;
        let options = format!("{OPTIONS} {large} {users} {}\0", alternative.options);
        let mut imports = false;
        for part in &alternative.parts {
            let description = tagged!(ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC,
                format: if alternative.native { ZE_MODULE_FORMAT_NATIVE } else { ZE_MODULE_FORMAT_IL_SPIRV },
                inputSize: part.len(),
                pInputModule: part.as_ptr(),
                pBuildFlags: options.as_ptr().cast());
            let (context, device, mut module) =
                (session.context, session.properties.handle, null_mut());
            // SAFETY: the context is open, and the pointers outlive the call.
            logged(session, log, |to| unsafe {
                ze!(session, zeModuleCreate(context, device, &description, &mut module, to))
            })?;
            self.modules.push(module);

            let mut properties =
                tagged!(ze_module_properties_t, ZE_STRUCTURE_TYPE_MODULE_PROPERTIES);
            // SAFETY: the module is live, and the pointer is to a local.
            unsafe { ze!(session, zeModuleGetProperties(module, &mut properties)) }?;
            imports |= properties.flags & ZE_MODULE_PROPERTY_FLAG_IMPORTS != 0;
            self.signatures
                .extend(image::spirv_of(part).map(spirv::signatures).unwrap_or_default());
        }
        if imports {
            // Also for a single part, because the log then names what is missing.
            let (count, modules) = (self.modules.len() as u32, self.modules.as_mut_ptr());
            // SAFETY: the modules are live, and of one context.
            logged(session, log, |to| unsafe {
                ze!(session, zeModuleDynamicLink(count, modules, to))
            })?;
        }
        Ok(())
    }

    /// Destroys all it can, and keeps the rest for another attempt.
    ///
    /// # Safety
    ///
    /// No queued work uses the program, and nothing but another `unload` follows.
    pub(crate) unsafe fn unload(&mut self) -> DriverResult<()> {
        let (session, mut result) = (&self.session, Ok(()));
        let mut remains = |step: DriverResult<()>| {
            result = result.and(step);
            step.is_err()
        };
        // SAFETY: nothing uses the kernels, and they go before their modules.
        unsafe {
            let functions = self.functions.get_mut();
            functions.retain(|_, function| remains(function.destroy(session)));
            if functions.is_empty() {
                self.modules.retain(|&module| remains(ze!(session, zeModuleDestroy(module))));
            }
        }
        result
    }

    /// Looks a name up in each module in turn.
    fn find<T>(&self, ask: impl FnMut(&ze_module_handle_t) -> DriverResult<T>) -> DriverResult<T> {
        let absent = |answer: &DriverResult<T>| {
            answer.as_ref().is_err_and(|it| it.failure == Failure::NotFound)
        };
        let nowhere = DriverError::new(Failure::NotFound, "lookup", "the module has no such name");
        self.modules.iter().map(ask).find(|answer| !absent(answer)).unwrap_or(Err(nowhere))
    }

    pub(crate) fn kernel(&self, name: &CStr) -> DriverResult<Kernel> {
        let mut functions = self.functions.lock();
        if let Some(function) = functions.get(name) {
            return Ok(function.describe());
        }
        let signature = self.signatures.get(name.to_bytes()).map(Vec::as_slice);
        // SAFETY: the module is live.
        let function =
            self.find(|&it| unsafe { Function::create(&self.session, it, name, signature) })?;
        Ok(functions.entry(name.to_owned()).or_insert(Box::new(function)).describe())
    }

    pub(crate) fn global(&self, name: &CStr) -> DriverResult<Global> {
        self.find(|&module| {
            let (mut len, mut start) = (0, null_mut());
            // SAFETY: the module is live, and the results go to locals.
            match unsafe {
                ze!(
                    self.session,
                    zeModuleGetGlobalPointer(module, name.as_ptr(), &mut len, &mut start)
                )
            } {
                // Intel's driver returns this for an unknown name in a native binary.
                Err(error) if is(&error, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE) => {
                    Err(error.with_failure(Failure::NotFound))
                }
                answer => answer.map(|()| Global { address: start as u64, len: len as u64 }),
            }
        })
    }
}

/// Makes a call that may return a build log, and writes the log's text to `log`. A failure to read
/// the log does not change the call's result.
fn logged(
    session: &Session,
    log: &mut dyn fmt::Write,
    call: impl FnOnce(*mut ze_module_build_log_handle_t) -> DriverResult<()>,
) -> DriverResult<()> {
    let mut handle = null_mut();
    let result = call(ptr::from_mut(&mut handle));
    if handle.is_null() {
        return result;
    }
    let mut size = 0;
    // SAFETY: the log is ours until it is destroyed, and the buffer has the size that it asked for.
    let words = unsafe {
        let words = ze!(session, zeModuleBuildLogGetString(handle, &mut size, null_mut()))
            .and_then(|()| {
                let mut buffer = vec![0; size + 1];
                ze!(session, zeModuleBuildLogGetString(handle, &mut size, buffer.as_mut_ptr()))
                    .map(|()| text(&buffer))
            });
        if let Err(error) = ze!(session, zeModuleBuildLogDestroy(handle)) {
            log::warn!("{error}");
        }
        words.unwrap_or_else(|error| format!("the build log is lost ({error})"))
    };
    if !words.trim().is_empty() {
        let _ = writeln!(log, "{}", words.trim_end());
    }
    result
}
