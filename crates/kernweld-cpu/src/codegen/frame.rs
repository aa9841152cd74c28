//! Where variables lie: in a function's frame on its thread's stack, or in the block's shared memory.

use crate::device::MAX_SHARED_BYTES;
use crate::run::product::Fragments;
use kernweld_ir::program::{Home, Program};
use kernweld_ir::{Native, NativeOp, Op};
use std::ops::Range;

const MAX_FRAME_BYTES: u64 = 8 << 20;
/// In checked code, the first shared variables are kept this far apart, so that an overrun lands in nothing else.
const RED_ZONE: u64 = 256;
const MOST_RED_ZONES: usize = 64;
pub const SLOT_BYTES: u32 = 8;
/// Where in a device function's frame it keeps the point to resume from.
pub const RESUME: usize = 0;
/// And its own address, by which a call through a pointer finds it again.
pub const CALLEE: usize = 4;

/// Hands out offsets. They are only meaningful if the end turns out to be within a limit.
#[derive(Default)]
struct Packer {
    end: u64,
}

impl Packer {
    fn place(&mut self, bytes: u64, alignment: u32) -> u32 {
        let start = self.end.next_multiple_of(alignment.max(1).into());
        self.end = start.saturating_add(bytes).min(1 << 60);
        start as u32
    }
}

/// A callee's frame follows its caller's. Arguments and results are copied into it and out of it.
pub struct Frame {
    pub first_slot: u32,
    /// Room for the operands of an `mma`, if there is one.
    pub fragments: u32,
    pub local_bytes: u32,
    pub bytes: u32,
}

pub struct Layout {
    /// For each symbol that lies in a frame or in static shared memory.
    pub offsets: Vec<u32>,
    pub frame_alignment: u32,
    pub shared_variables: Vec<(String, Range<u32>)>,
    pub static_shared_bytes: u32,
    pub dynamic_shared_start: u32,
}

impl Layout {
    /// Places the shared variables, and then the dynamic shared memory.
    pub fn new(program: &Program, is_checked: bool) -> Result<Layout, String> {
        let (mut offsets, mut packer) = (vec![0; program.symbols.len()], Packer::default());
        let (mut shared_variables, mut padding) = (Vec::new(), 0);
        for (offset, symbol) in offsets.iter_mut().zip(&program.symbols).filter(|it| it.1.home == Home::Shared) {
            *offset = packer.place(symbol.bytes, symbol.alignment);
            shared_variables.push((symbol.name.to_string(), *offset..packer.end as u32));
            if is_checked && shared_variables.len() <= MOST_RED_ZONES {
                (packer.end, padding) = (packer.end + RED_ZONE, padding + RED_ZONE);
            }
        }
        let bytes = packer.end - padding;
        if bytes > MAX_SHARED_BYTES.into() {
            return Err(format!("it needs {bytes} bytes of shared memory, and the limit is {MAX_SHARED_BYTES}"));
        }
        let alignment = |homes: &[Home]| {
            let symbols = program.symbols.iter().filter(|symbol| homes.contains(&symbol.home));
            symbols.map(|symbol| symbol.alignment).fold(16, u32::max)
        };
        Ok(Layout {
            offsets,
            frame_alignment: alignment(&[Home::Local, Home::Passed]),
            shared_variables,
            static_shared_bytes: bytes as u32,
            dynamic_shared_start: packer.place(0, alignment(&[Home::DynamicShared])),
        })
    }

    /// Places the variables of a function, and so many slots.
    pub fn add_frame(&mut self, program: &Program, index: usize, slots: u32) -> Result<Frame, String> {
        let (function, mut packer) = (&program.functions[index], Packer::default());
        let mut place = |packer: &mut Packer, symbols: &[usize], least_alignment: u32| {
            for (&at, symbol) in symbols.iter().map(|at| (at, &program.symbols[*at])) {
                self.offsets[at] = packer.place(symbol.bytes, symbol.alignment.max(least_alignment));
            }
        };
        packer.place(if index == 0 { 0 } else { CALLEE as u64 + 4 }, 4);
        place(&mut packer, &function.results, 16);
        place(&mut packer, &function.parameters, 1);
        let first_slot = packer.place(u64::from(slots) * u64::from(SLOT_BYTES), SLOT_BYTES);
        let multiplies = function.code.code().any(|it| matches!(it.op, Op::Native(Native { op: NativeOp::Mma, .. })));
        let fragments = packer.place(if multiplies { size_of::<Fragments>() as u64 } else { 0 }, SLOT_BYTES);
        place(&mut packer, &function.variables, 1);
        let bytes = packer.place(0, self.frame_alignment);
        if packer.end > MAX_FRAME_BYTES {
            return Err(format!(
                "{} needs {} bytes of local memory, and the limit is {MAX_FRAME_BYTES}",
                function.code.header.name, packer.end
            ));
        }
        let locals = function.variables.iter().map(|&at| &program.symbols[at]).filter(|it| it.home == Home::Local);
        Ok(Frame { first_slot, fragments, local_bytes: locals.map(|it| it.bytes).sum::<u64>() as u32, bytes })
    }
}
