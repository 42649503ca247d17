//! Lets a copy go on with the program, and watches which of certain bytes it touches.
//!
//! The pages that hold those bytes are protected. At each fault the instruction is decoded, the
//! [`Watcher`] is told, and the instruction runs alone with its page open, under the processor's
//! single-step flag. Only x86-64 lets a program set that flag for itself.
//!
//! What the copy writes to files is discarded. It ends at the first other system call that would
//! reach outside it or wait for another thread, because it could not go on as the program will.

use super::filter::{self, Conditional};
use super::{Shared, Side, leave, protect};
use crate::memory_map::MemoryMap;
use crate::{allocator, signals};
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::ptr::{null_mut, with_exposed_provenance};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst};
use rustix::mm::MprotectFlags;
use seccompiler::SeccompAction;
use std::time::Duration;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode};

/// The size of a page on x86-64.
pub const PAGE: u64 = 4096;
const SINGLE_STEP: i64 = 1 << 8;
const HANDLER_STACK: usize = 1 << 20;
/// A page that the program keeps busy, such as one of its stack, is given up after this many steps.
const MOST_STEPS_OF_PAGE: u32 = 1 << 13;
/// The copy ends after this many steps in all. Each takes a few microseconds.
const MOST_STEPS: u32 = 1 << 15;
/// A descriptor for the files that the copy seems to create.
const NO_FILE: i64 = 1000;

/// What an instruction or a system call does to memory.
pub struct Access {
    /// It may end in the next page.
    pub bytes: Range<u64>,
    /// Whether it reads them.
    pub reads: bool,
    /// Whether it writes them, which comes after any reading.
    pub writes: bool,
    /// The address of the instruction.
    pub code: usize,
    /// The stack pointer.
    pub stack: u64,
}

/// Lives in the copy, and is called in its signal handlers.
pub trait Watcher {
    /// The bytes to watch.
    fn ranges(&self) -> Vec<Range<u64>>;
    /// Whether the page at this address, which is open, still holds bytes of interest.
    fn wants(&self, page: u64) -> bool;
    /// An access is about to happen, and its first page is open. Returns whether to protect that
    /// page again.
    fn access(&mut self, access: &Access) -> bool;
    /// The instruction at `code` is next, after an access. Returns whether to tell of the one after it.
    fn step(&mut self, code: usize) -> bool;
    /// Accesses to these bytes will no longer be seen.
    fn lose(&mut self, bytes: Range<u64>);
    /// The copy has come as far as it should: to the program's exit, or else to [`stop`].
    fn arrive(&mut self);
}

struct State {
    watcher: &'static mut dyn Watcher,
    /// The pages that are open for the present step. A gather can touch one for each element.
    open: Vec<u64>,
    /// By page number, modulo the length.
    steps: [u32; 1021],
    all_steps: u32,
}

static STATE: AtomicPtr<State> = AtomicPtr::new(null_mut());
static IS_BUSY: AtomicBool = AtomicBool::new(false);
/// The pages that the running handler has itself touched, as when it walks the stack. 0 is none.
static OPENED: [AtomicU64; 32] = [const { AtomicU64::new(0) }; _];

/// Makes a copy in which this call returns `None`, and the watcher that `watch` makes is at work. In
/// the original it returns the watcher's answer, once the copy has ended or has taken `limit`.
pub fn start<T: Copy, W: Watcher + 'static>(
    unanswered: T,
    limit: Duration,
    watch: impl FnOnce(Shared<T>) -> Option<W>,
) -> Option<T> {
    let Some(answer) = Shared::new(unanswered) else { return Some(unanswered) };
    match super::fork(&answer) {
        Some(Side::Copy(map)) => {
            let arm =
                std::panic::AssertUnwindSafe(|| arm(Box::leak(Box::new(watch(answer)?)), &map));
            std::panic::catch_unwind(arm).ok().flatten().unwrap_or_else(|| leave());
            return None;
        }
        Some(Side::Original(copy)) => _ = super::wait(copy, limit, limit + super::GRACE),
        None => {}
    }
    Some(answer.get())
}

