//! The entry points of older compilers, in terms of today's.

use super::arguments::{Arguments, Phase};
use super::ffi::{ArgumentArrays, Ident, KernelArguments, Mapper};
use super::source::Location;
use super::{constructs, devices, region};
use core::cell::Cell;
use core::ffi::c_int;
use core::ptr::null;

thread_local! {
    /// The trip count announced for this thread's next region.
    static TRIPS: Cell<u64> = const { Cell::new(0) };
}

// The `nowait` forms have more parameters at the end, for dependences that libomp has already met.

macro_rules! data_constructs {
    ($($name:ident: $phase:ident,)*) => {
        export! {$(
            fn $name(device: i64, count: i32, bases: *mut u64, begins: *const u64, sizes: *const i64, kinds: *const u64) {
                let arrays = ArgumentArrays { bases, begins, sizes, kinds, names: null(), mappers: null() };
                // SAFETY: these are the compiler's, and live until the call returns.
                constructs::run(Phase::$phase, Location::UNKNOWN, device, unsafe { Arguments::new(count.into(), arrays) });
            }
        )*}
    };
}

data_constructs! {
    __tgt_target_data_begin: Enter,
    __tgt_target_data_begin_nowait: Enter,
    __tgt_target_data_end: Exit,
    __tgt_target_data_end_nowait: Exit,
    __tgt_target_data_update: Update,
    __tgt_target_data_update_nowait: Update,
}

/// Each form has or lacks a location, names and mappers, and a number of teams and threads.
macro_rules! regions {
    ($($name:ident: $([$location:ident, $names:ident, $mappers:ident])? ($($teams:ident, $threads:ident)?),)*) => {
        export! {$(
            fn $name(
                $($location: *const Ident,)? device: i64, host: u64, count: u32, bases: *mut u64, begins: *const u64, sizes: *const i64,
                kinds: *const u64, $($names: *const usize, $mappers: *const Option<Mapper>,)? $($teams: i32, $threads: i32,)?
            ) -> c_int {
                let (location, names, mappers) = [$(($location, $names, $mappers),)? (null(), null(), null())][0];
                let (teams, threads) = [$(($teams, $threads),)? (-1, 0)][0];
                let arrays = ArgumentArrays { bases, begins, sizes, kinds, names, mappers };
                let asked = KernelArguments::version_1(count, arrays, TRIPS.take(), teams, threads);
                // SAFETY: these are the compiler's, and live until the call returns.
                unsafe { region::run(Location::new(location), device, host, &asked) }
            }
        )*}
    };
}

regions! {
    __tgt_target: (),
    __tgt_target_nowait: (),
    __tgt_target_teams: (teams, threads),
    __tgt_target_teams_nowait: (teams, threads),
    __tgt_target_mapper: [location, names, mappers] (),
    __tgt_target_nowait_mapper: [location, names, mappers] (),
    __tgt_target_teams_mapper: [location, names, mappers] (teams, threads),
    __tgt_target_teams_nowait_mapper: [location, names, mappers] (teams, threads),
}

export! {
    fn __tgt_target_kernel_nowait(location: *const Ident, device: i64, teams: i32, threads: i32, host: u64, given: *const KernelArguments) -> c_int {
        // SAFETY: the same parameters.
        unsafe { region::__tgt_target_kernel(location, device, teams, threads, host, given) }
    }

    fn __kmpc_push_target_tripcount(_device: i64, trips: u64) {
        TRIPS.set(trips);
    }

    fn __kmpc_push_target_tripcount_mapper(_location: *const Ident, _device: i64, trips: u64) {
        TRIPS.set(trips);
    }

    /// The runtime starts on first use; this only makes that now.
    fn __tgt_rtl_init() {
        outboard_engine::settings();
    }

    /// The runtime stays for whoever calls next, and gives back what it has cached.
    fn __tgt_rtl_deinit() {
        for target in super::loading::usable() {
            crate::boundary::or_report("__tgt_rtl_deinit", (), || Ok(target.executor().trim()?));
        }
    }

    fn __tgt_init_all_rtls() {
        for target in devices::all() {
            crate::boundary::or_report("__tgt_init_all_rtls", (), || Ok(target.executor().open()?));
        }
    }
}
