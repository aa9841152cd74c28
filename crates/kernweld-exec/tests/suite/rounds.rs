//! When rounds are held, against a model of a host and a GPU with a clock of its own.

use kernweld_exec::rounds::{Calls, Deed, Ending, Front, Holder, LONGEST_HOLD, LONGEST_PAUSE, Outline, Policy, Waits};
use kernweld_exec::{Kin, Ripeness};
use kernweld_graph::Work;
use kernweld_inspect::repeat::Standing;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// In microseconds.
const LAUNCH: f64 = 3.7;
const UPDATE: f64 = 0.8;
const BUILD: f64 = 5.0;
const GAP: f64 = 1.0;

#[derive(Default)]
struct Model {
    start: Option<Instant>,
    host: f64,
    /// When the GPU will have run dry.
    gpu: f64,
    kernel: f64,
    /// Each kernel that has been submitted, with its argument.
    ran: Vec<(u64, u64)>,
    updates: usize,
    compiles: usize,
    /// What a compiled plan's kernels take, as a part of their own time, and when it will be there.
    fused: Option<(f64, f64)>,
    /// How many launches it then takes to be tuned.
    untuned: usize,
}

fn parts(work: &Work<u64>) -> (u64, u64) {
    let Work::Kernel(launch) = work else { unreachable!() };
    (launch.kernel, u64::from_ne_bytes((*launch.args).try_into().unwrap()))
}

impl Model {
    fn run(&mut self, kernels: &[(u64, u64)]) {
        self.run_in(1.0, kernels);
    }

    fn run_in(&mut self, share: f64, kernels: &[(u64, u64)]) {
        self.host += LAUNCH;
        self.gpu = self.gpu.max(self.host) + share * kernels.len() as f64 * (self.kernel + GAP);
        self.ran.extend(kernels);
    }
}

impl Front for Model {
    type Plan = Vec<(u64, u64)>;

    fn kin(&self, _: u64) -> Option<Kin> {
        Some(Kin::None)
    }

    fn kernel_name(&self, kernel: u64) -> String {
        format!("k{kernel}")
    }

    fn nodes_of(&mut self, _: u64, _: u64) -> Option<Calls> {
        None
    }

    fn may_prepare(&mut self, _: u64) -> bool {
        true
    }

    fn prepare(&mut self, outline: &Outline) -> Option<Self::Plan> {
        self.host += BUILD * outline.nodes.len() as f64;
        self.compiles += usize::from(outline.is_to_be_compiled);
        Some(outline.nodes.iter().map(|(work, _)| parts(work)).collect())
    }

    fn ripeness(&mut self, _: &mut Self::Plan) -> Ripeness {
        match self.fused {
            Some((_, ready)) if self.host < ready => Ripeness::Compiling,
            _ if self.untuned > 0 => Ripeness::Untuned,
            _ => Ripeness::Ripe,
        }
    }

    fn is_intact(&mut self, _: &mut Self::Plan) -> bool {
        true
    }

    fn is_clear(&mut self, _: &Self::Plan, _: u64) -> bool {
        true
    }

    fn may_await(&mut self, _: u64, _: u64) -> bool {
        true
    }

    fn update(&mut self, plan: &mut Self::Plan, node: u32, work: Work<u64>) -> bool {
        (self.host, self.updates, plan[node as usize]) = (self.host + UPDATE, self.updates + 1, parts(&work));
        true
    }

    fn launch(&mut self, plan: &mut Self::Plan, _: u64) -> bool {
        let share = self.fused.filter(|&(_, ready)| self.compiles > 0 && self.host >= ready).map(|(share, _)| share);
        self.untuned = self.untuned.saturating_sub(share.iter().len());
        self.run_in(share.filter(|_| self.untuned == 0).unwrap_or(1.0), plan);
        true
    }

    fn submit(&mut self, _: u64, deed: Deed) -> bool {
        let Deed::Work(work) = deed else { unreachable!() };
        self.run(&[parts(&work)]);
        true
    }

    fn follow(&mut self, _: u64, _: u64) -> bool {
        true
    }

    fn mark_graphs(&mut self, _: u64) {}

    fn now(&mut self) -> Instant {
        *self.start.get_or_insert_with(Instant::now) + Duration::from_secs_f64(self.host / 1e6)
    }
}

struct Program {
    holder: Arc<Holder<Model>>,
    /// What the host takes between two launches.
    pace: f64,
    made: Vec<(u64, u64)>,
    looked_at: usize,
    holding_since: f64,
}

impl Program {
    fn now(&self) -> f64 {
        self.holder.with_front(|model| model.host)
    }

    /// How often its first repeat has run as a graph.
    fn held(&self) -> u64 {
        self.holder.repeats().first().map_or(0, |repeat| repeat.held)
    }

    /// The host computes, and the timer does what it would meanwhile.
    fn compute(&mut self, time: f64) {
        let [pause, most] = [LONGEST_PAUSE, LONGEST_HOLD].map(|limit| limit.as_secs_f64() * 1e6);
        let due = pause.min(self.holding_since + most - self.now()).clamp(0.0, time);
        self.holder.with_front(|model| model.host += due);
        if due < time {
            self.holder.time_out();
        }
        self.holder.with_front(|model| model.host += time - due);
    }

