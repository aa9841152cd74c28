//! When to compile an updated graph again, and what not to bake in this time.

use kernweld_graph::{FlatGraph, FlatNode, Work};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Enough for a program that changes a scalar and rotates three buffers.
const PROMPT_COMPILES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// After this many launches in a row that found a plan, the updates have settled.
const SETTLED_LAUNCHES: u32 = 256;

#[derive(Default)]
pub struct Recompile {
    last_compiled: Option<Arc<FlatGraph>>,
    varying: BTreeSet<(u32, u32)>,
    /// Compiles since the updates last settled.
    compiles: u32,
    hits: u32,
    paused_until: Option<Instant>,
}

impl Recompile {
    /// Counts a launch that found a plan, or did not.
    pub fn count_launch(&mut self, hit: bool) {
        self.hits = if hit { self.hits.saturating_add(1) } else { 0 };
        if self.hits == SETTLED_LAUNCHES {
            (self.compiles, self.paused_until) = (0, None);
        }
    }

    /// Asked while no plan fits and none is being compiled. The pause doubles with each compile that does not last.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let Some(doublings) = self.compiles.checked_sub(PROMPT_COMPILES) else { return true };
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
        now >= *self.paused_until.get_or_insert(now + pause)
    }

    /// The words that have differed between any two compiles, this one of `graph` included.
    pub fn begin(&mut self, graph: &Arc<FlatGraph>) -> BTreeSet<(u32, u32)> {
        (self.compiles, self.paused_until) = (self.compiles.saturating_add(1), None);
        let before = self.last_compiled.replace(graph.clone());
        for (node, pair) in (0..).zip(before.iter().flat_map(|before| before.nodes.iter().zip(&graph.nodes))) {
            match pair {
                (FlatNode::Work(Work::Kernel(old)), FlatNode::Work(Work::Kernel(new))) if old.kernel == new.kernel => {
                    let words = (0..).step_by(4).zip(old.args.chunks(4).zip(new.args.chunks(4)));
                    self.varying.extend(words.filter(|(_, (old, new))| old != new).map(|(offset, _)| (node, offset)));
                }
                (FlatNode::Work(Work::Fill(old)), FlatNode::Work(Work::Fill(new))) if old.value != new.value => {
                    self.varying.insert((node, 0));
                }
                _ => {}
            }
        }
        self.varying.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiles_grow_rare_while_updates_never_settle_and_prompt_again_once_they_have() {
        let (mut recompile, graph, start) = (Recompile::default(), Arc::default(), Instant::now());
        let mut compiles = 0;
        for tick in 0..10_000 {
            recompile.count_launch(false);
            if recompile.is_due(start + Duration::from_millis(tick * 10)) {
                recompile.begin(&graph);
                compiles += 1;
            }
        }
        // The pauses 0.1 s to 25.6 s fit in 100 s.
        assert_eq!(compiles, PROMPT_COMPILES + 9);
        (0..SETTLED_LAUNCHES).for_each(|_| recompile.count_launch(true));
        assert!(recompile.is_due(start));
    }
}
