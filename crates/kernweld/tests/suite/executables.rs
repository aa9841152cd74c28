//! Launching and updating executables.

use crate::harness::*;
use kernweld::*;
use std::sync::{Arc, Mutex};

#[test]
fn an_executable_outlives_its_graph_and_is_dropped_in_flight() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (graph, [_, second]) = chain([rig.digit(log, 1), rig.digit(log, 2)]);
        let executable = rig.instantiate(&graph);
        drop(graph);
        executable.set(second, &rig.digit(log, 3)).and(executable.upload()).unwrap();
        let gate = Gate::shut(&rig.stream);
        (0..2).for_each(|_| executable.launch(&rig.stream).unwrap());
        drop(executable);
        gate.holds(!rig.stream.is_idle().unwrap());
        drop(gate);
        assert_eq!(rig.word(log), 1313);
    });
}

#[test]
fn an_update_never_reaches_a_launch_already_made() {
    at_every_level(|rig| {
        let (log, calls) = (rig.zeros(1), Arc::new(Mutex::new(Vec::new())));
        let graph = |digit| {
            let calls = calls.clone();
            chain([
                rig.digit(log, digit),
                rig.digit(log, 0),
                Operation::host(move || calls.lock().unwrap().push(digit)),
            ])
        };
        let (first, [node, ..]) = graph(1);
        let executable = rig.instantiate(&first);
        let gate = Gate::shut(&rig.stream);
        let updates: [&dyn Fn() -> Result<()>; 4] = [
            &|| executable.set(node, &rig.digit(log, 2)),
            &|| executable.update(&graph(3).0),
            &|| executable.set_enabled(node, false),
            &|| executable.set_enabled(node, true),
        ];
        updates.into_iter().for_each(|update| executable.launch(&rig.stream).and(update()).unwrap());
        drop(gate);
        assert_eq!(rig.word(log), 1_020_300);
        assert_eq!(*calls.lock().unwrap(), [1, 1, 3, 3]);
    });
}

#[test]
fn launches_of_one_executable_run_in_turn_on_any_streams() {
    at_every_level(|rig| {
        let (log, cell) = (rig.zeros(1), rig.zeros(1));
        let executable = rig.instantiate(&chain([rig.digit(log, 1), rig.slow_store(cell, 1), rig.digit(log, 2)]).0);
        (0..3).for_each(|_| executable.launch(&rig.non_blocking_stream()).unwrap());
        rig.device.synchronize().unwrap();
        assert_eq!(rig.word(log), 121212);
    });
}

#[test]
fn every_kind_of_node_can_be_set() {
    at_every_level(|rig| {
        let (cells, calls) = (rig.zeros(8), Arc::new(Mutex::new(Vec::new())));
        let events = [(); 2].map(|()| rig.device.timing_event().unwrap());
        let operations = |round: u32| {
            let (calls, event) = (calls.clone(), &events[round as usize]);
            [
                rig.fill(cells, 5 + round, 1 + u64::from(round)),
                rig.copy(cells + 8, cells, 1 + u64::from(round)),
                if round == 0 { rig.store(cells + 16, 1) } else { rig.kernel("count", 32, &[Address(cells + 20)]) },
                Operation::host(move || calls.lock().unwrap().push(round)),
                child(&chain([rig.store(cells + 24, round), rig.digit(cells + 24, round)]).0),
                Operation::record(event),
                Operation::wait(event),
            ]
        };
        let (graph, nodes) = chain(operations(0));
        let executable = rig.instantiate(&graph);
        nodes.iter().zip(operations(1)).for_each(|(&node, operation)| executable.set(node, &operation).unwrap());
        rig.launch(&executable);
        assert_eq!((rig.read(cells, 8), calls.lock().unwrap().clone()), (vec![6, 6, 6, 6, 0, 32, 11, 0], vec![1]));
        assert_eq!(events.each_ref().map(|event| event.seconds_since(event).is_ok()), [false, true]);
    });
}

#[test]
fn a_node_inside_a_child_is_set_in_that_child_alone() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (inner, [original]) = chain([rig.digit(log, 1)]);
        let (graph, [_, second, _]) = chain([(); 3].map(|()| child(&inner)));
        let executable = rig.instantiate(&graph);
        executable.set(internal::child_graph(&graph, second).unwrap().nodes()[0], &rig.digit(log, 2)).unwrap();
        refused(executable.set(original, &rig.digit(log, 3)), ErrorKind::InvalidValue, "was not in the graph");
        rig.launch(&executable);
        assert_eq!(rig.word(log), 121);
    });
}

#[test]
fn an_update_that_adds_a_conflict_restores_the_order() {
    at_every_level(|rig| {
        let (a, b) = (rig.zeros(1), rig.zeros(1));
        let (graph, [_, second]) = chain([rig.slow_store(a, 1), rig.digit(b, 2)]);
        let executable = rig.instantiate(&graph);
        rig.launch(&executable);
        rig.write(a, &[0]);
        executable.set(second, &rig.digit(a, 2)).unwrap();
        rig.launch(&executable);
        assert_eq!((rig.word(a), rig.word(b)), (12, 2));
    });
}

