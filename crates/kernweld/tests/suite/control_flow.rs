//! If and while nodes.

use crate::harness::*;
use kernweld::*;

/// A loop that runs `body` `times` times.
fn repeat(rig: &Rig, steps: &mut Sequence, times: u32, body: impl FnOnce(&mut Sequence)) {
    let left = rig.cell(0);
    steps.fill(&left, times).run_while(&left, |steps| {
        body(steps);
        steps.then(&rig.add(&left, -1));
    });
}

#[test]
fn conditions_are_read_when_the_node_is_reached() {
    at_every_level(|rig| {
        let (log, given, left) = (rig.cell(0), rig.cell(0), rig.cell(0));
        let graph = Sequence::new()
            .fill(&log, 1)
            .copy(&left, &given)
            .run_if(&left, |body| _ = body.then(&rig.append(&log, 2)))
            .run_while(&left, |body| _ = body.then(&rig.append(&log, 3)).then(&rig.add(&left, -1)))
            .run_if(&given, |_| ())
            .then(&rig.append(&log, 4))
            .build();
        let executable = rig.instantiate(&graph.unwrap());
        for (times, expected) in [(3, 123334), (0, 14), (1, 1234)] {
            given.write(&[times]).unwrap();
            rig.launch(&executable);
            assert_eq!(value(&log), expected);
        }
    });
}

#[test]
fn loops_nest_and_go_into_clones_children_and_captures() {
    at_every_level(|rig| {
        let (total, mut steps) = (rig.cell(0), Sequence::new());
        let (yes, no) = (rig.cell(0x100), rig.cell(0));
        repeat(rig, &mut steps, 3, |outer| {
            let mut inner = Sequence::new();
            repeat(rig, &mut inner, 4, |body| {
                body.run_if(&yes, |body| _ = body.then(&rig.add(&total, 1)));
                body.run_if(&no, |body| _ = body.then(&rig.add(&total, 1000)));
            });
            outer.child(&inner.build().unwrap()).then(&rig.add(&total, 100));
        });
        let graph = steps.build().unwrap();
        let parent = Sequence::new().child(&graph.try_clone().unwrap()).child(&graph).build().unwrap();
        let submit =
            |stream: &Stream| graph.nodes().into_iter().try_for_each(|node| stream.submit(&graph.operation(node)?));
        [&parent, &rig.stream.capture(submit).unwrap()].into_iter().for_each(|graph| rig.run(graph));
        assert_eq!(value(&total), 3 * 312);
        let drawing = graph.to_dot();
        assert_eq!(["WHILE", "IF", "subgraph"].map(|word| drawing.matches(word).count()), [2, 2, 6]);
    });
}

#[test]
fn bodies_are_compiled() {
    let launches = [Level::Plain, Level::Full].map(|level| {
        let mut settings = settings(level);
        if device_kind() == DeviceKind::Cpu {
            internal::diagnostics(&mut settings).plan_for =
                internal::target_named("sm_90").filter(|_| level == Level::Full);
        }
        with(&settings, |rig| {
            let (total, mut steps) = (rig.cell(0), Sequence::new());
            repeat(rig, &mut steps, 5, |body| (0..20).for_each(|_| _ = body.then(&rig.add(&total, 1))));
            let executable = rig.instantiate(&steps.build().unwrap());
            let launches = executable.launches();
            rig.launch(&executable);
            assert_eq!(value(&total), 100);
            launches
        })
    });
    assert!(launches[0] == 22 && launches[1] < 5, "{launches:?}");
}

#[test]
fn bodies_follow_parameters_and_updates() {
    at_every_level(|rig| {
        let (total, on, off) = (rig.cell(0), rig.cell(1), rig.cell(0));
        let (amount, switch) = (Parameter::<u32>::new("amount", 1), Parameter::<View<u32>>::new("switch", &on));
        let add = |body: &mut Sequence| _ = body.launch(&rig.affine(), ONE, (&total, &total, 1, &amount));
        let graph = |times| {
            let mut steps = Sequence::new();
            repeat(rig, &mut steps, times, add);
            steps.run_if(&switch, |body| repeat(rig, body, 10, add)).build().unwrap()
        };
        let first = graph(2);
        let executable = rig.instantiate(&first);
        let other_body = Sequence::new().then(&rig.add(&total, 500)).then(&rig.add(&total, 500)).build().unwrap();
        let changes: [(&dyn Fn() -> Result<()>, _); 5] = [
            (&|| Ok(()), 12),
            (&|| executable.bind(&amount, 3), 36),
            (&|| executable.bind(&switch, &off), 6),
            (&|| executable.update(&graph(4)), 14),
            (&|| executable.set(first.nodes()[2], &Operation::run_if(&on, &other_body)?), 1004),
        ];
        for (change, expected) in changes {
            total.write(&[0]).and_then(|()| change()).unwrap();
            rig.launch(&executable);
            assert_eq!(value(&total), expected);
        }
        let as_loop = Operation::run_while(&off, &other_body).unwrap();
        refused(executable.set(first.nodes()[2], &as_loop), ErrorKind::InvalidValue, "from if to while");
    });
}

#[test]
fn what_the_device_cannot_decide_is_refused() {
    once(|rig| {
        let (flags, host, nothing) = (rig.device.zeroed::<u32>(2).unwrap(), [0u32], Graph::new());
        let (flag, event) = (flags.slice(..1), rig.device.event().unwrap());
        let pageable = rig.copy(flag.address(), host.as_ptr() as u64, 1);
        for operation in [Operation::host(|| ()), Operation::record(&event), Operation::wait(&event), pageable] {
            let body = chain([Operation::empty(), child(&chain([operation]).0)]).0;
            refused(Operation::run_while(&flag, &body), ErrorKind::Unsupported, "its node 1 (");
        }
        let allocating = chain([internal::graph_allocation(&rig.device, 4).unwrap().0]).0;
        refused(Operation::run_if(&flag, &allocating), ErrorKind::Unsupported, "allocates");
        refused(Operation::run_if(&flags, &nothing), ErrorKind::InvalidValue, "one element");
        for address in [0, flag.address() + 2, host.as_ptr() as u64, u64::MAX - 3] {
            // SAFETY: the operation never runs.
            refused(
                unsafe { Operation::raw_while(&rig.device, address, &nothing) },
                ErrorKind::InvalidValue,
                "condition",
            );
        }
        refused(
            rig.stream.submit(&Operation::run_if(&flag, &nothing).unwrap()),
            ErrorKind::Unsupported,
            "only in a graph",
        );
        let deepest = (0..16).fold(nothing, |body, _| chain([Operation::run_if(&flag, &body).unwrap()]).0);
        refused(Operation::run_if(&flag, &deepest), ErrorKind::TooLarge, "the limit is 16");
    });
}

#[test]
fn freeing_what_a_body_uses_is_noticed() {
    once(|rig| {
        let (flag, buffer) = (rig.cell(1), rig.zeros(1));
        let graph = Sequence::new().run_if(&flag, |body| _ = body.then(&rig.store(buffer, 1))).build();
        let executable = rig.instantiate(&graph.unwrap());
        rig.free(buffer).unwrap();
        refused(executable.launch(&rig.stream), ErrorKind::FreedMemory, "node 0 (if)");
    });
}
