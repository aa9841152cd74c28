//! A module as text. Each function becomes one flat scope, with its registers numbered densely for each type.

use std::fmt::{Display, Formatter, Result};

use crate::ast::*;
use crate::names::{LABEL_PREFIX, variable_names};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, ".version {}.{}", self.version.0, self.version.1)?;
        writeln!(f, ".target {}\n.address_size {}", self.target.join(", "), self.address_size)?;
        self.items.iter().try_for_each(|item| match item {
            Item::Function(function) => write!(f, "\n{function}"),
            Item::Variable(variable) => declare(f, variable, &variable.name).and_then(|()| f.write_str(";\n")),
            Item::Directive(text) => writeln!(f, "{text}"),
        })
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let names = variable_names(self);
        linkage(f, self.linkage)?;
        f.write_str(if self.is_kernel { ".entry " } else { ".func " })?;
        signature(f, self, &self.name, |index| &names[index])?;
        match &self.body {
            Some(body) => Printer::new(self, body, &names).body(f),
            None => f.write_str(";\n"),
        }
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{LABEL_PREFIX}{}", self.0)
    }
}

/// Writes the elements with commas between, inside `brackets`.
fn list<T>(
    f: &mut Formatter,
    brackets: [&str; 2],
    elements: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Formatter, T) -> Result,
) -> Result {
    f.write_str(brackets[0])?;
    for (index, element) in elements.into_iter().enumerate() {
        f.write_str(if index == 0 { "" } else { ", " })?;
        write(f, element)?;
    }
    f.write_str(brackets[1])
}

fn linkage(f: &mut Formatter, linkage: Linkage) -> Result {
    linkage.name().map_or(Ok(()), |name| write!(f, ".{name} "))
}

fn offset(f: &mut Formatter, offset: i64) -> Result {
    if offset == 0 { Ok(()) } else { write!(f, "+{offset}") }
}

fn signature<'a>(f: &mut Formatter, function: &Function, name: &str, name_of: impl Fn(usize) -> &'a str) -> Result {
    let parameter = |f: &mut Formatter, (index, variable)| declare(f, variable, name_of(index));
    if !function.returns.is_empty() {
        list(f, ["(", ") "], (0..).zip(&function.returns), parameter)?;
    }
    f.write_str(name)?;
    list(f, ["(", ")"], (function.returns.len()..).zip(&function.params), parameter)?;
    function.attributes.iter().try_for_each(|attribute| {
        write!(f, "\n.{}", attribute.name)?;
        list(f, ["", ""], &attribute.values, |f, value| write!(f, " {value}"))
    })
}

fn declare(f: &mut Formatter, variable: &Variable, name: &str) -> Result {
    let annotations = |f: &mut Formatter, pointer: bool| {
        let mut chosen = variable.annotations.iter().filter(|text| text.starts_with(".ptr") == pointer);
        chosen.try_for_each(|text| write!(f, " {text}"))
    };
    linkage(f, variable.linkage)?;
    write!(f, ".{}", variable.space.name())?;
    annotations(f, false)?;
    if let Some(align) = variable.align {
        write!(f, " .align {align}")?;
    }
    if variable.lanes > 1 {
        write!(f, " .v{}", variable.lanes)?;
    }
    write!(f, " .{}", variable.ty.name())?;
    annotations(f, true)?;
    write!(f, " {name}")?;
    for dimension in &variable.dimensions {
        match dimension {
            Some(size) => write!(f, "[{size}]")?,
            None => f.write_str("[]")?,
        }
    }
    let Some(elements) = &variable.initial else { return Ok(()) };
    f.write_str(" = ")?;
    initialiser(f, &variable.extents(), elements)
}

fn initialiser(f: &mut Formatter, extents: &[Option<u64>], elements: &[Initial]) -> Result {
    if let Some((_, inner)) = extents.split_first() {
        let stride = inner.iter().fold(1u64, |size, extent| size.saturating_mul(extent.unwrap_or(1)));
        return list(f, ["{", "}"], elements.chunks(stride.max(1) as usize), |f, row| initialiser(f, inner, row));
    }
    match elements.first().unwrap_or(&Initial::Int(0)) {
        Initial::Int(value) => write!(f, "{value}"),
        Initial::F32(bits) => write!(f, "0f{bits:08X}"),
        Initial::F64(bits) => write!(f, "0d{bits:016X}"),
        Initial::Address { name, offset: bytes, generic, byte } => {
            if let Some(byte) = byte {
                write!(f, "0xFF{}(", "00".repeat(usize::from(*byte)))?;
            }
            if *generic { write!(f, "generic({name})") } else { f.write_str(name) }?;
            offset(f, *bytes)?;
            f.write_str(if byte.is_some() { ")" } else { "" })
        }
    }
}

struct Printer<'a> {
    function: &'a Function,
    body: &'a Body,
    names: &'a [Word],
    /// Each register's number among those of its type.
    numbers: Vec<u32>,
    counts: Vec<(Type, u32)>,
}

