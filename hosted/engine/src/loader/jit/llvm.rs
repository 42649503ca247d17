//! LLVM's C interface, from whichever `libLLVM` the machine has.

use crate::failure::{Failure, Result};
use crate::raw::{address, array};
use crate::report::say;
use crate::settings::settings;
use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::ptr::null_mut;
use libloading::Library;
use outboard_process::files;
use parking_lot::Mutex;
use std::ffi::CString;
use std::path::{Path, PathBuf};

type Handle = *mut c_void;

macro_rules! interface {
    ($(fn $name:ident($($type:ty),*) $(-> $returned:ty)?;)*) => {
        #[allow(non_snake_case, reason = "LLVM's names")]
        struct Llvm {
            library: Library,
            $($name: unsafe extern "C" fn($($type),*) $(-> $returned)?,)*
        }

        impl Llvm {
            /// # Safety
            ///
            /// The library is LLVM.
            unsafe fn bind(library: Library) -> core::result::Result<Self, libloading::Error> {
                // SAFETY: the signatures are LLVM's, and the library is kept beside them.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }?,)* library })
            }
        }
    };
}

interface! {
    fn LLVMGetVersion(*mut c_uint, *mut c_uint, *mut c_uint);
    fn LLVMContextCreate() -> Handle;
    fn LLVMContextDispose(Handle);
    fn LLVMContextSetDiagnosticHandler(Handle, unsafe extern "C" fn(Handle, *mut c_void), *mut c_void);
    fn LLVMGetDiagInfoSeverity(Handle) -> c_int;
    fn LLVMGetDiagInfoDescription(Handle) -> *mut c_char;
    fn LLVMDisposeMessage(*mut c_char);
    fn LLVMCreateMemoryBufferWithMemoryRangeCopy(*const u8, usize, *const c_char) -> Handle;
    fn LLVMGetBufferStart(Handle) -> *const u8;
    fn LLVMGetBufferSize(Handle) -> usize;
    fn LLVMDisposeMemoryBuffer(Handle);
    fn LLVMParseBitcodeInContext2(Handle, Handle, *mut Handle) -> c_int;
    fn LLVMParseIRInContext(Handle, Handle, *mut Handle, *mut *mut c_char) -> c_int;
    fn LLVMPrintModuleToString(Handle) -> *mut c_char;
    fn LLVMGetTarget(Handle) -> *const c_char;
    fn LLVMGetFirstFunction(Handle) -> Handle;
    fn LLVMGetNextFunction(Handle) -> Handle;
    fn LLVMGetStringAttributeAtIndex(Handle, c_uint, *const u8, c_uint) -> Handle;
    fn LLVMGetStringAttributeValue(Handle, *mut c_uint) -> *const u8;
    fn LLVMGetTargetFromTriple(*const c_char, *mut Handle, *mut *mut c_char) -> c_int;
    fn LLVMCreateTargetMachine(Handle, *const c_char, *const c_char, *const c_char, c_int, c_int, c_int) -> Handle;
    fn LLVMDisposeTargetMachine(Handle);
    fn LLVMCreatePassBuilderOptions() -> Handle;
    fn LLVMDisposePassBuilderOptions(Handle);
    fn LLVMRunPasses(Handle, *const c_char, Handle, Handle) -> Handle;
    fn LLVMGetErrorMessage(Handle) -> *mut c_char;
    fn LLVMDisposeErrorMessage(*mut c_char);
    fn LLVMTargetMachineEmitToMemoryBuffer(Handle, Handle, c_int, *mut *mut c_char, *mut Handle) -> c_int;
}

const SEVERITY_ERROR: c_int = 0;
const POSITION_INDEPENDENT: c_int = 2;
const DEFAULT_CODE_MODEL: c_int = 0;
const ASSEMBLY: c_int = 0;
const OBJECT: c_int = 1;
const WHOLE_FUNCTION: c_uint = c_uint::MAX;

