//! Turns a construct's argument arrays into the items of a plan.

use super::ffi::{ArgumentArrays, Mapper, map};
use super::source;
use crate::boundary::{Failure, Result, array, pointer};
use core::cell::Cell;
use core::ffi::c_void;
use core::ops::{Deref, DerefMut};
use outboard::internal::Plan;
use outboard_core::mapping::{Item, MapFlags};
use outboard_core::{Error, Span};

/// One entry of the arrays, or one component that a mapper pushed.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    pub(super) base: u64,
    pub(super) begin: u64,
    pub(super) size: i64,
    pub(super) kind: u64,
    pub(super) name: usize,
    mapper: Option<Mapper>,
}

impl Argument {
    #[inline]
    pub(super) fn is(&self, bits: u64) -> bool {
        self.kind & bits == bits
    }

    #[inline]
    pub(super) fn flags(&self) -> MapFlags {
        let pairs = [
            (map::TO, MapFlags::TO),
            (map::FROM, MapFlags::FROM),
            (map::ALWAYS, MapFlags::ALWAYS),
            (map::DELETE, MapFlags::DELETE),
            (map::PRESENT, MapFlags::PRESENT),
            (map::HOLD, MapFlags::HOLD),
            (map::IMPLICIT, MapFlags::IMPLICIT),
            (map::CLOSE, MapFlags::CLOSE),
        ];
        pairs.into_iter().filter(|&(bit, _)| self.is(bit)).map(|(_, flag)| flag).collect()
    }

    /// The argument that this is a member of.
    fn parent(&self) -> Option<usize> {
        ((self.kind >> map::MEMBER_SHIFT) as usize).checked_sub(1)
    }

    /// Its size at `start`. There is nothing to map behind a null pointer.
    #[inline]
    fn span(&self, start: u64) -> Result<Span> {
        let len = u64::try_from(self.size).ok().map(|len| if start == 0 { 0 } else { len });
        let name =
            || source::variable(self.name).unwrap_or_else(|| format!("the range at {start:#x}"));
        len.and_then(|len| Span::new(start, len)).ok_or_else(|| {
            Failure::new(format_args!("{} has the impossible size {}", name(), self.size))
        })
    }

    /// The pointer whose address is the base.
    fn pointer(&self) -> Result<Span> {
        Self { size: 8, ..*self }.span(self.base)
    }

