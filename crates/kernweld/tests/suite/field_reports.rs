//! Failures that users of other graph runtimes have reported. The kernel that faults is in `faults`.

use crate::harness::*;
use kernweld::internal::{self, LaunchAttributes, View};
use kernweld::*;
use std::io::Write;
use std::process::{Command, Stdio};

#[test]
fn every_dependent_of_a_slow_root_sees_its_value() {
    at_every_level(|rig| {
        for readers in [2, 9, 64] {
            let (value, seen) = (rig.zeros(1), rig.zeros(readers));
            let (graph, [root]) = chain([rig.slow_store(value, 7)]);
            for to in (seen..).step_by(4).take(readers) {
                let reader = match to / 4 % 3 {
                    0 => rig.accumulate(to, value),
                    1 => rig.copy(to, value, 1),
                    _ => child(&chain([rig.accumulate(to, value)]).0),
                };
                graph.add(&reader, &[root]).unwrap();
            }
            rig.run(&graph);
            assert_eq!(rig.read(seen, readers), vec![7; readers]);
        }
    });
}

#[test]
fn a_large_copy_keeps_its_place_on_the_first_launch() {
    const WORDS: u64 = 16 << 20;
    at_every_level(|rig| {
        let [from, to] = [(); 2].map(|()| rig.device.allocate_bytes(4 * WORDS, MemoryKind::Device).unwrap());
        let last = 4 * (WORDS - 1);
        rig.write(to + last, &[0]);
        rig.run(&chain([rig.slow_store(from + last, 1), rig.copy(to, from, WORDS), rig.digit(to + last, 2)]).0);
        assert_eq!(rig.word(to + last), 12);
    });
}

#[test]
fn a_redundant_edge_changes_nothing_and_reads_back() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (graph, [a, b, c]) = chain([1, 2, 3].map(|digit| rig.digit(log, digit)));
        graph.add_edges(&[(a, c)]).unwrap();
        rig.run(&graph);
        assert_eq!(rig.word(log), 123);
        assert_eq!(graph.edges(), [(a, b), (b, c), (a, c)]);
    });
}

#[test]
fn a_launch_sees_an_earlier_asynchronous_write() {
    at_every_level(|rig| {
        let (input, output) = (rig.zeros(1), rig.zeros(1));
        let executable = rig.instantiate(&chain([rig.copy(output, input, 1), rig.digit(output, 0)]).0);
        let host = [3u32];
        let writes = [rig.slow_store(input, 1), rig.fill(input, 2, 1), rig.copy(input, host.as_ptr() as u64, 1)];
        for (expected, write) in [10, 20, 30].into_iter().zip(writes) {
            rig.submit(write);
            rig.launch(&executable);
            assert_eq!(rig.word(output), expected);
        }
    });
}

#[test]
fn two_graphs_of_one_kernel_keep_their_own_arguments() {
    at_every_level(|rig| {
        let logs = [rig.zeros(1), rig.zeros(1)];
        let graph = |log, digit| chain([rig.digit(log, digit), rig.digit(log, digit + 1)]).0;
        let executables = [rig.instantiate(&graph(logs[0], 1)), rig.instantiate(&graph(logs[1], 3))];
        executables.iter().cycle().take(6).for_each(|executable| executable.launch(&rig.stream).unwrap());
        assert_eq!(logs.map(|log| rig.word(log)), [121212, 343434]);
    });
}

#[test]
fn setting_arguments_changes_the_executable_and_not_its_graph() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (graph, [_, second]) = chain([rig.digit(log, 1), rig.digit(log, 2)]);
        let executable = rig.instantiate(&graph);
        rig.launch(&executable);
        executable.set(second, &rig.digit(log, 9)).unwrap();
        rig.launch(&executable);
        rig.run(&graph);
        assert_eq!(rig.word(log), 12_19_12);
    });
}

#[test]
fn an_update_may_change_the_value_of_a_2d_fill() {
    at_every_level(|rig| {
        let memory = rig.zeros(6);
        let fill = |value| rig.fill_box(Pitched::new(memory, 12, 2), Pattern::U32(value), [2, 2, 1]).unwrap();
        let executable = rig.instantiate(&chain([fill(1), rig.digit(memory, 0)]).0);
        rig.launch(&executable);
        executable.update(&chain([fill(5), rig.digit(memory, 0)]).0).unwrap();
        rig.launch(&executable);
        assert_eq!(rig.read(memory, 6), [50, 5, 0, 5, 5, 0]);
    });
}

