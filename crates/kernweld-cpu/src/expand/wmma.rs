//! `wmma`. PTX leaves the layout of its fragments to the machine. Here, as on an H200, they are several fragments of `mma`.
//!
//! A *line* is a row of A or a column of B. Whichever has more lines is `mma`'s left operand, so for a wide shape the
//! result is held transposed.

use super::code::{Argument, Code, at, elements};
use super::only;
use kernweld_ptx::{Instruction, Operand, Type};

const SHAPES: [(&str, [i64; 3]); 5] = [
    ("m16n16k16", [16, 16, 16]),
    ("m32n8k16", [32, 8, 16]),
    ("m8n32k16", [8, 32, 16]),
    ("m16n16k8", [16, 16, 8]),
    ("m8n8k4", [8, 8, 4]),
];
const TYPES: [(&str, i64); 8] =
    [("f16", 2), ("bf16", 2), ("tf32", 4), ("f32", 4), ("f64", 8), ("s8", 1), ("u8", 1), ("s32", 4)];

#[derive(Clone, Copy)]
struct Shape {
    /// Lines of the left operand, and of the right.
    left: i64,
    right: i64,
    depth: i64,
    is_wide: bool,
}

pub fn any(code: &mut Code, it: &Instruction) -> Option<()> {
    let &(name, [m, n, depth]) = SHAPES.iter().find(|(name, _)| it.has(name))?;
    let shape = Shape { left: m.max(n), right: m.min(n), depth, is_wide: m < n };
    let types = it.modifiers.iter().filter_map(|word| TYPES.iter().copied().find(|(name, _)| name == word));
    let types: Vec<_> = types.collect();
    let known = [&TYPES.map(|(name, _)| name)[..], &[name, "sync", "aligned", "row", "col"]].concat();
    if it.has("mma") {
        only(it, &[&known[..], &["mma", "satfinite", "rn"]].concat())?;
        return multiply(code, it, shape, &types.iter().map(|&(name, _)| name).collect::<Vec<_>>());
    }
    only(it, &[&known[..], &["load", "store", "a", "b", "c", "d", "global", "shared", "shared::cta"]].concat())?;
    access(code, it, shape, types.first()?.1)
}

impl Shape {
    /// Where each 8 lines of the left operand start within one `mma`.
    fn halves(self) -> impl Iterator<Item = i64> + Clone {
        (0..self.left.min(16)).step_by(8)
    }

    /// For each register of lane 0, its line and its place along it.
    fn operand(self, is_left: bool, each: i64) -> Vec<(i64, i64)> {
        let (lines, together) = if is_left { (self.left, self.left.min(16)) } else { (self.right, 8) };
        let mut places = Vec::new();
        for tile in (0..lines).step_by(together as usize) {
            for along in (0..self.depth).step_by(4 * each as usize) {
                places.extend((0..together).step_by(8).map(|half| (tile + half, along)));
            }
        }
        places
    }

    /// Where each `mma`'s result starts, as a line of each operand.
    fn tiles(self) -> impl Iterator<Item = (i64, i64)> {
        (0..self.left).step_by(16).flat_map(move |left| (0..self.right).step_by(8).map(move |right| (left, right)))
    }

    fn result(self, each: i64) -> Vec<(i64, i64)> {
        let rows = self.tiles().flat_map(|(left, right)| self.halves().map(move |half| (left + half, right)));
        rows.flat_map(|(line, first)| (first..first + 2).step_by(each as usize).map(move |at| (line, at))).collect()
    }
}

