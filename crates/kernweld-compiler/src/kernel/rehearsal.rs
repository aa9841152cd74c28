//! Makes a kernel's *rehearsal*: the part of it that works out some addresses, which traps if one is out of its bounds.
//!
//! It stores nothing, and loads only from tables, which hold the same when the kernel itself runs. A value is known to it
//! if neither its operands nor the branches that choose it depend on any other memory. At a branch on an unknown value it
//! goes the one way that has accesses to check before the two meet again, so it tries every address that the kernel can.
//! As that way may be one that the kernel never takes, its own loads are checked too, and its loops are counted.

use super::{Analysis, Piece};
use kernweld_ir::analysis::Dependence;
use kernweld_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;

/// A thread that goes round loops more often than this fails the check.
const FUEL: u64 = 1 << 16;

/// What a site is to a rehearsal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Part {
    pub is_checked: bool,
    /// It is a load from a table.
    pub is_table: bool,
}

/// What each 8 bytes of a rehearsal's arguments hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    Piece(Piece),
    /// The least address that a site may have, and the distance to the greatest.
    Least(u32),
    Span(u32),
}

pub struct Rehearsal {
    pub code: Kernel,
    pub arguments: Vec<Argument>,
}

struct Director<'a> {
    analysis: &'a Analysis,
    parts: &'a [Part],
    unknown: Dependence<bool>,
    /// By the address of an instruction of the kernel.
    handles: FxHashMap<*const Instruction, Inst>,
    arguments: RefCell<Vec<Argument>>,
    fuel: OnceCell<Variable>,
}

/// `parts` has an entry for each site. `None` if some address that is to be checked cannot be worked out.
pub fn of(analysis: &Analysis, parts: &[Part]) -> Option<Rehearsal> {
    let Analysis { code, flow, loops, summary, .. } = analysis;
    let insts = code.blocks.iter().flat_map(|block| &block.body);
    let handles: FxHashMap<_, _> = insts.map(|&inst| (std::ptr::from_ref(&code[inst]), inst)).collect();
    let is_table = |instruction: &Instruction| {
        analysis.site_at(handles[&std::ptr::from_ref(instruction)]).is_some_and(|site| parts[site as usize].is_table)
    };
    // The addresses of a block's and a thread's own memory are others in a rehearsal.
    let is_own = |op: &Op| matches!(op, Op::ArgumentAt | Op::Address(Region::Shared | Region::Local));
    let unknown = Dependence::new(
        (code, flow, loops),
        |it, is_unknown| !(it.op.is_pure() || is_table(it)) || is_own(&it.op) || it.inputs().any(is_unknown),
        |is_unknown| is_unknown,
        |_| false,
    );
    let director = Director { analysis, parts, unknown, handles, arguments: RefCell::default(), fuel: OnceCell::new() };

    let checked = || summary.sites.iter().zip(parts).filter(|it| it.1.is_checked).map(|it| it.0);
    let has_end = |index: usize| loops.all[index].exits.iter().any(|&(from, _)| !director.is_blind(from));
    let can_check = |site: &super::summary::Site| {
        director.knows(code[site.inst].operands[0], site.block) && loops.around(site.block).all(has_end)
    };
    checked().all(can_check).then_some(())?;
    let ways = director.ways(&checked().map(|site| site.block).collect())?;
    let mut code = rewrite(
        code,
        |builder, visit| director.instruction(builder, visit),
        |builder, block, exit| director.exit(builder, block, exit, ways.get(&block).copied()),
    );
    let arguments = director.arguments.into_inner();
    code.header.argument_bytes = 8 * arguments.len() as u32;
    Some(Rehearsal { code: simplify(&without_unused_loads(&code)), arguments })
}

/// The IR keeps a load whose result is not used, as it may fault.
fn without_unused_loads(code: &Kernel) -> Kernel {
    let exits = code.blocks.iter().map(|block| &block.exit);
    let passed = exits.flat_map(|exit| exit.edges().iter().flat_map(|it| it.values.clone()).chain(exit.condition()));
    let used: FxHashSet<Value> = code.code().flat_map(Instruction::inputs).chain(passed).collect();
    let instruction = |builder: &mut Builder, visit: Visit| match visit.old.results.iter().any(|it| used.contains(it)) {
        true => visit.keep(builder),
        false => undefined(builder, &visit),
    };
    rewrite(code, instruction, |builder, _, exit| builder.close(exit))
}

fn undefined(builder: &mut Builder, visit: &Visit) -> Values {
    visit.types.iter().map(|&ty| builder.undefined(ty)).collect()
}

fn trap_if(builder: &mut Builder, condition: Value) {
    let (failed, onward) = (builder.block(), builder.block());
    builder.branch(condition, failed, onward);
    builder.switch_to(failed);
    builder.close(Exit::Trap);
    builder.switch_to(onward);
}

