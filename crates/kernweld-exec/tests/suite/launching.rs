//! What holds of a launch, whichever plan it runs.

use crate::rig::*;
use kernweld_compiler::Level;
use kernweld_device::{MemoryKind, Work};
use kernweld_exec::{Executable, Settings};
use kernweld_graph::{FlatGraph, FlatNode};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// A node that writes one buffer and may read another.
#[derive(Clone, Copy)]
struct Node {
    kind: u32,
    to: usize,
    from: usize,
    value: u32,
}

impl Node {
    const OPAQUE: u32 = 0;

    fn work(self, buffers: &[u64]) -> Work {
        let (to, from) = (buffers[self.to], buffers[self.from]);
        match self.kind {
            1 => fill(to, WORDS, self.value),
            2 if to != from => copy(to, from, 4 * WORDS),
            2 | 3 => Work::Empty,
            _ => step(to, from, self.value),
        }
    }

    fn apply(self, values: &mut [u32]) {
        values[self.to] = match self.kind {
            1 => self.value,
            2 => values[self.from],
            3 => values[self.to],
            _ => values[self.from].wrapping_mul(3).wrapping_add(self.value),
        }
    }
}

/// Nodes that name the same buffer are ordered, so any node may be updated to other work on its two buffers.
fn random_graph(random: &mut fastrand::Rng, length: usize, buffers: &[u64]) -> (Vec<Node>, FlatGraph) {
    let (mut graph, mut last_users) = (FlatGraph::default(), vec![None; buffers.len()]);
    let nodes = (0..length).map(|_| {
        let (to, from) = (random.usize(..buffers.len()), random.usize(..buffers.len()));
        let node = Node { kind: random.u32(..10), to, from, value: random.u32(..) };
        let after = std::collections::BTreeSet::from_iter([last_users[to], last_users[from]].into_iter().flatten());
        let flat = if node.kind == Node::OPAQUE { FlatNode::Opaque } else { FlatNode::Work(node.work(buffers)) };
        let index = Some(graph.push(flat, after));
        (last_users[to], last_users[from]) = (index, index);
        node
    });
    (nodes.collect(), graph)
}

#[test]
fn random_graphs_updated_between_launches_on_several_queues_give_the_models_values() {
    let rig = Rig::new();
    let buffers = [(); 12].map(|()| rig.buffer());
    let (queues, mut values) = ([rig.queue.clone(), rig.device.queue(0).unwrap()], [0; 12]);
    for (seed, settings) in every_mode().into_iter().enumerate() {
        let (engine, mut random) = (rig.engine(settings.clone()), fastrand::Rng::with_seed(seed as u64));
        for length in [0, 1, 6, 50] {
            let (mut nodes, graph) = random_graph(&mut random, length, &buffers);
            let mut executable = rig.instantiate(&engine, &graph);
            for launch in 0..16 {
                if launch % 4 == 3 {
                    for (index, node) in (0..).zip(&mut nodes).filter(|(_, node)| node.kind != Node::OPAQUE) {
                        match random.u32(..12) {
                            0 => node.value = random.u32(..),
                            1 => node.kind = random.u32(1..6),
                            2 => (node.to, node.from) = (node.from, node.to),
                            _ => {}
                        }
                        executable.set_work(index, node.work(&buffers));
                    }
                }
                if launch == 8 {
                    executable.finish_compiling();
                }
                // The first and last launches order this executable with the one before and with the check.
                let queue = &queues[if launch % 15 == 0 { 0 } else { random.usize(..2) }];
                launch_on(&mut executable, queue, |node, queue| {
                    // SAFETY: as in `Rig::submit`.
                    unsafe { queue.submit(&rig.on_device(&nodes[node as usize].work(&buffers))) }
                });
                nodes.iter().for_each(|node| node.apply(&mut values));
            }
            drop(executable);
            assert_eq!(
                buffers.map(|buffer| rig.read(buffer)),
                values.map(|value| vec![value; WORDS]),
                "{length} nodes, {settings:?}"
            );
        }
    }
}

/// An executable that steps each of `buffers` in place. It is built and loaded already, since a GPU cannot load code
/// while a queue is blocked.
fn counter(rig: &Rig, settings: Settings, buffers: &[u64]) -> Executable {
    let mut executable =
        rig.instantiate(&rig.engine(settings), &chain(buffers.iter().map(|&buffer| step(buffer, buffer, 1))));
    executable.finish_compiling();
    executable.upload().unwrap();
    executable
}

#[test]
fn a_launch_waits_for_the_one_before_on_another_queue_however_long_that_was_used() {
    let rig = Rig::new();
    for (settings, earlier) in every_mode().into_iter().zip([0, 40, 40, 3].into_iter().cycle()) {
        let (buffers, other) = ([rig.buffer(), rig.buffer()], rig.device.queue(0).unwrap());
        let mut executable = counter(&rig, settings, &buffers);
        (0..earlier).for_each(|_| rig.launch(&mut executable));
        rig.submit(&fill(buffers[1], WORDS, 0));
        let gate = Gate::on(&rig.queue);
        rig.launch(&mut executable);
        launch_on(&mut executable, &other, |_, _| unreachable!());
        std::thread::sleep(std::time::Duration::from_millis(10));
        assert!(!other.is_idle().unwrap());
        drop(gate);
        other.synchronize().unwrap();
        assert_eq!(rig.read(buffers[1]), [4; WORDS]);
    }
}

