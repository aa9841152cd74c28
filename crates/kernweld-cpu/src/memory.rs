//! Device memory. It lies apart from the host's heap, so that a kernel that overruns a buffer cannot damage that.

use kernweld_device::{Error, Extent, Fill, Pitched, Result, Transfer};
use parking_lot::Mutex;
use std::ptr;

const ALIGN: u64 = 256;
/// The smallest that a page can be.
const PAGE: u64 = 4096;
/// Larger allocations get a mapping of their own.
const LARGEST_SLOT: u64 = 64 << 10;
const SLAB: u64 = 1 << 20;
/// A multiple of every page size.
const GUARD: u64 = 64 << 10;

/// Zeroed pages, followed by some that fault.
#[derive(Debug)]
pub struct Mapping {
    address: u64,
    bytes: u64,
}

impl Mapping {
    pub fn new(bytes: u64) -> Result<Mapping> {
        let refused = || Error::OutOfMemory(format!("cannot map {bytes} bytes: {}", std::io::Error::last_os_error()));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let open = Self::span(bytes) - GUARD;
        // SAFETY: a new anonymous mapping aliases nothing.
        let address = unsafe { libc::mmap(ptr::null_mut(), (open + GUARD) as usize, libc::PROT_NONE, flags, -1, 0) };
        if address == libc::MAP_FAILED {
            return Err(refused());
        }
        let mapping = Mapping { address: address as u64, bytes };
        // SAFETY: the range lies inside the new mapping.
        match unsafe { libc::mprotect(address, open as usize, libc::PROT_READ | libc::PROT_WRITE) } {
            0 => Ok(mapping),
            _ => Err(refused()),
        }
    }

    fn span(bytes: u64) -> u64 {
        bytes.min(1 << 62).next_multiple_of(GUARD) + GUARD
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.address as *mut _, Self::span(self.bytes) as usize) };
    }
}

pub struct Heap {
    total: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: u64,
    /// Picks where in its first page an allocation starts. Arrays that all start alike compete for the same sets of the
    /// cache, and a load from one waits for a store to another.
    colour: u32,
    /// Free slots, by the logarithm of their size.
    free: [Vec<u64>; LARGEST_SLOT.ilog2() as usize + 1],
    slabs: Vec<Mapping>,
}

/// The slot that holds `bytes` with room to spare, so that one allocation's end is never the next one's start.
fn slot(bytes: u64) -> Option<u64> {
    (bytes < LARGEST_SLOT).then(|| (bytes + 1).max(ALIGN).next_power_of_two())
}

impl Heap {
    pub fn new() -> Heap {
        // SAFETY: `sysconf` only reads.
        let total = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        Heap { total, state: Mutex::default() }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn available(&self) -> u64 {
        self.total - self.state.lock().used
    }

    /// Counts `bytes` as used, if so many are free.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        let mut state = self.state.lock();
        let available = self.total - state.used;
        if bytes > available {
            return Err(Error::OutOfMemory(format!("{bytes} bytes were asked for, and {available} are free")));
        }
        state.used += bytes;
        Ok(())
    }

    pub fn refund(&self, bytes: u64) {
        self.state.lock().used -= bytes;
    }

    pub fn allocate(&self, bytes: u64) -> Result<u64> {
        self.charge(bytes)?;
        self.place(bytes).inspect_err(|_| self.refund(bytes))
    }

    fn place(&self, bytes: u64) -> Result<u64> {
        let mut state = self.state.lock();
        let (start, slack) = match slot(bytes) {
            Some(size) => (state.take(size)?, if size < PAGE { 0 } else { size - bytes - 1 }),
            None => (std::mem::ManuallyDrop::new(Mapping::new(bytes + PAGE)?).address, PAGE),
        };
        state.colour = state.colour.wrapping_mul(0x9e37_79b9).wrapping_add(1);
        Ok(start + u64::from(state.colour >> 16) % (slack.min(PAGE - 1) / ALIGN + 1) * ALIGN)
    }

    /// # Safety
    /// `allocate` returned `address` for `bytes`, and nothing uses it any more.
    pub unsafe fn free(&self, address: u64, bytes: u64) {
        let mut state = self.state.lock();
        state.used -= bytes;
        match slot(bytes) {
            Some(size) => state.free[size.ilog2() as usize].push(address - address % size.min(PAGE)),
            None => drop((state, Mapping { address: address - address % PAGE, bytes: bytes + PAGE })),
        }
    }
}

impl State {
    fn take(&mut self, size: u64) -> Result<u64> {
        let free = &mut self.free[size.ilog2() as usize];
        if let Some(address) = free.pop() {
            return Ok(address);
        }
        let slab = Mapping::new(SLAB)?;
        let first = slab.address;
        free.extend((1..SLAB / size).rev().map(|index| first + index * size));
        self.slabs.push(slab);
        Ok(first)
    }
}

fn row(start: &Pitched, slice: u64, row: u64) -> *mut u8 {
    (start.address + slice * start.slice_pitch + row * start.row_pitch) as *mut u8
}

/// # Safety
/// Both boxes are live memory.
pub unsafe fn copy(&Transfer { to, from, extent }: &Transfer) {
    #[inline(always)]
    unsafe fn rows(to: &Pitched, from: &Pitched, extent: Extent, bytes: usize) {
        for z in 0..extent.slices {
            for y in 0..extent.rows {
                // SAFETY: each row lies in its box, and `copy` allows overlap.
                unsafe { ptr::copy(row(from, z, y), row(to, z, y), bytes) };
            }
        }
    }
    // SAFETY: the caller's promise. A column's rows are far shorter than a call, which a known size saves.
    unsafe {
        match extent.row_bytes {
            4 => rows(&to, &from, extent, 4),
            8 => rows(&to, &from, extent, 8),
            bytes => rows(&to, &from, extent, bytes as usize),
        }
    }
}

/// # Safety
/// The box is live memory.
pub unsafe fn fill(&Fill { to, extent, value, element_bytes }: &Fill) {
    let element = &value.to_le_bytes()[..usize::from(element_bytes)];
    let bytes = extent.row_bytes as usize;
    let pattern: [u8; 256] = std::array::from_fn(|index| element[index & (element.len() - 1)]);
    let uniform = element.iter().all(|&byte| byte == element[0]);
    for z in 0..extent.slices {
        for y in 0..extent.rows {
            let row = row(&to, z, y);
            if uniform {
                // SAFETY: the row lies in the box.
                unsafe { row.write_bytes(element[0], bytes) };
                continue;
            }
            for done in (0..bytes).step_by(pattern.len()) {
                // SAFETY: the piece lies in the row.
                unsafe { row.add(done).copy_from_nonoverlapping(pattern.as_ptr(), pattern.len().min(bytes - done)) };
            }
        }
    }
}
