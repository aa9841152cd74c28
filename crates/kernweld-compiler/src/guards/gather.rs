//! Collects the facts that a plan has used, and sorts its inputs into groups.

use super::{Claim, Group, Guards, Home, Input, Kind, Leeway, Lists, Slot, Span, argument};
use crate::compilation::{Call, Compilation, Node, Role, Use};
use crate::footprint::{Access, Precision};
use crate::kernel::summary::AccessKind;
use crate::kernel::{Motion, Piece, Reliance};
use crate::lower;
use crate::program::{Origin, Word};
use kernweld_graph::{FlatNode, Work};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// What the linker tells of a plan as it makes it.
#[derive(Default)]
pub struct Gatherer {
    slots: Vec<(Slot, Origin)>,
    as_they_are: Vec<u32>,
}

/// Inputs and accesses each start as a member of their own, and members that must move together are joined.
struct Facts<'a> {
    compilation: &'a Compilation<'a>,
    /// By the address of the analysis, by which of its pieces are pointers, and by what is relied on of its sites.
    motions: FxHashMap<(usize, Vec<bool>, Vec<Reliance>), Arc<Motion>>,
    joined: UnionFind<u32>,
    members: Vec<Group>,
    /// These name members where they will name groups.
    inputs: Lists<Input>,
    claims: Vec<(u32, Claim)>,
    spans: Vec<Span>,
}

impl Gatherer {
    pub fn slot(&mut self, home: Home, offset: usize, word: &Word) {
        let slot = Slot { home, offset: offset as u32, bytes: word.bits as u8 / 8, value: word.value };
        self.slots.push((slot, word.origin));
    }

    /// Notes that a node's own launch is one of the plan's commands.
    pub fn as_it_is(&mut self, node: u32) {
        self.as_they_are.push(node);
    }

    pub fn finish(mut self, compilation: &Compilation) -> Guards {
        let (motions, joined, members, inputs, claims, spans) = Default::default();
        let mut facts = Facts { compilation, motions, joined, members, inputs, claims, spans };
        self.as_they_are.sort_unstable();
        let nodes = 0..compilation.nodes.len() as u32;
        let leeway = nodes.map(|node| facts.node(node, self.as_they_are.binary_search(&node).is_ok())).collect();
        for range in compilation.transients.bytes() {
            let group = facts.member(true);
            facts.spans.push(Span { range, is_written: true, group });
        }
        facts.join_overlaps();
        match facts.join_sharers(self.slots) {
            Some(slots) => facts.into_guards(leeway, slots),
            // Some word follows neither an input nor an access, so nothing may move.
            None => {
                facts.members.iter_mut().for_each(|member| member.is_pinned = true);
                facts.into_guards(vec![Leeway::None; compilation.nodes.len()], Vec::new())
            }
        }
    }
}