/// Ends a copy that has reached what its maker was waiting for.
pub fn stop() -> ! {
    with_state(|state| state.watcher.arrive());
    leave()
}

fn arm(watcher: &'static mut dyn Watcher, map: &MemoryMap) -> Option<()> {
    extern "C" fn at_exit() {
        stop();
    }
    let ranges = watcher.ranges();
    let state = State { watcher, open: Vec::with_capacity(64), steps: [0; _], all_steps: 0 };
    STATE.store(Box::into_raw(Box::new(state)), SeqCst);
    // The program's own stack may be among the protected pages.
    let ss_sp = allocator::fresh_pages(HANDLER_STACK)?.cast();
    let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: HANDLER_STACK };
    // SAFETY: the stack is never freed, and the exit handler is never unloaded.
    let are_set =
        unsafe { libc::sigaltstack(&stack, null_mut()) == 0 && libc::atexit(at_exit) == 0 };
    let flags = libc::SA_ONSTACK | libc::SA_NODEFER;
    signals::handle(libc::SIGSEGV, on_fault, flags);
    signals::handle(libc::SIGTRAP, on_step, flags);
    signals::handle(libc::SIGSYS, on_system_call, flags);
    signals::unblock(libc::SIGSYS);
    let mask = libc::FUTEX_CMD_MASK;
    let wake = Conditional { call: libc::SYS_futex, argument: 1, mask, bits: libc::FUTEX_WAKE };
    are_set.then(|| filter::install(&[], wake, SeccompAction::Trap))??;
    for range in ranges {
        let pages = range.start & !(PAGE - 1)..range.end.next_multiple_of(PAGE);
        let is_private = map.first_in(pages.clone()).is_some_and(|area| !area.is_shared);
        if !(is_private && protect(pages, MprotectFlags::empty())) {
            with_state(|state| state.watcher.lose(range));
        }
    }
    Some(())
}

/// Does nothing if a handler has interrupted another, which has the state.
fn with_state(work: impl FnOnce(&mut State)) {
    if !IS_BUSY.swap(true, SeqCst) {
        // SAFETY: it is null or `arm` has leaked it, the copy has one thread, and the flag is ours.
        unsafe { STATE.load(SeqCst).as_mut() }.map(work);
        IS_BUSY.store(false, SeqCst);
    }
}

/// # Safety
///
/// `context` is the one that the running handler was given.
unsafe fn registers<'a>(context: *mut c_void) -> &'a mut [i64; 23] {
    // SAFETY: the caller's promise.
    unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs }
}

/// What an instruction does at the address where it has faulted.
fn decode(registers: &[i64; 23], address: u64, writes: bool) -> Access {
    use Opcode::*;
    let code = registers[libc::REG_RIP as usize] as usize;
    let stack = registers[libc::REG_RSP as usize] as u64;
    // SAFETY: it is code that has run. The decoder reads no further than the instruction's end.
    let bytes = unsafe { core::slice::from_raw_parts(with_exposed_provenance(code), 15) };
    let Ok(instruction) = InstDecoder::default().decode_slice(bytes) else {
        return Access {
            bytes: address..address + if writes { 64 } else { 1 },
            reads: !writes,
            writes,
            code,
            stack,
        };
    };
    let opcode = instruction.opcode();
    let size = instruction.mem_size().and_then(|it| it.bytes_size()).map_or(8, u64::from);
    let is_masked = matches!(opcode, VMASKMOVPS | VMASKMOVPD | VPMASKMOVD | VPMASKMOVQ)
        || instruction.prefixes.evex().is_some_and(|it| it.mask_reg() != 0);
    // A wide read that faults at the start of a page may have begun in the page before.
    let is_unsure = is_masked || address.is_multiple_of(PAGE);
    let size = if is_unsure && !writes { size.min(8) } else { size };
    let reads = !writes || matches!(opcode, ADD | SUB | INC | DEC | NEG | XOR | XADD);
    Access { bytes: address..address + size, reads, writes, code, stack }
}

