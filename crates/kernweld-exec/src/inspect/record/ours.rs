//! Records a launch of one of our own executables.

use super::{Outcome, Request, Subject, region, save};
use crate::inspect::names::Names;
use crate::snapshot::Snapshot;
use kernweld_compiler::Target;
use kernweld_device::{Extent, Pitched, Queue, Result, Transfer};
use kernweld_graph::{FlatNode, Work};
use kernweld_inspect::explanation::listed;
use kernweld_inspect::recording::{self as saved, Description, Place, Recording, Region};
use kernweld_ptx::{Initial, Module, Statement, Word};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// Whether an executable's next launch is to be saved, and how that went.
#[derive(Default)]
pub struct Recorder {
    wanted: Option<PathBuf>,
    has_launched: bool,
    pub outcome: Option<Outcome>,
}

impl Recorder {
    pub fn wanting(path: PathBuf) -> Recorder {
        Recorder { wanted: Some(path), ..Recorder::default() }
    }

    /// Whether no launch is to be saved, once the first has been made.
    pub fn is_idle(&self) -> bool {
        self.wanted.is_none()
    }

    /// Runs `launch`, and saves it if that has been asked for. Then it waits for `queue`, before and after.
    pub(crate) fn around(
        &mut self,
        state: &Snapshot,
        queue: &dyn Queue,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.has_launched, true);
        let for_caller = self.wanted.take().map(|path| Request { path, no_data: false });
        let is_for_command = for_caller.is_none();
        let for_command = || is_first.then(|| state.engine.settings.inspect.claim(state.number)).flatten();
        let Some(request) = for_caller.or_else(for_command) else { return launch() };

        queue.synchronize()?;
        let (mut unused, mut launched) = (Some(launch), None);
        let mut launch_once = || {
            let run = || unused.take().map_or(Ok(()), |launch| launch()).and_then(|()| queue.synchronize());
            launched.get_or_insert_with(run).clone()
        };
        let recording = Recording { description: describe(state), ..Recording::default() };
        let outcome = save(recording, &request, &Ours { state, queue }, &mut launch_once);
        if is_for_command {
            request.announce(state.number, &outcome);
        }
        self.outcome = Some(outcome);
        launch_once()
    }
}

struct Ours<'a> {
    state: &'a Snapshot,
    queue: &'a dyn Queue,
}

impl Subject for Ours<'_> {
    fn allocations(&self, pointers: &[u64]) -> Vec<Region> {
        let map = self.state.engine.memory.around(pointers);
        let distinct: BTreeMap<_, _> =
            pointers.iter().flat_map(|&pointer| map.around(pointer)).map(|found| (found.range.start, found)).collect();
        let is_temporary = |start| self.state.temporaries.iter().any(|it| it.bytes.start == start);
        let is_blank = |start| is_temporary(start) || !self.state.engine.memory.can_be_read(start);
        let regions = distinct.into_values().map(|found| region(found.range.clone(), found.host_visible));
        regions.map(|region| Region { blank: is_blank(region.address), ..region }).collect()
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let copy = Work::Copy(Transfer::linear(bytes.as_mut_ptr() as u64, address, bytes.len() as u64));
        // SAFETY: the caller's promise, and the wait ends the borrow.
        unsafe { self.queue.submit(&copy) }.and(self.queue.synchronize())
    }
}

pub fn saved_target(&Target { sm, processors, shared_bytes }: &Target) -> saved::Target {
    saved::Target { sm, processors, shared_bytes }
}

/// Work other than a kernel, as a file has it.
pub fn saved_transfer(work: &Work) -> Option<saved::Work> {
    let place = |Pitched { address, row_pitch, slice_pitch }| Place { address, row_pitch, slice_pitch };
    let size = |extent: Extent| [extent.row_bytes, extent.rows, extent.slices];
    Some(match work {
        Work::Kernel(_) => return None,
        Work::Copy(copy) => saved::Work::Copy { to: place(copy.to), from: place(copy.from), size: size(copy.extent) },
        Work::Fill(fill) => saved::Work::Fill {
            to: place(fill.to),
            size: size(fill.extent),
            value: fill.value,
            element_bytes: fill.element_bytes,
        },
        Work::Empty => saved::Work::Empty,
    })
}

