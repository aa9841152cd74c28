//! A plan's segments, prebuilt by the device.

use crate::Opaque;
use crate::control::sole_node;
use crate::schedule::Schedule;
use crate::snapshot::Snapshot;
use kernweld_compiler::{Code, Command, Segment, SegmentBody};
use kernweld_device::{KernelRef, Launch, Namer, Prebuilt, Queue, Result, Work};
use std::sync::Arc;

pub struct Built {
    schedule: Schedule,
    /// One for each segment.
    parts: Vec<Part>,
    /// The conditional nodes whose commands have changed since they were prebuilt.
    stale: Vec<u32>,
}

enum Part {
    Commands(Arc<dyn Prebuilt>),
    Conditional(Box<Conditional>),
    Opaque(u32),
    /// Commands that are all empty.
    Nothing,
}

/// An if or a while of our own graph's.
struct Conditional {
    /// A device takes no updates for it, so it is prebuilt from these again.
    commands: Vec<Command<KernelRef>>,
    prebuilt: Arc<dyn Prebuilt>,
    namer: Namer,
}

/// `work`, with `bind` applied if it launches a kernel.
pub fn bound<K, L>(work: &Work<K>, bind: impl FnOnce(&Launch<K>) -> Result<Launch<L>>) -> Result<Work<L>> {
    Ok(match work {
        Work::Kernel(launch) => Work::Kernel(bind(launch)?),
        Work::Copy(copy) => Work::Copy(*copy),
        Work::Fill(fill) => Work::Fill(*fill),
        Work::Empty => Work::Empty,
    })
}

pub fn with_kernel<K>(launch: &Launch<K>, kernel: KernelRef) -> Launch<KernelRef> {
    let Launch { grid, block, shared_bytes, attributes, .. } = *launch;
    Launch { kernel, grid, block, shared_bytes, args: launch.args.clone(), attributes }
}

impl Built {
    /// Takes the segments so that a large plan's commands are converted in place.
    pub fn new(
        state: &Snapshot,
        segments: Vec<Segment>,
        queues: u32,
        bind: impl Fn(&Launch<Code>) -> Result<Launch<KernelRef>>,
    ) -> Result<Built> {
        let device = &*state.engine.device;
        let command =
            |Command { work, after, nodes }: Command| Ok(Command { work: bound(&work, &bind)?, after, nodes });
        let is_idle =
            |command: &Command| command.work == Work::Empty && !command.nodes.iter().any(|&node| state.is_caller(node));
        let part = |segment: Segment| {
            let commands = match segment.body {
                SegmentBody::Single(node) => return Ok(Part::Opaque(node)),
                SegmentBody::Commands(commands) => commands,
            };
            let body_namer = commands.first().and_then(sole_node).and_then(|node| state.outermost.get(&node));
            if body_namer.is_none() && commands.iter().all(is_idle) {
                return Ok(Part::Nothing);
            }
            let commands = commands.into_iter().map(command).collect::<Result<Vec<_>>>()?;
            Ok(match (&state.original, body_namer.cloned()) {
                (Some(original), _) => Part::Commands(original.prebuild(commands)?),
                (None, None) => Part::Commands(device.prebuild(commands, state.namer.clone())?),
                (None, Some(namer)) => {
                    let prebuilt = state.prebuild_conditional(&commands)?;
                    Part::Conditional(Box::new(Conditional { commands, prebuilt, namer }))
                }
            })
        };
        let schedule = Schedule::new(device, &segments, queues)?;
        Ok(Built { schedule, parts: segments.into_iter().map(part).collect::<Result<_>>()?, stale: Vec::new() })
    }

    /// Changes one command for later runs, if the device can. Those must come after [`Built::finish_updates`].
    pub fn update(&mut self, segment: u32, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        match &mut self.parts[segment as usize] {
            Part::Commands(commands) => commands.update(command, work),
            Part::Conditional(conditional) => {
                conditional.commands[command as usize].work = work.clone();
                self.stale.extend((self.stale.last() != Some(&segment)).then_some(segment));
                Ok(true)
            }
            Part::Opaque(_) | Part::Nothing => Ok(matches!(work, Work::Empty)),
        }
    }

    pub fn finish_updates(&mut self, state: &Snapshot) -> Result<()> {
        self.stale.sort_unstable();
        self.stale.dedup();
        for &segment in &self.stale {
            if let Part::Conditional(conditional) = &mut self.parts[segment as usize] {
                conditional.prebuilt = state.prebuild_conditional(&conditional.commands)?;
            }
        }
        self.stale.clear();
        Ok(())
    }

    /// What a launch runs, if that is one set of prebuilt commands.
    pub fn only_commands(&self) -> Option<&Arc<dyn Prebuilt>> {
        if let [Part::Commands(commands)] = &self.parts[..] { Some(commands) } else { None }
    }

    /// # Safety
    /// The memory that the commands touch stays live until they have run.
    pub unsafe fn run(&self, stream: &Arc<dyn Queue>, opaque: Opaque) -> Result<()> {
        // SAFETY: the caller's promise.
        self.schedule.run(stream, |segment, queue| unsafe {
            match &self.parts[segment] {
                Part::Commands(commands) => {
                    opaque.calls.map_or_else(|| queue.run(commands), |calls| queue.run_calling(commands, calls))
                }
                Part::Conditional(conditional) => {
                    (opaque.enqueue)(conditional.commands[0].nodes[0], queue)?;
                    queue.run(&conditional.prebuilt).and_then(|()| queue.leave_graph(&conditional.namer))
                }
                Part::Opaque(node) => (opaque.enqueue)(*node, queue),
                Part::Nothing => Ok(()),
            }
        })
    }
}
