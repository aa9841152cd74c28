//! Finds the plans that fit the graph as it now is, and has more compiled when none does.

use super::Executable;
use crate::background::CHORES;
use crate::job::Job;
use crate::version::Version;
use kernweld_compiler::Strategy;
use std::time::{Duration, Instant};

/// How many states of its graph an executable keeps plans for.
const MOST_VERSIONS: usize = 6;

/// Plans that the ledger has refused so often in a row are not expected to run, nor their tuning to end.
const LASTING_REFUSALS: u32 = 64;

/// Plans that may not run yet follow the updates of so many launches, and then those of one in so many.
const IDLE_INTERVAL: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The strategy of the plan that the next launch runs; `None` for the plain plan.
    pub strategy: Option<Strategy>,
    pub launches: usize,
    /// No compiling or tuning is left to do for the graph as it now is.
    pub settled: bool,
}

/// What the next launch runs.
#[derive(Clone, Copy, Default)]
pub(super) struct Pick {
    /// The first version fits the graph.
    pub fits: bool,
    /// One of its plans, or else the plain plan.
    pub candidate: Option<usize>,
    pub timed: bool,
}

impl Executable {
    pub fn status(&mut self) -> Status {
        let pick = self.pick();
        if pick.fits && self.refusals_in_a_row >= LASTING_REFUSALS {
            return Status { strategy: None, launches: self.state.launches(), settled: true };
        }
        let has_given_up = || self.recompile.is_none() || self.versions.iter().any(Version::is_fruitless);
        let settled = if pick.fits { self.versions[0].is_settled(&self.state) } else { has_given_up() };
        match pick.candidate.map(|index| self.versions[0].candidate(index)) {
            Some(fused) => Status { strategy: fused.choice.strategy(), launches: fused.plan.launches(), settled },
            None => Status { strategy: None, launches: self.state.launches(), settled },
        }
    }

    /// Waits until the graph as it now is has been compiled. Tuning still takes some launches.
    pub fn finish_compiling(&mut self) {
        self.find_version(true);
    }

    pub(super) fn pick(&mut self) -> Pick {
        if !self.find_version(self.state.engine.settings.waits()) {
            return Pick::default();
        }
        let (candidate, timed) = self.versions[0].pick(&self.state, || !self.plain.is_building());
        Pick { fits: true, candidate, timed }
    }

    /// For a launch that can run no plan. Following updates is then of use only to find that another compile is needed.
    pub(super) fn keep_compiling(&mut self) {
        let waits = self.state.engine.settings.waits();
        if waits || self.runs < IDLE_INTERVAL || self.runs.is_multiple_of(IDLE_INTERVAL) {
            self.find_version(waits);
        } else {
            self.pass_changes_on();
        }
    }

    fn pass_changes_on(&mut self) {
        if let changed @ [_, ..] = self.changed.as_slice() {
            self.plain.note_changes(changed);
            self.versions.iter_mut().for_each(|version| version.note_changes(&self.state, changed));
            self.changed.clear();
        }
    }

    /// Brings a version that fits the graph to the front. Failing that, sees to it that one is compiled.
    pub(super) fn find_version(&mut self, wait: bool) -> bool {
        self.pass_changes_on();
        if self.choose_version(wait) {
            return true;
        }
        if self.versions.iter().any(Version::is_compiling) {
            return false;
        }
        let Some(recompile) = &mut self.recompile else { return false };
        // What the compiler could not improve once is not worth compiling for every update.
        if self.versions.iter().any(Version::is_fruitless) {
            if recompile.are_plans_a_burden() || self.versions.iter().all(Version::is_fruitless) {
                self.versions.extract_if(.., |it| !it.is_fruitless()).for_each(|version| discard(Some(version)));
                self.recompile = None;
            }
            return false;
        }
        if let Some((plan, choice)) = self.versions.first().and_then(Version::legacy) {
            recompile.note_loss(plan, choice);
        }
        let node_runs = self.runs * self.state.graph.nodes.len() as u64;
        if !wait && !recompile.has_begun() && !self.state.engine.ration.admits(node_runs, Instant::now()) {
            return false;
        }
        if !wait && !recompile.is_due(Instant::now()) {
            if recompile.is_futile() && self.state.original.is_some() {
                self.stop_fusing("its updates never let a plan last");
            } else if recompile.are_plans_a_burden() {
                self.versions.drain(..).for_each(|version| discard(Some(version)));
            }
            return false;
        }
        let job = Job::new(&self.state, recompile.begin());
        self.versions.insert(0, Version::new(&self.state, job));
        if self.versions.len() > MOST_VERSIONS {
            discard(self.versions.pop());
        }
        wait && self.choose_version(true)
    }

    fn choose_version(&mut self, wait: bool) -> bool {
        let state = &self.state;
        for version in &mut self.versions {
            version.receive(state, wait);
            version.load_drafts(state);
        }
        // Asking a plan that does not fit costs as much as asking one that does.
        let likely = self.versions.iter().position(|version| version.has_seen(state));
        likely.into_iter().for_each(|index| self.versions[..=index].rotate_right(1));
        let fitting = self.versions.iter_mut().position(|version| version.fits(state));
        fitting.inspect(|&index| self.versions[..=index].rotate_right(1)).is_some()
    }
}

/// Unloading plans takes time that a launch should not.
pub(super) fn discard(version: Option<Version>) {
    CHORES.after(Duration::ZERO, move || drop(version));
}
