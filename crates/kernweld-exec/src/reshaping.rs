//! Notices a graph whose updates give nearly all its nodes ever new shapes.
//!
//! Such a node is fused with no other, so the compiles would end with no plan. But they take about a second to get there,
//! and a program that does little else than update loses a good part of that to our following it.

use kernweld_graph::{Dim3, Extent, Work};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;

/// How many launches are judged together.
const WINDOW: u32 = 256;
/// Twice as many as an executable keeps plans for.
const MOST_STATES: usize = 12;

#[derive(Default)]
pub struct Reshaping {
    /// Of what updates have done to the shapes.
    digest: u64,
    /// How many nodes have changed their shapes since the last launch.
    nodes: usize,
    /// Those of the present window, and the digest at each that came after nearly all nodes had changed.
    launches: u32,
    reshaped: Vec<u64>,
}

/// What a plan is specialised on, besides arguments.
#[derive(PartialEq, Hash)]
pub enum Shape {
    Kernel(Dim3, Dim3, u32),
    Transfer(Extent),
    Empty,
}

impl Shape {
    #[inline]
    pub fn of(work: &Work) -> Shape {
        match work {
            Work::Kernel(launch) => Shape::Kernel(launch.grid, launch.block, launch.shared_bytes),
            Work::Copy(copy) => Shape::Transfer(copy.extent),
            Work::Fill(fill) => Shape::Transfer(fill.extent),
            Work::Empty => Shape::Empty,
        }
    }
}

impl Reshaping {
    #[inline]
    pub fn note(&mut self, node: u32, old: &Work, new: &Work) {
        let [old, new] = [old, new].map(Shape::of);
        if old != new {
            self.digest ^= FxBuildHasher.hash_one((node, old)) ^ FxBuildHasher.hash_one((node, new));
            self.nodes += 1;
        }
    }

    /// Counts a launch of a graph of so many nodes, and says whether it is hopeless.
    pub fn count_launch(&mut self, nodes: usize) -> bool {
        self.reshaped.extend(is_nearly_all(std::mem::take(&mut self.nodes), nodes).then_some(self.digest));
        self.launches = (self.launches + 1) % WINDOW;
        if self.launches > 0 {
            return false;
        }
        let reshaped = std::mem::take(&mut self.reshaped);
        is_nearly_all(reshaped.len(), WINDOW as usize) && FxHashSet::from_iter(reshaped).len() > MOST_STATES
    }
}

fn is_nearly_all(some: usize, all: usize) -> bool {
    4 * some > 3 * all
}

#[test]
fn only_ever_new_shapes_of_nearly_all_nodes_are_hopeless() {
    let hopeless_at = |changing: u32, states: u64| {
        let (mut reshaping, copy) =
            (Reshaping::default(), |it: u64| kernweld_graph::Transfer::linear(0, 0, 1 + it % states));
        (1..1000).find(|&launch| {
            (0..changing)
                .for_each(|node| reshaping.note(node, &Work::Copy(copy(launch - 1)), &Work::Copy(copy(launch))));
            reshaping.count_launch(8)
        })
    };
    assert_eq!([hopeless_at(7, 13), hopeless_at(6, 4096), hopeless_at(8, 12)], [Some(256), None, None]);
}
