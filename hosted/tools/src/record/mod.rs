//! `outboard record`: saves a kernel launch with all that is needed to replay it without the
//! program.
//!
//! Recorded memory holds pointers, so a replay needs the same addresses. While the tool is on, the
//! heap therefore takes its blocks from a fixed range, which a replay can reserve too. Only the
//! image and its variables move, and [`Moves`] relocates pointers to those.
//!
//! `exclusive` stops all other work around a recorded kernel, and `capture` saves the memory before
//! and after it. `frames` and `format` define the files, which `writer` writes and `reader` checks.

mod capture;
mod exclusive;
mod foreign;
mod format;
mod frames;
mod layout;
mod memory;
mod moves;
mod pieces;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

// For the command's replay, and for the writer of LLVM's recordings.
pub use exclusive::{Recorder, take_turns};
pub use format::{INPUT, Label, Link, OUTPUT, PIECE, Region, Sort, Subject};
pub use frames::Refusal;
pub use layout::extent;
pub use memory::{Peephole, allocations, words};
pub use moves::Moves;
pub use pieces::Pieces;
pub use reader::Recording;

use super::names::{self, KernelName};
use crate::kernel_choice::{Launches, is_named};
use crate::tool::{Ending, Tool};
use crate::{delivery, size};
use capture::{Capture, Contents};
use layout::Layout;
use outboard_core::Span;
use outboard_core::driver::{Arguments, Launch};
use outboard_core::lifecycle::ProgramId;
use outboard_core::observe::Happening;
use outboard_engine::report::printable;
use outboard_engine::{Device, say, settings};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;

/// The prefix of the kernels that run an image's constructors and destructors.
const STRUCTORS: &[u8] = b"nvptx$device$";

/// Whether this process makes Outboard's recordings.
pub fn is_recording() -> bool {
    settings().record_to.is_some()
}

/// A loaded image.
struct Module {
    device: &'static Device,
    program: ProgramId,
    image: Vec<u8>,
    /// Why its kernels cannot be recorded, if so.
    layout: Result<Layout, String>,
    launches: Mutex<BTreeMap<CString, u64>>,
}

/// What a process that records delivers to the command.
#[derive(Default, serde::Deserialize, serde::Serialize)]
pub struct Tally {
    /// The recordings that were written.
    pub recorded: u64,
    /// Those that could not be.
    pub failed: u64,
    /// The most launches that a kernel of each name has had on one device.
    pub launches: Launches,
}

struct Record {
    folder: PathBuf,
    modules: Mutex<Vec<Arc<Module>>>,
    tally: Mutex<Tally>,
    running: Mutex<Option<Capture>>,
}

/// The tool, if the settings ask for it.
pub(super) fn start() -> Option<&'static dyn Tool> {
    let folder = settings().record_to.as_ref()?;
    // The program may change its current folder.
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
    let (modules, tally, running) = Default::default();
    Some(Box::leak(Box::new(Record { folder, modules, tally, running })))
}

fn labels(device: &Device) -> Vec<Label> {
    let (mut labels, mut next) = (Vec::new(), 0);
    while let Some(mapping) = { device.ledger().table.mapping_from(next) } {
        next = mapping.host.end();
        let named =
            names::variable(mapping.label).zip(Span::new(mapping.device, mapping.host.len()));
        labels.extend(named.map(|(variable, span)| Label { span, name: variable.name.clone() }));
    }
    labels
}

impl Record {
    fn fail(&self, name: &str, why: impl core::fmt::Display) {
        say(format_args!(
            "error: cannot record {} in {}: {why}",
            printable(name),
            self.folder.display()
        ));
        self.tally.lock().failed += 1;
        self.deliver(false);
    }

    /// Delivers the tally. That is done after each recording too, since the next kernel may end the
    /// process.
    fn deliver(&self, with_launches: bool) {
        let tally = self.tally.lock();
        let launches = if with_launches { tally.launches.clone() } else { BTreeMap::new() };
        delivery::deliver("record", &Tally { launches, ..*tally });
    }
}

struct Wanted {
    module: Arc<Module>,
    name: Arc<KernelName>,
    number: u64,
    labels: Vec<Label>,
}

impl Recorder for Record {
    type Wanted = Wanted;

