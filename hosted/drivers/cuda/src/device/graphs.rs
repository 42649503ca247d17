//! CUDA graphs.
//!
//! They are built node by node. Capturing a stream would be shorter, but while it lasted another
//! thread's wait for the whole device would fail.

use super::code::with_parameters;
use super::copies::describe_copy;
use super::{Gpu, handle, raw};
use crate::api::{Api, KernelNode, out};
use cudarc::driver::sys::{CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode};
use outboard_core::driver::{Command, DriverResult, Graph, Pitched, Rect};

impl Gpu {
    /// # Safety
    ///
    /// As for `Driver::create_graph`.
    pub(super) unsafe fn build_graph(&self, commands: &[Command<'_>]) -> DriverResult<Graph> {
        // SAFETY: the caller's promise, and `out` gives room for the answers. What has been
        // instantiated does not need the graph that described it.
        self.context.enter_capture_safe(|api| unsafe {
            let graph = out(|graph| api.cuGraphCreate(graph, 0))?;
            let add = |last: Option<CUgraphNode>, command| {
                self.add_node(api, graph, last.as_slice(), command).map(Some)
            };
            let runnable = commands
                .iter()
                .try_fold(None, add)
                .and_then(|_| out(|runnable| api.cuGraphInstantiateWithFlags(runnable, graph, 0)));
            // This fails only on a lost device, which the next call reports.
            let _ = api.cuGraphDestroy(graph);
            runnable.map(|runnable| Graph(handle(runnable)))
        })
    }

    /// # Safety
    ///
    /// The context is current, the nodes are the graph's, and the command is valid.
    unsafe fn add_node(
        &self,
        api: &Api,
        graph: CUgraph,
        after: &[CUgraphNode],
        command: &Command<'_>,
    ) -> DriverResult<CUgraphNode> {
        let (count, context) = (after.len(), self.context.handle());
        let after = if after.is_empty() { core::ptr::null() } else { after.as_ptr() };
        // SAFETY: the caller's promise. CUDA copies each description, and a kernel's arguments.
        out(|node| unsafe {
            match *command {
                Command::Copy { direction, to, from, len } => {
                    let [to, from] = [to, from].map(|address| Pitched {
                        address,
                        row_pitch: len,
                        slice_pitch: len,
                    });
                    let rect = Rect { to, from, width: len, height: 1, depth: 1 };
                    let copy = describe_copy(direction, &rect);
                    api.cuGraphAddMemcpyNode(node, graph, after, count, &copy, context)
                }
                Command::Fill { address, pattern, len } => {
                    let mut value = [0; 4];
                    value[..pattern.len()].copy_from_slice(pattern);
                    let fill = CUDA_MEMSET_NODE_PARAMS {
                        dst: address,
                        pitch: len as usize,
                        value: u32::from_le_bytes(value),
                        elementSize: pattern.len() as u32,
                        width: len as usize / pattern.len(),
                        height: 1,
                    };
                    api.cuGraphAddMemsetNode(node, graph, after, count, &fill, context)
                }
                Command::Launch(ref launch) => with_parameters(launch, |parameters, extra| {
                    self.allow_shared(api, &launch.kernel, launch.shared_bytes)?;
                    let kernel = KernelNode {
                        function: raw(launch.kernel.handle),
                        grid: launch.grid,
                        block: launch.block,
                        shared_bytes: launch.shared_bytes,
                        parameters,
                        extra,
                    };
                    api.cuGraphAddKernelNode(node, graph, after, count, &kernel)
                }),
            }
        })
    }
}
