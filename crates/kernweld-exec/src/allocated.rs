//! The memory that another runtime's graph allocates, as that graph alone may see it.

use crate::Memory;
use kernweld_compiler::{Allocation, MemoryMap};
use std::ops::Range;
use std::sync::Arc;

/// The runtime's allocations, and the graph's, which are there whenever one of our plans for it runs.
pub struct WithAllocated {
    pub others: Arc<dyn Memory>,
    /// Sorted and disjoint.
    pub own: Vec<Range<u64>>,
}

impl WithAllocated {
    /// The runtime knows those that outlive a launch.
    fn is_other(&self, range: &Range<u64>) -> bool {
        self.own.get(self.own.partition_point(|own| own.end <= range.start)).is_none_or(|own| range.end <= own.start)
    }

    fn own_around<'a>(&'a self, pointers: &'a [u64]) -> impl Iterator<Item = Range<u64>> + 'a {
        let next = |own: &Range<u64>| pointers.get(pointers.partition_point(|&pointer| pointer < own.start)).copied();
        self.own.iter().filter(move |own| next(own).is_some_and(|pointer| pointer <= own.end)).cloned()
    }
}

impl Memory for WithAllocated {
    fn generation(&self) -> u64 {
        self.others.generation()
    }

    fn around(&self, pointers: &[u64]) -> MemoryMap {
        let (theirs, mut map) = (self.others.around(pointers), MemoryMap::default());
        let others = pointers.iter().flat_map(|&pointer| theirs.around(pointer)).filter(|it| self.is_other(&it.range));
        let own = self.own_around(pointers).map(|range| Allocation { range, host_visible: false });
        others.cloned().chain(own).for_each(|allocation| map.insert(allocation));
        map.is_mapped_once = theirs.is_mapped_once;
        map
    }

    fn ranges_around(&self, pointers: &[u64]) -> Vec<Range<u64>> {
        let others = self.others.ranges_around(pointers).into_iter().filter(|range| self.is_other(range));
        others.chain(self.own_around(pointers)).collect()
    }

    fn while_nothing_is_freed(&self, work: &mut dyn FnMut()) {
        self.others.while_nothing_is_freed(work);
    }
}
