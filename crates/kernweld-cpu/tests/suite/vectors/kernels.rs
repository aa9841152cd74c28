//! Random kernels with no race, in which values are uniform, regular or arbitrary across a warp.
//!
//! `r0` to `r7`, `d0` to `d3`, `h0`, `h1` and `p0` to `p3` hold values, and the other registers are scratch. `extra`
//! points to [`TABLE_WORDS`] that nothing writes, then as many that atomics update, and then each thread's own.

use fastrand::Rng;

pub const TABLE_WORDS: usize = 4096;
pub const OWN_WORDS: usize = 48;
pub const DECLARATIONS: &str = ".shared .align 16 .b32 tile[1024]; .shared .b32 counts[8];";

const WORDS: [u32; 30] = [
    0,
    1,
    2,
    3,
    7,
    16,
    31,
    32,
    33,
    63,
    64,
    255,
    0x7fff,
    0x8000,
    0x007f_ffff,
    0x0080_0000,
    0x3f00_0000,
    0x3f80_0000,
    0x4020_0000,
    0x4f00_0000,
    0x4f80_0000,
    0x5f00_0000,
    0x7f80_0000,
    0x7fc0_0001,
    0x7fff_fff0,
    0x7fff_ffff,
    0x8000_0000,
    0xff80_0000,
    0xffff_fff0,
    0xffff_ffff,
];
/// The upper words of doubles at the ends of the integers' ranges, and of their own.
const UPPER_WORDS: [u32; 8] =
    [0x3ff0_0000, 0x41e0_0000, 0xc1e0_0000, 0x41f0_0000, 0x43e0_0000, 0x43f0_0000, 0x7ff0_0000, 0xfff0_0000];

/// In a template, `R`, `D`, `H` and `P` are registers, `I` is a 32-bit register or number, `J` is a 64-bit one, and
/// `(a|b)` is a choice.
const ARITHMETIC: &[&str] = &[
    "(add|sub|mul.lo|mul.hi|min|max|div|rem).(s32|u32) R, R, I;",
    "(add|sub|mul.lo).s32 R, R, I;",
    "(and|or|xor|shl).b32 R, R, I;",
    "shr.(s32|u32) R, R, I;",
    "(shl.b32|shr.u32|shr.s32|and.b32|or.b32|xor.b32|div.u32|rem.u32|div.s32|rem.s32) R, (t|g|lane|R), (1|3|4|5|8|31|32|96);",
    "mad.lo.s32 R, (t|g|b), (1|2|-1|34), I;",
    "(add|sub|mul.lo|mul.hi|min|max|div|rem).(s64|u64) D, D, J;",
    "(and|or|xor).b64 D, D, J;",
    "(shl.b64|shr.s64|shr.u64) D, D, I;",
    "(add|sub|mul.lo|mul.hi|min|max|div|rem).(s16|u16) H, H, H;",
    "(shl.b16|shr.s16|shr.u16) H, H, I;",
    "mul.wide.(s32|u32) D, R, I;",
    "mad.wide.(s32|u32) D, R, I, D;",
    "(abs.s32|neg.s32|not.b32|popc.b32|clz.b32|brev.b32|bfind.s32|bfind.u32) R, R;",
    "(abs.s64|neg.s64|not.b64|brev.b64) D, D;",
    "(popc|clz).b64 R, D;",
    "(bfe.s32|bfe.u32|prmt.b32|shf.l.wrap.b32|shf.r.clamp.b32|sad.s32|dp4a.s32.u32|mad24.lo.s32) R, R, I, I;",
    "add.cc.u32 R, R, I; addc.u32 R, R, I;",
    "add.sat.s32 R, R, I;",
    "cvt.(s64|u64).(s32|u32) D, R;",
    "cvt.(u32|sat.s32).s64 R, D;",
    "cvt.(s32.s16|u32.u16|s32.s8) R, H;",
    "cvt.u16.u32 H, R;",
    "mov.b64 D, {R, R};",
    "mov.b64 {r8, R}, D;",
    "mov.u32 R, (t|g|b|lane|%tid.x|%tid.y|%tid.z|%warpid|%lanemask_lt|%nctaid.x|I);",
    "(add.rn|sub.rn|mul.rn|div.rn|min|max|min.NaN|add.rn.ftz|mul.rn.sat|add.rz|mul.rm|copysign).f32 R, R, R;",
    "fma.(rn|rn.ftz|rp).f32 R, R, R, R;",
    "fma.rn.f32 R, R, (0f3e800000|R), (0fbf800000|R);",
    "(sqrt.rn|rcp.rn|rsqrt.approx|abs|neg|sin.approx|cos.approx|tanh.approx|ex2.approx|lg2.approx).f32 R, R;",
    "cvt.(rni|rzi|rmi|rpi).(s32|u32|f32).f32 R, R;",
    "cvt.(rni|rzi).(s64|u64).f32 D, R;",
    "cvt.(rzi.s32|rmi.u32|rn.f32).f64 R, D;",
    "cvt.(rzi.s64|rni.u64).f64 D, D;",
    "cvt.rzi.(s16|u16).f32 H, R;",
    "cvt.rn.f32.(s32|u32) R, R;",
    "cvt.rn.f32.(s64|u64) R, D;",
    "cvt.(rn.f64.s32|rn.f64.u32|f64.f32) D, R;",
    "cvt.rn.f64.(s64|u64) D, D;",
    "cvt.rn.(f16|bf16).f32 H, R;",
    "cvt.f32.(f16|bf16) R, H;",
    "(add.rn|mul.rn|max).f16 H, H, H;",
    // The payload of a double's NaN is not promised.
    "(add.rn|sub.rn|mul.rn|div.rn|min|max|add.rz).f64 d4, D, D; testp.number.f64 p4, d4; selp.b64 D, d4, 5, p4;",
    "fma.rn.f64 d4, D, D, D; testp.number.f64 p4, d4; selp.b64 D, d4, 5, p4;",
    "(sqrt.rn.f64|cvt.rmi.f64.f64) d4, D; testp.number.f64 p4, d4; selp.b64 D, d4, 5, p4;",
    "selp.b32 R, I, I, P;",
    "selp.b64 D, J, J, P;",
    "selp.b16 H, H, H, P;",
    "(and|or|xor).pred P, P, P;",
    "not.pred P, P;",
];

