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

/// A piece is at least this part of the one before, in case the device is slower than it is taken to be.
const STEEPEST_TAPER: f64 = 0.5;

/// How a round is cut.
#[derive(Clone, Copy)]
pub struct Cuts {
    pieces: usize,
    /// Each piece's size over that of the one before. The device is to finish one as the host does the next, and the program
    /// waits only for the last.
    taper: f64,
}

impl Cuts {
    pub const fn even(pieces: usize) -> Cuts {
        Cuts { pieces, taper: 1.0 }
    }

    /// `span` is how long the host took over the calls while they were let through.
    pub fn by_pace(span: Duration, calls: usize, nodes: usize) -> Cuts {
        let host = span.as_secs_f64() - CALL_SECONDS * calls as f64;
        let device = LAUNCH_SECONDS * calls as f64 + NODE_SECONDS * nodes.saturating_sub(calls) as f64;
        if host < LEAST_OWN_SECONDS * calls as f64 || device < LEAST_SHARE * host {
            return Cuts::even(1);
        }
        // The last piece's time is left, and each of the others costs a cut.
        let pieces = ((device.min(host) / CUT_SECONDS).sqrt().round() as usize).clamp(1, MOST_PIECES);
        // Fusing about halves the device's time.
        Cuts { pieces, taper: (device / 2.0 / host).clamp(STEEPEST_TAPER, 1.0) }
    }

    /// The places of the pieces, which each have some of the `nodes`, and so may be fewer.
    pub fn places(self, first_nodes: &[u32], nodes: usize) -> Vec<Range<usize>> {
        let size_of_first = |pieces: usize| (0..pieces as i32).map(|piece| self.taper.powi(piece)).sum::<f64>();
        let before = |place: usize| first_nodes[place] as usize;
        let inside = || (0..first_nodes.len()).filter(|&place| (1..nodes).contains(&before(place)));
        let cut = |piece: usize| {
            let wanted = (nodes as f64 * size_of_first(piece) / size_of_first(self.pieces)) as usize;
            inside().min_by_key(|&place| before(place).abs_diff(wanted))
        };
        let mut bounds =
            Vec::from_iter([0].into_iter().chain((1..self.pieces).filter_map(cut)).chain([first_nodes.len()]));
        bounds.dedup();
        bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }
}

#[test]
fn each_piece_has_nodes_even_beside_events_and_large_graphs() {
    assert_eq!(Cuts::even(3).places(&[0, 1, 2, 3, 4, 5], 6), [0..2, 2..4, 4..6]);
    assert_eq!(Cuts::even(3).places(&[0, 0, 100, 100, 101], 101), [0..2, 2..5]);
    assert_eq!(Cuts::even(3).places(&[0, 0, 50], 50), Vec::from_iter(Some(0..3)));
}

#[test]
fn pieces_shrink_where_the_device_is_the_quicker() {
    let places = |micros| Cuts::by_pace(Duration::from_micros(micros), 7, 70).places(&[0, 10, 20, 30, 40, 50, 60], 70);
    assert_eq!(places(300), [0..4, 4..6, 6..7]);
    assert_eq!(places(100), [0..2, 2..5, 5..7]);
}
