//! The in-order builder.

use super::buffer::Memory;
use super::operations::span;
use crate::error::error;
use crate::memory::AllocationKind;
use crate::operation::{Held, Place, Use};
use crate::{Argument, Arguments, Error, Function, Graph, LaunchShape, Node, Operation, Pod, Result, Signature, View};
use parking_lot::Mutex;
use std::sync::Arc;

/// Builds a graph in which each step follows the one before, as on a stream. The compiler works out which of those
/// edges matter, and fuses or overlaps the rest.
///
/// Steps chain and return no errors. [`build`](Sequence::build) returns the first, with the number of its step.
///
/// ```
/// # use kernweld::*;
/// # fn main() -> Result<()> {
/// # let device = Device::from_env()?;
/// # let ptx = ".version 7.0 .target sm_70 .address_size 64
/// # .entry add(.param .u64 x, .param .s32 k) { .reg .s32 %r<2>; .reg .u64 %a; ld.param.u64 %a, [x];
/// # ld.param.s32 %r0, [k]; ld.global.s32 %r1, [%a]; add.s32 %r1, %r1, %r0; st.global.s32 [%a], %r1; ret; }";
/// # let module = unsafe { device.load_ptx(ptx) }?;
/// // __global__ void add(unsigned *x, int k) { *x += k; }
/// let add: Function<(View<u32>, i32)> = module.function("add")?;
/// let (left, total, one) = (device.zeroed(1)?, device.zeroed(1)?, LaunchShape::linear(1, 1));
///
/// let graph = Sequence::new()
///     .fill(&left, 10)
///     .run_while(&left, |body| {
///         body.launch(&add, one, (&total, 7)).launch(&add, one, (&left, -1));
///     })
///     .inspect(&total, |total| println!("the total is {}", total[0]))
///     .build()?;
///
/// graph.instantiate(&device)?.launch(&device.stream()?)?;
/// assert_eq!(total.to_vec()?, [70]);
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
pub struct Sequence {
    graph: Graph,
    last: Option<Node>,
    error: Option<Error>,
}

impl Sequence {
    /// A sequence of no steps.
    pub fn new() -> Sequence {
        Sequence::default()
    }

    /// Adds any operation.
    pub fn then(&mut self, operation: &Operation) -> &mut Sequence {
        self.step(Ok(operation.clone()))
    }

    /// Adds a [kernel launch](Operation::kernel).
    pub fn launch<S: Signature>(
        &mut self,
        function: &Function<S>,
        shape: LaunchShape,
        arguments: impl Arguments<S>,
    ) -> &mut Sequence {
        self.step(Operation::kernel(function, shape, arguments))
    }

    /// Adds a [copy](Operation::copy).
    pub fn copy<T: Pod>(&mut self, to: impl Argument<View<T>>, from: impl Argument<View<T>>) -> &mut Sequence {
        self.step(Operation::copy(to, from))
    }

    /// Adds a [fill](Operation::fill).
    pub fn fill<T: Pod>(&mut self, to: impl Argument<View<T>>, value: impl Argument<T>) -> &mut Sequence {
        self.step(Operation::fill(to, value))
    }

    /// Adds a [host function](Operation::host).
    pub fn host(&mut self, function: impl FnMut() + Send + 'static) -> &mut Sequence {
        let function = Mutex::new(function);
        self.then(&Operation::host(move || function.lock()()))
    }

    /// Adds a [host function](Operation::host) that is shown a copy of the view's elements at this point.
    ///
    /// The copy passes through memory that belongs to the step. If two executables of it run at once, either call may
    /// see elements of the other's.
    pub fn inspect<T: Pod>(
        &mut self,
        view: impl Argument<View<T>>,
        function: impl FnMut(&[T]) + Send + 'static,
    ) -> &mut Sequence {
        self.step(inspection(view, function))
    }

    /// Adds a [child graph](Operation::child).
    pub fn child(&mut self, graph: &Graph) -> &mut Sequence {
        self.step(Operation::child(graph))
    }

    /// Adds steps that [run if](Operation::run_if) the one element of `condition` is not zero.
    pub fn run_if(&mut self, condition: impl Argument<View<u32>>, body: impl FnOnce(&mut Sequence)) -> &mut Sequence {
        self.step(Sequence::of(body).and_then(|body| Operation::run_if(condition, &body)))
    }

    /// Adds steps that [run while](Operation::run_while) the one element of `condition` is not zero.
    pub fn run_while(
        &mut self,
        condition: impl Argument<View<u32>>,
        body: impl FnOnce(&mut Sequence),
    ) -> &mut Sequence {
        self.step(Sequence::of(body).and_then(|body| Operation::run_while(condition, &body)))
    }

    /// Gives the latest step a [name](Operation::labelled) for errors and drawings.
    pub fn labelled(&mut self, label: &str) -> &mut Sequence {
        if let Some(last) = self.last.filter(|_| self.error.is_none()) {
            self.error = self.graph.operation(last).and_then(|step| self.graph.set(last, &step.labelled(label))).err();
        }
        self
    }

    /// The graph of the steps so far, whose nodes are in their order. The sequence is left empty.
    pub fn build(&mut self) -> Result<Graph> {
        let Sequence { graph, error, .. } = std::mem::take(self);
        error.map_or(Ok(graph), Err)
    }

    fn of(steps: impl FnOnce(&mut Sequence)) -> Result<Graph> {
        let mut sequence = Sequence::new();
        steps(&mut sequence);
        sequence.build()
    }

    fn step(&mut self, operation: Result<Operation>) -> &mut Sequence {
        if self.error.is_none() {
            match operation.and_then(|operation| self.graph.add(&operation, self.last.as_slice())) {
                Ok(node) => self.last = Some(node),
                Err(cause) => self.error = Some(error(cause.kind(), format!("step {}: {cause}", self.graph.len()))),
            }
        }
        self
    }
}

/// A child graph that copies the view to pinned memory, and then calls `function`.
fn inspection<T: Pod>(
    view: impl Argument<View<T>>,
    mut function: impl FnMut(&[T]) + Send + 'static,
) -> Result<Operation> {
    let view = view.encode().0;
    let (device, source, bytes) = span(&view);
    let address = device.allocate(bytes.max(1), AllocationKind::Pinned)?;
    let staging = Arc::new(Memory { device: device.clone(), address, foreign: None });
    let mut steps = Sequence::new();
    if bytes > 0 {
        // SAFETY: the operation keeps both sides alive, and the host holds no reference into either.
        let copy = unsafe { Operation::raw_copy(device, address, source, bytes) }?;
        let held = Some(Held { _memory: staging.clone(), bytes });
        steps.then(&copy.using([Use { place: Place::Destination, held, name: None }, view.at(Place::Source)]));
    }
    steps.host(move || {
        // Naming all of `staging` makes the closure own it.
        let first = Arc::as_ref(&staging).address as *const T;
        // SAFETY: `staging` holds this many elements, and any bytes are a `T`. The device writes that memory, and a
        // volatile read assumes nothing of it.
        let read = |index| unsafe { first.add(index).read_volatile() };
        function(&(0..bytes as usize / size_of::<T>().max(1)).map(read).collect::<Vec<_>>())
    });
    Operation::child(&steps.build()?)
}
