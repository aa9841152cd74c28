//! Atomics and fences.

use super::memory::SCOPES;
use super::{Machine, Outcome};
use crate::sass::{CACHE_HINTS, Source};
use Type::B64;
use kernweld_ir::*;

const ATOMICS: [(&str, Atomic); 11] = [
    ("ADD", Atomic::Add),
    ("MIN", Atomic::Min),
    ("MAX", Atomic::Max),
    ("INC", Atomic::Increment),
    ("DEC", Atomic::Decrement),
    ("AND", Atomic::And),
    ("OR", Atomic::Or),
    ("XOR", Atomic::Xor),
    ("EXCH", Atomic::Exchange),
    ("CAS", Atomic::CompareExchange),
    ("CAST", Atomic::CompareExchange),
];
/// Each with how many there are.
const ATOMIC_NUMBERS: [(&str, (Number, u8)); 13] = [
    ("S32", (Number::S32, 1)),
    ("64", (Number::U64, 1)),
    ("S64", (Number::S64, 1)),
    ("F64", (Number::F64, 1)),
    ("F32", (Number::F32, 1)),
    ("F32x2", (Number::F32, 2)),
    ("F32x4", (Number::F32, 4)),
    ("F16x2", (Number::F16x2, 1)),
    ("F16x4", (Number::F16x2, 2)),
    ("F16x8", (Number::F16x2, 4)),
    ("BF16x2", (Number::Bf16x2, 1)),
    ("BF16x4", (Number::Bf16x2, 2)),
    ("BF16x8", (Number::Bf16x2, 4)),
];

impl Machine<'_> {
    /// `ATOM [p], d, [address], a, [b]`, and `RED [address], a`.
    ///
    /// `p` says that the hardware could do it in that space, and if not the code goes on to do it another way. PTX's
    /// atomics work in every space. `CAST` is a compare-exchange that gives only whether it stored.
    pub fn atomic(&mut self, opcode: &str) -> Outcome {
        let (space, only_tells) = (self.space(opcode)?, self.modifiers.contains(&"CAST"));
        let counts_lanes = opcode == "ATOMS" && self.has("POPC");
        let atomic = self.needs_one_of(&ATOMICS)?;
        let (number, lanes) = self.atomic_number(atomic, space)?;
        let scope = match space {
            Space::Shared => Scope::Block,
            _ if only_tells && !self.modifiers.contains(&"STRONG") => Scope::Block,
            _ => self.needs("STRONG").and_then(|()| self.needs_one_of(&SCOPES))?,
        };
        self.allow(if only_tells { &["SPIN"] } else { &CACHE_HINTS });
        let flag = self.optional_predicate_register()?;
        let has_result = opcode.starts_with("ATOM") && !(only_tells && self.is_at_address());
        let to = has_result.then(|| self.register()).transpose()?.filter(|to| !to.is_fixed());
        let mut operands: Values = [self.address(space)?].into_iter().collect();
        let atomic = if counts_lanes {
            // Each lane adds one, and the hardware counts them.
            if atomic != Atomic::Increment || to.is_some() || !self.has("32") {
                return Err("what it gives each lane is not known".into());
            }
            operands.push(self.literal(1));
            Atomic::Add
        } else {
            for _ in 0..1 + usize::from(atomic == Atomic::CompareExchange) {
                let first = self.register()?;
                match number.ty() {
                    B64 => operands.push(self.read_pair(first)?),
                    _ => operands.extend(self.read_row(first, lanes)?),
                }
            }
            atomic
        };

        let order = if scope == Scope::Block && to.is_some() { Order::Acquire } else { Order::Relaxed };
        let op = Op::Atomic(atomic, number, Access { order, scope, ..Access::to(space) });
        let mut results = self.ir.emit(op, &vec![number.ty(); lanes.into()], &operands, self.guard);
        let mut was_done = self.ir.literal(Type::Bool, 1);
        if only_tells {
            let stored = self.ir.compare(Test::Equal, results[0], operands[1]);
            results[0] = self.ir.resize(stored, number.ty(), Sign::Unsigned);
            was_done = if has_result { was_done } else { stored };
        }
        flag.map_or(Ok(()), |flag| self.set(flag, was_done))?;
        to.map_or(Ok(()), |to| self.set_row(to, &results))
    }

    fn is_at_address(&self) -> bool {
        self.operands.first().is_some_and(|operand| matches!(operand.source, Source::Address(_)))
    }

    fn atomic_number(&mut self, atomic: Atomic, space: Space) -> Outcome<(Number, u8)> {
        let (number, lanes) = self.one_of(&ATOMIC_NUMBERS).unwrap_or((Number::U32, 1));
        if number.is_float() {
            self.needs("RN")?;
            if number == Number::F32 {
                self.needs("FTZ")?;
            }
        }
        let is_known = match atomic {
            _ if number.is_float() => atomic == Atomic::Add && space != Space::Shared,
            Atomic::Increment | Atomic::Decrement => number == Number::U32,
            _ => true,
        };
        // A sum's bits do not depend on its sign, and PTX has no signed one of 64.
        let number = if atomic == Atomic::Add && number == Number::S64 { Number::U64 } else { number };
        if is_known { Ok((number, lanes)) } else { Err("the operation is not known for this type".into()) }
    }

    /// A fence is a `MEMBAR`, perhaps waits for errors, and then empties the first cache. Acquiring is only the last.
    pub fn fence(&mut self, opcode: &str, was_fenced: bool) -> Outcome {
        let fence = match opcode {
            "MEMBAR" => {
                let order = self.needs_one_of(&[("SC", Order::Sequential), ("ALL", Order::AcquireRelease)])?;
                Some(Op::Fence(order, self.needs_one_of(&SCOPES)?))
            }
            "CCTL" => self
                .needs("IVALL")
                .map(|()| (!was_fenced).then_some(Op::Fence(Order::AcquireRelease, Scope::Device)))?,
            _ => None,
        };
        self.is_fenced = match fence {
            Some(Op::Fence(_, scope)) => scope != Scope::Block && self.guard.is_none(),
            _ => was_fenced,
        };
        let Some(fence) = fence else { return Ok(()) };
        self.branching(|machine| {
            machine.ir.emit(fence, &[], &[], None);
            Ok(())
        })
    }
}
