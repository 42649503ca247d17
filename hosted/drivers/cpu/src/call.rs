//! Calls a kernel with as many words as it takes, a number that is known only at run time.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("hosted Outboard is for x86-64 and aarch64 only; `outboard-core` runs anywhere");

/// How many words a function takes in registers.
const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };

/// # Safety
///
/// `function` is an `extern "C"` function that is sound to call with these words.
pub(crate) unsafe fn call(function: usize, words: &[u64]) {
    let mut in_registers = [0; REGISTERS];
    let (first, rest) = words.split_at(words.len().min(in_registers.len()));
    in_registers[..first.len()].copy_from_slice(first);
    // SAFETY: the caller's promise. A function ignores the registers that it takes no argument in.
    unsafe { spread(function, &in_registers, rest.as_ptr(), rest.len()) }
}

/// The System V convention: six words go in registers, and the rest on the stack, last first, which
/// is then a multiple of 16. The frame is described so that debuggers and profilers see through it.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "sysv64" fn spread(function: usize, first: &[u64; 6], rest: *const u64, len: usize) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "test cl, 1",
        "jz 3f",
        "push rax",
        "2: push qword ptr [rdx + 8 * rcx - 8]",
        "dec rcx",
        "3: test rcx, rcx",
        "jnz 2b",
        "mov r11, rdi",
        "mov rdi, [rsi]",
        "mov rdx, [rsi + 16]",
        "mov rcx, [rsi + 24]",
        "mov r8, [rsi + 32]",
        "mov r9, [rsi + 40]",
        "mov rsi, [rsi + 8]",
        // A variadic function is told that no vector register holds an argument.
        "xor eax, eax",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Arm's convention for Linux: eight words go in registers, and the rest on the stack, first lowest,
/// which is always a multiple of 16. A variadic function takes its words in the same way.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn spread(function: usize, first: &[u64; 8], rest: *const u64, len: usize) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        // Words are pushed in pairs from the end, so the stack grows without a leap over its guard.
        "add x2, x2, x3, lsl #3",
        "tbz x3, #0, 3f",
        "ldr x9, [x2, #-8]!",
        "stp x9, xzr, [sp, #-16]!",
        "sub x3, x3, #1",
        "b 3f",
        "2: ldp x9, x10, [x2, #-16]!",
        "stp x9, x10, [sp, #-16]!",
        "sub x3, x3, #2",
        "3: cbnz x3, 2b",
        "mov x16, x0",
        "ldp x6, x7, [x1, #48]",
        "ldp x4, x5, [x1, #32]",
        "ldp x2, x3, [x1, #16]",
        "ldp x0, x1, [x1]",
        "blr x16",
        "mov sp, x29",
        ".cfi_def_cfa_register sp",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

#[cfg(test)]
mod tests {
    use super::call;
    use std::ffi::CStr;

    #[test]
    fn every_word_arrives_in_order() {
        for count in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 1000, 1001] {
            let (mut printed, format) = (vec![0u8; 1 << 16], "%lu,".repeat(count) + "\0");
            let values = (0..count as u64).map(|index| u64::MAX - index);
            let addresses = [printed.as_mut_ptr().cast_const(), format.as_ptr()];
            let addresses = addresses.map(|address| address.expose_provenance() as u64);
            let words: Vec<_> = addresses.into_iter().chain(values.clone()).collect();
            // SAFETY: the format names each word, and the buffer has room for them.
            unsafe { call(libc::sprintf as *const () as usize, &words) };
            let expected: String = values.map(|value| format!("{value},")).collect();
            assert_eq!(CStr::from_bytes_until_nul(&printed).unwrap().to_str(), Ok(&*expected));
        }
    }

    #[test]
    fn the_stack_is_aligned() {
        #[unsafe(naked)]
        unsafe extern "C" fn store_stack_pointer(to: *mut u64) {
            // On x86-64 the call has pushed the return address.
            cfg_select! {
                target_arch = "x86_64" => {
                    core::arch::naked_asm!("lea rax, [rsp + 8]", "mov [rdi], rax", "ret")
                }
                _ => core::arch::naked_asm!("mov x9, sp", "str x9, [x0]", "ret"),
            }
        }
        for count in 1..12 {
            let mut stack = 1u64;
            let words = vec![(&raw mut stack).expose_provenance() as u64; count];
            // SAFETY: it writes one word through its first argument.
            unsafe { call(store_stack_pointer as *const () as usize, &words) };
            assert_eq!(stack % 16, 0, "with {count} words");
        }
    }
}
