//! Turns a PTX kernel into IR. Calls are inlined, and `.const` accesses become global ones, to the original's variable.

mod arithmetic;
mod call;
mod effects;
mod operand;
mod program;
mod rounding;

pub use program::{complaint, import_program};
pub use rounding::Doubt;

use crate::*;
use kernweld_ptx::{self as ptx, Function, Module, Operand, Reg, Statement, Symbol, Word};
use rustc_hash::FxHashMap;

const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_CALL_DEPTH: usize = 16;
const MAX_OWN_BYTES: u64 = 1 << 20;

pub struct Imported {
    pub kernel: Kernel,
    /// Why assembling it again could change its arithmetic.
    pub doubt: Option<Doubt>,
}

/// Displays as the rest of a sentence that starts with "it".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("is not in its module")]
    Missing,
    #[error("is recursive, or too large to analyse")]
    TooLarge,
    #[error("{0}")]
    Unsupported(String),
}

type Read<T> = Result<T, Refusal>;

fn refuse<T>(does: impl Into<String>) -> Read<T> {
    Err(Refusal::Unsupported(does.into()))
}

/// Where a symbol lives.
#[derive(Clone, Copy)]
enum Place {
    Argument(u32),
    /// A call's parameter or result: an index into [`Importer::slots`].
    Slot(usize),
    Local(u32),
    StaticShared(u32),
    DynamicShared,
    Variable(u32),
}

struct Importer<'a> {
    module: &'a Module,
    code: Builder<'static>,
    /// Shared and global variables by owner and name: every call of a function sees the same ones.
    declared: FxHashMap<(Word, Symbol), Place>,
    /// The scalars stored in each `.param` variable of a call, by offset.
    slots: Vec<Vec<(i64, Variable)>>,
    /// Where dynamic shared memory starts, which is known only once all static variables have been seen.
    dynamic_offset: Variable,
    carry: Variable,
    returned: Block,
    statements: usize,
    frame: Frame,
    /// The condition of the instruction that is being read.
    guard: Option<Value>,
    /// It reads for [`import_program`], so no assembler will see the result.
    is_for_device: bool,
}

/// One inlined copy of a function.
#[derive(Default)]
struct Frame {
    params: Vec<Place>,
    returns: Vec<Place>,
    variables: Vec<Place>,
    registers: Vec<Variable>,
    labels: Vec<Block>,
    /// Registers that hold the address of a parameter of a call.
    aliases: FxHashMap<Reg, (Symbol, i64)>,
    depth: usize,
}

/// The kernel, simplified.
pub fn import(module: &Module, name: &str) -> Result<Imported, Refusal> {
    let function = module.function(name).ok_or(Refusal::Missing)?;
    let mut importer = Importer::new(module, header(module, function)?);
    let (first, returned, dynamic_offset) = (importer.code.current(), importer.returned, importer.dynamic_offset);
    let params = function.param_layout().iter().map(|range| Place::Argument(range.start as u32)).collect();
    importer.inline(function, Frame { params, ..Frame::default() }, returned)?;

    let mut code = importer.code;
    code.switch_to(Kernel::ENTRY);
    let offset =
        code.literal(Type::B32, code.header.shared_bytes.next_multiple_of(code.header.shared_alignment).into());
    code.set(dynamic_offset, offset);
    code.jump(first);
    let (kernel, doubt) = rounding::settle(&code.finish());
    verify(&kernel).or_else(|why| refuse(format!("has operands that do not suit their instruction ({why})")))?;
    Ok(Imported { kernel: simplify(&kernel), doubt })
}

fn header(module: &Module, function: &Function) -> Read<Header> {
    let known = ["maxntid", "reqntid", "minnctapersm", "maxnctapersm", "maxnreg", "pragma"];
    if let Some(attribute) = function.attributes.iter().find(|attribute| !known.contains(&attribute.name.as_str())) {
        return refuse(format!("is declared `.{}`", attribute.name));
    }
    if module.address_size != 64 {
        return refuse("has 32-bit addresses");
    }
    let most = function.attribute("maxntid").or(function.attribute("reqntid"));
    let header = Header {
        target: module.target.first().cloned().unwrap_or_default(),
        version: module.version,
        argument_bytes: function.param_layout().last().map_or(0, |last| last.end as u32),
        max_threads: most
            .map_or(0, |sizes| sizes.iter().fold(1u64, |all, &it| all.saturating_mul(it)).min(1024) as u32),
        ..Header::new(&function.name)
    };
    if header.sm().is_some() { Ok(header) } else { refuse("has no known target") }
}

