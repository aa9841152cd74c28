//! What one compile has found out that another may use: after an update, or for another graph of the same kernels.

use crate::Kernel;
use crate::footprint::{Enumerated, Question};
use crate::passes::specialise::{Setting, Versions};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Each of these takes about 50 bytes.
const MOST_TOUCHES: usize = 1 << 19;
/// And each of these about 300, with its analyses.
const MOST_INSTRUCTIONS: usize = 1 << 17;
/// The least that an entry is taken to weigh, in either.
const ENTRY_WEIGHT: usize = 64;

pub struct Memo {
    /// By the kernel, its launches' distinct settings, and whether loops are unrolled.
    pub(crate) versions: Shelf<(Identity<Kernel>, Vec<Setting>, bool), Arc<Versions>>,
    /// What was found, or else how many steps were too few.
    pub(crate) enumerations: Shelf<Question, Result<Arc<Enumerated>, u64>>,
}

impl Default for Memo {
    fn default() -> Memo {
        Memo { versions: Shelf::new(MOST_INSTRUCTIONS), enumerations: Shelf::new(MOST_TOUCHES) }
    }
}

impl std::fmt::Debug for Memo {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Memo").finish_non_exhaustive()
    }
}

/// Stands for one shared value. It keeps that one's address from being used again, but not the value alive.
pub(crate) struct Identity<T>(Weak<T>);

impl<T> Identity<T> {
    pub fn of(value: &Arc<T>) -> Self {
        Identity(Arc::downgrade(value))
    }
}

impl<T> Clone for Identity<T> {
    fn clone(&self) -> Self {
        Identity(self.0.clone())
    }
}

impl<T> PartialEq for Identity<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl<T> Eq for Identity<T> {}

impl<T> Hash for Identity<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

/// Values with weights. When it is too heavy, the older half goes.
pub(crate) struct Shelf<K, V> {
    /// With the weight of all.
    entries: Mutex<(Entries<K, V>, usize)>,
    capacity: usize,
}

type Entries<K, V> = IndexMap<K, (V, usize), FxBuildHasher>;

impl<K: Hash + Eq, V: Clone> Shelf<K, V> {
    fn new(capacity: usize) -> Self {
        Shelf { entries: Mutex::default(), capacity }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner).0.get(key).map(|entry| entry.0.clone())
    }

    pub fn put(&self, key: K, value: V, weight: usize) {
        let ((entries, total), weight) =
            (&mut *self.entries.lock().unwrap_or_else(PoisonError::into_inner), weight + ENTRY_WEIGHT);
        *total = *total + weight - entries.insert(key, (value, weight)).map_or(0, |old| old.1);
        while *total > self.capacity {
            *total -= entries.drain(..entries.len().div_ceil(2)).map(|(_, entry)| entry.1).sum::<usize>();
        }
    }
}
