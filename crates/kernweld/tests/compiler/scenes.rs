//! What makes a random graph eventful: nodes that signal, block, trap, branch or allocate, and what goes on around it.

use super::graphs::{BUFFER_BYTES, BUFFERS, Case, Job, Touched, View};
use fastrand::Rng;
use fixedbitset::FixedBitSet;

/// Rounds of [`Act::Churn`] that outlast a launch's other work.
const SLOW: u32 = 300_000;

#[derive(Clone, Debug)]
pub enum Act {
    /// One thread stirs a word.
    Churn {
        to: View,
        from: View,
        rounds: u32,
    },
    /// Stores its part of a sum and takes a ticket. The last of the members adds the parts up, in the word after them.
    Ticket {
        parts: View,
        member: u32,
        members: u32,
        fence: Fence,
    },
    /// Like `Churn`, but lets other blocks run meanwhile.
    GoOn {
        to: View,
        from: View,
    },
    /// An if, or a while that runs so many rounds.
    Conditional {
        repeats: bool,
        rounds: u32,
        body: Vec<Job>,
    },
    /// Copies words through memory that the graph allocates and frees.
    Scratch {
        to: View,
        from: View,
        words: u32,
    },
    /// Traps, in [`Scene::Trap`].
    Guard,
    Record,
    /// Blocks until the flag is raised.
    Await(Waiter),
    Raise(Signal),
    /// Records the event after which the host raises the flag.
    Ask,
}

