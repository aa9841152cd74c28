//! Awaiting a stream.

use crate::error::{error, refuse};
use crate::janitor::later;
use crate::{Error, ErrorKind, Result, Stream};
use kernweld_exec::{Conduct, Item};
use parking_lot::Mutex;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// Calls `then`, on the device's callback thread, once the stream's work so far is over. It is told whether that work
/// ran without a fault, since after one a queue drops its callbacks instead of running them.
pub(crate) fn when_reached(stream: &Stream, then: impl FnOnce(bool) + Send + 'static) -> Result<()> {
    struct Once<F: FnOnce(bool)>(Mutex<Option<F>>);
    impl<F: FnOnce(bool)> Once<F> {
        fn call(&self, succeeded: bool) {
            let then = self.0.lock().take();
            then.into_iter().for_each(|then| then(succeeded));
        }
    }
    impl<F: FnOnce(bool)> Drop for Once<F> {
        fn drop(&mut self) {
            self.call(false);
        }
    }
    let once = Once(Mutex::new(Some(then)));
    let callback = move || {
        once.call(true);
        Ok(())
    };
    // A GPU has one thread for all callbacks.
    let conduct = stream.device.0.backend.info().target.sm.map(|_| Conduct::callback());
    stream.enqueue("awaiting a stream", Item { conduct, ..Item::default() }, |queue| queue.call(Arc::new(callback)))
}

pub(crate) fn check_may_await(stream: &Stream) -> Result<()> {
    if stream.device.0.captures.includes(stream) {
        refuse!(CaptureUnsupported, "{stream} is capturing, so its work cannot be awaited");
    }
    Ok(())
}

/// A future that is ready once a stream's work, up to some point, is over. It gives the first fault in that work.
///
/// It needs no particular executor and no thread of its own, and dropping it cancels nothing.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// use std::task::{Context, Waker};
/// let stream = device.stream()?;
/// let completion = std::pin::pin!(stream.completion());
/// stream.synchronize()?;
/// assert!(completion.poll(&mut Context::from_waker(Waker::noop())).is_ready());
/// # Ok::<(), Error>(())
/// ```
#[must_use = "the work runs anyway, but only this tells when it is over and whether it failed"]
pub struct Completion(Result<(Stream, Arc<Mutex<Progress>>)>);

enum Progress {
    Running(Waker),
    Succeeded,
    Failed,
}

impl Stream {
    /// A future for the work queued so far: [`synchronize`](Stream::synchronize) for asynchronous code.
    pub fn completion(&self) -> Completion {
        let progress = Arc::new(Mutex::new(Progress::Running(Waker::noop().clone())));
        let shared = progress.clone();
        let finish = move |succeeded| {
            let end = if succeeded { Progress::Succeeded } else { Progress::Failed };
            let before = std::mem::replace(&mut *shared.lock(), end);
            if let Progress::Running(waker) = before {
                // An executor may poll inside `wake`, which the device's callback thread must not do.
                later(move || waker.wake());
            }
        };
        Completion(check_may_await(self).and_then(|()| when_reached(self, finish)).map(|()| (self.clone(), progress)))
    }

    /// The fault that made this stream skip a callback.
    pub(crate) fn fault(&self) -> Error {
        let taken = || error(ErrorKind::Fault, format!("work on {self} failed, and another call has reported why"));
        self.wait_for_own_work().err().unwrap_or_else(taken)
    }
}

impl Completion {
    pub(crate) fn failed(error: Error) -> Completion {
        Completion(Err(error))
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        let (stream, progress) = self.0.as_ref().map_err(Error::clone)?;
        match &mut *progress.lock() {
            Progress::Running(waker) => {
                waker.clone_from(context.waker());
                return Poll::Pending;
            }
            Progress::Succeeded => return Poll::Ready(Ok(())),
            Progress::Failed => {}
        }
        Poll::Ready(Err(stream.fault()))
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Completion").field(&self.0.as_ref().map(|(stream, _)| stream)).finish()
    }
}
