//! Makes each launch of an executable wait for the one before it, on whichever queue that ran.
//!
//! Recording an event after every launch would cost a tenth of a small graph's time. So after a run of launches on one
//! queue, the event is recorded only when the queue changes. That launch then also waits for whatever else the old
//! queue has been given since, which is why a program that does change queues goes back to recording at once.

use kernweld_device::{Device, Event, Queue, Result};
use std::sync::Arc;

const RECORDS_AT_FIRST: u32 = 8;
const RECORDS_AFTER_A_MOVE: u32 = 1024;

#[derive(Default)]
pub struct Order(Option<Previous>);

struct Previous {
    queue: Arc<dyn Queue>,
    finished: Arc<dyn Event>,
    /// Whether `finished` has been recorded since the launch.
    recorded: bool,
    records_left: u32,
}

impl Order {
    pub fn begin(&mut self, device: &dyn Device, queue: &Arc<dyn Queue>) -> Result<()> {
        match &mut self.0 {
            Some(previous) if Arc::ptr_eq(&previous.queue, queue) => previous.recorded = false,
            Some(previous) => {
                if !previous.recorded {
                    previous.queue.record(&previous.finished)?;
                }
                queue.wait(&previous.finished)?;
                (previous.queue, previous.recorded, previous.records_left) =
                    (queue.clone(), false, RECORDS_AFTER_A_MOVE);
            }
            None => {
                let finished = device.event(false)?;
                self.0 =
                    Some(Previous { queue: queue.clone(), finished, recorded: false, records_left: RECORDS_AT_FIRST });
            }
        }
        Ok(())
    }

    /// Records the end of the last launch now, so that its queue is never used for that later.
    pub fn mark(&mut self) -> Result<()> {
        if let Some(previous) = self.0.as_mut().filter(|previous| !previous.recorded) {
            previous.recorded = true;
            previous.queue.record(&previous.finished)?;
        }
        Ok(())
    }

    /// Whether another launch on the same queue would need nothing of this.
    pub fn is_quiet(&self) -> bool {
        self.0.as_ref().is_some_and(|previous| !previous.recorded && previous.records_left == 0)
    }

    /// Waits for the last launch.
    pub fn finish(&mut self) -> Result<()> {
        self.mark()?;
        self.0.iter().try_for_each(|previous| previous.finished.synchronize())
    }

    pub fn end(&mut self) -> Result<()> {
        if let Some(previous) = self.0.as_mut().filter(|previous| previous.records_left > 0) {
            previous.queue.record(&previous.finished)?;
            previous.recorded = true;
            previous.records_left -= 1;
        }
        Ok(())
    }
}
