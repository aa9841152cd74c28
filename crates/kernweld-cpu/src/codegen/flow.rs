//! A function as basic blocks, in the order of its text. Guards become branches, and a suspension ends its block.

use super::program::Traits;
use kernweld_ptx::{Body, Guard, Instruction, Label, Operand, Statement};
use rustc_hash::FxHashMap;

pub struct Flow<'a> {
    /// The first is the entry, and nothing jumps to it. Those that cannot be reached are left out.
    pub blocks: Vec<Block<'a>>,
    pub suspends: bool,
}

#[derive(Default)]
pub struct Block<'a> {
    /// Whether a thread resumes here. Only the suspension leads to such a block.
    pub resumes: bool,
    /// The instruction that suspended, whose results arrive now.
    pub finishes: Option<&'a Instruction>,
    pub instructions: Vec<&'a Instruction>,
    pub end: End<'a>,
    pub successors: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub enum End<'a> {
    Jump,
    /// To the first successor if the guard holds, and else to the second.
    Branch(Guard),
    /// `brx.idx`.
    Switch(&'a Instruction),
    #[default]
    Return,
    Exit,
    /// Lets other threads run.
    Yield,
    /// Waits for the lanes of the warp that are behind.
    Step,
    /// Starts an instruction that the successor finishes.
    Begin(&'a Instruction),
}

/// While building, successors are labels: the function's own, and new ones after those.
struct Builder<'a> {
    blocks: Vec<Block<'a>>,
    /// For each label that has been placed: its block, and how many polling instructions came before it.
    labels: Vec<Option<(usize, u32)>>,
    polls: u32,
}

impl<'a> Flow<'a> {
    pub fn new(body: &'a Body, traits: impl Fn(&Instruction) -> Traits) -> Result<Flow<'a>, String> {
        let tables = body.statements.iter().filter_map(|statement| match statement {
            Statement::BranchTargets(name, targets) => Some((*name, &targets[..])),
            _ => None,
        });
        let tables: FxHashMap<Label, &[Label]> = tables.collect();
        let mut builder =
            Builder { blocks: vec![Block::default()], labels: vec![None; body.labels as usize], polls: 0 };
        for statement in &body.statements {
            match statement {
                Statement::Label(label) => builder.end(End::Jump, vec![label.0 as usize], label.0 as usize),
                Statement::Instruction(instruction) => builder.add(instruction, traits(instruction), &tables)?,
                _ => {}
            }
        }
        builder.finish()
    }
}

impl<'a> Builder<'a> {
    fn label(&mut self) -> usize {
        self.labels.push(None);
        self.labels.len() - 1
    }

    fn current(&mut self) -> &mut Block<'a> {
        self.blocks.last_mut().expect("there is always a block")
    }

    /// Ends the current block, and starts the one for `next`.
    fn end(&mut self, end: End<'a>, successors: Vec<usize>, next: usize) {
        (self.current().end, self.current().successors) = (end, successors);
        self.labels[next] = Some((self.blocks.len(), self.polls));
        self.blocks.push(Block::default());
    }

    fn suspend(&mut self, end: End<'a>) {
        let (next, instruction) =
            (self.label(), if let End::Begin(instruction) = end { Some(instruction) } else { None });
        self.end(end, vec![next], next);
        (self.current().resumes, self.current().finishes) = (true, instruction);
    }

    fn add(
        &mut self,
        instruction: &'a Instruction,
        traits: Traits,
        tables: &FxHashMap<Label, &[Label]>,
    ) -> Result<(), String> {
        self.polls += u32::from(traits.polls);
        let malformed = || format!("line {}: `{}` has no target", instruction.position.line, instruction.name());
        let (end, targets): (_, &[Label]) = match (instruction.opcode.as_str(), &instruction.operands[..]) {
            ("bra", [Operand::Label(target)]) => (Some(End::Jump), std::slice::from_ref(target)),
            ("brx", [_, Operand::Label(table)]) => {
                (Some(End::Switch(instruction)), tables.get(table).ok_or_else(malformed)?)
            }
            ("bra" | "brx", _) => return Err(malformed()),
            ("ret", _) => (Some(End::Return), &[]),
            ("exit", _) => (Some(End::Exit), &[]),
            _ => (None, &[]),
        };
        let targets: Vec<_> = targets.iter().map(|label| label.0 as usize).collect();
        // Any cycle through a polling instruction has a backward jump across it, so yielding there lets whoever it waits
        // for run. A loop that succeeds at once, as an uncontended compare-and-swap does, never yields.
        let spins = targets.iter().any(|&target| self.labels[target].is_some_and(|(_, polls)| polls < self.polls));

        let after = (instruction.guard.is_some() || end.is_some()).then(|| self.label());
        if let (Some(guard), Some(after)) = (instruction.guard, after) {
            if let (Some(End::Jump), false) = (end, spins) {
                self.end(End::Branch(guard), vec![targets[0], after], after);
                return Ok(());
            }
            let guarded = self.label();
            self.end(End::Branch(guard), vec![guarded, after], guarded);
        }
        if spins {
            self.suspend(End::Yield);
        } else if traits.keeps_step {
            self.suspend(End::Step);
        }
        match end {
            None if traits.suspends => self.suspend(End::Begin(instruction)),
            None => self.current().instructions.push(instruction),
            Some(_) => {}
        }
        match (end, after) {
            (Some(end), Some(after)) => self.end(end, targets, after),
            (None, Some(after)) => self.end(End::Jump, vec![after], after),
            (_, None) => {}
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Flow<'a>, String> {
        for successor in self.blocks.iter_mut().flat_map(|block| &mut block.successors) {
            *successor = self.labels[*successor].ok_or("a branch names a label that is not defined")?.0;
        }
        let mut reached = vec![false; self.blocks.len()];
        let mut pending = vec![0];
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut reached[block], true) {
                pending.extend(&self.blocks[block].successors);
            }
        }
        let count_before = |count: &mut usize, &kept: &bool| Some(std::mem::replace(count, *count + usize::from(kept)));
        let numbers: Vec<_> = reached.iter().scan(0, count_before).collect();
        let mut blocks: Vec<_> =
            self.blocks.into_iter().zip(reached).filter_map(|(block, kept)| kept.then_some(block)).collect();
        blocks
            .iter_mut()
            .flat_map(|block| &mut block.successors)
            .for_each(|successor| *successor = numbers[*successor]);
        Ok(Flow { suspends: blocks.iter().any(|block| block.resumes), blocks })
    }
}
