//! Loads, stores, atomics and fences.
//!
//! Registers hold shared and local addresses as the machine code has them, and each access adds where that memory
//! now starts.

use super::constants::Layout;
use super::operands::ODD_OPERAND;
use super::{Machine, Outcome};
use crate::cubin::Function;
use crate::sass::{Address, Listing, Source};
use Sign::{Signed, Unsigned};
use Type::{B8, B16, B32, B64};
use kernweld_ir::*;

const SCOPES: [(&str, Scope); 4] =
    [("CTA", Scope::Block), ("SM", Scope::Block), ("GPU", Scope::Device), ("SYS", Scope::System)];
/// What to keep in the caches, and how much to fetch.
const HINTS: [&str; 8] = ["EL", "EU", "LU", "NA", "EN", "LTC64B", "LTC128B", "LTC256B"];
const ATOMICS: [(&str, Atomic); 11] = [
    ("ADD", Atomic::Add),
    ("MIN", Atomic::Min),
    ("MAX", Atomic::Max),
    ("INC", Atomic::Increment),
    ("DEC", Atomic::Decrement),
    ("AND", Atomic::And),
    ("OR", Atomic::Or),
    ("XOR", Atomic::Xor),
    ("EXCH", Atomic::Exchange),
    ("CAS", Atomic::CompareExchange),
    ("CAST", Atomic::CompareExchange),
];
/// Each with how many there are.
const ATOMIC_NUMBERS: [(&str, (Number, u8)); 13] = [
    ("S32", (Number::S32, 1)),
    ("64", (Number::U64, 1)),
    ("S64", (Number::S64, 1)),
    ("F64", (Number::F64, 1)),
    ("F32", (Number::F32, 1)),
    ("F32x2", (Number::F32, 2)),
    ("F32x4", (Number::F32, 4)),
    ("F16x2", (Number::F16x2, 1)),
    ("F16x4", (Number::F16x2, 2)),
    ("F16x8", (Number::F16x2, 4)),
    ("BF16x2", (Number::Bf16x2, 1)),
    ("BF16x4", (Number::Bf16x2, 2)),
    ("BF16x8", (Number::Bf16x2, 4)),
];

/// The bytes at the start of a block's shared memory that are the driver's.
pub fn reserved_shared(sm: u32) -> u32 {
    if sm >= 90 { 1024 } else { 0 }
}

/// Whether a kernel can make generic addresses of other memory than global.
#[derive(Default)]
pub struct Windows {
    has_any: bool,
    /// It makes them from shared addresses as the machine code has them.
    has_raw_shared: bool,
}

impl Windows {
    pub fn of(function: &Function, listing: &Listing) -> Windows {
        let (layout, mut windows) = (Layout::of(function.sm()), Windows::default());
        for operand in listing.instructions.iter().flat_map(|instruction| &instruction.operands) {
            windows.has_raw_shared |= operand.source == Source::Name("SR_SWINHI");
            if let Source::Constant { bank: 0, offset, .. } = operand.source {
                windows.has_any |=
                    [layout.shared_window, Some(layout.local_window)].contains(&Some(offset as u32 & !7));
            }
        }
        Windows { has_any: windows.has_any || windows.has_raw_shared, ..windows }
    }
}

