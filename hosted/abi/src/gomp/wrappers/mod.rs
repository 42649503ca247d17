//! Wrappers around a few of libgomp's own functions.
//!
//! libgomp tells its plugin of each copy, but not which call of the program it belongs to. Knowing
//! that saves most of the waits. `outboard run` preloads this library, so the program's calls of the
//! functions below come here first, and go on to libgomp. Without the preload nothing comes here, and
//! the plugin waits for every copy.
//!
//! Each symbol has libgomp's version, but not as its default. So only code that was linked with
//! libgomp binds to it, and neither a linker nor `dlsym` finds it.
//!
//! Some of the functions are variadic, which Rust can call but cannot define. So a few instructions
//! stand in front of each wrapper, and give it the caller's arguments where they lie.

mod addresses;
mod constructs;
mod host_sections;
mod next;
mod nowait;
mod rectangles;
mod regions;

use crate::boundary::quick;
use crate::gomp::libgomp::{self, Libgomp};
use host_sections::Clauses;
use next::Next;
use outboard_core::mapping::MapFlags;
use outboard_tools as tools;

const REGISTERS: usize = 6;

/// The argument registers, which `outboard_wrapped_call` has pushed below the return address. The
/// other arguments are above that.
#[repr(C)]
struct Frame {
    registers: [u64; REGISTERS],
    return_address: u64,
}

/// One call of a wrapped function.
struct Call {
    frame: *const Frame,
    /// libgomp's function.
    function: *const (),
    libgomp: &'static Libgomp,
}

impl Call {
    fn return_address(&self) -> u64 {
        // SAFETY: the frame lasts as long as the call.
        unsafe { (*self.frame).return_address }
    }

    /// One of the arguments, which are all integers or pointers. The upper half of an `int` is undefined.
    ///
    /// # Safety
    ///
    /// The caller passed that many, unless the index is that of a register.
    unsafe fn argument(&self, index: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.frame.cast::<u64>().add(index + usize::from(index >= REGISTERS)).read() }
    }

    /// # Safety
    ///
    /// As for [`Call::argument`].
    unsafe fn arguments<const COUNT: usize>(&self) -> [u64; COUNT] {
        // SAFETY: the caller's promise.
        core::array::from_fn(|index| unsafe { self.argument(index) })
    }
}

/// A function of libgomp's, and its wrapper. That returns the call's result, or `None` to have the call
/// go on to libgomp as it is.
struct Wrapped {
    next: Next,
    clauses: Clauses,
    wrapper: unsafe fn(&Call) -> Option<u64>,
}

/// Returned in two registers.
#[repr(C)]
struct Outcome {
    result: u64,
    /// Where the call goes on, or 0 if it has been made.
    jump: u64,
}

unsafe extern "C" fn dispatch(frame: *const Frame, wrapped: &Wrapped) -> Outcome {
    quick("a call of libgomp", || {
        // SAFETY: the frame is on this thread's stack.
        let target = wrapped.next.find(unsafe { (*frame).return_address });
        if !matches!(wrapped.clauses, Clauses::None)
            && tools::is_on()
            && tools::check::is_checking()
        {
            // SAFETY: they are this function's.
            unsafe { host_sections::check((*frame).registers, wrapped.clauses, target) };
        }
        // The first call loads the plugin, and a program may have other copies of libgomp.
        let result =
            libgomp::registered().filter(|it| it.addresses.contains(&target)).and_then(|libgomp| {
                let call = Call { frame, function: crate::boundary::pointer(target), libgomp };
                // SAFETY: the wrapper is the one for this function, whose caller vouches for the arguments.
                unsafe { (wrapped.wrapper)(&call) }
            });
        result.map_or(Outcome { result: 0, jump: target }, |result| Outcome { result, jump: 0 })
    })
}

// It is entered with the `Wrapped` in r11. A jump leaves no frame of ours on the stack, and a result of
// 0 in rax tells a variadic function that no vector register holds an argument.
core::arch::global_asm!(
    ".pushsection .text.outboard_wrapped_call, \"ax\", @progbits",
    ".globl outboard_wrapped_call",
    ".hidden outboard_wrapped_call",
    ".type outboard_wrapped_call, @function",
    "outboard_wrapped_call:",
    ".cfi_startproc",
    ".irp register, r9, r8, rcx, rdx, rsi, rdi, r11",
    "push \\register",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    "lea rdi, [rsp + 8]",
    "mov rsi, r11",
    "call {dispatch}",
    "mov [rsp], rdx",
    ".irp register, r11, rdi, rsi, rdx, rcx, r8, r9",
    "pop \\register",
    ".cfi_adjust_cfa_offset -8",
    ".endr",
    "test r11, r11",
    "jz 2f",
    "jmp r11",
    "2: ret",
    ".cfi_endproc",
    ".size outboard_wrapped_call, . - outboard_wrapped_call",
    ".popsection",
    dispatch = sym dispatch,
);

