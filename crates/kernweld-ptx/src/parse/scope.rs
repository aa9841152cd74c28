//! What each name means inside a function. Registers and labels are numbered in the order of their first mention, so
//! a declaration costs nothing, and a reprint gets the same numbers.

use rustc_hash::FxHashMap;

use crate::ast::*;
use crate::error::{Result, fail};

#[derive(Clone)]
pub(super) enum Meaning {
    Register(Register),
    Label(Option<Label>),
    Symbol(Symbol),
}

#[derive(Clone, Copy)]
pub(super) struct Register {
    pub ty: Type,
    pub lanes: usize,
    numbers: [Option<Reg>; 4],
}

impl Register {
    pub fn new(shape: &Variable) -> Register {
        Register { ty: shape.ty, lanes: shape.lanes as usize, numbers: [None; 4] }
    }

    pub fn lane(&mut self, lane: usize, body: &mut Body) -> Reg {
        *self.numbers[lane].get_or_insert_with(|| {
            body.registers.push(self.ty);
            Reg(body.registers.len() as u32 - 1)
        })
    }
}

pub(super) fn number_label(label: &mut Option<Label>, body: &mut Body) -> Label {
    *label.get_or_insert_with(|| {
        body.labels += 1;
        Label(body.labels - 1)
    })
}

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<Word, Meaning>,
    /// `%r<N>`, by `%r`.
    families: FxHashMap<&'a str, (Register, u32)>,
}

impl Scope<'_> {
    fn family_of(&self, name: &str) -> Option<Register> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).take(10).count();
        (1..=digits).find_map(|length| {
            let (prefix, index) = name.split_at(name.len() - length);
            let &(register, count) = self.families.get(prefix)?;
            let canonical = length == 1 || !index.starts_with('0');
            (canonical && index.parse::<u32>().ok()? < count).then_some(register)
        })
    }
}

#[derive(Default)]
pub(super) struct Scopes<'a> {
    stack: Vec<Scope<'a>>,
    pub body: Body,
}

impl<'a> Scopes<'a> {
    pub fn enter(&mut self) {
        self.stack.push(Scope::default());
    }

    pub fn leave(&mut self) {
        self.stack.pop();
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.stack.last_mut().expect("declarations are read inside a scope")
    }

    pub fn declare(&mut self, name: &str, meaning: Meaning, position: Position) -> Result<()> {
        let scope = self.innermost();
        let taken = scope.family_of(name).is_some() || scope.names.insert(name.into(), meaning).is_some();
        if taken && name != "_" { declared_twice(name, position) } else { Ok(()) }
    }

    pub fn declare_family(&mut self, prefix: &'a str, family: (Register, u32), position: Position) -> Result<()> {
        self.innermost().families.insert(prefix, family).map_or(Ok(()), |_| declared_twice(prefix, position))
    }

    pub fn find(&mut self, name: &str) -> Option<(&mut Meaning, &mut Body)> {
        for scope in self.stack.iter_mut().rev() {
            if !scope.names.contains_key(name) {
                let Some(register) = scope.family_of(name) else { continue };
                scope.names.insert(name.into(), Meaning::Register(register));
            }
            return Some((scope.names.get_mut(name)?, &mut self.body));
        }
        None
    }
}

fn declared_twice(name: &str, position: Position) -> Result<()> {
    fail(position, format!("`{name}` is declared twice in this scope"))
}
