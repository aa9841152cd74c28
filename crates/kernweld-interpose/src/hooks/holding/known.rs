//! What has been learnt of the streams, functions, memory and graphs that calls name, so that the driver is asked once.

use super::super::{graphs, work};
use super::KNOWS_GRAPHS;
use crate::function::Function;
use crate::memory::{DriverMemory, Place};
use crate::node::peculiarity;
use crate::program::{Description, What, params};
use cudarc::driver::sys::CUstream;
use kernweld_compiler::{Allocation, is_answer};
use kernweld_cuda::foreign::{self, KernelParams, NodeParams};
use kernweld_device::{Event, KernelRef, Pitched, Work};
use kernweld_exec::rounds::{Call, Calls, MOST_GRAPH_NODES};
use kernweld_exec::{Home, Kin};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

/// Passing more of a graph's updates on to a round takes longer than the launch that is saved.
const MOST_UPDATES: u32 = 16;

#[derive(Default)]
pub struct Known {
    pub streams: FxHashMap<u64, Stream>,
    /// By a context and the handle that the program gives. `None` for one that the driver does not describe.
    handles: FxHashMap<(usize, usize), Option<Arc<Code>>>,
    pub functions: FxHashMap<u64, Arc<Code>>,
    /// Those that copies and fills have named, by their GPU and start.
    allocations: BTreeMap<(u64, i32), Arc<Allocation>>,
    /// How often some have been forgotten.
    pub frees: u64,
    graphs: FxHashMap<usize, Graph>,
    updates: u64,
}

pub struct Stream {
    pub home: Home,
    pub kin: Kin,
    /// Ours, which is recorded only where nothing ahead can block.
    pub event: Option<Arc<dyn Event>>,
}

pub struct Code {
    /// Its `CUfunction`.
    pub id: u64,
    pub name: String,
    pub kernel: KernelRef,
    pub layout: Vec<Range<usize>>,
    pub bytes: usize,
}

/// The memory of a copy or fill, for as long as it has not been freed.
pub type Allocations = Vec<Weak<Allocation>>;

/// One of the program's executables.
struct Graph {
    version: u64,
    /// How many it has had since its last launch.
    updates: u32,
    /// Whether its nodes could all be held, when they were last read.
    may_be_held: bool,
    is_in_a_round: bool,
    /// That of its latest launch, if that has been written for the holder.
    stream: Option<u64>,
}

impl Code {
    fn new(function: &Function, layout: Vec<Range<usize>>) -> Arc<Code> {
        let (id, name) = (function.handle.addr() as u64, function.name.clone());
        let kernel = foreign::kernel(function.handle, &name, layout.iter().map(|place| place.start).collect());
        Arc::new(Code { id, name, kernel, bytes: layout.iter().map(|place| place.end).max().unwrap_or(0), layout })
    }
}

/// The handle that a stream's key stands for, in its context.
pub fn handle_of(stream: u64) -> CUstream {
    (if stream & 1 == 1 { 1 } else { stream as usize }) as CUstream
}

impl Known {
    /// # Safety
    /// The program is using the stream, and the context is current.
    #[inline]
    pub unsafe fn is_stream_of(&mut self, stream: u64, context: usize) -> bool {
        if !self.streams.contains_key(&stream) {
            // SAFETY: the caller's promise.
            let found = unsafe { work::home_of(handle_of(stream)) };
            self.streams.extend(found.map(|(home, kin)| (stream, Stream { home, kin, event: None })));
        }
        self.streams.get(&stream).is_some_and(|it| it.home.context == context)
    }

    /// Its rounds have gone.
    pub fn forget_stream(&mut self, stream: u64) {
        let Some(Stream { event: Some(event), .. }) = self.streams.remove(&stream) else { return };
        if self.graphs.values().any(|graph| graph.is_in_a_round && graph.stream == Some(stream)) {
            // Their next launches can be ordered after those that were held in no other way.
            let _ = event.synchronize();
        }
        work::forget_event(foreign::event(&*event).addr());
    }

