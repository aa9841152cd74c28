//! If and while: a tree of bodies as one flat graph, so that it is compiled like any other.
//!
//! An opaque marker opens and closes each nested body. Every node before a marker is ordered before it, and every node
//! after it is ordered after it. The compiler moves nothing across an opaque node and assumes nothing of memory there,
//! so the segments between two markers are a plan for those nodes, however often they run.

use kernweld_device::{Command, Condition, Conditional, Error, KernelRef, Namer, Result, Stage};
use kernweld_graph::{FlatGraph, FlatNode};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How deep bodies may nest, the outermost included.
pub const MOST_NESTING: usize = 16;

/// The body of an if or a while.
pub struct Body {
    pub condition: Condition,
    pub graph: FlatGraph,
    pub namer: Namer,
    /// One for each opaque node of `graph`, in order.
    pub nested: Vec<Body>,
}

pub struct Flow {
    condition: Condition,
    /// The markers that open a body. The others close one.
    openers: BTreeMap<u32, Condition>,
}

#[derive(Default)]
struct Flattener {
    graph: FlatGraph,
    openers: BTreeMap<u32, Condition>,
    last_marker: Option<u32>,
    namers: Vec<Namer>,
    /// Each node's body, as an index of `namers`, and its index there.
    origins: Vec<(u32, u32)>,
}

impl Flattener {
    fn add(&mut self, body: Body, depth: usize) -> Result<()> {
        if depth > MOST_NESTING {
            return Err(Error::Unsupported(format!("if and while nodes nest at most {MOST_NESTING} deep")));
        }
        let (scope, mut nested, mut places) = (self.namers.len() as u32, body.nested.into_iter(), Vec::new());
        self.namers.push(body.namer);
        for (index, node) in (0..).zip(&body.graph.nodes) {
            if let FlatNode::Work(_) = node {
                let given = body.graph.dependencies(index).iter().map(|&before| places[before as usize]);
                let mut after: Vec<u32> = given.filter(|&before| Some(before) > self.last_marker).collect();
                after.extend(self.last_marker.filter(|_| after.is_empty()));
                self.origins.push((scope, index));
                places.push(self.graph.push(node.clone(), after));
                continue;
            }
            let inner =
                nested.next().ok_or_else(|| Error::Unsupported("a body cannot hold host or event nodes".into()))?;
            let opener = self.mark((scope, index));
            self.openers.insert(opener, inner.condition);
            self.add(inner, depth + 1)?;
            places.push(self.mark((scope, index)));
        }
        Ok(())
    }

    fn mark(&mut self, origin: (u32, u32)) -> u32 {
        self.origins.push(origin);
        let since = self.last_marker.unwrap_or(0)..self.graph.nodes.len() as u32;
        *self.last_marker.insert(self.graph.push(FlatNode::Opaque, since))
    }
}

/// A body that nests no other keeps its indices.
pub fn flatten(body: Body) -> Result<(FlatGraph, Namer, Flow)> {
    let (condition, mut flattener) = (body.condition, Flattener::default());
    flattener.add(body, 1)?;
    let Flattener { graph, openers, namers, origins, .. } = flattener;
    let namer = move |nodes: &[u32]| {
        let mut by_body: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for (body, node) in nodes.iter().map(|&node| origins[node as usize]) {
            by_body.entry(body).or_default().push(node);
        }
        by_body.iter().map(|(&body, nodes)| namers[body as usize](nodes)).collect::<Vec<_>>().join("; ")
    };
    Ok((graph, Arc::new(namer), Flow { condition, openers }))
}

impl Flow {
    /// The address of the condition, if this is a while that nests nothing.
    pub fn simple_loop(&self) -> Option<u64> {
        (self.condition.repeats && self.openers.is_empty()).then_some(self.condition.address)
    }

    /// Puts the tree back together from a plan's segments, each given as its commands or as its marker.
    pub fn nest(&self, segments: impl Iterator<Item = Result<Part>>) -> Result<Conditional> {
        let (mut open, mut outer) = (Conditional { condition: self.condition, body: Vec::new() }, Vec::new());
        for part in segments {
            match part? {
                Part::Commands(commands) => open.body.push(Stage::Commands(commands)),
                Part::Opaque(marker) => match self.openers.get(&marker) {
                    Some(&condition) => {
                        outer.push(std::mem::replace(&mut open, Conditional { condition, body: Vec::new() }))
                    }
                    None => {
                        let closed = std::mem::replace(&mut open, outer.pop().expect("markers keep their order"));
                        open.body.push(Stage::Conditional(closed));
                    }
                },
                Part::Nothing => {}
            }
        }
        Ok(open)
    }
}

/// A segment, with its commands in the form `C`.
pub enum Part<C = Vec<Command<KernelRef>>> {
    Commands(C),
    Opaque(u32),
    /// Commands that are all empty.
    Nothing,
}
