//! Turns pairs of words back into 64-bit arithmetic.
//!
//! A pair is `low + 2^32 high`, where `high` is a [`Sum`]. Each step moves one of its terms into the 64-bit
//! expression of `low`, beside the word that it is the high half of. That changes neither the total nor the low word,
//! whichever term is picked, so a poor guess gives clumsy code and never a wrong value.

mod halves;

use super::sum::{Sum, Term};
use super::{both_orders, close, exit_inputs, one};
use Binary::{Add, Mul, Shl, Sub};
use Sign::Unsigned;
use Type::{B32, B64};
use kernweld_ir::analysis::Flow;
use kernweld_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::cmp::Reverse;

/// The most steps for one pair, which keeps the time linear.
const FUEL: u32 = 128;

struct Widener<'a> {
    old: &'a Kernel,
    flow: Flow,
    /// Leads from each new value towards one that stands for all with the same low word.
    same_low: FxHashMap<Value, Value>,
    /// Words, each with a wide value that it is the high half of.
    highs: FxHashSet<(Value, Value)>,
    made: FxHashMap<[Value; 2], Value>,
    /// What each sum or product with a part of its high word missing has become.
    completed: FxHashMap<Value, Value>,
    fuel: u32,
}

pub fn widen(old: &Kernel) -> Kernel {
    let (same_low, highs, made, completed) = Default::default();
    let widener = RefCell::new(Widener { old, flow: Flow::new(old), same_low, highs, made, completed, fuel: 0 });
    let is_sum = |instruction: &Instruction| matches!(instruction.op, Op::Binary(Add | Sub));
    let outside_sums = old.code().filter(|it| !is_sum(it)).flat_map(Instruction::inputs).chain(exit_inputs(old));
    let mut totals: FxHashSet<Value> = outside_sums.collect();
    let mut added = FxHashSet::default();
    totals.extend(old.code().filter(|it| is_sum(it)).flat_map(Instruction::inputs).filter(|&it| !added.insert(it)));

    let instruction = |ir: &mut Builder, mut visit: Visit| {
        let mut widener = widener.borrow_mut();
        widener.fuel = FUEL;
        visit.operands.iter_mut().for_each(|operand| widener.update_low(ir, operand));
        match (&visit.old.op, visit.types, &visit.operands[..]) {
            (Op::Pack, [B64], &[low, high]) => return one(widener.wide(ir, low, high)),
            (Op::Store(_), _, [_, words @ ..]) if words.len() > 1 && ir.ty(words[0]) == B32 => {
                widener.store(ir, &mut visit)
            }
            _ => {}
        }
        let kept = visit.keep(ir);
        let is_total = is_sum(visit.old) && visit.types == [B32] && totals.contains(&visit.old.results[0]);
        is_total.then(|| widener.high_word(ir, kept[0])).flatten().map_or(kept, one)
    };
    let exit = |ir: &mut Builder, block, mut exit: Exit| {
        exit.edges_mut()
            .iter_mut()
            .flat_map(|edge| &mut edge.values)
            .for_each(|it| widener.borrow().update_low(ir, it));
        close(ir, block, exit);
    };
    rewrite(old, instruction, exit)
}

fn high_of(kernel: &Kernel, word: Value) -> Option<Value> {
    kernel.operands_of(word, &Op::High).map(|[whole]| whole)
}

fn extended_word(kernel: &Kernel, wide: Value) -> Option<Value> {
    kernel.operands_of(wide, &Op::Extend(Unsigned)).map(|[word]| word).filter(|&word| kernel.ty(word) == B32)
}

fn binary(kernel: &Kernel, value: Value) -> Option<(Binary, [Value; 2])> {
    let Instruction { op: Op::Binary(op), operands, .. } = kernel.source(value)? else { return None };
    Some((*op, [operands[0], operands[1]]))
}

/// Whether a value is more than two words put together, looking through `depth` selects.
fn is_computed(kernel: &Kernel, wide: Value, depth: u32) -> bool {
    match kernel.operands_of(wide, &Op::Select) {
        Some([_, yes, no]) => depth > 0 && is_computed(kernel, yes, depth - 1) && is_computed(kernel, no, depth - 1),
        None => kernel.operands_of::<2>(wide, &Op::Pack).is_none(),
    }
}

