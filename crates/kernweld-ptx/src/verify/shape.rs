//! The operands that known instructions take.

use super::{Context, Declared};
use crate::ast::*;

pub(super) type Outcome = Result<(), String>;

/// A letter for each operand, and a `?` before those that may be left out:
/// `d` a destination and `v` a value, of any width; `D` and `V` the same, as wide as the instruction's type;
/// `p` a predicate; `a` an address; `l` a label of code; `t` a list of branch targets.
fn pattern(instruction: &Instruction) -> Option<&'static str> {
    if instruction.has("async") || instruction.has("bulk") {
        return None;
    }
    Some(match instruction.opcode.as_str() {
        "mul" if instruction.has("wide") => "dVV",
        "mad" if instruction.has("wide") => "dVVv",
        "abs" | "neg" | "not" | "cnot" | "brev" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => {
            "DV"
        }
        "add" | "sub" | "mul" | "div" | "rem" | "and" | "or" | "xor" | "addc" | "subc" | "mul24" | "copysign" => "DVV",
        "min" | "max" => "DVV?V",
        "mad" | "fma" | "madc" | "mad24" | "sad" | "prmt" | "shf" => "DVVV",
        "shl" | "shr" => "DVv",
        "popc" | "clz" | "bfind" | "testp" => "dV",
        "bfe" => "DVvv",
        "bfi" => "DVVvv",
        "selp" => "DVVp",
        "setp" => "dVV?p",
        "set" => "dvv?p",
        "slct" | "dp2a" | "dp4a" | "fns" => "dvvv",
        "lop3" => "dvvvv?p",
        "mov" | "cvta" | "isspacep" => "dv",
        "cvt" => "dv?vv",
        "ld" | "ldu" => "da?v",
        "st" | "red" => "av?v",
        "atom" if instruction.has("cas") => "davv",
        "atom" => "dav?v",
        "shfl" if instruction.has("sync") => "dvvvv",
        "shfl" => "dvvv",
        "vote" if instruction.has("sync") => "dpv",
        "vote" => "dp",
        "match" | "redux" => "dvv",
        "activemask" => "d",
        "bar" | "barrier" if instruction.has("cluster") => "",
        "bar" | "barrier" if instruction.has("red") => "dvv?v",
        "bar" | "barrier" => "v?v",
        "nanosleep" => "v",
        "bra" => "l",
        "brx" => "vt",
        "ret" | "exit" | "trap" | "brkpt" | "membar" | "griddepcontrol" => "",
        _ => return None,
    })
}

pub(super) fn check(context: &Context, instruction: &Instruction) -> Outcome {
    if instruction.opcode == "call" {
        return check_call(context, &instruction.operands);
    }
    let Some(pattern) = pattern(instruction) else { return Ok(()) };
    let letters = pattern.chars().filter(|&letter| letter != '?');
    let (least, most) = (pattern.find('?').unwrap_or(pattern.len()), letters.clone().count());
    let count = instruction.operands.len();
    if !(least..=most).contains(&count) {
        let wanted = if least == most { least.to_string() } else { format!("{least} to {most}") };
        return Err(format!("takes {wanted} operands, but has {count}"));
    }
    if pattern.starts_with(['d', 'D', 'a']) && instruction.modifiers.is_empty() {
        return Err("needs a type, such as .u32".into());
    }
    for (index, (letter, operand)) in letters.zip(&instruction.operands).enumerate() {
        check_operand(context, instruction, letter, operand)
            .map_err(|wanted| format!("operand {} must be {wanted}", index + 1))?;
    }
    Ok(())
}

