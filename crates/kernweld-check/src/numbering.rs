//! How lanes, threads and blocks are numbered, for the checker and for the device that it watches.

use kernweld_device::Dim3;

/// The numbers of the bits that are set.
#[inline]
pub fn members(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let member = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        member
    })
}

/// Where a block lies in its grid, or a thread in its block. Numbers count along x first.
#[inline]
pub fn position(number: u64, size: Dim3) -> Dim3 {
    let [x, y, _] = size.map(u64::from);
    // Most grids are one row, and need no division.
    if number < x { [number, 0, 0] } else { [number % x, number / x % y, number / x / y] }.map(|part| part as u32)
}
