//! Allocating and freeing in a stream's order.

use super::{AllocationKind, Disowned, graph_allocation_after, graph_free};
use crate::stream::capture_info;
use crate::{Result, Stream};

/// How many of a stream's latest frees are looked at for reuse.
const SPARES: usize = 32;

/// Device memory for work that follows on `stream`. In a capture it adds an allocation node.
pub fn allocate_async(stream: &Stream, bytes: u64) -> Result<u64> {
    let device = stream.device();
    if bytes == 0 {
        return Ok(0);
    }
    if let Some(capture) = capture_info(stream)? {
        let (operation, address) = graph_allocation_after(device, &capture.graph, &capture.dependencies, bytes)?;
        return stream.submit(&operation).and(Ok(address));
    }
    // Whatever still uses a spare is ahead of us in the same stream.
    let spares: Vec<_> = stream.lane.spares.lock().iter().filter_map(|spare| spare.upgrade()).collect();
    let block = match spares.iter().find_map(|spare| spare.take_if(|block| block.bytes() == bytes)) {
        Some(block) => block,
        None => device.block(bytes, AllocationKind::Device)?,
    };
    Ok(device.own(block, AllocationKind::Device))
}

/// Frees an allocation once `stream` has run what it has been given. In a capture it adds a free node.
///
/// # Safety
/// The caller owns the allocation, and only work ordered before this point of the stream uses it.
pub unsafe fn free_async(stream: &Stream, address: u64) -> Result<()> {
    let device = stream.device();
    if address == 0 {
        return Ok(());
    }
    if capture_info(stream)?.is_some() {
        return stream.submit(&graph_free(device, address)?);
    }
    stream.enqueue_unseen("freeing memory", |_| Ok(()))?;
    let disowned = device.disown(address)?;
    crate::check::freed_in_order(stream, address)?;
    match disowned {
        Disowned::Block(block) if block.kind == kernweld_device::MemoryKind::Device && block.checker.is_none() => {
            let spare = stream.lane.keep_until_done(block);
            let mut spares = stream.lane.spares.lock();
            spares.truncate(SPARES - 1);
            spares.push_front(spare);
        }
        other => drop(stream.lane.keep_until_done(other)),
    }
    Ok(())
}
