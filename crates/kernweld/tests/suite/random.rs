//! Random nested graphs with random updates, against the same work done on the host.

use crate::harness::*;
use fastrand::Rng;
use kernweld::*;

const CELLS: usize = 6;
const WIDTH: usize = 32;

#[derive(Clone, Copy)]
enum Step {
    Affine { to: usize, from: usize, times: u32, plus: u32 },
    Copy { to: usize, from: usize },
    Fill { to: usize, value: u32 },
}

impl Step {
    /// The same kind of step on the same cells, with other values.
    fn varied(self, rng: &mut Rng) -> Step {
        match self {
            Step::Affine { to, from, .. } => Step::Affine { to, from, times: rng.u32(..) | 1, plus: rng.u32(..) },
            Step::Fill { to, .. } => Step::Fill { to, value: rng.u32(..) },
            copy => copy,
        }
    }

    /// The cells that it writes and reads, as bits.
    fn uses(self) -> (u32, u32) {
        match self {
            Step::Affine { to, from, .. } | Step::Copy { to, from } => (1 << to, 1 << from),
            Step::Fill { to, .. } => (1 << to, 0),
        }
    }

    fn apply(self, cells: &mut [[u32; WIDTH]; CELLS]) {
        match self {
            Step::Affine { to, from, times, plus } => {
                cells[to] = cells[from].map(|x| x.wrapping_mul(times).wrapping_add(plus))
            }
            Step::Copy { to, from } => cells[to] = cells[from],
            Step::Fill { to, value } => cells[to] = [value; WIDTH],
        }
    }

    fn operation(self, rig: &Rig, cells: &[u64; CELLS]) -> Operation {
        match self {
            Step::Affine { to, from, times, plus } => {
                rig.kernel("affine", WIDTH as u32, &[Address(cells[to]), Address(cells[from]), Word(times), Word(plus)])
            }
            Step::Copy { to, from } => rig.copy(cells[to], cells[from], WIDTH as u64),
            Step::Fill { to, value } => rig.fill(cells[to], value, WIDTH as u64),
        }
    }
}

/// Makes graphs whose every conflict has an edge, so that they do what `steps` do in order.
struct Builder<'a> {
    rig: &'a Rig,
    cells: [u64; CELLS],
    /// The shape comes from one generator and the values from another, so that two graphs can share the first.
    shape: Rng,
    values: Rng,
    steps: Vec<Step>,
}

impl Builder<'_> {
    fn graph(&mut self, depth: u32) -> (Graph, (u32, u32)) {
        let (graph, mut earlier) = (Graph::new(), Vec::<(Node, (u32, u32))>::new());
        for _ in 0..self.shape.usize(if depth == 0 { 6..10 } else { 0..5 }) {
            let (operation, (writes, reads)) = self.operation(depth);
            let needed = |&&(_, (written, read)): &&(Node, (u32, u32))| {
                writes & (written | read) != 0 || reads & written != 0 || self.shape.u8(..5) == 0
            };
            let after: Vec<_> = earlier.iter().filter(needed).map(|&(node, _)| node).collect();
            earlier.push((graph.add(&operation, &after).unwrap(), (writes, reads)));
        }
        (graph, earlier.iter().fold((0, 0), |all, (_, uses)| (all.0 | uses.0, all.1 | uses.1)))
    }

    fn operation(&mut self, depth: u32) -> (Operation, (u32, u32)) {
        let to = self.shape.usize(..CELLS);
        let from = (to + self.shape.usize(..CELLS)) % CELLS;
        let step = match self.shape.u8(..12) {
            0..3 if depth < 2 => {
                let (graph, uses) = self.graph(depth + 1);
                return (child(&graph), uses);
            }
            3 => return (if self.shape.bool() { Operation::empty() } else { Operation::host(|| ()) }, (0, 0)),
            4 => Step::Fill { to, value: 0 },
            5 | 6 if to != from => Step::Copy { to, from },
            _ => Step::Affine { to, from, times: 0, plus: 0 },
        };
        let step = *self.steps.push_mut(step.varied(&mut self.values));
        (step.operation(self.rig, &self.cells), step.uses())
    }
}

#[test]
fn nested_graphs_and_their_updates_match_the_host() {
    at_every_level(|rig| {
        for seed in 0..6 {
            let mut values = Rng::with_seed(seed);
            let mut expected = [(); CELLS].map(|()| [(); WIDTH].map(|()| values.u32(..)));
            let (cells, mut executable) = (expected.map(|cell| rig.words(&cell)), None::<Executable>);
            for round in 0..3 {
                let mut builder =
                    Builder { rig, cells, shape: Rng::with_seed(seed), values: values.fork(), steps: Vec::new() };
                let (graph, _) = builder.graph(0);
                executable.iter().for_each(|executable| executable.update(&graph).unwrap());
                rig.launch(executable.get_or_insert_with(|| rig.instantiate(&graph)));
                builder.steps.iter().for_each(|step| step.apply(&mut expected));
                assert_eq!(
                    cells.map(|cell| rig.read(cell, WIDTH)),
                    expected.map(Vec::from),
                    "seed {seed}, round {round}"
                );
            }
        }
    });
}
