//! An open device and all that one check makes on it.
//!
//! The rig keeps every handle and every byte alive until its queues have drained, also when the
//! check panics. That is what makes its calls sound, and the checks free of `unsafe`.

use std::alloc::{self, Layout};
use std::ffi::{CStr, c_void};
use std::sync::Mutex;
use std::{ptr, thread};

use outboard_backend::Discovered;
use outboard_core::driver::{
    Advice, Capabilities, DeviceInfo, Direction, Driver, DriverResult, Event, Global, Kernel,
    Launch, MemoryKind, Module, Queue, Rect,
};

use crate::gate::Gate;
use crate::{BuildImage, Suite};

/// Why a check cannot run here.
pub(crate) struct Skip(pub String);

/// A check that fails panics.
pub(crate) type Outcome = Result<(), Skip>;

/// Bytes that live as long as the rig.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub address: u64,
    pub len: u64,
    on_host: bool,
}

impl Span {
    pub(crate) fn part(self, offset: u64, len: u64) -> Self {
        assert!(offset + len <= self.len);
        Self { address: self.address + offset, len, ..self }
    }

    pub(crate) fn read(self) -> Vec<u8> {
        assert!(self.on_host);
        // SAFETY: the span is live host memory, and checks read only what no running work writes.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len as usize) }.to_vec()
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Self {
        assert!(self.on_host && bytes.len() as u64 == self.len);
        // SAFETY: the span is live host memory of this length, which no running work uses.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.address as *mut u8, bytes.len()) };
        self
    }
}

/// Bytes without a short period, which differ for each seed.
pub(crate) fn noise(seed: u64, len: u64) -> Vec<u8> {
    let mix = |i: u64| (i + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (1..=len).map(|i| ((mix(i) ^ mix(i) >> 29).wrapping_mul(mix(1)) >> 56) as u8).collect()
}

/// Like `assert_eq`, but names the first wrong byte instead of printing megabytes.
#[track_caller]
pub(crate) fn assert_bytes(got: &[u8], wanted: &[u8], what: impl std::fmt::Debug) {
    assert_eq!(got.len(), wanted.len(), "{what:?}");
    if let Some(at) = got.iter().zip(wanted).position(|(a, b)| a != b) {
        panic!("{what:?}: byte {at} of {} is {:#x}, not {:#x}", got.len(), got[at], wanted[at]);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owned {
    Queue(Queue),
    Event(Event),
    Module(Module),
    Memory(MemoryKind, u64),
    Pageable(u64, Layout),
    Lock(u64, u64),
}

pub(crate) struct Rig<'a> {
    pub suite: &'a Suite,
    pub devices: &'a [Discovered],
    pub driver: &'a dyn Driver,
    index: usize,
    image: Option<BuildImage>,
    owned: Mutex<Vec<Owned>>,
    /// Set once the check has broken the device on purpose.
    broken: Mutex<bool>,
}

/// Driver calls that must succeed, and need nothing but live handles.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[track_caller]
        pub(crate) fn $name(&self, $($argument: $type),*) -> $result {
            // SAFETY: checks name only what the rig keeps alive.
            unsafe { self.driver.$name($($argument),*) }.unwrap()
        }
    )*};
}

impl<'a> Rig<'a> {
    pub(crate) fn open(
        suite: &'a Suite,
        devices: &'a [Discovered],
        index: usize,
        image: Option<BuildImage>,
    ) -> Self {
        let driver = &*devices[index].driver;
        driver.open().unwrap();
        let (owned, broken) = Default::default();
        Self { suite, devices, driver, index, image, owned, broken }
    }

    /// Opens the driver's next device.
    pub(crate) fn peer(&self) -> Result<Self, Skip> {
        if self.devices.len() < 2 {
            return Err(Skip("there is only one device".to_owned()));
        }
        Ok(Self::open(self.suite, self.devices, (self.index + 1) % self.devices.len(), None))
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        self.driver.info()
    }

    pub(crate) fn need(&self, wanted: Capabilities) -> Outcome {
        let lacking = wanted - self.info().capabilities;
        if lacking.is_empty() { Ok(()) } else { Err(Skip(format!("the device lacks {lacking:?}"))) }
    }