/// Exports each function at libgomp's version, which must be in `versions.map`.
macro_rules! wrap {
    ($($name:ident @ $version:literal => $wrapper:path, $clauses:expr;)*) => {$(
        #[allow(non_upper_case_globals, reason = "it has the function's name")]
        static $name: Wrapped = Wrapped {
            next: Next::new(concat!(stringify!($name), "\0"), concat!($version, "\0")),
            clauses: $clauses,
            wrapper: $wrapper,
        };
        core::arch::global_asm!(
            ".pushsection .text.outboard_wrapped_call, \"ax\", @progbits",
            concat!(".globl outboard_", stringify!($name)),
            concat!(".type outboard_", stringify!($name), ", @function"),
            concat!("outboard_", stringify!($name), ":"),
            "endbr64",
            "lea r11, [rip + {wrapped}]",
            "jmp outboard_wrapped_call",
            ".popsection",
            wrapped = sym $name,
        );
        #[cfg(not(test))]
        core::arch::global_asm!(concat!(
            ".symver outboard_", stringify!($name), ", ", stringify!($name), "@", $version, ", remove"
        ));
    )*
        /// Finds libgomp's functions now. That takes the dynamic loader's lock, which a library's
        /// constructor may hold while it waits for the threads that first call them.
        pub(super) fn prepare() {
            $($name.next.find_for_all();)*
        }
    };
}

/// For a function that is wrapped only so that the checker sees its clauses.
unsafe fn pass_on(_: &Call) -> Option<u64> {
    None
}

const COPY_IN: Clauses = Clauses::Routine(MapFlags::TO);
const CREATE: Clauses = Clauses::Routine(MapFlags::empty());

wrap! {
    GOMP_target_ext @ "GOMP_4.5" => regions::openmp, Clauses::OpenMp(2);
    GOACC_parallel_keyed @ "GOACC_2.0.1" => constructs::compute, Clauses::OpenAcc(2);
    GOACC_update @ "GOACC_2.0" => constructs::update, Clauses::None;
    GOACC_exit_data @ "GOACC_2.0.2" => constructs::exit_data, Clauses::None;
    GOACC_wait @ "GOACC_2.0" => constructs::wait, Clauses::None;
    GOMP_taskwait @ "GOMP_2.0" => nowait::wait_for_tasks, Clauses::None;
    GOMP_taskgroup_end @ "GOMP_4.0" => nowait::wait_for_tasks, Clauses::None;
    omp_target_memcpy_rect @ "OMP_4.5" => rectangles::copy, Clauses::None;
    GOMP_target_data_ext @ "GOMP_4.5" => addresses::hand_out, Clauses::OpenMp(1);
    GOACC_data_start @ "GOACC_2.0" => addresses::hand_out, Clauses::OpenAcc(1);
    GOMP_target_enter_exit_data @ "GOMP_4.5" => pass_on, Clauses::OpenMpEnterOrExit;
    GOACC_enter_data @ "GOACC_2.0.2" => constructs::enter_data, Clauses::OpenAcc(1);
    omp_get_mapped_ptr @ "OMP_5.1.1" => addresses::hand_out, Clauses::None;
    acc_deviceptr @ "OACC_2.0" => addresses::hand_out, Clauses::None;
    acc_copyin @ "OACC_2.0" => addresses::hand_out, COPY_IN;
    acc_present_or_copyin @ "OACC_2.0" => addresses::hand_out, COPY_IN;
    acc_pcopyin @ "OACC_2.0.1" => addresses::hand_out, COPY_IN;
    acc_create @ "OACC_2.0" => addresses::hand_out, CREATE;
    acc_present_or_create @ "OACC_2.0" => addresses::hand_out, CREATE;
    acc_pcreate @ "OACC_2.0.1" => addresses::hand_out, CREATE;
}
