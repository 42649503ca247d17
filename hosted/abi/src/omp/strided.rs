//! Decodes the sections of a strided `target update`.

use super::arguments::{Argument, Arguments, Phase, Workspace};
use super::devices::Target;
use super::ffi::{Dimension, map};
use super::source;
use crate::boundary::{Result, array, pointer};
use outboard_core::Error;
use outboard_core::transfer::Strided;

/// Whether the colon at `at` is one of the two in `space::name`. Those in `[first::step]` look the
/// same if both are names; such a step is unknown anyway.
fn in_qualified_name(clause: &str, at: usize) -> bool {
    let pair = if clause[..at].ends_with(':') { at - 1 } else { at };
    let after = clause[pair..].strip_prefix("::");
    after.is_some_and(|after| after.starts_with(|next: char| next.is_alphabetic() || next == '_'))
}

/// The step of each section in a clause's text, outermost first, where it is absent or a literal.
fn steps_in(clause: &str) -> Vec<Option<u64>> {
    let (mut steps, mut depth, mut colons) = (Vec::new(), 0, Vec::new());
    let mut conditions = 0;
    for (at, character) in clause.char_indices() {
        match (character, depth) {
            ('[' | '(', _) => depth += 1,
            ('?', 1) => conditions += 1,
            (':', 1) if in_qualified_name(clause, at) => {}
            (':', 1) if conditions > 0 => conditions -= 1,
            (':', 1) => colons.push(at),
            (']' | ')', _) => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            match core::mem::take(&mut colons)[..] {
                [] => {}
                [_] => steps.push(Some(1)),
                [.., last] => steps.push(clause[last + 1..at].trim().parse().ok()),
            }
        }
    }
    steps
}

/// The byte offset of the first element, and the shape. `room` is the mapped bytes from the array's start.
///
/// The compiler gives a dimension's first index in elements, and its stride in bytes with the step
/// multiplied in. The size of one element is known for the innermost dimension. For an outer one it
/// follows from `steps`, if the clause's text gave those. Otherwise it is taken to be the largest
/// divisor of the stride that holds the inner section and keeps the whole in `room`.
fn decode(
    dimensions: &[Dimension],
    steps: &[Option<u64>],
    room: Option<u64>,
) -> outboard_core::Result<(u64, Strided)> {
    let overflow = Error::BadShape("its size overflows");
    let Some((element, dimensions)) = dimensions.split_last() else {
        return Ok((0, Strided::row(0)));
    };
    let mut shape = Strided::row(element.count.checked_mul(element.stride).ok_or(overflow)?);
    for dimension in dimensions.iter().rev() {
        shape.repeat(dimension.count, dimension.stride, dimension.stride)?;
    }
    let (mut start, mut inner_extent, mut inner_unit) = (0u64, element.stride, element.stride);
    for (depth, &Dimension { first, count, stride }) in
        dimensions.iter().rev().enumerate().filter(|_| !shape.is_empty())
    {
        let offset = |unit: u64| start.checked_add(first.checked_mul(unit)?);
        let fits = |unit| {
            offset(unit)
                .and_then(|start| start.checked_add(shape.extents().0))
                .is_some_and(|end| room.is_none_or(|room| end <= room))
        };
        let stated = steps.iter().rev().nth(depth).filter(|_| steps.len() == dimensions.len());
        let stated =
            stated.and_then(|&step| step.filter(|&step| stride.checked_rem(step) == Some(0)));
        let mut units = stated
            .map_or(1..=stride / (start + inner_extent).max(1), |step| step..=step)
            .filter(|step| stride % step == 0)
            .map(|step| stride / step)
            .filter(|unit| unit % inner_unit.max(1) == 0);
        let unit = if depth == 0 {
            element.stride
        } else {
            units.find(|&unit| first == 0 || stated.is_some() || fits(unit)).unwrap_or(stride)
        };
        start = offset(unit)
            .filter(|start| start.checked_add(shape.extents().0).is_some())
            .ok_or(overflow)?;
        inner_extent += (count - 1) * stride;
        // With no offset the step was not worked out, so all that is known is the element.
        inner_unit = if first == 0 { inner_unit } else { unit };
    }
    Ok((start, shape))
}

/// The argument's list of dimensions.
///
/// Its size is their number only if the section's length is a constant. Otherwise clang leaves the
/// section's bytes there, and the list must be read up to the element that ends it.
///
/// # Safety
///
/// The argument is a strided one, in a frame that lasts for `'a`.
unsafe fn dimensions<'a>(argument: &Argument) -> Result<&'a [Dimension]> {
    const MOST: usize = Strided::MAX_AXES + 1;
    const LARGEST_SCALAR: u64 = 16;
    // Clang 22 passes the data in place of a list if a pointer member's section is named beside
    // another member.
    const SENSELESS: &str = "the compiler's description of a strided section makes no sense: update it in a directive of its own";
    let list = pointer::<Dimension>(argument.begin);
    if list.is_null() || !list.is_aligned() {
        fail!("{SENSELESS}");
    }
    // SAFETY: the list is in the caller's stack frame, and only integers a little past it are read.
    let at = |index: usize| unsafe { list.add(index).read_volatile() };
    let is_single = |index| at(index).first == 0 && at(index).count == 1 && at(index).stride != 0;
    let nests = |index: usize| {
        let (outer, inner) = (at(index - 1), at(index));
        inner
            .stride
            .checked_mul(inner.count.saturating_sub(1))
            .is_some_and(|reach| (1..=outer.stride).contains(&inner.stride) && reach < outer.stride)
    };
    let ends = |len: usize| {
        (1..len).all(nests) && is_single(len - 1) && at(0).stride % at(len - 1).stride == 0
    };
    let stated =
        usize::try_from(argument.size).ok().filter(|len| (2..=MOST).contains(len) && ends(*len));
    // A row of which one element is named looks like the end, but has more behind it.
    let scanned = || {
        (2..=MOST).find(|&len| {
            ends(len) && (at(len - 1).stride <= LARGEST_SCALAR || !(len + 1..=MOST).any(ends))
        })
    };
    match stated.or_else(scanned) {
        // SAFETY: that many were just read.
        Some(len) => Ok(unsafe { array(list, len) }),
        None => fail!("{SENSELESS}"),
    }
}

