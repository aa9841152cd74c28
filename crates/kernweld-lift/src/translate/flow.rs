//! Cuts a listing into blocks. A subroutine's blocks are copied for each call, so that returning is a plain jump.

use crate::cubin::{Function, MOST_INSTRUCTIONS};
use crate::refusal::Refusal;
use crate::sass::{Instruction, Listing, Source};
use rustc_hash::FxHashMap;
use std::ops::Range;

const MOST_NESTED_CALLS: usize = 16;
/// With all copies of subroutines.
const MOST_COPIED: usize = 2 * MOST_INSTRUCTIONS;

pub struct Node {
    pub instructions: Range<usize>,
    pub is_in_routine: bool,
    pub end: End,
    /// Where it goes if it has no end, or if its last instruction's condition fails.
    pub next: Option<usize>,
}

/// What a node's last instruction does.
pub enum End {
    Nothing,
    Jump(usize),
    /// The nodes, each with the offset that selects it.
    Table(Vec<(u32, usize)>),
    Stop,
}

impl Node {
    pub fn successors(&self) -> Vec<usize> {
        let taken = match &self.end {
            End::Nothing | End::Stop => Vec::new(),
            End::Jump(node) => vec![*node],
            End::Table(targets) => targets.iter().map(|&(_, node)| node).collect(),
        };
        taken.into_iter().chain(self.next).collect()
    }
}

/// The calls that lead to a copy of a subroutine, outermost first.
type Calls = Vec<usize>;

struct Cutter<'a> {
    function: &'a Function<'a>,
    listing: &'a Listing<'a>,
    is_summarised: &'a dyn Fn(usize) -> bool,
    is_target: Vec<bool>,
    numbers: FxHashMap<(Calls, usize), usize>,
    starts: Vec<(Calls, usize)>,
}

/// The nodes that can be reached from the first. A call that `is_summarised` is like any other instruction.
pub fn cut(
    function: &Function,
    listing: &Listing,
    is_summarised: &dyn Fn(usize) -> bool,
) -> Result<Vec<Node>, Refusal> {
    let mut is_target = vec![false; listing.instructions.len()];
    let branches = listing.instructions.iter().filter(|it| matches!(it.opcode(), "BRA" | "CALL"));
    let tabled = function.attributes.branch_targets.values().flatten().flat_map(|&it| listing.index_at(it.into()));
    branches.flat_map(|it| target(listing, it)).chain(tabled).for_each(|index| is_target[index] = true);

    let mut cutter =
        Cutter { function, listing, is_summarised, is_target, numbers: <_>::default(), starts: Vec::new() };
    cutter.number(&[], 0);
    let (mut nodes, mut copied) = (Vec::new(), 0);
    while let Some((calls, start)) = cutter.starts.get(nodes.len()).cloned() {
        let node = cutter.node(&calls, start)?;
        copied += node.instructions.len() + node.successors().len();
        if copied > MOST_COPIED {
            return Err(Refusal::because(format!("with its subroutines it has over {MOST_COPIED} instructions")));
        }
        nodes.push(node);
    }
    Ok(nodes)
}

/// The index of the instruction that a branch or a call names.
pub fn target(listing: &Listing, instruction: &Instruction) -> Option<usize> {
    match instruction.operands.last()?.source {
        Source::Integer(address) => listing.index_at(address.checked_sub(listing.base)?),
        _ => None,
    }
}

/// Each node comes before its successors, but for those that it reaches by a loop's back edge.
pub fn order(nodes: &[Node]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; nodes.len()]);
    let mut path = vec![(0, nodes[0].successors().into_iter())];
    is_seen[0] = true;
    while let Some((node, successors)) = path.last_mut() {
        match successors.find(|&next| !is_seen[next]) {
            Some(next) => {
                is_seen[next] = true;
                path.push((next, nodes[next].successors().into_iter()));
            }
            None => {
                order.push(*node);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

impl Cutter<'_> {
    fn number(&mut self, calls: &[usize], start: usize) -> usize {
        *self.numbers.entry((calls.to_vec(), start)).or_insert_with(|| {
            self.starts.push((calls.to_vec(), start));
            self.starts.len() - 1
        })
    }

    fn node(&mut self, calls: &[usize], start: usize) -> Result<Node, Refusal> {
        for (index, instruction) in self.listing.instructions.iter().enumerate().skip(start) {
            let end = self.end(calls, index).map_err(|why| instruction.refuse(why))?;
            let goes_on = match end {
                End::Nothing if self.is_target.get(index + 1) != Some(&true) => continue,
                End::Nothing => true,
                _ if instruction.mnemonic == "BRA.DIV" => false,
                _ => instruction.guard.is_some() || instruction.operands.iter().any(|it| it.is_predicate()),
            };
            let next = goes_on.then(|| self.number(calls, index + 1));
            return Ok(Node { instructions: start..index + 1, is_in_routine: !calls.is_empty(), end, next });
        }
        Err(Refusal::because("its code runs past its end"))
    }

    fn end(&mut self, calls: &[usize], index: usize) -> Result<End, &'static str> {
        let instruction = &self.listing.instructions[index];
        let named = || target(self.listing, instruction).ok_or("it leads out of the kernel");
        Ok(match instruction.opcode() {
            // These two choose between quick code for a warp that is together, and code that is always right.
            "BRA" if instruction.mnemonic == "BRA.CONV" => End::Nothing,
            "BRA" => End::Jump(self.number(calls, named()?)),
            "CALL" if (self.is_summarised)(index) => End::Nothing,
            "CALL" if instruction.modifiers().any(|it| it == "REL") => {
                let start = named()?;
                // A call of something that is no subroutine is just a long jump.
                if !self.function.routines.contains_key(&self.listing.instructions[start].offset) {
                    return Ok(End::Jump(self.number(calls, start)));
                }
                if calls.len() == MOST_NESTED_CALLS || calls.contains(&index) {
                    return Err("the calls are recursive, or too deep");
                }
                End::Jump(self.number(&[calls, &[index]].concat(), start))
            }
            "RET" => {
                let (call, outer) = calls.split_last().ok_or("nothing has called it")?;
                End::Jump(self.number(outer, call + 1))
            }
            "BRX" | "BRXU" => {
                let offsets = self.function.attributes.branch_targets.get(&instruction.offset);
                let entry = |&offset: &u32| Some((offset, self.number(calls, self.listing.index_at(offset.into())?)));
                let entries = offsets.and_then(|offsets| offsets.iter().map(entry).collect::<Option<Vec<_>>>());
                End::Table(entries.filter(|entries| !entries.is_empty()).ok_or("its targets are not known")?)
            }
            "EXIT" | "BPT" | "CALL" => End::Stop,
            _ => End::Nothing,
        })
    }
}