impl Director<'_> {
    fn knows(&self, value: Value, block: Block) -> bool {
        !self.unknown.at(&self.analysis.code, &self.analysis.loops, value, block)
    }

    /// Whether a block ends in a branch on an unknown value.
    fn is_blind(&self, block: Block) -> bool {
        self.analysis.code[block].exit.condition().is_some_and(|condition| !self.knows(condition, block))
    }

    /// The edge to take at each branch on an unknown value. `None` if both of one's lead to `checked` blocks.
    fn ways(&self, checked: &FxHashSet<Block>) -> Option<FxHashMap<Block, usize>> {
        let Analysis { code, flow, .. } = self.analysis;
        let (meetings, distances) = (flow.meetings(code), self.distances());
        let leads_to_check = |start: Block, meeting: Option<Block>| {
            let (mut pending, mut seen) = (vec![start], FxHashSet::from_iter(meeting));
            while let Some(block) = pending.pop() {
                match seen.insert(block) {
                    true if checked.contains(&block) => return true,
                    true => pending.extend(flow.ways_on(code, block)),
                    false => {}
                }
            }
            false
        };
        let way = |&branch: &Block| {
            let [first, second] = [0, 1].map(|side| code[branch].exit.edges()[side].to);
            let checks = |side: Block| !flow.is_doomed(side) && leads_to_check(side, meetings[branch.index()]);
            match (checks(first), checks(second)) {
                (true, true) => None,
                (false, false) => Some((branch, usize::from(distances[second.index()] < distances[first.index()]))),
                (_, is_second) => Some((branch, usize::from(is_second))),
            }
        };
        // An access on the way to a trap is made all the same.
        checked.iter().all(|&block| !flow.is_doomed(block)).then_some(())?;
        flow.order.iter().filter(|&&block| self.is_blind(block)).map(way).collect()
    }

    /// For each block, the fewest jumps to a return.
    fn distances(&self) -> Vec<u32> {
        let Analysis { code, flow, .. } = self.analysis;
        let mut distances = vec![u32::MAX; code.blocks.len()];
        let mut pending: VecDeque<_> =
            flow.order.iter().filter(|&&it| code[it].exit == Exit::Return).map(|&it| (it, 0)).collect();
        while let Some((block, distance)) = pending.pop_front() {
            if distances[block.index()] == u32::MAX {
                distances[block.index()] = distance;
                pending.extend(flow.predecessors(block).iter().map(|&before| (before, distance + 1)));
            }
        }
        distances
    }

    fn argument(&self, builder: &mut Builder, argument: Argument, ty: Type) -> Value {
        let mut arguments = self.arguments.borrow_mut();
        let index = arguments.iter().position(|&it| it == argument).unwrap_or(arguments.len());
        let missing = (index == arguments.len()).then_some(argument);
        arguments.extend(missing);
        builder.pure(Op::Argument(8 * index as u32), ty, &[])
    }

    /// It is first asked for in the entry block.
    fn fuel(&self, builder: &mut Builder) -> Variable {
        *self.fuel.get_or_init(|| {
            let (fuel, full) = (builder.variable(Type::B32), builder.literal(Type::B32, FUEL));
            builder.set(fuel, full);
            fuel
        })
    }

    fn instruction(&self, builder: &mut Builder, visit: Visit) -> Values {
        let (old, inst) = (visit.old, self.handles[&std::ptr::from_ref(visit.old)]);
        self.fuel(builder);
        if let Some(piece) = self.analysis.pieces.read_by(inst) {
            let piece = Argument::Piece(self.analysis.pieces.all[piece]);
            return [self.argument(builder, piece, visit.types[0])].into_iter().collect();
        }
        let is_known = old.results.first().is_some_and(|&result| !self.unknown.of(result));
        if let Some(site) = self.analysis.site_at(inst).filter(|&it| is_known || self.parts[it as usize].is_checked) {
            let guard = visit.guard.filter(|_| old.guard.is_some_and(|guard| self.knows(guard, old.block)));
            self.check(builder, site, visit.operands[0], guard);
        }
        if is_known { visit.keep(builder) } else { undefined(builder, &visit) }
    }

    fn check(&self, builder: &mut Builder, site: u32, address: Value, guard: Option<Value>) {
        let [least, span] =
            [Argument::Least(site), Argument::Span(site)].map(|it| self.argument(builder, it, Type::B64));
        let distance = builder.binary(Binary::Sub, address, least);
        let is_outside = builder.compare(Test::Less(Sign::Unsigned), span, distance);
        let bytes = self.analysis.summary.sites[site as usize].bytes();
        let (odd, zero) =
            (builder.with_literal(Binary::And, address, u64::from(bytes) - 1), builder.literal(Type::B64, 0));
        let is_odd = builder.compare(Test::Less(Sign::Unsigned), zero, odd);
        let is_wrong = builder.binary(Binary::Or, is_outside, is_odd);
        let is_wrong = guard.map_or(is_wrong, |guard| builder.binary(Binary::And, guard, is_wrong));
        trap_if(builder, is_wrong);
    }

    fn exit(&self, builder: &mut Builder, block: Block, exit: Exit, way: Option<usize>) {
        let (flow, fuel) = (&self.analysis.flow, self.fuel(builder));
        let exit = way.map_or(exit.clone(), |way| Exit::Jump(exit.edges()[way].clone()));
        if exit.successors().any(|to| flow.rank(to) <= flow.rank(block)) {
            let (left, zero) = (builder.get(fuel), builder.literal(Type::B32, 0));
            let is_spent = builder.compare(Test::Equal, left, zero);
            let left = builder.with_literal(Binary::Sub, left, 1);
            builder.set(fuel, left);
            trap_if(builder, is_spent);
        }
        builder.close(exit);
    }
}
