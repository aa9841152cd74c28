//! Operations: what a node does, or a stream is asked to do.

mod conditional;
mod describe;
mod kernel;
mod memory;
mod uses;

pub(crate) use conditional::Conditional;
pub(crate) use kernel::argument_bytes;
pub use kernel::{LaunchShape, packed_kernel, with_attributes};
pub(crate) use memory::Side;
pub use memory::{Pattern, Pitched, copy_surfaces, fill_surface};
pub(crate) use uses::{Held, Name, Place, Use};

use crate::executable::Cleared;
use crate::graph::{Kept, Snapshot};
use crate::memory::Step;
use crate::{Device, Event, Graph, Kernel, Result};
use kernweld_device::{Fault, FaultKind, HostCall, Queue};
use kernweld_graph::{Dag, Fill, Launch, Payload, Transfer, Work};
use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// One piece of work, checked and ready: [add](Graph::add) it to a graph, [submit](crate::Stream::submit) it to a
/// stream, or [set](crate::Executable::set) it on an executable. It never changes, and cloning it is cheap.
///
/// # Raw operations
/// The `raw_` constructors take addresses. Their caller promises that, whenever the operation or a graph or executable
/// made from it runs, the memory that it touches is live, and that nothing unordered with it, on host or device, writes
/// what it reads or uses what it writes.
#[derive(Clone)]
pub struct Operation(pub(crate) Arc<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    pub action: Action,
    /// The id of the device that it is for, or 0 for any.
    pub device: u64,
    pub cleared: Cleared,
    pub note: Option<Note>,
    extras: Option<Box<Extras>>,
}

/// What most operations of a very large graph lack.
#[derive(Clone, Default)]
struct Extras {
    label: Option<Arc<str>>,
    uses: Vec<Use>,
}

#[derive(Clone)]
pub(crate) enum Action {
    Kernel(Kernel, Launch),
    Copy { transfer: Transfer, to: Side, from: Side },
    Fill(Fill),
    Empty,
    Host(HostCall),
    Child(Snapshot),
    Record(Event),
    Wait(Event),
    Memory(Step),
    Conditional(Arc<Conditional>),
}

/// The kinds of [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// Launches a kernel.
    Kernel,
    /// Copies memory.
    Copy,
    /// Fills memory with a pattern.
    Fill,
    /// Only orders its neighbours.
    Empty,
    /// Calls a function on the host.
    Host,
    /// Runs a graph.
    Child,
    /// Records an event.
    Record,
    /// Waits for an event.
    Wait,
    /// Allocates memory.
    Allocate,
    /// Frees memory.
    Free,
    /// Runs a graph if a condition holds.
    If,
    /// Runs a graph for as long as a condition holds.
    While,
}

impl Operation {
    pub(crate) fn new(device: Option<&Device>, action: Action) -> Operation {
        let (device, generation) = device.map_or((0, u64::MAX), |device| (device.0.id, device.0.memory.generation()));
        Operation(Arc::new(Details { action, device, cleared: Cleared::new(generation), note: None, extras: None }))
    }

    /// Does nothing. As a node it joins its dependencies for its dependents.
    pub fn empty() -> Operation {
        Operation::new(None, Action::Empty)
    }

