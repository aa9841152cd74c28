//! Barriers, and what the lanes of a warp do together.
//!
//! A shuffle or a vote in machine code has no mask: it takes the lanes that happen to be together, and the code before
//! it brings the right ones together. PTX needs the mask back. The cubin lists each instruction that was a `.sync` one,
//! with the register that holds its mask, and that includes a `__syncwarp` that became a `NOP`. Where the assembler
//! wrote both a quick path for a warp that is together and one with a `WARPSYNC` for each step, only the second is lifted.

use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::sass::{File, Register, Source};
use Type::{B32, B64, Bool};
use kernweld_ir::*;

/// In the cubin's list: the mask is in no register, or its high byte gives a file and the rest a register of it.
const NO_REGISTER: u32 = u32::MAX;
const FILES: [(u32, File); 2] = [(0x05, File::General), (0x0b, File::Uniform)];
/// A register that no code can name, for the result of the last barrier that reduced a predicate.
const BARRIER_RESULT: Register = Register { file: File::Uniform, index: 254 };

impl Machine<'_> {
    fn listed_mask(&self) -> Option<u32> {
        self.function.attributes.synced.get(&self.instruction().offset).copied()
    }

    fn was_brought_together(&self) -> Option<Value> {
        self.registers.known.together.filter(|_| self.is_in_routine || self.is_collective)
    }

    /// The lanes that take part in the instruction at hand.
    fn lanes(&mut self) -> Outcome<Value> {
        let together = self.registers.known.together;
        Ok(match self.listed_mask() {
            _ if self.is_collective => together.ok_or("its mask is not known")?,
            Some(NO_REGISTER) => match together.filter(|&lanes| self.ir.constant(lanes).is_some()) {
                // Before sm_90 the list leaves out constant masks.
                Some(lanes) if self.function.sm() < 90 => lanes,
                _ => self.literal(u32::MAX),
            },
            Some(listed) => {
                let file = FILES.iter().find(|file| file.0 == listed >> 24).map(|file| file.1);
                let (file, index) = file.zip(u8::try_from(listed & 0xff_ffff).ok()).ok_or("its mask is not known")?;
                self.read(Register { file, index })
            }
            // The assembler's own, as when it gathers a warp's atomics into one.
            None => match self.was_brought_together().or(self.registers.known.active) {
                Some(lanes) => lanes,
                None => self.active_lanes(),
            },
        })
    }

    fn active_lanes(&mut self) -> Value {
        let lanes = self.ir.emit(Op::ActiveLanes, &[B32], &[], None)[0];
        self.registers.known.active = Some(lanes);
        lanes
    }

    /// `WARPSYNC [mask], [where a collective ends]`
    pub fn synchronise_warp(&mut self) -> Outcome {
        self.allow(&["EXCLUSIVE"]);
        let lanes = if self.has("ALL") { self.literal(u32::MAX) } else { self.integer(B32)? };
        self.registers.known.together = Some(lanes);
        if self.has("COLLECTIVE") {
            self.immediate()?;
            self.is_collective = true;
        }
        if self.listed_mask().is_some() || !self.is_before_meeting() {
            self.ir.emit(Op::WarpSync, &[], &[lanes], None);
        }
        Ok(())
    }

    /// Whether the instruction that a `WARPSYNC` is there for comes soon. That one waits for its lanes by itself.
    fn is_before_meeting(&self) -> bool {
        for next in self.listing.instructions.iter().skip(self.index + 1).take(8) {
            match next.opcode() {
                "SHFL" | "VOTE" | "VOTEU" | "MATCH" | "REDUX" | "ELECT" | "BAR" => return next.guard.is_none(),
                "NOP" if self.function.attributes.synced.contains_key(&next.offset) => return next.guard.is_none(),
                "MOV" | "IMAD" | "SHF" | "LOP3" | "FLO" | "ISETP" | "R2UR" | "IADD3" | "VIADD" => {}
                _ => break,
            }
        }
        false
    }

    pub fn nothing(&mut self) -> Outcome {
        if self.listed_mask().is_some() {
            let lanes = self.lanes()?;
            self.ir.emit(Op::WarpSync, &[], &[lanes], None);
        }
        Ok(())
    }

    /// What parts a warp and brings it together again. The assembler will work that out anew.
    pub fn convergence(&mut self, opcode: &str) -> Outcome {
        self.allow(&["RECONVERGENT", "RELIABLE"]);
        match opcode {
            "BRA" => self.needs("CONV")?,
            "BSYNC" | "ENDCOLLECTIVE" => (self.registers.known.together, self.is_collective) = (None, false),
            "BMOV" => {
                self.needs("32")?;
                self.allow(&["CLEAR"]);
                let is_barrier = |source| matches!(source, Source::Name(name) if name.starts_with('B'));
                if !self.operands.iter().any(|operand| is_barrier(operand.source)) {
                    return Err(ODD_OPERAND.into());
                }
                if let Ok(to) = self.register() {
                    let zero = self.literal(0);
                    self.set(to, zero)?;
                }
            }
            _ => {}
        }
        self.registers.known.active = None;
        self.operands = &[];
        Ok(())
    }

    /// `R2UR [p], d, a`. Whether the lanes agree on `a`, which `p` tells, is only asked before a `BRA.DIV`.
    pub fn make_uniform(&mut self) -> Outcome {
        if let Some(flag) = self.optional_predicate_register()? {
            let unknown = self.unknowable("whether a warp's lanes agree");
            let unknown = self.is_not_zero(unknown);
            self.set(flag, unknown)?;
        }
        self.copy()
    }

    /// The guard of a `BRA.DIV` is part of its test of the warp, so the branch is taken whatever it is.
    pub fn check_compares_masks(&self, guard: Value) -> Outcome {
        let mut pending = vec![guard];
        for _ in 0..32 {
            let Some(source) = pending.pop().and_then(|value| self.ir.source(value)) else { continue };
            match &source.op {
                Op::Address(_) | Op::Native(Native { op: NativeOp::Match, .. }) => return Ok(()),
                _ => pending.extend(source.inputs()),
            }
        }
        Err("its guard does not compare the lanes' masks".into())
    }

    /// `ELECT p, lane, PT` picks the lowest lane.
    pub fn elect(&mut self) -> Outcome {
        let (flag, to, stands) = (self.predicate_register()?, self.register()?, self.predicate()?);
        if self.ir.constant(stands) != Some(1) {
            return Err(ODD_OPERAND.into());
        }
        let lanes = self.lanes()?;
        let present = self.ir.emit(Op::Vote(Vote::Ballot), &[B32], &[stands, lanes], None)[0];
        let reversed = self.ir.pure(Op::Unary(Unary::Reverse), B32, &[present]);
        let lowest = self.ir.pure(Op::Unary(Unary::LeadingZeros), B32, &[reversed]);
        let own = self.ir.pure(Op::Special(Special::Lane), B32, &[]);
        let is_elected = self.ir.compare(Test::Equal, own, lowest);
        self.set(flag, is_elected)?;
        self.set(to, lowest)
    }

    /// `SHFL p, d, a, lane, clamp`
    pub fn shuffle(&mut self) -> Outcome {
        let kinds =
            [("IDX", Shuffle::Index), ("UP", Shuffle::Up), ("DOWN", Shuffle::Down), ("BFLY", Shuffle::Butterfly)];
        let (kind, flag, to) = (self.needs_one_of(&kinds)?, self.predicate_register()?, self.register()?);
        let operands = [self.word()?, self.word()?, self.word()?, self.lanes()?];
        let types: &[Type] = if flag.is_fixed() { &[B32] } else { &[B32, Bool] };
        let results = self.ir.emit(Op::Shuffle(kind), types, &operands, None);
        [to, flag].into_iter().zip(results).try_for_each(|(to, result)| self.set(to, result))
    }

    /// `VOTE [ballot], p, a`
    pub fn vote(&mut self) -> Outcome {
        let kind = self.needs_one_of(&[("ALL", Vote::All), ("ANY", Vote::Any), ("EQ", Vote::Same)])?;
        let ballot = if self.is_at_predicate() { None } else { Some(self.register()?) }.filter(|to| !to.is_fixed());
        let (flag, cast) = (self.predicate_register()?, self.predicate()?);
        let is_own = self.listed_mask().is_none() && self.was_brought_together().is_none();
        if let (true, Some(to), Some(1), true) = (is_own, ballot, self.ir.constant(cast), flag.is_fixed()) {
            let lanes = self.active_lanes();
            return self.set(to, lanes);
        }
        let lanes = self.lanes()?;
        for (to, kind, ty) in [(ballot, Vote::Ballot, B32), (Some(flag).filter(|flag| !flag.is_fixed()), kind, Bool)] {
            if let Some(to) = to {
                let result = self.ir.emit(Op::Vote(kind), &[ty], &[cast, lanes], None)[0];
                self.set(to, result)?;
            }
        }
        Ok(())
    }

    /// `MATCH [p], d, a`
    pub fn match_lanes(&mut self) -> Outcome {
        let kind = self.needs_one_of(&[("ANY", "any"), ("ALL", "all")])?;
        let ty = if self.has("U64") { B64 } else { B32 };
        let flag = if kind == "all" { self.optional_predicate_register()? } else { None };
        let (to, operands) = (self.register()?, [self.plain(ty)?, self.lanes()?]);
        let lanes = self.native(NativeOp::Match, &format!("{kind}.sync.{}", ty.word()), "r_r_i", &[B32], &operands)[0];
        let all_agree = self.is_not_zero(lanes);
        flag.map_or(Ok(()), |flag| self.set(flag, all_agree))?;
        self.set(to, lanes)
    }

    /// `REDUX d, a`
    pub fn reduce_lanes(&mut self) -> Outcome {
        let sign = if self.has("S32") { "s32" } else { "u32" };
        let modifiers = match self.one_of(&[("SUM", "add"), ("MIN", "min"), ("MAX", "max")]) {
            Some(op) => format!("sync.{op}.{sign}"),
            None => format!("sync.{}.b32", self.one_of(&[("OR", "or"), ("XOR", "xor")]).unwrap_or("and")),
        };
        let (to, operands) = (self.register()?, [self.word()?, self.lanes()?]);
        let result = self.native(NativeOp::Redux, &modifiers, "r_r_i", &[B32], &operands)[0];
        self.set(to, result)
    }

    /// `BAR id, [threads], [p]`
    pub fn barrier(&mut self) -> Outcome {
        self.allow(&["DEFER_BLOCKING"]);
        let kind = match self.one_of(&[("SYNC", Barrier::Sync), ("ARV", Barrier::Arrive)]) {
            Some(kind) => kind,
            None => {
                self.needs("RED")?;
                self.needs_one_of(&[("POPC", Barrier::Count), ("AND", Barrier::All), ("OR", Barrier::Any)])?
            }
        };
        // One register holds both numbers, with the threads in its high half.
        let is_packed = matches!(self.operands, [a, b, ..] if a.register().is_some() && a.source == b.source);
        let id = self.word()?;
        let mut operands: Values = [self.ir.with_literal(Binary::And, id, 0xf)].into_iter().collect();
        if !self.operands.is_empty() && !self.is_at_predicate() {
            let word = self.word()?;
            let threads = self.ir.with_literal(Binary::Shr(Sign::Unsigned), word, if is_packed { 16 } else { 0 });
            operands.extend(Some(threads).filter(|&threads| self.ir.constant(threads) != Some(0)));
        }
        if kind.reduces() {
            operands.push(self.predicate()?);
        }
        let company = if self.was_brought_together().is_some() { Company::Apart } else { Company::Together };
        let types: &[Type] = match kind {
            Barrier::Sync | Barrier::Arrive => &[],
            Barrier::Count => &[B32],
            Barrier::All | Barrier::Any => &[Bool],
        };
        for result in self.ir.emit(Op::Barrier(kind, company), types, &operands, None) {
            let result = self.count(result);
            self.set(BARRIER_RESULT, result)?;
        }
        if company == Company::Together {
            self.registers.known.together = None;
        }
        Ok(())
    }

    /// `B2R.RESULT count, [p]`
    pub fn barrier_result(&mut self) -> Outcome {
        self.needs("RESULT")?;
        let (to, flag, result) = (self.register()?, self.optional_predicate_register()?, self.read(BARRIER_RESULT));
        let holds = self.is_not_zero(result);
        flag.map_or(Ok(()), |flag| self.set(flag, holds))?;
        self.set(to, result)
    }

    pub fn grid_dependency(&mut self, opcode: &str) -> Outcome {
        self.ir.emit(if opcode == "ACQBULK" { Op::AwaitGrid } else { Op::ReleaseGrid }, &[], &[], None);
        Ok(())
    }
}
