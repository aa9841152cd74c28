//! A second form of a step, for when every lane runs.
//!
//! Without AVX-512, each access under a mask first tests whether it needs one. Behind a kernel's bounds check nearly every
//! warp is whole, so one test before the step saves them all. Both forms do the same for such a warp.

use super::Translator;
use super::shape::ALL;
use crate::codegen::pauses;
use crate::codegen::vector::ir::Val;
use cranelift_codegen::ir::condcodes::IntCC;
use kernweld_ir::Class;

/// These bound what the copies add to the time that a kernel takes to compile.
pub const MOST_COPIES: usize = 4;
const LONGEST: usize = 96;

/// With fewer, the one test saves too little.
const FEWEST_ACCESSES: usize = 3;

impl Translator<'_> {
    /// Branches on whether `lanes` are the whole warp, if the step gains by that. The blocks are for when they are, and not.
    pub fn branch_if_whole(&mut self, step: usize, lanes: Val) -> Option<[usize; 2]> {
        let code = self.code;
        // A loop is translated several times, and its lanes are more often parted.
        if self.copies_left == 0 || code.known(lanes).is_some() || code.is_in_loop() || !self.mostly_accesses(step) {
            return None;
        }
        let is_whole = code.compare(IntCC::Equal, 32, lanes, code.constant(ALL));
        self.copies_left -= 1;
        code.known(is_whole).is_none().then(|| code.branch(is_whole))
    }

    /// Whether a step is short, has several loads and stores, and otherwise only computes.
    fn mostly_accesses(&self, step: usize) -> bool {
        let body = || self.routine.function.code.body(self.steps.all[step].block);
        let is_plain = |class| matches!(class, Class::Pure | Class::Load | Class::Store);
        body().count() <= LONGEST
            && body().all(|it| is_plain(it.op.class()) && !pauses::waits(it))
            && body().filter(|it| it.op.access().is_some()).count() >= FEWEST_ACCESSES
    }
}
