//! Finds host pointers that a kernel follows.
//!
//! Each word that a kernel is given, and that looks like a host address, is replaced by the address
//! of a trap of its own. A word that only looked like a pointer springs no trap.

use super::suspects::{aligned, memory};
use super::{Given, MOST_FINDINGS, launch};
use crate::Site;
use crate::check::allocation_log::Block;
use crate::check::state::{Locked, all_checked};
use crate::record::words;
use core::ffi::CStr;
use core::time::Duration;
use outboard_core::Span;
use outboard_core::driver::Arguments;
use outboard_core::internal::prelude::*;
use outboard_process::files;
use outboard_process::memory_map::MemoryMap;
use outboard_process::sandbox::trials::Trials;

/// Addresses that Linux, AddressSanitizer and the devices' fixed ranges leave unused.
const FIRST_TRAP: u64 = 0x3000_0000_0000;
/// A pointer is aimed at the middle of its trap, so any usual index stays inside.
const TRAP: u64 = 1 << 32;
const MOST_TRAPS: usize = 4096;
const MOST_IN_BLOCK: usize = 256;

/// What kernels get memory from. On the CPU device that memory is the host's.
const ALLOCATORS: [&CStr; 7] =
    [c"malloc", c"calloc", c"aligned_alloc", c"posix_memalign", c"_Znwm", c"_Znam", c"omp_alloc"];

#[derive(Clone, Copy)]
pub(super) enum Place {
    Argument(usize),
    Memory(u64),
}

/// A host pointer that a kernel has followed.
#[derive(Clone, Copy)]
pub(super) struct Followed {
    pub(super) place: Place,
    pub(super) value: u64,
    /// The instruction, and whether that is in the kernel's image and not in a library.
    pub(super) code: usize,
    pub(super) is_kernels: bool,
}

/// The words that look like host addresses, each with the memory that it lies in.
fn candidates(
    locked: &Locked<'_>,
    given: &Given<'_>,
    reach: &[&Block],
    map: &MemoryMap,
) -> Vec<(Place, u64, u64)> {
    let (kernel, log, devices) = (given.launch.kernel.handle, &locked.state.log, all_checked());
    let image = files::at(kernel).map_or(0..0, |it| it.addresses);
    let is_hosts = |word: u64| {
        !image.contains(&word)
            && !locked.device.executor().is_on_host(word)
            && log.holder(word).is_none()
            && !devices.iter().any(|it| it.device.ledger().heap.manages(word))
    };
    let allocates = |file: &files::Mapped<'_>| {
        file.holds(kernel).then(|| ALLOCATORS.iter().any(|name| file.names_symbol(name)))
    };
    let allocates = files::find_mapped(allocates).unwrap_or(true);
    let is_data = |word| map.at(word).is_some_and(|it| it.is_writable) && is_hosts(word);

    let mut found = Vec::new();
    for (index, word) in given.launch.arguments.words().enumerate() {
        let is_unmatched = given.run.unmatched.iter().any(|it| it.0 == word);
        // The argument for `a[100:5]` is the address of `a[0]`, which can lie anywhere.
        let may_be_pointer = given.run.has_plain_arguments && !allocates;
        if is_unmatched && map.at(word).is_some() && is_hosts(word)
            || may_be_pointer && is_data(word)
        {
            found.push((Place::Argument(index), word, index as u64));
        }
    }
    let live = reach.iter().filter(|it| it.is_live()).map(|it| (it.body, it.host));
    let holders = live.chain(given.privates.iter().map(|&(span, _)| (span, None)));
    let addresses = map.0.first().map_or(0, |it| it.addresses.start)..1 << 57;
    for (body, host) in holders.filter(|_| !allocates) {
        // An attached pointer is the device's, wherever the start of its section makes it point.
        let is_attached = |address: u64| {
            let pointer = host.and_then(|host| Span::new(host.start() + address - body.start(), 8));
            pointer.is_some_and(|it| locked.device.ledger().table.attachment_in(it).is_some())
        };
        let (span, mut before) = (aligned(body, 8), 0);
        // SAFETY: this runs in the copy, and only reads.
        let words = (span.start()..).step_by(8).zip(words(unsafe { memory(span) }));
        let words = words.filter(|&(_, word)| {
            addresses.contains(&word) && core::mem::replace(&mut before, word) != word
        });
        let pointers = words.filter(|&(address, word)| is_data(word) && !is_attached(address));
        found.extend(
            pointers
                .take(MOST_IN_BLOCK)
                .map(|(address, word)| (Place::Memory(address), word, body.start())),
        );
    }
    found.truncate(MOST_TRAPS);
    found
}

pub(super) fn find(
    trials: &Trials,
    locked: &Locked<'_>,
    given: &Given<'_>,
    reach: &[&Block],
    limit: Duration,
) -> Vec<Followed> {
    let (map, traps) = (&trials.map, FIRST_TRAP..FIRST_TRAP + MOST_TRAPS as u64 * TRAP);
    let mut found = Vec::new();
    let is_allowed =
        locked.device.executor().uses_host_memory() || locked.state.dry_runs.may_use_host;
    if is_allowed || map.first_in(traps.clone()).is_some() {
        return found;
    }
    let mut candidates = candidates(locked, given, reach, map);
    for _ in 0..MOST_FINDINGS {
        let trial = || {
            let mut arguments = Vec::from_iter(given.launch.arguments.words());
            for (index, &(place, value, _)) in (0..).zip(&candidates) {
                let aimed = FIRST_TRAP + index * TRAP + TRAP / 2 + value % 4096;
                match place {
                    Place::Argument(index) => arguments[index] = aimed,
                    // SAFETY: this is a trial, and the word is an aligned one of the device's.
                    Place::Memory(address) => unsafe {
                        core::ptr::with_exposed_provenance_mut::<u64>(address as usize)
                            .write(aimed);
                    },
                }
            }
            launch(locked.device, &given.launch.with_arguments(Arguments::Words(&arguments)));
        };
        let sprung = (!candidates.is_empty()).then(|| trials.trap(limit, traps.clone(), trial));
        let Some((address, code)) = sprung.flatten() else { break };
        let Some(&(place, value, holder)) =
            candidates.get(((address - FIRST_TRAP) / TRAP) as usize)
        else {
            break;
        };
        // The other elements of an array of structures have the same mistake.
        candidates.retain(|it| it.2 != holder);
        // libomp's handles, such as locks and allocators, are host pointers by design.
        if Site::of_code(code).is_some() {
            let is_kernels = files::at(code as u64) == files::at(given.launch.kernel.handle);
            found.push(Followed { place, value, code, is_kernels });
        }
    }
    found
}
