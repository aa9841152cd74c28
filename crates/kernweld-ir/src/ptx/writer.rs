//! Writes a PTX function's body, one instruction at a time.

use kernweld_ptx::{Base, Body, Guard, Instruction, Label, Operand, Reg, Statement, Type};

#[derive(Default)]
pub struct Writer {
    pub body: Body,
}

pub fn int(value: impl Into<i64>) -> Operand {
    Operand::Int(value.into())
}

pub fn at(base: Reg, offset: impl Into<i64>) -> Operand {
    Operand::Address(Base::Reg(base), offset.into())
}

/// The operand that loads or stores these registers.
pub fn vector(registers: &[Reg]) -> Operand {
    match registers {
        [only] => Operand::Reg(*only),
        _ => Operand::Vector(registers.iter().copied().map(Operand::Reg).collect()),
    }
}

/// The untyped register that holds `bits`. The bits above a byte's may be anything.
pub fn holder(bits: u32) -> Type {
    match bits {
        1 => Type::Pred,
        0 | 2..=16 => Type::B16,
        17..=32 => Type::B32,
        _ => Type::B64,
    }
}

impl Writer {
    pub fn register(&mut self, bits: u32) -> Reg {
        self.body.registers.push(holder(bits));
        Reg(self.body.registers.len() as u32 - 1)
    }

    pub fn registers(&mut self, bits: u32, count: u32) -> Vec<Reg> {
        (0..count).map(|_| self.register(bits)).collect()
    }

    pub fn bits(&self, reg: Reg) -> u32 {
        self.body.registers[reg.0 as usize].bits()
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.body.statements.push(Statement::Instruction(instruction));
    }

    pub fn emit(&mut self, guard: Option<Guard>, name: &str, operands: impl Into<Vec<Operand>>) {
        self.push(Instruction { guard, ..Instruction::new(name, operands.into()) });
    }

    /// Emits an instruction whose result goes to a new register.
    pub fn compute(&mut self, name: &str, bits: u32, sources: impl IntoIterator<Item = Operand>) -> Reg {
        let result = self.register(bits);
        self.emit(None, name, [Operand::Reg(result)].into_iter().chain(sources).collect::<Vec<_>>());
        result
    }

    pub fn copy(&mut self, guard: Option<Guard>, to: Reg, from: Operand) {
        let name = format!("mov.{}", self.body.registers[to.0 as usize].name());
        self.emit(guard, &name, [Operand::Reg(to), from]);
    }

    pub fn label(&mut self) -> Label {
        self.body.labels += 1;
        Label(self.body.labels - 1)
    }

    pub fn mark(&mut self, label: Label) {
        self.body.statements.pop_if(|last| {
            matches!(last, Statement::Instruction(jump) if jump.opcode == "bra" && jump.operands == [Operand::Label(label)])
        });
        self.body.statements.push(Statement::Label(label));
    }

    pub fn jump(&mut self, guard: Option<Guard>, label: Label) {
        self.emit(guard, "bra", [Operand::Label(label)]);
    }

    /// Jumps if there is a condition and it fails.
    pub fn jump_unless(&mut self, condition: Option<Guard>, label: Label) {
        if let Some(guard) = condition {
            self.jump(Some(Guard { negated: !guard.negated, ..guard }), label);
        }
    }

    /// Goes to the first label if the guard holds, and else to the second. The later one is jumped to, so that the
    /// earlier can be fallen into.
    pub fn branch(&mut self, guard: Guard, [yes, no]: [Label; 2], falls_into_first: bool) {
        if falls_into_first {
            self.jump_unless(Some(guard), no);
            self.jump(None, yes);
        } else {
            self.jump(Some(guard), yes);
            self.jump(None, no);
        }
    }

    /// Asks the assembler not to unroll the loop whose top has just been marked.
    pub fn keep_rolled(&mut self) {
        self.body.statements.push(Statement::Directive(".pragma \"nounroll\";".into()));
    }
}
