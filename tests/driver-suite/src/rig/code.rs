//! A check's modules and graphs.

use core::ffi::CStr;
use core::fmt;

#[cfg(feature = "std")]
use outboard_core::driver::{Command, Failure, Graph, Queue};
use outboard_core::driver::{DriverResult, Global, Kernel, Module};

use super::{Owned, Rig, Span};
use crate::arena::pointer;
use crate::verdict::{Outcome, Verdict};

/// Takes the driver's messages, and prints them if it holds true and there is anywhere to print.
pub(crate) struct Log(pub bool);

impl fmt::Write for Log {
    fn write_str(&mut self, _text: &str) -> fmt::Result {
        if self.0 {
            #[cfg(feature = "std")]
            std::eprint!("{_text}");
        }
        Ok(())
    }

    // The default would link the formatting machinery into firmware.
    #[cfg(not(feature = "std"))]
    fn write_fmt(&mut self, _: fmt::Arguments<'_>) -> fmt::Result {
        Ok(())
    }
}

impl<'a> Rig<'a> {
    pub(crate) fn image(&self) -> Outcome<&'a [u8]> {
        self.target.image.ok_or(Verdict::Skipped("the driver gave no image"))
    }

    /// Loads the suite's image. If there is room for a copy, it loads that and then overwrites it.
    #[track_caller]
    pub(crate) fn load(&self) -> Outcome<Module> {
        let (image, start) = (self.image()?, self.arena.start.get());
        let Ok(copy) = self.arena.take(image.len() as u64, 16).map(pointer) else {
            return self.try_load(image, &mut Log(true))?.map_err(Verdict::from);
        };
        // SAFETY: the arena has just given out that many bytes.
        let loaded = unsafe {
            copy.copy_from_nonoverlapping(image.as_ptr(), image.len());
            let loaded =
                self.try_load(core::slice::from_raw_parts(copy, image.len()), &mut Log(true));
            copy.write_bytes(0, image.len());
            loaded
        };
        self.arena.start.set(start);
        Ok(loaded??)
    }

    pub(crate) fn try_load(&self, image: &[u8], log: &mut Log) -> Outcome<DriverResult<Module>> {
        // SAFETY: the image is the suite's own, or not code at all.
        let loaded = unsafe { self.driver.load(image, log) };
        loaded.map_or(Ok(()), |module| self.own(Owned::Module(module))).map(|()| loaded)
    }

    pub(crate) fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        // SAFETY: the rig keeps the module loaded.
        unsafe { self.driver.kernel(module, name) }
    }

    pub(crate) fn global(&self, module: Module, name: &CStr) -> DriverResult<Span> {
        // SAFETY: the rig keeps the module loaded.
        let Global { address, len } = unsafe { self.driver.global(module, name) }?;
        Ok(Span::on_device(address, len))
    }
}

#[cfg(feature = "std")]
impl Rig<'_> {
    #[track_caller]
    pub(crate) fn graph(&self, commands: &[Command<'_>]) -> Outcome<Graph> {
        // SAFETY: checks name only what the rig keeps alive.
        let created = unsafe { self.driver.create_graph(commands) };
        let is_lacking = created.is_err_and(|error| error.failure == Failure::Unsupported);
        crate::verdict::skip_unless(!is_lacking, "the driver has no graphs")?;
        let graph = created?;
        self.own(Owned::Graph(graph)).map(|()| graph)
    }

    #[track_caller]
    pub(crate) fn launch_graph(&self, queue: Queue, graph: Graph) -> Outcome {
        // SAFETY: the rig keeps the graph, and all that it names.
        Ok(unsafe { self.driver.launch_graph(queue, graph) }?)
    }
}
