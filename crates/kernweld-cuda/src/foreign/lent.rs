//! A program's own executable, which hears of some updates only when it is to be launched.

use super::NodeParams;
use crate::context::Context;
use crate::driver::{Handle, call};
use cudarc::driver::sys::{CUgraphExec_st, CUgraphNode, CUstream};
use indexmap::IndexMap;
use kernweld_device::Result;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

pub struct Lent {
    handle: Handle<CUgraphExec_st>,
    /// By the handles of their nodes.
    owed: Mutex<IndexMap<usize, NodeParams, FxBuildHasher>>,
}

impl Lent {
    pub fn new(handle: Handle<CUgraphExec_st>) -> Lent {
        Lent { handle, owed: Mutex::default() }
    }

    pub fn owe(&self, node: CUgraphNode, params: &NodeParams) {
        self.owed.lock().insert(node.addr(), params.clone());
    }

    /// # Safety
    /// The executable is live, and so are the nodes that it is owed updates of, with all that those name.
    pub unsafe fn catch_up(&self, context: &Context) -> Result<()> {
        let mut owed = self.owed.lock();
        if !owed.is_empty() {
            context.enter()?;
        }
        // SAFETY: the caller's promise.
        owed.drain(..).try_for_each(|(node, params)| unsafe { params.set(self.handle.0, node as _, context.handle.0) })
    }

    /// # Safety
    /// As for `catch_up`, and the program is launching it on this stream.
    pub unsafe fn enqueue(&self, context: &Context, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.catch_up(context).and_then(|()| call!(cuGraphLaunch(self.handle.0, stream))) }
    }
}
