//! Plans that test their conditions themselves give what the chosen bodies give alone.

use super::bench::{Bench, line};
use kernweld_compiler::{Allocation, Strategy};
use kernweld_device::MemoryKind;
use kernweld_graph::{BranchKind, Branching, Extent, Fill, FlatNode, Pitched, Transfer, Work};

const SEEDS: u64 = 24;
const MAX_DEPTH: u64 = 2;

fn set(word: u64, value: u32) -> FlatNode {
    let to = Pitched { address: word, row_pitch: 4, slice_pitch: 4 };
    let extent = Extent { row_bytes: 4, rows: 1, slices: 1 };
    FlatNode::Work(Work::Fill(Fill { to, extent, value, element_bytes: 4 }))
}

fn allocate_words(bench: &mut Bench, count: u64) -> u64 {
    let words = bench.device.allocate(4 * count, MemoryKind::Device).unwrap();
    bench.memory.insert(Allocation { range: words..words + 4 * count, host_visible: false });
    words
}

/// Puts nodes into ifs and switches. Those of one depth take turns with one word.
struct Nester {
    random: fastrand::Rng,
    words: u64,
    all: Vec<FlatNode>,
    chosen: Vec<FlatNode>,
    branchings: Vec<Branching>,
}

impl Nester {
    fn add(&mut self, mut nodes: &[FlatNode], depth: u64, runs: bool) {
        while !nodes.is_empty() {
            let some = nodes.split_off(..self.random.usize(1..=nodes.len().min(4))).unwrap();
            if depth < MAX_DEPTH && self.random.bool() {
                self.branch(some, depth, runs);
            } else {
                self.all.extend_from_slice(some);
                self.chosen.extend(some.iter().filter(|_| runs).cloned());
            }
        }
    }

    fn branch(&mut self, nodes: &[FlatNode], depth: u64, runs: bool) {
        let (word, value) = (self.words + 4 * depth, self.random.u32(..3));
        self.all.push(set(word, value));

        let (kind, mut markers) = (if self.random.bool() { BranchKind::If } else { BranchKind::Switch }, Vec::new());
        let choice = if kind == BranchKind::If { u32::from(value == 0) } else { value };
        for (index, body) in (0..).zip(nodes.chunks(nodes.len().div_ceil(2))) {
            markers.push(self.mark());
            self.add(body, depth + 1, runs && index == choice);
        }
        markers.push(self.mark());
        self.branchings.push(Branching { word, kind, markers });
    }

    fn mark(&mut self) -> u32 {
        self.all.push(FlatNode::Opaque);
        self.all.len() as u32 - 1
    }
}

#[test]
fn only_the_chosen_bodies_run() {
    let mut compared = 0;
    for (seed, mut bench) in Bench::each(0..SEEDS) {
        let words = allocate_words(&mut bench, MAX_DEPTH);
        let (all, chosen, branchings) = Default::default();
        let mut nester = Nester { random: fastrand::Rng::with_seed(seed), words, all, chosen, branchings };
        nester.add(&bench.nodes, 0, true);
        bench.options.branchings = nester.branchings;

        let plan = bench.plan(&line(nester.all), Strategy::ALL[seed as usize % 3]).unwrap();
        let mut markers = bench.options.branchings.iter().flat_map(|it| &it.markers).peekable();
        if markers.peek().is_some() && markers.all(|marker| plan.report.absorbed.contains(marker)) {
            let wanted = bench.outcome(&kernweld_compiler::plain(&line(nester.chosen)));
            assert!(bench.outcome(&plan) == wanted, "seed {seed}:\n{plan}");
            compared += 1;
        }
    }
    assert!(compared >= SEEDS / 3, "only {compared} graphs had all their conditionals absorbed");
}

#[test]
fn a_loop_goes_round_until_its_word_is_zero() {
    const WORDS: u64 = 4;
    let mut compared = 0;
    for (seed, mut bench) in Bench::each(0..SEEDS) {
        // Each round moves the words down by one, until a zero comes first.
        let (word, rounds) = (allocate_words(&mut bench, WORDS), seed % WORDS);
        let presets = (0..WORDS).map(|index| set(word + 4 * index, (index < rounds).into()));
        let moves = (1..WORDS).map(|index| Transfer::linear(word + 4 * (index - 1), word + 4 * index, 4));
        let work = &bench.nodes[..bench.nodes.len().min(3)];
        let body = work.iter().cloned().chain(moves.map(|it| FlatNode::Work(Work::Copy(it))));
        let graph = line(presets.chain([FlatNode::Opaque]).chain(body).chain([FlatNode::Opaque]));
        let markers = vec![WORDS as u32, graph.nodes.len() as u32 - 1];
        bench.options.branchings = vec![Branching { word, kind: BranchKind::While, markers }];

        let plan = bench.plan(&graph, Strategy::Balanced).unwrap();
        if plan.report.absorbed.contains(&(WORDS as u32)) {
            let written_out = line((0..rounds).flat_map(|_| work).cloned());
            assert!(bench.outcome(&plan) == bench.outcome(&kernweld_compiler::plain(&written_out)), "seed {seed}");
            compared += 1;
        }
    }
    assert!(compared >= SEEDS / 4, "only {compared} loops were absorbed");
}