fn access(code: &mut Code, it: &Instruction, shape: Shape, bytes: i64) -> Option<()> {
    let is_load = it.has("load");
    let (([data, address, stride @ ..], true) | ([address, data, stride @ ..], false)) = (&it.operands[..], is_load)
    else {
        return None;
    };
    let each = (4 / bytes).max(1);
    // How many neighbours along a line a lane has, the extents across and along lines, and whether lines are rows.
    let (places, neighbours, [lines, length], are_rows) = if it.has("a") || it.has("b") {
        let is_left = it.has("a") != shape.is_wide;
        (shape.operand(is_left, each), each, [if is_left { shape.left } else { shape.right }, shape.depth], it.has("a"))
    } else {
        (shape.result(each.min(2)), 2, [shape.left, shape.right], !shape.is_wide)
    };
    // An `f16` operand always has eight registers, and repeats itself to fill them.
    let (data, repeats) = (elements(data), it.has("f16") && (it.has("a") || it.has("b")));
    (data.len() == if repeats { 8 } else { places.len() }).then_some(())?;

    let is_contiguous = are_rows == it.has("row");
    let stride = stride.first().cloned().unwrap_or(Operand::Int(if is_contiguous { length } else { lines }));
    (it.space().is_some() || address.symbol().is_none()).then_some(())?;
    let space = it.space().map_or(String::new(), |space| format!(".{}", space.name()));
    let (start, (line, quarter)) = (code.address(address)?, code.row_and_quarter());
    let along = code.get("mul.lo.u32", &[&quarter, &neighbours]);
    let (major, minor) = if is_contiguous { (line, along) } else { (along, line) };
    let pitch = code.get("mul.lo.u32", &[&stride, &bytes]);
    let start = code.get("mad.wide.u32", &[&minor, &bytes, &start]);
    let start = code.get("mad.wide.u32", &[&major, &pitch, &start]);

    code.sync_warp();
    let (parts, bits) = if is_contiguous { (1, 8 * bytes * each) } else { (each, 8 * bytes) };
    for (register, &(line, along)) in data.iter().zip(&places) {
        let mut whole = if is_load { 0.operand() } else { register.clone() };
        for part in 0..parts {
            let (major, minor) = if is_contiguous { (line, along) } else { (along + part, line) };
            let place = at(code.get("mad.wide.u32", &[&pitch, &major, &start]), minor * bytes);
            if is_load {
                let piece = code.register(if bits == 64 { Type::B64 } else { Type::B32 });
                code.put(&format!("ld{space}.b{bits}"), &[&piece, &place]);
                whole = if part == 0 { piece } else { code.get("bfi.b32", &[&piece, &whole, &(part * bits), &bits]) }
                    .operand();
            } else {
                let piece =
                    if part == 0 { whole.clone() } else { code.get("shr.b32", &[&whole, &(part * bits)]).operand() };
                code.put(&format!("st{space}.b{bits}"), &[&place, &piece]);
            }
        }
        if is_load {
            code.put(&format!("mov.b{}", 8 * bytes * each), &[register, &whole]);
        }
    }
    for (register, earlier) in data.iter().skip(places.len()).zip(data) {
        code.put("mov.b32", &[register, earlier]);
    }
    code.sync_warp();
    Some(())
}

fn multiply(code: &mut Code, it: &Instruction, shape: Shape, types: &[&str]) -> Option<()> {
    let [d, a, b, c] = &it.operands[..] else { return None };
    let (d_type, a_type, b_type, c_type) = match *types {
        [d, c] => (d, "f16", "f16", c),
        [d, a, b, c] => (d, a, b, c),
        _ => return None,
    };
    let ((left, left_type), (right, right_type)) =
        if shape.is_wide { ((b, b_type), (a, a_type)) } else { ((a, a_type), (b, b_type)) };
    let each = (4 / TYPES.iter().find(|(name, _)| *name == a_type)?.1).max(1);
    let (steps, halves, tiles) = ((shape.depth / (4 * each)) as usize, shape.halves().count(), shape.tiles().count());
    let limit = if it.has("satfinite") { ".satfinite" } else { "" };
    // The hardware takes `tf32` in two goes, and rounds after each.
    let goes = if a_type == "tf32" { steps.max(1) } else { 1 };
    let (rows, depth) = (8 * halves, shape.depth / goes as i64);
    let name = format!("mma.sync.aligned.m{rows}n8k{depth}.row.col{limit}.{d_type}.{left_type}.{right_type}.{c_type}");
    let share = |operand: &Operand, index: usize, count: usize| {
        elements(operand).get(index * count..(index + 1) * count).map(<[_]>::to_vec)
    };
    // Results are kept aside until the end, since any of their registers may also be a source.
    let (mut results, bits) = (Vec::new(), if d_type == "f64" { Type::B64 } else { Type::B32 });
    for (tile, (row, column)) in shape.tiles().enumerate() {
        let mut sums = share(c, tile, elements(c).len() / tiles)?;
        for go in 0..goes {
            let left = share(left, row as usize / 16 * goes + go, halves * steps / goes)?;
            let right = share(right, column as usize / 8 * goes + go, steps / goes)?;
            let fresh = (0..elements(d).len() / tiles).map(|_| code.register(bits).operand()).collect();
            let addends = std::mem::replace(&mut sums, fresh);
            code.put(&name, &[&sums, &left, &right, &addends]);
        }
        results.extend(sums);
    }
    elements(d).iter().zip(&results).for_each(|(to, sum)| code.put(&format!("mov.{}", bits.name()), &[to, sum]));
    (results.len() == elements(d).len()).then_some(())
}
