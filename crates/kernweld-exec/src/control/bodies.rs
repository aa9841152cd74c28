//! Takes the conditional nodes that a plan has not absorbed out of its items, for a device to run each as a whole.
//!
//! What lies between a conditional node's markers in the graph lies between them in a plan too, since they are fences.

use super::Branchings;
use crate::snapshot::Snapshot;
use kernweld_compiler::segments::Item;
use kernweld_device::{Command, Condition, Conditional, Edge, EdgeKind, KernelRef, Namer, Prebuilt, Result, Stage};
use kernweld_graph::{BranchKind, Branching, FlatNode, Work};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// By its first marker, each conditional node's commands. An opaque node among them is an empty one that stands for it.
pub type Gathered = BTreeMap<u32, Vec<kernweld_compiler::Command>>;

/// The opaque node that a command may stand for.
pub fn sole_node<K>(command: &Command<K>) -> Option<u32> {
    if let (Work::Empty, &[node]) = (&command.work, &command.nodes[..]) { Some(node) } else { None }
}

/// `commands`, the first of which had the index `first`, with just the edges among them.
pub fn rebased<K: Clone>(commands: &[Command<K>], first: usize) -> Vec<Command<K>> {
    let mut commands = commands.to_vec();
    for command in &mut commands {
        command.after.retain(|edge| edge.from as usize >= first);
        command.after.iter_mut().for_each(|edge| edge.from -= first as u32);
    }
    commands
}

/// Where a conditional node's markers are among `commands`, which have its first at `start`.
pub fn marker_places<K>(branching: &Branching, commands: &[Command<K>], start: usize) -> Vec<usize> {
    let mut rest = start..commands.len();
    let place = |&marker: &u32| rest.find(|&at| sole_node(&commands[at]) == Some(marker));
    branching.markers.iter().map(place).collect::<Option<_>>().expect("a plan keeps all its markers or none")
}

impl Snapshot {
    pub fn set_branchings(&mut self, branchings: Branchings) {
        let (mut outermost, mut end) = (BTreeMap::new(), 0);
        for (&first, branching) in &branchings {
            if first >= end {
                end = branching.span().end;
                let whole = self.namer.clone();
                let namer = move |nodes: &[u32]| whole(&Vec::from_iter(nodes.iter().map(|node| first + node)));
                outermost.insert(first, Arc::new(namer) as Namer);
            }
        }
        (self.branchings, self.outermost) = (Arc::new(branchings), Arc::new(outermost));
    }

    /// The outermost conditional node that a node is a part of.
    pub fn branching_around(&self, node: u32) -> Option<&Branching> {
        let (first, _) = self.outermost.range(..=node).next_back()?;
        Some(&self.branchings[first]).filter(|branching| branching.span().contains(&node))
    }

    /// `items`, in which each outermost conditional node has become a single that goes by its first marker.
    pub fn gather(&self, items: Vec<Item>) -> (Vec<Item>, Gathered) {
        if self.branchings.is_empty() {
            return (items, Gathered::new());
        }
        let (mut outer, mut gathered, mut places) = (Vec::new(), Gathered::new(), Vec::<u32>::new());
        let mut items = items.into_iter();
        while let Some(mut item) = items.next() {
            let (Item::Command(Command { after, .. }) | Item::Single { after, .. }) = &mut item;
            after.iter_mut().for_each(|edge| edge.from = places[edge.from as usize]);
            let (first, mut count) = (places.len() as u32, 1);
            if let Item::Single { node, .. } = item
                && let Some(branching) = self.branchings.get(&node)
            {
                let commands = take_bodies(branching, &mut items, first);
                count = commands.len();
                gathered.insert(node, commands);
            }
            places.extend(std::iter::repeat_n(outer.len() as u32, count));
            outer.push(item);
        }
        (outer, gathered)
    }

