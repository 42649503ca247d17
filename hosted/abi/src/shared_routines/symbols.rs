//! Lists the routines, and defines their symbols.

/// Defines `export_one!`, which gives a function of `export!` its symbols. Each routine is listed
/// with the version that libgomp has it at.
macro_rules! shared_with_libgomp {
    ($d:tt $($version:literal: $($name:ident)*;)*) => {
        macro_rules! export_one {
            $($(($name, $d function:item) => {
                $d function
                both_symbols!($name, $version);
            };)*)*
            ($d name:ident, $d function:item) => {
                #[unsafe(no_mangle)]
                $d function
                #[cfg(not(test))]
                core::arch::global_asm!(concat!(".symver ", stringify!($d name), ", ", stringify!($d name), "@@@VERS1.0"));
            };
        }
    };
}

shared_with_libgomp! {$
    "OMP_4.0": omp_get_num_devices;
    "OMP_4.5": omp_get_initial_device omp_target_alloc omp_target_free omp_target_is_present
        omp_target_memcpy omp_target_memcpy_rect omp_target_associate_ptr omp_target_disassociate_ptr;
    "OMP_5.0.2": omp_get_device_num;
    "OMP_5.1.1": omp_get_mapped_ptr omp_target_is_accessible omp_target_memcpy_async omp_target_memcpy_rect_async;
    "GOMP_5.1.3": omp_get_num_interop_properties omp_get_interop_int omp_get_interop_ptr omp_get_interop_str
        omp_get_interop_name omp_get_interop_type_desc omp_get_interop_rc_desc;
    "GOMP_6.0": omp_get_device_from_uid omp_get_uid_from_device;
    "GOMP_6.0.1": omp_target_memset omp_target_memset_async;
}

/// The instructions that choose. All arguments are integers or pointers. A call goes on by a jump, so
/// those on the stack stay where they are.
#[cfg(target_arch = "x86_64")]
macro_rules! chooser {
    () => {
        "endbr64
        test byte ptr [rip + {state}], 1
        jnz {ours}
        .irp register, rdi, rsi, rdx, rcx, r8, r9, rax
        push \\register
        .cfi_adjust_cfa_offset 8
        .endr
        lea rdi, [rip + {routine}]
        mov rsi, [rsp + 56]
        call {choose}
        mov r11, rax
        .irp register, rax, r9, r8, rcx, rdx, rsi, rdi
        pop \\register
        .cfi_adjust_cfa_offset -8
        .endr
        test r11, r11
        jz {ours}
        jmp r11"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! chooser {
    () => {
        "hint 34 // bti c
        adrp x16, {state}
        ldr x16, [x16, :lo12:{state}]
        tbnz x16, 0, 2f
        stp x29, x30, [sp, -80]!
        .cfi_adjust_cfa_offset 80
        .cfi_rel_offset x30, 8
        stp x0, x1, [sp, 16]
        stp x2, x3, [sp, 32]
        stp x4, x5, [sp, 48]
        stp x6, x7, [sp, 64]
        adrp x0, {routine}
        add x0, x0, :lo12:{routine}
        mov x1, x30
        bl {choose}
        mov x16, x0
        ldp x0, x1, [sp, 16]
        ldp x2, x3, [sp, 32]
        ldp x4, x5, [sp, 48]
        ldp x6, x7, [sp, 64]
        ldp x29, x30, [sp], 80
        .cfi_adjust_cfa_offset -80
        .cfi_restore x30
        cbz x16, 2f
        br x16
        2: b {ours}"
    };
}

/// Exports the function at libomptarget's version, and the instructions that choose as the default.
///
/// The default is an indirect function, only so that the loader tells us of each binding. A file that
/// binds it depends on us, so we have been relocated by then.
macro_rules! both_symbols {
    ($name:ident, $version:literal) => {
        mod $name {
            use $crate::shared_routines::{Routine, note_binding};

            pub(super) static ROUTINE: Routine =
                Routine::new(concat!(stringify!($name), "\0"), concat!($version, "\0"));

            unsafe extern "C" {
                #[link_name = concat!("outboard_choose_", stringify!($name))]
                fn chooser();
            }

            pub(super) extern "C" fn resolve() -> unsafe extern "C" fn() {
                note_binding();
                chooser
            }

            core::arch::global_asm!(
                concat!(".globl outboard_resolve_", stringify!($name)),
                concat!(".type outboard_resolve_", stringify!($name), ", @gnu_indirect_function"),
                concat!(".set outboard_resolve_", stringify!($name), ", {}"),
                #[cfg(not(test))]
                concat!(".symver outboard_resolve_", stringify!($name), ", ", stringify!($name), "@@OUTBOARD_1, remove"),
                sym resolve,
            );
        }

        core::arch::global_asm!(
            ".pushsection .text.outboard_choose, \"ax\", @progbits",
            ".p2align 4",
            concat!(".globl outboard_choose_", stringify!($name)),
            concat!(".hidden outboard_choose_", stringify!($name)),
            concat!(".type outboard_choose_", stringify!($name), ", @function"),
            concat!("outboard_choose_", stringify!($name), ":"),
            ".cfi_startproc",
            chooser!(),
            ".cfi_endproc",
            ".popsection",
            concat!(".globl outboard_llvm_", stringify!($name)),
            concat!(".set outboard_llvm_", stringify!($name), ", {ours}"),
            #[cfg(not(test))]
            concat!(".symver outboard_llvm_", stringify!($name), ", ", stringify!($name), "@VERS1.0, remove"),
            ours = sym $name,
            routine = sym $name::ROUTINE,
            state = sym $crate::shared_routines::STATE,
            choose = sym $crate::shared_routines::choose,
        );
    };
}