    /// # Safety
    /// The program is launching this function, or this kernel of a library, in the current context.
    #[inline]
    pub unsafe fn function(&mut self, context: usize, handle: usize) -> Option<&Code> {
        let describe = || {
            // SAFETY: the caller's promise.
            let function = unsafe { Function::of_launch(handle, 0) }.ok()?;
            let code = Code::new(&function, function.layout(None).ok()?);
            Some(self.functions.entry(code.id).or_insert(code).clone())
        };
        self.handles.entry((context, handle)).or_insert_with(describe).as_deref()
    }

    /// One that [`Known::function`] has given.
    #[inline]
    pub fn described(&self, context: usize, handle: usize) -> Option<&Code> {
        self.handles.get(&(context, handle))?.as_deref()
    }

    pub fn forget_functions(&mut self) {
        self.handles.clear();
        self.functions.clear();
        // A module's variables go with it.
        self.forget_allocations(None);
    }

    /// Shows `visit` the memory of a copy or fill, its destination first. `None` unless that keeps within the own memory of its
    /// stream's GPU, or is a small copy from there to pinned memory. Any other may have to wait, or be staged, within its call.
    /// That GPU's context is current.
    fn visit_memory<K>(&mut self, stream: u64, work: &Work<K>, mut visit: impl FnMut(&Arc<Allocation>)) -> Option<()> {
        let device = self.streams.get(&stream)?.home.device;
        let mut find = |side: Pitched, extent, may_be_pinned: bool| {
            self.allocation_of(device, side.span(extent))
                .filter(|it| may_be_pinned || !it.host_visible)
                .map(|it| visit(&it))
        };
        match work {
            Work::Copy(it) => {
                find(it.to, it.extent, is_answer(it.extent)).and_then(|()| find(it.from, it.extent, false))
            }
            Work::Fill(it) => find(it.to, it.extent, false),
            _ => Some(()),
        }
    }

    /// `None` if the work cannot be held.
    pub fn allocations_of<K>(&mut self, stream: u64, work: &Work<K>) -> Option<Allocations> {
        let mut all = Allocations::new();
        self.visit_memory(stream, work, |it| all.push(Arc::downgrade(it))).map(|()| all)
    }

    /// Writes a copy or fill, and says whether it is one to the host.
    pub fn write<K>(&mut self, stream: u64, work: &Work<K>, out: &mut Call) -> Option<bool> {
        let mut is_to_host = false;
        self.visit_memory(stream, work, |it| is_to_host |= it.host_visible)?;
        match work {
            Work::Copy(copy) if is_to_host => out.answer(stream, copy),
            Work::Copy(copy) => out.copy(stream, copy),
            Work::Fill(fill) => out.fill(stream, fill),
            _ => return None,
        }
        Some(is_to_host)
    }

    fn allocation_of(&mut self, device: i32, span: Range<u64>) -> Option<Arc<Allocation>> {
        let holds = |it: &Allocation| it.range.start <= span.start && span.end <= it.range.end;
        let below = self.allocations.range(..=(span.start, i32::MAX)).next_back();
        if let Some((_, known)) = below.filter(|((_, owner), it)| *owner == device && holds(it)) {
            return Some(known.clone());
        }
        let memory = DriverMemory { device };
        let Place::Allocation(found) = memory.place(span.start) else { return None };
        (holds(&found) && (!found.host_visible || memory.is_pinned(span.start))).then_some(())?;
        let found = Arc::new(found);
        // A pool may have grown.
        self.frees += u64::from(self.allocations.insert((found.range.start, device), found.clone()).is_some());
        Some(found)
    }

    /// Those that hold the address, or else all.
    pub fn forget_allocations(&mut self, address: Option<u64>) {
        let before = self.allocations.len();
        let holder = address.and_then(|it| self.allocations.range(..=(it, i32::MAX)).next_back());
        match (address, holder) {
            (None, _) => self.allocations.clear(),
            // Each GPU that has used pinned memory has an entry for it.
            (Some(address), Some((&(start, _), it))) if it.range.contains(&address) => {
                self.allocations.extract_if((start, i32::MIN)..=(start, i32::MAX), |_, _| true).for_each(drop);
            }
            _ => {}
        }
        self.frees += u64::from(self.allocations.len() != before);
    }

