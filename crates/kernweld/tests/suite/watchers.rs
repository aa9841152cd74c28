//! Work outside a graph sees its writes in the graph's order, and the graph keeps its plan where nothing can watch.

use crate::harness::*;
use kernweld::internal::{Cause, launch_counts, set_watching};
use kernweld::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

const VALUE: u32 = 42;

/// A graph that slowly computes a value and then sets a flag, which its plan does first, and a stream to watch it from.
struct Scene<'a> {
    rig: &'a Rig,
    executable: Executable,
    other: Stream,
    data: u64,
    flag: u64,
    /// What a poller waits for, what it counts in, and what a watcher has seen.
    go: u64,
    count: u64,
    seen: u64,
}

impl<'a> Scene<'a> {
    fn new(rig: &'a Rig) -> Scene<'a> {
        Scene::after(rig, Operation::empty())
    }

    fn after(rig: &'a Rig, first: Operation) -> Scene<'a> {
        let [data, flag, go, count, seen] = [(); 5].map(|()| rig.zeros(1));
        let executable = rig.instantiate(&chain([first, rig.slow_store(data, VALUE), rig.fill(flag, 1, 1)]).0);
        Scene { rig, executable, other: rig.non_blocking_stream(), data, flag, go, count, seen }
    }

    fn launch(&self) {
        self.executable.launch(&self.rig.stream).unwrap();
    }

    fn await_flag(&self, flag: u64) -> Operation {
        self.rig.kernel("await_flag", 1, &[Address(self.count), Address(flag)])
    }

    fn watch(&self) {
        self.other.submit(&self.await_flag(self.flag)).unwrap();
        self.other.submit(&self.rig.copy(self.seen, self.data, 1)).unwrap();
    }

    fn release(&self) {
        self.other.submit(&self.rig.fill(self.go, 1, 1)).unwrap();
    }

    /// What the watcher saw. The scene is then as new.
    fn finish(&self) -> u32 {
        self.rig.device.synchronize().unwrap();
        let seen = self.rig.word(self.seen);
        [self.data, self.flag, self.go, self.seen].into_iter().for_each(|word| self.rig.write(word, &[0]));
        self.rig.device.synchronize().unwrap();
        seen
    }

    fn fused(&self) -> u64 {
        launch_counts(&self.executable).0
    }

    fn causes(&self) -> Vec<Cause> {
        launch_counts(&self.executable).1.into_iter().map(|(cause, _)| cause).collect()
    }

    fn settle(&self) {
        for _ in 0..6 {
            self.launch();
            self.finish();
        }
    }
}

fn blocker(name: &str) -> Cause {
    Cause::Blocker(name.into())
}

#[test]
fn a_watcher_sees_the_data_whether_it_comes_before_the_launch_or_after() {
    at_every_level(|rig| {
        for is_early in [false, true] {
            let scene = Scene::new(rig);
            is_early.then(|| scene.watch());
            scene.launch();
            (!is_early).then(|| scene.watch());
            assert_eq!(scene.finish(), VALUE);
        }
    });
}

#[test]
fn a_newcomer_waits_for_the_plan_and_reordering_resumes_when_newcomers_stop() {
    once(|rig| {
        let scene = Scene::new(rig);
        // On a busy machine a launch may end before its watcher comes.
        for _ in (0..100).take_while(|_| scene.causes().is_empty()) {
            scene.launch();
            scene.watch();
            assert_eq!(scene.finish(), VALUE);
        }
        let fused = scene.fused();
        scene.settle();
        assert!(fused > 0 && scene.fused() >= fused + 2 && scene.causes() == [Cause::Newcomers]);
    });
}

#[test]
fn the_host_may_poll_with_copies() {
    once(|rig| {
        let (scene, quiet) = (Scene::new(rig), rig.non_blocking_stream());
        scene.executable.launch(&quiet).unwrap();
        while rig.word(scene.flag) == 0 {}
        assert_eq!((rig.word(scene.data), scene.fused()), (VALUE, 1));
    });
}

#[test]
fn a_graph_may_be_queued_behind_a_poller_that_its_watcher_releases() {
    once(|rig| {
        for way in ["its stream", "an event", "the default stream", "a graph", "its last launch"] {
            let (scene, third) = (Scene::new(rig), rig.non_blocking_stream());
            let poller = scene.await_flag(scene.go);
            let polling = rig.instantiate(&chain([poller.clone()]).0);
            match way {
                "its stream" => rig.submit(poller),
                "an event" => third.submit(&poller).map(|()| rig.link(&third, &rig.stream)).unwrap(),
                "the default stream" => rig.device.default_stream().submit(&poller).unwrap(),
                "a graph" => polling.launch(&rig.stream).unwrap(),
                _ => third.submit(&poller).and_then(|()| scene.executable.launch(&third)).unwrap(),
            }
            scene.launch();
            scene.release();
            scene.watch();
            assert_eq!(
                (scene.finish(), scene.fused(), scene.causes()),
                (VALUE, 0, vec![blocker("await_flag")]),
                "{way}"
            );
        }
    });
}

#[test]
fn a_host_function_ahead_keeps_the_order_and_a_plain_kernel_does_not() {
    once(|rig| {
        let scene = Scene::new(rig);
        rig.submit(rig.slow_store(scene.count, 1));
        scene.launch();
        let gate = Gate::shut(&rig.stream);
        scene.launch();
        gate.holds((scene.fused(), scene.causes()) == (1, vec![blocker("a host function")]));
    });
}

#[test]
fn a_newcomer_does_not_wait_for_a_poller_that_follows_the_launch() {
    once(|rig| {
        let (data, flag, go) = (rig.zeros(1), rig.zeros(1), rig.zeros(2));
        let executable = rig.instantiate(&chain([rig.store(data, VALUE), rig.fill(flag, 1, 1)]).0);
        let other = rig.non_blocking_stream();
        // By then launches are no longer marked at once.
        (0..100).for_each(|_| executable.launch(&rig.stream).unwrap());
        rig.submit(rig.kernel("await_flag", 1, &[Address(go + 4), Address(go)]));
        other.submit(&rig.copy(go, flag, 1)).unwrap();
        other.submit(&rig.fill(go, 1, 1)).unwrap();
        rig.device.synchronize().unwrap();
        assert_eq!((rig.word(go + 4), launch_counts(&executable).0), (1, 100));
    });
}

#[test]
fn work_that_is_ordered_or_touches_other_memory_costs_no_plan() {
    once(|rig| {
        let (scene, neighbour) = (Scene::new(rig), Scene::new(rig));
        for _ in 0..3 {
            scene.other.submit(&rig.store(scene.data, 1)).unwrap();
            rig.link(&scene.other, &rig.stream);
            scene.launch();
            scene.other.submit(&rig.copy(scene.seen, scene.go, 1)).unwrap();
            rig.link(&rig.stream, &scene.other);
        }
        scene.finish();
        for _ in 0..3 {
            scene.launch();
            neighbour.executable.launch(&neighbour.other).unwrap();
        }
        assert_eq!((scene.fused(), neighbour.fused()), (6, 3), "{:?}", scene.causes());
    });
}

#[test]
fn kernels_on_another_stream_cost_the_plan_only_until_they_are_found_to_touch_other_memory() {
    once(|rig| {
        let scene = Scene::new(rig);
        let round = |to, value| {
            let gate = Gate::shut(&scene.other);
            scene.other.submit(&rig.store(to, value)).unwrap();
            let before = scene.fused();
            scene.launch();
            rig.stream.synchronize().unwrap();
            drop(gate);
            scene.finish();
            scene.fused() > before
        };
        assert_eq!([1, 2, 3, 4].map(|value| round(scene.seen, value)), [false, false, true, true]);
        assert_eq!([1, 2, 3].map(|value| round(scene.data, value)), [false; 3]);
    });
}

/// By then its stream is solo, and its launches skip the ledger.
#[test]
fn a_graph_that_has_long_been_alone_still_meets_its_watchers_and_blockers() {
    let mut settings = settings(Level::Full);
    settings.never_holds = true;
    with(&settings, |rig| {
        let (scene, scratch) = (Scene::new(rig), rig.zeros(2));
        let quick = rig.instantiate(&chain([rig.store(scratch, 1), rig.store(scratch + 4, 1)]).0);
        for (round, waits) in [false, true, false, true].into_iter().enumerate() {
            for launch in 0..80 {
                scene.launch();
                quick.launch(&rig.stream).unwrap();
                rig.submit(rig.digit(scratch, 1));
                (waits || launch == 78).then(|| rig.stream.synchronize().unwrap());
            }
            [scene.data, scene.flag].into_iter().for_each(|word| rig.submit(rig.fill(word, 0, 1)));
            rig.stream.synchronize().unwrap();
            let (before, is_blocked) = (scene.fused(), round >= 2);
            is_blocked.then(|| rig.submit(scene.await_flag(scene.go)));
            scene.launch();
            scene.release();
            scene.watch();
            assert_eq!((scene.finish(), scene.fused() - before), (VALUE, u64::from(!is_blocked)), "round {round}");
        }
    });
}

#[test]
fn one_graph_may_watch_another() {
    once(|rig| {
        let scene = Scene::new(rig);
        let watcher = rig.instantiate(&chain([scene.await_flag(scene.flag), rig.copy(scene.seen, scene.data, 1)]).0);
        scene.launch();
        watcher.launch(&scene.other).unwrap();
        assert_eq!((scene.finish(), scene.fused()), (VALUE, 1));
    });
}

#[test]
fn a_loops_body_is_not_seen_part_way() {
    once(|rig| {
        let (scene, again) = (Scene::new(rig), rig.zeros(1));
        let body = chain([rig.slow_store(scene.data, VALUE), rig.fill(scene.flag, 1, 1), rig.fill(again, 0, 1)]).0;
        // SAFETY: the word is the rig's.
        let repeat = unsafe { Operation::raw_while(&rig.device, again, &body) }.unwrap();
        let executable = rig.instantiate(&chain([rig.fill(again, 1, 1), repeat]).0);
        (0..6).for_each(|_| rig.launch(&executable));
        for _ in 0..2 {
            scene.finish();
            executable.launch(&rig.stream).unwrap();
            scene.watch();
            assert_eq!(scene.finish(), VALUE);
        }
    });
}

fn host_node_that_waits(is_open: &Arc<AtomicBool>) -> Operation {
    let is_open = is_open.clone();
    Operation::host(move || {
        while !is_open.load(SeqCst) {
            std::thread::sleep(Duration::from_micros(200));
        }
    })
}

#[test]
fn a_host_node_may_come_to_wait_for_a_watcher_after_any_number_of_launches() {
    once(|rig| {
        let is_open = Arc::new(AtomicBool::new(true));
        let scene = Scene::after(rig, host_node_that_waits(&is_open));
        (0..11).for_each(|_| scene.settle());
        is_open.store(false, SeqCst);
        scene.launch();
        scene.watch();
        is_open.store(true, SeqCst);
        assert_eq!((scene.finish(), scene.fused(), scene.causes()), (VALUE, 0, vec![blocker("a host node")]));
        assert!(scene.executable.is_settled() && scene.executable.launches() == 2);
    });
}

#[test]
fn a_host_node_may_wait_for_a_watcher_whose_stream_is_made_after_the_launch() {
    once(|rig| {
        let (is_open, [data, flag, count, seen]) = (Arc::new(AtomicBool::new(false)), [(); 4].map(|()| rig.zeros(1)));
        let nodes = [host_node_that_waits(&is_open), rig.slow_store(data, VALUE), rig.fill(flag, 1, 1)];
        let executable = rig.instantiate(&chain(nodes).0);
        executable.launch(&rig.stream).unwrap();
        let late = rig.non_blocking_stream();
        late.submit(&rig.kernel("await_flag", 1, &[Address(count), Address(flag)])).unwrap();
        late.submit(&rig.copy(seen, data, 1)).unwrap();
        is_open.store(true, SeqCst);
        rig.device.synchronize().unwrap();
        assert_eq!((rig.word(seen), launch_counts(&executable).0), (VALUE, 0));
    });
}

#[test]
fn a_loop_that_peeks_at_a_flag_may_come_to_wait_for_a_watcher() {
    once(|rig| {
        let (go, again) = (rig.words(&[1]), rig.zeros(1));
        let body = chain([rig.kernel("is_down", 1, &[Address(again), Address(go)])]).0;
        // SAFETY: the word is the rig's.
        let waiting = unsafe { Operation::raw_while(&rig.device, again, &body) }.unwrap();
        let scene = Scene::after(rig, child(&chain([rig.fill(again, 1, 1), waiting]).0));
        scene.settle();
        rig.write(go, &[0]);
        scene.launch();
        scene.other.submit(&rig.fill(go, 1, 1)).unwrap();
        scene.watch();
        assert_eq!((scene.finish(), scene.fused()), (VALUE, 0));
    });
}

/// A loop that ends once a copy finds `again` to be zero, which shows no sign of waiting.
#[test]
fn a_loop_that_races_for_a_flag_lets_writers_go_ahead_but_no_watcher() {
    once(|rig| {
        for is_by_kernel in [false, true] {
            let (again, word) = (rig.zeros(1), rig.zeros(1));
            // SAFETY: the word is the rig's.
            let racing =
                unsafe { Operation::raw_while(&rig.device, word, &chain([rig.copy(word, again, 1)]).0) }.unwrap();
            let scene = Scene::after(rig, child(&chain([rig.fill(word, 1, 1), racing]).0));
            let writer = rig.non_blocking_stream();
            let stop = if is_by_kernel { rig.store(again, 0) } else { rig.fill(again, 0, 1) };
            // A GPU loads a kernel at its first launch, for which it waits for those that are running.
            scene.launch();
            scene.watch();
            writer.submit(&stop).unwrap();
            (0..2).for_each(|_| scene.settle());
            rig.write(again, &[1]);
            let before = scene.fused();
            scene.launch();
            scene.watch();
            writer.submit(&stop).unwrap();
            assert_eq!((scene.finish(), scene.fused() - before), (VALUE, 1));
            scene.settle();
            assert_eq!(scene.fused() - before, 1);
        }
    });
}

#[test]
fn with_watching_off_the_plan_runs_beside_a_poller() {
    once(|rig| {
        let (scene, quiet) = (Scene::new(rig), rig.non_blocking_stream());
        set_watching(&rig.device, false);
        scene.other.submit(&scene.await_flag(scene.go)).unwrap();
        scene.executable.launch(&quiet).unwrap();
        rig.write(scene.go, &[1]);
        assert_eq!((scene.fused(), scene.executable.launches()), (1, 1), "the flag is set beside the data");
    });
}
