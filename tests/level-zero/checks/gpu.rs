//! An open device that keeps what a check makes alive until its queues have drained.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use outboard_core::driver::{
    Arguments, Direction, Driver, DriverResult, Event, Kernel, Launch, MemoryKind, Module, Queue,
};
use outboard_level_zero_sys::Api;

pub const DISCRETE: usize = 0;
pub const INTEGRATED: usize = 1;

/// The loader itself, for what another library in the process would do.
pub fn api() -> &'static Api {
    // SAFETY: this is the Level Zero loader.
    Box::leak(Box::new(unsafe { Api::new("libze_loader.so.1") }.unwrap()))
}

pub fn device(index: usize) -> Box<dyn Driver> {
    outboard_level_zero::discover().unwrap().swap_remove(index).driver
}

#[derive(Clone, Copy)]
enum Made {
    Queue(Queue),
    Event(Event),
    Module(Module),
    Memory(MemoryKind, u64),
}

pub struct Gpu<'a> {
    driver: &'a dyn Driver,
    made: RefCell<Vec<Made>>,
    pub queue: Queue,
}

impl<'a> Deref for Gpu<'a> {
    type Target = dyn Driver + 'a;

    fn deref(&self) -> &Self::Target {
        self.driver
    }
}

impl<'a> Gpu<'a> {
    pub fn open(index: usize) -> Self {
        Self::try_open(Box::leak(device(index))).unwrap()
    }

    pub fn try_open(driver: &'a dyn Driver) -> DriverResult<Self> {
        driver.open()?;
        let mut gpu = Self { driver, made: RefCell::default(), queue: Queue(0) };
        gpu.queue = gpu.new_queue()?;
        Ok(gpu)
    }

    fn keep<T: Copy>(&self, made: DriverResult<T>, kind: impl Fn(T) -> Made) -> DriverResult<T> {
        made.inspect(|&it| self.made.borrow_mut().push(kind(it)))
    }

    pub fn new_queue(&self) -> DriverResult<Queue> {
        self.keep(self.create_queue(), Made::Queue)
    }

    pub fn event(&self, timed: bool) -> DriverResult<Event> {
        self.keep(self.create_event(timed), Made::Event)
    }

    pub fn memory(&self, kind: MemoryKind, len: u64) -> DriverResult<u64> {
        self.keep(self.allocate(kind, len), |address| Made::Memory(kind, address))
    }

    pub fn module(&self, image: &[u8], log: &mut String) -> DriverResult<Module> {
        // SAFETY: the images are the tests' own.
        self.keep(unsafe { self.load(image, log) }, Made::Module)
    }

    pub fn kernel_of(&self, image: &[u8], name: &CStr) -> DriverResult<Kernel> {
        // SAFETY: the module stays loaded.
        unsafe { self.kernel(self.module(image, &mut String::new())?, name) }
    }

    pub fn finish(&self) -> DriverResult<()> {
        // SAFETY: the queue is live.
        unsafe { self.wait(self.queue) }
    }

    pub fn upload(&self, words: &[u64]) -> DriverResult<u64> {
        let (from, len) = (words.as_ptr() as u64, size_of_val(words) as u64);
        let to = self.memory(MemoryKind::Device, len)?;
        // SAFETY: both sides have this length, and the copy is waited for.
        unsafe { self.copy(self.queue, Direction::ToDevice, to, from, len) }?;
        self.finish().map(|()| to)
    }

    pub fn download(&self, from: u64, count: usize) -> DriverResult<Vec<u64>> {
        let mut words = vec![0u64; count];
        let (to, len) = (words.as_mut_ptr() as u64, 8 * count as u64);
        // SAFETY: the test driver checks the source, and the copy is waited for.
        unsafe { self.copy(self.queue, Direction::ToHost, to, from, len) }?;
        self.finish().map(|()| words)
    }

    pub fn run(&self, launch: &Launch<'_>) -> DriverResult<()> {
        // SAFETY: the checks give their kernels fitting arguments, which stay alive.
        unsafe { self.launch(self.queue, launch) }
    }

    /// Queues a callback that counts.
    pub fn count(&self, queue: Queue, counter: &'static AtomicU32) -> DriverResult<()> {
        unsafe extern "C" fn add(counter: *mut c_void) {
            // SAFETY: it is the static below.
            unsafe { AtomicU32::from_ptr(counter.cast()) }.fetch_add(1, Ordering::SeqCst);
        }
        // SAFETY: the queue is live, and the counter lives for ever.
        unsafe { self.call_host(queue, add, counter.as_ptr().cast()) }
    }

    /// Destroys everything, whatever fails, and returns the first failure.
    pub fn shut(&self) -> DriverResult<()> {
        let (made, mut result) = (self.made.take(), Ok(()));
        // SAFETY: each thing is destroyed once, after all queues have drained or been lost.
        unsafe {
            for &thing in &made {
                if let Made::Queue(queue) = thing {
                    result = result.and(self.wait(queue));
                }
            }
            for &thing in made.iter().rev() {
                let destroy = || match thing {
                    Made::Queue(queue) => self.destroy_queue(queue),
                    Made::Event(event) => self.destroy_event(event),
                    Made::Module(module) => self.unload(module),
                    Made::Memory(kind, address) => self.free(kind, address),
                };
                // What could not be destroyed is still the caller's, who may try again.
                result = result.and(destroy().inspect_err(|_| destroy().unwrap()));
            }
            result.and(self.close())
        }
    }
}

impl Drop for Gpu<'_> {
    fn drop(&mut self) {
        // What fails to go shows as a leak.
        let _ = self.shut();
    }
}

pub fn single(kernel: Kernel, words: &[u64]) -> Launch<'_> {
    Launch::single(kernel, Arguments::Words(words))
}