    /// Calls `function` on a thread of the runtime's. It must not use the device. A panic in it is returned as a
    /// [fault](crate::ErrorKind::Fault) by the next call that waits for it.
    ///
    /// ```
    /// # use kernweld::*;
    /// # let device = Device::from_env()?;
    /// let stream = device.stream()?;
    /// stream.submit(&Operation::host(|| panic!("no luck")))?;
    /// assert_eq!(stream.synchronize().unwrap_err().kind(), ErrorKind::Fault);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn host(function: impl Fn() + Send + Sync + 'static) -> Operation {
        let call = move || {
            IN_HOST_FUNCTION.set(true);
            let outcome = contain_panic("a host function", &function);
            IN_HOST_FUNCTION.set(false);
            outcome.map_err(|cause| kernweld_device::Error::Fault(Fault { kind: FaultKind::Other, cause, place: None }))
        };
        Operation::new(None, Action::Host(Arc::new(call)))
    }

    /// Runs `graph` as it is now: later edits to it do not reach the operation.
    pub fn child(graph: &Graph) -> Result<Operation> {
        Ok(Operation::new(None, Action::Child(graph.snapshot("be a child")?)))
    }

    /// Records `event` each time it runs. Unlike [`Stream::record`](crate::Stream::record), a capture makes it a node.
    pub fn record(event: &Event) -> Operation {
        Operation::new(Some(&event.0.device), Action::Record(event.clone()))
    }

    /// Waits for the latest record of `event` at each launch. Unlike [`Stream::wait`](crate::Stream::wait), a capture
    /// makes it a node.
    pub fn wait(event: &Event) -> Operation {
        Operation::new(Some(&event.0.device), Action::Wait(event.clone()))
    }

    /// Gives it a name for errors and drawings.
    #[must_use]
    pub fn labelled(mut self, label: &str) -> Operation {
        self.extras_mut().label = Some(label.into());
        self
    }

    /// The name that it was [given](Operation::labelled).
    pub fn label(&self) -> Option<&str> {
        self.0.extras.as_ref()?.label.as_deref()
    }

    /// What sort of work it is.
    pub fn kind(&self) -> OperationKind {
        match self.action() {
            Action::Kernel(..) => OperationKind::Kernel,
            Action::Copy { .. } => OperationKind::Copy,
            Action::Fill(_) => OperationKind::Fill,
            Action::Empty => OperationKind::Empty,
            Action::Host(_) => OperationKind::Host,
            Action::Child(_) => OperationKind::Child,
            Action::Record(_) => OperationKind::Record,
            Action::Wait(_) => OperationKind::Wait,
            Action::Memory(Step { frees: false, .. }) => OperationKind::Allocate,
            Action::Memory(Step { frees: true, .. }) => OperationKind::Free,
            Action::Conditional(conditional) if conditional.condition.repeats => OperationKind::While,
            Action::Conditional(_) => OperationKind::If,
        }
    }

    fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(&mut self.0).extras.get_or_insert_default()
    }

    pub(crate) fn action(&self) -> &Action {
        &self.0.action
    }

    pub(crate) fn check_device(&self, device: &Device) -> Result<()> {
        if self.0.device == 0 { Ok(()) } else { device.owns(self.0.device, "the operation") }
    }

    /// What a device can prebuild for it, if anything.
    pub(crate) fn work(&self) -> Option<Work> {
        match self.action() {
            Action::Kernel(_, launch) => Some(Work::Kernel(launch.clone())),
            Action::Copy { transfer, .. } => Some(Work::Copy(*transfer)),
            Action::Fill(fill) => Some(Work::Fill(*fill)),
            Action::Memory(step) if step.is_checked() => None,
            Action::Empty | Action::Memory(_) => Some(Work::Empty),
            Action::Host(_) | Action::Child(_) | Action::Record(_) | Action::Wait(_) | Action::Conditional(_) => None,
        }
    }

    /// The values in it that may be addresses.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = u64> {
        let (arguments, sides): (&[u8], _) = match self.action() {
            Action::Kernel(_, launch) => (&launch.args, [None, None]),
            Action::Copy { transfer, .. } => (&[], [Some(transfer.to.address), Some(transfer.from.address)]),
            Action::Fill(fill) => (&[], [Some(fill.to.address), None]),
            Action::Conditional(conditional) => {
                (bytemuck::cast_slice(&conditional.addresses), [Some(conditional.condition.address), None])
            }
            _ => (&[], [None, None]),
        };
        let is_read = |index: usize| match self.action() {
            Action::Kernel(kernel, _) => kernel.entry().reads_word.get(index) == Some(&true),
            _ => true,
        };
        let words = arguments.as_chunks().0.iter().enumerate().filter(move |&(index, _)| is_read(index));
        words.map(|(_, &word)| u64::from_ne_bytes(word)).chain(sides.into_iter().flatten())
    }

    /// Puts it on a queue by itself. Graphs and their memory need an executable, and the caller has refused them.
    pub(crate) fn enqueue(&self, queue: &dyn Queue) -> kernweld_device::Result<()> {
        let work = match self.action() {
            Action::Kernel(kernel, launch) => {
                let Launch { grid, block, shared_bytes, args, attributes, .. } = launch.clone();
                let kernel = kernel.entry().loaded.code.clone();
                Work::Kernel(Launch { kernel, grid, block, shared_bytes, args, attributes })
            }
            Action::Copy { transfer, .. } => Work::Copy(*transfer),
            Action::Fill(fill) => Work::Fill(*fill),
            Action::Empty => return Ok(()),
            Action::Memory(step) if step.is_checked() => return Ok(()),
            Action::Host(call) => return queue.call(call.clone()),
            Action::Record(event) => return event.record_on(queue),
            Action::Wait(event) => return queue.wait(&event.0.raw),
            Action::Child(_) | Action::Memory(_) | Action::Conditional(_) => {
                unreachable!("only an executable runs {self:?}")
            }
        };
        // SAFETY: whoever made the operation promised that its memory is live whenever it runs.
        unsafe { queue.submit(&work) }
    }
}

