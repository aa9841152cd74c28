//! The functions and the memory that a program names.

use super::{Read, Reader, refuse, values};
use crate::program::{Home, ProgramOp, Symbol};
use crate::*;
use indexmap::IndexMap;
use kernweld_ptx::{self as ptx, Initial, Linkage, Module, Operand, Reg, Word};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// What one of PTX's symbols stands for.
#[derive(Clone, Copy)]
pub(super) enum Named {
    /// An index into the program's symbols.
    Memory(usize),
    /// A parameter or result that is declared `.reg`.
    Register(Reg),
}

/// What the functions of one program share.
pub(super) struct Names<'a> {
    pub module: &'a Module,
    pub symbols: Vec<Symbol>,
    globals: FxHashMap<Word, usize>,
    functions: IndexMap<&'a Word, &'a ptx::Function, FxBuildHasher>,
    address_taken: OnceCell<Vec<&'a ptx::Function>>,
}

impl<'a> Names<'a> {
    pub fn new(module: &'a Module) -> Names<'a> {
        let (symbols, globals, functions, address_taken) = Default::default();
        Names { module, symbols, globals, functions, address_taken }
    }

    /// Returns its index. It must have a body.
    pub fn add_function(&mut self, function: &'a ptx::Function) -> usize {
        self.functions.insert_full(&function.name, function).0
    }

    pub fn function(&self, index: usize) -> Option<(&'a ptx::Function, &'a ptx::Body)> {
        let function = *self.functions.get_index(index)?.1;
        Some((function, function.body.as_ref()?))
    }

    pub fn add(&mut self, symbol: Symbol) -> usize {
        self.symbols.push(symbol);
        self.symbols.len() - 1
    }

    fn add_variable(&mut self, variable: &ptx::Variable, home: Home) -> usize {
        self.add(Symbol { name: variable.name.clone(), home, bytes: variable.bytes(), alignment: variable.alignment() })
    }

    fn add_shared(&mut self, variable: &ptx::Variable) -> usize {
        let is_dynamic = variable.linkage == Linkage::Extern;
        self.add_variable(variable, if is_dynamic { Home::DynamicShared } else { Home::Shared })
    }

    fn global(&mut self, name: &Word) -> Read<usize> {
        if let Some(&index) = self.globals.get(name) {
            return Ok(index);
        }
        let declarations = self.module.variables().filter(|variable| variable.name == *name);
        let index = match declarations.min_by_key(|variable| variable.linkage == Linkage::Extern) {
            None => self.add(Symbol { name: name.clone(), home: Home::Function, bytes: 0, alignment: 1 }),
            Some(variable) if variable.space == ptx::Space::Shared => self.add_shared(variable),
            Some(variable)
                if variable.linkage != Linkage::Extern
                    && matches!(variable.space, ptx::Space::Global | ptx::Space::Const) =>
            {
                self.add_variable(variable, Home::Module)
            }
            Some(_) => return refuse(format!("uses {name}, which the module does not define")),
        };
        self.globals.insert(name.clone(), index);
        Ok(index)
    }

    /// The functions that a call through a pointer could reach.
    pub fn address_taken(&self) -> &[&'a ptx::Function] {
        self.address_taken.get_or_init(|| {
            let mut names = FxHashSet::default();
            let bodies = self.module.functions().flat_map(|function| &function.body);
            for instruction in bodies.flat_map(ptx::Body::instructions) {
                let callee = super::calls::Parts::of(instruction).map(|call| call.callee);
                instruction.visit_operands(&mut |operand| {
                    if let Operand::Symbol(ptx::Symbol::Global(name), _) = operand
                        && !callee.is_some_and(|callee| std::ptr::eq(callee, operand))
                    {
                        names.insert(name);
                    }
                });
            }
            for initial in self.module.variables().flat_map(|variable| variable.initial.iter().flatten()) {
                if let Initial::Address { name, .. } = initial {
                    names.insert(name);
                }
            }
            let is_taken = |it: &&ptx::Function| !it.is_kernel && it.body.is_some() && names.contains(&it.name);
            self.module.functions().filter(is_taken).collect()
        })
    }
}

impl Reader<'_, '_> {
    /// Declares all that lies in the function's frame, and returns its parameters and its results.
    pub(super) fn declare_own(&mut self) -> (Vec<usize>, Vec<usize>) {
        let (layout, mut parameters, mut results) = (self.source.param_layout(), Vec::new(), Vec::new());
        for (variable, symbol) in self.source.own_variables() {
            let (home, list) = match (&symbol, variable.space) {
                (_, ptx::Space::Shared) => continue,
                (&ptx::Symbol::Param(at), _) if self.source.is_kernel => {
                    (Home::Argument(layout[at as usize].start as u32), None)
                }
                (ptx::Symbol::Param(_), _) => (Home::Passed, Some(&mut parameters)),
                (ptx::Symbol::Return(_), _) => (Home::Passed, Some(&mut results)),
                (_, ptx::Space::Local) => (Home::Local, Some(&mut self.variables)),
                _ => (Home::Passed, Some(&mut self.variables)),
            };
            let index = self.names.add_variable(variable, home);
            list.into_iter().for_each(|list| list.push(index));
            let named = match variable.space {
                ptx::Space::Reg => Named::Register(self.new_register(values::holder(variable.ty))),
                _ => Named::Memory(index),
            };
            self.own.insert(symbol, named);
        }
        (parameters, results)
    }

    pub(super) fn named(&mut self, symbol: &ptx::Symbol) -> Read<Named> {
        Ok(match (symbol, self.own.get(symbol)) {
            (_, Some(&named)) => named,
            (ptx::Symbol::Global(name), _) => Named::Memory(self.names.global(name)?),
            // A shared variable takes room only once it is named.
            (&ptx::Symbol::Local(at), _) => {
                let named = Named::Memory(self.names.add_shared(&self.body.variables[at as usize]));
                self.own.insert(symbol.clone(), named);
                named
            }
            _ => return refuse("names a parameter that its function lacks"),
        })
    }

    pub(super) fn address_of(&mut self, symbol: usize) -> Value {
        self.importer.code.pure(Op::Program(ProgramOp::Address(symbol as u32)), Type::B64, &[])
    }
}
