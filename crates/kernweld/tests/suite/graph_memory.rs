//! Allocation and free nodes.

use crate::harness::*;
use kernweld::internal::GraphAccount::{self, Reserved, Used};
use kernweld::internal::{self, graph_allocation, graph_free, trim_graph_memory};
use kernweld::*;

const MIB: u64 = 1 << 20;
/// Several pieces of two sizes.
const LARGE: u64 = 66 * MIB;

/// An account's bytes, and its peak.
fn account(rig: &Rig, account: GraphAccount) -> (u64, u64) {
    let counted = internal::graph_memory(&rig.device, account);
    (counted.used, counted.peak)
}

/// Fills the end of a large allocation with `value`, takes its time, and adds the last word to `total`.
fn with_scratch(rig: &Rig, total: u64, value: u32) -> Executable {
    let (allocate, start) = graph_allocation(&rig.device, LARGE).unwrap();
    let (last, free) = (start + LARGE - 4, graph_free(&rig.device, start).unwrap());
    let fill = rig.fill(last - 4 * (MIB - 1), value, MIB);
    let steps =
        [allocate, fill, rig.slow_store(start, 0), rig.copy(start, last, 1), rig.accumulate(total, start), free];
    let executable = rig.instantiate(&chain(steps).0);
    executable.upload().unwrap();
    executable
}

/// Leaves `value` at the end of a large allocation, whose last word it gives too.
fn keeper(rig: &Rig, value: u32) -> (Executable, u64, u64) {
    let (allocate, start) = graph_allocation(&rig.device, LARGE).unwrap();
    let last = start + LARGE - 4;
    (rig.instantiate(&chain([allocate, rig.fill(last, value, 1)]).0), start, last)
}

#[test]
fn graphs_on_one_stream_share_their_scratch_until_it_is_trimmed() {
    at_every_level(|rig| {
        let total = rig.zeros(1);
        let graphs = [1, 10, 100].map(|value| with_scratch(rig, total, value));
        assert_eq!([account(rig, Used), account(rig, Reserved)], [(0, 0); 2]);
        for round in 1..=2 {
            graphs.iter().chain(&graphs).for_each(|graph| graph.launch(&rig.stream).unwrap());
            assert_eq!(rig.word(total), 222 * round);
            assert_eq!([account(rig, Used), account(rig, Reserved)], [(LARGE, LARGE); 2]);
            trim_graph_memory(&rig.device).unwrap();
            assert_eq!([account(rig, Used), account(rig, Reserved)], [(0, LARGE); 2]);
        }
        internal::reset_graph_memory_peak(&rig.device, Reserved);
        assert_eq!([account(rig, Used), account(rig, Reserved)], [(0, LARGE), (0, 0)]);
    });
}

#[test]
fn graphs_that_run_at_once_have_their_own_scratch_and_trimming_leaves_it() {
    at_every_level(|rig| {
        let (totals, other) = (rig.zeros(2), rig.non_blocking_stream());
        let [first, second] = [0, 1].map(|index| with_scratch(rig, totals + 4 * index, 7 + index as u32));
        rig.launch(&first);
        second.launch(&other).and_then(|()| other.synchronize()).unwrap();
        assert_eq!(account(rig, Reserved).0, LARGE);

        let gate = Gate::shut(&rig.stream);
        first.launch(&rig.stream).unwrap();
        second.launch(&other).and_then(|()| other.synchronize()).unwrap();
        gate.holds(account(rig, Reserved).0 == 2 * LARGE);
        trim_graph_memory(&rig.device).unwrap();
        gate.holds(account(rig, Reserved).0 == LARGE);
        drop(gate);
        assert_eq!(rig.read(totals, 2), [14, 16]);
    });
}

