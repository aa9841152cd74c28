//! Pipelines, command queues and fences.

use crate::harness::*;
use kernweld::internal::cached_ranges;
use kernweld::*;
use std::sync::mpsc::channel;

/// Commands with a barrier after each.
fn in_order(commands: impl IntoIterator<Item = Operation>) -> Pipeline {
    let pipeline = Pipeline::new(PipelineKind::Compute, "digits", 64);
    commands.into_iter().for_each(|command| pipeline.push(&command).and_then(|_| pipeline.barrier()).unwrap());
    pipeline.complete();
    pipeline
}

fn digits(rig: &Rig, log: &View<u32>, count: u32) -> Pipeline {
    in_order((1..=count).map(|digit| rig.append(log, digit)))
}

fn only(command: usize) -> Execution {
    Execution::new().offset(command).count(1)
}

#[test]
fn any_range_runs_and_barriers_order_whole_groups() {
    at_every_level(|rig| {
        let (cells, queue) =
            ([0; 2].map(|_| rig.device.zeroed::<u32>(4).unwrap()), rig.device.command_queue().unwrap());
        let pipeline = Pipeline::new(PipelineKind::Compute, "groups", 12);
        // Each command reads what another lane wrote in the group before.
        let step = |index: usize| (index / 4 % 2, index % 4, (index + 1) % 4);
        for (index, (from, lane, other)) in (0..12).map(step).enumerate() {
            let arguments = (cells[1 - from].slice(lane..), cells[from].slice(other..), 10, index as u32);
            assert_eq!(pipeline.push(&Operation::kernel(&rig.affine(), ONE, arguments).unwrap()).unwrap(), index);
            if lane == 3 {
                pipeline.barrier().unwrap();
            }
        }
        pipeline.complete();
        let mut expected = [[0u32; 4]; 2];
        for (execution, range) in
            [(Execution::new(), 0..12), (Execution::new().offset(6), 6..12), (only(2).count(7), 2..9)]
        {
            queue.execute(&pipeline, execution.blocking()).unwrap();
            for (index, (from, lane, other)) in range.map(|index| (index, step(index))) {
                expected[1 - from][lane] = expected[from][other] * 10 + index as u32;
            }
            assert_eq!(cells.each_ref().map(|cells| cells.to_vec().unwrap()), expected);
        }
    });
}

#[test]
fn a_range_is_fused_and_the_cache_is_bounded() {
    let mut settings = settings(Level::Full);
    if device_kind() == DeviceKind::Cpu {
        internal::diagnostics(&mut settings).plan_for = internal::target_named("sm_90");
    }
    with(&settings, |rig| {
        let (total, queue) = (rig.cell(0), rig.device.command_queue().unwrap());
        let pipeline = in_order((0..40).map(|_| rig.add(&total, 1)));
        for command in 0..40 {
            queue.execute(&pipeline, only(command)).and(queue.execute(&pipeline, Execution::new())).unwrap();
            if command == 0 {
                assert!(matches!(cached_ranges(&pipeline)[0], (0, 40, 1..5)));
            }
        }
        let ranges = cached_ranges(&pipeline).into_iter().map(|(first, end, _)| first..end);
        assert!(ranges.eq(std::iter::once(0..40).chain((9..40).rev().map(|command| command..command + 1))));
        queue.drain().unwrap();
        assert_eq!(value(&total), 40 * 41);
    });
}

#[test]
fn changes_reach_only_later_executions() {
    at_every_level(|rig| {
        let (log, go, queue) = (rig.cell(0), Fence::new(), rig.device.command_queue().unwrap());
        let pipeline = digits(rig, &log, 2);
        queue.execute(&pipeline, Execution::new()).unwrap();
        queue.execute(&pipeline, Execution::new().wait_for(&go)).unwrap();
        pipeline.set(1, &rig.append(&log, 7)).and(queue.execute(&pipeline, Execution::new())).unwrap();
        pipeline.reset();
        assert_eq!(pipeline.command_count(&rig.device), 0);
        pipeline.push(&rig.append(&log, 9)).unwrap();
        pipeline.complete();
        queue.execute(&pipeline, Execution::new()).unwrap();
        drop(pipeline);
        assert_eq!(value(&log), 12);
        go.signal();
        queue.drain().unwrap();
        assert_eq!(value(&log), 1_212_179);
    });
}

