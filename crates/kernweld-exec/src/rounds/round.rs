//! One round: its calls as they last came, and the pieces that stand for them.

use super::cuts::Cuts;
use super::finder::Found;
use super::piece::Piece;
use super::repeat::describe;
use super::trial::Trial;
use super::wiring::Wiring;
use super::{Calls, Front, Said};
use crate::Ripeness;
use kernweld_inspect::repeat::Repeat;
use smallvec::SmallVec;
use std::ops::Range;
use std::time::Duration;

/// A round is given up once it has been left this often, and twice more for each time that it was finished.
const MOST_DEPARTURES: u64 = 8;

/// The same goes for plans that have lost their memory, but it takes so many rounds to repay one.
const ROUNDS_A_REBUILD: u64 = 64;

/// A round that the timer ends so many times in a row is shortened.
const MOST_TIMEOUTS: usize = 3;

/// It gets one more for every fourth of its first runs, since the system takes any thread off its processor for spells.
const MOST_CREDIT: u64 = 32;

/// How many launches its plans may have for being loaded, checked and tuned, before a trial judges them as they are.
const MOST_REHEARSALS: u32 = 128;

/// What decides into how many pieces a round is cut.
#[derive(Clone, Copy)]
pub enum Cutting {
    Into(usize),
    /// The program waits right after it, and the host took this long over its calls.
    ByPace(Duration),
}

pub struct Round<P> {
    pub calls: Calls,
    /// That of its calls.
    pub weight: usize,
    pub period: Option<usize>,
    pub source: u64,
    pub is_to_be_compiled: bool,
    pub trial: Trial,
    pub repeat: Repeat,
    /// How many calls the program had made when it last started.
    pub started_at: u64,
    /// How many calls were held at each of the latest holds, if the timer ended them all.
    timeouts: Vec<usize>,
    rebuilds: u64,
    rehearsals: u32,
    cutting: Cutting,
    /// Made when it next starts.
    pieces: Vec<Piece<P>>,
    /// The one whose calls are being held.
    current: usize,
}

impl<P> Round<P> {
    pub fn new(found: Found, repeat: Repeat, cutting: Cutting, is_to_be_compiled: bool) -> Round<P> {
        let Found { calls, period, source, .. } = found;
        let (trial, started_at, timeouts, rebuilds, rehearsals, pieces, current) = Default::default();
        Round {
            weight: calls.weight(),
            calls,
            period,
            source,
            is_to_be_compiled,
            trial,
            repeat,
            started_at,
            timeouts,
            rebuilds,
            rehearsals,
            cutting,
            pieces,
            current,
        }
    }

    /// From its next start.
    pub fn compile(&mut self) {
        if !std::mem::replace(&mut self.is_to_be_compiled, true) {
            self.pieces.clear();
            self.trial.appeal();
        }
    }

    /// While its plans are not yet what a trial should judge, whether to hold it. It has begun.
    pub fn rehearse(&mut self, front: &mut impl Front<Plan = P>) -> Option<bool> {
        (self.is_to_be_compiled && self.rehearsals < MOST_REHEARSALS).then_some(())?;
        match self.pieces.iter_mut().map(|piece| front.ripeness(&mut piece.plan)).min()? {
            Ripeness::Compiling => Some(self.trial.is_won()),
            Ripeness::Untuned => {
                self.rehearsals += 1;
                Some(true)
            }
            Ripeness::Ripe => None,
        }
    }

    /// Makes its plans if it has none, and says whether it can be held now. `None` if it never can.
    pub fn begin(&mut self, front: &mut impl Front<Plan = P>) -> Option<bool> {
        if !self.pieces.iter_mut().all(|piece| front.is_intact(&mut piece.plan)) {
            self.pieces.clear();
            self.rebuilds += 1;
            (self.rebuilds <= MOST_DEPARTURES + self.repeat.held / ROUNDS_A_REBUILD).then_some(())?;
        }
        if self.pieces.is_empty() {
            if !front.may_prepare(self.calls.get(0).stream()) {
                return Some(false);
            }
            let places = self.cut(front)?.into_iter();
            self.pieces = places.map(|places| self.make_piece(places, front)).collect::<Option<_>>()?;
        }
        self.current = 0;
        Some(self.pieces.iter_mut().all(|piece| piece.begin(front)))
    }

