//! A kernel that another runtime loaded. Its machine code is the truth, and its PTX serves only where that cannot.

use super::{Reading, Standing, blocking, disassembly};
use crate::Engine;
use crate::cache::Cache;
use crate::proof::Lifted;
use kernweld_compiler::Kernel;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub type Cubin = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// What that runtime knows of the kernel. It is asked on background threads. An error is a clause that starts with "it".
pub trait Origin: Send + Sync {
    /// The file from which its machine code was loaded. It calls no device.
    fn cubin(&self) -> Result<Cubin, String>;

    /// The address of one of its module's variables.
    fn variable(&self, name: &str) -> Option<u64>;

    /// Its PTX, if that is certainly the source of its machine code.
    fn ptx(&self) -> Result<Kernel, String>;

    /// Whether that is quick to read, if there is any.
    fn has_little_ptx(&self) -> bool {
        false
    }

    /// This is the only way to the lifter, so that a program with no origin, as any in HIP, is linked without it.
    fn lifter(&self) -> Lifter {
        Lifter { lift: disassembly::lift, lift_setters: disassembly::lift_setters, read: blocking::of_cubins }
    }
}

/// Makes something of each kernel, given by its cubin and its name.
type OfEach<T> = fn(&Cache, &[(&[u8], &str)]) -> Vec<Result<T, String>>;

pub struct Lifter {
    pub(super) lift: OfEach<(kernweld_ir::Kernel, blake3::Hash)>,
    pub(super) lift_setters: OfEach<Option<disassembly::Setting>>,
    pub(super) read: OfEach<Reading>,
}

/// One serves all the graphs that launch the kernel, so that it is lifted and proven once.
pub struct Foreign {
    pub(super) serial: u64,
    pub(super) name: String,
    pub(super) origin: Arc<dyn Origin>,
    pub(crate) lifted: OnceLock<Result<Lifted, String>>,
    ptx: OnceLock<Result<Arc<Kernel>, String>>,
    /// What stands for it in a graph that has words, if it sets a condition.
    pub(super) setter: OnceLock<Result<Option<Arc<Foreign>>, String>>,
}

impl Foreign {
    pub fn new(engine: &Engine, name: &str, origin: impl Origin + 'static) -> Arc<Foreign> {
        let foreign = Arc::new(Foreign::unlisted(name, Arc::new(origin)));
        engine.lifting.enlist(&foreign);
        foreign
    }

    /// With `code` in place of what would be lifted, so that the first-use check can be tested on any device.
    /// A setter's has the words' address at `words_at` among its arguments.
    pub fn standing_for(
        engine: &Engine,
        code: kernweld_ir::Kernel,
        words_at: Option<u32>,
        origin: impl Origin + 'static,
    ) -> Arc<Foreign> {
        let foreign = Foreign::unlisted(&code.header.name, Arc::new(origin));
        foreign.lifted.get_or_init(|| Lifted::new(engine, code, words_at, blake3::hash(&[]), &*foreign.origin));
        Arc::new(foreign)
    }

    /// The same kernel as it is lifted to set conditions. Its PTX would set real handles, so it never falls back on that.
    pub(super) fn with_setting(&self, lifted: Lifted) -> Arc<Foreign> {
        let (lifted, ptx) = (Ok(lifted).into(), Err("it sets a condition".into()).into());
        Arc::new(Foreign { lifted, ptx, ..Foreign::unlisted(&self.name, self.origin.clone()) })
    }

    fn unlisted(name: &str, origin: Arc<dyn Origin>) -> Foreign {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let (lifted, ptx, setter) = Default::default();
        Foreign { serial, name: name.into(), origin, lifted, ptx, setter }
    }

    /// Lifts it, unless that has been done.
    pub(crate) fn lift(&self, engine: &Engine) -> Option<&Lifted> {
        if self.lifted.get().is_none() {
            engine.lifting.run(engine);
        }
        self.lifted.get_or_init(|| Err("lifting it was interrupted".into())).as_ref().ok()
    }

    pub(super) fn for_compiler(&self, engine: &Engine) -> Option<Arc<Kernel>> {
        match self.lift(engine) {
            Some(lifted) if lifted.objection().is_none() => Some(lifted.kernel.clone()),
            _ => self.ptx.get_or_init(|| self.origin.ptx().map(Arc::new)).clone().ok(),
        }
    }

    pub(super) fn standing(&self) -> Standing {
        let not_lifted = match self.lifted.get() {
            None => return Standing::Unread,
            Some(Err(why)) => why.clone(),
            Some(Ok(lifted)) if let (Some(why), None | Some(Err(_))) = (lifted.doubt(), self.ptx.get()) => {
                return Standing::Undecided(why);
            }
            Some(Ok(lifted)) => match lifted.objection() {
                Some(why) => why,
                None if lifted.is_pending() => return Standing::Lifted,
                None => return Standing::Proven,
            },
        };
        match self.ptx.get() {
            Some(Ok(_)) => Standing::Ptx(Some(not_lifted)),
            Some(Err(no_ptx)) if *no_ptx != not_lifted => Standing::Refused(format!("{not_lifted}; and {no_ptx}")),
            _ => Standing::Refused(not_lifted),
        }
    }
}
