//! What each kind of node does, alone and on a stream.

use crate::harness::*;
use kernweld::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// Runs operations in order on a stream, as a built graph and as a captured one, resetting and checking each time.
fn every_way(rig: &Rig, operations: &[Operation], reset: impl Fn(), check: impl Fn()) {
    let submit = || operations.iter().for_each(|operation| rig.submit(operation.clone()));
    let (built, mut last) = (Graph::new(), None);
    operations.iter().for_each(|operation| last = Some(built.add(operation, last.as_slice()).unwrap()));
    let ways: [&dyn Fn(); 3] = [&submit, &|| rig.run(&built), &|| rig.run(&rig.capture(submit))];
    for way in ways {
        reset();
        way();
        rig.stream.synchronize().unwrap();
        check();
    }
}

#[test]
fn kernels_get_their_grid_and_shared_memory() {
    at_every_level(|rig| {
        let values: Vec<u32> = (0..48).collect();
        let (memory, count) = (rig.words(&values), rig.zeros(1));
        let shared = LaunchShape::linear(1, 48).with_shared_bytes(4 * 48);
        let operations = [
            rig.try_kernel("count", LaunchShape::new([2, 3, 4], [5, 2, 3]), &[Address(count)]).unwrap(),
            rig.try_kernel("reverse", shared, &[Address(memory)]).unwrap(),
        ];
        let reset = || [(memory, &values[..]), (count, &[0])].into_iter().for_each(|(to, words)| rig.write(to, words));
        every_way(rig, &operations, reset, || {
            assert_eq!(rig.word(count), 720);
            assert!(rig.read(memory, 48).into_iter().eq((0..48).rev()));
        });
    });
}

#[test]
fn copies_go_between_all_kinds_of_memory() {
    at_every_level(|rig| {
        let (source, mut middle, mut result) = (vec![1u32, 2, 3], vec![0u32; 3], vec![0u32; 3]);
        let [middle, result] = [middle.as_mut_ptr() as u64, result.as_mut_ptr() as u64];
        let pinned = rig.device.allocate_bytes(12, MemoryKind::Pinned).unwrap();
        let stops = [source.as_ptr() as u64, rig.zeros(3), rig.zeros(3), pinned, rig.zeros(3), middle, result];
        let copies: Vec<_> = stops.windows(2).map(|pair| rig.copy(pair[1], pair[0], 3)).collect();
        let reset = || stops[1..].iter().for_each(|&stop| rig.write(stop, &[0; 3]));
        every_way(rig, &copies, reset, || assert_eq!(rig.read(result, 3), source));
    });
}

#[test]
fn a_copy_node_reads_host_memory_at_each_launch() {
    at_every_level(|rig| {
        let (host, cell) = (Box::new(AtomicU32::new(0)), rig.zeros(1));
        let address = host.as_ptr() as u64;
        let executable =
            rig.instantiate(&chain([rig.copy(cell, address, 1), rig.digit(cell, 0), rig.copy(address, cell, 1)]).0);
        for value in 1..4 {
            host.store(value, Ordering::SeqCst);
            // On the default stream, the launch itself waits for such a graph.
            executable.launch(&rig.device.default_stream()).unwrap();
            assert_eq!(host.load(Ordering::SeqCst), value * 10);
        }
    });
}

#[test]
fn a_3d_copy_moves_only_its_box() {
    at_every_level(|rig| {
        let (from, to) = (rig.words(&(0..60).collect::<Vec<_>>()), rig.zeros(36));
        let (source, target) = (Pitched::new(from, 20, 4).at([4, 2, 1]), Pitched::new(to, 16, 3).at([8, 0, 1]));
        let mut expected = vec![0; 36];
        for (z, y, x) in (0..8).map(|index| (index / 4, index / 2 % 2, index % 2)) {
            expected[(z + 1) * 12 + y * 4 + x + 2] = ((z + 1) * 20 + (y + 2) * 5 + x + 1) as u32;
        }
        let operations = [rig.fill(to, 0, 36), rig.copy_box(target, source, [8, 2, 2]).unwrap()];
        every_way(rig, &operations, || rig.write(to, &[9; 36]), || assert_eq!(rig.read(to, 36), expected));
    });
}

