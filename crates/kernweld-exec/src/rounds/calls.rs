//! A list of calls, and the search for its period.

use super::Said;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;

/// How many calls are compared, to judge one length of round against another.
const SAMPLED_CALLS: usize = 64;

/// A graph's launch weighs as much as so many calls, since its nodes are a part of what a round can gain.
const GRAPH_CALLS: usize = 16;

#[derive(Clone, Default)]
pub struct Calls {
    words: Vec<u64>,
    ends: Vec<u32>,
    likenesses: Vec<u64>,
}

impl Calls {
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    fn span(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> Said<'_> {
        Said(&self.words[self.span(index)])
    }

    #[inline]
    pub(super) fn last(&self) -> Option<Said<'_>> {
        self.len().checked_sub(1).map(|index| self.get(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = Said<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn push(&mut self, call: Said) {
        self.words.extend_from_slice(call.0);
        self.ends.push(self.words.len() as u32);
        self.likenesses.push(call.likeness());
    }

    /// The call is like the one that it replaces.
    pub(super) fn set(&mut self, index: usize, call: Said) {
        let span = self.span(index);
        self.words[span].copy_from_slice(call.0);
    }

    pub(super) fn clear(&mut self) {
        self.words.clear();
        self.ends.clear();
        self.likenesses.clear();
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub(super) fn weight(&self) -> usize {
        self.iter().map(|call| call.graph().map_or(1, |_| GRAPH_CALLS)).sum()
    }

    pub(super) fn likenesses(&self) -> &[u64] {
        &self.likenesses
    }

    /// It is the same for lists whose calls are alike.
    pub(super) fn likeness(&self) -> u64 {
        FxBuildHasher.hash_one(&self.likenesses)
    }

    /// Past its end, the range goes on from its start.
    pub(super) fn part(&self, range: Range<usize>) -> Calls {
        let mut part = Calls::default();
        range.for_each(|index| part.push(self.get(index % self.len())));
        part
    }

    /// The fewest calls after which those in the window are alike again, if they come round at least twice.
    pub(super) fn period(&self, window: Range<usize>) -> Option<usize> {
        let all = &self.likenesses[window];
        // For each prefix, the longest that is also its suffix, as in Knuth, Morris and Pratt's search.
        let mut borders = vec![0; all.len()];
        for index in 1..all.len() {
            let mut border = borders[index - 1];
            while border > 0 && all[index] != all[border] {
                border = borders[border - 1];
            }
            borders[index] = border + usize::from(all[index] == all[border]);
        }
        Some(all.len() - borders.last()?).filter(|period| 2 * period <= all.len())
    }

    /// The multiple of the period after which the fewest arguments have changed, as two does where buffers are swapped.
    pub(super) fn steadiest_period(&self, window: Range<usize>, period: usize) -> usize {
        let half = window.len() / 2;
        // An odd step, so that it does not keep to one of two calls that take turns.
        let sampled = (window.end - half..window.end).step_by((half / SAMPLED_CALLS) | 1);
        let changes = |distance: usize| -> usize {
            let words = |index: usize| self.get(index).0.iter().zip(self.get(index - distance).0);
            sampled.clone().flat_map(words).filter(|(now, before)| now != before).count()
        };
        let mut best = (period, changes(period));
        for distance in (2 * period..=half).step_by(period) {
            match changes(distance) {
                _ if best.1 == 0 => break,
                fewer if 8 * fewer < 7 * best.1 => best = (distance, fewer),
                _ => {}
            }
        }
        best.0
    }
}
