//! One run of a kernel, copy or fill, or of an allocation or free node.

use crate::footprint::Footprint;
use crate::memory::{LINE, Region, Stray, lines};
use crate::races::{Graph, Record};
use crate::{Access, Checker, FindingKind, Listing, Place, position};
use kernweld_device::{Dim3, Extent, Fill, Launch, Namer, Pitched, Transfer};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

pub struct Task {
    pub(crate) checker: Arc<Checker>,
    node: Option<(Namer, u32)>,
    /// Present if another node of the graph can run beside this one.
    graph: Option<Arc<Graph>>,
    pub(crate) record: Mutex<Footprint>,
    pub(crate) kernel: Option<Kernel>,
    lifetime: Option<Lifetime>,
}

/// What an allocation or free node does to its memory.
#[derive(Clone, Copy)]
pub enum Lifetime {
    Begins,
    Ends,
}

impl Lifetime {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Lifetime::Begins => "allocates",
            Lifetime::Ends => "frees",
        }
    }
}

#[derive(Clone)]
pub struct Kernel {
    pub listing: Arc<Listing>,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared_bytes: u32,
}

/// A thread's number in the grid is its block's number, shifted by this, plus its own.
pub const THREAD_BITS: u32 = 10;

/// `witness` is a site, and a thread's number in the grid.
pub fn place(
    action: &str,
    node: Option<String>,
    kernel: Option<&Kernel>,
    witness: Option<(Option<u32>, u64)>,
) -> Place {
    let mut place = Place::new(action, node, kernel.map(|kernel| kernel.listing.kernel.as_str()));
    if let Some((kernel, (site, thread))) = kernel.zip(witness) {
        place.block = Some(position(thread >> THREAD_BITS, kernel.grid));
        place.thread = Some(position(thread % (1 << THREAD_BITS), kernel.block));
        if let Some(site) = site.map(|site| &kernel.listing.sites[site as usize]) {
            (place.file, place.line) = site.source.as_ref().map(|(file, line)| (file.to_string(), *line)).unzip();
            place.ptx_line = Some(site.ptx_line);
        }
    }
    place
}

fn rows(start: Pitched, extent: Extent) -> impl Iterator<Item = Range<u64>> {
    let firsts = (0..extent.slices)
        .flat_map(move |z| (0..extent.rows).map(move |y| z * start.slice_pitch + y * start.row_pitch));
    firsts.map(move |first| start.address + first..start.address + first + extent.row_bytes)
}

impl Task {
    /// `node` is the command's namer and flat node, if it is part of a graph.
    pub fn new(checker: &Arc<Checker>, node: Option<(&Namer, u32)>) -> Task {
        let graph = node.and_then(|(namer, node)| checker.graph(namer).filter(|graph| graph.is_contested(node)));
        let node = node.map(|(namer, node)| (namer.clone(), node));
        Task { checker: checker.clone(), node, graph, record: Mutex::default(), kernel: None, lifetime: None }
    }

    pub fn launching<K>(mut self, launch: &Launch<K>, listing: &Arc<Listing>) -> Arc<Task> {
        let Launch { grid, block, shared_bytes: dynamic_shared_bytes, .. } = *launch;
        self.kernel = Some(Kernel { listing: listing.clone(), grid, block, dynamic_shared_bytes });
        Arc::new(self)
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.graph.is_some()
    }

    pub(crate) fn kernel(&self) -> &Kernel {
        self.kernel.as_ref().expect("only a kernel's task is watched")
    }

    pub(crate) fn place(&self, action: &str, witness: Option<(Option<u32>, u64)>) -> Place {
        place(action, self.node.as_ref().map(|(namer, node)| namer(&[*node])), self.kernel.as_ref(), witness)
    }

