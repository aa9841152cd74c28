//! Lays a chain out as a program, which says what code to emit, and words, which are the values that the code reads.
//!
//! Its steps run in the chain's order, with a barrier wherever one thread's data may be another's.

use crate::compilation::{Call, Compilation, Use};
use crate::footprint::{Footprint, Formula, Reach};
use crate::kernel::Piece;
use crate::program::*;
use crate::tidy;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::LazyCell;
use std::collections::BTreeMap;

pub fn build<'a>(compilation: &'a Compilation, chain: Chain, setting: &Setting) -> Option<(Program<'a>, Instance)> {
    let fusable = |node: u32| compilation.nodes[node as usize].fusable();
    let grid = if chain.is_folded { [1; 3] } else { fusable(chain.nodes[0])?.launch.grid };
    let (readers, members) =
        (&compilation.transients.readers, LazyCell::new(|| FxHashSet::from_iter(chain.nodes.clone())));
    let draft = |&node: &u32| {
        let footprint = compilation.nodes[node as usize].footprint.as_ref()?;
        let mut draft = draft(node, fusable(node)?, footprint, chain.is_folded);
        (draft.step.seating.packed, draft.step.seating.split) = (setting.packed, setting.split);
        let transient = footprint.accesses.iter().filter_map(|it| Some((it.site, readers.get(&(node, it.site))?)));
        let own = transient.filter(|(_, readers)| readers.iter().all(|reader| members.contains(reader)));
        draft.transient = own.map(|(site, readers)| (site, !readers.is_empty())).collect();
        if chain.nodes.len() > 1 && draft.step.seating.passes() == 1 {
            let mut limit = |(formula, limit): &(Formula, i32)| {
                draft.words.push(Word::number(*limit as u32));
                (formula.clone(), draft.words.len() - 1)
            };
            draft.step.check = footprint.check.as_ref().map(|check| check.iter().map(&mut limit).collect());
        }
        Some(draft)
    };
    let mut drafts: Vec<_> = chain.nodes.iter().map(draft).collect::<Option<_>>()?;
    place_barriers(compilation, &chain.nodes, &mut drafts);

    let width = |draft: &Draft| draft.step.seating.stride() * draft.step.seating.abreast;
    let threads = if let [only] = &drafts[..]
        && !chain.is_folded
    {
        only.step.seating.threads() / setting.split
    } else {
        drafts.iter().map(width).max()?
    };
    let mut instance = Instance { nodes: chain.nodes.clone(), grid, words: Vec::new() };
    let mut words = Vec::new();
    let kind = match () {
        _ if chain.is_folded => Grid::Folded,
        _ if setting.has_own_launch && instance.blocks() > 1 || setting.split > 1 => Grid::Native,
        _ => Grid::Flat { axes: grid.iter().rposition(|&size| size > 1).unwrap_or(0) + 1 },
    };
    if kind != Grid::Folded {
        words.extend([instance.blocks() as u32].into_iter().chain(grid).map(Word::number));
    }
    let mut program = Program { grid: kind, threads, ..Program::default() };
    let footprints = instance.nodes.iter().flat_map(|&node| &compilation.nodes[node as usize].footprint);
    let is_exact = compilation.needs[instance.nodes[0] as usize].is_exact
        && footprints.into_iter().all(|it| it.everything.is_none());
    let spans = match is_exact {
        true => tidy::run(&mut program, &mut words, &mut drafts, setting, &compilation.options.target),
        false => tidy::roll::find(&drafts),
    };
    if let Some(blocks) = setting.prefetchers {
        let nodes: Vec<_> = instance.nodes.iter().map(|&node| &compilation.nodes[node as usize]).collect();
        program.prefetches = tidy::prefetch::run(&mut words, &nodes, setting.written, blocks);
    }
    program.own_words = words.len();
    instance.words.extend(words.into_iter().map(|word| Series::from([word])));
    for span in spans {
        let drafts = &drafts[span.start..span.start + span.period * span.count];
        for (phase, first) in drafts[..span.period].iter().enumerate() {
            for word in 0..first.words.len() {
                instance.words.push(drafts[phase..].iter().step_by(span.period).map(|it| it.words[word]).collect());
            }
        }
        let steps = drafts[..span.period].iter().map(|draft| Step { words: draft.words.len(), ..draft.step.clone() });
        program.runs.push(Run { steps: steps.collect(), count: span.count as u32 });
    }
    Some((program, instance))
}

