//! Handles. One is a number that is never given out twice, so a stale or foreign handle is always recognised.

use crate::abi::{Handle, hipError_t};
use crate::error::{Failure, Result, failure};
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Handles start where no address can be, so that none equals a pointer.
pub(crate) fn fresh() -> Handle {
    static NEXT: AtomicU64 = AtomicU64::new(0x4b00_0000_0000_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

/// The live objects of one kind. It drops none while locked, since that may run the program's code.
pub(crate) struct Table<T> {
    noun: &'static str,
    /// HIP's code for a handle that is not in the table.
    code: hipError_t,
    live: RwLock<FxHashMap<Handle, Arc<T>>>,
}

impl<T> Table<T> {
    /// `noun` comes with its article.
    pub const fn new(noun: &'static str, code: hipError_t) -> Self {
        Table { noun, code, live: RwLock::new(FxHashMap::with_hasher(FxBuildHasher)) }
    }

    pub fn add(&self, object: T) -> Handle {
        let handle = fresh();
        self.put(handle, object);
        handle
    }

    pub fn put(&self, handle: Handle, object: T) {
        let _replaced = self.live.write().insert(handle, Arc::new(object));
    }

    pub fn find(&self, handle: Handle) -> Option<Arc<T>> {
        self.live.read().get(&handle).cloned()
    }

    /// Lends an object without counting a reference. `visit` must not wait for a thread that changes the table.
    #[inline]
    pub fn peek<R>(&self, handle: Handle, visit: impl FnOnce(&T) -> R) -> Option<R> {
        self.live.read().get(&handle).map(|object| visit(object))
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.find(handle).ok_or_else(|| self.missing(handle))
    }

    pub fn take(&self, handle: Handle) -> Result<Arc<T>> {
        let removed = self.live.write().remove(&handle);
        removed.ok_or_else(|| self.missing(handle))
    }

    pub fn take_if(&self, unwanted: impl Fn(&T) -> bool) -> Vec<(Handle, Arc<T>)> {
        self.live.write().extract_if(|_, object| unwanted(object)).collect()
    }

    pub fn all(&self) -> Vec<(Handle, Arc<T>)> {
        self.live.read().iter().map(|(&handle, object)| (handle, object.clone())).collect()
    }

    pub fn clear(&self) {
        self.take_if(|_| true);
    }

    fn missing(&self, handle: Handle) -> Failure {
        missing(self.code, self.noun, handle)
    }
}

#[cold]
pub(crate) fn missing(code: hipError_t, noun: &str, handle: Handle) -> Failure {
    match handle {
        0 => failure!(code, "{noun} is needed, but the handle is null"),
        _ => failure!(code, "{handle:#x} is not {noun}, or that has been destroyed"),
    }
}
