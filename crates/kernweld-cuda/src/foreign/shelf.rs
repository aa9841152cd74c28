//! The nodes of a program's graph that only the driver can run, and their copies in our graphs, which follow updates.

use super::NodeParams;
use crate::driver::{Handle, call};
use cudarc::driver::sys::{CUcontext, CUgraph, CUgraphExec, CUgraphNode, CUgraphNode_st};
use kernweld_device::Result;
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub struct Shelf {
    /// By their places in the flat graph.
    nodes: RwLock<BTreeMap<u32, Kept>>,
    /// How many changes there have been.
    revision: AtomicU64,
}

struct Kept {
    params: NodeParams,
    is_enabled: bool,
    /// That of its last change.
    revision: u64,
}

impl Shelf {
    pub fn put(&self, node: u32, params: &NodeParams, is_enabled: bool) {
        let mut nodes = self.nodes.write();
        if !nodes.get(&node).is_some_and(|old| old.is_enabled == is_enabled && old.params.is_like(params)) {
            let revision = self.revision.fetch_add(1, SeqCst) + 1;
            nodes.insert(node, Kept { params: params.clone(), is_enabled, revision });
        }
    }

    pub fn has(&self, node: u32) -> bool {
        self.nodes.read().contains_key(&node)
    }

    pub fn is_kernel(&self, node: u32) -> bool {
        self.nodes.read().get(&node).is_some_and(|kept| matches!(kept.params, NodeParams::Kernel(_)))
    }
}

/// The copies in one graph.
pub struct Copies {
    shelf: Arc<Shelf>,
    nodes: Vec<Copied>,
    /// The revision of the shelf that the executable has, once it has been launched.
    revision: Option<u64>,
}

struct Copied {
    node: u32,
    handle: Handle<CUgraphNode_st>,
    is_enabled: bool,
    revision: u64,
}

impl Copies {
    pub fn of(shelf: &Arc<Shelf>) -> Copies {
        Copies { shelf: shelf.clone(), nodes: Vec::new(), revision: None }
    }

    /// Adds a node of the shelf's, with no edges.
    ///
    /// # Safety
    /// As for [`NodeParams::add_to`].
    pub unsafe fn add(&mut self, node: u32, graph: CUgraph, context: CUcontext) -> Result<CUgraphNode> {
        let kept = &self.shelf.nodes.read()[&node];
        // SAFETY: the caller's promise.
        let handle = unsafe { kept.params.add_to(graph, context)? };
        self.nodes.push(Copied { node, handle: Handle(handle), is_enabled: true, revision: kept.revision });
        Ok(handle)
    }

    /// # Safety
    /// The executable is that graph's, and all that the shelf's nodes name is live.
    #[inline]
    pub unsafe fn catch_up(&mut self, executable: CUgraphExec, context: CUcontext) -> Result<()> {
        let revision = Some(self.shelf.revision.load(SeqCst));
        if revision == self.revision {
            return Ok(());
        }
        let shelf = self.shelf.nodes.read();
        for copied in &mut self.nodes {
            let (kept, node) = (&shelf[&copied.node], copied.handle.0);
            // SAFETY: the caller's promise.
            unsafe {
                if kept.revision != copied.revision {
                    kept.params.set(executable, node, context)?;
                }
                if kept.is_enabled != copied.is_enabled {
                    call!(cuGraphNodeSetEnabled(executable, node, kept.is_enabled.into()))?;
                }
            }
            (copied.revision, copied.is_enabled) = (kept.revision, kept.is_enabled);
        }
        self.revision = revision;
        Ok(())
    }
}
