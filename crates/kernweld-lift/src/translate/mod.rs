//! Gives each instruction its exact meaning, on 32-bit registers. Nothing here looks for what the source said.
//!
//! An instruction's handler takes its modifiers and operands one by one. Any that are left over refuse it.

mod addresses;
mod approximate;
mod atomics;
mod conditions;
mod constants;
mod control;
mod convert;
mod float;
mod flow;
mod halves;
mod integer;
mod logic;
mod matrix;
mod memory;
mod opcodes;
mod operands;
mod registers;
mod routines;
mod sums;
mod symbols;
mod trial;
mod warp;

pub use routines::{Refined, SlowCall};

use crate::cubin::Function;
use crate::refusal::Refusal;
use crate::sass::{Instruction, Listing, Operand, Register};
use crate::{Options, forms};
use kernweld_ir::{Block, Builder, Header, Kernel, Value};
use registers::{Held, Known, Registers};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeSet;

/// Or why the instruction at hand is refused.
type Outcome<T = ()> = Result<T, Cow<'static, str>>;

const ARCHITECTURES: std::ops::RangeInclusive<u32> = 75..=121;
/// CUDA's limit.
const MOST_STACK_BYTES: u32 = 512 << 10;
/// Each may cost another translation.
const MOST_SETTINGS: usize = 64;

pub struct Translated {
    pub kernel: Kernel,
    /// The calls that the kernel has only a stand-in for.
    pub slow_calls: Vec<SlowCall>,
    pub forms: BTreeSet<String>,
    pub words_at: Option<u32>,
    /// The calls that have turned out to return, and after which nothing has been translated.
    cut_short: Vec<usize>,
}

struct Machine<'a> {
    ir: Builder<'static>,
    function: &'a Function<'a>,
    listing: &'a Listing<'a>,
    options: Options,
    registers: Registers,
    symbols: symbols::Symbols<'a>,
    windows: addresses::Windows,
    slow_calls: Vec<SlowCall>,
    forms: BTreeSet<String>,
    cut_short: Vec<usize>,
    /// In a subroutine, or between `WARPSYNC.COLLECTIVE` and its end.
    is_in_routine: bool,
    is_collective: bool,
    /// Whether nothing has happened since a fence.
    is_fenced: bool,

    /// The instruction at hand, and what of it has not been taken yet.
    index: usize,
    guard: Option<Value>,
    modifiers: SmallVec<[&'a str; 8]>,
    operands: &'a [Operand<'a>],
    /// They are put off, since an instruction may read what it overwrites.
    writes: Vec<(Register, Held)>,
}

/// The calls in `inlined`, by index, are copied in whatever they call.
pub fn translate(
    function: &Function,
    listing: &Listing,
    inlined: &BTreeSet<usize>,
    options: Options,
) -> Result<Translated, Refusal> {
    // Only translating a call shows whom it calls, and so whether it returns.
    let mut settings = BTreeSet::new();
    while settings.len() <= MOST_SETTINGS {
        let translated = translate_with(function, listing, inlined, &settings, options)?;
        if translated.cut_short.is_empty() {
            return Ok(translated);
        }
        settings.extend(translated.cut_short);
    }
    Err(Refusal::because(format!("it calls the driver in over {MOST_SETTINGS} places")))
}

/// The calls in `settings` are known to set a condition, or to print.
fn translate_with(
    function: &Function,
    listing: &Listing,
    inlined: &BTreeSet<usize>,
    settings: &BTreeSet<usize>,
    options: Options,
) -> Result<Translated, Refusal> {
    let mut machine = Machine::new(function, listing, options)?;
    let words_at = (!settings.is_empty()).then(|| machine.take_words());
    let summaries = routines::summarise(&machine, inlined);
    let nodes = flow::cut(function, listing, &|index| summaries.contains_key(&index) || settings.contains(&index))?;
    let order = flow::order(&nodes);
    let mut ranks = vec![0; nodes.len()];
    order.iter().enumerate().for_each(|(rank, &node)| ranks[node] = rank);
    let by_rank: Vec<Block> = order.iter().map(|_| machine.ir.block()).collect();
    let blocks: Vec<Block> = ranks.iter().map(|&rank| by_rank[rank]).collect();
    machine.ir.jump(blocks[0]);

    // Nothing is known at the top of a loop, since the way back has not been seen yet.
    let mut known: Vec<Option<Known>> = vec![None; nodes.len()];
    for (from, node) in nodes.iter().enumerate() {
        let tops = node.successors().into_iter().filter(|&to| ranks[to] <= ranks[from]);
        tops.for_each(|top| known[top] = Some(Known::default()));
    }
    for number in order {
        let node = &nodes[number];
        machine.ir.switch_to(blocks[number]);
        machine.registers.known = known[number].take().unwrap_or_default();
        machine.registers.known.active = None;
        (machine.is_in_routine, machine.is_fenced) = (node.is_in_routine, false);
        machine.node(node, &blocks, &summaries)?;
        for next in node.successors().into_iter().filter(|&next| ranks[next] > ranks[number]) {
            match &mut known[next] {
                Some(known) => known.meet(&machine.registers.known),
                unknown => *unknown = Some(machine.registers.known.clone()),
            }
        }
    }
    let Machine { ir, symbols, slow_calls, forms, cut_short, .. } = machine;
    let kernel = ir.finish();
    symbols.check_unused(&kernel)?;
    Ok(Translated { kernel, slow_calls, forms, words_at, cut_short })
}

