//! Follows updates for one loaded plan, at a cost in proportion to the nodes that change and the buffers that have moved.

use super::{Guards, Home, Leeway, Patched, Span, argument, is_same_kind, is_same_shape};
use crate::footprint::coalesce;
use crate::{Allocation, Code, Command, Exposure, Plan, Prediction, as_it_is};
use kernweld_graph::{FlatGraph, FlatNode, Work};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

/// Listing more at every move would cost more than is lost by taking the plan to touch anything.
const MOST_EXPOSED_SPANS: usize = 512;

/// Finds the live allocation that holds some bytes.
pub type Locate<'a> = &'a mut dyn FnMut(&Range<u64>) -> Option<Allocation>;

/// How far a graph has moved from the one that a plan was compiled for.
pub struct Binding {
    /// For each input.
    pub(super) shifts: Vec<u64>,
    /// For each group: the shift of its first member, when it was last examined.
    group_shifts: Vec<u64>,
    /// For each group: the shift that its slots have.
    written_shifts: Vec<u64>,
    /// The nodes that have changed in a way that the plan cannot follow.
    pub(super) refused: FxHashSet<u32>,
    /// The groups that have changed since the plan last held.
    unsettled: Set,
    /// The groups with bytes that are not where they were compiled for.
    away: Set,
    /// Their spans. It is kept for its memory.
    moved: Vec<Span>,
    have_bytes_moved: bool,
    /// For each fused launch, by its number.
    parameters: Vec<Arc<[u8]>>,
    /// The launches whose parameters have changed since this was last taken.
    stale: Set,
}

/// What is wrong with a group, as the end of a sentence about one of its inputs.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Trouble {
    #[error("has parted from another that the plan had with it")]
    Parts,
    #[error("has moved, and the plan relies on where it was")]
    IsPinned,
    #[error("has lost its alignment")]
    IsMisaligned,
    #[error("leads out of its allocation, or into another kind of memory")]
    Strays,
    #[error("has come to overlap another buffer where one is written")]
    Collides,
}

/// Small numbers, in the order in which they were added.
#[derive(Default)]
struct Set {
    is_member: Vec<bool>,
    members: Vec<u32>,
}

impl Set {
    fn new(capacity: usize) -> Set {
        Set { is_member: vec![false; capacity], members: Vec::new() }
    }

    #[inline]
    fn insert(&mut self, number: u32) {
        if !std::mem::replace(&mut self.is_member[number as usize], true) {
            self.members.push(number);
        }
    }

    fn retain(&mut self, keeps: impl Fn(u32) -> bool) {
        self.members.retain(|&number| {
            self.is_member[number as usize] = keeps(number);
            self.is_member[number as usize]
        });
    }
}

fn shifted(range: &Range<u64>, shift: u64) -> Range<u64> {
    range.start.wrapping_add(shift)..range.end.wrapping_add(shift)
}

impl Binding {
    pub fn new(plan: &Plan) -> Binding {
        let mut parameters = Vec::new();
        for command in plan.commands() {
            if let (Some(Patched::Launch(number)), Work::Kernel(launch)) = (Patched::of(command), &command.work) {
                parameters.resize(parameters.len().max(number as usize + 1), Arc::default());
                parameters[number as usize] = launch.args.clone();
            }
        }
        let groups = plan.guards.groups.len();
        Binding {
            shifts: vec![0; plan.guards.inputs.all.len()],
            group_shifts: vec![0; groups],
            written_shifts: vec![0; groups],
            refused: FxHashSet::default(),
            unsettled: Set::new(groups),
            away: Set::new(groups),
            moved: Vec::new(),
            have_bytes_moved: false,
            stale: Set::new(parameters.len()),
            parameters,
        }
    }

    /// Takes in that `node`, which was `compiled` when the plan was made, has become `new`.
    pub fn note(&mut self, guards: &Guards, node: u32, compiled: &FlatNode, new: &FlatNode) {
        let is_followed = match (guards.leeway.get(node as usize), compiled, new) {
            (Some(Leeway::Any), FlatNode::Work(old), FlatNode::Work(new)) => is_same_kind(old, new),
            (Some(Leeway::Inputs), FlatNode::Work(old), FlatNode::Work(new)) => {
                self.read_inputs(guards, node, new) && is_same_shape(old, new)
            }
            _ => compiled == new,
        };
        if !is_followed {
            self.refused.insert(node);
        } else if !self.refused.is_empty() {
            self.refused.remove(&node);
        }
    }

