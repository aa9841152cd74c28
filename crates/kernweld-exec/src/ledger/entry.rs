//! What the ledger knows of one stream. It stays small however much is in flight, by erring on the safe side.

use super::admission::Launches;
use super::{Conduct, Home, Kin, Moment, Port, Solo, Touches};
use kernweld_compiler::{Exposure, Prediction};
use kernweld_device::{Device, Event, Queue};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// Older items than these are taken to touch all memory.
const MOST_TOUCHES: usize = 128;

/// More kinds of item than these are taken to be one that cannot be read.
const MOST_HAZARDS: usize = 4096;

pub struct Entry {
    pub port: Arc<Port>,
    pub home: Home,
    pub kin: Kin,
    /// The places of its latest item, and of the latest that is known to have finished.
    pub given: u64,
    pub done: u64,
    /// What its next item waits for on other streams.
    pub after: Moment,
    /// The items in flight that may block, by the addresses of their conducts.
    pub hazards: FxHashMap<usize, Hazard>,
    /// The place of the latest item that may touch all of its device's memory, and of any device's.
    anything: u64,
    everything: u64,
    touches: VecDeque<(u64, Touches)>,
    pub guards: Vec<Guard>,
    /// What marks the ends of those.
    pub marker: Option<(Arc<dyn Device>, Arc<dyn Queue>)>,
    spare_event: Option<Arc<dyn Event>>,
    pub is_closed: bool,
    /// Set if it is solo, or last was.
    pub solo: Option<Arc<Solo>>,
}

pub struct Hazard {
    pub conduct: Arc<Conduct>,
    pub first: u64,
    last: u64,
}

/// An executable's latest launch here that reordered, or its latest that would have.
#[derive(Clone)]
pub struct Guard {
    pub launches: Arc<Launches>,
    pub is_reordered: bool,
    pub place: u64,
    pub exposure: Arc<Exposure>,
    /// Whether it may be blocked after all.
    pub is_doubtful: bool,
    /// Its end, or some later point before which nothing blocks.
    pub end: Option<Arc<dyn Event>>,
}

impl Guard {
    pub fn is_like(&self, other: &Guard) -> bool {
        Arc::ptr_eq(&self.launches, &other.launches) && self.is_reordered == other.is_reordered
    }
}

impl Entry {
    pub fn new(port: Arc<Port>, home: Home, kin: Kin, now: u64) -> Entry {
        Entry {
            port,
            home,
            kin,
            given: now,
            done: now,
            after: Moment::default(),
            hazards: FxHashMap::default(),
            anything: 0,
            everything: 0,
            touches: VecDeque::new(),
            guards: Vec::new(),
            marker: None,
            spare_event: None,
            is_closed: false,
            solo: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.given > self.done
    }

    pub fn submitting(&self) -> u32 {
        self.port.submitting.load(Acquire) + self.solo.as_ref().map_or(0, |solo| solo.submitting().0)
    }

    /// Whether some thread is submitting a launch that reorders.
    pub fn is_launching(&self) -> bool {
        self.port.launching.load(Acquire) > 0 || self.solo.as_ref().is_some_and(|solo| solo.submitting().1 > 0)
    }

    pub fn add_touches(&mut self, touches: Touches) {
        match touches {
            Touches::Nothing => {}
            Touches::Anything => self.anything = self.given,
            _ => {
                if let Some(same) = self.touches.iter().rposition(|(_, old)| old.is_same(&touches)) {
                    self.touches.remove(same);
                }
                self.touches.push_back((self.given, touches));
                if self.touches.len() > MOST_TOUCHES {
                    self.everything = self.touches.pop_front().map_or(0, |(place, _)| place);
                }
            }
        }
    }

    pub fn add_hazard(&mut self, conduct: &Arc<Conduct>) {
        conduct.count_use();
        let (mut conduct, mut first) = (conduct, self.given);
        if self.hazards.len() >= MOST_HAZARDS {
            self.hazards.retain(|_, hazard| !hazard.conduct.is_harmless());
            if self.hazards.len() >= MOST_HAZARDS / 2 {
                self.hazards.clear();
                (conduct, first) = (Conduct::wait(), self.done + 1);
            }
        }
        let new = || Hazard { conduct: conduct.clone(), first, last: first };
        self.hazards.entry(Arc::as_ptr(conduct).addr()).or_insert_with(new).last = self.given;
    }

    /// Whether an item in flight after `place` may watch a plan.
    pub fn may_watch(&self, place: u64, plan: &Prediction, is_near: bool) -> bool {
        let place = place.max(self.done);
        let mut later = self.touches.iter().rev().take_while(|(at, _)| *at > place);
        self.everything > place || is_near && self.anything > place || later.any(|(_, it)| it.conflict(plan, is_near))
    }

    /// Takes the place of the executable's like guard, if it has one.
    pub fn add_guard(&mut self, mut new: Guard) {
        let Some(old) = self.guards.iter_mut().find(|old| old.is_like(&new)) else { return self.guards.push(new) };
        if !Arc::ptr_eq(&old.exposure, &new.exposure) {
            new.exposure = Exposure::everything();
        }
        *old = new;
    }

    /// Gives each launch that reorders an end, unless the device has failed.
    pub fn mark(&mut self) {
        let is_unmarked = |guard: &Guard| guard.is_reordered && guard.end.is_none();
        let Some((device, queue)) = self.marker.as_ref().filter(|_| self.guards.iter().any(is_unmarked)) else {
            return;
        };
        let spare = self.spare_event.take().filter(|event| Arc::strong_count(event) == 1);
        self.spare_event = spare.or_else(|| device.event(false).ok()).filter(|event| queue.record(event).is_ok());
        self.guards
            .iter_mut()
            .filter(|guard| is_unmarked(guard))
            .for_each(|guard| guard.end = self.spare_event.clone());
    }

    pub fn retire(&mut self, place: u64) {
        self.done = place;
        if !self.hazards.is_empty() {
            self.hazards.retain(|_, hazard| hazard.last > place);
            self.hazards.values_mut().for_each(|hazard| hazard.first = hazard.first.max(place + 1));
        }
        while self.touches.pop_front_if(|(at, _)| *at <= place).is_some() {}
        self.guards.retain(|guard| guard.place > place);
    }
}
