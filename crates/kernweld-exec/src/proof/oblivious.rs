//! Finds the kernels that are safe to run on any data.

use kernweld_ir::analysis::{Dependence, Flow, Loops};
use kernweld_ir::{Class, Kernel, Op};

/// Whether what it loads is only computed with and stored, and so decides no address, guard or branch.
pub fn is_oblivious(kernel: &Kernel) -> bool {
    let flow = Flow::new(kernel);
    let Ok(loops) = Loops::new(kernel, &flow) else { return false };
    let is_data = Dependence::new(
        (kernel, &flow, &loops),
        |instruction, is_data| !instruction.op.is_pure() || instruction.inputs().any(is_data),
        |is_data| is_data,
        |_| false,
    );
    let is_fixed = |value| !is_data.of(value);
    flow.order.iter().flat_map(|&block| kernel[block].exit.condition()).all(is_fixed)
        && kernel.code().all(|instruction| match instruction.op.class() {
            Class::Pure if instruction.op != Op::ArgumentAt => true,
            Class::Store => is_fixed(instruction.operands[0]) && instruction.guard.is_none_or(is_fixed),
            Class::Atomic => false,
            _ => instruction.inputs().all(is_fixed),
        })
}
