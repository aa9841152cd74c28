//! The records and waits that order a plan's segments across queues, worked out once.

use kernweld_compiler::Segment;
use kernweld_compiler::segments::USUAL_QUEUES;
use kernweld_device::{Device, Event, Queue, Result};
use smallvec::SmallVec;
use std::sync::Arc;

pub struct Schedule {
    /// Each with its queue.
    steps: Vec<(u32, Step)>,
    events: Vec<Arc<dyn Event>>,
    queues: u32,
}

#[derive(Clone, Copy)]
enum Step {
    Run(u32),
    Record(u32),
    Wait(u32),
}

/// Marks the start of a launch, and then the end of each side queue in turn.
const FORK_AND_JOIN: u32 = 0;

impl Schedule {
    pub fn new(device: &dyn Device, segments: &[Segment], queues: u32) -> Result<Schedule> {
        let elsewhere = |segment: &Segment, before: u32| segments[before as usize].queue != segment.queue;
        let mut waiters = vec![0u32; segments.len()];
        for segment in segments {
            let awaited = segment.after.iter().filter(|&&before| elsewhere(segment, before));
            awaited.for_each(|&before| waiters[before as usize] += 1);
        }

        let mut steps = Vec::with_capacity(segments.len());
        let is_side_root = |segment: &Segment| segment.queue != 0 && segment.after.is_empty();
        if segments.iter().any(is_side_root) {
            steps.push((0, Step::Record(FORK_AND_JOIN)));
        }
        // A wait takes the event's latest record, so an event is free again once its last wait has been enqueued.
        let (mut event_of, mut spare, mut events) = (vec![0; segments.len()], Vec::new(), u32::from(queues > 1));
        // The queues whose last segment no other queue waits for. The rest are joined through those that do.
        let mut loose_ends = vec![false; queues as usize];
        for (index, segment) in segments.iter().enumerate() {
            if is_side_root(segment) {
                steps.push((segment.queue, Step::Wait(FORK_AND_JOIN)));
            }
            for before in segment.after.iter().filter(|&&before| elsewhere(segment, before)).map(|&at| at as usize) {
                steps.push((segment.queue, Step::Wait(event_of[before])));
                waiters[before] -= 1;
                if waiters[before] == 0 {
                    spare.push(event_of[before]);
                }
            }
            steps.push((segment.queue, Step::Run(index as u32)));
            loose_ends[segment.queue as usize] = waiters[index] == 0;
            if waiters[index] > 0 {
                event_of[index] = spare.pop().unwrap_or_else(|| {
                    events += 1;
                    events - 1
                });
                steps.push((segment.queue, Step::Record(event_of[index])));
            }
        }
        for queue in (1..queues).filter(|&queue| loose_ends[queue as usize]) {
            steps.extend([(queue, Step::Record(FORK_AND_JOIN)), (0, Step::Wait(FORK_AND_JOIN))]);
        }
        Ok(Schedule { steps, events: (0..events).map(|_| device.event(false)).collect::<Result<_>>()?, queues })
    }

    /// Calls `enqueue` for each segment, with its queue. After an error the rest are left out, but the side queues are
    /// still joined, so that `stream` covers all that did start.
    pub fn run(
        &self,
        stream: &Arc<dyn Queue>,
        mut enqueue: impl FnMut(usize, &Arc<dyn Queue>) -> Result<()>,
    ) -> Result<()> {
        let branches = (1..self.queues as usize).map(|queue| stream.branch(queue - 1));
        let branches: SmallVec<[Arc<dyn Queue>; USUAL_QUEUES]> = branches.collect::<Result<_>>()?;
        let mut outcome = Ok(());
        for &(queue, step) in &self.steps {
            let queue = queue.checked_sub(1).map_or(stream, |branch| &branches[branch as usize]);
            let result = match step {
                Step::Run(_) if outcome.is_err() => continue,
                Step::Run(segment) => enqueue(segment as usize, queue),
                Step::Record(event) => queue.record(&self.events[event as usize]),
                Step::Wait(event) => queue.wait(&self.events[event as usize]),
            };
            outcome = outcome.and(result);
        }
        outcome
    }
}
