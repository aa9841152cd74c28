//! Streams and events, outside graphs.

use crate::harness::*;
use kernweld::*;

#[test]
fn a_stream_runs_in_order_while_the_host_goes_on() {
    once(|rig| {
        let (log, event) = (rig.zeros(1), rig.device.event().unwrap());
        let operations = [1, 2, 3].map(|digit| rig.digit(log, digit));
        let gate = Gate::shut(&rig.stream);
        operations.into_iter().for_each(|operation| rig.submit(operation));
        rig.stream.record(&event).unwrap();
        gate.holds(!rig.stream.is_idle().unwrap() && !event.is_complete().unwrap());
        gate.holds(!rig.device.default_stream().is_idle().unwrap());
        drop(gate);
        rig.stream.synchronize().unwrap();
        assert!(rig.stream.is_idle().unwrap() && event.is_complete().unwrap());
        assert_eq!(rig.word(log), 123);
    });
}

#[test]
fn the_default_stream_and_blocking_streams_wait_for_each_other() {
    at_every_level(|rig| {
        let (log, default) = (rig.zeros(1), rig.device.default_stream());
        let executable = rig.instantiate(&chain([rig.digit(log, 4), rig.digit(log, 5)]).0);
        let gate = Gate::shut(&rig.stream);
        rig.submit(rig.digit(log, 1));
        default.submit(&rig.digit(log, 2)).unwrap();
        rig.device.stream().unwrap().submit(&rig.digit(log, 3)).unwrap();
        executable.launch(&default).unwrap();
        executable.launch(&internal::per_thread_stream(&rig.device).unwrap()).unwrap();
        drop(gate);
        assert_eq!(rig.word(log), 1_234_545);
    });
}

#[test]
fn a_non_blocking_stream_is_apart_from_the_default_stream() {
    once(|rig| {
        let (log, apart, default) = (rig.zeros(1), rig.non_blocking_stream(), rig.device.default_stream());
        for (held, free) in [(&default, &apart), (&apart, &default)] {
            let digit = rig.digit(log, 1);
            let gate = Gate::shut(held);
            free.submit(&digit).and_then(|()| free.synchronize()).unwrap();
            gate.holds(!held.is_idle().unwrap());
        }
        assert_eq!(rig.word(log), 11);
    });
}

#[test]
fn a_wait_is_for_the_record_at_the_time_of_the_call() {
    once(|rig| {
        let (log, event, [first, second]) =
            (rig.zeros(1), rig.device.event().unwrap(), [(); 2].map(|()| rig.non_blocking_stream()));
        first.submit(&rig.slow_store(log, 1)).and(first.record(&event)).and(second.wait(&event)).unwrap();
        rig.stream.record(&event).unwrap();
        second.submit(&rig.digit(log, 2)).and_then(|()| second.synchronize()).unwrap();
        assert_eq!(rig.word(log), 12);
    });
}

#[test]
fn only_complete_timing_events_have_a_time() {
    once(|rig| {
        let ([start, end], plain) = ([(); 2].map(|()| rig.device.timing_event().unwrap()), rig.device.event().unwrap());
        rig.stream.record(&start).and(rig.stream.record(&plain)).unwrap();
        refused(end.seconds_since(&start), ErrorKind::InvalidEvent, "until it is recorded");
        refused(plain.seconds_since(&start), ErrorKind::InvalidEvent, "without timing");
        let gate = Gate::shut(&rig.stream);
        rig.stream.record(&end).unwrap();
        gate.holds(end.seconds_since(&start).is_err_and(|error| error.kind() == ErrorKind::NotReady));
        drop(gate);
        end.synchronize().unwrap();
        assert!(end.seconds_since(&start).unwrap() > 0.0 && start.seconds_since(&end).unwrap() < 0.0);
    });
}

#[test]
fn priorities_are_clamped_to_the_devices_range() {
    once(|rig| {
        let range = internal::backend_info(&rig.device).priorities.clone();
        for (asked, given) in [(i32::MIN, range.start()), (i32::MAX, range.end())] {
            let mut options = StreamOptions::default();
            options.priority = asked;
            assert_eq!(internal::stream_options(&rig.device.stream_with(options).unwrap()).priority, *given);
        }
    });
}

#[test]
fn each_thread_has_one_stream_of_its_own() {
    once(|rig| {
        let id = || internal::stream_id(&internal::per_thread_stream(&rig.device).unwrap());
        assert_eq!(id(), id());
        assert_ne!(id(), std::thread::scope(|scope| scope.spawn(id).join().unwrap()));
    });
}

#[test]
fn queued_work_survives_the_drop_of_everything() {
    let (done, finished) = std::sync::mpsc::channel();
    let gate = once(|rig| {
        let pinned = rig.device.allocate_bytes(4, MemoryKind::Pinned).unwrap();
        let executable = rig.instantiate(&chain([rig.store(pinned, 4), rig.digit(pinned, 2)]).0);
        let gate = Gate::shut(&rig.stream);
        executable.launch(&rig.stream).unwrap();
        // SAFETY: the device keeps its memory until its work is done, and the stream orders this read.
        rig.submit(Operation::host(move || done.send(unsafe { *(pinned as *const u32) }).unwrap()));
        gate
    });
    drop(gate);
    assert_eq!(finished.recv(), Ok(42));
}
