//! The structures and constants that compiled programs hand us.

use core::ffi::{c_char, c_void};
use core::ptr::{null, null_mut};
use outboard_engine::llvm_releases::LlvmRelease;

/// Where a construct is.
#[repr(C)]
pub(super) struct Ident {
    words: [i32; 4],
    /// `;file;function;line;column;;`
    pub(super) source: *const c_char,
}

/// What one executable or shared library registers.
#[repr(C)]
pub(super) struct Descriptor {
    pub(super) image_count: i32,
    pub(super) images: *const DeviceImage,
    pub(super) entries: [*const u8; 2],
}

#[repr(C)]
pub(super) struct DeviceImage {
    pub(super) start: *const u8,
    pub(super) end: *const u8,
    entries: [*const u8; 2],
}

/// A kernel, global or requirement, up to clang 19.
#[repr(C)]
pub(super) struct ShortEntry {
    pub(super) address: u64,
    pub(super) name: *const c_char,
    pub(super) size: u64,
    pub(super) flags: u32,
    pub(super) data: u32,
}

/// The same from clang 20 on.
#[repr(C)]
pub(super) struct LongEntry {
    zero: u64,
    version: u16,
    pub(super) language: u16,
    pub(super) flags: u32,
    pub(super) address: u64,
    pub(super) name: *const c_char,
    pub(super) size: u64,
    pub(super) data: u64,
    auxiliary: u64,
}

pub(super) const LANGUAGE_OPENMP: u16 = 1;

pub(super) mod entry {
    pub(in crate::omp) const INDIRECT: u32 = 0x08;
    pub(in crate::omp) const REQUIRES: u32 = 0x10;
    pub(in crate::omp) const VTABLE: u32 = 0x20;
}

pub(super) const REQUIRES_UNIFIED_SHARED_MEMORY: u64 = 0x8;

pub(super) mod map {
    pub(in crate::omp) const TO: u64 = 0x1;
    pub(in crate::omp) const FROM: u64 = 0x2;
    pub(in crate::omp) const ALWAYS: u64 = 0x4;
    pub(in crate::omp) const DELETE: u64 = 0x8;
    /// The base is the address of a pointer, which is attached to the range.
    pub(in crate::omp) const POINTER_AND_OBJECT: u64 = 0x10;
    pub(in crate::omp) const PARAMETER: u64 = 0x20;
    /// The base is overwritten with its device address.
    pub(in crate::omp) const RETURNED: u64 = 0x40;
    pub(in crate::omp) const PRIVATE: u64 = 0x80;
    pub(in crate::omp) const LITERAL: u64 = 0x100;
    pub(in crate::omp) const IMPLICIT: u64 = 0x200;
    pub(in crate::omp) const CLOSE: u64 = 0x400;
    pub(in crate::omp) const PRESENT: u64 = 0x1000;
    pub(in crate::omp) const HOLD: u64 = 0x2000;
    pub(in crate::omp) const ATTACH: u64 = 0x4000;
    /// What is returned for a pointer that is not mapped is null, and not the pointer.
    pub(in crate::omp) const NULL_IF_UNMAPPED: u64 = 0x8000;
    pub(in crate::omp) const STRIDED: u64 = 1 << 44;
    /// Above this bit is the index, counted from 1, of the argument that this is a member of.
    pub(in crate::omp) const MEMBER_SHIFT: u32 = 48;
}

/// A user-defined mapper: it pushes the parts of one argument on `components`.
pub(super) type Mapper = unsafe extern "C" fn(
    components: *mut c_void,
    base: u64,
    begin: u64,
    size: i64,
    kind: u64,
    name: usize,
);

/// A construct's arguments, as parallel arrays. `names` and `mappers` may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct ArgumentArrays {
    pub(super) bases: *mut u64,
    pub(super) begins: *const u64,
    pub(super) sizes: *const i64,
    pub(super) kinds: *const u64,
    pub(super) names: *const usize,
    pub(super) mappers: *const Option<Mapper>,
}

impl ArgumentArrays {
    pub(super) const NONE: Self = Self {
        bases: null_mut(),
        begins: null(),
        sizes: null(),
        kinds: null(),
        names: null(),
        mappers: null(),
    };
}

/// Version 1 ends after `trips`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct KernelArguments {
    pub(super) version: u32,
    pub(super) count: u32,
    pub(super) arrays: ArgumentArrays,
    pub(super) trips: u64,
    pub(super) flags: u64,
    pub(super) teams: [u32; 3],
    pub(super) threads: [u32; 3],
    pub(super) shared_bytes: u32,
}

pub(super) const KERNEL_NOWAIT: u64 = 1;

/// One dimension of a strided update. The last is the element itself. From clang 23 `first` is in
/// bytes, and the element is that many times one byte.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Dimension {
    /// In elements of this dimension.
    pub(super) first: u64,
    pub(super) count: u64,
    /// In bytes.
    pub(super) stride: u64,
}

/// In a construct, the default device. In a routine, the host.
pub(super) const DEVICE_MINUS_ONE: i64 = -1;

const _: () = assert!(
    size_of::<ShortEntry>() == 32
        && size_of::<LongEntry>() == 56
        && size_of::<KernelArguments>() == 104
);

impl KernelArguments {
    /// The newest release that passes this version.
    #[inline]
    pub(super) fn release(&self) -> Option<&'static LlvmRelease> {
        LlvmRelease::find(|release| release.kernel_arguments == self.version)
    }

    /// What a region wants if its `dyn_groupprivate` memory does not fit, as kernels number it.
    pub(super) fn fallback(&self) -> u64 {
        self.flags >> 2 & 3
    }

    /// What older compilers pass as separate parameters. `teams` is -1 for a region with no teams.
    pub(super) fn version_1(
        count: u32,
        arrays: ArgumentArrays,
        trips: u64,
        teams: i32,
        threads: i32,
    ) -> Self {
        let (teams, threads) = ([teams.unsigned_abs(), 1, 1], [threads as u32, 1, 1]);
        Self { version: 1, count, arrays, trips, flags: 0, teams, threads, shared_bytes: 0 }
    }
}
