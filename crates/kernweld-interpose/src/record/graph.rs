//! Describes any graph of the driver's, with its children expanded. A node that cannot be read is saved by its kind.

use super::code::{Code, Library};
use super::memory::ProgramMemory;
use crate::function::Function;
use crate::listing::{Listed, MOST_NESTING, nodes_in_order};
use crate::memory::DriverMemory;
use crate::node::require_device_memory;
use crate::params::{self, KernelNode};
use crate::report::shortened;
use cudarc::driver::sys::{self, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeType::*};
use kernweld_cuda::{call, get};
use kernweld_device::{Result, Target};
use kernweld_exec::demangled;
use kernweld_exec::record::{region, saved_target, saved_transfer};
use kernweld_inspect::explanation::{Census, listed};
use kernweld_inspect::recording::{Launch, Node, Recording, Region, Work};
use std::collections::HashMap;
use std::ffi::CStr;

const KINDS: [(sys::CUgraphNodeType, &str); 13] = [
    (CU_GRAPH_NODE_TYPE_KERNEL, "kernel"),
    (CU_GRAPH_NODE_TYPE_MEMCPY, "copy"),
    (CU_GRAPH_NODE_TYPE_MEMSET, "fill"),
    (CU_GRAPH_NODE_TYPE_HOST, "host function"),
    (CU_GRAPH_NODE_TYPE_GRAPH, "child graph"),
    (CU_GRAPH_NODE_TYPE_EMPTY, "empty"),
    (CU_GRAPH_NODE_TYPE_WAIT_EVENT, "event wait"),
    (CU_GRAPH_NODE_TYPE_EVENT_RECORD, "event record"),
    (CU_GRAPH_NODE_TYPE_MEM_ALLOC, "allocation"),
    (CU_GRAPH_NODE_TYPE_MEM_FREE, "free"),
    (CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, "memory operations"),
    (CU_GRAPH_NODE_TYPE_CONDITIONAL, "conditional"),
    (CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT, "semaphore wait"),
];

/// How many kinds of node an omission lists.
const MOST_LISTED: usize = 8;

/// A node's work, and why it is left to CUDA.
type Read = (Work, Option<String>);

struct Describer {
    recording: Recording,
    memory: DriverMemory,
    sm: u32,
    has_priorities: bool,
    library: Library,
    functions: HashMap<CUfunction, Code>,
    seen: usize,
}

/// All but the memory that the graph can reach.
///
/// # Safety
/// The driver has just instantiated `graph` as `executable`, and no other thread uses it.
pub unsafe fn describe(executable: CUgraphExec, graph: CUgraph) -> Result<(Recording, ProgramMemory)> {
    let by_priority = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    let (mut recording, mut flags) = (Recording::default(), 0);
    // SAFETY: the caller's promise, by which a context is current.
    unsafe {
        let device = get!(cuCtxGetDevice())?;
        let (name, target) = card(device)?;
        (recording.description.device, recording.description.target) = (name, Some(saved_target(&target)));
        call!(cuGraphExecGetFlags(executable, &mut flags))?;
        let mut describer = Describer {
            recording,
            memory: DriverMemory { device },
            sm: target.sm.unwrap_or(0),
            has_priorities: flags & u64::from(by_priority.0) != 0,
            library: Library::default(),
            functions: HashMap::new(),
            seen: 0,
        };
        describer.add_graph(graph, None, 0)?;
        Ok(describer.finish())
    }
}

/// Asked directly, since opening the GPU would make its primary context current in place of the program's.
fn card(device: i32) -> Result<(String, Target)> {
    let mut name = [0u8; 256];
    // SAFETY: the driver gave out the device, and there is room for the name.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))? };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    Ok((name, kernweld_cuda::target_of(device)?))
}

impl Describer {
    fn push(&mut self, (work, kept): Read, after: Vec<u32>) -> u32 {
        let nodes = &mut self.recording.description.nodes;
        nodes.push(Node { label: None, after, work, kept });
        nodes.len() as u32 - 1
    }

    /// A node that ends when all of `nodes` have.
    fn join(&mut self, nodes: Vec<u32>) -> u32 {
        if let [only] = nodes[..] { only } else { self.push((Work::Empty, None), nodes) }
    }

    /// Adds a graph whose roots wait for `entry`, and returns the nodes that end it.
    ///
    /// # Safety
    /// As for `describe`.
    unsafe fn add_graph(&mut self, graph: CUgraph, entry: Option<u32>, depth: usize) -> Result<Vec<u32>> {
        // SAFETY: the caller's promise.
        let listing = unsafe { nodes_in_order(graph, &mut self.seen)? };
        let (mut ends, mut is_leaf): (Vec<u32>, _) = (Vec::new(), vec![true; listing.len()]);
        for Listed { node, kind, after } in listing {
            after.iter().for_each(|&(before, _)| is_leaf[before] = false);
            let mut after: Vec<_> =
                after.iter().map(|&(before, _)| ends[before]).chain(entry.filter(|_| after.is_empty())).collect();
            after.sort_unstable();
            after.dedup();
            // SAFETY: it is a live node of that kind.
            ends.push(unsafe {
                if kind == CU_GRAPH_NODE_TYPE_GRAPH as u32 && depth < MOST_NESTING {
                    self.add_child(node, after, depth)?
                } else {
                    let read = self.read(node, kind);
                    self.push(read, after)
                }
            });
        }
        Ok(ends.into_iter().zip(is_leaf).filter_map(|(end, is_leaf)| is_leaf.then_some(end)).collect())
    }

