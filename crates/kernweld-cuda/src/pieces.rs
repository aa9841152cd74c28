//! Cuts a copy or a fill of any shape into pieces that the driver accepts. Almost always there is just one.

use kernweld_device::{Extent, Fill, Pitched, Transfer};
use smallvec::SmallVec;

/// The largest pitch that the driver takes.
const MAX_PITCH: u64 = i32::MAX as u64;

/// Boxes of one size, as those at the two ends of a copy are.
type Boxes<const N: usize> = ([Pitched; N], Extent);

/// The same bytes in as few dimensions as possible.
fn flattened<const N: usize>((mut ends, mut extent): Boxes<N>) -> Boxes<N> {
    if ends.iter().all(|end| end.row_pitch.checked_mul(extent.rows) == Some(end.slice_pitch)) {
        (extent.rows, extent.slices) = (extent.rows * extent.slices, 1);
    }
    for _ in 0..2 {
        if extent.rows == 1 || ends.iter().all(|end| end.row_pitch == extent.row_bytes) {
            extent = Extent { row_bytes: extent.row_bytes * extent.rows, rows: extent.slices, slices: 1 };
            ends.iter_mut().for_each(|end| end.row_pitch = end.slice_pitch);
        }
    }
    (ends, extent)
}

/// Splits into slices unless `keep_slices`, and further into rows unless `keep_rows`.
fn split<const N: usize>(
    (ends, extent): Boxes<N>,
    keep_slices: bool,
    keep_rows: bool,
) -> impl Iterator<Item = Boxes<N>> {
    let rows = if keep_rows { extent.rows } else { 1 };
    let slices = if keep_slices && rows == extent.rows { extent.slices } else { 1 };
    (0..extent.slices / slices).flat_map(move |slice| {
        (0..extent.rows / rows).map(move |row| {
            let moved =
                |end: Pitched| Pitched { address: end.address + slice * end.slice_pitch + row * end.row_pitch, ..end };
            (ends.map(moved), Extent { rows, slices, ..extent })
        })
    })
}

/// In each piece with several rows the pitches are within limits, and with several slices those are whole rows apart.
pub fn of_copy(copy: &Transfer) -> SmallVec<[Transfer; 1]> {
    let (ends, extent) = flattened(([copy.to, copy.from], copy.extent));
    let keep_rows = ends.iter().all(|end| (extent.row_bytes..=MAX_PITCH).contains(&end.row_pitch));
    let is_stacked =
        |end: &Pitched| end.slice_pitch.is_multiple_of(end.row_pitch) && end.slice_pitch / end.row_pitch >= extent.rows;
    let pieces = split((ends, extent), keep_rows && ends.iter().all(is_stacked), keep_rows);
    pieces.map(|([to, from], extent)| Transfer { to, from, extent }).collect()
}

