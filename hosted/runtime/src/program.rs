//! Loaded images, and buffers over their global variables.

use crate::block::{Block, Ownership};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::entry::{begin_call, check_process, check_thread, clean_up};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Queue;
use bytemuck::Pod;
use core::fmt;
use core::ops::Range;
use outboard_core::driver::{self, MemoryKind};
use outboard_engine::loader::{self, LoadError, SourceError};
use parking_lot::Mutex;
use std::ffi::CString;
use std::sync::Arc;

/// An image that is loaded on one device.
///
/// It is unloaded when it, its kernels and its globals have been dropped, and every queue that used
/// them has released it. A queue does that at its next wait. It also does when it launches from a
/// new program, if an event has shown that the earlier work is over.
///
/// ```
/// # use outboard::{Device, Program, Shape};
/// # let folder = tempfile::tempdir()?;
/// # let (source, path) = (folder.path().join("counter.c"), folder.path().join("counter.so"));
/// # std::fs::write(&source, "unsigned count; void bump(void) { count++; }")?;
/// # std::process::Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&path, &source]).status()?;
/// let queue = Device::cpu()?.queue()?;
/// // SAFETY: it is our own, built from `unsigned count; void bump(void) { count++; }`.
/// let program = unsafe { Program::load(queue.device(), &std::fs::read(path)?) }?;
/// let mut count = program.global::<u32>(&queue, "count")?;
/// queue.fill(&mut count, 41)?;
/// // SAFETY: `bump` takes no arguments, and no other queue is using `count`.
/// unsafe { queue.launch(&program.kernel("bump")?, Shape::new([1; 3], [1; 3]), ()) }?;
/// assert_eq!(queue.download(&count)?, [42]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Program(Arc<Loaded>);

pub(crate) struct Loaded {
    device: Device,
    code: Arc<loader::Program>,
    /// The addresses of the variables that have a buffer now. A variable gets only one at a time,
    /// since two buffers on different queues could race.
    lent: Mutex<Vec<Range<u64>>>,
}

/// Reserves a variable for one buffer, and keeps its program loaded.
struct Loan {
    program: Arc<Loaded>,
    range: Range<u64>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if check_process().is_ok() {
            self.program.lent.lock().retain(|lent| *lent != self.range);
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let code = Arc::clone(&self.code);
        clean_up("unloading a program", move || {
            code.run_destructors()
                .unwrap_or_else(|why| log::warn!("a program's destructors: {why}"));
            // SAFETY: nothing can use the code any more. Kernels, loans and queues with unfinished
            // launches all hold a reference to this value, and the last has been dropped.
            unsafe { code.unload() }
        });
    }
}

fn refusal(error: LoadError) -> Error {
    match error {
        LoadError::Image(why) => Error::invalid(why),
        LoadError::WrongDevice(why) => Error::new(ErrorKind::WrongDevice, why),
        LoadError::Driver(error, log) => Error::from(error).with_log(&log),
        LoadError::Compile(why) => Error::new(ErrorKind::Unsupported, why),
        LoadError::Start(why) => Error::new(ErrorKind::Other, why),
    }
}

fn c_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Error::invalid(format_args!("{name:?} holds a zero byte")))
}

fn missing(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("the program has no {what} named {name:?}"))
}

impl Program {
    /// Loads PTX, a cubin or a fatbin on CUDA, SPIR-V on Level Zero, or a shared object on a CPU
    /// device. LLVM bitcode is compiled first, by the machine's LLVM. The image's constructors are run.
    /// An error includes what the driver's compiler said.
    ///
    /// A shared object's kernel is one call of a C function, whose parameters are integers or pointers.
    /// A launch of one with any other argument, such as a float or a structure, is
    /// [`Unsupported`](ErrorKind::Unsupported): pass that in a buffer.
    ///
    /// # Safety
    ///
    /// The image is well formed and trusted: loading may run it. Any variable that is asked for with
    /// [`global`](Self::global) can be written, with any bytes.
    #[track_caller]
    pub unsafe fn load(device: Device, image: &[u8]) -> Result<Self> {
        let _call = begin_call("Program::load");
        let image = loader::identify(device.0, image).map_err(refusal)?;
        device.open()?;
        // SAFETY: the caller's promise.
        let code =
            unsafe { loader::Program::load(device.0, &image, &device.0.uid(), |_, _| Ok(())) };
        let loaded =
            Loaded { device, code: Arc::new(code.map_err(refusal)?), lent: Mutex::default() };
        Ok(Self(Arc::new(loaded)))
    }

