//! Loads generated kernels: in parallel, through the disk cache, and once for all the plans that share a text.

use crate::background::STACK_BYTES;
use crate::{Engine, fingerprint};
use blake3::Hash;
use indexmap::IndexMap;
use kernweld_compiler::FusedKernel;
use kernweld_device::{KernelRef, Result};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

/// How many kernels are remembered. A plan keeps its own alive regardless.
const MOST_KERNELS: usize = 256;
const MOST_THREADS: usize = 8;

#[derive(Default)]
pub struct Loader {
    /// The least recently used first.
    recent: Mutex<IndexMap<Hash, Arc<OnceLock<Result<KernelRef>>>>>,
}

/// `None` if `is_wanted` turned false first.
pub fn load_all(
    engine: &Engine,
    kernels: &[FusedKernel],
    is_wanted: &(impl Fn() -> bool + Sync),
) -> Option<Result<Vec<KernelRef>>> {
    let loaded = vec![OnceLock::new(); kernels.len()];
    let next = AtomicUsize::new(0);
    let work = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && index < kernels.len()
            && is_wanted()
        {
            loaded[index].get_or_init(|| engine.loader.shared(engine, &kernels[index]));
        }
    };
    std::thread::scope(|scope| {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        for _ in (1..kernels.len().min(MOST_THREADS)).take_while(|&helpers| helpers < cores()) {
            // If a helper cannot start, this thread does its share.
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        }
        work();
    });
    loaded.into_iter().map(OnceLock::into_inner).collect()
}

impl Loader {
    fn shared(&self, engine: &Engine, kernel: &FusedKernel) -> Result<KernelRef> {
        let key = fingerprint::of_code(engine, kernel);
        let (slot, _evicted) = {
            let mut recent = self.recent.lock();
            let slot = recent.shift_remove(&key).unwrap_or_default();
            recent.insert(key, slot.clone());
            // Dropped after the lock, since unloading calls the device.
            (slot, (recent.len() > MOST_KERNELS).then(|| recent.shift_remove_index(0)))
        };
        // A failure may pass, as a lack of memory does.
        slot.get_or_init(|| load(engine, key, kernel))
            .clone()
            .inspect_err(|_| drop(self.recent.lock().shift_remove(&key)))
    }
}

fn load(engine: &Engine, key: Hash, kernel: &FusedKernel) -> Result<KernelRef> {
    if let Some(folder) = &engine.settings.dump {
        let path = folder.join(format!("{}-{:.8}.ptx", kernel.name, key.to_hex()));
        if let Err(error) = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, &*kernel.text)) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }
    let load = |native: Option<&[u8]>| engine.device.load(&kernel.module, &kernel.text, native);
    if let Some(native) = engine.cache.get(key)
        && let Ok(cached) = load(Some(&native)).and_then(|module| module.kernel(&kernel.name))
    {
        return Ok(cached);
    }
    let module = load(None)?;
    if let Some(native) = module.native() {
        engine.cache.put(key, native);
    }
    module.kernel(&kernel.name)
}
