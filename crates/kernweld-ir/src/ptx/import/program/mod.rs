//! Turns a PTX kernel and all that it may call into a [`Program`].
//!
//! Instructions are read by the [`Importer`], so each means the same to a device and to the compiler. What that cannot
//! read is either handled here, or first put in a form that it can.

mod calls;
mod control;
mod lines;
mod names;
mod strict;
mod values;

use super::{Frame, Importer, Read, Refusal, effects, refuse};
use crate::program::{Call, Function, Origin, Program, ProgramOp, Stop};
use crate::*;
use kernweld_ptx::{self as ptx, Label, Module, Operand, Statement};
use names::{Named, Names};
use rustc_hash::FxHashMap;

/// One function that is being read.
struct Reader<'a, 'b> {
    importer: Importer<'a>,
    names: &'b mut Names<'a>,
    source: &'a ptx::Function,
    body: &'a ptx::Body,
    own: FxHashMap<ptx::Symbol, Named>,
    tables: FxHashMap<Label, &'a [Label]>,
    /// Symbols in its frame, besides its parameters and results.
    variables: Vec<usize>,
    calls: Vec<Call>,
    origins: Vec<Origin>,
}

/// An error names the instruction that cannot be read, and its line. Multiplies and adds are not contracted.
pub fn import_program(module: &Module, kernel: &str) -> Result<Program, String> {
    let mut names = Names::new(module);
    names.add_function(module.function(kernel).ok_or("it is not defined")?);
    let mut functions = Vec::new();
    while let Some((source, body)) = names.function(functions.len()) {
        functions.push(Reader::new(&mut names, source, body).function()?);
    }
    Ok(Program { functions, symbols: names.symbols, files: lines::files(module) })
}

/// The sentence for an instruction that cannot be run.
pub fn complaint(instruction: &ptx::Instruction, why: &str) -> String {
    format!("line {}: `{}` {why}", instruction.position.line, instruction.name())
}

pub(super) fn unsupported<T>() -> Read<T> {
    refuse("is not supported")
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(names: &'b mut Names<'a>, source: &'a ptx::Function, body: &'a ptx::Body) -> Self {
        let arguments = source.param_layout().last().filter(|_| source.is_kernel).map_or(0, |last| last.end as u32);
        let header = Header { argument_bytes: arguments, ..Header::new(&source.name) };
        let mut importer = Importer { is_for_device: true, ..Importer::new(names.module, header) };
        let code = &mut importer.code;
        let registers = body.registers.iter().map(|&ty| code.variable(values::holder(ty))).collect();
        importer.frame =
            Frame { registers, labels: (0..body.labels).map(|_| code.block()).collect(), ..Frame::default() };
        let tables = body.statements.iter().filter_map(|statement| match statement {
            Statement::BranchTargets(name, targets) => Some((*name, &targets[..])),
            _ => None,
        });
        let (own, variables, calls, origins) = Default::default();
        Reader { importer, names, source, body, own, tables: tables.collect(), variables, calls, origins }
    }

    fn function(mut self) -> Result<Function, String> {
        let first = self.importer.code.current();
        let (parameters, results) = self.declare_own();
        let in_signature = |why: Refusal| format!("{} {why}", self.source.name);
        self.receive(&parameters).map_err(in_signature)?;
        self.note(Origin::default());

        let mut source = None;
        for (statement, index) in self.body.statements.iter().zip(0..) {
            match statement {
                Statement::Label(label) => self.importer.fall_into(self.importer.frame.labels[label.0 as usize]),
                Statement::Directive(text) => source = lines::location(text).or(source),
                Statement::Instruction(instruction) => {
                    let read = self.instruction(instruction).and_then(|()| self.check_types());
                    read.map_err(|why| complaint(instruction, &why.to_string()))?;
                    self.note(Origin { statement: index, line: instruction.position.line, source });
                }
                Statement::BranchTargets(..) | Statement::Prototype(..) => {}
            }
        }

        self.importer.fall_into(self.importer.returned);
        self.give_back(&results).map_err(in_signature)?;
        self.note(Origin::default());
        let Reader { importer: Importer { mut code, .. }, variables, calls, origins, .. } = self;
        code.switch_to(Kernel::ENTRY);
        code.jump(first);
        Ok(Function { code: code.finish_as_written(), parameters, results, variables, calls, origins })
    }

    /// Gives the instructions that are new their origin.
    fn note(&mut self, origin: Origin) {
        self.origins.resize(self.importer.code.instructions.len(), origin);
    }

    fn check_types(&self) -> Read<()> {
        let code = &self.importer.code;
        let is_sound = |it: &Instruction| matches!(it.op, Op::Program(_)) || crate::verify::has_types(code, it);
        if code.instructions[self.origins.len()..].iter().all(is_sound) { Ok(()) } else { unsupported() }
    }

    fn instruction(&mut self, instruction: &'a ptx::Instruction) -> Read<()> {
        strict::check(instruction)?;
        self.importer.read_guard(instruction);
        let returned = self.importer.returned;
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            ("bra", [Operand::Label(label)]) => self.importer.leave_for(self.importer.frame.labels[label.0 as usize]),
            ("ret", _) => self.importer.leave_for(returned),
            ("exit", _) if self.source.is_kernel => self.importer.leave_for(returned),
            ("prefetch" | "prefetchu" | "pmevent" | "applypriority" | "discard", _) => {}
            ("ld" | "ldu" | "st" | "atom" | "red" | "call" | "brx", _) => self.effect(instruction)?,
            ("exit" | "trap" | "brkpt" | "nanosleep" | "elect", _) => self.effect(instruction)?,
            (opcode, _) if effects::is_meeting(opcode) => self.effect(instruction)?,
            _ => self.computation(instruction)?,
        }
        Ok(())
    }

    /// An instruction that is branched round where its guard fails.
    fn effect(&mut self, instruction: &'a ptx::Instruction) -> Read<()> {
        let after = self.importer.enter_guarded();
        match instruction.opcode.as_str() {
            "call" => self.call(instruction)?,
            "trap" | "brkpt" => self.stop(Stop::Trap),
            "exit" => {
                self.stop(Stop::Exit);
                self.importer.leave_for(self.importer.returned);
            }
            "ld" if self.argument(instruction)? => {}
            opcode => {
                let instruction = &*self.plain(instruction)?;
                match opcode {
                    "ld" | "ldu" | "st" | "atom" | "red" => self.access(instruction)?,
                    "brx" => self.switch(instruction)?,
                    _ => self.meeting(instruction)?,
                }
            }
        }
        after.into_iter().for_each(|after| self.importer.fall_into(after));
        Ok(())
    }

    fn stop(&mut self, why: Stop) {
        self.importer.code.emit(Op::Program(ProgramOp::Stop(why)), &[], &[], None);
    }
}
