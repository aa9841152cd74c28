//! Queues, events and prebuilt commands.

use crate::rig::*;
use kernweld_device::*;
use std::sync::{Arc, Barrier, Mutex};

const WAIT_FOR_FLAG: &str = "spin: ld.volatile.u32 x, [extra]; setp.eq.u32 p0, x, 0; @p0 bra spin;";

fn meet(barrier: &Arc<Barrier>) -> HostCall {
    let barrier = barrier.clone();
    Arc::new(move || {
        barrier.wait();
        Ok(())
    })
}

#[test]
fn blocked_callbacks_stop_no_other_queue() {
    for rig in cpus() {
        let barrier = Arc::new(Barrier::new(41));
        let queues: Vec<_> = (0..40).map(|_| rig.device.queue(0).unwrap()).collect();
        queues.iter().for_each(|queue| queue.call(meet(&barrier)).unwrap());
        assert_eq!(rig.read(rig.buffer(&[5]), 1), [5]);
        assert!(queues.iter().all(|queue| !queue.is_idle().unwrap()));
        barrier.wait();
        queues.iter().for_each(|queue| queue.synchronize().unwrap());
    }
}

#[test]
fn spinning_kernels_stop_no_other_queue() {
    for rig in cpus() {
        let (kernel, out, flag) = (rig.kernel("", WAIT_FOR_FLAG), rig.buffer(&[0; 8]), rig.buffer(&[0]));
        let queues: Vec<_> = (0..3).map(|_| rig.device.queue(0).unwrap()).collect();
        queues.iter().for_each(|queue| submit(queue, Work::Kernel(launch(&kernel, 4, 2, [out, flag]))));
        rig.submit(copy(flag, rig.buffer(&[7]), 4));
        queues.iter().for_each(|queue| queue.synchronize().unwrap());
        assert_eq!(rig.read(out, 8), [7; 8]);
    }
}

#[test]
fn a_command_may_wait_for_one_that_is_unordered_with_it() {
    for rig in cpus() {
        let (out, flag) = (rig.buffer(&[0]), rig.buffer(&[0]));
        let spin = Work::Kernel(launch(&rig.kernel("", WAIT_FOR_FLAG), 1, 1, [out, flag]));
        rig.replay(&rig.prebuild(vec![command(spin, &[], 0), command(copy(flag, rig.buffer(&[7]), 4), &[], 1)]));
        assert_eq!(rig.read(out, 1), [7]);
    }
}

#[test]
fn one_event_orders_thousands_of_queues() {
    for rig in cpus() {
        let (event, log, gate) =
            (rig.device.event(false).unwrap(), Arc::new(Mutex::new(Vec::new())), Arc::new(Barrier::new(2)));
        assert!(event.is_complete().unwrap());
        rig.queue.call(meet(&gate)).unwrap();
        rig.queue.record(&event).unwrap();
        for index in 0..3000 {
            let (queue, log) = (rig.device.queue(-(index % 2)).unwrap(), log.clone());
            queue.wait(&event).unwrap();
            let note = move || {
                log.lock().unwrap().push(index);
                Ok(())
            };
            queue.call(Arc::new(note)).unwrap();
            queue.record(&event).unwrap();
        }
        assert!(!event.is_complete().unwrap());
        gate.wait();
        event.synchronize().unwrap();
        assert!(log.lock().unwrap().iter().copied().eq(0..3000));
    }
}

#[test]
fn events_time_what_lies_between_them() {
    let rig = cpu(1, None);
    let [start, end] = [(); 2].map(|()| rig.device.event(true).unwrap());
    let pause = || {
        std::thread::sleep(std::time::Duration::from_millis(5));
        Ok(())
    };
    rig.queue
        .record(&start)
        .and_then(|()| rig.queue.call(Arc::new(pause)))
        .and_then(|()| rig.queue.record(&end))
        .unwrap();
    end.synchronize().unwrap();
    assert!(end.seconds_since(&*start).unwrap() >= 0.005 && start.seconds_since(&*end).unwrap() <= -0.005);
}

/// Each command takes a ticket, and returns them in the order of the commands.
fn tickets(rig: &Rig, edges: &[Vec<u32>]) -> Vec<u32> {
    let (kernel, out, counter) =
        (rig.kernel("", "atom.add.u32 x, [extra], 1;"), rig.buffer(&vec![0; edges.len()]), rig.buffer(&[0]));
    let take = |index: u32| Work::Kernel(launch(&kernel, 1, 1, [out + 4 * u64::from(index), counter]));
    rig.replay(&rig.prebuild((0..).zip(edges).map(|(index, after)| command(take(index), after, index)).collect()));
    rig.read(out, edges.len())
}

