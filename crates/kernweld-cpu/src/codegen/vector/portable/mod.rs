//! Code for any processor, by way of Cranelift. A vector is four of its 128-bit ones, and a mask is the bits of a scalar.
//!
//! The code takes each warp of a team in turn to its next barrier or its end.

mod memory;
mod scalar;
mod stretches;
mod vector;

use super::ir::{Class, End, Function, Op, Val};
use crate::codegen::emit::Emitter;
use crate::run::team::{Team, Warp};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{self, Block, BlockArg, InstBuilder, StackSlot, StackSlotData, StackSlotKind, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::mem::offset_of;
use stretches::{Stretch, Stretches};

/// A scalar, the four quarters of a vector, or a mask. A mask that a comparison made is followed by that one's quarters.
type Parts = SmallVec<[Value; 5]>;
type Quarters = [Value; 4];

/// A frame starts with where its warp carries on: at the top, nowhere, or after a barrier.
const FINISHED: u32 = 1;
const FIRST_SLOT: i32 = 64;

struct Writer<'a> {
    emit: Emitter<'a>,
    function: &'a Function,
    needed: &'a [bool],
    stretches: Stretches,
    here: Stretch,
    team: Value,
    warp: Value,
    frame: Value,
    /// Three vectors' worth of memory, for helpers.
    scratch: StackSlot,
    values: Vec<Parts>,
    /// Where in the frame the values lie that outlast a barrier.
    slots: FxHashMap<Val, i32>,
    frame_bytes: i32,
    blocks: Vec<Block>,
    /// By the number that a frame holds.
    resumptions: Vec<Block>,
    /// Goes on to the next warp.
    next: Block,
}

impl<'a> std::ops::Deref for Writer<'a> {
    type Target = Emitter<'a>;

    fn deref(&self) -> &Emitter<'a> {
        &self.emit
    }
}

/// Writes a function that takes a team, and returns the size of a warp's frame.
pub fn write(function: &Function, out: &mut ir::Function) -> usize {
    let scratch = out.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 3 * 64, 4));
    let (emit, needed) = (Emitter::new(out), &function.needed());
    let [entry, top, next, done] = [(); 4].map(|()| emit.block());
    let (team, warp, frame) = (emit.parameter(entry, I64), emit.parameter(top, I64), emit.parameter(top, I64));
    emit.start(entry);
    emit.jump(top, &[offset_of!(Team, first), offset_of!(Team, frames)].map(|at| emit.field(I64, team, at).into()));
    let blocks: Vec<_> = function.blocks.iter().map(|_| emit.block()).collect();
    let mut writer = Writer {
        emit,
        function,
        needed,
        stretches: Stretches::new(function, needed),
        here: (0, 0),
        team,
        warp,
        frame,
        scratch,
        values: vec![Parts::new(); function.nodes.len()],
        slots: FxHashMap::default(),
        frame_bytes: FIRST_SLOT,
        resumptions: vec![blocks[0], next],
        blocks,
        next,
    };
    function.order.iter().for_each(|&block| writer.write_block(block));
    let frame_bytes = (writer.frame_bytes as usize).next_multiple_of(64);

    writer.start(next);
    let stride = if function.has_barriers() { frame_bytes as i64 } else { 0 };
    let step = if function.sweeps_rows { 0 } else { size_of::<Warp>() as i64 };
    let onward = [writer.iadd(warp, step), writer.iadd(frame, stride)];
    let is_last = if function.sweeps_rows {
        let column = writer.iadd(writer.field(I32, team, offset_of!(Team, context.block_index)), 1);
        writer.set_field(column, team, offset_of!(Team, context.block_index));
        writer.icmp(IntCC::Equal, column, writer.field(I32, team, offset_of!(Team, row_end)))
    } else {
        writer.icmp(IntCC::Equal, onward[0], writer.field(I64, team, offset_of!(Team, end)))
    };
    writer.with(|at| at.ins().brif(is_last, done, &[], top, &onward.map(BlockArg::Value)));
    writer.start(done);
    writer.with(|at| at.ins().return_(&[]));
    writer.start(top);
    writer.set_field(warp, team, offset_of!(Team, warp));
    if function.has_barriers() {
        let has_begun = writer.field(I32, team, offset_of!(Team, context.resume_mask));
        writer.switch(writer.band(writer.field(I32, frame, 0), has_begun), &writer.resumptions, next);
    } else {
        writer.jump(writer.blocks[0], &[]);
    }
    frame_bytes
}

