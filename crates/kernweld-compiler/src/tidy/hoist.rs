//! Moves loads to the top of a program, so that their latencies overlap each other and the launch before.
//!
//! A load may move if nothing that runs before it in the chain writes its bytes. It loses its condition, so it is made
//! only where its address is inside its footprint, which is inside its allocation.

use super::roll::Span;
use crate::footprint::{Access, Trips};
use crate::kernel::summary::AccessKind;
use crate::program::{Draft, Place, Treatment};

/// A loop is written out, so that each iteration's load gets a register, only up to this size.
const MAX_UNROLLED_INSTRUCTIONS: usize = 1200;
/// Bounds the search for earlier writes.
const MAX_STEPS: usize = 64;

/// If the program `has_stages`, even its first step starts only after a load's latency.
pub fn run(drafts: &mut [Draft], spans: &[Span], mut budget: u32, has_wait: bool, has_stages: bool) {
    let once = spans.iter().filter(|span| span.count == 1).flat_map(|span| span.start..span.start + span.period);
    let steps: Vec<_> =
        once.take_while(|&step| step < MAX_STEPS).filter(|&step| drafts[step].step.seating.passes() == 1).collect();
    for &step in &steps {
        for is_early in [true, false] {
            for access in drafts[step].accesses {
                let treatment = drafts[step].step.sites.get(&access.site);
                let may_move = match treatment {
                    Some(Treatment::ReadOnly) => is_early == has_wait,
                    None => !is_early && access.kind == AccessKind::Read && is_unwritten_before(drafts, step, access),
                    Some(_) => false,
                };
                if may_move {
                    hoist(&mut drafts[step], step == 0 && !has_stages, access, is_early, &mut budget);
                }
            }
        }
    }
}

fn is_unwritten_before(drafts: &[Draft], step: usize, load: &Access) -> bool {
    let analysis = drafts[step].step.body.analysis;
    let hull = &load.shape.hull;
    let clobbers =
        |it: &&Access| it.kind != AccessKind::Read && it.shape.hull.start < hull.end && hull.start < it.shape.hull.end;
    // Without synchronisation, a thread can rely only on its own stores, and outside loops those follow the sites' order.
    let is_in_loop = analysis.loops.innermost(analysis.summary.sites[load.site as usize].block).is_some();
    let comes_later = |store: &Access| store.site > load.site && !is_in_loop && !analysis.effects.synchronises;
    drafts[step].accesses.iter().filter(clobbers).all(comes_later)
        && !drafts[..step].iter().flat_map(|draft| draft.accesses).any(|access| clobbers(&access))
}

fn hoist(draft: &mut Draft, is_first: bool, access: &Access, is_early: bool, budget: &mut u32) -> Option<()> {
    let analysis = draft.step.body.analysis;
    let site = Some(&analysis.summary.sites[access.site as usize]).filter(|site| site.is_plain)?;
    let location = access.location.as_ref()?;
    let loops = location.formula.loops();
    let unrolled = match analysis.loops.innermost(site.block) {
        _ if loops.is_empty() => None,
        Some(index) if loops.iter().all(|&it| it == index) && analysis.loops.all[index].is_innermost => {
            let fits =
                |trips: &Trips| trips.most as usize * analysis.loop_instructions(index) <= MAX_UNROLLED_INSTRUCTIONS;
            Some((index, draft.trips[index].filter(fits)?))
        }
        _ => return None,
    };
    // The assembler already overlaps the loads of code with few branches, and of a loop whose count it knows.
    let has_obstacles = match unrolled {
        Some((_, trips)) => !trips.is_exact,
        None => analysis.has_hidden_branches(),
    };
    if !is_early && is_first && !has_obstacles {
        return None;
    }
    *budget = budget.checked_sub(site.lanes * site.element.bits().div_ceil(32) * unrolled.map_or(1, |it| it.1.most))?;
    let place = Place::new(location, &access.shape.hull, site.bytes(), &mut draft.words);
    draft.step.unrolled.extend(unrolled);
    draft.step.sites.insert(access.site, Treatment::Hoisted { place, is_early });
    Some(())
}