#[derive(Clone, Copy, Debug)]
pub enum Fence {
    Membar,
    AcquireRelease,
    /// The ticket's own atomic has the order.
    InAtomic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waiter {
    Kernel,
    Host,
    /// Waits for an event that follows a waiting kernel on another stream.
    Event,
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Store,
    Volatile,
    Atomic,
    Fill,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scene {
    Quiet,
    Trap,
    /// Something outside the graph waits for the flag, and then reads `word`.
    Watched {
        word: View,
        by: Watcher,
    },
    /// Some branches block until another has got far enough.
    Blocked,
    /// It is launched twice. In between, the first stream is given a kernel that waits for the second launch.
    Moved,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watcher {
    /// A kernel on another stream, which is launched before the graph or after it.
    Kernel {
        is_early: bool,
    },
    /// A copy that follows a waiting kernel.
    Copy,
    Host,
}

fn any<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn signal(rng: &mut Rng) -> Signal {
    any(rng, &[Signal::Store, Signal::Volatile, Signal::Atomic, Signal::Fill, Signal::Copy])
}

impl Act {
    /// Whether the two order their own accesses, and so need no edge.
    pub fn meets(&self, other: &Act) -> bool {
        matches!((self, other), (Act::Ticket { .. }, Act::Ticket { .. }))
    }

    pub fn touched(&self, case: &Case) -> Option<Touched> {
        let mut sets = [(); 2].map(|()| FixedBitSet::with_capacity(BUFFERS * BUFFER_BYTES as usize));
        let mut touch = |reads: &[(View, u32)], writes: &[(View, u32)]| {
            for (set, runs) in sets.iter_mut().zip([reads, writes]) {
                runs.iter().for_each(|&(view, words)| set.insert_range(view as usize..(view + 4 * words) as usize));
            }
        };
        match *self {
            Act::Churn { to, from, .. } | Act::GoOn { to, from } => touch(&[(from, 1)], &[(to, 1)]),
            Act::Scratch { to, from, words } => touch(&[(from, words)], &[(to, words)]),
            Act::Ticket { parts, member, members, .. } => {
                touch(&[(parts, members)], &[(parts + 4 * member, 1), (parts + 4 * members, 1)])
            }
            Act::Conditional { ref body, .. } => {
                for job in body {
                    sets.iter_mut().zip(case.touched(job)?.0).for_each(|(all, own)| all.union_with(&own));
                }
            }
            Act::Guard | Act::Record | Act::Await(_) | Act::Raise(_) | Act::Ask => {}
        }
        Some(Touched(sets))
    }
}

impl Case {
    pub fn eventful(seed: u64) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let mut case = Case::unlinked(rng);
        for _ in 0..rng.u32(..4) {
            let act = case.act(rng, 0);
            case.jobs.insert(rng.usize(..=case.jobs.len()), Job::Act(act));
        }
        if rng.u32(..3) == 0 {
            case.add_tickets(rng);
        }
        case.link(rng);
        match rng.u32(..8) {
            0 => case.add_guard(rng),
            1 | 2 => case.add_watcher(rng),
            3 | 4 => case.add_blocked_branches(rng),
            5 => case.scene = Scene::Moved,
            _ => {}
        }
        case
    }

    fn act(&self, rng: &mut Rng, depth: u32) -> Act {
        let (to, from) = (self.view(rng), self.view(rng));
        match rng.u32(..if depth == 0 { 6 } else { 2 }) {
            0 | 2 if depth < 2 => {
                let job =
                    |rng: &mut Rng| if rng.u32(..6) == 0 { Job::Act(self.act(rng, depth + 1)) } else { self.job(rng) };
                let body = (0..rng.u32(1..5)).map(|_| job(rng)).filter(|job| !matches!(job, Job::Host)).collect();
                Act::Conditional { repeats: rng.bool(), rounds: rng.u32(..4), body }
            }
            3 | 4 => Act::Scratch { to, from, words: any(rng, &[1, 48, 64, 1000]) },
            5 => Act::Record,
            _ => Act::Churn { to, from, rounds: rng.u32(1..100) },
        }
    }

    /// Each member goes on with its own part, which tempts the compiler to fuse the two.
    fn add_tickets(&mut self, rng: &mut Rng) {
        let (parts, members) = (self.view(rng) + 64 * rng.u32(..100), rng.u32(2..4));
        let fence = any(rng, &[Fence::Membar, Fence::AcquireRelease, Fence::InAtomic]);
        let mut at = rng.usize(..=self.jobs.len());
        for member in 0..members {
            let go_on = Act::GoOn { to: parts + 32 + 4 * member, from: parts + 4 * member };
            self.jobs.splice(at..at, [Act::Ticket { parts, member, members, fence }, go_on].map(Job::Act));
            at += 2;
        }
    }

    fn push(&mut self, act: Act, after: Vec<usize>) -> usize {
        self.jobs.push(Job::Act(act));
        self.after.push(after);
        self.jobs.len() - 1
    }

    /// What a trap leaves is certain only if every other node is before it or after it.
    fn add_guard(&mut self, rng: &mut Rng) {
        let at = rng.usize(..=self.jobs.len());
        self.jobs.insert(at, Job::Act(Act::Guard));
        for after in &mut self.after[at..] {
            after.iter_mut().filter(|earlier| **earlier >= at).for_each(|earlier| *earlier += 1);
            after.push(at);
        }
        self.after.insert(at, (0..at).collect());
        self.scene = Scene::Trap;
    }

    fn add_watcher(&mut self, rng: &mut Rng) {
        let word = self.view(rng);
        let last = self.push(Act::Churn { to: word, from: word, rounds: SLOW }, (0..self.jobs.len()).collect());
        self.push(Act::Raise(signal(rng)), vec![last]);
        let kernel = Watcher::Kernel { is_early: rng.bool() };
        self.scene = Scene::Watched { word, by: any(rng, &[kernel, kernel, Watcher::Copy, Watcher::Host]) };
    }

    /// The blocked branches are added before the one that frees them, which so is behind them in any queue that they share.
    fn add_blocked_branches(&mut self, rng: &mut Rng) {
        let (free, waiter) =
            (self.jobs.len(), any(rng, &[Waiter::Kernel, Waiter::Kernel, Waiter::Host, Waiter::Event]));
        if waiter == Waiter::Host {
            // A GPU calls one host function at a time.
            self.jobs.iter_mut().filter(|job| matches!(job, Job::Host)).for_each(|job| *job = Job::Empty);
        }
        let some = |rng: &mut Rng| (0..free).filter(|_| rng.usize(..free) == 0).collect::<Vec<_>>();
        for _ in 0..any(rng, &[1, 1, 2, 3, 12]) {
            let blocked = self.push(Act::Await(waiter), some(rng));
            if rng.bool() {
                self.push(Act::Record, [some(rng), vec![blocked]].concat());
            }
        }
        let mut after = some(rng);
        if rng.bool() {
            after = vec![self.push(Act::Record, after)];
        }
        self.push(if rng.bool() { Act::Ask } else { Act::Raise(signal(rng)) }, after);
        self.scene = Scene::Blocked;
    }
}