impl Facts<'_> {
    fn member(&mut self, is_pinned: bool) -> u32 {
        self.members.push(Group { is_pinned, alignment: 1 });
        self.joined.new_set()
    }

    fn align(&mut self, member: u32, alignment: u16) {
        let member = &mut self.members[member as usize];
        member.alignment = member.alignment.max(alignment);
    }

    /// Adds an input of the latest node, and returns its index.
    fn input(&mut self, work: &Work, offset: u32, bytes: u32, kind: Kind, is_pinned: bool) -> Option<usize> {
        let (value, offset) = (argument(work, offset, bytes)?, offset.try_into().ok()?);
        let group = self.member(is_pinned);
        self.inputs.all.push(Input { value, group, offset, bytes: bytes as u8, kind });
        Some(self.inputs.all.len() - 1)
    }

    fn pin(&mut self, input: usize) {
        let input = &mut self.inputs.all[input];
        (self.members[input.group as usize].is_pinned, input.kind) = (true, Kind::Awkward);
    }

    fn node(&mut self, index: u32, is_as_it_is: bool) -> Leeway {
        let node = &self.compilation.nodes[index as usize];
        for condition in node.call.iter().flat_map(|call| &call.conditions) {
            let group = self.member(true);
            self.claims.push((group, Claim { range: condition.bytes(), host_visible: false }));
            self.spans.push(Span { range: condition.bytes(), is_written: false, group });
        }
        let leeway = match &self.compilation.graph.nodes[index as usize] {
            _ if node.is_pinned => self.frozen(node, Leeway::Pinned),
            FlatNode::Work(work) if is_as_it_is && self.gives_no_fact(node, work) => Leeway::Any,
            FlatNode::Work(work @ (Work::Copy(_) | Work::Fill(_))) => self.transfer(node, work),
            FlatNode::Work(work) if let Some(call) = node.call.as_deref().filter(|call| is_own(call, work)) => {
                self.kernel(node, call, work)
            }
            _ => self.frozen(node, Leeway::None),
        };
        self.inputs.ends.push(self.inputs.all.len() as u32);
        leeway
    }

    fn frozen(&mut self, node: &Node, leeway: Leeway) -> Leeway {
        accesses(node).iter().for_each(|access| self.access(access, None));
        leeway
    }

    /// Whether a node that runs as it is would be planned no more carefully with any other shape and arguments.
    fn gives_no_fact(&self, node: &Node, work: &Work) -> bool {
        let keeps_order = node.role == Role::Fence || node.footprint.iter().any(|it| it.everything.is_some());
        let Work::Kernel(launch) = work else { return keeps_order };
        let never_waits = || self.compilation.kernels.get(&launch.kernel).is_some_and(|kernel| !kernel.may_wait());
        keeps_order && (node.obstacle.iter().any(crate::Obstacle::may_poll) || never_waits())
    }

    fn transfer(&mut self, node: &Node, work: &Work) -> Leeway {
        self.input(work, lower::VALUE, 4, Kind::Number, false);
        let [to, from] = [lower::TO, lower::FROM].map(|offset| self.input(work, offset, 8, Kind::Pointer, false));
        // A pass may have given it other buffers than its own.
        let is_redirected = |input: &Input| {
            let piece = Piece::Argument { offset: input.offset.into(), bytes: input.bytes.into() };
            node.call.iter().any(|call| piece.value(&call.launch.args) != input.value)
        };
        let is_own = ![to, from].into_iter().flatten().any(|input| is_redirected(&self.inputs.all[input]));
        for access in accesses(node) {
            self.access(access, if access.kind == AccessKind::Read { from } else { to }.filter(|_| is_own));
        }
        let unit = node.call.iter().flat_map(|call| &call.analysis.summary.sites).map(|site| site.bytes()).max();
        for input in [to, from].into_iter().flatten() {
            self.align(self.inputs.all[input].group, unit.unwrap_or(1) as u16);
            self.claim_pointer(input);
        }
        // Without its hulls, nothing would show that a copy has come to overlap itself.
        if is_own && (from.is_none() || !accesses(node).is_empty()) { Leeway::Inputs } else { Leeway::None }
    }

    fn kernel(&mut self, node: &Node, call: &Call, work: &Work) -> Leeway {
        let (analysis, memory, known) = (&call.analysis, self.compilation.memory, call.known());
        let (mut inputs, mut is_pointer) = (Vec::new(), Vec::new());
        for ((&piece, known), &usage) in analysis.pieces.all.iter().zip(known).zip(&call.uses) {
            let is_address = known.is_some() && usage != Use::Shapes;
            let moves = is_address && piece.bits() == 64 && known.is_some_and(|value| memory.is_pointer(value));
            let kind = match () {
                _ if moves => Kind::Pointer,
                _ if is_address => Kind::Awkward,
                _ => Kind::Number,
            };
            let input = match piece {
                Piece::Argument { offset, bytes } => self.input(work, offset, bytes, kind, known.is_some() && !moves),
                Piece::Variable { .. } => None,
            };
            inputs.push(input);
            is_pointer.push(moves && input.is_some());
        }
        for &piece in &analysis.folded {
            if let Piece::Argument { offset, bytes } = piece {
                self.input(work, offset, bytes, Kind::Number, true);
            }
        }

        let mut sites = vec![Reliance::None; analysis.summary.sites.len()];
        for access in accesses(node).iter().filter(|access| access.doubt.is_none()) {
            let is_part = access.pointer.is_some_and(|piece| is_pointer[piece]);
            let site = &mut sites[access.site as usize];
            *site = (*site).max(if is_part { Reliance::Parts } else { Reliance::Whole });
        }
        let motion = self.motions.entry((Arc::as_ptr(analysis).addr(), is_pointer.clone(), sites.clone()));
        let motion = motion.or_insert_with_key(|key| Motion::of(analysis, &key.1, &key.2).into()).clone();
        let pointer = |piece: usize| inputs[piece].expect("a pointer is an input");
        for input in (0..inputs.len()).filter(|&piece| is_pointer[piece]).map(pointer) {
            self.align(self.inputs.all[input].group, motion.alignment);
            self.claim_pointer(input);
        }
        motion.pinned.iter().for_each(|&piece| self.pin(pointer(piece)));
        for pair in motion.ties.iter().map(|&(a, b)| [pointer(a), pointer(b)]) {
            self.joined.union(self.inputs.all[pair[0]].group, self.inputs.all[pair[1]].group);
            pair.into_iter().for_each(|input| self.inputs.all[input].kind = Kind::Awkward);
        }
        for access in accesses(node) {
            let input = match sites[access.site as usize] {
                Reliance::None => None,
                Reliance::Parts => access.pointer.map(pointer),
                Reliance::Whole => motion.sites[access.site as usize].map(pointer),
            };
            if let Some(input) = input {
                self.align(self.inputs.all[input].group, analysis.summary.sites[access.site as usize].bytes() as u16);
            }
            self.access(access, input);
        }
        if analysis.pieces.are_indexed { Leeway::None } else { Leeway::Inputs }
    }

    fn claim_pointer(&mut self, input: usize) {
        let Input { value, group, .. } = self.inputs.all[input];
        match self.compilation.memory.around(value).next() {
            Some(found) => self.claims.push((group, Claim { range: value..value, host_visible: found.host_visible })),
            None => self.pin(input),
        }
    }

    /// Adds an access that moves with an input, or else stays where it is.
    fn access(&mut self, access: &Access, input: Option<usize>) {
        if access.doubt.is_some() {
            return;
        }
        let (range, holder) = (access.shape.hull.clone(), self.compilation.memory.holding(&access.shape.hull));
        let member = match input {
            Some(input) => self.inputs.all[input].group,
            None => self.member(true),
        };
        match (holder, input) {
            (Some(holder), _) => {
                self.claims.push((member, Claim { range: range.clone(), host_visible: holder.host_visible }))
            }
            (None, Some(input)) => self.pin(input),
            (None, None) => {}
        }
        if let Some(input) = input.filter(|_| access.precision >= Precision::Loose && access.location.is_none()) {
            self.inputs.all[input].kind = Kind::Awkward;
        }
        self.spans.push(Span { range, is_written: access.kind != AccessKind::Read, group: member });
    }

    fn join_overlaps(&mut self) {
        self.spans.sort_unstable_by_key(|span| span.range.start);
        self.spans.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                self.joined.union(kept.group, next.group);
                kept.range.end = kept.range.end.max(next.range.end);
                kept.is_written |= next.is_written;
            }
            overlaps
        });
    }

    /// The member that a word follows, if it is no constant. `Err` if it should have one and has none.
    fn followed(&mut self, slot: &Slot, origin: Origin) -> Result<Option<u32>, ()> {
        match origin {
            Origin::Constant => Ok(None),
            Origin::Argument { node, offset, bytes } => {
                let inputs = self.inputs.get(node);
                let input = inputs.iter().find(|it| (u32::from(it.offset), it.bytes) == (offset, bytes));
                input.map(|input| if input.value == slot.value { Ok(input.group) } else { Err(()) }).transpose()
            }
            Origin::Near { address, bytes, alignment } => {
                let spans = &self.spans[self.spans.partition_point(|span| span.range.end <= address)..];
                let member = spans.first().filter(|span| span.range.contains(&address)).ok_or(())?.group;
                for span in spans.iter().take_while(|span| span.range.start < address + u64::from(bytes)) {
                    self.joined.union(member, span.group);
                }
                self.align(member, alignment.into());
                Ok(Some(member))
            }
        }
    }

    /// Each slot that is no constant, once, with a member.
    fn join_sharers(&mut self, words: Vec<(Slot, Origin)>) -> Option<Vec<(u32, Slot)>> {
        let (mut owners, mut slots) = (FxHashMap::default(), Vec::new());
        for (slot, origin) in words {
            let member = self.followed(&slot, origin).ok()?;
            let first = *owners.entry((slot.home, slot.offset)).or_insert_with(|| {
                slots.extend(member.map(|member| (member, slot)));
                member
            });
            match (first, member) {
                (Some(first), Some(member)) => _ = self.joined.union(first, member),
                (Some(only), None) | (None, Some(only)) => self.members[only as usize].is_pinned = true,
                (None, None) => {}
            }
        }
        Some(slots)
    }

    /// Each member's group, and the groups. Group 0 stands for all that are pinned and have no bytes.
    fn number_groups(&mut self) -> (Vec<u32>, Vec<Group>) {
        let leaders: Vec<u32> = (0..self.members.len() as u32).map(|member| self.joined.find_mut(member)).collect();
        let mut has_bytes = vec![false; leaders.len()];
        let with_bytes = self.spans.iter().map(|span| span.group).chain(self.claims.iter().map(|claim| claim.0));
        with_bytes.for_each(|member| has_bytes[leaders[member as usize] as usize] = true);
        for (member, &leader) in leaders.iter().enumerate() {
            self.members[leader as usize].is_pinned |= self.members[member].is_pinned;
            self.align(leader, self.members[member].alignment);
        }
        let (mut groups, mut numbers) = (vec![Group { is_pinned: true, alignment: 1 }], vec![0; leaders.len()]);
        for (member, &group) in self.members.iter().enumerate() {
            if leaders[member] as usize == member && (has_bytes[member] || !group.is_pinned) {
                numbers[member] = groups.len() as u32;
                groups.push(group);
            }
        }
        (leaders.into_iter().map(|leader| numbers[leader as usize]).collect(), groups)
    }

    fn into_guards(mut self, leeway: Vec<Leeway>, mut slots: Vec<(u32, Slot)>) -> Guards {
        let (group_of, groups) = self.number_groups();
        let Facts { mut inputs, mut claims, mut spans, .. } = self;
        let members = inputs.all.iter_mut().map(|it| &mut it.group).chain(spans.iter_mut().map(|it| &mut it.group));
        let members = members.chain(claims.iter_mut().map(|it| &mut it.0)).chain(slots.iter_mut().map(|it| &mut it.0));
        members.for_each(|member| *member = group_of[*member as usize]);
        slots.retain(|slot| !groups[slot.0 as usize].is_pinned);
        merge(&mut claims);
        inputs.all.shrink_to_fit();
        spans.shrink_to_fit();
        let members = inputs.all.iter().map(|input| input.group).zip(0..).filter(|member| member.0 != 0);
        Guards {
            leeway,
            members: Lists::new(groups.len(), members.collect()),
            slots: Lists::new(groups.len(), slots),
            claims: Lists::new(groups.len(), claims),
            spans_of: Lists::new(groups.len(), spans.iter().map(|span| span.group).zip(0..).collect()),
            inputs,
            groups,
            spans,
        }
    }
}

fn accesses<'a>(node: &'a Node) -> &'a [Access] {
    node.footprint.as_ref().map_or(&[], |footprint| &footprint.accesses)
}

/// Whether a call is the node's own launch, and not one that a pass has given other arguments.
fn is_own(call: &Call, work: &Work) -> bool {
    matches!(work, Work::Kernel(launch) if *launch == *call.launch)
}

/// A group's claims that share a byte lie in the same allocation, so they are one.
fn merge(claims: &mut Vec<(u32, Claim)>) {
    let order = |range: &Range<u64>| (range.start, std::cmp::Reverse(range.end));
    claims.sort_unstable_by_key(|(group, claim)| (*group, order(&claim.range)));
    claims.dedup_by(|next, kept| {
        let is_one = next == kept || next.0 == kept.0 && next.1.range.start < kept.1.range.end;
        if is_one {
            kept.1.range.end = kept.1.range.end.max(next.1.range.end);
        }
        is_one
    });
}
