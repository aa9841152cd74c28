//! What the trials of one launch work with: scratch memory, and the kernels that copy, scramble and sum it.

use super::reach::Reach;
use super::table::{self, MOST_ENTRIES, Piece};
use super::walk;
use crate::loader::Assembled;
use crate::snapshot::Snapshot;
use crate::{Engine, Memory};
use kernweld_compiler::FusedKernel;
use kernweld_device::{
    Device, Error, Extent, Fill, KernelRef, Launch, LaunchAttributes, MemoryKind, Pitched, Prebuilt, Queue, Result,
    Transfer, Work,
};
use kernweld_ptx::Module;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The most that is copied for one trial, and the part of the device's free memory that it may be.
const MOST_COPIED_BYTES: u64 = 1 << 30;
const SHARE_OF_FREE_MEMORY: u64 = 8;

/// The room for copies starts at this and doubles, so that it is seldom allocated again.
const LEAST_ROOM_BYTES: u64 = 16 << 20;

/// A copy keeps its original's distance from such a boundary, and has a gap on each side.
const ALIGNMENT: u64 = 256;
const GAP: u64 = 1024;

const TOOL_THREADS: u32 = 256;
const WORDS_PER_THREAD: u64 = 8;

/// A kernel of our own, which is assembled in the background and loaded when the device is idle.
pub struct Code {
    source: [FusedKernel; 1],
    assembled: OnceLock<Result<Assembled>>,
    loaded: OnceLock<Result<KernelRef>>,
}

impl Code {
    pub fn new(name: &str, module: Module) -> Code {
        let source = FusedKernel {
            name: name.into(),
            text: module.to_string().into(),
            module: Arc::new(module),
            outline: String::new(),
        };
        Code { source: [source], assembled: OnceLock::new(), loaded: OnceLock::new() }
    }

    /// Its name and its module.
    pub fn source(&self) -> (&str, &Arc<Module>) {
        (&self.source[0].name, &self.source[0].module)
    }

    pub fn text(&self) -> &str {
        &self.source[0].text
    }

    pub fn assemble(&self, engine: &Engine) {
        let assemble = || Assembled::new(engine, &self.source, &|| true).expect("it is wanted to the end");
        self.assembled.get_or_init(assemble);
    }

    /// Does nothing until it has been assembled.
    pub fn load(&self, engine: &Engine) {
        if let Some(assembled) = self.assembled.get() {
            let load = || Ok(assembled.as_ref().map_err(Error::clone)?.load_now(engine, &self.source)?.remove(0));
            self.loaded.get_or_init(load);
        }
    }

    pub fn kernel(&self) -> Result<KernelRef> {
        self.loaded.get().cloned().unwrap_or_else(|| Err(Error::Driver("its twin was not loaded".into())))
    }
}

/// The kernels of `tools.ptx`.
#[derive(Default)]
pub struct Tools(OnceLock<[Code; 3]>);

impl Tools {
    pub(super) fn all(&self) -> &[Code; 3] {
        let module = || kernweld_ptx::parse(include_str!("tools.ptx")).expect("the tools are valid PTX");
        self.0.get_or_init(|| ["checksum", "scramble", "invent"].map(|name| Code::new(name, module())))
    }
}

/// Device memory of ours. No work uses it when it is dropped.
struct Scratch<'a> {
    device: &'a dyn Device,
    range: Range<u64>,
}