impl<'a> Importer<'a> {
    /// Starts in a block after the entry, which is left empty.
    fn new(module: &'a Module, header: Header) -> Self {
        let mut code = Builder::new(header);
        let (dynamic_offset, carry) = (code.variable(Type::B32), code.variable(Type::Bool));
        let (first, returned) = (code.block(), code.block());
        code.switch_to(first);
        let (declared, slots, frame, statements, guard, is_for_device) = Default::default();
        Importer {
            module,
            code,
            declared,
            slots,
            dynamic_offset,
            carry,
            returned,
            statements,
            frame,
            guard,
            is_for_device,
        }
    }

    /// Adds a function's code, which goes on in `after`. `frame` has its parameters, results and depth.
    fn inline(&mut self, function: &Function, mut frame: Frame, after: Block) -> Read<()> {
        let mut body = function.body.clone().ok_or(Refusal::Missing)?;
        body.contract();
        self.statements += body.statements.len();
        if self.statements > MAX_INSTRUCTIONS || frame.depth > MAX_CALL_DEPTH {
            return Err(Refusal::TooLarge);
        }
        for register in &body.registers {
            let ty = Type::of_bits(super::holder(register.bits()).bits()).filter(|_| register.bits() <= 64);
            frame.registers.push(self.code.variable(ty.map_or_else(|| refuse("has 128-bit registers"), Ok)?));
        }
        frame.labels = (0..body.labels).map(|_| self.code.block()).collect();
        for (index, variable) in (0..).zip(&body.variables) {
            frame.variables.push(self.declare((function.name.clone(), Symbol::Local(index)), variable)?);
        }
        frame.aliases = if frame.depth > 0 { call::aliases(&body) } else { FxHashMap::default() };
        let caller = std::mem::replace(&mut self.frame, frame);
        for statement in &body.statements {
            match statement {
                Statement::Label(label) => self.fall_into(self.frame.labels[label.0 as usize]),
                Statement::Instruction(instruction) => self.instruction(instruction, after)?,
                Statement::BranchTargets(..) => return refuse("has an indirect branch"),
                Statement::Prototype(..) => return refuse("has an indirect call"),
                Statement::Directive(_) => {}
            }
        }
        self.frame = caller;
        self.fall_into(after);
        Ok(())
    }

    fn fall_into(&mut self, block: Block) {
        self.code.jump(block);
        self.code.switch_to(block);
    }

    /// Goes to `target` if the guard holds.
    fn leave_for(&mut self, target: Block) {
        let otherwise = self.code.block();
        match self.guard.take() {
            Some(guard) => self.code.branch(guard, target, otherwise),
            None => self.code.jump(target),
        }
        self.code.switch_to(otherwise);
    }

    /// Branches round what `add` adds, unless the guard holds.
    fn guarded(&mut self, add: impl FnOnce(&mut Self) -> Read<()>) -> Read<()> {
        let after = self.enter_guarded();
        add(self)?;
        after.into_iter().for_each(|after| self.fall_into(after));
        Ok(())
    }

    /// If there is a guard, goes into a block that runs only where it holds, and returns the block after that.
    fn enter_guarded(&mut self) -> Option<Block> {
        let guard = self.guard.take()?;
        let (inside, after) = (self.code.block(), self.code.block());
        self.code.branch(guard, inside, after);
        self.code.switch_to(inside);
        Some(after)
    }

    fn read_guard(&mut self, instruction: &ptx::Instruction) {
        self.guard = instruction.guard.map(|guard| {
            let holds = self.code.get(self.frame.registers[guard.predicate.0 as usize]);
            if guard.negated { self.code.not(holds) } else { holds }
        });
    }

