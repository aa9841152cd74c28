//! A difference is always noticed, and is blamed on the step where it starts.

use kernweld_prove::compare::{Comparison, Mismatch};
use kernweld_prove::generate::{Kernel, Target, UNWRITTEN, random};
use kernweld_prove::values::{ROWS, inputs};

/// If the lifted kernel differs in the lowest bit at these offsets of row 7.
fn mismatches(kernel: &Kernel, inputs: &[u8], offsets: &[usize]) -> Vec<Mismatch> {
    let original = vec![UNWRITTEN; ROWS * kernel.shape.stride];
    let mut lifted = original.clone();
    offsets.iter().for_each(|offset| lifted[7 * kernel.shape.stride + offset] ^= 1);
    Comparison { kernel, inputs, original: &original, lifted: &lifted, any_nan_will_do: false }.mismatches()
}

#[test]
fn every_byte_counts() {
    let inputs = inputs(0);
    for kernel in (0..5).map(|seed| random(seed, Target::NATIVE)) {
        assert!(mismatches(&kernel, &inputs, &[]).is_empty());
        for offset in 0..kernel.shape.stride {
            let found = mismatches(&kernel, &inputs, &[offset]);
            assert!(matches!(&found[..], [only] if only.rows == 1 && only.example.starts_with("row 7:")), "{offset}");
        }
    }
}

#[test]
fn a_step_with_a_wrong_operand_is_not_blamed() {
    let (inputs, mut tried) = (inputs(0), 0);
    for kernel in (0..40).map(|seed| random(seed, Target::NATIVE)) {
        let stored = |value: usize| Some((kernel.values[value].slot?, &kernel.steps[kernel.step_of(value)?]));
        for (slot, step) in (0..kernel.values.len()).filter_map(stored).filter(|(_, step)| step.line.is_some()) {
            for (operand_slot, cause) in
                step.operands.iter().filter_map(|&operand| stored(operand)).filter(|it| it.1.line.is_some())
            {
                let found = mismatches(&kernel, &inputs, &[slot, operand_slot]);
                assert!(matches!(&found[..], [only] if only.code[0] == cause.code), "{}", kernel.text);
                tried += 1;
            }
        }
    }
    assert!(tried > 20);
}
