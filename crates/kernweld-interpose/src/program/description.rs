//! A graph of the driver's as one flat list, with its children and the bodies of its conditional nodes in line.

use super::conditionals;
use super::listing::{Listed, MOST_NESTING, nodes_in_order};
use super::params;
use crate::function::{Finder, Function};
use crate::left_alone;
use crate::modules::unloads;
use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUgraphNodeType::*};
use kernweld_cuda::call;
use kernweld_cuda::foreign::NodeParams;
use kernweld_device::Result;
use kernweld_inspect::recording::Control;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

type Places = FxHashMap<usize, Range<u32>>;

#[derive(Clone, Default)]
pub struct Description {
    /// Each after those that it waits for.
    pub nodes: Vec<Node>,
    /// The nodes that each of the driver's has become, by its handle.
    places: Places,
    children: Places,
    /// Some kernel waits only for another to start, which `nodes` do not say.
    pub has_start_edges: bool,
    pub is_updated: bool,
}

#[derive(Clone)]
pub struct Node {
    pub what: What,
    /// Its code, if it is a kernel.
    pub function: Option<Arc<Function>>,
    /// In the driver's order.
    pub after: Vec<u32>,
    /// Whether it waits for just one, as a dependent launch.
    pub overlaps: bool,
    pub is_enabled: bool,
}

#[derive(Clone)]
pub enum What {
    Empty,
    Params(NodeParams),
    Allocate(Range<u64>),
    Free(u64),
    Control(Control),
    /// Its kind, and why no more is known.
    Unreadable(&'static str, String),
}

/// A function, and where its parameters lie.
type Known = (Arc<Function>, Arc<[Range<usize>]>);

/// The functions that have been asked about.
#[derive(Default)]
pub struct Functions {
    /// By the handle that the program gave, which may be a library's kernel's.
    known: FxHashMap<usize, Known>,
    unloads: u64,
}

impl Functions {
    pub(super) fn get(
        &mut self,
        handle: usize,
        ask: impl FnOnce() -> Result<(Function, Vec<Range<usize>>)>,
    ) -> Result<Known> {
        // A handle may be given out again once its module has been unloaded.
        if std::mem::replace(&mut self.unloads, unloads()) != self.unloads {
            self.known.clear();
        }
        if let Some(known) = self.known.get(&handle) {
            return Ok(known.clone());
        }
        let (function, layout) = ask()?;
        Ok(self.known.entry(handle).or_insert((Arc::new(function), layout.into())).clone())
    }
}

struct Describer<'a, 'f> {
    description: Description,
    functions: &'a mut Functions,
    find: &'a mut Finder<'f>,
    sm: u32,
    seen: usize,
}

impl Description {
    /// # Safety
    /// The graph and its functions are live, no other thread changes it, and its context is current.
    pub unsafe fn of(graph: CUgraph, sm: u32, functions: &mut Functions, find: &mut Finder) -> Result<Description> {
        let mut describer = Describer { description: Description::default(), functions, find, sm, seen: 0 };
        let presets = conditionals::presets(graph)?.into_iter();
        let presets = Vec::from_iter(presets.map(|preset| describer.push(What::Control(preset), Vec::new())));
        let entry = (!presets.is_empty()).then(|| describer.push(What::Empty, presets));
        // SAFETY: the caller's promise.
        unsafe { describer.add_graph(graph, entry, 0)? };
        Ok(describer.description)
    }

    fn place(places: &Places, handle: usize) -> Result<Range<u32>> {
        places.get(&handle).cloned().ok_or_else(|| left_alone("the program updated a node that kernweld has lost"))
    }

    pub fn node(&mut self, handle: usize) -> Result<(u32, &mut Node)> {
        let place = Description::place(&self.places, handle)?.start;
        Ok((place, &mut self.nodes[place as usize]))
    }

    /// Gives the nodes from `start` on what those of `new` do, if the two have one shape. `entry` stands for no edge.
    fn adopt(&mut self, start: u32, entry: Option<u32>, new: &Description) -> Option<Range<u32>> {
        let place = start..start + new.nodes.len() as u32;
        let old = self.nodes.get_mut(start as usize..place.end as usize)?;
        let matches = |(old, new): (&Node, &Node)| {
            let after = new.after.iter().map(|before| before + start).chain(entry.filter(|_| new.after.is_empty()));
            after.eq(old.after.iter().copied()) && old.overlaps == new.overlaps && old.what.can_become(&new.what)
        };
        (old.iter().zip(&new.nodes).all(matches) && !new.has_start_edges).then_some(())?;
        for (old, new) in old.iter_mut().zip(&new.nodes) {
            (old.what, old.function) = (new.what.clone(), new.function.clone());
        }
        Some(place)
    }

    /// Gives the nodes, unless the new graph lists its own otherwise. Then it is not known how the driver paired them.
    pub(super) fn replace(&mut self, new: Description) -> Result<Option<Range<u32>>> {
        let adopted = (new.nodes.len() == self.nodes.len()).then(|| self.adopt(0, None, &new)).flatten();
        if adopted.is_none() {
            if !self.nodes.iter().all(|node| node.is_enabled) {
                return Err(left_alone("it has disabled nodes, and was updated from a graph that was built otherwise"));
            }
            *self = Description { places: Places::default(), children: Places::default(), is_updated: true, ..new };
        }
        Ok(adopted)
    }

