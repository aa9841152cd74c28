//! Copies and fills.

use super::Action;
use crate::error::{Lift, refuse};
use crate::memory::{Allocation, AllocationKind};
use crate::{Device, Operation, Result};
use kernweld_graph::validate::{self, Surface};
use std::ops::Range;

/// The element that a fill repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pattern {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

/// Memory laid out in rows and slices, and the place in it where a box starts.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let image = device.zeroed::<u8>(9)?;
/// let corner = Pitched::new(image.address(), 3, 3).at([1, 1, 0]);
/// // SAFETY: `image` outlives the fill, and nothing else uses it meanwhile.
/// device.stream()?.submit(&unsafe { Operation::raw_fill_3d(&device, corner, Pattern::U8(1), [2, 2, 1]) }?)?;
/// assert_eq!(image.to_vec()?, [0, 0, 0, 0, 1, 1, 0, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched(Surface);

impl Pitched {
    /// Memory at `address`, with `pitch` bytes from one row to the next and `rows` from one slice to the next.
    pub const fn new(address: u64, pitch: u64, rows: u64) -> Pitched {
        Pitched(Surface { address, pitch, rows, origin: [0; 3] })
    }

    /// The same memory, with the box starting at (byte, row, slice).
    #[must_use]
    pub const fn at(self, origin: [u64; 3]) -> Pitched {
        Pitched(Surface { origin, ..self.0 })
    }
}

/// Where one side of a copy lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// Host memory that the runtime does not know.
    Pageable,
    Pinned,
    Device,
    Array,
}

impl Side {
    pub fn is_host(self) -> bool {
        matches!(self, Side::Pageable | Side::Pinned)
    }

    pub(super) fn of(device: &Device, range: Range<u64>, name: &str) -> Result<Side> {
        let Some(Allocation { range: whole, kind }) = device.0.memory.containing(range.start) else {
            return Ok(Side::Pageable);
        };
        if range.end > whole.end {
            let (past, bytes, start) = (range.end - whole.end, whole.end - whole.start, whole.start);
            refuse!(InvalidValue, "the {name} runs {past} bytes past its allocation, of {bytes} bytes at {start:#x}");
        }
        Ok(match kind {
            _ if kind.is_on_host() => Side::Pinned,
            AllocationKind::Array => Side::Array,
            _ => Side::Device,
        })
    }
}

impl Operation {
    /// Copies `bytes` between any two kinds of memory, ordinary host memory included. The two must not overlap.
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations).
    pub unsafe fn raw_copy(device: &Device, to: u64, from: u64, bytes: u64) -> Result<Operation> {
        let [to, from] = [to, from].map(|address| Pitched::new(address, bytes, 1));
        // SAFETY: the caller makes the same promise.
        unsafe { Operation::raw_copy_3d(device, to, from, [bytes, 1, 1]) }
    }

    /// Copies a box whose `size` is (bytes, rows, slices).
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations).
    pub unsafe fn raw_copy_3d(device: &Device, to: Pitched, from: Pitched, size: [u64; 3]) -> Result<Operation> {
        // SAFETY: the caller makes the same promise.
        unsafe { copy_surfaces(device, to.0, from.0, size) }
    }

    /// Writes `pattern` `count` times, within one of the device's allocations.
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations).
    pub unsafe fn raw_fill(device: &Device, to: u64, pattern: Pattern, count: u64) -> Result<Operation> {
        // SAFETY: the caller makes the same promise.
        unsafe { Operation::raw_fill_3d(device, Pitched::new(to, 0, 1), pattern, [count, 1, 1]) }
    }

    /// Fills a box whose `size` is (elements, rows, slices).
    ///
    /// # Safety
    /// See [raw operations](Operation#raw-operations).
    pub unsafe fn raw_fill_3d(device: &Device, to: Pitched, pattern: Pattern, size: [u64; 3]) -> Result<Operation> {
        let (value, element_bytes) = match pattern {
            Pattern::U8(value) => (value.into(), 1),
            Pattern::U16(value) => (value.into(), 2),
            Pattern::U32(value) => (value, 4),
        };
        // SAFETY: the caller makes the same promise.
        unsafe { fill_surface(device, to.0, size, value, element_bytes) }
    }
}

/// A copy of (bytes, rows, slices).
///
/// # Safety
/// As for [`Operation::raw_copy`].
pub unsafe fn copy_surfaces(device: &Device, to: Surface, from: Surface, size: [u64; 3]) -> Result<Operation> {
    let (transfer, [written, read]) = validate::copy(to, from, size).lift()?;
    let (to, from) = (Side::of(device, written, "destination")?, Side::of(device, read, "source")?);
    Ok(Operation::new(Some(device), Action::Copy { transfer, to, from }))
}

/// A fill of (elements, rows, slices) with the low `element_bytes` bytes of `value`. A single row's pitch is ignored.
///
/// # Safety
/// As for [`Operation::raw_fill`].
pub unsafe fn fill_surface(
    device: &Device,
    to: Surface,
    size: [u64; 3],
    value: u32,
    element_bytes: u32,
) -> Result<Operation> {
    let (fill, written) = validate::fill(to, size, value, element_bytes).lift()?;
    if Side::of(device, written, "destination")? == Side::Pageable {
        refuse!(InvalidValue, "a fill's destination must lie in an allocation, and {:#x} does not", to.address);
    }
    Ok(Operation::new(Some(device), Action::Fill(fill)))
}
