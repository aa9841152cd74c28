//! What a kernel touches when it is launched outside a graph.
//!
//! Finding that takes as long as compiling a node. So it is found only for a stream whose kernels have cost a launch its
//! plan, away from the program's thread, and serves the later launches that are alike.

use super::{Conduct, Touches};
use crate::source::kernel_of;
use crate::{Engine, words};
use kernweld_compiler::{Exposure, Kernel, Prediction};
use kernweld_graph::{Dim3, Launch};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// A kernel's launches past this many kinds are taken to touch anything.
const MOST_KINDS: usize = 256;

/// A footprint's gaps are filled until it has no more ranges than this.
const MOST_RANGES: usize = 64;

/// A grid, a block, and the arguments that addresses can depend on.
type Kind = (Dim3, Dim3, Vec<u64>);

#[derive(Default)]
pub struct Footprints {
    kernel: OnceLock<Option<Arc<Kernel>>>,
    /// `None` while one is being found, and if it cannot be. The kernel itself is sought under no kind.
    known: Mutex<FxHashMap<Option<Kind>, Option<Arc<Exposure>>>>,
}

impl Conduct {
    pub(super) fn touches(self: &Arc<Conduct>, launch: Launch, engine: Arc<Engine>) -> Touches {
        let kind = match self.footprints.kernel.get() {
            Some(Some(kernel)) => Some(kind_of(&launch, kernel)),
            Some(None) => return Touches::Anything,
            None => None,
        };
        let mut known = self.footprints.known.lock();
        if let Some(found) = known.get(&kind) {
            return found.clone().map_or(Touches::Anything, Touches::Listed);
        }
        if known.len() < MOST_KINDS {
            known.insert(kind, None);
            drop(known);
            let conduct = self.clone();
            engine.clone().soon(move || _ = conduct.learn(&launch, &engine));
        }
        Touches::Anything
    }

    /// Machine code takes a while.
    fn kernel(&self, engine: &Engine) -> Option<&Arc<Kernel>> {
        self.footprints.kernel.get_or_init(|| kernel_of(&engine.cache, &self.name, self.code.as_deref()?)).as_ref()
    }

    /// `false` only for a kernel that gets no value from global memory.
    pub(super) fn may_read(&self, engine: &Engine) -> bool {
        let code = self.kernel(engine).and_then(|kernel| kernel.ir().ok());
        code.is_none_or(|code| code.code().any(|it| it.op.reaches_global() && !it.results.is_empty()))
    }

    fn learn(&self, launch: &Launch, engine: &Engine) -> Option<()> {
        let kernel = self.kernel(engine)?;
        let mut pointers = Vec::from_iter(words(&launch.args).chain(kernel.variables.values().copied()));
        pointers.sort_unstable();
        pointers.dedup();
        let memory = engine.memory.around(&pointers);
        let predicted = crate::background::away_from_device(|| kernweld_compiler::predict(launch, kernel, &memory));
        let coarse = |Prediction { reads, writes }| Prediction { reads: fewer(reads), writes: fewer(writes) };
        let found = predicted.map(|touched| Arc::new(Exposure { touched: coarse(touched), ..Exposure::default() }));
        self.footprints.known.lock().insert(Some(kind_of(launch, kernel)), found);
        Some(())
    }
}

fn kind_of(launch: &Launch, kernel: &Kernel) -> Kind {
    (launch.grid, launch.block, kernel.steering(&launch.args))
}

/// `ranges` are sorted, and do not overlap.
fn fewer(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    let mut gaps = Vec::from_iter(ranges.windows(2).map(|pair| pair[1].start - pair[0].end));
    gaps.sort_unstable();
    if let Some(&widest) = gaps.len().checked_sub(MOST_RANGES).and_then(|index| gaps.get(index)) {
        ranges.dedup_by(|next, last| (next.start - last.end <= widest).then(|| last.end = next.end).is_some());
        ranges.shrink_to_fit();
    }
    ranges
}

#[test]
fn only_the_narrowest_gaps_are_filled() {
    let rows = |start: u64| (0..100).map(move |row| start + 8 * row..start + 8 * row + 4);
    assert_eq!(fewer(rows(0).chain(rows(5000)).collect()), [0..796, 5000..5796]);
    assert_eq!(fewer(rows(0).take(MOST_RANGES).collect()).len(), MOST_RANGES);
}
