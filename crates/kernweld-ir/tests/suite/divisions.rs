//! A division by a constant is written as PTX with no division, which gives the same.

use Binary::{Div, Rem};
use kernweld_ir::*;

/// Stores `(argument & mask) op divisor`.
fn kernel(op: Binary, ty: Type, mask: u64, divisor: u64) -> Kernel {
    let mut builder = Builder::new(Header { argument_bytes: 8, ..Header::new("divide") });
    let (argument, address) = (builder.pure(Op::Argument(0), ty, &[]), builder.literal(Type::B64, 0));
    let n = builder.with_literal(Binary::And, argument, mask);
    let result = builder.with_literal(op, n, divisor);
    builder.emit(Op::Store(Access::to(Space::Global)), &[], &[address, result], None);
    builder.finish()
}

fn stored(kernel: &Kernel, argument: u64) -> u64 {
    let mut values: Vec<_> =
        (0..kernel.values.len() as u32).map(|it| kernel.constant(Value(it)).unwrap_or(0)).collect();
    for Instruction { op, operands, results, .. } in kernel.code() {
        let given: Vec<_> = operands.iter().map(|operand| values[operand.index()]).collect();
        let &[result] = &results[..] else { return given[1] };
        values[result.index()] = match op {
            Op::Argument(_) => argument,
            _ => op.evaluate(kernel.ty(result), kernel.ty(operands[0]), &given).unwrap(),
        };
    }
    unreachable!("it stores")
}

#[test]
fn multiplying_gives_what_dividing_does() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let ty = random.choice([Type::B32, Type::B64]).unwrap();
        let sign = random.choice([Sign::Signed, Sign::Unsigned]).unwrap();
        let op = random.choice([Div(sign), Rem(sign)]).unwrap();
        let size = if round < 200 { round / 8 + 1 } else { (random.u64(..) & ty.mask()) >> random.u32(..ty.bits()) };
        let divisor = (if random.u8(..4) == 0 { size.wrapping_neg() } else { size } & ty.mask()).max(1);
        let mask = ty.mask() >> if random.bool() { 0 } else { random.u32(..ty.bits()) };
        let module = ptx::export(&kernel(op, ty, mask, divisor));
        assert!(!["div.", "rem."].iter().any(|opcode| module.to_string().contains(opcode)));
        let multiplying = ptx::import(&module, "divide").unwrap().kernel;

        let (top, middle) = (mask / divisor * divisor, mask / 2 / divisor * divisor);
        for near in [0, divisor, top, middle, mask / 2 + 1, mask, random.u64(..)] {
            for n in [near.wrapping_sub(1), near, near.wrapping_neg()].map(|n| n & mask) {
                let expected = op.evaluate(ty, n, divisor).unwrap() & ty.mask();
                assert_eq!(stored(&multiplying, n), expected, "{op:?} of {n:#x} by {divisor:#x} in {ty:?}");
            }
        }
    }
}
