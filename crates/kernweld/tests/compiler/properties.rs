//! Random graphs of random kernels, fused, against the same nodes one by one.

use super::graphs::{BUFFER_BYTES, Case, Job};
use super::rig::{Rig, assemble, is_cpu, own_plans, seeds, settings};
use super::stage::Stage;
use kernweld::internal::{Strategy, diagnostics, generated_ptx};
use kernweld::{Executable, Graph, LaunchShape, Level, Operation, Settings};

fn assert_same(rig: &Rig, executable: &Executable, operations: &[Operation], seed: u64, case: &Case) {
    let (wanted, got) = (rig.one_by_one(operations), rig.outcome(|stream| executable.launch(stream).unwrap()));
    if is_cpu() {
        generated_ptx(executable).iter().for_each(|ptx| assemble(ptx));
    }
    if let Some(at) = wanted.iter().zip(&got).position(|(a, b)| a != b) {
        let (buffer, offset) = (at as u32 / BUFFER_BYTES, at as u32 % BUFFER_BYTES);
        panic!("seed {seed}: buffer {buffer} differs at byte {offset}\n{case:?}");
    }
}

/// Returns the nodes and the launches, over all seeds. Each use takes other seeds, by `salt`.
fn check(settings: &Settings, salt: u64, count: u64) -> (usize, usize) {
    let (rig, mut totals) = (Rig::new(settings), (0, 0));
    for seed in seeds(count).map(|seed| seed + (salt << 32)) {
        let case = Case::random(seed);
        let module = rig.load(&case);
        let operations: Vec<_> = case.jobs.iter().map(|job| rig.operation(&case, &module, job)).collect();
        let executable = Rig::graph(&case, &operations).0.instantiate(&rig.device).unwrap();
        assert_same(&rig, &executable, &operations, seed, &case);
        totals = (totals.0 + operations.len(), totals.1 + executable.launches());
    }
    totals
}

#[test]
fn balanced_plans_give_the_same_bytes() {
    let (nodes, launches) = check(&settings(Level::Full, Strategy::Balanced), 0, 40);
    assert!(launches * 2 < nodes, "{nodes} nodes took {launches} launches");
}

#[test]
fn chains_give_the_same_bytes() {
    let (nodes, launches) = check(&settings(Level::Full, Strategy::Chains), 1, 20);
    assert!(launches * 2 < nodes, "{nodes} nodes took {launches} launches");
}

#[test]
fn waves_give_the_same_bytes() {
    let (nodes, launches) = check(&settings(Level::Full, Strategy::Waves), 2, 12);
    assert!(launches * 10 < nodes * 9, "{nodes} nodes took {launches} launches");
}

#[test]
fn plans_that_honour_every_edge_give_the_same_bytes() {
    let (nodes, launches) = check(&settings(Level::Fuse, Strategy::Balanced), 3, 12);
    assert!(launches * 10 < nodes * 9, "{nodes} nodes took {launches} launches");
}

#[test]
fn the_devices_own_plans_give_the_same_bytes() {
    let settings = own_plans(Level::Full, Strategy::Balanced);
    let (nodes, launches) = check(&settings, 4, 12);
    assert!(launches * 10 < nodes * 9, "{nodes} nodes took {launches} launches");
}

#[test]
fn the_cpus_plans_give_the_same_bytes_in_vectors() {
    for (salt, workers, strategy) in [(8, 1, Strategy::Chains), (9, 2, Strategy::Balanced), (10, 5, Strategy::Chains)] {
        let mut settings = settings(Level::Full, strategy);
        settings.device = Some(kernweld::DeviceKind::Cpu);
        let hidden = diagnostics(&mut settings);
        (hidden.plan_for, hidden.cpu.seed, hidden.cpu.workers) = (None, None, workers);
        let (nodes, launches) = check(&settings, salt, 6);
        assert!(launches * 10 < nodes * 9, "{nodes} nodes took {launches} launches");
    }
}

#[test]
fn every_access_lies_in_its_predicted_footprint() {
    let mut settings = settings(Level::Full, Strategy::Balanced);
    settings.device = Some(kernweld::DeviceKind::Cpu);
    diagnostics(&mut settings).audit = true;
    check(&settings, 5, 60);
}

