//! Kernels of our own that another runtime's graph needs before it can become an executable.

use crate::background::COMPILES;
use crate::patience::Patience;
use crate::proof::Code;
use crate::{Engine, LoadedKernel, Source};
use kernweld_compiler::Kernel;
use kernweld_device::{Error, Result};
use kernweld_ptx::{Module, Word};
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// Each kernel's name and module, with whatever else was learnt in making them.
pub type Made<T> = (Vec<(Word, Module)>, T);

type Assembled<T> = Result<(Vec<Code>, T)>;

/// They are made and assembled in the background, and loaded by a launch that finds the device idle.
pub struct Extras<T> {
    engine: Arc<Engine>,
    assembled: Arc<Mutex<Option<Assembled<T>>>>,
    patience: Patience,
}

impl<T: Send + 'static> Extras<T> {
    pub fn new(engine: &Arc<Engine>, make: impl FnOnce() -> Result<Made<T>> + Send + 'static) -> Extras<T> {
        let (assembled, waits) = (Arc::<Mutex<_>>::default(), engine.settings.waits());
        let (wanted, assembler) = (Arc::downgrade(&assembled), engine.clone());
        let job = move || {
            let assemble = || {
                let (modules, learnt) = make()?;
                let code = Vec::from_iter(modules.into_iter().map(|(name, module)| Code::new(&name, module)));
                code.iter().for_each(|code| code.assemble(&assembler));
                Ok((code, learnt))
            };
            if let Some(outcome) = wanted.upgrade() {
                let failed = |_| Err(Error::Driver("kernweld failed".into()));
                let made = catch_unwind(AssertUnwindSafe(assemble)).unwrap_or_else(failed);
                *outcome.lock() = Some(made);
            }
        };
        if waits {
            job()
        } else {
            COMPILES.after(Duration::ZERO, job)
        }
        Extras { engine: engine.clone(), assembled, patience: Patience::new(waits) }
    }

    /// The kernels in their order, once they can be had. It is not called again after that.
    pub fn load(&mut self) -> Option<Result<(Vec<LoadedKernel>, T)>> {
        let (engine, mut assembled) = (&self.engine, self.assembled.lock());
        if let Ok((code, _)) = assembled.as_ref()? {
            let mut load = || code.iter().for_each(|code| code.load(engine));
            self.patience.attempt(&*engine.device, &mut load).then_some(())?;
        }
        let loaded = |code: &Code| {
            let (name, module) = code.source();
            let source = Source::Ptx(Arc::new(Kernel::new(module.clone(), name.into(), Arc::default())));
            Ok(LoadedKernel { source, code: code.kernel()? })
        };
        Some(assembled.take()?.and_then(|(code, learnt)| Ok((code.iter().map(loaded).collect::<Result<_>>()?, learnt))))
    }
}
