//! Calls, whose arguments and results pass through local memory.

use super::names::Named;
use super::{Read, Reader, refuse, unsupported};
use crate::program::{Call, Home, ProgramOp, Symbol};
use crate::*;
use kernweld_ptx::{self as ptx, Operand, Word};

/// A `call`, taken apart.
pub(super) struct Parts<'a> {
    results: &'a [Operand],
    pub callee: &'a Operand,
    arguments: &'a [Operand],
}

impl<'a> Parts<'a> {
    pub fn of(instruction: &'a ptx::Instruction) -> Option<Parts<'a>> {
        let list = |operands: &'a [Operand]| match operands {
            [Operand::List(list), rest @ ..] => (&list[..], rest),
            _ => (&[][..], operands),
        };
        let (results, rest) = list(&instruction.operands);
        let (callee, rest) = rest.split_first().filter(|_| instruction.opcode == "call")?;
        Some(Parts { results, callee, arguments: list(rest).0 })
    }

    fn fits(&self, function: &ptx::Function) -> bool {
        function.params.len() == self.arguments.len() && function.returns.len() == self.results.len()
    }
}

/// What is passed to a call or taken from it.
enum Passed {
    /// A `.param` variable.
    Memory(usize),
    /// A register or a literal.
    Value(Operand),
}

/// The type in which a value of so many bytes lies in memory.
fn stored_type(bytes: u64) -> Type {
    Type::of_bits(8 * bytes.clamp(1, 8).next_power_of_two() as u32).unwrap_or(Type::B64)
}

