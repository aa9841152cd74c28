//! Allocation and free nodes.

use crate::harness::*;
use kernweld::internal::GraphAccount::{Allocated, Reserved};
use kernweld::internal::{self, GraphMemory, graph_allocation, graph_free, graph_memory};
use kernweld::*;

#[test]
fn one_graph_frees_what_another_allocated() {
    at_every_level(|rig| {
        let (result, (allocate, address)) = (rig.zeros(1), graph_allocation(&rig.device, 1000).unwrap());
        let producer = rig.instantiate(&chain([allocate, rig.store(address, 4), rig.digit(address, 2)]).0);
        let consumer =
            rig.instantiate(&chain([rig.accumulate(result, address), graph_free(&rig.device, address).unwrap()]).0);
        assert_eq!(graph_memory(&rig.device, Allocated), GraphMemory::default());
        for _ in 0..2 {
            refused(consumer.launch(&rig.stream), ErrorKind::InvalidValue, "not allocated");
            rig.launch(&producer);
            assert_eq!(graph_memory(&rig.device, Allocated), GraphMemory { used: 1000, peak: 1000 });
            refused(producer.launch(&rig.stream), ErrorKind::InvalidValue, "free that before the next");
            rig.launch(&consumer);
        }
        assert_eq!((rig.word(result), graph_memory(&rig.device, Allocated)), (84, GraphMemory { used: 0, peak: 1000 }));
        internal::reset_graph_memory_peak(&rig.device, Allocated);
        assert_eq!(graph_memory(&rig.device, Allocated), GraphMemory::default());
        drop((producer, consumer));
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
        assert_eq!(
            (rig.read(address, 2), graph_memory(&rig.device, Allocated)),
            (vec![3, 3], GraphMemory { used: 8, peak: 8 })
        );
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
        assert_eq!(graph_memory(&rig.device, Allocated), GraphMemory { used: 0, peak: 4000 });
        assert_eq!(graph_memory(&rig.device, Reserved), GraphMemory { used: 4000, peak: 4000 });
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
        assert_eq!(graph_memory(&rig.device, Reserved), GraphMemory { used: 100, peak: 600 });
    });
}
