//! What checked code calls. A watch serves one block after another, on one worker.

mod warp;

pub use warp::WarpAccess;

use crate::barriers::{Barriers, Sighting};
use crate::finding::demangle;
use crate::global::Tracker;
use crate::memory::count_of_bytes;
use crate::shared::{Shadow, Trouble};
use crate::task::THREAD_BITS;
use crate::{Access, Checker, FindingKind, Meeting, Place, Task};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

/// A kernel that runs off the end of its memory might never stop, now that nothing faults.
const MOST_STRAY_ACCESSES: u32 = 1 << 20;

/// The launch has made too many accesses to memory that is not its own, and should end.
pub struct Ruined;

/// An access, as compiled code describes it.
#[derive(Clone, Copy)]
struct Touch {
    access: Access,
    bytes: u32,
    site: u32,
    thread: u32,
}

#[repr(align(64))]
struct Decoy([u8; 64]);

pub struct Watch {
    task: Option<Arc<Task>>,
    /// The number in the grid of the block's first thread.
    first_thread: u64,
    global: Tracker,
    shared: Shadow,
    shared_ranges: Vec<Range<u32>>,
    barriers: Barriers,
    /// Spares the checker from hearing of each repeat.
    reported: FxHashSet<(FindingKind, [u32; 2])>,
    stray_accesses: u32,
    /// A bad access goes here instead, so that the program can carry on.
    decoy: Decoy,
}

impl Watch {
    pub fn boxed() -> Box<Watch> {
        let (global, shared, barriers) = (Tracker::new(), Shadow::new(), Barriers::new());
        let (shared_ranges, reported, decoy) = (Vec::new(), FxHashSet::default(), Decoy([0; 64]));
        Box::new(Watch {
            task: None,
            first_thread: 0,
            global,
            shared,
            shared_ranges,
            barriers,
            reported,
            stray_accesses: 0,
            decoy,
        })
    }

    fn task(&self) -> &Arc<Task> {
        self.task.as_ref().expect("a watch is given a task before its blocks run")
    }

    pub fn checker(&self) -> &Checker {
        &self.task().checker
    }

    /// The kernel frees what a kernel allocated.
    pub fn freed(&mut self, address: u64) {
        self.checker().memory.mark_freed(address);
        // No site may go on remembering it.
        self.flush();
    }

    /// The block's threads will wait for each other for ever.
    pub fn deadlocked(&self, waits: &str) {
        self.task().report(FindingKind::DivergentBarrier, &[], || {
            let place = Place { thread: None, ..self.task().place("waits", Some((None, self.first_thread))) };
            (format!("the threads of a block wait for each other for ever: {waits}"), vec![place], 0..0)
        });
    }

    /// `by_warps` says that the task's code runs a warp at a time.
    pub fn begin(&mut self, task: &Arc<Task>, by_warps: bool) {
        let kernel = task.kernel();
        self.shared
            .fit(kernel.listing.dynamic_shared_start + kernel.dynamic_shared_bytes, kernel.listing.has_narrow_accesses);
        self.barriers.fit(kernel.block.iter().product(), kernel.listing.sites.len(), by_warps);
        self.reported.clear();
        (self.task, self.stray_accesses) = (Some(task.clone()), 0);
        let mut ranges = std::mem::take(&mut self.shared_ranges);
        ranges.clear();
        ranges.extend(self.shared_parts().map(|(_, range)| range));
        self.shared_ranges = ranges;
    }

    /// Hands what was seen to the task, and lets go of it.
    pub fn end(&mut self) {
        self.flush();
        self.task = None;
    }

    fn flush(&mut self) {
        if let Some(task) = &self.task {
            self.global.finish(&task.checker.memory, &mut task.record.lock());
        }
    }

    /// `number` counts blocks along x first.
    pub fn start_block(&mut self, number: u64) {
        self.first_thread = number << THREAD_BITS;
        self.shared.start_block();
        self.barriers.start_block();
    }

    pub fn start_round(&mut self) {
        self.shared.clocks.round = self.shared.clocks.round.saturating_add(1);
    }

    pub fn meet(&mut self, meeting: Meeting) {
        self.shared.meet(meeting);
        if let Meeting::Block = meeting {
            self.barriers.release();
        }
    }

