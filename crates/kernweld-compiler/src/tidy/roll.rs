//! Keeps repeats as loops: the driver takes forty times as long to assemble them written out, and they run no faster.

use crate::program::Draft;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A chain shorter than this stays written out, which lets its loads be hoisted.
const MIN_INSTRUCTIONS: usize = 1200;
/// A loop must save this many instructions.
const MIN_SAVING: usize = 100;
const MAX_PERIOD: usize = 256;

/// `count` repeats of `period` steps.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub period: usize,
    pub count: usize,
}

/// Spans that cover the steps. Steps repeat if their code does, whatever their arguments.
pub fn find(drafts: &[Draft]) -> Vec<Span> {
    let size = |drafts: &[Draft]| drafts.iter().map(|draft| draft.step.instructions()).sum::<usize>();
    if size(drafts) < MIN_INSTRUCTIONS {
        return vec![Span { start: 0, period: drafts.len(), count: 1 }];
    }
    let mut distinct = IndexSet::<_, FxBuildHasher>::default();
    let tokens: Vec<_> = drafts.iter().map(|draft| distinct.insert_full(&draft.step).0).collect();
    let (mut spans, mut start) = (Vec::<Span>::new(), 0);
    while start < tokens.len() {
        let (rest, mut best) = (&tokens[start..], Span { start, period: 1, count: 1 });
        for period in 1..=MAX_PERIOD.min(rest.len() / 2) {
            if best.count > 1 && period.is_multiple_of(best.period) && 2 * period <= best.period * best.count {
                continue;
            }
            let count = rest.iter().zip(&rest[period..]).take_while(|(a, b)| a == b).count() / period + 1;
            let saves = |span: Span| span.period * (span.count - 1);
            if saves(Span { start, period, count }) > saves(best) {
                best = Span { start, period, count };
            }
        }
        if size(&drafts[start..start + best.period]) * (best.count - 1) < MIN_SAVING {
            best = Span { start, period: 1, count: 1 };
        }
        match spans.last_mut() {
            Some(last) if last.count == 1 && best.count == 1 => last.period += 1,
            _ => spans.push(best),
        }
        start += best.period * best.count;
    }
    spans
}
