//! The scalars that a kernel gets from outside.

use crate::Obstacle;
use indexmap::IndexSet;
use kernweld_ir::{Definition, Inst, Instruction, Kernel, Op, Region, Value};
use kernweld_ptx::Word;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub type Variables = BTreeMap<Word, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Argument { offset: u32, bytes: u32 },
    Variable { address: u64, bytes: u64 },
}

impl Piece {
    #[inline]
    pub fn value(self, args: &[u8]) -> u64 {
        match self {
            // Following an update reads every pointer of the nodes that changed.
            Piece::Argument { offset, bytes } if let Some(word) = args.get(offset as usize..offset as usize + 8) => {
                u64::from_le_bytes(word.try_into().expect("it has 8 bytes")) & u64::MAX >> (64 - 8 * bytes)
            }
            Piece::Argument { offset, bytes } => {
                let bytes = args.iter().skip(offset as usize).take(bytes as usize);
                bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
            }
            Piece::Variable { address, .. } => address,
        }
    }

    /// The width of the register that it is read into.
    pub fn bits(self) -> u32 {
        if matches!(self, Piece::Argument { bytes: ..=4, .. }) { 32 } else { 64 }
    }
}

#[derive(Debug, Default)]
pub struct Pieces {
    pub all: IndexSet<Piece>,
    /// For each, whether an address or a branch depends on it.
    pub steers: Vec<bool>,
    /// The kernel also indexes its arguments, so any of their bytes may matter.
    pub are_indexed: bool,
    read_by: FxHashMap<Inst, usize>,
}

impl Pieces {
    pub fn of(code: &Kernel, variables: &Variables) -> Result<Pieces, Obstacle> {
        let (mut pieces, is_steering) = (Pieces::default(), steering(code));
        for &inst in code.blocks.iter().flat_map(|block| &block.body) {
            let Instruction { op, results, .. } = &code[inst];
            pieces.are_indexed |= *op == Op::ArgumentAt;
            let piece = match *op {
                Op::Argument(offset) => Piece::Argument { offset, bytes: code.ty(results[0]).bytes() },
                Op::Address(Region::Variable(index)) => {
                    let (name, bytes) = &code.header.variables[index as usize];
                    let missing =
                        || Obstacle::because_it(format!("uses `{name}`, which is not in plain device memory"));
                    Piece::Variable { address: *variables.get(name).ok_or_else(missing)?, bytes: *bytes }
                }
                _ => continue,
            };
            let index = pieces.all.insert_full(piece).0;
            pieces.steers.resize(pieces.all.len(), false);
            pieces.steers[index] |= is_steering[results[0].index()];
            pieces.read_by.insert(inst, index);
        }
        Ok(pieces)
    }

    /// The index of the piece that an instruction reads.
    pub fn read_by(&self, inst: Inst) -> Option<usize> {
        self.read_by.get(&inst).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Piece, bool)> {
        self.all.iter().copied().zip(self.steers.iter().copied())
    }
}

/// For each value, whether an address or a branch is worked out from it with integers.
fn steering(code: &Kernel) -> Vec<bool> {
    let mut given: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for edge in code.blocks.iter().flat_map(|block| block.exit.edges()) {
        code[edge.to]
            .parameters
            .iter()
            .zip(&edge.values)
            .for_each(|(to, from)| given.entry(*to).or_default().push(*from));
    }
    let accesses = code.code().filter(|it| it.op.access().is_some() || it.op == Op::ArgumentAt);
    let mut pending: Vec<_> =
        accesses.flat_map(|access| [access.operands[0]].into_iter().chain(access.guard)).collect();
    pending.extend(code.blocks.iter().flat_map(|block| block.exit.condition()));
    let mut is_steering = vec![false; code.values.len()];
    while let Some(value) = pending.pop() {
        match code[value].definition {
            _ if std::mem::replace(&mut is_steering[value.index()], true) => {}
            Definition::Result(inst) if code[inst].op.is_integer() => pending.extend(&code[inst].operands),
            _ => pending.extend(given.get(&value).into_iter().flatten()),
        }
    }
    is_steering
}
