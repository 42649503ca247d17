//! What each opcode asks of the host: those of LLVM's GPU C library, and OpenMP's host call.

use super::port::{LIBC, Port, room_for};
use super::printf::{Format, Packing};
use crate::device::Device;
use crate::failure::Result;
use crate::raw::{address, pointer};
use core::ffi::{c_char, c_int, c_void};
use libc::FILE;
use outboard_core::internal::prelude::*;

const OFFLOAD_HOST_CALL: u32 = (b'o' as u32) << 24;

const NOTHING: u32 = LIBC;
const EXIT: u32 = LIBC + 1;
const WRITE_OUTPUT: u32 = LIBC + 2;
const WRITE_ERRORS: u32 = LIBC + 3;
const WRITE: u32 = LIBC + 4;
const WRITE_LINE: u32 = LIBC + 5;
const READ: u32 = LIBC + 6;
const READ_LINE: u32 = LIBC + 7;
const OPEN: u32 = LIBC + 8;
const CLOSE: u32 = LIBC + 9;
const MALLOC: u32 = LIBC + 10;
const FREE: u32 = LIBC + 11;
const HOST_CALL: u32 = LIBC + 12;
const ABORT: u32 = LIBC + 13;
const AT_END: u32 = LIBC + 14;
const HAS_ERROR: u32 = LIBC + 15;
const CLEAR_ERROR: u32 = LIBC + 16;
const SEEK: u32 = LIBC + 17;
const TELL: u32 = LIBC + 18;
const FLUSH: u32 = LIBC + 19;
const UNREAD: u32 = LIBC + 20;
/// Each `printf` has three opcodes: to standard output, to standard error, and to a stream.
const PRINTF: u32 = LIBC + 21;
const PRINTF_PACKED: u32 = LIBC + 24;
const REMOVE: u32 = LIBC + 27;
const RENAME: u32 = LIBC + 28;
const SYSTEM: u32 = LIBC + 29;

unsafe extern "C" {
    static mut stdin: *mut FILE;
    static mut stdout: *mut FILE;
    static mut stderr: *mut FILE;
    fn quick_exit(status: c_int) -> !;
}

const OUTPUT: u64 = 2;
const ERRORS: u64 = 3;

/// A kernel names the standard streams by the two low bits.
fn stream(word: u64) -> *mut FILE {
    // SAFETY: the C library's own variables are only read.
    unsafe {
        match word & 3 {
            1 => stdin,
            OUTPUT => stdout,
            ERRORS => stderr,
            _ => pointer(word),
        }
    }
}

/// Each lane's stream: a standard one, or else the one that it sends.
fn streams(port: &mut Port<'_>, standard: Option<u64>) -> impl Iterator<Item = *mut FILE> + use<> {
    let sent = if standard.is_none() { port.receive() } else { Vec::new() };
    sent.into_iter().map(|packet| packet[0]).chain(standard.into_iter().cycle()).map(stream)
}

/// Each lane's bytes, with a zero behind them whether or not it sent one.
fn strings(port: &mut Port<'_>) -> Result<Vec<Vec<u8>>> {
    let mut all = port.receive_bytes()?;
    all.iter_mut().for_each(|bytes| bytes.push(0));
    Ok(all)
}

fn text(bytes: &[u8]) -> *const c_char {
    bytes.as_ptr().cast()
}

/// Carries out the call at a port.
///
/// # Safety
///
/// The streams, functions and memory that the client names are valid.
pub(super) unsafe fn answer(device: &Device, port: &mut Port<'_>) -> Result<()> {
    // SAFETY: the caller's promise; strings end in a zero, and buffers are as large as is said.
    unsafe {
        match port.opcode {
            NOTHING => drop(port.receive()),
            EXIT | ABORT => {
                port.reply(|packet| packet[0]);
                let status = port.receive().first().map_or(0, |packet| packet[0] as c_int);
                if port.opcode == ABORT {
                    crate::fail!("it called abort");
                }
                // Exit handlers would wait for the device, where the kernel is still running.
                libc::fflush(core::ptr::null_mut());
                quick_exit(status);
            }
            WRITE_OUTPUT | WRITE_LINE => write(port, Some(OUTPUT))?,
            WRITE_ERRORS => write(port, Some(ERRORS))?,
            WRITE => write(port, None)?,
            READ | READ_LINE => read(port)?,
            OPEN => {
                let mut paths = strings(port)?.into_iter();
                port.reply(|[mode @ .., _]| {
                    let mode = [mode.map(u64::to_ne_bytes).as_flattened(), &[0]].concat();
                    paths.next().map_or(0, |path| address(libc::fopen(text(&path), text(&mode))))
                });
            }
            CLOSE => port.reply(|[file, ..]| libc::fclose(stream(file)) as u64),
            AT_END => port.reply(|[file, ..]| libc::feof(stream(file)) as u64),
            HAS_ERROR => port.reply(|[file, ..]| libc::ferror(stream(file)) as u64),
            CLEAR_ERROR => port.reply(|[file, ..]| {
                libc::clearerr(stream(file));
                0
            }),
            SEEK => port.reply(|[file, offset, whence, ..]| {
                libc::fseek(stream(file), offset as _, whence as c_int) as u64
            }),
            TELL => port.reply(|[file, ..]| libc::ftell(stream(file)) as u64),
            FLUSH => port.reply(|[file, ..]| libc::fflush(stream(file)) as u64),
            UNREAD => {
                port.reply(|[byte, file, ..]| libc::ungetc(byte as c_int, stream(file)) as u64)
            }
            PRINTF..REMOVE => print(port)?,
            REMOVE | SYSTEM => {
                let call = if port.opcode == REMOVE { libc::remove } else { libc::system };
                let arguments = strings(port)?;
                port.send(arguments.iter().map(|argument| [call(text(argument)) as u64]));
            }
            RENAME => {
                let (old, new) = (strings(port)?, strings(port)?);
                port.send(
                    old.iter()
                        .zip(&new)
                        .map(|(old, new)| [libc::rename(text(old), text(new)) as u64]),
                );
            }
            MALLOC => {
                port.reply(|[size, ..]| device.executor().allocate_for_kernel(size).unwrap_or(0))
            }
            FREE => port.receive().into_iter().try_for_each(|[memory, ..]| free(device, memory))?,
            HOST_CALL | OFFLOAD_HOST_CALL => call_host(port)?,
            other => crate::fail!("its RPC opcode {other:#x} is not one that Outboard serves"),
        }
    }
    Ok(())
}

