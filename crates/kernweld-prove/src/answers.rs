//! The GPU's answers as they are kept for tests: a few probes, which between them use every accepted form.

use crate::campaign::PROBE_INPUTS;
use crate::frames::{read_frame, write_frames};
use crate::generate::{Place, Shape, Target};
use crate::outline::outline;
use crate::slice::has_host_meaning;
use crate::trial::{Trial, Verdict};
use crate::values::{self, Kind, ROWS};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Serialize, Deserialize)]
pub struct Answers {
    pub gpu: String,
    pub probes: Vec<Probe>,
    #[serde(skip)]
    pub inputs: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub name: String,
    pub target: Target,
    pub level: u8,
    pub text: String,
    pub shape: Shape,
    pub expected: Expected,
}

#[derive(Serialize, Deserialize)]
pub enum Expected {
    /// What the original stored.
    Values(Vec<Slot>),
    /// Of the lifted kernel that gave the original's bytes.
    Outline(String),
}

#[derive(Serialize, Deserialize)]
pub struct Slot {
    /// In a row of outputs.
    pub offset: usize,
    pub kind: Kind,
    /// Each row's value, with no gaps.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Answers {
    /// Also gives the forms that they test.
    pub fn choose<'a>(gpu: &str, trials: &'a [Trial]) -> (Answers, BTreeSet<&'a str>) {
        let inputs = values::inputs(PROBE_INPUTS);
        let mut equal: Vec<_> = trials.iter().filter(|trial| matches!(trial.verdict, Verdict::Equal(_))).collect();
        equal.sort_by_cached_key(|trial| preference(trial));

        let (mut forms, mut usages, mut probes) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for (trial, lifted) in equal.into_iter().filter_map(|trial| Some((trial, trial.lifted.as_ref().ok()?))) {
            let known = forms.len() + usages.len();
            forms.extend(lifted.forms.iter().map(String::as_str));
            usages.extend(lifted.usages.iter().filter(|_| trial.kernel.place.is_some()));
            if forms.len() + usages.len() > known {
                probes.push(Probe::of(trial, &inputs, probes.len()));
            }
        }
        (Answers { gpu: gpu.to_owned(), probes, inputs }, forms)
    }

    fn slots(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.probes.iter_mut().flat_map(|probe| match &mut probe.expected {
            Expected::Values(slots) => &mut slots[..],
            Expected::Outline(_) => &mut [],
        })
    }

    /// Frames: all but the numbers as JSON, the inputs, and each slot's values.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        write_frames(&mut bytes, &[&serde_json::to_vec(&self)?, &self.inputs])?;
        self.slots().try_for_each(|slot| write_frames(&mut bytes, &[&slot.bytes]))?;
        Ok(bytes)
    }

    pub fn read(mut from: impl std::io::Read) -> Result<Answers> {
        let mut answers: Answers = serde_json::from_slice(&read_frame(&mut from)?)?;
        answers.inputs = read_frame(&mut from)?;
        answers.slots().try_for_each(|slot| read_frame(&mut from).map(|bytes| slot.bytes = bytes))?;
        Ok(answers)
    }
}

fn is_evaluated(trial: &Trial) -> bool {
    trial.kernel.place == Some(Place::Anywhere) && has_host_meaning(trial.ir())
}

/// Best is what ran as machine code and can be evaluated, with no operand that hides an edge, and little besides.
fn preference(trial: &Trial) -> impl Ord + use<> {
    let (kernel, is_foreign) = (&trial.kernel, trial.setting.target != Target::NATIVE);
    (
        kernel.place.is_none(),
        is_foreign,
        !is_evaluated(trial),
        trial.setting.level == 0,
        kernel.steps.len(),
        trial.ir().size(),
    )
}

impl Probe {
    fn of(trial: &Trial, inputs: &[u8], number: usize) -> Probe {
        let (kernel, name) = (&trial.kernel, format!("probe{number}"));
        let expected = match &trial.verdict {
            Verdict::Equal(outputs) if is_evaluated(trial) => Expected::Values(slots(kernel, outputs)),
            _ => Expected::Outline(outline(trial.ir(), &kernel.shape, inputs)),
        };
        let text = kernel.text.replace(&kernel.name, &name);
        Probe {
            name,
            target: trial.setting.target,
            level: trial.setting.level,
            text,
            shape: kernel.shape.clone(),
            expected,
        }
    }
}

fn slots(kernel: &crate::generate::Kernel, outputs: &[u8]) -> Vec<Slot> {
    let slot = |offset: usize, kind: Kind| {
        let in_row = |row: usize| &outputs[row * kernel.shape.stride + offset..][..kind.bytes()];
        Slot { offset, kind, bytes: (0..ROWS).flat_map(in_row).copied().collect() }
    };
    kernel.values.iter().filter_map(|value| Some(slot(value.slot?, value.kind))).collect()
}
