//! Runs SPIR-V on the CPU, through PoCL.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

/// An OpenCL object.
type Id = usize;

/// Declares the OpenCL calls in use. They are looked up on first use, so that tests without kernels
/// do not start PoCL.
macro_rules! opencl {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $name($($argument: $type),*) -> $result {
            // SAFETY: this is the call's signature in the OpenCL specification.
            unsafe {
                let function = LIBRARY.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name));
                function.unwrap()($($argument),*)
            }
        }
    )*};
}

// SAFETY: the library of this name is the OpenCL loader.
static LIBRARY: LazyLock<libloading::Library> =
    LazyLock::new(|| unsafe { libloading::Library::new("libOpenCL.so.1") }.unwrap());

opencl! {
    clGetPlatformIDs(count: u32, to: *mut Id, found: *mut u32) -> i32;
    clGetDeviceIDs(platform: Id, kind: u64, count: u32, to: *mut Id, found: *mut u32) -> i32;
    clCreateContext(properties: Id, count: u32, devices: *const Id, notify: Id, data: Id, error: *mut i32) -> Id;
    clCreateCommandQueueWithProperties(context: Id, device: Id, properties: Id, error: *mut i32) -> Id;
    clCreateProgramWithIL(context: Id, code: *const u8, len: usize, error: *mut i32) -> Id;
    clBuildProgram(program: Id, count: u32, devices: Id, options: *const c_char, notify: Id, data: Id) -> i32;
    clGetProgramBuildInfo(program: Id, device: Id, what: u32, len: usize, to: *mut u8, found: *mut usize) -> i32;
    clReleaseProgram(program: Id) -> i32;
    clCreateKernel(program: Id, name: *const c_char, error: *mut i32) -> Id;
    clGetKernelInfo(kernel: Id, what: u32, len: usize, to: *mut u32, found: *mut usize) -> i32;
    clGetKernelArgInfo(kernel: Id, index: u32, what: u32, len: usize, to: *mut u32, found: *mut usize) -> i32;
    clGetKernelWorkGroupInfo(kernel: Id, device: Id, what: u32, len: usize, to: *mut u64, found: *mut usize) -> i32;
    clSetKernelArg(kernel: Id, index: u32, len: usize, value: *const u8) -> i32;
    clSetKernelArgSVMPointer(kernel: Id, index: u32, pointer: *const c_void) -> i32;
    clEnqueueNDRangeKernel(
        queue: Id, kernel: Id, dimensions: u32, offset: Id, global: *const usize, local: *const usize,
        count: u32, waits: Id, event: Id
    ) -> i32;
    clFinish(queue: Id) -> i32;
    clReleaseKernel(kernel: Id) -> i32;
}

const DEVICE_TYPE_CPU: u64 = 2;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const KERNEL_NUM_ARGS: u32 = 0x1191;
const KERNEL_ARG_ADDRESS_QUALIFIER: u32 = 0x1196;
const ADDRESS_LOCAL: u32 = 0x119C;
const ADDRESS_PRIVATE: u32 = 0x119E;
const KERNEL_COMPILE_WORK_GROUP_SIZE: u32 = 0x11B1;
const KERNEL_LOCAL_MEM_SIZE: u32 = 0x11B2;

struct Cpu {
    device: Id,
    context: Id,
    queue: Id,
}

static CPU: LazyLock<Cpu> = LazyLock::new(|| {
    let (mut platform, mut device) = (0, 0);
    // SAFETY: the pointers are to locals, or null where that is allowed.
    unsafe {
        assert_eq!(clGetPlatformIDs(1, &mut platform, null_mut()), 0, "PoCL is not installed");
        assert_eq!(clGetDeviceIDs(platform, DEVICE_TYPE_CPU, 1, &mut device, null_mut()), 0);
        let context = clCreateContext(0, 1, &device, 0, 0, null_mut());
        Cpu {
            device,
            context,
            queue: clCreateCommandQueueWithProperties(context, device, 0, null_mut()),
        }
    }
});

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Value,
    Pointer,
    Local,
}

#[derive(Clone)]
pub(crate) enum Argument {
    Value(Vec<u8>),
    Pointer(u64),
    Local(usize),
}

pub(crate) struct Program(Id);