    fn launch(&mut self, kernel: u64, argument: u64) {
        self.compute(self.pace);
        let was_holding = self.holder.is_holding();
        let is_taken = self.holder.take(|_, call| {
            self.looked_at += 1;
            call.kernel(1, kernel, [[1; 3]; 2], 0, 8).copy_from_slice(&argument.to_ne_bytes());
            Ok(())
        });
        if !is_taken {
            self.holder.with_front(|model| model.run(&[(kernel, argument)]));
        }
        if !was_holding {
            self.holding_since = self.now();
        }
        self.made.push((kernel, argument));
    }

    fn await_gpu(&mut self) {
        self.holder.with_front(|model| model.host = model.host.max(model.gpu));
    }

    fn synchronize(&mut self) {
        self.holder.end_run(|| Ending::wait("a wait"));
        self.await_gpu();
    }

    /// Waits for the GPU with no call.
    fn poll(&mut self) {
        if self.holder.is_holding() {
            self.compute(1.01e6 * LONGEST_PAUSE.as_secs_f64());
        }
        self.await_gpu();
    }
}

/// How many times faster the program is with a holder, and how it was left.
fn gain(pace: f64, kernel: f64, body: impl Fn(&mut Program)) -> (f64, Program) {
    let policy = Policy { least_calls: 512, has_trials: true, ..Policy::default() };
    let [alone, held] = [None, Some(policy)].map(|policy| {
        let holder = Holder::new(Model { kernel, ..Model::default() }, policy);
        let mut program = Program { holder, pace, made: Vec::new(), looked_at: 0, holding_since: 0.0 };
        body(&mut program);
        program.synchronize();
        assert!(program.holder.with_front(|model| model.ran == program.made));
        program
    });
    let gain = alone.now() / held.now();
    println!("{gain:.3} with {:#?}", Vec::from_iter(held.holder.repeats().iter().map(ToString::to_string)));
    (gain, held)
}

fn steps(count: u64, launches: u64, between_waits: u64) -> impl Fn(&mut Program) {
    move |program| {
        for step in 1..=count {
            (0..launches).for_each(|index| program.launch(index * index % 7, index));
            step.is_multiple_of(between_waits).then(|| program.synchronize());
        }
    }
}

#[test]
fn small_kernels_are_held_and_compiled_and_say_what_ends_them() {
    let (gain, program) = gain(0.1, 0.2, steps(200, 300, 1));
    let [repeat] = &program.holder.repeats()[..] else { panic!() };
    assert!(gain > 2.4 && program.holder.with_front(|model| (model.compiles, model.updates)) == (1, 0));
    assert_eq!((repeat.calls, &repeat.standing, repeat.ends_with.as_deref()), (300, &Standing::Held, Some("a wait")));
}

#[test]
fn large_kernels_and_a_gpu_that_would_sit_idle_are_left_alone() {
    for (pace, kernel, between_waits) in [(0.1, 200.0, 1), (10.0, 13.0, 1), (10.0, 40.0, 10), (30.0, 30.0, 3)] {
        let (gain, program) = gain(pace, kernel, steps(2000, 50, between_waits));
        assert!(gain > 0.98, "{pace} {kernel}");
        assert_eq!(program.holder.with_front(|model| model.compiles), 0, "{pace} {kernel}");
    }
}

#[test]
fn a_round_that_only_its_plan_can_win_is_tried_again_once_that_is_tuned() {
    let (_, program) = gain(1.0, 20.0, |program| {
        program.holder.with_front(|model| (model.fused, model.untuned) = (Some((0.2, 100e3)), 40));
        steps(400, 50, 1)(program);
    });
    let [repeat] = &program.holder.repeats()[..] else { panic!() };
    assert!(repeat.standing == Standing::Held && repeat.held > 280, "{repeat}");
}

#[test]
fn a_loss_to_a_busy_moment_is_soon_undone() {
    let (_, program) = gain(9.0, 0.2, |program| {
        for step in 0..200 {
            let before = program.held();
            steps(1, 92, 1)(program);
            (step < 12 && program.held() > before).then(|| program.compute(20e3));
        }
    });
    assert!(program.holder.repeats()[0].held > 100);
}

#[test]
fn a_round_that_lost_is_tried_again_when_the_program_comes_to_wait_less() {
    let (_, program) = gain(6.0, 5.0, |program| {
        steps(1000, 50, 1)(program);
        assert!(program.holder.repeats().iter().all(|repeat| repeat.standing == Standing::NoFaster));
        steps(100, 50, 10)(program);
    });
    assert_eq!(program.holder.repeats()[0].standing, Standing::Held);
}

#[test]
fn a_round_that_a_slow_host_waits_for_runs_in_pieces_while_the_host_goes_on() {
    // Alone a step takes 670 µs, and held whole 500.
    let (gain, program) = gain(3.0, 1.0, steps(1000, 100, 1));
    assert!(gain > 1.55 && program.holder.with_front(|model| model.compiles) == 2);
    assert_eq!(program.holder.repeats().len(), 1);
}

