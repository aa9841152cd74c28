//! Pipelines: commands that are recorded once, and of which any range can be run.

mod execution;
mod fence;
mod plans;
mod queue;

pub use execution::Execution;
pub use fence::Fence;
pub use queue::CommandQueue;

use crate::error::{error, refuse};
use crate::{Device, Error, Operation, OperationKind, Result};
use parking_lot::Mutex;
use plans::{Plans, Selection};
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::Arc;

/// What a pipeline's commands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PipelineKind {
    /// Kernel launches.
    Compute,
    /// Drawing. No device executes these.
    Render,
}

/// Kernel launches, recorded once, of which a [`CommandQueue`] runs any range. A range is compiled like a graph, and
/// the pipeline keeps the plans of the 32 that ran last.
///
/// Commands may run together unless a [barrier](Pipeline::barrier) is between them. Each device has its own list of
/// them. Changing a pipeline never affects an execution that has been asked for.
///
/// ```
/// # use kernweld::*;
/// # fn main() -> Result<()> {
/// # let device = Device::from_env()?;
/// # let ptx = ".version 7.0 .target sm_70 .address_size 64
/// # .entry add(.param .u64 x, .param .s32 k) { .reg .s32 %r<2>; .reg .u64 %a; ld.param.u64 %a, [x];
/// # ld.param.s32 %r0, [k]; ld.global.s32 %r1, [%a]; add.s32 %r1, %r1, %r0; st.global.s32 [%a], %r1; ret; }";
/// # let add: Function<(View<u32>, i32)> = unsafe { device.load_ptx(ptx) }?.function("add")?;
/// let total = device.zeroed(1)?;
/// let pipeline = Pipeline::new(PipelineKind::Compute, "sums", 3);
/// for amount in [1, 20, 300] {
///     pipeline.push(&Operation::kernel(&add, LaunchShape::covering([1; 3], [1; 3]), (&total, amount))?)?;
///     pipeline.barrier()?;
/// }
/// pipeline.complete();
///
/// let queue = device.command_queue()?;
/// queue.execute(&pipeline, Execution::new().offset(1).count(2).blocking())?;
/// assert_eq!(total.to_vec()?, [320]);
/// # Ok(()) }
/// ```
pub struct Pipeline {
    kind: PipelineKind,
    label: String,
    capacity: usize,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    /// By device id. An execution shares a list, so a change copies it.
    commands: FxHashMap<u64, Arc<Vec<Command>>>,
    /// The device of the latest command.
    latest: Option<u64>,
    completed: bool,
    plans: Arc<Plans>,
}

#[derive(Clone)]
struct Command {
    operation: Operation,
    /// Later commands wait for this one and all before it.
    barrier: bool,
}

/// Puts a pipeline's or an execution's label on an error.
fn labelled(label: &str, cause: Error) -> Error {
    error(cause.kind(), format!("pipeline {label:?}: {cause}"))
}

impl Pipeline {
    /// An empty pipeline with room for `capacity` commands on each device. Errors name it by `label`.
    pub fn new(kind: PipelineKind, label: &str, capacity: usize) -> Pipeline {
        Pipeline { kind, label: label.into(), capacity, recording: Mutex::default() }
    }

    /// What its commands are.
    pub fn kind(&self) -> PipelineKind {
        self.kind
    }

    /// Its name in errors.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The most commands that it holds for one device.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many commands it has for `device`.
    pub fn command_count(&self, device: &Device) -> usize {
        self.recording.lock().commands.get(&device.0.id).map_or(0, |commands| commands.len())
    }

    /// Records a kernel launch for the kernel's device, and returns its index among that device's commands.
    /// [`LaunchShape::covering`](crate::LaunchShape::covering) takes the global and group sizes in threads.
    pub fn push(&self, launch: &Operation) -> Result<usize> {
        self.change(|recording| {
            let device = device_of(launch)?;
            recording.check_open()?;
            if recording.commands.get(&device).map_or(0, |commands| commands.len()) == self.capacity {
                refuse!(TooLarge, "it is at its capacity of {} commands", self.capacity);
            }
            let commands = Arc::make_mut(recording.commands.entry(device).or_default());
            commands.push(Command { operation: launch.clone(), barrier: false });
            recording.latest = Some(device);
            Ok(commands.len() - 1)
        })
    }

