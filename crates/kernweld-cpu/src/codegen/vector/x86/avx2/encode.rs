//! The encodings. Masked moves are slow, stores most of all, so an access tests its lanes and makes a detour if any is
//! missing.

use super::arithmetic::BLEND_WORDS;
use super::{Access, Instruction, SPARE_VECTOR, lanes};
use crate::codegen::vector::ir::{Int, Number, Op, Scattered, Table, ones};
use crate::codegen::vector::x86::Operands;
use crate::codegen::vector::x86::assembler::{Assembler, Label, Opcode, RAX, RSP, Rm, Source, opcode, plain};
use crate::codegen::vector::x86::opcodes::{LOAD_VECTOR, STORE_VECTOR, integer, on_floats, widening};
use crate::codegen::vector::x86::scalar::{LOAD, condition};
use cranelift_codegen::ir::condcodes::IntCC;

const SPARE: Rm = Rm::Register(SPARE_VECTOR);
const UPPER_HALF: Opcode = opcode(0x66, 3, 0x39, false);
const FROM_SCALAR: u8 = 0x6e;
const TO_SCALAR: u8 = 0x7e;
/// Where two vectors can lie below the stack pointer, in the 128 bytes that a signal leaves alone.
const VALUES: i32 = -32;
const INDICES: i32 = -64;

/// An access by part of a vector, which is written after the rest of the function.
pub struct Detour {
    access: Access,
    first: u8,
    operands: Operands,
    start: Label,
    back: Label,
}

fn broadcast(wide: bool) -> Opcode {
    opcode(0x66, 2, 0x58 + u8::from(wide), false)
}

impl Assembler {
    fn long(&mut self, opcode: Opcode, register: u8, second: u8, rm: Rm) {
        self.vex(opcode, true, register, second, rm);
    }

    fn short(&mut self, opcode: Opcode, register: u8, second: u8, rm: Rm) {
        self.vex(opcode, false, register, second, rm);
    }

    pub fn clear_half(&mut self, to: u8) {
        self.short(integer(Int::Xor, false), to, to, Rm::Register(to));
    }

    fn load_lanes(&mut self, bytes: u8, to: u8, from: Rm) {
        self.long(if bytes < 4 { opcode(0x66, 2, 0x2f + 2 * bytes, false) } else { LOAD_VECTOR }, to, 0, from);
    }

    /// A lane holds nothing above its element, so packing does not saturate.
    fn store_lanes(&mut self, bytes: u8, to: Rm, from: u8) {
        if bytes >= 4 {
            return self.long(STORE_VECTOR, from, 0, to);
        }
        self.vex_with(UPPER_HALF, true, from, 0, SPARE, Some(1));
        self.short(opcode(0x66, 2, 0x2b, false), SPARE_VECTOR, from, SPARE);
        if bytes == 1 {
            self.short(opcode(0x66, 1, 0x67, false), SPARE_VECTOR, SPARE_VECTOR, SPARE);
        }
        self.short(if bytes == 1 { opcode(0x66, 1, 0xd6, false) } else { STORE_VECTOR }, SPARE_VECTOR, 0, to);
    }

    fn gather(&mut self, how: Scattered, x: &Operands) {
        let instruction = opcode(0x66, 2, 0x90 + u8::from(how.wide), how.bytes == 8);
        self.clear_half(x.result);
        self.long(instruction, x.result, SPARE_VECTOR, Rm::Indexed(x.register(0), x.register(1), how.scale, 0));
        if how.wide && how.bytes == 4 {
            self.long(widening(Number::Unsigned), x.result, 0, Rm::Register(x.result));
        }
    }

    /// Puts the bits of the lanes that are running in a register, and sets the zero flag if there are none.
    fn running(&mut self, to: u8, access: Access, first: u8, x: &Operands) {
        self.legacy(plain(LOAD, false), to, x.rm(x.sources.len() - 1));
        self.combine(6, false, to, Source::Number(u32::MAX.into()));
        self.shift(5, false, to, to, first.into());
        self.combine(4, false, to, Source::Number(ones(access.lanes())));
    }

    /// Spreads the bits of `rax` over the lanes of the spare vector.
    fn spread(&mut self, wide: bool) {
        self.short(opcode(0x66, 1, FROM_SCALAR, false), SPARE_VECTOR, 0, Rm::Register(RAX));
        self.long(broadcast(false), SPARE_VECTOR, 0, SPARE);
        self.long(integer(Int::Shl, false), SPARE_VECTOR, SPARE_VECTOR, Rm::Earlier(32 * usize::from(wide)));
    }

    /// The amounts that `spread` shifts by. They must come first in the code.
    pub fn begin_avx2(&mut self) {
        self.bytes.extend((0..8).chain((0..8).map(|word| word / 2)).flat_map(|lane: u32| (31 - lane).to_le_bytes()));
    }

