//! The property tests are only as good as what they catch. Here plans are damaged on purpose, and run on the CPU device
//! in the same shuffled orders.

use super::bench::{Bench, line};
use super::graphs::{Case, Job};
use super::rig::settings;
use super::scenes::{Act, Scene};
use super::stage::Stage;
use kernweld::internal::target_named;
use kernweld_compiler::{Plan, SegmentBody, Strategy};
use kernweld_ptx::{Item, Statement};
use std::sync::Arc;

/// Of the first `tries` plans that `damage` changes, how many then give other bytes.
fn caught(strategy: Strategy, tries: usize, damage: impl Fn(&mut Plan) -> bool) -> usize {
    let differs = |(seed, bench): (u64, Bench)| {
        let graph = line(bench.nodes.clone());
        let mut plan = bench.plan(&graph, strategy)?;
        let intact = plan.clone();
        damage(&mut plan).then_some(())?;
        let wanted = bench.outcome(&kernweld_compiler::plain(&graph));
        assert!(bench.outcome(&intact) == wanted, "seed {seed} fails with no damage");
        Some(bench.outcome(&plan) != wanted)
    };
    Bench::each(0..200).filter_map(differs).take(tries).filter(|&differs| differs).count()
}

#[test]
fn one_dropped_barrier_is_caught() {
    let drop_barrier = |plan: &mut Plan| {
        plan.kernels.iter_mut().any(|kernel| {
            let Some(Item::Function(function)) = Arc::make_mut(&mut kernel.module).items.last_mut() else { return false };
            let statements = &mut function.body.as_mut().unwrap().statements;
            let is_barrier = |it: &Statement| matches!(it, Statement::Instruction(it) if it.opcode == "barrier" && it.operands.len() == 1);
            statements.iter().rposition(is_barrier).map(|at| statements.remove(at)).is_some()
        })
    };
    let caught = caught(Strategy::Chains, 12, drop_barrier);
    assert!(caught >= 3, "only {caught} of 12 plans with a barrier dropped gave other bytes");
}

#[test]
fn one_dropped_edge_is_caught() {
    let drop_edge = |plan: &mut Plan| match plan.segments.first_mut().map(|segment| &mut segment.body) {
        Some(SegmentBody::Commands(commands)) => commands.iter_mut().rev().any(|command| command.after.pop().is_some()),
        _ => false,
    };
    let caught = caught(Strategy::Waves, 12, drop_edge);
    assert!(caught >= 3, "only {caught} of 12 plans with an edge dropped gave other bytes");
}

/// A GPU's plan moves stores across a trap, since its memory cannot be read afterwards. The CPU device's can.
#[test]
fn stores_that_cross_a_trap_are_caught() {
    let mut settings = settings(kernweld::Level::Full, Strategy::Balanced);
    settings.device = Some(kernweld::DeviceKind::Cpu);
    kernweld::internal::diagnostics(&mut settings).plan_for = target_named("sm_90");
    let mut stage = Stage::new(&settings);
    stage.lets_guards_trap = true;
    let cases = (0..200).map(|seed| (seed, Case::eventful(seed))).filter(|(_, case)| case.scene == Scene::Trap);
    let caught = cases.take(6).filter_map(|(seed, case)| stage.check(case, seed).err()).count();
    assert!(caught >= 3, "only {caught} of 6 plans that ignore a trap gave other bytes");
}

#[test]
fn a_flag_that_overtakes_its_data_is_caught() {
    let mut settings = settings(kernweld::Level::Full, Strategy::Waves);
    settings.device = Some(kernweld::DeviceKind::Cpu);
    let stage = Stage::new(&settings);
    kernweld::internal::set_watching(&stage.rig.device, false);
    let is_caught = |seed| {
        let mut case = Case::eventful(seed);
        let (Scene::Watched { .. }, [.., Job::Act(Act::Churn { rounds, .. }), _]) = (case.scene, &mut case.jobs[..])
        else {
            return false;
        };
        // Long enough for the watcher to get a core of a busy machine.
        *rounds *= 30;
        stage.check(case, seed).is_err_and(|why| why.contains("overtook"))
    };
    assert!((0..1000).any(is_caught));
}