const TESTS: &[&str] = &[
    "setp.(eq|ne|lt|le|gt|ge).(s32|u32) Q, R, I;",
    "setp.(eq|ne|lt|le|gt|ge).(s32|u32) Q, (t|g|lane|b), (0|1|5|16|31|32|40|64|100|R);",
    "setp.(eq|lt|ge).(s64|u64) Q, D, J;",
    "setp.(ne|lt).(s16|u16) Q, H, H;",
    "setp.(eq|ne|lt|ge|ltu|geu|neu|nan).f32 Q, R, R;",
    "setp.(le|gtu).f64 Q, D, D;",
    "and.b32 r8, R, (1|2|6); setp.eq.u32 Q, r8, 0;",
    "mov.pred Q, P;",
];

/// Each sets `r8` to less than 512, and most leave neighbouring lanes near each other.
const INDICES: &[&str] = &[
    "and.b32 r8, R, 511;",
    "and.b32 r8, (t|g|b), 511;",
    "mov.u32 r8, (lane|%warpid|%tid.z|7);",
    "mad.lo.u32 r8, lane, (1|2|3|-1), 40;",
    "and.b32 r8, b, 255; add.u32 r8, r8, lane;",
    "shr.u32 r8, t, (1|2|3|4);",
    "rem.u32 r8, g, (5|48|500);",
    "and.b32 r8, %tid.x, 63; and.b32 r9, %tid.y, 7; mad.lo.u32 r8, r9, 34, r8;",
];

/// Each reaches the address in `d5`, which is a multiple of the size beside it.
const ACCESSES: &[(u32, &str, &str)] = &[
    (1, "(u8|s8)", "R"),
    (2, "(u16|s16)", "R"),
    (4, "(u32|f32)", "R"),
    (4, "u32", "R"),
    (8, "(u64|f64)", "D"),
    (8, "v2.u32", "{r0, r5}"),
    (16, "v4.f32", "{r1, r2, r6, r7}"),
    (16, "v2.u64", "{d0, d3}"),
];

