//! Makes an executable of a graph's description, in which whatever is not understood is opaque, and keeps it up to date.

use crate::function::Finder;
use crate::helpers::Helpers;
use crate::node::{Item, Kept, Reader};
use crate::program::{Description, Node, What, params};
use crate::session::Session;
use crate::{blas, lease, left_alone};
use cudarc::driver::sys::{CUgraphExec, CUgraphInstantiate_flags as Flags};
use kernweld_cuda::foreign::{Control, Layout, NodeParams, OriginalGraph};
use kernweld_device::{Result, Work};
use kernweld_exec::{
    CONDITION_WORDS, Controls, Executable, ForeignControl, ForeignGraph, LibraryCall, LibraryCalls, NodeLabel,
    demangled, words,
};
use kernweld_graph::{FlatGraph, FlatNode, MemoryStep, Temporary};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A graph that has been read, but for its executable.
pub struct Imported {
    reader: Reader,
    pub original: Arc<OriginalGraph>,
    pub nodes: Arc<Nodes>,
    /// The memory that it allocates, sorted and disjoint.
    pub allocated: Arc<[Range<u64>]>,
    /// An update has taken some kernel from a node.
    pub has_dropped_kernels: bool,
}

/// What each flat node is, for people.
#[derive(Default)]
pub struct Nodes {
    /// A kernel's name or another node's kind. One that does no work has none.
    pub titles: Vec<Option<Arc<str>>>,
    /// Why each opaque node is so, the markers of conditional nodes aside.
    pub kept: BTreeMap<u32, Kept>,
}

impl Nodes {
    /// Kernels, copies, fills and others, children's included.
    pub fn count(&self) -> usize {
        self.titles.iter().flatten().count()
    }
}

/// The program's own executable.
#[derive(Clone, Copy)]
pub struct Own {
    /// Null if ours is never launched.
    pub handle: CUgraphExec,
    pub flags: u64,
}

impl Own {
    pub fn has(self, flag: Flags) -> bool {
        self.flags & u64::from(flag.0) != 0
    }
}

