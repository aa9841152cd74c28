//! The bytes that a call of cuBLAS or cuBLASLt names, as their manual defines them. `None` means that they are not known.

use super::Arguments;
use kernweld_compiler::Effects;
use std::ops::Range;

/// Where a product's arguments lie. Each matrix is followed by its type if `element_bytes` is 0, by its leading
/// dimension, and by its stride if the product is batched.
#[derive(Clone, Copy)]
pub struct Product {
    pub element_bytes: u64,
    pub is_batched: bool,
}

/// Reads an attribute of a descriptor's, of this many bytes.
pub type Attribute<'a> = &'a dyn Fn(usize, u32, usize) -> Option<u64>;

/// The attributes of a matrix's layout.
mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING: u32 = 4;
    pub const BATCHES: u32 = 5;
    pub const BATCH_STRIDE: u32 = 6;
    pub const PLANE_OFFSET: u32 = 7;
    pub const BATCH_MODE: u32 = 8;
}

/// The attributes of a product's descriptor.
mod descriptor {
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS: u32 = 8;
    pub const BIAS_STRIDE: u32 = 10;
    pub const BIAS_TYPE: u32 = 26;
    /// Auxiliary outputs, scales, maxima, and the counters by which a product waits for another kernel.
    pub const OTHER_POINTERS: [u32; 11] = [11, 17, 18, 19, 20, 21, 23, 24, 29, 30, 36];
}

/// No bias, or one, with no function, a ReLU or a GELU.
const EPILOGUES: [u64; 6] = [1, 2, 32, 4, 6, 36];
const HAS_BIAS: u64 = 4;

fn bytes_of(data_type: u64) -> Option<u64> {
    Some(match data_type {
        3 | 8 | 28 | 29 => 1,
        2 | 14 | 7 => 2,
        0 | 10 | 6 | 15 => 4,
        1 | 4 => 8,
        5 => 16,
        _ => return None,
    })
}

/// A C `int` that is not negative.
fn int(word: usize) -> Option<u64> {
    (word as i32).try_into().ok()
}

#[derive(Clone, Copy)]
struct Matrix {
    address: u64,
    element_bytes: u64,
    /// How many elements lie side by side, and how many such lines there are.
    lines: [u64; 2],
    leading: u64,
    batches: u64,
    stride: u64,
}

impl Matrix {
    fn hull(self) -> Option<Range<u64>> {
        let [length, lines] = self.lines;
        if length == 0 || lines == 0 || self.batches == 0 {
            return Some(self.address..self.address);
        }
        // A negative stride overflows.
        let last_line = self.leading.checked_mul(lines - 1)?.checked_add(self.stride.checked_mul(self.batches - 1)?)?;
        Some(self.address..last_line.checked_add(length)?.checked_mul(self.element_bytes)?.checked_add(self.address)?)
    }
}

fn scalars(addresses: [usize; 2], bytes: u64) -> impl Iterator<Item = Range<u64>> {
    addresses.into_iter().map(move |address| address as u64..(address as u64).saturating_add(bytes))
}

/// `handle, transa, transb, m, n, k, alpha, A.., B.., beta, C.., [batches]`.
pub fn product(form: Product, arguments: &Arguments, are_scalars_on_device: bool) -> Option<Effects> {
    let [_, turns_a, turns_b, m, n, k, alpha, ref rest @ ..] = *arguments;
    let (m, n, k, is_typed) = (int(m)?, int(n)?, int(k)?, form.element_bytes == 0);
    let each = 2 + usize::from(is_typed) + usize::from(form.is_batched);
    let batches = if form.is_batched { int(rest[3 * each + 1])? } else { 1 };
    let matrix = |words: &[usize], turns: usize, [rows, columns]: [u64; 2]| {
        Some(Matrix {
            address: words[0] as u64,
            element_bytes: if is_typed { bytes_of(int(words[1])?)? } else { form.element_bytes },
            lines: match int(turns)? {
                0 => [rows, columns],
                1 | 2 => [columns, rows],
                _ => return None,
            },
            leading: int(words[1 + usize::from(is_typed)])?,
            batches,
            stride: if form.is_batched { words[each - 1] as u64 } else { 0 },
        })
    };
    let (a, b) = (matrix(rest, turns_a, [m, k])?, matrix(&rest[each..], turns_b, [k, n])?);
    let (beta, c) = (rest[2 * each], matrix(&rest[2 * each + 1..], 0, [m, n])?);
    let scalars = scalars([alpha, beta], c.element_bytes.max(4)).filter(|_| are_scalars_on_device);
    let reads = [a.hull()?, b.hull()?].into_iter().chain(scalars).collect();
    Some(Effects { reads, output: c.hull()?, ..Effects::default() })
}

