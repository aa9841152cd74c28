//! Finds moments at which no stream has work.
//!
//! To load or unload a module, or to free memory, the driver waits for every stream while it holds a lock that other
//! threads' calls need. If a stream is waiting for something that such a call would bring, the process hangs. A program
//! cannot guard against calls that it did not make, so ours are made only while all streams are idle and kept so.

use crate::driver::Handle;
use cudarc::driver::sys::{self, CUresult, CUstream_st};
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Traffic {
    /// Shared by those who enqueue work. Nobody waits without a limit to have it alone.
    way: RwLock<()>,
    /// Every stream that has not been destroyed.
    streams: Mutex<Vec<Handle<CUstream_st>>>,
}

/// Whether a stream has finished its work, or never will.
///
/// # Safety
/// The stream has not been destroyed.
pub unsafe fn is_idle(stream: Handle<CUstream_st>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { sys::cuStreamQuery(stream.0) != CUresult::CUDA_ERROR_NOT_READY }
}

impl Traffic {
    pub fn add(&self, stream: Handle<CUstream_st>) {
        self.streams.lock().push(stream);
    }

    pub fn remove(&self, stream: Handle<CUstream_st>) {
        // Only one entry goes, since a stream may have been adopted twice.
        let mut streams = self.streams.lock();
        if let Some(index) = streams.iter().position(|other| other.0 == stream.0) {
            streams.swap_remove(index);
        }
    }

    /// To be held while enqueuing work.
    #[inline]
    pub fn pass(&self) -> RwLockReadGuard<'_, ()> {
        self.way.read()
    }

    /// The context is current.
    pub fn is_idle(&self) -> bool {
        // SAFETY: a stream is removed from the list before it is destroyed.
        self.streams.lock().iter().all(|&stream| unsafe { is_idle(stream) })
    }

    /// Holds back new work, if that leaves all streams idle within `patience`. The context is current.
    pub fn halt(&self, patience: Duration) -> Option<RwLockWriteGuard<'_, ()>> {
        let deadline = Instant::now() + patience;
        let halt = if patience.is_zero() { self.way.try_write() } else { self.way.try_write_until(deadline) }?;
        while !self.is_idle() {
            if Instant::now() >= deadline {
                return None;
            }
            std::thread::sleep(POLL);
        }
        Some(halt)
    }
}
