//! A function as instructions with constraints on their registers, for regalloc2.

use super::assembler::{RDX, RSI};
use super::avx2::{self, Access};
use super::{Isa, avx512};
use crate::codegen::vector::ir::{Class, End, Float, Function, Int, Op, Val};
use cranelift_codegen::ir::condcodes::IntCC;
use regalloc2::{Block, Inst, InstRange, MachineEnv, Operand, PReg, PRegSet, RegClass, VReg};
use smallvec::SmallVec;

#[derive(Clone, Copy)]
pub enum Kind {
    Op(Op),
    Exit,
    Jump,
    Branch(IntCC, bool),
}

pub struct Instruction {
    pub kind: Kind,
    /// The arguments that are in registers, and then the result.
    pub operands: SmallVec<[Operand; 4]>,
    /// A constant or a table that the instruction holds, and which argument it is.
    pub inline: Option<(usize, Op)>,
}

#[derive(Default)]
pub struct Section {
    pub instructions: std::ops::Range<usize>,
    pub successors: Vec<Block>,
    pub predecessors: Vec<Block>,
    pub parameters: Vec<VReg>,
    pub arguments: Vec<VReg>,
    pub is_aside: bool,
}

pub struct Machine {
    pub isa: Isa,
    pub instructions: Vec<Instruction>,
    pub sections: Vec<Section>,
    registers: usize,
}

/// regalloc2 has three classes, and no view on what they hold.
pub const MASKS: RegClass = RegClass::Float;

fn class(op: Op) -> RegClass {
    match op.class() {
        Some(Class::Vector) => RegClass::Vector,
        Some(Class::Mask) => MASKS,
        _ => RegClass::Int,
    }
}

fn set(class: RegClass, numbers: impl IntoIterator<Item = u8>) -> PRegSet {
    numbers.into_iter().fold(PRegSet::empty(), |set, number| set.with(PReg::new(number.into(), class)))
}

impl Machine {
    /// `rbx` holds the team, `rbp` the warp and `r15` its frame. Any instruction may overwrite `rax`.
    fn allocatable(&self) -> [PRegSet; 3] {
        let scalars = set(RegClass::Int, [1, 2, 6, 7, 8, 9, 10, 11, 12, 13, 14]);
        let vectors = if self.isa == Isa::Avx2 { avx2::SPARE_VECTOR } else { avx512::SPARE_VECTOR };
        [scalars, set(MASKS, 1..avx512::SPARE_MASK), set(RegClass::Vector, 0..vectors)]
    }

    pub fn environment(&self) -> MachineEnv {
        MachineEnv {
            preferred_regs_by_class: self.allocatable(),
            non_preferred_regs_by_class: [PRegSet::empty(); 3],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }
}

/// Whether its last operand is a register to count lanes in.
pub fn loops(op: Op) -> bool {
    matches!(op, Op::Avx2(avx2::Instruction::Partial { access, .. }) if access.loops())
}

fn divides(op: Op) -> bool {
    matches!(op, Op::Int(Int::UDiv | Int::SDiv | Int::URem | Int::SRem, _))
}

/// Whether a constant can be an immediate of an instruction of this width.
fn is_small(op: Op, wide: bool) -> bool {
    matches!(op, Op::Constant(value) if !wide || i32::try_from(value as i64).is_ok())
}

struct Selector<'a> {
    function: &'a Function,
    machine: Machine,
}

impl Selector<'_> {
    fn named(&self, value: Val) -> VReg {
        VReg::new(value.0 as usize, class(self.function[value].op))
    }

    fn temporary(&mut self, class: RegClass) -> VReg {
        self.machine.registers += 1;
        VReg::new(self.machine.registers - 1, class)
    }

    fn register(&mut self, value: Val) -> VReg {
        let op = self.function[value].op;
        if !op.floats() {
            return self.named(value);
        }
        let register = self.temporary(class(op));
        let operands = [Operand::reg_def(register)].into_iter().collect();
        self.machine.instructions.push(Instruction { kind: Kind::Op(op), operands, inline: None });
        register
    }

    fn push(&mut self, kind: Kind, args: &[Val], inline: Option<usize>) -> &mut Instruction {
        let in_registers = args.iter().enumerate().filter(|&(index, _)| Some(index) != inline);
        let operands = in_registers.map(|(_, &value)| Operand::reg_use(self.register(value))).collect();
        let inline = inline.map(|index| (index, self.function[args[index]].op));
        self.machine.instructions.push(Instruction { kind, operands, inline });
        self.machine.instructions.last_mut().expect("it was just pushed")
    }

    fn value(&mut self, value: Val) {
        let (function, result) = (self.function, self.named(value));
        let (op, args) = (function[value].op, &function[value].args);
        let is_table = |index: &usize| matches!(function[args[*index]].op, Op::Table(_));
        let inline = match op {
            Op::Int(Int::UMin | Int::UMax | Int::SMin | Int::SMax, _) => None,
            Op::Int(_, wide) | Op::Compare(_, wide) | Op::Choose(_, wide) => {
                (!divides(op) && is_small(function[args[1]].op, wide)).then_some(1)
            }
            Op::Float(Float::Fma, _) => [2, 1].into_iter().find(is_table),
            Op::VectorInt(..) | Op::Float(..) | Op::VectorCompare(..) | Op::FloatCompare(..) | Op::Blend(_) => {
                Some(args.len() - 1).filter(is_table)
            }
            Op::Avx2(avx2::Instruction::Compute { .. } | avx2::Instruction::Blend(_)) => {
                Some(args.len() - 1).filter(is_table)
            }
            _ => None,
        };
        let counter = loops(op).then(|| self.temporary(RegClass::Int));
        let operands = &mut self.push(Kind::Op(op), args, inline).operands;
        // With so few registers, it pays to read a spilled value where it lies.
        if let Op::Avx2(
            avx2::Instruction::Compute { offset: None, .. }
            | avx2::Instruction::Blend(_)
            | avx2::Instruction::Partial { .. },
        ) = op
            && let Some(last) = operands.last_mut().filter(|_| inline.is_none())
        {
            *last = Operand::any_use(last.vreg());
        }
        let reused = match op {
            Op::Int(Int::Add | Int::Mul | Int::Shl | Int::Shr | Int::Sar, _) if inline.is_some() => None,
            Op::Int(Int::Add | Int::Shl | Int::Shr | Int::Sar, _) => None,
            _ if divides(op) => {
                operands[1] = Operand::reg_use_at_end(operands[1].vreg());
                None
            }
            Op::Call { .. } => {
                operands[0] = Operand::reg_fixed_use(operands[0].vreg(), PReg::new(RSI.into(), RegClass::Int));
                None
            }
            Op::Float(Float::Fma, _) if inline == Some(2) => Some(0),
            Op::Float(Float::Fma, _) | Op::Choose(..) => Some(operands.len() - 1),
            Op::Int(..) | Op::Permute => Some(0),
            Op::Avx2(avx2::Instruction::Compute { .. }) if args.len() == 3 => Some(0),
            _ => None,
        };
        if let Op::Avx2(avx2::Instruction::Partial { access: Access::Gather(_), .. }) = op {
            operands.push(Operand::reg_def_at_start(result));
        } else if op.class().is_some() {
            operands.push(reused.map_or(Operand::reg_def(result), |index| Operand::reg_reuse_def(result, index)));
        }
        operands.extend(counter.map(Operand::reg_temp));
    }
}