    forward! {
        flush(queue: Queue) -> ();
        query(queue: Queue) -> bool;
        wait(queue: Queue) -> ();
        copy_rect(queue: Queue, direction: Direction, rect: &Rect) -> ();
        fill(queue: Queue, address: u64, pattern: &[u8], len: u64) -> ();
        record(queue: Queue, event: Event) -> ();
        fence(event: Event) -> ();
        query_event(event: Event) -> bool;
        wait_event(event: Event) -> ();
        follow(queue: Queue, event: Event) -> ();
        elapsed(start: Event, end: Event) -> u64;
        prefetch(queue: Queue, direction: Direction, address: u64, len: u64) -> ();
        advise(address: u64, len: u64, advice: Advice) -> ();
        occupancy(kernel: &Kernel, threads: u32, shared_bytes: u32) -> u32;
        launch(queue: Queue, launch: &Launch<'_>) -> ();
    }

    pub(crate) fn wait_idle(&self, spare_captures: bool) {
        self.driver.wait_idle(spare_captures).unwrap();
    }

    fn own(&self, thing: Owned) {
        self.owned.lock().unwrap().push(thing);
    }

    pub(crate) fn queue(&self) -> Queue {
        let queue = self.driver.create_queue().unwrap();
        self.own(Owned::Queue(queue));
        queue
    }

    pub(crate) fn ordered_queue(&self) -> Queue {
        let queue = self.driver.create_ordered_queue().unwrap();
        self.own(Owned::Queue(queue));
        queue
    }

    pub(crate) fn event(&self, timed: bool) -> Event {
        let event = self.driver.create_event(timed).unwrap();
        self.own(Owned::Event(event));
        event
    }

    pub(crate) fn allocate(&self, kind: MemoryKind, len: u64) -> Span {
        let address = self.driver.allocate(kind, len).unwrap();
        self.own(Owned::Memory(kind, address));
        Span { address, len, on_host: kind != MemoryKind::Device }
    }

    /// Device memory at reserved addresses that the check has not allocated.
    pub(crate) fn allocate_at(&self, address: u64, len: u64) -> Span {
        // SAFETY: as this method asks.
        unsafe { self.driver.allocate_at(MemoryKind::Device, address, len) }.unwrap();
        self.own(Owned::Memory(MemoryKind::Device, address));
        Span { address, len, on_host: false }
    }

    /// Frees an allocation that the check no longer uses.
    pub(crate) fn free(&self, kind: MemoryKind, span: Span) {
        self.release_now(Owned::Memory(kind, span.address));
    }

    /// Ordinary host memory that starts a page, and shares none.
    pub(crate) fn pageable(&self, bytes: &[u8]) -> Span {
        let page = self.info().lock_size.max(4096) as usize;
        let layout = Layout::from_size_align(bytes.len().next_multiple_of(page), page).unwrap();
        assert_ne!(layout.size(), 0);
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc_zeroed(layout) } as u64;
        assert_ne!(address, 0);
        self.own(Owned::Pageable(address, layout));
        Span { address, len: bytes.len() as u64, on_host: true }.write(bytes)
    }

    /// Host memory that a driver can copy without waiting for the queue.
    pub(crate) fn pinned(&self, bytes: &[u8]) -> Span {
        if !self.info().has(Capabilities::HOST_MEMORY) {
            return self.pageable(bytes);
        }
        self.allocate(MemoryKind::Host, bytes.len() as u64).write(bytes)
    }

    /// Device memory that holds these bytes.
    pub(crate) fn upload(&self, queue: Queue, bytes: &[u8]) -> Span {
        let span = self.allocate(MemoryKind::Device, bytes.len() as u64);
        self.copy(queue, span, self.pageable(bytes));
        self.wait(queue);
        span
    }

    /// What device memory holds once the queue's work is done.
    pub(crate) fn download(&self, queue: Queue, span: Span) -> Vec<u8> {
        let host = self.pageable(&vec![0xEE; span.len as usize]);
        self.copy(queue, host, Span { on_host: false, ..span });
        self.wait(queue);
        host.read()
    }

    #[track_caller]
    pub(crate) fn copy(&self, queue: Queue, to: Span, from: Span) {
        self.try_copy(queue, to, from).unwrap();
    }

    pub(crate) fn try_copy(&self, queue: Queue, to: Span, from: Span) -> DriverResult<()> {
        assert_eq!(to.len, from.len);
        // SAFETY: the rig keeps the queue and both spans alive until the queue has drained.
        unsafe { self.driver.copy(queue, direction(to, from), to.address, from.address, to.len) }
    }

