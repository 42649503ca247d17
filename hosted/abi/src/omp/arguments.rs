//! Turns a construct's argument arrays into the items of a plan.

use super::ffi::{ArgumentArrays, Mapper, map};
use super::source;
use crate::boundary::{Failure, Result, pointer};
use core::cell::Cell;
use core::ffi::c_void;
use core::ops::{Deref, DerefMut};
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Pointer};
use outboard_core::{Error, Span};
use outboard_engine::{Device, Plan, settings};
use outboard_tools as tools;

/// One entry of the arrays, or one component that a mapper pushed.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    pub(super) base: u64,
    pub(super) begin: u64,
    pub(super) size: i64,
    pub(super) kind: u64,
    pub(super) name: usize,
    pub(super) mapper: Option<Mapper>,
}

impl Argument {
    #[inline]
    pub(super) fn is(&self, bits: u64) -> bool {
        self.kind & bits == bits
    }

    #[inline]
    pub(super) fn flags(&self) -> MapFlags {
        // The bits lie in two groups, and a table for each is quicker than a test for each bit.
        const LOW: [MapFlags; 32] = flags_by_bits(0);
        const HIGH: [MapFlags; 32] = flags_by_bits(map::IMPLICIT.trailing_zeros());
        const { assert!(LOW[31].union(HIGH[31]).is_all(), "a flag is in neither table") };
        LOW[self.kind as usize % 32] | HIGH[(self.kind / map::IMPLICIT) as usize % 32]
    }

    /// The argument that this is a member of.
    pub(super) fn parent(&self) -> Option<usize> {
        ((self.kind >> map::MEMBER_SHIFT) as usize).checked_sub(1)
    }

    /// Its size at `start`. There is nothing to map behind a null pointer.
    #[inline]
    fn span(&self, start: u64) -> Result<Span> {
        let len = u64::try_from(self.size).ok().map(|len| if start == 0 { 0 } else { len });
        len.and_then(|len| Span::new(start, len))
            .ok_or_else(|| impossible(self.name, start, self.size))
    }

    /// The pointer whose address is the base.
    fn pointer(&self) -> Result<Span> {
        Self { size: 8, ..*self }.span(self.base)
    }

    /// Adds to `components` what the mapper names for `size` bytes of it.
    ///
    /// # Safety
    ///
    /// The compiler made the mapper for this argument, whose construct is running.
    #[inline]
    pub(super) unsafe fn run_mapper(&self, mapper: Mapper, size: i64, components: &mut Vec<Self>) {
        let list = core::ptr::from_mut(components).cast();
        // SAFETY: the caller's promise. The mapper hands the list back to us.
        unsafe { mapper(list, self.base, self.begin, size, self.kind, self.name) }
    }

    pub(super) unsafe fn pointer_value(&self) -> u64 {
        // SAFETY: the caller knows the base to be null or the address of a live pointer.
        if self.base == 0 { 0 } else { unsafe { pointer::<u64>(self.base).read_unaligned() } }
    }
}

/// The flags for each value of the five bits of a kind from `shift` up.
const fn flags_by_bits(shift: u32) -> [MapFlags; 32] {
    const fn flag(kind: u64, bit: u64, flag: MapFlags) -> MapFlags {
        if kind & bit != 0 { flag } else { MapFlags::empty() }
    }
    let (mut table, mut bits) = ([MapFlags::empty(); 32], 0);
    while bits < table.len() {
        let kind = (bits as u64) << shift;
        table[bits] = flag(kind, map::TO, MapFlags::TO)
            .union(flag(kind, map::FROM, MapFlags::FROM))
            .union(flag(kind, map::ALWAYS, MapFlags::ALWAYS))
            .union(flag(kind, map::DELETE, MapFlags::DELETE))
            .union(flag(kind, map::IMPLICIT, MapFlags::IMPLICIT))
            .union(flag(kind, map::CLOSE, MapFlags::CLOSE))
            .union(flag(kind, map::PRESENT, MapFlags::PRESENT))
            .union(flag(kind, map::HOLD, MapFlags::HOLD));
        bits += 1;
    }
    table
}

#[cold]
fn impossible(name: usize, start: u64, size: i64) -> Failure {
    let name = source::variable(name).unwrap_or_else(|| format!("the range at {start:#x}"));
    Failure::new(format_args!("{name} has the impossible size {size}"))
}