    /// Says whether those that are pinned are as they were.
    fn read_inputs(&mut self, guards: &Guards, node: u32, work: &Work) -> bool {
        let mut holds = true;
        for (input, known) in guards.inputs.get(node).iter().zip(&mut self.shifts[guards.inputs.indices(node)]) {
            let value = argument(work, input.offset.into(), input.bytes.into()).unwrap_or(input.value);
            let shift = value.wrapping_sub(input.value);
            holds &= shift == 0 || input.group != 0;
            if std::mem::replace(known, shift) != shift && input.group != 0 {
                self.unsettled.insert(input.group);
            }
        }
        holds
    }

    /// Takes in that allocations may have ended or changed.
    pub fn doubt_memory(&mut self, guards: &Guards) {
        let groups = 0..guards.groups.len() as u32;
        groups.filter(|&group| !guards.claims.get(group).is_empty()).for_each(|group| self.unsettled.insert(group));
    }

    /// Whether the plan is right for the graph as it has been noted. If so, its words are brought up to date: those of
    /// the arena through `write`, which gets an offset and the bytes.
    pub fn settle(&mut self, guards: &Guards, locate: Locate, mut write: impl FnMut(usize, &[u8])) -> bool {
        if !self.refused.is_empty() || !self.troubled(guards, locate).is_empty() {
            return false;
        }
        for &group in &self.unsettled.members {
            let shift = self.group_shifts[group as usize];
            if std::mem::replace(&mut self.written_shifts[group as usize], shift) == shift {
                continue;
            }
            for slot in guards.slots.get(group) {
                let (offset, value) = (slot.offset as usize, slot.value.wrapping_add(shift).to_le_bytes());
                let bytes = &value[..slot.bytes.into()];
                match slot.home {
                    Home::Arena => write(offset, bytes),
                    Home::Launch(number) => {
                        Arc::make_mut(&mut self.parameters[number as usize])[offset..][..bytes.len()]
                            .copy_from_slice(bytes);
                        self.stale.insert(number);
                    }
                }
            }
        }
        self.unsettled.retain(|_| false);
        true
    }

    /// The groups of which some fact no longer holds.
    pub(super) fn troubled(&mut self, guards: &Guards, locate: Locate) -> Vec<(u32, Trouble)> {
        let (mut troubled, mut has_bytes) = (Vec::new(), false);
        for &group in &self.unsettled.members {
            let mut shifts = guards.members.get(group).iter().map(|&input| self.shifts[input as usize]);
            let (shift, facts) = (shifts.next().unwrap_or(0), guards.groups[group as usize]);
            let is_housed = |claim: &super::Claim| {
                locate(&shifted(&claim.range, shift)).is_some_and(|it| it.host_visible == claim.host_visible)
            };
            let trouble = match () {
                _ if shifts.any(|other| other != shift) => Some(Trouble::Parts),
                _ if shift != 0 && facts.is_pinned => Some(Trouble::IsPinned),
                _ if !shift.is_multiple_of(facts.alignment.into()) => Some(Trouble::IsMisaligned),
                _ if !guards.claims.get(group).iter().all(is_housed) => Some(Trouble::Strays),
                _ => None,
            };
            troubled.extend(trouble.map(|trouble| (group, trouble)));
            let before = std::mem::replace(&mut self.group_shifts[group as usize], shift);
            if !guards.spans_of.get(group).is_empty() {
                self.have_bytes_moved |= shift != before;
                self.away.insert(group);
                has_bytes = true;
            }
        }
        if has_bytes {
            self.find_collisions(guards, &mut troubled);
        }
        troubled
    }

