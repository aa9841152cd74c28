//! What the rest of kernweld may take for granted about a module:
//! - every handle is in range, every symbol is declared, and every label that is used is defined once;
//! - no name is defined twice, and each variable has a valid alignment and a size that cannot overflow;
//! - each instruction in [`shape`]'s table has operands of the right number and kind, and a call fits its callee.
//!
//! Unknown instructions and modifiers pass: whether a device has them is for the device to say.

mod shape;

use rustc_hash::FxHashMap;

use crate::ast::*;
use crate::error::{Error, Result, fail};
use crate::names::is_usable;

const MAX_VARIABLE_BYTES: u64 = 1 << 40;

type Globals<'a> = FxHashMap<&'a str, Declared<'a>>;

#[derive(Clone, Copy)]
enum Declared<'a> {
    Function(&'a Function),
    Variable(&'a Variable),
}

impl Declared<'_> {
    fn is_definition(self) -> bool {
        match self {
            Declared::Function(function) => function.body.is_some(),
            Declared::Variable(variable) => variable.linkage != Linkage::Extern,
        }
    }
}

/// Checks a parsed or generated module, and returns its first fault.
pub fn verify(module: &Module) -> Result<()> {
    if !matches!(module.address_size, 32 | 64) {
        return fail(Position::default(), format!(".address_size is {}, but must be 32 or 64", module.address_size));
    }
    let globals = globals(module)?;
    module.variables().try_for_each(|variable| check_variable(variable, &globals))?;
    module.functions().try_for_each(|function| {
        check_function(function, &globals)
            .map_err(|error| Error { message: format!("{} (in `{}`)", error.message, function.name), ..error })
    })
}

fn globals(module: &Module) -> Result<Globals<'_>> {
    let mut globals = Globals::default();
    for item in &module.items {
        let (name, position, new) = match item {
            Item::Function(function) => (&function.name, function.position, Declared::Function(function)),
            Item::Variable(variable) => (&variable.name, variable.position, Declared::Variable(variable)),
            Item::Directive(_) => continue,
        };
        if !is_usable(name) {
            return fail(position, format!("`{name}` cannot name a function or a module's variable"));
        }
        let agrees = match (globals.get(name.as_str()), new) {
            (Some(old), _) if old.is_definition() && new.is_definition() => {
                return fail(position, format!("`{name}` is defined twice"));
            }
            (Some(Declared::Function(old)), Declared::Function(new)) => {
                let sizes = |variables: &[Variable]| variables.iter().map(Variable::bytes).collect::<Vec<_>>();
                sizes(&old.params) == sizes(&new.params) && sizes(&old.returns) == sizes(&new.returns)
            }
            (Some(Declared::Variable(old)), Declared::Variable(new)) => old.space == new.space,
            (old, _) => old.is_none(),
        };
        if !agrees {
            return fail(position, format!("`{name}` does not match its earlier declaration"));
        }
        if new.is_definition() || !globals.contains_key(name.as_str()) {
            globals.insert(name, new);
        }
    }
    Ok(globals)
}

fn check_variable(variable: &Variable, globals: &Globals) -> Result<()> {
    let refuse = |problem: &str| fail(variable.position, format!("`{}` {problem}", variable.name));
    if !matches!(variable.lanes, 1 | 2 | 4) {
        return refuse("must have 1, 2 or 4 lanes");
    }
    if !variable.alignment().is_power_of_two() {
        return refuse(&format!("has the alignment {}, which is not a power of two", variable.alignment()));
    }
    if variable.bytes() > MAX_VARIABLE_BYTES {
        return refuse(&format!("is larger than the limit of {} GiB", MAX_VARIABLE_BYTES >> 30));
    }
    let Some(initial) = &variable.initial else { return Ok(()) };
    if !matches!(variable.space, Space::Global | Space::Const) {
        return refuse("has an initialiser, which only .global and .const variables may have");
    }
    if initial.len() as u64 * u64::from(variable.ty.bytes()) > variable.bytes() {
        return refuse("has more initial values than elements");
    }
    initial.iter().try_for_each(|element| match element {
        Initial::Address { name, .. } if !globals.contains_key(name.as_str()) => {
            refuse(&format!("is initialised with the address of `{name}`, which is not declared"))
        }
        _ => Ok(()),
    })
}

