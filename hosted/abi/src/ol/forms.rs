//! The macros that turn a signature into the exported symbols of one function.

/// Evaluates `$body` as a call of `$name`. In it, `$site` is where it was called from.
macro_rules! as_call {
    ($name:ident, $location:expr, ($($argument:ident),*), $site:ident, $body:expr) => {{
        let traced = $crate::ol::call::traced(&[$((stringify!($argument), &$argument)),*]);
        // SAFETY: the program's pointers are as the header asks, and it vouches for its kernels.
        unsafe {
            let $site = $crate::ol::site::Site::new($location);
            $crate::ol::call::run(stringify!($name), $site, traced, || $body)
        }
    }};
}

/// Exports two functions that evaluate `$body`, in which `$site` is where they were called from.
macro_rules! both_forms {
    ($plain:ident $located:ident $(#$guard:ident)? ($($argument:ident: $type:ty),*) |$site:ident| $body:expr) => {
        export! {$(@$guard)?
            fn $plain($($argument: $type),*) -> Outcome {
                as_call!($plain, None, ($($argument),*), $site, $body)
            }

            fn $located($($argument: $type,)* location: Option<&CodeLocation>) -> Outcome {
                as_call!($plain, location, ($($argument),*), $site, $body)
            }
        }
    };
}

/// Exports functions that call `$function` with the session and then their own arguments.
macro_rules! in_session {
    ($($plain:ident $located:ident $(#$guard:ident)? ($($argument:ident: $type:ty),*) = $function:path;)*) => {$(
        both_forms!($plain $located $(#$guard)? ($($argument: $type),*) |site| session::with(|session| $function(session, $($argument),*)));
    )*};
}

/// Exports a symbol that jumps to the function in its module's `TARGET`.
///
/// A jump leaves the registers and the stack as the caller set them, whatever it passed. One function
/// with the longest signature would own stack slots that other releases' callers never pushed.
macro_rules! jump {
    ($name:ident) => {
        mod $name {
            use core::sync::atomic::AtomicPtr;

            pub(super) static TARGET: AtomicPtr<()> = AtomicPtr::new(too_early as *mut ());

            /// It reads no argument, so it suits every release.
            extern "C" fn too_early() -> $crate::ol::error::Outcome {
                $crate::boundary::guard(stringify!($name), || {
                    let name = stringify!($name).trim_end_matches("WithCodeLoc");
                    let traced = $crate::ol::call::traced(&[]);
                    let refusal = $crate::ol::session::not_started;
                    $crate::ol::call::run(name, $crate::ol::site::Site::UNKNOWN, traced, refusal)
                })
            }
        }

        // SAFETY: the target is always a function with the signature of the caller's release.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!("jmp qword ptr [rip + {0}]", sym $name::TARGET);
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!("adrp x16, {0}", "ldr x16, [x16, :lo12:{0}]", "br x16", sym $name::TARGET);
        }
        #[cfg(not(test))]
        core::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@@VERS1.0"));
    };
}

/// Exports functions whose signature depends on the release, and defines `bind`, which chooses the
/// first signature of each whose pattern the release matches.
macro_rules! by_release {
    ($($plain:ident $located:ident {$(
        $pattern:pat => ($($argument:ident: $type:ty),*) |$session:ident, $site:ident| $body:expr;
    )*})*) => {
        $(jump!($plain); jump!($located);)*

        fn bind(release: &Release) {$(
            let [plain, located] = match release {$(
                $pattern => {
                    unsafe extern "C" fn plain($($argument: $type),*) -> Outcome {
                        $crate::boundary::guard(stringify!($plain), move || {
                            as_call!($plain, None, ($($argument),*), $site, session::with(|$session| $body))
                        })
                    }
                    unsafe extern "C" fn located($($argument: $type,)* location: Option<&CodeLocation>) -> Outcome {
                        $crate::boundary::guard(stringify!($located), move || {
                            as_call!($plain, location, ($($argument),*), $site, session::with(|$session| $body))
                        })
                    }
                    [plain as *mut (), located as *mut ()]
                }
            )*};
            $plain::TARGET.store(plain, core::sync::atomic::Ordering::Release);
            $located::TARGET.store(located, core::sync::atomic::Ordering::Release);
        )*}
    };
}
