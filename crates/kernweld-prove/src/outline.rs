//! What is kept of a lifted probe that the host cannot evaluate, to tell later that it is still what the GPU ran.
//!
//! The outline lists each operation that is not on integers, with a digest of what each operand holds in all rows.
//! Such an operation's own results are stood in for by digests. So an outline changes with an operation, its order,
//! scope or wiring, and does not with the way in which integers and addresses are computed.

use crate::generate::Shape;
use crate::slice::{Column, Slices};
use crate::values::ROWS;
use kernweld_ir::{Exit, Instruction, Kernel, Op, Region, Value};

pub fn outline(kernel: &Kernel, shape: &Shape, inputs: &[u8]) -> String {
    let slices = Slices::new(kernel, shape, inputs, |instruction, operands| stand_ins(kernel, instruction, operands));
    let shown = |value: Value| slices.column(value).map_or("?".to_owned(), summary);
    let line = |instruction: &Instruction| {
        let results = instruction.results.iter().map(|&result| format!(" {:?}", kernel.ty(result)).to_lowercase());
        let operands = instruction.operands.iter().map(|&operand| format!(" {}", shown(operand)));
        let guard = instruction.guard.map(|guard| format!(" if {}", shown(guard)));
        [name(kernel, &instruction.op)].into_iter().chain(results).chain(operands).chain(guard).collect::<String>()
    };

    let mut lines = Vec::new();
    for block in kernel.block_handles() {
        lines.extend(kernel.body(block).filter(|instruction| !instruction.op.is_pure()).map(line));
        match kernel[block].exit {
            Exit::Branch(condition, _) => lines.push(format!("branch {}", shown(condition))),
            Exit::Trap => lines.push("trap".to_owned()),
            Exit::Return | Exit::Jump(_) => {}
        }
    }
    let is_frame = |op: &Op| matches!(op, Op::Argument(_) | Op::ArgumentAt | Op::Special(_) | Op::Opaque);
    let computed = kernel.code().filter(|it| it.op.is_pure() && !it.op.is_integer() && !is_frame(&it.op));
    lines.extend(computed.map(line).collect::<std::collections::BTreeSet<_>>());
    lines.join("\n")
}

fn name(kernel: &Kernel, op: &Op) -> String {
    match *op {
        Op::Address(Region::Variable(index)) => format!("address of {}", kernel.header.variables[index as usize].0),
        Op::Address(Region::Table(index)) => {
            format!("table {:x}", digest(kernel.header.tables[index as usize].iter().map(|&byte| byte.into())))
        }
        _ => op.to_string(),
    }
}

fn stand_ins(kernel: &Kernel, instruction: &Instruction, operands: &[&Column]) -> Vec<Column> {
    let op = digest(name(kernel, &instruction.op).bytes().map(u64::from));
    let column = |(index, &result): (u64, &Value)| {
        let in_row = |row: usize| digest([op, index].into_iter().chain(operands.iter().map(|column| column[row])));
        (0..ROWS).map(|row| in_row(row) & kernel.ty(result).mask()).collect()
    };
    (0..).zip(&instruction.results).map(column).collect()
}

/// The value if all rows hold the same.
fn summary(column: &Column) -> String {
    match column.iter().all(|&value| value == column[0]) {
        true => format!("{:#x}", column[0]),
        false => format!("#{:06x}", digest(column.iter().copied()) >> 40),
    }
}

/// Written out, since the recorded outlines must outlast any library's choice of hash.
fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    let mix = |state: u64, word: u64| (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    mix(words.into_iter().fold(1, mix), 0)
}
