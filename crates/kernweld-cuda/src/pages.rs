//! Addresses and the memory behind them, taken apart.
//!
//! A graph's copy and fill nodes keep only addresses, but the driver wants memory behind those when the nodes are made.
//! So addresses that have none are lent some meanwhile.

use crate::context::Context;
use crate::device::Gpu;
use crate::driver::{call, get};
use crate::garbage::Object;
use cudarc::driver::sys::{self, CUmemAccessDesc, CUmemAllocationProp, CUmemGenericAllocationHandle};
use kernweld_device::{Addresses, Error, KernelRef, Pages, Result, VirtualMemory, Work};
use parking_lot::{Mutex, MutexGuard};
use std::any::Any;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A context's reserved addresses, by their starts. It is locked while what is behind any of them changes.
#[derive(Default)]
pub struct Reservations(Mutex<BTreeMap<u64, Reservation>>);

struct Reservation {
    /// The sizes of the pieces that go behind it.
    pieces: Vec<u64>,
    is_mapped: bool,
}

struct GpuAddresses {
    context: Arc<Context>,
    start: u64,
    /// With a page to spare, unless their place was prescribed.
    reserved_bytes: u64,
}

struct GpuPages {
    context: Arc<Context>,
    handle: CUmemGenericAllocationHandle,
}

/// Plain memory of the current context's device.
fn properties() -> Result<CUmemAllocationProp> {
    // SAFETY: a context is current, and zero is valid for every field.
    let (id, mut properties) = unsafe { (get!(cuCtxGetDevice())?, std::mem::zeroed::<CUmemAllocationProp>()) };
    properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id };
    Ok(properties)
}

impl GpuPages {
    fn new(context: &Arc<Context>, bytes: u64) -> Result<GpuPages> {
        let (_relaxed, properties) = (context.enter_relaxed()?, properties()?);
        // SAFETY: the context is current.
        let handle = context.with_freed_memory(|| unsafe { get!(cuMemCreate(bytes as usize, &properties, 0)) })?;
        Ok(GpuPages { context: context.clone(), handle })
    }
}

impl Pages for GpuPages {}

impl Drop for GpuPages {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and the driver keeps the memory for as long as it is mapped.
        unsafe { self.context.discard(Object::Pages(self.handle)) };
    }
}

impl Reservation {
    fn bytes(&self) -> u64 {
        self.pieces.iter().sum()
    }

    /// # Safety
    /// The context is current, the reservation starts at `start`, and no unfinished work uses it.
    unsafe fn unmap(&mut self, start: u64) -> Result<()> {
        if self.is_mapped {
            // SAFETY: the caller's promise.
            unsafe { call!(cuMemUnmap(start, self.bytes() as usize))? };
            self.is_mapped = false;
        }
        Ok(())
    }

    /// # Safety
    /// As for `unmap`, nothing is mapped, and there is a handle of the right size for each piece.
    unsafe fn map(&mut self, start: u64, handles: impl Iterator<Item = CUmemGenericAllocationHandle>) -> Result<()> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let (access, mut mapped) = (CUmemAccessDesc { location: properties()?.location, flags }, 0);
        // SAFETY: the caller's promise.
        unsafe {
            let outcome = self.pieces.iter().zip(handles).try_for_each(|(&bytes, handle)| {
                call!(cuMemMap(start + mapped, bytes as usize, 0, handle, 0)).map(|()| mapped += bytes)
            });
            let outcome = outcome.and_then(|()| call!(cuMemSetAccess(start, mapped as usize, &access, 1)));
            self.is_mapped = outcome.is_ok();
            outcome.inspect_err(|_| _ = sys::cuMemUnmap(start, mapped as usize))
        }
    }
}

impl VirtualMemory for Gpu {
    fn page_bytes(&self) -> Result<u64> {
        self.context.enter()?;
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the context is current.
        unsafe { get!(cuMemGetAllocationGranularity(&properties()?, least)).map(|bytes| bytes as u64) }
    }

    /// The driver takes addresses from the system in runs of this size, and ignores a wish for less.
    fn plot_bytes(&self) -> u64 {
        32 << 20
    }

    fn reserve(&self, bytes: u64, wanted: Option<u64>) -> Result<Box<dyn Addresses>> {
        let _relaxed = self.context.enter_relaxed()?;
        self.context.collect();
        let (pieces, spare) = (self.pieces(bytes)?, if wanted.is_some() { 0 } else { self.page_bytes()? });
        // SAFETY: the context is current, and the address is only a hint.
        let start = unsafe { get!(cuMemAddressReserve((bytes + spare) as usize, 0, wanted.unwrap_or(0), 0))? };
        self.context.reservations.0.lock().insert(start, Reservation { pieces, is_mapped: false });
        let addresses = GpuAddresses { context: self.context.clone(), start, reserved_bytes: bytes + spare };
        match wanted {
            Some(wanted) if wanted != start => Err(Error::OutOfMemory(format!("{wanted:#x} is not free"))),
            _ => Ok(Box::new(addresses)),
        }
    }

