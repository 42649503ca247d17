//! Shows the checker the host memory that a construct is about to map.

use super::arguments::{Argument, Arguments};
use super::ffi::map;
use super::target::Target;
use outboard_core::Span;
use outboard_tools as tools;
use outboard_tools::check::{Section, check_section};

/// Call it before the arguments are decoded, because a mapper reads every element that it is given.
#[inline]
pub(super) fn check(target: &Target, arguments: Arguments) {
    if target.device.observer().is_some() {
        check_each(target, arguments);
    }
}

#[cold]
fn check_each(target: &Target, arguments: Arguments) {
    // With unified memory the kernel uses the host's own bytes, and a section's length means nothing.
    if !tools::check::is_checking() || target.executor().uses_host_memory() {
        return;
    }
    for (index, argument) in arguments.iter().enumerate() {
        // The entry for a structure reaches from its first member that is named to its last. It is
        // never copied, and the members have entries of their own.
        let only_holds_members = argument.kind & (map::TO | map::FROM) == 0
            && arguments.iter().skip(index).any(|it| it.parent() == Some(index));
        if only_holds_members || !check_one(target, &argument) {
            continue;
        }
        if let Some(mapper) = argument.mapper {
            let mut components = Vec::new();
            // SAFETY: it is this argument's mapper, and the construct is running.
            unsafe { argument.run_mapper(mapper, argument.size, &mut components) };
            for part in components {
                let name = tools::part_label(argument.name, part.name);
                check_one(target, &Argument { name, ..part });
            }
        }
    }
}

/// Returns whether the argument is a section. One that the compiler added is not: it may be cut down
/// to what is mapped already. If it is copied, the checker sees that.
fn check_one(target: &Target, argument: &Argument) -> bool {
    const NO_SECTION: u64 =
        map::LITERAL | map::PRIVATE | map::ATTACH | map::STRIDED | map::IMPLICIT;
    let host = u64::try_from(argument.size).ok().and_then(|len| Span::new(argument.begin, len));
    let Some(host) = host.filter(|it| it.start() != 0 && argument.kind & NO_SECTION == 0) else {
        return false;
    };
    let base = match argument.is(map::POINTER_AND_OBJECT) {
        // SAFETY: on entry the pointer is alive.
        true => unsafe { argument.pointer_value() },
        false => argument.base,
    };
    let section = Section { base, host, flags: argument.flags(), label: argument.name };
    check_section(&section, || target.executor().translate(host.start()).is_some());
    true
}