fn types(op: Op) -> &'static [Type] {
    if op.class() == Some(Class::Vector) { &[I32X4; 4] } else { &[I64] }
}

impl Writer<'_> {
    fn get(&self, value: Val) -> Parts {
        let op = self.function[value].op;
        if op.floats() {
            return self.compute(op, &[]);
        }
        if self.stretches.homes[value.0 as usize] == self.here {
            return self.values[value.0 as usize].clone();
        }
        let slots = (self.slots[&value] as usize..).step_by(16);
        types(op).iter().zip(slots).map(|(&ty, slot)| self.field(ty, self.frame, slot)).collect()
    }

    fn word_of(&self, value: Val) -> Value {
        self.get(value)[0]
    }

    fn define(&mut self, value: Val, parts: Parts) {
        if self.stretches.is_kept[value.0 as usize] {
            self.slots.insert(value, self.frame_bytes);
            for &part in &parts[..types(self.function[value].op).len()] {
                self.store(part, self.frame, self.frame_bytes);
                self.frame_bytes += 16;
            }
        }
        self.values[value.0 as usize] = parts;
    }

    fn compute(&self, op: Op, args: &[Val]) -> Parts {
        let scalar = || self.scalar(op, args).map(|value| Parts::from_slice(&[value]));
        self.access(op, args).or_else(scalar).unwrap_or_else(|| self.vector(op, args))
    }

    fn suspend(&self, resumption: u32) {
        self.set_field(self.constant(I32, resumption), self.frame, 0);
        self.jump(self.next, &[]);
    }

    fn write_block(&mut self, index: usize) {
        let (function, needed, mut barriers) = (self.function, self.needed, 0);
        let (block, own, is_needed) = (&function.blocks[index], self.blocks[index], |it: &Val| needed[it.0 as usize]);
        self.here = self.stretches.entered[index];
        self.start(own);
        if block.is_aside && index != 0 {
            self.with(|at| at.func.layout.set_cold(own));
        }
        for value in block.parameters.iter().copied().filter(is_needed) {
            self.define(value, types(function[value].op).iter().map(|&ty| self.parameter(own, ty)).collect());
        }
        for value in block.code.iter().copied().filter(is_needed) {
            if function[value].op != Op::Barrier {
                self.define(value, self.compute(function[value].op, &function[value].args));
                continue;
            }
            let after = self.block();
            self.set_field(self.constant(I32, 1u32), self.team, offset_of!(Team, context.stops));
            self.suspend(self.resumptions.len() as u32);
            self.resumptions.push(after);
            self.start(after);
            barriers += 1;
            self.here = (index, barriers);
        }
        match block.end {
            End::Exit => self.suspend(FINISHED),
            End::Jump(to, ref args) => {
                let pairs = function.blocks[to].parameters.iter().zip(args).filter(|pair| is_needed(pair.0));
                let parts = pairs.flat_map(|(&to, &from)| types(function[to].op).iter().zip(self.get(from)));
                let arguments: Vec<_> = parts.map(|(&ty, part)| self.view(ty, part).into()).collect();
                self.jump(self.blocks[to], &arguments);
            }
            End::Branch { test, wide, args, yes, no } => {
                let condition = match function[args[0]].op.class() {
                    Some(Class::Mask) => self.icmp(test, self.bor(self.word_of(args[0]), self.word_of(args[1])), 0),
                    _ => self.test(test, wide, &args),
                };
                self.branch(condition, self.blocks[yes], self.blocks[no]);
            }
        }
    }
}
