//! A device with the tests' kernels: PTX on CUDA, and Rust functions on the CPU.

use outboard::{
    Buffer, Device, ErrorKind, HeapStats, Kernel, MemoryKind, Pinned, Program, Queue, Result,
    Shape, Thread, View, ViewMut,
};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub const ONE: Shape = Shape::new([1; 3], [1; 3]);

/// Heaps are shared, and some tests count what is in them.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it should have failed").kind()
}

pub fn message<T>(result: Result<T>) -> String {
    result.err().expect("it should have failed").to_string()
}

pub fn pattern(len: usize) -> Vec<u32> {
    (0..len as u32).map(|at| at.wrapping_mul(2_654_435_761) | 1).collect()
}

fn scale(thread: Thread, to: &mut [u32], from: &[u32], by: u8, len: u32) {
    if thread.index() < len as usize {
        to[thread.index()] = from[thread.index()].wrapping_mul(by.into());
    }
}

fn weigh(_: Thread, tag: u8, pair: [f64; 2], half: f32, to: &mut [f64]) {
    to[0] = f64::from(tag) * pair[0] + pair[1] + f64::from(half);
}

fn places(thread: Thread, to: &mut [u32]) {
    let [x, y, z] = thread.position();
    to[(z * 6 + y) * 4 + x] = (100 * z + 10 * y + x) as u32;
}

fn flag<'a>(address: u64) -> &'a AtomicU32 {
    // A gate's buffer outlives the kernel that holds the queue.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

fn hold(_: Thread, address: u64) {
    for _ in (0..10_000).take_while(|_| flag(address).load(SeqCst) == 0) {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// An image with the variable `counters` and the kernel `bump`, and for the CPU `widen`.
pub fn image(device: Device) -> &'static [u8] {
    static SHARED_OBJECT: OnceLock<Vec<u8>> = OnceLock::new();
    if device.driver() == "cuda" {
        return include_bytes!("kernels.ptx");
    }
    SHARED_OBJECT.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image.so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&path).stdin(Stdio::piped());
        let mut cc = cc.spawn().unwrap();
        // Narrow integers are read as `int`, as the code that clang makes does.
        let source = b"unsigned counters[4] = {1, 2, 3, 4}; void bump(void) { counters[0] += 10; }
            void widen(long *to, int a, int b, int c) { to[0] = a; to[1] = b; to[2] = c; }";
        cc.stdin.take().unwrap().write_all(source).unwrap();
        assert!(cc.wait().unwrap().success());
        std::fs::read(path).unwrap()
    })
}

pub struct Rig {
    pub device: Device,
    pub queue: Queue,
    pub scale: Kernel,
    pub weigh: Kernel,
    pub places: Kernel,
    hold: Kernel,
}

impl Rig {
    pub fn new(driver: &str) -> Result<Self> {
        let device = Device::of_driver(driver)?[0];
        let [scale, weigh, places, hold] = match driver {
            "cuda" => {
                let program = unsafe { Program::load(device, image(device)) }?;
                ["scale", "weigh", "places", "hold"].map(|name| program.kernel(name))
            }
            _ => [
                Kernel::from_fn(device, scale),
                Kernel::from_fn(device, weigh),
                Kernel::from_fn(device, places),
                Kernel::from_fn(device, hold),
            ],
        };
        let queue = device.queue()?;
        Ok(Self { device, queue, scale: scale?, weigh: weigh?, places: places?, hold: hold? })
    }

    pub fn scale<'a>(
        &self,
        queue: &Queue,
        to: impl Into<ViewMut<'a, u32>>,
        from: impl Into<View<'a, u32>>,
        by: u8,
    ) -> Result<()> {
        let (to, from) = (to.into(), from.into());
        let len = to.len().min(from.len());
        unsafe { queue.launch(&self.scale, Shape::covering(len), (to, from, by, len as u32)) }
    }

    /// Holds back the queue's later work until the gate is opened or dropped.
    pub fn hold(&self, queue: &Queue) -> Result<Gate> {
        let mut buffer = queue.alloc_pinned::<u32>(1)?;
        buffer.as_mut_slice()?[0] = 0;
        let address = buffer.raw()?;
        unsafe { queue.launch(&self.hold, ONE, (address,)) }?;
        Ok(Gate { address, _buffer: buffer })
    }

    pub fn stats(&self, kind: MemoryKind) -> HeapStats {
        self.device.heap_stats(kind).unwrap()
    }

    /// The bytes that the heap cannot hand out, after rounding.
    pub fn taken(&self, kind: MemoryKind) -> u64 {
        let stats = self.stats(kind);
        stats.in_use + stats.deferred
    }
}

pub struct Gate {
    address: u64,
    _buffer: Buffer<u32, Pinned>,
}

impl Gate {
    /// Late enough that whoever does not wait for the queue is likely to see wrong bytes.
    pub fn open_soon(self) -> Opening {
        Opening(Some(std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(20));
            drop(self);
        })))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        flag(self.address).store(1, SeqCst);
    }
}

pub struct Opening(Option<std::thread::JoinHandle<()>>);

impl Drop for Opening {
    fn drop(&mut self) {
        self.0.take().unwrap().join().unwrap();
    }
}
