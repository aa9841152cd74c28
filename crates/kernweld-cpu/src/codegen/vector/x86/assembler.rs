//! The encodings of x86-64 instructions.

pub const RAX: u8 = 0;
pub const RDX: u8 = 2;
pub const RBX: u8 = 3;
pub const RSP: u8 = 4;
pub const RBP: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

/// The operand that may lie in memory.
#[derive(Clone, Copy)]
pub enum Rm {
    Register(u8),
    At(u8, i32),
    /// A base, a register of indices, a scale and an offset.
    Indexed(u8, u8, u8, i32),
    /// An earlier place in the code.
    Earlier(usize),
}

#[derive(Clone, Copy)]
pub enum Source {
    Rm(Rm),
    Number(u64),
}

/// An opcode with its mandatory prefix (none, `66`, `F3` or `F2`, as 0 to 3), its map (none, `0F`, `0F38` or `0F3A`) and
/// its W bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode {
    pub prefix: u8,
    pub map: u8,
    pub byte: u8,
    pub wide: bool,
}

pub const fn opcode(prefix: u8, map: u8, byte: u8, wide: bool) -> Opcode {
    let prefix = match prefix {
        0x66 => 1,
        0xf3 => 2,
        0xf2 => 3,
        _ => 0,
    };
    Opcode { prefix, map, byte, wide }
}

pub const fn plain(byte: u8, wide: bool) -> Opcode {
    opcode(0, 0, byte, wide)
}

/// What else an EVEX instruction says.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// 0 is no mask.
    pub mask: u8,
    pub zeroes: bool,
    /// 128 bits in place of 512.
    pub is_short: bool,
    pub immediate: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
    labels: Vec<usize>,
    /// The ends of the 32-bit distances that are still to be filled in.
    uses: Vec<(usize, Label)>,
}

impl Rm {
    /// The bits that extend the index and the base.
    fn extensions(self) -> (u8, u8) {
        match self {
            Rm::Register(register) => (register >> 4, register >> 3 & 1),
            Rm::At(base, _) => (0, base >> 3),
            Rm::Indexed(base, index, ..) => (index >> 3 & 1, base >> 3),
            Rm::Earlier(_) => (0, 0),
        }
    }
}

impl Assembler {
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// EVEX scales a one-byte offset by a size that depends on the instruction, so `is_scaled` rules those out.
    fn operands(&mut self, register: u8, rm: Rm, is_scaled: bool, bytes_after: usize) {
        let register = (register & 7) << 3;
        let mut memory = |base: u8, index: Option<u8>, offset: i32| {
            let is_short = i8::try_from(offset).is_ok_and(|short| !is_scaled || short == 0);
            self.put(&[if is_short { 0x40 } else { 0x80 } | register | if index.is_some() { RSP } else { base & 7 }]);
            self.bytes.extend(index.map(|index| index << 3 | base & 7));
            self.put(&offset.to_le_bytes()[..if is_short { 1 } else { 4 }]);
        };
        match rm {
            Rm::Register(other) => self.put(&[0xc0 | register | other & 7]),
            Rm::At(base, offset) => memory(base, (base & 7 == RSP).then_some(RSP), offset),
            Rm::Indexed(base, index, scale, offset) => {
                memory(base, Some((scale.ilog2() as u8) << 3 | index & 7), offset)
            }
            Rm::Earlier(place) => {
                self.put(&[register | 5]);
                self.put(&(place as i32 - (self.bytes.len() + 4 + bytes_after) as i32).to_le_bytes());
            }
        }
    }

    /// It always has a REX prefix, so that every register has a low byte.
    pub fn legacy(&mut self, opcode: Opcode, register: u8, rm: Rm) {
        let (index, base) = rm.extensions();
        self.bytes.extend([None, Some(0x66), Some(0xf3), Some(0xf2)][usize::from(opcode.prefix)]);
        self.put(&[0x40 | u8::from(opcode.wide) << 3 | (register >> 3) << 2 | index << 1 | base]);
        self.bytes.extend((opcode.map == 1).then_some(0x0f));
        self.put(&[opcode.byte]);
        self.operands(register, rm, false, 0);
    }

    pub fn vex(&mut self, opcode: Opcode, is_long: bool, register: u8, second: u8, rm: Rm) {
        self.vex_with(opcode, is_long, register, second, rm, None);
    }

    pub fn vex_with(&mut self, opcode: Opcode, is_long: bool, register: u8, second: u8, rm: Rm, immediate: Option<u8>) {
        let (index, base) = rm.extensions();
        let first = !((register >> 3) << 7 | index << 6 | base << 5) & 0xe0 | opcode.map;
        let last = u8::from(opcode.wide) << 7 | (!second & 15) << 3 | u8::from(is_long) << 2 | opcode.prefix;
        match first & 0x7f == 0x61 && !opcode.wide {
            true => self.put(&[0xc5, first & 0x80 | last, opcode.byte]),
            false => self.put(&[0xc4, first, last, opcode.byte]),
        }
        self.operands(register, rm, false, immediate.iter().len());
        self.bytes.extend(immediate);
    }

    pub fn evex(&mut self, opcode: Opcode, register: u8, second: u8, rm: Rm, extras: Extras) {
        let (index, base) = rm.extensions();
        let upper = if let Rm::Indexed(_, indices, ..) = rm { indices >> 4 } else { second >> 4 };
        let first = !((register >> 3 & 1) << 7 | index << 6 | base << 5 | (register >> 4) << 4) & 0xf0 | opcode.map;
        let middle = u8::from(opcode.wide) << 7 | (!second & 15) << 3 | 4 | opcode.prefix;
        let last = u8::from(extras.zeroes) << 7 | u8::from(!extras.is_short) << 6 | (upper ^ 1) << 3 | extras.mask;
        self.put(&[0x62, first, middle, last, opcode.byte]);
        self.operands(register, rm, true, extras.immediate.iter().len());
        self.bytes.extend(extras.immediate);
    }

    /// An instruction whose opcode goes on in its register field, with a 32-bit immediate.
    pub fn with_immediate(&mut self, opcode: Opcode, register: u8, rm: Rm, immediate: i32) {
        self.legacy(opcode, register, rm);
        self.put(&immediate.to_le_bytes());
    }

    pub fn number(&mut self, to: u8, value: u64) {
        let is_long = value > u32::MAX.into();
        self.put(&[0x40 | u8::from(is_long) << 3 | to >> 3, 0xb8 | to & 7]);
        self.put(&value.to_le_bytes()[..if is_long { 8 } else { 4 }]);
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.bytes.len();
    }

    /// Writes an instruction that ends with the distance to a label.
    pub fn towards(&mut self, start: &[u8], label: Label) {
        self.put(start);
        self.put(&[0; 4]);
        self.uses.push((self.bytes.len(), label));
    }

    pub fn jump(&mut self, label: Label) {
        self.towards(&[0xe9], label);
    }

    pub fn jump_if(&mut self, condition: u8, label: Label) {
        self.towards(&[0x0f, 0x80 | condition], label);
    }

    pub fn finish(mut self) -> Vec<u8> {
        for (end, Label(label)) in self.uses {
            self.bytes[end - 4..end].copy_from_slice(&(self.labels[label] as i32 - end as i32).to_le_bytes());
        }
        self.bytes
    }
}
