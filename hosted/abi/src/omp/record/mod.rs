//! Records kernels in LLVM's own files, for `llvm-omp-kernel-replay`. Outboard's recordings are another
//! thing, whose means of capture and placement this uses.

mod writer;

use super::kernel::Kernel;
use super::target::Target;
use crate::boundary::{Failure, Result, or_report};
use outboard_core::heap::Allocation;
use outboard_engine::settings;
use outboard_tools::{AtomicFile, record};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::Write;

/// What a move of recorded memory keeps of each address.
pub(super) const ALIGNMENT: u64 = 256;

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Record,
    /// `borrowed` is the heap's memory that stands in if the recorded addresses could not be had.
    Replay {
        recorded_at: u64,
        room: u64,
        borrowed: Option<Allocation>,
    },
}

/// By device number, with whether the memory is saved after each kernel.
pub(super) static MODES: Mutex<BTreeMap<usize, (Mode, bool)>> = Mutex::new(BTreeMap::new());

pub(super) fn start_recording(target: &'static Target, save_output: bool) -> Result<()> {
    if record::is_recording() {
        fail!("LLVM's recordings cannot be made under `outboard record`");
    }
    MODES.lock().insert(target.number, (Mode::Record, save_output));
    writer::observe(target);
    Ok(())
}

pub(super) fn start_if_wanted(target: &'static Target) {
    if settings().record && settings().recorded_device.is_none_or(|it| it == target.number) {
        or_report("LIBOMPTARGET_RECORD", (), || start_recording(target, settings().save_output));
    }
}

pub(super) fn save(kernel: &Kernel, ending: &str, bytes: &[u8]) -> Result<()> {
    let folder = settings().recorded_files.clone().unwrap_or_default();
    let path = folder.join(format!("{}.{ending}", kernel.name.to_string_lossy()));
    let saved = std::fs::create_dir_all(folder).and_then(|()| {
        let mut file = AtomicFile::create(&path)?;
        file.write_all(bytes)?;
        file.commit()
    });
    saved.map_err(|error| Failure::new(format_args!("cannot write {}: {error}", path.display())))
}
