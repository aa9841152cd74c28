//! The range of each integer value, over all threads.
//!
//! It starts from "never computed" and follows only the edges that some thread may take, so it sees that a grid-stride
//! loop whose grid covers its data runs once.

use super::{Flow, Interval};
use crate::*;

/// A parameter that has grown this often is taken to have any value.
const MAX_GROWTH: u8 = 3;
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

/// A value equals some integer of its interval, modulo its width. `None` if no thread computes it.
#[derive(Clone, Debug)]
pub struct Ranges(Vec<Option<Interval>>);

fn whole(ty: Type, sign: Sign) -> Interval {
    Interval::of_type(ty.bits(), sign == Sign::Signed)
}

fn read(range: Interval, ty: Type, sign: Sign) -> Interval {
    let window = whole(ty, sign);
    range.shift_into(window).map_or(window, |shift| range.plus(Interval::point(shift)))
}

/// The same values, with the least read as signed, so that hulls of small numbers stay small.
fn normal(range: Interval, ty: Type) -> Interval {
    let window = whole(ty, if ty == Type::Bool { Sign::Unsigned } else { Sign::Signed });
    match Interval::point(range.lo).shift_into(window) {
        Some(shift) if range.count() < window.count() => range.plus(Interval::point(shift)),
        _ => window,
    }
}

impl Ranges {
    pub fn of(kernel: &Kernel, flow: &Flow) -> Ranges {
        let initial = |data: &ValueData| match data.definition {
            Definition::Constant(bits) => Some(normal(Interval::point(bits.into()), data.ty)),
            Definition::Undefined => Some(normal(whole(data.ty, Sign::Signed), data.ty)),
            Definition::Parameter(_) | Definition::Result(_) => None,
        };
        let mut ranges = Ranges(kernel.values.iter().map(initial).collect());
        let (mut is_reached, mut growth) = (vec![false; kernel.blocks.len()], vec![0; kernel.values.len()]);
        is_reached[0] = true;
        let mut is_unsettled = true;
        while std::mem::take(&mut is_unsettled) {
            for &block in &flow.order {
                if !is_reached[block.index()] {
                    continue;
                }
                kernel.body(block).for_each(|instruction| ranges.compute(kernel, instruction));
                let exit = &kernel[block].exit;
                let known = exit.condition().and_then(|condition| ranges.constant(condition, Type::Bool));
                for (edge, _) in exit.edges().iter().zip([0, 1]).filter(|(_, refuted_by)| known != Some(*refuted_by)) {
                    is_reached[edge.to.index()] = true;
                    let goes_back = flow.rank(edge.to) <= flow.rank(block);
                    is_unsettled |= ranges.pass(kernel, edge, goes_back.then_some(&mut growth[..])) && goes_back;
                }
            }
        }
        ranges
    }

    /// The value's range when read with this sign.
    pub fn read(&self, value: Value, ty: Type, sign: Sign) -> Interval {
        self.0[value.index()].map_or(whole(ty, sign), |range| read(range, ty, sign))
    }

    pub fn constant(&self, value: Value, ty: Type) -> Option<u64> {
        self.0[value.index()].filter(|range| range.lo == range.hi).map(|range| range.lo as u64 & ty.mask())
    }

    /// How often a block that loops to itself runs, if that is the same in every thread and at most `most`.
    pub(crate) fn trips(&self, kernel: &Kernel, flow: &Flow, block: Block, most: usize) -> Option<usize> {
        let Exit::Branch(condition, edges) = &kernel[block].exit else { return None };
        let (mut ranges, parameters) = (self.clone(), &kernel[block].parameters);
        for (position, parameter) in parameters.iter().enumerate() {
            let entries = flow.predecessors(block).iter().filter(|&&from| from != block);
            let given = entries.flat_map(|&from| self.0[kernel.passed(from, block, position)?.index()]);
            ranges.0[parameter.index()] = Some(normal(given.reduce(Interval::hull)?, kernel.ty(*parameter)));
        }
        for trip in 1..=most {
            kernel.body(block).for_each(|instruction| ranges.compute(kernel, instruction));
            let edge = &edges[1 - ranges.constant(*condition, Type::Bool)? as usize];
            if edge.to != block {
                return Some(trip);
            }
            let next: Vec<_> = edge.values.iter().map(|value| ranges.0[value.index()]).collect();
            parameters.iter().zip(next).for_each(|(parameter, range)| ranges.0[parameter.index()] = range);
        }
        None
    }

    /// Says whether a parameter grew. Along a back edge, `growth` counts how often each has.
    fn pass(&mut self, kernel: &Kernel, edge: &Edge, mut growth: Option<&mut [u8]>) -> bool {
        let mut grew = false;
        for (&parameter, value) in kernel[edge.to].parameters.iter().zip(&edge.values) {
            let (ty, known) = (kernel.ty(parameter), self.0[parameter.index()]);
            let mut range = [known, self.0[value.index()]].into_iter().flatten().reduce(Interval::hull);
            if range.map(|range| normal(range, ty)) != known {
                if let Some(growth) = &mut growth {
                    growth[parameter.index()] += 1;
                    range = range.filter(|_| growth[parameter.index()] < MAX_GROWTH);
                }
                self.0[parameter.index()] = Some(normal(range.unwrap_or(whole(ty, Sign::Signed)), ty));
                grew = true;
            }
        }
        grew
    }