    fn cut(&self, front: &mut impl Front) -> Option<Vec<Range<usize>>> {
        if let Cutting::Into(1) = self.cutting {
            return Some(Vec::from_iter(Some(0..self.calls.len())));
        }
        let (wiring, nodes) = Wiring::new(&self.calls, front)?;
        let cuts = match self.cutting {
            Cutting::Into(count) => Cuts::even(count),
            Cutting::ByPace(span) => Cuts::by_pace(span, self.calls.len(), nodes.len()),
        };
        Some(cuts.places(&wiring.first_nodes, nodes.len()))
    }

    fn make_piece(&self, places: Range<usize>, front: &mut impl Front<Plan = P>) -> Option<Piece<P>> {
        let repeat = match places.len() == self.calls.len() {
            true => self.repeat.clone(),
            false => describe(&self.calls.part(places.clone()), None, front),
        };
        Piece::new(&self.calls, places, (self.is_to_be_compiled, repeat), front)
    }

    /// The places of the calls that are held together now. It has begun.
    #[inline]
    pub fn piece(&self) -> &Range<usize> {
        &self.pieces[self.current].places
    }

    /// Counts a departure, and says whether the round is still worth keeping.
    pub fn depart(&mut self) -> bool {
        self.repeat.departures += 1;
        self.repeat.departures <= MOST_DEPARTURES + 2 * self.repeat.held
    }

    /// Says whether it is now to be shortened.
    pub fn count_timeout(&mut self, held: usize) -> bool {
        self.timeouts.push(held);
        self.timeouts.len() >= MOST_TIMEOUTS + self.repeat.held.min(MOST_CREDIT) as usize / 4
    }

    /// What to hold in its place: up to where the host always pauses, or else half of what that gets through in time.
    pub fn shortened(&self) -> Option<Found> {
        let (&[.., before, last], all) = (&self.timeouts[..], self.calls.len()) else { return None };
        let (range, period) = match self.period {
            // The next try starts after the pause, and so shows how far it is to the one after.
            Some(period) if before == last && last % period != 0 => (last..last + all, Some(period)),
            period if before == last => (0..last, period),
            period => {
                let least = *self.timeouts.iter().min()?;
                let period = period.or_else(|| self.calls.period(0..all)).filter(|&period| period <= least);
                (0..period.map_or(least / 2, |period| (least / 2 / period).max(1) * period), period)
            }
        };
        (!range.is_empty()).then(|| Found { calls: self.calls.part(range), period, source: self.source, span: None })
    }

    /// Makes the plan stand for the call at this place, and says whether it could.
    #[inline]
    pub fn take(&mut self, index: usize, call: Said, front: &mut impl Front<Plan = P>) -> bool {
        let old = self.calls.get(index);
        old == call && call.is_work() || old.is_like(call) && self.change(index, call, front)
    }

    fn change(&mut self, index: usize, call: Said, front: &mut impl Front<Plan = P>) -> bool {
        let is_taken = self.pieces[self.current].change(index, self.calls.get(index), call, front);
        is_taken.then(|| self.calls.set(index, call)).is_some()
    }

    /// Runs the plan in place of the calls that are held, and says whether it has.
    pub fn launch(&mut self, front: &mut impl Front<Plan = P>) -> bool {
        let is_launched = self.pieces[self.current].launch(&self.calls, front);
        if is_launched && self.current + 1 < self.pieces.len() {
            self.current += 1;
        } else if is_launched {
            self.mark_graphs(front);
            self.timeouts.clear();
            self.repeat.held += 1;
        }
        is_launched
    }

    /// Submits the held calls among its first `count` as they were.
    pub fn release(&self, count: usize, front: &mut impl Front<Plan = P>) {
        self.pieces[self.current].release(&self.calls, count, front);
        self.mark_graphs(front);
    }

    /// The pieces so far have been submitted. Any other launch of their graphs releases the round first.
    fn mark_graphs(&self, front: &mut impl Front) {
        let streams = self.pieces[..=self.current].iter().flat_map(Piece::graph_streams).copied();
        let mut streams = SmallVec::<[u64; 4]>::from_iter(streams);
        streams.sort_unstable();
        streams.dedup();
        streams.into_iter().for_each(|stream| front.mark_graphs(stream));
    }

    /// Whether it has such a call, or launches a graph that has.
    pub fn has(&self, is_such: &impl Fn(Said) -> bool) -> bool {
        self.pieces.iter().flat_map(Piece::graphs).chain([&self.calls]).flat_map(Calls::iter).any(is_such)
    }
}
