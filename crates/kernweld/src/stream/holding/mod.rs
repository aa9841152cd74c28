//! Offers what streams are given to the device's holder, which holds repeated calls back and runs a plan in their place.

mod front;

pub(crate) use front::Runtime;

use super::rules::current_call;
use crate::event::Record;
use crate::executable::Slots;
use crate::operation::{Action, Side};
use crate::{Device, Event, Kernel, LaunchShape, Operation, Stream};
use kernweld_exec::rounds::{Call, Ending, Holder, Waits};
use kernweld_graph::validate::{self, Surface};
use kernweld_graph::{Dim3, LaunchAttributes, Transfer};
use std::sync::Arc;

/// It goes by the name of the C function that this thread is in, if there is one.
pub(crate) fn ending(call: &'static str, waits: Waits) -> Ending {
    Ending { name: current_call().unwrap_or(call), waits }
}

impl Operation {
    /// Whether it is work on the device's own memory, that waits for nothing but its stream.
    pub(crate) fn may_be_held(&self) -> bool {
        match self.action() {
            Action::Kernel(_, launch) => launch.attributes == LaunchAttributes::default(),
            Action::Copy { to, from, .. } => [to, from].iter().all(|side| matches!(side, Side::Device | Side::Array)),
            Action::Fill(_) => true,
            _ => false,
        }
    }

    /// Whether it is a small copy to pinned memory, which a round may end with.
    pub(super) fn is_answer(&self) -> bool {
        let is_small = |copy: &Transfer| kernweld_compiler::is_answer(copy.extent);
        matches!(self.action(), Action::Copy { transfer, to: Side::Pinned, from: Side::Device } if is_small(transfer))
    }
}

impl Stream {
    #[inline]
    fn holder(&self) -> &Holder<Runtime> {
        &self.device.0.lanes.holder
    }

    /// Says whether the call has been held. If not, no other is.
    #[inline]
    fn offer(&self, write: impl FnOnce(&mut Runtime, u64, &mut Call)) -> bool {
        self.holder().take(|front, call| {
            if self.device.0.captures.are_any() {
                return Err(Ending::call("a capture"));
            }
            if !self.holder().is_holding() {
                front.tidy();
            }
            let stream = front.know_stream(&self.lane);
            write(front, stream, call);
            Ok(())
        })
    }

    /// The operation may be held.
    #[inline]
    pub(super) fn offer_work(&self, operation: &Operation) -> bool {
        self.offer(|front, stream, call| front.write(stream, operation, call))
    }

    #[inline]
    pub(super) fn offer_kernel(&self, kernel: &Kernel, shape: [Dim3; 2], shared_bytes: u32, args: &[u8]) -> bool {
        self.offer(|front, stream, call| front.write_kernel(stream, kernel, shape, shared_bytes, args, call))
    }

    pub(super) fn offer_event(&self, name: &'static str, event: &Event, write: fn(&mut Call, u64, u64)) -> bool {
        if event.0.timing || matches!(*event.0.last.lock(), Record::Captured(_)) {
            self.holder().end_run(|| ending(name, Waits::No));
            return false;
        }
        self.offer(|front, stream, call| write(call, stream, front.know_event(&event.0.point)))
    }

    /// Every node of the graph may be held, and its last launch was on this stream.
    pub(crate) fn offer_graph(&self, graph: u64, version: u64, slots: &Arc<Slots>) -> bool {
        self.offer(|front, stream, call| {
            front.know_graph(graph, slots);
            call.graph(stream, graph, version);
        })
    }
}

/// Whether the calls below could take anything.
#[inline]
pub fn is_holding(device: &Device) -> bool {
    device.0.lanes.holder.is_holding()
}

/// Takes a launch if it is the very one that a held round expects, which saves making and checking an operation.
///
/// # Safety
/// As for submitting that operation. `each` is null or has a pointer for each parameter, which is null or leads to its value.
#[inline(always)]
pub unsafe fn repeat_kernel(
    stream: &Stream,
    kernel: &Kernel,
    LaunchShape { grid, block, shared_bytes }: LaunchShape,
    each: *const *const u8,
) -> bool {
    let (ids, layout) = ([stream.lane.id, kernel.entry().id.0], &kernel.entry().parameters);
    // SAFETY: the caller's promise.
    stream
        .holder()
        .take_expected(|_, expected, _| unsafe { expected.is_launch(ids, ([grid, block], shared_bytes), each, layout) })
}

/// The same for a copy.
///
/// # Safety
/// As for submitting that operation.
#[inline]
pub unsafe fn repeat_copy(stream: &Stream, to: Surface, from: Surface, size: [u64; 3]) -> bool {
    let Ok((transfer, _)) = validate::copy(to, from, size) else { return false };
    stream.holder().take_expected(|_, expected, call| {
        call.copy(stream.lane.id, &transfer);
        call.said() == expected
    })
}

/// The same for a fill.
///
/// # Safety
/// As for that.
pub unsafe fn repeat_fill(stream: &Stream, to: Surface, size: [u64; 3], value: u32, element_bytes: u32) -> bool {
    let Ok((fill, _)) = validate::fill(to, size, value, element_bytes) else { return false };
    stream.holder().take_expected(|_, expected, call| {
        call.fill(stream.lane.id, &fill);
        call.said() == expected
    })
}

/// The calls that the program keeps making, and what has become of them.
pub fn repeats(device: &Device) -> Vec<kernweld_inspect::repeat::Repeat> {
    device.0.lanes.holder.repeats()
}
