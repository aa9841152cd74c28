//! Gives each instruction its exact meaning, on 32-bit registers. Nothing here looks for what the source said.
//!
//! An instruction's handler takes its modifiers and operands one by one. Any that are left over refuse it.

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
mod operands;
mod registers;
mod routines;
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

pub struct Translated {
    pub kernel: Kernel,
    /// The calls that the kernel has only a stand-in for.
    pub slow_calls: Vec<SlowCall>,
    pub forms: BTreeSet<String>,
}

struct Machine<'a> {
    ir: Builder<'static>,
    function: &'a Function<'a>,
    listing: &'a Listing<'a>,
    options: Options,
    registers: Registers,
    symbols: constants::Symbols<'a>,
    windows: memory::Windows,
    slow_calls: Vec<SlowCall>,
    forms: BTreeSet<Cow<'a, str>>,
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
    let mut machine = Machine::new(function, listing, options)?;
    let summaries = routines::summarise(&machine, inlined);
    let nodes = flow::cut(function, listing, &|index| summaries.contains_key(&index))?;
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
    let Machine { ir, symbols, slow_calls, forms, .. } = machine;
    let kernel = ir.finish();
    symbols.check_unused(&kernel)?;
    Ok(Translated { kernel, slow_calls, forms: forms.into_iter().map(Cow::into_owned).collect() })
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
        shared_bytes: function.shared_bytes.saturating_sub(memory::reserved_shared(sm)),
        local_bytes: function.stack_bytes.next_multiple_of(16),
        block: attributes.required_threads.filter(|shape| shape.iter().all(|size| (1..=1024).contains(size))),
        max_threads: threads.map_or(0, |shape| shape.into_iter().fold(1, u32::saturating_mul).min(1024)),
        ..Header::new(function.name)
    })
}

impl<'a> Machine<'a> {
    fn new(function: &'a Function<'a>, listing: &'a Listing<'a>, options: Options) -> Result<Self, Refusal> {
        Ok(Machine {
            symbols: constants::Symbols::new(function)?,
            windows: memory::Windows::of(function, listing),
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
            symbols: constants::Symbols::default(),
            windows: memory::Windows::default(),
            slow_calls: Vec::new(),
            forms: BTreeSet::new(),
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

    /// Any instruction that goes on to the next one.
    fn operation(&mut self) -> Outcome {
        let opcode = self.instruction().opcode();
        // A warp has one copy of each uniform register, and only ever puts into it what all its lanes would.
        let opcode = opcode.strip_prefix('U').filter(|plain| !plain.starts_with("TMA")).unwrap_or(opcode);
        let was_fenced = std::mem::take(&mut self.is_fenced);
        match opcode {
            "MOV" => self.copy(),
            "R2UR" => self.make_uniform(),
            "S2R" | "S2UR" | "CS2R" | "CS2UR" => self.special(),
            "LDC" | "LDCU" => self.load_constant(),

            "IADD3" | "IADD" => self.add(),
            "VIADD" => self.vector_add(),
            "LEA" => self.shift_and_add(),
            "IMAD" => self.multiply_and_add(),
            "ISETP" => self.compare_integers(),
            "IMNMX" | "VIMNMX" | "VIMNMX3" | "VIADDMNMX" => self.extreme_integer(opcode),
            "IABS" => self.absolute(),
            "VABSDIFF" | "VABSDIFF4" => self.absolute_difference(opcode),
            "IDP" => self.dot_product(),

            "LOP3" => self.logic(),
            "PLOP3" => self.predicate_logic(),
            "SEL" => self.select(),
            "SHF" => self.funnel_shift(),
            "PRMT" => self.permute(),
            "SGXT" => self.extend_field(),
            "BMSK" => self.bit_mask(),
            "POPC" | "BREV" | "FLO" => self.count_bits(opcode),
            "P2R" => self.save_predicates(),
            "R2P" | "R2UP" => self.restore_predicates(),

            "FADD" | "FMUL" | "FFMA" | "DADD" | "DMUL" | "DFMA" => self.arithmetic(opcode),
            "FMNMX" | "FMNMX3" => self.extreme_float(opcode),
            "FSETP" | "DSETP" | "FSET" => self.compare_floats(opcode),
            "FSEL" => self.select_float(),
            "MUFU" => self.approximate(),
            "FCHK" => self.check_division(),

            "HADD2" | "HMUL2" | "HFMA2" => self.half_arithmetic(opcode),
            "HMNMX2" => self.extreme_halves(),
            "HSETP2" | "HSET2" => self.compare_halves(opcode),

            "I2F" | "I2FP" => self.integer_to_float(),
            "F2I" => self.float_to_integer(),
            "F2F" => self.float_to_float(),
            "FRND" => self.round(),
            "F2FP" => self.pack_floats(),
            "F2IP" => self.pack_bytes(),
            "I2I" => self.saturate(),
            "I2IP" => self.pack_integers(),

            "LD" | "LDG" | "LDS" | "LDL" => self.load(opcode),
            "ST" | "STG" | "STS" | "STL" => self.store(opcode),
            "ATOM" | "ATOMG" | "ATOMS" | "RED" | "REDG" => self.atomic(opcode),
            "LDGSTS" => self.copy_to_shared(),
            "LDGDEPBAR" | "DEPBAR" => self.await_copies(),
            "QSPC" => self.query_space(),
            "CCTL" if self.one_of(&[("PF1", ()), ("PF2", ())]).is_some() => self.prefetch(),
            "MEMBAR" | "ERRBAR" | "CGAERRBAR" | "CCTL" => self.fence(opcode, was_fenced),

            "BAR" => self.branching(Self::barrier),
            "B2R" => self.barrier_result(),
            "WARPSYNC" => self.branching(Self::synchronise_warp),
            "NOP" => self.branching(Self::nothing),
            "SHFL" => self.branching(Self::shuffle),
            "VOTE" | "VOTEU" => self.branching(Self::vote),
            "ELECT" => self.branching(Self::elect),
            "MATCH" => self.branching(Self::match_lanes),
            "REDUX" | "CREDUX" => self.branching(Self::reduce_lanes),
            "ACQBULK" | "PREEXIT" => self.branching(|machine| machine.grid_dependency(opcode)),

            "HMMA" | "IMMA" | "DMMA" => self.branching(|machine| machine.multiply_matrices(opcode)),
            "LDSM" | "STSM" => self.branching(|machine| machine.access_matrices(opcode)),
            "MOVM" => self.branching(Self::transpose_matrix),

            "BSSY" | "BSYNC" | "BREAK" | "BMOV" | "ENDCOLLECTIVE" | "BRA" => self.convergence(opcode),
            "YIELD" | "NANOSLEEP" | "LEPC" => self.scheduling(opcode),
            _ => Err("the instruction is not known".into()),
        }
    }
}