/// A construct's arguments.
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    count: usize,
    arrays: ArgumentArrays,
}

impl Arguments {
    /// # Safety
    ///
    /// The arrays are as clang makes them, and valid while this is used.
    pub(super) unsafe fn new(count: i64, arrays: ArgumentArrays) -> Self {
        Self { count: count.max(0) as usize, arrays }
    }

    /// Whether the program was built with the text of its clauses.
    #[inline]
    pub(super) fn has_names(self) -> bool {
        !self.arrays.names.is_null()
    }

    /// An address in the file that holds the construct.
    pub(super) fn origin(self) -> u64 {
        self.arrays.kinds.addr() as u64
    }

    /// True only if every size was known to the compiler, which then puts them in the program's file.
    #[cold]
    pub(super) fn has_constant_sizes(self) -> bool {
        outboard_process::files::at(self.arrays.sizes.addr() as u64).is_some()
    }

    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = Argument> {
        (0..self.count).map(move |at| self.get(at))
    }

    #[inline(always)]
    fn get(&self, at: usize) -> Argument {
        assert!(at < self.count);
        let ArgumentArrays { bases, begins, sizes, kinds, names, mappers } = self.arrays;
        // SAFETY: the promise made to `new`.
        unsafe {
            Argument {
                base: *bases.add(at),
                begin: *begins.add(at),
                size: *sizes.add(at),
                kind: *kinds.add(at),
                name: if names.is_null() { 0 } else { *names.add(at) },
                mapper: if mappers.is_null() { None } else { *mappers.add(at) },
            }
        }
    }
}

/// What a construct does with its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Enter,
    Exit,
    Update,
}

/// A plan with the lists that decoding needs. Each thread reuses one, so that a warm construct
/// takes nothing from the host's heap.
#[derive(Default)]
pub(super) struct Workspace {
    pub(super) plan: Plan,
    /// The arguments whose device value is wanted, by index, each with the item that gives it.
    answers: Vec<(usize, Option<usize>)>,
    components: Vec<Argument>,
    pub(super) words: Vec<u64>,
    /// While it is spare, the next spare one. A chain of regions uses several at once.
    next: Option<Box<Workspace>>,
    /// How many items it and those behind it have held.
    items_kept: usize,
}

/// The workspace of a larger construct, such as a mapper's, is freed and not kept for the next.
const MOST_ITEMS_KEPT: usize = 1 << 16;

