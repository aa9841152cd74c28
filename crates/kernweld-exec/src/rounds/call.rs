//! A call as words, which are quick to compare.
//!
//! The first word is its stream, and the second its kind. Then comes what an update cannot change, and then the rest.

use kernweld_graph::{Dim3, Extent, Fill, Launch, LaunchAttributes, Pitched, Transfer, Work};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;

const KERNEL: u8 = 0;
const COPY: u8 = 1;
const FILL: u8 = 2;
const RECORD: u8 = 3;
const WAIT: u8 = 4;
const GRAPH: u8 = 5;

/// Set on a copy or fill of several rows, which NVIDIA's driver cannot update.
const RIGID: u64 = 1 << 8;
/// Set on a copy to the host, which nothing may follow in its run.
const LAST: u64 = 1 << 9;
/// Above the kind is the size of a kernel's arguments or of a fill's element.
const SIZE_SHIFT: u32 = 16;

/// What a call does.
#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    Work(Work<u64>),
    Record(u64),
    Wait(u64),
    /// The version rises with each update of the graph.
    Graph {
        graph: u64,
        version: u64,
    },
}

/// Where a front end writes a call.
#[derive(Default)]
pub struct Call(Vec<u64>);

/// A call that has been written.
#[derive(Clone, Copy, PartialEq)]
pub struct Said<'a>(pub(super) &'a [u64]);

/// The words of a launch before its arguments.
const HEADING: usize = 7;

#[inline]
fn heading(stream: u64, kernel: u64, [grid, block]: [Dim3; 2], shared: u32, bytes: usize) -> [u64; HEADING] {
    let kind = u64::from(KERNEL) | (bytes as u64) << SIZE_SHIFT;
    [stream, kind, kernel, pair(block[0], block[1]), pair(block[2], shared), pair(grid[0], grid[1]), grid[2].into()]
}

#[inline]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

impl Call {
    #[inline]
    fn set<const N: usize>(&mut self, words: [u64; N]) {
        self.0.clear();
        self.0.extend_from_slice(&words);
    }

    /// Gives the zeros that its arguments are to replace.
    #[inline]
    pub fn kernel(&mut self, stream: u64, kernel: u64, shape: [Dim3; 2], shared: u32, bytes: usize) -> &mut [u8] {
        self.set(heading(stream, kernel, shape, shared, bytes));
        self.0.resize(HEADING + bytes.div_ceil(8), 0);
        &mut bytemuck::cast_slice_mut(&mut self.0[HEADING..])[..bytes]
    }

    #[inline]
    pub fn copy(&mut self, stream: u64, &Transfer { to, from, extent }: &Transfer) {
        self.transfer(stream, COPY.into(), extent, to);
        self.0.extend([from.address, from.row_pitch, from.slice_pitch]);
    }

    /// A small copy to pinned memory. It can only end a round, so it is never put off.
    pub fn answer(&mut self, stream: u64, copy: &Transfer) {
        self.copy(stream, copy);
        self.0[1] |= LAST;
    }

    #[inline]
    pub fn fill(&mut self, stream: u64, &Fill { to, extent, value, element_bytes }: &Fill) {
        self.transfer(stream, u64::from(FILL) | u64::from(element_bytes) << SIZE_SHIFT, extent, to);
        self.0.push(value.into());
    }

    #[inline]
    fn transfer(&mut self, stream: u64, kind: u64, Extent { row_bytes, rows, slices }: Extent, to: Pitched) {
        let kind = kind | if rows > 1 || slices > 1 { RIGID } else { 0 };
        self.set([stream, kind, row_bytes, rows, slices, to.address, to.row_pitch, to.slice_pitch]);
    }

    pub fn record(&mut self, stream: u64, event: u64) {
        self.set([stream, RECORD.into(), event]);
    }

    pub fn wait(&mut self, stream: u64, event: u64) {
        self.set([stream, WAIT.into(), event]);
    }

    pub fn graph(&mut self, stream: u64, graph: u64, version: u64) {
        self.set([stream, GRAPH.into(), graph, version]);
    }

    #[inline]
    pub fn said(&self) -> Said<'_> {
        Said(&self.0)
    }
}

