//! Instructions on several numbers in one register.

use super::code::{Argument, Code};
use super::only;
use kernweld_ptx::{Instruction, Type};

pub fn half_of(instruction: &Instruction) -> Option<Type> {
    let pairs = [("s16x2", Type::S16), ("u16x2", Type::U16), ("f32x2", Type::F32)];
    pairs.into_iter().find(|(name, _)| instruction.has(name)).map(|(_, half)| half)
}

pub fn halves(code: &mut Code, it: &Instruction) -> Option<()> {
    let (half, (to, sources)) = (half_of(it)?, it.operands.split_first()?);
    let (name, pack) = (it.name().replace("x2", ""), format!("mov.b{}", 2 * half.bits()));
    let split = |source| {
        let parts = vec![code.register(half), code.register(half)];
        code.put(&pack, &[&parts, source]);
        parts
    };
    let sources: Vec<_> = sources.iter().map(|source| source as &dyn Argument).map(split).collect();
    let result = |side: usize| code.get(&name, &sources.iter().map(|it| &it[side] as _).collect::<Vec<_>>());
    let results = [0, 1].map(result).to_vec();
    code.put(&pack, &[to, &results]);
    Some(())
}

/// `cvt.pack`.
pub fn narrowed(code: &mut Code, it: &Instruction) -> Option<()> {
    let words: Vec<_> = it.modifiers.iter().map(|word| word.as_str()).collect();
    let (["pack", "sat", ty, "s32"] | ["pack", "sat", ty, "s32", "b32"], [to, a, b, rest @ ..]) =
        (&words[..], &it.operands[..])
    else {
        return None;
    };
    let bits: i64 = ty.strip_prefix(['s', 'u'])?.parse().ok().filter(|bits| [2, 4, 8, 16].contains(bits))?;
    let lowest = if ty.starts_with('s') { -1 << (bits - 1) } else { 0 };
    let mut packed = code.get("mov.b32", &[rest.first().map_or(&0, |earlier| earlier)]);
    for source in [a, b] {
        let raised = code.get("max.s32", &[source, &lowest]);
        let clamped = code.get("min.s32", &[&raised, &(lowest + (1 << bits) - 1)]);
        let shifted = code.get("shl.b32", &[&packed, &bits]);
        packed = code.get("bfi.b32", &[&clamped, &shifted, &0, &bits]);
    }
    code.put("mov.b32", &[to, &packed]);
    Some(())
}

/// `vabsdiff4`, the one video instruction that GPUs still have.
pub fn differences(code: &mut Code, it: &Instruction) -> Option<()> {
    only(it, &["u32", "s32", "add"])?;
    let ([to, a, b, c], [_, a_type, b_type]) = (&it.operands[..], &it.types().collect::<Vec<_>>()[..]) else {
        return None;
    };
    let mut total = code.get("mov.b32", &[c]);
    for place in [0, 8, 16, 24] {
        let [x, y] =
            [(a, a_type), (b, b_type)].map(|(it, ty)| code.get(&format!("bfe.{}", ty.name()), &[it, &place, &8]));
        total = if it.has("add") {
            code.get("sad.s32", &[&x, &y, &total])
        } else {
            let difference = code.get("sad.s32", &[&x, &y, &0]);
            code.get("bfi.b32", &[&difference, &total, &place, &8])
        };
    }
    code.put("mov.b32", &[to, &total]);
    Some(())
}