fn header(function: &Function) -> Result<Header, Refusal> {
    let (sm, attributes) = (function.sm(), &function.attributes);
    if !ARCHITECTURES.contains(&sm) {
        return Err(Refusal::because(format!("machine code for sm_{sm} is not lifted")));
    }
    if attributes.has_clusters {
        return Err(Refusal::because("it is launched in clusters"));
    }
    if attributes.lacks_masks {
        return Err(Refusal::because(
            "its cubin does not give its warp instructions' masks, as CUDA 12.4's and later do",
        ));
    }
    if function.stack_bytes > MOST_STACK_BYTES {
        return Err(Refusal::because("its stack has no bound"));
    }
    let threads = attributes.required_threads.or(attributes.max_threads);
    Ok(Header {
        is_lifted: true,
        target: format!("sm_{sm}").into(),
        version: match sm {
            ..=87 | 89 | 90 => (8, 1),
            100 | 101 => (8, 6),
            120 => (8, 7),
            103 | 121 => (8, 8),
            _ => (9, 0),
        },
        argument_bytes: attributes.parameter_bytes(),
        shared_bytes: function.shared_bytes.saturating_sub(addresses::reserved_shared(sm)),
        local_bytes: function.stack_bytes.next_multiple_of(16),
        block: attributes.required_threads.filter(|shape| shape.iter().all(|size| (1..=1024).contains(size))),
        max_threads: threads.map_or(0, |shape| shape.into_iter().fold(1, u32::saturating_mul).min(1024)),
        ..Header::new(function.name)
    })
}

impl<'a> Machine<'a> {
    fn new(function: &'a Function<'a>, listing: &'a Listing<'a>, options: Options) -> Result<Self, Refusal> {
        Ok(Machine {
            symbols: symbols::Symbols::new(function)?,
            windows: addresses::Windows::of(function, listing),
            ..Machine::blank(header(function)?, function, listing, options)
        })
    }

    fn blank(header: Header, function: &'a Function<'a>, listing: &'a Listing<'a>, options: Options) -> Self {
        Machine {
            ir: Builder::new(header),
            function,
            listing,
            options,
            registers: Registers::default(),
            symbols: symbols::Symbols::default(),
            windows: addresses::Windows::default(),
            slow_calls: Vec::new(),
            forms: BTreeSet::new(),
            cut_short: Vec::new(),
            is_in_routine: false,
            is_collective: false,
            is_fenced: false,
            index: 0,
            guard: None,
            modifiers: SmallVec::new(),
            operands: &[],
            writes: Vec::new(),
        }
    }

    fn instruction(&self) -> &'a Instruction<'a> {
        &self.listing.instructions[self.index]
    }

    fn node(&mut self, node: &flow::Node, blocks: &[Block], summaries: &routines::Summaries) -> Result<(), Refusal> {
        let has_end = !matches!(node.end, flow::End::Nothing);
        for index in node.instructions.start..node.instructions.end - usize::from(has_end) {
            match summaries.get(&index) {
                Some(summary) => self.run(index, |machine| machine.summarised_call(summary))?,
                None => self.run(index, Machine::operation)?,
            };
        }
        let was_closed = has_end && self.run(node.instructions.end - 1, |machine| machine.end(node, blocks))?;
        if let (false, Some(next)) = (was_closed, node.next) {
            self.ir.jump(blocks[next]);
        }
        Ok(())
    }

    /// Translates an instruction with `handler`, and says whether it did: one whose guard never holds is passed over.
    fn run(&mut self, index: usize, handler: impl FnOnce(&mut Self) -> Outcome) -> Result<bool, Refusal> {
        (self.index, self.guard) = (index, None);
        self.try_run(handler).map_err(|why| self.instruction().refuse(why))
    }

    fn try_run(&mut self, handler: impl FnOnce(&mut Self) -> Outcome) -> Outcome<bool> {
        let instruction = self.instruction();
        if let Some(guard) = instruction.guard {
            let guard = self.predicate_of(guard)?.value;
            match self.ir.constant(guard) {
                _ if instruction.mnemonic == "BRA.DIV" => self.check_compares_masks(guard)?,
                Some(0) => return Ok(false),
                Some(_) => {}
                None => self.guard = Some(guard),
            }
        }
        if self
            .function
            .relocations
            .range(u64::from(instruction.offset)..)
            .next()
            .is_some_and(|(&at, _)| at < u64::from(instruction.offset + crate::cubin::INSTRUCTION_BYTES))
        {
            return Err("the driver changes it as it loads it".into());
        }
        (self.modifiers, self.operands) = (instruction.modifiers().collect(), &instruction.operands);
        handler(self)?;
        if let Some(modifier) = self.modifiers.first() {
            return Err(format!("the modifier {modifier} is not known").into());
        }
        if !self.operands.is_empty() {
            return Err("it has more operands than are known".into());
        }
        let form = instruction.form();
        if !self.options.any_form && !forms::is_accepted(&form) {
            return Err("this form has not been tested".into());
        }
        self.forms.insert(form);
        self.commit();
        Ok(true)
    }

    fn commit(&mut self) {
        for (register, held) in self.writes.drain(..) {
            self.registers.write(&mut self.ir, register, held, self.guard);
        }
    }

    /// For what cannot be guarded: does it in a block that is entered only where the instruction's guard holds.
    fn branching(&mut self, handler: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let Some(guard) = self.guard else { return handler(self) };
        let (inside, after, before) = (self.ir.block(), self.ir.block(), self.registers.known.clone());
        self.ir.branch(guard, inside, after);
        self.ir.switch_to(inside);
        self.registers.known.active = None;
        handler(self)?;
        self.guard = None;
        self.commit();
        self.ir.jump(after);
        self.ir.switch_to(after);
        self.registers.known.meet(&before);
        Ok(())
    }
}
