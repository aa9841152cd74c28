//! A block's accesses to shared memory.

use crate::clocks::{Clocks, Meeting};
use crate::{Access, members};

/// One access. Zero is none: it is older than any block.
#[derive(Clone, Copy, Default)]
pub struct Stamp(u64);

impl Stamp {
    const SITES: u32 = 1 << 21;

    #[inline(always)]
    fn new(round: u32, site: u32, is_strong: bool, thread: u32) -> Stamp {
        Stamp(u64::from(round) << 32 | u64::from((site % Self::SITES) << 11 | u32::from(is_strong) << 10 | thread))
    }

    #[inline(always)]
    fn round(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn site(self) -> u32 {
        self.0 as u32 >> 11
    }

    #[inline(always)]
    fn is_strong(self) -> bool {
        self.0 >> 10 & 1 == 1
    }

    #[inline(always)]
    pub fn thread(self) -> u32 {
        self.0 as u32 & 1023
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    /// The last read, the last by another lane of its warp, and the last by another warp.
    reads: [Stamp; 3],
}

impl Cell {
    #[inline(always)]
    fn note(&mut self, access: Access, stamp: Stamp) {
        if access.writes() {
            self.write = stamp;
            return;
        }
        let [last, near, far] = &mut self.reads;
        match last.thread() ^ stamp.thread() {
            0 => {}
            1..32 => *near = *last,
            _ => *far = *last,
        }
        *last = stamp;
    }
}

pub enum Trouble {
    /// This block has not written the memory. It may not even exist.
    Untouched,
    Race(Stamp),
}

/// A plain read by some lanes of a warp, each at the base plus its offset.
#[derive(Clone, Copy, PartialEq)]
pub struct Read {
    pub offsets: *const [u64; 32],
    pub base: u32,
    pub lanes: u32,
    pub bytes: u32,
    pub site: u32,
}

impl Read {
    /// Each lane, and where it reads.
    ///
    /// # Safety
    /// The offsets are live.
    #[inline(always)]
    unsafe fn places(self) -> impl Iterator<Item = (u32, u32)> {
        // SAFETY: the caller's promise.
        let offsets = unsafe { &*self.offsets };
        members(self.lanes).map(move |lane| (lane as u32, self.base.wrapping_add(offsets[lane] as u32)))
    }
}

const KNOWN_READS: usize = 256;
const MOST_PUT_OFF: usize = 1 << 14;

pub struct Shadow {
    pub clocks: Box<Clocks>,
    cells: Vec<Cell>,
    /// Since the block's last barrier, all accesses have been those of `put_off`. If that lasts until the next, as it does
    /// while a tile is read, they can race with nothing and are never entered in the cells.
    is_quiet: bool,
    /// Each with its warp's first thread, and its round.
    put_off: Vec<(Read, u32, u32)>,
    /// Reads of memory that a block had written, each with that block's `born`.
    known: [Option<(Read, u32)>; KNOWN_READS],
    /// A cell stands for 1 << this many bytes.
    shift: u32,
    /// The last round before this block.
    born: u32,
    /// The last round before this launch. A cell written since is known to exist.
    fitted: u32,
}

impl Shadow {
    pub fn new() -> Shadow {
        let (cells, put_off, known) = (Vec::new(), Vec::new(), [None; KNOWN_READS]);
        Shadow { clocks: Clocks::new(), cells, is_quiet: false, put_off, known, shift: 0, born: 0, fitted: 0 }
    }

    pub fn fit(&mut self, bytes: u32, has_narrow_accesses: bool) {
        self.fitted = self.clocks.round;
        self.shift = if has_narrow_accesses { 0 } else { 2 };
        self.cells.resize(self.cells.len().max(bytes.div_ceil(1 << self.shift) as usize), Cell::default());
    }

    pub fn start_block(&mut self) {
        if self.clocks.round > i32::MAX as u32 {
            (self.clocks, self.fitted) = (Clocks::new(), 0);
            self.cells.fill(Cell::default());
            self.known.fill(None);
        }
        self.born = self.clocks.round;
        self.meet(Meeting::Block);
    }

    pub fn meet(&mut self, meeting: Meeting) {
        self.clocks.meet(meeting);
        if let Meeting::Block = meeting {
            self.is_quiet = true;
            self.put_off.clear();
        }
    }

    /// Takes note of a read of written memory, if nothing has been written since the last barrier. Says whether it did.
    ///
    /// # Safety
    /// The offsets stay as they are until the block ends.
    #[inline(always)]
    pub unsafe fn try_quietly(&mut self, read: Read, first_thread: u32) -> bool {
        if !self.is_quiet || self.put_off.len() == MOST_PUT_OFF {
            return false;
        }
        let slot = read.site.wrapping_add(read.base.wrapping_mul(0x9e37_79b9) >> 16) as usize % KNOWN_READS;
        if self.known[slot] != Some((read, self.born)) {
            let is_written = |(_, offset): (u32, u32)| {
                let cells = self.cells.get(self.span(offset, read.bytes)).filter(|_| offset & (read.bytes - 1) == 0);
                cells.is_some_and(|cells| cells.iter().all(|cell| cell.write.round() > self.born))
            };
            // SAFETY: the caller's promise.
            if !unsafe { read.places() }.all(is_written) {
                return false;
            }
            self.known[slot] = Some((read, self.born));
        }
        self.put_off.push((read, first_thread, self.clocks.round));
        true
    }

    /// Comes before any other access.
    #[inline(always)]
    fn catch_up(&mut self) {
        if self.is_quiet {
            self.enter_reads();
        }
    }

    #[inline(never)]
    fn enter_reads(&mut self) {
        self.is_quiet = false;
        for &(read, first_thread, round) in &self.put_off {
            // SAFETY: it was put off in this block.
            for (lane, offset) in unsafe { read.places() } {
                let (stamp, span) =
                    (Stamp::new(round, read.site, false, first_thread + lane), self.span(offset, read.bytes));
                self.cells[span].iter_mut().for_each(|cell| cell.note(Access::Read, stamp));
            }
        }
    }

    #[inline(always)]
    fn span(&self, offset: u32, bytes: u32) -> std::ops::Range<usize> {
        let first = (offset >> self.shift) as usize;
        first..first + (bytes >> self.shift) as usize
    }

    pub fn is_unwritten(&self, offset: u32, bytes: u32) -> bool {
        self.cells[self.span(offset, bytes)].iter().all(|cell| cell.write.round() <= self.born)
    }

    #[inline(always)]
    pub fn words(&mut self) -> Words<'_> {
        self.catch_up();
        let cells = if self.shift == 2 { &mut self.cells[..] } else { &mut [] };
        Words { cells, round: self.clocks.round, barrier: self.clocks.block, born: self.born, fitted: self.fitted }
    }

    /// Checks an aligned access, and takes note of it if there is no trouble. With `exists`, memory that is untouched is none.
    #[inline(always)]
    pub fn try_access(
        &mut self,
        access: Access,
        offset: u32,
        bytes: u32,
        site: u32,
        thread: u32,
        exists: bool,
    ) -> Result<(), Trouble> {
        self.catch_up();
        let cells = self.cells.get(self.span(offset, bytes)).ok_or(Trouble::Untouched)?;
        let races = |stamp: Stamp| {
            !(self.clocks.is_behind(stamp.thread(), stamp.round(), thread) || access.is_strong() && stamp.is_strong())
        };
        for cell in cells {
            if !exists && cell.write.round() <= self.born {
                return Err(Trouble::Untouched);
            }
            if access.writes()
                && let Some(&read) = cell.reads.iter().find(|&&read| races(read))
            {
                return Err(Trouble::Race(read));
            }
            if races(cell.write) {
                return Err(Trouble::Race(cell.write));
            }
        }
        self.note(access, offset, bytes, site, thread);
        Ok(())
    }

    /// Follows `try_access`.
    #[inline(always)]
    pub fn note(&mut self, access: Access, offset: u32, bytes: u32, site: u32, thread: u32) {
        let (stamp, span) = (Stamp::new(self.clocks.round, site, access.is_strong(), thread), self.span(offset, bytes));
        self.cells[span].iter_mut().for_each(|cell| cell.note(access, stamp));
    }
}

/// What the commonest accesses need of a [`Shadow`], in a form that stays in registers.
pub struct Words<'a> {
    cells: &'a mut [Cell],
    round: u32,
    barrier: u32,
    born: u32,
    fitted: u32,
}

