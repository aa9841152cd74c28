//! Where a fused kernel finds its words: in its code, in its parameters, or in a row of the arena.

/// A fused kernel's parameters start with the arena's address and with a zero that the assembler cannot see.
pub const ARENA: u32 = 0;
pub const ZERO: u32 = 8;
/// Not zero if the next launch may start early.
pub const RELEASES: u32 = 16;
/// The launch's number, by which updates find it. No code reads it.
pub const LAUNCH: u32 = 20;
pub const HEADER_BYTES: u32 = 24;
/// Each program's parameters start with its first block, and the offsets in the arena of its rows and its directory.
pub const FIRST_BLOCK: u32 = 0;
pub const ROWS: u32 = 4;
pub const DIRECTORY: u32 = 8;
pub const PART_HEADER_BYTES: u32 = 12;

/// Whether the fused launch with these arguments lets others start before its blocks have ended.
pub fn releases_early(args: &[u8]) -> bool {
    args.get(RELEASES as usize) != Some(&0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Baked(u64),
    /// At this offset in the program's parameters.
    Parameter(u32),
    /// At this offset in the instance's row.
    Row(u32),
    /// An array at this offset in the instance's row, with a value for each of `count` iterations.
    Iterated {
        offset: u32,
        count: u32,
    },
}

#[derive(Debug)]
pub struct Layout {
    /// Each word's source and width in bits.
    pub words: Vec<(Source, u32)>,
    pub parameter_bytes: u32,
    pub row_bytes: u32,
    /// Its instances differ in size, so each block looks up its instance and its index there.
    pub has_directory: bool,
}
