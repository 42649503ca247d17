//! Rust functions as kernels of a CPU device.
//!
//! A launch checks the arguments against the function's parameters, and stores them in a [`Job`].
//! The CPU driver runs the job as a kernel of one thread, and the job calls the function once for
//! each thread of the launch's shape.

use crate::arguments::{Access, ArgumentType, Passed, Payload, for_tuples};
use crate::error::{Error, Result};
use crate::recorded_event::Progress;
use crate::shape::Shape;
use crate::stream::{Stream, Submission, guard};
use bytemuck::Pod;
use outboard_core::driver::{self, DeviceInfo};
use std::sync::Arc;

pub(crate) const MAX_THREADS: u32 = 1024;

/// Which thread of a launch a [Rust kernel](crate::Kernel::from_fn) is being called for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thread {
    /// Its block's place in the grid, in x, y and z.
    pub block: [u32; 3],
    /// Its place in the block.
    pub thread: [u32; 3],
    /// The shape of the launch.
    pub shape: Shape,
}

impl Thread {
    /// Its place among all threads, in x, y and z.
    #[inline]
    pub fn position(&self) -> [usize; 3] {
        core::array::from_fn(|axis| {
            self.block[axis] as usize * self.shape.block[axis] as usize + self.thread[axis] as usize
        })
    }

    /// Its place among all threads in x: `blockIdx.x * blockDim.x + threadIdx.x`.
    #[inline]
    pub fn index(&self) -> usize {
        self.position()[0]
    }
}

/// An argument that is kept until its job runs: the bytes of a value, or the address and length of
/// a slice.
pub struct StoredArgument {
    value: Box<[u8]>,
    address: usize,
    len: usize,
}

/// A type that a Rust kernel can take. `Marker` keeps the implementations for values and for slices
/// from overlapping.
pub trait Parameter<Marker>: 'static {
    type Borrowed<'a>;

    fn ty() -> ArgumentType;

    /// # Safety
    ///
    /// The argument has the type that `ty` gives. If it is a slice, the caller may borrow that
    /// memory in the same way for `'a`.
    unsafe fn take<'a>(stored: &StoredArgument) -> Self::Borrowed<'a>;
}

pub enum ByValue {}
pub enum ByReference {}

impl<T: Pod> Parameter<ByValue> for T {
    type Borrowed<'a> = T;

    fn ty() -> ArgumentType {
        ArgumentType::of::<T>(Access::Value)
    }

    #[inline]
    unsafe fn take<'a>(stored: &StoredArgument) -> Self::Borrowed<'a> {
        bytemuck::pod_read_unaligned(&stored.value)
    }
}

impl<T: Pod> Parameter<ByReference> for &'static [T] {
    type Borrowed<'a> = &'a [T];

    fn ty() -> ArgumentType {
        ArgumentType::of::<T>(Access::Read)
    }

    #[inline]
    unsafe fn take<'a>(stored: &StoredArgument) -> Self::Borrowed<'a> {
        let start = core::ptr::with_exposed_provenance(stored.address);
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(start, stored.len) }
    }
}

impl<T: Pod> Parameter<ByReference> for &'static mut [T] {
    type Borrowed<'a> = &'a mut [T];

    fn ty() -> ArgumentType {
        ArgumentType::of::<T>(Access::Write)
    }

    #[inline]
    unsafe fn take<'a>(stored: &StoredArgument) -> Self::Borrowed<'a> {
        let start = core::ptr::with_exposed_provenance_mut(stored.address);
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts_mut(start, stored.len) }
    }
}

type Body = dyn Fn(Shape, &[StoredArgument]) + Send + Sync;

pub struct Function {
    pub(crate) parameters: Vec<ArgumentType>,
    pub(crate) entry: driver::Kernel,
    /// Called only by a job, with arguments that were checked against the parameters.
    body: Box<Body>,
}

pub trait Sealed<Parameters> {
    fn erase(self) -> Function;
}

/// A function that can be a [kernel](crate::Kernel::from_fn): it takes a [`Thread`] and up to 16 more
/// parameters, each a `&[T]`, a `&mut [T]` or a `T` that is [`Pod`]. `Parameters` is inferred.
pub trait KernelFn<Parameters>: Sealed<Parameters> {}

impl<Parameters, F: Sealed<Parameters>> KernelFn<Parameters> for F {}

macro_rules! function {
    ($($a:ident $m:ident $index:tt)*) => {
        // The first bound lets the compiler infer the parameters. The second makes the function
        // accept slices of any lifetime, so it cannot keep them.
        impl<F, $($a: Parameter<$m>, $m),*> Sealed<($(($a, $m),)*)> for F
        where
            F: Fn(Thread, $($a),*) + for<'a> Fn(Thread, $($a::Borrowed<'a>),*) + Send + Sync + 'static,
        {
            #[allow(non_snake_case, unused_variables, unused_unsafe, clippy::too_many_arguments)]
            fn erase(self) -> Function {
                fn call<$($a),*>(function: &impl Fn(Thread, $($a),*), thread: Thread, $($a: $a),*) {
                    function(thread, $($a),*);
                }
                let body = move |shape, stored: &[StoredArgument]| {
                    // SAFETY: the launch checked the types, and borrowed the memory as the function
                    // does. The queue runs nothing else on that memory meanwhile, and the calls of
                    // the function run one after another.
                    each_thread(shape, |thread| unsafe {
                        call::<$($a::Borrowed<'_>),*>(&self, thread, $($a::take(&stored[$index])),*)
                    })
                };
                Function { parameters: vec![$($a::ty()),*], entry: entry::<F>(), body: Box::new(body) }
            }
        }
    };
}

