//! Adds a table to each chunk of a long input. While one chunk is computed, the next is uploaded and
//! the one before is downloaded.
//!
//! Each stage has a queue, and the chunks take turns in two sets of buffers. `acquire` hands a buffer
//! to the next stage, which then waits for that buffer's last use and for nothing else.
use outboard::{Buffer, Device, Kernel, Pinned, Program, Result, Shape, Thread};

const CHUNK: usize = 1 << 16;
const CHUNKS: usize = 8;

struct Slot {
    filled: Buffer<f32, Pinned>,
    input: Buffer<f32>,
    output: Buffer<f32>,
    result: Buffer<f32, Pinned>,
}

fn add(thread: Thread, a: &[f32], b: &[f32], sum: &mut [f32], len: u32) {
    if thread.index() < len as usize {
        sum[thread.index()] = a[thread.index()] + b[thread.index()];
    }
}

fn main() -> Result<()> {
    let kernel = match Device::of_driver("cuda") {
        // SAFETY: the PTX is our own, and does what `add` does.
        Ok(gpus) => unsafe { Program::load(gpus[0], include_bytes!("add.ptx")) }?.kernel("add")?,
        Err(_) => Kernel::from_fn(Device::cpu()?, add)?,
    };
    let device = kernel.device();
    let (upload, compute, download) = (device.queue()?, device.queue()?, device.queue()?);
    let table = compute.upload(&vec![0.5f32; CHUNK])?;
    let slot = || -> Result<Slot> {
        Ok(Slot {
            filled: upload.alloc_pinned(CHUNK)?,
            input: compute.alloc(CHUNK)?,
            output: download.alloc(CHUNK)?,
            result: download.alloc_pinned(CHUNK)?,
        })
    };
    let mut slots = [slot()?, slot()?];

    // Two more rounds than chunks, to collect the last two results.
    for chunk in 0..CHUNKS + 2 {
        let Slot { filled, input, output, result } = &mut slots[chunk % 2];
        if chunk < CHUNKS {
            filled.as_mut_slice()?.fill(chunk as f32);
            upload.acquire(input)?;
            upload.copy(&mut *input, &*filled)?;

            compute.acquire(input)?;
            compute.acquire(output)?;
            let arguments = (&*input, &table, &mut *output, CHUNK as u32);
            // SAFETY: these are its parameters, and each buffer has `CHUNK` elements.
            unsafe { compute.launch(&kernel, Shape::covering(CHUNK), arguments) }?;
        }
        // The device has its next work by now, so it is busy while the host waits here.
        if let Some(earlier) = chunk.checked_sub(2) {
            assert!(result.as_slice()?.iter().all(|&sum| sum == earlier as f32 + 0.5));
        }
        if chunk < CHUNKS {
            download.acquire(output)?;
            download.copy(result, &*output)?;
        }
    }
    Ok(())
}

#[test]
fn every_chunk_is_right() -> Result<()> {
    main()
}
