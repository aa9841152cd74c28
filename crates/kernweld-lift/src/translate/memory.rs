//! Loads, stores and copies.

use super::{Machine, Outcome};
use crate::sass::CACHE_HINTS;
use Sign::{Signed, Unsigned};
use Type::{B8, B16, B32};
use kernweld_ir::*;

pub const SCOPES: [(&str, Scope); 4] =
    [("CTA", Scope::Block), ("SM", Scope::Block), ("GPU", Scope::Device), ("SYS", Scope::System)];

impl Machine<'_> {
    /// The type of each value, how many there are, and how a narrow one is extended.
    pub fn data_shape(&mut self) -> (Type, u8, Sign) {
        let narrow = [
            ("U8", (B8, 1, Unsigned)),
            ("S8", (B8, 1, Signed)),
            ("U16", (B16, 1, Unsigned)),
            ("S16", (B16, 1, Signed)),
        ];
        let words = [("64", 2), ("128", 4)];
        self.one_of(&narrow).unwrap_or_else(|| (B32, self.one_of(&words).unwrap_or(1), Unsigned))
    }

    fn access(&mut self, space: Space, is_load: bool) -> Outcome<Access> {
        self.allow(&CACHE_HINTS);
        if self.function.sm() < 80 {
            // The whole warp has the same address.
            self.allow(&["U"]);
        }
        let (plain, is_streaming) = (Access::to(space), self.has("EF"));
        // Machine code does not say which shared accesses were volatile, so all keep their order.
        if space == Space::Shared {
            return Ok(Access { order: Order::Volatile, ..plain });
        }
        if space != Space::Local && self.has("STRONG") {
            let scope = self.needs_one_of(&SCOPES)?;
            let order = match scope {
                Scope::System => return Ok(Access { order: Order::Volatile, ..plain }),
                // Acquiring within a block takes no instruction, so this may have.
                Scope::Block if is_load => Order::Acquire,
                _ => Order::Relaxed,
            };
            return Ok(Access { order, scope, ..plain });
        }
        if self.function.sm() < 80 {
            self.allow(&["SYS"]);
        }
        let is_constant = is_load && space == Space::Global && self.has("CONSTANT");
        let cache = match () {
            _ if is_constant => Cache::NonCoherent,
            _ if is_streaming && space == Space::Global => Cache::Streaming,
            _ => Cache::Usual,
        };
        Ok(Access { cache, ..plain })
    }

    /// `LDG d, [address]`
    pub fn load(&mut self, opcode: &str) -> Outcome {
        let (space, (ty, count, sign)) = (self.space(opcode)?, self.data_shape());
        let (access, to, address) = (self.access(space, true)?, self.register()?, self.address(space)?);
        let loaded = self.ir.emit(Op::Load(access), &vec![ty; count.into()], &[address], self.guard);
        let words: Values = loaded.into_iter().map(|value| self.ir.resize(value, B32, sign)).collect();
        self.set_row(to, &words)
    }

    /// `STG [address], a`
    pub fn store(&mut self, opcode: &str) -> Outcome {
        let (space, (ty, count, _)) = (self.space(opcode)?, self.data_shape());
        let (access, address, from) = (self.access(space, false)?, self.address(space)?, self.register()?);
        let values = self.read_row(from, count)?.into_iter().map(|word| self.ir.resize(word, ty, Unsigned));
        let operands: Values = [address].into_iter().chain(values).collect();
        self.ir.emit(Op::Store(access), &[], &operands, self.guard);
        Ok(())
    }

    /// `LDGSTS [shared], [global], [p]` copies, or stores zeros unless `p`. It may finish at once, and here it does.
    pub fn copy_to_shared(&mut self) -> Outcome {
        self.needs("E")?;
        self.allow(&CACHE_HINTS);
        let count = self.one_of(&[("64", 2), ("128", 4)]).unwrap_or(1);
        let cache = if self.has("BYPASS") { Cache::Global } else { Cache::Usual };
        let (to, mut from) = (self.address(Space::Shared)?, self.address(Space::Global)?);
        // The address's low bits then say how many bytes at the end are zeros.
        let zeros = self.has("ZFILL").then(|| {
            let low = self.ir.halves(from)[0];
            from = self.ir.with_literal(Binary::And, from, !(4 * count as u64 - 1));
            self.ir.with_literal(Binary::And, low, 4 * count as u64 - 1)
        });
        let reads = if self.is_at_predicate() { Some(self.predicate()?) } else { None };
        let reads = reads.into_iter().chain(self.guard).reduce(|a, b| self.ir.binary(Binary::And, a, b));
        let mut words =
            self.ir.emit(Op::Load(Access { cache, ..Access::to(Space::Global) }), &vec![B32; count], &[from], reads);
        if let Some(zeros) = zeros {
            (0..)
                .zip(words.iter_mut().rev())
                .for_each(|(after, word)| *word = self.without_last_bytes(*word, zeros, after));
        }
        let (access, operands) =
            (self.access(Space::Shared, false)?, [to].into_iter().chain(words).collect::<Values>());
        self.ir.emit(Op::Store(access), &[], &operands, self.guard);
        Ok(())
    }

    /// Clears those of the last `zeros` bytes that lie in a word with `after` words after it.
    fn without_last_bytes(&mut self, word: Value, zeros: Value, after: u64) -> Value {
        let own = self.ir.with_literal(Binary::Sub, zeros, 4 * after);
        let own = self.ir.with_literal(Binary::Max(Signed), own, 0);
        let (bits, ones) = (self.ir.with_literal(Binary::Shl, own, 3), self.literal(u32::MAX));
        let kept = self.ir.binary(Binary::Shr(Unsigned), ones, bits);
        self.ir.binary(Binary::And, word, kept)
    }

    /// It changes only the time that a later load takes.
    pub fn prefetch(&mut self) -> Outcome {
        self.needs("E")?;
        self.address(Space::Global).map(drop)
    }

    /// Waits for copies or loads in flight, of which the lifted kernel has none that it would not wait for.
    pub fn await_copies(&mut self) -> Outcome {
        self.allow(&["LE"]);
        self.operands = &[];
        Ok(())
    }
}
