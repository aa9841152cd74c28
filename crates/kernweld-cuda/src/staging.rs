//! Reads unpinned memory for a copy in a graph.
//!
//! Left to itself, the driver reads it when the graph is launched, before earlier work on the stream has written it. So
//! a host node gathers the bytes into pinned memory when the copy's turn comes.

use crate::context::Context;
use crate::driver::get;
use crate::memory_ops::is_unpinned;
use cudarc::driver::sys::{self, CUDA_HOST_NODE_PARAMS};
use kernweld_device::{Extent, Pitched, Result, Transfer};
use std::ffi::c_void;
use std::sync::Arc;

pub struct Staging {
    /// What the host does.
    gather: Transfer,
    /// The pinned memory that it gathers into, unless the copy's destination is unpinned too.
    pub buffer: Option<u64>,
}

impl Staging {
    /// The host's part of `copy`, and the part that is left for the GPU. The context is current.
    pub fn new(context: &Context, copy: &Transfer) -> Result<(Arc<Staging>, Option<Transfer>)> {
        if is_unpinned(copy.to.address)? {
            return Ok((Arc::new(Staging { gather: *copy, buffer: None }), None));
        }
        context.collect();
        let Extent { row_bytes, rows, slices } = copy.extent;
        // SAFETY: the context is current.
        let address =
            unsafe { get!(cuMemHostAlloc((row_bytes * rows * slices) as usize, sys::CU_MEMHOSTALLOC_PORTABLE))? }
                as u64;
        let dense = Pitched { address, row_pitch: row_bytes, slice_pitch: row_bytes * rows };
        let staging = Staging { gather: Transfer { to: dense, ..*copy }, buffer: Some(address) };
        Ok((Arc::new(staging), Some(Transfer { from: dense, ..*copy })))
    }

    /// Valid for as long as the staging stays where it is.
    pub fn host_node(&self) -> CUDA_HOST_NODE_PARAMS {
        CUDA_HOST_NODE_PARAMS { fn_: Some(gather), userData: (&raw const self.gather).cast_mut().cast() }
    }
}

/// # Safety
/// `copy` is a [`Transfer`] between live host memory.
unsafe extern "C" fn gather(copy: *mut c_void) {
    // SAFETY: the caller's promise.
    let Transfer { to, from, extent } = unsafe { *copy.cast::<Transfer>() };
    for slice in 0..extent.slices {
        for row in 0..extent.rows {
            let start = |end: Pitched| (end.address + slice * end.slice_pitch + row * end.row_pitch) as *mut u8;
            // SAFETY: the caller's promise.
            unsafe { start(to).copy_from(start(from), extent.row_bytes as usize) };
        }
    }
}
