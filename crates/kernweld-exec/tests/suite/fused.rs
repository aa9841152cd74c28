//! Which plan a launch runs: compiling, tuning, the cache and updates.

use crate::rig::*;
use kernweld_compiler::{Allocation, Strategy};
use kernweld_device::{Error, Launch, LaunchAttributes, MemoryKind, Work};
use kernweld_exec::{Executable, Settings, Status};
use kernweld_graph::FlatGraph;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const NODES: usize = 24;

/// Independent nodes in a line, as a capture gives them: each output becomes `3 * input + add`.
struct Fan {
    input: u64,
    outputs: [u64; NODES],
}

impl Fan {
    fn new(rig: &Rig, input: u32) -> Fan {
        let fan = Fan { input: rig.buffer(), outputs: [(); NODES].map(|()| rig.buffer()) };
        rig.submit(&fill(fan.input, WORDS, input));
        fan
    }

    fn graph(&self, add: u32) -> FlatGraph {
        chain(self.outputs.map(|output| step(output, self.input, add)))
    }

    fn set(&self, executable: &mut Executable, add: u32) {
        (0..).zip(self.outputs).for_each(|(node, output)| executable.set_work(node, step(output, self.input, add)));
    }

    #[track_caller]
    fn launch_and_expect(&self, rig: &Rig, executable: &mut Executable, value: u32) {
        self.outputs.iter().for_each(|&output| rig.submit(&fill(output, WORDS, u32::MAX)));
        rig.launch(executable);
        assert_eq!(self.outputs.map(|output| rig.read(output)[WORDS - 1]), [value; NODES]);
    }
}

fn waiting() -> Settings {
    Settings { wait: true, ..Settings::default() }
}

fn forced() -> Settings {
    Settings { strategy: Some(Strategy::Waves), ..Settings::default() }
}

fn is_fused(executable: &mut Executable) -> bool {
    let status = executable.status();
    status.strategy.is_some() && status.launches < NODES
}

#[test]
fn a_plan_compiled_in_the_background_is_swapped_in_between_launches() {
    let rig = Rig::new();
    let fan = Fan::new(&rig, 1);
    let mut executable = rig.instantiate(&rig.engine(forced()), &fan.graph(2));
    eventually(|| {
        let was_fused = is_fused(&mut executable);
        fan.launch_and_expect(&rig, &mut executable, 5);
        was_fused
    });
}

#[test]
fn compiling_does_not_hold_up_the_calls_that_would_release_a_blocked_queue() {
    let rig = Rig::new();
    let (fan, flags, blocked) = (Fan::new(&rig, 1), [rig.buffer(), rig.buffer()], rig.device.queue(0).unwrap());
    let meet = |mine: usize| Work::Kernel(kernel("meet", 1, 1, &[flags[mine], flags[1 - mine]], None));
    // SAFETY: as in `Rig::submit`.
    unsafe { blocked.submit(&rig.on_device(&meet(0))).unwrap() };
    let mut executable = rig.instantiate(&rig.engine(forced()), &fan.graph(2));
    std::thread::sleep(Duration::from_millis(500));
    rig.submit(&meet(1));
    eventually(|| is_fused(&mut executable));
    fan.launch_and_expect(&rig, &mut executable, 5);
}

#[test]
fn the_plain_plan_runs_until_a_busy_device_can_load_code() {
    let rig = Rig::new();
    let fan = Fan::new(&rig, 1);
    for settings in [forced(), waiting()] {
        rig.spy.is_busy.store(true, SeqCst);
        let loads = rig.spy.loads.load(SeqCst);
        let mut executable = rig.instantiate(&rig.engine(settings), &fan.graph(2));
        std::thread::sleep(Duration::from_millis(100));
        fan.launch_and_expect(&rig, &mut executable, 5);
        assert_eq!(rig.spy.loads.load(SeqCst), loads);
        rig.spy.is_busy.store(false, SeqCst);
        eventually(|| is_fused(&mut executable));
    }
}

#[test]
fn tuning_ends_and_its_choice_serves_the_same_graph_at_other_addresses() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let settings = Settings { cache: Some(folder.path().into()), ..Settings::default() };
    let files = || Vec::from_iter(std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()));
    let fresh = |add| {
        let fan = Fan::new(&rig, 1);
        let mut executable = rig.instantiate(&rig.engine(settings.clone()), &fan.graph(add));
        executable.finish_compiling();
        (fan, executable)
    };
    let tune = || {
        let (fan, mut executable) = fresh(2);
        assert!(!executable.status().settled);
        eventually(|| {
            fan.launch_and_expect(&rig, &mut executable, 5);
            executable.status().settled
        });
        // The choice is written in the background.
        eventually(|| fresh(2).1.status().settled);
        executable.status()
    };

    let tuned = tune();
    let (fan, mut again) = fresh(2);
    assert_eq!(again.status(), tuned);
    fan.launch_and_expect(&rig, &mut again, 5);
    assert!(!fresh(3).1.status().settled);

    files().iter().for_each(|file| std::fs::write(file, "damaged beyond the length of a checksum").unwrap());
    tune();
}

