//! The strided sections of a `target update`.
//!
//! Clang describes a section only in part: see [`descriptor`]. The rest comes from the [`clause`]'s
//! text if the program has it, and otherwise from what is mapped ([`choice`]). A section that is
//! still in doubt is refused, with another way to write it.

mod choice;
mod clause;
mod descriptor;

use super::arguments::{Argument, Arguments, Phase, Workspace};
use super::ffi::{Dimension, Mapper, map};
use super::target::Target;
use super::{library, source};
use crate::boundary::{Result, pointer};
use choice::{Array, Mapped};
use clause::Clause;
use descriptor::Descriptor;
use outboard_core::Error;
use outboard_core::mapping::Origin;
use outboard_core::transfer::Strided;
use outboard_tools as tools;

/// A mapper's items are copied once there are this many, so that they take bounded memory.
const MAPPER_BATCH: usize = 4096;

const ALONE: &str = "update it in a directive of its own";
const BY_RECTANGLE: &str = "copy it with omp_target_memcpy_rect";

/// # Safety
///
/// The argument is one of a construct that is running.
unsafe fn clause_of(argument: &Argument) -> Option<Clause<'_>> {
    // SAFETY: the caller's promise.
    Clause::read(unsafe { source::expression(argument.name) }?)
}

/// Refuses a section whose text has a step, though clang has passed it on as contiguous. Clang 22
/// does that if the step is not a constant, and clang 19 to any step in the outermost dimension
/// above whole rows.
///
/// # Safety
///
/// The argument is one of a running `target update`, and is not marked as strided.
#[inline]
pub(super) unsafe fn refuse_dropped_step(target: &Target, argument: &Argument) -> Result<()> {
    // SAFETY: the caller's promise.
    let Some(clause) = (unsafe { clause_of(argument) }) else { return Ok(()) };
    let has_step = clause.sections().iter().any(|it| it.step != Some(1) && !it.is_single);
    if has_step && argument.size > 0 && target.executor().translate(argument.begin).is_some() {
        fail!(
            "the compiler has dropped the step of {}: build with clang 23, or write the step as a constant and build with clang 22, or {BY_RECTANGLE}",
            clause.text
        );
    }
    Ok(())
}

