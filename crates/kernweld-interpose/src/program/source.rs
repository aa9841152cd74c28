//! The graph that an executable was made from, which is read only if that turns out to be worth while.
//!
//! Many graphs are launched once or twice, and cloning one costs a quarter as much as instantiating it. So the program's own
//! graph serves. If the program destroys it, we keep it instead, and before the program changes it, it is read.

use super::{Description, Functions, by_module, conditionals};
use crate::left_alone;
use crate::program::listing::{MOST_NESTING, MOST_NODES, kind_of};
use cudarc::driver::sys::{self, CUgraph, CUgraphNodeType::*, CUresult};
use kernweld_cuda::foreign::nodes;
use kernweld_cuda::{call, get};
use kernweld_device::Result;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// Before code is unloaded, graphs that may name it are read, up to this many nodes in all. The rest are given up.
const MOST_RESCUED_NODES: usize = 4096;

static HOLDS: Mutex<BTreeMap<usize, Weak<Hold>>> = Mutex::new(BTreeMap::new());

/// The sources that have not been read.
static UNREAD: Mutex<Unread> = Mutex::new(Unread { theirs: BTreeMap::new(), ours: BTreeMap::new() });

/// Stands for the graph of a source that a change to any graph may reach, as it nests others.
const ANY_GRAPH: usize = 0;

static HAS_USER_OBJECTS: AtomicBool = AtomicBool::new(false);
static HAS_LOST_NODES: AtomicBool = AtomicBool::new(false);
static LOST_CONTEXTS: AtomicU64 = AtomicU64::new(0);

/// Each by the graph whose changes reach it, and by its own address.
struct Unread {
    /// Those whose graphs are still the program's.
    theirs: BTreeMap<(usize, usize), Weak<Source>>,
    ours: BTreeMap<(usize, usize), Weak<Source>>,
}

/// Keeps a graph from being destroyed.
pub struct Hold {
    graph: usize,
    /// The program has destroyed it, as far as it knows.
    is_ours: AtomicBool,
    lost_contexts: u64,
    sources: Mutex<Vec<Weak<Source>>>,
}

/// The context of an executable.
#[derive(Clone, Copy)]
pub struct Home {
    pub context: usize,
    pub device: i32,
}

/// What a glance at a graph shows.
#[derive(Clone, Copy, Default)]
pub struct Glance {
    /// Those of conditional bodies aside.
    pub nodes: usize,
    /// It has allocation or free nodes.
    pub allocates: bool,
    /// It holds graphs that the program can change by handles of their own.
    nests: bool,
}

pub struct Source {
    /// The graph whose changes reach it.
    reached_from: usize,
    home: Home,
    glance: Glance,
    state: Mutex<State>,
}

enum State {
    Unread(Arc<Hold>),
    Read(Result<Description>),
}

impl Hold {
    pub(super) fn of(graph: CUgraph) -> Arc<Hold> {
        let mut holds = HOLDS.lock();
        holds.get(&graph.addr()).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (is_ours, sources) = Default::default();
            let hold =
                Arc::new(Hold { graph: graph.addr(), is_ours, lost_contexts: LOST_CONTEXTS.load(SeqCst), sources });
            holds.insert(graph.addr(), Arc::downgrade(&hold));
            hold
        })
    }

    /// Our graphs retain none of the program's user objects, so one that does must outlive their launches.
    pub(super) fn for_objects(graph: CUgraph) -> Option<Arc<Hold>> {
        HAS_USER_OBJECTS.load(SeqCst).then(|| Hold::of(graph))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = HOLDS.lock();
        if holds.get(&self.graph).is_some_and(|hold| hold.strong_count() == 0) {
            holds.remove(&self.graph);
        }
        drop(holds);
        if self.is_ours.load(SeqCst) {
            conditionals::forget(self.graph);
            if self.lost_contexts == LOST_CONTEXTS.load(SeqCst) {
                // SAFETY: the program has let go of the graph, and its context is still there.
                unsafe { sys::cuGraphDestroy(self.graph as CUgraph) };
            }
        }
    }
}

pub fn note_user_object() {
    HAS_USER_OBJECTS.store(true, SeqCst);
}

/// Says whether that had happened before.
pub fn note_lost_node() -> bool {
    HAS_LOST_NODES.swap(true, SeqCst)
}

pub(super) fn has_lost_nodes() -> bool {
    HAS_LOST_NODES.load(SeqCst)
}

pub fn note_lost_context() {
    LOST_CONTEXTS.fetch_add(1, SeqCst);
}

/// The program is destroying a graph. Gives the call's status if the graph is to be kept.
pub fn take_over(graph: usize) -> Option<u32> {
    let hold = HOLDS.lock().get(&graph).and_then(Weak::upgrade);
    let Some(hold) = hold else {
        conditionals::forget(graph);
        return None;
    };
    if hold.is_ours.swap(true, SeqCst) {
        return Some(CUresult::CUDA_ERROR_INVALID_VALUE as u32);
    }
    let (sources, Unread { theirs, ours }) = (hold.sources.lock(), &mut *UNREAD.lock());
    let keys = sources.iter().flat_map(|source| [graph, ANY_GRAPH].map(|graph| (graph, source.as_ptr().addr())));
    ours.extend(keys.filter_map(|key| theirs.remove_entry(&key)));
    Some(CUresult::CUDA_SUCCESS as u32)
}

