//! Stream capture.

use crate::harness::*;
use kernweld::internal::{begin_capture_into, capture_info, exchange_capture_mode, update_capture_dependencies};
use kernweld::*;

fn elsewhere<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(call).join().unwrap())
}

#[test]
fn forks_and_joins_become_edges_and_nothing_runs_meanwhile() {
    at_every_level(|rig| {
        let (left, right) = (rig.zeros(1), rig.zeros(1));
        let [fork, idle] = [(); 2].map(|()| rig.device.stream().unwrap());
        let graph = rig.capture(|| {
            rig.submit(rig.slow_store(left, 1));
            rig.link(&rig.stream, &fork);
            rig.link(&rig.stream, &idle);
            fork.submit(&rig.accumulate(right, left)).unwrap();
            rig.submit(Operation::empty());
            rig.link(&fork, &rig.stream);
            rig.submit(rig.digit(right, 2));
        });
        let [a, b, c, d] = graph.nodes()[..] else { panic!("{graph:?}") };
        assert_eq!((graph.edges(), rig.word(left)), (vec![(a, b), (a, c), (c, d), (b, d)], 0));
        assert!(capture_info(&fork).unwrap().is_none());
        rig.run(&graph);
        assert_eq!(rig.word(right), 12);
    });
}

#[test]
fn a_capture_adds_to_a_graph_and_its_dependencies_can_be_changed() {
    at_every_level(|rig| {
        let (log, fork) = (rig.zeros(1), rig.device.stream().unwrap());
        let (graph, [first]) = chain([rig.digit(log, 1)]);
        begin_capture_into(&rig.stream, CaptureMode::Global, &graph, &[first]).unwrap();
        rig.submit(rig.digit(log, 2));
        rig.link(&rig.stream, &fork);
        let [info, forked] = [&rig.stream, &fork].map(|stream| capture_info(stream).unwrap().unwrap());
        assert_eq!((info.id, &info.dependencies, info.invalidated), (forked.id, &graph.leaves(), false));

        let by_hand = info.graph.add(&rig.digit(log, 3), &info.dependencies).unwrap();
        update_capture_dependencies(&rig.stream, &[by_hand], true).unwrap();
        update_capture_dependencies(&rig.stream, &[first, by_hand], false).unwrap();
        let foreign = chain([Operation::empty()]).1;
        refused(update_capture_dependencies(&rig.stream, &foreign, true), ErrorKind::InvalidValue, "another graph");
        rig.submit(rig.digit(log, 4));
        assert_eq!(rig.stream.end_capture().unwrap().nodes(), graph.nodes());
        assert_eq!(graph.dependencies(graph.leaves()[0]).unwrap(), [by_hand, first]);
        rig.run(&graph);
        assert_eq!(rig.word(log), 1234);
    });
}

#[test]
fn work_that_is_dropped_from_the_dependencies_needs_no_joining() {
    once(|rig| {
        let fork = rig.device.stream().unwrap();
        for dropper in [&rig.stream, &fork] {
            let graph = rig.capture(|| {
                rig.link(&rig.stream, &fork);
                fork.submit(&Operation::empty()).unwrap();
                rig.link(&fork, dropper);
                update_capture_dependencies(dropper, &[], true).unwrap();
                rig.submit(Operation::empty());
            });
            assert_eq!((graph.len(), graph.edges()), (2, vec![]));
        }
    });
}

#[test]
fn a_captured_launch_is_a_child_with_the_updates_so_far() {
    at_every_level(|rig| {
        let log = rig.zeros(1);
        let (inner, [changed, disabled, _]) = chain([rig.digit(log, 1), rig.digit(log, 9), child(&Graph::new())]);
        let executable = rig.instantiate(&inner);
        executable.set(changed, &rig.digit(log, 2)).and(executable.set_enabled(disabled, false)).unwrap();
        let graph = rig.capture(|| (0..2).for_each(|_| executable.launch(&rig.stream).unwrap()));
        executable.set(changed, &rig.digit(log, 3)).unwrap();
        rig.run(&graph);
        assert_eq!(rig.word(log), 22);
    });
}

#[test]
fn modes_decide_which_threads_may_make_unsafe_calls() {
    use CaptureMode::{Global, Relaxed, ThreadLocal};
    once(|rig| {
        let (idle, event) = (rig.device.stream().unwrap(), rig.device.event().unwrap());
        let calls: [&(dyn Fn() -> Result<()> + Sync); 3] =
            [&|| rig.device.allocate_bytes(4, MemoryKind::Device).map(drop), &|| idle.synchronize(), &|| {
                event.synchronize()
            }];
        // The capture's mode, the caller's, whether that is another thread, and whether the call is allowed.
        let cases = [
            (Global, Global, false, false),
            (Global, Global, true, false),
            (Global, ThreadLocal, false, false),
            (Global, ThreadLocal, true, true),
            (Global, Relaxed, false, true),
            (ThreadLocal, Global, false, false),
            (ThreadLocal, Global, true, true),
            (Relaxed, Global, false, true),
        ];
        for (case @ (mode, callers_mode, other_thread, allowed), call) in
            cases.into_iter().flat_map(|case| calls.map(|call| (case, call)))
        {
            rig.stream.begin_capture(mode).unwrap();
            let attempt = || {
                let before = exchange_capture_mode(callers_mode);
                (call().map_err(|error| error.kind()), exchange_capture_mode(before)).0
            };
            let result = if other_thread { elsewhere(attempt) } else { attempt() };
            assert_eq!(result, if allowed { Ok(()) } else { Err(ErrorKind::CaptureUnsupported) }, "{case:?}");
            assert_eq!(rig.stream.end_capture().is_ok(), allowed, "{case:?}");
        }
    });
}

