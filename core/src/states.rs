//! The state machines for opening and closing a device, and for loading its programs.

use crate::driver::{DriverError, Module};
use crate::lists::{Arena, FewArena, Full, Id, Storage};

/// Where a device is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// As for `Error`: an explicit discriminant takes less code to test.
#[repr(u32)]
pub enum DeviceState {
    /// Not opened yet, or shut down. The next use opens it.
    Closed,
    /// One thread is opening it; others wait.
    Opening,
    /// In use.
    Ready,
    /// It can do no more work. Memory can still be freed, and it can be shut down.
    Lost(DriverError),
    /// One thread is shutting it down; others wait.
    Closing,
}

/// Something that happens to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceStep {
    /// A thread starts to open it.
    Open,
    /// Opening succeeded.
    Opened,
    /// A thread starts to shut it down.
    Close,
    /// Shutting down ended, or opening failed.
    Closed,
    /// The driver reported it lost.
    Lose(DriverError),
}

impl DeviceState {
    /// Takes the step if it is legal, and returns whether it was.
    // Every caller passes a constant step, so inlining reduces the match to one comparison.
    #[inline(always)]
    pub(crate) fn step(&mut self, step: DeviceStep) -> bool {
        *self = match (*self, step) {
            (Self::Closed, DeviceStep::Open) => Self::Opening,
            (Self::Opening, DeviceStep::Opened) => Self::Ready,
            (Self::Ready, DeviceStep::Lose(cause)) => Self::Lost(cause),
            (Self::Ready | Self::Lost(_), DeviceStep::Close) => Self::Closing,
            (Self::Opening | Self::Closing, DeviceStep::Closed) => Self::Closed,
            _ => return false,
        };
        true
    }
}

/// Names a program of one device. No two programs ever have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramId {
    serial: u64,
    record: Id,
}

impl ProgramId {
    /// The program id of a kernel that belongs to no program.
    pub(crate) const NONE: Self = Self { serial: 0, record: Id::NONE };

    /// The program's number on its device, counting from 1.
    pub const fn serial(self) -> u64 {
        self.serial
    }
}

#[derive(Clone, Copy)]
enum ProgramState {
    Loading,
    Loaded(Module),
}

/// The programs of one device: absent, then loading, then loaded, then absent again.
pub struct Programs<S: Storage> {
    records: FewArena<(u64, ProgramState), S>,
    last_serial: u64,
}

impl<S: Storage> Default for Programs<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Programs<S> {
    /// No programs.
    pub const fn new() -> Self {
        Self { records: Arena::new(), last_serial: 0 }
    }

    fn state(&self, id: ProgramId) -> Option<ProgramState> {
        self.records.get(id.record).filter(|record| record.0 == id.serial).map(|record| record.1)
    }

    /// Starts loading a program, which stays invisible until [`Programs::loaded`].
    pub fn begin(&mut self) -> Result<ProgramId, Full> {
        let record = self.records.insert((self.last_serial + 1, ProgramState::Loading))?;
        self.last_serial += 1;
        Ok(ProgramId { serial: self.last_serial, record })
    }

    /// Makes a loading program visible, and returns whether it was loading.
    pub fn loaded(&mut self, id: ProgramId, module: Module) -> bool {
        let loading = matches!(self.state(id), Some(ProgramState::Loading));
        if let Some(record) = self.records.get_mut(id.record).filter(|_| loading) {
            record.1 = ProgramState::Loaded(module);
        }
        loading
    }

    /// The loaded program of this number.
    pub(crate) fn find(&self, serial: u64) -> Option<ProgramId> {
        let (record, _) = self.records.iter().find(|(_, record)| record.0 == serial)?;
        Some(ProgramId { serial, record }).filter(|&id| self.module(id).is_some())
    }

    /// The module of a loaded program.
    pub fn module(&self, id: ProgramId) -> Option<Module> {
        match self.state(id)? {
            ProgramState::Loaded(module) => Some(module),
            ProgramState::Loading => None,
        }
    }

    /// Forgets a program in either state, and returns its module if it had one.
    pub fn remove(&mut self, id: ProgramId) -> Option<Module> {
        let module = self.module(id);
        self.state(id).and_then(|_| self.records.remove(id.record));
        module
    }

    /// For teardown: removes one loaded program and returns its module. After `None`, no program is
    /// left, loaded or loading.
    pub(crate) fn take_any(&mut self) -> Option<Module> {
        loop {
            let (record, _) = self.records.iter().next()?;
            if let (_, ProgramState::Loaded(module)) = self.records.remove(record)? {
                return Some(module);
            }
        }
    }
}