/// The program is about to change this graph, or with `None` a node of any.
pub fn before_change(graph: Option<usize>) {
    let (first, last) = graph.map_or((ANY_GRAPH + 1, usize::MAX), |graph| (graph, graph));
    let reached = {
        let theirs = &UNREAD.lock().theirs;
        let of = |first, last| theirs.range((first, 0)..=(last, usize::MAX)).filter_map(|(_, it)| it.upgrade());
        Vec::from_iter(of(ANY_GRAPH, ANY_GRAPH).chain(of(first, last)))
    };
    // SAFETY: no code has been unloaded since these were instantiated, and a lost context's are given up.
    reached.iter().for_each(|source| unsafe { source.read() });
}

/// The program is about to unload code.
pub fn before_unloading() {
    let unread = {
        let Unread { theirs, ours } = &*UNREAD.lock();
        Vec::from_iter(theirs.values().chain(ours.values()).filter_map(Weak::upgrade))
    };
    let mut nodes = 0;
    for source in unread {
        nodes += source.glance.nodes;
        if nodes <= MOST_RESCUED_NODES {
            // SAFETY: as in `before_change`.
            unsafe { source.read() };
        } else {
            source.settle(|_| Err(left_alone("the program unloaded code before kernweld had read it")));
        }
    }
}

impl Home {
    /// # Safety
    /// A context is current.
    pub unsafe fn current() -> Result<Home> {
        // SAFETY: the caller's promise.
        unsafe { Ok(Home { context: get!(cuCtxGetCurrent())?.addr(), device: get!(cuCtxGetDevice())? }) }
    }

    /// Calls `ask` with the GPU's architecture, while the context is current.
    ///
    /// # Safety
    /// The context is live.
    pub(super) unsafe fn visit<T>(self, ask: impl FnOnce(u32) -> Result<T>) -> Result<T> {
        let sm = kernweld_cuda::target_of(self.device)?.sm.unwrap_or(0);
        // SAFETY: the caller's promise, and the thread is left as it was.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.context as _))?;
            let answer = ask(sm);
            get!(cuCtxPopCurrent_v2()).and(answer)
        }
    }

    /// # Safety
    /// The context, the graph and its functions are live, and no other thread changes the graph.
    pub(super) unsafe fn describe(self, graph: CUgraph, functions: &mut Functions) -> Result<Description> {
        // SAFETY: the caller's promise.
        unsafe { self.visit(|sm| Description::of(graph, sm, functions, &mut by_module())) }
    }
}

impl Glance {
    /// # Safety
    /// The graph is live, and no other thread changes it.
    pub unsafe fn at(graph: CUgraph) -> Result<Glance> {
        let (mut glance, mut unread) = (Glance::default(), vec![(graph, 0)]);
        while let Some((graph, depth)) = unread.pop() {
            // SAFETY: the caller's promise, and a child lives as long as its node.
            unsafe {
                for node in nodes(graph)? {
                    let kind = kind_of(node)?;
                    let is = |known: sys::CUgraphNodeType| kind == known as u32;
                    glance.nodes += 1;
                    glance.allocates |= is(CU_GRAPH_NODE_TYPE_MEM_ALLOC) || is(CU_GRAPH_NODE_TYPE_MEM_FREE);
                    glance.nests |= is(CU_GRAPH_NODE_TYPE_GRAPH) || is(CU_GRAPH_NODE_TYPE_CONDITIONAL);
                    if is(CU_GRAPH_NODE_TYPE_GRAPH) {
                        let mut child = std::ptr::null_mut();
                        call!(cuGraphChildGraphNodeGetGraph(node, &mut child))?;
                        let is_too_much = depth == MOST_NESTING || glance.nodes > MOST_NODES;
                        glance.allocates |= is_too_much;
                        unread.extend((!is_too_much).then_some((child, depth + 1)));
                    }
                }
            }
        }
        Ok(glance)
    }
}

impl Source {
    /// # Safety
    /// The driver has just instantiated the graph in that context.
    pub(super) unsafe fn new(graph: CUgraph, home: Home, glance: Glance) -> Arc<Source> {
        let hold = Hold::of(graph);
        let reached_from = if glance.nests { ANY_GRAPH } else { graph.addr() };
        let source = Arc::new(Source { reached_from, home, glance, state: Mutex::new(State::Unread(hold.clone())) });
        let mut sources = hold.sources.lock();
        sources.retain(|earlier| earlier.strong_count() > 0);
        UNREAD.lock().theirs.insert(source.key(), sources.push_mut(Arc::downgrade(&source)).clone());
        source
    }

    pub fn home(&self) -> Home {
        self.home
    }

    fn key(&self) -> (usize, usize) {
        (self.reached_from, std::ptr::from_ref(self).addr())
    }

    fn strike_off(&self) {
        let Unread { theirs, ours } = &mut *UNREAD.lock();
        theirs.remove(&self.key()).or_else(|| ours.remove(&self.key()));
    }

    fn settle(&self, describe: impl FnOnce(CUgraph) -> Result<Description>) {
        let mut state = self.state.lock();
        if let State::Unread(hold) = &*state {
            *state = State::Read(describe(hold.graph as CUgraph));
            self.strike_off();
        }
    }

    /// # Safety
    /// The context and the graph's functions are live.
    unsafe fn read(&self) {
        // SAFETY: the caller's promise. The graph is held, and a thread that would change it comes here first.
        self.settle(|graph| unsafe { self.home.describe(graph, &mut Functions::default()) });
    }

    /// It is asked for once.
    ///
    /// # Safety
    /// The context is live.
    pub(super) unsafe fn take_description(&self) -> Result<Description> {
        // SAFETY: the caller's promise, and it would have been read before any code was unloaded.
        unsafe { self.read() };
        let State::Read(description) = &mut *self.state.lock() else { unreachable!("it has been read") };
        description.as_mut().map(std::mem::take).map_err(|why| why.clone())
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.strike_off();
    }
}
