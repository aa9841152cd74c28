//! Decides into how many pieces a round is cut, and where.
//!
//! A program that waits right after a round pays for the host's time over it and then for the device's. If both are long,
//! the first pieces can run while the host goes through the rest. Each cut costs a launch, and nothing is fused across it.

use kernweld_inspect::report::CALL_SECONDS;
use std::ops::Range;
use std::time::Duration;

const MOST_PIECES: usize = 3;

/// What a cut costs the host and the device together.
const CUT_SECONDS: f64 = 10e-6;

/// What the device is taken to need for a call, which often fuses away, and for a node of a graph, which less often does.
const LAUNCH_SECONDS: f64 = 0.5e-6;
const NODE_SECONDS: f64 = 2.5e-6;

/// A host that spends less on each call outside the driver is done before the device could get far.
const LEAST_OWN_SECONDS: f64 = 2e-6;

/// Where the device has less than this part of the host's time, there is little to hide.
const LEAST_SHARE: f64 = 0.1;

/// `span` is how long the host took over the calls while they were let through.
pub fn count(span: Duration, calls: usize, nodes: usize) -> usize {
    let host = span.as_secs_f64() - CALL_SECONDS * calls as f64;
    let device = LAUNCH_SECONDS * calls as f64 + NODE_SECONDS * nodes.saturating_sub(calls) as f64;
    if host < LEAST_OWN_SECONDS * calls as f64 || device < LEAST_SHARE * host {
        return 1;
    }
    // The last piece's time is left, and each of the others costs a cut.
    ((device.min(host) / CUT_SECONDS).sqrt().round() as usize).clamp(1, MOST_PIECES)
}

/// The places of up to `count` pieces, which each have some of the `nodes`, and about as many as each other.
pub fn places(first_nodes: &[u32], nodes: usize, count: usize) -> Vec<Range<usize>> {
    let before = |place: usize| first_nodes[place] as usize;
    let inside = || (0..first_nodes.len()).filter(|&place| (1..nodes).contains(&before(place)));
    let cut = |piece: usize| inside().min_by_key(|&place| before(place).abs_diff(piece * nodes / count));
    let mut bounds = Vec::from_iter([0].into_iter().chain((1..count).filter_map(cut)).chain([first_nodes.len()]));
    bounds.dedup();
    bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

#[test]
fn each_piece_has_nodes_even_beside_events_and_large_graphs() {
    assert_eq!(places(&[0, 1, 2, 3, 4, 5], 6, 3), [0..2, 2..4, 4..6]);
    assert_eq!(places(&[0, 0, 100, 100, 101], 101, 3), [0..2, 2..5]);
    assert_eq!(places(&[0, 0, 50], 50, 3), Vec::from_iter(Some(0..3)));
}
