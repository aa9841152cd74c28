//! A kernel with everything that it may call, analysed.

use super::effects::{self, Call};
use super::flow::Flow;
use super::frame::{Frame, SharedLayout};
use super::listing::Sites;
use super::liveness::Liveness;
use crate::image::Image;
use kernweld_check::Listing;
use kernweld_ptx::{Body, Function, Initial, Instruction, Operand, Space, Statement, Symbol, Word};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// The stack that each thread gets for recursion, beyond one frame of each function.
pub const RECURSION_BYTES: u64 = 64 << 10;
const MAX_STACK_BYTES: u64 = 16 << 20;

pub struct Program<'a> {
    pub image: &'a Image,
    /// The kernel comes first.
    pub routines: Vec<Routine<'a>>,
    pub calls: Calls<'a>,
    pub shared: SharedLayout,
    pub stack_bytes: u32,
    pub audited: bool,
    /// Present if the code is checked.
    pub sites: Option<Sites>,
}

pub struct Routine<'a> {
    pub index: usize,
    pub function: &'a Function,
    pub body: &'a Body,
    pub callees: Vec<usize>,
    pub traits: Traits,
    pub flow: Flow<'a>,
    pub liveness: Liveness,
    pub frame: Frame,
}

/// What running an instruction or a function may involve.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Traits {
    pub suspends: bool,
    pub polls: bool,
    pub keeps_step: bool,
}

impl Traits {
    fn or(self, other: Traits) -> Traits {
        Traits {
            suspends: self.suspends || other.suspends,
            polls: self.polls || other.polls,
            keeps_step: self.keeps_step || other.keeps_step,
        }
    }
}

/// The functions that a kernel reaches.
pub struct Calls<'a> {
    image: &'a Image,
    functions: Vec<(&'a Function, &'a Body)>,
    indices: FxHashMap<&'a Word, usize>,
    address_taken: OnceCell<Vec<Word>>,
}

impl<'a> Calls<'a> {
    fn add(&mut self, function: &'a Function) -> Option<usize> {
        let body = function.body.as_ref()?;
        Some(*self.indices.entry(&function.name).or_insert_with(|| {
            self.functions.push((function, body));
            self.functions.len() - 1
        }))
    }

    fn candidates(&self, instruction: &Instruction) -> Vec<&'a Function> {
        let Some(call) = Call::of(instruction) else { return Vec::new() };
        if let Some(name) = call.name() {
            return self.image.function(name).into_iter().collect();
        }
        let fits = |function: &&Function| {
            function.params.len() == call.arguments.len() && function.returns.len() == call.returns.len()
        };
        let names = self.address_taken.get_or_init(|| address_taken(self.image));
        names.iter().filter_map(|name| self.image.function(name)).filter(fits).collect()
    }

    /// The routines that an instruction may call.
    pub fn targets(&self, instruction: &Instruction) -> Vec<usize> {
        self.candidates(instruction).iter().filter_map(|function| self.indices.get(&function.name).copied()).collect()
    }
}

fn address_taken(image: &Image) -> Vec<Word> {
    let mut names = FxHashSet::default();
    let instructions = image.module.functions().flat_map(|function| &function.body).flat_map(Body::instructions);
    for instruction in instructions {
        effects::each_leaf(Call::of(instruction).map_or(&instruction.operands, |call| call.arguments), &mut |leaf| {
            if let Operand::Symbol(Symbol::Global(name), _) = leaf {
                names.insert(name);
            }
        });
    }
    for initial in image.module.variables().flat_map(|variable| variable.initial.iter().flatten()) {
        if let Initial::Address { name, .. } = initial {
            names.insert(name);
        }
    }
    let is_taken =
        |function: &&Function| !function.is_kernel && function.body.is_some() && names.contains(&function.name);
    image.module.functions().filter(is_taken).map(|function| function.name.clone()).collect()
}

