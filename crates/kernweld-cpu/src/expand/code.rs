//! Writes the instructions that stand for one.

use super::Expander;
use kernweld_ptx::{Base, Body, Guard, Instruction, Label, Operand, Position, Reg, Space, Statement, Type};

pub trait Argument {
    fn operand(&self) -> Operand;
}

impl Argument for Operand {
    fn operand(&self) -> Operand {
        self.clone()
    }
}

impl Argument for Reg {
    fn operand(&self) -> Operand {
        Operand::Reg(*self)
    }
}

impl Argument for i64 {
    fn operand(&self) -> Operand {
        Operand::Int(*self)
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn operand(&self) -> Operand {
        Operand::Vector(self.iter().map(T::operand).collect())
    }
}

impl<T: Argument> Argument for &T {
    fn operand(&self) -> Operand {
        T::operand(self)
    }
}

pub fn at(base: Reg, offset: i64) -> Operand {
    Operand::Address(Base::Reg(base), offset)
}

/// The elements of a vector, or the operand itself.
pub fn elements(operand: &Operand) -> &[Operand] {
    if let Operand::Vector(parts) = operand { parts } else { std::slice::from_ref(operand) }
}

pub struct Code<'a> {
    body: &'a mut Body,
    position: Position,
}

impl Code<'_> {
    /// Appends what stands for `instruction` to `body`, or nothing if the expander declines.
    pub fn replace(body: &mut Body, instruction: &Instruction, expander: Expander) -> bool {
        let before = (body.statements.len(), body.labels);
        let mut code = Code { body, position: instruction.position };
        let expanded = match instruction.guard {
            Some(guard) => code.unless(Guard { negated: !guard.negated, ..guard }, |code| expander(code, instruction)),
            None => expander(&mut code, instruction),
        };
        if expanded.is_none() {
            body.statements.truncate(before.0);
            body.labels = before.1;
        }
        expanded.is_some()
    }

    pub fn register(&mut self, ty: Type) -> Reg {
        self.body.registers.push(ty);
        Reg(self.body.registers.len() as u32 - 1)
    }

    pub fn type_of(&self, operand: &Operand) -> Option<Type> {
        if let Operand::Reg(it) | Operand::Not(it) = operand { Some(self.body.registers[it.0 as usize]) } else { None }
    }

    fn push(&mut self, guard: Option<Guard>, name: &str, operands: Vec<Operand>) {
        let instruction = Instruction { guard, position: self.position, ..Instruction::new(name, operands) };
        self.body.statements.push(Statement::Instruction(instruction));
    }

    pub fn put(&mut self, name: &str, operands: &[&dyn Argument]) {
        self.push(None, name, operands.iter().map(|it| it.operand()).collect());
    }

    pub fn put_if(&mut self, predicate: Reg, name: &str, operands: &[&dyn Argument]) {
        self.push(Some(Guard { predicate, negated: false }), name, operands.iter().map(|it| it.operand()).collect());
    }

    /// Like `put`, with a new register as the destination.
    pub fn get(&mut self, name: &str, sources: &[&dyn Argument]) -> Reg {
        let result = self.register(match name.split('.').find_map(Type::from_name).map_or(32, Type::bits) {
            _ if name.starts_with("setp") => Type::Pred,
            _ if name.contains(".wide") => Type::B64,
            ..=16 => Type::B16,
            32 => Type::B32,
            _ => Type::B64,
        });
        self.push(None, name, [result.operand()].into_iter().chain(sources.iter().map(|it| it.operand())).collect());
        result
    }

    fn label(&mut self) -> Label {
        self.body.labels += 1;
        Label(self.body.labels - 1)
    }

    fn unless<T>(&mut self, skip: Guard, body: impl FnOnce(&mut Self) -> T) -> T {
        let after = self.label();
        self.push(Some(skip), "bra", vec![Operand::Label(after)]);
        let result = body(self);
        self.body.statements.push(Statement::Label(after));
        result
    }

    /// Runs `body` with each multiple of `step` that is below `end`.
    pub fn count(&mut self, end: &dyn Argument, step: i64, body: impl FnOnce(&mut Self, Reg)) {
        let (top, index) = (self.label(), self.get("mov.u32", &[&0]));
        let predicate = self.get("setp.lt.u32", &[&index, end]);
        self.unless(Guard { predicate, negated: true }, |code| {
            code.body.statements.push(Statement::Label(top));
            body(code, index);
            code.put("add.u32", &[&index, &index, &step]);
            let again = code.get("setp.lt.u32", &[&index, end]);
            code.put_if(again, "bra", &[&Operand::Label(top)]);
        });
    }

    /// The value of an operand in brackets.
    pub fn address(&mut self, operand: &Operand) -> Option<Reg> {
        let Operand::Address(base, offset) = operand else { return None };
        let base = match *base {
            Base::Reg(base) if self.body.registers[base.0 as usize].bits() == 32 => self.get("cvt.u64.u32", &[&base]),
            Base::Reg(base) => base,
            Base::Symbol(ref symbol) => self.get("mov.u64", &[&Operand::Symbol(symbol.clone(), 0)]),
            Base::Absolute => self.get("mov.u64", &[&0]),
        };
        Some(self.get("add.u64", &[&base, offset]))
    }

    /// The place in shared memory of an operand that `instruction` may give as a generic address.
    pub fn shared_address(&mut self, instruction: &Instruction, operand: &Operand) -> Option<Reg> {
        let is_shared = instruction.modifiers.iter().any(|word| word.starts_with(Space::Shared.name()));
        let mut address = self.address(operand)?;
        if !is_shared && operand.symbol().is_none() {
            address = self.get("cvta.to.shared.u64", &[&address]);
        }
        Some(self.get("cvt.u32.u64", &[&address]))
    }

    /// The lane's place in a matrix whose rows are each held by four lanes: its row, and which of the four it is.
    pub fn row_and_quarter(&mut self) -> (Reg, Reg) {
        let lane = self.get("mov.u32", &[&Operand::Special("laneid".into())]);
        (self.get("shr.u32", &[&lane, &2]), self.get("and.b32", &[&lane, &3]))
    }

    pub fn shuffle(&mut self, value: &dyn Argument, lane: Reg) -> Reg {
        self.get("shfl.sync.idx.b32", &[value, &lane, &31, &-1])
    }

    pub fn sync_warp(&mut self) {
        self.put("bar.warp.sync", &[&-1]);
    }
}
