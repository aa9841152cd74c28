//! Turns a kernel into basic blocks that name nothing outside themselves, so that they can be pasted into any module.
//!
//! Calls are inlined. Parameters and module variables become numbered pieces of the arguments, shared variables become
//! offsets, and `.const` accesses become global ones, to the original's variable. Registers lose their types but keep
//! their widths.

use super::instruction::{self, ARGUMENT, DYNAMIC_SHARED, STATIC_SHARED, elements, holder, leaves_mut, transfer};
use crate::Obstacle;
use indexmap::IndexSet;
use kernweld_ptx::{
    Base, Body, Function, Guard, Instruction, Module, Operand, Reg, Space, Statement, Symbol, Type, Variable, Word,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_CALL_DEPTH: usize = 16;

#[derive(Debug, Default)]
pub struct Code {
    pub registers: Vec<Type>,
    /// The first is the entry. Some may be unreachable.
    pub blocks: Vec<Block>,
    pub pieces: IndexSet<Piece>,
    /// What [`Symbol::Local`] indexes: `.local` variables only.
    pub locals: Vec<Variable>,
    pub static_shared_bytes: u32,
    pub shared_alignment: u32,
    pub instructions: usize,
}

#[derive(Debug, Default)]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub exit: Exit,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Exit {
    #[default]
    Return,
    Trap,
    Jump(usize),
    Branch {
        guard: Guard,
        taken: usize,
        otherwise: usize,
    },
}

/// One scalar that the kernel gets from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Argument { offset: u32, bytes: u32 },
    Variable { address: u64, bytes: u64 },
}

impl Piece {
    pub fn value(self, args: &[u8]) -> u64 {
        match self {
            Piece::Argument { offset, bytes } => {
                let bytes = args.iter().skip(offset as usize).take(bytes as usize);
                bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
            }
            Piece::Variable { address, .. } => address,
        }
    }

    /// The width of the register that it is read into.
    pub fn bits(self) -> u32 {
        if matches!(self, Piece::Argument { bytes: ..=4, .. }) { 32 } else { 64 }
    }
}

impl Code {
    /// The blocks that run one after another from `start`, for as long as they neither branch nor have an effect.
    pub fn pure_line(&self, start: usize) -> impl Iterator<Item = usize> {
        let next = |&block: &usize| if let Exit::Jump(to) = self.blocks[block].exit { Some(to) } else { None };
        let is_pure = |it: &Instruction| instruction::class(it) == Some(instruction::Class::Pure);
        let line = std::iter::successors(Some(start), next).take(self.blocks.len());
        line.take_while(move |&block| self.blocks[block].instructions.iter().all(is_pure))
    }

    pub fn just_returns(&self, block: usize) -> bool {
        self.pure_line(block).any(|block| matches!(self.blocks[block].exit, Exit::Return))
    }
}

impl Exit {
    pub fn successors(self) -> impl Iterator<Item = usize> {
        match self {
            Exit::Return | Exit::Trap => [None, None],
            Exit::Jump(to) => [Some(to), None],
            Exit::Branch { taken, otherwise, .. } => [Some(taken), Some(otherwise)],
        }
        .into_iter()
        .flatten()
    }
}

/// The flat code, or why there is none.
pub fn flatten(module: &Module, name: &str, variables: &BTreeMap<Word, u64>) -> Result<Code, Obstacle> {
    let kernel = module.function(name).ok_or(Obstacle::NoPtx)?;
    let known = ["maxntid", "reqntid", "minnctapersm", "maxnctapersm", "maxnreg", "pragma"];
    if let Some(attribute) = kernel.attributes.iter().find(|attribute| !known.contains(&attribute.name.as_str())) {
        return Err(Obstacle::because_it(format!("is declared `.{}`", attribute.name)));
    }
    if module.address_size != 64 {
        return Err(Obstacle::because_it("has 32-bit addresses"));
    }
    let code = Code { blocks: vec![Block::default(), Block::default()], shared_alignment: 16, ..Code::default() };
    let mut flattener = Flattener { module, variables, code, shared: <_>::default(), slots: Vec::new(), current: 0 };
    let params = kernel.param_layout().iter().map(|range| Place::Argument(range.start as i64)).collect();
    flattener.inline(kernel, params, Vec::new(), RETURN, 0)?;
    Ok(flattener.code)
}

