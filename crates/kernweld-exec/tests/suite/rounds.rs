//! Finding rounds, over a front end that only lists what its streams get.

use kernweld_exec::{Calls, Front, Rounds};
use std::time::{Duration, Instant};

type Call = [u64; 2];

struct Listing {
    got: Vec<Call>,
    launches: usize,
    time: Instant,
    /// What a call costs as it is, and what a plan does.
    costs: [Duration; 2],
    is_failing: bool,
}

impl Front for Listing {
    type Plan = Calls;

    fn prepare(&mut self, calls: &Calls) -> Option<Calls> {
        Some(calls.clone())
    }

    fn is_valid(&mut self, _: &Calls) -> bool {
        true
    }

    fn may_hold(&mut self, _: &[u64]) -> bool {
        true
    }

    fn launch(&mut self, plan: &mut Calls) -> bool {
        if !self.is_failing {
            self.got.extend(plan.iter().map(|call| [call[0], call[1]]));
            (self.launches, self.time) = (self.launches + 1, self.time + self.costs[1]);
        }
        !self.is_failing
    }

    fn submit(&mut self, call: &[u64]) {
        self.got.push([call[0], call[1]]);
        (self.launches, self.time) = (self.launches + 1, self.time + self.costs[0]);
    }

    fn now(&mut self) -> Instant {
        self.time
    }
}

struct Program {
    rounds: Rounds<Calls>,
    front: Listing,
    made: Vec<Call>,
}

impl Program {
    fn new(plan_cost: u64) -> Program {
        let costs = [4, plan_cost].map(Duration::from_micros);
        let front = Listing { got: Vec::new(), launches: 0, time: Instant::now(), costs, is_failing: false };
        Program { rounds: Rounds::default(), front, made: Vec::new() }
    }

    fn call(&mut self, call: Call) {
        self.made.push(call);
        if !(self.rounds.is_looking() && self.rounds.take(&call, &mut self.front)) {
            assert!(!self.rounds.is_holding());
            self.front.submit(&call);
        }
    }

    fn calls(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers.into_iter().for_each(|number| self.call([0, number]));
    }

    fn wait(&mut self) {
        self.rounds.end_run(&mut self.front);
        assert!(std::mem::take(&mut self.front.got) == std::mem::take(&mut self.made));
    }

    /// How many launches the last of many steps takes.
    fn settle(&mut self, steps: u64, step: impl Fn(&mut Program, u64)) -> usize {
        for number in 0..steps {
            self.front.launches = 0;
            step(self, number);
            self.wait();
        }
        self.front.launches
    }
}

#[test]
fn a_step_that_repeats_becomes_one_launch() {
    assert_eq!(Program::new(3).settle(40, |it, _| it.calls((0..200).map(|call| call % 7))), 1);
    assert_eq!(Program::new(3).settle(120, |it, _| it.calls(0..2)), 1);
}

#[test]
fn buffers_may_be_swapped_and_a_call_that_is_always_new_parts_two_rounds() {
    assert_eq!(Program::new(3).settle(100, |it, step| it.calls((0..50).map(|call| call + step % 2 * 50))), 1);
    assert_eq!(Program::new(3).settle(100, |it, step| it.calls((0..50).chain([1000 + step]).chain(50..99))), 3);
}

#[test]
fn rounds_may_start_alike() {
    let step = |it: &mut Program, step: u64| it.calls((0..20).chain((1..30).map(|call| call * 100 + step % 2)));
    assert_eq!([200, 201].map(|steps| Program::new(3).settle(steps, step)), [1, 1]);
}

#[test]
fn a_loop_that_never_waits_is_held_too() {
    let launches = Program::new(3).settle(2, |it, _| it.calls((0..30_000).map(|call| call % 3)));
    assert!(launches < 1000, "{launches}");
}

#[test]
fn a_round_that_is_slower_held_back_is_seldom_held() {
    let mut program = Program::new(1000);
    let held = (0..1000).filter(|_| program.settle(1, |it, _| it.calls(0..20)) == 1).count();
    assert!((1..50).contains(&held), "{held}");
}

#[test]
fn whatever_a_program_does_its_streams_get_its_calls_in_order() {
    for seed in 0..40 {
        let (mut random, mut program) = (fastrand::Rng::with_seed(seed), Program::new(3));
        let mut step =
            || Vec::from_iter((0..random.usize(2..60)).map(|_| [u64::from(random.u8(..40) == 0), random.u64(..5)]));
        let steps = [step(), step(), step()];
        let mut saved = 0;
        for _ in 0..400 {
            let (step, before) = (&steps[random.usize(..3)], program.front.launches);
            let length = if random.u8(..12) == 0 { random.usize(..step.len()) } else { step.len() };
            step[..length].iter().for_each(|&call| program.call(call));
            match random.u8(..100) {
                0 => program.front.is_failing = true,
                1..10 => program.front.is_failing = false,
                10..20 => program.call([0, random.u64(..9)]),
                _ => program.wait(),
            }
            saved += length.saturating_sub(program.front.launches - before);
        }
        program.wait();
        assert!(saved > 0, "seed {seed} held nothing");
    }
}
