//! Folding and simplifying change no value: random expressions give the same before and after, in every thread.

use kernweld_ir::*;
use std::collections::HashMap;
use std::fmt::Write;

const THREADS: u64 = 40;
const EDGES: [u64; 12] = [0, 1, 2, 3, 7, 31, 32, 64, 255, 1 << 31, u32::MAX as u64, u64::MAX];

/// A kernel that stores each of its values. Its text is not folded as it is read.
fn generate(random: &mut fastrand::Rng) -> Kernel {
    let mut text = format!(
        "kernel k arguments 8 block {THREADS} 1 1\nb0:\n v0: b32 = tid.x\n v1: b64 = argument.0\n\
         v2: b32 = argument.0\n v3: b32 = argument.4\n v4: bool = ult v0, v2\n"
    );
    let mut types = vec![Type::B32, Type::B64, Type::B32, Type::B32, Type::Bool];
    for index in types.len()..24 {
        let (wide, kind) = (if random.bool() { Type::B32 } else { Type::B64 }, random.u32(..14));
        let sign = random.choice(['s', 'z']).unwrap();
        let binary = *random.choice(Binary::ALL).unwrap();
        let distance = if matches!(binary, Binary::Shl | Binary::Shr(_)) { Type::B32 } else { wide };
        let (op, ty, operands) = match kind {
            0 => (format!("{sign}ext"), Type::B64, vec![Type::B32]),
            1 => ("truncate".into(), Type::B32, vec![Type::B64]),
            2 => ("high".into(), Type::B32, vec![Type::B64]),
            3 => ("pack".into(), Type::B64, vec![Type::B32; 2]),
            4 | 5 => (random.choice(Test::ALL).unwrap().word().into(), Type::Bool, vec![wide; 2]),
            6 => (random.choice(["and", "or", "xor"]).unwrap().into(), Type::Bool, vec![Type::Bool; 2]),
            7 => {
                let ty = if random.u8(..4) == 0 { Type::Bool } else { wide };
                ("select".into(), ty, vec![Type::Bool, ty, ty])
            }
            8 => ("abs".into(), wide, vec![wide]),
            _ => (binary.word().into(), wide, vec![wide, distance]),
        };
        let operand = |ty: Type| {
            let earlier: Vec<_> = (0..index).rev().filter(|&at| types[at] == ty).take(4).collect();
            match random.u8(..3) {
                0 if ty == Type::Bool => random.bool().to_string(),
                0 => format!("{:#x}:{}", random.choice(EDGES).unwrap() & ty.mask(), ty.word()),
                _ => format!("v{}", random.choice(earlier).unwrap()),
            }
        };
        let operands = operands.into_iter().map(operand).collect::<Vec<_>>().join(", ");
        writeln!(text, " v{index}: {} = {op} {operands}", ty.word()).unwrap();
        types.push(ty);
        match ty {
            Type::Bool => writeln!(text, " w{index}: b32 = select v{index}, 5:b32, 9:b32\n store.global v1, w{index}"),
            _ => writeln!(text, " store.global v1, v{index}"),
        }
        .unwrap();
    }
    parse(&(text + " return")).unwrap()
}

/// What a thread stores. `None` for a value that comes of dividing by zero.
fn stores(kernel: &Kernel, thread: u64, argument: u64) -> Vec<Option<u64>> {
    let (mut values, mut stored) = (HashMap::new(), Vec::new());
    for Instruction { op, operands, results, .. } in kernel.code() {
        let known: Option<Vec<u64>> = operands.iter().map(|it| kernel.constant(*it).or_else(|| values[it])).collect();
        let Some(&result) = results.first() else {
            stored.push(known.map(|known| known[1]));
            continue;
        };
        let value = known.and_then(|known| match op {
            Op::Special(_) => Some(thread),
            Op::Argument(offset) => Some(argument >> (8 * offset) & kernel.ty(result).mask()),
            Op::Opaque => Some(known[0]),
            _ => op.evaluate(kernel.ty(result), kernel.ty(operands[0]), &known),
        });
        values.insert(result, value);
    }
    stored
}

#[test]
fn simplified_expressions_keep_their_values() {
    let (mut before, mut after) = (0, 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let kernel = generate(&mut random);
        let simple = simplify(&kernel);
        verify(&simple).unwrap();
        (before, after) = (before + kernel.size(), after + simple.size());
        for thread in [0, 1, 7, 32, THREADS - 1] {
            let argument = if random.bool() { random.u64(..) } else { random.choice(EDGES).unwrap() };
            for (old, new) in stores(&kernel, thread, argument).into_iter().zip(stores(&simple, thread, argument)) {
                assert!(old.is_none() || old == new, "thread {thread}, argument {argument:#x}\n{kernel}\n{simple}");
            }
        }
    }
    assert!(after < before * 9 / 10, "{before} {after}");
}
