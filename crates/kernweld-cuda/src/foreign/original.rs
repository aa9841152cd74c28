//! A program's graph, and the graphs that are built in its place.

use super::lent::Lent;
use super::rebuild::Rebuild;
use super::shelf::{Copies, Shelf};
use super::{Attributes, NodeParams};
use crate::context::{Context, as_callback};
use crate::device::Gpu;
use crate::driver::{Handle, call, get};
use crate::garbage::Object;
use crate::graph::Graph;
use crate::prebuilt::{Form, GpuPrebuilt};
use crate::template::Template;
use crate::unlisted::Unlisted;
use cudarc::driver::sys::{
    CUgraph, CUgraphEdgeData, CUgraphExec, CUgraphNode, CUuserObject_flags, CUuserObjectRetain_flags,
};
use kernweld_device::{Branching, Command, Error, KernelRef, MemoryKind, Original, Prebuilt, Result, Work};
use parking_lot::Mutex;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

/// What the flat graph that was read from a program's does not say.
#[derive(Default)]
pub struct Layout {
    /// Those of the kernels that are not opaque, for where one runs as it is.
    pub attributes: BTreeMap<u32, Attributes>,
    /// For each kernel whose only edge in is a dependent launch, the kernel that it follows.
    pub overlaps: BTreeMap<u32, u32>,
    /// Whether the executable obeys each node's priority.
    pub has_priorities: bool,
    pub control: Option<Control>,
    /// The memory that the graph allocates.
    pub allocated: Option<Arc<Unlisted>>,
}

/// A graph's conditional nodes.
pub struct Control {
    /// By the markers that open them.
    pub branchings: BTreeMap<u32, Branching>,
    /// The kernel that tests their words.
    pub test: KernelRef,
    pub words: Words,
}

/// Device memory of ours, which is freed once no launch can use it.
pub struct Words {
    context: Arc<Context>,
    pub address: u64,
}

impl Gpu {
    pub fn words(&self, count: u64) -> Result<Words> {
        let address = kernweld_device::Device::allocate(self, 4 * count, MemoryKind::Device)?;
        Ok(Words { context: self.context.clone(), address })
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // SAFETY: it is ours, and a borrowed context frees memory only while it is idle.
        unsafe { self.context.discard(Object::Memory(self.address, MemoryKind::Device)) };
    }
}

pub struct OriginalGraph {
    context: Arc<Context>,
    layout: Layout,
    shelf: Arc<Shelf>,
    lent: Arc<Lent>,
    whole: Arc<dyn Prebuilt>,
    alone: Mutex<BTreeMap<u32, Arc<dyn Prebuilt>>>,
}

/// # Safety
/// The graph is live, and no other thread changes it.
pub unsafe fn nodes(graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    // SAFETY: the caller's promise, and the list has room for `count`.
    unsafe {
        let mut count = 0;
        call!(cuGraphGetNodes(graph, null_mut(), &mut count))?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            call!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count))?;
        }
        Ok(nodes)
    }
}

/// # Safety
/// As for [`nodes`].
pub unsafe fn edges(graph: CUgraph) -> Result<Vec<(CUgraphNode, CUgraphNode, CUgraphEdgeData)>> {
    // SAFETY: the caller's promise, each list has room for `count`, and zero is valid for an edge's data.
    unsafe {
        let mut count = 0;
        call!(cuGraphGetEdges_v2(graph, null_mut(), null_mut(), null_mut(), &mut count))?;
        let (mut from, mut to, mut data) =
            (vec![null_mut(); count], vec![null_mut(); count], vec![std::mem::zeroed(); count]);
        if count > 0 {
            call!(cuGraphGetEdges_v2(graph, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count))?;
        }
        Ok(from.into_iter().zip(to).zip(data).map(|((from, to), data)| (from, to, data)).collect())
    }
}