    fn wants(&self, device: &'static Device, launch: &Launch<'_>) -> Option<Wanted> {
        let name = names::kernel(device, &launch.kernel)
            .filter(|name| !name.symbol.as_bytes().starts_with(STRUCTORS))?;
        let holds_it = |module: &&Arc<Module>| {
            core::ptr::eq(module.device, device) && module.program == name.program
        };
        let module = Arc::clone(self.modules.lock().iter().find(holds_it)?);
        let number = *module
            .launches
            .lock()
            .entry(name.symbol.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        self.tally
            .lock()
            .launches
            .entry(name.readable.clone())
            .and_modify(|most| *most = number.max(*most))
            .or_insert(number);
        let is_chosen =
            |wanted: &String| is_named(wanted, [&name.readable, &name.symbol.to_string_lossy()]);
        (number == settings().record_launch
            && settings().record_kernel.as_ref().is_none_or(is_chosen))
        // The labels are looked up now, because that takes the dynamic loader's lock. In `before`,
        // a thread that holds that lock could be waiting for us at the gate.
        .then(|| Wanted { labels: labels(device), module, name, number })
    }

    fn before(&self, device: &'static Device, launch: &Launch<'_>, wanted: Wanted) {
        let Wanted { module, name, number, labels } = wanted;
        let layout = match &module.layout {
            Ok(layout) => layout,
            Err(why) => return self.fail(&name.readable, why),
        };
        if matches!(launch.arguments, Arguments::Spread { .. }) {
            return self.fail(&name.readable, "it is given an argument of more than 8 bytes");
        }
        let subject = Subject {
            platform: device.facts().name.to_owned(),
            architecture: device.architecture().to_owned(),
            device: device.name().to_owned(),
            symbol: name.symbol.clone(),
            name: name.readable.clone(),
            number,
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes,
            stack_bytes: device.tuning().stack_bytes.unwrap_or(0),
            heap_bytes: device.tuning().heap_bytes.unwrap_or(0),
            extent: layout.extent,
            packed: matches!(launch.arguments, Arguments::Packed(_)),
            arguments: launch.arguments.bytes().to_vec(),
        };
        let allocations = memory::allocations(device, launch);
        let contents = Contents { subject, image: &module.image, layout, allocations, labels };
        // SAFETY: this thread has exclusive use of the devices until `after` drops the capture, and
        // the contents were listed during that use.
        match unsafe { Capture::begin(device, &self.folder, contents) } {
            Err(why) => self.fail(&name.readable, why),
            Ok(capture) => {
                let (name, folder) = (printable(&capture.name), capture.folder.display());
                say(format_args!(
                    "recorded {name} with {} of memory in {folder}",
                    size(capture.size())
                ));
                capture.notes.iter().for_each(|note| say(format_args!("warning: {name}: {note}")));
                self.tally.lock().recorded += 1;
                self.deliver(false);
                *self.running.lock() = Some(capture);
            }
        }
    }

    fn after(&self, succeeded: bool) {
        let Some(mut capture) = self.running.lock().take() else { return };
        if !succeeded {
            say(format_args!(
                "warning: {} failed, so its recording has no output",
                printable(&capture.name)
            ));
        } else if let Err(why) = capture.finish() {
            self.fail(&format!("the output of {}", capture.name), why);
        }
    }
}

impl Tool for Record {
    fn observe(&self, device: &'static Device, happening: &Happening<'_>) {
        match *happening {
            Happening::Opened => self.deliver(false),
            Happening::Loaded { program, image } => {
                let layout = match device.facts() {
                    facts if facts.can_replay => {
                        Layout::of(device, program, image).map_err(|error| error.to_string())
                    }
                    facts => Err(format!("the {} driver cannot replay a kernel", facts.name)),
                };
                let (image, launches) = (image.to_vec(), Mutex::default());
                self.modules.lock().push(Arc::new(Module {
                    device,
                    program,
                    image,
                    layout,
                    launches,
                }));
            }
            Happening::Unloaded { program } => self.modules.lock().retain(|module| {
                !core::ptr::eq(module.device, device) || module.program != program
            }),
            Happening::Closed => {
                self.modules.lock().retain(|module| !core::ptr::eq(module.device, device))
            }
            _ => exclusive::take_turns(self, device, happening),
        }
    }

    fn finish(&self, _: Ending) {
        self.deliver(true);
        // The command would say this, but the settings can be used without it.
        let (settings, tally) = (settings(), self.tally.lock());
        if settings.reports.is_none()
            && tally.recorded + tally.failed == 0
            && !tally.launches.is_empty()
        {
            let name = settings.record_kernel.as_deref().unwrap_or_default();
            say(format_args!(
                "warning: nothing was recorded: no launch fits OUTBOARD_RECORD_KERNEL={name:?} and OUTBOARD_RECORD_LAUNCH={}",
                settings.record_launch
            ));
        }
    }
}