thread_local! {
    static SPARE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

/// One of this thread's workspaces, or a new one if those are in use or already destroyed.
pub(super) struct Borrowed(Option<Box<Workspace>>);

impl Borrowed {
    #[inline]
    pub(super) fn take() -> Self {
        let pop = |spare: &Cell<Option<Box<Workspace>>>| {
            let mut first = spare.take()?;
            spare.set(first.next.take());
            Some(first)
        };
        Self(Some(SPARE.try_with(pop).ok().flatten().unwrap_or_default()))
    }
}

impl Drop for Borrowed {
    #[inline]
    fn drop(&mut self) {
        // The next construct must not follow what this one did.
        self.plan.take_unwaited();
        let _ = SPARE.try_with(|spare| {
            let Some(mut own) = self.0.take() else { return };
            let others = spare.take();
            // Each counts for more than its items, which bounds the length of the list.
            own.items_kept =
                others.as_ref().map_or(0, |it| it.items_kept) + own.plan.items().len() + 256;
            if own.items_kept <= MOST_ITEMS_KEPT {
                own.next = others;
                spare.set(Some(own));
            } else {
                spare.set(others);
            }
        });
    }
}

impl Deref for Borrowed {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl DerefMut for Borrowed {
    fn deref_mut(&mut self) -> &mut Workspace {
        self.0.as_mut().expect("it is there until the drop")
    }
}

impl Workspace {
    /// Replaces the plan's items. Strided arguments are left to the caller.
    #[inline]
    pub(super) fn decode(&mut self, arguments: Arguments, phase: Phase) -> Result<()> {
        self.plan.clear();
        self.answers.clear();
        for index in 0..arguments.count {
            let argument = arguments.get(index);
            // SAFETY: the promise made to `Arguments::new`.
            let item = unsafe {
                match argument.mapper {
                    None if argument.kind & (map::STRIDED | map::LITERAL | map::PRIVATE) == 0 => {
                        self.mapped(&argument, phase)?
                    }
                    _ if argument.is(map::STRIDED) => None,
                    _ if argument.is(map::LITERAL) => {
                        self.capture(&argument, arguments, phase).map(|()| None)?
                    }
                    // Read again, so that the usual kinds can stay in registers.
                    _ if argument.is(map::PRIVATE) => self.private(&arguments.get(index), phase)?,
                    Some(mapper) => self.expand(&arguments.get(index), mapper, phase)?,
                    None => None,
                }
            };
            if argument.kind & (map::PARAMETER | map::RETURNED) != 0 {
                self.answers.push((index, item));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, item: Item, argument: &Argument) -> Result<usize> {
        Ok(self.plan.push(item.labelled(argument.name))?)
    }

    #[inline(always)]
    unsafe fn mapped(&mut self, argument: &Argument, phase: Phase) -> Result<Option<usize>> {
        let entering = phase == Phase::Enter;
        if !argument.is(map::ATTACH) && !argument.is(map::POINTER_AND_OBJECT) {
            let item = Item::data(argument.base, argument.span(argument.begin)?, argument.flags());
            return self.push(item, argument).map(Some);
        }
        // SAFETY: on entry the pointer is alive. Later it may not be, and its value is not needed.
        let value = if entering { unsafe { argument.pointer_value() } } else { argument.begin };
        if argument.is(map::ATTACH) {
            if entering {
                self.plan.attach(Pointer::new(
                    argument.span(argument.base)?,
                    value,
                    argument.begin,
                    argument.is(map::ALWAYS) || settings().always_attach,
                ))?;
            }
            return Ok(None);
        }
        let flags = argument.flags();
        // The older encoding maps the pointer too, unless its structure does, and always attaches it.
        if argument.parent().is_none() && phase != Phase::Update {
            self.push(
                Item::data(
                    argument.base,
                    argument.pointer()?,
                    flags & (MapFlags::HOLD | MapFlags::CLOSE),
                ),
                argument,
            )?;
        }
        let object =
            self.push(Item::data(value, argument.span(argument.begin)?, flags), argument)?;
        if entering {
            self.plan.attach(Pointer::new(argument.pointer()?, value, argument.begin, true))?;
        }
        Ok(Some(object))
    }

    unsafe fn private(&mut self, argument: &Argument, phase: Phase) -> Result<Option<usize>> {
        if phase != Phase::Enter {
            return Ok(None);
        }
        if !argument.is(map::ATTACH) {
            return self
                .push(
                    Item::private(
                        argument.base,
                        argument.span(argument.begin)?,
                        argument.is(map::TO),
                    ),
                    argument,
                )
                .map(Some);
        }
        // A private pointer or descriptor that starts out aimed at the device's copy of its target.
        let pointer = argument.span(argument.base)?;
        let copy = self.push(Item::private(argument.base, pointer, true), argument)?;
        // SAFETY: the caller's promise.
        let value = unsafe { argument.pointer_value() };
        self.plan.attach(Pointer::new(pointer, value, argument.begin, true).within(copy))?;
        Ok(Some(copy))
    }

    /// A literal is passed as it is, unless it says that a lambda has captured an address.
    #[inline]
    unsafe fn capture(
        &mut self,
        argument: &Argument,
        arguments: Arguments,
        phase: Phase,
    ) -> Result<()> {
        if !argument.is(map::POINTER_AND_OBJECT | map::IMPLICIT) || phase != Phase::Enter {
            return Ok(());
        }
        let lambda = self.answers.iter().rfind(|(index, _)| Some(*index) == argument.parent());
        let private = lambda
            .filter(|(index, _)| arguments.get(*index).is(map::PRIVATE))
            .and_then(|(_, item)| *item);
        // Read from the lambda itself: for `this`, clang gives the member's address in place of its value.
        // SAFETY: the caller's promise.
        let captured = unsafe { argument.pointer_value() };
        let pointer = Pointer::new(argument.pointer()?, captured, captured, true);
        Ok(self.plan.attach(private.map_or(pointer, |copy| pointer.within(copy)))?)
    }

    /// Adds the items that the mapper names for a contiguous argument.
    pub(super) unsafe fn expand(
        &mut self,
        argument: &Argument,
        mapper: Mapper,
        phase: Phase,
    ) -> Result<Option<usize>> {
        let whole = argument.span(argument.begin)?;
        let mut components = core::mem::take(&mut self.components);
        components.clear();
        // SAFETY: the compiler made the mapper for this argument.
        unsafe { argument.run_mapper(mapper, whole.len() as i64, &mut components) };
        // The compiler passes only the direction down, but the clause's modifiers hold for every part.
        let mut inherited =
            argument.kind & (map::ALWAYS | map::DELETE | map::HOLD | map::CLOSE | map::PRESENT);
        for component in &components {
            let kind = component.kind | if component.is(map::ATTACH) { 0 } else { inherited };
            let name = tools::part_label(argument.name, component.name);
            // SAFETY: as for the argument itself.
            unsafe { self.mapped(&Argument { kind, name, ..*component }, phase) }?;
            inherited &= !map::PRESENT;
        }
        self.components = components;
        if phase != Phase::Enter || !argument.is(map::PARAMETER) && !argument.is(map::RETURNED) {
            return Ok(None);
        }
        let base = match argument.is(map::POINTER_AND_OBJECT) {
            // SAFETY: on entry the pointer is alive.
            true => unsafe { argument.pointer_value() },
            false => argument.base,
        };
        let start = Argument { size: 0, ..*argument }.span(argument.begin)?;
        self.push(Item::data(base, start, argument.flags() & MapFlags::HOLD), argument).map(Some)
    }

    /// After entering: the index and device value of each argument of that kind.
    #[inline]
    fn answers<'a>(
        answers: &'a [(usize, Option<usize>)],
        plan: &'a Plan,
        arguments: Arguments,
        kind: u64,
    ) -> impl Iterator<Item = (usize, u64)> + 'a {
        answers.iter().filter_map(move |&(index, item)| {
            let argument = arguments.get(index);
            argument.is(kind).then(|| {
                (index, item.map_or(argument.base, |item| plan.items()[item].device_base()))
            })
        })
    }

    /// After entering: adds the kernel's arguments to `words`.
    #[inline]
    pub(super) fn list_parameters(&mut self, arguments: Arguments) {
        Self::answers(&self.answers, &self.plan, arguments, map::PARAMETER)
            .for_each(|(_, value)| self.words.push(value));
    }

    /// After entering: answers `use_device_ptr` and `use_device_addr`.
    pub(super) fn return_addresses(&self, device: &Device, arguments: Arguments) {
        for (index, mut value) in Self::answers(&self.answers, &self.plan, arguments, map::RETURNED)
        {
            let (argument, executor) = (arguments.get(index), device.executor());
            tools::hand_out(device, argument.begin);
            if argument.is(map::NULL_IF_UNMAPPED) && !executor.uses_host_memory() {
                let on_host = match argument.is(map::POINTER_AND_OBJECT) {
                    // SAFETY: on entry the pointer is alive.
                    true => unsafe { argument.pointer_value() },
                    false => argument.base,
                };
                if value == on_host && executor.translate(argument.begin).is_none() {
                    // The compiler adds the distance to the section again.
                    value = value.wrapping_sub(argument.begin);
                }
            }
            // SAFETY: the promise made to `Arguments::new`; the compiler reads the answer from there.
            unsafe { arguments.arrays.bases.add(index).write(value) };
        }
    }

    /// An error of the plan, with the variable that it is about.
    #[cold]
    pub(super) fn explain(&self, error: Error) -> Failure {
        let name = match error {
            Error::Extends { item, .. } | Error::NotPresent { item, .. } => {
                source::variable(self.plan.items()[item].label())
            }
            _ => None,
        };
        name.map_or_else(|| error.into(), |name| Failure::new(format_args!("{name}: {error}")))
    }
}

export! {
    fn __tgt_push_mapper_component(components: *mut c_void, base: u64, begin: u64, size: i64, kind: u64, name: usize) {
        // SAFETY: it is the list that `run_mapper` gave the mapper.
        unsafe { &mut *components.cast::<Vec<Argument>>() }.push(Argument { base, begin, size, kind, name, mapper: None });
    }

    /// Mappers add this to each component's 16-bit member index. We use the index only to tell a
    /// member from a whole, so it is kept from wrapping around to zero.
    fn __tgt_mapper_num_components(components: *mut c_void) -> i64 {
        // SAFETY: as above.
        unsafe { &*components.cast::<Vec<Argument>>() }.len().min(1) as i64
    }
}
