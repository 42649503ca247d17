//! Explains why the core refused a free, a copy or a map, using the allocation log.

use super::allocation_log::{AllocationLog, Block, Sort};
use super::findings::{Act, Finding};
use crate::counted;
use outboard_core::driver::MemoryKind;
use outboard_core::{Error, Span};

/// Explains a refused free. `None` if the allocation log has no block at the address.
pub(super) fn free(
    log: &AllocationLog,
    address: u64,
    kind: MemoryKind,
    act: &Act,
) -> Option<Finding> {
    let block = log.ever_around(address)?;
    let offset = address.wrapping_sub(block.body.start()).cast_signed();
    let (finding, verb) = if block.sort != Sort::Allocation {
        let title = format_args!("free of the device copy of {block}, which is the runtime's");
        (Finding::error("free of a mapping", title), "freed")
    } else if offset != 0 {
        let title = format_args!("free of an interior pointer, at byte {offset} of {block}");
        (Finding::error("interior free", title), "freed")
    } else if !block.is_live() {
        (Finding::error("double free", format_args!("double free of {block}")), "freed again")
    } else {
        let title = format_args!("free of {block} as {} memory", kind.name());
        (Finding::error("wrong kind", title), "freed")
    };
    Some(block.history(finding.act(verb, act)))
}

/// The free of a block of the device `owner` as if it were of `given`.
pub(super) fn misplaced_free(block: &Block, owner: &str, given: &str, act: &Act) -> Finding {
    let title = format_args!("free on the wrong device: {block} is on {owner}, not on {given}");
    block.history(Finding::error("wrong device", title).act("freed", act))
}

pub(super) fn foreign_free(address: u64, act: &Act) -> Finding {
    let title = format_args!("free of a foreign pointer: no device allocated {address:#x}");
    Finding::error("foreign free", title).act("freed", act)
}

/// A copy or fill of `range`, which is not inside a live block.
pub(super) fn access(log: &AllocationLog, range: Span, act: &Act) -> Finding {
    let Some(block) = log.near(range.start()) else {
        let title = format_args!("access to {range}, which are in no allocation");
        return Finding::error("stray access", title).act("accessed", act);
    };
    let offsets = block.offsets(range);
    let finding = match block.is_live() {
        true => {
            Finding::error("bounds", format_args!("access out of bounds: {offsets} of {block}"))
        }
        false => Finding::error("freed", format_args!("access after free: {offsets} of {block}")),
    };
    block.history(finding.act("accessed", act))
}

/// What is wrong with the host's side of a copy, if that is in a block of the allocation log. The
/// core checks only the device's side.
pub(super) fn host_side(log: &mut AllocationLog, range: Span, act: &Act) -> Option<Finding> {
    let block = log.around(range.start())?;
    let finding = if block.pool.kind() == MemoryKind::Device {
        let title = format_args!("a copy takes {block} on the device for host memory");
        block.history(Finding::error("wrong side", title).act("copied", act))
    } else if block.is_live() && block.body.covers(range) {
        return None;
    } else {
        access(log, range, act)
    };
    // The copy goes ahead and may damage the guards, which must not be reported a second time.
    let start = block.body.start();
    log.blocks.get_mut(&start)?.painted = false;
    Some(finding)
}

/// A clause for `range`, which is partly inside the host memory `mapped`.
pub(super) fn extension(
    (range, name): (Span, Option<&str>),
    (mapped, block): (Span, Option<&Block>),
    act: &Act,
) -> Finding {
    let existing = block.map_or_else(|| format!("the mapped {mapped}"), Block::to_string);
    let title = format_args!("{} extends {existing}", clause(range, name));
    let mut finding = Finding::error("extends", title);
    let before = mapped.start().saturating_sub(range.start());
    let after = range.end().saturating_sub(mapped.end());
    for (bytes, side) in [(before, "before the start"), (after, "past the end")] {
        if bytes != 0 {
            let bytes = counted(bytes, "byte");
            finding = finding.note(format_args!("it reaches {bytes} {side} of that mapping"));
        }
    }
    let finding = finding.act("named", act);
    block.into_iter().fold(finding, |finding, block| block.history(finding)).about(name)
}

/// A `present` clause for `range`, which is not mapped.
pub(super) fn absence(log: &AllocationLog, range: Span, name: Option<&str>, act: &Act) -> Finding {
    let title = format_args!("{} must be present, and is not mapped", clause(range, name));
    let finding = Finding::error("present", title).act("named", act);
    let earlier = log.last_mapping_of(range.start());
    earlier.into_iter().fold(finding, |finding, block| block.history(finding)).about(name)
}

/// Any other refusal, in the core's words.
pub(super) fn other(error: &Error, act: &Act) -> Finding {
    Finding::error("refused", error).act("asked for", act)
}

fn clause(range: Span, name: Option<&str>) -> String {
    let size = counted(range.len(), "byte");
    name.map_or_else(|| format!("a map of {range}"), |name| format!("{name} ({size})"))
}
