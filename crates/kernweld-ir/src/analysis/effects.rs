//! What a kernel does besides computing: how it synchronises, whether it waits, and what of it others may watch.

use super::polling::Sight;
use super::{Flow, Loops};
use crate::*;
use rustc_hash::FxHashSet;
use std::cell::OnceCell;

/// How many values are looked through to find where one comes from.
const MAX_SEARCH: usize = 64;

#[derive(Debug, Default)]
pub struct Effects {
    /// It may wait, in a loop, for something that another kernel or the host writes.
    pub polls: bool,
    /// It polls, but only in that a loop takes tickets or does not end on what its atomics give. So it waits for nothing.
    pub only_claims: bool,
    /// It has volatile or system-scope accesses, fences, or sets a flag, so others may watch its order with anything.
    pub is_observed: bool,
    /// Two runs may give different bytes: it has floating-point atomics, or uses what an atomic gives.
    pub depends_on_timing: bool,
    pub may_trap: bool,
    /// Its threads have some way to order their accesses with each other's.
    pub synchronises: bool,
    pub has_barrier: bool,
    /// Some barrier also reduces a predicate.
    pub has_reduction: bool,
    pub has_warp_exchange: bool,
    pub uses_shared: bool,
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

/// What some values depend on within one loop.
#[derive(Default)]
struct Slice {
    reads: bool,
    is_carried: bool,
    /// It may depend on what an atomic gives, other than a ticket.
    hears: bool,
    has_join: bool,
}

impl Slice {
    fn of(kernel: &Kernel, flow: &Flow, loops: &Loops, index: usize, mut pending: Vec<Value>) -> Slice {
        let (mut slice, mut seen) = (Slice::default(), FxHashSet::default());
        while let Some(value) = pending.pop() {
            let Some(home) = kernel.home(value).filter(|&home| loops.contains(index, home) && seen.insert(value))
            else {
                continue;
            };
            if let Some(source) = kernel.source(value) {
                slice.reads |= !source.op.is_pure();
                slice.hears |= match source.op {
                    Op::Load(access) => !source.op.reaches_global() || access.is_strong(),
                    Op::Atomic(..) => !is_ticket(kernel, source),
                    _ => false,
                };
                pending.extend(source.inputs());
                continue;
            }
            // A branch that reads may be what chooses among a join's values.
            let is_carried = loops.headed_by(home).is_some();
            (slice.is_carried, slice.reads) = (slice.is_carried | is_carried, slice.reads | !is_carried);
            slice.has_join |= !is_carried;
            let position = kernel[home].parameters.iter().position(|&it| it == value).unwrap_or(0);
            pending.extend(flow.predecessors(home).iter().flat_map(|&from| kernel.passed(from, home, position)));
        }
        slice
    }