/// A folded chain of `nodes` that relies on no footprint. It is one loop, each round of which picks a node's step, so
/// that its code grows only with the distinct steps.
pub fn in_order<'a>(compilation: &'a Compilation, nodes: Vec<u32>) -> Option<(Program<'a>, Instance)> {
    let mut steps = IndexMap::<Step, Vec<Series>>::new();
    for (round, &index) in nodes.iter().enumerate() {
        let node = &compilation.nodes[index as usize];
        let Draft { step, mut words, .. } = draft(index, node.fusable()?, node.footprint.as_ref()?, true);
        let unused = |word: &Word| Series::from_elem(*word, nodes.len());
        words.push(Word::number(0));
        let step = Step { has_barrier: true, is_optional: true, words: words.len(), ..step };
        let series = steps.entry(step).or_insert_with(|| words.iter().map(unused).collect());
        words.last_mut()?.value = 1;
        series.iter_mut().zip(words).for_each(|(series, word)| series[round] = word);
    }
    let threads = steps.keys().map(|step| step.seating.stride() * step.seating.abreast).max()?;
    let (steps, words): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    let runs = vec![Run { steps, count: nodes.len() as u32 }];
    let program = Program { grid: Grid::Folded, threads, runs, ..Program::default() };
    Some((program, Instance { nodes, grid: [1; 3], words: words.concat() }))
}

/// A launch that stands for no node.
pub fn rehearsal<'a>(call: &'a Call) -> (Program<'a>, Instance) {
    let (footprint, grid) = (Footprint::default(), call.launch.grid);
    let (step, own) = step(0, call, &footprint, false);
    let mut instance = Instance { nodes: Vec::new(), grid, words: Vec::new() };
    let grid_words = [instance.blocks() as u32].into_iter().chain(grid).map(Word::number);
    let program = Program {
        grid: Grid::Flat { axes: 3 },
        threads: step.seating.threads(),
        own_words: 4,
        runs: vec![Run { steps: vec![Step { words: own.len(), ..step }], count: 1 }],
        ..Program::default()
    };
    instance.words =
        grid_words.chain(own).map(|word| Series::from([Word { origin: Origin::Constant, ..word }])).collect();
    (program, instance)
}

fn draft<'a>(node: u32, call: &'a Call, footprint: &'a Footprint, is_folded: bool) -> Draft<'a> {
    let (step, words) = step(node, call, footprint, is_folded);
    let (accesses, trips) = (&footprint.accesses, &footprint.trips);
    Draft { step, words, accesses, conditions: &call.conditions, transient: BTreeMap::new(), trips }
}

fn step<'a>(node: u32, call: &'a Call, footprint: &Footprint, is_folded: bool) -> (Step<'a>, Vec<Word>) {
    let Call { launch, analysis, .. } = call;
    let word = |(&piece, &usage): (&Piece, &Use)| Word {
        value: piece.value(&launch.args),
        bits: piece.bits(),
        is_bakeable: usage == Use::Shapes,
        varies: usage == Use::Varies,
        origin: Origin::of(node, piece),
    };
    let abreast = if is_folded { call.cost.abreast } else { 1 };
    let mut words: Vec<_> = analysis.pieces.all.iter().zip(&call.uses).map(word).collect();
    words.extend(call.arguments.map(Word::offset));
    let conditions = call.conditions.iter().map(|it| it.test).zip(words.len()..).collect();
    words.extend(call.conditions.iter().map(|it| Word::fixed(it.word)));
    let step = Step {
        body: Body { analysis },
        seating: Seating {
            block: launch.block,
            folded: is_folded.then(|| footprint.live_grid.unwrap_or(launch.grid)),
            abreast,
            packed: 1,
            split: 1,
        },
        dynamic_shared: if analysis.effects.uses_shared { launch.shared_bytes } else { 0 },
        has_barrier: false,
        conditions,
        check: None,
        sites: BTreeMap::new(),
        unrolled: BTreeMap::new(),
        is_optional: false,
        words: 0,
    };
    (step, words)
}

/// A step needs a barrier before it if, since the last one, another thread may have touched its data, or another step
/// may have used the shared memory and the numbered barriers that all steps take turns with.
fn place_barriers(compilation: &Compilation, nodes: &[u32], drafts: &mut [Draft]) {
    let mut recent: FxHashMap<u32, Seating> = FxHashMap::default();
    let mut is_block_in_use = false;
    for (&node, Draft { step, .. }) in nodes.iter().zip(drafts) {
        let crosses = |(other, reach): &(u32, Reach)| {
            recent.get(other).is_some_and(|seating| *reach != Reach::Thread || *seating != step.seating)
        };
        let uses_block = step.body.analysis.effects.uses_shared || step.body.analysis.effects.has_barrier;
        step.has_barrier = uses_block && is_block_in_use || compilation.needs[node as usize].after.iter().any(crosses);
        if step.has_barrier {
            (recent, is_block_in_use) = (FxHashMap::default(), false);
        }
        is_block_in_use |= uses_block;
        recent.insert(node, step.seating);
    }
}
