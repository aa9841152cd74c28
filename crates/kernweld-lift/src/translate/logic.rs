//! Moves, bitwise logic and shifts.

use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::sass::{File, Operand, Register, Source};
use Sign::{Signed, Unsigned};
use Type::{B32, B64};
use kernweld_ir::*;
use std::sync::LazyLock;

/// The truth tables of a function's three inputs.
const INPUTS: [u8; 3] = [0xf0, 0xcc, 0xaa];

/// How to make a function of three inputs from others, which are given by their truth tables.
#[derive(Clone, Copy)]
enum Recipe {
    Constant,
    Input(usize),
    Not(u8),
    Join(Binary, u8, u8),
}

/// The shortest for each truth table.
static RECIPES: LazyLock<[Recipe; 256]> = LazyLock::new(|| {
    let mut recipes = [None; 256];
    (recipes[0], recipes[255]) = (Some(Recipe::Constant), Some(Recipe::Constant));
    (0..3).for_each(|input| recipes[usize::from(INPUTS[input])] = Some(Recipe::Input(input)));
    let mut by_length = vec![INPUTS.to_vec()];
    while recipes.iter().any(Option::is_none) {
        let mut found = Vec::new();
        let mut offer = |table: u8, recipe| {
            found.extend(recipes[usize::from(table)].is_none().then_some(table));
            recipes[usize::from(table)].get_or_insert(recipe);
        };
        by_length.last().into_iter().flatten().for_each(|&a| offer(!a, Recipe::Not(a)));
        for (firsts, seconds) in by_length.iter().zip(by_length.iter().rev()) {
            for (&a, &b) in firsts.iter().flat_map(|a| seconds.iter().map(move |b| (a, b))) {
                offer(a & b, Recipe::Join(Binary::And, a, b));
                offer(a | b, Recipe::Join(Binary::Or, a, b));
                offer(a ^ b, Recipe::Join(Binary::Xor, a, b));
            }
        }
        by_length.push(found);
    }
    recipes.map(|recipe| recipe.unwrap_or(Recipe::Constant))
});

/// The table of the same function, given the tables of what is passed to it.
fn substituted(table: u8, inputs: [u8; 3]) -> u8 {
    let row = |bit: u8| inputs.iter().fold(0, |row, input| row << 1 | input >> bit & 1);
    (0..8).fold(0, |result, bit| result | (table >> row(bit) & 1) << bit)
}

fn follow(ir: &mut Builder, table: u8, inputs: [Value; 3]) -> Value {
    match RECIPES[usize::from(table)] {
        Recipe::Constant => ir.literal(ir.ty(inputs[0]), table.cast_signed() as u64),
        Recipe::Input(input) => inputs[input],
        Recipe::Not(a) => {
            let a = follow(ir, a, inputs);
            ir.not(a)
        }
        Recipe::Join(op, a, b) => {
            let [a, b] = [a, b].map(|side| follow(ir, side, inputs));
            ir.binary(op, a, b)
        }
    }
}

