//! Internal to kernweld, with no stable API: turns NVIDIA's machine code back into kernels.
//!
//! A [`Cubin`] has a [`Function`] for each kernel, a [`Disassembler`] lists its instructions, `translate` gives each
//! instruction its exact meaning, and `recover` finds the divisions and 64-bit values that the assembler took apart.
#![forbid(unsafe_code)]

mod attributes;
mod cubin;
mod forms;
mod nvdisasm;
mod recover;
mod refusal;
pub mod sass;
mod translate;

pub use cubin::{Cubin, Damaged, Function, MOST_INSTRUCTIONS};
pub use forms::accepted_forms;
pub use nvdisasm::{Disassembler, Missing};
pub use refusal::{Culprit, Refusal};

use kernweld_ir::Kernel;
use sass::{Listing, Source};
use std::collections::BTreeSet;

/// Changes whenever the lifter's source or its list of forms does, and so whenever its meaning may.
pub const VERSION: &str = env!("KERNWELD_LIFT_VERSION");

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Lifts forms that are not among the [`accepted_forms`] too, so that they can be tested.
    pub any_form: bool,
    /// Without this, a kernel that calls [`SETTING_FUNCTION`] is refused.
    pub conditions: Option<Conditions>,
    /// Leaves out calls of `printf`, which gives code that is only for analysis.
    pub skips_printing: bool,
}

/// The driver's function that sets a conditional handle.
pub const SETTING_FUNCTION: &str = "cudaGraphSetConditional";

pub(crate) const PRINTING_FUNCTION: &str = "vprintf";

/// Makes each call of [`SETTING_FUNCTION`] a store to its handle's word. A kernel that has one takes the words' address as
/// a last argument, at the first multiple of 8 after its own.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// How many there are, which is a power of two.
    pub words: u32,
    /// This is stored in place of any greater value.
    pub most: u32,
}

#[derive(Clone, Debug)]
pub struct Lifted {
    pub kernel: Kernel,
    /// Those of the instructions that it was made from.
    pub forms: BTreeSet<String>,
    /// Where the address of the words lies among its arguments, if it sets a condition.
    pub words_at: Option<u32>,
}

/// Lifts kernels, given by their cubins and names. All share a call to `nvdisasm`, so ask for many at once.
pub fn lift(disassembler: &Disassembler, kernels: &[(&Cubin, &str)], options: Options) -> Vec<Result<Lifted, Refusal>> {
    let functions: Vec<_> = kernels.iter().map(|(cubin, name)| cubin.function(name)).collect();
    let mut listings = disassembler.list(&functions.iter().flatten().collect::<Vec<_>>()).into_iter();
    let lift_one = |function: Result<Function, Refusal>| {
        let function = function?;
        lift_listing(&function, &listings.next().expect("each function has a listing")?, options)
    };
    functions.into_iter().map(lift_one).collect()
}

/// Lifts a function from what [`Disassembler::list`] gave for it.
pub fn lift_listing(function: &Function, listing: &str, options: Options) -> Result<Lifted, Refusal> {
    let listing = Listing::parse(listing)?;
    let mut inlined = BTreeSet::new();
    loop {
        let translated = translate::translate(function, &listing, &inlined, options)?;
        match recover::recover(&translated.kernel, &translated.slow_calls) {
            Ok(kernel) => {
                let wrong = |invalid| Refusal::because(format!("what it was lifted to is not valid: {invalid}"));
                kernweld_ir::verify(&kernel).map_err(wrong)?;
                return Ok(Lifted { kernel, forms: translated.forms, words_at: translated.words_at });
            }
            // Each try may uncover more, so after the first there is only one other.
            Err(unmatched) if inlined.is_empty() => inlined.extend(unmatched),
            Err(_) => inlined.extend(0..listing.instructions.len()),
        }
    }
}

/// Whether a function may run any code but its own and its subroutines'. That is known even of one that cannot be lifted.
pub fn may_call_out(function: &Function, listing: &str) -> Result<bool, Refusal> {
    let listing = Listing::parse(listing)?;
    let leaves = |instruction: &sass::Instruction| match (instruction.opcode(), &instruction.operands[..]) {
        ("CALL", [target]) if instruction.modifiers().any(|it| it == "REL") && function.relocations.is_empty() => {
            let Source::Integer(address) = target.source else { return true };
            address.checked_sub(listing.base).and_then(|offset| listing.index_at(offset)).is_none()
        }
        (opcode, _) => matches!(opcode, "CALL" | "JMP" | "JMX" | "JMXU"),
    };
    Ok(listing.instructions.iter().any(leaves))
}
