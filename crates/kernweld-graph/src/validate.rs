//! Which copies, fills and launch shapes are valid. No arithmetic here can overflow.

use crate::{Dim3, Extent, Fill, Pitched, Transfer};
use std::ops::Range;

/// Rows lie less than this many bytes apart.
pub const MAX_PITCH: u64 = i32::MAX as u64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("{0}")]
    Value(String),
    /// A copy's rows are closer together than they are long.
    #[error("{0}")]
    Pitch(String),
    /// A grid or block that the device cannot launch.
    #[error("{0}")]
    Shape(String),
}

/// Memory laid out in rows and slices, and a place in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Surface {
    pub address: u64,
    /// Bytes from one row to the next.
    pub pitch: u64,
    /// Rows from one slice to the next. It matters only past the first slice.
    pub rows: u64,
    /// In bytes, rows and slices.
    pub origin: [u64; 3],
}

impl Surface {
    /// The box of `extent` at the origin, and the bytes from the surface's address to the box's end.
    #[inline(always)]
    fn cut(self, extent: Extent, side: &str) -> Result<(Pitched, Range<u64>), Invalid> {
        let refuse = |cause: String| Err(Invalid::Value(format!("the {side} {cause}")));
        let Surface { address, pitch, rows, origin: [x, y, z] } = self;
        let wide = u128::from;
        let (one_slice, one_row) = (z == 0 && extent.slices == 1, y == 0 && extent.rows == 1);
        if address == 0 {
            return refuse("is null".into());
        }
        if pitch < extent.row_bytes {
            let width = extent.row_bytes;
            return Err(Invalid::Pitch(format!("the {side} has a pitch of {pitch}, below its width of {width} bytes")));
        }
        if wide(x) + wide(extent.row_bytes) > wide(pitch) {
            return refuse(format!("has rows of {pitch} bytes, too short for {} at offset {x}", extent.row_bytes));
        }
        if pitch >= MAX_PITCH && !(one_row && one_slice) {
            return refuse(format!("has a pitch of {pitch}, which must be below {MAX_PITCH}"));
        }
        if !one_slice && wide(y) + wide(extent.rows) > wide(rows) {
            return refuse(format!("has slices of {rows} rows, too few for {} from row {y}", extent.rows));
        }
        let locate = || {
            let slice_pitch = pitch.checked_mul(if one_slice { extent.rows } else { rows })?;
            let offset =
                |x: u64, y: u64, z: u64| x.checked_add(y.checked_mul(pitch)?)?.checked_add(z.checked_mul(slice_pitch)?);
            let first = address.checked_add(offset(x, y, z)?)?;
            let end = first.checked_add(offset(extent.row_bytes, extent.rows - 1, extent.slices - 1)?)?;
            // A single row has no pitch to speak of, and one form for it lets equal work compare equal.
            let row = extent.row_bytes;
            let (row_pitch, slice_pitch) =
                if extent.rows == 1 && extent.slices == 1 { (row, row) } else { (pitch, slice_pitch) };
            Some((Pitched { address: first, row_pitch, slice_pitch }, address..end))
        };
        locate().map_or_else(|| refuse("runs past the end of the address space".into()), Ok)
    }
}

#[inline]
fn extent(what: &str, [row_bytes, rows, slices]: [u64; 3]) -> Result<Extent, Invalid> {
    if row_bytes == 0 || rows == 0 || slices == 0 {
        return Err(Invalid::Value(format!("a {what} of {row_bytes} x {rows} x {slices} is empty")));
    }
    Ok(Extent { row_bytes, rows, slices })
}

/// A copy of `size` (bytes, rows, slices), and the ranges of its destination and source, each of which must lie within
/// one allocation.
#[inline(always)]
pub fn copy(to: Surface, from: Surface, size: [u64; 3]) -> Result<(Transfer, [Range<u64>; 2]), Invalid> {
    let extent = extent("copy", size)?;
    let ((to, written), (from, read)) = (to.cut(extent, "destination")?, from.cut(extent, "source")?);
    Ok((Transfer { to, from, extent }, [written, read]))
}

/// A fill of `size` (elements, rows, slices), and the range that must lie within one allocation.
pub fn fill(mut to: Surface, size: [u64; 3], value: u32, element_bytes: u32) -> Result<(Fill, Range<u64>), Invalid> {
    let refuse = |cause| Err(Invalid::Value(cause));
    let Extent { row_bytes: width, rows, slices } = extent("fill", size)?;
    if !matches!(element_bytes, 1 | 2 | 4) {
        return refuse(format!("a fill's elements have 1, 2 or 4 bytes, not {element_bytes}"));
    }
    let Some(row_bytes) = width.checked_mul(element_bytes.into()) else {
        return refuse(format!("a fill of {width} elements runs past the end of the address space"));
    };
    if rows == 1 && slices == 1 && to.origin == [0; 3] {
        to.pitch = row_bytes;
    }
    let extent = Extent { row_bytes, rows, slices };
    let (to, written) = to.cut(extent, "destination").map_err(|invalid| Invalid::Value(invalid.to_string()))?;
    if (to.address | to.row_pitch) % u64::from(element_bytes) != 0 {
        return refuse(format!("a fill's address and pitch must be multiples of its element size, {element_bytes}"));
    }
    let value = value & (u32::MAX >> (32 - 8 * element_bytes));
    Ok((Fill { to, extent, value, element_bytes: element_bytes as u8 }, written))
}

/// The launches that one kernel allows on one device.
#[derive(Clone, Copy, Debug)]
pub struct LaunchLimits {
    pub grid: Dim3,
    pub block: Dim3,
    pub block_threads: u32,
    /// The one block shape that the kernel was compiled for, if any.
    pub required_block: Option<Dim3>,
    pub dynamic_shared_bytes: u32,
}

impl LaunchLimits {
    #[inline]
    pub fn check(&self, grid: Dim3, block: Dim3, shared_bytes: u32) -> Result<(), Invalid> {
        for (what, size, limit) in [("grid", grid, self.grid), ("block", block, self.block)] {
            if size.iter().zip(limit).any(|(&side, most)| side == 0 || side > most) {
                return Err(Invalid::Shape(format!("a {what} of {size:?} must lie between [1, 1, 1] and {limit:?}")));
            }
        }
        let (threads, most) = (block.iter().map(|&side| u128::from(side)).product::<u128>(), self.block_threads);
        if threads > most.into() {
            return Err(Invalid::Shape(format!("a block of {threads} threads is above the limit of {most}")));
        }
        if let Some(required) = self.required_block.filter(|&required| required != block) {
            return Err(Invalid::Shape(format!("a block must be {required:?}, not {block:?}")));
        }
        let most = self.dynamic_shared_bytes;
        if shared_bytes > most {
            return Err(Invalid::Value(format!("{shared_bytes} bytes of shared memory are above the limit of {most}")));
        }
        Ok(())
    }
}
