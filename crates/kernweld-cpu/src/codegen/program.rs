//! A kernel with everything that it may call, laid out for compiling.

use super::carrying::Carrying;
use super::frame::{Frame, Layout};
use super::holding::Holding;
use super::pauses::{self, Pause};
use crate::image::Image;
use kernweld_check::{Access, Listing, Site};
use kernweld_ir::analysis::Polling;
use kernweld_ir::program::{self as source, Function, Origin, ProgramOp, Stop};
use kernweld_ir::{Instruction, Op, Space};
use kernweld_ptx::Statement;
use std::borrow::Cow;
use std::cell::{Cell, RefCell};

/// The stack that each thread gets for recursion, beyond one frame of each function.
pub const RECURSION_BYTES: u64 = 64 << 10;
const MAX_STACK_BYTES: u64 = 16 << 20;

pub struct Program<'a> {
    pub image: &'a Image,
    pub source: &'a source::Program,
    /// One for each of the source's functions, so the kernel comes first.
    pub routines: Vec<Routine<'a>>,
    pub layout: Layout,
    pub stack_bytes: u32,
    /// Whether threads may wait for memory or time to change.
    pub polls: bool,
    pub audited: bool,
    /// Present if the code is checked.
    pub sites: Option<Sites>,
}

pub struct Routine<'a> {
    pub index: usize,
    pub function: Cow<'a, Function>,
    /// For each block.
    pub pauses: Vec<Option<Pause>>,
    /// Whether a thread may stop in it, or in what it calls.
    pub suspends: bool,
    pub carrying: Carrying,
    pub holding: Holding,
    pub frame: Frame,
}

/// The instructions of checked code that are watched.
#[derive(Default)]
pub struct Sites {
    sites: RefCell<Vec<Site>>,
    pub has_narrow_accesses: Cell<bool>,
}

/// A function, the pauses of its blocks, and whether it suspends.
type Paused<'a> = (Cow<'a, Function>, Vec<Option<Pause>>, bool);

