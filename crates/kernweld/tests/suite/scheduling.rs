//! The CPU device's scheduler, with 1 to 8 workers.

use crate::harness::*;
use kernweld::internal::diagnostics;
use kernweld::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller promises the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller promises the same.
        unsafe { System.dealloc(address, layout) }
    }
}

fn on_cpu(level: Level, workers: usize) -> Settings {
    let mut settings = settings(level);
    settings.device = Some(DeviceKind::Cpu);
    diagnostics(&mut settings).cpu.workers = workers;
    settings
}

fn with_1_to_8_workers(test: impl Fn(&Rig, usize)) {
    for workers in 1..=8 {
        with(&on_cpu(if workers % 2 == 0 { Level::Plain } else { Level::Full }, workers), |rig| test(rig, workers));
    }
}

/// A graph in which node `index` follows those of `before(index)`.
fn graph_of(count: usize, before: impl Fn(usize) -> Vec<usize>, operation: impl Fn(usize) -> Operation) -> Graph {
    let (graph, mut nodes) = (Graph::new(), Vec::<Node>::new());
    for index in 0..count {
        let after: Vec<_> = before(index).into_iter().map(|earlier| nodes[earlier]).collect();
        nodes.push(graph.add(&operation(index), &after).unwrap());
    }
    graph
}

type Before = fn(usize) -> Vec<usize>;

/// A chain, a tree, a wavefront, and a fork and join that is wider than a deque starts out.
const SHAPES: [(usize, Before); 4] = [
    (500, |at| at.checked_sub(1).into_iter().collect()),
    (1023, |at| at.checked_sub(1).map(|at| at / 2).into_iter().collect()),
    (900, |at| at.checked_sub(30).into_iter().chain((at % 30 > 0).then(|| at - 1)).collect()),
    (5002, |at| if at == 5001 { (1..at).collect() } else { (0..at.min(1)).collect() }),
];

#[test]
fn host_nodes_run_once_a_launch_and_after_their_dependencies() {
    with_1_to_8_workers(|rig, _| {
        for (count, before) in SHAPES {
            let runs: Arc<[AtomicU32]> = (0..count).map(|_| AtomicU32::new(0)).collect();
            let node = |index: usize| {
                let (runs, before) = (runs.clone(), before(index));
                Operation::host(move || {
                    let launch = runs[index].fetch_add(1, Relaxed) + 1;
                    assert!(before.iter().all(|&earlier| runs[earlier].load(Relaxed) == launch));
                })
            };
            let executable = rig.instantiate(&graph_of(count, before, node));
            (0..9).for_each(|_| executable.launch(&rig.stream).unwrap());
            rig.launch(&executable);
            assert!(runs.iter().all(|count| count.load(Relaxed) == 10));
        }
    });
}

#[test]
fn host_nodes_may_wait_for_each_other_asleep_or_spinning() {
    with_1_to_8_workers(|rig, workers| {
        let (count, waits) = (workers + 3, Arc::new(AtomicBool::new(false)));
        let (barrier, arrived) = (Arc::new(Barrier::new(count)), Arc::new(AtomicUsize::new(0)));
        let meet = |index: usize| {
            let (waits, barrier, arrived) = (waits.clone(), barrier.clone(), arrived.clone());
            Operation::host(move || {
                if waits.load(Relaxed) {
                    arrived.fetch_add(1, Relaxed);
                    while index < 2 && arrived.load(Relaxed) < count {
                        std::hint::spin_loop();
                    }
                    barrier.wait();
                }
            })
        };
        // After brief launches the scheduler expects another, and wakes nobody.
        let executable = rig.instantiate(&graph_of(count, |_| Vec::new(), meet));
        (0..20).for_each(|_| rig.launch(&executable));
        waits.store(true, Relaxed);
        rig.launch(&executable);
        assert_eq!(arrived.load(Relaxed), count);
    });
}

#[test]
fn a_chain_stays_on_one_thread() {
    with_1_to_8_workers(|rig, _| {
        let threads = Arc::new(std::sync::Mutex::new(std::collections::HashSet::new()));
        let note = |_| {
            let threads = threads.clone();
            Operation::host(move || _ = threads.lock().unwrap().insert(std::thread::current().id()))
        };
        rig.run(&graph_of(SHAPES[0].0, SHAPES[0].1, note));
        assert_eq!(threads.lock().unwrap().len(), 1);
    });
}

/// Waits for something that will come to hold, however busy the machine is.
#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60));
    }
}

#[track_caller]
fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(ended) = in_own_process(variables, body) {
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
}

#[test]
fn a_launch_allocates_nothing_once_the_threads_have_their_room() {
    alone(&[], || {
        with_1_to_8_workers(|rig, _| {
            let (words, (count, before)) = (rig.zeros(1024), SHAPES[2]);
            let node = |index: usize| match (index % 4, words + 4 * index as u64) {
                (0, _) => Operation::host(|| ()),
                (1, word) => rig.fill(word, 1, 1),
                (2, word) => rig.copy(word, word - 4, 1),
                (_, word) => rig.accumulate(word, word - 4),
            };
            let executable = rig.instantiate(&graph_of(count / 6, before, node));
            // Tuning allocates, and so does each thread's first kernel.
            eventually(|| {
                let before = ALLOCATIONS.load(Relaxed);
                (0..50).for_each(|_| rig.launch(&executable));
                ALLOCATIONS.load(Relaxed) == before
            });
        })
    });
}

/// How many of the device's threads there are, and how many of those are not asleep.
fn threads() -> (usize, usize) {
    let status =
        |task: std::io::Result<std::fs::DirEntry>| std::fs::read_to_string(task.ok()?.path().join("stat")).ok();
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().filter_map(status);
    let ours: Vec<_> = tasks.filter(|it| it.contains("(kernweld-cpu)") || it.contains("(kernweld-watch)")).collect();
    (ours.len(), ours.iter().filter(|status| !status.contains(") S ")).count())
}

#[test]
fn idle_threads_sleep_and_then_end_and_come_back_for_work() {
    alone(&[("KERNWELD_DEVICE", "cpu"), ("KERNWELD_THREADS", "3")], || {
        with(&Settings::from_env().unwrap(), |rig| {
            assert!(rig.device.info().name.contains("3 threads"));
            let barrier = Arc::new(Barrier::new(3));
            let meet = Operation::host(move || _ = barrier.wait());
            let executable = rig.instantiate(&graph_of(3, |_| Vec::new(), |_| meet.clone()));
            eventually(|| {
                rig.launch(&executable);
                std::thread::sleep(Duration::from_millis(20));
                matches!(threads(), (3.., 0))
            });
            eventually(|| {
                std::thread::sleep(Duration::from_millis(20));
                threads().0 == 0
            });
            rig.launch(&executable);
        })
    });
}
