//! Random graphs whose buffers move and whose shapes change between launches, against the same nodes one by one.

use super::graphs::{BUFFER_BYTES, BUFFERS, Case, Job, View};
use super::rig::{Rig, own_plans, seeds, settings};
use fastrand::Rng;
use kernweld::internal::{Strategy, generated_ptx};
use kernweld::{Level, Settings};
use std::sync::Arc;

const UPDATES: usize = 6;

fn views(job: &mut Job) -> Vec<&mut View> {
    match job {
        Job::Kernel { views, .. } => views.iter_mut().collect(),
        Job::Copy { to, from, .. } => vec![to, from],
        Job::Fill { to, .. } => vec![to],
        _ => Vec::new(),
    }
}

/// The jobs after one update. Some may be invalid.
fn updated(case: &Case, rng: &mut Rng) -> Vec<Job> {
    let (mut jobs, one) = (case.jobs.clone(), rng.usize(..case.jobs.len()));
    let mut order: Vec<u32> = (0..BUFFERS as u32).collect();
    rng.shuffle(&mut order);
    let mut move_all = |to: &dyn Fn(u32, u32) -> u32| {
        jobs.iter_mut().flat_map(views).for_each(|view| *view = to(*view / BUFFER_BYTES, *view % BUFFER_BYTES));
    };
    let distance = [4, 8, 16, 256, 2048][rng.usize(..5)];
    match rng.u32(..10) {
        0..=2 => move_all(&|buffer, offset| order[buffer as usize] * BUFFER_BYTES + offset),
        3 | 4 => move_all(&|buffer, offset| buffer * BUFFER_BYTES + offset + distance * u32::from(buffer < order[0])),
        // One buffer comes to lie on another, or beside what is used of it.
        5 | 6 => move_all(&|buffer, offset| match buffer == order[0] {
            true => order[1] * BUFFER_BYTES + offset + distance,
            false => buffer * BUFFER_BYTES + offset,
        }),
        7 => jobs[one] = case.with_views(&jobs[one], rng).unwrap_or(jobs[one].clone()),
        8 => jobs[one] = case.with_scalar(&jobs[one], rng.u32(..40)).unwrap_or(jobs[one].clone()),
        _ => match &mut jobs[one] {
            Job::Kernel { shape, .. } => shape.grid[0] = rng.u32(1..6),
            Job::Copy { row_bytes, pitch, rows: 1, .. } | Job::Fill { row_bytes, pitch, rows: 1, .. } => {
                *row_bytes = 4.min(*pitch)
            }
            _ => {}
        },
    }
    jobs
}

fn is_valid(case: &Case, job: &Job) -> bool {
    let is_placed = |view: &&mut View| **view < BUFFERS as u32 * BUFFER_BYTES;
    views(&mut job.clone()).iter().all(is_placed) && case.touched(job).is_some()
}

/// Returns how many updates kept their plan, and how many did not.
fn check(settings: &Settings, salt: u64, count: u64) -> [usize; 2] {
    let (rig, mut totals) = (Rig::new(settings), [0; 2]);
    for seed in seeds(count).map(|seed| seed + (salt << 32)) {
        let (mut case, mut rng) = (Case::random(seed), Rng::with_seed(seed));
        case.jobs.truncate(rng.usize(3..16));
        case.after = (0..case.jobs.len()).map(|job| job.checked_sub(1).into_iter().collect()).collect();
        let module = rig.load(&case);
        let operations = |case: &Case| Vec::from_iter(case.jobs.iter().map(|job| rig.operation(case, &module, job)));
        let (graph, nodes) = Rig::graph(&case, &operations(&case));
        let executable = graph.instantiate(&rig.device).unwrap();
        for update in 0..UPDATES {
            let (before, jobs) = (generated_ptx(&executable), updated(&case, &mut rng));
            if !jobs.iter().all(|job| is_valid(&case, job)) {
                continue;
            }
            case.jobs = jobs;
            let operations = operations(&case);
            for ((&node, operation), job) in nodes.iter().zip(&operations).zip(&case.jobs) {
                if !matches!(job, Job::Empty | Job::Host) {
                    executable.set(node, operation).unwrap();
                }
            }
            let fused = rig.outcome(|stream| executable.launch(stream).unwrap());
            assert!(fused == rig.one_by_one(&operations), "seed {seed}, update {update}\n{case:?}");
            if let Some((old, new)) = before.first().zip(generated_ptx(&executable).first()) {
                totals[usize::from(!Arc::ptr_eq(old, new))] += 1;
            }
        }
    }
    totals
}

#[test]
fn a_gpus_plans_follow_buffers_that_move() {
    for (salt, strategy) in [(20, Strategy::Chains), (21, Strategy::Waves)] {
        let [kept, lost] = check(&settings(Level::Full, strategy), salt, 8);
        assert!(kept > lost && lost > 0, "{kept} updates kept their plan, and {lost} did not");
    }
}

#[test]
fn the_devices_own_plans_follow_buffers_that_move() {
    let settings = own_plans(Level::Full, Strategy::Balanced);
    let [kept, lost] = check(&settings, 22, 6);
    assert!(kept > lost, "{kept} updates kept their plan, and {lost} did not");
}
