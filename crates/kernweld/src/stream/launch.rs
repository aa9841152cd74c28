//! Launches a kernel with no [`Operation`](crate::Operation), which takes longer to make than the rest of the call.

use crate::operation::argument_bytes;
use crate::{Kernel, LaunchShape, Result, Stream};
use kernweld_device::Queue;
use kernweld_exec::Item;
use kernweld_graph::{Launch, LaunchAttributes};
use std::sync::Arc;

/// A kernel with more goes the long way.
const MOST_ARGUMENT_BYTES: usize = 256;

/// `pack` lays out its arguments, and says whether it could. `None` means that nothing has been done, and that the launch is
/// to be submitted as an operation, which may then say what is wrong with it.
///
/// # Safety
/// As for submitting that operation. The kernel is of the stream's device.
#[inline]
pub unsafe fn submit_kernel(
    stream: &Stream,
    kernel: &Kernel,
    LaunchShape { grid, block, shared_bytes }: LaunchShape,
    pack: impl FnOnce(&mut [u8]) -> bool,
) -> Option<Result<()>> {
    let (entry, mut room) = (kernel.entry(), [0; MOST_ARGUMENT_BYTES]);
    let args = room.get_mut(..argument_bytes(kernel))?;
    if stream.device.0.captures.are_any() || entry.limits.check(grid, block, shared_bytes).is_err() || !pack(args) {
        return None;
    }
    if stream.offer_kernel(kernel, [grid, block], shared_bytes, args) {
        return Some(Ok(()));
    }
    let attributes = LaunchAttributes::default();
    let launch = || Launch { kernel: entry.id, grid, block, shared_bytes, args: (&*args).into(), attributes };
    let touches = stream.lane.track.touches(|| Some((entry.conduct.clone(), launch())));
    let item = Item { touches, conduct: Some(&entry.conduct), after: None };
    // SAFETY: the caller's promise.
    let launch =
        |queue: &Arc<dyn Queue>| unsafe { queue.launch(&entry.loaded.code, [grid, block], shared_bytes, args) };
    Some(stream.pass("submitting work", Some(item), launch))
}