    /// Reports a finding once for each kernel and `sites`, or for each copy or fill.
    pub(crate) fn report(
        &self,
        kind: FindingKind,
        sites: &[u32],
        describe: impl FnOnce() -> (String, Vec<Place>, Range<u64>),
    ) {
        let identity = match &self.kernel {
            // An unrolled loop has many sites for one line, so with no lines a kernel's findings count as one.
            Some(Kernel { listing, .. }) => {
                let sites = sites.iter().map(|&site| &listing.sites[site as usize]);
                let mut lines: Vec<_> = sites.map(|site| site.source.as_ref()).collect();
                lines.sort_unstable();
                format!("{} {lines:?}", listing.kernel)
            }
            None => format!("{:?} {sites:?}", self.node.as_ref().map(|(namer, node)| namer(&[*node]))),
        };
        self.checker.add(kind, identity, describe);
    }

    /// Checks and records one side of a copy or fill. `Ok(None)` is the program's own memory.
    fn touch(&self, access: Access, start: Pitched, extent: Extent) -> Result<Option<Arc<Region>>, ()> {
        let last = start.address + (extent.slices - 1) * start.slice_pitch + (extent.rows - 1) * start.row_pitch;
        let span = start.address..last + extent.row_bytes;
        let region = match self.checker.memory.holding(&span) {
            Ok(region) => Some(region),
            Err(Stray::Unknown) => None,
            Err(stray) => {
                self.report_bytes(stray.kind(), access, span);
                return Err(());
            }
        };
        if self.is_recorded() {
            let mut record = self.record.lock();
            rows(start, extent).for_each(|row| record.add_bytes(access, row));
        }
        Ok(region)
    }

    fn report_bytes(&self, kind: FindingKind, access: Access, bytes: Range<u64>) {
        let describe = || (self.checker.memory.describe(&bytes), vec![self.place(access.verb(), None)], bytes.clone());
        self.report(kind, &[access as u32], describe);
    }

    /// Allocates or frees `bytes`.
    pub fn change_lifetime(mut self, bytes: Range<u64>, lifetime: Lifetime) {
        match lifetime {
            Lifetime::Begins => self.checker.memory.add(bytes.clone(), false),
            Lifetime::Ends => self.checker.memory.mark_freed(bytes.start),
        }
        self.lifetime = Some(lifetime);
        self.record.get_mut().add_bytes(Access::Write, bytes);
    }

    /// Whether the fill may be done.
    pub fn fill(&self, &Fill { to, extent, .. }: &Fill) -> bool {
        let Ok(region) = self.touch(Access::Write, to, extent) else { return false };
        if let Some(region) = region.filter(|region| region.gaps().is_some()) {
            rows(to, extent).for_each(|row| region.fill(row));
        }
        true
    }

    /// Whether the copy may be done. It carries along which bytes hold a value.
    pub fn copy(&self, &Transfer { to, from, extent }: &Transfer) -> bool {
        let (Ok(source), Ok(target)) = (self.touch(Access::Read, from, extent), self.touch(Access::Write, to, extent))
        else {
            return false;
        };
        let source = source.filter(|region| region.gaps().is_some());
        let Some(target) = target.filter(|region| region.is_tracked()) else {
            // The host may never look at a part that was left unwritten, such as padding.
            if source.is_some_and(|source| rows(from, extent).all(|row| source.is_unwritten(row))) {
                self.report_bytes(
                    FindingKind::UninitialisedRead,
                    Access::Read,
                    from.address..from.address + extent.row_bytes,
                );
            }
            return true;
        };
        let Some(source) = source else {
            rows(to, extent).take_while(|_| target.gaps().is_some()).for_each(|row| target.fill(row));
            return true;
        };
        for (from, to) in rows(from, extent).zip(rows(to, extent)) {
            for (line, mask) in lines(to.clone()) {
                let (skipped, first) = (mask.trailing_zeros(), line * LINE + u64::from(mask.trailing_zeros()));
                let first = first - to.start + from.start;
                let parts = lines(first..first + u64::from(mask.count_ones())).zip([0, LINE]);
                let both: u128 = parts.map(|((line, _), shift)| u128::from(source.written(line)) << shift).sum();
                let written = ((both >> (first % LINE)) as u64) << skipped;
                target.set_written(line, mask, written);
            }
        }
        true
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some((graph, doer)) = self.graph.take().zip(self.node.take()) {
            let footprint = std::mem::take(self.record.get_mut());
            graph.keep(&self.checker, Record { doer, footprint, kernel: self.kernel.take(), lifetime: self.lifetime });
        }
    }
}