    fn varies(&self) -> bool {
        self.reads || self.is_carried
    }
}

impl Ending {
    fn of(kernel: &Kernel, flow: &Flow, loops: &Loops, index: usize) -> Ending {
        let this = &loops.all[index];
        let conditions = this.exits.iter().flat_map(|exit| kernel[exit.0].exit.condition()).collect();
        let slice = Slice::of(kernel, flow, loops, index, conditions);
        if !slice.reads && this.exits.iter().any(|exit| this.always_passes(flow, exit.0)) {
            return Ending::Counts;
        }
        // A loop that ends on what it loads from a moving address is a search too.
        let loads = this.blocks.iter().flat_map(|&block| kernel.body(block)).filter(|it| is_global_load(it));
        let addresses = Slice::of(kernel, flow, loops, index, loads.map(|load| load.operands[0]).collect());
        if slice.is_carried || addresses.varies() { Ending::Searches } else { Ending::Waits }
    }
}

/// Whether it adds a positive amount, and so gives a thread something new each time, whatever others do.
fn is_ticket(kernel: &Kernel, atomic: &Instruction) -> bool {
    let is_positive = |amount: Value| kernel.constant(amount).is_some_and(|bits| kernel.ty(amount).signed(bits) > 0);
    // The assembler has one thread add for all of its warp that are there.
    let is_count = |amount: Value| kernel.operands_of::<1>(amount, &Op::Unary(Unary::PopCount)).is_some();
    let is_multiple = |amount: Value| {
        let factors = [Binary::Mul, Binary::Shl].into_iter().find_map(|op| kernel.operands_of(amount, &Op::Binary(op)));
        factors.is_some_and(|[count, each]| is_count(count) && is_positive(each))
    };
    let amount = atomic.operands.get(1).filter(|_| matches!(atomic.op, Op::Atomic(Atomic::Add, ..)));
    amount.is_some_and(|&amount| is_positive(amount) || is_count(amount) || is_multiple(amount))
}

/// Whether a loop's end may depend on what an atomic other than a ticket gives, through a value or through a branch.
fn listens(kernel: &Kernel, flow: &Flow, loops: &Loops, index: usize) -> bool {
    let this = &loops.all[index];
    let slice = |blocks: Vec<Block>| {
        Slice::of(kernel, flow, loops, index, blocks.iter().flat_map(|&it| kernel[it].exit.condition()).collect())
    };
    let exits = slice(this.exits.iter().map(|exit| exit.0).collect());
    let is_steered = exits.has_join || !this.exits.iter().all(|exit| this.always_passes(flow, exit.0));
    this.exits.is_empty() || exits.hears || is_steered && slice(this.blocks.to_vec()).hears
}

fn is_global_load(instruction: &Instruction) -> bool {
    instruction.op.class() == Class::Load && instruction.op.reaches_global()
}

/// Whether it is a compare-exchange whose loop goes round only when it fails, and then expects what it found. It fails
/// only if another thread has got on, so it waits for none.
fn is_retried(kernel: &Kernel, loops: &Loops, instruction: &Instruction) -> bool {
    let (Op::Atomic(Atomic::CompareExchange, ..), &[_, expected, _], &[found], Some(index)) =
        (&instruction.op, &instruction.operands[..], &instruction.results[..], loops.innermost(instruction.block))
    else {
        return false;
    };
    let (header, latches) = (loops.all[index].header, &loops.all[index].latches);
    let Some(position) = kernel[header].parameters.iter().position(|&it| it == expected) else { return false };
    let retries = |&latch: &Block| {
        let Exit::Branch(succeeds, [_, again]) = &kernel[latch].exit else { return false };
        let sides = kernel.operands_of(*succeeds, &Op::Compare(Test::Equal));
        again.to == header
            && again.values[position] == found
            && (sides == Some([found, expected]) || sides == Some([expected, found]))
    };
    instruction.guard.is_none() && latches.iter().all(retries)
}

/// Whether it is a strong store of data at an index that is data too, or a sum of data that threads make in many places.
/// Compilers make those atomic because two threads' indices may be equal, and it signals no more than a plain store does.
fn is_scatter(kernel: &Kernel, instruction: &Instruction) -> bool {
    let depends = |operand: usize, on: fn(&Instruction) -> bool| {
        let (mut pending, mut seen) = (vec![instruction.operands[operand]], FxHashSet::default());
        while let Some(next) = pending.pop().filter(|_| seen.len() < MAX_SEARCH) {
            match kernel.source(next).filter(|_| seen.insert(next)) {
                Some(source) if on(source) => return true,
                Some(source) if source.op.is_pure() => pending.extend(&source.operands),
                _ => {}
            }
        }
        false
    };
    let is_spread = match instruction.op {
        Op::Store(access) => access.is_strong() && depends(0, is_global_load),
        Op::Atomic(Atomic::Add, ..) if instruction.results.is_empty() => {
            depends(0, |it| matches!(it.op, Op::Special(Special::Thread(_))))
        }
        _ => false,
    };
    is_spread && instruction.op.reaches_global() && depends(1, is_global_load)
}

impl Effects {
    pub fn of(kernel: &Kernel, flow: &Flow, loops: &Loops) -> Effects {
        let endings: Vec<_> = (0..loops.all.len()).map(|index| Ending::of(kernel, flow, loops, index)).collect();
        let (mut effects, mut may_wait) = (Effects::default(), false);
        let listening: Vec<OnceCell<bool>> = vec![OnceCell::new(); loops.all.len()];
        let is_listening = |index: usize| {
            endings[index] != Ending::Counts && *listening[index].get_or_init(|| listens(kernel, flow, loops, index))
        };
        for &block in &flow.order {
            let waits = loops.around(block).any(|index| endings[index] == Ending::Waits);
            effects.may_trap |= kernel[block].exit == Exit::Trap;
            for instruction in kernel.body(block) {
                effects.note(kernel, instruction);
                let retry = usize::from(is_retried(kernel, loops, instruction));
                let may_spin = loops.around(block).skip(retry).any(|index| endings[index] != Ending::Counts);
                let sight = if may_spin { Sight::of(instruction) } else { Sight::Nothing };
                // Spinning on a plain load is a race, but one that tends to work.
                let spins = waits && is_global_load(instruction);
                effects.polls |= sight == Sight::Device || spins;
                let only_claims =
                    || matches!(instruction.op, Op::Atomic(..)) && !loops.around(block).skip(retry).any(is_listening);
                may_wait |= spins || sight == Sight::Device && !only_claims();
                effects.needs_own_block |= sight >= Sight::Block && instruction.op.class() == Class::Load;
            }
        }
        Effects { only_claims: effects.polls && !may_wait, ..effects }
    }

    fn note(&mut self, kernel: &Kernel, instruction: &Instruction) {
        let Instruction { op, operands, results, .. } = instruction;
        let is_strong = op.access().is_some_and(Access::is_strong);
        self.synchronises |=
            is_strong || !matches!(op.class(), Class::Pure | Class::Load | Class::Store | Class::Grid | Class::Fail);
        self.has_warp_exchange |= op.class() == Class::Warp;
        self.uses_shared |= *op == Op::Address(Region::Shared);
        let is_scatter = is_scatter(kernel, instruction);
        // An atomic store has no other use than to signal, perhaps to a kernel outside the graph.
        let signals = match *op {
            Op::Store(_) => is_strong && !is_scatter,
            Op::Atomic(atomic, ..) => results.is_empty() && atomic == Atomic::Exchange,
            _ => false,
        };
        // Compilers give sums of floats the widest scope by default, and nothing is signalled with one.
        let is_sum = kernel.atomic_number(instruction).is_some_and(Number::is_float);
        let is_watched = |access: Access| match access.order {
            Order::Weak => false,
            Order::Volatile | Order::Relaxed if is_scatter => false,
            Order::Volatile => true,
            Order::Relaxed => signals || access.scope == Scope::System && !is_sum,
            // These are fences too.
            _ => signals || access.scope != Scope::Block,
        };
        self.is_observed |= op.reaches_global() && op.access().is_some_and(is_watched);
        match *op {
            Op::Fence(_, scope) => self.is_observed |= scope != Scope::Block,
            Op::Atomic(_, number, _) => self.depends_on_timing |= number.is_float() || !results.is_empty(),
            Op::Barrier(kind, _) => {
                self.has_barrier = true;
                self.has_reduction |= kind.reduces();
                let is_whole_block = operands.len() == 1 + usize::from(kind.reduces());
                self.needs_own_block |= !is_whole_block || kernel.constant(operands[0]) != Some(0);
            }
            _ => {}
        }
    }
}