#[test]
fn an_update_of_only_an_attribute_is_applied() {
    at_every_level(|rig| {
        let cells = rig.zeros(2);
        let graph = |attributes| {
            let graph = Graph::new();
            let stores = [cells, cells + 4].map(|to| internal::with_attributes(&rig.digit(to, 1), attributes).unwrap());
            (stores.map(|store| graph.add(&store, &[]).unwrap()), graph)
        };
        let ([node, _], first) = graph(LaunchAttributes::default());
        let executable = rig.instantiate(&first);
        rig.launch(&executable);
        for wanted in
            [LaunchAttributes { cooperative: true, priority: 0 }, LaunchAttributes { cooperative: false, priority: -1 }]
        {
            executable.update(&graph(wanted).1).unwrap();
            let now = internal::executable_operation(&executable, node).unwrap();
            assert!(matches!(internal::view(&now), View::Kernel(_, launch) if launch.attributes == wanted));
            assert_eq!(executable.launches(), 2, "a launch with an attribute is never fused");
            rig.launch(&executable);
        }
        assert_eq!(rig.read(cells, 2), [111, 111]);
    });
}

#[test]
fn the_successors_of_a_child_wait_for_every_leaf() {
    at_every_level(|rig| {
        // Few enough for direct edges, and enough for a join.
        for (leaves, successors) in [(2, 1), (4, 3)] {
            let (values, sums) = (rig.zeros(leaves), rig.zeros(leaves * successors));
            let inner = Graph::new();
            for (leaf, value) in (values..).step_by(4).take(leaves).zip(1..) {
                let branch = inner.add(&rig.slow_store(leaf, value), &[]).unwrap();
                inner.add(&rig.digit(leaf, 0), &[branch]).unwrap();
            }
            let (graph, [parent]) = chain([child(&chain([child(&inner)]).0)]);
            for to in (sums..).step_by(4 * leaves).take(successors) {
                graph
                    .add(&rig.kernel("accumulate", leaves as u32, &[Address(to), Address(values)]), &[parent])
                    .unwrap();
            }
            rig.run(&graph);
            assert_eq!(rig.read(sums, leaves * successors), [10, 20, 30, 40][..leaves].repeat(successors));
        }
    });
}

#[test]
fn an_invalidated_capture_names_the_first_illegal_call_and_frees_its_streams() {
    at_every_level(|rig| {
        let (log, fork) = (rig.zeros(1), rig.device.stream().unwrap());
        rig.stream.begin_capture(CaptureMode::Global).unwrap();
        rig.submit(rig.digit(log, 9));
        rig.link(&rig.stream, &fork);
        internal::name_call("hipMalloc");
        refused(rig.device.allocate_bytes(4, MemoryKind::Device), ErrorKind::CaptureUnsupported, "allocating");
        internal::name_call("");
        refused(rig.stream.synchronize(), ErrorKind::CaptureUnsupported, "synchronising");
        refused(fork.submit(&rig.digit(log, 9)), ErrorKind::CaptureInvalidated, "allocating memory (hipMalloc)");
        refused(rig.stream.end_capture(), ErrorKind::CaptureInvalidated, "allocating memory (hipMalloc)");

        fork.submit(&rig.digit(log, 1)).and_then(|()| fork.synchronize()).unwrap();
        rig.run(&rig.capture(|| [2, 3].into_iter().for_each(|digit| rig.submit(rig.digit(log, digit)))));
        assert_eq!(rig.word(log), 123);
    });
}

#[test]
fn an_unjoined_stream_is_named() {
    at_every_level(|rig| {
        let (log, [joined, unjoined]) = (rig.zeros(1), [(); 2].map(|()| rig.device.stream().unwrap()));
        rig.stream.begin_capture(CaptureMode::Global).unwrap();
        for fork in [&joined, &unjoined] {
            rig.link(&rig.stream, fork);
            fork.submit(&rig.digit(log, 9)).unwrap();
            rig.link(fork, &rig.stream);
        }
        unjoined.submit(&rig.digit(log, 9)).unwrap();
        refused(rig.stream.end_capture(), ErrorKind::CaptureUnjoined, &format!("{unjoined} was forked"));
        unjoined.submit(&rig.digit(log, 1)).unwrap();
        assert_eq!(rig.word(log), 1);
    });
}

