//! Launches that repeat outside any graph are held back and fused, and the program cannot tell.

use crate::harness::*;
use crate::hosts::spin;
use kernweld::internal::{Policy, Repeat, Standing, diagnostics, repeats};
use kernweld::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

/// With no timer, only calls release what is held.
fn holding(has_timer: bool, test: impl FnOnce(&Rig)) {
    let mut settings = settings(Level::Full);
    diagnostics(&mut settings).holding = Some(Policy { least_calls: 4, has_timer, ..Policy::default() });
    with(&settings, test);
}

fn only_repeat(rig: &Rig) -> Repeat {
    let [repeat] = <[Repeat; 1]>::try_from(repeats(&rig.device)).unwrap();
    repeat
}

/// Submits the operations and waits, until they are a round that has run as a graph.
fn teach(rig: &Rig, operations: &[Operation]) {
    for _ in 0..4 {
        operations.iter().for_each(|operation| rig.submit(operation.clone()));
        rig.stream.synchronize().unwrap();
    }
    assert_eq!(only_repeat(rig).held, 1);
}

#[test]
fn by_default_a_run_is_held_once_it_has_come_often_and_never_at_level_0() {
    for (level, never_holds, held) in [(Level::Full, false, 4), (Level::Full, true, 0), (Level::Plain, false, 0)] {
        let mut settings = settings(level);
        settings.never_holds = never_holds;
        with(&settings, |rig| {
            let cell = rig.cell(0);
            for _ in 0..12 {
                (0..64).for_each(|amount| rig.submit(rig.add(&cell, amount)));
                rig.stream.synchronize().unwrap();
            }
            assert_eq!(value(&cell), 12 * 63 * 32);
            // The timer may have cut some short.
            assert_eq!(repeats(&rig.device).iter().map(|it| it.held + it.departures).sum::<u64>().min(4), held);
        });
    }
}

#[test]
fn a_loop_with_no_wait_a_counter_and_swapped_buffers_is_held() {
    holding(false, |rig| {
        let cells = [rig.cell(1), rig.cell(0)];
        for step in 0..6000 {
            let (to, from) = (&cells[1 - step as usize % 2], &cells[step as usize % 2]);
            rig.submit(Operation::kernel(&rig.affine(), ONE, (to, from, 3, step)).unwrap());
        }
        assert_eq!(value(&cells[0]), (0..6000).fold(1u32, |sum, step| sum.wrapping_mul(3).wrapping_add(step)));
        let repeat = only_repeat(rig);
        assert!(repeat.held * repeat.calls as u64 > 1800, "{repeat}");
    });
}

#[test]
fn one_launch_between_copies_to_the_host_is_let_through_and_says_so() {
    holding(false, |rig| {
        let cell = rig.cell(0);
        for step in 1..10 {
            rig.submit(rig.add(&cell, 1));
            assert_eq!(value(&cell), step);
        }
        let repeat = only_repeat(rig);
        assert!(
            repeat.standing == Standing::TooShort && repeat.to_string().contains("1 × affine), ended by"),
            "{repeat}"
        );
    });
}

#[test]
fn a_small_copy_to_pinned_memory_is_the_last_call_of_its_round_and_is_never_put_off() {
    holding(false, |rig| {
        let (cell, answer) = (rig.cell(0), rig.device.allocate_bytes(4, MemoryKind::Pinned).unwrap());
        for step in 1..=10 {
            let operations = [rig.add(&cell, 1), rig.add(&cell, 2), rig.copy(answer, cell.address(), 1)];
            operations.into_iter().for_each(|operation| rig.submit(operation));
            // SAFETY: it is pinned memory that lives as long as the rig.
            spin(|| unsafe { AtomicU32::from_ptr(answer as *mut u32) }.load(Acquire) == 3 * step);
        }
        let repeat = only_repeat(rig);
        assert_eq!((repeat.calls, repeat.held, repeat.census["copy to the host"]), (3, 7, 1));
    });
}

#[test]
fn a_host_that_polls_gets_its_result_with_no_further_call() {
    holding(true, |rig| {
        let flag = rig.device.allocate_bytes(4, MemoryKind::Pinned).unwrap();
        let operations = [rig.store(flag, 7), rig.store(flag, 8)];
        spin(|| {
            operations.iter().for_each(|operation| rig.submit(operation.clone()));
            rig.stream.synchronize().unwrap();
            repeats(&rig.device).iter().any(|repeat| repeat.held > 0)
        });
        rig.submit(rig.store(flag, 9));
        // SAFETY: it is pinned memory that lives as long as the rig.
        spin(|| unsafe { AtomicU32::from_ptr(flag as *mut u32) }.load(Acquire) == 9);
        assert_eq!(repeats(&rig.device)[0].departures.min(1), 1);
    });
}

