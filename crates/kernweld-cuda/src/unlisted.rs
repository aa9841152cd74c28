//! Copies and fills of memory that a program's graph allocates.
//!
//! Such memory stays mapped from one launch of its graph to the next, but the driver does not list it meanwhile, and takes
//! its addresses for the host's. So a kernel of ours does the work.

use crate::context::Context;
use crate::device::Gpu;
use crate::driver::{call, get};
use crate::garbage::Object;
use crate::launch;
use crate::memory_ops::is_unpinned;
use cudarc::driver::sys::CUstream;
use kernweld_device::{EdgeKind, Error, Extent, KernelRef, Launch, MemoryKind, Pitched, Result, Transfer, Work};
use std::ops::Range;
use std::sync::Arc;

pub const TRANSFER_NAME: &str = "kernweld_transfer";
pub const TRANSFER_PTX: &str = include_str!("transfer.ptx");

const THREADS: u64 = 256;
const MOST_BLOCKS: u64 = 4096;

pub struct Unlisted {
    /// Sorted and disjoint.
    ranges: Vec<Range<u64>>,
    transfer: KernelRef,
}

impl Gpu {
    /// Takes effect for as long as the result is kept. `transfer` is the kernel of [`TRANSFER_PTX`].
    pub fn unlisted(&self, ranges: Vec<Range<u64>>, transfer: KernelRef) -> Arc<Unlisted> {
        let (unlisted, mut all) = (Arc::new(Unlisted { ranges, transfer }), self.context.unlisted.write());
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Arc::downgrade(&unlisted));
        unlisted
    }
}

impl Unlisted {
    fn holds(&self, address: u64) -> bool {
        self.ranges.get(self.ranges.partition_point(|range| range.end <= address)).is_some_and(|it| it.start <= address)
    }

    /// With no `from`, it stores `pattern` again and again.
    fn launch(&self, to: Pitched, from: Option<Pitched>, extent: Extent, pattern: u32) -> Launch<KernelRef> {
        let from = from.unwrap_or(Pitched { address: 0, row_pitch: 0, slice_pitch: 0 });
        let ends = [to, from].map(|end| [end.address, end.row_pitch, end.slice_pitch]);
        let all = ends.as_flattened().iter().fold(extent.row_bytes, |all, number| all | number);
        let unit = [16, 4, 2].into_iter().find(|unit| all % unit == 0).unwrap_or(1);
        let sizes = [extent.row_bytes, extent.rows, extent.slices, unit | u64::from(pattern) << 32];
        let grid = [extent.row_bytes.div_ceil(unit * THREADS), extent.rows, extent.slices];
        Launch {
            kernel: self.transfer.clone(),
            grid: grid.map(|blocks| blocks.clamp(1, MOST_BLOCKS) as u32),
            block: [THREADS as u32, 1, 1],
            shared_bytes: 0,
            args: ends.as_flattened().iter().chain(&sizes).flat_map(|number| number.to_le_bytes()).collect(),
            attributes: Default::default(),
        }
    }
}

impl Context {
    fn holder(&self, address: u64) -> Option<Arc<Unlisted>> {
        self.loan.as_ref()?;
        self.unlisted.read().iter().filter_map(|it| it.upgrade()).find(|it| it.holds(address))
    }

    /// The launch that does a copy or a fill, if the driver cannot. Kernels can reach both its ends.
    pub fn as_kernel(&self, work: &Work<KernelRef>) -> Option<Work<KernelRef>> {
        Some(Work::Kernel(match work {
            Work::Copy(copy) => {
                let holder = self.holder(copy.to.address).or_else(|| self.holder(copy.from.address))?;
                holder.launch(copy.to, Some(copy.from), copy.extent, 0)
            }
            Work::Fill(fill) => {
                let bits = 8 * u32::from(fill.element_bytes);
                let mask = u32::MAX >> (32 - bits);
                self.holder(fill.to.address)?.launch(
                    fill.to,
                    None,
                    fill.extent,
                    (fill.value & mask) * (u32::MAX / mask),
                )
            }
            Work::Kernel(_) | Work::Empty => return None,
        }))
    }

    /// Does a copy or a fill if the driver cannot, and says whether it did. It waits for a copy of unpinned memory.
    ///
    /// # Safety
    /// The stream is live, this context is current, and the memory stays live until the work has run.
    pub unsafe fn enqueue_unlisted(&self, work: &Work<KernelRef>, stream: CUstream) -> Result<bool> {
        let Some(Work::Kernel(direct)) = self.as_kernel(work) else { return Ok(false) };
        let is_pageable = |address| Ok::<_, Error>(self.holder(address).is_none() && is_unpinned(address)?);
        // SAFETY: the caller's promise.
        unsafe {
            match work {
                Work::Copy(copy) if is_pageable(copy.to.address)? || is_pageable(copy.from.address)? => {
                    self.copy_in_two_steps(copy, stream)?
                }
                _ => launch::enqueue(&direct, EdgeKind::Full, stream)?,
            }
        }
        Ok(true)
    }

    /// # Safety
    /// As for `enqueue_unlisted`, and the copy is of one row.
    unsafe fn copy_in_two_steps(&self, copy: &Transfer, stream: CUstream) -> Result<()> {
        let bytes = copy.extent.row_bytes;
        // SAFETY: the caller's promise. The memory between is ours, and is freed only while the context is idle.
        unsafe {
            let between = get!(cuMemAlloc_v2(bytes as usize))?;
            let step = |(to, from)| match self.as_kernel(&Work::Copy(Transfer::linear(to, from, bytes))) {
                Some(Work::Kernel(launch)) => launch::enqueue(&launch, EdgeKind::Full, stream),
                _ => call!(cuMemcpyAsync(to, from, bytes as usize, stream)),
            };
            let copied = [(between, copy.from.address), (copy.to.address, between)].into_iter().try_for_each(step);
            let waited = call!(cuStreamSynchronize(stream));
            self.discard(Object::Memory(between, MemoryKind::Device));
            copied.and(waited)
        }
    }
}

#[test]
fn the_kernel_that_transfers_is_well_formed() {
    let module = kernweld_ptx::parse(TRANSFER_PTX).unwrap();
    kernweld_ptx::verify(&module).unwrap();
    assert_eq!(module.function(TRANSFER_NAME).unwrap().param_layout().last(), Some(&(76..80)));
}