#[test]
fn a_graph_that_moves_to_another_stream_does_not_overlap_those_that_it_shares_with() {
    at_every_level(|rig| {
        let (totals, streams) = (rig.zeros(3), [rig.stream.clone(), rig.non_blocking_stream()]);
        let graphs = [0, 1, 2].map(|index| with_scratch(rig, totals + 4 * index, 1 << (8 * index)));
        let (mut random, mut wanted) = (fastrand::Rng::with_seed(1), [0; 3]);
        for index in (0..12).map(|launch| launch % 3) {
            graphs[index].launch(&streams[random.usize(..2)]).unwrap();
            wanted[index] += 1 << (8 * index);
        }
        rig.device.synchronize().unwrap();
        assert_eq!(rig.read(totals, 3), wanted);
    });
}

#[test]
fn what_a_graph_leaves_allocated_is_its_own_until_it_is_freed() {
    at_every_level(|rig| {
        let total = rig.zeros(1);
        let (scratch, (first, start, last), (second, ..)) =
            (with_scratch(rig, total, 5), keeper(rig, 6), keeper(rig, 7));
        [&scratch, &first].into_iter().for_each(|graph| rig.launch(graph));
        assert_eq!(account(rig, Reserved).0, LARGE);
        rig.launch(&scratch);
        trim_graph_memory(&rig.device).unwrap();
        assert_eq!((rig.word(last), rig.word(total), account(rig, Reserved)), (6, 10, (LARGE, 2 * LARGE)));

        rig.free(start).unwrap();
        rig.launch(&second);
        assert_eq!([account(rig, Used).0, account(rig, Reserved).0], [LARGE; 2]);
        rig.launch(&first);
        assert_eq!((rig.word(last), account(rig, Used).0), (6, 2 * LARGE));
    });
}

#[test]
fn graphs_whose_scratch_adds_up_to_more_than_the_device_has_all_run() {
    let mut settings = settings(Level::Full);
    settings.device = Some(DeviceKind::Cpu);
    with(&settings, |rig| {
        let (total, bytes) = (rig.zeros(1), rig.device.info().memory_bytes / 3 * 2);
        for value in [1, 2, 3] {
            let (allocate, start) = graph_allocation(&rig.device, bytes).unwrap();
            let free = graph_free(&rig.device, start).unwrap();
            let graph = chain([allocate, rig.slow_store(start, value), rig.digit(total, value), free]).0;
            rig.instantiate(&graph).launch(&rig.device.stream().unwrap()).unwrap();
        }
        assert_eq!(rig.word(total), 123);
        rig.free(rig.device.allocate_bytes(bytes, MemoryKind::Device).unwrap()).unwrap();
    });
}

#[test]
fn one_graph_frees_what_another_allocated() {
    at_every_level(|rig| {
        let (result, (allocate, address)) = (rig.zeros(1), graph_allocation(&rig.device, 1000).unwrap());
        let producer = rig.instantiate(&chain([allocate, rig.store(address, 4), rig.digit(address, 2)]).0);
        let consumer =
            rig.instantiate(&chain([rig.accumulate(result, address), graph_free(&rig.device, address).unwrap()]).0);
        for _ in 0..2 {
            refused(consumer.launch(&rig.stream), ErrorKind::InvalidValue, "not allocated");
            rig.launch(&producer);
            refused(producer.launch(&rig.stream), ErrorKind::InvalidValue, "free that before the next");
            rig.launch(&consumer);
        }
        assert_eq!((rig.word(result), account(rig, Used)), (84, (1000, 1000)));
        drop((producer, consumer));
        assert_eq!(account(rig, Used), (0, 1000));
        assert_eq!(internal::allocation_at(&rig.device, address), None);
    });
}

#[test]
fn a_launch_can_free_what_the_last_one_left() {
    at_every_level(|rig| {
        let (allocate, address) = graph_allocation(&rig.device, 8).unwrap();
        let executable =
            internal::instantiate(&chain([allocate, rig.fill(address, 3, 2)]).0, &rig.device, true).unwrap();
        (0..3).for_each(|_| rig.launch(&executable));
        assert_eq!((rig.read(address, 2), account(rig, Used)), (vec![3, 3], (8, 8)));
    });
}

