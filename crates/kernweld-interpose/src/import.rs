//! Reads a graph back from the driver as a flat graph, in which whatever is not understood is opaque.

use crate::function::Finder;
use crate::listing::{Listed, MOST_NESTING, nodes_in_order};
use crate::node::Reader;
use crate::session::Session;
use crate::{left_alone, library};
use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeType::*};
use kernweld_cuda::call;
use kernweld_cuda::driver::Handle;
use kernweld_cuda::foreign::{Layout, OriginalGraph, OwnedGraph};
use kernweld_device::{Device, Result, Work};
use kernweld_exec::{Executable, LibraryCalls, LoadedKernel, NodeLabel, demangled, pointers};
use kernweld_graph::{FlatGraph, FlatNode, KernelId};
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

pub struct Imported {
    flat: FlatGraph,
    kernels: BTreeMap<KernelId, LoadedKernel>,
    library_calls: LibraryCalls,
    pub original: Arc<OriginalGraph>,
    pub nodes: Arc<Nodes>,
}

/// What each flat node is, for people.
#[derive(Default)]
pub struct Nodes {
    /// A kernel's name or another node's kind. An empty node has none.
    pub titles: Vec<Option<Arc<str>>>,
    /// Why each opaque node is so.
    pub kept: BTreeMap<u32, String>,
}

impl Nodes {
    /// Kernels, copies, fills and others, children's included.
    pub fn count(&self) -> usize {
        self.titles.iter().flatten().count()
    }
}

/// A graph's nodes, in a topological order.
type Listing = Vec<Entry>;

struct Entry {
    node: CUgraphNode,
    item: Item,
    /// The earlier nodes that it waits for.
    after: Vec<usize>,
    /// Whether it waits for just one, as a dependent launch.
    overlaps: bool,
}

enum Item {
    Work(Work),
    Child(Listing),
    Kept(Kept),
}

struct Kept {
    is_kernel: bool,
    why: String,
    /// The words with which it names memory, if it is one of a library's computations.
    library_call: Option<Vec<u64>>,
}

/// A child is kept whole if any of its nodes is.
fn child(listing: Listing) -> Item {
    let kept = listing.iter().find_map(|entry| if let Item::Kept(kept) = &entry.item { Some(kept) } else { None });
    let Some(kept) = kept else { return Item::Child(listing) };
    let words = |entry: &Entry| match &entry.item {
        Item::Kept(kept) => kept.library_call.clone(),
        Item::Work(Work::Kernel(_)) | Item::Child(_) => None,
        Item::Work(work) => Some(pointers(work)),
    };
    let library_call = listing.iter().map(words).collect::<Option<Vec<_>>>().map(|words| words.concat());
    Item::Kept(Kept { why: format!("a child graph that holds {}", kept.why), library_call, is_kernel: false })
}

struct Lister<'a, 'f> {
    reader: Reader<'a, 'f>,
    nodes: usize,
    sm: u32,
}

impl Lister<'_, '_> {
    /// # Safety
    /// The graph is live, and no other thread uses it.
    unsafe fn list(&mut self, graph: CUgraph, depth: usize) -> Result<Listing> {
        let mut listing = Listing::new();
        // SAFETY: the caller's promise.
        for Listed { node, kind, after } in unsafe { nodes_in_order(graph, &mut self.nodes)? } {
            // A dependent launch may always wait in full, but a kernel that waits only for another to start may not.
            if after.iter().any(|&(_, port)| port > sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC) {
                return Err(left_alone("one of its kernels waits only for another to start"));
            }
            // SAFETY: it is a node of the graph.
            let item = unsafe { self.item(node, kind, depth)? };
            let overlaps = matches!(after[..], [(_, sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC)]);
            listing.push(Entry { node, item, after: after.into_iter().map(|(before, _)| before).collect(), overlaps });
        }
        Ok(listing)
    }

    /// # Safety
    /// The node is live.
    unsafe fn item(&mut self, node: CUgraphNode, kind: u32, depth: usize) -> Result<Item> {
        // SAFETY: the caller's promise.
        unsafe {
            let is = |known: sys::CUgraphNodeType| kind == known as u32;
            let work = if is(CU_GRAPH_NODE_TYPE_KERNEL) {
                self.reader.kernel(node)
            } else if is(CU_GRAPH_NODE_TYPE_MEMCPY) {
                self.reader.copy(node)
            } else if is(CU_GRAPH_NODE_TYPE_MEMSET) {
                self.reader.fill(node)
            } else if is(CU_GRAPH_NODE_TYPE_EMPTY) {
                Ok(Work::Empty)
            } else if is(CU_GRAPH_NODE_TYPE_GRAPH) && depth < MOST_NESTING {
                let mut graph = null_mut();
                call!(cuGraphChildGraphNodeGetGraph(node, &mut graph))?;
                return self.list(graph, depth + 1).map(child);
            } else {
                Err(left_alone("a host, event or other node that runs no code of the program's on the GPU"))
            };
            let keep = |why: String| {
                let call = is(CU_GRAPH_NODE_TYPE_KERNEL).then(|| library::computation(node, &why, self.sm));
                Item::Kept(Kept { why, library_call: call.flatten(), is_kernel: is(CU_GRAPH_NODE_TYPE_KERNEL) })
            };
            Ok(work.map_or_else(|why| keep(why.to_string()), Item::Work))
        }
    }
}

