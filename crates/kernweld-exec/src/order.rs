//! Makes each launch of an executable wait for the one before it, on whichever queue that ran, and for nothing else.
//!
//! Recording an event after every launch would cost a tenth of a small graph's time on a GPU. So the record is only
//! promised: the queue makes it if other work follows, and the next launch on the same queue takes the promise back.

use kernweld_device::{Device, Event, Queue, Result};
use std::sync::Arc;

#[derive(Default)]
pub struct Order(Option<Previous>);

struct Previous {
    queue: Arc<dyn Queue>,
    finished: Arc<dyn Event>,
    record: Record,
}

/// Where the record of a launch's end stands.
#[derive(Clone, Copy, PartialEq)]
enum Record {
    /// The launch is being enqueued, or failed part way.
    Missing,
    Promised,
    Made,
}

impl Order {
    pub fn begin(&mut self, device: &dyn Device, queue: &Arc<dyn Queue>) -> Result<()> {
        match &mut self.0 {
            Some(previous) if Arc::ptr_eq(&previous.queue, queue) => {
                queue.cancel_record(&previous.finished);
                previous.record = Record::Missing;
            }
            Some(previous) => {
                previous.mark()?;
                queue.wait(&previous.finished)?;
                (previous.queue, previous.record) = (queue.clone(), Record::Missing);
            }
            None => {
                self.0 =
                    Some(Previous { queue: queue.clone(), finished: device.event(false)?, record: Record::Missing })
            }
        }
        Ok(())
    }

    /// Like `begin`, on the queue of the last launch.
    #[inline]
    pub fn begin_again(&mut self) {
        if let Some(previous) = &mut self.0 {
            previous.queue.cancel_record(&previous.finished);
            previous.record = Record::Missing;
        }
    }

    #[inline]
    pub fn end(&mut self) -> Result<()> {
        let Some(previous) = &mut self.0 else { return Ok(()) };
        previous.queue.record_lazily(&previous.finished)?;
        previous.record = Record::Promised;
        Ok(())
    }

    /// Records the end of the last launch now, so that its queue is never used for that later.
    pub fn mark(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Previous::mark)
    }

    /// The end of the last launch, if there has been one.
    pub fn ending(&mut self) -> Result<Option<&Arc<dyn Event>>> {
        self.mark().map(|()| self.0.as_ref().map(|previous| &previous.finished))
    }

    /// Waits for the last launch.
    pub fn finish(&mut self) -> Result<()> {
        self.ending()?.map_or(Ok(()), |end| end.synchronize())
    }
}

impl Previous {
    fn mark(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.record, Record::Made) {
            Record::Missing => self.queue.record(&self.finished),
            Record::Promised => self.queue.settle_records(),
            Record::Made => Ok(()),
        }
    }
}