#[test]
fn fences_order_queues_streams_and_the_host_whoever_asks_first() {
    at_every_level(|rig| {
        let (log, [a, b, c, d]) = (rig.cell(0), [(); 4].map(|()| Fence::new()));
        let (pipeline, queues) = (digits(rig, &log, 3), [(); 2].map(|()| rig.device.command_queue().unwrap()));
        for _ in 0..2 {
            queues[0].execute(&pipeline, only(1).wait_for(&b).signal(&c)).unwrap();
            queues[1].execute(&pipeline, only(0).wait_for(&a).signal(&b)).unwrap();
            queues[1].execute(&pipeline, only(2).wait_for(&a).wait_for(&c).signal(&d)).unwrap();
            log.write(&[0]).unwrap();
            assert_eq!([&a, &b, &c, &d].map(|fence| fence.is_signalled().unwrap()), [false; 4]);
            rig.submit(rig.slow_store(log.address(), 9));
            a.signal_after(&rig.stream).and_then(|()| d.wait()).unwrap();
            assert_eq!([&a, &b, &c, &d].map(|fence| fence.is_signalled().unwrap()), [true; 4]);
            assert_eq!(value(&log), 9123);
            [&a, &b, &c, &d].into_iter().for_each(Fence::reset);
        }
    });
}

#[test]
fn a_fence_that_is_signalled_again_needs_no_reset() {
    at_every_level(|rig| {
        let (log, scratch, turn) = (rig.cell(0), rig.zeros(1), Fence::new());
        let pipeline = in_order([rig.slow_store(scratch, 1), rig.append(&log, 1), rig.append(&log, 2)]);
        let queues = [(); 2].map(|()| rig.device.command_queue().unwrap());
        turn.signal();
        for _ in 0..3 {
            queues[0].execute(&pipeline, Execution::new().count(2).wait_for(&turn).signal(&turn)).unwrap();
            queues[1].execute(&pipeline, only(2).wait_for(&turn).signal(&turn)).unwrap();
        }
        turn.wait().unwrap();
        assert_eq!(value(&log), 121212);
    });
}

#[test]
fn a_host_function_may_signal() {
    once(|rig| {
        let (log, go, queue) = (rig.cell(0), Fence::new(), rig.device.command_queue().unwrap());
        queue.execute(&digits(rig, &log, 2), Execution::new().wait_for(&go)).unwrap();
        rig.submit(rig.slow_store(log.address(), 9));
        rig.submit(Operation::host(move || go.signal()));
        queue.drain().unwrap();
        assert_eq!(value(&log), 912);
    });
}

#[test]
fn the_handler_runs_once_after_the_signals_and_may_use_the_queue() {
    at_every_level(|rig| {
        let (log, done, queue) = (rig.cell(0), Fence::new(), rig.device.command_queue().unwrap());
        let pipeline = std::sync::Arc::new(in_order([rig.slow_store(log.address(), 1), rig.append(&log, 2)]));
        let (sender, reports) = channel();
        let captured = (log.slice(..), done.clone(), queue.clone(), pipeline.clone());
        let handler = move |outcome: Result<()>| {
            let (log, done, queue, pipeline) = captured;
            sender.send((outcome.is_ok(), done.is_signalled().unwrap(), value(&log))).unwrap();
            queue.execute(&pipeline, only(1).blocking()).unwrap();
        };
        queue.execute(&pipeline, Execution::new().signal(&done).on_completion(handler).blocking()).unwrap();
        assert_eq!((reports.iter().collect::<Vec<_>>(), value(&log)), (vec![(true, true, 12)], 122));

        let panicking = only(1).label("again").on_completion(|_| panic!("no good")).blocking();
        refused(
            queue.execute(&pipeline, panicking),
            ErrorKind::Fault,
            "\"again\": a completion handler panicked: no good",
        );
        queue.drain().unwrap();
    });
}