    fn instruction(&mut self, instruction: &ptx::Instruction, after: Block) -> Read<()> {
        if matches!(instruction.operands.first(), Some(Operand::Reg(reg)) if self.frame.aliases.contains_key(reg)) {
            return Ok(());
        }
        self.read_guard(instruction);
        let is_foreign = |word: &Word| ["cluster", "async", "proxy", "bulk", "mmio"].iter().any(|it| word.contains(it));
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            _ if instruction.modifiers.iter().any(is_foreign) => return self.unknown(instruction),
            ("bra", [Operand::Label(label)]) => self.leave_for(self.frame.labels[label.0 as usize]),
            ("ret", _) => self.leave_for(after),
            ("exit", _) => self.leave_for(self.returned),
            ("trap", _) => self.guarded(|this| {
                this.trap();
                Ok(())
            })?,
            ("call", _) => self.guarded(|this| this.call(instruction))?,
            ("ld" | "st", _) if instruction.space() == Some(ptx::Space::Param) => self.parameter(instruction)?,
            ("ld" | "ldu" | "st" | "atom" | "red", _) => self.access(instruction)?,
            (opcode, _) if effects::is_meeting(opcode) => self.guarded(|this| this.meeting(instruction))?,
            _ => self.arithmetic(instruction)?,
        }
        Ok(())
    }

    fn trap(&mut self) {
        let unreachable = self.code.block();
        self.code.close(Exit::Trap);
        self.code.switch_to(unreachable);
    }

    fn declare(&mut self, key: (Word, Symbol), variable: &ptx::Variable) -> Read<Place> {
        if let Some(&place) = self.declared.get(&key) {
            return Ok(place);
        }
        let header = self.code.header_mut();
        let append = |bytes: &mut u32, alignment: &mut u32| {
            let offset = u64::from(*bytes).next_multiple_of(variable.alignment().into());
            *bytes = Some(offset.saturating_add(variable.bytes()))
                .filter(|&end| end <= MAX_OWN_BYTES)
                .ok_or(Refusal::TooLarge)? as u32;
            *alignment = variable.alignment().max(*alignment);
            Ok(offset as u32)
        };
        let place = match variable.space {
            ptx::Space::Param => {
                self.slots.push(Vec::new());
                return Ok(Place::Slot(self.slots.len() - 1));
            }
            ptx::Space::Local => return append(&mut header.local_bytes, &mut header.local_alignment).map(Place::Local),
            ptx::Space::Shared if variable.bytes() == 0 => {
                header.shared_alignment = header.shared_alignment.max(variable.alignment());
                Place::DynamicShared
            }
            ptx::Space::Shared => Place::StaticShared(append(&mut header.shared_bytes, &mut header.shared_alignment)?),
            _ if matches!(key.1, Symbol::Global(_))
                && !variable.annotations.iter().any(|it| it.contains("managed")) =>
            {
                header.variables.push((variable.name.clone(), variable.bytes()));
                Place::Variable(header.variables.len() as u32 - 1)
            }
            _ => return refuse(format!("uses `{}`, which is not in plain device memory", variable.name)),
        };
        self.declared.insert(key, place);
        Ok(place)
    }

    fn place(&mut self, symbol: &Symbol) -> Read<Place> {
        let place = match symbol {
            Symbol::Param(index) => self.frame.params.get(*index as usize),
            Symbol::Return(index) => self.frame.returns.get(*index as usize),
            Symbol::Local(index) => self.frame.variables.get(*index as usize),
            Symbol::Global(name) => {
                let Some(variable) = self.module.variable(name) else {
                    return refuse("takes the address of a function");
                };
                return self.declare((Word::default(), symbol.clone()), variable);
            }
        };
        place.copied().map_or_else(|| refuse("has a call that does not match its function"), Ok)
    }

    fn unknown<T>(&self, instruction: &ptx::Instruction) -> Read<T> {
        if self.is_for_device { program::unsupported() } else { refuse(format!("uses `{}`", instruction.name())) }
    }
}
