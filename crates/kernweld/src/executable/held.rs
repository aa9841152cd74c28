//! Lets a small graph's launch be held back with the calls around it, as if its nodes had been submitted one by one.

use super::{Slot, Slots, State};
use crate::Stream;
use crate::device::unique_id;
use crate::operation::Action;
use crate::stream::ending;
use kernweld_exec::rounds::{MOST_GRAPH_NODES, Waits};
use std::sync::Arc;

pub(super) struct Holding {
    id: u64,
    has_settled: bool,
    /// Whether its nodes could all be held, at some revision.
    judged: Option<(u64, bool)>,
    /// Whether a launch has been held since it came to its stream.
    was_held: bool,
}

impl Holding {
    pub fn new() -> Holding {
        Holding { id: unique_id(), has_settled: false, judged: None, was_held: false }
    }
}

impl Slot {
    /// Whether it only orders its neighbours.
    pub(crate) fn is_empty(&self) -> bool {
        !self.enabled || matches!(self.operation.action(), Action::Empty)
    }
}

impl State {
    /// Says whether the launch has been held. If not, all that it must come after has been submitted.
    #[inline]
    pub(super) fn hold(&mut self, stream: &Stream, slots: &Arc<Slots>, is_new_lane: bool) -> bool {
        let (holder, revision) = (&stream.device().0.lanes.holder, self.plans.revision());
        if !is_new_lane && holder.wants_graph() && self.may_be_held(&slots.read_recursive()) {
            let is_held = stream.offer_graph(self.holding.id, revision, slots);
            self.holding.was_held |= is_held;
            return is_held;
        }
        holder.end_run(|| ending("launching a graph", Waits::No));
        if is_new_lane && std::mem::take(&mut self.holding.was_held) {
            // Nothing that is held can block, so this is soon over.
            self.last_lane.iter().for_each(|lane| lane.await_held_graphs());
        }
        false
    }

    fn may_be_held(&mut self, slots: &[Slot]) -> bool {
        if slots.len() > MOST_GRAPH_NODES || !self.kept.is_empty() || !self.plans.recorder.is_idle() {
            return false;
        }
        // Until then it needs its own launches, and the program may be waiting for it to settle.
        self.holding.has_settled = self.holding.has_settled || self.plans.status().settled;
        let revision = self.plans.revision();
        self.holding.judged.take_if(|(judged_at, _)| *judged_at != revision);
        let judge = || (revision, slots.iter().all(|slot| slot.is_empty() || slot.operation.may_be_held()));
        self.holding.has_settled && self.holding.judged.get_or_insert_with(judge).1
    }
}
