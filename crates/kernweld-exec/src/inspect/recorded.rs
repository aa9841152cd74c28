//! Plans a recorded graph as it would be planned where it was made. Nothing is loaded, and nothing runs.

use super::{NodeLabel, Subject, demangled, explanation};
use crate::snapshot::Snapshot;
use crate::{
    CONDITION_WORDS, Controls, Cubin, Engine, Foreign, LoadedKernel, MachineCode, Memory, Origin, Outcome, Setter,
    Settings, Source, Summary, loader,
};
use kernweld_compiler::{Allocation, GaveUp, Kernel, MemoryMap, Options, Target};
use kernweld_device::{Device, Error, Resources, Result};
use kernweld_graph::{Extent, Fill, FlatGraph, FlatNode, KernelId, Launch, LaunchAttributes, Pitched, Transfer, Work};
use kernweld_inspect::explanation::Explanation;
use kernweld_inspect::recording::{self as saved, Description, Place, Recording};
use kernweld_ptx::{Module, Word};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The largest launch that any device takes.
const MOST_BLOCKS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MOST_THREADS: u64 = 1024;

/// Where the words of conditional handles are taken to be. No GPU has memory there.
const WORDS: u64 = 1 << 46 | 1 << 20;

/// `host` is any device. A recording that names no target, as in format 1, is planned for it.
pub fn explain_recording(recording: &Recording, host: Arc<dyn Device>, mut settings: Settings) -> Result<Explanation> {
    let description = &recording.description;
    let recorded_target = description.target.as_ref().map(|&saved::Target { sm, processors, shared_bytes }| Target {
        sm,
        processors: processors.max(1),
        shared_bytes,
    });
    (settings.plan_for, settings.wait) = (settings.plan_for.or(recorded_target), true);
    settings.machine_code = MachineCode::Planned;
    let engine = Engine::new(host, Arc::new(RecordedMemory::of(description)), settings);

    let mut reader = Reader::new(&engine, recording)?;
    let (mut graph, mut controls) = (FlatGraph::default(), Controls::new(WORDS));
    for (index, node) in description.nodes.iter().enumerate() {
        let mut after = node.after.clone();
        after.sort_unstable();
        after.dedup();
        let flat = match node.work {
            saved::Work::Control(control) => controls.add(index as u32, control)?,
            _ => reader.node(node).map_err(|why| Error::BadCode(format!("the recording's node {index} {why}")))?,
        };
        graph.push(flat, after);
    }
    let mut state = Snapshot::new(&engine, graph, reader.kernels, Arc::new(|_| String::new()));
    (state.number, state.labeller) = (0, Some(labeller(description)));
    state.set_branchings(controls.finish()?);

    require_arguments(&state)?;
    Ok(plan(&state))
}

/// A kernel's code says how many bytes of arguments it takes, and the compiler relies on having them.
fn require_arguments(state: &Snapshot) -> Result<()> {
    let sources = state.sources();
    let is_short = |node: &FlatNode| {
        let FlatNode::Work(Work::Kernel(launch)) = node else { return false };
        let code = sources.get(&launch.kernel).and_then(|kernel| kernel.ir().ok());
        code.is_some_and(|code| launch.args.len() < code.header.argument_bytes as usize)
    };
    match state.graph.nodes.iter().position(is_short) {
        Some(node) => Err(Error::BadCode(format!("the recording's node {node} has too few arguments"))),
        None => Ok(()),
    }
}

fn plan(state: &Snapshot) -> Explanation {
    let (engine, sources, (memory, _)) = (&state.engine, state.sources(), state.memory());
    let branchings = state.branchings.values().cloned().collect();
    let options = Options { branchings, ..Options::new(engine.settings.level, engine.target().clone()) };
    let (subject, strategy) = (Subject::new(state, sources, memory, options), state.strategies()[0]);
    let planned = subject.plan(strategy).and_then(|plan| plan.ok_or(GaveUp("its plan would be too large".into())));
    let summary = Summary { kernels: state.kernel_summaries(), subject: Some(subject.into()), ..Summary::default() };
    match planned.map_err(|why| format!("the compiler gave up: {why}")) {
        Ok(plan) => {
            plan.kernels.iter().for_each(|kernel| loader::dump(engine, kernel));
            explanation(state, &summary, &plan, Some(strategy))
        }
        Err(why) => {
            let summary = Summary { outcome: Outcome::Plain(why.clone()), failure: Some(why), ..summary };
            explanation(state, &summary, &kernweld_compiler::plain(&state.graph), None)
        }
    }
}

