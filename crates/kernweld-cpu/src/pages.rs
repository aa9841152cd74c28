//! Addresses and the memory behind them, taken apart. Pages are a shared mapping, which Linux can show a second time.

use crate::memory::Heap;
use crate::schedule::ours;
use kernweld_device::{Addresses, Error, Pages, Result, VirtualMemory};
use std::sync::Arc;

/// A multiple of every page size.
const PAGE: u64 = 64 << 10;

pub struct Pager(pub Arc<Heap>);

/// One mapping of the system's.
struct Span {
    start: u64,
    bytes: u64,
}

struct CpuAddresses {
    /// With a page to spare, unless their place was prescribed.
    span: Span,
}

struct CpuPages {
    span: Span,
    heap: Arc<Heap>,
}

fn refused(bytes: u64) -> Error {
    Error::OutOfMemory(format!("cannot map {bytes} bytes: {}", std::io::Error::last_os_error()))
}

/// # Safety
/// With `MAP_FIXED`, the range is the caller's to replace.
unsafe fn map(start: u64, bytes: u64, protection: i32, flags: i32) -> Result<u64> {
    let flags = flags | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the caller's promise.
    let address = unsafe { libc::mmap(start as *mut _, bytes as usize, protection, flags, -1, 0) };
    if address == libc::MAP_FAILED { Err(refused(bytes)) } else { Ok(address as u64) }
}

impl Drop for Span {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.start as *mut _, self.bytes as usize) };
    }
}

impl VirtualMemory for Pager {
    fn page_bytes(&self) -> Result<u64> {
        Ok(PAGE)
    }

    fn plot_bytes(&self) -> u64 {
        PAGE
    }

    fn reserve(&self, bytes: u64, start: Option<u64>) -> Result<Box<dyn Addresses>> {
        let bytes = if start.is_some() { bytes } else { bytes + PAGE };
        // SAFETY: an address that is only a hint replaces nothing.
        let given = unsafe { map(start.unwrap_or(0), bytes, libc::PROT_NONE, libc::MAP_PRIVATE)? };
        let span = Span { start: given, bytes };
        match start {
            Some(start) if start != span.start => Err(Error::OutOfMemory(format!("{start:#x} is not free"))),
            _ => Ok(Box::new(CpuAddresses { span })),
        }
    }

    fn pages(&self, bytes: u64) -> Result<Arc<dyn Pages>> {
        // SAFETY: the system picks the address.
        let start = unsafe { map(0, bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED)? };
        let span = Span { start, bytes };
        self.0.charge(bytes)?;
        Ok(Arc::new(CpuPages { span, heap: self.0.clone() }))
    }
}

impl CpuAddresses {
    /// # Safety
    /// Nothing uses them.
    unsafe fn clear(&self) -> Result<()> {
        // SAFETY: the range is ours, and the caller's promise.
        unsafe { map(self.span.start, self.span.bytes, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_FIXED).map(drop) }
    }
}

impl Addresses for CpuAddresses {
    fn start(&self) -> u64 {
        self.span.start
    }

    unsafe fn map(&self, pieces: &[Arc<dyn Pages>]) -> Result<()> {
        let (mut to, flags) = (self.span.start, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: the caller's promise, and the pieces fit. An old size of zero leaves a shared mapping where it is.
        unsafe {
            self.clear()?;
            for &Span { start, bytes } in pieces.iter().map(|piece| &ours::<CpuPages>(&**piece).span) {
                if libc::mremap(start as *mut _, 0, bytes as usize, flags, to) == libc::MAP_FAILED {
                    return Err(refused(bytes)).inspect_err(|_| _ = self.clear());
                }
                to += bytes;
            }
        }
        Ok(())
    }
}

impl Pages for CpuPages {}

impl Drop for CpuPages {
    fn drop(&mut self) {
        self.heap.refund(self.span.bytes);
    }
}
