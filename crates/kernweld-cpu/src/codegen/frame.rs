//! Where variables lie: in a function's frame on its thread's stack, or in the block's shared memory.

use super::effects;
use super::program::Routine;
use crate::device::MAX_SHARED_BYTES;
use crate::image::Image;
use crate::run::product::Fragments;
use kernweld_ptx::{Base, Body, Function, Linkage, Operand, Space, Symbol, Variable};
use rustc_hash::FxHashMap;
use std::ops::Range;

const MAX_FRAME_BYTES: u64 = 8 << 20;
/// In checked code, the first shared variables are kept this far apart, so that an overrun lands in nothing else.
const RED_ZONE: u64 = 256;
const MOST_RED_ZONES: usize = 64;
pub const SLOT_BYTES: u32 = 8;
/// Where in a device function's frame it keeps the point to resume from.
pub const RESUME: u32 = 0;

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

    fn variable(&mut self, variable: &Variable) -> u32 {
        self.place(variable.bytes(), variable.alignment())
    }
}

/// A callee's frame follows its caller's. Arguments and results are copied into it and out of it.
pub struct Frame {
    /// A kernel's are offsets into its arguments instead.
    pub params: Vec<u32>,
    pub returns: Vec<u32>,
    /// Shared variables have an entry that means nothing.
    pub variables: Vec<u32>,
    pub first_slot: u32,
    /// Room for the operands of an `mma`, if there is one.
    pub fragments: u32,
    pub local_bytes: u32,
    pub bytes: u32,
}

impl Frame {
    pub fn new(function: &Function, body: &Body, slots: u32, alignment: u32) -> Result<Frame, String> {
        let mut packer = Packer::default();
        packer.place(if function.is_kernel { 0 } else { 4 }, 4);
        let returns = function.returns.iter().map(|result| packer.place(result.bytes(), 16)).collect();
        let params = if function.is_kernel {
            function.param_layout().iter().map(|range| range.start as u32).collect()
        } else {
            function.params.iter().map(|param| packer.variable(param)).collect()
        };
        let first_slot = packer.place(u64::from(slots) * u64::from(SLOT_BYTES), SLOT_BYTES);
        let multiplies = body.instructions().any(|instruction| instruction.opcode == "mma");
        let fragments = packer.place(if multiplies { size_of::<Fragments>() as u64 } else { 0 }, SLOT_BYTES);
        let place = |variable: &Variable| if variable.space == Space::Shared { 0 } else { packer.variable(variable) };
        let variables = body.variables.iter().map(place).collect();
        let bytes = packer.place(0, alignment);
        if packer.end > MAX_FRAME_BYTES {
            return Err(format!(
                "{} needs {} bytes of local memory, and the limit is {MAX_FRAME_BYTES}",
                function.name, packer.end
            ));
        }
        let locals = body.variables.iter().filter(|variable| variable.space == Space::Local);
        Ok(Frame {
            params,
            returns,
            variables,
            first_slot,
            fragments,
            local_bytes: locals.map(Variable::bytes).sum::<u64>() as u32,
            bytes,
        })
    }
}

/// The shared variables that a kernel can reach, and then its dynamic shared memory.
pub struct SharedLayout {
    /// By routine and symbol; the module's variables are under the kernel.
    offsets: FxHashMap<(usize, Symbol), u32>,
    pub variables: Vec<(String, Range<u32>)>,
    pub dynamic_start: u32,
    pub static_bytes: u32,
}

fn key(routine: usize, symbol: &Symbol) -> (usize, Symbol) {
    (if matches!(symbol, Symbol::Global(_)) { 0 } else { routine }, symbol.clone())
}

impl SharedLayout {
    pub fn new(image: &Image, routines: &[Routine]) -> Result<SharedLayout, String> {
        let (mut offsets, mut packer, mut dynamic_alignment) = (FxHashMap::default(), Packer::default(), 16);
        let (mut variables, mut padding) = (Vec::new(), 0);
        for routine in routines {
            let mut visit = |leaf: &Operand| {
                let (Operand::Symbol(symbol, _) | Operand::Address(Base::Symbol(symbol), _)) = leaf else { return };
                match routine.variable(image, symbol).filter(|variable| variable.space == Space::Shared) {
                    Some(variable) if variable.linkage == Linkage::Extern => {
                        dynamic_alignment = variable.alignment().max(dynamic_alignment);
                    }
                    Some(variable) => {
                        offsets.entry(key(routine.index, symbol)).or_insert_with(|| {
                            let start = packer.variable(variable);
                            variables.push((variable.name.to_string(), start..packer.end as u32));
                            if image.checker.is_some() && variables.len() <= MOST_RED_ZONES {
                                (packer.end, padding) = (packer.end + RED_ZONE, padding + RED_ZONE);
                            }
                            start
                        });
                    }
                    None => {}
                }
            };
            routine.body.instructions().for_each(|instruction| effects::each_leaf(&instruction.operands, &mut visit));
        }
        let bytes = packer.end - padding;
        if bytes > MAX_SHARED_BYTES.into() {
            return Err(format!("it needs {bytes} bytes of shared memory, and the limit is {MAX_SHARED_BYTES}"));
        }
        Ok(SharedLayout {
            offsets,
            variables,
            static_bytes: bytes as u32,
            dynamic_start: packer.place(0, dynamic_alignment),
        })
    }

    pub fn offset(&self, routine: usize, symbol: &Symbol) -> u32 {
        self.offsets.get(&key(routine, symbol)).copied().unwrap_or(self.dynamic_start)
    }
}

impl<'a> Routine<'a> {
    /// The variable that a symbol names, unless it names a function.
    pub fn variable(&self, image: &'a Image, symbol: &Symbol) -> Option<&'a Variable> {
        match *symbol {
            Symbol::Param(index) => self.function.params.get(index as usize),
            Symbol::Return(index) => self.function.returns.get(index as usize),
            Symbol::Local(index) => self.body.variables.get(index as usize),
            Symbol::Global(ref name) => image.variable(name),
        }
    }
}
