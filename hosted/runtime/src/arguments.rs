//! The arguments of a launch: which Rust types can be one, and how they are laid out for a driver.

use crate::block::{Block, Piece};
use crate::buffer::{Buffer, Memory};
use crate::error::{Error, ErrorKind, Result};
use crate::sharing::ReadOnly;
use crate::view::{View, ViewMut};
use bytemuck::Pod;
use core::any::TypeId;
use core::fmt;
use core::ops::Range;
use outboard_core::driver;

/// The most arguments of a launch.
const MAX_ARGUMENTS: usize = 16;

/// Whether an argument or a parameter is a value, a slice to read or a slice to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Value,
    Read,
    Write,
}

/// The type of an argument, or of a Rust kernel's parameter. A launch compares the two.
#[derive(Clone, Copy)]
pub struct ArgumentType {
    pub(crate) access: Access,
    pub(crate) element: TypeId,
    name: fn() -> &'static str,
    pub(crate) align: usize,
    pub(crate) size: usize,
}

impl ArgumentType {
    #[inline]
    pub(crate) fn of<T: 'static>(access: Access) -> Self {
        let (element, name) = (TypeId::of::<T>(), core::any::type_name::<T>);
        Self { access, element, name, align: align_of::<T>(), size: size_of::<T>() }
    }
}

impl fmt::Display for ArgumentType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.access, (self.name)()) {
            (Access::Value, name) => f.write_str(name),
            (Access::Read, name) => write!(f, "&[{name}]"),
            (Access::Write, name) => write!(f, "&mut [{name}]"),
        }
    }
}

/// One argument, with its Rust type erased.
pub struct Passed<'a> {
    pub(crate) ty: ArgumentType,
    pub(crate) payload: Payload<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Value(&'a [u8]),
    /// It has no block in a graph, whose memory is given to each replay.
    Elements {
        block: Option<&'a Block>,
        address: u64,
        len: usize,
    },
}

impl<'a> Passed<'a> {
    #[inline]
    fn elements<T: Pod>(view: View<'a, T>, access: Access) -> Self {
        let payload = Payload::Elements {
            block: Some(view.block),
            address: view.piece().address,
            len: view.len(),
        };
        Self { ty: ArgumentType::of::<T>(access), payload }
    }

    /// The bytes that the kernel gets, and their alignment.
    #[inline]
    pub(crate) fn bytes(&self) -> (&[u8], usize) {
        match &self.payload {
            Payload::Value(bytes) => (bytes, self.ty.align),
            Payload::Elements { address, .. } => (bytemuck::bytes_of(address), align_of::<u64>()),
        }
    }

    /// The argument as a 64-bit register, if it is an integer or an address. A narrow integer is
    /// sign- or zero-extended, because compiled C functions rely on that.
    fn register(&self) -> Option<u64> {
        let bytes = match self.payload {
            Payload::Value(bytes) => bytes,
            Payload::Elements { address, .. } => return Some(address),
        };
        macro_rules! integers {
        ($($integer:ty)*) => {$(
            if self.ty.element == TypeId::of::<$integer>() {
                return Some(bytemuck::pod_read_unaligned::<$integer>(bytes) as u64);
            }
        )*};
    }
        integers!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
        None
    }
}