    /// Runs `body` with each running lane's number in `rax`, lowest first.
    fn each_lane(&mut self, access: Access, first: u8, x: &Operands, body: impl FnOnce(&mut Assembler)) {
        let (again, done, lanes) = (self.label(), self.label(), x.counter);
        self.running(lanes, access, first, x);
        self.jump_if(condition(IntCC::Equal), done);
        self.bind(again);
        self.legacy(opcode(0xf3, 1, 0xbc, false), RAX, Rm::Register(lanes));
        body(self);
        self.short(opcode(0, 2, 0xf3, false), 1, lanes, Rm::Register(lanes));
        self.jump_if(condition(IntCC::NotEqual), again);
        self.bind(done);
    }

    /// Moves one element by way of the spare vector, and zero-extends it to a word.
    fn fetch(&mut self, bytes: u8, from: Rm) {
        if bytes >= 4 {
            return self.short(opcode(0x66, 1, FROM_SCALAR, bytes == 8), SPARE_VECTOR, 0, from);
        }
        let insert = if bytes == 1 { opcode(0x66, 3, 0x20, false) } else { opcode(0x66, 1, 0xc4, false) };
        self.clear_half(SPARE_VECTOR);
        self.vex_with(insert, false, SPARE_VECTOR, SPARE_VECTOR, from, Some(0));
    }

    fn deliver(&mut self, bytes: u8, to: Rm) {
        match bytes {
            1 | 2 => self.vex_with(opcode(0x66, 3, 0x13 + bytes, false), false, SPARE_VECTOR, 0, to, Some(0)),
            _ => self.short(opcode(0x66, 1, TO_SCALAR, bytes == 8), SPARE_VECTOR, 0, to),
        }
    }

    /// Where a lane of a scatter goes, whose index lies at this place.
    fn target(&mut self, how: Scattered, index: Rm, x: &Operands) -> Rm {
        self.legacy(plain(if how.wide { LOAD } else { 0x63 }, true), RAX, index);
        Rm::Indexed(x.register(0), RAX, how.scale, 0)
    }

    fn scatter_all(&mut self, how: Scattered, offsets: Option<&Table>, x: &Operands) {
        let (count, width) = if how.wide { (4, 8) } else { (8, 4) };
        if offsets.is_none() {
            self.long(STORE_VECTOR, x.register(1), 0, Rm::At(RSP, INDICES));
        }
        self.vex_with(UPPER_HALF, true, x.register(2), 0, SPARE, Some(1));
        for lane in 0..count {
            let to = match offsets {
                Some(offsets) => Rm::At(x.register(0), offsets[usize::from(lane)] as i32),
                None => self.target(how, Rm::At(RSP, INDICES + i32::from(lane * width)), x),
            };
            let (from, element) =
                (if lane < count / 2 { x.register(2) } else { SPARE_VECTOR }, lane * width % 16 / how.bytes);
            self.vex_with(opcode(0x66, 3, 0x16, how.bytes == 8), false, from, 0, to, Some(element));
        }
    }

    /// Loads at known offsets are quicker than the instruction.
    fn gather_all(&mut self, how: Scattered, offsets: Option<&Table>, x: &Operands) {
        let Some(offsets) = offsets else {
            self.long(opcode(0x66, 1, 0x76, false), SPARE_VECTOR, SPARE_VECTOR, SPARE);
            return self.gather(how, x);
        };
        self.clear_half(x.result);
        for (lane, &offset) in offsets.iter().enumerate().take(lanes(how.wide) as usize) {
            let words = (how.bytes / 2 - 1) << (lane << u8::from(how.wide));
            self.long(broadcast(how.bytes == 8), SPARE_VECTOR, 0, Rm::At(x.register(0), offset as i32));
            self.vex_with(BLEND_WORDS, true, x.result, x.result, SPARE, Some(words));
        }
    }