impl Program {
    /// The error is the compiler's log.
    pub(crate) fn build(spirv: &[u8]) -> Result<Self, String> {
        let (mut log, mut len) = (vec![0; 1 << 16], 0);
        // SAFETY: the buffers have the lengths given.
        unsafe {
            let program =
                Self(clCreateProgramWithIL(CPU.context, spirv.as_ptr(), spirv.len(), null_mut()));
            if clBuildProgram(program.0, 0, 0, c"-cl-std=CL3.0 -cl-kernel-arg-info".as_ptr(), 0, 0)
                == 0
            {
                return Ok(program);
            }
            clGetProgramBuildInfo(
                program.0,
                CPU.device,
                PROGRAM_BUILD_LOG,
                log.len(),
                log.as_mut_ptr(),
                &mut len,
            );
        }
        Err(format!(
            "PoCL refuses the module. {}",
            String::from_utf8_lossy(&log[..len.saturating_sub(1)])
        ))
    }

    pub(crate) fn kernel(&self, name: &CStr) -> Kernel {
        // SAFETY: the program is built.
        let kernel = unsafe { clCreateKernel(self.0, name.as_ptr(), null_mut()) };
        assert_ne!(kernel, 0, "PoCL has no kernel {name:?}");
        Kernel(kernel)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and null gets an error.
        unsafe { clReleaseProgram(self.0) };
    }
}

pub(crate) struct Kernel(Id);

impl Kernel {
    pub(crate) fn parameters(&self) -> Vec<Kind> {
        let mut count = 0;
        // SAFETY: the answer has four bytes.
        let status = unsafe { clGetKernelInfo(self.0, KERNEL_NUM_ARGS, 4, &mut count, null_mut()) };
        assert_eq!(status, 0);
        let kind = |index| {
            let mut space = 0;
            // SAFETY: the answer has four bytes.
            let status = unsafe {
                clGetKernelArgInfo(
                    self.0,
                    index,
                    KERNEL_ARG_ADDRESS_QUALIFIER,
                    4,
                    &mut space,
                    null_mut(),
                )
            };
            assert_eq!(status, 0);
            match space {
                ADDRESS_PRIVATE => Kind::Value,
                ADDRESS_LOCAL => Kind::Local,
                _ => Kind::Pointer,
            }
        };
        (0..count).map(kind).collect()
    }

    fn group_info(&self, what: u32) -> [u32; 3] {
        let mut words = [0; 3];
        // SAFETY: the buffer has the length given.
        let status = unsafe {
            clGetKernelWorkGroupInfo(self.0, CPU.device, what, 24, words.as_mut_ptr(), null_mut())
        };
        assert_eq!(status, 0);
        words.map(|word| word as u32)
    }

    pub(crate) fn required_group(&self) -> [u32; 3] {
        self.group_info(KERNEL_COMPILE_WORK_GROUP_SIZE)
    }

    pub(crate) fn local_bytes(&self) -> u32 {
        self.group_info(KERNEL_LOCAL_MEM_SIZE)[0]
    }

    /// Whether PoCL takes it: a value must have the parameter's size.
    pub(crate) fn set(&mut self, index: u32, argument: &Argument) -> bool {
        // SAFETY: a value has the length given, and a pointer is not followed yet.
        0 == unsafe {
            match *argument {
                Argument::Value(ref bytes) => {
                    clSetKernelArg(self.0, index, bytes.len(), bytes.as_ptr())
                }
                Argument::Pointer(address) => clSetKernelArgSVMPointer(self.0, index, address as _),
                Argument::Local(len) => clSetKernelArg(self.0, index, len, null()),
            }
        }
    }

    /// # Safety
    ///
    /// The kernel and its arguments are sound.
    pub(crate) unsafe fn run(mut self, arguments: &[Argument], groups: [u32; 3], group: [u32; 3]) {
        (0..).zip(arguments).for_each(|(index, argument)| assert!(self.set(index, argument)));
        let local = group.map(|size| size as usize);
        let global = [0, 1, 2].map(|i| local[i] * groups[i] as usize);
        // SAFETY: both arrays have three dimensions, and the caller vouches for the rest.
        unsafe {
            assert_eq!(
                clEnqueueNDRangeKernel(
                    CPU.queue,
                    self.0,
                    3,
                    0,
                    global.as_ptr(),
                    local.as_ptr(),
                    0,
                    0,
                    0
                ),
                0
            );
            assert_eq!(clFinish(CPU.queue), 0);
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        unsafe { clReleaseKernel(self.0) };
    }
}
