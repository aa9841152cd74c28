//! A kernel with the functions that it may call, as they were written: what a device needs in order to run it.
//!
//! No pass is given one. So calls stay calls, every access stays, and each instruction knows its line. Its code differs
//! from a lone [`Kernel`]'s in these ways:
//!
//! - it may have [`ProgramOp`]s, through which it names all its memory;
//! - the parameters and results of calls lie in local memory, and a local address is a generic one already;
//! - no access has a guard, and a trap does not end its block.

use crate::words::words;
use crate::{Class, Inst, Instruction, Kernel, Op};
use kernweld_ptx::Word;
use std::sync::Arc;

#[derive(Debug)]
pub struct Program {
    /// The kernel comes first.
    pub functions: Vec<Function>,
    /// Shared variables are in the order in which they are first named.
    pub symbols: Vec<Symbol>,
    /// The source files of the module, by their numbers.
    pub files: Vec<(u32, Arc<str>)>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub code: Kernel,
    /// Each of these three lists indices into [`Program::symbols`]. A kernel's parameters are its arguments instead.
    pub parameters: Vec<usize>,
    pub results: Vec<usize>,
    pub variables: Vec<usize>,
    pub calls: Vec<Call>,
    /// For each [`Inst`].
    pub origins: Vec<Origin>,
}

#[derive(Debug)]
pub struct Symbol {
    pub name: Word,
    pub home: Home,
    pub bytes: u64,
    pub alignment: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// At this offset of the launch's arguments.
    Argument(u32),
    /// A parameter or a result, or what a caller passes as one.
    Passed,
    Local,
    Shared,
    /// After all that is [`Home::Shared`].
    DynamicShared,
    /// A global or constant variable of the module.
    Module,
    Function,
}

/// Arguments are copied to the callee's parameters, and its results back. Both lists are of symbols.
#[derive(Clone, Debug)]
pub struct Call {
    /// The functions that it may reach. If it has no pointer to choose by, there is one.
    pub callees: Vec<usize>,
    pub is_indirect: bool,
    pub arguments: Vec<usize>,
    pub results: Vec<usize>,
}

/// Where an instruction came from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// Among those of its function's PTX.
    pub statement: u32,
    /// In the PTX, or 0 in generated code.
    pub line: u32,
    /// A file's number, and a line of it.
    pub source: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProgramOp {
    /// A `b64`: the address of one of [`Program::symbols`], in its own space.
    Address(u32),
    /// One of [`Function::calls`]. It takes the callee's address if it is indirect.
    Call(u32),
    /// What follows is not run.
    Stop(Stop),
    /// A `b32`.
    Setting(Setting),
    /// Whether a generic address lies in a constant variable.
    IsConstant,
    /// A `b64`, in nanoseconds.
    Clock,
    /// `nanoseconds`.
    Sleep,
}

words!(Stop {
    /// The thread ends, though it is in a call.
    Exit = "exit",
    Trap = "trap",
    /// A trap for an index past the end of a branch's table.
    StrayBranch = "stray_branch",
});

words! {
    /// What the device decides about a launch. Each means what PTX's special register does.
    Setting {
        Warp = "warpid", Processor = "smid", Processors = "nsmid",
        DynamicSharedBytes = "dynamic_smem_size", SharedBytes = "total_smem_size",
        MeetingPlaceHigh = "envreg1", MeetingPlaceLow = "envreg2",
    }
}

impl ProgramOp {
    pub fn class(self) -> Class {
        match self {
            ProgramOp::Address(_) | ProgramOp::Setting(_) | ProgramOp::IsConstant => Class::Pure,
            ProgramOp::Call(_) => Class::Atomic,
            ProgramOp::Stop(_) => Class::Fail,
            ProgramOp::Clock | ProgramOp::Sleep => Class::Fence,
        }
    }
}

impl Function {
    pub fn origin(&self, inst: Inst) -> Origin {
        self.origins[inst.index()]
    }

    /// The functions that one of its instructions may call.
    pub fn callees_of(&self, instruction: &Instruction) -> &[usize] {
        match instruction.op {
            Op::Program(ProgramOp::Call(index)) => &self.calls[index as usize].callees,
            _ => &[],
        }
    }

    /// All that it may call, each once.
    pub fn callees(&self) -> Vec<usize> {
        let mut callees: Vec<_> = self.calls.iter().flat_map(|call| call.callees.iter().copied()).collect();
        callees.sort_unstable();
        callees.dedup();
        callees
    }
}

impl Program {
    /// For each function, whether it or any that it may reach is one that `picks` chooses, by its index.
    pub fn reaching(&self, picks: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut callers = vec![Vec::new(); self.functions.len()];
        for (caller, function) in self.functions.iter().enumerate() {
            function.callees().into_iter().for_each(|callee| callers[callee].push(caller));
        }
        let mut reaches = vec![false; self.functions.len()];
        let mut pending: Vec<_> = (0..self.functions.len()).filter(|&index| picks(index)).collect();
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut reaches[index], true) {
                pending.extend(&callers[index]);
            }
        }
        reaches
    }

    /// The file and line of the source, if the module gives them.
    pub fn source(&self, origin: Origin) -> Option<(Arc<str>, u32)> {
        let (number, line) = origin.source?;
        self.files.iter().find(|file| file.0 == number).map(|file| (file.1.clone(), line))
    }
}
