//! Nothing waits for what it does not depend on, if that may block.

use crate::harness::*;
use kernweld::internal::{allocate_async, diagnostics, free_async};
use kernweld::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

const BRANCHES: u32 = 40;

/// A word of pinned memory that kernels wait for. It is raised when dropped, so that a test that fails also ends.
struct Flag(u64);

impl Flag {
    fn new(rig: &Rig) -> Flag {
        let flag = Flag(rig.device.allocate_bytes(4, MemoryKind::Pinned).unwrap());
        flag.word().store(0, SeqCst);
        flag
    }

    fn word(&self) -> &'static AtomicU32 {
        // SAFETY: the word is pinned, and is used only while its rig lives.
        unsafe { AtomicU32::from_ptr(self.0 as *mut u32) }
    }

    /// A kernel that adds 1 to `count` once the flag is raised.
    fn waiter(&self, rig: &Rig, count: u64) -> Operation {
        rig.kernel("await_flag", 1, &[Address(count), Address(self.0)])
    }

    fn host_waiter(&self) -> Operation {
        let word = self.word();
        Operation::host(move || {
            while word.load(SeqCst) == 0 {
                std::thread::sleep(Duration::from_micros(200));
            }
        })
    }

    fn raise(self, rig: &Rig) {
        drop(self);
        rig.device.synchronize().unwrap();
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        self.word().store(1, SeqCst);
    }
}

