//! How one value of each of a warp's 32 threads is held. Only the lanes that are running mean anything.
//!
//! Values of 8 and 16 bits are held as 32-bit ones, zero-extended. Floats are held as their bits.

use crate::codegen::vector::ir::{Builder, Int, Number, Op, Val, Vals, ones, signed};
use cranelift_codegen::ir::condcodes::IntCC;
use std::rc::Rc;

pub const LANES: usize = 32;
pub const ALL: u64 = 0xffff_ffff;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Linear(Linear),
    /// 1 or 0, as the bits of a scalar.
    Mask(Val),
    /// Two vectors, or four for 64 bits.
    Vector(Vals),
}

/// `base + offsets[lane] + index`, wrapping. With neither of the last two, the value is *uniform*.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    pub base: Val,
    /// The first is zero, and not all are.
    pub offsets: Option<Rc<[i64; LANES]>>,
    /// Only with 64 bits.
    pub index: Option<Rc<Index>>,
}

/// `scale` times a 32-bit value that is extended in each lane. Whether neighbours stay neighbours is only known when it
/// runs, so the extension is put off until an access can ask.
#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    pub lanes: Shape,
    pub is_signed: bool,
    /// An unsigned index is clamped to this.
    pub limit: u32,
    pub scale: i64,
}

impl Linear {
    pub fn offset(&self, lane: usize) -> i64 {
        self.offsets.as_ref().map_or(0, |offsets| offsets[lane])
    }
}

pub fn parts(bits: u32) -> usize {
    if bits == 64 { 4 } else { 2 }
}

impl Shape {
    pub fn uniform(base: Val) -> Shape {
        Shape::Linear(Linear { base, offsets: None, index: None })
    }

    pub fn scalar(&self) -> Option<Val> {
        if let Shape::Linear(Linear { base, offsets: None, index: None }) = *self { Some(base) } else { None }
    }

    /// The values that it is made of.
    pub fn values(&self) -> Vals {
        match self {
            Shape::Linear(Linear { base, index, .. }) => {
                std::iter::once(*base).chain(index.iter().flat_map(|index| index.lanes.values())).collect()
            }
            Shape::Mask(lanes) => Vals::from_slice(&[*lanes]),
            Shape::Vector(parts) => parts.clone(),
        }
    }

    /// The same form, made of other values.
    pub fn with(&self, values: &[Val]) -> Shape {
        match self {
            Shape::Linear(Linear { offsets, index, .. }) => {
                let index = index.as_ref().map(|it| Rc::new(Index { lanes: it.lanes.with(&values[1..]), ..**it }));
                Shape::Linear(Linear { base: values[0], offsets: offsets.clone(), index })
            }
            Shape::Mask(_) => Shape::Mask(values[0]),
            Shape::Vector(_) => Shape::Vector(values.into()),
        }
    }

    pub fn is_like(&self, other: &Shape) -> bool {
        let values = other.values();
        self == other || self.values().len() == values.len() && self.with(&values) == *other
    }
}

impl Builder {
    pub fn number(&self, value: u64) -> Shape {
        Shape::uniform(self.constant(value))
    }

    pub fn linear(&self, bits: u32, base: Val, offset: impl Fn(usize) -> i64) -> Linear {
        let first = offset(0);
        let offsets = std::array::from_fn(|lane| signed(offset(lane).wrapping_sub(first) as u64, bits));
        let base = self.int_by(Int::Add, bits, base, first as u64);
        Linear { base, offsets: (offsets != [0; LANES]).then(|| Rc::new(offsets)), index: None }
    }

    pub fn numbers(&self, bits: u32, value: impl Fn(usize) -> u64) -> Shape {
        Shape::Linear(self.linear(bits, self.constant(0), |lane| value(lane) as i64))
    }

