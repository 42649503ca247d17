//! One step of a captured sequence, and the two ways in which it can run.

use crate::arguments::{ArgumentType, Passed, Payload};
use crate::error::Result;
use crate::kernel::Kernel;
use crate::shape::Shape;
use crate::stream::{Stream, Submission};
use outboard_core::driver::{self, Command, Direction};

/// An argument that no longer borrows anything.
pub(crate) enum Argument {
    Value(Box<[u8]>),
    Elements { address: u64, len: usize },
}

pub(crate) enum Step {
    Copy {
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    },
    /// The pattern is one that drivers take.
    Fill {
        address: u64,
        pattern: Box<[u8]>,
        len: u64,
    },
    Launch {
        kernel: Kernel,
        shape: Shape,
        arguments: Vec<(ArgumentType, Argument)>,
    },
}

/// A copy of a launch's arguments as its driver takes them.
pub(crate) enum LaidOut {
    Words(Vec<u64>),
    Packed(Vec<u8>),
}

impl LaidOut {
    fn of(arguments: driver::Arguments<'_>) -> Self {
        match arguments {
            driver::Arguments::Words(words) => Self::Words(words.into()),
            packed => Self::Packed(packed.bytes().into()),
        }
    }

    fn borrow(&self) -> driver::Arguments<'_> {
        match self {
            Self::Words(words) => driver::Arguments::Words(words),
            Self::Packed(bytes) => driver::Arguments::Packed(bytes),
        }
    }
}

fn passed(arguments: &[(ArgumentType, Argument)]) -> Vec<Passed<'_>> {
    let passed = arguments.iter().map(|(ty, argument)| {
        let payload = match *argument {
            Argument::Value(ref bytes) => Payload::Value(bytes),
            Argument::Elements { address, len } => Payload::Elements { block: None, address, len },
        };
        Passed { ty: *ty, payload }
    });
    passed.collect()
}

impl Step {
    pub(crate) fn launch(kernel: &Kernel, shape: Shape, passed: &[Passed<'_>]) -> Self {
        let own = |one: &Passed<'_>| match one.payload {
            Payload::Value(bytes) => (one.ty, Argument::Value(bytes.into())),
            Payload::Elements { address, len, .. } => (one.ty, Argument::Elements { address, len }),
        };
        Self::Launch { kernel: kernel.clone(), shape, arguments: passed.iter().map(own).collect() }
    }

    /// The steps of a fill. A pattern that drivers do not take is written once, in pieces that they do,
    /// and then doubled by copies.
    pub(crate) fn fill(address: u64, pattern: &[u8], len: u64) -> Vec<Self> {
        let divides = |unit: &usize| (address as usize | pattern.len()).is_multiple_of(*unit);
        let unit = [4, 2].into_iter().find(divides).unwrap_or(1);
        if pattern.chunks(unit).all(|piece| piece == &pattern[..unit]) {
            return vec![Self::Fill { address, pattern: pattern[..unit].into(), len }];
        }
        let pieces = (address..).step_by(unit).zip(pattern.chunks(unit));
        let mut steps: Vec<_> = pieces
            .map(|(address, piece)| Self::Fill { address, pattern: piece.into(), len: unit as u64 })
            .collect();
        let mut done = pattern.len() as u64;
        while done < len {
            let (to, len) = (address + done, done.min(len - done));
            steps.push(Self::Copy { direction: Direction::OnDevice, to, from: address, len });
            done += len;
        }
        steps
    }

    /// The step as a part of a driver's graph, which a Rust function cannot be. A launch's arguments
    /// are put in `room`.
    pub(crate) fn command<'a>(&'a self, room: &'a mut Option<LaidOut>) -> Option<Command<'a>> {
        Some(match *self {
            Self::Copy { direction, to, from, len } => Command::Copy { direction, to, from, len },
            Self::Fill { address, ref pattern, len } => Command::Fill { address, pattern, len },
            Self::Launch { ref kernel, shape, ref arguments } => {
                let (handle, _) = kernel.loaded()?;
                let laid_out = kernel.with_arguments(&passed(arguments), LaidOut::of).ok()?;
                Command::Launch(shape.launch(handle, room.insert(laid_out).borrow()))
            }
        })
    }

    /// Queues the step by itself.
    ///
    /// # Safety
    ///
    /// The memory that it names is kept for the submission, and borrowed as the step uses it.
    pub(crate) unsafe fn submit(
        &self,
        stream: &Stream,
        submission: &mut Submission<'_>,
    ) -> Result<()> {
        let (executor, lease) = (stream.executor(), &mut submission.lease);
        // SAFETY: the caller's promise. Whoever captured a launch vouched for it.
        stream.progress().heed(unsafe {
            match *self {
                Self::Copy { direction, to, from, len } => {
                    executor.queue_copy(lease, direction, to, from, len)
                }
                Self::Fill { address, ref pattern, len } => {
                    executor.queue_fill(lease, address, pattern, len)
                }
                Self::Launch { ref kernel, shape, ref arguments } => {
                    return kernel.submit(stream, submission, shape, &passed(arguments));
                }
            }
        })
    }
}
