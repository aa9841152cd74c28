//! Which handler each opcode has.

use super::{Machine, Outcome};

impl Machine<'_> {
    /// Any instruction that goes on to the next one.
    pub fn operation(&mut self) -> Outcome {
        let opcode = self.instruction().plain_opcode();
        let was_fenced = std::mem::take(&mut self.is_fenced);
        match opcode {
            "MOV" => self.copy(),
            "R2UR" => self.make_uniform(),
            "S2R" | "CS2R" => self.special(),
            "LDC" => self.load_constant(),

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
            "R2P" => self.restore_predicates(),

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
            "VOTE" => self.branching(Self::vote),
            "ELECT" => self.branching(Self::elect),
            "MATCH" => self.branching(Self::match_lanes),
            "REDUX" | "CREDUX" => self.branching(Self::reduce_lanes),
            "ACQBULK" | "PREEXIT" => self.branching(|machine| machine.grid_dependency(opcode)),

            "HMMA" | "IMMA" | "DMMA" => self.branching(|machine| machine.multiply_matrices(opcode)),
            "LDSM" | "STSM" => self.branching(|machine| machine.access_matrices(opcode)),
            "MOVM" => self.branching(Self::transpose_matrix),

            "BSSY" | "BSYNC" | "BREAK" | "BMOV" | "ENDCOLLECTIVE" | "BRA" => self.convergence(opcode),
            "CALL" => self.set_condition(),
            "YIELD" | "NANOSLEEP" | "LEPC" => self.scheduling(opcode),
            _ => Err("the instruction is not known".into()),
        }
    }
}
