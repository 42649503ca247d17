//! The devices and the objects of this front end, which last from its first call to the end of the
//! process.

use super::types::{from_c, ob_device};
use crate::loader_lock;
use crate::objects::error::{Code, Result};
use crate::objects::event::Event;
use crate::objects::handles::{Handle, HandleKind, Table};
use crate::objects::live_queues::LiveQueues;
use crate::objects::memory::{self, Located};
use crate::objects::program::{Program, Symbol};
use crate::objects::queue::Queue;
use core::sync::atomic::{AtomicBool, Ordering};
use outboard_core::Span;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::{Device, backends, contexts, discovery, in_callback, say};
use outboard_process::{calls, exit, state};
use parking_lot::Mutex;
use std::ffi::CString;
use std::sync::{Once, OnceLock};

pub(super) struct Runtime {
    /// The GPUs come first.
    pub(super) devices: Vec<Listed>,
    pub(super) contexts: Table<Context>,
    pub(super) streams: Table<Queue>,
    pub(super) events: Table<Event>,
    pub(super) programs: Table<Program>,
    pub(super) kernels: Table<Symbol>,
    /// The program never gets these handles. The table lets a copy be checked against a variable.
    pub(super) variables: Table<Symbol>,
    pub(super) live_streams: LiveQueues,
}

pub(super) struct Listed {
    pub(super) handle: Handle,
    pub(super) device: &'static Device,
    /// Its name, UID, driver and architecture.
    pub(super) texts: [CString; 4],
    has_opened: AtomicBool,
}

pub(super) struct Context {
    pub(super) members: contexts::Context,
    /// One entry for each `ob_pin` that has not been undone.
    pub(super) pins: Mutex<Vec<Span>>,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

impl Runtime {
    /// The first call loads the drivers, and opens no device.
    #[inline]
    pub(super) fn get() -> &'static Self {
        calls::get_or_race(&RUNTIME, Self::new)
    }

    #[cold]
    fn new() -> Self {
        state::note_use();
        outboard_tools::install();
        exit::at_end(exit::Stage::FrontEnds, finish);
        let found = |&backend| discovery::devices(backend).unwrap_or_default();
        let devices: Vec<_> = backends::all().iter().flat_map(found).copied().collect();
        Self {
            devices: devices.iter().copied().map(Listed::new).collect(),
            contexts: Table::new("context", Code::InvalidHandle),
            streams: Table::new("stream", Code::InvalidHandle),
            events: Table::new("event", Code::InvalidHandle),
            programs: Table::new("program", Code::InvalidHandle),
            kernels: Table::new("kernel", Code::InvalidHandle),
            variables: Table::new("variable", Code::InvalidHandle),
            live_streams: LiveQueues::new(devices),
        }
    }

    #[inline]
    pub(super) fn device(&self, handle: *mut ob_device) -> Result<&Listed> {
        let handle = from_c(handle);
        let found = self.devices.iter().find(|listed| listed.handle == handle);
        handle.or_invalid(found, &HandleKind { name: "device", invalid: Code::InvalidHandle })
    }

    pub(super) fn handle_of(&self, device: &Device) -> Handle {
        let found = self.devices.iter().find(|listed| core::ptr::eq(listed.device, device));
        found.map_or(Handle(0), |listed| listed.handle)
    }

    #[inline]
    pub(super) fn locate(&self, address: u64) -> Located {
        memory::locate(self.devices.iter().map(|listed| listed.device), address)
    }
}

impl Listed {
    fn new(device: &'static Device) -> Self {
        let texts = [device.name(), device.uid(), device.facts().name, device.architecture()];
        Self {
            handle: Handle::new(),
            device,
            texts: texts.map(|text| CString::new(text).unwrap_or_default()),
            has_opened: AtomicBool::new(false),
        }
    }

    /// The device, for a call that puts something on it. From then on no other front end can shut a device down.
    #[inline]
    pub(super) fn open(&self) -> Result<&'static Device> {
        if !self.has_opened.load(Ordering::Acquire) {
            self.open_first()?;
        }
        Ok(self.device)
    }

    #[cold]
    fn open_first(&self) -> Result<()> {
        let (open, facts) = (|| self.device.executor().open(), self.device.facts());
        calls::with_deep_stack(|| {
            // All are held, since one device's stream can use another's memory. A free by another front
            // end waits for our streams only on a device that we hold.
            static HELD: Once = Once::new();
            HELD.call_once(|| Runtime::get().devices.iter().for_each(|it| it.device.hold()));
            crate::early_start::wait();
            // A library's constructor may be on its way to this device, with the loader's lock held.
            let needs_loader = facts.works_inside_loader && !facts.runs_on_host;
            if needs_loader { loader_lock::hold_during(open) } else { open() }
        })?;
        self.has_opened.store(true, Ordering::Release);
        Ok(())
    }
}

/// Runs the destructors of the programs that are still loaded at exit, the newest first.
fn finish() {
    // A signal handler or a host function that calls `exit` may hold any of our locks.
    let may_work = !(state::is_forked() || calls::is_inside() || in_callback());
    let Some(runtime) = RUNTIME.get().filter(|_| may_work) else { return };
    for program in runtime.programs.take_all() {
        // Unfinished work may still be using the program. It may also be waiting for a thread that
        // will never go on, so the exit does not wait for it.
        let device = program.code.module.device;
        let is_quiet = || {
            let streams = runtime.live_streams.matching(|it| core::ptr::eq(it.device, device));
            streams.iter().all(|stream| stream.poll() == Ok(true))
        };
        if program.code.has_destructors()
            && is_quiet()
            && let Err(failure) = program.code.run_destructors()
            // The loss of a device has been reported already, or is only the end of its driver.
            && !matches!(device.executor().state(), DeviceState::Lost(_))
        {
            say(format_args!("error: a program's destructors on {}: {failure}", device.uid()));
        }
    }
}