    pub fn detour(&mut self, Detour { access, first, operands, start, back }: Detour) {
        let (x, lane) = (&operands, Rm::Indexed(RSP, RAX, 4, VALUES));
        let (to, base) = (x.result, x.register(0));
        self.bind(start);
        match access {
            Access::Load(bytes @ ..4, offset) => {
                self.clear_half(to);
                self.long(STORE_VECTOR, to, 0, Rm::At(RSP, VALUES));
                self.each_lane(access, first, x, |out| {
                    out.fetch(bytes, Rm::Indexed(base, RAX, bytes, offset));
                    out.deliver(4, lane);
                });
                self.long(LOAD_VECTOR, to, 0, Rm::At(RSP, VALUES));
            }
            Access::Store(bytes @ ..4, offset) => {
                self.long(STORE_VECTOR, x.register(1), 0, Rm::At(RSP, VALUES));
                self.each_lane(access, first, x, |out| {
                    out.fetch(4, lane);
                    out.deliver(bytes, Rm::Indexed(base, RAX, bytes, offset));
                });
            }
            Access::Scatter(how) => {
                let width = if how.wide { 8 } else { 4 };
                self.long(STORE_VECTOR, x.register(1), 0, Rm::At(RSP, INDICES));
                self.long(STORE_VECTOR, x.register(2), 0, Rm::At(RSP, VALUES));
                self.each_lane(access, first, x, |out| {
                    out.fetch(how.bytes, Rm::Indexed(RSP, RAX, width, VALUES));
                    let to = out.target(how, Rm::Indexed(RSP, RAX, width, INDICES), x);
                    out.deliver(how.bytes, to);
                });
            }
            _ => {
                if !matches!(access, Access::Store(..)) {
                    self.clear_half(to);
                }
                self.running(RAX, access, first, x);
                self.jump_if(condition(IntCC::Equal), back);
                match access {
                    Access::Splat(bytes, offset) => self.long(broadcast(bytes == 8), to, 0, Rm::At(base, offset)),
                    Access::Load(bytes, offset) | Access::Store(bytes, offset) => {
                        let (byte, data) =
                            if access == Access::Load(bytes, offset) { (0x8c, to) } else { (0x8e, x.register(1)) };
                        self.spread(bytes == 8);
                        self.long(opcode(0x66, 2, byte, bytes == 8), data, SPARE_VECTOR, Rm::At(base, offset));
                    }
                    Access::Gather(how) => {
                        self.spread(how.bytes == 8);
                        self.gather(how, x);
                    }
                    Access::Scatter(_) => unreachable!("it loops"),
                }
            }
        }
        self.jump(back);
    }

    fn partial(&mut self, access: Access, first: u8, offsets: Option<&Table>, x: &Operands) -> Detour {
        let (start, back, at) = (self.label(), self.label(), |offset| Rm::At(x.register(0), offset));
        self.with_immediate(plain(0xf7, false), 0, x.rm(x.sources.len() - 1), (ones(access.lanes()) << first) as i32);
        self.jump_if(condition(IntCC::NotEqual), start);
        match access {
            Access::Load(bytes, offset) => self.load_lanes(bytes, x.result, at(offset)),
            Access::Splat(bytes, offset) => self.long(broadcast(bytes == 8), x.result, 0, at(offset)),
            Access::Store(bytes, offset) => self.store_lanes(bytes, at(offset), x.register(1)),
            Access::Gather(how) => self.gather_all(how, offsets, x),
            Access::Scatter(how) => self.scatter_all(how, offsets, x),
        }
        self.bind(back);
        Detour { access, first, operands: x.clone(), start, back }
    }

    pub fn avx2(&mut self, op: Op, tables: &[Table], x: &Operands) -> Option<Detour> {
        let (to, last, at) = (x.result, x.sources.len() - 1, |offset| Rm::At(x.register(0), offset));
        match op {
            Op::Splat(wide) => {
                self.short(opcode(0x66, 1, FROM_SCALAR, wide), to, 0, x.rm(0));
                self.long(broadcast(wide), to, 0, Rm::Register(to));
            }
            Op::FirstLane(wide) | Op::Common(wide) => {
                self.short(opcode(0x66, 1, TO_SCALAR, wide), x.register(0), 0, Rm::Register(to));
            }
            Op::LoadLanes(bytes, offset) => self.load_lanes(bytes, to, at(offset)),
            Op::LoadSplat(bytes, offset) => self.long(broadcast(bytes == 8), to, 0, at(offset)),
            Op::StoreLanes(bytes, offset) => self.store_lanes(bytes, at(offset), x.register(1)),
            Op::Avx2(Instruction::Compute { opcode, immediate, offset }) => {
                let rm = offset.map_or(x.rm(last), |offset| Rm::At(x.register(last), offset));
                self.vex_with(opcode, true, to, last.checked_sub(1).map_or(0, |it| x.register(it)), rm, immediate);
            }
            Op::Avx2(Instruction::Blend(wide)) => {
                let blend = opcode(0x66, 3, 0x4a + u8::from(wide), false);
                self.vex_with(blend, true, to, x.register(0), x.rm(2), Some(x.register(1) << 4));
            }
            Op::Avx2(Instruction::Signs(wide)) => self.long(on_floats(0x50, wide), to, 0, x.rm(0)),
            Op::Avx2(Instruction::Partial { access, first, offsets }) => {
                return Some(self.partial(access, first, offsets.map(|it| &tables[it as usize]), x));
            }
            _ => unreachable!("`split` leaves no {op:?}"),
        }
        None
    }
}
