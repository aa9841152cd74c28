//! Names for what a function declares, such that all of it can stand in one scope.

use rustc_hash::FxHashSet;

use crate::ast::*;

/// A name for each of [`Function::own_variables`]: its own, if that is valid and hides nothing that the function needs.
pub(crate) fn variable_names(function: &Function) -> Vec<Word> {
    let mut taken = FxHashSet::from_iter([function.name.clone()]);
    for instruction in function.body.iter().flat_map(Body::instructions) {
        instruction.visit_operands(&mut |operand| {
            if let Some(Symbol::Global(name)) = operand.symbol() {
                taken.insert(name.clone());
            }
        });
    }
    let mut serial = 0;
    let name = |(variable, _): (&Variable, Symbol)| {
        let stem = if is_usable(&variable.name) { variable.name.as_str() } else { "variable" };
        let mut name = Word::from(stem);
        while !taken.insert(name.clone()) {
            serial += 1;
            name = format!("{stem}_{serial}").into();
        }
        name
    };
    function.own_variables().map(name).collect()
}

/// Gives the variables the names that they will be printed with.
pub(crate) fn make_unique(function: &mut Function) {
    let names = variable_names(function);
    let locals = function.body.iter_mut().flat_map(|body| &mut body.variables);
    for (variable, name) in function.returns.iter_mut().chain(&mut function.params).chain(locals).zip(names) {
        variable.name = name;
    }
}

/// What the printer puts before a label's number.
pub(crate) const LABEL_PREFIX: &str = "$Label_";

/// Whether `name` is an identifier, and not one of the forms that the printer uses for registers and labels.
pub(crate) fn is_usable(name: &str) -> bool {
    let follows = |character: char| character.is_ascii_alphanumeric() || character == '_' || character == '$';
    name.chars().all(follows)
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && !matches!(name, "_" | "$" | "WARP_SZ")
        && !name.starts_with(LABEL_PREFIX)
}