    pub(super) fn replace_child(&mut self, handle: usize, new: Description) -> Result<Range<u32>> {
        let place = Description::place(&self.children, handle)?;
        let entry = self.nodes.get(place.start as usize).and_then(|root| root.after.first().copied());
        let adopted = (place.len() == new.nodes.len()).then(|| self.adopt(place.start, entry, &new));
        adopted.flatten().ok_or_else(|| left_alone("a child was updated from a graph that was built otherwise"))
    }
}

impl What {
    fn can_become(&self, new: &What) -> bool {
        match (self, new) {
            (What::Empty, What::Empty) => true,
            (What::Params(NodeParams::Kernel(old)), What::Params(NodeParams::Kernel(new))) => {
                old.attributes == new.attributes
            }
            (What::Params(old), What::Params(new)) => std::mem::discriminant(old) == std::mem::discriminant(new),
            (What::Allocate(old), What::Allocate(new)) => old == new,
            (What::Free(old), What::Free(new)) => old == new,
            (What::Control(old), What::Control(new)) => old == new,
            _ => false,
        }
    }
}

impl Describer<'_, '_> {
    fn push(&mut self, what: What, after: Vec<u32>) -> u32 {
        self.description.nodes.push(Node { what, function: None, after, overlaps: false, is_enabled: true });
        self.description.nodes.len() as u32 - 1
    }

    /// A node that ends when all of `nodes` have.
    fn join(&mut self, nodes: Vec<u32>) -> u32 {
        if let [only] = nodes[..] { only } else { self.push(What::Empty, nodes) }
    }

    /// Adds a graph whose roots wait for `entry`, and gives the nodes that end it.
    ///
    /// # Safety
    /// As for [`Description::of`].
    unsafe fn add_graph(&mut self, graph: CUgraph, entry: Option<u32>, depth: usize) -> Result<Vec<u32>> {
        // SAFETY: the caller's promise.
        let listing = unsafe { nodes_in_order(graph, &mut self.seen)? };
        let (mut ends, mut is_leaf): (Vec<u32>, _) = (Vec::new(), vec![true; listing.len()]);
        for Listed { node, kind, after } in listing {
            after.iter().for_each(|&(before, _)| is_leaf[before] = false);
            let overlaps = matches!(after[..], [(_, sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC)]);
            self.description.has_start_edges |=
                after.iter().any(|it| it.1 > sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
            let mut before = Vec::from_iter(after.iter().map(|&(before, _)| ends[before]));
            before.extend(entry.filter(|_| after.is_empty()));

            // SAFETY: it is a live node of that kind.
            let (place, end) = unsafe { self.add_node(graph, node, kind, before, depth)? };
            self.description.nodes[end as usize].overlaps |= overlaps;
            let places = if kind == CU_GRAPH_NODE_TYPE_GRAPH as u32 {
                &mut self.description.children
            } else {
                &mut self.description.places
            };
            places.insert(node.addr(), place);
            ends.push(end);
        }
        let leaves = ends.into_iter().zip(is_leaf).filter_map(|(end, is_leaf)| is_leaf.then_some(end));
        Ok(Some(Vec::from_iter(leaves)).filter(|it| !it.is_empty()).unwrap_or(Vec::from_iter(entry)))
    }

    /// Gives the nodes that an update of it would change, and the one that ends it.
    ///
    /// # Safety
    /// It is a live node of that kind in `graph`.
    unsafe fn add_node(
        &mut self,
        graph: CUgraph,
        node: CUgraphNode,
        kind: u32,
        after: Vec<u32>,
        depth: usize,
    ) -> Result<(Range<u32>, u32)> {
        let nests = |known: sys::CUgraphNodeType| kind == known as u32 && depth < MOST_NESTING;
        // SAFETY: the caller's promise, and a child or a body lives as long as its node.
        unsafe {
            if nests(CU_GRAPH_NODE_TYPE_GRAPH) {
                let (entry, mut child) = ((!after.is_empty()).then(|| self.join(after)), std::ptr::null_mut());
                call!(cuGraphChildGraphNodeGetGraph(node, &mut child))?;
                let start = self.description.nodes.len() as u32;
                let leaves = self.add_graph(child, entry, depth + 1)?;
                let place = start..self.description.nodes.len() as u32;
                let end = if place.is_empty() { self.push(What::Empty, leaves) } else { self.join(leaves) };
                return Ok((place, end));
            }
            if nests(CU_GRAPH_NODE_TYPE_CONDITIONAL)
                && let Some((start, bodies)) = conditionals::find(graph, node)
            {
                let mut marker = self.push(What::Control(start), after);
                for (left, &body) in (0..bodies.len()).rev().zip(&bodies) {
                    let leaves = self.add_graph(body as CUgraph, Some(marker), depth + 1)?;
                    marker = self.push(What::Control(if left > 0 { Control::Next } else { Control::End }), leaves);
                }
                return Ok((marker..marker + 1, marker));
            }
            let (what, function) = params::read(node, kind, self.sm, self.functions, self.find);
            let index = self.push(what, after);
            self.description.nodes[index as usize].function = function;
            Ok((index..index + 1, index))
        }
    }
}
