//! Works out what each node touches, what it costs, and how freely it may be fused.

use super::cost::Cost;
use super::lower::{self, Lowering};
use crate::footprint::{Footprint, Footprints};
use crate::kernel::flatten::Piece;
use crate::kernel::summary::AccessKind;
use crate::kernel::{Analysis, Convergence};
use crate::{Allocation, GaveUp, Kernel, Kernels, Level, MemoryMap, Obstacle, Options, parallel};
use kernweld_graph::{FlatGraph, FlatNode, Launch, LaunchAttributes, Work};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Bounds the time and memory that footprints take.
const MAX_ACCESSES: usize = 2 << 20;

pub struct Node<'a> {
    pub role: Role<'a>,
    /// `None` for a fence or an empty node.
    pub footprint: Option<Arc<Footprint>>,
    /// Why it is not fused as freely as it might be.
    pub obstacle: Option<Obstacle>,
}

pub enum Role<'a> {
    /// It may block or have any effect, so it runs as it is and keeps its edges.
    Fence,
    Empty,
    /// It runs as it is, after whatever its footprint conflicts with.
    AsItIs,
    Fusable(Box<Fusable<'a>>),
}

pub struct Fusable<'a> {
    pub launch: Cow<'a, Launch>,
    pub kernel: &'a Kernel,
    pub analysis: &'a Analysis,
    /// It may share a block with other nodes, and not only a launch.
    pub can_chain: bool,
    pub cost: Cost,
    /// For each piece of the arguments.
    pub uses: Vec<Use>,
    /// Updates have changed some of its arguments.
    pub is_updated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// A number that addresses or branches depend on, which is worth writing into the code.
    Shapes,
    Data,
    /// May change from one launch to the next.
    Varies,
}

impl<'a> Node<'a> {
    pub fn fusable(&self) -> Option<&Fusable<'a>> {
        match &self.role {
            Role::Fusable(fusable) => Some(fusable),
            _ => None,
        }
    }

    fn fence(obstacle: Obstacle) -> Self {
        Node { role: Role::Fence, footprint: None, obstacle: Some(obstacle) }
    }
}

impl Fusable<'_> {
    pub fn blocks(&self) -> u64 {
        self.launch.grid.iter().map(|&size| u64::from(size)).product()
    }
}

/// The shared memory that one block needs, static and dynamic.
pub fn shared_bytes(analysis: &Analysis, dynamic: u32) -> u32 {
    let align = |bytes: u32| bytes.next_multiple_of(analysis.code.shared_alignment);
    if analysis.traits.uses_shared { align(analysis.code.static_shared_bytes) + align(dynamic) } else { 0 }
}

/// The map with the module variables that `kernels` use.
pub fn with_variables<'k>(memory: &MemoryMap, kernels: impl Iterator<Item = &'k Kernel>) -> MemoryMap {
    let mut memory = memory.clone();
    for piece in kernels.flat_map(Kernel::analysis).flat_map(|analysis| &analysis.code.pieces) {
        if let Piece::Variable { address, bytes } = *piece
            && memory.holding(&(address..address + bytes)).is_none()
        {
            memory.insert(Allocation { range: address..address + bytes, host_visible: false });
        }
    }
    memory
}

pub fn analyse<'a>(
    graph: &'a FlatGraph,
    kernels: &'a Kernels,
    memory: &MemoryMap,
    options: &Options,
) -> Result<(Lowering, Vec<Node<'a>>), GaveUp> {
    let memory = with_variables(memory, kernels.values().map(|kernel| &**kernel));
    let sites = |node: &FlatNode| match node {
        FlatNode::Work(Work::Kernel(launch)) => Some(kernels.get(&launch.kernel)?.analysis().ok()?.summary.sites.len()),
        _ => Some(2),
    };
    let accesses: usize = graph.nodes.iter().flat_map(sites).sum();
    if accesses > MAX_ACCESSES {
        return Err(GaveUp(format!(
            "its nodes have {accesses} loads and stores, and the compiler takes at most {MAX_ACCESSES}"
        )));
    }
    let (memory, lowering) = (&memory, lowering(graph, kernels));
    let nodes = parallel::in_runs(&graph.nodes, accesses, |first, flat| {
        let footprints = Footprints::new(memory, options.level == Level::Full);
        let mut analyser = Analyser { kernels, memory, options, lowering, footprints };
        (first as u32..).zip(flat).map(|(index, flat)| analyser.node(index, flat)).collect()
    });
    Ok((lowering, nodes))
}

/// The commonest block size and size of access among the graph's kernels.
fn lowering(graph: &FlatGraph, kernels: &Kernels) -> Lowering {
    let (mut threads, mut units) = (BTreeMap::<u32, usize>::new(), BTreeMap::<u32, usize>::new());
    for node in &graph.nodes {
        let FlatNode::Work(Work::Kernel(launch)) = node else { continue };
        if let [width @ (64 | 128 | 256 | 512 | 1024), 1, 1] = launch.block {
            *threads.entry(width).or_default() += 1;
        }
        let analysis = kernels.get(&launch.kernel).and_then(|kernel| kernel.analysis().ok());
        if let Some(bytes @ (4 | 8 | 16)) = analysis.and_then(|it| it.summary.sites.last()).map(|site| site.bytes()) {
            *units.entry(bytes).or_default() += 1;
        }
    }
    let commonest = |counts: BTreeMap<u32, usize>| counts.into_iter().max_by_key(|entry| entry.1).map(|entry| entry.0);
    let usual = Lowering::default();
    Lowering { threads: commonest(threads).unwrap_or(usual.threads), unit: commonest(units).unwrap_or(usual.unit) }
}

