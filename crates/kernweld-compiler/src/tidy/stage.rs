//! Keeps a copy in shared memory of what a chain in one block would otherwise wait for: what it writes and then reads
//! again, and what it reads at addresses that cannot be worked out at its top.
//!
//! The one block makes every access to the range, so the copy stays true as long as each store updates it. Stores still
//! go to global memory too: a footprint may be wider than what is really written, so the copy is never written back.

use super::clusters::{Cluster, Member};
use crate::compilation::Written;
use crate::kernel::summary::AccessKind;
use crate::program::{Draft, Program, Stage, Treatment, Word};

/// The copy costs about one load's latency, so it must save more than one. Small copies are made at once, and share that.
const MIN_WAITS: usize = 3;
const SMALL_BYTES: u64 = 4096;
const MAX_BYTES: u32 = 96 << 10;
/// Bounds the code that makes the copies: one load for each thread is one round.
const MAX_ROUNDS: u32 = 32;

/// `room` is the shared memory that the block may have.
pub fn run(
    program: &mut Program,
    words: &mut Vec<Word>,
    drafts: &mut [Draft],
    clusters: &[Cluster],
    (room, written): (u32, &Written),
) {
    let own = drafts.iter().map(|it| {
        it.step.shared_bytes() * it.step.seating.abreast + it.step.body.analysis.code.header.shared_alignment
    });
    let room = room.saturating_sub(own.max().unwrap_or(0)).min(MAX_BYTES);
    let (mut end, mut rounds) = (0u32, 0);
    let waits: Vec<_> = clusters.iter().map(|cluster| waits(cluster, drafts)).collect();
    let together: usize = clusters.iter().zip(&waits).filter(|it| is_small(it.0)).map(|it| it.1).sum();
    for (cluster, waits) in clusters.iter().zip(waits).filter(|it| it.1 > 0) {
        let saved = if is_small(cluster) { together } else { waits };
        let (start, bytes) = (cluster.hull.start, cluster.hull.end - cluster.hull.start);
        let (offset, unit) =
            (end.next_multiple_of(16) + (start % 16) as u32, 1 << (start | bytes | 16).trailing_zeros());
        if saved < MIN_WAITS || u64::from(offset) + bytes > room.into() {
            continue;
        }
        let (bytes, more) = (bytes as u32, (bytes as u32).div_ceil(unit * program.threads));
        if rounds + more > MAX_ROUNDS {
            continue;
        }
        (end, rounds) = (offset + bytes, rounds + more);
        for member in &cluster.members {
            drafts[member.step].step.sites.insert(member.access.site, Treatment::Staged(program.stages.len()));
        }
        program.stages.push(Stage {
            word: words.len(),
            offset,
            bytes,
            unit,
            is_early: written.is_steady(&cluster.hull),
        });
        words.push(Word::pointer(start, (start, bytes), 16));
    }
}

/// About how many loads' latencies the chain would wait for a cluster's bytes, one after another.
fn waits(cluster: &Cluster, drafts: &[Draft]) -> usize {
    let is_read = |member: &&Member| member.site.kind == AccessKind::Read;
    let writer = cluster.members.iter().find(|member| !is_read(member)).map_or(usize::MAX, |member| member.step);
    let waits = |member: &Member| {
        let is_in_loop = drafts[member.step].step.body.analysis.loops.innermost(member.site.block).is_some();
        let is_stuck = member.access.location.is_none() && is_small(cluster);
        if is_stuck && is_in_loop {
            MIN_WAITS
        } else {
            usize::from(member.step > writer || is_stuck && member.step > 0)
        }
    };
    let steps = cluster.members.chunk_by(|a, b| a.step == b.step);
    steps.flat_map(|step| step.iter().filter(is_read).map(waits).max()).sum()
}

fn is_small(cluster: &Cluster) -> bool {
    cluster.hull.end - cluster.hull.start <= SMALL_BYTES
}
