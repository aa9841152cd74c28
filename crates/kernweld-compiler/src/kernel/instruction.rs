//! The instructions that the compiler understands. One that is not listed here keeps its kernel from being fused.

use kernweld_ptx::{Base, Instruction, Operand, Reg, Space, Type};

/// Made by flattening: `argument r, piece` reads a piece of the arguments, zero-extended to 32 or 64 bits.
pub const ARGUMENT: &str = "argument";
/// Made by flattening: `static_shared r, offset` gives a 64-bit address in the block's static shared memory.
pub const STATIC_SHARED: &str = "static_shared";
/// Made by flattening: `dynamic_shared r` gives the 64-bit address of the block's dynamic shared memory.
pub const DYNAMIC_SHARED: &str = "dynamic_shared";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A function of its operands alone.
    Pure,
    Load,
    Store,
    Atomic,
    Barrier,
    /// Exchanges values among, or waits for, the lanes of a warp that its mask names.
    Warp,
    /// Depends on which lanes happen to be running together.
    ActiveLanes,
    Fence,
}

pub fn class(instruction: &Instruction) -> Option<Class> {
    Some(match instruction.opcode.as_str() {
        "abs" | "add" | "addc" | "and" | "bfe" | "bfi" | "bfind" | "bmsk" | "brev" | "clz" | "cnot" | "copysign"
        | "cos" | "cvt" | "cvta" | "div" | "dp2a" | "dp4a" | "ex2" | "fma" | "fns" | "lg2" | "lop3" | "mad"
        | "mad24" | "madc" | "max" | "min" | "mov" | "mul" | "mul24" | "neg" | "not" | "or" | "popc" | "prmt"
        | "rcp" | "rem" | "rsqrt" | "sad" | "selp" | "set" | "setp" | "shf" | "shl" | "shr" | "sin" | "slct"
        | "sqrt" | "sub" | "subc" | "szext" | "tanh" | "testp" | "xor" | ARGUMENT | STATIC_SHARED | DYNAMIC_SHARED => {
            Class::Pure
        }
        // The other forms take an address.
        "createpolicy" if instruction.has("fractional") => Class::Pure,
        "ld" | "ldu" => Class::Load,
        "st" => Class::Store,
        "atom" | "red" => Class::Atomic,
        "bar" if instruction.has("warp") => Class::Warp,
        "bar" | "barrier" => Class::Barrier,
        "shfl" | "vote" | "match" | "redux" if instruction.has("sync") => Class::Warp,
        "activemask" => Class::ActiveLanes,
        "membar" | "fence" => Class::Fence,
        _ => return None,
    })
    .filter(|_| {
        let foreign = |word: &str| ["cluster", "async", "proxy", "bulk", "mmio"].iter().any(|part| word.contains(part));
        !instruction.modifiers.iter().any(|word| foreign(word))
    })
}

pub fn has_destination(instruction: &Instruction) -> bool {
    match instruction.opcode.as_str() {
        "st" | "red" | "membar" | "fence" => false,
        "bar" | "barrier" => instruction.has("red"),
        _ => true,
    }
}

pub fn registers(operands: &[Operand]) -> Vec<Reg> {
    fn collect(operand: &Operand, found: &mut Vec<Reg>) {
        match operand {
            Operand::Reg(reg) | Operand::Not(reg) | Operand::Address(Base::Reg(reg), _) => found.push(*reg),
            _ => parts(operand).iter().for_each(|part| collect(part, found)),
        }
    }
    let mut found = Vec::new();
    operands.iter().for_each(|operand| collect(operand, &mut found));
    found
}

fn parts(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::Vector(parts) | Operand::List(parts) | Operand::Bracketed(parts) => parts,
        Operand::Pair(parts) => &parts[..],
        _ => &[],
    }
}

/// Calls `visit` on every operand that is not made of others.
pub fn leaves_mut(operands: &mut [Operand], visit: &mut impl FnMut(&mut Operand)) {
    for operand in operands {
        match operand {
            Operand::Vector(parts) | Operand::List(parts) | Operand::Bracketed(parts) => leaves_mut(parts, visit),
            Operand::Pair(parts) => leaves_mut(&mut parts[..], visit),
            _ => visit(operand),
        }
    }
}

/// The elements of a vector operand, or the operand itself.
pub fn elements(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::Vector(parts) => parts,
        _ => std::slice::from_ref(operand),
    }
}

pub fn sources(instruction: &Instruction) -> &[Operand] {
    instruction.operands.get(usize::from(has_destination(instruction))..).unwrap_or_default()
}

pub fn written(instruction: &Instruction) -> Vec<Reg> {
    registers(&instruction.operands[..instruction.operands.len() - sources(instruction).len()])
}

/// The registers read, the guard among them.
pub fn read(instruction: &Instruction) -> Vec<Reg> {
    let mut found = registers(sources(instruction));
    found.extend(instruction.guard.map(|guard| guard.predicate));
    found
}

/// Whether this is a memory access that may reach global memory.
pub fn reaches_global(instruction: &Instruction) -> bool {
    matches!(class(instruction), Some(Class::Load | Class::Store | Class::Atomic))
        && matches!(instruction.space(), None | Some(Space::Global))
}

/// Whether a load or store takes part in synchronisation, so that it must really reach memory each time.
pub fn is_strong(instruction: &Instruction) -> bool {
    ["volatile", "relaxed", "acquire", "release", "cv"].iter().any(|word| instruction.has(word))
}

pub fn address(instruction: &Instruction) -> Option<(&Base, i64)> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::Address(base, offset) => Some((base, *offset)),
        _ => None,
    })
}

/// The untyped register that holds `bits`.
pub fn holder(bits: u32) -> Type {
    match bits {
        1 => Type::Pred,
        0 | 2..=16 => Type::B16,
        17..=32 => Type::B32,
        33..=64 => Type::B64,
        _ => Type::B128,
    }
}

/// Does between two registers what a load or store of type `ty` does between a register and memory: takes the low
/// bits of `from`, and extends them to fill `to`.
pub fn transfer(types: &[Type], to: Reg, from: &Operand, ty: Type) -> Instruction {
    let bits = types[to.0 as usize].bits();
    let name = match from {
        Operand::Reg(reg) if bits == ty.bits() => match types[reg.0 as usize].bits() {
            wider if wider > bits => format!("cvt.u{bits}.u{wider}"),
            _ => format!("mov.b{bits}"),
        },
        Operand::Reg(_) => {
            let sign = if ty.is_signed() { 's' } else { 'u' };
            format!("cvt.{sign}{bits}.{sign}{}", ty.bits())
        }
        _ if matches!(ty, Type::F32 | Type::F64) => format!("mov.{}", ty.name()),
        _ => format!("mov.b{bits}"),
    };
    Instruction::new(&name, vec![Operand::Reg(to), from.clone()])
}

/// A special register that describes a thread's place in its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Geometry {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
}

pub fn geometry(special: &str) -> Option<Geometry> {
    let (name, axis) = special.split_once('.')?;
    let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
    Some(match name {
        "tid" => Geometry::Thread(axis),
        "ntid" => Geometry::BlockSize(axis),
        "ctaid" => Geometry::Block(axis),
        "nctaid" => Geometry::GridSize(axis),
        _ => return None,
    })
}
