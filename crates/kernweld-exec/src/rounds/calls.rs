//! A list of calls. Each is some words that say all that it does, of which the first names its stream.

use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Calls {
    words: Vec<u64>,
    ends: Vec<u32>,
}

/// Calls with one hash are still compared, so this only has to be quick.
pub fn hash_of(thing: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(thing)
}

impl Calls {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn get(&self, index: usize) -> &[u64] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.words[start as usize..self.ends[index] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u64]> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub fn push(&mut self, call: &[u64]) {
        self.words.extend(call);
        self.ends.push(self.words.len() as u32);
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.ends.clear();
    }

    pub fn last(&self, count: usize) -> Calls {
        let mut last = Calls::default();
        self.iter().skip(self.len() - count).for_each(|call| last.push(call));
        last
    }

    /// The length of the shortest round that its later calls repeat at least three times.
    pub fn period(&self) -> Option<usize> {
        let hashes = Vec::from_iter(self.iter().skip(self.len() / 4).map(hash_of));
        // For each prefix, the longest that is also its suffix, as in Knuth, Morris and Pratt's search.
        let mut borders = vec![0; hashes.len()];
        for index in 1..hashes.len() {
            let mut border = borders[index - 1];
            while border > 0 && hashes[index] != hashes[border] {
                border = borders[border - 1];
            }
            borders[index] = border + usize::from(hashes[index] == hashes[border]);
        }
        Some(hashes.len() - borders.last()?).filter(|period| 3 * period <= hashes.len())
    }
}
