//! Branches through tables, and the instructions at which threads wait.

use super::super::operand::elements;
use super::{Read, Reader, unsupported};
use crate::program::{ProgramOp, Stop};
use crate::*;
use kernweld_ptx::{self as ptx, Label, Operand};

impl Reader<'_, '_> {
    /// `brx.idx`, as a binary search.
    pub(super) fn switch(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        let [index, Operand::Label(table)] = &instruction.operands[..] else { return unsupported() };
        let Some(&targets) = self.tables.get(table).filter(|targets| !targets.is_empty()) else { return unsupported() };
        let index = self.importer.read(index, ptx::Type::U32)?;
        let [inside, outside] = self.branch_below(index, targets.len());
        self.importer.code.switch_to(outside);
        self.stop(Stop::StrayBranch);
        self.importer.fall_into(inside);
        self.search(index, 0, targets);
        let unreachable = self.importer.code.block();
        self.importer.code.switch_to(unreachable);
        Ok(())
    }

    /// Ends the current block, and returns new ones for whether the index is below the limit, or not.
    fn branch_below(&mut self, index: Value, limit: usize) -> [Block; 2] {
        let code = &mut self.importer.code;
        let (limit, ways) = (code.literal(Type::B32, limit as u64), [code.block(), code.block()]);
        let is_below = code.compare(Test::Less(Sign::Unsigned), index, limit);
        code.branch(is_below, ways[0], ways[1]);
        ways
    }

    /// `targets` are those of the indices from `first` on.
    fn search(&mut self, index: Value, first: usize, targets: &[Label]) {
        if targets.iter().all(|&target| target == targets[0]) {
            return self.importer.code.jump(self.importer.frame.labels[targets[0].0 as usize]);
        }
        let (low, high) = targets.split_at(targets.len() / 2);
        let halves = [(first, low), (first + low.len(), high)];
        for (block, (first, half)) in self.branch_below(index, first + low.len()).into_iter().zip(halves) {
            self.importer.code.switch_to(block);
            self.search(index, first, half);
        }
    }

    pub(super) fn meeting(&mut self, instruction: &ptx::Instruction) -> Read<()> {
        let importer = &mut self.importer;
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            ("nanosleep", [time]) => {
                let time = importer.read(time, ptx::Type::U32)?;
                importer.code.emit(Op::Program(ProgramOp::Sleep), &[], &[time], None);
            }
            ("elect", [to, lanes]) => self.elect(to, lanes)?,
            // Before sm_70, these were among whichever lanes were there.
            ("shfl" | "vote", _) if !instruction.has("sync") => {
                let lanes = importer.code.emit(Op::ActiveLanes, &[Type::B32], &[], None)[0];
                let mut among = instruction.clone();
                among.modifiers.push("sync".into());
                among.operands.push(Operand::Reg(self.register_with(lanes)));
                self.importer.meeting(&among)?;
            }
            // One with no scope orders a proxy, and a full fence does that too.
            ("fence", _) => {
                let scope = super::effects::modifier(instruction).unwrap_or(Scope::Device);
                let order = if instruction.has("sc") { Order::Sequential } else { Order::AcquireRelease };
                importer.code.emit(Op::Fence(order, scope), &[], &[], None);
            }
            _ => importer.meeting(instruction)?,
        }
        Ok(())
    }

    /// The lowest lane leads.
    fn elect(&mut self, to: &Operand, lanes: &Operand) -> Read<()> {
        let lanes = self.importer.read(lanes, ptx::Type::B32)?;
        let code = &mut self.importer.code;
        let yes = code.literal(Type::Bool, 1);
        let present = code.emit(Op::Vote(Vote::Ballot), &[Type::B32], &[yes, lanes], None)[0];
        let (borrowed, absent) = (code.with_literal(Binary::Sub, present, 1), code.not(present));
        let below = code.binary(Binary::And, borrowed, absent);
        let leader = code.pure(Op::Unary(Unary::PopCount), Type::B32, &[below]);
        let lane = code.pure(Op::Special(Special::Lane), Type::B32, &[]);
        let results = [leader, code.compare(Test::Equal, leader, lane)];
        elements(to).iter().zip(results).try_for_each(|(to, value)| self.importer.write(to, value, Sign::Unsigned))
    }
}
