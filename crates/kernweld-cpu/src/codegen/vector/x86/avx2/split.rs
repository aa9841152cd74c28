//! Each vector as two halves, and each mask in all the forms that a use may want. What nothing uses is dropped later.

use super::arithmetic::{PACK, QUADS};
use super::{Access, Instruction, lanes};
use crate::codegen::vector::ir::{Builder, Class, End, Facts, Function, Int, Number, Op, Val, Vals, ones};
use std::array::from_fn;

pub type Halves = [Val; 2];

#[derive(Clone, Copy)]
struct Mask {
    bits: Val,
    /// A scalar with a bit for each lane that is not in the mask, and the first lane's place in it.
    gaps: (Val, u8),
    /// Vectors whose lanes of 32 bits, or of 64, have the mask's bits as their signs.
    narrow: Halves,
    wide: [Val; 4],
}

#[derive(Clone, Copy)]
enum Held {
    Nothing,
    Scalar(Val),
    Vector(Halves),
    Mask(Mask),
}

struct Splitter<'a> {
    code: Builder,
    source: &'a Function,
    values: Vec<Held>,
}

pub fn split(source: &Function) -> Function {
    let needed = source.needed();
    let is_needed = |value: &Val| needed[value.0 as usize];
    let mut splitter =
        Splitter { code: Builder::along(source), source, values: vec![Held::Nothing; source.nodes.len()] };
    for &index in &source.order {
        let block = &source.blocks[index];
        splitter.code.enter(index);
        for value in block.parameters.iter().chain(&block.code).copied().filter(is_needed) {
            splitter.values[value.0 as usize] = splitter.compute(source[value].op, &source[value].args);
        }
        let end = match block.end {
            End::Exit => End::Exit,
            End::Jump(to, ref args) => {
                let pairs = source.blocks[to].parameters.iter().zip(args).filter(|pair| is_needed(pair.0));
                End::Jump(to, pairs.flat_map(|(_, &argument)| splitter.parts(argument)).collect())
            }
            End::Branch { test, wide, args, yes, no } => {
                let args = match args.map(|it| splitter.get(it)) {
                    [Held::Mask(low), Held::Mask(high)] => {
                        [splitter.code.int(Int::Or, 32, low.bits, high.bits), splitter.code.constant(0)]
                    }
                    _ => args.map(|it| splitter.scalar(it)),
                };
                End::Branch { test, wide, args, yes, no }
            }
        };
        splitter.code.end(end);
    }
    splitter.code.finish()
}

