//! From a module to the IR, and back to PTX.

use crate::generate::Target;
use anyhow::Result;
use kernweld_ir::Kernel;
use kernweld_lift::sass::{Instruction, Listing, Operand, Source};
use kernweld_lift::{Cubin, Disassembler, Function, Options, Refusal};
use kernweld_ptx::{Item, Module, Space};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The reason that a kernel is given if it makes the lifter panic.
pub const PANIC: &str = "the lifter panics";

/// The way to the IR.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Route {
    /// Lift, as the product does
    Lift,
    /// Also lift forms that have no test yet
    AnyForm,
    /// Import the PTX, which tells the IR's faults from the lifter's
    Import,
}

pub struct Lifted {
    pub kernel: Kernel,
    pub forms: BTreeSet<String>,
    /// The kinds of operand that each opcode has in each place, which a form does not say.
    pub usages: BTreeSet<String>,
}

pub fn lift(cubin: &[u8], names: &[&str], route: Route) -> Result<Vec<Result<Lifted, Refusal>>> {
    let (cubin, options) =
        (Cubin::parse(cubin)?, Options { any_form: route == Route::AnyForm, conditions: None, skips_printing: false });
    let functions: Vec<_> = names.iter().map(|name| cubin.function(name)).collect();
    let mut listings = Disassembler::find()?.list(&functions.iter().flatten().collect::<Vec<_>>()).into_iter();
    let lift_next = |function: Result<Function, Refusal>| {
        let (function, listing) = (function?, listings.next().expect("each function has a listing")?);
        let lifted = catch_unwind(AssertUnwindSafe(|| kernweld_lift::lift_listing(&function, &listing, options)));
        let kernweld_lift::Lifted { kernel, forms, .. } = lifted.map_err(|_| refusal(PANIC))??;
        let usages = Listing::parse(&listing)?.instructions.iter().flat_map(usages).collect();
        Ok(Lifted { kernel, forms, usages })
    };
    Ok(functions.into_iter().map(lift_next).collect())
}

pub fn import(ptx: &str, names: &[&str]) -> Result<Vec<Result<Lifted, Refusal>>> {
    let module = kernweld_ptx::parse(ptx)?;
    let import = |name: &&str| {
        let kernel = kernweld_ir::ptx::import(&module, name).map_err(refusal)?.kernel;
        Ok(Lifted { kernel, forms: BTreeSet::new(), usages: BTreeSet::new() })
    };
    Ok(names.iter().map(import).collect())
}

fn refusal(reason: impl ToString) -> Refusal {
    Refusal { reason: reason.to_string(), instruction: None, is_transient: false }
}

fn usages(instruction: &Instruction) -> Vec<String> {
    let usage = |(place, operand): (usize, &Operand)| {
        let source = match operand.source {
            Source::Register(register) if register.is_predicate() && register.is_fixed() => "true",
            Source::Register(register) if register.is_predicate() => "predicate",
            // The lifter reads every opcode's registers and constants in one way.
            Source::Register(_) | Source::Constant { .. } => "word",
            Source::Integer(_) | Source::Float(_) => "literal",
            Source::Address(address) if address.uniform.is_some() => "uniform address",
            Source::Address(address) => address.suffix,
            Source::Name(name) => name,
        };
        let Operand { negated, absolute, inverted, part, .. } = operand;
        format!("{} {place} {source} {part} {:?}", instruction.opcode(), [negated, absolute, inverted])
    };
    instruction.operands.iter().enumerate().map(usage).collect()
}

/// One module for them all, since `ptxas` takes longer to start than to assemble a small kernel.
pub fn export<'a>(kernels: impl IntoIterator<Item = &'a Kernel>, target: Target) -> String {
    let module =
        |items| Module { version: (9, 0), target: vec![format!("sm_{}", target.sm).into()], address_size: 64, items };
    let heading_bytes = module(Vec::new()).to_string().len();
    let (mut common, mut text) = (Vec::new(), String::new());
    for kernel in kernels {
        let (own, others): (Vec<_>, _) = kernweld_ir::ptx::export(kernel).items.into_iter().partition(is_own);
        common.extend(others.into_iter().filter(|item| !common.contains(item)).collect::<Vec<_>>());

        // Each calls its shared memory by the same name.
        let shared = own
            .iter()
            .find_map(|item| if let Item::Variable(shared) = item { Some(shared.name.clone()) } else { None });
        let own = module(own).to_string().split_off(heading_bytes);
        text +=
            &shared.into_iter().fold(own, |own, name| own.replace(&*name, &format!("{}_{name}", kernel.header.name)));
    }
    module(common).to_string() + &text
}

fn is_own(item: &Item) -> bool {
    match item {
        Item::Variable(variable) => variable.space == Space::Shared,
        Item::Function(function) => function.is_kernel,
        _ => false,
    }
}
