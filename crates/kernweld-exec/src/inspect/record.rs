//! Saving a launch: the graph, its kernels, and all the memory that it can reach, before and after.
//!
//! Any aligned 8-byte word that points into an allocation is taken for a pointer, in arguments and in memory alike.

use super::names::Names;
use super::say;
use crate::snapshot::{Snapshot, words};
use kernweld_compiler::Kernel;
use kernweld_device::{Error, Extent, Pitched, Queue, Result, Transfer};
use kernweld_graph::{FlatNode, Work};
use kernweld_inspect::Progress;
use kernweld_inspect::explanation::listed;
use kernweld_inspect::recording::{self as saved, Contents, Description, Place, Recording, Region};
use kernweld_ptx::{Initial, Module, Statement};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Where allocations can lie. It rules out most floating-point data at once.
const ADDRESSES: Range<u64> = 4096..1 << 57;

/// Whether an executable's next launch is to be saved, and how that went.
#[derive(Default)]
pub struct Recorder {
    pub wanted: Option<PathBuf>,
    /// What could not be saved, or why nothing was.
    pub outcome: Option<std::result::Result<Vec<String>, String>>,
}

/// `kernweld record` saves one launch of a process.
static CLAIMED: AtomicBool = AtomicBool::new(false);

impl Recorder {
    /// Whether `kernweld record` is waiting for this graph.
    pub(crate) fn is_due(state: &Snapshot) -> bool {
        let inspect = &state.engine.settings.inspect;
        let is_chosen = inspect.graph.is_none_or(|graph| graph == state.number) && state.flow.is_none();
        inspect.record.is_some() && is_chosen && !CLAIMED.load(Ordering::Relaxed)
    }

    /// Runs `launch`, and saves it if that has been asked for. Then it waits for `queue`, before and after.
    pub(crate) fn around(
        &mut self,
        state: &Snapshot,
        queue: &dyn Queue,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_first = || self.wanted.is_none() && Recorder::is_due(state) && !CLAIMED.swap(true, Ordering::Relaxed);
        let for_command = state.engine.settings.inspect.record.as_ref().filter(|_| is_first());
        let Some(path) = self.wanted.take().or(for_command.cloned()) else { return launch() };

        queue.synchronize()?;
        let before = gather(state, queue);
        let launched = launch().and_then(|()| queue.synchronize());
        let outcome =
            before.map_err(|error| error.to_string()).and_then(|recording| finish(recording, queue, &launched, &path));
        match (for_command, &outcome) {
            (None, _) => {}
            (Some(_), Ok(omissions)) => {
                omissions.iter().for_each(|omission| say(&format!("kernweld: {omission}\n")));
                say(&format!("kernweld: recorded graph {} in {}\n", state.number, path.display()));
            }
            (Some(_), Err(why)) => say(&format!("kernweld: cannot record graph {}: {why}\n", state.number)),
        }
        self.outcome = Some(outcome);
        launched
    }
}

fn finish(
    mut recording: Recording,
    queue: &dyn Queue,
    launched: &Result<()>,
    path: &Path,
) -> std::result::Result<Vec<String>, String> {
    let Recording { description, contents } = &mut recording;
    description.failure = launched.as_ref().err().map(Error::to_string);
    let mut progress =
        Progress::new("reading the results", description.regions.iter().map(|region| region.bytes).sum());
    for (region, contents) in description.regions.iter_mut().zip(contents).filter(|_| launched.is_ok()) {
        let after = read(queue, region, &mut progress).map_err(|error| error.to_string())?;
        region.changed = after != contents.before;
        contents.after = region.changed.then_some(after);
    }
    drop(progress);
    recording.save(path).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    Ok(recording.description.omissions)
}

fn read(queue: &dyn Queue, region: &Region, progress: &mut Progress) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(region.bytes as usize).map_err(|error| Error::OutOfMemory(error.to_string()))?;
    bytes.resize(region.bytes as usize, 0);
    for (piece, address) in bytes.chunks_mut(Progress::STEP).zip((region.address..).step_by(Progress::STEP)) {
        let length = piece.len() as u64;
        let [to, from] = [piece.as_mut_ptr() as u64, address].map(|address| Pitched {
            address,
            row_pitch: length,
            slice_pitch: length,
        });
        let copy = Work::Copy(Transfer { to, from, extent: Extent { row_bytes: length, rows: 1, slices: 1 } });
        // SAFETY: the region is a live allocation or a side of one of the graph's copies, and the wait ends the borrow.
        unsafe { queue.submit(&copy) }.and(queue.synchronize())?;
        progress.advance(piece.len());
    }
    Ok(bytes)
}

fn place(Pitched { address, row_pitch, slice_pitch }: Pitched) -> Place {
    Place { address, row_pitch, slice_pitch }
}

fn size(extent: Extent) -> [u64; 3] {
    [extent.row_bytes, extent.rows, extent.slices]
}

