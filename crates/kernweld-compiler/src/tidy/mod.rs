//! Tidies across the seams of a chain. These passes need exact footprints.

mod clusters;
mod forward;
mod hoist;
pub mod prefetch;
pub mod roll;
mod stage;

use crate::Target;
use crate::compilation::Written;
use crate::kernel::summary::AccessKind;
use crate::program::{Draft, Program, Setting, Treatment, Word};

const REGISTER_FILE: u64 = 65536;
/// Left to the steps' own code.
const WORKING_REGISTERS: u64 = 32;
const MAX_SPARE_REGISTERS: u64 = 160;

/// Fills in the program's cells and stages and the steps' treatments, and returns how the steps roll into runs.
pub fn run(
    program: &mut Program,
    words: &mut Vec<Word>,
    drafts: &mut [Draft],
    setting: &Setting,
    target: &Target,
) -> Vec<roll::Span> {
    let spare = |blocks: u64| {
        let each = REGISTER_FILE / blocks / u64::from(program.threads.next_multiple_of(32));
        each.saturating_sub(WORKING_REGISTERS).min(MAX_SPARE_REGISTERS) as u32
    };
    // Forwarding saves traffic, so it is worth fewer blocks on a processor. Hoisting only hides latency, so it is not.
    let (for_cells, for_hoisting) = (spare(1).min(64), spare(setting.crowding));
    let mut used = 0;
    let is_one_block = setting.blocks == 1 && target.sm.is_some();
    if drafts.len() > 1 || is_one_block {
        let mut clusters = clusters::find(drafts);
        used = forward::run(program, words, drafts, &mut clusters, for_cells);
        if is_one_block {
            let room = target.shared_bytes / setting.crowding as u32;
            stage::run(program, words, drafts, &clusters, (room, setting.written));
        }
    }
    drafts.iter_mut().for_each(drop_unread);
    if target.sm.is_some() {
        drafts.iter_mut().for_each(|draft| mark_read_only(draft, setting.written));
    }
    let spans = roll::find(drafts);
    if target.sm.is_some() {
        hoist::run(
            drafts,
            &spans,
            for_hoisting.saturating_sub(used),
            target.has_dependent_launch(),
            !program.stages.is_empty(),
        );
    }
    spans
}

fn drop_unread(draft: &mut Draft) {
    for (&site, _) in draft.transient.iter().filter(|(_, is_read)| !**is_read) {
        draft.step.sites.entry(site).or_insert(Treatment::Dropped);
    }
}

fn mark_read_only(draft: &mut Draft, written: &Written) {
    for accesses in draft.accesses.chunk_by(|a, b| a.site == b.site) {
        let site = &draft.step.body.analysis.summary.sites[accesses[0].site as usize];
        if site.is_plain
            && site.kind == AccessKind::Read
            && accesses.iter().all(|it| it.doubt.is_none() && written.is_steady(&it.shape.hull))
        {
            draft.step.sites.entry(accesses[0].site).or_insert(Treatment::ReadOnly);
        }
    }
}
