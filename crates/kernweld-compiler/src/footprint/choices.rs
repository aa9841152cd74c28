//! Takes apart an address that is one of several pointers, as when a compiler has made one load of two.
//!
//! One hull of them all would cover whatever lies between their buffers.

use crate::kernel::origin::Origin;
use crate::kernel::summary::{Expr, PathId, Summary, ValueId};
use kernweld_ir::Binary;

const MAX_CHOICES: usize = 16;
const MAX_DEPTH: usize = 16;

/// One of the things that an address may be.
pub struct Choice {
    /// The piece of the arguments that it is derived from.
    pub pointer: usize,
    /// It is the sum of these.
    pub terms: Vec<ValueId>,
    /// These hold if it is the one.
    pub paths: Vec<PathId>,
}

/// `None` unless every way to the address leads from one pointer.
pub fn of(summary: &Summary, origins: &[Origin], address: ValueId) -> Option<Vec<Choice>> {
    take_apart(summary, origins, address, 0)
}

fn take_apart(summary: &Summary, origins: &[Origin], id: ValueId, depth: usize) -> Option<Vec<Choice>> {
    let Origin::Pointer { pieces, private: false } = &origins[id as usize] else { return None };
    if let [pointer] = pieces[..] {
        return Some(vec![Choice { pointer, terms: vec![id], paths: Vec::new() }]);
    }
    let inner = |id| (depth < MAX_DEPTH).then(|| take_apart(summary, origins, id, depth + 1))?;
    let mut choices = Vec::new();
    match summary.value(id).expr {
        Expr::Join(ref inputs) => {
            for &(path, input) in inputs {
                choices.extend(
                    inner(input)?.into_iter().map(|it| Choice { paths: [it.paths, vec![path]].concat(), ..it }),
                );
                (choices.len() <= MAX_CHOICES).then_some(())?;
            }
        }
        Expr::Binary(Binary::Add, left, right) => {
            let (chosen, offset) =
                if origins[right as usize] == Origin::Integer { (left, right) } else { (right, left) };
            choices = inner(chosen)?;
            choices.iter_mut().for_each(|choice| choice.terms.push(offset));
        }
        _ => return None,
    }
    Some(choices)
}