struct Analyser<'a, 'b> {
    kernels: &'a Kernels,
    memory: &'b MemoryMap,
    options: &'b Options,
    lowering: Lowering,
    footprints: Footprints<'b>,
}

impl<'a> Analyser<'a, '_> {
    fn node(&mut self, index: u32, flat: &'a FlatNode) -> Node<'a> {
        let footprint = match flat {
            FlatNode::Opaque => return Node::fence(Obstacle::Opaque),
            FlatNode::Work(Work::Empty) => return Node { role: Role::Empty, footprint: None, obstacle: None },
            FlatNode::Work(Work::Kernel(launch)) => return self.launch(index, Cow::Borrowed(launch)),
            FlatNode::Work(Work::Copy(copy)) => {
                let boxes = [(AccessKind::Read, copy.from), (AccessKind::Write, copy.to)];
                Footprint::of_boxes(&boxes, copy.extent, self.memory)
            }
            FlatNode::Work(Work::Fill(fill)) => {
                Footprint::of_boxes(&[(AccessKind::Write, fill.to)], fill.extent, self.memory)
            }
        };
        let obstacle = match (&footprint.accesses, self.lowering.launch(flat)) {
            (Ok(_), Some(launch)) => return self.launch(index, launch),
            (Ok(_), None) => Obstacle::LargeTransfer,
            (Err(why), _) => why.clone(),
        };
        Node { role: Role::AsItIs, footprint: Some(Arc::new(footprint)), obstacle: Some(obstacle) }
    }

    fn launch(&mut self, index: u32, launch: Cow<'a, Launch>) -> Node<'a> {
        let Some(kernel) = lower::builtin(launch.kernel).or(self.kernels.get(&launch.kernel).map(|kernel| &**kernel))
        else {
            return Node::fence(Obstacle::NoPtx);
        };
        let analysis = match kernel.analysis() {
            Ok(_) if launch.attributes != LaunchAttributes::default() => {
                return Node::fence(Obstacle::Attributes);
            }
            Ok(analysis) => analysis,
            Err(why) => return Node::fence(why.clone()),
        };
        let changed: Vec<_> = self.options.varying.range((index, 0)..=(index, u32::MAX)).map(|word| word.1).collect();
        let classify = |(&piece, &steers): (&Piece, &bool)| {
            let is_wide = piece.value(&launch.args) >> 32 != 0 || self.memory.is_pointer(piece.value(&launch.args));
            match piece {
                // A pointer that an access goes through decides the dependencies.
                _ if is_wide && steers => Use::Data,
                Piece::Argument { offset, bytes }
                    if changed.iter().any(|&word| word < offset + bytes && offset < word + 4) =>
                {
                    Use::Varies
                }
                _ if steers => Use::Shapes,
                _ => Use::Data,
            }
        };
        let mut uses: Vec<_> = analysis.code.pieces.iter().zip(&analysis.summary.steers).map(classify).collect();
        let footprint = self.footprint(&launch, analysis, &mut uses);
        let as_it_is = match &analysis.unfoldable {
            Err(why) => Some(why.clone()),
            _ if shared_bytes(analysis, launch.shared_bytes) > self.options.target.shared_bytes => {
                Some(Obstacle::SharedMemory)
            }
            _ => None,
        };
        if as_it_is.is_some() {
            return Node { role: Role::AsItIs, footprint: Some(footprint), obstacle: as_it_is };
        }
        let obstacle = footprint.accesses.as_ref().err().cloned().or(unchainable(&launch, analysis));
        let cost = Cost::of(&launch, analysis, &footprint, &self.options.target);
        let (can_chain, is_updated) = (obstacle.is_none(), !changed.is_empty());
        let fusable = Fusable { launch, kernel, analysis, can_chain, cost, uses, is_updated };
        Node { role: Role::Fusable(Box::new(fusable)), footprint: Some(footprint), obstacle }
    }

    /// An index that varies is unknown, and so is taken to stay in its allocation. That is not safe for 64 bits, which
    /// may hold the distance between two allocations, nor for an index that has left already. Those are made not to vary.
    fn footprint(&mut self, launch: &Launch, analysis: &Analysis, uses: &mut [Use]) -> Arc<Footprint> {
        let indices: Vec<_> =
            (0..uses.len()).filter(|&at| uses[at] == Use::Varies && analysis.summary.steers[at]).collect();
        let general = self.footprints.of(launch, analysis, |piece| uses[piece] == Use::Varies);
        if indices.is_empty() || !general.known().iter().any(|access| access.is_assumed) {
            return general;
        }
        let exact = self.footprints.of(launch, analysis, |_| false);
        if indices.iter().all(|&at| analysis.code.pieces[at].bits() < 64) && general.is_borne_out_by(&exact) {
            return general;
        }
        indices.into_iter().for_each(|at| uses[at] = Use::Data);
        exact
    }
}

/// Why a launch's blocks cannot run as parts of a larger block, with other code after them.
fn unchainable(launch: &Launch, analysis: &Analysis) -> Option<Obstacle> {
    let (traits, threads) = (&analysis.traits, launch.block.iter().product::<u32>());
    let is_convergent = match analysis.convergence {
        Convergence::Always => true,
        Convergence::InWholeWarps => launch.block[0].is_multiple_of(32),
        Convergence::Unknown => false,
    };
    let needs_whole_warps =
        traits.has_warp_exchange || traits.has_reduction || threads > 32 && (traits.has_barrier || traits.uses_shared);
    if traits.needs_own_block {
        Some(Obstacle::OwnBlock)
    } else if !is_convergent {
        Some(Obstacle::Divergence)
    } else if needs_whole_warps && !threads.is_multiple_of(32) {
        Some(Obstacle::PartialWarp)
    } else {
        None
    }
}