    /// Each lane's value, if they are constants.
    pub fn known_lanes(&self, shape: &Shape, bits: u32) -> Option<[u64; LANES]> {
        match shape {
            Shape::Linear(linear @ Linear { index: None, .. }) => self
                .known(linear.base)
                .map(|base| std::array::from_fn(|lane| base.wrapping_add_signed(linear.offset(lane)) & ones(bits))),
            Shape::Mask(lanes) => self.known(*lanes).map(|lanes| std::array::from_fn(|lane| lanes >> lane & 1)),
            _ => None,
        }
    }

    pub fn known_number(&self, shape: &Shape) -> Option<u64> {
        self.known(shape.scalar()?)
    }

    /// A constant vector, from its lanes.
    pub fn lane_table(&self, bits: u32, lane: impl Fn(usize) -> u64) -> Val {
        let word = |word: usize| if bits == 64 { lane(word / 2) >> (word % 2 * 32) } else { lane(word) } as u32;
        self.table(std::array::from_fn(word))
    }

    pub fn splat(&self, bits: u32, scalar: Val) -> Val {
        match self.op(scalar) {
            Op::Constant(known) => self.lane_table(bits, |_| known),
            Op::Common(wide) if wide == (bits == 64) => self.args(scalar)[0],
            _ => self.pure(Op::Splat(bits == 64), &[scalar]),
        }
    }

    pub fn vectors(&self, shape: &Shape, bits: u32) -> Vals {
        let (wide, width) = (bits == 64, LANES / parts(bits));
        let add = |a, b| self.pure(Op::VectorInt(Int::Add, wide), &[a, b]);
        let Linear { base, offsets, index } = match shape {
            Shape::Vector(parts) => return parts.clone(),
            Shape::Mask(_) => return self.blend(self.truth(shape, bits), &self.number(1), &self.number(0), bits),
            Shape::Linear(linear) => linear,
        };
        let (rest, known) = self.split(bits, *base);
        let index = index.as_ref().map(|index| self.scaled(index));
        let part = |part: usize| {
            let table =
                |it: &[i64; LANES]| self.lane_table(bits, |lane| known.wrapping_add_signed(it[part * width + lane]));
            let sum = match (offsets, self.known(rest), &index) {
                (None, Some(_), Some(index)) if known == 0 => return index[part],
                (None, ..) => self.splat(bits, *base),
                (Some(offsets), Some(_), _) => table(offsets),
                (Some(offsets), None, _) => add(self.splat(bits, rest), table(offsets)),
            };
            index.as_ref().map_or(sum, |index| add(index[part], sum))
        };
        (0..parts(bits)).map(part).collect()
    }

    /// An index's 32-bit lanes, within its limit.
    pub fn clamped(&self, index: &Index) -> Vals {
        match index.limit {
            u32::MAX => self.vectors(&index.lanes, 32),
            limit => self.each(Op::VectorInt(Int::UMin, false), 32, &[&index.lanes, &self.number(limit.into())]),
        }
    }

    fn scaled(&self, index: &Index) -> Vals {
        let wide = self.widen(&self.clamped(index), if index.is_signed { Number::Signed } else { Number::Unsigned });
        self.product(&Shape::Vector(wide), &self.number(index.scale as u64), 64)
    }

    pub fn product(&self, a: &Shape, b: &Shape, bits: u32) -> Vals {
        match self.known_number(b).filter(|factor| factor.is_power_of_two()) {
            Some(1) => self.vectors(a, bits),
            Some(factor) => {
                self.each(Op::VectorInt(Int::Shl, bits == 64), bits, &[a, &self.number(factor.ilog2().into())])
            }
            None => self.each(Op::VectorInt(Int::Mul, bits == 64), bits, &[a, b]),
        }
    }

    pub fn widen(&self, parts: &[Val], number: Number) -> Vals {
        (0..4).map(|part| self.pure(Op::Widen(number, part % 2 == 1), &[parts[part / 2]])).collect()
    }

    pub fn narrow(&self, parts: &[Val], number: Number) -> Vals {
        parts.chunks(2).map(|pair| self.pure(Op::Narrow(number), pair)).collect()
    }

