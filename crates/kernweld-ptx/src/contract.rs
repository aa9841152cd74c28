//! Writes down the contractions that NVIDIA's assembler is sure to make.
//!
//! A multiply and an add that name no rounding may become one `fma`, which rounds once. The assembler does that when the
//! add is the product's only use, in the same basic block, and has no other product to choose. With the `fma` written
//! out, the CPU device rounds as a GPU does, and the graph compiler can move the code without the choice changing.

use crate::ast::*;
use rustc_hash::{FxHashMap, FxHashSet};

impl Instruction {
    /// Whether it is a floating-point multiply, add or subtract that names no rounding.
    pub fn is_unrounded(&self) -> bool {
        matches!(self.opcode.as_str(), "add" | "sub" | "mul")
            && self.ty().is_some_and(|ty| ty.is_float())
            && !["rn", "rz", "rm", "rp"].iter().any(|mode| self.has(mode))
    }

    /// Whether it may end in a multiply that the assembler can contract.
    pub fn is_contractible_product(&self) -> bool {
        match self.opcode.as_str() {
            "mul" => self.is_unrounded(),
            "div" => self.has("approx") || self.has("full"),
            "rcp" => self.has("approx") && !self.has("ftz"),
            _ => false,
        }
    }
}

/// Where a register is first an operand, and how often it is one.
type Mentions = FxHashMap<Reg, (usize, u32)>;

impl Module {
    pub fn contract(&mut self) {
        for item in &mut self.items {
            if let Item::Function(Function { body: Some(body), .. }) = item {
                body.contract();
            }
        }
    }
}

impl Body {
    pub fn contract(&mut self) {
        if !self.instructions().any(Instruction::is_unrounded) {
            return;
        }
        let (mut mentions, mut products) = (Mentions::default(), FxHashSet::default());
        for (index, statement) in self.statements.iter().enumerate() {
            let Statement::Instruction(instruction) = statement else { continue };
            if let [Operand::Reg(to), from, ..] = &instruction.operands[..] {
                let passes_on = matches!(instruction.opcode.as_str(), "neg" | "mov");
                if instruction.is_contractible_product()
                    || passes_on && matches!(from, Operand::Reg(from) if products.contains(from))
                {
                    products.insert(*to);
                }
            }
            instruction.visit_operands(&mut |operand| {
                if let Operand::Reg(reg) = operand {
                    mentions.entry(*reg).or_insert((index, 0)).1 += 1;
                }
            });
        }
        let (mut block_start, mut replaced) = (0, FxHashMap::default());
        for index in 0..self.statements.len() {
            match &self.statements[index] {
                Statement::Instruction(it) if it.is_unrounded() && it.opcode != "mul" => {
                    let Some((product, side)) = self.sole_product(it, block_start, &mentions, &products) else {
                        continue;
                    };
                    let (sum, Statement::Instruction(multiply)) = (it.clone(), self.statements[product].clone()) else {
                        continue;
                    };
                    let (at_product, at_sum) = self.fuse(multiply, sum, side);
                    replaced.extend([(product, at_product), (index, at_sum)]);
                }
                Statement::Instruction(it) if !ends_block(it) => {}
                Statement::Directive(_) => {}
                _ => block_start = index,
            }
        }
        let rewrite = |(index, statement)| match replaced.remove(&index) {
            Some(instructions) => instructions.into_iter().map(Statement::Instruction).collect(),
            None => vec![statement],
        };
        self.statements = std::mem::take(&mut self.statements).into_iter().enumerate().flat_map(rewrite).collect();
    }

    /// The statement of the multiply that `sum` is sure to be contracted with, and which of its operands that gives.
    fn sole_product(
        &self,
        sum: &Instruction,
        block_start: usize,
        mentions: &Mentions,
        products: &FxHashSet<Reg>,
    ) -> Option<(usize, usize)> {
        let product = |side: usize| match sum.operands.get(side) {
            Some(Operand::Reg(reg)) if products.contains(reg) => Some((side, mentions[reg])),
            _ => None,
        };
        let (side, (index, count)) = product(1).xor(product(2))?;
        let Statement::Instruction(product) = &self.statements[index] else { return None };
        let is_plain = |it: &Instruction| it.guard.is_none() && !it.has("sat") && it.operands.len() == 3;
        let is_neutral = |operand: &Operand| match *operand {
            Operand::F32(bits) => matches!(f32::from_bits(bits).abs(), 0.0 | 1.0),
            Operand::F64(bits) => matches!(f64::from_bits(bits).abs(), 0.0 | 1.0),
            _ => false,
        };
        let is_sure = product.opcode == "mul"
            && product.operands[0] == sum.operands[side]
            && product.modifiers == sum.modifiers
            && matches!(sum.ty(), Some(Type::F32 | Type::F64))
            && is_plain(product)
            && is_plain(sum)
            && !product.operands.iter().any(is_neutral);
        (is_sure && count == 2 && index >= block_start).then_some((index, side))
    }

    /// What takes the place of each. The factors are copied where they were multiplied, in case they change afterwards.
    fn fuse(&mut self, multiply: Instruction, sum: Instruction, side: usize) -> (Vec<Instruction>, Vec<Instruction>) {
        let ty = sum.ty().unwrap_or(Type::F32);
        let mut copy = |operand: &Operand, negates: bool| {
            self.registers.push(ty);
            let (to, opcode) =
                (Operand::Reg(Reg(self.registers.len() as u32 - 1)), if negates { "neg" } else { "mov" });
            Instruction {
                position: sum.position,
                ..Instruction::new(&format!("{opcode}.{}", ty.name()), vec![to, operand.clone()])
            }
        };
        let subtracts = sum.opcode == "sub";
        let factors = vec![copy(&multiply.operands[1], subtracts && side == 2), copy(&multiply.operands[2], false)];
        let addend = copy(&sum.operands[3 - side], subtracts && side == 1);
        let mut fma = Instruction { opcode: "fma".into(), ..sum };
        fma.modifiers.insert(0, "rn".into());
        fma.operands.splice(1.., factors.iter().chain([&addend]).map(|copy| copy.operands[0].clone()));
        (factors, vec![addend, fma])
    }
}

/// Whether the assembler may start a new basic block after it. It expands accurate division and roots into calls.
fn ends_block(instruction: &Instruction) -> bool {
    match instruction.opcode.as_str() {
        "div" | "rem" | "rcp" | "sqrt" | "rsqrt" => !instruction.has("approx") || instruction.has("f64"),
        "ld" | "st" => instruction.space().is_none(),
        opcode => {
            ["bra", "brx", "call", "ret", "exit", "trap", "bar", "barrier", "atom", "red", "shfl", "vote", "match"]
                .contains(&opcode)
        }
    }
}