impl Machine<'_> {
    /// The generic address of the start of shared or local memory.
    pub fn window(&mut self, space: Space) -> Value {
        let (region, ty) = if space == Space::Shared { (Region::Shared, B32) } else { (Region::Local, B64) };
        let start = self.ir.pure(Op::Address(region), ty, &[]);
        self.ir.pure(Op::ToGeneric(space), B64, &[start])
    }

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

    /// The space that an opcode addresses, by its last letter.
    fn space(&mut self, opcode: &str) -> Outcome<Space> {
        Ok(match opcode {
            "LDS" | "STS" | "ATOMS" => Space::Shared,
            "LDL" | "STL" => Space::Local,
            _ if opcode.ends_with('G') || !self.windows.has_any => self.needs("E").map(|()| Space::Global)?,
            _ => self.needs("E").map(|()| Space::Generic)?,
        })
    }

    pub fn address(&mut self, space: Space) -> Outcome<Value> {
        let operand = self.operand()?;
        let (Source::Address(address), true) = (operand.source, operand.is_plain()) else {
            return Err(ODD_OPERAND.into());
        };
        match space {
            Space::Shared => self.narrow_address(address).map(|address| self.in_shared(address)),
            Space::Local => {
                let (offset, start) =
                    (self.narrow_address(address)?, self.ir.pure(Op::Address(Region::Local), B64, &[]));
                let offset = self.ir.resize(offset, B64, Unsigned);
                Ok(self.ir.binary(Binary::Add, start, offset))
            }
            Space::Generic if self.windows.has_raw_shared => {
                let (address, window) = (self.wide_address(address)?, self.window(Space::Shared));
                let ([low, high], [_, window]) = (self.ir.halves(address), self.ir.halves(window));
                let (is_shared, shared) = (self.ir.compare(Test::Equal, high, window), self.in_shared(low));
                let moved = self.ir.pure(Op::ToGeneric(Space::Shared), B64, &[shared]);
                Ok(self.ir.select(is_shared, moved, address))
            }
            Space::Generic | Space::Global => self.wide_address(address),
        }
    }

    fn in_shared(&mut self, address: Value) -> Value {
        let offset = self.ir.with_literal(Binary::Sub, address, reserved_shared(self.function.sm()).into());
        let start = self.ir.pure(Op::Address(Region::Shared), B32, &[]);
        self.ir.binary(Binary::Add, start, offset)
    }

    fn narrow_address(&mut self, address: Address) -> Outcome<Value> {
        let scale = ["", "", "X4", "X8", "X16"].iter().position(|suffix| *suffix == address.suffix);
        let scale = scale.filter(|_| address.descriptor.is_none()).ok_or(ODD_OPERAND)?;
        let mut total = self.literal(0);
        for (register, shift) in [(address.base, scale), (address.uniform, 0)] {
            if let Some(register) = register {
                let word = self.read(register);
                let scaled = self.ir.with_literal(Binary::Shl, word, shift as u64);
                total = self.ir.binary(Binary::Add, total, scaled);
            }
        }
        Ok(self.ir.with_literal(Binary::Add, total, address.offset as u64))
    }

    /// A descriptor holds only a cache policy.
    fn wide_address(&mut self, address: Address) -> Outcome<Value> {
        let mut total = match (address.base, address.suffix) {
            (Some(base), "64") => self.read_pair(base)?,
            (Some(base), "") if address.uniform.is_none() => self.read_pair(base)?,
            (Some(base), "U32") => {
                let word = self.read(base);
                self.ir.resize(word, B64, Unsigned)
            }
            (None, _) => self.ir.literal(B64, 0),
            _ => return Err(ODD_OPERAND.into()),
        };
        if let Some(uniform) = address.uniform {
            let start = self.read_pair(uniform)?;
            total = self.ir.binary(Binary::Add, start, total);
        }
        Ok(self.ir.with_literal(Binary::Add, total, address.offset as u64))
    }

    fn access(&mut self, space: Space, is_load: bool) -> Outcome<Access> {
        self.allow(&HINTS);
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

    /// `ATOM [p], d, [address], a, [b]`, and `RED [address], a`.
    ///
    /// `p` says that the hardware could do it in that space, and if not the code goes on to do it another way. PTX's
    /// atomics work in every space. `CAST` is a compare-exchange that gives only whether it stored.
    pub fn atomic(&mut self, opcode: &str) -> Outcome {
        let (space, only_tells) = (self.space(opcode)?, self.modifiers.contains(&"CAST"));
        let counts_lanes = opcode == "ATOMS" && self.has("POPC");
        let atomic = self.needs_one_of(&ATOMICS)?;
        let (number, lanes) = self.atomic_number(atomic, space)?;
        let scope = match space {
            Space::Shared => Scope::Block,
            _ if only_tells && !self.modifiers.contains(&"STRONG") => Scope::Block,
            _ => self.needs("STRONG").and_then(|()| self.needs_one_of(&SCOPES))?,
        };
        self.allow(if only_tells { &["SPIN"] } else { &HINTS });
        let flag = self.optional_predicate_register()?;
        let has_result = opcode.starts_with("ATOM") && !(only_tells && self.is_at_address());
        let to = has_result.then(|| self.register()).transpose()?.filter(|to| !to.is_fixed());
        let mut operands: Values = [self.address(space)?].into_iter().collect();
        let atomic = if counts_lanes {
            // Each lane adds one, and the hardware counts them.
            if atomic != Atomic::Increment || to.is_some() || !self.has("32") {
                return Err("what it gives each lane is not known".into());
            }
            operands.push(self.literal(1));
            Atomic::Add
        } else {
            for _ in 0..1 + usize::from(atomic == Atomic::CompareExchange) {
                let first = self.register()?;
                match number.ty() {
                    B64 => operands.push(self.read_pair(first)?),
                    _ => operands.extend(self.read_row(first, lanes)?),
                }
            }
            atomic
        };

        let order = if scope == Scope::Block && to.is_some() { Order::Acquire } else { Order::Relaxed };
        let op = Op::Atomic(atomic, number, Access { order, scope, ..Access::to(space) });
        let mut results = self.ir.emit(op, &vec![number.ty(); lanes.into()], &operands, self.guard);
        let mut was_done = self.ir.literal(Type::Bool, 1);
        if only_tells {
            let stored = self.ir.compare(Test::Equal, results[0], operands[1]);
            results[0] = self.count(stored);
            was_done = if has_result { was_done } else { stored };
        }
        flag.map_or(Ok(()), |flag| self.set(flag, was_done))?;
        to.map_or(Ok(()), |to| self.set_row(to, &results))
    }

    fn is_at_address(&self) -> bool {
        self.operands.first().is_some_and(|operand| matches!(operand.source, Source::Address(_)))
    }

    fn atomic_number(&mut self, atomic: Atomic, space: Space) -> Outcome<(Number, u8)> {
        let (number, lanes) = self.one_of(&ATOMIC_NUMBERS).unwrap_or((Number::U32, 1));
        if number.is_float() {
            self.needs("RN")?;
            if number == Number::F32 {
                self.needs("FTZ")?;
            }
        }
        let is_known = match atomic {
            _ if number.is_float() => atomic == Atomic::Add && space != Space::Shared,
            Atomic::Increment | Atomic::Decrement => number == Number::U32,
            _ => true,
        };
        // A sum's bits do not depend on its sign, and PTX has no signed one of 64.
        let number = if atomic == Atomic::Add && number == Number::S64 { Number::U64 } else { number };
        if is_known { Ok((number, lanes)) } else { Err("the operation is not known for this type".into()) }
    }

    /// `LDGSTS [shared], [global], [p]` copies, or stores zeros unless `p`. It may finish at once, and here it does.
    pub fn copy_to_shared(&mut self) -> Outcome {
        self.needs("E")?;
        self.allow(&HINTS);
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

    /// `QSPC p, d, [address]`: whether a generic address lies in a space.
    pub fn query_space(&mut self) -> Outcome {
        self.needs("E")?;
        // With no cluster, the only shared memory that is distributed is the block's own.
        let spaces = [("S", Space::Shared), ("D", Space::Shared), ("L", Space::Local), ("G", Space::Global)];
        let (space, flag) = (self.needs_one_of(&spaces)?, self.optional_predicate_register()?);
        let (to, address) = (self.register()?, self.address(Space::Generic)?);
        if !to.is_fixed() {
            return Err("what it gives in a register is not known".into());
        }
        let holds = self.ir.pure(Op::IsIn(space), Type::Bool, &[address]);
        flag.map_or(Ok(()), |flag| self.set(flag, holds))
    }

    /// A fence is a `MEMBAR`, perhaps waits for errors, and then empties the first cache. Acquiring is only the last.
    pub fn fence(&mut self, opcode: &str, was_fenced: bool) -> Outcome {
        let fence = match opcode {
            "MEMBAR" => {
                let order = self.needs_one_of(&[("SC", Order::Sequential), ("ALL", Order::AcquireRelease)])?;
                Some(Op::Fence(order, self.needs_one_of(&SCOPES)?))
            }
            "CCTL" => self
                .needs("IVALL")
                .map(|()| (!was_fenced).then_some(Op::Fence(Order::AcquireRelease, Scope::Device)))?,
            _ => None,
        };
        self.is_fenced = match fence {
            Some(Op::Fence(_, scope)) => scope != Scope::Block && self.guard.is_none(),
            _ => was_fenced,
        };
        let Some(fence) = fence else { return Ok(()) };
        self.branching(|machine| {
            machine.ir.emit(fence, &[], &[], None);
            Ok(())
        })
    }
}
