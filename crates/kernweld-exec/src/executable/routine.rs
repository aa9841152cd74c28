//! Repeats the latest launch without choosing again.
//!
//! Choosing a plan takes a few hundred nanoseconds, which a program of many small graphs would feel. Once nothing is
//! left to decide, a launch only asks whether any of the few things that could reopen the choice has happened.

use super::Executable;
use crate::ledger::Offer;
use crate::proof::Prover;
use crate::{Admission, Engine};
use kernweld_compiler::Exposure;
use kernweld_device::{Prebuilt, Queue, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// Whoever changes the graph, its plans or the order of its launches ends this.
pub struct Routine {
    commands: Arc<dyn Prebuilt>,
    exposure: Arc<Exposure>,
    queue: Arc<dyn Queue>,
    launches_left: u64,
    epoch: Epoch,
}

/// Changes when an allocation ends, or a lifted kernel is withdrawn.
#[derive(Clone, Copy, PartialEq)]
pub struct Epoch(u64, u64);

impl Epoch {
    #[inline]
    pub fn now(engine: &Engine) -> Epoch {
        Epoch(engine.memory.generation(), engine.withdrawn.load(SeqCst))
    }
}

impl Executable {
    /// Whether launches now just repeat one fused plan.
    pub fn is_routine(&self) -> bool {
        self.routine.is_some()
    }

    /// Makes the launch if it is routine.
    ///
    /// # Safety
    /// As for [`Executable::launch`].
    #[inline]
    pub(super) unsafe fn repeat(
        &mut self,
        queue: &Arc<dyn Queue>,
        admission: Option<&Admission>,
        epoch: Epoch,
    ) -> Option<Result<()>> {
        let holds = |it: &&mut Routine| {
            it.launches_left > 0 && it.epoch == epoch && self.recorder.is_idle() && Arc::ptr_eq(&it.queue, queue)
        };
        let routine = self.routine.as_mut().filter(holds)?;
        let offer = Offer {
            exposure: Some(&routine.exposure),
            engine: &self.state.engine,
            queue,
            is_wanted: true,
            season: &self.season,
        };
        if admission.is_some_and(|admission| admission.refusal(offer).is_some()) {
            return None;
        }
        routine.launches_left -= 1;
        self.order.begin_again();
        self.prover.iter_mut().for_each(Prover::count_launch);
        (self.runs, self.fused_runs) = (self.runs + 1, self.fused_runs + 1);
        // SAFETY: the caller's promise.
        Some(unsafe { queue.run(&routine.commands) }.and_then(|()| self.order.end()))
    }

    /// Makes a routine of the launch that has just run `candidate`, if it can be one. `epoch` is from before it.
    pub(super) fn begin_routine(&mut self, candidate: usize, queue: &Arc<dyn Queue>, epoch: Epoch) {
        let state = &self.state;
        let is_watched = state.verifies() || state.trace().is_some();
        if is_watched || self.calls.is_some() || !self.versions[0].is_settled(state) {
            return;
        }
        let exposure = self.versions[0].candidate(candidate).follower().exposure.clone();
        self.routine = self.versions[0].candidate(candidate).only_commands().map(|commands| {
            let launches_left = self.prover.as_ref().map_or(u64::MAX, Prover::quiet_launches);
            Routine { commands: commands.clone(), exposure, queue: queue.clone(), launches_left, epoch }
        });
    }
}