/// Loaded once and for good. The lock also keeps compilations apart, as registering a target needs.
static LOADED: Mutex<Option<&'static Llvm>> = Mutex::new(None);

/// Newest first, since LLVM reads the bitcode of older versions only.
fn candidates() -> Vec<PathBuf> {
    if let Some(chosen) = &settings().llvm {
        return vec![chosen.clone()];
    }
    let versions =
        (18..=30).rev().flat_map(|n| [format!("libLLVM.so.{n}.1"), format!("libLLVM-{n}.so")]);
    versions.chain(["libLLVM.so".to_owned()]).map(PathBuf::from).collect()
}

fn load() -> Result<&'static Llvm> {
    // Loading takes the loader's lock, so ours is not held meanwhile.
    if let Some(llvm) = *LOADED.lock() {
        return Ok(llvm);
    }
    // SAFETY: LLVM's initialisers are sound to run, and the library is never unloaded.
    let found = candidates()
        .into_iter()
        .find_map(|path| unsafe { Llvm::bind(Library::new(&path).ok()?).ok() });
    let Some(llvm) = found else {
        let tried = settings()
            .llvm
            .as_ref()
            .map_or("no libLLVM".into(), |path| format!("no LLVM at {}", path.display()));
        crate::fail!(
            "its image is LLVM bitcode, and there is {tried} to compile it with; install one at least as new as \
             the program's compiler (on Debian, `apt install libllvm22`), or set OUTBOARD_LLVM to its path"
        );
    };
    Ok(LOADED.lock().get_or_insert_with(|| Box::leak(Box::new(llvm))))
}

/// A name for the LLVM that would compile. The size of its file tells two builds of one version
/// apart, and is the same on every machine that has the same build.
pub(super) fn identity() -> Result<String> {
    let llvm = load()?;
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: there is room for each number.
    unsafe { (llvm.LLVMGetVersion)(&mut major, &mut minor, &mut patch) };
    let file = files::at(address(llvm.LLVMContextCreate as *const ()));
    let about = file.and_then(|file| std::fs::metadata(file.path()).ok());
    Ok(format!("llvm-{major}.{minor}.{patch}-{}", about.map_or(0, |about| about.len())))
}

/// A module in a context of its own.
struct Session {
    llvm: &'static Llvm,
    context: Handle,
    module: Handle,
    errors: core::cell::RefCell<Vec<String>>,
}

/// Without a handler, LLVM ends the process at its first error.
unsafe extern "C" fn diagnosed(diagnostic: Handle, session: *mut c_void) {
    // SAFETY: it was registered with its session, which outlives the context.
    unsafe {
        let session = &*session.cast::<Session>();
        if (session.llvm.LLVMGetDiagInfoSeverity)(diagnostic) == SEVERITY_ERROR {
            session.note(
                (session.llvm.LLVMGetDiagInfoDescription)(diagnostic),
                session.llvm.LLVMDisposeMessage,
            );
        }
    }
}

impl Session {
    /// Keeps an error message of LLVM's, and frees it.
    ///
    /// # Safety
    ///
    /// It is null, or a C string that `dispose` frees.
    unsafe fn note(&self, message: *mut c_char, dispose: unsafe extern "C" fn(*mut c_char)) {
        if !message.is_null() {
            // SAFETY: the caller's promise.
            unsafe {
                self.errors
                    .borrow_mut()
                    .push(CStr::from_ptr(message).to_string_lossy().into_owned());
                dispose(message);
            }
        }
    }

    fn check(&self, succeeded: bool, step: &str) -> Result<()> {
        let errors = self.errors.borrow();
        if !succeeded || !errors.is_empty() {
            crate::fail!("LLVM could not {step} its bitcode: {}", errors.join("; "));
        }
        Ok(())
    }

