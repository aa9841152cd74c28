//! Random index arithmetic, written both as PTX and as Rust, so that the tests know what a kernel really touches.

use fastrand::Rng;

/// The length of the table that [`Op::Table`] reads.
pub const TABLE: u32 = 1024;

pub fn table_entry(index: u32) -> u32 {
    (index * 389 + 17) % TABLE
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Add(i32),
    Mul(i32),
    Div(u32),
    Rem(u32),
    /// Signed, by the multiply and shifts that compilers emit for 7.
    MagicDiv7,
    /// Likewise for 3, unsigned and through 64 bits.
    MagicRem3,
    Shr(u32),
    And(u32),
    Or(u32),
    Xor(u32),
    Min(i32),
    Max(i32),
    /// Keeps the low 8 bits, with their sign, and adds 128.
    SignedByte,
    /// `n - 1 - i`.
    Reverse,
    /// `i == 0 ? n - 1 : i - 1`.
    Previous,
    /// The same through a branch.
    PreviousByBranch,
    AddScalar,
    /// Transposes tiles of this width and 4 rows.
    Transpose(u32),
    Table,
}

impl Op {
    pub fn random(rng: &mut Rng) -> Op {
        let small = rng.u32(2..9);
        match rng.u32(..22) {
            0..=2 => Op::Add(rng.i32(-3..40)),
            3 => Op::Add([i32::MIN, i32::MAX - 20][rng.usize(..2)]),
            4 | 5 => Op::Mul([2, 3, 33, -1, 1 << 27][rng.usize(..5)]),
            6 => Op::Div([small, 32, 100][rng.usize(..3)]),
            7 => Op::Rem([small, 32, 100][rng.usize(..3)]),
            8 => Op::MagicDiv7,
            9 => Op::MagicRem3,
            10 => Op::Shr([1, 5, 27][rng.usize(..3)]),
            11 => Op::And([31, !31, 0x3f0, 0x155, 1023][rng.usize(..5)]),
            12 => Op::Or([1, 32, 1024][rng.usize(..3)]),
            13 => Op::Xor([1, 33, u32::MAX][rng.usize(..3)]),
            14 => [Op::Min(rng.i32(..200).max(5)), Op::Max(rng.i32(0..20))][rng.usize(..2)],
            15 => Op::SignedByte,
            16 => Op::Reverse,
            17 => [Op::Previous, Op::PreviousByBranch][rng.usize(..2)],
            18 | 19 => Op::AddScalar,
            20 => Op::Transpose([small, 16][rng.usize(..2)]),
            _ => Op::Table,
        }
    }

    pub fn apply(self, i: u32, n: u32, scalar: u32) -> u32 {
        match self {
            Op::Add(more) => i.wrapping_add_signed(more),
            Op::Mul(factor) => i.wrapping_mul(factor as u32),
            Op::Div(divisor) => i / divisor,
            Op::Rem(divisor) => i % divisor,
            Op::MagicDiv7 => (i as i32 / 7) as u32,
            Op::MagicRem3 => i % 3,
            Op::Shr(bits) => i >> bits,
            Op::And(mask) => i & mask,
            Op::Or(mask) => i | mask,
            Op::Xor(mask) => i ^ mask,
            Op::Min(limit) => (i as i32).min(limit) as u32,
            Op::Max(limit) => (i as i32).max(limit) as u32,
            Op::SignedByte => (i32::from(i as i8) + 128) as u32,
            Op::Reverse => (n - 1).wrapping_sub(i),
            Op::Previous | Op::PreviousByBranch => i.checked_sub(1).unwrap_or(n - 1),
            Op::AddScalar => i.wrapping_add(scalar),
            Op::Transpose(width) => (i % width * 4).wrapping_add(i / width),
            Op::Table => table_entry(i % TABLE),
        }
    }

    /// Changes `%x`. `label` is free for its use.
    pub fn ptx(self, label: &str) -> String {
        match self {
            Op::Add(more) => format!("add.s32 %x, %x, {more};"),
            Op::Mul(factor) => format!("mul.lo.s32 %x, %x, {factor};"),
            Op::Div(divisor) => format!("div.u32 %x, %x, {divisor};"),
            Op::Rem(divisor) => format!("rem.u32 %x, %x, {divisor};"),
            Op::MagicDiv7 => {
                "mad.hi.s32 %t, %x, -1840700269, %x; shr.u32 %u, %t, 31; shr.s32 %t, %t, 2; add.s32 %x, %t, %u;".into()
            }
            Op::MagicRem3 => "mul.wide.u32 %w, %x, -1431655765; shr.u64 %w, %w, 33; cvt.u32.u64 %t, %w;
                              mad.lo.s32 %x, %t, -3, %x;"
                .into(),
            Op::Shr(bits) => format!("shr.u32 %x, %x, {bits};"),
            Op::And(mask) => format!("and.b32 %x, %x, {};", mask as i32),
            Op::Or(mask) => format!("or.b32 %x, %x, {mask};"),
            Op::Xor(mask) => format!("xor.b32 %x, %x, {};", mask as i32),
            Op::Min(limit) => format!("min.s32 %x, %x, {limit};"),
            Op::Max(limit) => format!("max.s32 %x, %x, {limit};"),
            Op::SignedByte => "cvt.s32.s8 %x, %x; add.s32 %x, %x, 128;".into(),
            Op::Reverse => "not.b32 %t, %x; add.s32 %x, %t, %n;".into(),
            Op::Previous => "setp.eq.u32 %p, %x, 0; selp.b32 %x, %n, %x, %p; sub.s32 %x, %x, 1;".into(),
            Op::PreviousByBranch => {
                format!("setp.ne.u32 %p, %x, 0; @%p bra {label}; mov.u32 %x, %n; {label}: sub.s32 %x, %x, 1;")
            }
            Op::AddScalar => "add.s32 %x, %x, %s;".into(),
            Op::Transpose(width) => {
                format!("div.u32 %t, %x, {width}; mad.lo.s32 %u, %t, -{width}, %x; mad.lo.s32 %x, %u, 4, %t;")
            }
            Op::Table => format!(
                "and.b32 %x, %x, {}; mov.u64 %w, table; mad.wide.u32 %w, %x, 4, %w; ld.const.u32 %x, [%w];",
                TABLE - 1
            ),
        }
    }
}
