//! What a kernel does besides computing: how it synchronises, and which of its effects others may watch.

use super::cfg::Cfg;
use super::flatten::{Code, Exit};
use super::instruction::{self, Class, DYNAMIC_SHARED, STATIC_SHARED, is_strong, reaches_global};
use kernweld_ptx::{Instruction, Operand};

#[derive(Debug, Default)]
pub struct Traits {
    /// It has volatile or system-scope accesses, so it keeps its order with everything.
    pub is_observed: bool,
    /// Its threads have some way to order their accesses with each other's.
    pub synchronises: bool,
    pub has_barrier: bool,
    /// Some barrier also reduces a predicate.
    pub has_reduction: bool,
    pub has_warp_exchange: bool,
    pub uses_shared: bool,
    /// How many correctly rounded divisions and roots it has.
    pub divisions: usize,
    /// It synchronises in a way that only works in a block of its own.
    pub needs_own_block: bool,
}

impl Traits {
    /// The traits, or why the kernel must be left alone.
    pub fn of(code: &Code, cfg: &Cfg) -> Result<Traits, String> {
        let mut is_read = vec![false; code.registers.len()];
        for block in cfg.order.iter().map(|&block| &code.blocks[block]) {
            block.instructions.iter().flat_map(instruction::read).for_each(|reg| is_read[reg.0 as usize] = true);
            if let Exit::Branch { guard, .. } = block.exit {
                is_read[guard.predicate.0 as usize] = true;
            }
        }
        let mut traits = Traits::default();
        for &block in &cfg.order {
            for instruction in &code.blocks[block].instructions {
                traits.note(instruction)?;
                let polls = match instruction::class(instruction) {
                    Some(Class::Load) => is_strong(instruction) || instruction.has("cg"),
                    Some(Class::Atomic) => instruction::written(instruction).iter().any(|reg| is_read[reg.0 as usize]),
                    // A fence makes the plain loads around it see others' stores.
                    Some(Class::Fence) => !instruction.has("cta"),
                    _ => false,
                };
                if polls && cfg.loop_of[block].is_some() {
                    if reaches_global(instruction) || instruction::class(instruction) == Some(Class::Fence) {
                        return Err("it polls memory in a loop, so it may be waiting for another kernel".into());
                    }
                    traits.needs_own_block |= instruction.opcode == "ld";
                }
            }
        }
        Ok(traits)
    }

    fn note(&mut self, instruction: &Instruction) -> Result<(), String> {
        let mut special = None;
        instruction::leaves_mut(&mut instruction.operands.clone(), &mut |operand| match operand {
            Operand::Special(name) if name == "laneid" || name.starts_with("lanemask_") => {}
            Operand::Special(name) => {
                let is_whole = instruction.types().last().is_some_and(|ty| ty.bits() >= 32);
                special = special.take().or((instruction::geometry(name).is_none() || !is_whole).then(|| name.clone()));
            }
            _ => {}
        });
        if let Some(name) = special {
            return Err(format!("it reads `%{name}`"));
        }
        self.uses_shared |= matches!(instruction.opcode.as_str(), STATIC_SHARED | DYNAMIC_SHARED);
        self.divisions +=
            usize::from(matches!(instruction.opcode.as_str(), "div" | "rcp" | "sqrt") && instruction.has("rn"));
        let is_volatile = instruction.has("volatile") || instruction.has("cv");
        self.is_observed |= instruction.has("sys") || is_volatile && reaches_global(instruction);
        let is_plain = matches!(instruction::class(instruction), Some(Class::Pure | Class::Load | Class::Store));
        self.synchronises |= !is_plain || is_strong(instruction);
        match instruction::class(instruction) {
            Some(Class::Barrier) => {
                self.has_barrier = true;
                self.has_reduction |= instruction.has("red");
                let sources = instruction::sources(instruction);
                let is_plain =
                    sources.len() == 1 + usize::from(instruction.has("red")) && sources[0] == Operand::Int(0);
                self.needs_own_block |= !is_plain;
            }
            Some(Class::Warp) => self.has_warp_exchange = true,
            Some(Class::ActiveLanes) => self.needs_own_block = true,
            _ => {}
        }
        Ok(())
    }
}
