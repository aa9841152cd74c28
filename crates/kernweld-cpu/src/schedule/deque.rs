//! A worker's ready commands: it works at the tail, and others steal from the head. `model/` checks this file.
//!
//! This is the THE protocol of Cilk. The owner claims an item by lowering `tail` and then reading `head`; a thief, which
//! holds the lock, by raising `head` and then reading `tail`. Both fence in between, so where they want the same item, at
//! least one sees the other and backs off. The owner then decides under the lock. Unlike the lock-free deques, this
//! one hands the thief a label with its items, and never shrinks, so it stops allocating.

use super::sync::{AtomicU32, AtomicUsize, Mutex, MutexGuard, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, PoisonError};

/// The thieves' side. `L` says what the items are part of.
#[repr(align(128))]
pub struct Deque<L> {
    head: AtomicUsize,
    tail: AtomicUsize,
    shared: Mutex<Shared<L>>,
}

struct Shared<L> {
    items: Arc<[AtomicU32]>,
    label: Option<L>,
}

pub struct Owner<L> {
    pub deque: Arc<Deque<L>>,
    items: Arc<[AtomicU32]>,
}

fn room(items: usize) -> Arc<[AtomicU32]> {
    (0..items).map(|_| AtomicU32::new(0)).collect()
}

impl<L: Clone> Deque<L> {
    fn lock(&self) -> MutexGuard<'_, Shared<L>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It can be too low only while the owner or a thief is taking items, and either will look again.
    pub fn len(&self) -> usize {
        self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed))
    }

    /// Takes the older half, or as much as fits, and says how many that was.
    pub fn steal(&self, into: &mut [u32]) -> Option<(L, usize)> {
        if self.len() == 0 {
            return None;
        }
        let shared = self.lock();
        let (head, count) = (self.head.load(Relaxed), self.len().div_ceil(2).min(into.len()));
        self.head.store(head + count, Relaxed);
        fence(SeqCst);
        if count == 0 || head + count > self.tail.load(Acquire) {
            self.head.store(head, Relaxed);
            return None;
        }
        into.iter_mut().zip(&shared.items[head..head + count]).for_each(|(to, from)| *to = from.load(Relaxed));
        Some((shared.label.clone().expect("items are labelled"), count))
    }
}

impl<L: Clone> Owner<L> {
    pub fn new(capacity: usize) -> Owner<L> {
        let items = room(capacity);
        let shared = Mutex::new(Shared { items: items.clone(), label: None });
        Owner { deque: Arc::new(Deque { head: AtomicUsize::new(0), tail: AtomicUsize::new(0), shared }), items }
    }

    /// Labels the items to come, and returns the old label. The deque is empty.
    pub fn label(&mut self, label: Option<L>) -> Option<L> {
        std::mem::replace(&mut self.deque.lock().label, label)
    }

    #[inline]
    pub fn push(&mut self, item: u32) {
        let mut tail = self.deque.tail.load(Relaxed);
        if tail == self.items.len() {
            tail = self.make_room();
        }
        self.items[tail].store(item, Relaxed);
        self.deque.tail.store(tail + 1, Release);
    }

    /// Moves the items to the front, of a larger array if they fill half of this one, and returns the new tail.
    #[cold]
    fn make_room(&mut self) -> usize {
        let mut shared = self.deque.lock();
        let live = &self.items[self.deque.head.load(Relaxed)..];
        if 2 * live.len() > self.items.len() {
            shared.items = room(2 * self.items.len());
        }
        shared.items.iter().zip(live).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        let tail = live.len();
        self.deque.head.store(0, Relaxed);
        self.deque.tail.store(tail, Release);
        self.items = shared.items.clone();
        tail
    }

    /// The newest item.
    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        let last = self.deque.tail.load(Relaxed).checked_sub(1)?;
        self.deque.tail.store(last, Release);
        fence(SeqCst);
        if self.deque.head.load(Relaxed) <= last {
            return Some(self.items[last].load(Relaxed));
        }
        self.deque.tail.store(last + 1, Release);
        self.take(|count| count - 1)
    }

    /// The item that `pick` chooses, given how many there are.
    pub fn take(&mut self, pick: impl FnOnce(usize) -> usize) -> Option<u32> {
        let _shared = self.deque.lock();
        let (head, tail) = (self.deque.head.load(Relaxed), self.deque.tail.load(Relaxed));
        if head == tail {
            return None;
        }
        let place = &self.items[head + pick(tail - head)];
        let item = place.load(Relaxed);
        place.store(self.items[tail - 1].load(Relaxed), Relaxed);
        self.deque.tail.store(tail - 1, Release);
        Some(item)
    }
}