/// The error says what was wanted.
fn check_operand(context: &Context, instruction: &Instruction, letter: char, operand: &Operand) -> Outcome {
    let ty = register_type(context, operand);
    let (fits, wanted) = match (letter, operand) {
        ('d' | 'D', _) => (is_destination(context, operand), "a register"),
        ('v' | 'V', Operand::Vector(elements)) => (elements.iter().all(is_scalar), "a vector of values"),
        ('v' | 'V', _) => (is_scalar(operand), "a register or a constant"),
        ('p', _) => (ty == Some(Type::Pred) || matches!(operand, Operand::Int(_)), "a predicate"),
        ('a', _) => (matches!(operand, Operand::Address(..)), "an address in brackets"),
        ('l', _) => (matches!(operand, Operand::Label(label) if context.is_code(*label)), "a label"),
        _ => (matches!(definition(context, operand), Some(Statement::BranchTargets(..))), "a .branchtargets label"),
    };
    if !fits {
        return Err(wanted.into());
    }
    let mut types = instruction.types();
    if let ('D' | 'V', Some(found), Some(wanted), None) = (letter, ty, types.next(), types.next())
        && found.bits() != wanted.bits()
        && !instruction.modifiers.iter().any(|modifier| modifier.ends_with("x2"))
    {
        return Err(format!("as wide as .{}, but is a .{} register", wanted.name(), found.name()));
    }
    let lanes = instruction.lanes() as usize;
    let is_data = matches!((instruction.opcode.as_str(), letter), ("ld" | "ldu", 'd') | ("st", 'v'));
    let is_vector = match operand {
        Operand::Vector(elements) => elements.len() == lanes,
        Operand::Symbol(..) => true,
        _ => lanes == 1 || instruction.has("L2::cache_hint"),
    };
    if is_data && !is_vector { Err(format!("a vector of {lanes}")) } else { Ok(()) }
}

fn is_scalar(operand: &Operand) -> bool {
    use Operand::*;
    matches!(operand, Reg(_) | Not(_) | Special(_) | Int(_) | F32(_) | F64(_) | Symbol(..) | Sink)
}

fn is_destination(context: &Context, operand: &Operand) -> bool {
    match operand {
        Operand::Vector(elements) => elements.iter().all(|element| is_destination(context, element)),
        Operand::Pair(pair) => pair.iter().all(|element| is_destination(context, element)),
        Operand::Not(_) => false,
        _ => *operand == Operand::Sink || register_type(context, operand).is_some(),
    }
}

fn register_type(context: &Context, operand: &Operand) -> Option<Type> {
    match operand {
        Operand::Reg(register) | Operand::Not(register) => Some(context.body.registers[register.0 as usize]),
        Operand::Symbol(symbol, _) => {
            context.variable(symbol).filter(|variable| variable.space == Space::Reg).map(|variable| variable.ty)
        }
        _ => None,
    }
}

fn definition<'a>(context: &Context<'a>, operand: &Operand) -> Option<&'a Statement> {
    match operand {
        Operand::Label(label) => context.labels.get(label).copied(),
        _ => None,
    }
}

fn split_list(operands: &[Operand]) -> (&[Operand], &[Operand]) {
    match operands {
        [Operand::List(list), rest @ ..] => (list, rest),
        _ => (&[], operands),
    }
}

fn check_call(context: &Context, operands: &[Operand]) -> Outcome {
    let (returns, rest) = split_list(operands);
    let (callee, rest) = rest.split_first().ok_or("needs a function to call")?;
    let (arguments, rest) = split_list(rest);
    let signature = match (callee, rest) {
        (Operand::Symbol(Symbol::Global(name), 0), []) => match context.globals[name.as_str()] {
            Declared::Function(function) if !function.is_kernel => function,
            _ => return Err(format!("`{name}` is not a .func")),
        },
        (_, [last]) if register_type(context, callee).is_some() => match (definition(context, last), last) {
            (Some(Statement::Prototype(_, prototype)), _) => prototype,
            // A table of functions.
            (_, Operand::Symbol(..)) => return Ok(()),
            _ => return Err("the last operand must be a .callprototype label".into()),
        },
        _ => return Err("needs a function, or a register and a prototype".into()),
    };
    let name = &signature.name;
    for (what, given, declared) in
        [("results", returns, &signature.returns), ("arguments", arguments, &signature.params)]
    {
        // A last parameter of unknown size takes any further bytes, or none.
        let optional = declared.last().is_some_and(|last| last.dimensions == [None]);
        if given.len() != declared.len() && !(optional && given.len() + 1 == declared.len()) {
            return Err(format!("`{name}` has {} {what}, but the call has {}", declared.len(), given.len()));
        }
        for (operand, declared) in given.iter().zip(declared) {
            let variable = operand.symbol().and_then(|symbol| context.variable(symbol));
            let size = variable.filter(|variable| variable.space == Space::Param).map(Variable::bytes);
            if !is_scalar(operand) || declared.bytes() != 0 && size.is_some_and(|size| size != declared.bytes()) {
                return Err(format!("`{}` of `{name}` takes a value of {} bytes", declared.name, declared.bytes()));
            }
        }
    }
    Ok(())
}
