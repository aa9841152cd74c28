//! How a kernel's addresses move when its pointers do.
//!
//! Two runs are compared, whose pointers differ by their shifts and whose loads give the same values: a footprint holds
//! whatever is loaded. Each value is then the same in both, or differs by one pointer's shift, or has the same low bits,
//! or is not known. That may need two pointers to have one shift, or all shifts to be multiples of an alignment. Only what
//! a branch, a guard or an address with a hull is worked out from matters. Where such a condition may differ, or such an address
//! may by anything but one shift, the pointers that it comes from are pinned, which makes it the same.
//!
//! A pointer is never null, and adding to one does not carry it round the address space.

use crate::kernel::Analysis;
use kernweld_ir::{Binary, Definition, Instruction, Kernel, Op, Test, Value};

/// A mask that needs more alignment than this pins its pointer.
const MAX_ALIGNMENT: u64 = 4096;

/// Pointers are named by their index among the kernel's pieces.
#[derive(Debug)]
pub struct Motion {
    /// For each site, the pointer that it moves with as a whole, if any.
    pub sites: Vec<Option<usize>>,
    pub pinned: Vec<usize>,
    pub ties: Vec<(usize, usize)>,
    pub alignment: u16,
}

/// How far a footprint relies on where a site's addresses are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reliance {
    None,
    /// It knows which of them come from which pointer.
    Parts,
    Whole,
}

/// How a value differs between the two runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    /// Not yet reached, or undefined.
    Unset,
    Still,
    With(usize),
    /// Only in the bits from the alignment up.
    High,
    Any,
}

/// What a value's change takes for granted.
#[derive(Clone, Copy)]
enum Need {
    Nothing,
    Tie(usize, usize),
    /// It is one of two pointers, so it has one shift only if they do.
    Choice(usize, usize),
    /// That these bits of a shift are zero.
    Clear(u64),
}

struct Solver<'a> {
    analysis: &'a Analysis,
    code: &'a Kernel,
    is_pointer: &'a [bool],
    /// For each value that is a block's parameter, what it is given.
    given: Vec<Vec<Value>>,
    changes: Vec<Change>,
}

impl Motion {
    /// `sites` says for each site how far a footprint relies on where it is.
    pub fn of(analysis: &Analysis, is_pointer: &[bool], sites: &[Reliance]) -> Motion {
        let (code, solver) = (&analysis.code, Solver::solved(analysis, is_pointer));
        let accesses = || analysis.summary.sites.iter().map(|site| &code[site.inst]);
        let branches = code.blocks.iter().flat_map(|block| block.exit.condition());
        let conditions = branches.chain(accesses().flat_map(|access| access.guard));
        let (mut whole, mut unsound): (Vec<_>, Vec<_>) = conditions.partition(|&it| solver.is_still(it));
        let (mut parted, mut pointers) = (Vec::new(), Vec::new());
        for (address, reliance) in accesses().map(|access| access.operands[0]).zip(sites) {
            let pointer = if let Change::With(pointer) = solver.change(address) { Some(pointer) } else { None };
            match reliance {
                Reliance::None => {}
                _ if pointer.is_none() && !solver.is_still(address) => unsound.push(address),
                Reliance::Parts => parted.push(address),
                Reliance::Whole => whole.push(address),
            }
            pointers.push(pointer);
        }

        let pinned = solver.sources(unsound).into_iter().flat_map(|value| solver.pointer(value)).collect();
        let mut motion = Motion { sites: pointers, pinned, ties: Vec::new(), alignment: 1 };
        // An address may be any of several pointers that move apart, but what is compared or subtracted may not.
        for value in solver.sources(parted) {
            solver.derive(value, &mut |need| match need {
                Need::Tie(..) => whole.push(value),
                Need::Choice(..) => {}
                _ => motion.meet(need),
            });
        }
        for value in solver.sources(whole) {
            solver.derive(value, &mut |need| motion.meet(need));
        }
        motion
    }

    fn meet(&mut self, need: Need) {
        match need {
            Need::Nothing => {}
            Need::Tie(a, b) | Need::Choice(a, b) => self.ties.extend((a != b).then_some((a, b))),
            Need::Clear(bits) => self.alignment = self.alignment.max((bits + 1).next_power_of_two() as u16),
        }
    }
}

