//! The arithmetic of addresses survives: once a launch's arguments are folded in, a random expression that has been
//! assembled and lifted is the same constant as it was before.

use crate::assemble;
use Binary::*;
use Sign::{Signed, Unsigned};
use Type::{B32, B64};
use fastrand::Rng;
use kernweld_ir::*;
use kernweld_lift::{Cubin, Disassembler, Options, lift};

const KERNELS: u64 = 24;
const INPUTS: u32 = 4;
const CONSTANTS: [u64; 10] = [1, 2, 3, 4, 12, 640, 1 << 31, 1 << 32, 0x9e37_79b9_7f4a_7c15, -8i64 as u64];

struct Expressions<'a> {
    ir: Builder<'a>,
    random: Rng,
    values: Vec<Value>,
}

impl Expressions<'_> {
    /// Most likely a recent one.
    fn operand(&mut self, ty: Type) -> Value {
        let back = self.random.usize(..self.values.len()).min(self.random.usize(..self.values.len()));
        let sign = self.sign();
        self.ir.resize(self.values[self.values.len() - 1 - back], ty, sign)
    }

    fn sign(&mut self) -> Sign {
        if self.random.bool() { Signed } else { Unsigned }
    }

    fn step(&mut self) -> Value {
        let (ty, sign) = (if self.random.u8(..3) == 0 { B32 } else { B64 }, self.sign());
        let (a, mut b) = (self.operand(ty), self.operand(ty));
        if self.random.u8(..4) == 0 {
            b = self.ir.literal(ty, self.random.choice(CONSTANTS).unwrap());
        }
        let ops = [Add, Add, Add, Sub, Mul, Mul, And, Or, Xor, Min(sign), MulHigh(sign), Div(sign), Rem(sign)];
        match self.random.u8(..10) {
            0 => {
                let test = if self.random.bool() { Test::Equal } else { Test::Less(sign) };
                let (holds, yes, no) = (self.ir.compare(test, a, b), self.operand(ty), self.operand(ty));
                self.ir.select(holds, yes, no)
            }
            1 => self.ir.with_literal(self.random.choice([Shl, Shr(sign)]).unwrap(), a, self.random.u64(..40)),
            2 => {
                let distance = self.operand(B32);
                let distance = self.ir.with_literal(And, distance, 63);
                self.ir.binary(self.random.choice([Shl, Shr(sign)]).unwrap(), a, distance)
            }
            _ => self.ir.binary(self.random.choice(ops).unwrap(), a, b),
        }
    }
}

/// It stores to the addresses that it computes.
fn kernel(seed: u64) -> Kernel {
    let header = Header { argument_bytes: 8 * INPUTS, target: "sm_75".into(), ..Header::new("random") };
    let mut all = Expressions { ir: Builder::new(header), random: Rng::with_seed(seed), values: Vec::new() };
    // With the thread's index in them, the assembler keeps them out of its uniform registers.
    let thread = all.ir.pure(Op::Special(Special::Thread(Axis::X)), B32, &[]);
    for input in 0..INPUTS {
        let ty = if input == 0 { B32 } else { B64 };
        let (argument, thread) = (all.ir.pure(Op::Argument(8 * input), ty, &[]), all.ir.resize(thread, ty, Unsigned));
        all.values.push(if all.random.bool() { all.ir.binary(Add, argument, thread) } else { argument });
    }
    let access = Access { order: Order::Volatile, ..Access::to(Space::Global) };
    for step in 1..=16 {
        let value = all.step();
        all.values.push(value);
        if step % 4 == 0 {
            let operands = [all.ir.resize(value, B64, Signed), all.operand(B64)];
            all.ir.emit(Op::Store(access), &[], &operands, None);
        }
    }
    all.ir.finish()
}

/// The words of each store's address and value, if all are constants.
fn stores(kernel: &Kernel, arguments: &[u64]) -> Option<Vec<u32>> {
    let argument = |offset: u32, ty: Type| Some(arguments[offset as usize / 8] >> (offset % 8 * 8) & ty.mask());
    let folded = specialise(kernel, &Known { argument: &argument, grid: None, block: Some([1; 3]), unrolls: false });
    let mut words = Vec::new();
    for value in folded.code().flat_map(Instruction::inputs) {
        let bits = folded.constant(value)?;
        words.extend([bits as u32, (bits >> 32) as u32].into_iter().take(folded.ty(value).bytes() as usize / 4));
    }
    folded.code().all(|instruction| instruction.op.class() == Class::Store).then_some(words)
}

fn check(sm: u32, first: u64) {
    let kernels: Vec<_> = (first..first + KERNELS).map(kernel).collect();
    let entry = |(number, kernel): (usize, &Kernel)| {
        let text = ptx::export(kernel).to_string().replace("random", &format!("random{number}"));
        text[text.find(".visible .entry").unwrap()..].to_owned()
    };
    let entries: String = kernels.iter().enumerate().map(entry).collect();
    let bytes =
        assemble(&format!(".version 8.7\n.target sm_{sm}\n.address_size 64\n.const .b64 hidden_zero;\n{entries}"), sm);
    let (cubin, names) = (Cubin::parse(&bytes).unwrap(), (0..KERNELS).map(|number| format!("random{number}")));
    let names: Vec<_> = names.collect();
    let wanted: Vec<_> = names.iter().map(|name| (&cubin, name.as_str())).collect();
    let results = lift(
        &Disassembler::find().unwrap(),
        &wanted,
        Options { any_form: true, conditions: None, skips_printing: false },
    );

    let (mut random, mut compared) = (Rng::with_seed(first), 0);
    for ((seed, original), lifted) in (first..).zip(&kernels).zip(results) {
        let lifted = lifted.unwrap().kernel;
        for _ in 0..8 {
            let mut number =
                || (random.u64(..) >> random.u32(..64)).wrapping_mul(random.choice([1, 1, u64::MAX]).unwrap());
            let arguments: Vec<_> = (0..INPUTS).map(|_| number()).collect();
            // A division by zero is not folded, nor one that was left as its instructions, such as `x / x`.
            let Some((expected, got)) = stores(original, &arguments).zip(stores(&lifted, &arguments)) else { continue };
            assert_eq!(got, expected, "seed {seed} with {arguments:x?}:\n{original}\n{lifted}");
            compared += 1;
        }
    }
    assert!(compared > 5 * KERNELS, "only {compared} were folded");
}

#[test]
fn on_sm_90() {
    check(90, 0);
}

#[test]
fn on_sm_120() {
    check(120, 100);
}