/// The block that ends the thread.
const RETURN: usize = 1;

/// Where a symbol lives.
#[derive(Clone, Copy)]
enum Place {
    Argument(i64),
    /// A call's parameter or result: an index into [`Flattener::slots`].
    Slot(usize),
    Local(u32),
    StaticShared(u32),
    DynamicShared,
    Global(Piece),
}

struct Flattener<'a> {
    module: &'a Module,
    variables: &'a BTreeMap<Word, u64>,
    code: Code,
    /// Shared variables by owner and name: every call of a function sees the same ones.
    shared: FxHashMap<(Word, Symbol), Place>,
    /// The scalars stored in each `.param` variable of a call: offset, bytes and register.
    slots: Vec<Vec<(i64, u32, Reg)>>,
    current: usize,
}

/// One inlined copy of a function.
struct Frame {
    params: Vec<Place>,
    returns: Vec<Place>,
    variables: Vec<Place>,
    first_register: u32,
    first_label: usize,
    /// Registers that hold a parameter's address.
    aliases: FxHashMap<Reg, (Symbol, i64)>,
}

impl Flattener<'_> {
    fn register(&mut self, bits: u32) -> Reg {
        self.code.registers.push(holder(bits));
        Reg(self.code.registers.len() as u32 - 1)
    }

    fn block(&mut self) -> usize {
        self.code.blocks.push(Block::default());
        self.code.blocks.len() - 1
    }

    fn push(&mut self, instruction: Instruction) {
        self.code.blocks[self.current].instructions.push(instruction);
    }

    /// Ends the current block, and goes on in `next`.
    fn close(&mut self, exit: Exit, next: usize) {
        self.code.blocks[self.current].exit = exit;
        self.current = next;
    }

    fn branch(&mut self, guard: Option<Guard>, taken: usize) {
        let otherwise = self.block();
        self.close(guard.map_or(Exit::Jump(taken), |guard| Exit::Branch { guard, taken, otherwise }), otherwise);
    }

    fn inline(
        &mut self,
        function: &Function,
        params: Vec<Place>,
        returns: Vec<Place>,
        after: usize,
        depth: usize,
    ) -> Result<(), Obstacle> {
        let mut body = function.body.clone().ok_or(Obstacle::NoPtx)?;
        body.contract();
        self.code.instructions += body.statements.len();
        if self.code.instructions > MAX_INSTRUCTIONS || depth > MAX_CALL_DEPTH {
            return Err(Obstacle::TooLarge);
        }
        let first_register = self.code.registers.len() as u32;
        self.code.registers.extend(body.registers.iter().map(|ty| holder(ty.bits())));
        let first_label = self.code.blocks.len();
        self.code.blocks.resize_with(first_label + body.labels as usize, Block::default);
        let variables = (0..)
            .zip(&body.variables)
            .map(|(index, variable)| self.declare((function.name.clone(), Symbol::Local(index)), variable))
            .collect::<Result<_, _>>()?;
        let frame = Frame { params, returns, variables, first_register, first_label, aliases: aliases(&body) };
        for statement in &body.statements {
            match statement {
                Statement::Label(label) => {
                    let block = first_label + label.0 as usize;
                    self.close(Exit::Jump(block), block);
                }
                Statement::Instruction(instruction) => self.instruction(&frame, instruction, after, depth)?,
                Statement::BranchTargets(..) => return Err(Obstacle::because_it("has an indirect branch")),
                Statement::Prototype(..) => return Err(Obstacle::because_it("has an indirect call")),
                Statement::Directive(_) => {}
            }
        }
        self.close(Exit::Jump(after), after);
        Ok(())
    }

    fn declare(&mut self, key: (Word, Symbol), variable: &Variable) -> Result<Place, Obstacle> {
        Ok(match variable.space {
            Space::Param => {
                self.slots.push(Vec::new());
                Place::Slot(self.slots.len() - 1)
            }
            Space::Local => {
                self.code.locals.push(variable.clone());
                Place::Local(self.code.locals.len() as u32 - 1)
            }
            Space::Shared if variable.bytes() < 1 << 20 => *self.shared.entry(key).or_insert_with(|| {
                self.code.shared_alignment = self.code.shared_alignment.max(variable.alignment());
                if variable.bytes() == 0 {
                    return Place::DynamicShared;
                }
                let offset = self.code.static_shared_bytes.next_multiple_of(variable.alignment());
                self.code.static_shared_bytes = offset + variable.bytes() as u32;
                Place::StaticShared(offset)
            }),
            _ => {
                let known = self.variables.get(&variable.name).filter(|_| matches!(key.1, Symbol::Global(_)));
                let managed = variable.annotations.iter().any(|annotation| annotation.contains("managed"));
                match known {
                    Some(&address) if !managed => Place::Global(Piece::Variable { address, bytes: variable.bytes() }),
                    _ => {
                        return Err(Obstacle::because_it(format!(
                            "uses `{}`, which is not in plain device memory",
                            variable.name
                        )));
                    }
                }
            }
        })
    }

    fn place(&mut self, frame: &Frame, symbol: &Symbol) -> Result<Place, Obstacle> {
        let place = match symbol {
            Symbol::Param(index) => frame.params.get(*index as usize),
            Symbol::Return(index) => frame.returns.get(*index as usize),
            Symbol::Local(index) => frame.variables.get(*index as usize),
            Symbol::Global(name) => {
                let variable = self
                    .module
                    .variable(name)
                    .ok_or_else(|| Obstacle::because_it("takes the address of a function"))?;
                return self.declare((Word::default(), symbol.clone()), variable);
            }
        };
        place.copied().ok_or_else(|| Obstacle::because_it("has a call that does not match its function"))
    }

    fn instruction(
        &mut self,
        frame: &Frame,
        original: &Instruction,
        after: usize,
        depth: usize,
    ) -> Result<(), Obstacle> {
        if instruction::written(original).first().is_some_and(|reg| frame.aliases.contains_key(reg)) {
            return Ok(());
        }
        let rename = |reg: &mut Reg| reg.0 += frame.first_register;
        let mut instruction = original.clone();
        instruction.guard.iter_mut().for_each(|guard| rename(&mut guard.predicate));
        let mut escapes = false;
        leaves_mut(&mut instruction.operands, &mut |operand| match operand {
            Operand::Address(Base::Reg(reg), offset) if frame.aliases.contains_key(reg) => {
                let (symbol, start) = &frame.aliases[reg];
                *operand = Operand::Address(Base::Symbol(symbol.clone()), start.wrapping_add(*offset));
            }
            Operand::Reg(reg) | Operand::Not(reg) | Operand::Address(Base::Reg(reg), _) => {
                escapes |= frame.aliases.contains_key(reg);
                rename(reg);
            }
            _ => {}
        });
        if escapes {
            return Err(Obstacle::because_it("uses the address of a parameter"));
        }
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            ("bra", [Operand::Label(label)]) => self.branch(instruction.guard, frame.first_label + label.0 as usize),
            ("ret", _) => self.branch(instruction.guard, after),
            ("exit", _) => self.branch(instruction.guard, RETURN),
            ("trap", _) => {
                let trap = self.block();
                self.code.blocks[trap].exit = Exit::Trap;
                self.branch(instruction.guard, trap);
            }
            ("call", _) => self.call(frame, &instruction, depth)?,
            ("ld" | "st", _) if instruction.space() == Some(Space::Param) => self.parameter(frame, &instruction)?,
            _ if instruction::class(&instruction).is_none() || instruction.space() == Some(Space::Param) => {
                return Err(Obstacle::because_it(format!("uses `{}`", instruction.name())));
            }
            _ => self.ordinary(frame, instruction)?,
        }
        Ok(())
    }

    fn call(&mut self, frame: &Frame, call: &Instruction, depth: usize) -> Result<(), Obstacle> {
        let callee = call.operands.iter().position(|operand| !matches!(operand, Operand::List(_))).unwrap_or(0);
        let Some(Operand::Symbol(Symbol::Global(name), 0)) = call.operands.get(callee) else {
            return Err(Obstacle::because_it("has an indirect call"));
        };
        let function = self.module.function(name).ok_or_else(|| Obstacle::because_it(format!("calls `{name}`")))?;
        let mut places = |list: Option<&Operand>| -> Result<Vec<Place>, Obstacle> {
            let Some(Operand::List(operands)) = list else { return Ok(Vec::new()) };
            let place = |operand: &Operand| match operand {
                Operand::Symbol(symbol, 0) => self.place(frame, symbol),
                _ => Err(Obstacle::because_it("passes values to a call in registers")),
            };
            operands.iter().map(place).collect()
        };
        let (returns, params) = (places(call.operands[..callee].first())?, places(call.operands.get(callee + 1))?);
        let after = self.block();
        if let Some(guard) = call.guard {
            self.branch(Some(Guard { negated: !guard.negated, ..guard }), after);
        }
        self.inline(function, params, returns, after, depth + 1)
    }

    /// A load or store of a parameter becomes moves between registers.
    fn parameter(&mut self, frame: &Frame, access: &Instruction) -> Result<(), Obstacle> {
        let unknown = || Obstacle::because_it("uses the address of a parameter");
        let (Some((Base::Symbol(symbol), start)), Some(ty)) = (instruction::address(access), access.ty()) else {
            return Err(unknown());
        };
        let (place, is_load, bytes) = (self.place(frame, symbol)?, access.opcode == "ld", ty.bytes());
        let values = access.operands.get(usize::from(!is_load)).ok_or_else(unknown)?;
        for (lane, value) in (0..).zip(elements(values)).filter(|(_, value)| **value != Operand::Sink) {
            let offset = start + lane * i64::from(bytes);
            let held = match place {
                Place::Argument(base) if is_load && bytes <= 8 && offset >= 0 => {
                    self.piece(Piece::Argument { offset: (base + offset) as u32, bytes })
                }
                Place::Slot(slot) => self.slot(slot, offset, bytes, is_load)?,
                _ => return Err(unknown()),
            };
            let moved = match value {
                Operand::Reg(to) if is_load => transfer(&self.code.registers, *to, &Operand::Reg(held), ty),
                _ => transfer(&self.code.registers, held, value, ty),
            };
            self.push(Instruction { guard: access.guard, ..moved });
        }
        Ok(())
    }

    fn slot(&mut self, slot: usize, offset: i64, bytes: u32, is_load: bool) -> Result<Reg, Obstacle> {
        let overlaps =
            |stored: &&(i64, u32, Reg)| stored.0 < offset + i64::from(bytes) && offset < stored.0 + i64::from(stored.1);
        match self.slots[slot].iter().find(overlaps) {
            Some(&(start, size, reg)) if start == offset && (size == bytes || is_load && size > bytes) => Ok(reg),
            Some(_) => Err(Obstacle::because_it("stores and loads a call's parameter in different pieces")),
            None => {
                let reg = self.register(bytes * 8);
                self.slots[slot].push((offset, bytes, reg));
                Ok(reg)
            }
        }
    }

    fn piece(&mut self, piece: Piece) -> Reg {
        let (reg, index) = (self.register(piece.bits()), self.code.pieces.insert_full(piece).0);
        self.push(Instruction::new(ARGUMENT, vec![Operand::Reg(reg), Operand::Int(index as i64)]));
        reg
    }

    fn ordinary(&mut self, frame: &Frame, mut instruction: Instruction) -> Result<(), Obstacle> {
        if let Some(word) = instruction.modifiers.iter_mut().find(|word| *word == "const") {
            *word = "global".into();
        }
        if instruction.opcode == "ldu" {
            instruction.opcode = "ld".into();
        }
        let narrow = instruction.ty().is_some_and(|ty| ty.bits() == 32);
        let mut space = None;
        for operand in &mut instruction.operands {
            match operand {
                Operand::Address(Base::Symbol(symbol), offset) => {
                    let (reg, its_space) = self.address_of(frame, symbol)?;
                    space = Some(its_space);
                    *operand = Operand::Address(Base::Reg(reg), *offset);
                }
                Operand::Symbol(symbol, offset) => {
                    let mut address = Operand::Reg(self.address_of(frame, symbol)?.0);
                    if *offset != 0 {
                        address = self.derive("add.s64", 64, vec![address, Operand::Int(*offset)]);
                    }
                    *operand = if narrow { self.derive("cvt.u32.u64", 32, vec![address]) } else { address };
                }
                _ => {}
            }
        }
        if let Some(space) = space.filter(|_| instruction.space().is_none()) {
            instruction.modifiers.insert(0, space.name().into());
        }
        let mut nested = false;
        leaves_mut(&mut instruction.operands, &mut |operand| nested |= matches!(operand, Operand::Symbol(..)));
        if nested {
            return Err(Obstacle::because_it("has an address inside a vector"));
        }
        self.push(instruction);
        Ok(())
    }

    fn derive(&mut self, name: &str, bits: u32, mut operands: Vec<Operand>) -> Operand {
        let result = Operand::Reg(self.register(bits));
        operands.insert(0, result.clone());
        self.push(Instruction::new(name, operands));
        result
    }

    fn address_of(&mut self, frame: &Frame, symbol: &Symbol) -> Result<(Reg, Space), Obstacle> {
        let (name, source, space) = match self.place(frame, symbol)? {
            Place::Global(piece) => return Ok((self.piece(piece), Space::Global)),
            Place::Local(index) => ("mov.u64", Some(Operand::Symbol(Symbol::Local(index), 0)), Space::Local),
            Place::StaticShared(offset) => (STATIC_SHARED, Some(Operand::Int(offset.into())), Space::Shared),
            Place::DynamicShared => (DYNAMIC_SHARED, None, Space::Shared),
            Place::Argument(_) | Place::Slot(_) => return Err(Obstacle::because_it("uses the address of a parameter")),
        };
        let reg = self.register(64);
        self.push(Instruction::new(name, [Operand::Reg(reg)].into_iter().chain(source).collect()));
        Ok((reg, space))
    }
}

/// The registers that are set just once, to a constant offset from a parameter.
fn aliases(body: &Body) -> FxHashMap<Reg, (Symbol, i64)> {
    let mut definitions = vec![0u32; body.registers.len()];
    body.instructions().flat_map(instruction::written).for_each(|reg| definitions[reg.0 as usize] += 1);
    let mut aliases: FxHashMap<Reg, (Symbol, i64)> = FxHashMap::default();
    for instruction in body.instructions().filter(|instruction| instruction.guard.is_none()) {
        let [Operand::Reg(to), sources @ ..] = &instruction.operands[..] else { continue };
        let alias = match (instruction.opcode.as_str(), sources) {
            ("mov", [Operand::Symbol(symbol @ Symbol::Param(_), offset)]) => Some((symbol.clone(), *offset)),
            ("mov", [Operand::Reg(from)]) => aliases.get(from).cloned(),
            ("add", [Operand::Reg(from), Operand::Int(more)]) => {
                aliases.get(from).map(|(symbol, offset)| (symbol.clone(), offset.wrapping_add(*more)))
            }
            _ => None,
        };
        aliases.extend(alias.filter(|_| definitions[to.0 as usize] == 1).map(|alias| (*to, alias)));
    }
    aliases
}