#[test]
fn a_refused_execution_has_its_label_and_does_nothing() {
    once(|rig| {
        let (log, fence, queue) = (rig.cell(0), Fence::new(), rig.device.command_queue().unwrap());
        let mut other_settings = settings(Level::Plain);
        let elsewhere = Device::open(&other_settings).unwrap().command_queue().unwrap();
        internal::diagnostics(&mut other_settings).no_pipelines = true;
        let unable = Device::open(&other_settings).unwrap().command_queue().unwrap();
        let [open, render] = [PipelineKind::Compute, PipelineKind::Render].map(|kind| Pipeline::new(kind, "digits", 1));
        open.push(&rig.append(&log, 1)).and(render.push(&rig.append(&log, 1))).unwrap();
        render.complete();
        let freed = rig.zeros(1);
        let (pipeline, stale) = (digits(rig, &log, 3), in_order([rig.append(&log, 1), rig.store(freed, 1)]));
        rig.free(freed).unwrap();

        let all = Execution::new;
        let cases = [
            (&queue, &pipeline, all().count(4), ErrorKind::InvalidValue, "past the end"),
            (&queue, &pipeline, all().offset(3), ErrorKind::InvalidValue, "past the end"),
            (&queue, &pipeline, all().offset(2).count(usize::MAX), ErrorKind::InvalidValue, "past the end"),
            (&queue, &pipeline, all().offset(usize::MAX), ErrorKind::InvalidValue, "past the end"),
            (&queue, &pipeline, all().wait_for(&fence), ErrorKind::InvalidValue, "its own signal"),
            (&elsewhere, &pipeline, all(), ErrorKind::InvalidValue, "no commands for this queue's device"),
            (&unable, &pipeline, all(), ErrorKind::Unsupported, "does not support pipelines"),
            (&queue, &open, all(), ErrorKind::IllegalState, "not completed"),
            (&queue, &render, all(), ErrorKind::Unsupported, "not a compute pipeline"),
            (&queue, &stale, all(), ErrorKind::FreedMemory, "command 1"),
        ];
        let (sender, calls) = channel();
        let noisy = |execution: Execution| {
            let sender = sender.clone();
            execution.signal(&fence).on_completion(move |_| sender.send(()).unwrap()).blocking()
        };
        for (queue, pipeline, execution, kind, words) in cases {
            let error = refused(queue.execute(pipeline, noisy(execution)), kind, words);
            assert!(error.to_string().starts_with("pipeline \"digits\": "), "{error}");
            queue.execute(pipeline, noisy(all().offset(99).count(0))).unwrap();
        }
        refused(queue.execute(&open, all().label("frame 7")), ErrorKind::IllegalState, "\"frame 7\"");
        queue.drain().unwrap();
        assert_eq!((value(&log), fence.is_signalled().unwrap(), calls.try_iter().count()), (0, false, 0));
    });
}

#[test]
fn recording_is_checked_and_each_device_has_its_own_commands() {
    let pipeline = Pipeline::new(PipelineKind::Compute, "two", 1);
    refused(pipeline.barrier(), ErrorKind::IllegalState, "follows a command");
    let devices = [1, 2].map(|digit| {
        once(|rig| {
            let log = rig.cell(0);
            refused(pipeline.push(&Operation::fill(&log, 1).unwrap()), ErrorKind::InvalidValue, "kernel launch");
            assert_eq!(pipeline.push(&rig.append(&log, digit)).unwrap(), 0);
            refused(pipeline.push(&rig.append(&log, 9)), ErrorKind::TooLarge, "\"two\": it is at its capacity of 1");
            refused(pipeline.set(1, &rig.append(&log, 9)), ErrorKind::InvalidValue, "no command 1");
            (rig.device.command_queue().unwrap(), log)
        })
    });
    pipeline.complete();
    once(|rig| {
        refused(pipeline.push(&rig.append(&rig.cell(0), 9)), ErrorKind::IllegalState, "reset it");
        let fence = Fence::new();
        devices[1].0.execute(&pipeline, Execution::new().wait_for(&fence)).unwrap();
        devices[0].0.execute(&pipeline, Execution::new().signal(&fence)).and(devices[1].0.drain()).unwrap();
        assert_eq!(devices.each_ref().map(|(_, log)| value(log)), [1, 2]);
    });
}

#[test]
fn a_held_execution_that_cannot_run_still_signals_and_reports() {
    once(|rig| {
        let (buffer, [go, done], queue) =
            (rig.zeros(1), [(); 2].map(|()| Fence::new()), rig.device.command_queue().unwrap());
        let (sender, outcomes) = channel();
        let execution =
            Execution::new().wait_for(&go).signal(&done).on_completion(move |outcome| sender.send(outcome).unwrap());
        queue.execute(&in_order([rig.store(buffer, 1)]), execution).and(rig.free(buffer)).unwrap();
        go.signal();
        done.wait().unwrap();
        refused(outcomes.recv().unwrap(), ErrorKind::FreedMemory, "command 0");
        refused(queue.drain(), ErrorKind::FreedMemory, "\"digits\"");
    });
}