    /// # Safety
    /// It is a live child node.
    unsafe fn add_child(&mut self, node: CUgraphNode, after: Vec<u32>, depth: usize) -> Result<u32> {
        let (entry, mut child) = ((!after.is_empty()).then(|| self.join(after)), std::ptr::null_mut());
        // SAFETY: the caller's promise.
        let leaves = unsafe {
            call!(cuGraphChildGraphNodeGetGraph(node, &mut child))?;
            self.add_graph(child, entry, depth + 1)?
        };
        Ok(self.join(if leaves.is_empty() { Vec::from_iter(entry) } else { leaves }))
    }

    /// # Safety
    /// It is a live node of that kind.
    unsafe fn read(&mut self, node: CUgraphNode, kind: u32) -> Read {
        let known = KINDS.iter().find(|(known, _)| *known as u32 == kind);
        let opaque = Work::Opaque(known.map_or("other node", |(_, name)| name).into());
        // SAFETY: the caller's promise.
        let read = unsafe {
            match known.map(|&(known, _)| known) {
                Some(CU_GRAPH_NODE_TYPE_KERNEL) => self.kernel(node),
                Some(CU_GRAPH_NODE_TYPE_MEMCPY) => {
                    params::copy(node).map(|it| self.transfer(kernweld_graph::Work::Copy(it)))
                }
                Some(CU_GRAPH_NODE_TYPE_MEMSET) => {
                    params::fill(node).map(|it| self.transfer(kernweld_graph::Work::Fill(it)))
                }
                Some(CU_GRAPH_NODE_TYPE_EMPTY) => Ok((Work::Empty, None)),
                Some(CU_GRAPH_NODE_TYPE_MEM_ALLOC) => self.allocation(node).map(|()| (opaque.clone(), None)),
                _ => Ok((opaque.clone(), None)),
            }
        };
        read.unwrap_or_else(|why| (opaque, Some(why.to_string())))
    }

    fn transfer(&self, work: kernweld_graph::Work) -> Read {
        let kept = require_device_memory(&self.memory, &work).err().map(|why| why.to_string());
        (saved_transfer(&work).unwrap_or(Work::Empty), kept)
    }

    /// Its address is fixed, but nothing is there to be read until the graph runs.
    ///
    /// # Safety
    /// It is a live allocation node.
    unsafe fn allocation(&mut self, node: CUgraphNode) -> Result<()> {
        let mut params = std::mem::MaybeUninit::<sys::CUDA_MEM_ALLOC_NODE_PARAMS>::zeroed();
        // SAFETY: the caller's promise. Only two numbers are read, which are valid whatever the rest holds.
        let (address, bytes) = unsafe {
            call!(cuGraphMemAllocNodeGetParams(node, params.as_mut_ptr()))?;
            ((*params.as_ptr()).dptr, (*params.as_ptr()).bytesize as u64)
        };
        let region = Region { mapped: true, blank: true, ..region(address..address + bytes, false) };
        self.recording.description.regions.push(region);
        Ok(())
    }

    /// # Safety
    /// It is a live kernel node.
    unsafe fn kernel(&mut self, handle: CUgraphNode) -> Result<Read> {
        // SAFETY: the caller's promise.
        let node = unsafe { KernelNode::new(handle)? };
        let function = node.function()?;
        if !self.functions.contains_key(&function) {
            // SAFETY: a live node's function is live.
            let described = unsafe { Function::new(handle, function, node.params.kern, self.sm)? };
            self.functions.insert(function, self.library.add(&described, &mut self.recording));
        }
        let Code { launch, layout, refusal } = self.functions[&function].clone();
        let mut attributes = node.attributes();
        let launch = Launch {
            grid: node.grid(),
            block: node.block(),
            shared_bytes: node.params.sharedMemBytes,
            cooperative: attributes.remove("cooperative").is_some(),
            // SAFETY: the layout is the function's.
            arguments: unsafe { node.arguments(&layout) }.ok_or(crate::left_alone("its arguments cannot be read"))?,
            attributes: attributes.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            ..launch
        };
        Ok((Work::Kernel(launch), refusal.or(node.peculiarity(self.has_priorities).map(String::from))))
    }

    fn finish(mut self) -> (Recording, ProgramMemory) {
        let description = &mut self.recording.description;
        merge_graph_allocations(&mut description.regions);
        let mut lost = Census::new();
        for node in &description.nodes {
            let name = match &node.work {
                Work::Kernel(Launch { module: None, load: None, name, .. }) => demangled(name),
                Work::Opaque(kind) => kind.clone(),
                _ => continue,
            };
            *lost.entry(shortened(&name)).or_insert(0) += 1;
        }
        if !lost.is_empty() {
            let more = if lost.len() > MOST_LISTED { " and others" } else { "" };
            let lost = listed(&lost.into_iter().take(MOST_LISTED).collect());
            description.omissions.push(format!("saved by name only, and replayed as empty nodes: {lost}{more}"));
        }
        description.omissions.extend(self.library.omission());
        (self.recording, ProgramMemory(self.memory))
    }
}

/// A graph gives out the same addresses again once it has freed them, and regions must not overlap.
fn merge_graph_allocations(regions: &mut Vec<Region>) {
    regions.sort_by_key(|region| region.address);
    regions.dedup_by(|next, merged| {
        let overlaps = next.blank && merged.blank && next.address < merged.end();
        if overlaps {
            merged.bytes = merged.end().max(next.end()) - merged.address;
        }
        overlaps
    });
}