/// The graph, with its memory as it is now.
fn gather(state: &Snapshot, queue: &dyn Queue) -> Result<Recording> {
    let (mut description, mut found) = (Description::default(), Vec::new());
    describe(state, &mut description, &mut found);
    let mut pointers: Vec<u64> = Vec::new();
    let mut sides = Vec::new();
    for node in &description.nodes {
        match &node.work {
            saved::Work::Kernel { arguments, .. } => pointers.extend(words(arguments)),
            saved::Work::Copy { to, from, size } => {
                sides.extend([to, from].map(|side| side.address..side.end(*size).unwrap_or(0)))
            }
            saved::Work::Fill { to, .. } => pointers.push(to.address),
            saved::Work::Empty => {}
        }
    }
    pointers.extend(sides.iter().map(|side| side.start));
    found.extend(allocations(state, pointers));
    found.extend(ordinary_memory(sides, &found));

    let mut regions: BTreeMap<u64, (Region, Vec<u8>)> = BTreeMap::new();
    while !found.is_empty() {
        let mut progress = Progress::new("reading memory", found.iter().map(|region| region.bytes).sum());
        for region in std::mem::take(&mut found) {
            let below = regions.range(..region.address + region.bytes).next_back();
            if region.bytes == 0 || below.is_some_and(|(start, (known, _))| start + known.bytes > region.address) {
                continue;
            }
            let bytes = read(queue, &region, &mut progress)?;
            let aligned = bytes.get(region.address.wrapping_neg() as usize % 8..).unwrap_or_default();
            found.extend(allocations(state, words(aligned).filter(|word| ADDRESSES.contains(word)).collect()));
            regions.insert(region.address, (region, bytes));
        }
    }
    let contents;
    (description.regions, contents) =
        regions.into_values().map(|(region, before)| (region, Contents { before, after: None })).unzip();
    Ok(Recording { description, contents })
}

fn region(range: Range<u64>, host: bool) -> Region {
    Region { address: range.start, bytes: range.end - range.start, host, variable: None, changed: false }
}

fn allocations(state: &Snapshot, mut pointers: Vec<u64>) -> Vec<Region> {
    pointers.sort_unstable();
    pointers.dedup();
    let map = state.engine.memory.around(&pointers);
    let distinct: BTreeMap<_, _> =
        pointers.iter().flat_map(|&pointer| map.around(pointer)).map(|found| (found.range.start, found)).collect();
    distinct.into_values().map(|found| region(found.range.clone(), found.host_visible)).collect()
}

/// The sides of copies that lie in no allocation, merged where they touch.
fn ordinary_memory(mut sides: Vec<Range<u64>>, allocations: &[Region]) -> Vec<Region> {
    let ends: BTreeMap<_, _> =
        allocations.iter().map(|region| (region.address, region.address + region.bytes)).collect();
    sides.retain(|side| ends.range(..=side.start).next_back().is_none_or(|(_, &end)| end <= side.start));
    sides.sort_by_key(|side| side.start);
    sides.dedup_by(|next, merged| {
        let touches = next.start <= merged.end;
        merged.end = if touches { merged.end.max(next.end) } else { merged.end };
        touches
    });
    sides.into_iter().map(|side| region(side, true)).collect()
}

/// Fills in all but the regions, and adds the modules' variables to `variables`.
fn describe(state: &Snapshot, description: &mut Description, variables: &mut Vec<Region>) {
    let (names, sources) = (Names::new(state), state.sources());
    let (mut modules, mut lost): (Vec<&Arc<Module>>, _) = (Vec::new(), Vec::new());
    for (node, what) in (0..).zip(&state.graph.nodes) {
        let work = match what {
            FlatNode::Work(Work::Kernel(launch)) if sources.contains_key(&launch.kernel) => {
                let kernel = &sources[&launch.kernel];
                let module =
                    modules.iter().position(|module| Arc::ptr_eq(module, &kernel.module)).unwrap_or_else(|| {
                        variables.extend(variables_of(kernel, modules.len()));
                        modules.push(&kernel.module);
                        modules.len() - 1
                    });
                saved::Work::Kernel {
                    module,
                    name: kernel.name.to_string(),
                    grid: launch.grid,
                    block: launch.block,
                    shared_bytes: launch.shared_bytes,
                    cooperative: launch.attributes.cooperative,
                    arguments: launch.args.to_vec(),
                }
            }
            FlatNode::Work(Work::Copy(copy)) => {
                saved::Work::Copy { to: place(copy.to), from: place(copy.from), size: size(copy.extent) }
            }
            FlatNode::Work(Work::Fill(fill)) => saved::Work::Fill {
                to: place(fill.to),
                size: size(fill.extent),
                value: fill.value,
                element_bytes: fill.element_bytes,
            },
            _ => {
                lost.extend((!names.is_empty(node)).then_some(node));
                saved::Work::Empty
            }
        };
        description.nodes.push(saved::Node {
            label: names.label(node).label,
            after: state.graph.dependencies(node).to_vec(),
            work,
        });
    }
    if let Some(&first) = lost.first() {
        let (lost, first) = (listed(&names.census(&lost)), names.number(first));
        description.omissions.push(format!("not saved, and replayed as empty nodes: {lost}; first at {first}"));
    }
    let bodies = modules.iter().flat_map(|module| module.functions()).flat_map(|function| &function.body);
    if bodies.flat_map(|body| &body.statements).any(|statement| matches!(statement, Statement::Prototype(..))) {
        description
            .omissions
            .push("not saved: function pointers and virtual objects in arguments or memory, if there are any".into());
    }
    description.device = state.engine.device.info().name.clone();
    description.modules = modules.iter().map(|module| module.to_string()).collect();
}

/// Tables of functions are left out: loading the module sets them up again.
fn variables_of(kernel: &Kernel, module: usize) -> impl Iterator<Item = Region> {
    let is_function =
        |value: &Initial| matches!(value, Initial::Address { name, .. } if kernel.module.variable(name).is_none());
    let plain = kernel.module.variables().filter(move |variable| !variable.initial.iter().flatten().any(is_function));
    plain.filter_map(move |variable| {
        let address = *kernel.variables.get(&variable.name)?;
        let name = Some(saved::Variable { module, name: variable.name.to_string() });
        Some(Region { variable: name, ..region(address..address + variable.bytes(), false) })
    })
}
