//! Follows updates for one loaded plan, at a cost in proportion to the nodes that change and the buffers that have moved.

use super::{Guards, Home, Leeway, Patched, Span, argument, is_same_kind, is_same_shape};
use crate::{Allocation, Code, Command, Plan, as_it_is};
use kernweld_graph::{FlatGraph, FlatNode, Work};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

/// Finds the live allocation that holds some bytes.
pub type Locate<'a> = &'a mut dyn FnMut(&Range<u64>) -> Option<Allocation>;

/// How far a graph has moved from the one that a plan was compiled for.
pub struct Binding {
    /// For each input.
    pub(super) shifts: Vec<u64>,
    /// For each group: the shift of its first member, when it was last examined.
    group_shifts: Vec<u64>,
    /// The nodes that have changed in a way that the plan cannot follow.
    pub(super) refused: FxHashSet<u32>,
    /// The groups that have changed since the plan last held.
    unsettled: Set,
    /// The groups with bytes that are not where they were compiled for.
    away: Set,
    /// Their spans. It is kept for its memory.
    moved: Vec<Span>,
    /// For each fused launch, by its number.
    parameters: Vec<Arc<[u8]>>,
    /// The launches whose parameters have changed since this was last taken.
    stale: Set,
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
            refused: FxHashSet::default(),
            unsettled: Set::new(groups),
            away: Set::new(groups),
            moved: Vec::new(),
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
            for slot in guards.slots.get(group) {
                let value = slot.value.wrapping_add(self.group_shifts[group as usize]).to_le_bytes();
                let (offset, bytes) = (slot.offset as usize, &value[..slot.bytes.into()]);
                let Home::Launch(number) = slot.home else {
                    write(offset, bytes);
                    continue;
                };
                let (parameters, place) = (&mut self.parameters[number as usize], offset..offset + bytes.len());
                if parameters[place.clone()] != *bytes {
                    Arc::make_mut(parameters)[place].copy_from_slice(bytes);
                    self.stale.insert(number);
                }
            }
        }
        self.unsettled.retain(|_| false);
        true
    }

    /// The groups of which some fact no longer holds.
    pub(super) fn troubled(&mut self, guards: &Guards, locate: Locate) -> Vec<u32> {
        let (mut troubled, mut have_bytes_moved) = (Vec::new(), false);
        for &group in &self.unsettled.members {
            let mut shifts = guards.members.get(group).iter().map(|&input| self.shifts[input as usize]);
            let (shift, facts) = (shifts.next().unwrap_or(0), guards.groups[group as usize]);
            let may_shift = shift == 0 || !facts.is_pinned && shift.is_multiple_of(facts.alignment.into());
            let is_housed = |claim: &super::Claim| {
                locate(&shifted(&claim.range, shift)).is_some_and(|it| it.host_visible == claim.host_visible)
            };
            if !(may_shift && shifts.all(|other| other == shift) && guards.claims.get(group).iter().all(is_housed)) {
                troubled.push(group);
            }
            self.group_shifts[group as usize] = shift;
            if !guards.spans_of.get(group).is_empty() {
                self.away.insert(group);
                have_bytes_moved = true;
            }
        }
        if have_bytes_moved {
            self.find_collisions(guards, &mut troubled);
        }
        troubled
    }

    /// Adds the groups whose bytes overlap another's where either writes.
    fn find_collisions(&mut self, guards: &Guards, troubled: &mut Vec<u32>) {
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
                troubled.extend([span.group, other.group]);
            }
            for known in &mut furthest[..1 + usize::from(span.is_written)] {
                *known = known.filter(|known| known.range.end >= span.range.end).or(Some(span));
            }
        }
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