    fn pages(&self, bytes: u64) -> Result<Arc<dyn Pages>> {
        Ok(Arc::new(GpuPages::new(&self.context, bytes)?))
    }
}

impl Addresses for GpuAddresses {
    fn start(&self) -> u64 {
        self.start
    }

    unsafe fn map(&self, pieces: &[Arc<dyn Pages>]) -> Result<()> {
        let (_relaxed, mut all) = (self.context.enter_relaxed()?, self.context.reservations.0.lock());
        let own = all.get_mut(&self.start).expect("addresses are listed until they are dropped");
        let handle = |piece: &Arc<dyn Pages>| {
            (&**piece as &dyn Any).downcast_ref::<GpuPages>().expect("pages go to the device that made them").handle
        };
        // SAFETY: the caller's promise, and the context is current.
        unsafe {
            own.unmap(self.start)?;
            if pieces.is_empty() { Ok(()) } else { own.map(self.start, pieces.iter().map(handle)) }
        }
    }
}

impl Drop for GpuAddresses {
    fn drop(&mut self) {
        let own = self.context.reservations.0.lock().remove(&self.start);
        let mapped_bytes = own.filter(|own| own.is_mapped).map_or(0, |own| own.bytes());
        let (start, reserved_bytes) = (self.start, self.reserved_bytes);
        // SAFETY: they are ours alone, and no work uses them.
        unsafe { self.context.discard(Object::Addresses { start, reserved_bytes, mapped_bytes }) };
    }
}

/// Keeps memory behind some addresses until it is dropped.
pub struct Cover<'a> {
    all: MutexGuard<'a, BTreeMap<u64, Reservation>>,
    lent_to: Vec<u64>,
    /// By size.
    lent: BTreeMap<u64, GpuPages>,
}

fn holding(all: &BTreeMap<u64, Reservation>, address: u64) -> Option<u64> {
    all.range(..=address).next_back().filter(|&(start, it)| address - start < it.bytes()).map(|(&start, _)| start)
}

fn sides(work: &Work<KernelRef>) -> impl Iterator<Item = u64> + use<> {
    let sides = match work {
        Work::Copy(copy) => [Some(copy.to.address), Some(copy.from.address)],
        Work::Fill(fill) => [Some(fill.to.address), None],
        Work::Kernel(_) | Work::Empty => [None; 2],
    };
    sides.into_iter().flatten()
}

impl Reservations {
    /// Covers what the copies and fills among `works` touch. The context is current for as long as the result lives.
    pub fn cover<'a>(
        context: &Arc<Context>,
        works: impl Iterator<Item = &'a Work<KernelRef>>,
    ) -> Result<Option<Cover<'_>>> {
        let all = context.reservations.0.lock();
        let touched: BTreeSet<u64> = works.flat_map(sides).filter_map(|address| holding(&all, address)).collect();
        let mut cover = Cover { all, lent_to: Vec::new(), lent: BTreeMap::new() };
        for (&start, bare) in cover.all.iter_mut().filter(|(start, it)| !it.is_mapped && touched.contains(start)) {
            for &bytes in &bare.pieces {
                if let Entry::Vacant(missing) = cover.lent.entry(bytes) {
                    missing.insert(GpuPages::new(context, bytes)?);
                }
            }
            let handles: Vec<_> = bare.pieces.iter().map(|bytes| cover.lent[bytes].handle).collect();
            // SAFETY: nothing can be using addresses that have no memory.
            unsafe { bare.map(start, handles.into_iter())? };
            cover.lent_to.push(start);
        }
        Ok((!touched.is_empty()).then_some(cover))
    }

    /// The driver would take such an address for one of the host's, and crash.
    pub fn refuse_bare(&self, work: &Work<KernelRef>) -> Result<()> {
        let is_bare = |&address: &u64| {
            let all = self.0.lock();
            holding(&all, address).is_some_and(|start| !all[&start].is_mapped)
        };
        sides(work).find(is_bare).map_or(Ok(()), |address| {
            Err(Error::Driver(format!("{address:#x} is a graph's, and no launch of that has allocated it")))
        })
    }
}

impl Drop for Cover<'_> {
    fn drop(&mut self) {
        for start in &self.lent_to {
            // SAFETY: the context is current, and the memory was lent for no work to use.
            self.all.get_mut(start).into_iter().for_each(|lent| _ = unsafe { lent.unmap(*start) });
        }
    }
}
