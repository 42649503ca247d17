//! Kernels and their launches.

use crate::arguments::{Arguments, Passed, Payload, in_registers, laid_out};
use crate::device::Device;
use crate::entry::{begin_call, check_process, check_thread};
use crate::error::{Error, ErrorKind, Result};
use crate::host_kernel::{self, Function, KernelFn};
use crate::program::{Loaded, Program};
use crate::queue::Queue;
use crate::shape::Shape;
use crate::stream::{Stream, Submission};
use core::fmt;
use core::ops::Range;
use outboard_core::driver;
use outboard_core::internal::prelude::*;
use std::ffi::CString;
use std::sync::Arc;

/// Code that a queue can [launch](Queue::launch): a [`Program`]'s kernel, or a Rust
/// function on a CPU device.
#[derive(Clone)]
pub struct Kernel {
    device: Device,
    name: Arc<str>,
    code: Code,
}

#[derive(Clone)]
enum Code {
    /// With the place of each parameter among packed arguments, or none if the driver cannot tell.
    Loaded(driver::Kernel, Arc<Loaded>, Arc<[Range<u32>]>),
    Rust(Arc<Function>),
}

impl Kernel {
    fn new(device: Device, name: &str, code: Code) -> Self {
        Self { device, name: name.into(), code }
    }