impl<'a> Said<'a> {
    /// Whether it is this very launch. `each` leads to the arguments, which `layout` places.
    ///
    /// # Safety
    /// `each` is null or has a pointer for each of `layout`, which is null or leads to as many bytes.
    #[inline(always)]
    pub unsafe fn is_launch(
        self,
        [stream, kernel]: [u64; 2],
        (shape, shared): ([Dim3; 2], u32),
        each: *const *const u8,
        layout: &[Range<usize>],
    ) -> bool {
        let Some((found, arguments)) = self.0.split_first_chunk::<HEADING>() else { return false };
        let (all, bytes) = (bytemuck::cast_slice::<_, u8>(arguments), (self.0[1] >> SIZE_SHIFT) as usize);
        // Word by word, since a wider load of what has just been stored stalls.
        let differences =
            found.iter().zip(heading(stream, kernel, shape, shared, bytes)).fold(0, |all, (a, b)| all | a ^ b);
        // SAFETY: the caller's promise. The usual sizes are compared without a call.
        let is_same = |(index, place): (usize, &Range<usize>)| unsafe {
            match (*each.add(index), &all[place.clone()]) {
                (given, _) if given.is_null() => false,
                (given, &[a, b, c, d]) => *given.cast::<[u8; 4]>() == [a, b, c, d],
                (given, &[a, b, c, d, e, f, g, h]) => *given.cast::<[u8; 8]>() == [a, b, c, d, e, f, g, h],
                (given, expected) => std::slice::from_raw_parts(given, expected.len()) == expected,
            }
        };
        differences == 0 && (layout.is_empty() || !each.is_null()) && layout.iter().enumerate().all(is_same)
    }

    #[inline]
    pub fn stream(self) -> u64 {
        self.0[0]
    }

    #[inline]
    fn kind(self) -> u8 {
        self.0[1] as u8
    }

    #[inline]
    pub(super) fn is_work(self) -> bool {
        self.kind() <= FILL
    }

    #[inline]
    pub(super) fn is_answer(self) -> bool {
        self.0[1] & LAST != 0
    }

    pub fn kernel(self) -> Option<u64> {
        (self.kind() == KERNEL).then(|| self.0[2])
    }

    pub fn graph(self) -> Option<u64> {
        (self.kind() == GRAPH).then(|| self.0[2])
    }

    /// How many of its words a call that is alike has too.
    #[inline]
    fn fixed(self) -> usize {
        match self.kind() {
            _ if self.0[1] & RIGID != 0 => self.0.len(),
            KERNEL => 5,
            GRAPH => 3,
            _ => 2,
        }
    }

    #[inline]
    pub(super) fn is_like(self, other: Said) -> bool {
        self.0.len() == other.0.len() && self.0[..self.fixed()] == other.0[..self.fixed()]
    }

    /// It is the same for calls that are alike.
    #[inline]
    pub(super) fn likeness(self) -> u64 {
        FxBuildHasher.hash_one(&self.0[..self.fixed()])
    }

    pub fn deed(self) -> Deed {
        let size = (self.0[1] >> SIZE_SHIFT) as usize;
        let place = |at: usize| Pitched { address: self.0[at], row_pitch: self.0[at + 1], slice_pitch: self.0[at + 2] };
        let extent = || Extent { row_bytes: self.0[2], rows: self.0[3], slices: self.0[4] };
        match self.kind() {
            KERNEL => {
                let [[width, height], [depth, shared_bytes], [x, y], [z, _]] =
                    [3, 4, 5, 6].map(|at| halves(self.0[at]));
                let args = bytemuck::cast_slice::<_, u8>(&self.0[HEADING..])[..size].into();
                let (grid, block, attributes) = ([x, y, z], [width, height, depth], LaunchAttributes::default());
                Deed::Work(Work::Kernel(Launch { kernel: self.0[2], grid, block, shared_bytes, args, attributes }))
            }
            COPY => Deed::Work(Work::Copy(Transfer { to: place(5), from: place(8), extent: extent() })),
            FILL => {
                let (value, element_bytes) = (self.0[8] as u32, size as u8);
                Deed::Work(Work::Fill(Fill { to: place(5), extent: extent(), value, element_bytes }))
            }
            RECORD => Deed::Record(self.0[2]),
            WAIT => Deed::Wait(self.0[2]),
            _ => Deed::Graph { graph: self.0[2], version: self.0[3] },
        }
    }
}
