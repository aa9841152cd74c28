//! Forwards stored values and drops overwritten stores, by keeping a thread's own bytes in its registers.
//!
//! If every access of the chain to a range has the same address in each thread, and no two threads share a byte, then a
//! thread can hold its bytes throughout, and store them at the end if it ever changed them. It need not if they lie in
//! a temporary, and no other chain reads them.

use super::clusters::{Cluster, Member};
use crate::kernel::summary::AccessKind;
use crate::program::{Cell, Draft, Place, Program, Treatment, Word};

/// A cell that is used more often than this is loaded at the top, which is cheaper than a test at each read.
const MAX_LAZY_USES: usize = 8;

/// Takes the clusters that it forwards out of `clusters`, and returns how many registers they use.
pub fn run(
    program: &mut Program,
    words: &mut Vec<Word>,
    drafts: &mut [Draft],
    clusters: &mut Vec<Cluster>,
    budget: u32,
) -> u32 {
    let mut used = 0;
    clusters.retain(|cluster| {
        let first = &cluster.members[0];
        let form =
            |it: &Member| (it.access.owner.thread, it.site.element.bits(), it.site.lanes, drafts[it.step].step.seating);
        let (owner, element_bits, lanes, seating) = form(first);
        let registers = lanes * element_bits.div_ceil(32) + 1;
        let Some(location) = first.access.location.as_ref().filter(|location| {
            owner.is_some()
                && cluster.members.iter().any(|member| member.step != first.step)
                && seating.passes() == 1
                && location.formula.loops().is_empty()
                && used + registers <= budget
                && cluster.members.iter().all(|member| form(member) == form(first))
        }) else {
            return true;
        };
        used += registers;
        for member in &cluster.members {
            drafts[member.step].step.sites.insert(member.access.site, Treatment::Cell(program.cells.len()));
        }
        let is_needed =
            |it: &Member| it.site.kind != AccessKind::Read && !drafts[it.step].transient.contains_key(&it.access.site);
        program.cells.push(Cell {
            place: Place::new(location, &cluster.hull, first.site.bytes(), words),
            seating,
            element_bits,
            lanes,
            is_written: cluster.is_written(),
            is_transient: cluster.is_written() && !cluster.members.iter().any(is_needed),
            is_preloaded: first.site.kind == AccessKind::Read || cluster.members.len() > MAX_LAZY_USES,
        });
        false
    });
    used
}