impl<'a> Program<'a> {
    /// For threads that run one at a time, and pause wherever they may have to wait.
    pub fn for_threads(image: &'a Image, source: &'a source::Program, audited: bool) -> Result<Program<'a>, String> {
        let polling = Polling::of(source);
        let has = |index: usize, test: fn(&Instruction) -> bool| source.functions[index].code.code().any(test);
        let keeps_step = source.reaching(|index| has(index, pauses::keeps_step));
        let suspends = source.reaching(|index| {
            // `exit` leaves a call as a pause does, never to resume.
            let exits = |it: &Instruction| it.op == Op::Program(ProgramOp::Stop(Stop::Exit));
            keeps_step[index] || !polling.spins[index].is_empty() || has(index, pauses::waits) || has(index, exits)
        });
        let paused = source.functions.iter().enumerate().map(|(index, function)| {
            if !suspends[index] {
                return unpaused(function, false);
            }
            let calls = |it: &Instruction, any: &[bool]| function.callees_of(it).iter().any(|&callee| any[callee]);
            let steps = |it: &Instruction| pauses::keeps_step(it) || calls(it, &keeps_step);
            let waits = |it: &Instruction| pauses::waits(it) || calls(it, &suspends);
            let (function, pauses) = pauses::cut(function, &polling.spins[index], steps, waits);
            (Cow::Owned(function), pauses, true)
        });
        Program::new(image, source, paused, polling.polls[0], audited)
    }

    /// For the threads of a warp, which run together and so never pause. An error says why they cannot.
    pub fn for_warps(image: &'a Image, source: &'a source::Program) -> Result<Program<'a>, String> {
        let [kernel] = &source.functions[..] else { return Err("it calls functions".into()) };
        let polling = Polling::of(source);
        let must_pause = |it: &Instruction| {
            let is_shared = it.op.access().is_some_and(|access| access.space == Space::Shared);
            is_shared && pauses::keeps_step(it) || it.op == Op::Program(ProgramOp::Sleep)
        };
        if !polling.spins[0].is_empty() || kernel.code.code().any(must_pause) {
            return Err("its threads may wait for each other's stores".into());
        }
        // Waits stay inside their blocks, and still write their requests.
        Program::new(image, source, [unpaused(kernel, true)], polling.polls[0], false)
    }

    fn new(
        image: &'a Image,
        source: &'a source::Program,
        functions: impl IntoIterator<Item = Paused<'a>>,
        polls: bool,
        audited: bool,
    ) -> Result<Program<'a>, String> {
        let (mut layout, mut routines) = (Layout::new(source, image.checker.is_some())?, Vec::new());
        for (index, (function, pauses, suspends)) in functions.into_iter().enumerate() {
            let (carrying, holding) = (Carrying::new(&function.code, &pauses), Holding::new(&function.code));
            let frame = layout.add_frame(source, index, carrying.slot_count)?;
            routines.push(Routine { index, function, pauses, suspends, carrying, holding, frame });
        }
        let stack_bytes = deepest_stack(&routines);
        if stack_bytes > MAX_STACK_BYTES {
            return Err(format!("each thread needs {stack_bytes} bytes of stack, and the limit is {MAX_STACK_BYTES}"));
        }
        let stack_bytes = (stack_bytes as u32).next_multiple_of(layout.frame_alignment);
        let sites = image.checker.as_ref().map(|_| Sites::default());
        Ok(Program { image, source, routines, layout, stack_bytes, polls, audited, sites })
    }

    /// Whether threads ever stop before they exit.
    pub fn suspends(&self) -> bool {
        self.routines[0].suspends
    }

    /// Adds an access or, with `None`, a barrier to the sites of checked code, and returns its number.
    pub fn add_site(&self, sites: &Sites, origin: Origin, access: Option<Access>, element_bytes: u32) -> u32 {
        let mut sites = sites.sites.borrow_mut();
        sites.push(Site { access, element_bytes, source: self.source.source(origin), ptx_line: origin.line });
        sites.len() as u32 - 1
    }

    /// For checked code, once it has been lowered.
    pub fn listing(&self) -> Option<Listing> {
        self.sites.as_ref().map(|sites| Listing {
            kernel: self.routines[0].function.code.header.name.to_string(),
            sites: sites.sites.take(),
            shared: self.layout.shared_variables.clone(),
            dynamic_shared_start: self.layout.dynamic_shared_start,
            has_narrow_accesses: sites.has_narrow_accesses.get(),
        })
    }

    /// Says that an instruction cannot be run, by the name that the PTX has for it.
    pub fn complaint(&self, routine: &Routine, origin: Origin, why: String) -> String {
        let body = self.image.function(&routine.function.code.header.name).and_then(|function| function.body.as_ref());
        match body.and_then(|body| body.statements.get(origin.statement as usize)) {
            Some(Statement::Instruction(instruction)) => kernweld_ir::ptx::complaint(instruction, &why),
            _ => format!("an instruction {why}"),
        }
    }
}

impl Routine<'_> {
    pub fn is_kernel(&self) -> bool {
        self.index == 0
    }
}

fn unpaused(function: &Function, suspends: bool) -> Paused<'_> {
    (Cow::Borrowed(function), vec![None; function.code.blocks.len()], suspends)
}

/// The bytes of the longest chain of frames, or an allowance if calls can recurse.
fn deepest_stack(routines: &[Routine]) -> u64 {
    let callees: Vec<_> = routines.iter().map(|routine| routine.function.callees()).collect();
    let mut callers = vec![0; routines.len()];
    callees.iter().flatten().for_each(|&callee| callers[callee] += 1);
    let mut starts = vec![0; routines.len()];
    let (mut ready, mut deepest) = (vec![0], 0);
    while let Some(index) = ready.pop() {
        let end = starts[index] + u64::from(routines[index].frame.bytes);
        deepest = deepest.max(end);
        for &callee in &callees[index] {
            starts[callee] = end.max(starts[callee]);
            callers[callee] -= 1;
            ready.extend((callers[callee] == 0).then_some(callee));
        }
    }
    match callers.iter().all(|&count| count == 0) {
        true => deepest,
        false => routines.iter().map(|routine| u64::from(routine.frame.bytes)).sum::<u64>() + RECURSION_BYTES,
    }
}
