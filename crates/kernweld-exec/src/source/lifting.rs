//! Lifts all the kernels that are waiting together, since starting `nvdisasm` takes longer than most of them do.

use super::disassembly::contained;
use super::{Cubin, Foreign, skip};
use crate::background::away_from_device;
use crate::loader::in_parallel;
use crate::proof::Lifted;
use crate::{Engine, MachineCode};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Instant;

#[derive(Default)]
pub struct Lifting {
    waiting: Mutex<Vec<Weak<Foreign>>>,
    /// Held by the thread that is lifting.
    turn: Mutex<()>,
}

impl Lifting {
    pub(super) fn enlist(&self, foreign: &Arc<Foreign>) {
        self.waiting.lock().push(Arc::downgrade(foreign));
    }

    /// When this returns, every kernel that was enlisted before has been lifted or refused.
    pub(super) fn run(&self, engine: &Engine) {
        let (_turn, started) = (away_from_device(|| self.turn.lock()), Instant::now());
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let waiting: Vec<_> = waiting.iter().filter_map(Weak::upgrade).collect();
        let found = away_from_device(|| with_cubins(engine, &waiting));
        let Some(lifter) = found.first().map(|(foreign, _)| foreign.origin.lifter()) else { return };
        let kernels: Vec<_> =
            found.iter().map(|(foreign, cubin)| ((**cubin).as_ref(), foreign.name.as_str())).collect();
        let codes = away_from_device(|| (lifter.lift)(&engine.cache, &kernels));
        in_parallel(found.len(), &|| true, |index| {
            let (foreign, code) = (found[index].0, codes[index].clone());
            let lifted =
                code.and_then(|(code, cubin)| contained(|| Lifted::new(engine, code, None, cubin, &*foreign.origin)));
            foreign.lifted.get_or_init(|| lifted);
        });
        let lifted = found.iter().filter(|(foreign, _)| matches!(foreign.lifted.get(), Some(Ok(_)))).count();
        tracing::info!("lifted {lifted} of {} kernels in {:.1?}", found.len(), started.elapsed());
    }
}

pub(super) fn may_lift(engine: &Engine, foreign: &Foreign) -> Result<(), String> {
    match engine.settings.machine_code {
        _ if engine.settings.skip.matches(&foreign.name) => Err(skip::REASON.into()),
        MachineCode::Left => Err("its machine code is lifted only under `kernweld run`, which can check it".into()),
        MachineCode::Checked | MachineCode::Planned => Ok(()),
    }
}

/// The kernels that have machine code to lift. The others are refused.
fn with_cubins<'a>(engine: &Engine, waiting: &'a [Arc<Foreign>]) -> Vec<(&'a Foreign, Cubin)> {
    let find = |index: usize| {
        let foreign = &*waiting[index];
        let cubin = may_lift(engine, foreign).and_then(|()| foreign.origin.cubin());
        cubin.map_err(|why| foreign.lifted.get_or_init(|| Err(why))).ok().map(|cubin| (foreign, cubin))
    };
    in_parallel(waiting.len(), &|| true, find).into_iter().flatten().flatten().collect()
}
