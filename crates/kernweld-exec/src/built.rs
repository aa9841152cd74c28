//! A plan's segments, prebuilt by the device.

use crate::RunOpaque;
use crate::schedule::Schedule;
use kernweld_compiler::{Code, Command, Segment, SegmentBody};
use kernweld_device::{Device, KernelRef, Launch, Namer, Prebuilt, Queue, Result, Work};
use std::sync::Arc;

pub struct Built {
    schedule: Schedule,
    bodies: Vec<Body>,
}

enum Body {
    Commands(Arc<dyn Prebuilt>),
    Opaque(u32),
    /// Commands that are all empty.
    Nothing,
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
        device: &dyn Device,
        segments: Vec<Segment>,
        queues: u32,
        namer: &Namer,
        bind: impl Fn(&Launch<Code>) -> Result<Launch<KernelRef>>,
    ) -> Result<Built> {
        let schedule = Schedule::new(device, &segments, queues)?;
        let command =
            |Command { work, after, nodes }: Command| Ok(Command { work: bound(&work, &bind)?, after, nodes });
        let bodies = segments.into_iter().map(|segment| match segment.body {
            SegmentBody::Single(node) => Ok(Body::Opaque(node)),
            SegmentBody::Commands(commands) if commands.iter().all(|command| command.work == Work::Empty) => {
                Ok(Body::Nothing)
            }
            SegmentBody::Commands(commands) => device
                .prebuild(commands.into_iter().map(command).collect::<Result<_>>()?, namer.clone())
                .map(Body::Commands),
        });
        Ok(Built { bodies: bodies.collect::<Result<_>>()?, schedule })
    }

    /// Changes one command for later runs, if the device can.
    pub fn update(&self, segment: u32, command: u32, work: &Work<KernelRef>) -> Result<bool> {
        match &self.bodies[segment as usize] {
            Body::Commands(commands) => commands.update(command, work),
            Body::Opaque(_) | Body::Nothing => Ok(matches!(work, Work::Empty)),
        }
    }

    /// # Safety
    /// The memory that the commands touch stays live until they have run.
    pub unsafe fn run(&self, stream: &Arc<dyn Queue>, opaque: &mut RunOpaque) -> Result<()> {
        self.schedule.run(stream, |segment, queue| match &self.bodies[segment] {
            // SAFETY: the caller's promise.
            Body::Commands(commands) => unsafe { queue.run(commands) },
            Body::Opaque(node) => opaque(*node, queue),
            Body::Nothing => Ok(()),
        })
    }
}
