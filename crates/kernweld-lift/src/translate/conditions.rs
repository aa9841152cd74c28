//! A call that sets a conditional handle, as a store to that handle's word.

use super::{Machine, Outcome};
use crate::sass::{File, Register};
use crate::{Conditions, PRINTING_FUNCTION, SETTING_FUNCTION};
use kernweld_ir::*;

impl Machine<'_> {
    fn words_at(&self) -> u32 {
        self.function.attributes.parameter_bytes().next_multiple_of(8)
    }

    /// Gives the kernel the argument that has the words' address, and says where that lies.
    pub fn take_words(&mut self) -> u32 {
        self.ir.header_mut().argument_bytes = self.words_at() + 8;
        self.words_at()
    }

    /// The handle is in `R4` and `R5`, and the value in `R6`. Nothing reads the registers that a call may spoil.
    pub fn set_condition(&mut self) -> Outcome {
        let (callee, conditions) = (self.callee()?, self.options.conditions);
        if callee == PRINTING_FUNCTION && self.options.skips_printing {
            return Ok(());
        }
        let Some(Conditions { words, most }) = conditions.filter(|_| callee == SETTING_FUNCTION) else {
            return Err(format!("it calls {callee}").into());
        };
        let [handle, value] = [4, 6].map(|index| self.read(Register { file: File::General, index }));
        let index = self.ir.with_literal(Binary::And, handle, u64::from(words - 1));
        let index = self.ir.resize(index, Type::B64, Sign::Unsigned);
        let offset = self.ir.with_literal(Binary::Mul, index, 4);
        let at = self.words_at();
        let start = self.ir.pure(Op::Argument(at), Type::B64, &[]);
        let word = self.ir.binary(Binary::Add, start, offset);
        let value = self.ir.with_literal(Binary::Min(Sign::Unsigned), value, most.into());
        self.ir.emit(Op::Store(Access::to(Space::Global)), &[], &[word, value], self.guard);
        Ok(())
    }
}
