//! Tells whether two words were made as the halves of one value, and makes that value.

use super::{FUEL, Widener, binary, high_of};
use crate::recover::sum::Sum;
use crate::recover::{both_orders, operands, same_low_word, with_constant};
use Binary::{And, Mul, MulHigh, Or, Shl, Shr, Xor};
use Sign::Signed;
use Type::{B32, B64};
use kernweld_ir::*;
use rustc_hash::FxHashSet;

/// Whether the second word follows the first in memory or in the arguments.
fn are_neighbours(kernel: &Kernel, low: Value, high: Value) -> bool {
    let (Some(first), Some(second)) = (kernel.source(low), kernel.source(high)) else { return false };
    match (&first.op, &second.op) {
        (&Op::Argument(first), &Op::Argument(second)) => first % 8 == 0 && second == first + 4,
        (Op::Load(_), _) => first.results.chunks(2).any(|pair| pair == [low, high]),
        _ => false,
    }
}

impl Widener<'_> {
    /// The wide value of two words, if they were made as its halves.
    pub fn joined(&mut self, ir: &mut Builder, low: Value, high: Value) -> Option<Value> {
        self.spend()?;
        if let Some(wide) = high_of(ir, high).filter(|&wide| self.is_low(ir, low, wide)) {
            return Some(wide);
        }
        let is_sign = with_constant(ir, high, Shr(Signed)).is_some_and(|(signed, distance)| {
            distance >= 31
                && (Sum::have_same_low(ir, signed, low)
                    || operands(ir, low, Shr(Signed)).is_some_and(|it| it[0] == signed))
        });
        if is_sign {
            return Some(ir.resize(low, B64, Signed));
        }
        if are_neighbours(ir, low, high) || self.are_paired_parameters(ir, low, high) {
            return Some(ir.pack(low, high));
        }
        self.product(ir, low, high)
            .or_else(|| self.shifted_right(ir, low, high))
            .or_else(|| self.chosen(ir, low, high))
            .or_else(|| self.bitwise(ir, low, high))
    }

    fn product(&mut self, ir: &mut Builder, low: Value, high: Value) -> Option<Value> {
        let (op, [x, y]) = binary(ir, high)?;
        let (sign, expected) = match (op, ir.constant(y)) {
            (Shr(sign), Some(down @ 1..32)) => (sign, Sum::default().plus(ir, x, 1 << (32 - down))),
            (MulHigh(sign), _) => (sign, Sum::default().plus_product(ir, [x, y], 1)),
            _ => return None,
        };
        expected.minus(ir, low).vanishes(ir).then(|| {
            let [wide_x, wide_y] = [x, y].map(|side| ir.resize(side, B64, sign));
            match (op, ir.constant(y)) {
                (Shr(_), Some(down)) => ir.with_literal(Shl, wide_x, 32 - down),
                _ => ir.binary(Mul, wide_x, wide_y),
            }
        })
    }

    fn shifted_right(&self, kernel: &Kernel, low: Value, high: Value) -> Option<Value> {
        let [wide] = kernel.operands_of(low, &Op::Truncate)?;
        let ((op @ Shr(_), [whole, distance]), (same_op, [word, same])) =
            (binary(kernel, wide)?, binary(kernel, high)?)
        else {
            return None;
        };
        (op == same_op && distance == same && self.is_high(kernel, word, whole)).then_some(wide)
    }

    fn chosen(&mut self, ir: &mut Builder, low: Value, high: Value) -> Option<Value> {
        let [[condition, low_yes, low_no], [same, high_yes, high_no]] =
            [ir.operands_of(low, &Op::Select)?, ir.operands_of(high, &Op::Select)?];
        (condition == same).then(|| {
            let (yes, no) = (self.wide(ir, low_yes, high_yes), self.wide(ir, low_no, high_no));
            ir.select(condition, yes, no)
        })
    }

    /// An `and`, `or` or `xor` of both halves, or of just one.
    fn bitwise(&mut self, ir: &mut Builder, low: Value, high: Value) -> Option<Value> {
        let [of_low, of_high] = [low, high].map(|word| binary(ir, word).filter(|it| matches!(it.0, And | Or | Xor)));
        let both = of_low.zip(of_high).filter(|(low, high)| low.0 == high.0).map(|(low, high)| (low.0, low.1, high.1));
        let mut neutral = |op| ir.literal(B32, if op == And { u64::MAX } else { 0 });
        let only_low = of_low.map(|(op, sides)| (op, sides, [high, neutral(op)]));
        let only_high = of_high.map(|(op, sides)| (op, [low, neutral(op)], sides));
        for (op, lows, highs) in [both, only_low, only_high].into_iter().flatten() {
            for (lows, highs) in both_orders(lows).flat_map(|lows| both_orders(highs).map(move |highs| (lows, highs))) {
                if let Some(first) = self.joined(ir, lows[0], highs[0]) {
                    let second = self.wide(ir, lows[1], highs[1]);
                    return Some(ir.binary(op, first, second));
                }
            }
        }
        None
    }

    fn are_paired_parameters(&mut self, kernel: &Kernel, low: Value, high: Value) -> bool {
        let Definition::Parameter(block) = kernel[low].definition else { return false };
        let old =
            |new: Value| Some(self.old[block].parameters[kernel[block].parameters.iter().position(|&it| it == new)?]);
        old(low).zip(old(high)).is_some_and(|(low, high)| low != high && self.were_halves(low, high))
    }

    /// Whether two words of the old kernel look like the halves of one value, on some way that leads to them.
    fn were_halves(&mut self, low: Value, high: Value) -> bool {
        let (old, mut pending, mut seen) = (self.old, vec![[low, high]], FxHashSet::default());
        while let Some([low, high]) = pending.pop().filter(|_| seen.len() < FUEL as usize) {
            if !seen.insert([low, high]) {
                continue;
            }
            if let Some(passed) = crate::recover::pairs::passed(old, &self.flow, [low, high]) {
                pending.extend(passed);
            } else if let (Some([condition, a, b]), Some([same, c, d])) =
                (old.operands_of(low, &Op::Select), old.operands_of(high, &Op::Select))
            {
                pending.extend([[a, c], [b, d]].into_iter().filter(|_| condition == same));
            } else {
                let whole = old.operands_of(low, &Op::Truncate).map(|[whole]| whole);
                let has_high =
                    whole.is_some() && Sum::of(old, high).values(1).iter().any(|&it| high_of(old, it) == whole);
                if has_high
                    || are_neighbours(old, low, high)
                    || with_constant(old, high, Shr(Signed)) == Some((low, 31))
                {
                    return true;
                }
            }
        }
        false
    }

    fn representative(&self, kernel: &Kernel, mut value: Value) -> Value {
        while let Some(next) = same_low_word(kernel, value).or(self.same_low.get(&value).copied()) {
            value = next;
        }
        value
    }

    pub fn note_same_low(&mut self, kernel: &Kernel, a: Value, b: Value) {
        let (a, b) = (self.representative(kernel, a), self.representative(kernel, b));
        if a != b {
            self.same_low.insert(a.max(b), a.min(b));
        }
    }

    pub fn is_low(&self, kernel: &Kernel, word: Value, wide: Value) -> bool {
        let argument = |value: Value| kernel.source(value).map(|it| &it.op).filter(|op| matches!(op, Op::Argument(_)));
        let is_same = |[word, wide]: [Value; 2]| {
            self.representative(kernel, word) == self.representative(kernel, wide)
                || argument(word).is_some() && argument(word) == argument(wide)
                || Sum::have_same_low(kernel, word, wide)
        };
        let unshifted = |&[word, wide]: &[Value; 2]| {
            let ([word, distance], [wide, same]) = (operands(kernel, word, Shl)?, operands(kernel, wide, Shl)?);
            (distance == same).then_some([word, wide])
        };
        std::iter::successors(Some([word, wide]), unshifted).take(4).any(is_same)
    }

    fn is_high(&self, kernel: &Kernel, word: Value, wide: Value) -> bool {
        high_of(kernel, word) == Some(wide) || are_neighbours(kernel, wide, word) || self.highs.contains(&(word, wide))
    }
}