/// `handle, trans, m, n, alpha, A, lda, x, incx, beta, y, incy`.
pub fn product_with_vector(element_bytes: u64, arguments: &Arguments, are_scalars_on_device: bool) -> Option<Effects> {
    let [_, turns, m, n, alpha, a, leading, x, x_step, beta, y, y_step, ..] = *arguments;
    let hull = |address: usize, lines, leading| {
        Matrix { address: address as u64, element_bytes, lines, leading: int(leading)?, batches: 1, stride: 0 }.hull()
    };
    let (m, n) = (int(m)?, int(n)?);
    let (given, made) = if int(turns)? == 0 { (n, m) } else { (m, n) };
    let scalars = scalars([alpha, beta], element_bytes).filter(|_| are_scalars_on_device);
    let reads = [hull(a, [m, n], leading)?, hull(x, [1, given], x_step)?].into_iter().chain(scalars).collect();
    Some(Effects { reads, output: hull(y, [1, made], y_step)?, ..Effects::default() })
}

fn described_matrix(address: usize, layout: usize, attribute: Attribute) -> Option<(Matrix, u64)> {
    let get = |which, bytes| attribute(layout, which, bytes);
    // An older library has no such attributes.
    let is_plain = get(layout::PLANE_OFFSET, 8).unwrap_or(0) == 0 && get(layout::BATCH_MODE, 4).unwrap_or(0) == 0;
    let (rows, columns) = (get(layout::ROWS, 8)?, get(layout::COLUMNS, 8)?);
    let matrix = Matrix {
        address: address as u64,
        element_bytes: bytes_of(get(layout::TYPE, 4)?)?,
        lines: match get(layout::ORDER, 4).filter(|_| is_plain)? {
            0 => [rows, columns],
            1 => [columns, rows],
            _ => return None,
        },
        leading: get(layout::LEADING, 8)?,
        batches: get(layout::BATCHES, 4)?,
        stride: get(layout::BATCH_STRIDE, 8)?,
    };
    Some((matrix, rows))
}

