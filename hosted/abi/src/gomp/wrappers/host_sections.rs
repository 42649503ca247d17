//! Shows the checker the host memory that a construct is about to map.
//!
//! The plugin's copies are not enough for that. libgomp gathers small uploads in a buffer of its own,
//! and tells of no host address for memory that it only allocates.

use crate::boundary::{array, pointer};
use crate::gomp::{devices, libgomp};
use core::ffi::c_int;
use outboard_core::Span;
use outboard_core::mapping::MapFlags;
use outboard_process::{exports, files};
use outboard_tools::check::{Section, check_section};

/// The device of a construct whose `if` clause is false.
const HOST_FALLBACK: c_int = -2;
/// Among the flags of `GOMP_target_enter_exit_data`.
const EXIT_DATA: u64 = 2;

// The low byte of an item's kind says how it is mapped.
const TO: u8 = 0x01;
const FROM: u8 = 0x02;
const ALWAYS: u8 = 0x10;
const FORCE: u8 = 0x80;

/// Where a function's arguments name host memory.
#[derive(Clone, Copy)]
pub(super) enum Clauses {
    None,
    /// The device comes first. At this index are a count and the lists of addresses, sizes and kinds.
    OpenMp(usize),
    /// As `OpenMp(1)`, with flags behind the lists.
    OpenMpEnterOrExit,
    /// As `OpenMp`, but the flags come first.
    OpenAcc(usize),
    /// The arguments are an address and a size.
    Routine(MapFlags),
}

/// Whether libgomp has a GPU of ours. Its first construct comes here before it has loaded its plugins.
fn has_gpu(function: u64) -> bool {
    if libgomp::registered().is_none() {
        let count = files::find_mapped(|file| {
            file.holds(function).then(|| exports::function(file, c"omp_get_num_devices"))?
        });
        // SAFETY: that is the routine's type. It starts libgomp as the construct is about to.
        count.map(|it| unsafe {
            core::mem::transmute::<*mut (), extern "C" fn() -> c_int>(pointer(it))()
        });
    }
    libgomp::registered().is_some_and(|it| it.addresses.contains(&function))
        && !devices::slots().is_empty()
}

fn check_one(start: u64, len: u64, flags: MapFlags) {
    let Some(host) = Span::new(start, len) else { return };
    let is_present = libgomp::get().routines.is_present;
    check_section(&Section { base: start, host, flags, label: 0 }, || {
        devices::open_gpus().any(|gpu| is_present(start, gpu.ordinal) != 0)
    });
}

/// # Safety
///
/// These are the first arguments of a call of libgomp's `function`, which `clauses` describes.
#[cold]
pub(super) unsafe fn check(arguments: [u64; 6], clauses: Clauses, function: u64) {
    let first = arguments[0] as c_int;
    let at = match clauses {
        Clauses::OpenMp(at) if first != HOST_FALLBACK => at,
        Clauses::OpenMpEnterOrExit if first != HOST_FALLBACK && arguments[5] & EXIT_DATA == 0 => 1,
        Clauses::OpenAcc(at) if first == super::regions::NO_FLAGS => at,
        Clauses::Routine(flags) if has_gpu(function) => {
            return check_one(arguments[0], arguments[1], flags);
        }
        _ => return,
    };
    let count = arguments[at] as usize;
    if count == 0 || !has_gpu(function) {
        return;
    }
    // SAFETY: the compiler gives an address, a size and a kind for each item.
    let (addresses, sizes, kinds) = unsafe {
        let [addresses, sizes] = [1, 2].map(|list| array(pointer(arguments[at + list]), count));
        (addresses, sizes, array(pointer::<u16>(arguments[at + 3]), count))
    };
    for ((&start, &len), &kind) in addresses.iter().zip(sizes).zip(kinds) {
        let kind = kind as u8;
        // The other kinds are pointers, structures, and what the compiler has added by itself.
        if [0, ALWAYS, FORCE].contains(&(kind & !(TO | FROM))) {
            let mut flags = MapFlags::empty();
            flags.set(MapFlags::TO, kind & TO != 0);
            flags.set(MapFlags::FROM, kind & FROM != 0);
            check_one(start, len, flags);
        }
    }
}