    fn compute(&mut self, kernel: &Kernel, instruction: &Instruction) {
        for &result in &instruction.results {
            let ty = kernel.ty(result);
            let range = self.result(kernel, instruction, ty).unwrap_or(whole(ty, Sign::Signed));
            self.0[result.index()] = Some(normal(range, ty));
        }
    }

    fn result(&self, kernel: &Kernel, Instruction { op, operands, .. }: &Instruction, ty: Type) -> Option<Interval> {
        let constants = operands.iter().map(|&it| self.constant(it, kernel.ty(it)));
        if let (Some(constants), Some(&first)) =
            (constants.collect::<Option<smallvec::SmallVec<[_; 3]>>>(), operands.first())
        {
            return op.evaluate(ty, kernel.ty(first), &constants).map(|bits| Interval::point(bits.into()));
        }
        let raw = |at: usize| self.0[operands[at].index()];
        let read = |at: usize, sign: Sign| self.read(operands[at], kernel.ty(operands[at]), sign);
        Some(match *op {
            Op::Special(special) => place(&kernel.header, special)?,
            Op::Binary(op) => binary(op, ty, raw(0)?, raw(1)?)?,
            Op::Compare(Test::Less(sign)) => match (read(0, sign), read(1, sign)) {
                (a, b) if a.hi < b.lo => Interval::point(1),
                (a, b) => (a.lo >= b.hi).then_some(Interval::point(0))?,
            },
            Op::Compare(Test::Equal) => {
                let are_apart = |sign| read(0, sign).meet(read(1, sign)).is_empty();
                (are_apart(Sign::Signed) || are_apart(Sign::Unsigned)).then_some(Interval::point(0))?
            }
            Op::Select => match self.constant(operands[0], Type::Bool) {
                Some(holds) => raw(2 - holds as usize)?,
                None => raw(1)?.hull(raw(2)?),
            },
            Op::Extend(sign) => read(0, sign),
            Op::Truncate => raw(0)?,
            Op::High => shifted(raw(0)?, ty.bits()),
            Op::Pack => read(1, Sign::Signed).times(1 << (ty.bits() / 2)).plus(read(0, Sign::Unsigned)),
            Op::Unary(Unary::Abs) => match read(0, Sign::Signed) {
                range @ Interval { lo: 0.., .. } => range,
                range => Interval::new(0, range.hi.max(-range.lo)),
            },
            Op::Unary(Unary::PopCount | Unary::LeadingZeros) => Interval::new(0, 64),
            _ => return None,
        })
    }
}

fn place(header: &Header, special: Special) -> Option<Interval> {
    let (size, most, axis) = match special {
        Special::Thread(axis) | Special::BlockSize(axis) => (header.block, MAX_BLOCK, axis),
        Special::Block(axis) | Special::GridSize(axis) => (header.grid, MAX_GRID, axis),
        _ => return (special == Special::Lane).then(|| Interval::new(0, 31)),
    };
    let (least, most) = (size.map_or(1, |size| size[axis as usize]), size.unwrap_or(most)[axis as usize]);
    Some(match special {
        Special::Thread(_) | Special::Block(_) => Interval::new(0, i128::from(most) - 1),
        _ => Interval::new(least.into(), most.into()),
    })
}

fn shifted(range: Interval, distance: u32) -> Interval {
    Interval::new(range.lo >> distance, range.hi >> distance)
}

fn binary(op: Binary, ty: Type, a: Interval, b: Interval) -> Option<Interval> {
    let both = |sign: Sign| (read(a, ty, sign), read(b, ty, sign));
    let product = |a: Interval, b: Interval| a.times(b.lo).hull(a.times(b.hi));
    let distance = (b.lo == b.hi && (0..ty.bits().into()).contains(&b.lo)).then_some(b.lo as u32);
    Some(match op {
        Binary::Add => a.plus(b),
        Binary::Sub => a.plus(b.times(-1)),
        Binary::Mul => product(a, b),
        Binary::Shl => a.times(1 << distance?),
        Binary::Shr(sign) => shifted(both(sign).0, distance?),
        Binary::MulHigh(sign) => (ty < Type::B64).then(|| shifted(product(both(sign).0, both(sign).1), ty.bits()))?,
        Binary::And => {
            let (a, b) = both(Sign::Unsigned);
            let is_outside =
                |mask: Interval, it: Interval| mask.lo == mask.hi && it.hi >> mask.lo.trailing_zeros().min(64) == 0;
            Interval::new(0, if is_outside(b, a) { 0 } else { a.hi.min(b.hi) })
        }
        Binary::Xor if b == Interval::point(-1) => a.times(-1).plus(b),
        Binary::Or | Binary::Xor => {
            let (a, b) = both(Sign::Unsigned);
            let ones = (1i128 << (128 - a.hi.max(b.hi).leading_zeros())) - 1;
            Interval::new(if op == Binary::Or { a.lo.max(b.lo) } else { 0 }, ones.min(a.hi + b.hi))
        }
        Binary::Min(sign) => Interval::new(both(sign).0.lo.min(both(sign).1.lo), both(sign).0.hi.min(both(sign).1.hi)),
        Binary::Max(sign) => Interval::new(both(sign).0.lo.max(both(sign).1.lo), both(sign).0.hi.max(both(sign).1.hi)),
        Binary::Div(sign) | Binary::Rem(sign) => match (op, both(sign)) {
            (_, (a, b)) if a.lo < 0 || b.lo < 1 => return None,
            (Binary::Div(_), (a, b)) => Interval::new(a.lo / b.hi, a.hi / b.lo),
            (_, (a, b)) => Interval::new(0, a.hi.min(b.hi - 1)),
        },
    })
}