/// A kernel's name, or a node's kind.
fn title(work: &saved::Work) -> String {
    match work {
        saved::Work::Kernel(launch) => demangled(&launch.name),
        saved::Work::Copy { .. } => "copy".into(),
        saved::Work::Fill { .. } => "fill".into(),
        saved::Work::Empty => "empty".into(),
        saved::Work::Opaque(kind) => kind.clone(),
        saved::Work::Control(control) => control.title().into(),
    }
}

fn labeller(description: &Description) -> super::Labeller {
    let labels: Vec<_> =
        description.nodes.iter().map(|node| (node.label.clone(), title(&node.work), node.kept.clone())).collect();
    Arc::new(move |node| {
        let (label, kind, why) = labels[node as usize].clone();
        Some(NodeLabel { path: vec![node], label, kind, why })
    })
}

/// The allocations that the compiler was, or would have been, shown.
struct RecordedMemory(MemoryMap);

impl RecordedMemory {
    fn of(description: &Description) -> RecordedMemory {
        let mut map = MemoryMap::default();
        map.is_mapped_once = description.regions.iter().all(|region| !region.mapped);
        for region in description.regions.iter().filter(|region| !region.mapped) {
            map.insert(Allocation { range: region.address..region.end(), host_visible: region.host });
        }
        map.insert(Allocation { range: WORDS..WORDS + 4 * CONDITION_WORDS, host_visible: false });
        map.is_mapped_once = !description.regions.iter().any(|region| region.mapped);
        RecordedMemory(map)
    }
}

impl Memory for RecordedMemory {
    fn generation(&self) -> u64 {
        0
    }

    fn around(&self, _: &[u64]) -> MemoryMap {
        self.0.clone()
    }
}

/// Stands for a kernel's code on a device, which planning never needs.
#[derive(Debug)]
struct Unloaded;

impl kernweld_device::Kernel for Unloaded {
    fn resources(&self) -> Resources {
        Resources::default()
    }
}

type Variables = Arc<BTreeMap<Word, u64>>;

/// With the kernel's name.
type Ptx = (Arc<Module>, Word, Variables);

/// A kernel's code as the file has it.
struct Saved {
    cubin: Option<Cubin>,
    variables: BTreeMap<String, [u64; 2]>,
    ptx: Option<Ptx>,
}

impl Origin for Saved {
    fn cubin(&self) -> std::result::Result<Cubin, String> {
        self.cubin.clone().ok_or("it has no machine code".into())
    }

    fn variable(&self, name: &str) -> Option<u64> {
        self.variables.get(name).map(|&[address, _]| address)
    }

    fn ptx(&self) -> std::result::Result<Kernel, String> {
        let (module, name, variables) = self.ptx.clone().ok_or("it has no PTX")?;
        Ok(Kernel::new(module, name, variables))
    }
}

struct Reader<'a> {
    engine: &'a Engine,
    loads: &'a [saved::Load],
    cubins: Vec<Cubin>,
    /// Each with its variables' addresses.
    modules: Vec<(Arc<Module>, Variables)>,
    /// By module, load and name.
    ids: BTreeMap<(Option<usize>, Option<usize>, &'a str), KernelId>,
    kernels: BTreeMap<KernelId, LoadedKernel>,
    setters: BTreeMap<KernelId, Setter>,
}