    /// Queues a host callback.
    pub(crate) fn call<F: FnOnce() + Send + 'static>(&self, queue: Queue, work: F) {
        unsafe extern "C" fn trampoline<F: FnOnce()>(work: *mut c_void) {
            // SAFETY: this is the box made below, and a driver calls back once.
            unsafe { Box::from_raw(work.cast::<F>())() }
        }
        let work = Box::into_raw(Box::new(work)).cast();
        // SAFETY: the queue is live, and the callback owns all that it uses.
        unsafe { self.driver.call_host(queue, trampoline::<F>, work) }.unwrap();
    }

    /// Holds back the queue's later work. Allocate first: a driver may wait for the device to do so.
    pub(crate) fn hold(&self, queue: Queue) -> Gate {
        let gate = Gate::default();
        self.call(queue, gate.callback());
        gate
    }

    /// Locks pages, and returns the address at which kernels see them.
    pub(crate) fn lock(&self, span: Span) -> u64 {
        // SAFETY: the rig unlocks the span before it frees it.
        let device = unsafe { self.driver.lock_pages(span.address, span.len) }.unwrap();
        self.own(Owned::Lock(span.address, span.len));
        device
    }

    pub(crate) fn unlock(&self, span: Span) {
        self.release_now(Owned::Lock(span.address, span.len));
    }

    pub(crate) fn image(&self) -> Result<Vec<u8>, Skip> {
        let build = self.image.ok_or_else(|| Skip("the driver gave no image".to_owned()))?;
        build(&self.devices[self.index]).map_err(Skip)
    }

    /// Loads the suite's image, whose bytes are overwritten afterwards.
    pub(crate) fn load(&self) -> Result<Module, Skip> {
        let (mut image, mut log) = (self.image()?, String::new());
        let module = self.try_load(&image, &mut log).unwrap_or_else(|e| panic!("{e}\n{log}"));
        std::hint::black_box(&mut image).fill(0);
        Ok(module)
    }

    pub(crate) fn try_load(&self, image: &[u8], log: &mut String) -> DriverResult<Module> {
        // SAFETY: the image is the suite's own, or not code at all.
        unsafe { self.driver.load(image, log) }.inspect(|&module| self.own(Owned::Module(module)))
    }

    pub(crate) fn unload(&self, module: Module) {
        self.release_now(Owned::Module(module));
    }

    pub(crate) fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        // SAFETY: the rig keeps the module loaded.
        unsafe { self.driver.kernel(module, name) }
    }

    pub(crate) fn global(&self, module: Module, name: &CStr) -> DriverResult<Span> {
        // SAFETY: the rig keeps the module loaded.
        let Global { address, len } = unsafe { self.driver.global(module, name) }?;
        Ok(Span { address, len, on_host: false })
    }

    /// Destroys all that the check has made, closes the device and opens it again.
    pub(crate) fn reopen(&self) {
        self.close().unwrap();
        self.driver.open().unwrap();
    }

    /// Says that cleaning up may fail from now on.
    pub(crate) fn expect_breakage(&self) {
        *self.broken.lock().unwrap() = true;
    }

    fn release_now(&self, thing: Owned) {
        self.owned.lock().unwrap().retain(|&other| other != thing);
        self.release(thing).unwrap();
    }

    fn release(&self, thing: Owned) -> DriverResult<()> {
        // SAFETY: the thing has left the list, so this happens once, and no queued work uses it.
        unsafe {
            match thing {
                Owned::Queue(queue) => self.driver.destroy_queue(queue),
                Owned::Event(event) => self.driver.destroy_event(event),
                Owned::Module(module) => self.driver.unload(module),
                Owned::Memory(kind, address) => self.driver.free(kind, address),
                Owned::Lock(host, len) => self.driver.unlock_pages(host, len),
                Owned::Pageable(address, layout) => {
                    alloc::dealloc(address as *mut u8, layout);
                    Ok(())
                }
            }
        }
    }

    fn close(&self) -> DriverResult<()> {
        let owned = std::mem::take(&mut *self.owned.lock().unwrap());
        let mut result = Ok(());
        for &thing in &owned {
            if let Owned::Queue(queue) = thing {
                // SAFETY: the queue is destroyed only below.
                result = result.and(unsafe { self.driver.wait(queue) });
            }
        }
        for &thing in owned.iter().rev() {
            result = result.and(self.release(thing));
        }
        // SAFETY: all that was made has been destroyed.
        result.and(unsafe { self.driver.close() })
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        let result = self.close();
        if !thread::panicking() && !*self.broken.lock().unwrap() {
            result.expect("cleaning up");
        }
    }
}

pub(crate) fn direction(to: Span, from: Span) -> Direction {
    match (to.on_host, from.on_host) {
        (false, true) => Direction::ToDevice,
        (true, false) => Direction::ToHost,
        (false, false) => Direction::OnDevice,
        (true, true) => panic!("a driver does not copy from host to host"),
    }
}
