//! The program's side of NVTX's injection protocol, at version 3 of its headers.
//!
//! NVTX has no library to link with. A profiler names one of its own in `NVTX_INJECTION64_PATH`. Each
//! user of NVTX in the process opens that, and hands it tables of empty function pointers to fill.
//! NVIDIA's crate does the same, but needs libclang and a C compiler to build.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::mem::transmute;
use core::ptr::{from_ref, null, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::Acquire};
use libloading::os::unix::{Library, RTLD_LAZY};
use outboard_engine::report::printable;
use std::ffi::CString;
use std::path::Path;

const VERSION: u16 = 3;

// The ids of the export tables.
const CALLBACKS: u32 = 1;
const VERSION_INFO: u32 = 3;

/// How many ids each of the modules 1 to 6 has, counting the unused id 0. A profiler may give up if
/// any module is missing, so all are offered.
const MODULE_SIZES: [usize; 6] = [16, 9, 15, 7, 16, 7];
const LARGEST_MODULE: usize = 16;
/// The index in that list of the module with the functions for domains, and their ids.
const DOMAINS: usize = 4;
const PUSH: usize = 4;
const POP: usize = 5;
const REGISTER_STRING: usize = 10;
const CREATE_DOMAIN: usize = 12;

// The types of a message.
const TEXT: i32 = 1;
const REGISTERED: i32 = 3;

type Slot = AtomicPtr<c_void>;
/// A module's slots by id, with no slot for id 0 or after the last id.
type Table = [Option<&'static Slot>; LARGEST_MODULE + 1];
type Handle = *const c_void;
type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
type Push = unsafe extern "C" fn(Handle, *const Attributes) -> c_int;
type Pop = unsafe extern "C" fn(Handle) -> c_int;
type Register = unsafe extern "C" fn(Handle, *const c_char) -> Handle;
type Create = unsafe extern "C" fn(*const c_char) -> Handle;

static SLOTS: [[Slot; LARGEST_MODULE]; MODULE_SIZES.len()] =
    [const { [const { Slot::new(null_mut()) }; _] }; _];

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: extern "C" fn(c_uint, Option<&mut *const Table>, Option<&mut c_uint>) -> c_int,
}

/// `NvtxExportTableVersionInfo`.
#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_profilers_version: extern "C" fn(u32),
}

/// `nvtxEventAttributes_t`. A type of 0 means that there is no colour or payload.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    color_type: i32,
    color: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: usize,
}

extern "C" fn module_table(
    module: c_uint,
    table: Option<&mut *const Table>,
    size: Option<&mut c_uint>,
) -> c_int {
    let index = (module as usize).wrapping_sub(1);
    let Some((slots, &ids)) = SLOTS.get(index).zip(MODULE_SIZES.get(index)) else { return 0 };
    if let Some(table) = table {
        // The profiler may keep it.
        let made: Table = core::array::from_fn(|id| slots[..ids].get(id).filter(|_| id != 0));
        *table = Box::leak(Box::new(made));
    }
    size.into_iter().for_each(|size| *size = ids as c_uint);
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static FUNCTIONS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSIONS: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION as u32,
        reserved: 0,
        set_profilers_version: ignore,
    };
    match id {
        CALLBACKS => from_ref(&FUNCTIONS).cast(),
        VERSION_INFO => from_ref(&VERSIONS).cast(),
        _ => null(),
    }
}

/// The name of a range, in the form that the profiler takes.
#[derive(Clone, Copy)]
pub(super) struct Message {
    kind: i32,
    address: usize,
}

/// A named group of ranges, which a profiler shows apart from the program's own.
pub(super) struct Domain {
    /// The profiler's handle, which any thread may use.
    handle: usize,
    push: Option<Push>,
    pop: Option<Pop>,
    register: Option<Register>,
}

impl Domain {
    /// Attaches the profiler's library, which then stays loaded.
    pub(super) fn open(path: &Path, name: &CStr) -> Result<Self, String> {
        let cause = |error: libloading::Error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            printable(&cause.unwrap_or_else(|| error.to_string())).into_owned()
        };
        // SAFETY: the user has named this library to be run, and NVTX gives the types of its
        // functions. A profiler leaves null the slots of those that it does not want called.
        unsafe {
            let library = Library::open(Some(path), RTLD_LAZY).map_err(cause)?;
            let initialize: Initialize =
                *library.get(c"InitializeInjectionNvtx2").map_err(cause)?;
            core::mem::forget(library);
            if initialize(export_table) == 0 {
                return Err(format!("{path:?} would not start"));
            }
            let slot = |id: usize| SLOTS[DOMAINS][id].load(Acquire);
            let create = transmute::<*mut c_void, Option<Create>>(slot(CREATE_DOMAIN));
            Ok(Self {
                handle: create.map_or(0, |create| create(name.as_ptr()).expose_provenance()),
                push: transmute::<*mut c_void, Option<Push>>(slot(PUSH)),
                pop: transmute::<*mut c_void, Option<Pop>>(slot(POP)),
                register: transmute::<*mut c_void, Option<Register>>(slot(REGISTER_STRING)),
            })
        }
    }

    fn handle(&self) -> Handle {
        core::ptr::with_exposed_provenance(self.handle)
    }

    /// Makes a message that lasts as long as the process. A registered one saves the profiler from
    /// copying the text for each range.
    pub(super) fn message(&self, text: &str) -> Message {
        let text = CString::new(printable(text).as_bytes()).unwrap_or_default().into_raw();
        // SAFETY: the handle is the profiler's, and the text is a C string.
        let registered = self.register.map(|register| unsafe { register(self.handle(), text) });
        match registered.filter(|handle| !handle.is_null()) {
            Some(handle) => Message { kind: REGISTERED, address: handle.expose_provenance() },
            None => Message { kind: TEXT, address: text.expose_provenance() },
        }
    }

    /// Begins a range on this thread.
    pub(super) fn push(&self, message: Message) {
        let attributes = Attributes {
            version: VERSION,
            size: size_of::<Attributes>() as u16,
            message_type: message.kind,
            message: message.address,
            ..Attributes::default()
        };
        // SAFETY: the handle is the profiler's, and the message is still valid.
        self.push.map(|push| unsafe { push(self.handle(), &attributes) });
    }

    /// Ends this thread's innermost range.
    pub(super) fn pop(&self) {
        // SAFETY: the handle is the profiler's.
        self.pop.map(|pop| unsafe { pop(self.handle()) });
    }
}