impl<'a> Reader<'a> {
    fn new(engine: &'a Engine, Recording { description, cubins, .. }: &'a Recording) -> Result<Reader<'a>> {
        let mut addresses = vec![BTreeMap::new(); description.modules.len()];
        for region in &description.regions {
            if let Some(variable) = &region.variable {
                addresses[variable.module].insert(variable.name.as_str().into(), region.address);
            }
        }
        let parse = |(text, addresses): (&String, _)| {
            let module = kernweld_ptx::parse(text).and_then(|module| kernweld_ptx::verify(&module).map(|()| module));
            let module =
                module.map_err(|error| Error::BadCode(format!("the recording's PTX cannot be read: {error}")))?;
            Ok((Arc::new(module), Arc::new(addresses)))
        };
        let modules = description.modules.iter().zip(addresses).map(parse).collect::<Result<_>>()?;
        let cubins = cubins.iter().map(|cubin| Arc::new(cubin.clone()) as Cubin).collect();
        Ok(Reader {
            engine,
            loads: &description.loads,
            cubins,
            modules,
            ids: BTreeMap::new(),
            kernels: BTreeMap::new(),
            setters: BTreeMap::new(),
        })
    }

    /// An error is the rest of a sentence about the node.
    fn node(&mut self, node: &'a saved::Node) -> std::result::Result<FlatNode, &'static str> {
        let pitched = |Place { address, row_pitch, slice_pitch }| Pitched { address, row_pitch, slice_pitch };
        let extent = |[row_bytes, rows, slices]: [u64; 3]| {
            let bytes = row_bytes.checked_mul(rows).and_then(|bytes| bytes.checked_mul(slices));
            bytes.map(|_| Extent { row_bytes, rows, slices }).ok_or("moves more bytes than there are")
        };
        Ok(FlatNode::Work(match node.work {
            _ if node.kept.is_some() => return Ok(FlatNode::Opaque),
            saved::Work::Opaque(_) | saved::Work::Control(_) => return Ok(FlatNode::Opaque),
            saved::Work::Kernel(ref launch) => Work::Kernel(self.launch(launch)?),
            saved::Work::Copy { to, from, size } => {
                Work::Copy(Transfer { to: pitched(to), from: pitched(from), extent: extent(size)? })
            }
            saved::Work::Fill { to, size, value, element_bytes } => {
                Work::Fill(Fill { to: pitched(to), extent: extent(size)?, value, element_bytes })
            }
            saved::Work::Empty => Work::Empty,
        }))
    }

    fn launch(&mut self, launch: &'a saved::Launch) -> std::result::Result<Launch, &'static str> {
        let threads = launch.block.iter().fold(1u64, |all, &side| all.saturating_mul(side.into()));
        let has_grid = launch.grid.iter().zip(MOST_BLOCKS).all(|(side, most)| (1..=most).contains(side));
        if !has_grid || !(1..=MOST_THREADS).contains(&threads) {
            return Err("has a grid or a block that no device takes");
        }
        let ptx = self.ptx(launch)?;
        let next = KernelId(self.ids.len() as u64);
        let kernel = *self.ids.entry((launch.module, launch.load, &launch.name)).or_insert(next);
        self.kernels.entry(kernel).or_insert_with(|| {
            let load = launch.load.map(|load| &self.loads[load]);
            let cubin = load.map(|load| self.cubins[load.cubin].clone());
            let saved = Saved { cubin, variables: load.map(|load| load.variables.clone()).unwrap_or_default(), ptx };
            let source = match saved.ptx().and_then(|code| Setter::of(&code)) {
                Ok(Some(setter)) => {
                    let module = Arc::new(self.setters.entry(kernel).or_insert(setter).module.clone());
                    Source::Ptx(Arc::new(Kernel::new(module, launch.name.as_str().into(), Arc::default())))
                }
                _ => Source::Foreign(Foreign::new(self.engine, &launch.name, saved)),
            };
            LoadedKernel { source, code: Arc::new(Unloaded) }
        });
        let setter = self.setters.get(&kernel);
        Ok(Launch {
            kernel,
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes,
            args: setter
                .map_or_else(|| launch.arguments.as_slice().into(), |it| it.arguments(&launch.arguments, WORDS)),
            attributes: LaunchAttributes { cooperative: launch.cooperative, ..LaunchAttributes::default() },
        })
    }

    fn ptx(&self, launch: &saved::Launch) -> std::result::Result<Option<Ptx>, &'static str> {
        let Some((module, variables)) = launch.module.map(|index| &self.modules[index]) else { return Ok(None) };
        let function = module.function(&launch.name).filter(|function| function.is_kernel && function.body.is_some());
        function.ok_or("names a kernel that its module lacks")?;
        Ok(Some((module.clone(), launch.name.as_str().into(), variables.clone())))
    }
}