const COLLECTIVES: &[&str] = &[
    "shfl.sync.(up|down|bfly|idx).b32 R, R, I, (31|0|0x181f|0x1000), M;",
    "shfl.sync.(up|down|bfly|idx).b32 R|P, R, (1|2|16), (31|0|0x101f), M;",
    "vote.sync.(all|any|uni).pred P, P, M;",
    "vote.sync.ballot.b32 R, P, M;",
    "redux.sync.(add.u32|min.s32|max.s32|min.u32|max.u32|and.b32|or.b32|xor.b32) R, R, M;",
    "bar.warp.sync M;",
];

fn word(random: &mut Rng) -> u32 {
    match random.u32(..8) {
        0 => random.u32(..),
        1 => (random.f32() * 200.0 - 100.0).to_bits(),
        2 => UPPER_WORDS[random.usize(..UPPER_WORDS.len())],
        _ => WORDS[random.usize(..WORDS.len())],
    }
}

pub fn table(random: &mut Rng) -> Vec<u32> {
    (0..TABLE_WORDS).map(|_| word(random)).collect()
}

/// Which threads are sure to come to a place together, if any of them do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Together {
    Nobody,
    Warp,
    Block,
}

pub struct Writer<'a> {
    random: &'a mut Rng,
    pub text: String,
    labels: u32,
    threads: u32,
    grid_threads: u32,
    /// Whether a collective lies where lanes have parted, so that the kernel need not run in vectors.
    pub may_stay_scalar: bool,
}