    /// Prepares a conditional node from its commands, which start and end with its markers.
    pub fn prebuild_conditional(&self, commands: &[Command<KernelRef>]) -> Result<Arc<dyn Prebuilt>> {
        if let Some(original) = &self.original {
            return original.prebuild(commands.to_vec());
        }
        let branching = &self.branchings[&commands[0].nodes[0]];
        let base = self.branching_around(branching.markers[0]).expect("it is in itself, if in no other").markers[0];
        let (conditional, _) = self.nest(branching, commands, 0, base);
        self.engine.device.prebuild_conditional(conditional, self.outermost[&base].clone())
    }

    /// A conditional node with its bodies, node for node.
    pub fn prebuild_plain(&self, branching: &Branching) -> Result<Arc<dyn Prebuilt>> {
        self.prebuild_conditional(&self.plain_commands(branching.span(), |work| self.on_device(work))?)
    }

    /// A command for each node of `span`, with the edges among them.
    pub(super) fn plain_commands(
        &self,
        span: Range<u32>,
        on_device: impl Fn(&Work) -> Result<Work<KernelRef>>,
    ) -> Result<Vec<Command<KernelRef>>> {
        let command = |node: u32| {
            let inside = self.graph.dependencies(node).iter().filter_map(|before| before.checked_sub(span.start));
            let work = match &self.graph.nodes[node as usize] {
                FlatNode::Work(work) => on_device(work)?,
                FlatNode::Opaque => Work::Empty,
            };
            let after = inside.map(|from| Edge { from, kind: EdgeKind::Full }).collect();
            Ok(Command { work, after, nodes: [node].into_iter().collect() })
        };
        span.clone().map(command).collect()
    }

    /// The if or while that starts at `commands[start]`, with its nodes counted from `base`, and where it ends.
    fn nest(
        &self,
        branching: &Branching,
        commands: &[Command<KernelRef>],
        start: usize,
        base: u32,
    ) -> (Conditional, usize) {
        let [_, end] = marker_places(branching, commands, start)[..] else { unreachable!("ours have one body") };
        let nested = |at: usize| self.branchings.get(&sole_node(&commands[at])?);
        let (mut body, mut at) = (Vec::new(), start + 1);
        while at < end {
            if let Some(inner) = nested(at) {
                let (inner, last) = self.nest(inner, commands, at, base);
                body.push(Stage::Conditional(inner));
                at = last + 1;
                continue;
            }
            let next = (at..end).find(|&at| nested(at).is_some()).unwrap_or(end);
            let mut stage = rebased(&commands[at..next], at);
            stage.iter_mut().flat_map(|command| &mut command.nodes).for_each(|node| *node -= base);
            body.extend(stage.iter().any(|it| !matches!(it.work, Work::Empty)).then_some(Stage::Commands(stage)));
            at = next;
        }
        let condition = Condition { address: branching.word, repeats: branching.kind == BranchKind::While };
        (Conditional { condition, body }, end)
    }
}

/// Takes the items up to a conditional node's last marker. Its first, which had the index `first`, has just been taken.
fn take_bodies(
    branching: &Branching,
    items: &mut impl Iterator<Item = Item>,
    first: u32,
) -> Vec<kernweld_compiler::Command> {
    let standing_for = |node: u32, after| Command { work: Work::Empty, after, nodes: [node].into_iter().collect() };
    let (span, mut commands) = (branching.span(), vec![standing_for(branching.markers[0], Default::default())]);
    while commands.last().and_then(sole_node) != Some(span.end - 1) {
        let mut command = match items.next().expect("a plan keeps all its markers or none") {
            Item::Single { node, after } => standing_for(node, after),
            Item::Command(command) => command,
        };
        let is_inside = command.nodes.iter().all(|node| span.contains(node));
        assert!(is_inside && command.after.iter().all(|edge| edge.from >= first), "a body's launches stay in it");
        command.after.iter_mut().for_each(|edge| edge.from -= first);
        commands.push(command);
    }
    commands
}