    /// `None` unless this launch of one of the program's executables may be held.
    pub fn version_of_graph(&mut self, handle: usize, stream: u64) -> Option<u64> {
        if !self.graphs.contains_key(&handle) {
            let may_be_held = graphs::with_description(handle, false, |it| self.nodes_in(it, stream).is_some())?;
            KNOWS_GRAPHS.fetch_or(may_be_held, Relaxed);
            self.updates += 1;
            self.graphs.insert(
                handle,
                Graph { version: self.updates, updates: 0, may_be_held, is_in_a_round: false, stream: None },
            );
        }
        let graph = self.graphs.get_mut(&handle).filter(|graph| graph.may_be_held)?;
        // Nothing would order it after a launch on another stream.
        let is_on_its_stream = graph.stream.replace(stream) == Some(stream);
        (std::mem::take(&mut graph.updates) <= MOST_UPDATES && is_on_its_stream).then_some(graph.version)
    }

    pub fn nodes_of_graph(&mut self, handle: usize, stream: u64) -> Option<Calls> {
        let nodes = graphs::with_description(handle, true, |it| self.nodes_in(it, stream)).flatten();
        let graph = self.graphs.get_mut(&handle)?;
        (graph.may_be_held, graph.is_in_a_round) = (nodes.is_some(), true);
        nodes
    }

    fn nodes_in(&mut self, description: &Description, stream: u64) -> Option<Calls> {
        let (mut nodes, mut call) = (Calls::default(), Call::default());
        (description.nodes.len() <= MOST_GRAPH_NODES && !description.has_start_edges).then_some(())?;
        // A capture gives its nodes attributes that only tune them.
        let context = self.streams.get(&stream)?.home.context;
        let is_plain =
            |it: &KernelParams| peculiarity(it, true).is_none() && [0, context].contains(&it.launch.ctx.addr());
        for node in description.nodes.iter().filter(|node| node.is_enabled) {
            let work: Work<()> = match (&node.what, &node.function) {
                (What::Empty, _) => continue,
                (What::Params(NodeParams::Kernel(it)), Some(function)) if is_plain(it) => {
                    let id = function.handle.addr() as u64;
                    let code = self.functions.entry(id).or_insert_with(|| Code::new(function, it.layout.to_vec()));
                    let (shape, shared) = ([it.grid(), it.block()], it.launch.sharedMemBytes);
                    call.kernel(stream, id, shape, shared, code.bytes).copy_from_slice(&it.arguments);
                    nodes.push(call.said());
                    continue;
                }
                (What::Params(NodeParams::Copy(copy)), _) => Work::Copy(params::copy(copy).ok()?),
                (What::Params(NodeParams::Fill(fill)), _) => Work::Fill(params::fill(fill).ok()?),
                _ => return None,
            };
            self.write(stream, &work, &mut call).filter(|is_to_host| !is_to_host)?;
            nodes.push(call.said());
        }
        Some(nodes)
    }

    pub fn is_version(&self, handle: usize, version: u64) -> bool {
        self.graphs.get(&handle).is_some_and(|graph| graph.version == version)
    }

    pub fn note_update(&mut self, handle: usize) {
        self.updates += 1;
        if let Some(graph) = self.graphs.get_mut(&handle) {
            (graph.version, graph.updates) = (self.updates, graph.updates.saturating_add(1));
        }
    }

    /// If an executable's launches may have been held on another stream than this, an event that comes after them.
    pub fn note_move(&mut self, handle: usize, stream: Option<u64>) -> Option<Arc<dyn Event>> {
        let graph = self.graphs.get_mut(&handle)?;
        let before = graph.stream.take_if(|before| Some(*before) != stream).filter(|_| graph.is_in_a_round)?;
        self.streams.get(&before)?.event.clone()
    }

    /// Says whether any round has had it.
    pub fn forget_graph(&mut self, handle: usize) -> bool {
        self.graphs.remove(&handle).is_some_and(|graph| graph.is_in_a_round)
    }

    /// `None` if its function has gone.
    pub fn bind(&self, work: Work<u64>) -> Option<Work<KernelRef>> {
        let kernel = if let Work::Kernel(it) = &work { Some(&self.functions.get(&it.kernel)?.kernel) } else { None };
        Some(work.map_kernel(|_| kernel.expect("it has been found").clone()))
    }
}
