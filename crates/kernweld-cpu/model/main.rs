//! The scheduler's own source, built on loom's atomics and locks. Loom tries the orders that threads can run in, and the
//! stale values that each load may see. A lost wake-up shows as a deadlock.

#[path = "../src/schedule/deque.rs"]
mod deque;
#[expect(dead_code, reason = "no promise rests on `Roster::active`")]
#[path = "../src/schedule/roster.rs"]
mod roster;
mod stealing;
mod sync;
mod waking;

/// Explores every run in which threads are preempted at most this many times. `LOOM_MAX_PREEMPTIONS` overrides it.
fn explore(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(test);
}