    pub fn end_block(&mut self) {
        if let Some(threads) = self.barriers.skipped() {
            self.diverged(
                "some threads of a block go past a barrier at which others wait",
                threads,
                "goes on without it",
            );
        }
    }

    /// A thread comes to a barrier at which its whole block must meet.
    #[inline]
    pub fn barrier(&mut self, site: u32, thread: u32) {
        if let Some(first) = self.barriers.arrive(site, thread) {
            self.diverged("the threads of a block wait at different barriers", [first, (site, thread)], "waits");
        }
    }

    #[cold]
    fn diverged(&mut self, message: &str, [waiter, other]: [Sighting; 2], action: &str) {
        self.report(FindingKind::DivergentBarrier, [waiter.0, other.0], |watch| {
            (message.into(), vec![watch.place("waits", waiter), watch.place(action, other)], 0..0)
        });
    }

    fn place(&self, action: &str, (site, thread): Sighting) -> Place {
        self.task().place(action, Some((Some(site), self.first_thread | u64::from(thread))))
    }

    fn report(
        &mut self,
        kind: FindingKind,
        sites: [u32; 2],
        describe: impl FnOnce(&Watch) -> (String, Vec<Place>, Range<u64>),
    ) {
        if self.reported.insert((kind, sites)) {
            self.task().report(kind, &sites, || describe(self));
        }
    }

    fn report_touch(
        &mut self,
        kind: FindingKind,
        touch: Touch,
        start: u64,
        describe: fn(&Watch, &Range<u64>) -> String,
    ) {
        let bytes = start..start.saturating_add(touch.bytes.into());
        self.report(kind, [touch.site; 2], |watch| {
            (describe(watch, &bytes), vec![watch.place(touch.access.verb(), (touch.site, touch.thread))], bytes)
        });
    }

    /// Whether a read gets an element of which no byte has been written. One with some unwritten may just hold padding.
    fn reads_nothing(&self, touch: Touch, is_unwritten: impl Fn(u32, u32) -> bool) -> bool {
        let element = self.task().kernel().listing.sites[touch.site as usize].element_bytes;
        touch.access.reads() && (0..touch.bytes).step_by(element as usize).any(|offset| is_unwritten(offset, element))
    }

    fn decoy(&mut self) -> Result<u64, Ruined> {
        self.stray_accesses += 1;
        self.decoy.0.fill(0);
        if self.stray_accesses < MOST_STRAY_ACCESSES { Ok(self.decoy.0.as_mut_ptr() as u64) } else { Err(Ruined) }
    }

    /// Takes note of an access to global memory if it is of the usual sort, and says whether it is.
    #[inline(always)]
    pub fn try_global(&mut self, access: Access, address: u64, bytes: u32, site: u32, thread: u32) -> bool {
        self.barriers.note_access(site, thread);
        self.global.try_access(access, address, bytes, site, self.first_thread | u64::from(thread), false)
    }

    /// The same for four bytes of shared memory.
    #[inline(always)]
    pub fn try_shared_word(&mut self, access: Access, offset: u32, site: u32, thread: u32) -> bool {
        self.barriers.note_access(site, thread);
        self.shared.words().try_access(access, offset, site, thread, false)
    }

    /// Checks any access of 1 to 64 bytes of global memory, and returns the address at which to make it.
    pub fn global(&mut self, access: Access, address: u64, bytes: u32, site: u32, thread: u32) -> Result<u64, Ruined> {
        self.global.aim_as_lately(access, address, site);
        if self.try_global(access, address, bytes, site, thread) {
            return Ok(address);
        }
        let (touch, task) = (Touch { access, bytes, site, thread }, self.task.as_ref().expect("`begin` gave it"));
        let describe = |watch: &Watch, bytes: &Range<u64>| watch.checker().memory.describe(bytes);
        let region = match self.global.aim(task, access, address, bytes, site) {
            Ok(region) => region,
            Err(stray) => {
                self.report_touch(stray.kind(), touch, address, describe);
                return self.decoy();
            }
        };
        if !address.is_multiple_of(bytes.into()) {
            self.report_touch(FindingKind::Misaligned, touch, address, describe);
            return self.decoy();
        }
        let element = |offset, bytes| address + u64::from(offset)..address + u64::from(offset + bytes);
        if self.reads_nothing(touch, |offset, bytes| region.is_unwritten(element(offset, bytes))) {
            self.report_touch(FindingKind::UninitialisedRead, touch, address, describe);
        }
        self.global.try_access(access, address, bytes, site, self.first_thread | u64::from(thread), true);
        Ok(address)
    }