#[test]
fn destroying_in_flight_neither_blocks_nor_leaks() {
    let rig = Rig::new();
    for settings in every_mode() {
        let buffers = [(); 20].map(|()| rig.buffer());
        let mut executable = counter(&rig, settings, &buffers);
        let gate = Gate::on(&rig.queue);
        rig.launch(&mut executable);
        rig.launch(&mut executable);
        drop(executable);
        // Long enough for tables to be freed too early.
        std::thread::sleep(std::time::Duration::from_millis(10));
        drop(gate);
        assert_eq!(buffers.map(|buffer| rig.read(buffer)[0]), [4; 20]);
        eventually(|| rig.spy.allocations.load(SeqCst) == 0);
    }
}

#[test]
fn a_blocked_opaque_node_holds_up_only_what_depends_on_it() {
    let rig = Rig::new();
    for settings in every_mode() {
        let [behind, beside] = [(); 2].map(|()| rig.allocate(4 * WORDS, MemoryKind::Pinned));
        let mut graph = FlatGraph::default();
        let opaque = graph.push(FlatNode::Opaque, []);
        graph.push(FlatNode::Work(step(behind, behind, 1)), [opaque]);
        graph.push(FlatNode::Work(step(beside, beside, 2)), []);
        let (mut executable, mut gate) = (rig.instantiate(&rig.engine(settings), &graph), None);
        executable.finish_compiling();
        launch_on(&mut executable, &rig.queue, |_, queue| {
            gate = Some(Gate::on(queue));
            Ok(())
        });
        eventually(|| peek(beside) == 2);
        assert!(peek(behind) == 0 && !rig.queue.is_idle().unwrap());
        drop(gate);
        rig.queue.synchronize().unwrap();
        assert_eq!(peek(behind), 1);
    }
}

#[test]
fn unordered_kernels_that_wait_for_each_other_both_finish() {
    let rig = Rig::new();
    for settings in every_mode() {
        let (flags, buffer) = ([rig.buffer(), rig.buffer()], rig.buffer());
        // Enough nodes that the first launch does not wait for them to be prebuilt.
        let mut graph = chain((0..20).map(|value| fill(buffer, WORDS, value)));
        let meet =
            |mine: usize| FlatNode::Work(Work::Kernel(kernel("meet", 1, 1, &[flags[mine], flags[1 - mine]], None)));
        let both = [0, 1].map(|mine| graph.push(meet(mine), [19]));
        graph.push(FlatNode::Work(step(buffer, flags[0], 0)), both);
        let mut executable = rig.instantiate(&rig.engine(settings), &graph);
        rig.launch(&mut executable);
        eventually(|| rig.queue.is_idle().unwrap());
        assert_eq!(rig.read(buffer)[0], 3);
    }
}

#[test]
fn the_first_launch_copies_unpinned_memory_in_order() {
    let rig = Rig::new();
    for settings in every_mode() {
        let (buffer, host) = (rig.buffer(), Vec::leak(vec![0u32; WORDS]).as_mut_ptr() as u64);
        let mut graph = FlatGraph::default();
        graph.push(FlatNode::Opaque, []);
        graph.push(FlatNode::Work(copy(buffer, host, 4 * WORDS)), [0]);
        (1..20).for_each(|before| _ = graph.push(FlatNode::Work(Work::Empty), [before]));
        let write = move || {
            std::thread::sleep(std::time::Duration::from_millis(5));
            // SAFETY: the words are leaked, and the copy waits for this.
            unsafe { (host as *mut u32).write(9) };
            Ok(())
        };
        launch_on(&mut rig.instantiate(&rig.engine(settings), &graph), &rig.queue, |_, queue| {
            queue.call(Arc::new(write))
        });
        assert_eq!(rig.read(buffer)[0], 9);
    }
}

#[test]
fn a_gpu_is_never_given_a_graph_with_a_disabled_fill() {
    let rig = Rig::new();
    let (buffer, engine) = (rig.buffer(), rig.engine(Settings { level: Level::Plain, ..Settings::default() }));
    let mut executable = rig.instantiate(&engine, &chain([fill(buffer, WORDS, 1), step(buffer, buffer, 0)]));
    for (work, expected) in [(fill(buffer, WORDS, 1), 3), (Work::Empty, 9), (fill(buffer, WORDS, 2), 6)] {
        executable.set_work(0, work);
        rig.launch(&mut executable);
        assert_eq!(rig.read(buffer)[0], expected);
    }
    assert!(!on_gpu() || rig.spy.prebuilds.load(SeqCst) == 3);
}

#[test]
fn the_plain_plan_is_prebuilt_once_and_updated_in_place() {
    let rig = Rig::new();
    let buffers = [(); 20].map(|()| rig.buffer());
    let engine = rig.engine(Settings { level: Level::Plain, ..Settings::default() });
    let mut executable = rig.instantiate(&engine, &chain(buffers.map(|buffer| step(buffer, buffers[0], 0))));
    // An update made while the background thread builds must not be lost.
    executable.set_work(19, step(buffers[19], buffers[0], 7));
    eventually(|| rig.spy.prebuilds.load(SeqCst) == 1);
    for value in 0..50 {
        executable.set_work(5, if value % 2 == 0 { Work::Empty } else { step(buffers[5], buffers[0], value) });
        rig.launch(&mut executable);
        assert_eq!([rig.read(buffers[5])[0], rig.read(buffers[19])[0]], [((value + 1) & !1).saturating_sub(1), 7]);
    }
    assert_eq!(rig.spy.prebuilds.load(SeqCst), 1);
}
