//! A fused plan, loaded on the device, and whether it still stands for the graph.
//!
//! Changing a prebuilt command costs a fair part of launching it. So when a graph keeps coming back to a few states, as one
//! does whose buffers are swapped, each of them gets a replica of the plan, which then needs no change at all.

use crate::Opaque;
use crate::arena::Arena;
use crate::follower::{Compiled, Follower};
use crate::replica::Replica;
use crate::snapshot::Snapshot;
use crate::tuner::Choice;
use kernweld_compiler::Plan;
use kernweld_device::{Command, KernelRef, Prebuilt, Queue, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_REPLICAS: usize = 4;
/// A larger plan is not worth the memory of a replica.
const MOST_REPLICATED_NODES: usize = 1 << 12;
const MOST_REPLICATED_ARENA_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_micros(200);

pub struct Candidate {
    pub choice: Choice,
    /// As it was compiled.
    pub plan: Arc<Plan>,
    /// The one that the next launch runs, and then the others by their latest use.
    replicas: Vec<Replica>,
    /// The digests of the latest states that it has held for, the newest first.
    recent: [Option<u64>; MOST_REPLICAS],
    /// How long the latest updates took to follow, if that was asked.
    pub following: Duration,
    /// How often another replica has been wanted since one was last built.
    tries: u64,
}

impl Candidate {
    /// `fused` holds the plan's kernels, loaded. `state` may be a later one than was compiled.
    pub fn new(state: &Snapshot, choice: Choice, compiled: Compiled, fused: Vec<KernelRef>) -> Result<Candidate> {
        let (plan, replica) = (compiled.plan.clone(), Replica::built(state, choice, compiled, fused.into())?);
        Ok(Candidate {
            choice,
            plan,
            replicas: vec![replica],
            recent: Default::default(),
            following: Duration::ZERO,
            tries: 0,
        })
    }

    pub fn follower(&self) -> &Follower {
        &self.replicas[0].follower
    }

    pub fn followers(&mut self) -> impl Iterator<Item = &mut Follower> {
        self.replicas.iter_mut().map(|replica| &mut replica.follower)
    }

    /// Whether it has lately held for what is very likely this state.
    pub fn has_seen(&self, state: &Snapshot) -> bool {
        self.recent.contains(&Some(state.digest))
    }

    /// Takes in the changes that have been noted, and says whether the plan holds.
    pub fn follow(&mut self, state: &Snapshot, is_timed: bool) -> bool {
        self.following = Duration::ZERO;
        if self.follower().is_behind(state) {
            let nearest = self.replica_for(state);
            self.replicas[..=nearest].rotate_right(1);
            let started = is_timed.then(Instant::now);
            if self.replicas[0].follow(state) && self.recent[0] != Some(state.digest) {
                self.recent.rotate_right(1);
                self.recent[0] = Some(state.digest);
            }
            self.following = started.map_or(Duration::ZERO, |started| started.elapsed());
        }
        self.is_valid()
    }

    /// A digest only picks a replica, which then follows the graph like any other.
    fn replica_for(&mut self, state: &Snapshot) -> usize {
        if let Some(same) = self.replicas.iter().position(|replica| replica.digest == state.digest) {
            return same;
        }
        let is_small =
            state.graph.nodes.len() <= MOST_REPLICATED_NODES && self.plan.arena.len() <= MOST_REPLICATED_ARENA_BYTES;
        if is_small && self.replicas.len() < MOST_REPLICAS && self.has_seen(state) {
            // Without the memory or the moment for another, one of those that there are will do.
            let replica = self.another_replica(state);
            self.replicas.extend(replica);
        }
        self.replicas.len() - 1
    }

    /// In another runtime's context, building may wait for all its work. So that must be over, which is asked ever less often.
    fn another_replica(&mut self, state: &Snapshot) -> Option<Replica> {
        let (choice, compiled, fused) = (self.choice, self.follower().compiled.clone(), self.replicas[0].fused.clone());
        if state.original.is_none() {
            return Replica::new(state, choice, compiled, fused).ok();
        }
        let mut replica = None;
        self.tries += 1;
        if self.tries.is_power_of_two() {
            let mut build = || replica = Replica::built(state, choice, compiled.clone(), fused.clone()).ok();
            state.engine.device.between_work(PATIENCE, &mut build);
        }
        replica.inspect(|_| self.tries = 0)
    }

    pub fn is_valid(&self) -> bool {
        self.follower().holds()
    }

    /// The commands of a plan for another runtime's graph. They need [`Candidate::send_tables`].
    pub fn commands(&self, state: &Snapshot) -> Result<Vec<Command<KernelRef>>> {
        self.replicas[0].commands(state)
    }

    /// `queue` waits for the previous launch.
    pub fn send_tables(&mut self, queue: &Arc<dyn Queue>) -> Result<()> {
        self.replicas[0].arena.send(queue)
    }

    /// The commands, and the tables that they read, ready on the device.
    pub fn export(mut self, state: &Snapshot) -> Result<(Vec<Command<KernelRef>>, Arena)> {
        let queue = state.engine.device.queue(0)?;
        self.send_tables(&queue).and_then(|()| queue.synchronize())?;
        Ok((self.commands(state)?, self.replicas.swap_remove(0).arena))
    }

    /// What a launch runs, if that is one set of prebuilt commands.
    pub fn only_commands(&self) -> Option<&Arc<dyn Prebuilt>> {
        self.replicas[0].only_commands()
    }

    /// # Safety
    /// The memory that the graph touches stays live until it has run, and `stream` waits for the previous launch.
    pub unsafe fn launch(&mut self, state: &Snapshot, stream: &Arc<dyn Queue>, opaque: Opaque) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.replicas[0].launch(state, stream, opaque) }
    }
}
