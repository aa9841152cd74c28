//! The table through which a twin reaches global memory, and in which it reports. `place.ptx` reads it.
//!
//! It is a head, and then a power of two of entries in the order of their addresses. The first entry is empty and starts
//! at zero, so every address has one at or below it. That entry notes the address if the access is refused.

use kernweld_ir::Header;
use std::ops::Range;

pub const ENTRY_BYTES: u64 = 64;
pub const MOST_ENTRIES: usize = 1024;
pub const MOST_BYTES: u64 = (MOST_ENTRIES as u64 + 1) * ENTRY_BYTES;

/// How many times a thread may go round loops. A kernel that needs more is far too long to gain from fusing.
pub const MOST_ROUNDS: u32 = 1 << 18;

/// The head's 32-bit words.
pub const FUEL: u64 = 0;
pub const MISHAP: u64 = 4;

/// An entry's 64-bit words are its start, the lengths that may be read and written, a shift to add to an address, and these.
const LOWEST_REFUSED: u64 = 32;
const HIGHEST_REFUSED: u64 = 40;

/// `place.ptx` is told of an access by its bytes, or zero if it is not made, with these bits.
pub const WRITES: u32 = 0x100;
pub const MARKS: u32 = 0x200;

/// What else can go wrong in a twin.
#[derive(Clone, Copy)]
pub enum Mishap {
    OwnMemory = 1,
    Trap,
    OutOfFuel,
}

/// The arguments that a twin has after the kernel's own, by their offsets.
pub struct Extras {
    /// A `b64`.
    pub table: u32,
    /// A `b64`: a byte of marks lies at this plus a quarter of the address of the word of a copy that it stands for.
    pub marks: u32,
    /// The rest are `b32`s. This one is half the length of the entries.
    pub first_step: u32,
    pub shared_bytes: u32,
    /// Nonzero to mark all that is read, and zero to mark only what floating-point atomics change.
    pub marks_reads: u32,
    pub end: u32,
}

impl Extras {
    pub fn after(header: &Header) -> Extras {
        let at = header.argument_bytes.next_multiple_of(8);
        Extras {
            table: at,
            marks: at + 8,
            first_step: at + 16,
            shared_bytes: at + 20,
            marks_reads: at + 24,
            end: at + 32,
        }
    }
}

/// A range of addresses that a twin may use.
#[derive(Clone, Debug)]
pub struct Piece {
    pub range: Range<u64>,
    /// Where its bytes really are, if it is a copy. Only then may it be written.
    pub copy: Option<u64>,
}

impl Piece {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// The table for pieces that are sorted and disjoint, and fewer than `MOST_ENTRIES`.
pub fn write(pieces: &[Piece]) -> Vec<u8> {
    let entry = |start: u64, readable: u64, copy: Option<u64>| {
        let (writable, shift) = copy.map_or((0, 0), |copy| (readable, copy.wrapping_sub(start)));
        [start, readable, writable, shift, u64::MAX, 0, 0, 0]
    };
    let mut rows = vec![[MOST_ROUNDS.into(), 0, 0, 0, 0, 0, 0, 0], entry(0, 0, None)];
    rows.extend(pieces.iter().map(|piece| entry(piece.range.start, piece.bytes(), piece.copy)));
    rows.resize(1 + (pieces.len() + 1).next_power_of_two().max(2), entry(u64::MAX, 0, None));
    rows.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// What a twin has left in its table.
pub struct Report {
    pub mishap: Option<Mishap>,
    /// For each entry that refused any, the lowest and the highest address.
    pub refused: Vec<[u64; 2]>,
}

impl Report {
    pub fn read(table: &[u8]) -> Report {
        let word = |row: &[u8], at: u64| u64::from_le_bytes(row.as_chunks().0[at as usize / 8]);
        let mishaps = [Mishap::OwnMemory, Mishap::Trap, Mishap::OutOfFuel];
        let entries = table.chunks(ENTRY_BYTES as usize).skip(1);
        let refused = entries.map(|entry| [word(entry, LOWEST_REFUSED), word(entry, HIGHEST_REFUSED)]);
        Report {
            mishap: mishaps.into_iter().find(|&mishap| mishap as u8 == table[MISHAP as usize]),
            refused: refused.filter(|[lowest, highest]| lowest <= highest).collect(),
        }
    }

    pub fn is_clean(&self) -> bool {
        self.mishap.is_none() && self.refused.is_empty()
    }
}