/// The argument's list of dimensions, completed from the clause's text.
///
/// # Safety
///
/// The argument is a strided one of a construct that is running.
unsafe fn descriptor_of(
    argument: &Argument,
    arguments: Arguments,
    clause: Option<&Clause<'_>>,
) -> Result<Descriptor> {
    let (list, size) = (pointer::<Dimension>(argument.begin), argument.size as u64);
    let entry = |index: usize| match list.is_null() || !list.is_aligned() {
        true => Dimension { first: 0, count: 0, stride: 0 },
        // SAFETY: the list is in the caller's stack frame, and only integers a little past it are read.
        false => unsafe { list.add(index).read_volatile() },
    };
    // Where the release does not show, the list's last entry does, unless the elements are single bytes.
    let by_form = || {
        let is_new = Descriptor::in_bytes(size, entry).is_some();
        let is_old = Descriptor::candidates(size, entry).next().is_some();
        (!is_new || !is_old).then_some(is_new)
    };
    let known = library::fact_at(arguments.origin(), |it| it.has_strided_byte_offsets);
    let Some(in_bytes) = known.or_else(by_form) else {
        fail!(
            "the compiler of a strided section is not known, and its releases describe one differently: link the program with the compiler's own libomptarget"
        );
    };
    let lists = || {
        let exact = in_bytes.then(|| Descriptor::in_bytes(size, entry)).flatten();
        exact
            .into_iter()
            .chain((!in_bytes).then(|| Descriptor::candidates(size, entry)).into_iter().flatten())
    };
    let sections = clause.map_or(&[][..], Clause::sections);
    if !sections.is_empty()
        && let Some(list) = lists().find(|list| list.dimensions().len() == sections.len())
    {
        let Some(list) = list.with_text(sections) else {
            fail!(
                "the compiler miscounts a section that has a step and no length: write its length"
            );
        };
        return Ok(list);
    }
    let mut lists = lists();
    let Some(shortest) = lists.next() else {
        // Clang passes the data in place of the list if the directive also names certain members.
        // It gives a size of 0 to rows whose length is not a constant.
        fail!(
            "the compiler's description of a strided section makes no sense: {ALONE}, with a length for every dimension"
        );
    };
    // Either more dimensions follow, or what lies behind the list happens to look like them. That
    // is often the list of another section.
    let longer: Vec<_> = lists.filter(|list| !list.is_empty()).collect();
    if shortest.is_empty() || longer.is_empty() {
        return Ok(shortest);
    }
    if let Some(&stated) = longer.iter().chain([&shortest]).find(|list| list.has_length(size)) {
        let is_longest = longer.last().is_some_and(|list| list.has_length(size));
        if is_longest && stated.element == shortest.element || arguments.has_constant_sizes() {
            return Ok(stated);
        }
    }
    if longer.iter().any(|list| list.has_offset() || list.shape() != shortest.shape()) {
        fail!(
            "the compiler does not say how many dimensions a strided section has when its last length is small and not a constant: write that length as a constant, or build with -gline-tables-only"
        );
    }
    Ok(shortest)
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
    descriptor: &Descriptor,
    clause: Option<&Clause<'_>>,
) -> Result<u64> {
    let others = || {
        arguments.iter().filter(|other| {
            other.parent() == Some(parent)
                && !(other.is(map::STRIDED) && other.begin == argument.begin)
        })
    };
    let end = |part: &Argument| part.begin.wrapping_add_signed(part.size);
    // The object of a pointer lies elsewhere, and the member is the pointer at its base.
    let reach = |other: Argument| match other.is(map::POINTER_AND_OBJECT) {
        true => (other.base, other.base.wrapping_add(8)),
        false => (other.begin, end(&other)),
    };
    let placed = arguments.iter().nth(parent).and_then(|hull| {
        if others().next().is_none() && hull.size as u64 == descriptor.element {
            return Some(hull.begin);
        }
        // In a method of a derived class the parent is all of `*this`, whatever is named of it.
        let is_at_base = hull.begin == argument.base;
        let is_of_this = clause.is_some_and(|clause| clause.variable.starts_with("this->"));
        if others().any(|other| other.is(map::STRIDED)) || is_at_base && is_of_this {
            return None;
        }
        let is_lowest = others().all(|other| reach(other).0 > hull.begin);
        let is_highest = others().all(|other| reach(other).1 < end(&hull));
        match (is_lowest, is_highest) {
            (true, false) if !(is_at_base && descriptor.has_offset()) => Some(hull.begin),
            (false, true) => Some(end(&hull).wrapping_sub(descriptor.element)),
            _ => None,
        }
    });
    let Some(first) = placed else {
        fail!(
            "the compiler does not say where this strided member lies in its structure: {ALONE}, or through a pointer to the member"
        );
    };
    Ok(first)
}

/// Refuses `a[2][1:3:2]` if `a` is an array of arrays, since clang then describes `a[0][1:3:2]`.
/// The same text is right for an array of pointers, whose rows are not in the mapping of `a` itself.
fn refuse_dropped_subscripts(target: &Target, base: u64, clause: &Clause<'_>) -> Result<()> {
    let mapping = target.executor().mapping_from(base);
    let mapping = mapping.filter(|it| it.host.holds(base) || it.base == base);
    let is_whole_array =
        mapping.is_some_and(|mapping| match mapping.origin {
            Origin::Global => library::all().iter().flat_map(|it| &it.entries).any(|entry| {
                entry.host == base && entry.name.as_bytes() == clause.variable.as_bytes()
            }),
            _ => source::variable(mapping.label).as_deref().and_then(Clause::read).is_some_and(
                |it| it.variable == clause.variable && it.subscripts < clause.subscripts,
            ),
        });
    if is_whole_array {
        fail!(
            "the compiler has dropped the subscripts in front of the sections of {}: write each `[i]` as `[i:1]`",
            clause.text
        );
    }
    Ok(())
}

