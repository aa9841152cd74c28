//! The pipeline. A pass is a file, which opens with why it is correct.

mod branches;
mod calls;
mod chains;
mod commands;
pub mod dependencies;
mod effects;
mod enumerate;
mod exposure;
mod footprints;
mod layout;
mod loops;
mod packing;
mod regions;
mod rehearsals;
mod repeats;
mod roles;
mod slots;
pub mod specialise;
mod spreading;
mod tables;
mod temporaries;
mod watched;
mod waves;

pub use waves::fits_one_kernel;

use crate::compilation::{Compilation, Node};
use crate::lower::Lowering;
use crate::program::{Launch, Programs, Window};
use crate::{GaveUp, Kernels, Level, MemoryMap, Options, Plan, Strategy, cost};
use kernweld_graph::FlatGraph;

/// Larger graphs keep their plain plan.
const MAX_NODES: usize = 1 << 18;

/// What holds for every strategy.
pub fn analyse<'a>(
    graph: &'a FlatGraph,
    kernels: &'a Kernels,
    given: &'a MemoryMap,
    options: &'a Options,
) -> Result<Compilation<'a>, GaveUp> {
    if graph.nodes.len() > MAX_NODES {
        return Err(GaveUp(format!("it has {} nodes, and the compiler takes at most {MAX_NODES}", graph.nodes.len())));
    }
    let lowering = Lowering::suiting(graph, kernels);
    let memory = calls::with_variables(given, kernels);
    let mut nodes = understand(graph, kernels, &memory, options, lowering)?;
    effects::apply(&mut nodes, options, &memory);
    enumerate::loose(&mut nodes, (&memory, &options.memo));
    let arguments = calls::place_indexed_arguments(&mut nodes);
    roles::assign(&mut nodes, &memory, &options.target);
    branches::absorb(&mut nodes, options, &memory);
    let mut regions = regions::cut(graph, &nodes);
    watched::keep_order(&mut nodes, &mut regions);
    for region in regions.iter().filter(|_| options.level == Level::Full && !options.lessons.forbids_pins) {
        repeats::drop(graph, &mut nodes, region);
    }
    // Before any table is trusted, since the launch that runs if its check fails may read anything.
    let transients = temporaries::find(&mut nodes, options);
    let (mut needs, mut unrefined) = dependencies::find(graph, &nodes, &regions, options.level);
    for region in regions.iter_mut().filter(|_| options.level == Level::Full) {
        tables::trust(&mut nodes, region, &mut needs, (&memory, options), dependencies::refine);
    }
    if enumerate::unowned(&mut nodes, &needs, (&memory, &options.memo)) {
        (needs, unrefined) = dependencies::find(graph, &nodes, &regions, options.level);
    }
    loops::absorb(&mut nodes, &mut regions, options);
    let is_cold = options.target.has_dependent_launch() && cost::is_cold(&nodes);
    let memory = given;
    Ok(Compilation {
        graph,
        kernels,
        memory,
        options,
        nodes,
        arguments,
        regions,
        needs,
        unrefined,
        is_cold,
        transients,
    })
}

/// The nodes of a graph, each with the footprint that it could be given at best.
pub fn footprints<'a>(
    graph: &'a FlatGraph,
    kernels: &Kernels,
    memory: &MemoryMap,
    options: &Options,
) -> Result<Vec<Node<'a>>, GaveUp> {
    let memory = calls::with_variables(memory, kernels);
    let mut nodes = understand(graph, kernels, &memory, options, Lowering::default())?;
    enumerate::inexact(&mut nodes, (&memory, &options.memo));
    Ok(nodes)
}

fn understand<'a>(
    graph: &'a FlatGraph,
    kernels: &Kernels,
    memory: &MemoryMap,
    options: &Options,
    lowering: Lowering,
) -> Result<Vec<Node<'a>>, GaveUp> {
    let mut launches = calls::lower(graph, memory, &options.target, lowering);
    options.lessons.reshaped.iter().for_each(|&node| launches[node as usize] = None);
    let variants = specialise::run(&launches, kernels, memory, options);
    let mut nodes = calls::nodes(graph, launches, variants, kernels, memory, options);
    footprints::find(graph, &mut nodes, memory)?;
    Ok(nodes)
}

/// What a strategy decides. Two that agree on this give the same plan.
#[derive(PartialEq, Eq)]
pub struct Outline {
    /// For each region.
    pub windows: Vec<Vec<Window>>,
    spreads: bool,
}

pub fn outline(compilation: &Compilation, strategy: Strategy) -> Outline {
    let windows = compilation.regions.iter().map(|region| chains::windows(compilation, region, strategy)).collect();
    let can_spread = |node: &Node| spreading::factor(node, &compilation.options.target) > 1;
    Outline { windows, spreads: strategy == Strategy::Waves && compilation.nodes.iter().any(can_spread) }
}

/// For each region.
pub fn launches<'a>(compilation: &'a Compilation, outline: &Outline, programs: &mut Programs<'a>) -> Vec<Vec<Launch>> {
    let gather = |(region, it): (_, &Vec<_>)| waves::gather(compilation, region, (it, outline.spreads), programs);
    compilation.regions.iter().zip(&outline.windows).map(gather).collect()
}

/// `None` if the plan would have too much code.
pub fn plan(compilation: &Compilation, outline: &Outline) -> Option<Plan> {
    let mut programs = Programs::default();
    let launches = launches(compilation, outline, &mut programs);
    let layouts = slots::assign(&programs, &launches);
    let mut plan = commands::link(compilation, &programs, &layouts, &launches)?;
    plan.exposure = exposure::find(compilation, &launches).into();
    debug_assert_eq!(plan.verify(compilation.graph), Ok(()));
    Some(plan)
}
