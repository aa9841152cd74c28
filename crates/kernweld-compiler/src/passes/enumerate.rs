//! Replaces inexact footprints by what the kernels' threads are found to touch, when their addresses are worked out one by
//! one. Both kinds cover all that is touched, so which nodes get this decides only how much is fused.

use crate::compilation::{Call, Needs, Node, Role};
use crate::footprint::anywhere::{self, Whereabouts};
use crate::footprint::{Access, Budget, Enumerated, Footprint, Precision, Question, Reach, Slice, coalesce};
use crate::kernel::summary::AccessKind;
use crate::kernel::{Motion, Reliance};
use crate::{Memo, MemoryMap, parallel};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ops::Range;
use std::sync::Arc;

/// Steps of single threads, for one node and for the graph. A step takes about a nanosecond.
const NODE_STEPS: u64 = 1 << 26;
const GRAPH_STEPS: u64 = 1 << 30;
const GRAPH_RUNS: usize = 1 << 19;
/// Steps in the time of one access's analysis.
const STEPS_PER_EFFORT: u64 = 1000;
const TOUCHES_PER_EFFORT: usize = 20;

/// Enumerates the nodes that may touch far fewer bytes than their summaries say, where some node writes those bytes.
pub fn loose(nodes: &mut [Node], memory: (&MemoryMap, &Memo)) {
    let written = written(nodes);
    sharpen(nodes, memory, &written, |_, access| access.precision == Precision::Loose && reaches(&written, access));
}

fn written(nodes: &[Node]) -> Vec<Range<u64>> {
    let accesses = nodes.iter().flat_map(|node| &node.footprint).flat_map(|footprint| &footprint.accesses);
    let writes = accesses.filter(|it| it.kind != AccessKind::Read && it.doubt.is_none());
    coalesce(writes.map(|it| it.shape.hull.clone()).collect())
}

/// Whether it matters just which bytes an access touches: some may be written, or its bounds are in question.
fn reaches(written: &[Range<u64>], Access { shape, is_contained, .. }: &Access) -> bool {
    let next = written.get(written.partition_point(|it| it.end <= shape.hull.start));
    !is_contained || next.is_some_and(|next| next.start < shape.hull.end)
}

/// Enumerates the nodes that have one grid and seem to share bytes across blocks, unless both summaries are exact. If each
/// block's bytes are its own after all, they can be chained. Says whether any footprint has changed.
pub fn unowned(nodes: &mut [Node], needs: &[Needs], memory: (&MemoryMap, &Memo)) -> bool {
    let grid = |node: &Node| {
        node.fusable().filter(|it| node.role == Role::InChains && it.blocks() > 1).map(|it| it.launch.grid)
    };
    let is_exact =
        |node: &Node| node.footprint.iter().flat_map(|it| &it.accesses).all(|it| it.precision == Precision::Exact);
    let mut is_wanted = vec![false; nodes.len()];
    for (later, needs) in needs.iter().enumerate().filter(|(_, needs)| needs.is_exact) {
        for earlier in needs.after.iter().filter(|edge| edge.1 == Reach::Grid).map(|edge| edge.0 as usize) {
            let pair = [&nodes[earlier], &nodes[later]];
            let may_chain = pair.iter().flat_map(|it| &it.footprint).all(|it| it.everything.is_none());
            if may_chain && grid(pair[0]).is_some() && grid(pair[0]) == grid(pair[1]) && !pair.into_iter().all(is_exact)
            {
                (is_wanted[earlier], is_wanted[later]) = (true, true);
            }
        }
    }
    let written = written(nodes);
    sharpen(nodes, memory, &written, |node, access| is_wanted[node] && access.precision != Precision::Enumerated)
}

/// Enumerates every node that is not exact.
pub fn inexact(nodes: &mut [Node], memory: (&MemoryMap, &Memo)) {
    let all = 0..u64::MAX;
    sharpen(nodes, memory, &[all], |_, access| access.precision != Precision::Exact);
}

/// A footprint that some nodes share.
struct Shared<'a> {
    call: &'a Call<'a>,
    footprint: &'a Footprint,
    whereabouts: Whereabouts,
    /// An index among the questions.
    question: usize,
    nodes: Vec<usize>,
}

/// Each with a launch that asks it.
type Questions<'a> = IndexMap<Question, (&'a Call<'a>, Arc<Slice>), FxBuildHasher>;