    /// Applies an operation to each vector of some values.
    pub fn each(&self, op: Op, bits: u32, inputs: &[&Shape]) -> Vals {
        let inputs: Vec<_> = inputs.iter().map(|input| self.vectors(input, bits)).collect();
        (0..parts(bits)).map(|part| self.pure(op, &inputs.iter().map(|it| it[part]).collect::<Vals>())).collect()
    }

    /// The lanes in which a comparison of vectors holds.
    pub fn lanes_where(&self, op: Op, bits: u32, a: &Shape, b: &Shape) -> Val {
        let masks = self.each(op, bits, &[a, b]);
        let half =
            |half: usize| if bits == 64 { self.pure(Op::JoinMasks, &masks[2 * half..][..2]) } else { masks[half] };
        self.join_masks(half(0), half(1))
    }

    /// The lanes in which a value is other than zero.
    pub fn truth(&self, shape: &Shape, bits: u32) -> Val {
        match (shape, shape.scalar(), self.known_lanes(shape, bits)) {
            (Shape::Mask(lanes), ..) => *lanes,
            (_, _, Some(known)) => self.constant((0..LANES).map(|lane| u64::from(known[lane] != 0) << lane).sum()),
            (_, Some(scalar), _) => self.choose(scalar, self.constant(ALL), self.constant(0)),
            _ => self.lanes_where(Op::VectorCompare(IntCC::NotEqual, bits == 64), bits, shape, &self.number(0)),
        }
    }

    /// A truth value, which is uniform if the lanes are known to be all or none.
    pub fn mask(&self, lanes: Val) -> Shape {
        match self.known(lanes) {
            Some(known @ (0 | ALL)) => self.number(known & 1),
            _ => Shape::Mask(lanes),
        }
    }

    pub fn is_boolean(&self, shape: &Shape) -> bool {
        matches!(shape, Shape::Mask(_)) || shape.scalar().is_some_and(|scalar| self.facts(scalar).most <= 1)
    }

    pub fn not(&self, lanes: Val) -> Val {
        self.int_by(Int::Xor, 32, lanes, ALL)
    }

    pub fn blend(&self, lanes: Val, yes: &Shape, no: &Shape, bits: u32) -> Vals {
        let (yes, no) = (self.vectors(yes, bits), self.vectors(no, bits));
        let part = |part| self.pure(Op::Blend(bits == 64), &[self.part_mask(lanes, bits, part), no[part], yes[part]]);
        (0..parts(bits)).map(part).collect()
    }

    /// `yes` in some lanes, and `no` in the rest.
    pub fn mix(&self, lanes: Val, yes: &Shape, no: &Shape, bits: u32) -> Shape {
        match (self.known(lanes), self.known_lanes(yes, bits).zip(self.known_lanes(no, bits))) {
            _ if yes == no => yes.clone(),
            (Some(ALL), _) => yes.clone(),
            (Some(0), _) => no.clone(),
            _ if self.is_boolean(yes) && self.is_boolean(no) => {
                let within = |lanes, shape| self.int(Int::And, 32, lanes, self.truth(shape, bits));
                self.mask(self.int(Int::Or, 32, within(lanes, yes), within(self.not(lanes), no)))
            }
            (Some(lanes), Some((yes, no))) => {
                self.numbers(bits, |lane| if lanes >> lane & 1 == 1 { yes[lane] } else { no[lane] })
            }
            _ => Shape::Vector(self.blend(lanes, yes, no, bits)),
        }
    }

    /// A value that is known to be the same in every lane, as a scalar.
    pub fn common(&self, shape: Shape, bits: u32) -> Shape {
        match shape {
            _ if shape.scalar().is_some() => shape,
            Shape::Mask(lanes) => Shape::uniform(self.int_by(Int::And, 32, lanes, 1)),
            _ => Shape::uniform(self.pure(Op::Common(bits == 64), &self.vectors(&shape, bits)[..1])),
        }
    }
}