    /// The same for shared memory, which starts at `base`. `is_repeat` says whether a store would leave it as it is.
    #[inline(always)]
    pub fn shared(
        &mut self,
        access: Access,
        (base, offset): (u64, u32),
        bytes: u32,
        site: u32,
        thread: u32,
        is_repeat: impl FnOnce() -> bool,
    ) -> Result<u64, Ruined> {
        self.barriers.note_access(site, thread);
        if offset & bytes.wrapping_sub(1) == 0
            && self.shared.try_access(access, offset, bytes, site, thread, false).is_ok()
        {
            return Ok(base + u64::from(offset));
        }
        match self.unusual_shared(offset, Touch { access, bytes, site, thread }, is_repeat) {
            true => Ok(base + u64::from(offset)),
            false => self.decoy(),
        }
    }

    /// The shared variables and the dynamic shared memory.
    fn shared_parts(&self) -> impl Iterator<Item = (&str, Range<u32>)> {
        let kernel = self.task().kernel();
        let dynamic =
            kernel.listing.dynamic_shared_start..kernel.listing.dynamic_shared_start + kernel.dynamic_shared_bytes;
        kernel.listing.shared.iter().map(|(name, range)| (name.as_str(), range.clone())).chain([("", dynamic)])
    }

    fn describe_shared(&self, bytes: &Range<u64>) -> String {
        let start = i64::from(bytes.start as i32);
        let distance =
            |range: &Range<u32>| (i64::from(range.start) - start).max(start + 1 - i64::from(range.end)).max(0);
        let nearest = self.shared_parts().min_by_key(|(_, range)| (range.is_empty(), distance(range)));
        let (name, range) = nearest.expect("the dynamic part is always there");
        let name = if name.is_empty() {
            "the dynamic shared memory".into()
        } else {
            format!("the shared variable {}", demangle(name))
        };
        let (count, offset) = (count_of_bytes(bytes.end - bytes.start), start - i64::from(range.start));
        format!("{count} at offset {offset} of {name}, which has {}", count_of_bytes(range.len() as u64))
    }

    /// Whether the access may be made.
    #[inline(never)]
    fn unusual_shared(&mut self, offset: u32, touch: Touch, is_repeat: impl FnOnce() -> bool) -> bool {
        let Touch { access, bytes, site, thread } = touch;
        let exists = self.shared_ranges.iter().any(|range| range.contains(&offset) && bytes <= range.end - offset);
        if !exists || !offset.is_multiple_of(bytes) {
            let kind = if exists { FindingKind::Misaligned } else { FindingKind::OutOfBounds };
            self.report_touch(kind, touch, offset.into(), Watch::describe_shared);
            return false;
        }
        let is_uninitialised =
            self.reads_nothing(touch, |skipped, bytes| self.shared.is_unwritten(offset + skipped, bytes));
        if let Err(Trouble::Race(other)) = self.shared.try_access(access, offset, bytes, site, thread, true) {
            self.shared.note(access, offset, bytes, site, thread);
            let theirs = self.task().kernel().listing.sites[other.site() as usize].access.unwrap_or(Access::Read);
            // Threads that all set a flag to one value do no harm.
            if !(access == Access::Write && theirs == Access::Write && is_repeat()) {
                self.report(FindingKind::SharedRace, [other.site(), site], |watch| {
                    let bytes = u64::from(offset)..u64::from(offset + bytes);
                    let places = [(theirs, (other.site(), other.thread())), (access, (site, thread))];
                    let message =
                        format!("two threads with no barrier between them touch {}", watch.describe_shared(&bytes));
                    (message, places.map(|(access, at)| watch.place(access.verb(), at)).into(), bytes)
                });
            }
        } else if is_uninitialised {
            self.report_touch(FindingKind::UninitialisedRead, touch, offset.into(), Watch::describe_shared);
        }
        true
    }
}
