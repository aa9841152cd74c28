//! The memory that the program maps itself. Only what is mapped twice, or may be, can alias.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;

pub static MAPPINGS: Mutex<Mappings> = Mutex::new(Mappings::new());

pub struct Mappings {
    /// Whether every call that maps memory has been seen.
    is_complete: bool,
    /// The memory that the program has made, by its latest handle. A handle may be given out again once it is released.
    made: BTreeMap<u64, Physical>,
    /// By their starts.
    mapped: BTreeMap<u64, Mapping>,
    /// How often each is mapped, by its serial number. `None` counts memory that came from elsewhere.
    uses: BTreeMap<Option<u64>, usize>,
    serial: u64,
}

#[derive(Clone, Copy)]
struct Physical {
    serial: u64,
    /// `None` for the host's memory.
    device: Option<i32>,
    is_exported: bool,
}

struct Mapping {
    end: u64,
    physical: Option<Physical>,
    /// Its own device can read and write it.
    is_open: bool,
}

impl Mappings {
    const fn new() -> Mappings {
        Mappings {
            is_complete: false,
            made: BTreeMap::new(),
            mapped: BTreeMap::new(),
            uses: BTreeMap::new(),
            serial: 0,
        }
    }

    /// Promises that every call is noted.
    pub fn start(&mut self) {
        self.is_complete = true;
    }

    pub fn created(&mut self, handle: u64, device: Option<i32>) {
        self.serial += 1;
        self.made.insert(handle, Physical { serial: self.serial, device, is_exported: false });
    }

    /// The handle stands for memory that may have other handles, in this process or another.
    pub fn imported(&mut self, handle: u64) {
        self.made.remove(&handle);
    }

    /// Notes that another process may map the handle's memory, and gives where we have.
    pub fn share(&mut self, handle: u64) -> Vec<Range<u64>> {
        let Some(shared) = self.made.get_mut(&handle) else { return Vec::new() };
        shared.is_exported = true;
        let its = self.mapped.iter().filter(|(_, it)| it.physical.is_some_and(|it| it.serial == shared.serial));
        its.map(|(&start, mapping)| start..mapping.end).collect()
    }

    /// Whether its memory was exported, or came from elsewhere.
    pub fn is_shared(&self, handle: u64) -> bool {
        self.made.get(&handle).is_none_or(|physical| physical.is_exported)
    }

    /// Says whether memory that was known has come to alias.
    pub fn mapped(&mut self, range: Range<u64>, handle: u64) -> bool {
        let physical = self.made.get(&handle).copied();
        self.mapped.insert(range.start, Mapping { end: range.end, physical, is_open: false });
        let uses = self.uses.entry(physical.map(|it| it.serial)).or_default();
        *uses += 1;
        *uses > usize::from(physical.is_some())
    }

    pub fn unmapped(&mut self, range: Range<u64>) {
        for (_, mapping) in self.mapped.extract_if(range, |_, _| true) {
            let serial = mapping.physical.map(|it| it.serial);
            self.uses.entry(serial).and_modify(|uses| *uses -= 1);
            self.uses.extract_if(serial..=serial, |_, uses| *uses == 0).for_each(drop);
        }
    }

    /// Says whether the device has lost any memory by it.
    pub fn set_access(&mut self, range: Range<u64>, device: i32, is_open: bool) -> bool {
        let own =
            self.mapped.range_mut(range).filter(|(_, it)| it.physical.is_some_and(|it| it.device == Some(device)));
        own.filter(|(_, it)| it.is_open != is_open).map(|(_, it)| it.is_open = is_open).count() > 0 && !is_open
    }

    /// Whether the program was seen to map this address.
    pub fn holds(&self, address: u64) -> bool {
        self.mapped.range(..=address).next_back().is_some_and(|(_, it)| address < it.end)
    }

    /// Whether no two addresses of the process are one byte.
    pub fn is_mapped_once(&self) -> bool {
        self.is_complete && self.uses.iter().all(|(serial, &uses)| serial.is_some() && uses == 1)
    }

    /// The memory around `address` that is this device's and is mapped once. A pool grows by mappings that touch, and a
    /// buffer may lie across them.
    pub fn pool(&self, address: u64, device: i32) -> Option<Range<u64>> {
        let is_plain = |it: &Mapping| {
            it.is_open && it.physical.is_some_and(|it| it.device == Some(device) && self.uses[&Some(it.serial)] == 1)
        };
        let mut downward = self.mapped.range(..=address).rev().take_while(|(_, it)| is_plain(it));
        let mut pool = downward.next().map(|(&start, it)| start..it.end).filter(|pool| pool.contains(&address))?;
        for (&start, below) in downward {
            if below.end != pool.start {
                break;
            }
            pool.start = start;
        }
        while let Some(above) = self.mapped.get(&pool.end).filter(|it| is_plain(it)) {
            pool.end = above.end;
        }
        Some(pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(mappings: &mut Mappings, range: Range<u64>, handle: u64) -> bool {
        let aliases = mappings.mapped(range.clone(), handle);
        mappings.set_access(range, 0, true);
        aliases
    }

    #[test]
    fn a_pool_is_the_mappings_that_touch_and_a_handle_that_is_given_out_again_is_other_memory() {
        let mut mappings = Mappings::new();
        mappings.start();
        for start in [10, 20, 30, 50] {
            mappings.created(7, Some(0));
            assert!(!open(&mut mappings, start..start + 10, 7));
        }
        assert_eq!([25, 45, 59].map(|address| mappings.pool(address, 0)), [Some(10..40), None, Some(50..60)]);
        assert!(mappings.is_mapped_once() && mappings.pool(25, 1).is_none());
        assert!(mappings.set_access(20..30, 0, false));
        assert_eq!([15, 25].map(|address| mappings.pool(address, 0)), [Some(10..20), None]);
    }

    #[test]
    fn memory_may_be_exported_before_it_is_mapped_or_after() {
        let mut mappings = Mappings::new();
        (1..=2).for_each(|handle| mappings.created(handle, Some(0)));
        [(10, 1), (20, 2), (50, 2)].into_iter().for_each(|(at, handle)| _ = open(&mut mappings, at..at + 10, handle));
        assert_eq!(mappings.share(2), [20..30, 50..60]);
        assert_eq!([1, 2, 3].map(|handle| mappings.is_shared(handle)), [false, true, true]);
    }

    #[test]
    fn memory_aliases_while_it_is_mapped_twice_or_if_it_was_imported() {
        let mut mappings = Mappings::new();
        mappings.start();
        (1..=2).for_each(|handle| mappings.created(handle, Some(0)));
        assert_eq!(
            [(10, 1), (20, 2), (50, 2)].map(|(at, handle)| open(&mut mappings, at..at + 10, handle)),
            [false, false, true]
        );
        assert_eq!([15, 25, 55].map(|address| mappings.pool(address, 0)), [Some(10..20), None, None]);
        assert_eq!([9, 29, 30, 50].map(|address| mappings.holds(address)), [false, true, false, true]);
        assert!(!mappings.is_mapped_once());
        mappings.unmapped(50..60);
        assert!(mappings.pool(25, 0) == Some(10..30) && mappings.is_mapped_once());
        mappings.imported(2);
        assert!(open(&mut mappings, 50..60, 2) && mappings.pool(55, 0).is_none() && !mappings.is_mapped_once());
    }
}