extern "C" fn on_fault(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    const NOT_ALLOWED: c_int = 2;
    // SAFETY: the kernel gives the information and the context.
    let (cause, address, registers) =
        unsafe { ((*info).si_code, (*info).si_addr().addr() as u64, registers(context)) };
    let page = address & !(PAGE - 1);
    let access = MprotectFlags::READ | MprotectFlags::WRITE;
    let (is_write, is_jump) =
        [2, 16].map(|bit| registers[libc::REG_ERR as usize] & bit != 0).into();
    if cause != NOT_ALLOWED || is_jump || !protect(page..page + PAGE, access) {
        leave();
    }
    if IS_BUSY.load(SeqCst) {
        let _ = OPENED.iter().any(|it| it.compare_exchange(0, page, SeqCst, SeqCst).is_ok());
        return;
    }
    with_state(|state| {
        let steps = &mut state.steps[(page / PAGE) as usize % 1021];
        if steps.is_multiple_of(256) && !state.watcher.wants(page) {
            return;
        }
        (*steps, state.all_steps) = (*steps + 1, state.all_steps + 1);
        if state.all_steps > MOST_STEPS {
            leave();
        }
        let access = decode(registers, address, is_write);
        if state.watcher.access(&access) && *steps < MOST_STEPS_OF_PAGE {
            state.open.push(page);
            registers[libc::REG_EFL as usize] |= SINGLE_STEP;
        } else {
            *steps = 0;
            state.watcher.lose(page..page + PAGE);
        }
    });
    for page in OPENED.iter().map(|it| it.swap(0, SeqCst)).take_while(|&page| page != 0) {
        protect(page..page + PAGE, MprotectFlags::empty());
    }
}

extern "C" fn on_step(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives the context.
    let registers = unsafe { registers(context) };
    let code = registers[libc::REG_RIP as usize] as usize;
    let flags = &mut registers[libc::REG_EFL as usize];
    if *flags & SINGLE_STEP == 0 {
        leave();
    }
    *flags &= !SINGLE_STEP;
    with_state(|state| {
        if state.watcher.step(code) {
            *flags |= SINGLE_STEP;
        }
        state
            .open
            .drain(..)
            .for_each(|page| _ = protect(page..page + PAGE, MprotectFlags::empty()));
    });
}

extern "C" fn on_system_call(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    use libc::{REG_RAX, REG_RDI, REG_RDX, REG_RSI};
    // SAFETY: the kernel gives the context.
    let registers = unsafe { registers(context) };
    let [call, first, second, third] =
        [REG_RAX, REG_RDI, REG_RSI, REG_RDX].map(|it| registers[it as usize]);
    let bytes = |start: i64, len: i64| start as u64..(start as u64).saturating_add(len as u64);
    registers[REG_RAX as usize] = match call {
        libc::SYS_write | libc::SYS_pwrite64 => {
            // The system would read the bytes. Reading one of each page shows that to the watcher.
            for address in bytes(second, third).step_by(PAGE as usize).take(16) {
                let mut byte = 0u8;
                // SAFETY: the program has said that it can be read, and a fault only ends the copy.
                unsafe {
                    libc::memcpy(
                        (&raw mut byte).cast(),
                        with_exposed_provenance(address as usize),
                        core::hint::black_box(1),
                    )
                };
                core::hint::black_box(byte);
            }
            third
        }
        libc::SYS_openat if third & i64::from(libc::O_TRUNC) != 0 => NO_FILE,
        libc::SYS_close | libc::SYS_rt_sigprocmask => 0,
        // The addresses stay taken, so that no new memory is mistaken for the old.
        libc::SYS_munmap => {
            with_state(|state| state.watcher.lose(bytes(first, second)));
            0
        }
        // The C library asks these to size a stream's buffer, and does without the answer.
        libc::SYS_fstat => -i64::from(libc::ENOSYS),
        libc::SYS_newfstatat if first >= 0 && first as c_int != libc::AT_FDCWD => {
            -i64::from(libc::ENOSYS)
        }
        libc::SYS_ioctl if second as u32 == libc::TCGETS as u32 => -i64::from(libc::ENOTTY),
        _ => leave(),
    };
}