    /// Puts a barrier after the latest command: that device's later commands wait for it and for all before it.
    pub fn barrier(&self) -> Result<()> {
        self.change(|recording| {
            recording.check_open()?;
            let latest =
                recording.latest.and_then(|device| Arc::make_mut(recording.commands.get_mut(&device)?).last_mut());
            let Some(command) = latest else { refuse!(IllegalState, "a barrier follows a command, and there is none") };
            command.barrier = true;
            Ok(())
        })
    }

    /// Ends the recording, so that it can be executed.
    pub fn complete(&self) {
        self.recording.lock().completed = true;
    }

    /// Forgets all commands, so that it can be recorded again.
    pub fn reset(&self) {
        let _old = std::mem::take(&mut *self.recording.lock());
    }

    /// The command at `index` for `device`.
    pub fn command(&self, device: &Device, index: usize) -> Result<Operation> {
        self.change(|recording| Ok(recording.list_with(device.0.id, index)?[index].operation.clone()))
    }

    /// Replaces a command of the kernel's device, before or after completing. With the same kernel and shape and other
    /// arguments, that is as cheap as [setting](crate::Executable::set) a node.
    pub fn set(&self, index: usize, launch: &Operation) -> Result<()> {
        let replace = |recording: &mut Recording| {
            let commands = Arc::make_mut(recording.list_with(device_of(launch)?, index)?);
            Ok(std::mem::replace(&mut commands[index].operation, launch.clone()))
        };
        self.change(replace).map(drop)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
        change(&mut self.recording.lock()).map_err(|cause| labelled(&self.label, cause))
    }

    /// Checks an execution. A `count` of `None` is the rest.
    fn select(&self, device: &Device, offset: usize, count: Option<usize>) -> Result<Selection> {
        if !device.info().supports_pipelines {
            refuse!(Unsupported, "the device {} does not support pipelines", device.info().name);
        }
        if self.kind != PipelineKind::Compute {
            refuse!(Unsupported, "it is not a compute pipeline, and only those are executed");
        }
        let recording = self.recording.lock();
        if !recording.completed {
            refuse!(IllegalState, "it is not completed: complete it before executing it");
        }
        let Some(commands) = recording.commands.get(&device.0.id).cloned() else {
            refuse!(InvalidValue, "it has no commands for this queue's device, {}", device.info().name);
        };
        let len = commands.len();
        let count = count.unwrap_or(len.saturating_sub(offset).max(1));
        let Some(end) = offset.checked_add(count).filter(|&end| end <= len) else {
            refuse!(InvalidValue, "a range of {count} from command {offset} runs past the end of its {len} commands");
        };
        Ok(Selection { plans: recording.plans.clone(), commands, range: offset..end })
    }
}

impl Recording {
    fn check_open(&self) -> Result<()> {
        if self.completed {
            refuse!(IllegalState, "it is completed: reset it to record again");
        }
        Ok(())
    }

    fn list_with(&mut self, device: u64, index: usize) -> Result<&mut Arc<Vec<Command>>> {
        let Some(commands) = self.commands.get_mut(&device).filter(|commands| index < commands.len()) else {
            refuse!(InvalidValue, "it has no command {index} for this device");
        };
        Ok(commands)
    }
}

fn device_of(launch: &Operation) -> Result<u64> {
    if launch.kind() != OperationKind::Kernel {
        refuse!(InvalidValue, "a command is a kernel launch, and this is: {launch}");
    }
    Ok(launch.0.device)
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Pipeline").field("kind", &self.kind).field("label", &self.label).finish_non_exhaustive()
    }
}

/// The executables that a pipeline keeps for ranges, as (first command, end, launches), the latest first.
pub fn cached_ranges(pipeline: &Pipeline) -> Vec<(usize, usize, usize)> {
    let plans = pipeline.recording.lock().plans.clone();
    plans.list()
}
