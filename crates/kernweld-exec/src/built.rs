//! A plan's segments, prebuilt by the device.

use crate::Opaque;
use crate::flow::Part;
use crate::schedule::Schedule;
use crate::snapshot::Snapshot;
use kernweld_compiler::{Code, Command, Segment, SegmentBody};
use kernweld_device::{KernelRef, Launch, Prebuilt, Queue, Result, Work};
use std::sync::Arc;

pub enum Built {
    Segments(Schedule, Vec<Part<Arc<dyn Prebuilt>>>),
    Conditional(Arc<dyn Prebuilt>),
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
        let part = |segment: Segment| match segment.body {
            SegmentBody::Single(node) => Ok(Part::Opaque(node)),
            SegmentBody::Commands(commands) if commands.iter().all(is_idle) => Ok(Part::Nothing),
            SegmentBody::Commands(commands) => {
                commands.into_iter().map(command).collect::<Result<_>>().map(Part::Commands)
            }
        };
        if let Some(flow) = &state.flow {
            let conditional = flow.nest(segments.into_iter().map(part))?;
            return device.prebuild_conditional(conditional, state.namer.clone()).map(Built::Conditional);
        }
        let schedule = Schedule::new(device, &segments, queues)?;
        let parts = segments.into_iter().map(|segment| match part(segment)? {
            Part::Commands(commands) => match &state.original {
                Some(original) => original.prebuild(commands).map(Part::Commands),
                None => device.prebuild(commands, state.namer.clone()).map(Part::Commands),
            },
            Part::Opaque(node) => Ok(Part::Opaque(node)),
            Part::Nothing => Ok(Part::Nothing),
        });
        Ok(Built::Segments(schedule, parts.collect::<Result<_>>()?))
    }

    /// Changes one command for later runs, if the device can.
    pub fn update(&self, segment: u32, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        let Built::Segments(_, parts) = self else { return Ok(false) };
        match &parts[segment as usize] {
            Part::Commands(commands) => commands.update(command, work),
            Part::Opaque(_) | Part::Nothing => Ok(matches!(work, Work::Empty)),
        }
    }

    /// # Safety
    /// The memory that the commands touch stays live until they have run.
    pub unsafe fn run(&self, stream: &Arc<dyn Queue>, opaque: Opaque) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Built::Conditional(conditional) => stream.run(conditional),
                Built::Segments(schedule, parts) => schedule.run(stream, |segment, queue| match &parts[segment] {
                    Part::Commands(commands) => {
                        opaque.calls.map_or_else(|| queue.run(commands), |calls| queue.run_calling(commands, calls))
                    }
                    Part::Opaque(node) => (opaque.enqueue)(*node, queue),
                    Part::Nothing => Ok(()),
                }),
            }
        }
    }
}
