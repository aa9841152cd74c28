//! Asks the ledger whether a launch may run its plan, and counts those that may not.

use super::{Executable, Pick};
use crate::ledger::{Admission, Offer};
use kernweld_device::Queue;
use std::sync::Arc;

impl Executable {
    /// Whether the launch may run what was picked. If not, it runs the plain plan.
    pub(super) fn admit(&mut self, pick: Pick, admission: &Admission, queue: &Arc<dyn Queue>) -> bool {
        if !self.state.engine.settings.compiles() {
            admission.keep_order();
            return true;
        }
        // A plan that is verified runs while nothing else does, and leaves no trace.
        let has_plans = pick.fits && !self.state.verifies();
        let plans = self.versions.first_mut().filter(|_| has_plans).map_or(&mut [][..], |it| it.candidates());
        let index = pick.candidate.filter(|_| has_plans).or_else(|| plans.iter().position(|it| it.is_valid()));
        let (exposure, is_wanted) = (index.map(|index| &plans[index].follower().exposure), pick.candidate.is_some());
        let refusal =
            admission.refusal(Offer { exposure, engine: &self.state.engine, queue, is_wanted, season: &self.season });
        let Some(cause) = refusal.filter(|_| is_wanted) else {
            self.refusals_in_a_row = 0;
            return true;
        };
        self.refusals_in_a_row = self.refusals_in_a_row.saturating_add(1);
        let count = self.kept_order.entry(cause.clone()).or_default();
        *count += 1;
        if count.is_power_of_two() && count.ilog2().is_multiple_of(2) {
            tracing::info!(
                "graph {}: has kept its order at {count} of {} launches, as {cause}",
                self.state.number,
                self.runs + 1
            );
        }
        false
    }
}
