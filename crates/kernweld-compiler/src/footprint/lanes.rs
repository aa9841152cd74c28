//! A kernel's integer values in each thread of one block. One that all threads agree on is kept once.

use kernweld_ir::{Binary, Instruction, Kernel, Op, Sign, Test, Type, Value};

pub struct Lanes {
    threads: usize,
    /// Each has one element, or one for each thread.
    values: Vec<Vec<u64>>,
}

impl Lanes {
    /// An undefined value is zero, as it is in the code that is generated.
    pub fn new(code: &Kernel, threads: usize) -> Lanes {
        let initial = |value: u32| vec![code.constant(Value(value)).unwrap_or(0)];
        Lanes { threads, values: (0..code.values.len() as u32).map(initial).collect() }
    }

    pub fn each(&self, value: Value) -> impl Iterator<Item = u64> {
        self.values[value.index()].iter().copied().cycle().take(self.threads)
    }

    /// Those of `threads` in which a condition has the value `holds`. It may be empty if there are none.
    pub fn among(&self, threads: &[bool], condition: Value, holds: bool) -> Vec<bool> {
        match &self.values[condition.index()][..] {
            &[only] if (only != 0) == holds => threads.to_vec(),
            [_] => Vec::new(),
            each => threads.iter().zip(each).map(|(&is_in, &value)| is_in & ((value != 0) == holds)).collect(),
        }
    }

    pub fn fill(&mut self, to: Value, value: u64) {
        self.values[to.index()].clear();
        self.values[to.index()].push(value);
    }

    /// For a value that is the same in every block.
    pub fn set_once(&mut self, to: Value, of_thread: impl Fn(u64) -> u64) {
        if self.values[to.index()].len() < self.threads {
            self.values[to.index()] = (0..self.threads as u64).map(of_thread).collect();
        }
    }

    /// Sets `to` in some of the threads, and leaves it as it was in the rest.
    pub fn merge(&mut self, to: Value, source: &Lanes, from: Value, threads: &[bool]) {
        let (to, new) = (&mut self.values[to.index()], &source.values[from.index()]);
        if !threads.contains(&false) {
            return to.clone_from(new);
        }
        to.resize(self.threads, to[0]);
        for ((old, new), &is_in) in to.iter_mut().zip(source.each(from)).zip(threads) {
            *old = if is_in { new } else { *old };
        }
    }

    pub fn map(&mut self, to: Value, from: Value, change: impl Fn(u64) -> u64) {
        let mut result = std::mem::take(&mut self.values[to.index()]);
        result.clear();
        result.extend(self.values[from.index()].iter().map(|&value| change(value)));
        self.values[to.index()] = result;
    }

    fn zip(&mut self, to: Value, [a, b]: [Value; 2], combine: impl Fn(u64, u64) -> u64) {
        let mut result = std::mem::take(&mut self.values[to.index()]);
        result.clear();
        match (&self.values[a.index()][..], &self.values[b.index()][..]) {
            (each, &[b]) => result.extend(each.iter().map(|&a| combine(a, b))),
            (&[a], each) => result.extend(each.iter().map(|&b| combine(a, b))),
            (a, b) => result.extend(a.iter().zip(b).map(|(&a, &b)| combine(a, b))),
        }
        self.values[to.index()] = result;
    }

    /// Runs an integer instruction in all threads: one that is not active keeps the parameters that it had, and so gets
    /// the results that it had. `None` if an active one divides by zero.
    pub fn compute(&mut self, code: &Kernel, instruction: &Instruction, active: &[bool]) -> Option<()> {
        let Instruction { op, operands, results, .. } = instruction;
        let (to, from) = (results[0], code.ty(operands[0]));
        let ty = code.ty(to);
        // The commonest operations get loops of their own, which the compiler turns into vectors.
        macro_rules! each {
            ($operands:expr, $($known:pat => $op:expr),*) => {
                match op {
                    $($known => self.zip(to, $operands, |a, b| $op.evaluate(ty, from, &[a, b]).unwrap_or(0)),)*
                    _ => self.zip(to, $operands, |a, b| op.evaluate(ty, from, &[a, b]).unwrap_or(0)),
                }
            };
        }
        match operands[..] {
            [a] if matches!(op, Op::Extend(Sign::Unsigned) | Op::Truncate) => self.map(to, a, |a| a & ty.mask()),
            [a] if matches!(op, Op::Extend(_)) => self.map(to, a, |a| from.signed(a) as u64 & ty.mask()),
            [a] => self.map(to, a, |a| op.evaluate(ty, from, &[a]).unwrap_or(0)),
            [a, b] => {
                let divides = matches!(op, Op::Binary(Binary::Div(_) | Binary::Rem(_)));
                if divides && self.each(b).zip(active).any(|(divisor, &is_active)| is_active && divisor == 0) {
                    return None;
                }
                each!([a, b],
                    Op::Binary(Binary::Add) => Op::Binary(Binary::Add),
                    Op::Binary(Binary::Mul) => Op::Binary(Binary::Mul),
                    Op::Binary(Binary::And) => Op::Binary(Binary::And),
                    Op::Binary(Binary::Xor) => Op::Binary(Binary::Xor),
                    Op::Binary(Binary::Shl) => Op::Binary(Binary::Shl),
                    Op::Compare(Test::Less(Sign::Signed)) => Op::Compare(Test::Less(Sign::Signed))
                );
            }
            [a, b, c] => self.three(to, op, ty, [a, b, c]),
            _ => return None,
        }
        Some(())
    }

    fn three(&mut self, to: Value, op: &Op, ty: Type, operands: [Value; 3]) {
        let count = operands.iter().map(|it| self.values[it.index()].len()).max().unwrap_or(1);
        let [a, b, c] = operands.map(|operand| self.each(operand));
        let each = a.zip(b).zip(c).take(count).map(|((a, b), c)| op.evaluate(ty, ty, &[a, b, c]).unwrap_or(0));
        self.values[to.index()] = each.collect();
    }
}
