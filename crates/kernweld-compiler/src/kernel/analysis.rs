//! A kernel's code with some of a launch folded in, and the analyses of that.

use super::piece::{Piece, Pieces, Variables};
use super::summarise::summarise;
use super::summary::Summary;
use crate::Obstacle;
use kernweld_ir::analysis::{Convergence, Effects, Flow, Loops};
use kernweld_ir::{Binary, Block, Class, FloatOp, Inst, Kernel, Op, Special, Value};
use rustc_hash::FxHashMap;

const MAX_BLOCKS: usize = 4096;

#[derive(Debug)]
pub struct Analysis {
    pub code: Kernel,
    pub flow: Flow,
    pub loops: Loops,
    pub effects: Effects,
    pub convergence: Convergence,
    pub pieces: Pieces,
    /// The pieces of the original's arguments whose values are written into the code.
    pub folded: Vec<Piece>,
    pub summary: Summary,
    pub reads_grid_size: bool,
    /// About how many machine instructions it has, and each block has.
    pub instructions: usize,
    lengths: Vec<usize>,
    divisions: usize,
    is_loaded: Vec<bool>,
    sites: FxHashMap<Inst, u32>,
}

/// Whether it only names a register, or a part of one.
fn is_free(op: &Op) -> bool {
    matches!(op, Op::Argument(_) | Op::Special(_) | Op::Address(_) | Op::Truncate | Op::Pack | Op::High | Op::Extend(_))
}

impl Analysis {
    pub fn new(code: Kernel, variables: &Variables, folded: Vec<Piece>) -> Result<Analysis, Obstacle> {
        if code.blocks.len() > MAX_BLOCKS {
            return Err(Obstacle::TooLarge);
        }
        let flow = Flow::new(&code);
        let loops = Loops::new(&code, &flow).map_err(|why| Obstacle::because_it(why.to_string()))?;
        let effects = Effects::of(&code, &flow, &loops);
        if effects.polls {
            return Err(Obstacle::Polls);
        }
        let pieces = Pieces::of(&code, variables)?;
        let summary = summarise(&code, &flow, &loops, &pieces);
        let length = |block: Block| 1 + code.body(block).filter(|it| !is_free(&it.op)).count();
        let is_division = |op: &Op| matches!(op, Op::Float(FloatOp::Div | FloatOp::Rcp | FloatOp::Sqrt, ..));
        let reads_grid_size = code.code().any(|it| matches!(it.op, Op::Special(Special::GridSize(_))));
        Ok(Analysis {
            convergence: Convergence::of(&code, &flow, &loops),
            reads_grid_size,
            instructions: code.size(),
            lengths: code.block_handles().map(length).collect(),
            divisions: code.code().filter(|it| is_division(&it.op) && !it.op.is_approximate()).count(),
            is_loaded: loaded(&code),
            sites: summary.sites.iter().map(|site| site.inst).zip(0..).collect(),
            code,
            flow,
            loops,
            effects,
            pieces,
            folded,
            summary,
        })
    }

    /// The instructions that a thread runs in one pass through a block.
    pub fn length(&self, block: Block) -> usize {
        self.lengths[block.index()]
    }

    pub fn loop_instructions(&self, index: usize) -> usize {
        self.loops.all[index].blocks.iter().map(|&block| self.code[block].body.len() + 1).sum()
    }

    /// Whether it has instructions that the assembler expands into branches, which it does not move loads across.
    pub fn has_hidden_branches(&self) -> bool {
        self.divisions > 2
    }

    /// Whether a value is computed from something loaded, so that the assembler can never know it.
    pub fn is_loaded(&self, value: Value) -> bool {
        self.is_loaded[value.index()]
    }

    /// The index of the site that an instruction is.
    pub fn site_at(&self, inst: Inst) -> Option<u32> {
        self.sites.get(&inst).copied()
    }

    /// The shared memory that one block needs, static and dynamic.
    pub fn shared_bytes(&self, dynamic: u32) -> u32 {
        let align = |bytes: u32| bytes.next_multiple_of(self.code.header.shared_alignment);
        if self.effects.uses_shared { align(self.code.header.shared_bytes) + align(dynamic) } else { 0 }
    }
}

fn loaded(code: &Kernel) -> Vec<bool> {
    let mut is_loaded = vec![false; code.values.len()];
    for instruction in code.code() {
        let holds = match instruction.op {
            Op::Binary(Binary::Add | Binary::Sub)
            | Op::Float(FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Fma | FloatOp::Neg, ..) => {
                instruction.operands.iter().any(|operand| is_loaded[operand.index()])
            }
            ref op => op.class() == Class::Load && op.reaches_global() && instruction.guard.is_none(),
        };
        instruction.results.iter().for_each(|result| is_loaded[result.index()] = holds);
    }
    is_loaded
}
