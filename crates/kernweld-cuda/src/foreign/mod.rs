//! Works as the guest of a CUDA program: in its context, on its streams, and with its graphs.

pub mod captures;
mod draft;
mod handles;
pub(crate) mod lent;
mod loan;
mod original;
mod params;
mod rebuild;
pub(crate) mod shelf;
mod visit;

pub use crate::conditional::{TEST_NAME, TEST_PTX};
pub use crate::device::Gpu;
pub use crate::queue::{PER_THREAD_STREAM, Stream};
pub use crate::unlisted::{TRANSFER_NAME, TRANSFER_PTX, Unlisted};
pub use draft::{Draft, Update};
pub(crate) use loan::Loan;
pub use original::{Control, Layout, OriginalGraph, Words, edges, nodes};
pub use params::{Attributes, KernelParams, NodeParams};
pub use visit::Visit;

use crate::context::Relaxed;
use crate::driver::Handle;
use crate::graph::Graph;
use crate::module::GpuKernel;
use crate::prebuilt::{Form, GpuPrebuilt};
use cudarc::driver::sys::{CUcontext, CUfunction, CUstream};
use kernweld_device::{Command, KernelRef, Launch, Prebuilt, Result, Work};
use std::sync::Arc;

impl Gpu {
    /// Borrows the current context, which is this GPU's, without keeping it alive.
    pub fn borrow(ordinal: usize) -> Result<Gpu> {
        Gpu::open(ordinal, Some(Loan::default()))
    }

    /// Says that the borrowed context is gone, with all that we made in it. No other thread is using it.
    pub fn end_loan(&self) {
        self.context.loan.iter().for_each(Loan::end);
    }

    pub fn context(&self) -> CUcontext {
        self.context.handle.0
    }

    /// Readies this thread for driver calls that disturb no capture.
    pub fn enter(&self) -> Result<Relaxed> {
        self.context.enter_relaxed()
    }

    /// Marks the ends of our launches on the program's streams. It comes before the program's own work on those.
    #[inline]
    pub fn settle_records(&self) -> Result<()> {
        let debts = &self.context.lent_debts;
        if debts.are_owed() { self.context.enter().and_then(|()| debts.settle()) } else { Ok(()) }
    }

    /// A graph of one kernel, which is never launched without the graph.
    pub fn graph_of(&self, launch: Launch<KernelRef>) -> Result<Arc<dyn Prebuilt>> {
        self.context.enter()?;
        let command = Command { work: Work::Kernel(launch), after: Default::default(), nodes: Default::default() };
        Ok(GpuPrebuilt::unnamed(&self.context, Form::Graph(Graph::new(&self.context, &[command])?)))
    }

    /// A queue over one of the program's streams.
    ///
    /// # Safety
    /// `handle` is a stream of the context whenever the queue is used.
    pub unsafe fn lent_stream(&self, handle: CUstream) -> Arc<Stream> {
        // SAFETY: the caller's promise.
        Arc::new(unsafe { Stream::lent(&self.context, handle) })
    }
}

/// A kernel that the program loaded, given where each of its parameters starts.
pub fn kernel(function: CUfunction, name: &str, offsets: Vec<usize>) -> KernelRef {
    Arc::new(GpuKernel::foreign(Handle(function), name, offsets))
}

/// The driver's handle for one of our events.
pub fn event(event: &dyn kernweld_device::Event) -> cudarc::driver::sys::CUevent {
    crate::event::GpuEvent::of(event)
}
