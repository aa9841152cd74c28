//! Shares out work whose items are independent. The results do not depend on how many threads there are.

use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_THREADS: usize = 16;
/// A thread is worth starting for this much work, counted in the loads and stores that could be analysed meanwhile.
const WORK_PER_THREAD: usize = 2000;
/// Each thread takes about this many turns, so that none is left with all the slow items.
const TURNS: usize = 8;

/// The results of `work` on runs of `items`, in order. `effort` is that of all the items.
pub fn in_runs<'a, T: Sync, R: Send>(items: &'a [T], effort: usize, work: impl Fn(&'a [T]) -> Vec<R> + Sync) -> Vec<R> {
    let threads = match (effort / WORK_PER_THREAD).min(items.len()) {
        0 | 1 => return work(items),
        wanted => wanted.min(MAX_THREADS).min(std::thread::available_parallelism().map_or(1, usize::from)),
    };
    let (runs, next): (Vec<_>, _) =
        (items.chunks(items.len().div_ceil(threads * TURNS)).collect(), AtomicUsize::new(0));
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|index| Some((index, work(runs.get(index)?)))).collect::<Vec<_>>()
    };
    let mut done = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(take_turns)).collect();
        let mut done = take_turns();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|run| run.0);
    done.into_iter().flat_map(|run| run.1).collect()
}

pub fn map<'a, T: Sync, R: Send>(items: &'a [T], effort: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    in_runs(items, effort, |run| run.iter().map(&work).collect())
}