    /// Compiles CUDA C++ for the device, and loads it. Declare kernels `extern "C"`, so that they keep
    /// their names. `options` are [NVRTC's](https://docs.nvidia.com/cuda/nvrtc/), such as `-DWIDTH=8`.
    ///
    /// NVRTC is loaded by the first call. The result is cached on disk, unless the source includes a
    /// header, which might change. Warnings go to the [`log`] crate.
    ///
    /// It fails as [`InvalidInput`](ErrorKind::InvalidInput), with the compiler's log, if the source is
    /// wrong. It is [`Unsupported`](ErrorKind::Unsupported) without NVRTC, and on other devices.
    ///
    /// ```no_run
    /// # use outboard::{Device, Program};
    /// let source = r#"extern "C" __global__ void set(int *to) { *to = VALUE; }"#;
    /// // SAFETY: the source is our own.
    /// let set = unsafe { Program::compile(Device::best()?, source, &["-DVALUE=7"]) }?.kernel("set")?;
    /// # outboard::Result::Ok(())
    /// ```
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load).
    #[track_caller]
    pub unsafe fn compile(device: Device, source: &str, options: &[&str]) -> Result<Self> {
        let _call = begin_call("Program::compile");
        check_thread()?;
        let source =
            CString::new(source).map_err(|_| Error::invalid("the source holds a zero byte"))?;
        let options = options.iter().map(|option| c_name(option)).collect::<Result<Vec<_>>>()?;
        let image = loader::compile(device.0, &source, &options).map_err(|error| match error {
            SourceError::NoCompiler(why) => Error::new(ErrorKind::Unsupported, why),
            SourceError::Refused(why) => Error::invalid(why),
        })?;
        // SAFETY: the caller's promise.
        unsafe { Self::load(device, &image) }
    }

    /// The driver's handle for the kernel of this name, with its device and what keeps it loaded.
    pub(crate) fn find_kernel(&self, name: &str) -> Result<(Device, driver::Kernel, Arc<Loaded>)> {
        check_thread()?;
        let found = self.0.device.0.executor().kernel(self.0.code.module.id, &c_name(name)?)?;
        let handle = found.ok_or_else(|| missing("kernel", name))?;
        Ok((self.0.device, handle, Arc::clone(&self.0)))
    }

    /// Its variable of this name, as a buffer that belongs to `queue` and has the variable's contents.
    ///
    /// A variable has one buffer at a time. A second can be had when the first has been dropped, and
    /// its queue is this one or has been waited for.
    pub fn global<T: Pod>(&self, queue: &Queue, name: &str) -> Result<Buffer<T>> {
        check_thread()?;
        let device = self.0.device;
        if queue.device() != device {
            let message =
                format_args!("the program is on {device:?}, and not {:?}", queue.device());
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        let found = device.0.executor().global(self.0.code.module.id, &c_name(name)?)?;
        let global = found.ok_or_else(|| missing("variable", name))?;
        let size = size_of::<T>() as u64;
        if global.len.checked_rem(size) != Some(0)
            || !global.address.is_multiple_of(align_of::<T>() as u64)
        {
            let (bytes, element) = (global.len, core::any::type_name::<T>());
            return Err(Error::invalid(format_args!(
                "{name:?}, of {bytes} bytes at {:#x}, is not an array of {element}",
                global.address
            )));
        }
        let range = global.address..global.address + global.len;
        let loan = match self.lend(&range) {
            Some(loan) => loan,
            // A dropped buffer's loan ends when its queue is waited for.
            None => queue.wait().map(|()| self.lend(&range))?.ok_or_else(|| {
                Error::invalid(format_args!("another buffer still stands for {name:?}"))
            })?,
        };
        let place = (global.address, global.len);
        let block = Block::new(&queue.0, place, MemoryKind::Device, Ownership::Lent(loan), 0);
        Ok(Buffer::of(block, (global.len / size) as usize))
    }

    fn lend(&self, range: &Range<u64>) -> Option<Arc<Loan>> {
        let mut lent = self.0.lent.lock();
        lent.iter().all(|other| other.end <= range.start || range.end <= other.start).then(|| {
            lent.push(range.clone());
            Arc::new(Loan { program: Arc::clone(&self.0), range: range.clone() })
        })
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.0.device).finish()
    }
}
