//! Builds graphs for CUDA code to own and launch, in the context that it uses.

use crate::context::as_callback;
use crate::driver::{Handle, call, get};
use crate::event::GpuEvent;
use crate::module::GpuKernel;
use crate::template::{Template, leaves};
use cudarc::driver::sys::{
    CUcontext, CUevent, CUfunction, CUgraph, CUgraphNode, CUuserObject_flags, CUuserObjectRetain_flags,
};
use kernweld_device::{Command, Event, KernelRef, Result, Work};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use crate::device::Gpu;

/// A segment with more leaves than this ends in an empty node, to keep the number of edges down.
const MOST_ENDS: usize = 4;

impl Gpu {
    /// A GPU on which the program has streams of its own. Memory and modules are given back only by [`Gpu::release`].
    pub fn shared(ordinal: usize) -> Result<Gpu> {
        Gpu::open(ordinal).inspect(|gpu| gpu.context.garbage.has_strangers.store(true, Ordering::Relaxed))
    }

    pub fn context(&self) -> CUcontext {
        self.context.handle.0
    }

    /// May block until the GPU is idle.
    pub fn release(&self) {
        self.context.release();
    }
}

/// A kernel that the program loaded, given where each of its parameters starts. It can only be put in a [`Rewrite`].
pub fn kernel(function: CUfunction, name: &str, offsets: Vec<usize>) -> KernelRef {
    Arc::new(GpuKernel::foreign(Handle(function), name, offsets))
}

/// The handle of one of a GPU's events.
pub fn event_handle(event: &dyn Event) -> CUevent {
    GpuEvent::of(event)
}

/// A graph to which commands are being added.
pub struct Rewrite(Template);

impl Rewrite {
    /// # Safety
    /// The graph is the caller's to give, and the GPU's context is current for as long as this lives.
    pub unsafe fn new(gpu: &Gpu, graph: CUgraph) -> Rewrite {
        // SAFETY: the caller's promise.
        Rewrite(unsafe { Template::owning(&gpu.context, Handle(graph), true) })
    }

    /// Adds commands that wait for `after`, and returns the nodes that end them.
    ///
    /// # Safety
    /// `after` holds distinct nodes of the graph, and the commands copy no unpinned memory.
    pub unsafe fn add(&mut self, commands: &[Command<KernelRef>], after: &[CUgraphNode]) -> Result<Vec<CUgraphNode>> {
        // SAFETY: the caller's promise.
        unsafe { Ok(leaves(commands, &self.0.add_all(self.0.handle.0, commands, after)?)) }
    }

    /// A few nodes that end when all of `nodes` have.
    ///
    /// # Safety
    /// They are distinct nodes of the graph.
    pub unsafe fn gather(&mut self, nodes: &mut Vec<CUgraphNode>) -> Result<()> {
        if nodes.len() > MOST_ENDS {
            // SAFETY: the caller's promise.
            *nodes = vec![unsafe { self.0.add(self.0.handle.0, &Work::Empty, nodes)?.0 }];
        }
        Ok(())
    }

    /// The graph, which now owns its kernels and `tables`, as do its clones, executables and launches.
    pub fn finish(mut self, tables: impl Send + 'static) -> Result<CUgraph> {
        type Owned = Box<dyn Send>;
        unsafe extern "C" fn destroy(owned: *mut c_void) {
            // SAFETY: it is the box made below, and the driver calls this once.
            as_callback(|| drop(unsafe { Box::from_raw(owned.cast::<Owned>()) }));
        }
        let (graph, kernels) = self.0.disown();
        let owned = Box::into_raw(Box::<Owned>::new(Box::new((kernels, tables))));
        let (unordered, moved) = (
            CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE,
        );
        // SAFETY: the graph takes over the object's one reference. On a failure the object leaks, and nothing names it.
        unsafe {
            get!(cuUserObjectCreate(owned.cast(), Some(destroy), 1, unordered as u32))
                .and_then(|object| call!(cuGraphRetainUserObject(graph, object, 1, moved as u32)))
                .inspect_err(|_| drop(call!(cuGraphDestroy(graph))))
                .map(|()| graph)
        }
    }
}