thread_local! {
    /// Whether this thread is running a host node, which would wait for itself if it waited for the device.
    pub(crate) static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

/// Runs the program's code, and turns a panic into a sentence about `who`.
pub(crate) fn contain_panic(who: &str, code: impl FnOnce()) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("{who} panicked: {}", text.unwrap_or("no message"))
    })
}

/// What a graph stores for a node. It is a type of its own so that `Operation` implements no inner crate's trait.
#[derive(Clone)]
pub(crate) struct Stored(pub Operation);

impl Payload for Stored {
    type Attachments = Vec<Kept>;

    fn child(&self) -> Option<&Arc<Dag<Stored>>> {
        if let Action::Child(child) = self.0.action() { Some(&child.dag) } else { None }
    }

    fn contents(&self) -> Option<&Arc<Dag<Stored>>> {
        if let Action::Conditional(conditional) = self.0.action() { Some(&conditional.dag) } else { self.child() }
    }

    fn child_mut(&mut self) -> Option<&mut Arc<Dag<Stored>>> {
        if let Action::Child(child) = &mut Arc::make_mut(&mut self.0.0).action { Some(&mut child.dag) } else { None }
    }
}

/// Anything that a layer above wants to find again on an operation.
pub type Note = Arc<dyn Any + Send + Sync>;

/// Attaches a note, which follows the operation into graphs, clones, captures and executables.
pub fn annotate(mut operation: Operation, note: Note) -> Operation {
    Arc::make_mut(&mut operation.0).note = Some(note);
    operation
}

/// The note that was attached.
pub fn note(operation: &Operation) -> Option<&Note> {
    operation.0.note.as_ref()
}

/// An operation's parameters.
#[derive(Debug)]
pub enum View<'a> {
    /// A kernel with its shape, packed arguments and attributes.
    Kernel(&'a Kernel, &'a Launch),
    /// A copy.
    Copy(&'a Transfer),
    /// A fill.
    Fill(&'a Fill),
    /// The event that is recorded or waited for.
    Event(&'a Event),
    /// The memory that is allocated or freed.
    Memory(std::ops::Range<u64>),
    /// Any other operation.
    Other,
}

/// Shows an operation's parameters.
pub fn view(operation: &Operation) -> View<'_> {
    match operation.action() {
        Action::Kernel(kernel, launch) => View::Kernel(kernel, launch),
        Action::Copy { transfer, .. } => View::Copy(transfer),
        Action::Fill(fill) => View::Fill(fill),
        Action::Record(event) | Action::Wait(event) => View::Event(event),
        Action::Memory(step) => View::Memory(step.address()..step.address() + step.bytes),
        Action::Empty | Action::Host(_) | Action::Child(_) | Action::Conditional(_) => View::Other,
    }
}
