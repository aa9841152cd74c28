//! A plan whose kernels are assembled, and not yet loaded.

use crate::candidate::Candidate;
use crate::follower::Compiled;
use crate::loader::Assembled;
use crate::snapshot::Snapshot;
use crate::tuner::Choice;
use kernweld_device::{KernelRef, Result};
use std::time::Instant;

pub struct Draft {
    /// The ways in which it is to be laid out.
    pub choices: Vec<Choice>,
    pub compiled: Compiled,
    pub assembled: Assembled,
}

impl Draft {
    /// `kernels` is the outcome of loading `assembled`. An error is a sentence for the user.
    pub fn prebuild(
        &self,
        state: &Snapshot,
        kernels: Result<Vec<KernelRef>>,
    ) -> std::result::Result<Vec<Candidate>, String> {
        let (name, started) = (self.choices[0], Instant::now());
        let candidates = kernels.and_then(|kernels| {
            self.choices
                .iter()
                .map(|&choice| Candidate::new(state, choice, self.compiled.clone(), kernels.clone()))
                .collect()
        });
        tracing::debug!("graph {}: {name} plan: prebuilt in {:.1?}", state.number, started.elapsed());
        candidates.map_err(|error| format!("the {name} plan cannot be loaded: {error}"))
    }
}
