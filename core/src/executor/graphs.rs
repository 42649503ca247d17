//! Preparing a sequence of work once, and queueing it again and again.

use super::{Executor, Hooks, Shell};
use crate::driver::{Command, Failure, Graph, Kernel};
use crate::queues::Lease;
use crate::steps::Clue;
use crate::{Error, Result, launch};

impl<H: Shell> Executor<'_, H> {
    /// The driver's graph of these commands. It is `None` if they must be queued one by one: the
    /// driver has no graphs or refuses this one, or each step is to be observed or waited for.
    ///
    /// # Safety
    ///
    /// The commands are what the driver's methods take, and their kernels stay loaded until the
    /// graph has been destroyed.
    pub(crate) unsafe fn create_graph(&self, commands: &[Command<'_>]) -> Result<Option<Graph>> {
        self.open()?;
        for command in commands {
            if let Command::Launch(launch) = command {
                launch::check(self.info(), launch)?;
            }
        }
        let is_stepwise = self.shell.observer().is_some() || self.shell.tuning().synchronous;
        if commands.is_empty() || is_stepwise {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        match self.checked(unsafe { self.driver().create_graph(commands) }) {
            Err(Error::Driver(error)) if error.failure != Failure::DeviceLost => {
                defmt_or_log::debug!("no graph: {}: {}", error.call, error.text);
                Ok(None)
            }
            created => created.map(Some),
        }
    }

    /// Queues a graph. Its `kernels` are noted, so that a fault can be explained.
    ///
    /// # Safety
    ///
    /// The graph is this device's, no other thread is queueing it, and it would be sound to queue
    /// each of its commands now.
    pub(crate) unsafe fn launch_graph(
        &self,
        lease: &mut Lease,
        graph: Graph,
        kernels: &[Kernel],
    ) -> Result<()> {
        kernels.iter().for_each(|kernel| self.shell.hooks().note(Clue::Launching(kernel)));
        // SAFETY: the caller's promise.
        self.submit(lease, |queue| unsafe { self.driver().launch_graph(queue, graph) })
    }

    /// Destroys a graph.
    ///
    /// # Safety
    ///
    /// It is this device's, is not queued, and is not used again.
    pub(crate) unsafe fn destroy_graph(&self, graph: Graph) -> Result<()> {
        self.open()?;
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().destroy_graph(graph) })
    }
}