impl<'a> Scratch<'a> {
    fn new(device: &'a dyn Device, bytes: u64) -> Result<Scratch<'a>> {
        device.allocate(bytes, MemoryKind::Device).map(|start| Scratch { device, range: start..start + bytes })
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // SAFETY: it was allocated so, and the bench has waited for its work.
        let _ = unsafe { self.device.free(self.range.start, self.range.end - self.range.start, MemoryKind::Device) };
    }
}

/// Where one trial's things lie.
pub struct Layout {
    pub pieces: Vec<Piece>,
    pub table: u64,
    sums: u64,
    /// All the copies, with their gaps.
    copies: Range<u64>,
    /// A byte for each of their words.
    marks: u64,
}

impl Layout {
    /// What to add to a quarter of a copy's address to find its marks.
    pub fn marks_bias(&self) -> u64 {
        self.marks.wrapping_sub(self.copies.start / 4)
    }
}

/// Its methods put work on the program's queue. They are called only while that has none of the program's, and while the
/// program's memory cannot be freed. So the pieces of a layout are live, and waiting cannot hang.
pub struct Bench<'a> {
    pub engine: &'a Engine,
    pub memory: &'a dyn Memory,
    pub queue: &'a Arc<dyn Queue>,
    scratch: Option<Scratch<'a>>,
    /// The program's work did not end in time, and may be waiting for the launch to return.
    is_stuck: bool,
}

/// The table, and then a sum for each piece, come first in the scratch memory.
const CONTROL_BYTES: u64 = (table::MOST_BYTES + 8 * MOST_ENTRIES as u64).next_multiple_of(ALIGNMENT);

