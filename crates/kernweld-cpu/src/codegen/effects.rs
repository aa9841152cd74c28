//! What the analyses need to know of an instruction.

use kernweld_ptx::{Base, Instruction, Operand, Reg, Space, Symbol, Word};

/// A `call`, taken apart.
pub struct Call<'a> {
    pub returns: &'a [Operand],
    pub callee: &'a Operand,
    pub arguments: &'a [Operand],
}

impl<'a> Call<'a> {
    pub fn of(instruction: &'a Instruction) -> Option<Call<'a>> {
        let list = |operands: &'a [Operand]| match operands {
            [Operand::List(list), rest @ ..] => (&list[..], rest),
            _ => (&[][..], operands),
        };
        let (returns, rest) = list(&instruction.operands);
        let (callee, rest) = rest.split_first().filter(|_| instruction.opcode == "call")?;
        Some(Call { returns, callee, arguments: list(rest).0 })
    }

    /// `None` for an indirect call.
    pub fn name(&self) -> Option<&'a Word> {
        if let Operand::Symbol(Symbol::Global(name), _) = self.callee { Some(name) } else { None }
    }
}

/// The operands that an instruction writes, and those that it reads.
pub fn sides(instruction: &Instruction) -> (&[Operand], &[Operand]) {
    let writes = match (instruction.opcode.as_str(), instruction.operands.first()) {
        (_, None | Some(Operand::Address(..))) | ("brx" | "nanosleep", _) => false,
        ("bar" | "barrier", _) => instruction.has("red"),
        ("call", Some(first)) => matches!(first, Operand::List(_)),
        _ => true,
    };
    instruction.operands.split_at(writes.into())
}

pub fn each_leaf<'a>(operands: &'a [Operand], visit: &mut impl FnMut(&'a Operand)) {
    for operand in operands {
        match operand {
            Operand::Vector(parts) | Operand::List(parts) | Operand::Bracketed(parts) => each_leaf(parts, visit),
            Operand::Pair(parts) => each_leaf(&parts[..], visit),
            leaf => visit(leaf),
        }
    }
}

pub fn each_register(operands: &[Operand], mut visit: impl FnMut(Reg)) {
    each_leaf(operands, &mut |leaf| {
        if let Operand::Reg(register) | Operand::Not(register) | Operand::Address(Base::Reg(register), _) = leaf {
            visit(*register);
        }
    });
}

pub fn reads_carry(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "addc" | "subc" | "madc")
}

/// Whether a thread waits here for other threads, or for time to pass.
pub fn waits(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode.as_str(),
        "bar" | "barrier" | "shfl" | "vote" | "match" | "redux" | "activemask" | "elect" | "nanosleep" | "mma"
    )
}

/// Whether a warp's threads should take this access in step. Older code exchanges values within a warp through volatile
/// memory and nothing else.
pub fn keeps_step(instruction: &Instruction) -> bool {
    instruction.has("volatile") && instruction.space() != Some(Space::Local)
}

/// Whether a loop around this instruction may be waiting for another thread, the host or the clock.
pub fn polls(instruction: &Instruction, is_read: &[bool]) -> bool {
    match instruction.opcode.as_str() {
        "ld" => ["volatile", "relaxed", "acquire", "cv", "cg"].iter().any(|word| instruction.has(word)),
        "atom" => {
            let mut used = false;
            each_register(sides(instruction).0, |register| used |= is_read[register.0 as usize]);
            used
        }
        "nanosleep" | "membar" | "fence" => true,
        _ => instruction.operands.iter().any(|operand| {
            matches!(operand, Operand::Special(name) if name.starts_with("clock") || name.starts_with("globaltimer"))
        }),
    }
}
