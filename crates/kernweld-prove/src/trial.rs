//! A module's way from PTX to machine code, to the IR, to PTX and to machine code again, and then to the GPU.

use crate::compare::{Comparison, Mismatch};
use crate::generate::{self, Kernel, Target};
use crate::gpu::{Gpu, Launch, Output};
use crate::lifting::{self, Lifted, Route};
use crate::tools::assemble;
use crate::values;
use anyhow::{Context, Result};
use kernweld_lift::Refusal;

/// How a module is assembled, and what it is given.
#[derive(Clone, Copy)]
pub struct Setting {
    pub target: Target,
    pub level: u8,
    pub inputs_seed: u64,
    pub route: Route,
}

pub struct Trial {
    pub kernel: Kernel,
    pub setting: Setting,
    pub lifted: Result<Lifted, Refusal>,
    pub verdict: Verdict,
}

pub enum Verdict {
    /// It was refused, or there is no GPU.
    NotRun,
    /// Time ran out, or another probe of its step failed.
    Skipped,
    /// With the original's outputs.
    Equal(Vec<u8>),
    Differs(Vec<Mismatch>),
    /// The lifted kernel is invalid, or does not assemble, or faults or hangs.
    Fails(String),
    /// The original faults or does not repeat itself, which is the generator's fault.
    Unsound(String),
}

pub fn try_module(kernels: Vec<Kernel>, setting: Setting, gpu: Option<&Gpu>) -> Result<Vec<Trial>> {
    let ptx = generate::module(setting.target, kernels.iter().map(|kernel| kernel.text.as_str()));
    let cubin = assemble(&ptx, setting.target.sm, setting.level)
        .with_context(|| format!("the module that starts with {}, for sm_{}", kernels[0].name, setting.target.sm))?;
    let names: Vec<_> = kernels.iter().map(|kernel| kernel.name.as_str()).collect();
    let lifted = match setting.route {
        Route::Import => lifting::import(&ptx, &names)?,
        route => lifting::lift(&cubin, &names, route)?,
    };
    let trial = |(kernel, lifted)| Trial { kernel, setting, lifted, verdict: Verdict::NotRun };
    let mut trials: Vec<_> = kernels.into_iter().zip(lifted).map(trial).collect();

    let mut valid: Vec<_> = trials.iter_mut().filter_map(verified).collect();
    let mut modules = Vec::new();
    // The H100 stands in for every other card, but with no GPU each is asked whether it takes its own code back.
    reassemble(&mut valid, if gpu.is_some() { Target::NATIVE } else { setting.target }, &mut modules);
    if let Some(gpu) = gpu {
        let original = match setting.target {
            Target::NATIVE => cubin,
            _ => assemble(&ptx, Target::NATIVE.sm, setting.level)?,
        };
        run(gpu, &original, modules, setting)?;
    }
    Ok(trials)
}

impl Trial {
    /// Panics if it was refused.
    pub fn ir(&self) -> &kernweld_ir::Kernel {
        &self.lifted.as_ref().expect("it was lifted").kernel
    }

    fn original_launch(&self) -> Launch {
        let Kernel { name, shape, place, steps, .. } = &self.kernel;
        let family = place.and(steps.iter().find_map(|step| step.line));
        Launch { cubin: 0, kernel: name.clone(), shape: shape.clone(), variables: None, family }
    }

    fn lifted_launch(&self, cubin: usize) -> Launch {
        let variables = self.ir().header.variables.iter().map(|(name, _)| name.to_string()).collect();
        Launch { cubin, variables: Some(variables), ..self.original_launch() }
    }

    /// Enough to make it again.
    pub fn title(&self) -> String {
        format!("{} (sm_{} -O{})", self.kernel.name, self.setting.target.sm, self.setting.level)
    }
}

fn verified(trial: &mut Trial) -> Option<&mut Trial> {
    match trial.lifted.as_ref().map(|lifted| kernweld_ir::verify(&lifted.kernel)) {
        Ok(Ok(())) => return Some(trial),
        Ok(Err(invalid)) => trial.verdict = Verdict::Fails(format!("the IR is invalid: {invalid}")),
        Err(refusal) if refusal.reason == lifting::PANIC => trial.verdict = Verdict::Fails(refusal.to_string()),
        Err(_) => {}
    }
    None
}

/// A cubin, and the trials whose lifted kernels it holds.
type Reassembled<'a, 'b> = (Vec<u8>, &'a mut [&'b mut Trial]);

/// One kernel that `ptxas` rejects takes its module with it, so a module that fails is tried again in halves.
fn reassemble<'a, 'b>(trials: &'a mut [&'b mut Trial], target: Target, modules: &mut Vec<Reassembled<'a, 'b>>) {
    if trials.is_empty() {
        return;
    }
    match assemble(&lifting::export(trials.iter().map(|trial| trial.ir()), target), target.sm, 3) {
        Ok(cubin) => modules.push((cubin, trials)),
        Err(error) if trials.len() == 1 => trials[0].verdict = Verdict::Fails(error.to_string()),
        Err(_) => {
            let (first, second) = trials.split_at_mut(trials.len() / 2);
            reassemble(first, target, modules);
            reassemble(second, target, modules);
        }
    }
}

fn run(gpu: &Gpu, original: &[u8], modules: Vec<Reassembled>, setting: Setting) -> Result<()> {
    let (mut cubins, mut launches, mut trials) = (vec![original], Vec::new(), Vec::new());
    let (lifted_cubins, groups): (Vec<_>, Vec<_>) = modules.into_iter().unzip();
    for (cubin, group) in lifted_cubins.iter().zip(groups) {
        launches.extend(group.iter().flat_map(|trial| [trial.original_launch(), trial.lifted_launch(cubins.len())]));
        cubins.push(cubin);
        trials.extend(group);
    }
    let inputs = values::inputs(setting.inputs_seed);
    let outputs = gpu.run(&cubins, &inputs, &launches)?;
    let mut differing = Vec::new();
    for (trial, pair) in trials.into_iter().zip(outputs.as_chunks().0) {
        trial.verdict = judge(trial, &inputs, pair);
        if matches!(trial.verdict, Verdict::Differs(_)) {
            differing.push((trial, &pair[0]));
        }
    }

    let again = gpu.run(&[original], &inputs, &Vec::from_iter(differing.iter().map(|it| it.0.original_launch())))?;
    for ((trial, first), second) in differing.into_iter().zip(again) {
        if second != *first && second != Output::Skipped {
            trial.verdict = Verdict::Unsound("two runs differ".to_owned());
        }
    }
    Ok(())
}

fn judge(trial: &Trial, inputs: &[u8], outputs: &[Output; 2]) -> Verdict {
    let (original, lifted) = match outputs {
        [Output::Failed(why), _] => return Verdict::Unsound(why.clone()),
        [_, Output::Failed(why)] => return Verdict::Fails(why.clone()),
        [Output::Skipped, _] | [_, Output::Skipped] => return Verdict::Skipped,
        [Output::Rows(original), Output::Rows(lifted)] => (original, lifted),
    };
    let any_nan_will_do = trial.setting.target != Target::NATIVE;
    let mismatches = Comparison { kernel: &trial.kernel, inputs, original, lifted, any_nan_will_do }.mismatches();
    if mismatches.is_empty() { Verdict::Equal(original.clone()) } else { Verdict::Differs(mismatches) }
}
