//! A list in insertion order, from which any element can be removed without shifting the rest each time.

use smallvec::SmallVec;

/// Keys only grow, so the slots are sorted. A removal leaves a hole, and holes are closed once they are half the list.
#[derive(Clone, Debug)]
pub(crate) struct Ordered<T> {
    slots: SmallVec<[(u32, Option<T>); 1]>,
    len: u32,
}

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Ordered { slots: SmallVec::new(), len: 0 }
    }
}

impl<T> Ordered<T> {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// One more than the highest slot.
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn push(&mut self, key: u32, value: T) {
        debug_assert!(self.slots.last().is_none_or(|last| last.0 < key));
        self.slots.push((key, Some(value)));
        self.len += 1;
    }

    /// Where `key` is stored, until the next removal.
    pub fn slot(&self, key: u32) -> Option<usize> {
        let slot = match self.slots.get(key as usize) {
            Some(&(found, _)) if found == key => key as usize,
            _ => self.slots.binary_search_by_key(&key, |slot| slot.0).ok()?,
        };
        self.slots[slot].1.is_some().then_some(slot)
    }

    pub fn get(&self, key: u32) -> Option<&T> {
        self.slots[self.slot(key)?].1.as_ref()
    }

    pub fn get_mut(&mut self, key: u32) -> Option<&mut T> {
        let slot = self.slot(key)?;
        self.slots[slot].1.as_mut()
    }

    pub fn remove(&mut self, key: u32) -> Option<T> {
        let slot = self.slot(key)?;
        let value = self.slots[slot].1.take();
        self.len -= 1;
        if self.len() * 2 < self.slots.len() {
            self.slots.retain(|slot| slot.1.is_some());
        }
        value
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.slots.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?)))
    }
}
