//! Finds the kernels whose machine code sets a condition, and lifts them so that they store to words.
//!
//! The result is another [`Foreign`], which only a graph that has words is given. Anywhere else the kernel stays refused.

use super::disassembly::{Setting, contained};
use super::lifting::may_lift;
use super::{Cubin, Foreign};
use crate::Engine;
use crate::background::away_from_device;
use crate::proof::Lifted;
use std::sync::Arc;

type Found = Result<Option<Arc<Foreign>>, String>;

impl Foreign {
    /// For each, `None` if it sets no condition. All that have not been read yet are read together.
    pub(crate) fn as_setters(engine: &Engine, kernels: &[&Foreign]) -> Vec<Found> {
        let unread = kernels.iter().copied().filter(|foreign| foreign.setter.get().is_none());
        let found: Vec<_> = away_from_device(|| unread.filter_map(with_cubin).collect());
        if let Some(lifter) = found.first().map(|(foreign, _)| foreign.origin.lifter()) {
            let files = Vec::from_iter(found.iter().map(|(foreign, cubin)| ((**cubin).as_ref(), &*foreign.name)));
            let settings = away_from_device(|| (lifter.lift_setters)(&engine.cache, &files));
            for ((foreign, _), setting) in found.iter().zip(settings) {
                foreign.setter.get_or_init(|| setting?.map(|setting| setter(engine, foreign, setting)).transpose());
            }
        }
        kernels.iter().map(|foreign| foreign.setter.get().expect("it has just been read").clone()).collect()
    }
}

/// One that has none is refused.
fn with_cubin(foreign: &Foreign) -> Option<(&Foreign, Cubin)> {
    let cubin = foreign.origin.cubin().map_err(|why| foreign.setter.get_or_init(|| Err(why)));
    Some((foreign, cubin.ok()?))
}

fn setter(engine: &Engine, foreign: &Foreign, (code, cubin, words_at): Setting) -> Result<Arc<Foreign>, String> {
    may_lift(engine, foreign)?;
    Ok(foreign.with_setting(contained(|| Lifted::new(engine, code, Some(words_at), cubin, &*foreign.origin))?))
}