impl<'a> Printer<'a> {
    fn new(function: &'a Function, body: &'a Body, names: &'a [Word]) -> Self {
        let mut counts: Vec<(Type, u32)> = Vec::new();
        let number = |&ty: &Type| {
            let index = counts.iter().position(|count| count.0 == ty).unwrap_or_else(|| {
                counts.push((ty, 0));
                counts.len() - 1
            });
            counts[index].1 += 1;
            counts[index].1 - 1
        };
        let numbers = body.registers.iter().map(number).collect();
        Printer { function, body, names, numbers, counts }
    }

    fn body(&self, f: &mut Formatter) -> Result {
        f.write_str("\n{\n")?;
        for (ty, count) in &self.counts {
            writeln!(f, "\t.reg .{0} %{0}_<{count}>;", ty.name())?;
        }
        let locals = &self.names[self.names.len() - self.body.variables.len()..];
        for (variable, name) in self.body.variables.iter().zip(locals) {
            f.write_str("\t")?;
            declare(f, variable, name)?;
            f.write_str(";\n")?;
        }
        self.body.statements.iter().try_for_each(|statement| self.statement(f, statement))?;
        f.write_str("}\n")
    }

    fn statement(&self, f: &mut Formatter, statement: &Statement) -> Result {
        match statement {
            Statement::Label(label) => writeln!(f, "{label}:"),
            Statement::Instruction(instruction) => self.instruction(f, instruction),
            Statement::BranchTargets(label, targets) => {
                write!(f, "{label}: .branchtargets")?;
                list(f, [" ", ";\n"], targets, |f, target| target.fmt(f))
            }
            Statement::Prototype(label, prototype) => {
                write!(f, "{label}: .callprototype ")?;
                signature(f, prototype, "_", |_| "_")?;
                f.write_str(";\n")
            }
            Statement::Directive(text) => writeln!(f, "\t{text}"),
        }
    }

    fn instruction(&self, f: &mut Formatter, instruction: &Instruction) -> Result {
        f.write_str("\t")?;
        if let Some(guard) = instruction.guard {
            f.write_str(if guard.negated { "@!" } else { "@" })?;
            self.register(f, guard.predicate)?;
            f.write_str(" ")?;
        }
        f.write_str(&instruction.opcode)?;
        instruction.modifiers.iter().try_for_each(|modifier| write!(f, ".{modifier}"))?;
        self.operands(f, [if instruction.operands.is_empty() { "" } else { " " }, ";\n"], &instruction.operands)
    }

    fn operands(&self, f: &mut Formatter, brackets: [&str; 2], operands: &[Operand]) -> Result {
        list(f, brackets, operands, |f, operand| self.operand(f, operand))
    }

    fn operand(&self, f: &mut Formatter, operand: &Operand) -> Result {
        match operand {
            Operand::Reg(register) => self.register(f, *register),
            Operand::Not(register) => f.write_str("!").and_then(|()| self.register(f, *register)),
            Operand::Special(name) => write!(f, "%{name}"),
            Operand::Int(value) => write!(f, "{value}"),
            Operand::F32(bits) => write!(f, "0f{bits:08X}"),
            Operand::F64(bits) => write!(f, "0d{bits:016X}"),
            Operand::Symbol(symbol, bytes) => self.symbol(f, symbol).and_then(|()| offset(f, *bytes)),
            Operand::Label(label) => label.fmt(f),
            Operand::Address(base, bytes) => {
                f.write_str("[")?;
                match base {
                    Base::Reg(register) => self.register(f, *register)?,
                    Base::Symbol(symbol) => self.symbol(f, symbol)?,
                    Base::Absolute => return write!(f, "{bytes}]"),
                }
                offset(f, *bytes)?;
                f.write_str("]")
            }
            Operand::Vector(elements) => self.operands(f, ["{", "}"], elements),
            Operand::List(elements) => self.operands(f, ["(", ")"], elements),
            Operand::Bracketed(elements) => self.operands(f, ["[", "]"], elements),
            Operand::Pair(pair) => {
                self.operand(f, &pair[0])?;
                f.write_str("|")?;
                self.operand(f, &pair[1])
            }
            Operand::Sink => f.write_str("_"),
        }
    }

    // A handle that is out of range prints as a name that nothing declares, so that a faulty module can be looked at.
    fn register(&self, f: &mut Formatter, Reg(index): Reg) -> Result {
        match self.body.registers.get(index as usize) {
            Some(ty) => write!(f, "%{}_{}", ty.name(), self.numbers[index as usize]),
            None => write!(f, "%undeclared_{index}"),
        }
    }

    fn symbol(&self, f: &mut Formatter, symbol: &Symbol) -> Result {
        let (returns, params) = (self.function.returns.len(), self.function.params.len());
        let (names, index) = match symbol {
            Symbol::Return(index) => (&self.names[..returns], index),
            Symbol::Param(index) => (&self.names[returns..][..params], index),
            Symbol::Local(index) => (&self.names[returns + params..], index),
            Symbol::Global(name) => return f.write_str(name),
        };
        f.write_str(names.get(*index as usize).map_or("%undeclared", Word::as_str))
    }
}
