//! Which graphs are compiled, when a program makes very many.
//!
//! Loading and timing a graph's plans costs the program milliseconds, and keeping them costs memory. A few graphs, and then
//! a few a second, are compiled on trust. Any other must first have run for long enough that this is small beside it.

use kernweld_compiler::Plan;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TRUSTED_AT_ONCE: u32 = 32;
const TRUST_INTERVAL: Duration = Duration::from_millis(250);
/// Of launches times nodes, each of which takes a device about a microsecond.
const EARNING_NODE_RUNS: u64 = 1 << 15;
/// Once plans hold this much, no further graph is compiled. Those that are taken on trust stop at half.
const MOST_BYTES: usize = 128 << 20;

/// Estimates, of what the host and a driver keep: for a plan, and for each of its launches and each byte of its PTX.
const PLAN_BYTES: usize = 64 << 10;
const LAUNCH_BYTES: usize = 4 << 10;
const BYTES_A_LETTER: usize = 8;

#[derive(Clone, Default)]
pub struct Ration(Arc<Mutex<Account>>);

#[derive(Default)]
struct Account {
    shares: u32,
    bytes: usize,
    /// Each compile on trust moves this on by one interval.
    trust_spent_until: Option<Instant>,
}

/// What the plans of one compile hold, until it is dropped.
pub struct Share {
    ration: Ration,
    bytes: usize,
}

impl Ration {
    /// Whether a graph that has not been compiled may be now.
    pub fn admits(&self, node_runs: u64, now: Instant) -> bool {
        let mut account = self.0.lock();
        if node_runs >= EARNING_NODE_RUNS && account.bytes < MOST_BYTES {
            return true;
        }
        let spent_until = account.trust_spent_until.map_or(now, |until| until.max(now)) + TRUST_INTERVAL;
        let has_room = account.shares < TRUSTED_AT_ONCE || account.bytes < MOST_BYTES / 2;
        let is_trusted = has_room && spent_until <= now + TRUSTED_AT_ONCE * TRUST_INTERVAL;
        if is_trusted {
            account.trust_spent_until = Some(spent_until);
        }
        is_trusted
    }

    pub fn share(&self) -> Share {
        let mut account = self.0.lock();
        (account.shares, account.bytes) = (account.shares + 1, account.bytes + PLAN_BYTES);
        Share { ration: self.clone(), bytes: PLAN_BYTES }
    }
}

impl Share {
    pub fn hold<'a>(&mut self, plans: impl Iterator<Item = &'a Plan>) {
        let letters = |plan: &Plan| plan.kernels.iter().map(|kernel| kernel.text.len()).sum::<usize>();
        let bytes = |plan: &Plan| {
            PLAN_BYTES + LAUNCH_BYTES * plan.launches() + BYTES_A_LETTER * letters(plan) + plan.arena.len()
        };
        let (bytes, mut account) = (plans.map(bytes).sum(), self.ration.0.lock());
        account.bytes = account.bytes + bytes - std::mem::replace(&mut self.bytes, bytes);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut account = self.ration.0.lock();
        (account.shares, account.bytes) = (account.shares - 1, account.bytes - self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_graphs_a_few_are_trusted_and_the_others_earn_their_plans_while_there_is_room() {
        let (ration, start) = (Ration::default(), Instant::now());
        let compile = |node_runs, now| {
            Vec::from_iter((0..10_000).filter(|_| ration.admits(node_runs, now)).map(|_| ration.share()))
        };
        assert_eq!(compile(0, start).len(), TRUSTED_AT_ONCE as usize);
        assert_eq!(compile(0, start + 3 * TRUST_INTERVAL).len(), 3);
        let earned = compile(EARNING_NODE_RUNS, start);
        assert_eq!(earned.len(), MOST_BYTES / PLAN_BYTES);
        let later = start + Duration::from_secs(60);
        assert!(!ration.admits(0, later));
        drop(earned);
        assert!(ration.admits(0, later));
    }
}
