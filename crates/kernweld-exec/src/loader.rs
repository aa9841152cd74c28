//! Loads generated kernels: in parallel, through the disk cache, and once for all the plans that share a text.

use crate::background::{self, STACK_BYTES};
use crate::{Engine, fingerprint};
use blake3::Hash;
use indexmap::IndexMap;
use kernweld_compiler::FusedKernel;
use kernweld_device::{KernelRef, Result};
use parking_lot::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How many kernels are remembered. A plan keeps its own alive regardless.
const MOST_KERNELS: usize = 256;
const MOST_THREADS: usize = 8;

/// How long the program's launches may be held back to let a busy device run dry. The time doubles at each attempt.
const FIRST_PATIENCE: Duration = Duration::from_millis(4);
const LAST_PATIENCE: Duration = Duration::from_millis(256);

/// How often a busy device is looked at, to catch it idle of its own accord.
const GLANCE: Duration = Duration::from_millis(10);

/// Whether a job is still of use. Work ends with `None` once it is not.
pub type IsWanted<'a> = &'a (dyn Fn() -> bool + Sync);

#[derive(Default)]
pub struct Loader {
    /// The least recently used first.
    recent: Mutex<IndexMap<Hash, KernelRef>>,
}

impl Loader {
    fn find(&self, key: Hash) -> Option<KernelRef> {
        let mut recent = self.recent.lock();
        let (index, last) = (recent.get_index_of(&key)?, recent.len() - 1);
        recent.move_index(index, last);
        Some(recent[last].clone())
    }

    fn remember(&self, key: Hash, kernel: &KernelRef) {
        let mut recent = self.recent.lock();
        recent.entry(key).or_insert_with(|| kernel.clone());
        let evicted = (recent.len() > MOST_KERNELS).then(|| recent.shift_remove_index(0));
        // In this order, since unloading calls the device.
        drop((recent, evicted));
    }
}

/// A plan's kernels, each either loaded already or as ready as it can be made without disturbing the device.
pub struct Assembled(Vec<(Hash, Readiness)>);

enum Readiness {
    Loaded(KernelRef),
    Native(Option<Vec<u8>>),
}

impl Assembled {
    pub fn new(engine: &Engine, kernels: &[FusedKernel], is_wanted: IsWanted) -> Option<Result<Assembled>> {
        let ready = in_parallel(kernels.len(), is_wanted, |index| {
            let key = fingerprint::of_code(engine, &kernels[index]);
            match engine.loader.find(key) {
                Some(kernel) => Ok((key, Readiness::Loaded(kernel))),
                None => Ok((key, Readiness::Native(assemble(engine, key, &kernels[index])?))),
            }
        });
        Some(ready?.into_iter().collect::<Result<_>>().map(Assembled))
    }

    /// Waits for the device to run dry. Also `None` if a program that waits for its plans has waited long enough.
    pub fn load(
        &self,
        engine: &Engine,
        kernels: &[FusedKernel],
        is_wanted: IsWanted,
    ) -> Option<Result<Vec<KernelRef>>> {
        if self.0.iter().all(|(_, readiness)| matches!(readiness, Readiness::Loaded(_))) {
            return Some(self.load_now(engine, kernels));
        }
        let mut loaded = None;
        let load = |index| self.load_one(engine, kernels, index);
        between_work(engine, is_wanted, &mut || loaded = in_parallel(kernels.len(), is_wanted, load))?;
        Some(loaded?.into_iter().collect())
    }

    /// For a caller that has found the device idle.
    pub fn load_now(&self, engine: &Engine, kernels: &[FusedKernel]) -> Result<Vec<KernelRef>> {
        (0..kernels.len()).map(|index| self.load_one(engine, kernels, index)).collect()
    }

    fn load_one(&self, engine: &Engine, kernels: &[FusedKernel], index: usize) -> Result<KernelRef> {
        let (FusedKernel { name, module, text, .. }, (key, readiness)) = (&kernels[index], &self.0[index]);
        let native = match readiness {
            Readiness::Loaded(kernel) => return Ok(kernel.clone()),
            Readiness::Native(native) => native,
        };
        // Another plan may have loaded it since.
        if let Some(kernel) = engine.loader.find(*key) {
            return Ok(kernel);
        }
        // The text serves if the device refuses cached code.
        let load = |native| engine.device.load(module, text, native)?.kernel(name);
        let from_native = native.as_deref().and_then(|native| load(Some(native)).ok());
        from_native.map_or_else(|| load(None), Ok).inspect(|kernel| engine.loader.remember(*key, kernel))
    }
}

/// Serves `KERNWELD_DUMP`.
pub fn dump(engine: &Engine, kernel: &FusedKernel) {
    if let Some(folder) = &engine.settings.dump {
        let hash = blake3::hash(kernel.text.as_bytes());
        let path = folder.join(format!("{}-{}.ptx", kernel.name, &hash.to_hex()[..8]));
        if let Err(error) = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, &*kernel.text)) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }
}

fn assemble(engine: &Engine, key: Hash, kernel: &FusedKernel) -> Result<Option<Vec<u8>>> {
    dump(engine, kernel);
    match engine.cache.get(key) {
        Some(native) => Ok(Some(native)),
        None => Ok(engine.device.assemble(&kernel.text)?.inspect(|native| engine.cache.put(key, native))),
    }
}

/// A device that never runs dry, such as one with a kernel that never ends, is soon only glanced at.
fn between_work(engine: &Engine, is_wanted: IsWanted, load_code: &mut dyn FnMut()) -> Option<()> {
    let (mut patience, mut next_halt) = (FIRST_PATIENCE, Instant::now());
    // The program may be waiting to do what a blocked queue waits for.
    let gives_up = engine.settings.waits() && !background::is_worker();
    while is_wanted() && !(gives_up && patience > LAST_PATIENCE) {
        let halts = patience <= LAST_PATIENCE && Instant::now() >= next_halt;
        if engine.device.between_work(if halts { patience } else { Duration::ZERO }, load_code) {
            return Some(());
        }
        if halts {
            (patience, next_halt) = (2 * patience, Instant::now() + 4 * patience);
        }
        background::away_from_device(|| std::thread::sleep(GLANCE));
    }
    None
}

pub fn in_parallel<T: Send + Sync>(
    count: usize,
    is_wanted: IsWanted,
    make: impl Fn(usize) -> T + Sync,
) -> Option<Vec<T>> {
    let made: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && index < count
            && is_wanted()
        {
            made[index].get_or_init(|| make(index));
        }
    };
    std::thread::scope(|scope| {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        for _ in (1..count.min(MOST_THREADS)).take_while(|&threads| threads < cores()) {
            // If a thread cannot start, this one does its share.
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        }
        work();
    });
    made.into_iter().map(OnceLock::into_inner).collect()
}
