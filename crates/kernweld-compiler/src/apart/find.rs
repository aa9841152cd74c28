//! Gives each launch its reason.
//!
//! A region runs in stages, each of some levels of its dependencies. One launch leads each stage, and its reason is why the
//! stage could not join the one before. Any other launch of the stage has the reason why it could not join the leader.

use super::conflict::Search;
use super::{Apart, Reason, Wait};
use crate::compilation::{Compilation, Node, Region, Role};
use crate::footprint::Reach;
use crate::program::{Instance, Launch, Programs, Window};
use crate::{Level, Obstacle, Strategy, cost, passes};
use rustc_hash::FxHashMap;

/// `windows` and `launches` are by region.
pub fn all(
    compilation: &Compilation,
    strategy: Strategy,
    windows: &[Vec<Window>],
    launches: &[Vec<Launch>],
    programs: &Programs,
) -> Vec<Apart> {
    let (mut found, mut fences) = (Vec::new(), Vec::<Option<u32>>::new());
    for ((region, windows), launches) in compilation.regions.iter().zip(windows).zip(launches) {
        let fence = region.after.iter().filter_map(|&earlier| fences[earlier]).max();
        let own = region.nodes.first().filter(|&&node| compilation.nodes[node as usize].role == Role::Fence);
        fences.push(own.copied().or(fence));
        found.extend((!region.checks.tables.is_empty()).then(|| alone(Vec::new(), Reason::Check)));
        found.extend(Finder::new(compilation, strategy, programs, region, windows, fence).reasons(launches));
    }
    found
}

fn alone(nodes: Vec<u32>, reason: Reason) -> Apart {
    Apart { nodes, reason, wait: None }
}

/// It serves one region.
struct Finder<'a> {
    compilation: &'a Compilation<'a>,
    strategy: Strategy,
    programs: &'a Programs<'a>,
    search: Search<'a>,
    /// The latest that the region comes after.
    fence: Option<u32>,
    levels: Vec<&'a [u32]>,
    level_of: FxHashMap<u32, usize>,
    /// The first level of each window.
    window_starts: Vec<usize>,
}

/// An edge from one stage into the next.
#[derive(Clone, Copy)]
struct Edge {
    earlier: u32,
    later: u32,
    reach: Reach,
}

/// How surely an edge keeps its nodes out of one launch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Nothing,
    Grids,
    Crossing,
    /// It is the user's, and was not looked into.
    Given,
    /// This node cannot be chained.
    Node(u32),
}

