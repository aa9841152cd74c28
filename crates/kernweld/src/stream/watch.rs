//! Tells the device's ledger what streams are given, so that it can keep plans from being watched.

use crate::Operation;
use crate::operation::Action;
use kernweld_device::{Device, Event, Queue};
use kernweld_exec::{Blocking, Conduct, Item, Line, Touches, Track};
use kernweld_graph::Work;
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};

/// It waits until the device has room for all its blocks, whatever its code does.
static COOPERATIVE: LazyLock<Arc<Conduct>> = LazyLock::new(|| Conduct::known("a cooperative launch", Blocking::Likely));

/// A queue, as the ledger sees it.
pub(super) struct QueueLine {
    pub backend: Arc<dyn Device>,
    pub queue: Arc<dyn Queue>,
    /// The place that was last asked about, and an event there. Asking the queue itself would take its fault away.
    pub probe: Mutex<Option<(u64, Arc<dyn Event>)>>,
}

impl Line for QueueLine {
    fn progress(&self, latest: u64) -> u64 {
        let mut probe = self.probe.lock();
        let has_fired = |(_, event): &mut (u64, Arc<dyn Event>)| event.is_complete().unwrap_or(false);
        let reached = probe.take_if(has_fired).map_or(0, |(place, _)| place);
        if reached < latest && probe.is_none() {
            let event = self.backend.event(false).ok().filter(|event| self.queue.record(event).is_ok());
            *probe = event.map(|event| (latest, event));
        }
        probe.take_if(has_fired).map_or(reached, |(place, _)| place)
    }

    fn wait(&self, event: &Arc<dyn Event>) -> bool {
        self.queue.wait(event).is_ok()
    }
}

impl Operation {
    /// As a stream is given it.
    pub(crate) fn item(&self, track: &Track) -> Item<'_> {
        let (touches, conduct) = match self.action() {
            Action::Kernel(kernel, launch) => {
                let conduct = &kernel.entry().conduct;
                let blocking = if launch.attributes.cooperative { &*COOPERATIVE } else { conduct };
                (track.touches(|| Some((conduct.clone(), launch.clone()))), Some(blocking))
            }
            Action::Copy { transfer, .. } => (Touches::of(&Work::<()>::Copy(*transfer)), None),
            Action::Fill(fill) => (Touches::of(&Work::<()>::Fill(*fill)), None),
            Action::Host(_) => (Touches::Nothing, Some(Conduct::host_function())),
            _ => (Touches::Nothing, None),
        };
        Item { touches, conduct, after: None }
    }

    /// Adds what it does as a node to a graph's conduct.
    pub(crate) fn add_conduct(&self, graph: &Conduct) {
        match self.action() {
            Action::Kernel(_, launch) if launch.attributes.cooperative => graph.include(Conduct::cooperative_node()),
            Action::Kernel(kernel, _) => graph.include(&kernel.entry().conduct),
            Action::Host(_) => graph.include(Conduct::host_node()),
            Action::Wait(_) => graph.include(Conduct::event_node()),
            Action::Conditional(conditional) => {
                if conditional.condition.repeats {
                    graph.include(Conduct::while_node());
                }
                conditional.slots.read().iter().for_each(|slot| slot.operation.add_conduct(graph));
            }
            _ => {}
        }
    }
}