    unsafe fn pointer_value(&self) -> u64 {
        // SAFETY: the caller knows the base to be null or the address of a live pointer.
        if self.base == 0 { 0 } else { unsafe { pointer::<u64>(self.base).read_unaligned() } }
    }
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

    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = Argument> {
        let ArgumentArrays { bases, begins, sizes, kinds, names, mappers } = self.arrays;
        // SAFETY: the promise made to `new`.
        (0..self.count).map(move |at| unsafe {
            Argument {
                base: *bases.add(at),
                begin: *begins.add(at),
                size: *sizes.add(at),
                kind: *kinds.add(at),
                name: array(names, self.count).get(at).copied().unwrap_or(0),
                mapper: array(mappers, self.count).get(at).copied().flatten(),
            }
        })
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
    /// For each argument, the item that gives its device address.
    item_of: Vec<Option<usize>>,
    components: Vec<Argument>,
    pub(super) words: Vec<u64>,
}

thread_local! {
    static SPARE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

/// This thread's workspace, or a new one if that is in use or already destroyed.
pub(super) struct Borrowed(Option<Box<Workspace>>);

impl Borrowed {
    #[inline]
    pub(super) fn take() -> Self {
        Self(Some(SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default()))
    }
}

impl Drop for Borrowed {
    #[inline]
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(self.0.take()));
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
        self.item_of.clear();
        for argument in arguments.iter() {
            // SAFETY: the promise made to `Arguments::new`.
            let item = unsafe {
                match argument.mapper {
                    _ if argument.is(map::STRIDED) => None,
                    _ if argument.is(map::LITERAL) => {
                        self.capture(&argument, arguments, phase).map(|()| None)?
                    }
                    _ if argument.is(map::PRIVATE) => self.private(&argument, phase)?,
                    Some(mapper) => self.expand(&argument, mapper, phase)?,
                    None => self.mapped(&argument, phase)?,
                }
            };
            self.item_of.push(item);
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, item: Item, argument: &Argument) -> Result<usize> {
        Ok(self.plan.push(item.labelled(argument.name))?)
    }

    #[inline]
    unsafe fn mapped(&mut self, argument: &Argument, phase: Phase) -> Result<Option<usize>> {
        let flags = argument.flags();
        let entering = phase == Phase::Enter;
        if !argument.is(map::ATTACH) && !argument.is(map::POINTER_AND_OBJECT) {
            return self
                .push(Item::data(argument.base, argument.span(argument.begin)?, flags), argument)
                .map(Some);
        }
        // SAFETY: on entry the pointer is alive. Later it may not be, and its value is not needed.
        let value = if entering { unsafe { argument.pointer_value() } } else { argument.begin };
        if argument.is(map::ATTACH) {
            if entering {
                self.push(
                    Item::attach(argument.span(argument.base)?, value, argument.begin, flags),
                    argument,
                )?;
            }
            return Ok(None);
        }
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
            self.push(
                Item::attach(argument.pointer()?, value, argument.begin, MapFlags::ALWAYS),
                argument,
            )?;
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
        self.push(Item::attach_private(pointer, value, argument.begin, copy as u32), argument)?;
        Ok(Some(copy))
    }

    /// A literal is passed as it is, unless it says that a lambda has captured an address.
    #[inline]
    fn capture(&mut self, argument: &Argument, arguments: Arguments, phase: Phase) -> Result<()> {
        if !argument.is(map::POINTER_AND_OBJECT | map::IMPLICIT) || phase != Phase::Enter {
            return Ok(());
        }
        let private_lambda = argument
            .parent()
            .filter(|&at| arguments.iter().nth(at).is_some_and(|lambda| lambda.is(map::PRIVATE)));
        let (pointer, captured) = (argument.pointer()?, argument.begin);
        let item = match private_lambda.and_then(|at| *self.item_of.get(at)?) {
            Some(copy) => Item::attach_private(pointer, captured, captured, copy as u32),
            None => Item::attach(pointer, captured, captured, MapFlags::ALWAYS),
        };
        self.push(item, argument).map(drop)
    }

    unsafe fn expand(
        &mut self,
        argument: &Argument,
        mapper: Mapper,
        phase: Phase,
    ) -> Result<Option<usize>> {
        let whole = argument.span(argument.begin)?;
        let mut components = core::mem::take(&mut self.components);
        components.clear();
        // SAFETY: the compiler made the mapper for this argument, and it hands the list back to us.
        unsafe {
            mapper(
                (&raw mut components).cast(),
                argument.base,
                argument.begin,
                whole.len() as i64,
                argument.kind,
                argument.name,
            )
        };
        // The compiler passes only the direction down, but the clause's modifiers hold for every part.
        let mut inherited =
            argument.kind & (map::ALWAYS | map::DELETE | map::HOLD | map::CLOSE | map::PRESENT);
        for component in &components {
            let kind = component.kind | if component.is(map::ATTACH) { 0 } else { inherited };
            // SAFETY: as for the argument itself.
            unsafe { self.mapped(&Argument { kind, ..*component }, phase) }?;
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

    #[inline]
    fn device_value(&self, index: usize, argument: &Argument) -> u64 {
        self.item_of[index].map_or(argument.base, |item| self.plan.items()[item].device_base())
    }

    /// After entering: adds the kernel's arguments to `words`.
    #[inline]
    pub(super) fn list_parameters(&mut self, arguments: Arguments) {
        for (index, argument) in
            arguments.iter().enumerate().filter(|(_, argument)| argument.is(map::PARAMETER))
        {
            self.words.push(self.device_value(index, &argument));
        }
    }

    /// After entering: answers `use_device_ptr` and `use_device_addr`.
    pub(super) fn return_addresses(&self, arguments: Arguments) {
        for (index, argument) in
            arguments.iter().enumerate().filter(|(_, argument)| argument.is(map::RETURNED))
        {
            // SAFETY: the promise made to `Arguments::new`; the compiler reads the answer from there.
            unsafe { arguments.arrays.bases.add(index).write(self.device_value(index, &argument)) };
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
        // SAFETY: it is the list that `expand` gave the mapper.
        unsafe { &mut *components.cast::<Vec<Argument>>() }.push(Argument { base, begin, size, kind, name, mapper: None });
    }

    /// Mappers add this to each component's 16-bit member index. We use the index only to tell a
    /// member from a whole, so it is kept from wrapping around to zero.
    fn __tgt_mapper_num_components(components: *mut c_void) -> i64 {
        // SAFETY: as above.
        unsafe { &*components.cast::<Vec<Argument>>() }.len().min(1) as i64
    }
}