impl OriginalGraph {
    /// Each opaque node must then be given to [`OriginalGraph::keep`].
    ///
    /// # Safety
    /// `executable` does what the flat graph does, and is live whenever [`Original::whole`] is run.
    pub unsafe fn new(gpu: &Gpu, layout: Layout, executable: CUgraphExec) -> OriginalGraph {
        let context = gpu.context.clone();
        let lent = Arc::new(Lent::new(Handle(executable)));
        let whole = GpuPrebuilt::unnamed(&context, Form::Lent(lent.clone()));
        OriginalGraph { context, layout, shelf: Arc::default(), lent, whole, alone: Mutex::default() }
    }

    /// Says what an opaque node is in later launches. Its kind and its attributes never change.
    ///
    /// # Safety
    /// All that `params` name is live whenever a graph that was built here is launched.
    pub unsafe fn keep(&self, node: u32, params: &NodeParams, is_enabled: bool) {
        self.shelf.put(node, params, is_enabled);
    }

    /// Puts off an update of the program's executable until that is run, or catches up.
    ///
    /// # Safety
    /// The driver would accept it, and the node and all that `params` name stay live until then.
    pub unsafe fn owe(&self, node: CUgraphNode, params: &NodeParams) {
        self.lent.owe(node, params);
    }

    /// # Safety
    /// The program's executable is live.
    pub unsafe fn catch_up(&self) -> Result<()> {
        // SAFETY: the caller's promise, and that of whoever put the updates off.
        unsafe { self.lent.catch_up(&self.context) }
    }

    /// The template is empty.
    fn rebuild(&self, mut template: Template) -> Rebuild<'_> {
        template.has_priorities = self.layout.has_priorities;
        Rebuild::new(template, Copies::of(&self.shelf), &self.shelf, &self.layout)
    }

    fn instantiate(&self, Rebuild { template, nodes, copies, .. }: Rebuild) -> Result<Arc<dyn Prebuilt>> {
        Ok(GpuPrebuilt::unnamed(&self.context, Form::Graph(Graph::instantiate(template, nodes)?.following(copies))))
    }

    /// A graph for the program to own. It owns its kernels and `tables`, as do its clones, executables and launches.
    ///
    /// # Safety
    /// `source` is the graph that was read, and no other thread uses it.
    pub unsafe fn export(
        &self,
        source: CUgraph,
        commands: Vec<Command<KernelRef>>,
        tables: impl Send + 'static,
    ) -> Result<CUgraph> {
        type Owned = Box<dyn Send>;
        unsafe extern "C" fn destroy(owned: *mut c_void) {
            // SAFETY: it is the box made below, and the driver calls this once.
            as_callback(|| drop(unsafe { Box::from_raw(owned.cast::<Owned>()) }));
        }
        self.context.enter()?;
        // SAFETY: the caller's promise, and the clone is ours alone. It is made for the user objects that it retains.
        let emptied = unsafe {
            let clone = Template::owning(&self.context, Handle(get!(cuGraphClone(source))?), true);
            nodes(clone.handle.0)?.into_iter().try_for_each(|node| call!(cuGraphDestroyNode(node)))?;
            clone
        };
        let (graph, kernels) = self.rebuild(emptied).with(commands)?.template.disown();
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

impl Original for OriginalGraph {
    fn whole(&self) -> &Arc<dyn Prebuilt> {
        &self.whole
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>) -> Result<Arc<dyn Prebuilt>> {
        self.context.enter()?;
        self.instantiate(self.rebuild(Template::new(&self.context, true)?).with(commands)?)
    }

    fn with_handles(&self, commands: Vec<Command<KernelRef>>, words: u64, most: u32) -> Result<Arc<dyn Prebuilt>> {
        self.context.enter()?;
        self.instantiate(self.rebuild(Template::new(&self.context, false)?).with_handles(commands, words, most)?)
    }

    fn alone(&self, node: u32) -> Result<Arc<dyn Prebuilt>> {
        if !self.shelf.has(node) {
            return Err(Error::Driver(format!("node {node} cannot run by itself")));
        }
        let command = Command { work: Work::Empty, after: Default::default(), nodes: [node].into_iter().collect() };
        match self.alone.lock().entry(node) {
            Entry::Occupied(built) => Ok(built.get().clone()),
            Entry::Vacant(place) => Ok(place.insert(self.prebuild(vec![command])?).clone()),
        }
    }
}
