//! Holds a newcomer back behind the launches in flight that it must not see part way.
//!
//! A *doubtful* launch has a while node in it or ahead of it. By a data race, that could be waiting for the newcomer to set a
//! flag. So one that reads nothing, and so can see nothing, goes ahead after a time. One that reads never does.

use super::entry::Guard;
use super::{Conduct, Item, Launches, Line, Touches};
use crate::Engine;
use kernweld_compiler::Exposure;
use kernweld_device::Event;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long the host waits for a doubtful launch, before it asks what the newcomer reads.
const PATIENCE: Duration = Duration::from_secs(1);

const POLL: Duration = Duration::from_micros(20);

/// A launch that a newcomer is to wait for.
pub struct Wait {
    end: Arc<dyn Event>,
    is_doubtful: bool,
    exposure: Arc<Exposure>,
    launches: Arc<Launches>,
}

pub struct Newcomer {
    touches: Touches,
    conduct: Option<Arc<Conduct>>,
    engine: Weak<Engine>,
}

impl Wait {
    /// `None` if the launch kept its order.
    pub fn for_end_of(Guard { end, is_doubtful, exposure, launches, .. }: &Guard) -> Option<Wait> {
        Some(Wait {
            end: end.clone()?,
            is_doubtful: *is_doubtful,
            exposure: exposure.clone(),
            launches: launches.clone(),
        })
    }

    pub fn on_host(&self) {
        self.poll(|| false);
    }

    /// Says whether the launch has ended, or failed.
    fn poll(&self, gives_up: impl Fn() -> bool) -> bool {
        while self.end.is_complete().is_ok_and(|is_complete| !is_complete) {
            if gives_up() {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }

    /// Only the first newcomer to find a graph's launch late waits for that.
    fn is_late(&self) -> bool {
        let (started, has_blocked) = (Instant::now(), &self.launches.has_blocked);
        let is_late = !self.poll(|| has_blocked.load(Relaxed) || started.elapsed() > PATIENCE);
        if is_late && !has_blocked.swap(true, Relaxed) {
            tracing::warn!("a graph's loop may be waiting for later work, so it keeps its order from now on");
        }
        is_late
    }
}

impl Newcomer {
    pub fn new(item: &Item, engine: Weak<Engine>) -> Newcomer {
        Newcomer { touches: item.touches.clone(), conduct: item.conduct.cloned(), engine }
    }

    /// `line` is its stream.
    pub fn await_all(&self, waits: &[Wait], line: &dyn Line) {
        for wait in waits.iter().filter(|wait| !wait.is_doubtful || wait.is_late() && self.may_see(&wait.exposure)) {
            if !line.wait(&wait.end) {
                wait.on_host();
            }
        }
    }

    fn may_see(&self, plan: &Exposure) -> bool {
        match (&self.touches, self.conduct.as_ref().zip(self.engine.upgrade())) {
            (Touches::Spans { read, .. }, _) => super::touches::meets(&plan.reordered.writes, read),
            (_, Some((kernel, engine))) => kernel.may_read(&engine),
            _ => true,
        }
    }
}