#[test]
fn a_disabled_node_keeps_its_edges_and_its_updates() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (graph, [_, middle, _, empty]) =
            chain([rig.slow_store(log, 1), rig.digit(log, 2), rig.digit(log, 3), Operation::empty()]);
        let executable = rig.instantiate(&graph);
        executable.set_enabled(middle, false).unwrap();
        executable.update(&graph).and(executable.set(middle, &rig.digit(log, 7))).unwrap();
        rig.launch(&executable);
        assert_eq!((rig.word(log), executable.is_enabled(middle).unwrap()), (13, false));
        executable.set_enabled(middle, true).unwrap();
        rig.launch(&executable);
        assert_eq!((rig.word(log), executable.is_enabled(middle).unwrap()), (173, true));
        refused(executable.set_enabled(empty, false), ErrorKind::InvalidValue, "always enabled");
    });
}

#[test]
fn a_refused_update_gives_its_reason_and_changes_nothing() {
    at_every_level(|rig| {
        let (log, cells, host) = (rig.zeros(1), rig.zeros(4), [0u32]);
        let rows = |width| rig.fill_box(Pitched::new(cells, 8, 2), Pattern::U32(1), [width, 2, 1]).unwrap();
        let inner = |count| child(&if count == 1 { chain([rig.digit(log, 2)]).0 } else { Graph::new() });
        let operations = |digit| [rig.digit(log, digit), rows(1), rig.copy(cells + 4, cells, 1), inner(1)];
        let (graph, nodes) = chain(operations(1));
        let executable = rig.instantiate(&graph);

        let changes = [
            (1, rig.store(cells, 1), ErrorKind::KindChanged, "from fill to kernel"),
            (3, rig.store(cells, 1), ErrorKind::KindChanged, "child graph"),
            (1, rows(2), ErrorKind::ParametersChanged, "cannot change its size"),
            (3, inner(0), ErrorKind::TopologyChanged, "0 nodes in place of 1"),
            (2, rig.copy(cells, host.as_ptr() as u64, 1), ErrorKind::ParametersChanged, "direction"),
        ];
        for (index, operation, kind, words) in changes {
            if words != "direction" {
                refused(executable.set(nodes[index], &operation), ErrorKind::InvalidValue, words);
            }
            let mut changed = operations(9);
            changed[index] = operation;
            let (other, nodes) = chain(changed);
            assert_eq!(refused(executable.update(&other), kind, words).node(), Some(nodes[index]));
        }
        let (other, [a, b, c, _]) = chain(operations(9));
        other.remove_edges(&[(b, c)]).and(other.add_edges(&[(a, c)])).unwrap();
        assert_eq!(refused(executable.update(&other), ErrorKind::TopologyChanged, "dependencies").node(), Some(c));
        let late = graph.add(&rig.digit(log, 9), &[]).unwrap();
        assert_eq!(refused(executable.update(&graph), ErrorKind::TopologyChanged, "5 nodes").node(), None);
        refused(executable.set(late, &rig.digit(log, 9)), ErrorKind::InvalidValue, "was not in the graph");

        rig.launch(&executable);
        assert_eq!((rig.word(log), rig.read(cells, 4)), (12, vec![1, 1, 1, 0]));
    });
}

#[test]
fn an_update_accepts_the_same_shape_built_in_another_order() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let executable = rig.instantiate(&chain([rig.fill(log, 1, 1), rig.digit(log, 2)]).0);
        let (other, [last]) = chain([rig.digit(log, 4)]);
        other.add_edges(&[(other.add(&rig.fill(log, 3, 1), &[]).unwrap(), last)]).unwrap();
        executable.update(&other).unwrap();
        rig.launch(&executable);
        assert_eq!(rig.word(log), 34);
    });
}

#[test]
fn a_node_over_freed_memory_can_be_disabled_or_mended() {
    at_every_level(|rig| {
        let (log, buffer) = (rig.zeros(1), rig.zeros(1));
        let (graph, [_, user]) = chain([rig.digit(log, 1), rig.store(buffer, 5)]);
        let executable = rig.instantiate(&graph);
        rig.free(rig.zeros(1)).unwrap();
        rig.launch(&executable);
        rig.free(buffer).unwrap();
        executable.set_enabled(user, false).unwrap();
        rig.launch(&executable);
        executable.set_enabled(user, true).unwrap();
        refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "node 1 (kernel store)");
        let buffer = rig.zeros(1);
        executable.set(user, &rig.store(buffer, 5)).unwrap();
        rig.launch(&executable);
        assert_eq!((rig.word(log), rig.word(buffer)), (111, 5));
        executable.update(&graph).unwrap();
        refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "node 1 (kernel store)");
    });
}