impl<'a> Writer<'a> {
    pub fn new(random: &'a mut Rng, blocks: u32, threads: u32) -> Writer<'a> {
        let (text, grid_threads) = (String::new(), blocks * threads);
        let mut writer = Writer { random, text, labels: 0, threads, grid_threads, may_stay_scalar: false };
        writer.put(".local .align 16 .b32 own[16]; .reg .b32 n<4>, limit<4>; .reg .pred q<4>;");
        for (name, ty, count) in [('r', "b32", 8), ('d', "b64", 4), ('h', "b16", 2), ('p', "pred", 4)] {
            writer.text.extend((0..count).map(|index| format!("mov.{ty} {name}{index}, 0; ")));
        }
        writer.put("mov.u32 r8, tile; mad.lo.u32 r15, t, 4, r8; st.shared.u32 [r15], g;");
        writer.put("and.b32 r8, t, 7; mov.u32 r9, counts; mad.lo.u32 r14, r8, 4, r9; st.shared.u32 [r14], 0;");
        (0..4).for_each(|row| writer.put(&format!("st.local.v4.u32 [own+{}], {{t, b, g, lane}};", 16 * row)));
        writer.put("bar.sync 0;");
        for register in 0..8 {
            writer.pick(INDICES);
            let load =
                format!("mad.wide.u32 d5, r8, 4, extra; ld.global.u32 r{register}, [d5+{}];", 2048 * (register % 4));
            writer.pick(&[&load, &load, &format!("add.u32 r{register}, (t|g|b|lane), N;")]);
        }
        for register in 0..4 {
            writer.pick(&[&format!("mov.b64 d{register}, {{R, R}};"), &format!("cvt.s64.s32 d{register}, R;")]);
            writer.put(&format!("cvt.u16.u32 h{}, R; setp.lt.s32 p{register}, R, R;", register % 2));
        }
        writer.statements(24, 0, Together::Block, None);
        (0..8).for_each(|register| writer.keep(&format!("r{register}")));
        for register in 0..4 {
            writer.put(&format!("mov.b64 {{r8, r9}}, d{register}; selp.b32 r10, 3, 8, p{register};"));
            writer.put(&format!("cvt.u32.u16 r11, h{};", register % 2));
            ["r8", "r9", "r10", "r11"].into_iter().for_each(|register| writer.keep(register));
        }
        writer.put("bar.sync 0; ld.shared.u32 r8, [r14]; add.u32 x, x, r8;");
        writer
    }

    fn put(&mut self, template: &str) {
        let (random, mut rest, mut chosen) = (&mut *self.random, template, String::new());
        while let Some((before, (choices, after))) =
            rest.split_once('(').and_then(|it| Some((it.0, it.1.split_once(')')?)))
        {
            let choices: Vec<_> = choices.split('|').collect();
            chosen.extend([before, choices[random.usize(..choices.len())]]);
            rest = after;
        }
        for piece in (chosen + rest).split_inclusive([' ', ',', ';', '{', '}', '|', '@', '!']) {
            let (name, end) = piece.split_at(piece.len() - 1);
            self.text += &match name {
                "I" | "J" if random.bool() => (word(random) as i32).to_string(),
                "N" => (word(random) as i32).to_string(),
                "R" | "I" => format!("r{}", random.u32(..8)),
                "D" | "J" => format!("d{}", random.u32(..4)),
                "H" => format!("h{}", random.u32(..2)),
                "P" => format!("p{}", random.u32(..4)),
                _ => name.into(),
            };
            self.text += end;
        }
        self.text.push('\n');
    }

    fn pick(&mut self, templates: &[&str]) {
        let template = templates[self.random.usize(..templates.len())];
        self.put(template);
    }

    fn pick_with(&mut self, templates: &[&str], name: &str, meaning: &str) {
        let template = templates[self.random.usize(..templates.len())];
        self.put(&template.replace(name, meaning));
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("l{}", self.labels)
    }

    /// Folds a value into the thread's answer.
    fn keep(&mut self, register: &str) {
        self.put(&format!("shf.l.wrap.b32 x, x, x, 5; mad.lo.u32 x, x, 31, {register};"));
    }

    /// Sets `p5`, and says which threads agree on it.
    fn condition(&mut self) -> Together {
        let (together, test) = match self.random.u32(..6) {
            0 => (Together::Block, "setp.(lt|ne).u32 p5, b, (1|2);"),
            1 => (Together::Block, "ld.global.u32 r8, [extra+(0|4|8|12)]; setp.lt.u32 p5, r8, 300;"),
            2 => (Together::Warp, "setp.(eq|lt|ge).u32 p5, %warpid, 1;"),
            _ => (Together::Nobody, &*TESTS[self.random.usize(..TESTS.len())].replace('Q', "p5")),
        };
        self.put(test);
        together
    }

    /// `ends` are the labels that continue and leave the loop around, if lanes may part in it.
    fn statements(&mut self, most: u32, depth: u32, together: Together, ends: Option<&[String; 2]>) {
        for _ in 0..self.random.u32(most / 2..=most) {
            match self.random.u32(..40) {
                0..3 if depth < 3 => self.branch(depth, together, ends),
                3..5 if depth < 3 => self.repeat(depth, together),
                5..7 if together == Together::Block => self.exchange(),
                7..10 if together >= Together::Warp => self.pick_with(COLLECTIVES, "M", "-1"),
                10 if self.random.u32(..8) == 0 => {
                    self.may_stay_scalar |= together == Together::Nobody;
                    self.put("activemask.b32 r13;");
                    self.pick_with(COLLECTIVES, "M", "r13");
                }
                11 if self.random.u32(..4) == 0 => {
                    self.put("st.global.u32 [mine], x; rem.u32 r8, R, 7; setp.eq.u32 p5, r8, 3; @p5 (ret|exit);");
                }
                12..15 if ends.is_some() => {
                    self.condition();
                    let end = &ends.expect("it was tested")[self.random.usize(..2)];
                    self.put(&format!("@p5 bra {end};"));
                }
                15..21 => self.access(),
                21..24 => self.pick_with(TESTS, "Q", "P"),
                24 => self.put("@(P|!P) (add.u32|xor.b32) R, R, I;"),
                25..28 => self.keep("R"),
                _ => self.pick(ARITHMETIC),
            }
        }
    }

    fn branch(&mut self, depth: u32, together: Together, ends: Option<&[String; 2]>) {
        let (agree, otherwise, end) = (self.condition(), self.label(), self.label());
        let together = if agree < together { agree } else { together };
        self.put(&format!("@(p5|!p5) bra {otherwise};"));
        self.statements(6, depth + 1, together, ends);
        self.put(&format!("bra {end}; {otherwise}:"));
        if self.random.bool() {
            self.statements(6, depth + 1, together, ends);
        }
        self.put(&format!("{end}:"));
    }

    fn repeat(&mut self, depth: u32, together: Together) {
        let (top, ends, parts) = (self.label(), [self.label(), self.label()], self.random.bool());
        let (first, limit) = if parts { ("(0|lane|t)", "(R|t|g|b)") } else { ("0", "(b|2)") };
        self.put(&format!("and.b32 n{depth}, {first}, 3; and.b32 limit{depth}, {limit}, 3; {top}:"));
        self.statements(8, depth + 1, if parts { Together::Nobody } else { together }, parts.then_some(&ends));
        self.put(&format!("{}: add.u32 R, R, (1|32|n{depth}); add.u32 n{depth}, n{depth}, 1;", ends[0]));
        self.put(&format!("setp.le.u32 q{depth}, n{depth}, limit{depth}; @q{depth} bra {top}; {}:", ends[1]));
    }

    fn exchange(&mut self) {
        self.put("st.shared.u32 [r15], R; bar.sync 0;");
        self.pick(INDICES);
        self.put(&format!("rem.u32 r8, r8, {}; mov.u32 r9, tile; mad.lo.u32 r8, r8, 4, r9;", self.threads));
        self.put("ld.shared.u32 R, [r8]; (bar.sync 0|bar.red.popc.u32 R, 0, P|bar.red.or.pred P, 0, P|bar.red.and.pred P, 0, P);");
    }

    fn access(&mut self) {
        let (bytes, ty, value) = ACCESSES[self.random.usize(..ACCESSES.len())];
        let either = [format!("ld.SPACE.{ty} {value}, [d5];"), format!("st.SPACE.{ty} [d5], {value};")];
        let either = [&*either[0], &either[1]];
        self.pick(INDICES);
        match self.random.u32(..9) {
            // An index that wraps in the middle of a warp. The lanes before that point would go astray.
            8 => {
                let (ty, start, shift) =
                    [("u32", 0, 0), ("s32", 1u32 << 31, u64::from(bytes) << 31)][self.random.usize(..2)];
                self.put(&format!(
                    "add.u32 r8, r8, {}; setp.lt.{ty} p4, r8, {};",
                    start.wrapping_sub(20) as i32,
                    (start + 512) as i32
                ));
                self.put(&format!("mad.wide.{ty} d5, r8, {bytes}, extra; add.u64 d5, d5, {shift};"));
                self.put(&format!("@p4 {}", either[0].replace("SPACE", "global")));
            }
            0..3 => {
                self.put(&format!(
                    "mad.wide.(u32|s32) d5, r8, {bytes}, extra; ld.(global|global.nc).{ty} {value}, [d5];"
                ));
            }
            // Each size has a row of its own, in which threads lie in order, in reverse, or apart.
            3..6 => {
                let (all, layout) = (self.grid_threads, self.random.u32(..3));
                let row = 8 * TABLE_WORDS as u32
                    + all.next_multiple_of(16) * [bytes, 32 + bytes, 64 + 2 * bytes][layout as usize];
                self.put(
                    ["mov.u32 r8, g;", &format!("sub.u32 r8, {}, g;", all - 1), "add.u32 r8, g, g;"][layout as usize],
                );
                self.put(&format!("mad.wide.(u32|s32) d5, r8, {bytes}, extra; add.u64 d5, d5, {row};"));
                self.pick_with(&either, "SPACE", "global");
            }
            6 => {
                self.put(&format!("and.b32 r8, r8, 3; mov.u64 d5, own; mad.wide.u32 d5, r8, {bytes}, d5;"));
                self.pick_with(&either, "SPACE", "local");
            }
            // Each word has one kind of update, so that their order does not matter.
            _ => {
                let updates = ["add.u32", "max.s32", "min.s32", "xor.b32"];
                let kind = self.random.usize(..updates.len());
                self.put(&format!(
                    "mad.wide.u32 d5, r8, 16, extra; red.global.{} [d5+{}], R;",
                    updates[kind],
                    4 * (TABLE_WORDS + kind)
                ));
                self.put("red.shared.add.u32 [r14], R;");
            }
        }
    }
}