/// Gives `launch` the arguments as words if each fits in one, and otherwise as a C structure. They
/// go to the driver's `places` if it tells them, since a parameter such as a `float4` is more aligned
/// than the Rust array that stands for it.
#[inline]
pub(crate) fn laid_out<R>(
    passed: &[Passed<'_>],
    places: &[Range<u32>],
    launch: impl FnOnce(driver::Arguments<'_>) -> R,
) -> R {
    let mut words = [0u64; MAX_ARGUMENTS];
    let are_words = words.iter_mut().zip(passed).all(|(word, one)| {
        let bytes = one.bytes().0;
        let room = bytemuck::bytes_of_mut(word).get_mut(..bytes.len());
        room.map(|room| room.copy_from_slice(bytes)).is_some()
    });
    if are_words {
        return launch(driver::Arguments::Words(&words[..passed.len()]));
    }
    let mut packed = Vec::new();
    for (index, (bytes, align)) in passed.iter().map(Passed::bytes).enumerate() {
        let told = places.get(index).map(|place| place.start as usize);
        packed.resize(told.unwrap_or(packed.len().next_multiple_of(align)), 0);
        packed.extend_from_slice(bytes);
    }
    launch(driver::Arguments::Packed(&packed))
}

/// The arguments for the C function `name` of a CPU image.
///
/// The CPU driver passes only integer registers. So a float is refused, since the C ABI puts it in
/// a floating-point register. A structure is refused too, since it may hold floats and we cannot
/// see its members.
pub(crate) fn in_registers(name: &str, passed: &[Passed<'_>]) -> Result<Vec<u64>> {
    let word = |(number, one): (usize, &Passed<'_>)| {
        one.register().ok_or_else(|| {
            let message = format!(
                "argument {number} of {name} is {}, and a kernel in a CPU image takes only memory and \
                 integers of up to 8 bytes",
                one.ty
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    };
    (1..).zip(passed).map(word).collect()
}

pub trait One {
    fn pass(&self) -> Passed<'_>;
}

pub trait All {
    fn pass_all<R>(&self, launch: impl FnOnce(&[Passed<'_>]) -> R) -> R;
}

/// One argument of a launch: any [`Pod`] value, or memory, which the kernel gets as a pointer. Pass
/// `&buffer` or a [`View`] for memory that it reads, and `&mut buffer` or a [`ViewMut`] if it writes.
pub trait Argument: One {}

pub trait Lend {
    /// Tells `each` of every run of memory, and how it is borrowed.
    fn lend<'a>(&'a self, each: &mut Borrower<'_, 'a>);
}

pub struct Borrower<'b, 'a>(pub(crate) &'b mut dyn FnMut(Piece<'a>, Access));

/// The memory that a [replay](crate::Queue::replay) borrows: `&buffer` or a [`View`] to read, `&mut
/// buffer` or a [`ViewMut`] to write, or a tuple or `Vec` of these, to any depth.
pub trait Buffers: Lend {}

impl<L: Lend> Buffers for L {}

impl<L: Lend> Lend for Vec<L> {
    fn lend<'a>(&'a self, each: &mut Borrower<'_, 'a>) {
        self.iter().for_each(|member| member.lend(each));
    }
}

/// A tuple of up to 16 [`Argument`]s. One alone needs its comma: `(&mut buffer,)`.
pub trait Arguments: All {}

impl<T: Pod> Argument for T {}

impl<T: Pod> One for T {
    #[inline]
    fn pass(&self) -> Passed<'_> {
        Passed {
            ty: ArgumentType::of::<T>(Access::Value),
            payload: Payload::Value(bytemuck::bytes_of(self)),
        }
    }
}

macro_rules! memory {
    ($([$($generics:tt)*] $memory:ty, $access:ident, $it:ident => $view:expr;)*) => {$(
        impl<T: Pod, $($generics)*> Argument for $memory {}

        impl<T: Pod, $($generics)*> One for $memory {
            #[inline]
            fn pass(&self) -> Passed<'_> {
                let $it = self;
                Passed::elements($view, Access::$access)
            }
        }

        impl<T: Pod, $($generics)*> Lend for $memory {
            fn lend<'a>(&'a self, each: &mut Borrower<'_, 'a>) {
                let $it = self;
                (each.0)(View::piece($view), Access::$access);
            }
        }
    )*};
}

memory! {
    [M: Memory] &Buffer<T, M>, Read, it => View::from(*it);
    [M: Memory] &mut Buffer<T, M>, Write, it => View::from(&**it);
    [M: Memory] &ReadOnly<T, M>, Read, it => View::from(*it);
    [] View<'_, T>, Read, it => *it;
    [] ViewMut<'_, T>, Write, it => it.0;
    [] &ViewMut<'_, T>, Read, it => it.0;
    [] &mut ViewMut<'_, T>, Write, it => it.0;
}

/// Calls a macro for each length of tuple, with two type names and an index for each member.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each []
            A0 M0 0 A1 M1 1 A2 M2 2 A3 M3 3 A4 M4 4 A5 M5 5 A6 M6 6 A7 M7 7 A8 M8 8 A9 M9 9
            A10 M10 10 A11 M11 11 A12 M12 12 A13 M13 13 A14 M14 14 A15 M15 15);
    };
    ($each:ident [$($done:tt)*]) => {
        $each!($($done)*);
    };
    ($each:ident [$($done:tt)*] $a:ident $m:ident $index:tt $($rest:tt)*) => {
        $each!($($done)*);
        for_tuples!($each [$($done)* $a $m $index] $($rest)*);
    };
}

pub(crate) use for_tuples;

macro_rules! arguments {
    ($($a:ident $_m:ident $index:tt)*) => {
        impl<$($a: Argument),*> Arguments for ($($a,)*) {}

        impl<$($a: Argument),*> All for ($($a,)*) {
            #[inline]
            fn pass_all<R>(&self, launch: impl FnOnce(&[Passed<'_>]) -> R) -> R {
                launch(&[$(self.$index.pass()),*])
            }
        }

        impl<$($a: Lend),*> Lend for ($($a,)*) {
            fn lend<'a>(&'a self, _each: &mut Borrower<'_, 'a>) {
                $(self.$index.lend(_each);)*
            }
        }
    };
}

for_tuples!(arguments);
