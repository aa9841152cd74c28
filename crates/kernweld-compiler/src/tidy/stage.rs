//! Keeps a copy in shared memory of what a folded chain writes and then reads again.
//!
//! The one block makes every access to the range, so the copy stays true as long as each store updates it. Stores still
//! go to global memory too: a footprint may be wider than what is really written, so the copy is never written back.

use super::clusters::Cluster;
use crate::kernel::summary::AccessKind;
use crate::program::{Draft, Grid, Program, Stage, Treatment, Word};

/// The copy costs about one load's latency, so it must save more than one.
const MIN_REREADS: usize = 3;
const MAX_BYTES: u32 = 96 << 10;
/// Bounds the code that makes the copies: one load for each thread is one round.
const MAX_ROUNDS: u32 = 32;

/// `room` is the shared memory that the block may have.
pub fn run(program: &mut Program, words: &mut Vec<Word>, drafts: &mut [Draft], clusters: &[Cluster], room: u32) {
    let own = drafts.iter().map(|it| {
        it.step.shared_bytes() * it.step.seating.abreast + it.step.body.analysis.code.header.shared_alignment
    });
    let room = room.saturating_sub(own.max().unwrap_or(0)).min(MAX_BYTES);
    let (mut end, mut rounds) = (0u32, 0);
    for cluster in clusters.iter().filter(|_| program.grid == Grid::Folded) {
        let since_written = cluster.members.iter().skip_while(|member| member.site.kind == AccessKind::Read);
        let mut rereads: Vec<_> =
            since_written.filter(|it| it.site.kind == AccessKind::Read).map(|it| it.step).collect();
        rereads.dedup();
        let (start, bytes) = (cluster.hull.start, cluster.hull.end - cluster.hull.start);
        let (offset, unit) =
            (end.next_multiple_of(16) + (start % 16) as u32, 1 << (start | bytes | 16).trailing_zeros());
        if rereads.len() < MIN_REREADS || u64::from(offset) + bytes > room.into() {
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
        program.stages.push(Stage { word: words.len(), offset, bytes, unit });
        words.push(Word::pointer(start, start, 16));
    }
}
