//! Which of two double-precision NaNs comes out follows the order of an operation's operands, so that order must
//! outlast lifting and assembling again.

use crate::assemble;
use kernweld_ir::ptx::export;
use kernweld_ir::{FloatOp, Kernel, Op, Value};
use kernweld_lift::{Cubin, Disassembler, Options, lift};
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

const KERNELS: u64 = 12;
const OPERATIONS: usize = 40;

/// Sums and products of arguments, loads and each other.
fn random_kernel(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut code = "ld.param.f64 v0, [u]; ld.param.f64 v1, [w];".to_owned();
    for index in 2..OPERATIONS {
        let [a, b, c] = [(); 3].map(|()| random.usize(..index));
        code += &match random.u8(..7) {
            0 | 1 => format!("ld.global.nc.f64 v{index}, [at+{}];", 8 * index),
            2 => format!("add.rn.f64 v{index}, v{a}, v{b};"),
            3 => format!("sub.rn.f64 v{index}, v{a}, v{b};"),
            4 => format!("mul.rn.f64 v{index}, v{a}, v{b};"),
            5 => format!("neg.f64 sign, v{a}; fma.rn.f64 v{index}, sign, v{b}, v{c};"),
            _ => format!("fma.rn.f64 v{index}, v{a}, v{b}, v{c};"),
        };
    }
    code.extend((0..OPERATIONS).map(|index| format!("st.global.f64 [at+{}], v{index};", 8 * (OPERATIONS + index))));
    format!(
        ".version 8.0 .target sm_90 .address_size 64
         .entry k(.param .u64 data, .param .f64 u, .param .f64 w) {{
             .reg .b64 at; .reg .b32 t; .reg .f64 sign, v<{OPERATIONS}>;
             ld.param.u64 at, [data]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 1024, at; {code} ret;
         }}"
    )
}

/// It names a value by how it is computed, but for signs, which do not choose between NaNs.
fn digest(kernel: &Kernel, value: Value) -> u64 {
    let hash = |name: String, parts: &[u64]| BuildHasherDefault::<DefaultHasher>::new().hash_one((name, parts));
    let Some(source) = kernel.source(value) else { return kernel.constant(value).unwrap_or(0) };
    let parts = || source.operands.iter().map(|&operand| digest(kernel, operand)).collect::<Vec<_>>();
    match source.op {
        Op::Load(_) => kernel.source(source.operands[0]).and_then(|sum| kernel.constant(sum.operands[1])).unwrap(),
        Op::Float(FloatOp::Neg, ..) => parts()[0],
        Op::Float(op, ..) => match parts()[..] {
            [a, one, c] if one == 1f64.to_bits() => hash(format!("{:?}", FloatOp::Add), &[a, c]),
            ref parts => hash(format!("{op:?}"), parts),
        },
        ref op => hash(op.to_string(), &parts()),
    }
}

fn lifted(texts: impl Iterator<Item = String>) -> Vec<Kernel> {
    let cubins: Vec<_> = texts.map(|text| assemble(&text, 90)).collect();
    let cubins: Vec<_> = cubins.iter().map(|bytes| Cubin::parse(bytes).unwrap()).collect();
    let wanted: Vec<_> = cubins.iter().map(|cubin| (cubin, "k")).collect();
    let lifted = lift(&Disassembler::find().unwrap(), &wanted, Options::default());
    lifted.into_iter().map(|it| it.unwrap().kernel).collect()
}

#[test]
fn operations_on_doubles_keep_the_order_of_their_operands() {
    let stored = |kernel: &Kernel| -> BTreeSet<_> {
        let stores = kernel.code().filter(|it| matches!(it.op, Op::Store(_)));
        stores.map(|store| digest(kernel, store.operands[1])).collect()
    };
    let originals = lifted((0..KERNELS).map(random_kernel));
    for (original, again) in originals.iter().zip(lifted(originals.iter().map(|it| export(it).to_string()))) {
        assert!(stored(original).len() > OPERATIONS / 2);
        assert!(stored(original) == stored(&again), "{original}\nbecame\n{again}");
    }
}
