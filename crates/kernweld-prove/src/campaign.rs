//! Which kernels are tried, on all cores.

use crate::generate::{self, Style, Subject, Target};
use crate::gpu::Gpu;
use crate::lifting::Route;
use crate::tools::{LEVELS, in_parallel};
use crate::trial::{Setting, Trial, try_module};
use anyhow::Result;
use std::ops::Range;
use std::time::Instant;

/// `nvdisasm` takes half a second to start, and so does a module of this size to go through.
const RANDOM_IN_MODULE: usize = 125;
const PROBES_IN_MODULE: usize = 400;
/// Probes share their inputs, so that only one set has to be kept.
pub const PROBE_INPUTS: u64 = 0;

pub struct Module {
    setting: Setting,
    /// `None` for random kernels.
    style: Option<Style>,
    seeds: Range<u64>,
}

/// Each module at the next level, or at every level.
pub fn random(seeds: Range<u64>, target: Target, route: Route, at_every_level: bool) -> Vec<Module> {
    let mut modules = Vec::new();
    for (index, seeds) in pieces(seeds, RANDOM_IN_MODULE).enumerate() {
        let levels = if at_every_level { &LEVELS } else { &LEVELS[index % LEVELS.len()..][..1] };
        modules.extend(levels.iter().map(|&level| Module::random(seeds.clone(), target, level, route)));
    }
    modules
}

/// Adds probes of every step. What reaches most forms comes first, in case time runs out.
pub fn with_probes(random: Vec<Module>) -> Vec<Module> {
    let (native, newest) = (Target::NATIVE, Target::OTHERS[Target::OTHERS.len() - 1]);
    let (mut early, foreign): (Vec<_>, Vec<_>) = random.into_iter().partition(|it| it.setting.target == native);
    let late = early.split_off(early.len() / 5);

    let mut modules: Vec<_> = probes(native, Style::Plain, 3).chain(probes(native, Style::Uniform, 3)).collect();
    modules.extend(early);
    modules.extend(Target::OTHERS.into_iter().flat_map(|other| probes(other, Style::Plain, 3)));
    modules.extend(foreign);
    // It has a uniform unit for floats too.
    modules.extend(probes(newest, Style::Uniform, 3));
    modules.extend(late);
    modules.extend(probes(native, Style::Mixed, 3).chain(probes(native, Style::Plain, 0)));
    modules
}

/// A probe of each subject. Its seed is its number.
fn probes(target: Target, style: Style, level: u8) -> impl Iterator<Item = Module> {
    let setting = Setting { target, level, inputs_seed: PROBE_INPUTS, route: Route::AnyForm };
    let seeds = 0..Subject::all(target).len() as u64;
    pieces(seeds, PROBES_IN_MODULE).map(move |seeds| Module { setting, style: Some(style), seeds })
}

fn pieces(seeds: Range<u64>, size: usize) -> impl Iterator<Item = Range<u64>> {
    seeds.clone().step_by(size).map(move |start| start..seeds.end.min(start + size as u64))
}

impl Module {
    pub fn random(seeds: Range<u64>, target: Target, level: u8, route: Route) -> Module {
        Module { setting: Setting { target, level, inputs_seed: seeds.start, route }, style: None, seeds }
    }

    fn kernels(&self) -> Vec<generate::Kernel> {
        let (seeds, target) = (self.seeds.clone(), self.setting.target);
        let Some(style) = self.style else { return seeds.map(|seed| generate::random(seed, target)).collect() };
        let subjects = Subject::all(target);
        seeds.map(|seed| subjects[seed as usize].probe(style, seed, target)).collect()
    }
}

pub struct Outcome {
    pub trials: Vec<Trial>,
    /// Why some modules were not tried.
    pub errors: Vec<String>,
}

/// No module is started after the deadline.
pub fn conduct(modules: &[Module], gpu: Option<&Gpu>, deadline: Option<Instant>) -> Outcome {
    let attempt = |module: &Module| -> Result<_> {
        anyhow::ensure!(
            deadline.is_none_or(|deadline| Instant::now() < deadline),
            "a module was left for lack of time"
        );
        try_module(module.kernels(), module.setting, gpu)
    };
    let mut outcome = Outcome { trials: Vec::new(), errors: Vec::new() };
    for result in in_parallel(modules, attempt) {
        match result {
            Ok(trials) => outcome.trials.extend(trials),
            Err(error) => outcome.errors.push(format!("{error:#}")),
        }
    }
    outcome
}