impl Words<'_> {
    /// Takes note of an access to a word that no other thread has touched in a way that matters since the block's last
    /// barrier. Says whether it is one. Unless it is known that the word `exists`, it must have been written in this launch.
    #[inline(always)]
    pub fn try_access(&mut self, access: Access, offset: u32, site: u32, thread: u32, exists: bool) -> bool {
        let Words { round, barrier, born, fitted, .. } = *self;
        // A misaligned offset comes out too large.
        let Some(cell) = self.cells.get_mut(offset.rotate_right(2) as usize) else { return false };
        let is_behind = |stamp: Stamp| stamp.round() <= barrier || stamp.thread() == thread;
        let is_plain = if access.reads() { cell.write.round() > born } else { exists || cell.write.round() > fitted }
            && is_behind(cell.write)
            && (!access.writes() || is_behind(cell.reads[0]) && is_behind(cell.reads[1]) && is_behind(cell.reads[2]));
        if is_plain {
            cell.note(access, Stamp::new(round, site, access.is_strong(), thread));
        }
        is_plain
    }

    /// Whether a read would tell nothing new, in code whose warps meet only at the block's barriers: two warps have read
    /// the word since the last, so any write races with one of them.
    #[inline(always)]
    pub fn is_widely_read(&self, offset: u32) -> bool {
        self.cells.get(offset.rotate_right(2) as usize).is_some_and(|Cell { write, reads: [last, _, far] }| {
            far.round() > self.barrier && write.round() > self.born && !Stamp(last.0 | far.0).is_strong()
        })
    }
}
