//! Runs the original of a lifted setter, which needs a graph that has its handles, and leaves what it set in their words.

use super::bench::{Bench, Layout};
use crate::snapshot::Snapshot;
use crate::{CONDITION_WORDS, MOST_CONDITION};
use kernweld_device::{Error, KernelRef, Launch, Prebuilt, Result, Work};
use kernweld_graph::BranchKind;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

/// How far after a graph's words lie those of a spare, which no handle of a graph with lifted setters reaches.
const SPARE_OFFSET: u64 = 4 * CONDITION_WORDS / 2;

/// That of one node.
pub struct Probe {
    pub commands: Arc<dyn Prebuilt>,
    /// The like, for runs on copies, unless the kernel is proven. It has words of its own, and no launch depends on it.
    spare: Option<Arc<dyn Prebuilt>>,
    original: KernelRef,
    words: u64,
    /// For each handle from zero on, whether a switch obeys it.
    are_switches: Arc<[bool]>,
}

impl Probe {
    /// One for each node that launches a lifted setter.
    pub fn all(state: &Snapshot) -> Result<BTreeMap<u32, Probe>> {
        let (mut probes, mut spares) = (BTreeMap::new(), BTreeMap::new());
        let Some(words) = state.words else { return Ok(probes) };
        let is_switch = |word| state.branchings.values().any(|it| it.word == word && it.kind == BranchKind::Switch);
        let are_switches = Arc::from_iter((0..=state.branchings.len() as u64).map(|it| is_switch(words + 4 * it)));
        for node in 0..state.graph.nodes.len() as u32 {
            let Some(kernel) = state.lifted_setter_at(node) else { continue };
            let prebuild = |words| state.prebuild_originals(node..node + 1, words);
            let is_proven = state.kernels[&kernel].source.lifted().is_some_and(|lifted| lifted.is_proven());
            if !is_proven && let Entry::Vacant(place) = spares.entry(kernel) {
                place.insert(prebuild(words + SPARE_OFFSET)?);
            }
            let (spare, original) = (spares.get(&kernel).cloned(), state.setters[&kernel].clone());
            let are_switches = Arc::clone(&are_switches);
            probes.insert(node, Probe { commands: prebuild(words)?, spare, original, words, are_switches });
        }
        Ok(probes)
    }

    fn bytes(&self) -> u64 {
        4 * self.are_switches.len() as u64
    }

    /// Writes at `to` what `change` makes of each word, given whether a switch obeys it.
    fn rewrite(&self, bench: &Bench, to: u64, change: impl Fn(u32, bool) -> u32) -> Result<()> {
        let old = bench.read(self.words, self.bytes())?;
        let old = old.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).zip(self.are_switches.iter());
        bench.upload(to, &Vec::from_iter(old.flat_map(|(word, &is_switch)| change(word, is_switch).to_le_bytes())))
    }

    /// Gives each word a value that chooses the same body, and that a run leaves as it is unless the kernel sets it. Where
    /// there is a choice it is an unusual one, so that setting it shows.
    pub fn settle_words(&self, bench: &Bench) -> Result<()> {
        let settled = |word: u32, is_switch: bool| match word {
            1.. if !is_switch => MOST_CONDITION - 1,
            _ => word.min(MOST_CONDITION),
        };
        self.rewrite(bench, self.words, settled)
    }

    fn copy_of_words(&self, layout: &Layout) -> Result<u64> {
        let piece = layout.pieces.iter().find(|piece| piece.range.contains(&self.words));
        let copy = piece.and_then(|piece| Some(piece.copy? + (self.words - piece.range.start)));
        copy.ok_or_else(|| Error::Unsupported("its conditions were not copied".into()))
    }

    /// Gives the copy of each word another value, which a handle can be read to have.
    pub fn scramble_words(&self, bench: &Bench, layout: &Layout) -> Result<()> {
        self.rewrite(bench, self.copy_of_words(layout)?, |word, _| word.wrapping_add(1) % MOST_CONDITION)
    }

    /// Runs the original as `launch` says, with the copies of the words as its handles.
    pub fn run_on_copies(&self, bench: &Bench, layout: &Layout, launch: Launch<KernelRef>) -> Result<()> {
        let work = Work::Kernel(Launch { kernel: self.original.clone(), ..launch });
        let spare = match &self.spare {
            Some(spare) if spare.update(0, &work)? => spare,
            _ => return Err(Error::Unsupported("it changed no byte, and cannot be run on copies".into())),
        };
        let (copy, own) = (self.copy_of_words(layout)?, self.words + SPARE_OFFSET);
        bench.copy(own, copy, self.bytes())?;
        bench.run(spare)?;
        bench.copy(copy, own, self.bytes())
    }
}