#[test]
fn random_dags_run_each_command_once_and_after_its_edges() {
    for (seed, rig) in (0..).zip((1..=8).flat_map(|workers| [cpu(workers, None), cpu(workers, Some(5))])) {
        let mut random = fastrand::Rng::with_seed(seed);
        let after = |index: u32| (0..random.u32(..=index.min(3))).map(|_| random.u32(..index)).collect();
        let edges: Vec<Vec<u32>> = (0..2000).map(after).collect();
        let mut order = tickets(&rig, &edges);
        assert!(edges.iter().zip(&order).all(|(after, &own)| after.iter().all(|&from| order[from as usize] < own)));
        order.sort();
        assert!(order.into_iter().eq(0..2000));
    }
}

#[test]
fn a_seed_shuffles_commands_and_blocks() {
    let rig = cpu(1, Some(1));
    assert!(!tickets(&rig, &vec![Vec::new(); 20]).is_sorted());
    assert!(!rig.run(&rig.kernel("", "atom.add.u32 x, [extra], 1;"), 20, 1).unwrap().is_sorted());
}

#[test]
fn a_long_chain_runs() {
    let (rig, length) = (cpu(2, None), 200_000u32);
    let mut words = vec![0; length as usize + 1];
    words[0] = 9;
    let buffer = rig.buffer(&words);
    let link = |index: u32| {
        let from = buffer + 4 * u64::from(index);
        command(copy(from + 4, from, 4), index.checked_sub(1).as_slice(), index)
    };
    rig.replay(&rig.prebuild((0..length).map(link).collect()));
    rig.replay(&rig.prebuild(Vec::new()));
    assert_eq!(rig.read(buffer + 4 * u64::from(length), 1), [9]);
}

#[test]
fn an_update_leaves_queued_runs_as_they_were() {
    let (rig, gate) = (cpu(2, None), Arc::new(Barrier::new(2)));
    let (from, to) = (rig.buffer(&[1, 2]), rig.buffer(&[0, 0]));
    let prebuilt = rig.prebuild(vec![command(copy(to, from, 4), &[], 0)]);
    rig.queue.call(meet(&gate)).unwrap();
    rig.replay(&prebuilt);
    assert!(prebuilt.update(0, &copy(to + 4, from + 4, 4)).unwrap());
    rig.replay(&prebuilt);
    gate.wait();
    assert_eq!(rig.read(to, 2), [1, 2]);
}

#[test]
fn the_process_exits_with_work_pending() {
    match in_own_process("queues::the_process_exits_with_work_pending") {
        Some(output) => assert!(output.status.success(), "{output:?}"),
        None => {
            let rig = cpu(2, None);
            rig.submit(Work::Kernel(launch(&rig.kernel("", WAIT_FOR_FLAG), 4, 4, [0, rig.buffer(&[0])])));
        }
    }
}

#[test]
fn conditionals_nest_and_a_fault_ends_a_loop() {
    for rig in cpus() {
        let [outer, inner, never, total] = [3, 0, 0, 0].map(|word| rig.buffer(&[word]));
        let add = |address, amount: &str| {
            let kernel = rig.kernel("", &format!("ld.u32 x, [mine]; add.u32 x, x, {amount};"));
            Stage::Commands(vec![command(Work::Kernel(launch(&kernel, 1, 1, [address, 0])), &[], 0)])
        };
        let when = |address, repeats, body| Conditional { condition: Condition { address, repeats }, body };
        let run = |conditional| {
            rig.replay(&rig.device.prebuild_conditional(conditional, Arc::new(|_| "the loop".into())).unwrap());
            rig.queue.synchronize()
        };
        let body = vec![
            add(inner, "4"),
            Stage::Conditional(when(inner, true, vec![add(total, "1"), add(inner, "-1")])),
            Stage::Conditional(when(never, false, vec![add(total, "1000")])),
            Stage::Conditional(when(outer, false, vec![add(total, "100")])),
            add(outer, "-1"),
        ];
        run(when(outer, true, body)).unwrap();
        assert_eq!(rig.read(total, 1), [312]);
        assert!(run(when(total, true, vec![add(8, "1")])).unwrap_err().to_string().starts_with("the loop: "));
    }
}