impl<'a> Reader<'a, '_> {
    pub(super) fn call(&mut self, instruction: &'a ptx::Instruction) -> Read<()> {
        let Some(call) = Parts::of(instruction) else { return unsupported() };
        let Operand::Symbol(ptx::Symbol::Global(name), _) = call.callee else {
            let callees: Vec<_> = self.names.address_taken().iter().copied().filter(|it| call.fits(it)).collect();
            let pointer = self.value_of(call.callee, ptx::Type::U64)?;
            return self.call_among(&call, &callees, Some(pointer));
        };
        match self.names.module.function(name) {
            Some(callee) if callee.is_kernel => refuse(format!("calls the kernel {name}")),
            Some(callee) if !call.fits(callee) => refuse(format!("does not match the declaration of {name}")),
            Some(callee) => self.call_among(&call, &[callee], None),
            None => self.call_external(name, &call),
        }
    }

    fn value_of(&mut self, operand: &Operand, ty: ptx::Type) -> Read<Value> {
        let mut operand = operand.clone();
        self.make_plain(&mut operand, false)?;
        self.importer.read(&operand, ty)
    }

    fn passed(&mut self, operand: &Operand) -> Read<Passed> {
        if let Operand::Symbol(symbol, _) = operand
            && let Named::Memory(index) = self.named(symbol)?
            && matches!(self.names.symbols[index].home, Home::Passed | Home::Argument(_))
        {
            return Ok(Passed::Memory(index));
        }
        let mut operand = operand.clone();
        self.make_plain(&mut operand, false)?;
        Ok(Passed::Value(operand))
    }

    /// Room for a value that is passed in a register.
    fn new_variable(&mut self) -> usize {
        let index = self.names.add(Symbol { name: "passed".into(), home: Home::Passed, bytes: 8, alignment: 8 });
        self.variables.push(index);
        index
    }

    fn call_among(&mut self, call: &Parts, callees: &[&'a ptx::Function], pointer: Option<Value>) -> Read<()> {
        let mut arguments = Vec::new();
        for (at, argument) in call.arguments.iter().enumerate() {
            arguments.push(match self.passed(argument)? {
                Passed::Memory(symbol) => symbol,
                Passed::Value(operand) => {
                    let literal = callees.first().and_then(|callee| callee.params[at].ty.bits_of(&operand));
                    let value = match literal {
                        Some(bits) => self.importer.code.literal(Type::B64, bits),
                        None => self.importer.natural(&operand)?,
                    };
                    let symbol = self.new_variable();
                    self.store(symbol, value);
                    symbol
                }
            });
        }
        let (mut results, mut registers) = (Vec::new(), Vec::new());
        for result in call.results {
            results.push(match self.passed(result)? {
                Passed::Memory(symbol) => symbol,
                Passed::Value(register) => registers.push_mut((self.new_variable(), register)).0,
            });
        }
        let op = Op::Program(ProgramOp::Call(self.calls.len() as u32));
        self.importer.code.emit(op, &[], pointer.as_slice(), None);
        let callees = callees.iter().map(|callee| self.names.add_function(callee)).collect();
        self.calls.push(Call { callees, is_indirect: pointer.is_some(), arguments, results });
        registers.iter().try_for_each(|(symbol, register)| self.load_register(*symbol, register))
    }

    /// A function that the module leaves to the driver. It takes and gives 64-bit words.
    fn call_external(&mut self, name: &Word, call: &Parts) -> Read<()> {
        let mut operands = Vec::new();
        for argument in call.arguments {
            operands.push(match self.passed(argument)? {
                Passed::Memory(symbol) => {
                    let value = self.load(symbol, stored_type(self.names.symbols[symbol].bytes));
                    self.importer.code.resize(value, Type::B64, Sign::Unsigned)
                }
                Passed::Value(operand) => self.importer.read(&operand, ptx::Type::U64)?,
            });
        }
        let types = &[Type::B64][..call.results.len().min(1)];
        let results = self.importer.code.emit(Op::Call(name.clone()), types, &operands, None);
        for (to, value) in call.results.iter().zip(results) {
            match self.passed(to)? {
                Passed::Memory(symbol) => self.store(symbol, value),
                Passed::Value(register) => self.importer.write(&register, value, Sign::Unsigned)?,
            }
        }
        Ok(())
    }

    fn load(&mut self, symbol: usize, ty: Type) -> Value {
        let address = self.address_of(symbol);
        self.importer.code.emit(Op::Load(Access::to(Space::Local)), &[ty], &[address], None)[0]
    }

    /// Fills the whole symbol.
    fn store(&mut self, symbol: usize, value: Value) {
        let (address, ty) = (self.address_of(symbol), stored_type(self.names.symbols[symbol].bytes));
        let value = self.importer.code.resize(value, ty, Sign::Unsigned);
        self.importer.code.emit(Op::Store(Access::to(Space::Local)), &[], &[address, value], None);
    }

    fn load_register(&mut self, symbol: usize, register: &Operand) -> Read<()> {
        let Operand::Reg(reg) = register else { return Ok(()) };
        let held = self.importer.code.type_of(self.importer.frame.registers[reg.0 as usize]);
        let mut value = self.load(symbol, stored_type(self.names.symbols[symbol].bytes.min(held.bytes().into())));
        if held == Type::Bool {
            let code = &mut self.importer.code;
            let (byte, zero) = (code.resize(value, Type::B16, Sign::Unsigned), code.literal(Type::B16, 0));
            value = code.compare(Test::Less(Sign::Unsigned), zero, byte);
        }
        self.importer.write(register, value, Sign::Unsigned)
    }

    /// The symbols that stand for registers, with those registers.
    fn in_registers(&self, symbols: &[usize], name: fn(u32) -> ptx::Symbol) -> Vec<(usize, Operand)> {
        let register = |(&symbol, at)| match self.own.get(&name(at))? {
            &Named::Register(register) => Some((symbol, Operand::Reg(register))),
            Named::Memory(_) => None,
        };
        symbols.iter().zip(0..).filter_map(register).collect()
    }

    /// At the top of a function: loads the parameters that are declared as registers.
    pub(super) fn receive(&mut self, parameters: &[usize]) -> Read<()> {
        let registers = self.in_registers(parameters, ptx::Symbol::Param);
        registers.iter().try_for_each(|(symbol, register)| self.load_register(*symbol, register))
    }

    /// At its end: stores the results that are.
    pub(super) fn give_back(&mut self, results: &[usize]) -> Read<()> {
        for (symbol, register) in self.in_registers(results, ptx::Symbol::Return) {
            let value = self.importer.natural(&register)?;
            self.store(symbol, value);
        }
        Ok(())
    }
}