#[test]
fn fills_count_elements_in_one_to_three_dimensions() {
    at_every_level(|rig| {
        let patterns =
            [(Pattern::U8(1), &[1][..]), (Pattern::U16(0x0201), &[1, 2]), (Pattern::U32(0x0403_0201), &[1, 2, 3, 4])];
        let (memory, mut fills, mut expected) = (rig.zeros(9 * 24), Vec::new(), Vec::new());
        for (pattern, element) in patterns {
            for [width, rows, slices] in [[3, 1, 1], [3, 2, 1], [3, 2, 2]] {
                let to = Pitched::new(memory + expected.len() as u64, 16, 3).at([4, 0, 0]);
                fills.push(rig.fill_box(to, pattern, [width, rows, slices]).unwrap());
                for (slice, row) in (0..6).map(|index| (index / 3, index % 3)) {
                    let mut bytes = vec![0; 4];
                    bytes.extend(element.repeat(if row < rows && slice < slices { width as usize } else { 0 }));
                    bytes.resize(16, 0);
                    expected.extend(bytes);
                }
            }
        }
        every_way(
            rig,
            &fills,
            || rig.write(memory, &[0; 9 * 24]),
            || assert_eq!(rig.read_bytes(memory, 9 * 96), expected),
        );
    });
}

#[test]
fn variables_are_shared_by_copies_and_kernels() {
    at_every_level(|rig| {
        let (table, result) = (rig.module.variable("table").unwrap(), rig.zeros(4));
        assert_eq!((table.end - table.start, rig.read(table.start, 4)), (16, vec![10, 20, 30, 40]));
        let bump = rig.kernel("bump_table", 4, &[]);
        let operations =
            [rig.copy(table.start + 4, rig.words(&[5]), 1), bump.clone(), bump, rig.copy(result, table.start, 4)];
        every_way(
            rig,
            &operations,
            || rig.write(table.start, &[0; 4]),
            || assert_eq!(rig.read(result, 4), [2, 7, 2, 2]),
        );
        refused(rig.try_copy(table.start + 4, result, 16), ErrorKind::InvalidValue, "4 bytes past its allocation");
    });
}

#[test]
fn a_host_node_runs_between_its_neighbours() {
    at_every_level(|rig| {
        let pinned = rig.device.allocate_bytes(4, MemoryKind::Pinned).unwrap();
        // SAFETY: pinned memory is the host's too, and the graph orders this among the other uses.
        let host = Operation::host(move || unsafe { *(pinned as *mut u32) = *(pinned as *mut u32) * 10 + 2 });
        let operations = [rig.slow_store(pinned, 1), host, Operation::empty(), rig.digit(pinned, 3)];
        every_way(rig, &operations, || rig.write(pinned, &[0]), || assert_eq!(rig.word(pinned), 123));
    });
}

#[test]
fn host_nodes_run_once_for_each_launch() {
    at_every_level(|rig| {
        let (calls, graph) = (Arc::new(AtomicU32::new(0)), Graph::new());
        let counted = calls.clone();
        let host = Operation::host(move || _ = counted.fetch_add(1, Ordering::SeqCst));
        (0..5).for_each(|_| _ = graph.add(&host, &[]).unwrap());
        let executable = rig.instantiate(&graph);
        (0..3).for_each(|_| rig.launch(&executable));
        assert_eq!(calls.load(Ordering::SeqCst), 15);
    });
}

#[test]
fn a_wait_node_follows_another_graphs_record_node() {
    at_every_level(|rig| {
        let (log, event, other) = (rig.zeros(1), rig.device.event().unwrap(), rig.device.stream().unwrap());
        let first = rig.instantiate(&chain([rig.slow_store(log, 1), Operation::record(&event)]).0);
        let second = rig.instantiate(&chain([Operation::wait(&event), rig.digit(log, 2)]).0);
        rig.launch(&second);
        assert_eq!(rig.word(log), 2, "an event that was never recorded holds nothing up");
        first.launch(&other).unwrap();
        rig.launch(&second);
        assert_eq!(rig.word(log), 12);
    });
}

#[test]
fn empty_graphs_and_children_pass_on_their_order() {
    at_every_level(|rig| {
        let (log, nothing) = (rig.zeros(1), Graph::new());
        rig.run(&nothing);
        rig.run(&chain([child(&nothing)]).0);
        rig.run(&chain([rig.slow_store(log, 1), child(&chain([child(&nothing)]).0), rig.digit(log, 2)]).0);
        assert_eq!(rig.word(log), 12);
    });
}

#[test]
fn a_child_is_cloned_when_it_is_added() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (graph, [first, second]) = chain([rig.digit(log, 1), rig.digit(log, 2)]);
        graph.add(&child(&graph), &[second]).unwrap();
        graph.set(first, &rig.digit(log, 3)).unwrap();
        rig.run(&graph);
        assert_eq!(rig.word(log), 32_12);
    });
}
