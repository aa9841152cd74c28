//! The instructions that touch memory, or at which threads meet.

use super::operand::{elements, sign, width};
use super::{Importer, Read};
use crate::*;
use kernweld_ptx::{self as ptx, Operand};

pub(super) fn is_meeting(opcode: &str) -> bool {
    matches!(opcode, "bar" | "barrier" | "shfl" | "vote" | "activemask" | "membar" | "fence" | "griddepcontrol")
        || NativeOp::from_word(opcode).is_some_and(|op| op.class() != Class::Pure)
}

/// The first of an instruction's modifiers that is a `T`.
pub(super) fn modifier<T: Spelled>(instruction: &ptx::Instruction) -> Option<T> {
    instruction.modifiers.iter().find_map(|word| T::from_word(word))
}

pub(super) fn space(instruction: &ptx::Instruction) -> Option<Space> {
    if instruction.has("const") { Some(Space::Global) } else { Space::from_word(instruction.space()?.name()) }
}

impl Importer<'_> {
    /// Hints for the second-level cache are dropped.
    pub(super) fn access(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        let (opcode, Some(ty)) = (instruction.opcode.as_str(), instruction.ty()) else {
            return self.unknown(instruction);
        };
        let (destinations, address, sources) = match (opcode, &instruction.operands[..]) {
            ("st" | "red", [address, sources @ ..]) => (&[][..], address, sources),
            (_, [to, address, sources @ ..]) => (elements(to), address, sources),
            _ => return self.unknown(instruction),
        };
        let sources = &sources[..sources.len().saturating_sub(instruction.has("L2::cache_hint").into())];
        let (address, named_space) = self.address(address)?;
        let mut operands = vec![address];
        for source in sources.iter().flat_map(elements) {
            operands.push(self.read(source, ty)?);
        }
        let is_atomic = matches!(opcode, "atom" | "red");
        let unnamed = match () {
            _ if is_atomic => Order::Relaxed,
            _ if instruction.has("cv") => Order::Volatile,
            _ => Order::Weak,
        };
        let access = Access {
            space: space(instruction).or(named_space).unwrap_or(Space::Generic),
            order: modifier(instruction).unwrap_or(unnamed),
            scope: modifier(instruction).unwrap_or(Scope::Device),
            cache: if instruction.has("nc") {
                Cache::NonCoherent
            } else {
                modifier(instruction).unwrap_or(Cache::Usual)
            },
        };
        let number = Number::from_word(ty.name()).or_else(|| Number::from_word(&format!("u{}", ty.bits())));
        let op = match (opcode, modifier(instruction), number) {
            ("st", ..) => Op::Store(access),
            (_, Some(atomic), Some(number)) if is_atomic => Op::Atomic(atomic, number, access),
            _ if is_atomic => return self.unknown(instruction),
            _ => Op::Load(access),
        };
        let results = self.code.emit(op, &vec![width(ty)?; destinations.len()], &operands, self.guard);
        destinations.iter().zip(results).try_for_each(|(to, value)| self.write(to, value, sign(ty)))
    }

    pub(super) fn meeting(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        use ptx::Type::{B32, Pred};
        let (has, count) = (|word| instruction.has(word), instruction.operands.len());
        let (op, results, sources): (Option<Op>, &[Type], &[ptx::Type]) = match instruction.opcode.as_str() {
            "bar" if has("warp") => (Some(Op::WarpSync), &[], &[B32]),
            opcode @ ("bar" | "barrier") => {
                let company = if opcode == "bar" || has("aligned") { Company::Together } else { Company::Apart };
                let op = modifier(instruction).map(|kind| Op::Barrier(kind, company));
                match has("red") {
                    true if has("popc") => (op, &[Type::B32], &[B32, B32, Pred][usize::from(count < 4)..]),
                    true => (op, &[Type::Bool], &[B32, B32, Pred][usize::from(count < 4)..]),
                    false => (op, &[], &[B32, B32][usize::from(count < 2)..]),
                }
            }
            "shfl" if has("sync") => {
                let is_pair = matches!(instruction.operands.first(), Some(Operand::Pair(_)));
                (
                    modifier(instruction).map(Op::Shuffle),
                    &[Type::B32, Type::Bool][..1 + usize::from(is_pair)],
                    &[B32; 4],
                )
            }
            "vote" if has("sync") && has("ballot") => (Some(Op::Vote(Vote::Ballot)), &[Type::B32], &[Pred, B32]),
            "vote" if has("sync") => (modifier(instruction).map(Op::Vote), &[Type::Bool], &[Pred, B32]),
            "activemask" => (Some(Op::ActiveLanes), &[Type::B32], &[]),
            "membar" => (Some(Op::Fence(Order::Sequential, modifier(instruction).unwrap_or(Scope::Device))), &[], &[]),
            "fence" => {
                let order = if has("sc") { Order::Sequential } else { Order::AcquireRelease };
                (modifier(instruction).map(|scope| Op::Fence(order, scope)), &[], &[])
            }
            "griddepcontrol" => (Some(if has("wait") { Op::AwaitGrid } else { Op::ReleaseGrid }), &[], &[]),
            "ldmatrix" | "stmatrix" if space(instruction) != Some(Space::Shared) => return self.unknown(instruction),
            _ => return self.native(instruction),
        };
        let (destination, given) = instruction.operands.split_at(usize::from(!results.is_empty()).min(count));
        let Some(op) = op.filter(|_| given.len() == sources.len()) else { return self.unknown(instruction) };
        let operands: Vec<_> = given.iter().zip(sources).map(|(it, &ty)| self.read(it, ty)).collect::<Read<_>>()?;
        let results = self.code.emit(op, results, &operands, None);
        destination.iter().flat_map(elements).zip(results).try_for_each(|(to, it)| self.write(to, it, Sign::Unsigned))
    }

    /// An instruction that is kept as PTX's words.
    pub(super) fn native(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        let Some(op) = NativeOp::from_word(&instruction.opcode) else { return self.unknown(instruction) };
        let (mut shape, mut types, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        for (position, operand) in instruction.operands.iter().enumerate() {
            let mut letters = String::from(match operand {
                Operand::Vector(_) => "v",
                Operand::Pair(_) => "p",
                _ => "",
            });
            for part in elements(operand) {
                match part {
                    Operand::Address(..) => operands.push(self.address(part)?.0),
                    Operand::Reg(reg) if position == 0 => {
                        types.push(self.code.type_of(self.frame.registers[reg.0 as usize]))
                    }
                    Operand::Sink if position == 0 && self.is_for_device => types.push(Type::B32),
                    Operand::F64(_) if !instruction.has("f64") => operands.push(self.read(part, ptx::Type::F32)?),
                    _ => operands.push(self.natural(part)?),
                }
                letters.push(match part {
                    Operand::Address(..) => 'a',
                    Operand::Int(_) => 'i',
                    _ => 'r',
                });
            }
            shape.push(letters);
        }
        let native = Native { op, modifiers: instruction.modifiers.join(".").into(), shape: shape.join("_").into() };
        let results = self.code.emit(Op::Native(native), &types, &operands, None);
        let destinations = instruction.operands.iter().take(1).flat_map(elements);
        destinations.zip(results).try_for_each(|(to, value)| self.write(to, value, Sign::Unsigned))
    }
}