#[test]
fn a_plan_that_improves_on_nothing_is_neither_built_nor_timed() {
    let rig = Rig::new();
    let buffer = rig.buffer();
    let attributes = LaunchAttributes { cooperative: true, priority: 0 };
    let unfusable = Work::Kernel(Launch { attributes, ..kernel("step", 1, WORDS as u32, &[buffer, buffer], Some(1)) });
    let mut executable = rig.instantiate(&rig.engine(Settings::default()), &chain(vec![unfusable; 3]));
    executable.finish_compiling();
    assert_eq!(executable.status(), Status { strategy: None, launches: 3, settled: true });
    rig.launch(&mut executable);
    assert_eq!((rig.read(buffer)[0], rig.spy.prebuilds.load(SeqCst)), (13, 1));
}

#[test]
fn a_scalar_that_changes_before_every_launch_keeps_one_plan() {
    let rig = Rig::new();
    let fan = Fan::new(&rig, 1);
    for settings in [waiting(), forced()] {
        let mut executable = rig.instantiate(&rig.engine(settings), &fan.graph(0));
        executable.finish_compiling();
        fan.set(&mut executable, 1);
        executable.finish_compiling();
        let plan = executable.plan();
        for add in [2, 3, 1, 0, 1, 1, 4] {
            fan.set(&mut executable, add);
            assert!(is_fused(&mut executable) && Arc::ptr_eq(&executable.plan(), &plan));
            fan.launch_and_expect(&rig, &mut executable, 3 + add);
        }

        // New values reach the device in launch order.
        let copies = [(); 3].map(|()| rig.buffer());
        let gate = Gate::on(&rig.queue);
        for (add, to) in (10..).zip(copies) {
            fan.set(&mut executable, add);
            rig.launch(&mut executable);
            rig.submit(&copy(to, fan.outputs[7], 4 * WORDS));
        }
        drop(gate);
        assert_eq!(copies.map(|buffer| rig.read(buffer)[0]), [13, 14, 15]);
    }
}

#[test]
fn buffers_that_move_before_every_launch_keep_one_plan_and_cost_no_question() {
    let rig = Rig::new();
    let (input, pool) = (Fan::new(&rig, 1).input, rig.allocate(4 * WORDS * (NODES + 40), MemoryKind::Device));
    let at = |turn: usize| Fan { input, outputs: std::array::from_fn(|it| pool + (4 * WORDS * (turn + it)) as u64) };
    let mut executable = rig.instantiate(&rig.engine(waiting()), &at(0).graph(0));
    let costs = || (rig.spy.prebuilds.load(SeqCst), rig.allocations.questions.load(SeqCst));
    let (plan, mut first_costs) = (executable.plan(), None);
    for turn in 1..40 {
        at(turn).set(&mut executable, turn as u32);
        at(turn).launch_and_expect(&rig, &mut executable, 3 + turn as u32);
        assert!(Arc::ptr_eq(&executable.plan(), &plan));
        assert_eq!(costs(), *first_costs.get_or_insert(costs()));
    }
}

#[test]
fn buffers_swapped_before_every_launch_get_a_replica_each_of_one_plan() {
    let rig = Rig::new();
    let fans = [Fan::new(&rig, 1), Fan::new(&rig, 2)];
    let mut executable = rig.instantiate(&rig.engine(waiting()), &fans[0].graph(0));
    let (plan, prebuilds) = (executable.plan(), rig.spy.prebuilds.load(SeqCst));
    for turn in 0..20 {
        fans[turn % 2].set(&mut executable, 0);
        fans[turn % 2].launch_and_expect(&rig, &mut executable, [3, 6][turn % 2]);
        assert!(Arc::ptr_eq(&executable.plan(), &plan));
    }
    assert_eq!(rig.spy.prebuilds.load(SeqCst), prebuilds + 1);
}

#[test]
fn a_node_whose_grid_has_changed_is_left_free_in_this_run_and_the_next() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let settings = Settings { cache: Some(folder.path().into()), ..Settings::default() };
    let (fan, grown) = (Fan::new(&rig, 1), rig.buffer());
    let growing = |blocks| Work::Kernel(kernel("step", blocks, 4, &[grown, fan.input], Some(blocks)));
    let graph = chain(fan.outputs.map(|output| step(output, fan.input, 0)).into_iter().chain([growing(1)]));
    for lost_plans in [1, 0] {
        let mut executable = rig.instantiate(&rig.engine(settings.clone()), &graph);
        executable.finish_compiling();
        let mut plans = vec![executable.plan()];
        for blocks in 2..5 {
            executable.set_work(NODES as u32, growing(blocks));
            executable.finish_compiling();
            plans.push(executable.plan());
            if blocks > 3 {
                fan.launch_and_expect(&rig, &mut executable, 3);
                assert_eq!(rig.read(grown)[4 * blocks as usize - 1], 3 + blocks);
            }
        }
        plans.dedup_by(|a, b| Arc::ptr_eq(a, b));
        assert!(plans.len() == 1 + lost_plans && plans[lost_plans].launches() == 2);
    }
}