impl<'a> Solver<'a> {
    fn solved(analysis: &'a Analysis, is_pointer: &'a [bool]) -> Self {
        let code = &analysis.code;
        let mut given = vec![Vec::new(); code.values.len()];
        for edge in code.blocks.iter().flat_map(|block| block.exit.edges()) {
            code[edge.to].parameters.iter().zip(&edge.values).for_each(|(to, &from)| given[to.index()].push(from));
        }
        let mut solver = Solver { analysis, code, is_pointer, given, changes: vec![Change::Unset; code.values.len()] };
        let defined = |&block: &kernweld_ir::Block| {
            code[block].parameters.iter().chain(code.body(block).flat_map(|it| &it.results)).copied()
        };
        let values: Vec<_> = analysis.flow.order.iter().flat_map(defined).collect();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &value in &values {
                let (before, derived) = (solver.change(value), solver.derive(value, &mut |_| {}));
                solver.changes[value.index()] = either(before, derived).0;
                has_changed |= solver.change(value) != before;
            }
        }
        solver
    }

    fn change(&self, value: Value) -> Change {
        if self.code.constant(value).is_some() { Change::Still } else { self.changes[value.index()] }
    }

    fn is_still(&self, value: Value) -> bool {
        matches!(self.change(value), Change::Still | Change::Unset)
    }

    fn pointer(&self, value: Value) -> Option<usize> {
        let Definition::Result(inst) = self.code[value].definition else { return None };
        self.analysis.pieces.read_by(inst).filter(|&piece| self.is_pointer[piece])
    }

    /// These values and all that they are worked out from, as far back as loads.
    fn sources(&self, mut pending: Vec<Value>) -> Vec<Value> {
        let (mut is_seen, mut found) = (vec![false; self.changes.len()], Vec::new());
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut is_seen[value.index()], true) {
                found.push(value);
                pending.extend(&self.given[value.index()]);
                pending.extend(self.code.source(value).filter(|it| !is_access(it)).iter().flat_map(|it| &it.operands));
            }
        }
        found
    }

    fn derive(&self, value: Value, needs: &mut dyn FnMut(Need)) -> Change {
        let mut one_of = |values: &[Value]| {
            values.iter().fold(Change::Unset, |all, &value| {
                let (change, need) = either(all, self.change(value));
                needs(need);
                change
            })
        };
        let Some(instruction) = self.code.source(value) else { return one_of(&self.given[value.index()]) };
        match (&instruction.op, &instruction.operands[..]) {
            _ if let Some(piece) = self.pointer(value) => Change::With(piece),
            _ if is_access(instruction) => Change::Still,
            (Op::Select, [condition, choices @ ..]) if self.is_still(*condition) => one_of(choices),
            (_, operands) if operands.iter().all(|&operand| self.is_still(operand)) => Change::Still,
            _ => {
                let (change, need) = self.apply(instruction);
                needs(need);
                change
            }
        }
    }

    /// For an instruction some of whose operands change.
    fn apply(&self, Instruction { op, operands, .. }: &Instruction) -> (Change, Need) {
        use Binary::*;
        use Change::*;
        let of = |value: &Value| if self.is_still(*value) { Still } else { self.change(*value) };
        let (left, right) = (of(&operands[0]), operands.get(1).map_or(Still, of));
        let constant = operands.iter().find_map(|&operand| self.code.constant(operand));
        let low = constant.filter(|&bits| bits < MAX_ALIGNMENT);
        let cleared = constant.map(|bits| !bits).filter(|&bits| bits < MAX_ALIGNMENT);
        let change = match (op, left, right) {
            (_, Any, _) | (_, _, Any) => Any,
            (Op::Opaque, same, _) => same,
            (Op::IsIn(_), With(_), _) => Still,
            (Op::Binary(Add | Sub), With(it), Still) | (Op::Binary(Add), Still, With(it)) => With(it),
            (Op::Binary(Sub) | Op::Compare(_), With(a), With(b)) => return (Still, Need::Tie(a, b)),
            (Op::Compare(Test::Equal), With(_), Still) | (Op::Compare(Test::Equal), Still, With(_))
                if constant == Some(0) =>
            {
                Still
            }
            (Op::Binary(And), ..) if let Some(bits) = low => return (Still, Need::Clear(bits)),
            (Op::Binary(Rem(kernweld_ir::Sign::Unsigned)), _, Still)
                if let Some(divisor) = low.filter(|it| it.is_power_of_two()) =>
            {
                return (Still, Need::Clear(divisor - 1));
            }
            (Op::Binary(And), With(it), Still) | (Op::Binary(And), Still, With(it)) if let Some(bits) = cleared => {
                return (With(it), Need::Clear(bits));
            }
            (Op::Binary(Or | Xor), With(it), Still) | (Op::Binary(Or | Xor), Still, With(it))
                if let Some(bits) = low =>
            {
                return (With(it), Need::Clear(bits));
            }
            (Op::Binary(Add | Sub | Mul | And | Or | Xor) | Op::Truncate | Op::Extend(_), ..) => High,
            (Op::Binary(Shl), _, Still) => High,
            _ => Any,
        };
        (change, Need::Nothing)
    }
}

fn is_access(instruction: &Instruction) -> bool {
    instruction.op.access().is_some()
}

/// The change of a value that is one of two.
fn either(a: Change, b: Change) -> (Change, Need) {
    let change = match (a, b) {
        (Change::With(a), Change::With(b)) => return (Change::With(a.min(b)), Need::Choice(a, b)),
        (Change::Unset, other) | (other, Change::Unset) => other,
        (Change::Any, _) | (_, Change::Any) => Change::Any,
        _ if a == b => a,
        _ => Change::High,
    };
    (change, Need::Nothing)
}
