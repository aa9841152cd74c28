//! The operations on vectors, a quarter at a time. What Cranelift's vectors lack is done a lane at a time.

use super::{Parts, Quarters, Writer};
use crate::codegen::vector::ir::{Float, Int, Number, Op, Table, Val};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};
use std::array::from_fn;

pub fn integers(wide: bool) -> Type {
    if wide { I64X2 } else { I32X4 }
}

fn floats(wide: bool) -> Type {
    if wide { F64X2 } else { F32X4 }
}

impl Writer<'_> {
    pub fn view(&self, ty: Type, x: Value) -> Value {
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        if self.type_of(x) == ty { x } else { self.with(|at| at.ins().bitcast(ty, flags, x)) }
    }

    fn quarters(&self, ty: Type, value: Val) -> Quarters {
        let parts = self.get(value);
        from_fn(|at| self.view(ty, parts[at]))
    }

    pub fn whole(&self, wide: bool, value: Val) -> Quarters {
        self.quarters(integers(wide), value)
    }

    pub fn lane(&self, x: Value, lane: u8) -> Value {
        self.with(|at| at.ins().extractlane(x, lane))
    }

    pub fn splat(&self, ty: Type, x: Value) -> Value {
        let x = self.resize(ty.lane_type(), x, false);
        self.with(|at| at.ins().splat(ty, x))
    }

    fn by_lane(&self, ty: Type, lane: impl Fn(u8) -> Value) -> Value {
        (1..ty.lane_count() as u8).fold(self.splat(ty, lane(0)), |all, index| {
            let x = lane(index);
            self.with(|at| at.ins().insertlane(all, x, index))
        })
    }

    fn words(&self, words: [u32; 4]) -> Value {
        self.with(|at| {
            let constant = at.func.dfg.constants.insert(words.iter().flat_map(|it| it.to_le_bytes()).collect());
            at.ins().vconst(I32X4, constant)
        })
    }

    /// Picks four of two vectors' eight words.
    fn shuffle(&self, a: Value, b: Value, words: [u8; 4]) -> Value {
        let (a, b) = (self.view(I8X16, a), self.view(I8X16, b));
        let bytes: ConstantData = words.iter().flat_map(|word| 4 * word..4 * word + 4).collect();
        self.with(|at| {
            let bytes = at.func.dfg.immediates.push(bytes);
            at.ins().shuffle(a, b, bytes)
        })
    }

    fn table(&self, value: Val) -> Option<&Table> {
        if let Op::Table(index) = self.function[value].op { Some(&self.function.tables[index as usize]) } else { None }
    }

    /// A mask as lanes that are all ones or all zeros.
    pub fn spread(&self, wide: bool, mask: Val) -> Quarters {
        let (parts, ty) = (self.get(mask), integers(wide));
        if parts.get(1).is_some_and(|&quarter| self.type_of(quarter) == ty) {
            return from_fn(|at| parts[at + 1]);
        }
        let all = self.splat(I32X4, parts[0]);
        from_fn(|quarter| {
            let bits = self.words(from_fn(|word| 1 << ((4 * quarter + word) >> usize::from(wide))));
            self.view(ty, self.icmp(IntCC::Equal, self.band(all, bits), bits))
        })
    }

    fn mask(&self, quarters: Quarters) -> Parts {
        let bits = quarters.iter().zip(0..).map(|(&quarter, index)| {
            let bits = self.resize(I64, self.with(|at| at.ins().vhigh_bits(I32, quarter)), false);
            self.ishl(bits, index * i64::from(self.type_of(quarter).lane_count()))
        });
        bits.reduce(|a, b| self.bor(a, b)).into_iter().chain(quarters).collect()
    }

    fn shift(&self, op: Int, wide: bool, args: &[Val]) -> Quarters {
        let (x, step) = (self.whole(wide, args[0]), 1 + usize::from(wide));
        let known = self.table(args[1]).filter(|table| table.iter().step_by(step).all(|&it| it == table[0]));
        let amounts = self.whole(wide, args[1]);
        let common = match (known, self.function[args[1]].op) {
            (Some(table), _) => Some(self.constant(I32, table[0])),
            (_, Op::Splat(_)) => Some(self.lane(amounts[0], 0)),
            _ => None,
        };
        from_fn(|at| match common {
            Some(amount) => self.integer(op, x[at], amount),
            None => {
                self.by_lane(integers(wide), |it| self.integer(op, self.lane(x[at], it), self.lane(amounts[at], it)))
            }
        })
    }

    fn float(&self, op: Float, wide: bool, x: &[Value]) -> Value {
        let convert = |to: Type, x| match op {
            Float::FromInt(true) => self.fcvt_from_sint(to, x),
            Float::FromInt(false) => self.fcvt_from_uint(to, x),
            Float::ToInt(true) => self.fcvt_to_sint_sat(to, x),
            _ => self.fcvt_to_uint_sat(to, x),
        };
        let converted = |to: Type| match wide {
            true => self.by_lane(to, |lane| convert(to.lane_type(), self.lane(x[0], lane))),
            false => convert(to, x[0]),
        };
        match op {
            Float::Add => self.fadd(x[0], x[1]),
            Float::Sub => self.fsub(x[0], x[1]),
            Float::Mul => self.fmul(x[0], x[1]),
            Float::Div => self.fdiv(x[0], x[1]),
            Float::Fma => self.with(|at| at.ins().fma(x[0], x[1], x[2])),
            Float::Sqrt => self.sqrt(x[0]),
            Float::Nearest => self.nearest(x[0]),
            Float::Floor => self.floor(x[0]),
            Float::Ceil => self.ceil(x[0]),
            Float::Trunc => self.trunc(x[0]),
            Float::FromInt(_) => converted(floats(wide)),
            Float::ToInt(_) => converted(integers(wide)),
        }
    }

    fn widen(&self, number: Number, x: Value, is_upper: bool) -> Value {
        if number == Number::Float {
            let x = self.view(F32X4, if is_upper { self.shuffle(x, x, [2, 3, 2, 3]) } else { x });
            return self.with(|at| at.ins().fvpromote_low(x));
        }
        self.with(|at| match (number, is_upper) {
            (Number::Signed, false) => at.ins().swiden_low(x),
            (Number::Signed, true) => at.ins().swiden_high(x),
            (_, false) => at.ins().uwiden_low(x),
            (_, true) => at.ins().uwiden_high(x),
        })
    }

    fn narrow(&self, number: Number, pair: &[Value]) -> Value {
        match number {
            Number::Float => {
                let [a, b] =
                    [pair[0], pair[1]].map(|x| self.view(F64X2, x)).map(|x| self.with(|at| at.ins().fvdemote(x)));
                self.shuffle(a, b, [0, 1, 4, 5])
            }
            _ => self.shuffle(pair[0], pair[1], [0, 2, 4, 6]),
        }
    }

    fn permute(&self, args: &[Val]) -> Quarters {
        let sources = [self.whole(false, args[1]), self.whole(false, args[2])].concat();
        let from_two = |lanes: &[u32]| {
            let quarter = |lane: &u32| *lane as usize % 32 / 4;
            let (a, b) = (lanes.iter().map(quarter).min()?, lanes.iter().map(quarter).max()?);
            let word = |at: usize| (lanes[at] % 4) as u8 + if quarter(&lanes[at]) == a { 0 } else { 4 };
            lanes
                .iter()
                .all(|it| [a, b].contains(&quarter(it)))
                .then(|| self.shuffle(sources[a], sources[b], from_fn(word)))
        };
        if let Some(quarters) =
            self.table(args[0]).and_then(|it| it.chunks(4).map(from_two).collect::<Option<Vec<_>>>())
        {
            return from_fn(|at| quarters[at]);
        }
        let memory = self.set_down(0, &sources);
        self.whole(false, args[0]).map(|indices| {
            self.by_lane(I32X4, |lane| {
                let offset = self.resize(I64, self.ishl(self.band(self.lane(indices, lane), 31), 2), false);
                self.load(I32, self.iadd(memory, offset), 0)
            })
        })
    }

    pub fn vector(&self, op: Op, args: &[Val]) -> Parts {
        let each = |ty: Type, compute: &dyn Fn(&[Value]) -> Value| -> Quarters {
            let inputs: Vec<_> = args.iter().map(|&it| self.quarters(ty, it)).collect();
            from_fn(|at| compute(&inputs.iter().map(|it| it[at]).collect::<Parts>()))
        };
        let quarters = match op {
            Op::VectorCompare(test, wide) => return self.mask(each(integers(wide), &|x| self.icmp(test, x[0], x[1]))),
            Op::FloatCompare(test, wide) => return self.mask(each(floats(wide), &|x| self.fcmp(test, x[0], x[1]))),
            Op::MaskLogic(op) => {
                // The bits come first, and then the quarters if both have them.
                let pairs = self.get(args[0]).into_iter().zip(self.get(args[1]));
                return pairs.map(|(a, b)| self.integer(op, a, b)).collect();
            }
            Op::Table(index) => {
                from_fn(|at| self.words(from_fn(|word| self.function.tables[index as usize][4 * at + word])))
            }
            Op::Splat(wide) => [self.splat(integers(wide), self.word_of(args[0])); 4],
            Op::VectorInt(op @ (Int::Shl | Int::Shr | Int::Sar), wide) => self.shift(op, wide, args),
            Op::VectorInt(op, wide) => each(integers(wide), &|x| self.integer(op, x[0], x[1])),
            Op::VectorLeadingZeros(wide) => {
                each(integers(wide), &|x| self.by_lane(integers(wide), |lane| self.clz(self.lane(x[0], lane))))
            }
            Op::Float(op @ Float::FromInt(_), wide) => each(integers(wide), &|x| self.float(op, wide, x)),
            Op::Float(op, wide) => each(floats(wide), &|x| self.float(op, wide, x)),
            Op::Blend(wide) => {
                let (mask, no, yes) =
                    (self.spread(wide, args[0]), self.whole(wide, args[1]), self.whole(wide, args[2]));
                from_fn(|index| self.with(|at| at.ins().bitselect(mask[index], yes[index], no[index])))
            }
            Op::Widen(number, is_upper) => {
                let x = self.whole(false, args[0]);
                from_fn(|at| self.widen(number, x[2 * usize::from(is_upper) + at / 2], at % 2 == 1))
            }
            Op::Narrow(number) => {
                let x = [self.get(args[0]), self.get(args[1])].concat();
                from_fn(|at| self.narrow(number, &x[2 * at..]))
            }
            Op::Permute => self.permute(args),
            _ => unreachable!("{op:?} is not on vectors"),
        };
        Parts::from_slice(&quarters)
    }
}