#[test]
fn record_nodes_time_the_kernel_between_them() {
    at_every_level(|rig| {
        let (cell, [start, end]) = (rig.zeros(1), [(); 2].map(|()| rig.device.timing_event().unwrap()));
        let (graph, _) = chain([Operation::record(&start), rig.slow_store(cell, 1), Operation::record(&end)]);
        rig.instantiate(&graph).launch(&rig.stream).unwrap();
        end.synchronize().unwrap();
        // No processor does the kernel's four million dependent steps in less.
        assert!(end.seconds_since(&start).unwrap() > 2e-4);
    });
}

#[test]
fn a_graphs_allocation_outlives_the_graph() {
    at_every_level(|rig| {
        let (allocate, address) = internal::graph_allocation(&rig.device, 4).unwrap();
        rig.run(&chain([allocate, rig.store(address, 4), rig.digit(address, 2)]).0);
        let others: Vec<_> = (0..8).map(|_| rig.zeros(1)).collect();
        assert!(!others.contains(&address));
        assert_eq!(rig.word(address), 42);
        rig.free(address).unwrap();
        refused(rig.free(address), ErrorKind::InvalidValue, "not the start of a live allocation");
    });
}

#[test]
fn launching_over_a_freed_buffer_names_the_node() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let users: [&dyn Fn(u64) -> Operation; 4] = [
            &|buffer| rig.store(buffer + 4, 1),
            &|buffer| rig.fill(buffer, 1, 1),
            &|buffer| rig.copy(buffer, log, 1),
            &|buffer| rig.copy(log, buffer, 1),
        ];
        for user in users {
            let buffer = rig.zeros(2);
            let inner = chain([Operation::empty(), user(buffer).labelled("the user")]).0;
            let (graph, [_, holder]) = chain([rig.digit(log, 1), child(&inner)]);
            let early = rig.instantiate(&graph);
            rig.launch(&early);
            rig.free(buffer).unwrap();
            // The address is likely to be given out again, and must not be written.
            let successor = rig.zeros(2);
            rig.write(log, &[0]);
            for executable in [&early, &early, &rig.instantiate(&graph)] {
                let error = refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "node 1/1 (");
                assert!(error.to_string().contains("the user") && error.node() == Some(holder));
            }
            assert_eq!((rig.word(log), rig.read(successor, 2)), (0, vec![0, 0]));
        }
    });
}

#[test]
fn the_process_exits_with_launches_pending() {
    let ended = in_own_process(&[], || {
        let mut alive = Vec::new();
        for settings in every_setting() {
            with(&settings, |rig| {
                let cell = rig.zeros(1);
                let (graph, _) = chain([rig.slow_store(cell, 1), rig.digit(cell, 1), rig.slow_store(cell, 2)]);
                alive.push((rig.instantiate(&graph), graph, rig.stream.clone()));
            });
        }
        for (executable, _, stream) in &alive {
            (0..100).for_each(|_| executable.launch(stream).unwrap());
            // An exit that waited for the stream would never end.
            stream
                .submit(&Operation::host(|| {
                    if device_kind() == DeviceKind::Cpu {
                        std::thread::sleep(std::time::Duration::MAX)
                    }
                }))
                .unwrap();
        }
        std::process::exit(42);
    });
    assert_eq!(ended.unwrap().status.code(), Some(42));
}

#[test]
fn graphviz_reads_children_and_odd_names() {
    at_every_level(|rig| {
        let (cell, odd) = (rig.zeros(1), "a \"b\" \\N <c> {d|e} &lt; é\r\n\0 ]; x -> y; \\");
        let inner = chain([rig.store(cell, 1).labelled(odd), child(&Graph::new()), Operation::host(|| ())]).0;
        let long = Operation::empty().labelled(&"é\\".repeat(20_000));
        let (graph, _) = chain([child(&chain([child(&inner)]).0).labelled(odd), child(&inner), rig.digit(cell, 1)]);
        graph.add(&long, &[]).unwrap();
        for text in [graph.to_dot(), rig.instantiate(&graph).to_dot()] {
            let mut dot = Command::new("dot")
                .arg("-Tsvg")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .expect("Graphviz is installed");
            dot.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
            let output = dot.wait_with_output().unwrap();
            let svg = String::from_utf8(output.stdout).unwrap();
            assert!(output.status.success(), "{text}");
            assert_eq!((svg.matches("class=\"node\"").count(), svg.matches("class=\"edge\"").count()), (11, 6));
            assert_eq!(svg.matches("a &quot;b&quot; \\N &lt;c&gt; {d|e} &amp;lt; é").count(), 3, "{svg}");
        }
    });
}
