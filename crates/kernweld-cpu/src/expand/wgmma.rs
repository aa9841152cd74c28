//! `wgmma`. Each of the four warps has 16 rows of the result, laid out as for `mma`, so it loads its own fragments from
//! shared memory and multiplies them one tile of 8 columns at a time.

use super::code::{Argument, Code, at, elements};
use kernweld_ptx::{Instruction, Operand, Reg, Type};

pub fn any(code: &mut Code, it: &Instruction) -> Option<()> {
    let words: Vec<_> = it.modifiers.iter().map(|word| word.as_str()).filter(|&word| word != "satfinite").collect();
    let (shape, total, a_type, b_type) = match words[..] {
        ["fence" | "commit_group" | "wait_group", "sync", "aligned"] => return Some(()),
        ["mma_async", "sync", "aligned", shape, total, a_type, b_type] => (shape, total, a_type, b_type),
        _ => return None,
    };
    let (depth, signs) = match a_type {
        "f16" | "bf16" => (16, 0x8000_8000),
        "tf32" => (8, 0x8000_0000),
        "e4m3" | "e5m2" => (32, 0x8080_8080),
        "s8" | "u8" => (32, 0),
        _ => return None,
    };
    let [Operand::Vector(sums), a, b, keeps_sums, options @ ..] = &it.operands[..] else { return None };
    let sums = sums.chunks(if total == "f16" { 2 } else { 4 });
    (shape == format!("m64n{}k{depth}", 8 * sums.len())).then_some(())?;
    let number = |option: &Operand| if let Operand::Int(number) = option { Some(*number) } else { None };
    let options: Vec<_> = options.iter().map(number).collect::<Option<_>>()?;
    let (scales, a_is_turned, b_is_turned) = match options[..] {
        [] => ([1, 1], 0, 0),
        [a, b] => ([a, b], 0, 0),
        [a, b, b_is_turned] if depth == 16 => ([a, b], 0, b_is_turned),
        [a, b, a_is_turned, b_is_turned] if depth == 16 => ([a, b], a_is_turned, b_is_turned),
        _ => return None,
    };

    let (row, quarter) = code.row_and_quarter();
    let a = if let Operand::Vector(_) = a {
        elements(a).iter().map(|it| code.get("mov.b32", &[it])).collect()
    } else {
        let warp = code.get("mov.u32", &[&Operand::Special("warpid".into())]);
        let warp = code.get("and.b32", &[&warp, &3]);
        let (matrix, upper) = (Matrix::new(code, a, a_is_turned != 0), code.get("mad.lo.u32", &[&warp, &16, &row]));
        let lower = code.get("add.u32", &[&upper, &8]);
        let (upper, lower) = (matrix.load(code, upper, quarter), matrix.load(code, lower, quarter));
        vec![upper[0], lower[0], upper[1], lower[1]]
    };
    let flips = if scales[0] == scales[1] { 0 } else { signs };
    let a: Vec<_> = a.iter().map(|it| code.get("xor.b32", &[it, &flips])).collect();
    let b = Matrix::new(code, b, b_is_turned != 0);
    let limit = if it.has("satfinite") { ".satfinite" } else { "" };
    // This modifier is our own.
    let manner = if a_type.starts_with('e') { ".coarse" } else { limit };
    let name = format!("mma.sync.aligned.m16n8k{depth}.row.col{manner}.{total}.{a_type}.{b_type}.{total}");
    for (first, sums) in (0..).step_by(8).zip(sums) {
        let column = code.get("add.u32", &[&row, &first]);
        let b = b.load(code, column, quarter).to_vec();
        let c: Vec<_> = sums.iter().map(|sum| code.get("selp.b32", &[sum, &0, keeps_sums])).collect();
        code.put(&name, &[&sums.to_vec(), &a, &b, &c]);
    }
    Some(())
}

/// An operand in shared memory, from its descriptor. A *line* is a row of the left operand or a column of the right.
/// The matrix is made of cores of 8 runs, which are `width` bytes apart. A run is part of a line, or if `is_turned`
/// goes across the lines.
struct Matrix {
    start: Reg,
    /// The base 2 logarithm of a run's bytes.
    width: Reg,
    /// From one core to the next: across the lines, and along them.
    across: Reg,
    along: Reg,
    /// The bits of an address that the swizzle flips.
    swizzle: Reg,
    is_turned: bool,
}

impl Matrix {
    fn new(code: &mut Code, descriptor: &Operand, is_turned: bool) -> Matrix {
        let [low, high] = [(); 2].map(|()| code.register(Type::B32));
        code.put("mov.b64", &[&vec![low, high], descriptor]);
        let [start, leading, stride] = [(low, 0), (low, 16), (high, 0)].map(|(word, place)| {
            let field = code.get("bfe.u32", &[&word, &place, &14]);
            code.get("shl.b32", &[&field, &4])
        });
        let base_offset = code.get("bfe.u32", &[&high, &17, &3]);
        let has_base_offset = code.get("setp.ne.u32", &[&base_offset, &0]);
        code.put_if(has_base_offset, "trap", &[]);

        let mode = code.get("shr.u32", &[&high, &30]);
        let (is_swizzled, swizzled_width) = (code.get("setp.ne.u32", &[&mode, &0]), code.get("sub.u32", &[&8, &mode]));
        let width = code.get("selp.u32", &[&swizzled_width, &4, &is_swizzled]);
        let bytes = code.get("shl.b32", &[&1, &width]);
        let if_swizzled: [&dyn Argument; 2] = if is_turned { [&leading, &stride] } else { [&stride, &16] };
        let across = code.get("selp.u32", &[if_swizzled[0], &stride, &is_swizzled]);
        let along = code.get("selp.u32", &[if_swizzled[1], &leading, &is_swizzled]);
        Matrix { start, width, across, along, swizzle: code.get("sub.u32", &[&bytes, &16]), is_turned }
    }

    /// The two registers that a lane holds of a line, whose 32 bytes are two halves of four quarters.
    fn load(&self, code: &mut Code, line: Reg, quarter: Reg) -> [Reg; 2] {
        let (core, run, byte) = if self.is_turned {
            let byte = code.get("shl.b32", &[&line, &1]);
            let (core, run) = (code.get("shr.u32", &[&byte, &self.width]), code.get("shl.b32", &[&quarter, &1]));
            (core, run, code.get("bfe.u32", &[&byte, &0, &self.width]))
        } else {
            let (core, run) = (code.get("shr.u32", &[&line, &3]), code.get("and.b32", &[&line, &7]));
            (core, run, code.get("shl.b32", &[&quarter, &2]))
        };
        let mut first = code.get("mad.lo.u32", &[&core, &self.across, &self.start]);
        for part in [code.get("shl.b32", &[&run, &self.width]), byte] {
            first = code.get("add.u32", &[&first, &part]);
        }
        [first, code.get("add.u32", &[&first, &self.along])].map(|address| {
            if !self.is_turned {
                return self.fetch(code, "ld.shared.b32", address);
            }
            let bytes = code.get("add.u32", &[&self.swizzle, &16]);
            let next_run = code.get("add.u32", &[&address, &bytes]);
            let halves = [address, next_run].map(|address| self.fetch(code, "ld.shared.b16", address)).to_vec();
            code.get("mov.b32", &[&halves])
        })
    }

    fn fetch(&self, code: &mut Code, load: &str, address: Reg) -> Reg {
        let higher = code.get("shr.u32", &[&address, &3]);
        let flips = code.get("and.b32", &[&higher, &self.swizzle]);
        let address = code.get("xor.b32", &[&address, &flips]);
        code.get(load, &[&at(address, 0)])
    }
}