/// The graph, with its modules' variables as its only regions.
fn describe(state: &Snapshot) -> Description {
    let (names, sources, info) = (Names::new(state), state.sources(), state.engine.device.info());
    let mut description = Description::default();
    let (mut modules, mut lost): (Vec<Arc<Module>>, _) = (Vec::new(), Vec::new());
    for (node, what) in (0..).zip(&state.graph.nodes) {
        let work = match what {
            // A replay has no conditional nodes, so it must not have their bodies' work.
            _ if state.branching_around(node).is_some() => None,
            FlatNode::Work(Work::Kernel(launch)) => {
                sources.get(&launch.kernel).and_then(|it| Some((it, it.module()?))).map(|(kernel, ptx)| {
                    let known = modules.iter().position(|module| Arc::ptr_eq(module, ptx));
                    let module = known.unwrap_or_else(|| {
                        description.regions.extend(variables_of(ptx, &kernel.variables, modules.len()));
                        modules.push(ptx.clone());
                        modules.len() - 1
                    });
                    saved::Work::Kernel(saved::Launch {
                        module: Some(module),
                        name: kernel.name.to_string(),
                        grid: launch.grid,
                        block: launch.block,
                        shared_bytes: launch.shared_bytes,
                        cooperative: launch.attributes.cooperative,
                        arguments: launch.args.to_vec(),
                        ..saved::Launch::default()
                    })
                })
            }
            FlatNode::Work(other) => saved_transfer(other),
            FlatNode::Opaque => None,
        };
        let is_inside = state.branching_around(node).is_some_and(|it| it.markers[0] != node);
        lost.extend((work.is_none() && !is_inside).then_some(node));
        description.nodes.push(saved::Node {
            label: names.label(node).label,
            after: state.graph.dependencies(node).to_vec(),
            work: work.unwrap_or_else(|| saved::Work::Opaque(names.title(node))),
            kept: None,
        });
    }
    if let Some(&first) = lost.first() {
        let (lost, first) = (listed(&names.census(&lost)), names.number(first));
        description.omissions.push(format!("not saved, and replayed as empty nodes: {lost}; first at {first}"));
    }
    description.omissions.extend(modules_omission(&modules));
    (description.device, description.target) = (info.name.clone(), Some(saved_target(&info.target)));
    description.modules = modules.iter().map(|module| module.to_string()).collect();
    description
}

/// What a replay of these modules may lack.
pub fn modules_omission(modules: &[Arc<Module>]) -> Option<String> {
    let bodies = modules.iter().flat_map(|module| module.functions()).flat_map(|function| &function.body);
    let calls_pointers =
        bodies.flat_map(|body| &body.statements).any(|statement| matches!(statement, Statement::Prototype(..)));
    calls_pointers
        .then(|| "not saved: function pointers and virtual objects in arguments or memory, if there are any".into())
}

/// The variables of the file's module `index`. Tables of functions are left out: loading the module sets them up again.
pub fn variables_of(module: &Module, addresses: &BTreeMap<Word, u64>, index: usize) -> Vec<Region> {
    let is_function =
        |value: &Initial| matches!(value, Initial::Address { name, .. } if module.variable(name).is_none());
    let plain = module.variables().filter(|variable| !variable.initial.iter().flatten().any(is_function));
    let located = plain.filter_map(|variable| {
        let address = *addresses.get(&variable.name)?;
        let name = Some(saved::Variable { module: index, name: variable.name.to_string() });
        Some(Region { variable: name, ..region(address..address + variable.bytes(), false) })
    });
    located.collect()
}
