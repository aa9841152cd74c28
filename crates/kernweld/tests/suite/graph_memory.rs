//! Allocation and free nodes.

use crate::harness::*;
use kernweld::internal::{self, GraphMemory, graph_allocation, graph_free, graph_memory};
use kernweld::*;

#[test]
fn one_graph_frees_what_another_allocated() {
    at_every_level(|rig| {
        let (result, (allocate, address)) = (rig.zeros(1), graph_allocation(&rig.device, 1000).unwrap());
        let producer = rig.instantiate(&chain([allocate, rig.store(address, 4), rig.digit(address, 2)]).0);
        let consumer =
            rig.instantiate(&chain([rig.accumulate(result, address), graph_free(&rig.device, address).unwrap()]).0);
        assert_eq!(graph_memory(&rig.device), GraphMemory::default());
        for _ in 0..2 {
            refused(consumer.launch(&rig.stream), ErrorKind::InvalidValue, "not allocated");
            rig.launch(&producer);
            assert_eq!(graph_memory(&rig.device), GraphMemory { used: 1000, peak: 1000 });
            refused(producer.launch(&rig.stream), ErrorKind::InvalidValue, "free that before the next");
            rig.launch(&consumer);
        }
        assert_eq!((rig.word(result), graph_memory(&rig.device)), (84, GraphMemory { used: 0, peak: 1000 }));
        internal::reset_graph_memory_peak(&rig.device);
        assert_eq!(graph_memory(&rig.device), GraphMemory::default());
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
        assert_eq!((rig.read(address, 2), graph_memory(&rig.device)), (vec![3, 3], GraphMemory { used: 8, peak: 8 }));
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