impl Splitter<'_> {
    fn get(&self, value: Val) -> Held {
        let op = self.source[value].op;
        if op.floats() { self.compute(op, &[]) } else { self.values[value.0 as usize] }
    }

    fn parts(&self, value: Val) -> Vals {
        match self.get(value) {
            Held::Scalar(scalar) => Vals::from_slice(&[scalar]),
            Held::Vector(halves) => Vals::from_slice(&halves),
            _ => unreachable!("a mask is only given to what expects one"),
        }
    }

    fn scalar(&self, value: Val) -> Val {
        self.parts(value)[0]
    }

    fn halves(&self, value: Val) -> Halves {
        let parts = self.parts(value);
        [parts[0], parts[1]]
    }

    fn mask(&self, value: Val) -> Mask {
        let Held::Mask(mask) = self.get(value) else { unreachable!("it is a mask's place") };
        mask
    }

    fn new_mask(&self, bits: Val, narrow: Halves, wide: [Val; 4]) -> Mask {
        Mask { bits, gaps: (self.code.not(bits), 0), narrow, wide }
    }

    fn joined(&self, low: Val, high: Val, place: u32) -> Val {
        self.code.int(Int::Or, 32, low, self.code.int_by(Int::Shl, 32, high, place.into()))
    }

    fn compared(&self, wide: bool, signs: Halves) -> Mask {
        let code = &self.code;
        let [low, high] = signs.map(|it| code.pure(Op::Avx2(Instruction::Signs(wide)), &[it]));
        let (bits, zero) = (self.joined(low, high, lanes(wide)), code.words(0));
        if wide {
            let packed = code.with_immediate(QUADS, &[code.with_immediate(PACK, &signs, 0xdd)], 0xd8);
            return self.new_mask(bits, [packed, zero], [signs[0], signs[1], zero, zero]);
        }
        let widened = signs.map(|half| code.widen_half(Number::Signed, half));
        self.new_mask(bits, signs, from_fn(|at| widened[at / 2][at % 2]))
    }

    /// Both halves of a warp share the scalar that they are cut from.
    fn of_scalar(&self, value: Val) -> Mask {
        let (code, node) = (&self.code, &self.source[value]);
        let is_upper = node.op == Op::Int(Int::Shr, false) && self.source[node.args[1]].op == Op::Constant(16);
        let (all, first) = if is_upper { (self.scalar(node.args[0]), 16) } else { (self.scalar(value), 0) };
        let signs = |wide: bool, part: usize| {
            let lane = |word: usize| first + (8 * part + word) / (1 + usize::from(wide));
            match code.known(all) {
                Some(known) => code.half_table(from_fn(|word| (known as u32 >> lane(word) & 1).wrapping_neg())),
                None => {
                    let amounts = code.half_table(from_fn(|word| 31 - lane(word) as u32));
                    code.integer_lanes(Int::Shl, false, code.pure(Op::Splat(false), &[all]), amounts)
                }
            }
        };
        Mask {
            bits: code.int_by(Int::And, 32, self.scalar(value), 0xffff),
            gaps: (code.not(all), first as u8),
            narrow: from_fn(|part| signs(false, part)),
            wide: from_fn(|part| signs(true, part)),
        }
    }

    /// A half's lanes, if they are constant. No mask is all of them.
    fn known(&self, mask: Option<Mask>, lanes: u32, half: usize) -> Option<u64> {
        let bits = mask.map_or(Some(u64::MAX), |mask| self.code.known(mask.bits))?;
        Some(bits >> (lanes * half as u32) & ones(lanes))
    }

    fn blend(&self, mask: Mask, wide: bool, half: usize, no: Val, yes: Val) -> Val {
        match self.known(Some(mask), lanes(wide), half) {
            Some(bits) => self.code.blend_words(|word| bits >> (word >> u8::from(wide)) & 1 == 1, no, yes),
            None => self.code.by_signs(wide, if wide { mask.wide[half] } else { mask.narrow[half] }, no, yes),
        }
    }

    /// The table of a gather's or a scatter's offsets, if they are constant and small.
    fn offsets(&self, access: Access, args: &[Val]) -> Option<u32> {
        let (Access::Gather(how) | Access::Scatter(how)) = access else { return None };
        let (words, mut offsets) = (self.code.known_table(args[1])?, [0; 8]);
        for (lane, offset) in offsets.iter_mut().enumerate().take(access.lanes() as usize) {
            let index = match how.wide {
                true => i32::try_from(i64::from(words[2 * lane]) | i64::from(words[2 * lane + 1]) << 32).ok()?,
                false => words[lane] as i32,
            };
            *offset = index.checked_mul(how.scale.into())? as u32;
        }
        if let Op::Table(table) = self.code.op(self.code.half_table(offsets)) { Some(table) } else { None }
    }

    /// What it gives for a store means nothing.
    fn access(&self, access: Access, vectors: &[Val], base: Val, mask: Option<&Val>) -> Halves {
        let (code, mask, lanes) = (&self.code, mask.map(|&mask| self.mask(mask)), access.lanes());
        from_fn(|half| {
            let (known, mut access) = (self.known(mask, lanes, half), access);
            let mut args = Vals::from_slice(&[self.scalar(base)]);
            if let Access::Load(bytes, offset) | Access::Store(bytes, offset) = &mut access {
                let further = i64::from(*offset) + (half as i64) * i64::from(lanes) * i64::from(*bytes);
                (args[0], *offset) = code.displaced(args[0], further);
            }
            args.extend(vectors.iter().map(|&it| self.halves(it)[half]));
            match (access, known.map(|it| (it == 0, it == ones(lanes)))) {
                (_, Some((true, _))) => code.words(0),
                (Access::Load(bytes, offset), Some((_, true))) => code.effect(Op::LoadLanes(bytes, offset), &args),
                (Access::Store(bytes, offset), Some((_, true))) => code.effect(Op::StoreLanes(bytes, offset), &args),
                (Access::Splat(bytes, offset), Some(_)) => code.effect(Op::LoadSplat(bytes, offset), &args),
                _ => {
                    let (gaps, first) = mask.expect("with no mask, the lanes are known").gaps;
                    args.push(gaps);
                    let first = first + (lanes as usize * half) as u8;
                    code.effect(
                        Op::Avx2(Instruction::Partial { access, first, offsets: self.offsets(access, &args) }),
                        &args,
                    )
                }
            }
        })
    }

    fn compute(&self, op: Op, args: &[Val]) -> Held {
        let code = &self.code;
        let each = |compute: &dyn Fn(&[Val]) -> Val| -> Halves {
            from_fn(|half| compute(&args.iter().map(|&it| self.halves(it)[half]).collect::<Vals>()))
        };
        let scalars = || args.iter().map(|&it| self.scalar(it)).collect::<Vals>();
        Held::Vector(match op {
            Op::Parameter(Class::Vector) => from_fn(|_| code.parameter(Class::Vector, Facts::NONE)),
            Op::Table(index) => {
                from_fn(|half| code.half_table(from_fn(|word| self.source.tables[index as usize][8 * half + word])))
            }
            Op::Splat(_) => [code.pure(op, &scalars()); 2],
            Op::VectorInt(op, wide) => each(&|x| code.integer_lanes(op, wide, x[0], x[1])),
            Op::VectorLeadingZeros(wide) => each(&|x| code.leading_zeros(wide, x[0])),
            Op::Float(op, wide) => each(&|x| code.float_operation(op, wide, x)),
            Op::Blend(wide) => {
                let (mask, no, yes) = (self.mask(args[0]), self.halves(args[1]), self.halves(args[2]));
                from_fn(|half| self.blend(mask, wide, half, no[half], yes[half]))
            }
            Op::Widen(number, is_upper) => code.widen_half(number, self.halves(args[0])[usize::from(is_upper)]),
            Op::Narrow(number) => from_fn(|half| code.narrow_halves(number, self.halves(args[half]))),
            Op::Permute => {
                let [low, high] = [args[1], args[2]].map(|it| self.halves(it));
                self.halves(args[0]).map(|indices| code.permuted(indices, [low[0], low[1], high[0], high[1]]))
            }
            Op::LoadLanes(bytes, offset) => self.access(Access::Load(bytes, offset), &[], args[0], args.get(1)),
            Op::LoadSplat(..) if args.len() == 1 => [code.effect(op, &scalars()); 2],
            Op::LoadSplat(bytes, offset) => {
                let (all, mask) =
                    (self.access(Access::Splat(bytes, offset), &[], args[0], args.get(1)), self.mask(args[1]));
                from_fn(|half| self.blend(mask, bytes == 8, half, code.words(0), all[half]))
            }
            Op::StoreLanes(bytes, offset) => {
                self.access(Access::Store(bytes, offset), &args[1..2], args[0], args.get(2))
            }
            Op::Gather(how) => self.access(Access::Gather(how), &args[1..2], args[0], args.get(2)),
            Op::Scatter(how) => self.access(Access::Scatter(how), &args[1..3], args[0], args.get(3)),

            Op::VectorCompare(test, wide) => {
                return Held::Mask(self.compared(wide, each(&|x| code.compare_lanes(test, wide, x[0], x[1]))));
            }
            Op::FloatCompare(test, wide) => {
                return Held::Mask(self.compared(wide, each(&|x| code.compare_floats(test, wide, x))));
            }
            Op::ToMask => return Held::Mask(self.of_scalar(args[0])),
            Op::JoinMasks => {
                let [low, high] = [args[0], args[1]].map(|it| self.mask(it));
                let wide = [low.wide[0], low.wide[1], high.wide[0], high.wide[1]];
                let bits = self.joined(low.bits, high.bits, 8);
                return Held::Mask(self.new_mask(bits, [low.narrow[0], high.narrow[0]], wide));
            }
            Op::UpperMask => {
                let (Mask { bits, gaps, narrow, wide }, zero) = (self.mask(args[0]), code.words(0));
                return Held::Mask(Mask {
                    bits: code.int_by(Int::Shr, 32, bits, 8),
                    gaps: (gaps.0, gaps.1 + 8),
                    narrow: [narrow[1], zero],
                    wide: [wide[2], wide[3], zero, zero],
                });
            }
            Op::MaskLogic(op) => {
                let [a, b] = [args[0], args[1]].map(|it| self.mask(it));
                let narrow = from_fn(|at| code.integer_lanes(op, false, a.narrow[at], b.narrow[at]));
                let wide = from_fn(|at| code.integer_lanes(op, false, a.wide[at], b.wide[at]));
                return Held::Mask(self.new_mask(code.int(op, 32, a.bits, b.bits), narrow, wide));
            }

            Op::FromMasks => return Held::Scalar(self.joined(self.mask(args[0]).bits, self.mask(args[1]).bits, 16)),
            Op::Parameter(class) => return Held::Scalar(code.parameter(class, Facts::NONE)),
            Op::Constant(known) => return Held::Scalar(code.constant(known)),
            _ if op.has_effect() => return Held::Scalar(code.effect(op, &scalars())),
            _ => return Held::Scalar(code.pure(op, &scalars())),
        })
    }
}