/// What an instruction is checked against.
struct Context<'a> {
    globals: &'a Globals<'a>,
    function: &'a Function,
    body: &'a Body,
    /// The statement that defines each label.
    labels: FxHashMap<Label, &'a Statement>,
}

fn check_function(function: &Function, globals: &Globals) -> Result<()> {
    function.own_variables().try_for_each(|(variable, _)| check_variable(variable, globals))?;
    if function.is_kernel && !function.returns.is_empty() {
        return fail(function.position, "a kernel cannot return a value");
    }
    let allowed = |space| space == Space::Param || space == Space::Reg && !function.is_kernel;
    if let Some(stray) = function.returns.iter().chain(&function.params).find(|variable| !allowed(variable.space)) {
        return fail(stray.position, format!("the parameter `{}` cannot be .{}", stray.name, stray.space.name()));
    }
    let Some(body) = &function.body else { return Ok(()) };
    let mut labels = FxHashMap::default();
    for statement in &body.statements {
        if let Statement::Label(label) | Statement::BranchTargets(label, _) | Statement::Prototype(label, _) = statement
            && (label.0 >= body.labels || labels.insert(*label, statement).is_some())
        {
            return fail(function.position, format!("label {} is out of range, or is defined twice", label.0));
        }
    }
    let context = Context { globals, function, body, labels };
    body.statements.iter().try_for_each(|statement| match statement {
        Statement::Instruction(instruction) => context
            .check_names(instruction)
            .and_then(|()| shape::check(&context, instruction))
            .or_else(|problem| fail(instruction.position, format!("`{}`: {problem}", instruction.name()))),
        Statement::BranchTargets(_, targets) if !targets.iter().all(|&target| context.is_code(target)) => {
            fail(function.position, "a .branchtargets list names something that is not a label of code")
        }
        Statement::Prototype(_, prototype) => check_function(prototype, globals),
        _ => Ok(()),
    })
}

impl Context<'_> {
    fn is_code(&self, label: Label) -> bool {
        matches!(self.labels.get(&label), Some(Statement::Label(_)))
    }

    fn variable(&self, symbol: &Symbol) -> Option<&Variable> {
        match symbol {
            Symbol::Param(index) => self.function.params.get(*index as usize),
            Symbol::Return(index) => self.function.returns.get(*index as usize),
            Symbol::Local(index) => self.body.variables.get(*index as usize),
            Symbol::Global(name) => match self.globals.get(name.as_str())? {
                Declared::Variable(variable) => Some(variable),
                Declared::Function(_) => None,
            },
        }
    }

    fn check_names(&self, instruction: &Instruction) -> shape::Outcome {
        let mut outcome = instruction.guard.map_or(Ok(()), |guard| self.check_name(&Operand::Not(guard.predicate)));
        instruction.visit_operands(&mut |operand| {
            if outcome.is_ok() {
                outcome = self.check_name(operand);
            }
        });
        outcome
    }

    fn check_name(&self, operand: &Operand) -> shape::Outcome {
        let ty = |register: &Reg| self.body.registers.get(register.0 as usize);
        match (operand, operand.symbol()) {
            (_, Some(Symbol::Global(name))) if self.globals.contains_key(name.as_str()) => Ok(()),
            (_, Some(Symbol::Global(name))) => Err(format!("`{name}` is not defined")),
            (_, Some(symbol)) if self.variable(symbol).is_none() => Err(format!("{symbol:?} is out of range")),
            (Operand::Reg(register) | Operand::Not(register) | Operand::Address(Base::Reg(register), _), _)
                if ty(register).is_none() =>
            {
                Err(format!("register {} is out of range", register.0))
            }
            (Operand::Not(register), _) if ty(register) != Some(&Type::Pred) => {
                Err("only a .pred register can be a guard, or be negated".into())
            }
            (Operand::Label(label), _) if !self.labels.contains_key(label) => {
                Err(format!("label {} is not defined", label.0))
            }
            _ => Ok(()),
        }
    }
}