#[test]
fn a_freed_address_matters_only_in_a_field_that_the_kernel_reads() {
    const PTX: &str = "
        .version 7.0 .target sm_70 .address_size 64
        .entry mark(.param .align 8 .b8 fields[24]) {
            .reg .b64 %to;
            ld.param.u64 %to, [fields + 8];
            st.global.u32 [%to], 7;
            ret;
        }";
    at_every_level(|rig| {
        let fields = [(); 3].map(|()| rig.zeros(1));
        // SAFETY: it writes one word through the second field.
        let mark = unsafe {
            let kernel = rig.device.load_ptx(PTX).unwrap().kernel("mark").unwrap();
            Operation::raw_kernel(&kernel, LaunchShape::linear(1, 1), &[bytemuck::bytes_of(&fields)]).unwrap()
        };
        let executable = rig.instantiate(&chain([mark]).0);
        rig.free(fields[0]).and(rig.free(fields[2])).unwrap();
        rig.launch(&executable);
        assert_eq!(rig.word(fields[1]), 7);
        rig.free(fields[1]).unwrap();
        refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "kernel mark");
    });
}

#[test]
fn a_freed_address_matters_only_if_the_other_arguments_let_the_kernel_follow_it() {
    const PTX: &str = "
        .version 7.0 .target sm_70 .address_size 64
        .entry mark(.param .u64 first, .param .u64 second, .param .u32 count) {
            .reg .b64 %to; .reg .b32 %i, %count; .reg .pred %p;
            ld.param.u64 %to, [first]; st.global.u32 [%to], 7;
            mov.u32 %i, %tid.x; ld.param.u32 %count, [count]; setp.ge.u32 %p, %i, %count; @%p ret;
            ld.param.u64 %to, [second]; st.global.u32 [%to], 8;
            ret;
        }";
    at_every_level(|rig| {
        let [first, second] = [(); 2].map(|()| rig.zeros(1));
        // SAFETY: it writes one word through each address, at most.
        let [idle, busy] = [0u32, 1].map(|count| unsafe {
            let kernel = rig.device.load_ptx(PTX).unwrap().kernel("mark").unwrap();
            let arguments = [&first.to_le_bytes()[..], &second.to_le_bytes(), &count.to_le_bytes()];
            rig.instantiate(&chain([Operation::raw_kernel(&kernel, ONE, &arguments).unwrap()]).0)
        });
        rig.free(second).unwrap();
        rig.launch(&idle);
        assert_eq!(rig.word(first), 7);
        refused(busy.launch(&rig.stream), ErrorKind::FreedMemory, "kernel mark");
    });
}

#[test]
fn any_thread_may_build_update_and_launch() {
    at_every_level(|rig| {
        let (total, graph) = (rig.zeros(1), Graph::new());
        let count = |threads| rig.kernel("count", threads, &[Address(total)]);
        let on_threads =
            |work: &(dyn Fn() + Sync)| std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        on_threads(&|| (0..3).for_each(|_| _ = graph.add(&count(1), &[]).unwrap()));
        let executable = rig.instantiate(&graph);
        on_threads(&|| {
            let stream = internal::per_thread_stream(&rig.device).unwrap();
            for node in graph.nodes() {
                executable.set(node, &count(1)).and(executable.launch(&stream)).unwrap();
                rig.free(rig.zeros(1)).unwrap();
            }
        });
        assert_eq!(rig.word(total), 4 * 12 * 12);
    });
}

#[test]
fn frees_are_followed_through_updates_of_a_large_graph() {
    once(|rig| {
        let buffers = [(); 64].map(|()| rig.zeros(1));
        let (graph, nodes) = chain(buffers.map(|buffer| rig.store(buffer, 1)));
        let executable = rig.instantiate(&graph);
        // At first the changed nodes are few, and are checked one by one. Later they are many.
        for index in 0..20 {
            let [left, taken] = [(); 2].map(|()| rig.zeros(1));
            executable.set(nodes[index], &rig.store(left, 1)).and(rig.free(buffers[index])).unwrap();
            executable.set(nodes[index], &rig.store(taken, 1)).and(rig.free(left)).unwrap();
            executable.set_enabled(nodes[index], false).and(rig.free(taken)).unwrap();
            if index % 10 == 0 {
                rig.launch(&executable);
            }
            executable.set_enabled(nodes[index], true).unwrap();
            assert_eq!(refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "").node(), Some(nodes[index]));
            executable.set(nodes[index], &rig.store(rig.zeros(1), 1)).unwrap();
        }
        rig.launch(&executable);
        rig.free(buffers[63]).unwrap();
        refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "node 63 ");
    });
}

const _EVERY_TYPE_CROSSES_THREADS: () = {
    const fn shared<T: Send + Sync + std::fmt::Debug>() {}
    shared::<(Device, Stream, Event, Module, Kernel, Operation, Graph, Node, Executable, Settings, Error)>();
};
