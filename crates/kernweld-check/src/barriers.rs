//! Barriers that a block's threads do not all come to.
//!
//! A thread that returns early counts as arrived, and kernels rely on that. What is wrong is for threads to wait at
//! different instructions, or for one to go past a barrier that others wait at. The second shows when the block ends: two
//! threads finish with the same access, having passed different numbers of barriers, and no thread went on from that
//! access to a barrier, as one that leaves a loop early would have.
//!
//! In code that runs a warp at a time, all of a warp's threads come to a barrier together. There its first stands for all.

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

/// A site, and the thread that was at it.
pub type Sighting = (u32, u32);

#[derive(Clone, Copy)]
struct SiteState {
    /// The place of the last thread to be there, and how many barriers it had come to.
    visitor: (u32, u32),
    precedes_barrier: bool,
}

const UNVISITED: (u32, u32) = (0, u32::MAX);

pub struct Barriers {
    /// For each thread, the site of its last access since its last barrier.
    last_access: [u32; 1024],
    /// A thread's index, shifted right by this, is its place in the lists.
    shift: u32,
    /// For each thread, how many barriers it has come to, and the last of them.
    passed: Vec<(u32, u32)>,
    /// The first to come to the barrier that is filling.
    first: Option<Sighting>,
    sites: Vec<SiteState>,
    any: bool,
}

impl Barriers {
    pub fn new() -> Barriers {
        let (passed, sites) = Default::default();
        Barriers { last_access: [NONE; 1024], shift: 0, passed, first: None, sites, any: true }
    }

    pub fn fit(&mut self, threads: u32, sites: usize, by_warps: bool) {
        self.shift = if by_warps { 5 } else { 0 };
        self.passed.resize(threads.div_ceil(1 << self.shift) as usize, (0, NONE));
        self.sites.clear();
        self.sites.resize(sites, SiteState { visitor: UNVISITED, precedes_barrier: false });
        self.any = true;
    }

    pub fn start_block(&mut self) {
        self.last_access[..self.passed.len()].fill(NONE);
        self.sites.iter_mut().for_each(|site| site.visitor = UNVISITED);
        if std::mem::take(&mut self.any) {
            self.passed.fill((0, NONE));
            self.first = None;
        }
    }

    #[inline(always)]
    pub fn note_access(&mut self, site: u32, thread: u32) {
        let place = thread >> self.shift;
        self.last_access[place as usize % 1024] = site;
        // Until a thread has come to a barrier, all counts are zero.
        let (passed, state) = (&self.passed, &mut self.sites[site as usize]);
        if self.any {
            state.precedes_barrier |= passed[state.visitor.0 as usize].0 > state.visitor.1;
            state.visitor = (place, passed[place as usize].0);
        } else {
            state.visitor = (place, 0);
        }
    }

    /// Returns a thread that waits elsewhere.
    #[inline]
    pub fn arrive(&mut self, site: u32, thread: u32) -> Option<Sighting> {
        let place = (thread >> self.shift) as usize;
        let before = std::mem::replace(&mut self.last_access[place], NONE);
        if let Some(state) = self.sites.get_mut(before as usize) {
            state.precedes_barrier = true;
        }
        let passed = &mut self.passed[place];
        (*passed, self.any) = ((passed.0 + 1, site), true);
        Some(*self.first.get_or_insert((site, thread))).filter(|first| first.0 != site)
    }

    pub fn release(&mut self) {
        self.first = None;
    }

    /// When the block has ended: a thread at a barrier, and one that went on to an access without it.
    pub fn skipped(&self) -> Option<[Sighting; 2]> {
        if !self.any || self.passed.iter().all(|passed| passed.0 == self.passed[0].0) {
            return None;
        }
        let mut first_to_end = FxHashMap::default();
        let ends = self.last_access.iter().zip(0..self.passed.len() as u32);
        ends.filter(|&(&site, _)| site != NONE && !self.sites[site as usize].precedes_barrier).find_map(
            |(&site, thread)| {
                let mut pair = [*first_to_end.entry(site).or_insert(thread), thread]
                    .map(|thread| (self.passed[thread as usize], thread));
                pair.sort_unstable();
                let [((fewer, _), skipper), ((more, barrier), waiter)] = pair;
                (fewer < more).then_some([(barrier, waiter << self.shift), (site, skipper << self.shift)])
            },
        )
    }
}