#[test]
fn an_update_brings_new_memory_while_the_old_is_in_use() {
    at_every_level(|rig| {
        let total = rig.zeros(1);
        let graph = |value| {
            let (allocate, address) = graph_allocation(&rig.device, 1 << 20).unwrap();
            let free = graph_free(&rig.device, address).unwrap();
            chain([allocate, rig.slow_store(address, value), rig.accumulate(total, address), free]).0
        };
        let executable = rig.instantiate(&graph(1));
        for value in [10, 100, 1000] {
            executable.launch(&rig.stream).and(executable.update(&graph(value))).unwrap();
        }
        executable.launch(&rig.stream).unwrap();
        drop(executable);
        assert_eq!(rig.word(total), 1111);
    });
}

#[test]
fn a_graph_with_memory_nodes_is_never_duplicated_or_cut() {
    once(|rig| {
        let (allocate, address) = graph_allocation(&rig.device, 4).unwrap();
        let free = graph_free(&rig.device, address).unwrap();
        let (graph, [first, second]) = chain([allocate.clone(), free.clone()]);
        let executable = rig.instantiate(&graph);
        let (parent, [holder]) = chain([child(&Graph::new())]);
        let refusals = [
            graph.instantiate(&rig.device).map(drop),
            graph.try_clone().map(drop),
            Operation::child(&graph).map(drop),
            graph.remove(second),
            graph.remove_edges(&[(first, second)]),
            graph.set(second, &free),
            executable.set(second, &free),
            internal::child_graph(&parent, holder).unwrap().add(&allocate, &[]).map(drop),
            rig.stream.submit(&allocate),
        ];
        refusals.into_iter().for_each(|result| _ = refused(result, ErrorKind::Unsupported, ""));
        refused(graph.add(&free, &[]), ErrorKind::InvalidValue, "already has a node");
        drop(executable);
        rig.run(&graph);
    });
}

#[test]
fn a_capture_reuses_what_it_has_freed() {
    at_every_level(|rig| {
        let total = rig.zeros(1);
        let graph = rig.capture(|| {
            for value in 1..=20 {
                let scratch = internal::allocate_async(&rig.stream, 4000 - 4 * u64::from(value - 1)).unwrap();
                rig.submit(rig.store(scratch, value));
                rig.submit(rig.accumulate(total, scratch));
                // SAFETY: its users are ahead in the stream.
                unsafe { internal::free_async(&rig.stream, scratch) }.unwrap();
            }
        });
        let executable = rig.instantiate(&graph);
        (0..2).for_each(|_| rig.launch(&executable));
        assert_eq!(rig.word(total), 420);
        assert_eq!(account(rig, Reserved), (4000, 4000));
    });
}

#[test]
fn only_its_own_memory_of_a_like_size_that_is_surely_free_is_reused() {
    once(|rig| {
        let graph = Graph::new();
        let allocate = |after: &[Node], bytes| {
            let (operation, address) = internal::graph_allocation_after(&rig.device, &graph, after, bytes).unwrap();
            (graph.add(&operation, after).unwrap(), address)
        };
        let free = |address, after: &[Node]| graph.add(&graph_free(&rig.device, address).unwrap(), after).unwrap();
        let (_elsewhere, foreign) = graph_allocation(&rig.device, 100).unwrap();
        assert_ne!(allocate(&[free(foreign, &[])], 100).1, foreign);

        let (first, address) = allocate(&[], 100);
        let later = graph.add(&Operation::empty(), &[free(address, &[first])]).unwrap();
        for (after, bytes) in [(first, 100), (later, 101), (later, 49)] {
            assert_ne!(allocate(&[after], bytes).1, address);
        }
        assert_eq!(allocate(&[later], 50).1, address);
        assert_ne!(allocate(&[later], 50).1, address);
        drop(graph);
        assert_eq!(account(rig, Reserved), (100, 600));
    });
}