#[track_caller]
fn comes_to_hold(holds: impl Fn() -> Result<bool>) {
    let (start, patience) = (Instant::now(), if device_kind() == DeviceKind::Cuda { 3 } else { 60 });
    while !holds().unwrap() {
        assert!(start.elapsed().as_secs() < patience, "it waits for something that it does not depend on");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// At every level, and on the CPU device with one worker.
fn everywhere(test: impl Fn(&Rig)) {
    for mut settings in every_setting() {
        diagnostics(&mut settings).cpu.workers = 1;
        with(&settings, &test);
    }
}

#[test]
fn an_event_is_reached_while_a_sibling_blocks() {
    everywhere(|rig| {
        for is_kernel in [true, false] {
            let (flag, words, reached) = (Flag::new(rig), rig.zeros(2), rig.device.event().unwrap());
            let blocker = if is_kernel { flag.waiter(rig, words + 4) } else { flag.host_waiter() };
            let (graph, [first, _]) = chain([rig.store(words, 4), blocker]);
            let second = graph.add(&rig.digit(words, 2), &[first]).unwrap();
            graph.add(&Operation::record(&reached), &[second]).unwrap();
            rig.instantiate(&graph).launch(&rig.stream).unwrap();
            comes_to_hold(|| reached.is_complete());
            flag.raise(rig);
            assert_eq!(rig.read(words, 2), [42, is_kernel.into()]);
        }
    });
}

#[test]
fn the_first_conditional_node_loads_no_code_beside_a_kernel_that_waits() {
    with(&settings(Level::Plain), |rig| {
        let (flag, count, wanted, other) = (Flag::new(rig), rig.zeros(2), rig.cell(1), rig.non_blocking_stream());
        let (body, _) = chain([rig.store(count + 4, 7)]);
        let (graph, _) = chain([Operation::run_if(&wanted, &body).unwrap()]);
        other.submit(&flag.waiter(rig, count)).unwrap();
        rig.instantiate(&graph).launch(&rig.stream).unwrap();
        comes_to_hold(|| rig.stream.is_idle());
        flag.raise(rig);
        assert_eq!(rig.read(count, 2), [1, 7]);
    });
}

/// NVIDIA's driver waits for the GPU once in about 40 streams or branches.
#[test]
fn launches_that_need_new_streams_do_not_wait_for_another_streams_kernel() {
    with(&settings(Level::Plain), |rig| {
        let (flag, words, other) = (Flag::new(rig), rig.zeros(1024), rig.non_blocking_stream());
        let executables = [8, 8, 8, 8, 8, 8, 8, 1000].map(|width| {
            let graph = Graph::new();
            (1..=width).for_each(|branch| _ = graph.add(&rig.digit(words + 4 * branch, 1), &[]).unwrap());
            rig.instantiate(&graph)
        });
        other.submit(&flag.waiter(rig, words)).unwrap();
        executables.iter().for_each(|executable| executable.launch(&rig.stream).unwrap());
        comes_to_hold(|| rig.stream.is_idle());
        flag.raise(rig);
        assert_eq!(rig.read(words, 10)[7..], [11_111_111, 11_111_111, 1]);
    });
}

#[test]
fn a_kernel_may_wait_for_one_that_follows_an_event_or_a_host_node() {
    everywhere(|rig| {
        for between in [Operation::record(&rig.device.event().unwrap()), Operation::host(|| ())] {
            let (flag, count) = (Flag::new(rig), rig.zeros(2));
            let (graph, _) = chain([rig.store(count + 4, 7), between, rig.store(flag.0, 1)]);
            graph.add(&flag.waiter(rig, count), &[]).unwrap();
            rig.instantiate(&graph).launch(&rig.stream).unwrap();
            comes_to_hold(|| rig.stream.is_idle());
            assert_eq!(rig.read(count, 2), [1, 7]);
        }
    });
}

#[test]
fn a_node_that_an_update_makes_block_holds_up_nothing() {
    everywhere(|rig| {
        let (flag, words, reached) = (Flag::new(rig), rig.zeros(2), rig.device.event().unwrap());
        let (graph, _) = chain([rig.store(words, 4), Operation::record(&reached)]);
        let changed = graph.add(&rig.store(words + 4, 1), &[]).unwrap();
        let executable = rig.instantiate(&graph);
        rig.launch(&executable);
        executable.set(changed, &flag.waiter(rig, words + 4)).unwrap();
        executable.launch(&rig.stream).unwrap();
        comes_to_hold(|| reached.is_complete());
        flag.raise(rig);
        assert_eq!(rig.read(words, 2), [4, 2]);
    });
}

/// Each branch is blocked, and then records an event. One more, which is added last, raises the flag.
fn blocked_branches(rig: &Rig, count: u32, flag: &Flag, blocker: &Operation) -> Executable {
    let graph = Graph::new();
    let record = || Operation::record(&rig.device.event().unwrap());
    for operations in (0..count).map(|_| [blocker.clone(), record()]).chain([[record(), rig.store(flag.0, 1)]]) {
        let first = graph.add(&operations[0], &[]).unwrap();
        graph.add(&operations[1], &[first]).unwrap();
    }
    rig.instantiate(&graph)
}

fn finishes(rig: &Rig, executable: &Executable) {
    executable.launch(&rig.stream).unwrap();
    comes_to_hold(|| rig.stream.is_idle());
}

#[test]
fn many_branches_may_be_blocked_in_kernels() {
    everywhere(|rig| {
        let (flag, count) = (Flag::new(rig), rig.zeros(1));
        finishes(rig, &blocked_branches(rig, BRANCHES, &flag, &flag.waiter(rig, count)));
        assert_eq!(rig.word(count), BRANCHES);
    });
}

#[test]
fn many_branches_may_be_blocked_in_host_nodes() {
    everywhere(|rig| {
        let flag = Flag::new(rig);
        finishes(rig, &blocked_branches(rig, BRANCHES, &flag, &flag.host_waiter()));
    });
}

#[test]
fn many_branches_may_be_blocked_in_waits() {
    everywhere(|rig| {
        let (flag, count, other) = (Flag::new(rig), rig.zeros(1), rig.non_blocking_stream());
        let raised = rig.device.event().unwrap();
        // A wait holds up one of a GPU's eight hardware queues, which all streams share.
        let branches = if device_kind() == DeviceKind::Cuda { 2 } else { BRANCHES };
        let executable = blocked_branches(rig, branches, &flag, &Operation::wait(&raised));
        other.submit(&flag.waiter(rig, count)).and_then(|()| other.record(&raised)).unwrap();
        finishes(rig, &executable);
        assert_eq!(rig.word(count), 1);
    });
}

#[test]
fn a_launch_waits_for_the_last_one_and_not_for_what_its_stream_was_given_since() {
    everywhere(|rig| {
        for (earlier, is_synchronised) in [(1, false), (20, false), (20, true)] {
            let (flag, words, other) = (Flag::new(rig), rig.zeros(3), rig.non_blocking_stream());
            let executable =
                rig.instantiate(&chain([rig.slow_store(words + 8, 1), rig.accumulate(words, words + 8)]).0);
            (0..earlier).for_each(|_| executable.launch(&rig.stream).unwrap());
            if is_synchronised {
                rig.stream.synchronize().unwrap();
            }
            rig.submit(flag.waiter(rig, words + 4));
            executable.launch(&other).unwrap();
            comes_to_hold(|| other.is_idle());
            flag.raise(rig);
            assert_eq!(rig.read(words, 2), [earlier + 1, 1]);
        }
    });
}

#[test]
fn a_large_graph_can_be_launched_behind_a_kernel_that_waits_for_the_host() {
    with(&every_setting()[3], |rig| {
        let (flag, words, graph) = (Flag::new(rig), rig.zeros(2), Graph::new());
        let count = rig.kernel("count", 1, &[Address(words)]);
        (0..3000).fold(None, |last, _| Some(graph.add(&count, last.as_slice()).unwrap()));
        rig.submit(flag.waiter(rig, words + 4));
        graph.instantiate(&rig.device).unwrap().launch(&rig.stream).unwrap();
        flag.raise(rig);
        assert_eq!(rig.read(words, 2), [3000, 1]);
    });
}

#[test]
fn freeing_in_order_does_not_wait_for_another_streams_host_function() {
    once(|rig| {
        let (flag, word, other) = (Flag::new(rig), rig.zeros(1), rig.non_blocking_stream());
        let scratch = allocate_async(&other, 4).unwrap();
        // A GPU may load a kernel at its first launch, and waits for all streams to do so.
        [rig.slow_store(word, 0), rig.store(word, 0)].into_iter().for_each(|first| rig.submit(first));
        rig.stream.synchronize().unwrap();
        rig.submit(flag.host_waiter());
        other.submit(&rig.slow_store(scratch, 1)).unwrap();
        // SAFETY: its user is ahead in the stream.
        unsafe { free_async(&other, scratch) }.and_then(|()| other.submit(&rig.store(word, 5))).unwrap();
        comes_to_hold(|| other.is_idle());
        flag.raise(rig);
        assert_eq!(rig.word(word), 5);
    });
}

#[test]
fn as_many_blocks_as_a_large_gpu_holds_may_wait_for_each_other() {
    let mut settings = settings(Level::Full);
    (settings.device, diagnostics(&mut settings).cpu.workers) = (Some(DeviceKind::Cpu), 1);
    with(&settings, |rig| {
        let arrived = rig.zeros(1);
        rig.submit(rig.try_kernel("meet", LaunchShape::linear(4224, 1), &[Address(arrived)]).unwrap());
        assert_eq!(rig.word(arrived), 4224);
    });
}