impl Widener<'_> {
    fn spend(&mut self) -> Option<()> {
        self.fuel.checked_sub(1).map(|left| self.fuel = left)
    }

    fn is_available(&self, ir: &Builder, value: Value) -> bool {
        ir.home(value).is_none_or(|home| self.flow.dominates(home, ir.current()))
    }

    /// Takes a low word from the finished value, so that the unfinished one is no longer needed.
    fn update_low(&self, ir: &mut Builder, word: &mut Value) {
        for _ in 0..FUEL {
            let partial = ir.operands_of(*word, &Op::Truncate).filter(|_| ir.ty(*word) == B32);
            match partial.and_then(|[partial]| self.completed.get(&partial)) {
                Some(&whole) if self.is_available(ir, whole) => *word = ir.halves(whole)[0],
                _ => return,
            }
        }
    }

    fn wide(&mut self, ir: &mut Builder, low: Value, high: Value) -> Value {
        if let Some(&made) = self.made.get(&[low, high]).filter(|&&made| self.is_available(ir, made)) {
            return made;
        }
        let mut rest = Sum::of(ir, high);
        let wide = match self.raise(ir, low, &mut rest, 1) {
            Some(raised) => self.complete(ir, raised, rest),
            None => ir.pack(low, high),
        };
        self.note_same_low(ir, wide, low);
        self.highs.insert((high, wide));
        self.made.insert([low, high], wide);
        wide
    }

    /// A sum that ends a 64-bit addition or multiplication becomes the high half of that at once. So no sum grows long.
    fn high_word(&mut self, ir: &mut Builder, word: Value) -> Option<Value> {
        let sum = Sum::of(ir, word);
        let open =
            |high: Value| high_of(ir, high).filter(|&wide| matches!(binary(ir, wide), Some((Add | Sub | Mul, _))));
        let candidates: Vec<_> = sum.values(1).into_iter().filter_map(|high| Some((high, open(high)?))).collect();
        // One may be an operand of another, and the outermost leaves the least over.
        let attempt = |(high, partial): (Value, Value)| {
            let mut rest = sum.clone().minus(ir, high);
            (partial, self.absorb(ir, partial, &mut rest, 1), rest)
        };
        let attempts = candidates.into_iter().map(attempt);
        let (partial, absorbed, mut rest) =
            attempts.min_by_key(|(partial, _, rest)| (rest.terms.len(), Reverse(*partial)))?;
        let whole = self.place(ir, absorbed, &mut rest, 1);
        if whole == partial {
            return None;
        }
        self.note_same_low(ir, whole, partial);
        self.completed.insert(partial, whole);
        let (high, rest) = (ir.halves(whole)[1], rest.value(ir));
        Some(ir.binary(Add, high, rest))
    }

    /// Stores wide values if every pair of its words is one.
    fn store(&mut self, ir: &mut Builder, visit: &mut Visit) {
        let pairs = visit.operands[1..].chunks(2).map(|pair| {
            let [low, high] = [pair[0], pair[1]].map(|word| visit.guard.map_or(word, |guard| ir.assuming(guard, word)));
            let wide = self.wide(ir, low, high);
            // Two arguments or constants side by side say nothing of what they are.
            let says_nothing =
                ir.source(wide).is_some_and(|it| matches!(it.op, Op::Argument(_))) || ir.constant(wide).is_some();
            is_computed(ir, wide, 4).then_some((wide, says_nothing))
        });
        if let Some(pairs) = pairs.collect::<Option<Vec<_>>>().filter(|pairs| pairs.iter().any(|pair| !pair.1)) {
            visit.operands.truncate(1);
            visit.operands.extend(pairs.into_iter().map(|pair| pair.0));
        }
    }

    /// Adds all that is left of the high word.
    fn complete(&mut self, ir: &mut Builder, wide: Value, mut rest: Sum) -> Value {
        let (wide, zero, rest) = (self.place(ir, wide, &mut rest, 1), ir.literal(B32, 0), rest.value(ir));
        let rest = ir.pack(zero, rest);
        ir.binary(Add, wide, rest)
    }

    /// Gives the terms that nothing claimed to the words of a sum that still have no high half, one each.
    fn place(&mut self, ir: &mut Builder, wide: Value, rest: &mut Sum, scale: u32) -> Value {
        if rest.terms.is_empty() || self.spend().is_none() {
            return wide;
        }
        if let Some(word) = extended_word(ir, wide) {
            // The high half of another value belongs with that value's low half.
            let is_free = |term: Term| !matches!(term, Term::Value(word) if high_of(ir, word).is_some());
            let Some(&(term, _)) = rest.terms.iter().find(|it| it.1 == scale && is_free(it.0)) else { return wide };
            rest.add(term, scale.wrapping_neg());
            let high = Sum::only(term).value(ir);
            return ir.pack(word, high);
        }
        let Some((op @ (Add | Sub), [a, b])) = binary(ir, wide) else { return wide };
        let a = self.place(ir, a, rest, scale);
        let b = self.place(ir, b, rest, if op == Sub { scale.wrapping_neg() } else { scale });
        ir.binary(op, a, b)
    }

    /// Moves terms of `rest` into a wide value that counts `scale` times in the total.
    fn absorb(&mut self, ir: &mut Builder, wide: Value, rest: &mut Sum, scale: u32) -> Value {
        if rest.is_zero() || scale == 0 || self.spend().is_none() {
            return wide;
        }
        if let Some(word) = extended_word(ir, wide) {
            return self.raise(ir, word, rest, scale).unwrap_or(wide);
        }
        if let (Some(bits), 1) = (ir.constant(wide), scale) {
            return ir.literal(B64, bits.wrapping_add(u64::from(std::mem::take(&mut rest.constant)) << 32));
        }
        let Some((op, [a, b])) = binary(ir, wide) else { return wide };
        let sides = match (op, ir.constant(b)) {
            (Add, _) => [self.absorb(ir, a, rest, scale), self.absorb(ir, b, rest, scale)],
            (Sub, _) => [self.absorb(ir, a, rest, scale), self.absorb(ir, b, rest, scale.wrapping_neg())],
            (Shl, Some(distance)) => [self.absorb(ir, a, rest, scale.unbounded_shl(distance as u32)), b],
            (Mul, Some(factor)) => {
                let a = self.absorb(ir, a, rest, scale.wrapping_mul(factor as u32));
                [a, if scale == 1 { self.constant_factor(ir, factor, a, rest) } else { b }]
            }
            (Mul, None) => [self.factor(ir, a, b, rest, scale), self.factor(ir, b, a, rest, scale)],
            _ => return wide,
        };
        if sides == [a, b] {
            return wide;
        }
        let absorbed = ir.binary(op, sides[0], sides[1]);
        self.note_same_low(ir, absorbed, wide);
        absorbed
    }

    /// A factor's high half shows as its product with the other's low half.
    fn factor(&mut self, ir: &mut Builder, wide: Value, other: Value, rest: &mut Sum, scale: u32) -> Value {
        let Some(low) = extended_word(ir, wide) else { return wide };
        let found = rest.terms.iter().find_map(|&(term, times)| {
            let Term::Product(sides) = term else { return None };
            let [high, _] = both_orders(sides).find(|&[_, word]| self.is_low(ir, word, other))?;
            (times == scale || times == scale.wrapping_mul(2)).then_some((term, high))
        });
        let Some((term, high)) = found else { return wide };
        rest.add(term, scale.wrapping_neg());
        self.wide(ir, low, high)
    }

    fn constant_factor(&mut self, ir: &mut Builder, factor: u64, other: Value, rest: &mut Sum) -> Value {
        let is_low = |term: Term| matches!(term, Term::Value(word) if self.is_low(ir, word, other));
        let high = rest.terms.iter().position(|it| is_low(it.0)).map_or(0, |at| rest.terms.remove(at).1);
        ir.literal(B64, factor.wrapping_add(u64::from(high) << 32))
    }

    /// The wide value that a word is the low half of, if `rest` has its high half `scale` times.
    fn raise(&mut self, ir: &mut Builder, word: Value, rest: &mut Sum, scale: u32) -> Option<Value> {
        self.spend()?;
        for high in rest.values(scale) {
            if let Some(wide) = self.joined(ir, word, high) {
                rest.add(Term::Value(high), scale.wrapping_neg());
                self.note_same_low(ir, wide, word);
                return Some(self.absorb(ir, wide, rest, scale));
            }
        }
        // The sum has a complemented high half as its negation, less one.
        let inner = self.raise(ir, ir.complemented(word)?, rest, scale.wrapping_neg())?;
        rest.constant = rest.constant.wrapping_add(scale);
        Some(ir.not(inner))
    }
}
