//! Shares out work whose items are independent. The results do not depend on how many threads there are.

const MAX_THREADS: usize = 8;
/// A thread is worth starting for this many loads and stores.
const ACCESSES_PER_THREAD: usize = 2000;

/// The results of `work` on runs of `items`, in order. It is also given the index of each run's first item.
pub fn in_runs<'a, T: Sync, R: Send>(
    items: &'a [T],
    accesses: usize,
    work: impl Fn(usize, &'a [T]) -> Vec<R> + Sync,
) -> Vec<R> {
    let threads = match accesses / ACCESSES_PER_THREAD {
        0 | 1 => return work(0, items),
        wanted => wanted.min(MAX_THREADS).min(std::thread::available_parallelism().map_or(1, usize::from)),
    };
    let (share, work) = (items.len().div_ceil(threads).max(1), &work);
    std::thread::scope(|scope| {
        let mut runs = (0..).step_by(share).zip(items.chunks(share));
        let first = runs.next();
        let others: Vec<_> = runs.map(|(start, run)| scope.spawn(move || work(start, run))).collect();
        let mut results = first.map(|(start, run)| work(start, run)).unwrap_or_default();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}
