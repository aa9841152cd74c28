//! Which pointer each value was derived from, which is where its tiles start and tells global memory from private.

use super::summary::{Expr, Summary, ValueId};
use kernweld_ir::Binary;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Not yet reached, while solving.
    Unset,
    /// Derived from no known pointer. As an address it may be anything.
    Integer,
    /// One of these pieces of the arguments, or if `private` an address in shared or local memory, plus an integer.
    Pointer { pieces: SmallVec<[usize; 2]>, private: bool },
    /// Several pointers combined, or a pointer on some paths only.
    Mixed,
}

/// The origin of each value, given which pieces of the arguments point into allocations.
pub fn origins(summary: &Summary, is_pointer: &[bool]) -> Vec<Origin> {
    let mut origins = vec![Origin::Unset; summary.values.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for id in 0..origins.len() {
            let origin = either(&origins[id], &derive(summary, id as ValueId, is_pointer, &origins));
            changed |= origin != origins[id];
            origins[id] = origin;
        }
    }
    origins
}

fn derive(summary: &Summary, id: ValueId, is_pointer: &[bool], origins: &[Origin]) -> Origin {
    let of = |id: ValueId| &origins[id as usize];
    match summary.value(id).expr {
        _ if summary.value(id).bits < 64 => Origin::Integer,
        Expr::Argument(piece) if is_pointer[piece] => Origin::Pointer { pieces: smallvec![piece], private: false },
        Expr::Private => Origin::Pointer { pieces: SmallVec::new(), private: true },
        Expr::Join(_) | Expr::Carried(_) => {
            summary.operands(id).iter().fold(Origin::Unset, |all, &input| either(&all, of(input)))
        }
        Expr::Binary(op, left, right) => {
            // Setting or clearing low bits aligns a pointer; any other mask makes a number of it.
            let aligns = match (op, &summary.value(right).expr) {
                (Binary::And, Expr::Constant(mask)) => (-256..0).contains(mask),
                (Binary::Or, Expr::Constant(mask)) => (0..256).contains(mask),
                _ => false,
            };
            match (op, of(left), of(right)) {
                (_, Origin::Unset, _) | (_, _, Origin::Unset) => Origin::Unset,
                (Binary::Add, Origin::Integer, origin) | (Binary::Add | Binary::Sub, origin, Origin::Integer) => {
                    origin.clone()
                }
                (_, origin, Origin::Integer) if aligns => origin.clone(),
                (_, Origin::Integer, Origin::Integer) => Origin::Integer,
                _ => Origin::Mixed,
            }
        }
        _ => Origin::Integer,
    }
}

fn either(a: &Origin, b: &Origin) -> Origin {
    match (a, b) {
        (Origin::Unset, other) | (other, Origin::Unset) => other.clone(),
        (Origin::Integer, Origin::Integer) => Origin::Integer,
        (Origin::Pointer { pieces, private }, Origin::Pointer { pieces: more, private: also }) => {
            let mut pieces: SmallVec<_> = pieces.iter().chain(more).copied().collect();
            pieces.sort_unstable();
            pieces.dedup();
            Origin::Pointer { pieces, private: private | also }
        }
        _ => Origin::Mixed,
    }
}