/// The address of the first element of a section of a structure's member.
///
/// Its base is the structure's, and the compiler leaves out where the member lies. But the `parent`
/// argument reaches from the first element named in the lowest member to the end of the first one
/// named in the highest. That places the section if every other member is known not to be there.
fn first_in_member(
    argument: &Argument,
    arguments: Arguments,
    parent: usize,
    element: u64,
) -> Result<u64> {
    let others = || {
        arguments.iter().filter(|other| {
            other.parent() == Some(parent)
                && !(other.is(map::STRIDED) && other.begin == argument.begin)
        })
    };
    if let Some(hull) =
        arguments.iter().nth(parent).filter(|_| !others().any(|other| other.is(map::STRIDED)))
    {
        let end = |part: &Argument| part.begin.wrapping_add_signed(part.size);
        // The object of a pointer lies elsewhere, and the member is the pointer at its base.
        let reach = |other: Argument| match other.is(map::POINTER_AND_OBJECT) {
            true => (other.base, other.base.wrapping_add(8)),
            false => (other.begin, end(&other)),
        };
        if others().all(|other| reach(other).0 > hull.begin) {
            return Ok(hull.begin);
        }
        if others().all(|other| reach(other).1 < end(&hull)) {
            return Ok(end(&hull).wrapping_sub(element));
        }
    }
    fail!(
        "the compiler does not say where this strided member lies in its structure: update it in a directive of its own"
    )
}

/// # Safety
///
/// The argument is a strided one of `arguments`, as clang makes it.
pub(super) unsafe fn update(
    target: &Target,
    workspace: &mut Workspace,
    argument: &Argument,
    arguments: Arguments,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let dimensions = unsafe { dimensions(argument) }?;
    let mapping = target
        .executor()
        .mapping_from(argument.base)
        .filter(|mapping| mapping.host.holds(argument.base));
    // The text is slow to find, and matters only where an outer dimension has an offset.
    let is_ambiguous = dimensions.iter().rev().skip(2).any(|outer| outer.first != 0);
    let clause = is_ambiguous.then(|| source::variable(argument.name)).flatten();
    let steps = clause.as_deref().map(steps_in).unwrap_or_default();
    let room = mapping.map(|mapping| mapping.host.end() - argument.base);
    let (start, shape) = decode(dimensions, &steps, room)?;
    let host = match argument.parent().zip(dimensions.last()) {
        Some((parent, element)) if !shape.is_empty() && !argument.is(map::POINTER_AND_OBJECT) => {
            first_in_member(argument, arguments, parent, element.stride)?
        }
        _ => argument.base.checked_add(start).ok_or(Error::BadSize(start))?,
    };
    if let Some(mapper) = argument.mapper {
        let (size, kind) = (shape.row_len() as i64, argument.kind & !map::STRIDED);
        workspace.plan.clear();
        shape.rows(|offset, _| {
            let row = Argument { begin: host.wrapping_add(offset), size, kind, ..*argument };
            // SAFETY: a row is whole elements of the type that the mapper was made for.
            unsafe { workspace.expand(&row, mapper, Phase::Update) }.map(drop)
        })?;
        // SAFETY: the mapper names the program's own memory.
        let done = unsafe { target.executor().update(&mut workspace.plan) };
        return done.map_err(|error| workspace.explain(error));
    }
    let plan = &mut workspace.plan;
    // SAFETY: the section names the program's own memory.
    Ok(unsafe {
        target.executor().update_strided(plan, host, &shape, argument.flags(), argument.name)
    }?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(sections: &[(u64, u64, u64)], room: u64) -> u64 {
        let dimensions = sections
            .iter()
            .chain(&[(0, 1, 4)])
            .map(|&(first, count, stride)| Dimension { first, count, stride });
        decode(&dimensions.collect::<Vec<_>>(), &[], Some(room)).unwrap().0
    }

    #[test]
    fn steps_are_read_from_the_clause() {
        assert_eq!(steps_in("a[1:2:2][0:2]"), [Some(2), Some(1)]);
        assert_eq!(steps_in("s[k].a[b[0]:n ? 1 : 2][ns::i:(x ? y : z):k]"), [Some(1), None]);
        assert_eq!(steps_in("a[1::3][::2][:]"), [Some(3), Some(2), Some(1)]);
    }

    #[test]
    fn the_first_index_counts_elements_and_not_strides() {
        // int line[100]: [5:11:7]
        assert_eq!(start(&[(5, 11, 28)], 400), 20);
        // int plane[7][8]: [2:4][1:5], then [1:3:2][0:8], then [3:2:3][2:2:4]
        assert_eq!(start(&[(2, 4, 32), (1, 5, 4)], 224), 68);
        assert_eq!(start(&[(1, 3, 64), (0, 8, 4)], 192), 32);
        assert_eq!(start(&[(3, 2, 96), (2, 2, 16)], 224), 104);
    }
}