/// Enumerates each node that has an access which is wanted and can be found, and says whether there were any.
/// Its accesses that reach nothing `written` stay as they are.
fn sharpen(
    nodes: &mut [Node],
    (memory, memo): (&MemoryMap, &Memo),
    written: &[Range<u64>],
    is_wanted: impl Fn(usize, &Access) -> bool,
) -> bool {
    let (distinct, questions) = ask(nodes, written, is_wanted);
    let answers = answer(&questions, GRAPH_RUNS / distinct.iter().map(|it| it.nodes.len()).sum::<usize>().max(1), memo);
    let touches: usize = distinct.iter().flat_map(|it| &answers[it.question]).map(|found| found.touches.len()).sum();
    let sharpened = parallel::map(&distinct, touches / TOUCHES_PER_EFFORT, |it| {
        let found = (&**answers[it.question].as_ref()?, &it.whereabouts);
        Some((Arc::new(it.footprint.sharpened(found, &it.call.analysis, memory)?), it.nodes.clone()))
    });
    let mut has_changed = false;
    for (footprint, users) in sharpened.into_iter().flatten() {
        users.into_iter().for_each(|user: usize| nodes[user].footprint = Some(footprint.clone()));
        has_changed = true;
    }
    has_changed
}

fn ask<'a>(
    nodes: &'a [Node],
    written: &[Range<u64>],
    is_wanted: impl Fn(usize, &Access) -> bool,
) -> (Vec<Shared<'a>>, Questions<'a>) {
    let (mut slices, mut motions) = (FxHashMap::default(), FxHashMap::default());
    let (mut distinct, mut questions) = (IndexMap::new(), Questions::default());
    for (index, node) in nodes.iter().enumerate() {
        let (Some(call), Some(footprint)) = (node.call.as_deref(), &node.footprint) else { continue };
        let wanted = || footprint.accesses.iter().filter(|access| is_wanted(index, access));
        if footprint.instructions.is_some() || wanted().next().is_none() {
            continue;
        }
        let (analysis, mut sites) =
            (Arc::as_ptr(&call.analysis).addr(), vec![false; call.analysis.summary.sites.len()]);
        footprint.accesses.iter().for_each(|access| sites[access.site as usize] |= reaches(written, access));
        let sites: Arc<[bool]> = sites.into();
        let slice =
            slices.entry((analysis, sites.clone())).or_insert_with(|| Arc::new(Slice::of(&call.analysis, &sites)));
        if !wanted().any(|access| slice.knows(access.site)) {
            continue;
        }
        let shared = distinct.entry(Arc::as_ptr(footprint)).or_insert_with(|| {
            let motion = motions.entry((analysis, sites.clone(), anywhere::pointers(call))).or_insert_with_key(|key| {
                let reliance = |site| if slice.knows(site) { Reliance::Parts } else { Reliance::None };
                Motion::of(&call.analysis, &key.2, &Vec::from_iter((0..sites.len() as u32).map(reliance)))
            });
            let (question, whereabouts) = Question::of(call, footprint, sites.clone(), motion);
            let question = questions.insert_full(question, (call, slice.clone())).0;
            Shared { call, footprint, whereabouts, question, nodes: Vec::new() }
        });
        shared.nodes.push(index);
    }
    (distinct.into_values().collect(), questions)
}

/// `runs` is each node's allowance.
fn answer(questions: &Questions, runs: usize, memo: &Memo) -> Vec<Option<Arc<Enumerated>>> {
    // Each gets a share in proportion to the least that it needs, since loops may need any number of times that.
    let mut left = GRAPH_STEPS;
    let mut afford = |least: u64| (least <= NODE_STEPS.min(left)).then(|| (left -= least, least).1);
    let asked =
        Vec::from_iter(questions.iter().map(|it @ (_, (call, slice))| (it, afford(slice.least_steps(&call.launch)))));
    let spent = (GRAPH_STEPS - left).max(1);
    parallel::map(&asked, (spent / STEPS_PER_EFFORT) as usize, |&((question, (call, slice)), least)| {
        let steps = least?.saturating_mul(GRAPH_STEPS / spent).min(NODE_STEPS);
        // One that was found with a far larger allowance of runs would crowd this graph.
        let serves = |earlier: &Result<Arc<Enumerated>, u64>| match earlier {
            Ok(found) => found.runs <= 2 * runs || found.touches.len() <= 2 * runs,
            Err(too_few) => steps <= 2 * too_few,
        };
        let found = memo.enumerations.get(question).filter(serves).unwrap_or_else(|| {
            let found = question.answer(slice, call, Budget { steps, runs }).map(Arc::new).ok_or(steps);
            memo.enumerations.put(question.clone(), found.clone(), found.as_ref().map_or(0, |it| it.weight()));
            found
        });
        found.ok()
    })
}
