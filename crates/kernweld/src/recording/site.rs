//! Memory at a recording's own addresses, where even a pointer that is not seen as one stays right.

use crate::error::Lift;
use crate::memory::{Allocation, AllocationKind, Owner};
use crate::{Device, Result};
use kernweld_device::{Addresses, Pages};
use kernweld_inspect::recording::Region;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Dropping it waits for the device, and frees the memory.
pub(super) struct Site {
    device: Device,
    /// By their starts.
    plots: BTreeMap<u64, Plot>,
    /// The starts of the regions that are allocations of the device's.
    admitted: Vec<u64>,
}

/// A run of whole pages.
struct Plot {
    end: u64,
    _addresses: Box<dyn Addresses>,
    _pages: Vec<Arc<dyn Pages>>,
}

impl Site {
    /// Takes those pages of the allocations among `regions` that are free. A variable lies wherever its module puts it.
    pub fn claim(device: &Device, regions: &[Region]) -> Result<Site> {
        let (memory, mut plots) = (device.0.backend.virtual_memory(), BTreeMap::new());
        let is_possible = |run: &Range<u64>| run.start > 0 && run.end - run.start <= device.0.info.memory_bytes;
        for Range { start, end } in runs_of_pages(regions, memory.plot_bytes()).into_iter().filter(is_possible) {
            let Ok(addresses) = memory.reserve(end - start, Some(start)) else { continue };
            let pieces = memory.pieces(end - start).lift()?.into_iter();
            let pages = pieces.map(|bytes| memory.pages(bytes).lift()).collect::<Result<Vec<_>>>()?;
            // SAFETY: the addresses are new.
            unsafe { addresses.map(&pages) }.lift()?;
            plots.insert(start, Plot { end, _addresses: addresses, _pages: pages });
        }
        Ok(Site { device: device.clone(), plots, admitted: Vec::new() })
    }

    /// Makes the region an allocation where it is, and says whether it could.
    pub fn admit(&mut self, region: &Region) -> bool {
        let (range, shared) = (region.address..region.end(), &self.device.0);
        let is_inside = self.plots.range(..=range.start).next_back().is_some_and(|(_, plot)| range.end <= plot.end);
        if is_inside {
            let kind = if region.host { AllocationKind::Pinned } else { AllocationKind::Device };
            shared.checker.iter().for_each(|checker| checker.memory.add(range.clone(), region.host));
            shared.memory.insert(Allocation { range, kind }, Owner::Outside);
            self.admitted.push(region.address);
        }
        is_inside
    }
}

/// `regions` are in order, and those that share a page go together.
fn runs_of_pages(regions: &[Region], page: u64) -> Vec<Range<u64>> {
    let pages = |region: &Region| Some(region.address / page * page..region.end().checked_next_multiple_of(page)?);
    let mut runs: Vec<_> = regions.iter().filter(|region| region.variable.is_none()).filter_map(pages).collect();
    runs.dedup_by(|next, run| {
        let shares = next.start < run.end;
        run.end = if shares { next.end } else { run.end };
        shares
    });
    runs
}

impl Drop for Site {
    fn drop(&mut self) {
        let shared = &self.device.0;
        if let Err(error) = shared.lanes.synchronize_all() {
            tracing::warn!("while freeing a replay's memory: {error}");
        }
        for &start in &self.admitted {
            shared.memory.remove(start, |_| true);
            shared.checker.iter().for_each(|checker| checker.memory.forget(start));
        }
    }
}
