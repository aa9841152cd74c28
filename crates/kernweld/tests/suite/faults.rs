//! Work that fails while it runs.

use crate::harness::*;
use kernweld::*;

/// A fault ruins a GPU's context, so there each setting needs a process of its own.
fn faulting(test: impl Fn(&Rig)) {
    const SETTING: &str = "KERNWELD_SUITE_SETTING";
    if device_kind() == DeviceKind::Cpu {
        return at_every_level(test);
    }
    for index in 0..every_setting().len() {
        let body = || with(&every_setting()[std::env::var(SETTING).unwrap().parse::<usize>().unwrap()], &test);
        let Some(ended) = in_own_process(&[(SETTING, &index.to_string())], body) else { return };
        assert!(ended.status.success(), "{ended:?}");
    }
}

/// Runs `culprit` in the middle of a child graph, and checks the error.
fn blames(rig: &Rig, culprit: Operation, kind: ErrorKind) {
    let log = rig.zeros(1);
    let inner = chain([rig.digit(log, 2), culprit.labelled("culprit")]).0;
    let executable = rig.instantiate(&chain([rig.digit(log, 1), child(&inner), rig.digit(log, 3)]).0);
    let result = executable.launch(&rig.stream).and_then(|()| rig.stream.synchronize());
    assert!(refused(result, kind, "node 1/1 (kernel ").to_string().contains("culprit"));
    if device_kind() == DeviceKind::Cpu {
        rig.run(&chain([rig.store(log, 4), rig.digit(log, 2)]).0);
        assert_eq!(rig.word(log), 42);
    }
}

#[test]
fn a_trap_names_its_node() {
    faulting(|rig| blames(rig, rig.kernel("trap_if", 1, &[Address(rig.words(&[1]))]), ErrorKind::Fault));
}

#[test]
fn a_wild_address_names_its_node() {
    faulting(|rig| blames(rig, rig.store(0x40, 1), ErrorKind::IllegalAddress));
}

#[test]
fn a_panic_in_a_host_node_is_an_error() {
    at_every_level(|rig| {
        let cell = rig.zeros(1);
        let executable = rig.instantiate(&chain([rig.store(cell, 1), Operation::host(|| panic!("no {}", "luck"))]).0);
        executable.launch(&rig.stream).unwrap();
        refused(rig.stream.synchronize(), ErrorKind::Fault, "no luck");
        rig.submit(rig.digit(cell, 2));
        assert_eq!(rig.word(cell), 12);
    });
}

#[test]
fn the_fault_of_a_dropped_stream_is_still_reported() {
    once(|rig| {
        rig.non_blocking_stream().submit(&Operation::host(|| panic!("left behind"))).unwrap();
        // Making a stream clears away those that have finished.
        (0..20).for_each(|_| rig.device.stream().unwrap().synchronize().unwrap());
        refused(rig.device.synchronize(), ErrorKind::Fault, "left behind");
        rig.device.synchronize().unwrap();
    });
}

#[test]
fn a_fault_in_a_body_names_its_node() {
    faulting(|rig| {
        let flag = rig.cell(1);
        let trap = rig.kernel("trap_if", 1, &[Address(flag.address())]);
        let graph = Sequence::new().fill(&flag, 1).run_while(&flag, |body| _ = body.fill(&flag, 2).then(&trap)).build();
        let executable = rig.instantiate(&graph.unwrap());
        let result = executable.launch(&rig.stream).and_then(|()| rig.stream.synchronize());
        refused(result, ErrorKind::Fault, "node 1/1 (kernel trap_if)");
    });
}

#[test]
fn a_fault_in_a_pipeline_reaches_its_handler_and_names_its_command() {
    faulting(|rig| {
        let (pipeline, queue) = (Pipeline::new(PipelineKind::Compute, "risky", 2), rig.device.command_queue().unwrap());
        pipeline.push(&rig.store(rig.zeros(1), 1)).and(pipeline.push(&rig.store(0x40, 1))).unwrap();
        pipeline.complete();
        let (sender, outcomes) = std::sync::mpsc::channel();
        let execution = Execution::new().offset(1).on_completion(move |outcome| sender.send(outcome).unwrap());
        refused(queue.execute(&pipeline, execution.blocking()), ErrorKind::IllegalAddress, "\"risky\"");
        refused(outcomes.recv().unwrap(), ErrorKind::IllegalAddress, "command 1");
    });
}