pub fn select(function: &Function, isa: Isa) -> Machine {
    let (needed, mut places) = (function.needed(), vec![Block::invalid(); function.blocks.len()]);
    function.order.iter().enumerate().for_each(|(place, &block)| places[block] = Block::new(place));
    let is_needed = |value: &Val| needed[value.0 as usize];
    let machine = Machine { isa, instructions: Vec::new(), sections: Vec::new(), registers: function.nodes.len() };
    let mut selector = Selector { function, machine };
    for block in function.order.iter().map(|&block| &function.blocks[block]) {
        let (first, mut arguments) = (selector.machine.instructions.len(), Vec::new());
        block.code.iter().copied().filter(is_needed).for_each(|value| selector.value(value));
        let successors = match block.end {
            End::Exit => {
                selector.push(Kind::Exit, &[], None);
                Vec::new()
            }
            End::Jump(to, ref args) => {
                let pairs = function.blocks[to].parameters.iter().zip(args).filter(|pair| is_needed(pair.0));
                arguments = pairs.map(|(_, &argument)| selector.register(argument)).collect();
                selector.push(Kind::Jump, &[], None);
                vec![places[to]]
            }
            End::Branch { test, wide, args, yes, no } => {
                selector.push(Kind::Branch(test, wide), &args, is_small(function[args[1]].op, wide).then_some(1));
                vec![places[yes], places[no]]
            }
        };
        selector.machine.sections.push(Section {
            instructions: first..selector.machine.instructions.len(),
            successors,
            predecessors: Vec::new(),
            parameters: block.parameters.iter().copied().filter(is_needed).map(|it| selector.named(it)).collect(),
            arguments,
            is_aside: block.is_aside,
        });
    }
    let mut machine = selector.machine;
    for from in 0..machine.sections.len() {
        for to in machine.sections[from].successors.clone() {
            machine.sections[to.index()].predecessors.push(Block::new(from));
        }
    }
    machine
}

impl regalloc2::Function for Machine {
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    fn num_blocks(&self) -> usize {
        self.sections.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let range = &self.sections[block.index()].instructions;
        InstRange::new(Inst::new(range.start), Inst::new(range.end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.sections[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.sections[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.sections[block.index()].parameters
    }

    fn is_block_cold(&self, block: Block) -> bool {
        self.sections[block.index()].is_aside
    }

    fn is_ret(&self, inst: Inst) -> bool {
        matches!(self.instructions[inst.index()].kind, Kind::Exit)
    }

    fn is_branch(&self, inst: Inst) -> bool {
        matches!(self.instructions[inst.index()].kind, Kind::Jump | Kind::Branch(..))
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.sections[block.index()].arguments
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.instructions[inst.index()].operands
    }

    /// At a barrier every value is in the warp's frame, so that the warp needs no stack.
    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        match self.instructions[inst.index()].kind {
            Kind::Op(Op::Call { .. } | Op::Barrier) => {
                self.allocatable().into_iter().fold(PRegSet::empty(), |mut all, more| {
                    all.union_from(more);
                    all
                })
            }
            Kind::Op(op) if divides(op) => set(RegClass::Int, [RDX]),
            _ => PRegSet::empty(),
        }
    }

    fn num_vregs(&self) -> usize {
        self.registers
    }

    /// In words of 8 bytes.
    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Vector { self.isa.vector_bytes() / 8 } else { 1 }
    }
}
