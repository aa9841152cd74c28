//! A fused plan, loaded on the device, and whether it still stands for the graph.

use crate::arena::Arena;
use crate::built::{Built, bound, with_kernel};
use crate::flow::Part;
use crate::inspect::Tracer;
use crate::snapshot::Snapshot;
use crate::tuner::Choice;
use crate::{Opaque, line};
use kernweld_compiler::{Code, Plan, SegmentBody};
use kernweld_device::{Command, Error, KernelRef, Launch, Prebuilt, Queue, Result};
use kernweld_graph::FlatGraph;
use rustc_hash::FxHashSet;
use std::sync::Arc;

pub struct Candidate {
    pub choice: Choice,
    pub plan: Arc<Plan>,
    built: Built,
    tracer: Option<Tracer>,
    fused: Vec<KernelRef>,
    arena: Arena,
    /// The nodes whose present state the plan's guards refuse.
    refused: FxHashSet<u32>,
}

impl Candidate {
    /// `fused` holds the plan's kernels, loaded.
    pub fn new(state: &Snapshot, choice: Choice, plan: Arc<Plan>, fused: Vec<KernelRef>) -> Result<Candidate> {
        let mut arena = Arena::new(&state.engine.device, plan.arena.clone())?;
        if state.original.is_some() {
            arena.forget_users();
        }
        let around = Snapshot { flow: state.flow.clone().filter(|_| !plan.repeats), ..state.clone() };
        let (segments, queues) = line::segments(state, &plan, choice);
        let built = Built::new(&around, segments, queues, |launch| bind(state, &fused, &arena, launch))?;
        let traced = || Tracer::new(state, &plan, |launch| bind(state, &fused, &arena, launch));
        let tracer = state.trace().map(|_| traced()).transpose()?;
        Ok(Candidate { choice, plan, built, tracer, fused, arena, refused: FxHashSet::default() })
    }

    /// The commands of a plan for another runtime's graph. They need [`Candidate::send_tables`].
    pub fn commands(&self, state: &Snapshot) -> Result<Vec<Command<KernelRef>>> {
        let (mut segments, _) = line::segments(state, &self.plan, self.choice);
        let Some(SegmentBody::Commands(commands)) = segments.pop().map(|segment| segment.body) else {
            unreachable!("opaque nodes are prebuilt, so there is one segment")
        };
        let command = |Command { work, after, nodes }: kernweld_compiler::Command| {
            Ok(Command { work: bound(&work, |launch| bind(state, &self.fused, &self.arena, launch))?, after, nodes })
        };
        commands.into_iter().map(command).collect()
    }

    /// `queue` waits for the previous launch.
    pub fn send_tables(&mut self, queue: &Arc<dyn Queue>) -> Result<()> {
        self.arena.send(queue)
    }

    /// The commands, and the tables that they read, ready on the device.
    pub fn export(mut self, state: &Snapshot) -> Result<(Vec<Command<KernelRef>>, Arena)> {
        let queue = state.engine.device.queue(0)?;
        self.send_tables(&queue).and_then(|()| queue.synchronize())?;
        Ok((self.commands(state)?, self.arena))
    }

    /// Follows changes to `nodes` of a graph that was `compiled` when the plan was made.
    pub fn rebind(&mut self, compiled: &FlatGraph, now: &FlatGraph, nodes: &[u32]) {
        for &node in nodes {
            let (compiled, now) = (&compiled.nodes[node as usize], &now.nodes[node as usize]);
            if !self.plan.guards.rebind(node, compiled, now, self.arena.edit()) {
                self.refused.insert(node);
            } else if !self.refused.is_empty() {
                self.refused.remove(&node);
            }
        }
    }

    /// What a launch runs, if that is one set of prebuilt commands.
    pub fn only_commands(&self) -> Option<&Arc<dyn Prebuilt>> {
        let Built::Segments(_, parts) = &self.built else { return None };
        if let [Part::Commands(commands)] = &parts[..] { Some(commands) } else { None }
    }

    pub fn is_valid(&self) -> bool {
        self.refused.is_empty()
    }

    /// # Safety
    /// The memory that the graph touches stays live until it has run, and `stream` waits for the previous launch.
    pub unsafe fn launch(&mut self, state: &Snapshot, stream: &Arc<dyn Queue>, opaque: Opaque) -> Result<()> {
        self.arena.send(stream)?;
        // SAFETY: the caller's promise covers the user's memory, and the arena outlives its launches.
        unsafe {
            match self.tracer.as_ref().zip(state.trace()) {
                Some((tracer, trace)) => tracer.launch(state, trace, stream, opaque.enqueue),
                None => self.built.run(stream, opaque),
            }
        }
    }
}

/// A launch of a fused plan, as the device takes it.
fn bind(state: &Snapshot, fused: &[KernelRef], arena: &Arena, launch: &Launch<Code>) -> Result<Launch<KernelRef>> {
    match launch.kernel {
        Code::User(kernel) => Ok(with_kernel(launch, state.code(kernel)?)),
        Code::Fused(index) => relocated(with_kernel(launch, fused[index as usize].clone()), arena.address()),
    }
}

/// A fused launch with the arena's address added in, once it is known to fit the device.
fn relocated(mut launch: Launch<KernelRef>, arena: u64) -> Result<Launch<KernelRef>> {
    let (threads, most) = (launch.block.iter().product::<u32>(), launch.kernel.resources().max_block_threads);
    if threads > most {
        return Err(Error::BadCode(format!("a fused kernel needs blocks of {threads} threads, and only {most} fit")));
    }
    if let Some(offset) = Arc::make_mut(&mut launch.args).first_chunk_mut() {
        *offset = (u64::from_le_bytes(*offset) + arena).to_le_bytes();
    }
    Ok(launch)
}