#[test]
fn an_update_that_adds_a_dependency_is_obeyed_by_the_next_launch() {
    let rig = Rig::new();
    let fan = Fan::new(&rig, 1);
    for settings in [waiting(), forced()] {
        let mut executable = rig.instantiate(&rig.engine(settings.clone()), &fan.graph(0));
        executable.finish_compiling();
        fan.launch_and_expect(&rig, &mut executable, 3);
        executable.set_work(0, step(fan.outputs[0], fan.input, 5));
        executable.set_work(NODES as u32 - 1, step(fan.outputs[NODES - 1], fan.outputs[0], 0));
        assert_eq!(is_fused(&mut executable), settings.wait);
        rig.launch(&mut executable);
        assert_eq!(rig.read(fan.outputs[NODES - 1]), [24; WORDS]);
        eventually(|| is_fused(&mut executable));
    }
}

#[test]
fn a_plan_ends_with_an_allocation_that_it_names_and_no_other() {
    let rig = Rig::new();
    let fan = Fan::new(&rig, 1);
    let mut executable = rig.instantiate(&rig.engine(waiting()), &fan.graph(0));
    let plan = executable.plan();
    rig.buffer();
    assert!(Arc::ptr_eq(&executable.plan(), &plan));
    rig.allocations.set(Allocation { range: fan.input..fan.input + 4 * WORDS as u64, host_visible: true });
    assert!(!Arc::ptr_eq(&executable.plan(), &plan));
    fan.launch_and_expect(&rig, &mut executable, 3);
}

#[test]
fn executables_share_generated_kernels() {
    let (rig, dump) = (Rig::new(), tempfile::tempdir().unwrap());
    let engine = rig.engine(Settings { dump: Some(dump.path().into()), ..waiting() });
    let plan = rig.instantiate(&engine, &Fan::new(&rig, 1).graph(0)).plan();
    let fan = Fan::new(&rig, 2);
    fan.launch_and_expect(&rig, &mut rig.instantiate(&engine, &fan.graph(0)), 6);
    assert_eq!(rig.spy.loads.load(SeqCst), plan.kernels.len());
    let mut dumped =
        std::fs::read_dir(dump.path()).unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    assert!(dumped.any(|text| text == *plan.kernels[0].text));
}

#[test]
fn a_plan_that_fails_to_load_or_panics_leaves_the_plain_one() {
    let rig = Rig::new();
    let fan = Fan::new(&rig, 1);
    for failure in [&rig.spy.refuses_code, &rig.spy.panics_on_code] {
        failure.store(true, SeqCst);
        for settings in [waiting(), Settings::default()] {
            let mut executable = rig.instantiate(&rig.engine(settings), &fan.graph(0));
            executable.finish_compiling();
            assert_eq!(executable.status(), Status { strategy: None, launches: NODES, settled: true });
            let loads = rig.spy.loads.load(SeqCst);
            fan.set(&mut executable, 1);
            fan.launch_and_expect(&rig, &mut executable, 4);
            assert_eq!(rig.spy.loads.load(SeqCst), loads);
        }
    }
}

/// A fault leaves a GPU unusable for the rest of its process, so this runs in one of its own.
#[test]
fn a_fault_names_its_nodes() {
    if std::env::var_os("FAULT_HERE").is_none() {
        let mut own = std::process::Command::new(std::env::current_exe().unwrap());
        let output = own.args(["--exact", "fused::a_fault_names_its_nodes"]).env("FAULT_HERE", "").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && said.contains("1 passed"), "{said}");
    }
    let rig = Rig::new();
    let words = [(); 4].map(|()| rig.buffer());
    rig.submit(&fill(words[2], 1, 1));
    let graph = chain(words.map(|word| Work::Kernel(kernel("insist", 1, 1, &[word], None))));
    let mut executable = rig.instantiate(&rig.engine(waiting()), &graph);
    let plan = executable.plan();
    let group = &plan.commands().find(|command| command.nodes.contains(&2)).unwrap().nodes;
    rig.launch(&mut executable);
    let Err(Error::Fault(fault)) = rig.queue.synchronize() else { panic!("no fault") };
    let place = fault.place.unwrap();
    assert!(group.iter().all(|node| place.contains(&node.to_string())), "{place}");
}
