//! The adversaries of `held` on a real NVIDIA card, beside its driver alone.
//!
//! What is held is the fall in the card's free memory, so nothing else may use the card meanwhile.

use crate::adversaries::ADVERSARIES;
use crate::card::{GIB, MIB, Memory};
use libloading::Library;
use outboard_core::driver::MemoryKind;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_engine::{Device, Executor};
use std::ffi::{c_int, c_void};
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

/// The most that the adversaries need, with what the driver's turn has left live.
const NEEDED: u64 = 40 * GIB;

/// CUDA's driver alone, in the first card's primary context.
struct Cuda {
    allocate: unsafe extern "C" fn(*mut u64, u64) -> c_int,
    free: unsafe extern "C" fn(u64) -> c_int,
    get_info: unsafe extern "C" fn(*mut u64, *mut u64) -> c_int,
    free_at_first: u64,
    _library: Library,
}

impl Cuda {
    /// Counts what is held from now on.
    fn new() -> Result<Self, libloading::Error> {
        type Retain = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
        type SetCurrent = unsafe extern "C" fn(*mut c_void) -> c_int;
        // SAFETY: the types are those of `cuda.h`, and Outboard has initialised the driver.
        let mut cuda = unsafe {
            let (library, mut context) = (Library::new("libcuda.so.1")?, null_mut());
            assert_eq!(library.get::<Retain>("cuDevicePrimaryCtxRetain")?(&mut context, 0), 0);
            assert_eq!(library.get::<SetCurrent>("cuCtxSetCurrent")?(context), 0);
            Self {
                allocate: *library.get("cuMemAlloc_v2")?,
                free: *library.get("cuMemFree_v2")?,
                get_info: *library.get("cuMemGetInfo_v2")?,
                free_at_first: 0,
                _library: library,
            }
        };
        cuda.free_at_first = cuda.free_memory();
        Ok(cuda)
    }

    fn free_memory(&self) -> u64 {
        let (mut free, mut total) = (0, 0);
        // SAFETY: there is room for both answers.
        assert_eq!(unsafe { (self.get_info)(&mut free, &mut total) }, 0);
        free
    }
}

impl Memory for Cuda {
    fn allocate(&mut self, size: u64) -> u64 {
        let mut address = 0;
        // SAFETY: there is room for the answer.
        assert_eq!(unsafe { (self.allocate)(&mut address, size) }, 0);
        address
    }

    fn free(&mut self, address: u64) {
        // SAFETY: nothing uses the memory.
        assert_eq!(unsafe { (self.free)(address) }, 0);
    }

    fn held_when_idle(&mut self) -> u64 {
        std::thread::sleep(Duration::from_secs(1));
        self.free_at_first.saturating_sub(self.free_memory())
    }
}

/// What `omp_target_alloc` and `omp_target_free` call.
struct Ours<'d> {
    executor: Executor<'d>,
    card: Cuda,
}

impl Memory for Ours<'_> {
    fn allocate(&mut self, size: u64) -> u64 {
        self.executor.allocate(&Request::new(Pool::Device, size)).unwrap().address()
    }

    fn free(&mut self, address: u64) {
        // SAFETY: nothing uses the memory.
        unsafe { self.executor.free_exposed(address, MemoryKind::Device) }.unwrap();
    }

    fn held_when_idle(&mut self) -> u64 {
        self.card.held_when_idle()
    }
}

fn open_card() -> Result<&'static Device, String> {
    let device =
        outboard_engine::discovery::devices_of("cuda")?.first().ok_or("there is no NVIDIA card")?;
    match device.executor().free_memory().map_err(|error| error.to_string())? {
        Some(NEEDED..) => Ok(device),
        _ => Err(format!("the card has less than {} GiB free", NEEDED / GIB)),
    }
}

pub fn gpu() {
    let device = match open_card() {
        Ok(device) => device,
        Err(why) => return println!("\nskipped: what is held on a GPU, because {why}"),
    };
    println!("\n| MiB held on {} | Live | Driver | Outboard | Bound |", device.name());
    println!("|---|---:|---:|---:|---:|");
    for (name, _) in ADVERSARIES {
        // A new process has an empty heap, and its end frees what the adversary leaves live.
        let child =
            Command::new(std::env::current_exe().unwrap()).args(["--on-gpu", name]).status();
        assert!(child.unwrap().success(), "`{name}` failed");
    }
}

/// Prints the row of one adversary.
pub fn row(name: &str) {
    let (_, adversary) = ADVERSARIES.into_iter().find(|known| known.0 == name).unwrap();
    let device = open_card().unwrap();
    let mut alone = Cuda::new().unwrap();
    let (live, theirs) = (adversary(&mut alone), alone.held_when_idle());
    let mut outboard = Ours { executor: device.executor(), card: Cuda::new().unwrap() };
    adversary(&mut outboard);
    let bound = theirs + theirs / 4 + device.info().memory / 256;
    let cells = [live, theirs, outboard.held_when_idle(), bound].map(|it| (it / MIB).to_string());
    println!("| {name} | {} |", cells.join(" | "));
}