/// Each piece has one slice, and its address and pitch are multiples of its element.
pub fn of_fill(fill: &Fill) -> SmallVec<[Fill; 1]> {
    let element = u64::from(fill.element_bytes);
    let ([to], extent) = flattened(([fill.to], fill.extent));
    let keep_rows = to.row_pitch.is_multiple_of(element)
        && to.address.is_multiple_of(element)
        && (extent.slices == 1 || to.slice_pitch.is_multiple_of(element))
        && (extent.row_bytes..=MAX_PITCH).contains(&to.row_pitch);
    let mut pieces = SmallVec::new();
    for ([to], extent) in split(([to], extent), false, keep_rows) {
        if to.address.is_multiple_of(element) {
            let value = fill.value & (u32::MAX >> (32 - 8 * element));
            pieces.push(Fill { to, extent, value, ..*fill });
            continue;
        }
        // A row of misaligned elements is a column of bytes for each byte of the value.
        pieces.extend((0..element).map(|byte| Fill {
            to: Pitched { address: to.address + byte, row_pitch: element, slice_pitch: 0 },
            extent: Extent { row_bytes: 1, rows: extent.row_bytes / element, slices: 1 },
            value: fill.value >> (8 * byte) & 0xff,
            element_bytes: 1,
        }));
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each byte's address, and its offset in its row.
    fn bytes(at: Pitched, extent: Extent) -> impl Iterator<Item = (u64, u64)> {
        let rows = (0..extent.slices)
            .flat_map(move |slice| (0..extent.rows).map(move |row| slice * at.slice_pitch + row * at.row_pitch));
        rows.flat_map(move |row| (0..extent.row_bytes).map(move |byte| (at.address + row + byte, byte)))
    }

    fn random_box(random: &mut fastrand::Rng, element: u64) -> Boxes<2> {
        let extent = Extent { row_bytes: element * random.u64(1..4), rows: random.u64(1..4), slices: random.u64(1..4) };
        let mut end = || {
            let row_pitch = extent.row_bytes + [0, 0, 1, 4, MAX_PITCH][random.usize(..5)];
            let slice_pitch = row_pitch * extent.rows + [0, 0, 1, 4, row_pitch][random.usize(..5)];
            let unused = |pitch, count| if count == 1 && pitch % 2 == 0 { 0 } else { pitch };
            let (row_pitch, slice_pitch) = (unused(row_pitch, extent.rows), unused(slice_pitch, extent.slices));
            Pitched { address: 4096 + random.u64(..8), row_pitch, slice_pitch }
        };
        ([end(), end()], extent)
    }

    #[test]
    fn the_pieces_of_a_copy_move_the_same_bytes_within_the_drivers_limits() {
        let moves = |copy: &Transfer| {
            bytes(copy.to, copy.extent).zip(bytes(copy.from, copy.extent)).map(|(to, from)| (to.0, from.0))
        };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let ([to, from], extent) = random_box(&mut random, 1);
            let copy = Transfer { to, from, extent };
            let pieces = of_copy(&copy);
            assert!(pieces.iter().flat_map(moves).eq(moves(&copy)), "{copy:?}");
            for (end, extent) in pieces.iter().flat_map(|piece| [(piece.to, piece.extent), (piece.from, piece.extent)])
            {
                assert!(extent.rows * extent.slices == 1 || (extent.row_bytes..=MAX_PITCH).contains(&end.row_pitch));
                assert!(extent.slices == 1 || end.slice_pitch % end.row_pitch == 0);
            }
        }
    }

    #[test]
    fn the_pieces_of_a_fill_write_the_same_bytes_within_the_drivers_limits() {
        let writes = |&Fill { to, extent, value, element_bytes }: &Fill| {
            bytes(to, extent)
                .map(move |(address, at)| (address, value.to_le_bytes()[at as usize % element_bytes as usize]))
        };
        let mut random = fastrand::Rng::with_seed(2);
        for element in [1, 2, 4].repeat(2000) {
            let ([to, _], extent) = random_box(&mut random, element);
            let fill = Fill { to, extent, value: 0x0403_0201, element_bytes: element as u8 };
            let pieces = of_fill(&fill);
            let mut written: Vec<_> = pieces.iter().flat_map(writes).collect();
            written.sort_unstable();
            assert!(written.into_iter().eq(writes(&fill)), "{fill:?}");
            for Fill { to, extent, element_bytes, .. } in pieces {
                let is_aligned = |bytes: u64| bytes.is_multiple_of(element_bytes.into());
                assert!(extent.slices == 1 && is_aligned(to.address));
                assert!(extent.rows == 1 || is_aligned(to.row_pitch) && to.row_pitch <= MAX_PITCH);
            }
        }
    }

    #[test]
    fn a_dense_box_is_one_row() {
        let to = Pitched { address: 4096, row_pitch: 8, slice_pitch: 24 };
        let pieces = of_copy(&Transfer { to, from: to, extent: Extent { row_bytes: 8, rows: 3, slices: 5 } });
        assert_eq!(
            Vec::from_iter(pieces.iter().map(|piece| piece.extent)),
            [Extent { row_bytes: 120, rows: 1, slices: 1 }]
        );
    }
}
