//! Whether a kernel or a graph can block: whether it may wait for something that is submitted after it.

use super::Pass;
use super::footprints::Footprints;
use crate::background::away_from_device;
use crate::source::{Code, Reading, blocking_of, is_plainly_harmless};
use crate::{Engine, Origin};
use kernweld_compiler::Kernel;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, LazyLock};

/// What could block by a race is taken to block until it has been submitted this often.
pub(super) const PROBATION: u32 = 4;

const UNREAD: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocking {
    Never,
    /// It could wait for later work only in a program that has a data race, or that counts on streams to overlap.
    ByRace,
    /// It loops on atomics or calls unknown code, and shows none of the usual ways in which one waits for others.
    Unlikely,
    /// It has every right to wait, and nothing shows whether it does.
    Possible,
    Likely,
}

pub struct Conduct {
    /// A kernel's name, or words for anything else.
    pub(super) name: Arc<str>,
    /// A [`Blocking`], once it is known for all that it holds.
    blocking: AtomicU8,
    /// Whether it is a kernel that would poll memory if it were run in a loop. It is set before `blocking`.
    peeks: AtomicBool,
    /// A kernel's.
    pub(super) code: Option<Box<Code>>,
    /// Whether someone has set about reading it.
    is_asked: AtomicBool,
    pub(super) footprints: Footprints,
    /// A graph's, by their addresses.
    parts: Mutex<FxHashMap<usize, Arc<Conduct>>>,
    uses: AtomicU32,
    pub(super) pass: AtomicU64,
}

macro_rules! known {
    ($($function:ident: $blocking:ident, $name:literal;)*) => {$(
        pub fn $function() -> &'static Arc<Conduct> {
            static IT: LazyLock<Arc<Conduct>> = LazyLock::new(|| Conduct::known($name, Blocking::$blocking));
            &IT
        }
    )*};
}

impl Conduct {
    known! {
        host_function: Likely, "a host function";
        wait: Likely, "a wait for a value, a semaphore or an outside event";
        host_node: Possible, "a host node";
        callback: ByRace, "a callback, which waits its turn behind other streams' host functions";
        event_node: Possible, "a node that waits for an event";
        while_node: ByRace, "a while node";
        cooperative_node: Possible, "a cooperative kernel";
        unknown: Possible, "work that cannot be read";
    }

    fn new(name: &str, blocking: u8, code: Option<Code>) -> Arc<Conduct> {
        let (peeks, is_asked, footprints, parts, uses) = Default::default();
        let (name, blocking, code) = (name.into(), blocking.into(), code.map(Box::new));
        Arc::new(Conduct { name, blocking, peeks, code, is_asked, footprints, parts, uses, pass: Pass::NONE.0.into() })
    }

    pub fn known(name: &str, blocking: Blocking) -> Arc<Conduct> {
        Conduct::new(name, blocking as u8, None)
    }

    /// Its code is read only if a decision comes to depend on it.
    pub fn of_ptx(kernel: Arc<Kernel>) -> Arc<Conduct> {
        Conduct::new(&kernel.name.clone(), UNREAD, Some(Code::Ptx(kernel)))
    }

    pub fn of_foreign(name: &str, origin: impl Origin + 'static) -> Arc<Conduct> {
        Conduct::new(name, UNREAD, Some(Code::Foreign(Box::new(origin))))
    }

    /// That of a graph with no nodes yet.
    pub fn of_graph() -> Arc<Conduct> {
        Conduct::known("a graph", Blocking::Never)
    }