for_tuples!(function);

#[inline]
fn each_thread(shape: Shape, mut call: impl FnMut(Thread)) {
    let places = |[x, y, z]: [u32; 3]| {
        (0..z).flat_map(move |z| (0..y).flat_map(move |y| (0..x).map(move |x| [x, y, z])))
    };
    places(shape.grid).for_each(|block| {
        places(shape.block).for_each(|thread| call(Thread { block, thread, shape }));
    });
}

/// Refuses a shape that NVIDIA's GPUs would, so that a test on the CPU finds the mistake.
pub(crate) fn check(shape: Shape) -> Result<()> {
    let mut limits = DeviceInfo::MINIMAL;
    (limits.max_block_threads, limits.max_block) = (MAX_THREADS, [MAX_THREADS, MAX_THREADS, 64]);
    (limits.max_grid, limits.max_shared_bytes) = ([i32::MAX as u32, 65535, 65535], u32::MAX);
    let kernel = driver::Kernel::new(0, MAX_THREADS);
    Ok(outboard_core::internal::launch::check(
        &limits,
        &shape.launch(kernel, driver::Arguments::Words(&[])),
    )?)
}

struct Job {
    function: Arc<Function>,
    name: Arc<str>,
    shape: Shape,
    stored: Vec<StoredArgument>,
    progress: Arc<Progress>,
}

/// The kernel that the CPU driver runs for the Rust function `F`. Tools know a kernel by its address.
fn entry<F>() -> driver::Kernel {
    unsafe extern "C" fn run_rust_kernel<F>(job: *mut Job) {
        // Makes the body depend on `F`, so that the compiler does not merge these functions into
        // one.
        core::hint::black_box(core::any::type_name::<F>());
        // SAFETY: the launch leaked this box, and the driver calls once.
        unsafe { Box::from_raw(job) }.run();
    }
    let function = run_rust_kernel::<F> as *const ();
    #[cfg(feature = "cpu")]
    return outboard_cpu::kernel(function, Some(1));
    // With no CPU device, `Kernel::from_fn` has failed before it gets here.
    #[cfg(not(feature = "cpu"))]
    driver::Kernel::new(function.addr() as u64, 1)
}

impl Job {
    fn run(self: Box<Self>) {
        let (progress, what) = (Arc::clone(&self.progress), Arc::clone(&self.name));
        // The job is dropped inside the guard, since that may drop the user's closure, which can
        // panic.
        let run = || {
            if self.progress.check().is_ok() {
                (self.function.body)(self.shape, &self.stored);
            }
            drop(self);
        };
        outboard_engine::as_callback(|| guard(&progress, &what, run));
    }
}

impl Function {
    /// Checks a launch, and copies its arguments. The caller has checked their number.
    pub(crate) fn store(
        &self,
        name: &str,
        shape: Shape,
        passed: &[Passed<'_>],
    ) -> Result<Vec<StoredArgument>> {
        check(shape)?;
        let store = |(index, (one, wanted)): (usize, (&Passed<'_>, &ArgumentType))| {
            let (given, number) = (one.ty, index + 1);
            let suits = given.access == wanted.access
                || (given.access, wanted.access) == (Access::Write, Access::Read);
            match one.payload {
                _ if !suits || given.element != wanted.element => Err(Error::invalid(
                    format_args!("argument {number} of {name} must be {wanted}, and is {given}"),
                )),
                Payload::Value(bytes) => {
                    Ok(StoredArgument { value: bytes.into(), address: 0, len: 0 })
                }
                // A mapped copy keeps its alignment only up to a page.
                Payload::Elements { address, .. }
                    if !address.is_multiple_of(given.align as u64) =>
                {
                    Err(Error::invalid(format_args!("argument {number} of {name} is misaligned")))
                }
                Payload::Elements { address, len, .. } => {
                    Ok(StoredArgument { value: Box::default(), address: address as usize, len })
                }
            }
        };
        passed.iter().zip(&self.parameters).enumerate().map(store).collect()
    }

    /// Queues a job. The caller has checked the number of arguments, and has recorded the
    /// submission as a use of their blocks.
    pub(crate) fn launch(
        self: &Arc<Self>,
        name: &Arc<str>,
        stream: &Stream,
        submission: &mut Submission<'_>,
        shape: Shape,
        passed: &[Passed<'_>],
    ) -> Result<()> {
        let job = Box::new(Job {
            function: Arc::clone(self),
            name: Arc::clone(name),
            shape,
            stored: self.store(name, shape, passed)?,
            progress: Arc::clone(stream.progress()),
        });
        // The job frees itself when it runs. It is not freed after an error, since it may be queued
        // even then.
        let words = [Box::into_raw(job).expose_provenance() as u64];
        let launch = driver::Launch::single(self.entry, driver::Arguments::Words(&words));
        // SAFETY: the entry takes that one word, and the buffers that the job uses are not freed
        // until this submission has completed.
        Ok(unsafe { stream.executor().launch(&mut submission.lease, &launch) }?)
    }
}