/// The address of the first element of a section of the array at `base`.
fn first_in_array(target: &Target, base: u64, descriptor: &Descriptor, extent: u64) -> Result<u64> {
    const SAY_THE_STEP: &str = "build with -gline-tables-only and write each step as a number, or start the section at index 0 of a pointer to its first row";
    let start = if descriptor.start.is_some() {
        descriptor.start
    } else if descriptor.lacks_steps() {
        let array = Array::new(base, extent, |address| {
            let mapping = target.executor().mapping_from(address)?;
            Some(Mapped { host: mapping.host, base: mapping.base })
        });
        let Some(chosen) = array.choose(descriptor) else {
            fail!(
                "the compiler does not say how long the rows of a strided section are, and the mapping does not settle it: {SAY_THE_STEP}"
            );
        };
        tools::check::report_two_readings(chosen.start, SAY_THE_STEP, || {
            array.rival(descriptor, chosen).map(|rival| rival.start)
        });
        Some(chosen.start)
    } else {
        descriptor.find(|_| true).map(|reading| reading.start)
    };
    let start = start.ok_or(Error::BadShape("it leaves its array"))?;
    Ok(base.checked_add(start).ok_or(Error::BadSize(start))?)
}

/// Applies the mapper to each row of the section that starts at `host`.
///
/// # Safety
///
/// The argument is a strided one with that mapper, and the section is the one that it names.
unsafe fn update_by_mapper(
    target: &Target,
    workspace: &mut Workspace,
    (argument, mapper): (&Argument, Mapper),
    host: u64,
    shape: &Strided,
) -> Result<()> {
    let flush = |workspace: &mut Workspace| {
        // SAFETY: the mapper names the program's own memory.
        let done = unsafe { target.executor().update(&mut workspace.plan) };
        done.map_err(|error| workspace.explain(error)).map(|()| workspace.plan.clear())
    };
    let (size, kind) = (shape.row_len() as i64, argument.kind & !map::STRIDED);
    workspace.plan.clear();
    shape.rows(|offset, _| {
        let row = Argument { begin: host.wrapping_add(offset), size, kind, ..*argument };
        // SAFETY: a row is whole elements of the type that the mapper was made for.
        unsafe { workspace.expand(&row, mapper, Phase::Update) }?;
        if workspace.plan.items().len() < MAPPER_BATCH { Ok(()) } else { flush(workspace) }
    })?;
    flush(workspace)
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
    let clause = unsafe { clause_of(argument) };
    // SAFETY: the caller's promise.
    let descriptor = unsafe { descriptor_of(argument, arguments, clause.as_ref()) }?;
    let shape = descriptor.shape()?;
    if shape.is_empty() {
        return Ok(());
    }
    let host = match argument.parent().filter(|_| !argument.is(map::POINTER_AND_OBJECT)) {
        Some(parent) => first_in_member(argument, arguments, parent, &descriptor, clause.as_ref())?,
        None => {
            if let Some(clause) = clause.as_ref().filter(|clause| clause.skips_rows) {
                refuse_dropped_subscripts(target, argument.base, clause)?;
            }
            first_in_array(target, argument.base, &descriptor, shape.extents().0)?
        }
    };
    // SAFETY: the section names the program's own memory.
    unsafe {
        if let Some(mapper) = argument.mapper {
            return update_by_mapper(target, workspace, (argument, mapper), host, &shape);
        }
        let plan = &mut workspace.plan;
        Ok(target.executor().update_strided(plan, host, &shape, argument.flags(), argument.name)?)
    }
}