    /// The values that the module's functions have for an attribute, split at commas.
    fn attribute(&self, name: &str) -> Vec<String> {
        let (llvm, mut values) = (self.llvm, Vec::new());
        // SAFETY: the module is alive, and LLVM gives each string with its length.
        unsafe {
            let mut function = (llvm.LLVMGetFirstFunction)(self.module);
            while !function.is_null() {
                let found = (llvm.LLVMGetStringAttributeAtIndex)(
                    function,
                    WHOLE_FUNCTION,
                    name.as_ptr(),
                    name.len() as c_uint,
                );
                if !found.is_null() {
                    let mut len = 0;
                    let start = (llvm.LLVMGetStringAttributeValue)(found, &mut len);
                    values.extend(
                        String::from_utf8_lossy(array(start, len as usize))
                            .split(',')
                            .map(str::to_owned),
                    );
                }
                function = (llvm.LLVMGetNextFunction)(function);
            }
        }
        values
    }

    /// Writes the module as text, if a file is named. The program runs even if that fails.
    fn print_to(&self, path: Option<&Path>) {
        let Some(path) = path else { return };
        // SAFETY: the module is alive, and the text is a C string that is disposed of after its use.
        let written = unsafe {
            let text = (self.llvm.LLVMPrintModuleToString)(self.module);
            let written = std::fs::write(path, CStr::from_ptr(text).to_bytes());
            (self.llvm.LLVMDisposeMessage)(text);
            written
        };
        if let Err(error) = written {
            say(format_args!("warning: cannot write LLVM IR to {}: {error}", path.display()));
        }
    }

    fn emit(&self, processor: &str, features: &str, kind: c_int) -> Result<Vec<u8>> {
        let (llvm, jit) = (self.llvm, &settings().jit);
        let passes = CString::new(format!("default<O{}>", jit.opt_level)).map_err(Failure::new)?;
        let (processor, features) = (
            CString::new(processor).map_err(Failure::new)?,
            CString::new(features).map_err(Failure::new)?,
        );
        let (mut target, mut message, mut buffer) = (null_mut(), null_mut(), null_mut());
        // SAFETY: each handle is LLVM's own, and is disposed of once, after its last use.
        unsafe {
            let triple = (llvm.LLVMGetTarget)(self.module);
            let found = (llvm.LLVMGetTargetFromTriple)(triple, &mut target, &mut message) == 0;
            self.note(core::mem::take(&mut message), llvm.LLVMDisposeMessage);
            self.check(found, "find a target for")?;
            let machine = (llvm.LLVMCreateTargetMachine)(
                target,
                triple,
                processor.as_ptr(),
                features.as_ptr(),
                jit.opt_level.into(),
                POSITION_INDEPENDENT,
                DEFAULT_CODE_MODEL,
            );
            self.check(!machine.is_null(), "set up a target for")?;
            let options = (llvm.LLVMCreatePassBuilderOptions)();
            self.print_to(jit.pre_opt_ir_module.as_deref());
            let error = match jit.skip_opt {
                true => null_mut(),
                false => (llvm.LLVMRunPasses)(self.module, passes.as_ptr(), machine, options),
            };
            (llvm.LLVMDisposePassBuilderOptions)(options);
            if error.is_null() {
                self.print_to(jit.post_opt_ir_module.as_deref());
                (llvm.LLVMTargetMachineEmitToMemoryBuffer)(
                    machine,
                    self.module,
                    kind,
                    &mut message,
                    &mut buffer,
                );
                self.note(message, llvm.LLVMDisposeMessage);
            } else {
                self.note((llvm.LLVMGetErrorMessage)(error), llvm.LLVMDisposeErrorMessage);
            }
            (llvm.LLVMDisposeTargetMachine)(machine);
            self.check(!buffer.is_null(), "compile")?;
            let code =
                array((llvm.LLVMGetBufferStart)(buffer), (llvm.LLVMGetBufferSize)(buffer)).to_vec();
            (llvm.LLVMDisposeMemoryBuffer)(buffer);
            self.check(true, "compile").map(|()| code)
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: nothing uses the context any more; it frees its module.
        unsafe { (self.llvm.LLVMContextDispose)(self.context) };
    }
}

/// Reads the bitcode, and has `finish` compile it. `backend` is LLVM's name for the target.
fn compile(
    bitcode: &[u8],
    backend: &str,
    finish: impl FnOnce(&Session) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let llvm = load()?;
    let _alone = LOADED.lock();
    // SAFETY: the initialisers take nothing, the session does not move while its context lives,
    // and a module that is parsed whole no longer needs its buffer.
    unsafe {
        for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"] {
            match llvm
                .library
                .get::<unsafe extern "C" fn()>(&*format!("LLVMInitialize{backend}{part}"))
            {
                Ok(initialise) => initialise(),
                // Only inline assembly needs a parser, and PTX has none.
                Err(_) if part == "AsmParser" => {}
                Err(_) => crate::fail!(
                    "its image is LLVM bitcode, and the LLVM that was found lacks the {backend} target"
                ),
            }
        }
        let mut session = Session {
            llvm,
            context: (llvm.LLVMContextCreate)(),
            module: null_mut(),
            errors: Default::default(),
        };
        let place = &raw mut session;
        (llvm.LLVMContextSetDiagnosticHandler)((*place).context, diagnosed, place.cast());
        let buffer = (llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy)(
            bitcode.as_ptr(),
            bitcode.len(),
            c"image".as_ptr(),
        );
        let mut module = null_mut();
        let (context, mut message) = ((*place).context, null_mut());
        let parsed = if settings().jit.replacement_module.is_some() {
            // This call also reads text, and takes the buffer for its own.
            (llvm.LLVMParseIRInContext)(context, buffer, &mut module, &mut message) == 0
        } else {
            let parsed = (llvm.LLVMParseBitcodeInContext2)(context, buffer, &mut module) == 0;
            (llvm.LLVMDisposeMemoryBuffer)(buffer);
            parsed
        };
        (*place).note(message, llvm.LLVMDisposeMessage);
        (*place).module = module;
        (*place).check(parsed, "read")?;
        finish(&*place)
    }
}