impl<'a> Program<'a> {
    pub fn new(image: &'a Image, kernel: &str, audited: bool) -> Result<Program<'a>, String> {
        let mut calls =
            Calls { image, functions: Vec::new(), indices: FxHashMap::default(), address_taken: OnceCell::new() };
        image.function(kernel).and_then(|kernel| calls.add(kernel)).ok_or("it is not defined")?;
        let mut callees: Vec<Vec<usize>> = Vec::new();
        while let Some(&(function, body)) = calls.functions.get(callees.len()) {
            let found: Vec<_> = body.instructions().flat_map(|instruction| calls.candidates(instruction)).collect();
            if let Some(kernel) = found.iter().find(|callee| callee.is_kernel) {
                return Err(format!("{} calls the kernel {}", function.name, kernel.name));
            }
            let mut found: Vec<_> = found.into_iter().filter_map(|callee| calls.add(callee)).collect();
            found.sort_unstable();
            found.dedup();
            callees.push(found);
        }

        let is_read: Vec<_> = calls.functions.iter().map(|(_, body)| registers_read(body)).collect();
        let traits = traits(&calls, &callees, &is_read);
        let variables = calls.functions.iter().flat_map(|(_, body)| &body.variables);
        let in_frames = variables.filter(|variable| variable.space != Space::Shared);
        let frame_alignment = in_frames.map(|variable| variable.alignment()).fold(16, u32::max);
        let mut routines = Vec::new();
        for (index, (&(function, body), callees)) in calls.functions.iter().zip(callees).enumerate() {
            let flow = Flow::new(body, |instruction| {
                let own = own_traits(instruction, &is_read[index]);
                calls.targets(instruction).into_iter().fold(own, |all, callee| all.or(traits[callee]))
            })?;
            let liveness = Liveness::new(body, &flow);
            let frame = Frame::new(function, body, liveness.slots, frame_alignment)?;
            routines.push(Routine { index, function, body, callees, traits: traits[index], flow, liveness, frame });
        }

        let stack_bytes = deepest_stack(&routines).next_multiple_of(frame_alignment.into());
        if stack_bytes > MAX_STACK_BYTES {
            return Err(format!("each thread needs {stack_bytes} bytes of stack, and the limit is {MAX_STACK_BYTES}"));
        }
        let shared = SharedLayout::new(image, &routines)?;
        let sites =
            image.checker.as_ref().map(|_| Sites::new(&image.module, routines.iter().map(|routine| routine.body)));
        Ok(Program { image, routines, calls, shared, stack_bytes: stack_bytes as u32, audited, sites })
    }

    /// For checked code, once it has been lowered.
    pub fn listing(&self) -> Option<Listing> {
        self.sites.as_ref().map(|sites| Listing {
            kernel: self.routines[0].function.name.to_string(),
            sites: sites.sites.take(),
            shared: self.shared.variables.clone(),
            dynamic_shared_start: self.shared.dynamic_start,
            has_narrow_accesses: sites.has_narrow_accesses.get(),
        })
    }
}

fn registers_read(body: &Body) -> Vec<bool> {
    let mut is_read = vec![false; body.registers.len()];
    for instruction in body.instructions() {
        effects::each_register(effects::sides(instruction).1, |register| is_read[register.0 as usize] = true);
    }
    is_read
}

fn own_traits(instruction: &Instruction, is_read: &[bool]) -> Traits {
    Traits {
        suspends: effects::waits(instruction),
        polls: effects::polls(instruction, is_read),
        keeps_step: effects::keeps_step(instruction),
    }
}

/// Each function's traits, with those of all that it calls.
fn traits(calls: &Calls, callees: &[Vec<usize>], is_read: &[Vec<bool>]) -> Vec<Traits> {
    let own = |(&(_, body), is_read): (&(_, &Body), &Vec<bool>)| {
        body.instructions().fold(Traits::default(), |all, instruction| {
            // `exit` leaves a call as a suspension does, never to resume.
            let suspends = effects::keeps_step(instruction) || instruction.opcode == "exit";
            all.or(own_traits(instruction, is_read)).or(Traits { suspends, ..Traits::default() })
        })
    };
    let mut traits: Vec<_> = calls.functions.iter().zip(is_read).map(own).collect();
    let may_loop: Vec<_> = calls.functions.iter().map(|(_, body)| may_loop(body)).collect();
    let mut callers = vec![Vec::new(); callees.len()];
    for (caller, callees) in callees.iter().enumerate() {
        callees.iter().for_each(|&callee| callers[callee].push(caller));
    }
    let mut changed: Vec<_> = (0..traits.len()).collect();
    while let Some(callee) = changed.pop() {
        traits[callee].suspends |= traits[callee].polls && may_loop[callee];
        for &caller in &callers[callee] {
            let merged = traits[caller].or(traits[callee]);
            if std::mem::replace(&mut traits[caller], merged) != merged {
                changed.push(caller);
            }
        }
    }
    traits
}

fn may_loop(body: &Body) -> bool {
    let mut seen = vec![false; body.labels as usize];
    body.statements.iter().any(|statement| match statement {
        Statement::Label(label) => {
            seen[label.0 as usize] = true;
            false
        }
        Statement::Instruction(Instruction { opcode, operands, .. }) => {
            opcode == "brx" || matches!(operands[..], [Operand::Label(target)] if seen[target.0 as usize])
        }
        _ => false,
    })
}

/// The bytes of the longest chain of frames, or an allowance if calls can recurse.
fn deepest_stack(routines: &[Routine]) -> u64 {
    let mut callers = vec![0; routines.len()];
    routines.iter().flat_map(|routine| &routine.callees).for_each(|&callee| callers[callee] += 1);
    let mut starts = vec![0; routines.len()];
    let (mut ready, mut deepest) = (vec![0], 0);
    while let Some(index) = ready.pop() {
        let end = starts[index] + u64::from(routines[index].frame.bytes);
        deepest = deepest.max(end);
        for &callee in &routines[index].callees {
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