    /// Adds what one of a graph's nodes does, or has come to do. What it did before stays.
    pub fn include(&self, part: &Arc<Conduct>) {
        if part.matters_to_a_graph() {
            let mut parts = self.parts.lock();
            parts.entry(Arc::as_ptr(part).addr()).or_insert_with(|| {
                self.blocking.store(UNREAD, Relaxed);
                part.clone()
            });
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    #[inline]
    pub fn is_harmless(&self) -> bool {
        self.blocking.load(Relaxed) == Blocking::Never as u8
    }

    #[inline]
    pub fn matters_to_a_graph(&self) -> bool {
        self.blocking.load(Acquire) != Blocking::Never as u8 || self.peeks.load(Relaxed)
    }

    /// Those of a graph's kernels that may be slow to read. Only the first call gives any.
    pub(super) fn take_slow_parts(&self) -> Vec<Arc<Conduct>> {
        if self.is_asked.load(Relaxed) || self.is_asked.swap(true, Relaxed) {
            return Vec::new();
        }
        let is_slow = |part: &&Arc<Conduct>| matches!(part.code.as_deref(), Some(Code::Foreign(_)));
        self.parts.lock().values().filter(is_slow).cloned().collect()
    }

    pub(super) fn is_well_used(&self) -> bool {
        self.uses.load(Relaxed) > 64
    }

    /// `is_alone` is as for [`Conduct::judge`].
    pub(super) fn is_past_probation(&self, is_alone: bool) -> bool {
        is_alone || self.is_harmless() || self.uses.load(Relaxed) > PROBATION
    }

    pub(super) fn is_unread(&self) -> bool {
        self.blocking.load(Relaxed) == UNREAD
    }

    /// What it needs to skip the ledger: nothing, if it cannot block.
    #[inline]
    pub fn pass(&self) -> Option<Pass> {
        (!self.is_harmless()).then(|| Pass(self.pass.load(Relaxed)))
    }

    /// Only under the ledger's lock.
    pub(super) fn count_use(&self) {
        self.uses.store(self.uses.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// What is known so far. Code that has yet to be read is added to `unread`.
    fn known_so_far(&self, unread: &mut Vec<Arc<Conduct>>) -> Option<Blocking> {
        let settled = [Blocking::Never, Blocking::ByRace, Blocking::Unlikely, Blocking::Possible, Blocking::Likely];
        if let Some(&blocking) = settled.get(self.blocking.load(Acquire) as usize) {
            return Some(blocking);
        }
        let parts = self.parts.lock();
        let each: Vec<_> = parts.values().map(|part| part.read_or_ask(unread)).collect();
        let loops = parts.contains_key(&Arc::as_ptr(Conduct::while_node()).addr());
        let polls = loops && parts.values().any(|part| part.peeks.load(Relaxed));
        let worst = each.iter().copied().chain([polls.then_some(Blocking::Possible)]).max().flatten();
        worst.filter(|&worst| worst == Blocking::Likely || !each.contains(&None)).inspect(|&worst| self.settle(worst))
    }

    fn read_or_ask(self: &Arc<Conduct>, unread: &mut Vec<Arc<Conduct>>) -> Option<Blocking> {
        if self.code.is_some() && !self.is_asked.load(Relaxed) && !self.is_asked.swap(true, Relaxed) {
            unread.push(self.clone());
        }
        self.known_so_far(unread)
    }

    fn settle(&self, blocking: Blocking) {
        self.blocking.store(blocking as u8, Release);
    }

    /// How it is to be treated by a plan that reorders, which is never as `Unlikely` or `Possible`. `is_alone` says that the program has no
    /// stream that could bring a newcomer. It may yet make one, so that only waives the probation.
    pub(super) fn judge(self: &Arc<Conduct>, is_alone: bool, unread: &mut Unread) -> Blocking {
        match self.read_or_ask(&mut unread.0).unwrap_or(Blocking::Likely) {
            Blocking::ByRace if !self.is_past_probation(is_alone) => Blocking::Likely,
            Blocking::Unlikely | Blocking::Possible => Blocking::Likely,
            blocking => blocking,
        }
    }

    /// Whether it is unlikely to wait for calls that are held back. With no other stream, none of those could reach it.
    pub(super) fn lets_calls_be_held(self: &Arc<Conduct>, is_alone: bool, unread: &mut Unread) -> bool {
        let most = if is_alone { Blocking::Possible } else { Blocking::Unlikely };
        self.read_or_ask(&mut unread.0).is_some_and(|blocking| blocking <= most)
    }

    /// The name of what in it is the most likely to block.
    pub(super) fn culprit(&self) -> Arc<str> {
        let rank = |part: &&Arc<Conduct>| {
            let blocking = part.blocking.load(Relaxed);
            (blocking == Blocking::Likely as u8, blocking, part.name.clone())
        };
        self.parts.lock().values().max_by_key(rank).map_or(self.name.clone(), |part| part.culprit())
    }
}

/// Kernels that a decision has wanted to know about. Whoever has them must read them.
#[derive(Default)]
pub(super) struct Unread(Vec<Arc<Conduct>>);

impl Unread {
    pub fn among(conducts: Vec<Arc<Conduct>>) -> Unread {
        let mut unread = Unread::default();
        conducts.iter().for_each(|conduct| _ = conduct.read_or_ask(&mut unread.0));
        unread
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// PTX is quick to read, and machine code is left to another thread.
    pub fn read(self, engine: &Arc<Engine>) {
        match self.0.iter().all(|conduct| matches!(conduct.code.as_deref(), Some(Code::Ptx(_)))) {
            true => self.read_now(engine),
            false => self.read_soon(engine),
        }
    }

    /// One task takes all that wait, since starting `nvdisasm` takes longer than most kernels do.
    pub fn read_soon(self, engine: &Arc<Engine>) {
        static WAITING: Mutex<Option<Vec<Arc<Conduct>>>> = Mutex::new(None);
        if engine.settings.waits() {
            return self.read_now(engine);
        }
        let (mut waiting, shared) = (WAITING.lock(), engine.clone());
        match &mut *waiting {
            Some(waiting) => return waiting.extend(self.0),
            None => *waiting = Some(self.0),
        }
        let next = || {
            let mut waiting = WAITING.lock();
            waiting.take_if(|waiting| waiting.is_empty());
            waiting.as_mut().map(std::mem::take)
        };
        engine.soon(move || std::iter::from_fn(next).for_each(|batch| Unread(batch).read_now(&shared)));
    }

    fn read_now(self, engine: &Engine) {
        let is_quick = |conduct: &Arc<Conduct>| {
            conduct.code.as_deref().is_some_and(|code| is_plainly_harmless(&conduct.name, code))
        };
        let (quick, slow): (Vec<_>, Vec<_>) = away_from_device(|| self.0.into_iter().partition(is_quick));
        quick.iter().for_each(|conduct| conduct.settle(Blocking::Never));
        let codes = slow.iter().filter_map(|conduct| Some((&*conduct.name, conduct.code.as_deref()?)));
        let found = away_from_device(|| blocking_of(&engine.cache, &Vec::from_iter(codes)));
        for (conduct, reading @ Reading { blocking, peeks }) in slow.iter().zip(found) {
            if blocking != Blocking::Never || peeks {
                tracing::info!("{reading:?}: {}", crate::demangled(&conduct.name));
            }
            conduct.peeks.store(peeks, Relaxed);
            conduct.settle(blocking);
        }
    }
}
