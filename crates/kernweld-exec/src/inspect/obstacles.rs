//! Puts the reasons why launches stay apart in the user's terms, and gathers those that are alike.

use super::names::Names;
use super::readable;
use crate::{KernelSummary, Standing};
use indexmap::IndexMap;
use kernweld_compiler::Obstacle as Limit;
use kernweld_compiler::apart::{self, AccessKind, Pointer, Reason};
use kernweld_graph::FlatNode;
use kernweld_inspect::explanation::{Access, Apart, Buffer, Obstacle, Party, Wait, Waits};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub struct Obstacles<'a> {
    names: &'a Names,
    /// Why the compiler was not given a node's code.
    refusals: BTreeMap<u32, &'a str>,
    /// By reason.
    found: IndexMap<String, Found>,
    /// Each launch so far, with its nodes.
    pub launches: Vec<(Vec<u32>, Apart)>,
}

struct Found {
    obstacle: Obstacle,
    nodes: BTreeSet<u32>,
    /// By the earlier kernel and the later.
    waits: IndexMap<[String; 2], Waits>,
}

impl<'a> Obstacles<'a> {
    pub fn new(names: &'a Names, kernels: &'a [KernelSummary]) -> Obstacles<'a> {
        let mut refusals = BTreeMap::new();
        for kernel in kernels {
            if let Standing::Refused(why) | Standing::Undecided(why) = &kernel.standing {
                refusals.extend(kernel.nodes.iter().map(|&node| (node, why.as_str())));
            }
        }
        Obstacles { names, refusals, found: IndexMap::new(), launches: Vec::new() }
    }

    pub fn add(&mut self, apart::Apart { nodes, reason, wait }: apart::Apart) {
        let culprit = match (&reason, &wait) {
            (Reason::First, _) => None,
            (Reason::Node(node, _), _) => Some(*node),
            (_, Some(wait)) => Some(wait.later),
            (_, None) => nodes.iter().copied().min(),
        };
        self.count(nodes, self.described(&reason), culprit, wait.map(|wait| self.wait(&wait)));
    }

    /// Adds the launches of the plain plan. Those that no plan could join keep their reason in `compiled`, and the others
    /// have `why`.
    pub fn add_plain(&mut self, compiled: Vec<apart::Apart>, why: &str) {
        let lone = compiled.into_iter().filter(|apart| apart.nodes.len() == 1);
        let mut compiled = BTreeMap::from_iter(lone.map(|apart| (apart.nodes[0], apart)));
        let names = self.names;
        let working = || (0..).zip(&names.graph.nodes).filter(|&(node, _)| !names.is_empty(node));
        let is_alone = working().nth(1).is_none();
        for (node, what) in working() {
            let alone = |reason| apart::Apart { nodes: vec![node], reason, wait: None };
            match compiled.remove(&node) {
                Some(apart) => self.add(apart),
                None if *what == FlatNode::Opaque => self.add(alone(Reason::Node(node, Limit::Opaque))),
                None if self.refusals.contains_key(&node) => self.add(alone(Reason::Node(node, Limit::NoCode))),
                None if is_alone => self.add(alone(Reason::First)),
                None => self.count(vec![node], Obstacle::named(why), Some(node), None),
            }
        }
    }

    /// Notes that a node is fused less freely than it might be, whether or not that costs a launch.
    pub fn note(&mut self, node: u32, limit: &Limit) -> &str {
        let found = self.entry(self.described(&Reason::Node(node, limit.clone())));
        found.nodes.insert(node);
        &found.obstacle.reason
    }

    /// Those that keep most launches apart come first.
    pub fn ranked(&self) -> Vec<Obstacle> {
        let finished = self.found.values().map(|Found { obstacle, nodes, waits }| {
            let (nodes, mut waits) = (Vec::from_iter(nodes.iter().copied()), Vec::from_iter(waits.values().cloned()));
            waits.sort_by_key(|waits| Reverse(waits.launches));
            let example = nodes.first().map(|&node| self.names.number(node)).unwrap_or_default();
            Obstacle { nodes: self.names.census(&nodes), example, waits, ..obstacle.clone() }
        });
        let mut ranked = Vec::from_iter(finished);
        ranked.sort_by_key(|obstacle| Reverse(obstacle.launches));
        ranked
    }

    fn entry(&mut self, obstacle: Obstacle) -> &mut Found {
        let entry = self.found.entry(obstacle.reason.clone());
        entry.or_insert_with(|| Found { obstacle, nodes: BTreeSet::new(), waits: IndexMap::new() })
    }

    fn count(&mut self, nodes: Vec<u32>, obstacle: Obstacle, culprit: Option<u32>, wait: Option<Wait>) {
        let apart = Apart {
            nodes: self.names.census(&nodes),
            example: nodes.iter().min().map(|&node| self.names.number(node)),
            kind: obstacle.kind,
            reason: obstacle.reason.clone(),
            wait: wait.clone(),
        };
        self.launches.push((nodes, apart));
        let found = self.entry(obstacle);
        found.obstacle.launches += 1;
        found.nodes.extend(culprit);
        if let Some(first) = wait {
            let kernels = [&first.earlier, &first.later].map(|party| party.kernel.clone());
            found.waits.entry(kernels).or_insert(Waits { launches: 0, first }).launches += 1;
        }
    }

    /// The compiler does not know why it was not shown a node or its code.
    fn described(&self, reason: &Reason) -> Obstacle {
        let said = match reason {
            Reason::Node(node, Limit::Opaque) => self.names.label(*node).why,
            Reason::Node(node, Limit::NoCode) => self.refusals.get(node).map(|why| without_operands(why)),
            _ => None,
        };
        let (kind, advice) = (reason.kind(), reason.advice());
        let compilers = || Obstacle { kind, reason: reason.to_string(), advice, ..Obstacle::default() };
        said.as_deref().map_or_else(compilers, Obstacle::named)
    }

    fn wait(&self, apart::Wait { earlier, later, conflict }: &apart::Wait) -> Wait {
        let buffer = conflict.as_ref().and_then(|conflict| conflict.buffer.as_ref());
        let party = |node: u32, access: Option<&apart::Access>| Party {
            kernel: self.names.title(node),
            node: self.names.number(node),
            access: access.map(|access| within(buffer.map_or(0, |buffer| buffer.start), access)),
        };
        Wait {
            buffer: buffer.map(|it| Buffer { address: format!("{:#x}", it.start), bytes: it.end - it.start }),
            earlier: party(*earlier, conflict.as_ref().map(|conflict| &conflict.earlier)),
            later: party(*later, conflict.as_ref().map(|conflict| &conflict.later)),
        }
    }
}

