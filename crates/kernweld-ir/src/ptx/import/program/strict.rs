//! Makes sure that no modifier is silently ignored. The importer trusts the assembler for that, and a device has none.

use super::super::operand::elements;
use super::{Read, refuse, unsupported};
use crate::{FloatOp, FloatTest, NativeOp, Rounding, Spelled};
use kernweld_ptx::{Instruction, Operand, Space, Type};

pub(super) fn check(instruction: &Instruction) -> Read<()> {
    if instruction.types().any(|ty| ty.bits() > 64) || !is_complete(instruction) {
        return unsupported();
    }
    let Some(is_known) = vocabulary(instruction) else {
        // A native instruction keeps all its words, for the device to judge.
        return if NativeOp::from_word(&instruction.opcode).is_some() { Ok(()) } else { unsupported() };
    };
    let mut types = 0..1;
    let mut is_understood =
        |word: &str| if Type::from_name(word).is_some() { types.next().is_some() } else { is_known(word) };
    match instruction.modifiers.iter().find(|word| !is_understood(word)) {
        Some(word) => refuse(format!("is not supported with .{word}")),
        None => Ok(()),
    }
}

/// Whether it has the modifiers and the operands that it cannot do without.
fn is_complete(instruction: &Instruction) -> bool {
    let (ty, has) = (instruction.ty(), |word| instruction.has(word));
    let has_lanes = |at: usize| {
        let fits = |operand: &Operand| elements(operand).len() == instruction.lanes() as usize;
        instruction.operands.get(at).is_some_and(fits)
    };
    match instruction.opcode.as_str() {
        "mul" | "mad" | "madc" if !ty.is_some_and(Type::is_float) => {
            has("lo") || has("hi") || has("wide") && ty.is_some_and(|ty| matches!(ty.bits(), 16 | 32))
        }
        "prmt" => ty.is_some_and(|ty| ty.bits() == 32),
        "cvta" => ty.is_some_and(|ty| ty.bits() == 64),
        "isspacep" => instruction.space() != Some(Space::Param),
        "bar" | "barrier" => !has("cluster"),
        "ld" | "ldu" => has_lanes(0),
        "st" | "red" => has_lanes(1),
        "atom" => has_lanes(0) && has_lanes(2),
        "mov" => instruction.lanes() == 1 || has_lanes(0) && has_lanes(1),
        _ => true,
    }
}

/// Which modifiers an instruction may have besides one type. `None` if the IR has no operation of its own for it.
fn vocabulary(instruction: &Instruction) -> Option<fn(&str) -> bool> {
    let (opcode, is_float) = (instruction.opcode.as_str(), instruction.ty().is_some_and(Type::is_float));
    Some(match opcode {
        _ if is_float && (opcode == "mad" || FloatOp::from_word(opcode).is_some()) => |word| {
            Rounding::from_word(word).is_some() || matches!(word, "ftz" | "sat" | "relu" | "NaN" | "xorsign" | "abs")
        },
        "add" | "addc" | "sub" | "subc" => |word| matches!(word, "cc" | "sat"),
        "mul" => |word| matches!(word, "lo" | "hi" | "wide"),
        "mad" | "madc" => |word| matches!(word, "lo" | "hi" | "wide" | "cc" | "sat"),
        "min" | "max" => |word| word == "relu",
        "div" | "rem" | "abs" | "neg" | "and" | "or" | "xor" | "not" | "cnot" | "shl" | "shr" => |_| false,
        "popc" | "clz" | "brev" | "bfe" | "bfi" | "selp" | "activemask" | "nanosleep" | "trap" | "brkpt" => |_| false,
        "setp" => |word| {
            FloatTest::from_word(word).is_some()
                || matches!(word, "lo" | "ls" | "hi" | "hs" | "and" | "or" | "xor" | "ftz")
        },
        "mov" => is_vector,
        "cvta" | "isspacep" => |word| is_space(word) || word == "to",
        "ld" | "ldu" | "st" => is_of_access,
        "atom" | "red" => {
            |word| is_of_access(word) || crate::Atomic::from_word(word).is_some() || matches!(word, "acq_rel" | "noftz")
        }
        "call" => |word| word == "uni",
        "bar" | "barrier" => {
            |word| crate::Barrier::from_word(word).is_some() || matches!(word, "cta" | "aligned" | "red" | "warp")
        }
        "shfl" => |word| crate::Shuffle::from_word(word).is_some() || word == "sync",
        "vote" => |word| crate::Vote::from_word(word).is_some() || word == "sync",
        "elect" => |word| word == "sync",
        "bra" | "brx" | "ret" | "exit" | "membar" | "fence" | "griddepcontrol" | "createpolicy" => |_| true,
        "prefetch" | "prefetchu" | "pmevent" | "applypriority" | "discard" => |_| true,
        _ => return None,
    })
}

fn is_vector(word: &str) -> bool {
    matches!(word, "v2" | "v4" | "v8")
}

fn is_space(word: &str) -> bool {
    Space::from_name(word).is_some() || word == "shared::cluster"
}

/// What says where an access goes, and how widely it is seen or cached.
fn is_of_access(word: &str) -> bool {
    is_space(word)
        || is_vector(word)
        || matches!(word, "weak" | "relaxed" | "volatile" | "acquire" | "release" | "mmio")
        || matches!(word, "cta" | "cluster" | "gpu" | "sys")
        || matches!(word, "nc" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt")
        || word.starts_with("L1::")
        || word.starts_with("L2::")
}