#[test]
fn some_calls_invalidate_even_a_relaxed_capture() {
    once(|rig| {
        let (cell, default, other) = (rig.zeros(1), rig.device.default_stream(), rig.device.stream().unwrap());
        let [inside, outside] = [(); 2].map(|()| rig.device.event().unwrap());
        other.record(&outside).unwrap();
        let merge = || {
            other.begin_capture(CaptureMode::Relaxed).unwrap();
            (other.wait(&inside), refused(other.end_capture(), ErrorKind::CaptureInvalidated, "another capture")).0
        };
        let cases: [(&dyn Fn() -> Result<()>, _); 11] = [
            (&|| rig.stream.synchronize(), ErrorKind::CaptureUnsupported),
            (&|| rig.stream.is_idle().map(drop), ErrorKind::CaptureUnsupported),
            (&|| rig.device.synchronize(), ErrorKind::CaptureUnsupported),
            (&|| inside.synchronize(), ErrorKind::CapturedEvent),
            (&|| inside.is_complete().map(drop), ErrorKind::CapturedEvent),
            (&|| default.submit(&rig.store(cell, 1)), ErrorKind::CaptureImplicit),
            (&|| internal::run_now(&default, &rig.fill(cell, 1, 1)), ErrorKind::CaptureImplicit),
            (&|| default.wait(&inside), ErrorKind::CaptureImplicit),
            (&|| rig.stream.wait(&outside), ErrorKind::CaptureIsolation),
            (&|| other.wait(&inside).and_then(|()| other.end_capture().map(drop)), ErrorKind::CaptureUnmatched),
            (&merge, ErrorKind::CaptureMerge),
        ];
        for (call, kind) in cases {
            rig.stream.begin_capture(CaptureMode::Relaxed).and(rig.stream.record(&inside)).unwrap();
            let cause = refused(call(), kind, "is not allowed").to_string();
            assert!(capture_info(&rig.stream).unwrap().unwrap().invalidated);
            refused(rig.stream.end_capture(), ErrorKind::CaptureInvalidated, &cause);
        }
        assert_eq!(rig.word(cell), 0);
        assert!(inside.is_complete().unwrap());
    });
}

#[test]
fn misplaced_beginnings_and_ends_spoil_nothing() {
    once(|rig| {
        let default = rig.device.default_stream();
        refused(default.begin_capture(CaptureMode::Global), ErrorKind::CaptureUnsupported, "default stream");
        refused(rig.stream.end_capture(), ErrorKind::IllegalState, "not capturing");
        refused(update_capture_dependencies(&rig.stream, &[], true), ErrorKind::IllegalState, "not capturing");
        let graph = rig.capture(|| {
            refused(rig.stream.begin_capture(CaptureMode::Global), ErrorKind::IllegalState, "already");
            refused(elsewhere(|| rig.stream.end_capture()), ErrorKind::CaptureWrongThread, "thread");
            refused(capture_info(&default), ErrorKind::CaptureImplicit, "default stream");
            rig.submit(Operation::empty());
        });
        assert_eq!(graph.len(), 1);
        rig.stream.begin_capture(CaptureMode::Relaxed).unwrap();
        assert!(elsewhere(|| rig.stream.end_capture()).unwrap().is_empty());
    });
}

#[test]
fn the_default_stream_works_beside_a_non_blocking_or_abandoned_capture() {
    once(|rig| {
        let (log, default) = (rig.zeros(1), rig.device.default_stream());
        let capturing = rig.non_blocking_stream();
        capturing.begin_capture(CaptureMode::Global).unwrap();
        default.submit(&rig.digit(log, 1)).unwrap();
        assert!(capturing.end_capture().unwrap().is_empty());
        rig.device.stream().unwrap().begin_capture(CaptureMode::Global).unwrap();
        default.submit(&rig.digit(log, 2)).unwrap();
        assert_eq!(rig.word(log), 12);
    });
}

#[test]
fn threads_capture_their_own_streams_at_once() {
    at_every_level(|rig| {
        let logs = [(); 3].map(|()| rig.zeros(1));
        let all_capturing = std::sync::Barrier::new(3);
        let capture = |log| {
            let stream = internal::per_thread_stream(&rig.device).unwrap();
            stream.begin_capture(CaptureMode::ThreadLocal).unwrap();
            all_capturing.wait();
            (1..4).for_each(|digit| stream.submit(&rig.digit(log, digit)).unwrap());
            rig.instantiate(&stream.end_capture().unwrap()).launch(&stream).unwrap();
        };
        std::thread::scope(|scope| logs.into_iter().for_each(|log| _ = scope.spawn(move || capture(log))));
        assert_eq!(logs.map(|log| rig.word(log)), [123; 3]);
    });
}