impl<'a> Finder<'a> {
    fn new(
        compilation: &'a Compilation<'a>,
        strategy: Strategy,
        programs: &'a Programs<'a>,
        region: &'a Region,
        windows: &'a [Window],
        fence: Option<u32>,
    ) -> Finder<'a> {
        let (mut levels, mut window_starts) = (Vec::new(), Vec::new());
        for window in windows {
            window_starts.push(levels.len());
            levels.extend(window.iter().map(Vec::as_slice));
        }
        let level_of = (0..).zip(&levels).flat_map(|(depth, level)| level.iter().map(move |&node| (node, depth)));
        let (level_of, search) = (level_of.collect(), Search::new(compilation, region));
        Finder { compilation, strategy, programs, search, fence, levels, level_of, window_starts }
    }

    fn node(&self, node: u32) -> &'a Node<'a> {
        &self.compilation.nodes[node as usize]
    }

    fn reasons(&self, launches: &[Launch]) -> Vec<Apart> {
        let (mut found, mut stages) = (Vec::new(), std::collections::BTreeMap::<usize, Vec<&Launch>>::new());
        for launch in launches {
            match *launch {
                Launch::Rehearsals(_) | Launch::InOrder(_) => found.push(alone(Vec::new(), Reason::Check)),
                Launch::While(..) => found.push(alone(launch.nodes(), Reason::Loop)),
                Launch::AsItIs(node) if self.node(node).fusable().is_none() => {
                    let obstacle = self.node(node).obstacle.clone();
                    found.extend(obstacle.map(|obstacle| alone(vec![node], Reason::Node(node, obstacle))));
                }
                Launch::AsItIs(_) | Launch::Wave(_) => {
                    let first_level = launch.nodes().iter().map(|node| self.level_of[node]).min();
                    stages.entry(first_level.unwrap_or(0)).or_default().push(launch);
                }
            }
        }
        for (level, mut stage) in stages {
            let leader = stage.remove(stage.iter().position(|launch| !self.is_large(launch)).unwrap_or(0));
            found.push(self.leader(leader.nodes(), level));
            found.extend(stage.into_iter().map(|launch| alone(launch.nodes(), self.beside(launch, leader))));
        }
        found
    }

    fn is_large(&self, launch: &Launch) -> bool {
        let fills = |blocks| cost::fills_device(blocks, &self.compilation.options.target);
        match launch {
            Launch::AsItIs(node) => self.node(*node).fusable().is_some_and(|call| fills(call.blocks())),
            _ => launch.parts().iter().flat_map(|part| &part.1).map(Instance::blocks).any(fills),
        }
    }

    fn beside(&self, launch: &Launch, leader: &Launch) -> Reason {
        let parts = || launch.parts().iter().chain(leader.parts());
        let instructions = parts().map(|part| self.programs[part.0].instructions()).sum();
        match () {
            _ if self.is_large(launch) => Reason::Large,
            _ if !passes::fits_one_kernel(parts().count(), instructions) => Reason::Code,
            _ => Reason::Unlike,
        }
    }

    /// Of the launch that leads the stage which starts at `level`.
    fn leader(&self, nodes: Vec<u32>, level: usize) -> Apart {
        let Some(own) = self.strongest(&nodes, level) else { return self.opening(nodes) };
        // Only too much code cuts a window.
        let is_cut = self.window_starts.binary_search(&level).is_err();
        let beside = || self.strongest(self.levels[level], level).filter(|&edge| self.hold(edge) > Hold::Nothing);
        let (reason, edge) = match self.hold(own) {
            _ if is_cut => (Reason::Code, own),
            Hold::Node(node) => (self.blame(node), own),
            Hold::Given if self.compilation.options.level == Level::Fuse => (Reason::EdgeKept, own),
            Hold::Given => (Reason::Node(own.later, Obstacle::Crowded), own),
            Hold::Crossing => (Reason::Crossing, own),
            Hold::Grids => (Reason::Grids, own),
            Hold::Nothing if self.strategy == Strategy::Waves => (Reason::Unchained, own),
            Hold::Nothing => match beside() {
                Some(edge) if let Hold::Node(node) = self.hold(edge) => (self.blame(node), edge),
                Some(edge) => (Reason::Level, edge),
                None => (Reason::Slower, own),
            },
        };
        let Edge { earlier, later, reach } = edge;
        let conflict = (self.hold(edge) != Hold::Given).then(|| self.search.conflict(earlier, later, reach)).flatten();

        // Blocks are taken to meet wherever a node may reach any byte, so that node is the one to change.
        let is_unbounded = |node: u32, access: Option<&super::Access>| {
            self.node(node).obstacle.is_some()
                && (self.node(node).touches_everything() || access.is_some_and(|it| it.bytes.is_none()))
        };
        let sides =
            [(later, conflict.as_ref().map(|it| &it.later)), (earlier, conflict.as_ref().map(|it| &it.earlier))];
        let unbounded =
            sides.into_iter().find(|&(node, access)| reason == Reason::Crossing && is_unbounded(node, access));
        let reason = unbounded.map_or(reason, |(node, _)| self.blame(node));
        Apart { nodes, reason, wait: Some(Wait { earlier, later, conflict }) }
    }

    /// Of the launch that leads the region.
    fn opening(&self, nodes: Vec<u32>) -> Apart {
        let Some(fence) = self.fence else { return alone(nodes, Reason::First) };
        let wait = Some(Wait { earlier: fence, later: nodes[0], conflict: None });
        Apart { nodes, reason: self.blame(fence), wait }
    }

    /// Only the marker of a loop that runs in one launch holds others back and has no obstacle.
    fn blame(&self, node: u32) -> Reason {
        self.node(node).obstacle.clone().map_or(Reason::Loop, |obstacle| Reason::Node(node, obstacle))
    }

    /// Among the edges into those of `nodes` that are on `level`, from the window that ends there.
    fn strongest(&self, nodes: &[u32], level: usize) -> Option<Edge> {
        let earlier_windows = self.window_starts.partition_point(|&start| start < level);
        let window = *self.window_starts[..earlier_windows].last()?..level;
        let edges = nodes.iter().filter(|node| self.level_of[node] == level).flat_map(|&later| {
            let after = self.compilation.needs[later as usize].after.iter();
            after.map(move |&(earlier, reach)| Edge { earlier, later, reach })
        });
        // Of equal ones the last wins, which is the graph's first.
        edges.filter(|edge| window.contains(&self.level_of[&edge.earlier])).rev().max_by_key(|&edge| self.hold(edge))
    }

    fn hold(&self, Edge { earlier, later, reach }: Edge) -> Hold {
        let cannot_chain = |&node: &u32| !matches!(self.node(node).role, Role::InChains | Role::Empty);
        let grid = |node: u32| self.node(node).fusable().map(|call| call.launch.grid);
        match [later, earlier].into_iter().find(cannot_chain) {
            Some(node) => Hold::Node(node),
            None if !self.compilation.needs[later as usize].is_exact => Hold::Given,
            None if reach == Reach::Grid => Hold::Crossing,
            None if grid(earlier) != grid(later) => Hold::Grids,
            None => Hold::Nothing,
        }
    }
}