/// # Safety
/// The session's context is current, the description's functions are live, and `find` gives only the image that one was
/// loaded from. The program's executable does what the description says, and is live whenever ours is launched.
pub unsafe fn import(
    session: &Session,
    description: &Description,
    own: Own,
    helpers: Option<Helpers>,
    find: &mut Finder,
) -> Result<(Imported, ForeignGraph)> {
    // A dependent launch may always wait in full, but a kernel that waits only for another to start may not.
    if description.has_start_edges {
        return Err(left_alone("one of its kernels waits only for another to start"));
    }
    let allocated = lease::allocated(description, own.has(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH))?;
    let branches = description.nodes.iter().any(|node| matches!(node.what, What::Control(_)));
    let code = helpers.as_ref().map(|helpers| (helpers.test.clone(), helpers.transfer.clone()));
    let needs_code = branches || !allocated.is_empty();
    if needs_code && code.is_none() {
        return Err(left_alone("it has conditional or allocation nodes, which only `kernweld run` can follow"));
    }
    let condition_words = branches.then(|| session.gpu.words(CONDITION_WORDS)).transpose()?;
    let words_address = condition_words.as_ref().map(|words| words.address);

    let has_priorities = own.has(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    let mut reader = Reader::new(session, has_priorities, helpers.zip(words_address), &allocated);
    let mut controls = Controls::new(words_address.unwrap_or(0));
    let (graph, kept) = flatten(description, &mut reader, &mut controls, find)?;
    let branchings = controls.finish()?;

    let mut layout = Layout { has_priorities, ..layout_of(description, &graph) };
    if let Some((test, transfer)) = code {
        layout.control = condition_words.map(|words| Control { branchings: branchings.clone(), test, words });
        layout.allocated = (!allocated.is_empty()).then(|| session.gpu.unlisted(allocated.clone(), transfer));
    }
    // SAFETY: the caller's promise.
    let original = Arc::new(unsafe { OriginalGraph::new(&session.gpu, layout, own.handle) });
    let mut library_calls = LibraryCalls::new();
    for (&index, Kept { is_computation, .. }) in &kept {
        let What::Params(params) = &description.nodes[index as usize].what else { unreachable!("it has been read") };
        // SAFETY: the program keeps alive what its executable names.
        unsafe { original.keep(index, params, true) };
        library_calls.extend(is_computation.then(|| (index, library_call(&description.nodes[index as usize]))));
    }
    let nodes = Arc::new(Nodes { titles: titles(description), kept });
    let (kernels, setters) = (reader.kernels.clone(), reader.setters.clone());
    let control = words_address.map(|words| ForeignControl { branchings, words, setters });
    let (temporaries, is_updated) = (temporaries(description), description.is_updated);
    let imported = Imported {
        reader,
        original: original.clone(),
        nodes,
        allocated: allocated.as_slice().into(),
        has_dropped_kernels: false,
    };
    Ok((
        imported,
        ForeignGraph {
            graph,
            kernels,
            original,
            library_calls,
            control,
            allocated,
            temporaries,
            is_updated,
            repeat: None,
        },
    ))
}

/// With the nodes that are kept as they are.
fn flatten(
    description: &Description,
    reader: &mut Reader,
    controls: &mut Controls,
    find: &mut Finder,
) -> Result<(FlatGraph, BTreeMap<u32, Kept>)> {
    let (mut graph, mut kept) = (FlatGraph::default(), BTreeMap::new());
    for (index, node) in (0..).zip(&description.nodes) {
        let flat = match &node.what {
            What::Params(params) if node.is_enabled => match reader.item(params, node.function.as_deref(), find)? {
                Item::Work(work) => FlatNode::Work(work),
                Item::Kept(why) => {
                    kept.insert(index, why);
                    FlatNode::Opaque
                }
            },
            // An allocation's memory is there throughout, and the order of those who use it is kept like any other.
            What::Params(_) | What::Empty | What::Allocate(_) | What::Free(_) => FlatNode::Work(Work::Empty),
            What::Control(control) => controls.add(index, *control)?,
            What::Unreadable(kind, why) => {
                return Err(left_alone(format!("it has a node of the kind \"{kind}\": {why}")));
            }
        };
        let mut after = node.after.clone();
        after.sort_unstable();
        after.dedup();
        graph.push(flat, after);
    }
    Ok((graph, kept))
}

fn temporaries(description: &Description) -> Vec<Temporary> {
    Temporary::all((0..).zip(&description.nodes).filter_map(|(index, node)| match &node.what {
        What::Allocate(bytes) => Some((index, MemoryStep::Allocate(bytes.clone()))),
        What::Free(address) => Some((index, MemoryStep::Free(*address))),
        _ => None,
    }))
}

fn layout_of(description: &Description, graph: &FlatGraph) -> Layout {
    let mut layout = Layout::default();
    for (index, node) in (0..).zip(&description.nodes) {
        layout.overlaps.extend(node.overlaps.then(|| (index, node.after[0])));
        if let What::Params(NodeParams::Kernel(kernel)) = &node.what
            && graph.nodes[index as usize] != FlatNode::Opaque
            && kernel.attributes != Default::default()
        {
            layout.attributes.insert(index, kernel.attributes.clone());
        }
    }
    layout
}

fn library_call(node: &Node) -> LibraryCall {
    let (What::Params(NodeParams::Kernel(kernel)), Some(function)) = (&node.what, &node.function) else {
        return LibraryCall::default();
    };
    let effects = blas::effects(&function.name, kernel.grid(), &kernel.arguments);
    let call = LibraryCall { words: words(&kernel.arguments).collect(), effects };
    if let Some(effects) = &call.effects {
        let large = || Vec::from_iter(call.words.iter().filter(|&&word| word > u32::MAX.into()));
        tracing::debug!("{}: {effects:x?}, with the arguments {:x?}", function.name, large());
    }
    call
}

fn titles(description: &Description) -> Vec<Option<Arc<str>>> {
    let mut names = FxHashMap::<&str, Arc<str>>::default();
    let titles = description.nodes.iter().map(|node| {
        let What::Params(params) = &node.what else { return None };
        let name = node.function.as_ref().map_or(params::title(params), |function| &function.name);
        node.is_enabled.then(|| names.entry(name).or_insert_with(|| demangled(name).into()).clone())
    });
    titles.collect()
}

impl Imported {
    pub fn instantiate(&self, session: &Session, graph: ForeignGraph, description: &Description) -> Result<Executable> {
        let nodes = self.nodes.clone();
        if nodes.count() < nodes.kept.len() + 2 {
            return Err(left_alone("nothing in it can be fused"));
        }
        let control =
            |(index, node): (u32, &Node)| if let What::Control(it) = node.what { Some((index, it)) } else { None };
        let controls = BTreeMap::from_iter((0..).zip(&description.nodes).filter_map(control));
        let labeller = move |node: u32| {
            let title = nodes.titles[node as usize].as_deref().or(controls.get(&node).map(|control| control.title()));
            let (kind, why) = (title.unwrap_or_default().into(), nodes.why_kept(node).map(String::from));
            Some(NodeLabel { path: vec![node], label: None, kind, why })
        };
        Executable::foreign(&session.engine, graph, Arc::new(labeller))
    }

    fn set_work(&mut self, executable: &mut Executable, index: u32, work: Work) {
        let kernel_of = |work: &Work| if let Work::Kernel(launch) = work { Some(launch.kernel) } else { None };
        if let FlatNode::Work(old) = &executable.graph().nodes[index as usize] {
            self.has_dropped_kernels |= kernel_of(old).is_some_and(|old| Some(old) != kernel_of(&work));
        }
        if let Some(kernel) = kernel_of(&work).filter(|&kernel| !executable.has_kernel(kernel)) {
            executable.add_kernel(kernel, self.reader.kernels[&kernel].clone());
        }
        executable.set_work(index, work);
    }

    /// Passes on what a node now does. After an error the executable must run no plan, and the graph may be read anew.
    ///
    /// # Safety
    /// As for [`import`].
    pub unsafe fn follow(
        &mut self,
        executable: &mut Executable,
        index: u32,
        node: &Node,
        find: &mut Finder,
    ) -> Result<()> {
        let What::Params(params) = &node.what else { return Ok(()) };
        let item = node.is_enabled.then(|| self.reader.item(params, node.function.as_deref(), find)).transpose()?;
        match (self.nodes.kept.get(&index), item) {
            (None, None) => self.set_work(executable, index, Work::Empty),
            (None, Some(Item::Work(work))) => self.set_work(executable, index, work),
            // The driver can fault on a graph with a disabled fill, so ours must be built without it.
            (Some(_), None) if matches!(params, NodeParams::Fill(_)) => {
                return Err(left_alone("an update disabled a fill that runs as it is"));
            }
            // SAFETY: the caller's promise.
            (Some(_), None) => unsafe { self.original.keep(index, params, false) },
            (Some(old), Some(Item::Kept(new))) if old.is_computation == new.is_computation => {
                // SAFETY: the caller's promise.
                unsafe { self.original.keep(index, params, true) };
                if new.is_computation {
                    executable.set_library_call(index, library_call(node));
                }
            }
            _ => return Err(left_alone("an update changed which of its nodes can be fused")),
        }
        Ok(())
    }
}