/// `cublasLtMatmul`.
pub fn described_product(arguments: &Arguments, of_product: Attribute, of_layout: Attribute) -> Option<Effects> {
    let [_, product, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, _, workspace, bytes, ..] =
        *arguments;
    let get = |which, bytes| of_product(product, which, bytes);
    let epilogue = get(descriptor::EPILOGUE, 4).filter(|epilogue| EPILOGUES.contains(epilogue))?;
    descriptor::OTHER_POINTERS.iter().all(|&which| get(which, 8).unwrap_or(0) == 0).then_some(())?;

    let (output, rows) = described_matrix(d, d_layout, of_layout)?;
    let mut reads = Vec::new();
    for (address, layout) in [(a, a_layout), (b, b_layout), (c, c_layout)].into_iter().filter(|it| it.0 != 0) {
        reads.push(Matrix { batches: output.batches, ..described_matrix(address, layout, of_layout)?.0 }.hull()?);
    }
    let scale_bytes = bytes_of(get(descriptor::SCALE_TYPE, 4)?)?;
    match get(descriptor::POINTER_MODE, 4)? {
        0 => {}
        1 => reads.extend(scalars([alpha, beta], scale_bytes)),
        _ => return None,
    }
    if epilogue & HAS_BIAS != 0 {
        // By default a bias has the output's type, or where that is a byte a wider one.
        let usual = if output.element_bytes == 1 { scale_bytes } else { output.element_bytes };
        let element_bytes = get(descriptor::BIAS_TYPE, 4).and_then(bytes_of).unwrap_or(usual);
        let (address, stride) = (get(descriptor::BIAS, 8)?, get(descriptor::BIAS_STRIDE, 8)?);
        reads.push(Matrix { address, element_bytes, lines: [rows, 1], stride, ..output }.hull()?);
    }
    let workspace = workspace as u64..(workspace as u64).checked_add(bytes as u64)?;
    Some(Effects { reads, output: output.hull()?, workspace: Some(workspace), own_workspace: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: usize = 1 << 20;
    const B: usize = 2 << 20;
    const C: usize = 3 << 20;

    fn padded(given: &[usize]) -> Arguments {
        std::array::from_fn(|index| given.get(index).copied().unwrap_or(usize::MAX))
    }

    /// Each range as its start and its length.
    fn sizes(effects: Option<Effects>) -> Option<[Vec<(usize, u64)>; 2]> {
        let size = |range: Range<u64>| (range.start as usize, range.end - range.start);
        effects.map(|it| {
            [it.reads.clone(), it.writes().cloned().collect()].map(|ranges| ranges.into_iter().map(size).collect())
        })
    }

    #[test]
    fn a_product_names_its_matrices_as_they_are_turned_padded_and_batched() {
        let plain = padded(&[0, 1, 0, 2, 3, 5, 64, A, 8, B, 5, 128, C, 2]);
        let found = product(Product { element_bytes: 4, is_batched: false }, &plain, true);
        assert_eq!(sizes(found), Some([vec![(A, 52), (B, 60), (64, 4), (128, 4)], vec![(C, 24)]]));

        let batched = |stride| padded(&[0, 0, 1, 2, 3, 5, 0, A, 2, 2, 100, B, 2, 4, 0, 0, C, 0, 2, stride, 3]);
        let form = Product { element_bytes: 0, is_batched: true };
        assert_eq!(sizes(product(form, &batched(6), false)), Some([vec![(A, 420), (B, 38)], vec![(C, 72)]]));
        assert_eq!(sizes(product(form, &batched(6usize.wrapping_neg()), false)), None);

        let with_vector = padded(&[0, 1, 2, 3, 0, A, 4, B, 5, 0, C, 1]);
        assert_eq!(sizes(product_with_vector(8, &with_vector, false)), Some([vec![(A, 80), (B, 48)], vec![(C, 24)]]));
    }

    #[test]
    fn a_described_product_names_its_bias_and_its_workspace_and_is_unknown_with_any_other_pointer() {
        // Floats in 3 rows of 5, in the order that the layout's handle gives.
        let of_layout = |order, which: u32, _| [0, order as u64, 3, 5, 8, 1, 0].get(which as usize).copied();
        let arguments = padded(&[0, 0, 0, A, 0, B, 1, 0, 0, 0, C, 0, 0, 4096, 512]);
        let with = |attributes: &[(u32, u64)]| {
            let of_product = |_, which, _| Some(attributes.iter().find(|it| it.0 == which).map_or(0, |it| it.1));
            sizes(described_product(&arguments, &of_product, &of_layout))
        };
        let expected = [vec![(A, 140), (B, 84), (256, 12)], vec![(C, 140), (4096, 512)]];
        assert_eq!(with(&[(descriptor::EPILOGUE, 6), (descriptor::BIAS, 256)]), Some(expected));
        assert_eq!(with(&[(descriptor::EPILOGUE, 130)]), None);
        assert_eq!(with(&[(descriptor::EPILOGUE, 1), (21, 256)]), None);
    }
}
