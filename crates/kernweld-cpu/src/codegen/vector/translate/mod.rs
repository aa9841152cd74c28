//! From one thread's code to a warp's. An error says why the kernel must stay scalar.

mod checks;
mod control;
mod float;
mod idle;
mod instruction;
mod integer;
mod memory;
mod shape;
mod warp;
mod whole;
mod windows;

use super::ir::{Builder, Function, Val};
use super::steps::Steps;
use crate::codegen::lower::Straight;
use crate::codegen::program::{Program, Routine};
use crate::helpers::warp_checks::Fixed;
use crate::run::team::Geometry;
use control::{Edge, Guess};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;
use shape::Shape;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Loops are translated several times, and many lanes may wait with many values. This bounds the work for each instruction.
const EFFORT: usize = 200;

struct Translator<'a> {
    code: &'a Builder,
    source: &'a Straight,
    routine: &'a Routine<'a>,
    steps: &'a Steps,
    geometry: Geometry,
    stack_bytes: u32,
    argument_bytes: usize,
    shapes: SecondaryMap<Value, Option<Shape>>,
    /// What the running lanes have written to their `Thread`, by offset.
    thread: FxHashMap<usize, Shape>,
    /// The ways to steps that are still to come.
    edges: BTreeMap<usize, Vec<Edge>>,
    /// Sets of lanes that are not empty, in the blocks that one dominates.
    occupied: FxHashMap<Val, usize>,
    /// By the step of the loop's header.
    guesses: FxHashMap<usize, Guess>,
    /// In checked code, the lanes that may use each address.
    permits: FxHashMap<Value, Val>,
    is_checked: bool,
    /// How many lanes must run for vectors to be as quick as threads.
    paying_lanes: u32,
    fixed: Vec<Arc<Fixed>>,
    budget: usize,
    /// How many more steps may have a form for whole warps.
    copies_left: usize,
}

/// Checked code points to the [`Fixed`]s.
pub fn translate(
    program: &Program,
    source: &Straight,
    geometry: Geometry,
    paying_lanes: u32,
    has_free_masks: bool,
) -> Result<(Function, Vec<Arc<Fixed>>), String> {
    let routine = &program.routines[0];
    let code = Builder::new(!program.polls);
    let mut translator = Translator {
        code: &code,
        source,
        routine,
        steps: &Steps::new(&routine.function.code)?,
        geometry,
        stack_bytes: program.stack_bytes,
        argument_bytes: routine.function.code.header.argument_bytes as usize,
        shapes: SecondaryMap::new(),
        thread: FxHashMap::default(),
        edges: BTreeMap::new(),
        occupied: FxHashMap::default(),
        guesses: FxHashMap::default(),
        permits: FxHashMap::default(),
        is_checked: program.sites.is_some(),
        paying_lanes,
        fixed: Vec::new(),
        budget: EFFORT * (source.function.dfg.num_insts() + 1000),
        copies_left: if has_free_masks || program.sites.is_some() { 0 } else { whole::MOST_COPIES },
    };
    translator.shapes[source.frame] = Some(translator.frame());
    translator.kernel(translator.first_lanes())?;
    let counts_loss = !translator.is_checked && translator.guesses.values().any(|guess| guess.parts_lanes);
    let fixed = translator.fixed;
    let mut function = Function { counts_loss, ..code.finish() };
    if !counts_loss {
        idle::stop_counting(&mut function);
    }
    Ok((function, fixed))
}

impl Translator<'_> {
    fn spend(&mut self, work: usize) -> Result<(), String> {
        self.budget = self.budget.checked_sub(work).ok_or("its control flow is too involved")?;
        Ok(())
    }
}
