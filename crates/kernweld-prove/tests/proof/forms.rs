//! Each form that the lifter accepts, against what a GPU answered. `kernweld-prove record` makes the answers.

use crate::host::Host;
use kernweld_ir::{Instruction, Kernel, Op};
use kernweld_prove::answers::{Answers, Expected, Probe, Slot};
use kernweld_prove::generate;
use kernweld_prove::lifting::{self, Lifted, Route};
use kernweld_prove::outline::outline;
use kernweld_prove::slice::{Column, OUTPUTS, Slices, has_host_meaning};
use kernweld_prove::tools::{assemble, in_parallel};
use kernweld_prove::values::{Kind, ROWS};
use std::collections::BTreeSet;
use std::sync::LazyLock;

const PROBES_IN_MODULE: usize = 300;

static ANSWERS: LazyLock<Answers> = LazyLock::new(|| {
    Answers::read(ruzstd::decoding::StreamingDecoder::new(&include_bytes!("answers.zst")[..]).unwrap()).unwrap()
});

/// Past the list of accepted forms, so that a form that it lacks fails only the test of the list.
static LIFTED: LazyLock<Vec<(&Probe, Lifted)>> = LazyLock::new(|| {
    let setting = |probe: &&Probe| (probe.target, probe.level);
    let mut probes: Vec<_> = ANSWERS.probes.iter().collect();
    probes.sort_by_key(setting);
    let alike = probes.chunk_by(|a, b| setting(a) == setting(b));
    let modules: Vec<_> = alike.flat_map(|probes| probes.chunks(PROBES_IN_MODULE)).collect();
    let lifted = in_parallel(&modules, |probes| {
        let (target, level) = setting(&probes[0]);
        let ptx = generate::module(target, probes.iter().map(|probe| probe.text.as_str()));
        let cubin = assemble(&ptx, target.sm, level).unwrap();
        lifting::lift(&cubin, &probes.iter().map(|probe| probe.name.as_str()).collect::<Vec<_>>(), Route::AnyForm)
            .unwrap()
    });
    let pairs = probes.iter().zip(lifted.into_iter().flatten());
    pairs.map(|(&probe, lifted)| (probe, lifted.unwrap_or_else(|why| panic!("{why}, in\n{}", probe.text)))).collect()
});

#[track_caller]
fn conclude(wrong: Vec<String>, tried: usize) {
    let shown = wrong.iter().take(10).cloned().collect::<Vec<_>>().join("\n");
    assert!(wrong.is_empty() && tried > 0, "{} of {tried} are wrong:\n{shown}", wrong.len());
}

#[test]
fn the_accepted_forms_are_the_tested_ones() {
    let tested: BTreeSet<_> = LIFTED.iter().flat_map(|(_, lifted)| &lifted.forms).map(String::as_str).collect();
    let accepted: BTreeSet<_> = kernweld_lift::accepted_forms().collect();
    let (untested, refused): (Vec<_>, Vec<_>) =
        (accepted.difference(&tested).collect(), tested.difference(&accepted).collect());
    assert!(
        untested.is_empty() && refused.is_empty(),
        "accepted with no test: {untested:?}\nnot accepted: {refused:?}"
    );
}

#[test]
fn instructions_give_what_the_gpu_did() {
    let (mut host, mut wrong, mut tried) = (Host::new(), Vec::new(), 0);
    for (probe, Lifted { kernel, .. }) in &*LIFTED {
        let Expected::Values(slots) = &probe.expected else { continue };
        assert!(has_host_meaning(kernel), "it was straight and exact when it was recorded:\n{kernel}");
        let stored = stored_bytes(probe, kernel, &mut host);
        let complaints = slots.iter().filter_map(|slot| complaint(probe, slot, &stored));
        wrong.extend(complaints.map(|complaint| format!("{complaint}, in\n{}{kernel}", probe.text)));
        tried += 1;
    }
    conclude(wrong, tried);
}

/// What the kernel's stores would leave in the outputs.
fn stored_bytes(probe: &Probe, kernel: &Kernel, host: &mut Host) -> Vec<u8> {
    let types = |values: &[kernweld_ir::Value]| values.iter().map(|&value| kernel.ty(value)).collect();
    let on_host = |instruction: &Instruction, operands: &[&Column]| {
        assert!(instruction.op.is_pure(), "it reads outside its inputs:\n{kernel}");
        host.evaluate((instruction.op.clone(), types(&instruction.operands), types(&instruction.results)), operands)
    };
    let slices = Slices::new(kernel, &probe.shape, &ANSWERS.inputs, on_host);
    let column = |value| slices.column(value).unwrap_or_else(|| panic!("it stores an undefined value:\n{kernel}"));

    let mut stored = vec![generate::UNWRITTEN; ROWS * probe.shape.stride];
    for store in kernel.code().filter(|instruction| matches!(instruction.op, Op::Store(_))) {
        let width = kernel.moved(store).0.bytes() as usize;
        for row in (0..ROWS).filter(|&row| store.guard.is_none_or(|guard| column(guard)[row] != 0)) {
            let start = (column(store.operands[0])[row] - OUTPUTS) as usize;
            for (cell, &value) in stored[start..].chunks_mut(width).zip(&store.operands[1..]) {
                cell.copy_from_slice(&column(value)[row].to_le_bytes()[..width]);
            }
        }
    }
    stored
}

fn complaint(probe: &Probe, &Slot { offset, kind, ref bytes }: &Slot, stored: &[u8]) -> Option<String> {
    // Which of two `f64` NaNs wins is not modelled on the host. Other NaNs' bits are, for the card that was recorded.
    let any_nan_will_do = kind == Kind::F64 || probe.target != generate::Target::NATIVE;
    (0..ROWS).find_map(|row| {
        let (ours, theirs) =
            (kind.read(&stored[row * probe.shape.stride + offset..]), kind.read(&bytes[row * kind.bytes()..]));
        let is_same = ours == theirs || any_nan_will_do && kind.same_but_for_nans(ours, theirs);
        (!is_same).then(|| format!("row {row} has {ours:#x} at {offset}, where the GPU gave {theirs:#x}"))
    })
}

#[test]
fn the_others_are_lifted_as_when_the_gpu_ran_them() {
    let (mut wrong, mut tried) = (Vec::new(), 0);
    for (probe, lifted) in &*LIFTED {
        let Expected::Outline(then) = &probe.expected else { continue };
        let now = outline(&lifted.kernel, &probe.shape, &ANSWERS.inputs);
        if now != *then {
            wrong.push(format!(
                "{}was\n{then}\nand is now\n{now}\nIf that is meant, record it again on a GPU.",
                probe.text
            ));
        }
        tried += 1;
    }
    conclude(wrong, tried);
}