    /// A kernel for a CPU device that calls `function` once for each thread of a launch, so that a
    /// program can be tested without a GPU. Launch it with the shape and arguments of the real one.
    ///
    /// After its [`Thread`](crate::Thread), the function takes `&[T]` or `&mut [T]` for memory and `T`
    /// for a value. A launch whose arguments have other types is refused, and a panic fails the queue.
    /// Threads run one after another, so there are no barriers and no shared memory.
    ///
    /// ```
    /// # use outboard::{Device, Kernel, Shape, Thread};
    /// let queue = Device::cpu()?.queue()?;
    /// let scale = Kernel::from_fn(queue.device(), |thread: Thread, x: &mut [f32], by: f32| {
    ///     if let Some(x) = x.get_mut(thread.index()) {
    ///         *x *= by;
    ///     }
    /// })?;
    /// let mut x = queue.upload(&[1.0f32, 2.0])?;
    /// // SAFETY: a launch of a Rust function is checked.
    /// unsafe { queue.launch(&scale, Shape::covering(2), (&mut x, 3.0f32)) }?;
    /// assert_eq!(queue.download(&x)?, [3.0, 6.0]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn from_fn<P, F: KernelFn<P>>(device: Device, function: F) -> Result<Self> {
        if !device.0.facts().runs_on_host {
            let message = format_args!("a Rust function needs a CPU device, and not {device:?}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        check_process()?;
        let (name, function) = (core::any::type_name::<F>(), function.erase());
        device.0.executor().name_kernel(function.entry, &CString::new(name).unwrap_or_default());
        Ok(Self::new(device, name, Code::Rust(Arc::new(function))))
    }

    /// The device that it runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The most threads in one of its blocks.
    pub fn max_threads(&self) -> u32 {
        match &self.code {
            Code::Loaded(handle, ..) => {
                handle.max_threads.min(self.device.info().max_block_threads)
            }
            Code::Rust(_) => host_kernel::MAX_THREADS,
        }
    }

    /// How many blocks of this shape one compute unit keeps resident, or 0 if it cannot run one.
    /// The grid does not matter. Multiply by [`compute_units`](crate::DeviceInfo::compute_units)
    /// for the number of blocks that fills the device.
    pub fn occupancy(&self, shape: Shape) -> Result<u32> {
        check_thread()?;
        let threads = shape.block.into_iter().fold(1, u32::saturating_mul);
        match &self.code {
            // SAFETY: the kernel holds its program.
            Code::Loaded(handle, ..) => Ok(unsafe {
                self.device.0.executor().occupancy(handle, threads, shape.shared_bytes)
            }?),
            Code::Rust(_) => Ok(host_kernel::check(Shape { grid: [1; 3], ..shape }).is_ok().into()),
        }
    }

    #[inline]
    fn places(&self) -> &[Range<u32>] {
        match &self.code {
            Code::Loaded(_, _, places) => places,
            Code::Rust(_) => &[],
        }
    }

    /// Checks the device, and the number and sizes of the arguments.
    #[inline]
    fn check(&self, device: Device, passed: &[Passed<'_>]) -> Result<()> {
        let name = &self.name;
        if self.device != device {
            let message =
                format_args!("the kernel is on {:?}, and the queue on {device:?}", self.device);
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        let parameters = match &self.code {
            Code::Loaded(handle, ..) => handle.parameters.map(|count| count as usize),
            Code::Rust(function) => Some(function.parameters.len()),
        };
        if let Some(needed) = parameters.filter(|&needed| needed != passed.len()) {
            let given = passed.len();
            let message = format_args!("{name} takes {needed} arguments and was given {given}");
            return Err(Error::invalid(message));
        }
        for (number, (one, place)) in (1..).zip(passed.iter().zip(self.places())) {
            let (ty, given, needed) = (one.ty, one.bytes().0.len(), place.len());
            if given != needed {
                return Err(Error::invalid(format_args!(
                    "parameter {number} of {name} has {needed} bytes, and was given {ty}, which is \
                     passed in {given}"
                )));
            }
        }
        Ok(())
    }

    /// Checks all that a launch would, and queues nothing.
    pub(crate) fn rehearse(
        &self,
        device: Device,
        shape: Shape,
        passed: &[Passed<'_>],
    ) -> Result<()> {
        self.check(device, passed)?;
        match &self.code {
            Code::Loaded(handle, ..) => Ok(self.with_arguments(passed, |arguments| {
                outboard_core::internal::launch::check(
                    device.info(),
                    &shape.launch(*handle, arguments),
                )
            })??),
            Code::Rust(function) => function.store(&self.name, shape, passed).map(drop),
        }
    }

    /// The driver's kernel and what keeps it loaded, unless it is a Rust function.
    pub(crate) fn loaded(&self) -> Option<(driver::Kernel, &Arc<Loaded>)> {
        match &self.code {
            Code::Loaded(handle, program, _) => Some((*handle, program)),
            Code::Rust(_) => None,
        }
    }

    /// Calls `launch` with the arguments of a loaded kernel, as its driver takes them.
    #[inline]
    pub(crate) fn with_arguments<R>(
        &self,
        passed: &[Passed<'_>],
        launch: impl FnOnce(driver::Arguments<'_>) -> R,
    ) -> Result<R> {
        Ok(match self.device.0.facts().runs_on_host {
            true => launch(driver::Arguments::Words(&in_registers(&self.name, passed)?)),
            false => laid_out(passed, self.places(), launch),
        })
    }

    /// # Safety
    ///
    /// As for [`Queue::launch`].
    #[inline]
    unsafe fn launch(&self, stream: &Stream, shape: Shape, passed: &[Passed<'_>]) -> Result<()> {
        self.check(stream.device, passed)?;
        let mut submission = stream.submit()?;
        for one in passed {
            if let Payload::Elements { block: Some(block), .. } = one.payload {
                block.check_on(stream)?;
                block.record_use(&mut submission)?;
            }
        }
        // SAFETY: the caller's promise, and the blocks know of this submission.
        unsafe { self.submit(stream, &mut submission, shape, passed) }?;
        stream.start(submission)
    }

    /// # Safety
    ///
    /// As for [`Queue::launch`]. The launch has been checked, and its memory is kept for the submission.
    #[inline]
    pub(crate) unsafe fn submit(
        &self,
        stream: &Stream,
        submission: &mut Submission<'_>,
        shape: Shape,
        passed: &[Passed<'_>],
    ) -> Result<()> {
        match &self.code {
            Code::Loaded(handle, program, _) => {
                submission.keep(program);
                // SAFETY: the caller's promise, and the stream keeps the program.
                Ok(self.with_arguments(passed, |arguments| unsafe {
                    stream
                        .executor()
                        .launch(&mut submission.lease, &shape.launch(*handle, arguments))
                })??)
            }
            Code::Rust(function) => function.launch(&self.name, stream, submission, shape, passed),
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name).field(&self.device).finish()
    }
}

impl Program {
    /// Its kernel of this name, as the linker spells it.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let (device, handle, program) = self.find_kernel(name)?;
        // SAFETY: the program is loaded.
        let places = unsafe { device.0.executor().parameters(&handle) }.unwrap_or_default();
        Ok(Kernel::new(device, name, Code::Loaded(handle, program, places.into())))
    }
}

impl Queue {
    /// Queues a kernel. The buffers must belong to this queue, and are free to be used or dropped as
    /// soon as this returns. The shape is checked against the limits, and the number and sizes of the
    /// arguments against the kernel if the driver can tell.
    ///
    /// The [crate's first example](crate) shows one.
    ///
    /// # Safety
    ///
    /// The kernel is sound with this shape and these arguments: they have the types of its
    /// parameters, it stays inside the memory that it is given, and it writes only what is passed as
    /// mutable. Memory that it reaches by [address](crate::Buffer::raw), and its program's variables,
    /// are not in conflicting use by the host or another queue. A kernel from [`Kernel::from_fn`] is
    /// always sound.
    #[inline]
    #[track_caller]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        shape: Shape,
        arguments: impl Arguments,
    ) -> Result<()> {
        let _call = begin_call("Queue::launch");
        // SAFETY: the caller's promise.
        arguments.pass_all(|passed| unsafe { kernel.launch(&self.0, shape, passed) })
    }
}
