//! Lifts all the kernels that are waiting together, since starting `nvdisasm` takes longer than most of them do.

use super::{Cubin, Foreign, skip};
use crate::background::away_from_device;
use crate::loader::in_parallel;
use crate::proof::Lifted;
use crate::{Engine, MachineCode};
use parking_lot::Mutex;
use std::collections::HashMap;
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
        if found.is_empty() {
            return;
        }
        let (codes, hashes) = away_from_device(|| (lift(engine, &found), hashes(&found)));
        in_parallel(found.len(), &|| true, |index| {
            let foreign = found[index].0;
            let lifted =
                codes[index].clone().and_then(|code| Lifted::new(engine, code, hashes[index], &*foreign.origin));
            foreign.lifted.get_or_init(|| lifted);
        });
        let lifted = found.iter().filter(|(foreign, _)| matches!(foreign.lifted.get(), Some(Ok(_)))).count();
        tracing::info!("lifted {lifted} of {} kernels in {:.1?}", found.len(), started.elapsed());
    }
}

/// The kernels that have machine code to lift. The others are refused.
fn with_cubins<'a>(engine: &Engine, waiting: &'a [Arc<Foreign>]) -> Vec<(&'a Foreign, Cubin)> {
    let find = |index: usize| {
        let foreign = &*waiting[index];
        let cubin = match engine.settings.machine_code {
            _ if engine.settings.skip.matches(&foreign.name) => Err(skip::REASON.into()),
            MachineCode::Left => Err("its machine code is lifted only under `kernweld run`, which can check it".into()),
            MachineCode::Checked | MachineCode::Planned => foreign.origin.cubin(),
        };
        cubin.map_err(|why| foreign.lifted.get_or_init(|| Err(why))).ok().map(|cubin| (foreign, cubin))
    };
    in_parallel(waiting.len(), &|| true, find).into_iter().flatten().flatten().collect()
}

/// The hash of each kernel's cubin, which many may share.
fn hashes(found: &[(&Foreign, Cubin)]) -> Vec<blake3::Hash> {
    let mut known = HashMap::new();
    let hash = |(_, cubin): &(_, Cubin)| {
        let bytes = (**cubin).as_ref();
        *known.entry(bytes.as_ptr()).or_insert_with(|| blake3::hash(bytes))
    };
    found.iter().map(hash).collect()
}

fn lift(_engine: &Engine, found: &[(&Foreign, Cubin)]) -> Vec<Result<kernweld_ir::Kernel, String>> {
    found.iter().map(|_| Err("there is no lifter".into())).collect()
}