/// Kernels that are refused for the same instruction have one reason, whatever its registers and its place.
fn without_operands(refusal: &str) -> String {
    let culprit = refusal.strip_prefix('`').and_then(|rest| rest.split_once(" is not lifted: "));
    let opcode = |text: &str| text.split([' ', '`']).find(|word| !word.starts_with('@')).map(String::from);
    culprit.and_then(|(text, why)| Some(format!("`{}` is not lifted: {why}", opcode(text)?))).unwrap_or(refusal.into())
}

fn within(buffer: u64, apart::Access { kind, bytes, pointer }: &apart::Access) -> Access {
    Access {
        kind: match kind {
            AccessKind::Read => "reads",
            AccessKind::Write => "writes",
            AccessKind::Update => "updates",
        },
        bytes: bytes.as_ref().map(|bytes| [bytes.start, bytes.end].map(|address| address.saturating_sub(buffer))),
        argument_offset: if let Some(Pointer::Argument(offset)) = pointer { Some(*offset) } else { None },
        variable: if let Some(Pointer::Variable(name)) = pointer { Some(readable(name)) } else { None },
    }
}

#[test]
fn a_refusal_keeps_its_opcode_and_its_cause() {
    let wanted = "`CALL.ABS` is not lifted: it calls vprintf";
    for text in ["`CALL.ABS R2` at 0x5a0", "`@!P0 CALL.ABS R8` at 0xa10", "`CALL.ABS` at 0x0"] {
        assert_eq!(without_operands(&format!("{text} is not lifted: it calls vprintf")), wanted);
    }
    assert_eq!(without_operands("it has no PTX"), "it has no PTX");
}
