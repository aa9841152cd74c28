//! The instructions that end a block.

use super::flow::{End, Node};
use super::{Machine, Outcome};
use crate::cubin::INSTRUCTION_BYTES;
use crate::sass::{File, Register};
use crate::{PRINTING_FUNCTION, SETTING_FUNCTION};
use kernweld_ir::*;

impl<'a> Machine<'a> {
    /// `blocks` has each node's.
    pub fn end(&mut self, node: &Node, blocks: &[Block]) -> Outcome {
        if self.is_at_predicate() {
            if node.next.is_none() {
                return Err(super::operands::ODD_OPERAND.into());
            }
            // It is read apart from the guard, since it decides where all threads go.
            let guard = self.guard.take();
            let other = self.predicate()?;
            self.guard = Some(guard.map_or(other, |guard| self.ir.binary(Binary::And, guard, other)));
        }
        let Some((condition, next)) = self.guard.zip(node.next) else { return self.leave(node, blocks) };
        if let End::Jump(to) = node.end {
            self.ir.branch(condition, blocks[to], blocks[next]);
            return self.take_jump();
        }
        let (taken, known) = (self.ir.block(), self.registers.known.clone());
        self.ir.branch(condition, taken, blocks[next]);
        self.ir.switch_to(taken);
        self.leave(node, blocks)?;
        // What was read on the way that is taken is not there on the other.
        self.registers.known = known;
        Ok(())
    }

    fn take_jump(&mut self) -> Outcome {
        // The mask of a `BRA.DIV`, the address to return to and the target have all had their say.
        self.operands = &[];
        match self.instruction().opcode() {
            "BRA" => self.allow(&["U", "DIV"]),
            "CALL" => self.needs_all(&["REL", "NOINC"])?,
            _ => self.needs_all(&["REL", "NODEC"])?,
        }
        Ok(())
    }

    fn leave(&mut self, node: &Node, blocks: &[Block]) -> Outcome {
        match (&node.end, self.instruction().opcode()) {
            (&End::Jump(to), _) => self.take_jump().map(|()| self.ir.jump(blocks[to]))?,
            (End::Table(targets), _) => self.jump_by_table(targets, blocks)?,
            (_, "EXIT") => self.ir.close(Exit::Return),
            (_, "BPT") => {
                self.needs("TRAP")?;
                self.immediate()?;
                self.ir.close(Exit::Trap);
            }
            _ => self.call_driver()?,
        }
        Ok(())
    }

    /// `BRX a, offset` goes to their sum, counted from the next instruction.
    fn jump_by_table(&mut self, targets: &[(u32, usize)], blocks: &[Block]) -> Outcome {
        let (chosen, offset) = (self.word()?, self.immediate()?);
        let start = (self.instruction().offset + INSTRUCTION_BYTES).wrapping_add(offset as u32);
        let ((_, last), others) = targets.split_last().ok_or("its targets are not known")?;
        for &(target, node) in others {
            let (wanted, otherwise) = (self.literal(target.wrapping_sub(start)), self.ir.block());
            let is_chosen = self.ir.compare(Test::Equal, chosen, wanted);
            self.ir.branch(is_chosen, blocks[node], otherwise);
            self.ir.switch_to(otherwise);
        }
        self.ir.jump(blocks[*last]);
        Ok(())
    }

    /// Which of the driver's functions a call is of. Its arguments are in the registers from `R4` on.
    pub fn callee(&mut self) -> Outcome<&'a str> {
        self.needs_all(&["ABS", "NOINC"])?;
        let address = self.plain(Type::B64)?;
        Ok(self.symbols.unknown_at(&self.ir, address).ok_or("it calls a function through a pointer")?)
    }

    /// A call that is not known to return.
    fn call_driver(&mut self) -> Outcome {
        match self.callee()? {
            "__assertfail" => self.fail_assertion()?,
            SETTING_FUNCTION if self.options.conditions.is_some() => self.cut_short.push(self.index),
            PRINTING_FUNCTION if self.options.skips_printing => self.cut_short.push(self.index),
            name => return Err(format!("it calls {name}").into()),
        }
        self.ir.close(Exit::Trap);
        Ok(())
    }

    fn fail_assertion(&mut self) -> Outcome {
        let register = |index| Register { file: File::General, index };
        let mut text = |index| self.read_pair(register(index)).map(|address| self.text_at(address));
        let (message, file, function) = (text(4)?, text(6)?, text(10)?);
        let operands = [message, file, self.read(register(8)), function, self.read_pair(register(12))?];
        self.ir.emit(Op::Fail, &[], &operands, None);
        Ok(())
    }

    /// What only changes timing, and `LEPC`, which gives a call the address to return to.
    pub fn scheduling(&mut self, opcode: &str) -> Outcome {
        if opcode == "LEPC" {
            let (to, unused) = (self.register()?, self.ir.undefined(Type::B64));
            self.set(to, unused)?;
        }
        self.operands = &[];
        Ok(())
    }
}