#[test]
fn nothing_is_held_behind_a_host_function_or_with_a_kernel_that_polls() {
    holding(false, |rig| {
        let (cell, flag) = (rig.zeros(1), rig.words(&[1]));
        let operations = [rig.digit(cell, 1), rig.digit(cell, 2)];
        teach(rig, &operations);
        let gate = Gate::shut(&rig.stream);
        operations.into_iter().for_each(|operation| rig.submit(operation));
        gate.holds(only_repeat(rig).standing == Standing::MayBlock);
        drop(gate);
        for _ in 0..6 {
            rig.stream.synchronize().unwrap();
            rig.submit(rig.kernel("await_flag", 1, &[Address(cell), Address(flag)]));
            rig.submit(rig.store(cell, 0));
        }
        assert!(matches!(&repeats(&rig.device)[1], Repeat { standing: Standing::MayBlock, held: 0, .. }));
    });
}

#[test]
fn a_wait_for_what_can_block_is_not_moved_ahead_of_earlier_work() {
    holding(false, |rig| {
        let (other, event) = (rig.non_blocking_stream(), rig.device.event().unwrap());
        let flag = rig.device.allocate_bytes(8, MemoryKind::Pinned).unwrap();
        for round in 1..8 {
            let gate = (round == 7).then(|| Gate::shut(&other));
            other.record(&event).unwrap();
            rig.device.event().unwrap().is_complete().unwrap();
            rig.submit(rig.store(flag, round));
            rig.stream.wait(&event).unwrap();
            rig.submit(rig.store(flag + 4, round));
            // SAFETY: it is pinned memory that lives as long as the rig.
            spin(|| unsafe { AtomicU32::from_ptr(flag as *mut u32) }.load(Acquire) == round);
            gate.iter().for_each(|gate| gate.holds(true));
            drop(gate);
            rig.stream.synchronize().unwrap();
        }
        assert_eq!((only_repeat(rig).held, only_repeat(rig).departures), (3, 1));
    });
}

#[test]
fn work_that_is_held_outlives_its_stream_its_module_and_its_device() {
    let done = Arc::new(AtomicU32::new(0));
    holding(true, |rig| {
        // SAFETY: the test keeps the word until it has been written for the last time.
        let word = unsafe { internal::register(&rig.device, done.as_ptr() as u64, 4) }.unwrap();
        spin(|| {
            [1, 2].into_iter().for_each(|value| rig.submit(rig.store(word, value)));
            rig.stream.synchronize().unwrap();
            repeats(&rig.device).iter().any(|repeat| repeat.held > 0)
        });
        rig.submit(rig.store(word, 3));
    });
    spin(|| done.load(Acquire) == 3);
    std::mem::forget(done);
}

#[test]
fn a_round_keeps_no_buffer_alive_and_does_not_outlast_its_memory() {
    holding(false, |rig| {
        let (first, second) = (rig.cell(1), rig.cell(2));
        let address = first.address();
        teach(rig, &[Operation::copy(&second, &first).unwrap(), rig.add(&second, 1)]);
        drop(first);
        assert!(internal::allocation_at(&rig.device, address).is_none());
        let third = rig.cell(5);
        rig.submit(Operation::copy(&second, &third).unwrap());
        rig.submit(rig.add(&second, 1));
        assert_eq!(value(&second), 6);
    });
}

#[test]
fn a_fault_in_a_round_is_reported_on_its_own_stream_and_names_its_kernels() {
    let test = || {
        holding(false, |rig| {
            let (other, cell, condition) = (rig.non_blocking_stream(), rig.zeros(1), rig.zeros(1));
            for round in 0..6 {
                rig.write(condition, &[u32::from(round == 5)]);
                rig.submit(rig.store(cell, 1));
                other.submit(&rig.kernel("trap_if", 1, &[Address(condition)])).unwrap();
                if round < 5 {
                    rig.device.synchronize().unwrap();
                }
            }
            assert_eq!(only_repeat(rig).held, 3);
            refused(
                other.synchronize(),
                ErrorKind::Fault,
                if device_kind() == DeviceKind::Cpu { "trap_if" } else { "" },
            );
        })
    };
    in_own_process(&[], test).into_iter().for_each(|output| assert!(output.status.success(), "{output:?}"));
}