    /// Adds the groups whose bytes overlap another's where either writes.
    fn find_collisions(&mut self, guards: &Guards, troubled: &mut Vec<(u32, Trouble)>) {
        self.away.retain(|group| self.group_shifts[group as usize] != 0);
        self.moved.clear();
        for &group in &self.away.members {
            let spans = guards.spans_of.get(group).iter().map(|&span| &guards.spans[span as usize]);
            let shift = self.group_shifts[group as usize];
            self.moved.extend(spans.map(|span| Span { range: shifted(&span.range, shift), ..*span }));
        }
        self.moved.sort_unstable_by_key(|span| span.range.start);

        // Of the moved spans so far, the one that reaches furthest, and the written one that does.
        let mut furthest: [Option<&Span>; 2] = [None; 2];
        for span in &self.moved {
            let first = guards.spans.partition_point(|home| home.range.end <= span.range.start);
            let homes = guards.spans[first..].iter().take_while(|home| home.range.start < span.range.end);
            let stayed = homes.filter(|home| !self.away.is_member[home.group as usize]);
            let earlier = furthest.into_iter().flatten().filter(|earlier| span.range.start < earlier.range.end);
            for other in stayed.chain(earlier).filter(|other| other.is_written || span.is_written) {
                troubled.extend([span.group, other.group].map(|group| (group, Trouble::Collides)));
            }
            for known in &mut furthest[..1 + usize::from(span.is_written)] {
                *known = known.filter(|known| known.range.end >= span.range.end).or(Some(span));
            }
        }
    }

    /// Why the plan does not hold, for people.
    pub fn objection(&mut self, guards: &Guards, locate: Locate) -> Option<String> {
        if let Some(&node) = self.refused.iter().min() {
            return Some(match guards.leeway.get(node as usize) {
                Some(Leeway::Pinned) => format!("node {node} has changed, and a pass had pinned it"),
                _ => format!("node {node} has changed its kernel, its shape or a value that steers it"),
            });
        }
        let &(group, trouble) = self.troubled(guards, locate).first()?;
        let describe = |&input: &u32| {
            let (node, it) =
                (guards.inputs.ends.partition_point(|&end| end <= input), guards.inputs.all[input as usize]);
            format!("node {node} at offset {}, {:#x} plus {:#x}", it.offset, it.value, self.shifts[input as usize])
        };
        let members = guards.members.get(group);
        let other = members.iter().find(|&&it| self.shifts[it as usize] != self.shifts[members[0] as usize]);
        let named = Vec::from_iter(members.first().into_iter().chain(other).map(describe));
        Some(format!("a value {trouble} ({})", named.join("; ")))
    }

    /// Whether any buffer has moved since this was last called.
    pub fn take_have_bytes_moved(&mut self) -> bool {
        std::mem::take(&mut self.have_bytes_moved)
    }

    /// The plan's exposure, with its buffers where they now are.
    pub fn exposure(&self, plan: &Plan) -> Arc<Exposure> {
        let (spans, Exposure { touched, reordered }) = (&plan.guards.spans, &*plan.exposure);
        if self.moved.is_empty() {
            return plan.exposure.clone();
        } else if spans.len() > MOST_EXPOSED_SPANS {
            return plan.exposure.anywhere();
        }
        let present = |span: &Span| shifted(&span.range, self.group_shifts[span.group as usize]);
        let ranges = |compiled: &Vec<Range<u64>>| {
            let is_among = |span: &&Span| {
                let next = compiled.get(compiled.partition_point(|range| range.end <= span.range.start));
                next.is_some_and(|next| next.start < span.range.end)
            };
            let is_everything = compiled.first() == Some(&(0..u64::MAX));
            if is_everything {
                compiled.clone()
            } else {
                coalesce(spans.iter().filter(is_among).map(present).collect())
            }
        };
        let moved = |it: &Prediction| Prediction { reads: ranges(&it.reads), writes: ranges(&it.writes) };
        Arc::new(Exposure { touched: moved(touched), reordered: moved(reordered) })
    }

    /// The fused launches whose parameters have changed since this was last called.
    pub fn take_stale(&mut self, mut each: impl FnMut(Patched)) {
        self.stale.members.iter().for_each(|&number| each(Patched::Launch(number)));
        self.stale.retain(|_| false);
    }

    /// What one of the plan's commands is to do now. The plan holds for `graph`.
    pub fn work(&self, command: &Command, graph: &FlatGraph) -> Work<Code> {
        match (Patched::of(command), &command.work) {
            (Some(Patched::Launch(number)), Work::Kernel(launch)) => {
                Work::Kernel(kernweld_graph::Launch { args: self.parameters[number as usize].clone(), ..*launch })
            }
            (Some(Patched::Node(node)), _) if let FlatNode::Work(work) = &graph.nodes[node as usize] => as_it_is(work),
            _ => command.work.clone(),
        }
    }
}
