//! What a kernel does besides computing: how it synchronises, and which of its effects others may watch.

use super::cfg::Cfg;
use super::flatten::Code;
use super::instruction::{self, Class, DYNAMIC_SHARED, STATIC_SHARED, is_strong, reaches_global};
use super::summary::{AccessKind, Expr, Site, Summary, loop_bit};
use crate::Obstacle;
use kernweld_ptx::{Instruction, Operand};
use rustc_hash::FxHashSet;

#[derive(Debug, Default)]
pub struct Traits {
    /// It has volatile or system-scope accesses, or sets a flag, so it keeps its order with everything.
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

/// What ends a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// Arithmetic alone.
    Counts,
    /// Data, as the loop moves through it.
    Searches,
    /// Data alone: nothing else changes from one iteration to the next.
    Waits,
}

impl Ending {
    fn of(summary: &Summary, index: usize) -> Ending {
        let (this, mut seen) = (&summary.loops[index], FxHashSet::default());
        let mut pending: Vec<_> = this.repeats_if.iter().map(|condition| condition.0).collect();
        let (mut reads, mut moves) = (!this.is_simple, false);
        while let Some(id) = pending.pop() {
            if summary.value(id).varies & loop_bit(index) != 0 && seen.insert(id) {
                reads |= matches!(summary.value(id).expr, Expr::Unknown | Expr::Join(_));
                moves |= matches!(summary.value(id).expr, Expr::Carried(_));
                pending.extend(summary.operands(id));
            }
        }
        // A loop that ends on what it loads from a moving address is a search too.
        let follows =
            |site: &Site| site.kind == AccessKind::Read && summary.value(site.address).varies & loop_bit(index) != 0;
        match reads {
            false => Ending::Counts,
            true if moves || summary.sites.iter().any(follows) => Ending::Searches,
            true => Ending::Waits,
        }
    }
}

impl Traits {
    /// The traits, or why the kernel must be left alone.
    pub fn of(code: &Code, cfg: &Cfg, summary: &Summary) -> Result<Traits, Obstacle> {
        let ends: Vec<_> = (0..cfg.loops.len()).map(|index| Ending::of(summary, index)).collect();
        let read: FxHashSet<_> =
            code.blocks.iter().flat_map(|block| &block.instructions).flat_map(instruction::read).collect();
        let mut traits = Traits::default();
        for &block in &cfg.order {
            let may_spin = cfg.loops_around(block).any(|index| ends[index] != Ending::Counts);
            for instruction in &code.blocks[block].instructions {
                traits.note(instruction)?;
                let (sees_others, is_global) = match instruction::class(instruction) {
                    Some(Class::Load) => (is_strong(instruction), reaches_global(instruction)),
                    Some(Class::Atomic) => (
                        instruction::written(instruction).iter().any(|reg| read.contains(reg)),
                        reaches_global(instruction),
                    ),
                    // A fence makes the plain loads around it see others' stores.
                    Some(Class::Fence) => (!instruction.has("cta"), true),
                    _ => (false, false),
                };
                // An atomic store has no use but to signal, perhaps to a kernel outside the graph.
                let is_store = match instruction::class(instruction) {
                    Some(Class::Store) => is_strong(instruction),
                    Some(Class::Atomic) => !sees_others && (instruction.has("exch") || instruction.has("release")),
                    _ => false,
                };
                traits.is_observed |= is_store && reaches_global(instruction);
                if may_spin && sees_others && is_global {
                    return Err(Obstacle::Polls);
                }
                traits.needs_own_block |= may_spin && sees_others && instruction.opcode == "ld";
            }
        }
        // Spinning on a plain load is a race, but one that tends to work.
        let spins = |site: &Site| {
            let repeats =
                |index| ends[index] == Ending::Waits && summary.value(site.address).varies & loop_bit(index) == 0;
            site.kind == AccessKind::Read && cfg.loops_around(site.block).any(repeats)
        };
        if summary.sites.iter().any(spins) { Err(Obstacle::Polls) } else { Ok(traits) }
    }

    fn note(&mut self, instruction: &Instruction) -> Result<(), Obstacle> {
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
            return Err(Obstacle::because_it(format!("reads `%{name}`")));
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
            Some(Class::Warp | Class::ActiveLanes) => self.has_warp_exchange = true,
            _ => {}
        }
        Ok(())
    }
}