impl Machine<'_> {
    pub fn copy(&mut self) -> Outcome {
        let ty = if self.has("64") { B64 } else { B32 };
        let (to, value) = (self.register()?, self.plain(ty)?);
        self.set(to, value)
    }

    /// `SEL d, a, b, p`
    pub fn select(&mut self) -> Outcome {
        let ty = if self.has("64") { B64 } else { B32 };
        let (to, yes, no, condition) = (self.register()?, self.plain(ty)?, self.plain(ty)?, self.predicate()?);
        let result = self.choose(condition, yes, no);
        self.set(to, result)
    }

    /// A choice between registers that may have been written under the same condition.
    pub fn choose(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        let opposite = self.ir.not(condition);
        let (yes, no) = (self.ir.assuming(condition, yes), self.ir.assuming(opposite, no));
        self.ir.select(condition, yes, no)
    }

    /// The function whose truth table comes next.
    fn tabled(&mut self, inputs: [Value; 3]) -> Outcome<Value> {
        let table = u8::try_from(self.immediate()?).map_err(|_| ODD_OPERAND)?;
        let known = inputs.map(|input| match self.ir.constant(input) {
            Some(0) => 0,
            Some(bits) if bits == self.ir.ty(input).mask() => 0xff,
            _ => INPUTS[inputs.iter().position(|&first| first == input).unwrap_or(0)],
        });
        Ok(follow(&mut self.ir, substituted(table, known), inputs))
    }

    /// `LOP3 [p], d, a, b, c, table, q`, where `p` is whether `d` is not zero, joined with `q`.
    pub fn logic(&mut self) -> Outcome {
        self.needs("LUT")?;
        let (flag, to) = (self.optional_predicate_register()?, self.register()?);
        let inputs = [self.word()?, self.word()?, self.word()?];
        let (result, other) = (self.tabled(inputs)?, self.predicate()?);
        let join = if self.has("PAND") { Binary::And } else { Binary::Or };
        if let Some(flag) = flag {
            let is_set = self.is_not_zero(result);
            let joined = self.ir.binary(join, is_set, other);
            self.set(flag, joined)?;
        }
        self.set(to, result)
    }

    /// `PLOP3 p, q, a, b, c, table of p, table of q`
    pub fn predicate_logic(&mut self) -> Outcome {
        self.needs("LUT")?;
        let destinations = [self.predicate_register()?, self.predicate_register()?];
        let inputs = [self.truth()?, self.truth()?, self.truth()?];
        destinations.into_iter().try_for_each(|to| self.tabled(inputs).and_then(|result| self.set(to, result)))
    }

    /// A predicate, or a register's sign.
    fn truth(&mut self) -> Outcome<Value> {
        let operand = self.operand()?;
        if operand.part != "SIGN" || !(Operand { part: "", ..operand }).is_plain() {
            return Ok(self.predicate_of(operand)?.value);
        }
        let (word, zero) = (self.bits(operand.source, B32)?, self.literal(0));
        Ok(self.ir.compare(Test::Less(Signed), word, zero))
    }

    /// `SHF d, low, distance, high` shifts the pair, and gives one word of it.
    pub fn funnel_shift(&mut self) -> Outcome {
        let widths = [("U32", (32, Unsigned)), ("S32", (32, Signed)), ("U64", (64, Unsigned)), ("S64", (64, Signed))];
        let (limit, sign) = self.needs_one_of(&widths)?;
        let op = self.needs_one_of(&[("L", Binary::Shl), ("R", Binary::Shr(sign))])?;
        let (wraps, wants_high) = (self.has("W"), self.has("HI"));
        let (to, low, mut distance, high) = (self.register()?, self.word()?, self.word()?, self.word()?);
        if wraps {
            distance = self.ir.with_literal(Binary::And, distance, limit - 1);
        }
        // No bits cross into this word, and the IR's shifts stop at their width too.
        if wants_high == (op != Binary::Shl) {
            let result = self.ir.binary(op, if wants_high { high } else { low }, distance);
            return self.set(to, result);
        }
        if !wraps && limit == 32 {
            distance = self.ir.with_literal(Binary::Min(Unsigned), distance, limit);
        }
        let pair = self.ir.pack(low, high);
        let shifted = self.ir.binary(op, pair, distance);
        let result = self.ir.halves(shifted)[usize::from(wants_high)];
        self.set(to, result)
    }

    /// `PRMT d, a, selector, b`
    pub fn permute(&mut self) -> Outcome {
        let (to, a, selector, b) = (self.register()?, self.word()?, self.word()?, self.word()?);
        let modes = [("F4E", "f4e"), ("B4E", "b4e"), ("RC8", "rc8"), ("ECL", "ecl"), ("ECR", "ecr"), ("RC16", "rc16")];
        let result = match self.one_of(&modes) {
            Some(mode) => self.native(NativeOp::Prmt, &format!("b32.{mode}"), "r_r_r_r", &[B32], &[a, b, selector])[0],
            // Where only the lowest byte is used, and it is a sign, ptxas takes that from the wrong operand.
            None if self.ir.constant(selector).is_some_and(|selector| selector & 8 != 0) => {
                let selector = self.ir.opaque(selector);
                self.ir.pure(Op::Permute, B32, &[a, b, selector])
            }
            None => self.ir.pure(Op::Permute, B32, &[a, b, selector]),
        };
        self.set(to, result)
    }

    /// `SGXT d, a, width` extends the low bits of `a`.
    pub fn extend_field(&mut self) -> Outcome {
        if self.operands.iter().any(|operand| matches!(operand.source, Source::Constant { .. })) {
            return Err("the disassembler shows the wrong constant for it".into());
        }
        let (sign, wraps) = (self.sign(), self.has("W"));
        let (to, value, width) = (self.register()?, self.word()?, self.word()?);
        let (width, all) = (self.limited(width, wraps), self.literal(32));
        let spare = self.ir.binary(Binary::Sub, all, width);
        let result = if sign == Signed {
            let raised = self.ir.binary(Binary::Shl, value, spare);
            self.ir.binary(Binary::Shr(Signed), raised, spare)
        } else {
            let ones = self.literal(u32::MAX);
            let mask = self.ir.binary(Binary::Shr(Unsigned), ones, spare);
            self.ir.binary(Binary::And, value, mask)
        };
        self.set(to, result)
    }

    fn limited(&mut self, bits: Value, wraps: bool) -> Value {
        if wraps {
            self.ir.with_literal(Binary::And, bits, 31)
        } else {
            self.ir.with_literal(Binary::Min(Unsigned), bits, 32)
        }
    }

    /// `BMSK d, start, width`
    pub fn bit_mask(&mut self) -> Outcome {
        let (wraps, to, operands) = (self.has("W"), self.register()?, [self.word()?, self.word()?]);
        let ([start, width], ones) = (operands.map(|operand| self.limited(operand, wraps)), self.literal(u32::MAX));
        let above = self.ir.binary(Binary::Shl, ones, width);
        let field = self.ir.not(above);
        let result = self.ir.binary(Binary::Shl, field, start);
        self.set(to, result)
    }

    /// `POPC`, `BREV`, and `FLO`, which finds the highest bit that is not a sign, or gives -1.
    pub fn count_bits(&mut self, opcode: &str) -> Outcome {
        let (to, value) = (self.register()?, self.integer(B32)?);
        let result = match opcode {
            "POPC" => self.ir.pure(Op::Unary(Unary::PopCount), B32, &[value]),
            "BREV" => self.ir.pure(Op::Unary(Unary::Reverse), B32, &[value]),
            _ => self.leading_bit(value),
        };
        self.set(to, result)
    }

    fn leading_bit(&mut self, mut value: Value) -> Value {
        if self.sign() == Signed {
            let signs = self.ir.with_literal(Binary::Shr(Signed), value, 31);
            value = self.ir.binary(Binary::Xor, value, signs);
        }
        let zeros = self.ir.pure(Op::Unary(Unary::LeadingZeros), B32, &[value]);
        if self.has("SH") {
            let (has_bit, none) = (self.is_not_zero(value), self.literal(u32::MAX));
            return self.ir.select(has_bit, zeros, none);
        }
        let top = self.literal(31);
        self.ir.binary(Binary::Sub, top, zeros)
    }

    /// `P2R d, PR, rest, mask` puts the predicates in the mask into a byte of `rest`.
    pub fn save_predicates(&mut self) -> Outcome {
        let shift = self.one_of(&[("B1", 8), ("B2", 16), ("B3", 24)]).unwrap_or(0);
        let (to, file, rest, mask) = (self.register()?, self.predicate_file()?, self.word()?, self.predicate_mask()?);
        let mut result = self.ir.with_literal(Binary::And, rest, !(mask << shift));
        for index in (0..7).filter(|index| mask >> index & 1 != 0) {
            let (predicate, bit, zero) =
                (self.read(Register { file, index }), self.literal(1 << index << shift), self.literal(0));
            let bit = self.ir.select(predicate, bit, zero);
            result = self.ir.binary(Binary::Or, result, bit);
        }
        self.set(to, result)
    }

    /// `R2P PR, byte, mask`
    pub fn restore_predicates(&mut self) -> Outcome {
        let (file, operand, mask) = (self.predicate_file()?, self.operand()?, self.predicate_mask()?);
        let shift = ["", "B1", "B2", "B3"].iter().position(|part| *part == operand.part);
        let shift = 8 * shift.filter(|_| Operand { part: "", ..operand }.is_plain()).ok_or(ODD_OPERAND)?;
        let word = self.bits(operand.source, B32)?;
        for index in (0..7).filter(|index| mask >> index & 1 != 0) {
            let bit = self.ir.with_literal(Binary::And, word, 1 << index << shift);
            let is_set = self.is_not_zero(bit);
            self.set(Register { file, index }, is_set)?;
        }
        Ok(())
    }

    fn predicate_file(&mut self) -> Outcome<File> {
        match self.operand()?.source {
            Source::Name("PR") => Ok(File::Predicate),
            Source::Name("UPR") => Ok(File::UniformPredicate),
            _ => Err(ODD_OPERAND.into()),
        }
    }

    fn predicate_mask(&mut self) -> Outcome<u64> {
        Ok(u64::try_from(self.immediate()?).ok().filter(|&mask| mask < 0x80).ok_or(ODD_OPERAND)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_truth_table_is_followed() {
        let mut ir = Builder::new(Header::new("tables"));
        let inputs = INPUTS.map(|input| ir.literal(B32, input.into()));
        for table in 0..=255 {
            let result = follow(&mut ir, table, inputs);
            assert_eq!(ir.constant(result).map(|bits| bits as u8), Some(table));
        }
        assert_eq!(substituted(0xf0 & 0xcc | 0xaa, [0xf0, 0xff, 0]), 0xf0);
    }
}
