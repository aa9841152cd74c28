//! Gathers the addresses of a launch's threads into runs of bytes, each with the block and if it can the threads that touch it.

use super::anywhere::REAL;
use super::owner::Owner;
use super::shape::{absorb, coalesce};
use crate::kernel::Analysis;
use crate::kernel::summary::AccessKind;
use std::ops::Range;

/// However many blocks share a launch's allowance of runs, each gets this many.
const MIN_RUNS_PER_BLOCK: usize = 4;
/// Runs are joined whenever a block has made this many more than it may keep.
const SPARE_RUNS: usize = 1 << 14;
/// A site's ranges serve only to place it, so they are kept few.
const RANGES_PER_SITE: usize = 256;

#[derive(Clone, Debug)]
pub struct Touch {
    pub range: Range<u64>,
    pub writes: bool,
    pub owner: Owner,
}

pub struct Enumerated {
    pub touches: Vec<Touch>,
    /// For each site whose addresses are known, sorted ranges that cover them.
    pub sites: Vec<Option<Vec<Range<u64>>>>,
    /// The most instructions that a block runs, and the mean.
    pub instructions: (f64, f64),
    /// The allowance that it was kept to.
    pub runs: usize,
}

impl Enumerated {
    /// About how many touches' worth of memory it takes.
    pub fn weight(&self) -> usize {
        self.touches.len() + self.sites.iter().map(|ranges| 1 + ranges.as_ref().map_or(0, Vec::len) / 3).sum::<usize>()
    }
}

pub struct Collector<'a> {
    analysis: &'a Analysis,
    /// For each site, what the summary knows of its owners.
    owners: &'a [Owner],
    /// A block with more runs than this is not followed thread by thread, so that they join up. If its reads or its
    /// writes are still more, their narrowest gaps are filled.
    runs_per_block: usize,
    /// The blocks that are done.
    blocks: u64,
    current: Vec<Touch>,
    instructions: f64,
    found: Enumerated,
}

impl Touch {
    /// Sorts touches, and joins those of one kind and owner that overlap or adjoin.
    pub fn join(touches: &mut Vec<Touch>) {
        touches.sort_unstable_by_key(|touch| (touch.writes, touch.owner, touch.range.start));
        touches.dedup_by(|next, kept| {
            (next.writes, next.owner) == (kept.writes, kept.owner) && absorb(&mut kept.range, &next.range)
        });
    }
}

/// Sorted ranges that cover these: at most `limit`, unless that would join those of different zones.
fn thinned(ranges: Vec<Range<u64>>, limit: usize) -> Vec<Range<u64>> {
    let mut ranges = coalesce(ranges);
    if ranges.len() > limit {
        let mut gaps: Vec<_> = ranges.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
        let widest_filled = (REAL - 1).min(*gaps.select_nth_unstable(ranges.len() - 1 - limit).1);
        ranges.dedup_by(|next, kept| next.start - kept.end <= widest_filled && absorb(kept, &(kept.end..next.end)));
    }
    ranges
}

impl<'a> Collector<'a> {
    pub fn new(analysis: &'a Analysis, owners: &'a [Owner], is_known: &[bool], runs_per_block: usize) -> Self {
        let sites = is_known.iter().map(|is_known| is_known.then(Vec::new)).collect();
        let found = Enumerated { touches: Vec::new(), sites, instructions: (0.0, 0.0), runs: 0 };
        let runs_per_block = runs_per_block.max(MIN_RUNS_PER_BLOCK);
        Collector { analysis, owners, runs_per_block, blocks: 0, current: Vec::new(), instructions: 0.0, found }
    }

    /// Notes that the block runs so many instructions more.
    pub fn count(&mut self, instructions: f64) {
        self.instructions += instructions;
    }

    pub fn access(&mut self, index: u32, addresses: impl Iterator<Item = u64>, active: &[bool]) {
        let bytes = u64::from(self.analysis.summary.sites[index as usize].bytes());
        // A run, with the thread that starts it unless several threads share some of its bytes.
        let mut open: Option<(Range<u64>, Option<u64>)> = None;
        for (thread, address) in (0..).zip(addresses).zip(active).filter(|it| *it.1).map(|it| it.0) {
            let end = address.saturating_add(bytes);
            match &mut open {
                Some((range, first))
                    if address == range.end
                        && first.is_none_or(|it| (thread - it) * bytes == address - range.start) =>
                {
                    range.end = end
                }
                Some((range, first)) if range.contains(&address) => (range.end, *first) = (range.end.max(end), None),
                _ => open.replace((address..end, Some(thread))).into_iter().for_each(|run| self.add(index, run)),
            }
        }
        open.into_iter().for_each(|run| self.add(index, run));
    }

    fn add(&mut self, index: u32, (range, first): (Range<u64>, Option<u64>)) {
        let site = &self.analysis.summary.sites[index as usize];
        if let Some(ranges) = &mut self.found.sites[index as usize] {
            match ranges.last_mut() {
                Some(last) if last.start <= range.start && range.start <= last.end => _ = absorb(last, &range),
                _ => ranges.push(range.clone()),
            }
            if ranges.len() > 16 * RANGES_PER_SITE {
                *ranges = thinned(std::mem::take(ranges), RANGES_PER_SITE);
            }
        }
        let origin = first.map(|first| (range.start.wrapping_sub(first * u64::from(site.bytes())), site.bytes()));
        let owner = self.owners[index as usize].in_block(self.blocks, origin);
        self.current.push(Touch { range, writes: site.kind != AccessKind::Read, owner });
        if self.current.len() > 2 * self.runs_per_block + SPARE_RUNS {
            self.compact();
        }
    }

    fn compact(&mut self) {
        Touch::join(&mut self.current);
        if self.current.len() <= self.runs_per_block {
            return;
        }
        let (all, owner) = (std::mem::take(&mut self.current), Owner::default().in_block(self.blocks, None));
        for kind in all.chunk_by(|a, b| a.writes == b.writes) {
            let ranges = thinned(kind.iter().map(|touch| touch.range.clone()).collect(), self.runs_per_block);
            self.current.extend(ranges.into_iter().map(|range| Touch { range, writes: kind[0].writes, owner }));
        }
    }

    pub fn end_block(&mut self) {
        self.compact();
        self.found.touches.append(&mut self.current);
        let (count, (most, all)) = (std::mem::take(&mut self.instructions), &mut self.found.instructions);
        (*most, *all) = (most.max(count), *all + count);
        self.blocks += 1;
    }

    pub fn finish(mut self) -> Enumerated {
        for ranges in self.found.sites.iter_mut().flatten() {
            *ranges = thinned(std::mem::take(ranges), RANGES_PER_SITE);
        }
        // Bytes that several blocks touch belong to none of them.
        let touches = &mut self.found.touches;
        touches.sort_unstable_by_key(|touch| (touch.writes, touch.range.start, touch.range.end));
        touches.dedup_by(|next, kept| {
            let is_same = (next.writes, &next.range) == (kept.writes, &kept.range);
            kept.owner = if is_same { kept.owner.shared_with(next.owner) } else { kept.owner };
            is_same
        });
        self.found.instructions.1 /= self.blocks as f64;
        self.found.touches.shrink_to_fit();
        self.found.sites.iter_mut().flatten().for_each(Vec::shrink_to_fit);
        self.found
    }
}