/// # Safety
///
/// The stream is open.
unsafe fn put(bytes: &[u8], file: *mut FILE) -> usize {
    // SAFETY: the caller's promise.
    unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), file) }
}

/// # Safety
///
/// As for [`answer`].
unsafe fn write(port: &mut Port<'_>, standard: Option<u64>) -> Result<()> {
    let files = streams(port, standard);
    let mut all = port.receive_bytes()?;
    if port.opcode == WRITE_LINE {
        all.iter_mut().for_each(|bytes| bytes.push(b'\n'));
    }
    // SAFETY: the caller's promise.
    port.send(all.iter().zip(files).map(|(bytes, file)| [unsafe { put(bytes, file) } as u64]));
    Ok(())
}

/// # Safety
///
/// As for [`answer`].
unsafe fn read(port: &mut Port<'_>) -> Result<()> {
    let mut all = Vec::new();
    for [size, file, ..] in port.receive() {
        let size =
            if port.opcode == READ { size as usize } else { (size as c_int).max(0) as usize };
        let mut bytes = room_for(size)?;
        let start = bytes.as_mut_ptr();
        // SAFETY: the caller vouches for the stream, there is room for `size` bytes, and only those
        // that were read are kept.
        unsafe {
            bytes.set_len(match port.opcode {
                READ => libc::fread(start.cast(), 1, size, stream(file)),
                _ if libc::fgets(start.cast(), size as c_int, stream(file)).is_null() => 0,
                _ => libc::strlen(start.cast()) + 1,
            });
        }
        all.push(bytes);
    }
    port.send_bytes(&all);
    if port.opcode == READ {
        port.send(all.iter().map(|bytes| [bytes.len() as u64]));
    }
    Ok(())
}

/// The client cannot read a format, so we tell it how long the arguments are and which strings we need.
///
/// # Safety
///
/// As for [`answer`].
unsafe fn print(port: &mut Port<'_>) -> Result<()> {
    let packing = if port.opcode < PRINTF_PACKED { Packing::Aligned } else { Packing::Tight };
    let files =
        streams(port, [Some(OUTPUT), Some(ERRORS), None][(port.opcode - PRINTF) as usize % 3]);
    let texts = port.receive_bytes()?;
    let formats: Vec<_> = texts.iter().map(|text| Format::parse(text, packing)).collect();
    port.send(formats.iter().map(|format| [format.argument_bytes as u64]));
    let arguments = port.receive_bytes()?;

    let wanted: Vec<Vec<u64>> = formats
        .iter()
        .zip(&arguments)
        .map(|(format, arguments)| format.strings(arguments))
        .collect();
    let mut fetched = vec![Vec::new(); wanted.len()];
    for round in 0..wanted.iter().map(Vec::len).max().unwrap_or(0) {
        port.send(wanted.iter().map(|addresses| [0, addresses.get(round).copied().unwrap_or(0)]));
        fetched.iter_mut().zip(strings(port)?).for_each(|(so_far, string)| so_far.push(string));
    }
    let lanes = formats.iter().zip(&arguments).zip(&fetched).zip(files);
    port.send(lanes.map(|(((format, arguments), strings), file)| {
        // SAFETY: the caller's promise.
        let written = format
            .render(arguments, strings)
            .filter(|line| unsafe { put(line, file) } == line.len());
        [written.map_or(u64::MAX, |line| line.len() as u64), 0]
    }));
    Ok(())
}

/// # Safety
///
/// As for [`answer`].
unsafe fn call_host(port: &mut Port<'_>) -> Result<()> {
    let arguments = port.receive_bytes()?;
    let mut results = Vec::new();
    for (bytes, [function, ..]) in arguments.iter().zip(port.receive()) {
        // As aligned as memory from `malloc`.
        let mut aligned = vec![0u128; bytes.len() / 16 + 1];
        // SAFETY: the bytes fit, and the caller vouches for the function.
        unsafe {
            aligned.as_mut_ptr().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
            let function: Option<unsafe extern "C" fn(*mut c_void) -> u64> =
                core::mem::transmute(pointer::<c_void>(function));
            let Some(function) = function else {
                crate::fail!("the host function that it names is null")
            };
            results.push([function(aligned.as_mut_ptr().cast())]);
        }
    }
    port.send(results);
    Ok(())
}

/// # Safety
///
/// The kernel has finished with the memory.
unsafe fn free(device: &Device, memory: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    if memory != 0 && unsafe { device.executor().free_for_kernel(memory) }.is_err() {
        crate::fail!("it freed {memory:#x}, which is not the start of a live allocation");
    }
    Ok(())
}
