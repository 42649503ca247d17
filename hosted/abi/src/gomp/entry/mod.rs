//! The `GOMP_OFFLOAD_*` functions that libgomp looks up in its plugin, grouped by subject.

/// Exports C functions with no symbol version, as libgomp expects of a plugin. A list that starts
/// with `@quick` skips the guard against thread cancellation, as with `export!`.
macro_rules! entry_points {
    (@$guard:ident $($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $returned:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $returned)? {
            $crate::boundary::$guard(stringify!($name), move || $body)
        }
    )*};
    ($($functions:tt)*) => {
        entry_points! { @guard $($functions)* }
    };
}

mod devices;
mod images;
mod interop;
mod memory;
mod openacc;
mod openmp;
mod queues;
