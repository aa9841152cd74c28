//! Decides which dependent nodes run in one launch.
//!
//! A region is cut into windows of consecutive levels of its true dependencies. Within a window, nodes that depend on
//! each other form a chain, which one block runs in order, so a block barrier is all the synchronisation that it needs.
//! Either the chain is folded, and one block does the work of all its nodes' blocks; or its nodes have the same grid and
//! each block's data is its own, and it keeps that grid. A window takes in the next level while the model says that
//! this beats another launch.

use crate::Strategy;
use crate::compilation::{Compilation, Region, Role};
use crate::cost;
use crate::footprint::Reach;
use crate::program::{Chain, Window};
use kernweld_graph::Dim3;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

/// What is known of a chain as it grows.
#[derive(Clone, Copy)]
struct Estimate {
    /// The grid that it can keep.
    grid: Option<Dim3>,
    can_chain: bool,
    is_single: bool,
    spread: f64,
    folded: f64,
    /// Its largest block, and on the CPU its smallest that has barriers. A barrier for part of a block would make the
    /// whole chain run there a thread at a time.
    widest: u32,
    narrowest_meeting: u32,
}

impl Estimate {
    fn of(compilation: &Compilation, node: u32) -> Estimate {
        match compilation.nodes[node as usize].fusable() {
            Some(it) => {
                let (grid, spread, folded) = (Some(it.launch.grid), it.cost.spread, it.cost.folded);
                let (widest, effects) = (it.launch.block.iter().product(), &it.analysis.effects);
                let meets = compilation.options.target.sm.is_none() && (effects.has_barrier || effects.uses_shared);
                let can_chain = compilation.nodes[node as usize].role == Role::InChains;
                let narrowest_meeting = if meets && widest != 32 { widest } else { u32::MAX };
                Estimate { grid, can_chain, is_single: true, spread, folded, widest, narrowest_meeting }
            }
            None => Estimate {
                grid: None,
                can_chain: false,
                is_single: true,
                spread: 0.0,
                folded: 0.0,
                widest: 0,
                narrowest_meeting: 0,
            },
        }
    }

    fn join(self, other: Estimate) -> Estimate {
        Estimate {
            grid: self.grid.filter(|_| self.grid == other.grid),
            can_chain: self.can_chain && other.can_chain,
            is_single: false,
            spread: self.spread + other.spread,
            folded: self.folded + other.folded,
            widest: self.widest.max(other.widest),
            narrowest_meeting: self.narrowest_meeting.min(other.narrowest_meeting),
        }
    }

    fn is_folded(self) -> bool {
        !self.is_single && self.grid.is_none_or(|grid| grid == [1, 1, 1])
    }

    fn time(self) -> f64 {
        match () {
            _ if !self.is_single && (!self.can_chain || self.narrowest_meeting < self.widest) => f64::INFINITY,
            _ if self.is_folded() => self.folded,
            _ => self.spread,
        }
    }
}

/// The chains of a window, as it grows.
#[derive(Default)]
struct Forest {
    members: FxHashMap<u32, usize>,
    sets: UnionFind<usize>,
    /// Right for the representative of each set.
    estimates: Vec<Estimate>,
    longest: f64,
    work: f64,
}

impl Forest {
    fn add(&mut self, compilation: &Compilation, level: &[u32]) {
        for &node in level {
            let this = self.sets.new_set();
            let mut estimate = Estimate::of(compilation, node);
            self.estimates.push(estimate);
            let mut reaches = compilation.needs[node as usize]
                .after
                .iter()
                .filter(|edge| self.members.contains_key(&edge.0))
                .peekable();
            if let Some(call) = compilation.nodes[node as usize].fusable()
                && reaches.peek().is_some()
                && reaches.all(|edge| edge.1 == Reach::Thread)
            {
                estimate.spread = call.cost.forwarded;
            }
            for (other, reach) in &compilation.needs[node as usize].after {
                let Some(&other) = self.members.get(other) else { continue };
                let joined = self.estimates[self.sets.find_mut(other)];
                if self.sets.union(this, other) {
                    estimate = estimate.join(joined);
                }
                estimate.grid.take_if(|_| *reach == Reach::Grid);
            }
            self.estimates[self.sets.find_mut(this)] = estimate;
            self.members.insert(node, this);
            self.longest = self.longest.max(estimate.time());
            self.work += compilation.nodes[node as usize].fusable().map_or(0.0, |it| it.cost.work);
        }
    }

    fn time(&self, compilation: &Compilation) -> f64 {
        cost::in_parallel(self.work, self.longest, &compilation.options.target)
    }
}

pub fn windows(compilation: &Compilation, region: &Region, strategy: Strategy) -> Vec<Window> {
    let needs = |node: u32| &compilation.needs[node as usize];
    let mut order: Vec<_> = region.nodes.iter().copied().filter(|&node| !needs(node).is_dropped).collect();
    order.sort_by_key(|&node| needs(node).rank);
    let (mut depths, mut levels) = (FxHashMap::<u32, usize>::default(), Window::new());
    for node in order {
        let depth = needs(node).after.iter().map(|edge| depths[&edge.0] + 1).max().unwrap_or(0);
        depths.insert(node, depth);
        levels.resize(levels.len().max(depth + 1), Vec::new());
        levels[depth].push(node);
    }

    let launch = cost::launch(&compilation.options.target);
    let launch = match strategy {
        Strategy::Balanced => launch,
        Strategy::Waves => f64::NEG_INFINITY,
        Strategy::Chains => 3.0 * launch,
    };
    let (mut windows, mut forest) = (Vec::<Window>::new(), Forest::default());
    for level in levels {
        let mut alone = Forest::default();
        alone.add(compilation, &level);
        let apart = forest.time(compilation) + launch + alone.time(compilation);
        forest.add(compilation, &level);
        match windows.last_mut().filter(|_| forest.time(compilation) <= apart) {
            Some(window) => window.push(level),
            None => {
                windows.push(vec![level]);
                forest = alone;
            }
        }
    }
    windows
}

/// The chains of some consecutive levels of a window.
pub fn chains(compilation: &Compilation, levels: &[Vec<u32>]) -> Vec<Chain> {
    let mut forest = Forest::default();
    levels.iter().for_each(|level| forest.add(compilation, level));
    let mut order = levels.concat();
    order.sort_unstable_by_key(|&node| (compilation.needs[node as usize].rank, node));
    let mut chains = indexmap::IndexMap::new();
    for node in order {
        let set = forest.sets.find_mut(forest.members[&node]);
        let is_folded = forest.estimates[set].is_folded();
        chains.entry(set).or_insert(Chain { nodes: Vec::new(), is_folded }).nodes.push(node);
    }
    let mut chains: Vec<_> = chains.into_values().collect();
    if compilation.options.target.sm.is_none() {
        // Chains that differ only in the order of a level then share a program. So its blocks keep the graph's order from
        // one launch to the next, and each finds its data in the same worker's cache.
        let depths: FxHashMap<_, _> =
            (0..).zip(levels).flat_map(|(depth, level)| level.iter().map(move |it| (it, depth))).collect();
        let kernel = |node: &u32| compilation.nodes[*node as usize].fusable().map(|it| it.launch.kernel);
        for chain in chains.iter_mut().filter(|chain| chain.is_folded) {
            chain.nodes.sort_by_key(|node| (depths[node], kernel(node)));
        }
    }
    chains
}