/// PTX that the driver can finish for a device of this architecture.
pub(super) fn to_ptx(bitcode: &[u8], device: &str) -> Result<Vec<u8>> {
    compile(bitcode, "NVPTX", |session| {
        let number = |name: &str, prefix| {
            name.strip_prefix(prefix)?.trim_end_matches(char::is_alphabetic).parse::<u32>().ok()
        };
        let built = session
            .attribute("target-cpu")
            .into_iter()
            .max_by_key(|name| number(name, "sm_"))
            .unwrap_or_default();
        // PTX runs on anything newer, and every LLVM that we use knows sm_90, if not this device.
        let processor =
            match (number(&built, "sm_").unwrap_or(0), number(device, "sm_").unwrap_or(0)) {
                (image, found) if image == found || (90..found).contains(&image) => built,
                (image, found) if image > found => device.to_owned(),
                (_, found) => format!("sm_{}", found.min(90)),
            };
        // Left to itself LLVM picks the oldest PTX that has the processor, at most 7.8 up to sm_90.
        let version = session
            .attribute("target-features")
            .iter()
            .filter_map(|name| number(name, "+ptx"))
            .max();
        let features = version
            .filter(|&version| version > 78)
            .map_or_else(String::new, |version| format!("+ptx{version}"));
        session.emit(&processor, &features, ASSEMBLY)
    })
}

/// An object file for the host's architecture. Each function says which processor it is for.
pub(super) fn to_object(bitcode: &[u8]) -> Result<Vec<u8>> {
    let backend = match std::env::consts::ARCH {
        "aarch64" => "AArch64",
        "powerpc64" => "PowerPC",
        _ => "X86",
    };
    compile(bitcode, backend, |session| session.emit("", "", OBJECT))
}