#[test]
fn a_while_whose_body_is_one_block_loops_within_the_kernel() {
    let count_down = ".version 7.0\n.target sm_70\n.address_size 64
        .entry k(.param .u64 p) { .reg .b64 %p; .reg .b32 %x;
          ld.param.u64 %p, [p]; ld.global.u32 %x, [%p]; sub.u32 %x, %x, 1; st.global.u32 [%p], %x; ret; }";
    let (rig, mut within) = (Rig::new(&settings(Level::Fuse, Strategy::Chains)), 0);
    let left = rig.device.zeroed::<u32>(1).unwrap();
    for seed in seeds(16).map(|seed| seed + (7 << 32)) {
        let case = Case::random(seed);
        let (module, body, graph) = (rig.load(&case), Graph::new(), Graph::new());
        let jobs = case.jobs.iter().filter(|job| !matches!(job, Job::Host)).take(4);
        let operations: Vec<_> = jobs.map(|job| rig.operation(&case, &module, job)).collect();
        // SAFETY: the kernel touches only the counter.
        let last = unsafe {
            let kernel = rig.device.load_ptx(count_down).unwrap().kernel("k").unwrap();
            Operation::raw_kernel(&kernel, LaunchShape::linear(1, 1), &[&left.address().to_le_bytes()]).unwrap()
        };
        operations.iter().chain([&last]).fold(None, |before, it| Some(body.add(it, before.as_slice()).unwrap()));
        graph.add(&Operation::run_while(&left, &body).unwrap(), &[]).unwrap();
        let executable = graph.instantiate(&rig.device).unwrap();
        within += generated_ptx(&executable).iter().filter(|ptx| ptx.contains("ld.acquire")).count();
        for rounds in [3, 0] {
            left.write(&[rounds as u32]).unwrap();
            assert_same(&rig, &executable, &vec![&operations[..]; rounds].concat(), seed, &case);
        }
    }
    assert!(within > 3, "{within}");
}

#[test]
fn launches_obey_updates() {
    let rig = Rig::new(&settings(Level::Full, Strategy::Balanced));
    for seed in seeds(12).map(|seed| seed + (6 << 32)) {
        let (mut case, mut rng) = (Case::random(seed), fastrand::Rng::with_seed(seed));
        case.after = (0..case.jobs.len()).map(|job| job.checked_sub(1).into_iter().collect()).collect();
        let module = rig.load(&case);
        let mut operations: Vec<_> = case.jobs.iter().map(|job| rig.operation(&case, &module, job)).collect();
        let (graph, nodes) = Rig::graph(&case, &operations);
        let executable = graph.instantiate(&rig.device).unwrap();
        let chosen = [(); 3].map(|()| rng.usize(..nodes.len()));
        for _ in 0..4 {
            for job in chosen {
                let changed = match rng.u32(..12) {
                    0 | 2 | 3 => case.with_views(&case.jobs[job], &mut rng),
                    1 if case.with_scalar(&case.jobs[job], 0).is_some() => {
                        executable.set_enabled(nodes[job], false).unwrap();
                        operations[job] = Operation::empty();
                        continue;
                    }
                    _ => case.with_scalar(&case.jobs[job], rng.u32(..300)),
                };
                let Some(changed) = changed else { continue };
                operations[job] = rig.operation(&case, &module, &changed);
                executable.set(nodes[job], &operations[job]).unwrap();
                executable.set_enabled(nodes[job], true).unwrap();
                case.jobs[job] = changed;
            }
            assert_same(&rig, &executable, &operations, seed, &case);
        }
    }
}

#[test]
fn graphs_that_signal_block_trap_branch_and_allocate_give_the_same_bytes_and_finish() {
    let stages = [
        settings(Level::Full, Strategy::Balanced),
        settings(Level::Full, Strategy::Chains),
        settings(Level::Full, Strategy::Waves),
        own_plans(Level::Full, Strategy::Balanced),
        own_plans(Level::Full, Strategy::Chains),
        own_plans(Level::Fuse, Strategy::Chains),
        own_plans(Level::Plain, Strategy::Balanced),
    ]
    .map(|settings| Stage::new(&settings));
    let check = |seed: u64| stages[seed as usize % stages.len()].check(Case::eventful(seed), seed).err();
    let failures: Vec<_> = seeds(42).filter_map(check).take(3).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let fused: usize = stages.iter().map(|stage| stage.fused.get()).sum();
    assert!(2 * fused > seeds(42).count(), "only {fused} comparisons saw a fused plan");
}
