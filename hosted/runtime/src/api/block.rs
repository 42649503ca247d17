//! Memory that belongs to one line, whatever its elements are.

use super::line::{Kept, Line, Remains, Turn, UNKNOWN};
use super::{Error, ErrorKind, Result, check_process};
use crate::place::Place;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use outboard_core::driver::MemoryKind;
use parking_lot::Mutex;
use std::sync::Arc;

/// What becomes of the memory when its block is dropped.
pub(super) enum Tenure {
    /// It goes back to the heap.
    Allocated,
    /// It is a program's variable, and this loan of it ends.
    Lent(Kept),
    /// Nothing: it is someone else's, or there is none.
    Borrowed,
}

pub(super) struct Block {
    pub(super) line: Arc<Line>,
    pub(super) address: u64,
    pub(super) bytes: u64,
    kind: MemoryKind,
    tenure: Tenure,
    /// The last turn of the line that used it. Written only in a turn, or by its owner.
    last_turn: AtomicU64,
    /// Its address was given out, so work that we do not see may use it.
    exposed: AtomicBool,
    /// It is owed zeros, which are written at its first use unless that overwrites all of it.
    blank: AtomicBool,
    zeroing: Mutex<()>,
}

/// A run of bytes in a block, or in the program's own memory.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub(super) block: Option<&'a Block>,
    pub(super) address: u64,
    pub(super) bytes: u64,
    /// How many elements the slice or view has, which the bytes do not tell if they have no size.
    pub(super) len: usize,
}

impl Piece<'_> {
    pub(super) fn of_host<T>(slice: *const [T]) -> Self {
        let (address, bytes) = (slice.expose_provenance(), slice.len() * size_of::<T>());
        Self { block: None, address: address as u64, bytes: bytes as u64, len: slice.len() }
    }

    /// Pinned memory is a place on the host, so that any device can copy it.
    pub(super) fn place(&self) -> Place {
        let on_device = self.block.filter(|block| block.kind != MemoryKind::Host);
        Place { device: on_device.map(|block| block.line.device.0), address: self.address }
    }
}

impl Block {
    #[inline]
    pub(super) fn new(
        line: &Arc<Line>,
        (address, bytes): (u64, u64),
        kind: MemoryKind,
        tenure: Tenure,
        last_turn: u64,
    ) -> Self {
        Self {
            line: Arc::clone(line),
            address,
            bytes,
            kind,
            blank: AtomicBool::new(matches!(tenure, Tenure::Allocated)),
            tenure,
            last_turn: AtomicU64::new(last_turn),
            exposed: AtomicBool::new(false),
            zeroing: Mutex::new(()),
        }
    }

    #[inline]
    pub(super) fn is_on(&self, line: &Line) -> bool {
        core::ptr::eq(&*self.line, line)
    }

    /// Refuses use by a line that it does not belong to.
    #[inline]
    pub(super) fn check_on(&self, line: &Line) -> Result<()> {
        if self.is_on(line) { Ok(()) } else { Err(self.misplaced(line)) }
    }

    #[cold]
    pub(super) fn misplaced(&self, line: &Line) -> Error {
        let (own, other) = (self.line.device, line.device);
        match own == other {
            true => Error::new(
                ErrorKind::WrongQueue,
                "the buffer belongs to another queue; move it to this one with `Queue::acquire`",
            ),
            false => Error::new(
                ErrorKind::WrongDevice,
                format_args!("the buffer is on {own:?}, and the queue on {other:?}"),
            ),
        }
    }

    /// Notes that a turn of its line is about to use it, and queues the zeros that it is owed.
    #[inline]
    pub(super) fn enter(&self, turn: &mut Turn<'_>) -> Result<()> {
        self.last_turn.store(turn.number(), Relaxed);
        if self.blank.load(Acquire) { self.zero(Some(turn)) } else { Ok(()) }
    }

    /// Lets `write` queue work that writes `bytes` of it and reads none. The caller has it to itself.
    #[inline]
    pub(super) fn overwrite(
        &self,
        turn: &mut Turn<'_>,
        bytes: u64,
        write: impl FnOnce(&mut Turn<'_>) -> Result<()>,
    ) -> Result<()> {
        match bytes == self.bytes {
            true => self.last_turn.store(turn.number(), Relaxed),
            false => self.enter(turn)?,
        }
        write(turn).map(|()| self.blank.store(false, Release))
    }

    /// In the turn if there is one, and otherwise by the host, which must be able to reach it.
    #[cold]
    fn zero(&self, turn: Option<&mut Turn<'_>>) -> Result<()> {
        let _alone = self.zeroing.lock();
        if !self.blank.load(Acquire) {
            return Ok(());
        }
        // SAFETY: nobody has read it yet, and other readers are behind the lock. Work from an
        // overwrite that failed is earlier in the queue, and the host has waited for that.
        unsafe {
            match turn {
                Some(turn) => {
                    self.line.executor().queue_fill(
                        turn.lease(),
                        self.address,
                        &[0],
                        self.bytes,
                    )?;
                }
                None => core::ptr::with_exposed_provenance_mut::<u8>(self.address as usize)
                    .write_bytes(0, self.bytes as usize),
            }
        }
        self.blank.store(false, Release);
        Ok(())
    }

    #[inline]
    fn last_turn(&self) -> u64 {
        if self.exposed.load(Relaxed) { UNKNOWN } else { self.last_turn.load(Relaxed) }
    }

    fn is_idle(&self) -> bool {
        self.line.progress.has_passed(self.last_turn())
    }

    /// Returns once the host may use it: it holds what was written, and no queued work changes it.
    pub(super) fn bring_to_host(&self) -> Result<()> {
        check_process()?;
        if self.blank.load(Acquire) {
            self.await_idle()?;
            self.zero(None)?;
        }
        // Asked again, since another reader may just have queued the zeros.
        self.await_idle()
    }

    fn await_idle(&self) -> Result<()> {
        if self.is_idle() { self.line.check() } else { self.line.settle() }
    }

    pub(super) fn expose(&self) -> Result<()> {
        let mut turn = self.line.turn()?;
        self.enter(&mut turn)?;
        self.exposed.store(true, Relaxed);
        turn.start()
    }

    /// Gives it to another line of its device, behind the work of the present one.
    pub(super) fn move_to(&mut self, line: &Arc<Line>) -> Result<()> {
        if self.line.device != line.device {
            return Err(self.misplaced(line));
        }
        if self.is_on(line) {
            return Ok(());
        }
        check_process()?;
        *self.last_turn.get_mut() = match self.is_idle() {
            true => self.line.check().map(|()| 0)?,
            false => line.go_after(&self.line).and_then(|()| line.turn())?.number(),
        };
        self.line = Arc::clone(line);
        Ok(())
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        let (address, kind) = (self.address, self.kind);
        let remains = match core::mem::replace(&mut self.tenure, Tenure::Borrowed) {
            Tenure::Allocated => Remains::Allocation { address, kind },
            Tenure::Lent(loan) => Remains::Kept(loan),
            Tenure::Borrowed => return,
        };
        self.line.bury(remains, self.last_turn());
    }
}
