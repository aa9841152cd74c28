//! Random tangles of branches, guards and suspensions, against a model. They test that every register is carried or
//! saved wherever it has to be.

use crate::rig::*;

const REGISTERS: usize = 8;
const FUEL: u32 = 40;

#[derive(Clone, Copy)]
enum Action {
    /// `a = 3 * b + c`.
    Mix([usize; 3]),
    /// `a = b + 1`, in a function that suspends.
    Call([usize; 3]),
    Suspend,
    Jump(usize),
    /// To one of two steps, by a register's second bit.
    Switch(usize, [usize; 2]),
}

/// Runs if there is no guard, or that register is odd.
struct Step {
    guard: Option<usize>,
    action: Action,
}

fn generate(random: &mut fastrand::Rng) -> Vec<Step> {
    // In a program with no jumps, registers die, and so share their slots.
    let (length, jumps) = (random.usize(5..40), random.bool());
    let step = |_| {
        let (registers, targets) =
            ([(); 3].map(|()| random.usize(..REGISTERS)), [(); 2].map(|()| random.usize(..=length)));
        let action = match random.u32(..12) {
            0 => Action::Call(registers),
            1 | 2 => Action::Suspend,
            3 | 4 if jumps => Action::Jump(targets[0]),
            5 if jumps => Action::Switch(registers[0], targets),
            3..=5 => Action::Call(registers),
            _ => Action::Mix(registers),
        };
        Step { guard: random.bool().then(|| random.usize(..REGISTERS)), action }
    };
    (0..length).map(step).collect()
}

fn model(steps: &[Step], thread: u32) -> u32 {
    let mut r: [u32; REGISTERS] = std::array::from_fn(|index| (thread >> index) + index as u32);
    let (mut next, mut fuel) = (0, FUEL);
    while let Some(&Step { guard, action }) = steps.get(next) {
        next += 1;
        fuel -= u32::from(matches!(action, Action::Jump(_) | Action::Switch(..)));
        match action {
            _ if fuel == 0 => break,
            _ if guard.is_some_and(|guard| r[guard] & 1 == 0) => {}
            Action::Mix([a, b, c]) => r[a] = r[b].wrapping_mul(3).wrapping_add(r[c]),
            Action::Call([a, b, _]) => r[a] = r[b].wrapping_add(1),
            Action::Suspend => {}
            Action::Jump(target) => next = target,
            Action::Switch(on, targets) => next = targets[r[on] as usize >> 1 & 1],
        }
    }
    r[..3].iter().fold(0, |hash: u32, &value| hash.wrapping_mul(31).wrapping_add(value))
}

fn ptx(steps: &[Step]) -> String {
    let mut lines: Vec<_> = (0..REGISTERS).map(|i| format!("shr.u32 r{i}, t, {i}; add.u32 r{i}, r{i}, {i};")).collect();
    lines.push(format!("mov.u32 r10, {FUEL}; mov.u32 r11, %lanemask_eq;"));
    let burn = format!("sub.u32 r10, r10, 1; setp.eq.u32 p1, r10, 0; @p1 bra step{};", steps.len());
    for (index, step) in steps.iter().enumerate() {
        let test = step.guard.map(|guard| format!("and.b32 r12, r{guard}, 1; setp.ne.u32 p0, r12, 0;"));
        let guard = test.map_or(String::new(), |test| test + " @p0");
        lines.push(format!("step{index}:"));
        lines.push(match step.action {
            Action::Mix([a, b, c]) => format!("{guard} mad.lo.u32 r{a}, r{b}, 3, r{c};"),
            Action::Call([a, b, _]) => format!("{guard} call (r{a}), next, (r{b});"),
            Action::Suspend => format!("{guard} bar.warp.sync r11;"),
            Action::Jump(target) => format!("{burn} {guard} bra step{target};"),
            Action::Switch(on, [a, b]) => format!(
                "{burn} bfe.u32 r13, r{on}, 1, 1; table{index}: .branchtargets step{a}, step{b};
                 {guard} brx.idx r13, table{index};"
            ),
        });
    }
    lines.push(format!("step{}: mad.lo.u32 x, r0, 31, r1; mad.lo.u32 x, x, 31, r2;", steps.len()));
    lines.join("\n")
}

#[test]
fn random_programs_agree_with_their_model() {
    let next = ".func (.reg .b32 result) next(.reg .b32 n) {
        .reg .b32 a, me; add.u32 a, n, 1; mov.u32 me, %lanemask_eq; bar.warp.sync me; mov.u32 result, a; ret; }";
    for seed in 0..if on_gpu() { 10 } else { 120 } {
        let steps = generate(&mut fastrand::Rng::with_seed(seed));
        let rigs = if on_gpu() { rigs() } else { vec![cpu(1, Some(seed))] };
        check_on(rigs, next, &ptx(&steps), (2, 48), |_, thread| model(&steps, thread));
    }
}

#[test]
fn a_long_chain_of_barriers_and_guarded_loads() {
    let link = |index| {
        format!(
            "{{ .reg .b32 loaded; .reg .pred inside; setp.lt.u32 inside, t, 64; @inside ld.global.u32 loaded, [extra+{}];
               @inside add.u32 x, x, loaded; add.u32 x, x, t; bar.sync 0; }}",
            index % 1024 * 4
        )
    };
    let body: String = (0..2000).map(link).collect();
    check_on(rigs().into_iter().take(1).collect(), "", &body, (1, 96), |_, thread| 2000 * thread);
}