#[test]
fn a_departure_from_a_later_piece_releases_only_what_has_not_run() {
    let (_, program) = gain(3.0, 1.0, |program| {
        for step in 0..400 {
            steps(1, if step % 10 == 9 { 100 - step / 4 } else { 100 }, 1)(program);
        }
    });
    assert!(program.holder.repeats().iter().any(|repeat| repeat.held > 300 && repeat.departures > 30));
}

#[test]
fn a_round_that_is_a_tiny_part_of_the_program_does_not_win_by_chance() {
    let (_, program) = gain(0.1, 0.2, |program| {
        for _ in 0..400 {
            let before = program.held();
            steps(1, 10, 1)(program);
            program.compute(if program.held() > before { 20e3 } else { 30e3 });
        }
    });
    assert_eq!(program.holder.repeats()[0].standing, Standing::NoFaster);
}

#[test]
fn a_loop_with_no_wait_is_held_at_a_length_that_swaps_its_buffers_back() {
    let (gain, program) = gain(0.1, 0.2, |program| (0..100_000).for_each(|step| program.launch(0, step % 7)));
    assert!(gain > 2.4 && program.holder.with_front(|model| model.updates) < 2000);
}

#[test]
fn loops_of_changing_lengths_and_arguments_are_held() {
    let (gain, _) = gain(0.1, 0.2, |program| {
        for solve in 0..60 {
            program.launch(9, 0);
            (0..1500 + 37 * solve).for_each(|step| program.launch(step % 3, step / 3 * (step % 3 / 2)));
            program.launch(8, solve);
            program.synchronize();
        }
    });
    assert!(gain > 1.8);
}

#[test]
fn a_run_of_one_kernel_keeps_its_own_round_when_some_are_cut_short() {
    let (_, program) = gain(0.1, 0.2, |program| {
        for step in 0..100 {
            for index in 0..2300 {
                program.launch(0, index);
                (index == 100 + step && (20..27).contains(&step)).then(|| program.compute(1500.0));
            }
            program.synchronize();
        }
    });
    assert!(program.holder.repeats().iter().any(|repeat| repeat.calls == 2300 && repeat.held > 80));
}

#[test]
fn a_program_that_waits_through_host_functions_gets_its_verdict() {
    let (gain, program) = gain(10.0, 13.0, |program| {
        for _ in 0..1000 {
            (0..50).for_each(|index| program.launch(index, 0));
            program.holder.end_run(|| Ending { name: "a host function", waits: Waits::Perhaps });
            program.await_gpu();
        }
    });
    assert!(gain > 0.98 && program.holder.repeats()[0].standing == Standing::NoFaster);
}

#[test]
fn runs_that_start_alike_each_get_their_plan() {
    let (gain, _) = gain(0.1, 0.2, |program| {
        for step in 0..3000 {
            (0..40).for_each(|index| program.launch(if index < 30 { index } else { 100 + step % 3 }, 0));
            program.synchronize();
        }
    });
    assert!(gain > 2.2);
}

#[test]
fn a_host_that_polls_or_pauses_loses_nothing() {
    for launches in [1, 3, 40] {
        let (gain, _) = gain(0.1, 0.2, |program| {
            for _ in 0..200_000 / launches {
                (0..launches).for_each(|index| program.launch(index, 0));
                program.poll();
            }
        });
        assert!(gain > if launches == 1 { 0.98 } else { 1.2 }, "{launches}");
    }
}

#[test]
fn a_slow_host_gets_rounds_that_it_can_finish_in_time() {
    assert!(gain(9.0, 0.2, steps(2000, 92, 10)).0 > 1.25);
}

#[test]
fn a_loop_is_held_at_once_after_a_long_and_slow_set_up() {
    let (_, program) = gain(160.0, 0.2, |program| {
        let mut random = fastrand::Rng::with_seed(1);
        (0..20_000).for_each(|_| program.launch(random.u64(..50), 0));
        program.synchronize();
        program.pace = 20.0;
        steps(100, 40, 1)(program);
    });
    assert!(program.holder.repeats()[0].held > 0);
}

#[test]
fn a_program_that_is_soon_over_is_not_looked_at_and_a_longer_loop_is_held_no_later_for_that() {
    assert_eq!(gain(0.1, 0.2, steps(10, 300, 1)).1.looked_at, 0);
    assert!(gain(0.1, 0.2, steps(1, 4096 + 256, 1)).1.held() > 0);
    assert!(gain(100.0, 0.2, steps(40, 40, 1)).1.held() > 0);
}

#[test]
fn calls_that_never_repeat_are_soon_hardly_looked_at() {
    let (gain, program) = gain(0.1, 0.2, |program| {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_200_000 {
            program.launch(random.u64(..50), 0);
            (random.u32(..100) == 0).then(|| program.synchronize());
        }
    });
    assert!(gain > 0.999 && program.looked_at < program.made.len() / 4);
}