/// # Safety
/// The session's context is current, and `find` gives only the image that a function was loaded from. `executable` does
/// what the graph does and is live whenever the result is launched, or else is null and that is never launched.
pub unsafe fn import(
    session: &Session,
    graph: OwnedGraph,
    executable: CUgraphExec,
    has_priorities: bool,
    find: &mut Finder,
) -> Result<Imported> {
    let sm = session.gpu.info().target.sm.unwrap_or(0);
    let mut lister = Lister { reader: Reader::new(session, has_priorities, find), nodes: 0, sm };
    // SAFETY: the graph is ours alone.
    let listing = unsafe { lister.list(graph.0.0, 0)? };

    let (mut flat, kernels) = (FlatGraph::default(), lister.reader.kernels);
    let indices = expand(&listing, None, &mut flat);
    let (mut layout, mut kept) = (Layout { has_priorities, ..Layout::default() }, BTreeMap::new());
    let mut library_calls = LibraryCalls::new();
    for (Entry { node, item, after, overlaps }, &index) in listing.iter().zip(&indices) {
        layout.all.push(Handle(*node));
        if !matches!(item, Item::Child(_)) {
            layout.by_index.insert(index, Handle(*node));
        }
        if let Item::Kept(Kept { why, library_call, is_kernel }) = item {
            layout.kernels.extend(is_kernel.then_some(index));
            layout.opaque.insert(index);
            kept.insert(index, why.clone());
            library_calls.extend(library_call.clone().map(|words| (index, words)));
        }
        if *overlaps {
            layout.overlaps.insert(index, indices[after[0]]);
        }
    }
    let nodes = Arc::new(Nodes { titles: titles(&flat, &kernels), kept });
    // SAFETY: the caller's promise, and the layout was read from the graph.
    let original = Arc::new(unsafe { OriginalGraph::new(&session.gpu, graph, layout, executable) });
    Ok(Imported { flat, kernels, library_calls, original, nodes })
}

fn titles(flat: &FlatGraph, kernels: &BTreeMap<KernelId, LoadedKernel>) -> Vec<Option<Arc<str>>> {
    let name = |kernel: &LoadedKernel| Arc::<str>::from(demangled(&format!("{:?}", kernel.code)));
    let names: BTreeMap<_, _> = kernels.iter().map(|(id, kernel)| (id, name(kernel))).collect();
    let [copy, fill, other] = ["copy", "fill", "CUDA's own node"].map(Arc::<str>::from);
    let title = |node: &FlatNode| match node {
        FlatNode::Work(Work::Kernel(launch)) => Some(names[&launch.kernel].clone()),
        FlatNode::Work(Work::Copy(_)) => Some(copy.clone()),
        FlatNode::Work(Work::Fill(_)) => Some(fill.clone()),
        FlatNode::Work(Work::Empty) => None,
        FlatNode::Opaque => Some(other.clone()),
    };
    flat.nodes.iter().map(title).collect()
}

/// Appends a listing whose roots wait for `entry`, and returns the flat node that ends each item.
fn expand(listing: &Listing, entry: Option<u32>, flat: &mut FlatGraph) -> Vec<u32> {
    let join = |flat: &mut FlatGraph, nodes: Vec<u32>| match nodes[..] {
        [only] => only,
        _ => flat.push(FlatNode::Work(Work::Empty), nodes),
    };
    let mut ends: Vec<u32> = Vec::with_capacity(listing.len());
    for Entry { item, after, .. } in listing {
        let mut after: Vec<u32> =
            after.iter().map(|&before| ends[before]).chain(entry.filter(|_| after.is_empty())).collect();
        after.sort_unstable();
        after.dedup();
        ends.push(match item {
            Item::Work(work) => flat.push(FlatNode::Work(work.clone()), after),
            Item::Kept(_) => flat.push(FlatNode::Opaque, after),
            Item::Child(child) if child.is_empty() => flat.push(FlatNode::Work(Work::Empty), after),
            Item::Child(child) => {
                let entry = (!after.is_empty()).then(|| join(flat, after));
                let mut leaves = Vec::from_iter(expand(child, entry, flat).into_iter().map(Some));
                child.iter().flat_map(|listed| &listed.after).for_each(|&before| leaves[before] = None);
                join(flat, leaves.into_iter().flatten().collect())
            }
        });
    }
    ends
}

impl Imported {
    pub fn instantiate(self, session: &Session) -> Result<Executable> {
        let Imported { flat, kernels, library_calls, original, nodes } = self;
        if nodes.count() < nodes.kept.len() + 2 {
            return Err(left_alone("nothing in it can be fused"));
        }
        let labeller = move |node: u32| {
            let kind = nodes.titles[node as usize].as_deref().unwrap_or_default().into();
            Some(NodeLabel { path: vec![node], label: None, kind })
        };
        Executable::foreign(&session.engine, flat, kernels, Arc::new(labeller), original, library_calls)
    }
}
