//! Registers a driver with only the seven required methods. The runtime adds the heap, fills,
//! rectangles, callbacks and mapped regions.
//!
//! Vectors stand in for the device's memory. `outboard-core`'s example `porting` is closer to hardware.

use outboard::driver::{
    DeviceInfo, Direction, Driver, DriverError, DriverResult, Failure, MemoryKind, Queue,
};
use outboard::{Corner, Device};
use std::collections::HashMap;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Mutex;

struct Board {
    info: DeviceInfo,
    blocks: Mutex<HashMap<u64, Vec<u128>>>,
}

// SAFETY: each allocation is a vector of its own, and a copy is over when its call returns.
unsafe impl Driver for Board {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let full = DriverError::new(Failure::OutOfMemory, "allocate", "no room");
        let mut block = Vec::<u128>::new();
        block.try_reserve_exact((size as usize).div_ceil(size_of::<u128>())).or(Err(full))?;
        let address = block.as_mut_ptr().expose_provenance() as u64;
        self.blocks.lock().unwrap().insert(address, block);
        Ok(address)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        self.blocks.lock().unwrap().remove(&address);
        Ok(())
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        Ok(Queue(0))
    }

    unsafe fn destroy_queue(&self, _: Queue) -> DriverResult<()> {
        Ok(())
    }

    unsafe fn copy(
        &self,
        _: Queue,
        _: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        let [to, from] = [to, from].map(|at| with_exposed_provenance_mut::<u8>(at as usize));
        // SAFETY: the runtime vouches for both ranges.
        unsafe { to.copy_from(from, len as usize) };
        Ok(())
    }

    unsafe fn query(&self, _: Queue) -> DriverResult<bool> {
        Ok(true)
    }
}

fn main() -> outboard::Result<()> {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.alignment) = (4 << 20, align_of::<u128>() as u64);
    let board = Board { info, blocks: Mutex::default() };
    let queue = Device::register("Example board", Box::new(board))?.queue()?;

    let mut image = queue.alloc::<u16>(3 * 4)?;
    queue.fill(image.slice_mut(..4)?, 7)?;
    let (to, from) = (Corner { array: [3, 4], at: [1, 1] }, Corner { array: [2, 2], at: [0, 0] });
    queue.copy_rect(&mut image, to, &[1, 2, 3, 4], from, [2, 2])?;
    let mut back = [0; 12];
    queue.map(&mut back, |back| queue.copy(back, &image))?;
    assert_eq!(back, [7, 7, 7, 7, 0, 1, 2, 0, 0, 3, 4, 0]);
    queue.call(|| println!("the board is done"))
}

#[test]
fn it_runs() {
    main().unwrap();
}
