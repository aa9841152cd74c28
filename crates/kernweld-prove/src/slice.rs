//! Evaluates what the few instructions of a probe compute from its inputs, for all rows at once.
//!
//! This is analysis, and runs no kernel: it follows no branch, writes no memory, and gives no meaning to anything that
//! involves other threads. Integer operations are the IR's own. What the others give is for the caller to say.

use crate::generate::Shape;
use crate::values::ROWS;
use kernweld_ir::{Definition, Instruction, Kernel, Op, Region, Space, Special, Type, Value};

/// Where the rows are taken to be. A row's address carries into the upper half.
pub const INPUTS: u64 = 0x7e12_ffff_8000;
pub const OUTPUTS: u64 = 0x7f34_ffff_fc00;

/// A value in each row.
pub type Column = Vec<u64>;

pub struct Slices<'a> {
    kernel: &'a Kernel,
    shape: &'a Shape,
    inputs: &'a [u8],
    /// The bytes of each launch's arguments.
    arguments: Vec<Vec<u8>>,
    /// `None` for what depends on the way that a thread took.
    columns: Vec<Option<Column>>,
}

impl<'a> Slices<'a> {
    /// `other` gives the results of an instruction that is neither on integers nor a read of the inputs.
    pub fn new(
        kernel: &'a Kernel,
        shape: &'a Shape,
        inputs: &'a [u8],
        mut other: impl FnMut(&Instruction, &[&Column]) -> Vec<Column>,
    ) -> Slices<'a> {
        let launches = (0..ROWS).step_by(shape.threads());
        let arguments = launches.map(|first| shape.arguments(first, [INPUTS, OUTPUTS], inputs).bytes).collect();
        let constant = |data: &kernweld_ir::ValueData| match data.definition {
            Definition::Constant(bits) => Some(vec![bits; ROWS]),
            _ => None,
        };
        let mut slices =
            Slices { kernel, shape, inputs, arguments, columns: kernel.values.iter().map(constant).collect() };
        for instruction in kernel.code().filter(|instruction| !instruction.results.is_empty()) {
            let operands: Option<Vec<_>> = instruction.inputs().map(|input| slices.column(input)).collect();
            let Some(operands) = operands else { continue };
            let results = slices.known(instruction, &operands).unwrap_or_else(|| other(instruction, &operands));
            for (result, column) in instruction.results.iter().zip(results) {
                slices.columns[result.index()] = Some(column);
            }
        }
        slices
    }

    pub fn column(&self, value: Value) -> Option<&Column> {
        self.columns[value.index()].as_ref()
    }

    fn known(&self, instruction: &Instruction, operands: &[&Column]) -> Option<Vec<Column>> {
        let column = |(index, &result): (usize, &Value)| {
            let mut values = Vec::new();
            let in_row = |row: usize| {
                values.clear();
                values.extend(operands.iter().map(|column| column[row]));
                self.in_row(instruction, (index, self.kernel.ty(result)), &values, row)
            };
            (0..ROWS).map(in_row).collect()
        };
        instruction.results.iter().enumerate().map(column).collect()
    }

    fn in_row(
        &self,
        instruction: &Instruction,
        (index, ty): (usize, Type),
        operands: &[u64],
        row: usize,
    ) -> Option<u64> {
        let arguments = &self.arguments[row / self.shape.threads()];
        match instruction.op {
            Op::Argument(offset) => read(arguments, offset.into(), ty),
            Op::ArgumentAt => read(arguments, operands[0], ty),
            Op::Special(special) => Some(self.special(special, row as u32).into()),
            Op::Address(Region::Shared | Region::Local) => Some(0x400),
            Op::Opaque => Some(operands[0]),
            Op::Load(_) if instruction.guard.is_some() && operands[1] == 0 => Some(0),
            Op::Load(access) if access.space == Space::Global => read(
                self.inputs,
                operands[0].checked_sub(INPUTS)?.checked_add(index as u64 * u64::from(ty.bytes()))?,
                ty,
            ),
            ref op => op.evaluate(ty, self.kernel.ty(*instruction.operands.first()?), operands),
        }
    }

    fn special(&self, special: Special, row: u32) -> u32 {
        let Shape { grid, block, .. } = *self.shape;
        let threads: u32 = block.iter().product();
        let along = |number: u32, sizes: [u32; 3], axis| number / sizes[..axis].iter().product::<u32>() % sizes[axis];
        let lane = row % threads % 32;
        let (itself, below) = (1u32 << lane, (1u32 << lane) - 1);
        match special {
            Special::Thread(axis) => along(row, block, axis as usize),
            Special::Block(axis) => along(row / threads, grid, axis as usize),
            Special::BlockSize(axis) => block[axis as usize],
            Special::GridSize(axis) => grid[axis as usize],
            Special::Lane => lane,
            Special::LaneItself => itself,
            Special::LanesBelow => below,
            Special::LanesUpTo => below | itself,
            Special::LanesAbove => !(below | itself),
            Special::LanesFrom => !below,
        }
    }
}

fn read(bytes: &[u8], offset: u64, ty: Type) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(offset).ok()?..)?.get(..ty.bytes() as usize)?;
    Some(crate::values::number(bytes))
}

/// Whether a kernel only reads, computes exactly and stores, in a straight line.
pub fn has_host_meaning(kernel: &Kernel) -> bool {
    let is_plain = |op: &Op| match op {
        Op::Load(access) | Op::Store(access) => access.space == Space::Global && !access.is_strong(),
        Op::Address(_) => false,
        _ => op.is_pure() && !op.is_approximate(),
    };
    kernel.blocks.len() == 1 && kernel.code().all(|instruction| is_plain(&instruction.op))
}
