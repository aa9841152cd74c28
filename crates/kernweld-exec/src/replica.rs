//! One copy of a fused plan on the device: its prebuilt commands and its arena, which follow the graph's updates.

use crate::arena::Arena;
use crate::built::{Built, bound, with_kernel};
use crate::follower::{Compiled, Follower};
use crate::inspect::Tracer;
use crate::node_set::NodeSet;
use crate::snapshot::Snapshot;
use crate::tuner::Choice;
use crate::{Opaque, line};
use kernweld_compiler::{Code, Patched, Plan, SegmentBody};
use kernweld_device::{Command, Error, KernelRef, Launch, Prebuilt, Queue, Result};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Replica {
    choice: Choice,
    pub follower: Follower,
    /// Of the state that it last followed.
    pub digest: u64,
    pub fused: Arc<[KernelRef]>,
    pub arena: Arena,
    /// `None` until the plan first holds, since a driver may refuse a command that names freed memory.
    built: Option<Built>,
    tracer: Option<Tracer>,
    /// Found at the first update.
    places: Option<Places>,
}

/// The prebuilt commands that updates can change.
#[derive(Default)]
struct Places {
    /// Each as it is prebuilt, with its segment, and its index there.
    commands: Vec<(kernweld_compiler::Command, u32, u32)>,
    /// These are indices into `commands`.
    of: FxHashMap<Patched, u32>,
    stale: NodeSet,
}

impl Places {
    fn new(state: &Snapshot, plan: &Plan, choice: Choice) -> Places {
        let mut places = Places::default();
        for (segment, body) in (0..).zip(line::segments(state, plan, choice).0) {
            let SegmentBody::Commands(commands) = body.body else { continue };
            for (index, command) in (0..).zip(commands) {
                let Some(name) = Patched::of(&command) else { continue };
                places.of.insert(name, places.commands.len() as u32);
                places.commands.push((command, segment, index));
            }
        }
        places
    }

    fn mark(&mut self, name: Patched) {
        self.of.get(&name).into_iter().for_each(|&place| self.stale.insert(place));
    }
}

impl Replica {
    /// `fused` holds the plan's kernels, loaded. `state` may be a later one than was compiled.
    pub fn new(state: &Snapshot, choice: Choice, compiled: Compiled, fused: Arc<[KernelRef]>) -> Result<Replica> {
        let mut arena = Arena::new(&state.engine.device, compiled.plan.arena.clone())?;
        if state.original.is_some() {
            arena.forget_users();
        }
        let mut follower = Follower::new(compiled);
        follower.note_differences(&state.graph);
        let (built, tracer, places) = Default::default();
        Ok(Replica { choice, follower, digest: state.digest, fused, arena, built, tracer, places })
    }

    /// The same, with its commands prebuilt if the plan holds.
    pub fn built(state: &Snapshot, choice: Choice, compiled: Compiled, fused: Arc<[KernelRef]>) -> Result<Replica> {
        let mut replica = Replica::new(state, choice, compiled, fused)?;
        if replica.follow(state) {
            replica.refresh(state)?;
        }
        Ok(replica)
    }

    /// Takes in the changes that have been noted, and says whether the plan holds. It calls no device.
    pub fn follow(&mut self, state: &Snapshot) -> bool {
        if self.follower.is_behind(state) {
            let plan = &self.follower.compiled.plan;
            let places = self.places.get_or_insert_with(|| Places::new(state, plan, self.choice));
            self.follower.untold().iter().for_each(|&node| places.mark(Patched::Node(node)));
            self.follower.follow(state, |offset, bytes| self.arena.write(offset, bytes));
            self.follower.take_stale(|launch| places.mark(launch));
            (self.digest, self.tracer) = (state.digest, None);
        }
        self.follower.holds()
    }

    /// Brings the prebuilt commands up to date, in place if the device can. The plan holds.
    pub fn refresh(&mut self, state: &Snapshot) -> Result<()> {
        let bind = |launch: &Launch<Code>| bind(state, &self.fused, &self.arena, launch);
        if let Some(Places { commands, stale, .. }) = &mut self.places {
            for &place in stale.as_slice() {
                let (command, segment, index) = &mut commands[place as usize];
                let work = self.follower.work(command, state);
                if let Some(built) = self.built.as_mut().filter(|_| work != command.work)
                    && !built.update(*segment, *index, &bound(&work, bind)?)?
                {
                    self.built = None;
                }
                command.work = work;
            }
            stale.clear();
        }
        if let Some(built) = &mut self.built {
            built.finish_updates(state)?;
        } else {
            let plan = self.follower.present_plan(state);
            let (segments, queues) = line::segments(state, &plan, self.choice);
            self.built = Some(Built::new(state, segments, queues, bind)?);
        }
        if self.tracer.is_none() && state.trace().is_some() {
            self.tracer = Some(Tracer::new(state, &self.follower.present_plan(state), bind)?);
        }
        Ok(())
    }

    /// The commands of a plan for another runtime's graph. They need the arena to be sent.
    pub fn commands(&self, state: &Snapshot) -> Result<Vec<Command<KernelRef>>> {
        let (mut segments, _) = line::segments(state, &self.follower.present_plan(state), self.choice);
        let Some(SegmentBody::Commands(commands)) = segments.pop().map(|segment| segment.body) else {
            unreachable!("opaque nodes are prebuilt, so there is one segment")
        };
        let command = |Command { work, after, nodes }: kernweld_compiler::Command| {
            Ok(Command { work: bound(&work, |launch| bind(state, &self.fused, &self.arena, launch))?, after, nodes })
        };
        commands.into_iter().map(command).collect()
    }

    /// What a launch runs, if that is one set of prebuilt commands.
    pub fn only_commands(&self) -> Option<&Arc<dyn Prebuilt>> {
        self.built.as_ref()?.only_commands()
    }

    /// # Safety
    /// The memory that the graph touches stays live until it has run, and `stream` waits for the previous launch.
    pub unsafe fn launch(&mut self, state: &Snapshot, stream: &Arc<dyn Queue>, opaque: Opaque) -> Result<()> {
        self.refresh(state)?;
        self.arena.send(stream)?;
        // SAFETY: the caller's promise covers the user's memory, and the arena outlives its launches.
        unsafe {
            match self.tracer.as_ref().zip(state.trace()) {
                Some((tracer, trace)) => tracer.launch(state, trace, stream, opaque.enqueue),
                None => self.built.as_ref().expect("it has just been built").run(stream, opaque),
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
