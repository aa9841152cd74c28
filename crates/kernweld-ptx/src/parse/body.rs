//! A function's statements.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Parser;
use super::scope::{Meaning, Register, number_label};
use crate::ast::*;
use crate::error::{Result, fail};
use crate::lex::{Kind, Token};

/// A label may be used before it is defined, and belongs to its scope, so labels are collected ahead.
#[derive(Default)]
struct Labels<'a> {
    /// By the index of the scope's opening brace.
    defined: FxHashMap<usize, Vec<Token<'a>>>,
    /// The names of debug sections that the code mentions too.
    used: FxHashSet<&'a str>,
}

impl<'a> Parser<'a> {
    pub(super) fn body(&mut self, function: &Function) -> Result<Body> {
        self.scopes.enter();
        for (variable, symbol) in function.own_variables() {
            self.scopes.declare(&variable.name, Meaning::Symbol(symbol), variable.position)?;
        }
        self.block(&self.collect_labels())?;
        self.scopes.leave();
        Ok(std::mem::take(&mut self.scopes.body))
    }

    fn collect_labels(&self) -> Labels<'a> {
        let mut labels = Labels::default();
        let mut open = Vec::new();
        for (index, pair) in (self.tokens.at..).zip(self.tokens.all[self.tokens.at..].windows(2)) {
            match (pair[0].text, open.last()) {
                ("{", _) => open.push(index),
                ("}", _) => _ = open.pop(),
                (_, Some(&scope)) if pair[1].text == ":" => labels.defined.entry(scope).or_default().push(pair[0]),
                (name, _) if self.debug_names.contains(name) => _ = labels.used.insert(name),
                _ => {}
            }
            if open.is_empty() {
                break;
            }
        }
        labels
    }

    fn block(&mut self, labels: &Labels<'a>) -> Result<()> {
        let defined = labels.defined.get(&self.tokens.at);
        self.tokens.expect("{")?;
        self.scopes.enter();
        for label in defined.into_iter().flatten() {
            self.scopes.declare(label.text, Meaning::Label(None), label.position)?;
        }
        while !self.tokens.eat("}") {
            let token = self.tokens.peek();
            if token.text == "{" {
                self.nested(|parser| parser.block(labels))?;
            } else if token.kind == Kind::Name && self.tokens.second() == ":" {
                self.labelled(labels)?;
            } else if let Some(directive) = self.directive()? {
                self.push(Statement::Directive(directive));
            } else if token.kind == Kind::Dotted {
                self.declaration()?;
            } else if !self.tokens.eat(";") {
                let instruction = self.instruction()?;
                self.push(Statement::Instruction(instruction));
            }
        }
        self.scopes.leave();
        Ok(())
    }

    fn push(&mut self, statement: Statement) {
        self.scopes.body.statements.push(statement);
    }

    fn labelled(&mut self, labels: &Labels) -> Result<()> {
        let name = self.tokens.peek().text;
        if self.debug_names.contains(name) {
            self.push(Statement::Directive(format!("{name}:")));
            if !labels.used.contains(name) {
                self.tokens.advance();
                return self.tokens.expect(":");
            }
        }
        let label = self.label()?;
        self.tokens.expect(":")?;
        let statement = if self.tokens.eat(".branchtargets") {
            Statement::BranchTargets(label, self.list_until(";", Self::label)?)
        } else if self.tokens.eat(".callprototype") {
            let signature = self.signature()?;
            self.tokens.expect(";")?;
            Statement::Prototype(label, Box::new(anonymous(signature)))
        } else {
            Statement::Label(label)
        };
        self.push(statement);
        Ok(())
    }

    fn label(&mut self) -> Result<Label> {
        let position = self.tokens.peek().position;
        let name = self.tokens.expect_kind(Kind::Name, "a label")?;
        match self.scopes.find(name) {
            Some((Meaning::Label(label), body)) => Ok(number_label(label, body)),
            _ => fail(position, format!("the label `{name}` is not defined")),
        }
    }

    fn declaration(&mut self) -> Result<()> {
        let linkage = self.linkage();
        let shape = self.variable_shape(linkage, "an instruction or a declaration")?;
        self.list_until(";", |parser| {
            if shape.space == Space::Reg {
                return parser.register_declaration(Register::new(&shape));
            }
            let variable = parser.variable(&shape)?;
            let symbol = Symbol::Local(parser.scopes.body.variables.len() as u32);
            parser.scopes.declare(&variable.name, Meaning::Symbol(symbol), variable.position)?;
            parser.scopes.body.variables.push(variable);
            Ok(())
        })?;
        Ok(())
    }

    fn register_declaration(&mut self, register: Register) -> Result<()> {
        let position = self.tokens.peek().position;
        let name = self.tokens.expect_kind(Kind::Name, "a register's name")?;
        if !self.tokens.eat("<") {
            return self.scopes.declare(name, Meaning::Register(register), position);
        }
        let count = self.unsigned()?;
        self.tokens.expect(">")?;
        self.scopes.declare_family(name, (register, count), position)
    }

    fn instruction(&mut self) -> Result<Instruction> {
        let guard = if self.tokens.eat("@") {
            let negated = self.tokens.eat("!");
            Some(Guard { negated, predicate: self.predicate()? })
        } else {
            None
        };
        let position = self.tokens.peek().position;
        let opcode = self.name("an instruction or `}`")?;
        let modifiers = std::iter::from_fn(|| self.tokens.eat_dotted(|word| Some(Word::from(word)))).collect();
        let operands = self.list_until(";", |parser| parser.operand(opcode == "call"))?;
        Ok(Instruction { guard, opcode, modifiers, operands, position })
    }
}

/// The names in a prototype mean nothing.
fn anonymous(mut signature: Function) -> Function {
    let variables = signature.returns.iter_mut().chain(&mut signature.params).map(|variable| &mut variable.name);
    variables.chain([&mut signature.name]).for_each(|name| *name = "_".into());
    signature
}
