//! Barriers that a block's threads do not all come to.
//!
//! A thread that returns early counts as arrived, and kernels rely on that. What is wrong is for threads to wait at
//! different instructions, or for one to go past a barrier that others wait at. The second shows when the block ends: two
//! threads finish with the same access, having passed different numbers of barriers, and no thread ever met a barrier
//! right after that access, as one that leaves a loop early would have.

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

/// A site, and the thread that was at it.
pub type Sighting = (u32, u32);

pub struct Barriers {
    /// For each thread, the site of its last access since its last barrier.
    pub last_access: [u32; 1024],
    /// For each thread, how many barriers it has come to, and the last of them.
    passed: Vec<(u32, u32)>,
    /// The first to come to the barrier that is filling.
    first: Option<Sighting>,
    /// For each site, whether it has been a thread's last access before a barrier.
    precedes_barrier: Vec<bool>,
    any: bool,
}

impl Barriers {
    pub fn new() -> Barriers {
        Barriers { last_access: [NONE; 1024], passed: Vec::new(), first: None, precedes_barrier: Vec::new(), any: true }
    }

    pub fn fit(&mut self, threads: u32, sites: usize) {
        self.passed.resize(threads as usize, (0, NONE));
        self.precedes_barrier.clear();
        self.precedes_barrier.resize(sites, false);
        self.any = true;
    }

    pub fn start_block(&mut self) {
        self.last_access[..self.passed.len()].fill(NONE);
        if std::mem::take(&mut self.any) {
            self.passed.fill((0, NONE));
            self.first = None;
        }
    }

    /// Returns a thread that waits elsewhere.
    #[inline]
    pub fn arrive(&mut self, site: u32, thread: u32) -> Option<Sighting> {
        let before = std::mem::replace(&mut self.last_access[thread as usize], NONE);
        if let Some(precedes) = self.precedes_barrier.get_mut(before as usize) {
            *precedes = true;
        }
        let passed = &mut self.passed[thread as usize];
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
        ends.filter(|&(&site, _)| site != NONE && !self.precedes_barrier[site as usize]).find_map(|(&site, thread)| {
            let mut pair = [*first_to_end.entry(site).or_insert(thread), thread]
                .map(|thread| (self.passed[thread as usize], thread));
            pair.sort_unstable();
            let [((fewer, _), skipper), ((more, barrier), waiter)] = pair;
            (fewer < more).then_some([(barrier, waiter), (site, skipper)])
        })
    }
}
