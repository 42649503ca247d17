//! Calls a kernel with as many words as it takes, a number that is known only at run time.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("hosted Outboard is for x86-64 only; `outboard-core` runs anywhere");

/// # Safety
///
/// `function` is an `extern "C"` function that is sound to call with these words.
pub(crate) unsafe fn call(function: usize, words: &[u64]) {
    let mut in_registers = [0; 6];
    let (first, rest) = words.split_at(words.len().min(in_registers.len()));
    in_registers[..first.len()].copy_from_slice(first);
    // SAFETY: the caller's promise. A function ignores the registers that it takes no argument in.
    unsafe { spread(function, &in_registers, rest.as_ptr(), rest.len()) }
}

/// The System V convention: six words go in registers, and the rest on the stack, last first, which
/// is then a multiple of 16. The frame is described so that debuggers and profilers see through it.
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

#[cfg(test)]
mod tests {
    use super::call;
    use std::ffi::CStr;

    #[test]
    fn every_word_arrives_in_order() {
        for count in [0, 1, 2, 3, 4, 5, 6, 7, 8, 1000, 1001] {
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
            core::arch::naked_asm!("mov [rdi], rsp", "ret")
        }
        for count in 1..12 {
            let mut stack = 0u64;
            let words = vec![(&raw mut stack).expose_provenance() as u64; count];
            // SAFETY: it writes one word through its first argument.
            unsafe { call(store_stack_pointer as *const () as usize, &words) };
            assert_eq!(stack % 16, 8, "under the return address, with {count} words");
        }
    }
}
