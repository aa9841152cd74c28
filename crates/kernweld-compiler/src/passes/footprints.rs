//! Gives each node its footprint, from its kernel's summary. Nodes that are launched alike share one.

use crate::compilation::{Call, Node, Role};
use crate::footprint::{Footprint, Footprints};
use crate::{GaveUp, MemoryMap, parallel};
use indexmap::IndexMap;
use kernweld_graph::FlatGraph;
use rustc_hash::FxBuildHasher;
use std::sync::Arc;

/// Bounds the time and memory that footprints take.
const MAX_ACCESSES: usize = 2 << 20;

pub fn find(graph: &FlatGraph, nodes: &mut [Node], memory: &MemoryMap) -> Result<(), GaveUp> {
    let sites = |call: &Call| call.analysis.summary.sites.len();
    let accesses: usize = nodes.iter().flat_map(|node| node.call.as_deref()).map(sites).sum();
    if accesses > MAX_ACCESSES {
        let why = format!("its nodes have {accesses} loads and stores, and the compiler takes at most {MAX_ACCESSES}");
        return Err(GaveUp(why));
    }
    let mut distinct = IndexMap::<_, &Call, FxBuildHasher>::default();
    let mut indices = Vec::new();
    for node in nodes.iter() {
        indices.push(node.call.as_deref().map(|call @ Call { analysis, launch, .. }| {
            let indexed = analysis.pieces.are_indexed.then_some(&launch.args[..]);
            distinct
                .insert_full((Arc::as_ptr(analysis).addr(), launch.grid, launch.block, call.known(), indexed), call)
                .0
        }));
    }
    let calls: Vec<_> = distinct.into_values().collect();
    let found = parallel::in_runs(&calls, calls.iter().copied().map(sites).sum(), |calls| {
        let mut footprints = Footprints::new(memory);
        calls.iter().map(|call| Arc::new(footprints.of(&call.launch, &call.analysis, &call.known()))).collect()
    });
    for ((node, index), flat) in nodes.iter_mut().zip(indices).zip(&graph.nodes) {
        node.footprint = match index {
            Some(index) => Some(Arc::clone(&found[index])),
            None => Footprint::of_transfer(flat, memory).filter(|_| node.role == Role::AsItIs).map(Arc::new),
        };
    }
    Ok(())
}
