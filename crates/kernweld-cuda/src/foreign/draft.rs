//! A graph that we build for a program, to be instantiated and updated as its own graphs are.

use crate::device::Gpu;
use crate::memory_ops::{copy_params, fill_params};
use crate::template::{Kind, Node, Template};
use crate::{launch, pieces};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode};
use kernweld_device::{Command, KernelRef, Result, Work};

/// Its graph is its holder's to destroy.
pub struct Draft {
    graph: usize,
    nodes: Vec<Node>,
}

/// What the driver's function for updating a node takes.
pub enum Update<'a> {
    Kernel(&'a CUDA_KERNEL_NODE_PARAMS),
    Copy(&'a CUDA_MEMCPY3D),
    Fill(&'a CUDA_MEMSET_NODE_PARAMS),
}

impl Gpu {
    /// The kernels are the program's own, and no copy is of unpinned memory.
    pub fn draft(&self, commands: &[Command<KernelRef>]) -> Result<Draft> {
        let (_relaxed, mut template) = (self.enter()?, Template::new(&self.context, false)?);
        // SAFETY: the graph is the template itself.
        let nodes = unsafe { template.add_all(template.handle.0, commands, &[])? };
        Ok(Draft { graph: template.disown().0.addr(), nodes })
    }
}

impl Draft {
    pub fn graph(&self) -> CUgraph {
        self.graph as _
    }

    /// Calls `update` with what gives a command this work, unless no one call can. The context is current.
    pub fn with_update<T>(
        &self,
        command: u32,
        work: &Work<KernelRef>,
        update: impl FnOnce(CUgraphNode, Update) -> T,
    ) -> Option<T> {
        let Node { handle, kind, .. } = self.nodes.get(command as usize)?;
        match (kind, work) {
            (Kind::Kernel(_), Work::Kernel(launch)) => {
                launch::with_params(launch, |params| Ok(update(handle.0, Update::Kernel(params)))).ok()
            }
            (Kind::Copy, Work::Copy(copy)) if let [piece] = &pieces::of_copy(copy)[..] => {
                Some(update(handle.0, Update::Copy(&copy_params(piece).ok()?)))
            }
            (Kind::Fill, Work::Fill(fill)) if let [piece] = &pieces::of_fill(fill)[..] => {
                Some(update(handle.0, Update::Fill(&fill_params(piece))))
            }
            _ => None,
        }
    }
}