impl<'a> Bench<'a> {
    pub fn new(state: &'a Snapshot, queue: &'a Arc<dyn Queue>) -> Bench<'a> {
        Bench { engine: &state.engine, memory: &*state.allocations, queue, scratch: None, is_stuck: false }
    }

    /// Waits a while for the program's work, and says whether it has ended.
    pub fn catch_up(&mut self) -> Result<bool> {
        self.is_stuck = self.is_stuck || !walk::happens_soon(|| self.queue.is_idle())?;
        // This also has the driver give back what its pools have freed, before we ask what memory there is.
        if self.is_stuck { Ok(false) } else { self.queue.synchronize().map(|()| true) }
    }

    pub fn reach(&self, variables: &[Range<u64>], args: &[u8]) -> Reach<'a> {
        Reach::of(self.memory, self.scratch.iter().map(|it| it.range.clone()).collect(), variables, args)
    }

    pub fn lay_out(&mut self, reach: &Reach) -> Result<Layout> {
        let mut length = GAP;
        let mut pieces = reach.pieces(|range| {
            let offset = length + range.start % ALIGNMENT;
            length = (offset + (range.end - range.start) + GAP).next_multiple_of(GAP);
            offset
        });
        // A trial on scrambled copies has an entry for each copy too.
        if 2 * pieces.len() >= MOST_ENTRIES {
            return Err(Error::Unsupported(format!("it reaches over {} allocations", MOST_ENTRIES / 2)));
        }
        let table = self.room_for(length)?;
        let copies = table + CONTROL_BYTES..table + CONTROL_BYTES + length;
        pieces.iter_mut().filter_map(|piece| piece.copy.as_mut()).for_each(|copy| *copy += copies.start);
        Ok(Layout { pieces, table, sums: table + table::MOST_BYTES, marks: copies.end, copies })
    }

    fn room_for(&mut self, copied: u64) -> Result<u64> {
        let needed = CONTROL_BYTES + copied + copied / 4;
        if let Some(scratch) = self.scratch.as_ref().filter(|it| it.range.end - it.range.start >= needed) {
            return Ok(scratch.range.start);
        }
        let device = &*self.engine.device;
        let most = MOST_COPIED_BYTES.min(device.free_memory()? / SHARE_OF_FREE_MEMORY);
        if copied > most {
            return Err(Error::OutOfMemory(format!("it may write {} MiB, which is too much to copy", copied >> 20)));
        }
        let bytes = needed.next_power_of_two().max(LEAST_ROOM_BYTES).min(most).max(needed);
        self.queue.synchronize()?;
        Ok(self.scratch.insert(Scratch::new(device, bytes)?).range.start)
    }

    pub fn submit(&self, work: Work<KernelRef>) -> Result<()> {
        // SAFETY: see the type. Our own memory is freed only after a wait.
        unsafe { self.queue.submit(&work) }
    }

    pub fn run(&self, commands: &Arc<dyn Prebuilt>) -> Result<()> {
        // SAFETY: as in `submit`.
        unsafe { self.queue.run(commands) }
    }

    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> Result<()> {
        self.submit(Work::Copy(Transfer::linear(to, from, bytes)))
    }

    fn clear(&self, address: u64, bytes: u64) -> Result<()> {
        let to = Pitched { address, row_pitch: bytes, slice_pitch: bytes };
        let extent = Extent { row_bytes: bytes, rows: 1, slices: 1 };
        self.submit(Work::Fill(Fill { to, extent, value: 0, element_bytes: 4 }))
    }

    /// Waits for all work.
    pub fn read(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.copy(bytes.as_mut_ptr() as u64, address, length).and(self.queue.synchronize())?;
        Ok(bytes)
    }

    pub fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: as in `submit`.
        unsafe { self.queue.upload(address, bytes) }
    }

    /// Makes the copies as the program's memory now is.
    pub fn refresh(&self, layout: &Layout) -> Result<()> {
        let mut copied = layout.pieces.iter().filter_map(|piece| Some((piece.copy?, piece)));
        copied.try_for_each(|(copy, piece)| self.copy(copy, piece.range.start, piece.bytes()))
    }

    pub fn clear_marks(&self, layout: &Layout) -> Result<()> {
        self.clear(layout.marks, (layout.copies.end - layout.copies.start) / 4)
    }

    /// The marks of the `words` words from `copy` on.
    pub fn read_marks(&self, layout: &Layout, copy: u64, words: u64) -> Result<Vec<u8>> {
        self.read(layout.marks_bias().wrapping_add(copy / 4), words)
    }

    /// Changes every word of the copies that is not marked.
    pub fn scramble(&self, layout: &Layout) -> Result<()> {
        let words = (layout.copies.end - layout.copies.start) / 4;
        self.run_tool(&self.engine.tools.all()[1], &[layout.copies.start, words, layout.marks])
    }

    /// Fills the copies with made-up numbers.
    pub fn invent(&self, layout: &Layout) -> Result<()> {
        let words = (layout.copies.end - layout.copies.start) / 4;
        self.run_tool(&self.engine.tools.all()[2], &[layout.copies.start, words])
    }

    /// A checksum of each piece, at the address that `side` gives for it, or zero if it gives none. It waits for all work.
    pub fn sums(&self, layout: &Layout, side: impl Fn(&Piece) -> Option<u64>) -> Result<Vec<u64>> {
        let length = 8 * layout.pieces.len().max(1) as u64;
        self.clear(layout.sums, length)?;
        for (sum, piece) in (layout.sums..).step_by(8).zip(&layout.pieces) {
            let Some(start) = side(piece) else { continue };
            let last = start + piece.bytes() - 1;
            let masks = [u64::MAX << (8 * (start % 8)), u64::MAX >> (8 * (7 - last % 8))];
            self.run_tool(
                &self.engine.tools.all()[0],
                &[start / 8 * 8, last / 8 - start / 8 + 1, masks[0], masks[1], sum],
            )?;
        }
        Ok(crate::snapshot::words(&self.read(layout.sums, length)?).take(layout.pieces.len()).collect())
    }

    /// Every tool's second argument is its count of words.
    fn run_tool(&self, tool: &Code, args: &[u64]) -> Result<()> {
        let most_blocks = 8 * u64::from(self.engine.device.info().target.processors);
        let blocks = args[1].div_ceil(u64::from(TOOL_THREADS) * WORDS_PER_THREAD).clamp(1, most_blocks);
        self.submit(Work::Kernel(Launch {
            kernel: tool.kernel()?,
            grid: [blocks as u32, 1, 1],
            block: [TOOL_THREADS, 1, 1],
            shared_bytes: 0,
            args: args.iter().flat_map(|word| word.to_le_bytes()).collect(),
            attributes: LaunchAttributes::default(),
        }))
    }
}

impl Drop for Bench<'_> {
    /// In a program's context, memory is given back only while the device is idle.
    fn drop(&mut self) {
        if self.scratch.take().is_some() && !self.is_stuck {
            self.engine.device.between_work(walk::SHORT_WAIT, &mut || ());
        }
    }
}
