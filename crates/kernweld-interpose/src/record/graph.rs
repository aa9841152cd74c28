//! Turns a graph's description into a recording. A node that cannot be read is saved by its kind.

use super::code::{Code, Library};
use super::memory::ProgramMemory;
use crate::function::Function;
use crate::lease;
use crate::memory::{DriverMemory, Place};
use crate::node::{NOT_OUR_MEMORY, peculiarity};
use crate::program::{Description, What, params};
use crate::report::shortened;
use cudarc::driver::sys::{self, CUfunction, CUgraphExec};
use kernweld_cuda::call;
use kernweld_cuda::foreign::{KernelParams, NodeParams};
use kernweld_device::{Result, Target};
use kernweld_exec::record::{region, saved_target, saved_transfer};
use kernweld_exec::{demangled, pointers};
use kernweld_inspect::explanation::{Census, listed};
use kernweld_inspect::recording::{Launch, Node, Recording, Region, Work};
use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Range;

/// How many kinds of node an omission lists.
const MOST_LISTED: usize = 8;

/// A node's work, and why it is left to CUDA.
type Read = (Work, Option<String>);

struct Saver {
    recording: Recording,
    memory: DriverMemory,
    allocated: Vec<Range<u64>>,
    has_priorities: bool,
    library: Library,
    functions: HashMap<CUfunction, Code>,
}

/// All but the memory that the graph can reach.
///
/// # Safety
/// The program is launching `executable`, which does what the description says, on this device.
pub unsafe fn save(
    executable: CUgraphExec,
    description: &Description,
    device: i32,
) -> Result<(Recording, ProgramMemory)> {
    let by_priority = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    let (mut recording, mut flags) = (Recording::default(), 0);
    let (name, target) = card(device)?;
    (recording.description.device, recording.description.target) = (name, Some(saved_target(&target)));
    // SAFETY: the caller's promise.
    unsafe { call!(cuGraphExecGetFlags(executable, &mut flags))? };
    let allocation = |what: &What| if let What::Allocate(range) = what { Some(range.clone()) } else { None };
    let mut saver = Saver {
        recording,
        memory: DriverMemory { device },
        allocated: lease::merged(description.nodes.iter().filter_map(|node| allocation(&node.what)).collect()),
        has_priorities: flags & u64::from(by_priority.0) != 0,
        library: Library::default(),
        functions: HashMap::new(),
    };
    for node in &description.nodes {
        let (work, kept) =
            if node.is_enabled { saver.read(&node.what, node.function.as_deref()) } else { (Work::Empty, None) };
        let mut after = node.after.clone();
        after.sort_unstable();
        after.dedup();
        saver.recording.description.nodes.push(Node { label: None, after, work, kept });
    }
    Ok(saver.finish())
}

/// Asked directly, since opening the GPU would make its primary context current in place of the program's.
fn card(device: i32) -> Result<(String, Target)> {
    let mut name = [0u8; 256];
    // SAFETY: the driver gave out the device, and there is room for the name.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))? };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    Ok((name, kernweld_cuda::target_of(device)?))
}

impl Saver {
    fn read(&mut self, what: &What, function: Option<&Function>) -> Read {
        let params = match what {
            What::Empty | What::Allocate(_) | What::Free(_) => return (Work::Empty, None),
            What::Control(control) => return (Work::Control(*control), None),
            What::Unreadable(kind, why) => return (Work::Opaque((*kind).into()), Some(why.clone())),
            What::Params(params) => params,
        };
        let opaque = Work::Opaque(params::title(params).into());
        let transfer = match (params, function) {
            (NodeParams::Kernel(kernel), Some(function)) => return self.kernel(kernel, function),
            (NodeParams::Copy(copy), _) => params::copy(copy).map(kernweld_graph::Work::Copy),
            (NodeParams::Fill(fill), _) => params::fill(fill).map(kernweld_graph::Work::Fill),
            _ => return (opaque, None),
        };
        transfer.map_or_else(|why| (opaque, Some(why.to_string())), |work| self.transfer(&work))
    }

    fn transfer(&self, work: &kernweld_graph::Work) -> Read {
        let is_ours = |address| match self.memory.place(address) {
            _ if self.allocated.iter().any(|range| range.contains(&address)) => true,
            Place::Allocation(allocation) => !allocation.host_visible,
            Place::Mapped => true,
            Place::OtherGpu | Place::Unknown => false,
        };
        let kept = (!pointers(work).into_iter().all(is_ours)).then(|| NOT_OUR_MEMORY.into());
        (saved_transfer(work).unwrap_or(Work::Empty), kept)
    }

    fn kernel(&mut self, kernel: &KernelParams, function: &Function) -> Read {
        let add = || self.library.add(function, &mut self.recording);
        let Code { launch, refusal } = self.functions.entry(function.handle).or_insert_with(add).clone();
        let mut attributes = kernel.attributes.by_name();
        let launch = Launch {
            grid: kernel.grid(),
            block: kernel.block(),
            shared_bytes: kernel.launch.sharedMemBytes,
            cooperative: attributes.remove("cooperative").is_some(),
            arguments: kernel.arguments.to_vec(),
            parameters: kernel.layout.iter().map(|place| [place.start, place.len()]).collect(),
            attributes,
            ..launch
        };
        (Work::Kernel(launch), refusal.or(peculiarity(kernel, self.has_priorities).map(String::from)))
    }

    fn finish(mut self) -> (Recording, ProgramMemory) {
        let description = &mut self.recording.description;
        // Their addresses are fixed, but nothing is there to be read until the graph runs.
        description
            .regions
            .extend(self.allocated.into_iter().map(|range| Region { blank: true, ..region(range, false) }));
        description.regions.sort_by_key(|region| region.address);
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
