//! The first-use check. Code imported from PTX stands for lifted code, which only an NVIDIA GPU may run.

use crate::rig::*;
use kernweld_compiler::Kernel;
use kernweld_device::{FlatGraph, Launch, MemoryKind, Module, Work};
use kernweld_exec::{Cubin, Executable, Foreign, LoadedKernel, Origin, Plant, Settings, Source, Standing};
use kernweld_graph::{FlatNode, KernelId};
use std::sync::Arc;

const PTX: &str = include_str!("proof.ptx");

/// More than a kernel that stays undecided is given.
const ENOUGH_LAUNCHES: usize = 8;

pub struct Variables(pub Arc<dyn Module>);

impl Origin for Variables {
    fn cubin(&self) -> Result<Cubin, String> {
        unreachable!("its code is given")
    }

    fn variable(&self, name: &str) -> Option<u64> {
        self.0.variable(name).ok().map(|place| place.start)
    }

    fn ptx(&self) -> Result<Kernel, String> {
        Err("it has no PTX".into())
    }
}

/// A graph that launches one kernel twice, on two buffers.
struct Case {
    rig: Rig,
    executable: Executable,
    to: u64,
    from: u64,
}

struct Setup<'a> {
    kernel: &'a str,
    /// A change to the PTX from which the lifted code is made.
    edit: (&'a str, &'a str),
    to_bytes: usize,
    is_lifted: bool,
    settings: Settings,
}

fn setup(kernel: &str) -> Setup<'_> {
    let settings = Settings { wait: true, ..Settings::default() };
    Setup { kernel, edit: ("", ""), to_bytes: 4 * WORDS, is_lifted: false, settings }
}

impl Setup<'_> {
    fn planted(mut self, fault: Plant) -> Self {
        self.settings.plant = Some(fault);
        self
    }

    fn build(&self) -> Case {
        self.build_as(|work| chain([work.clone(), work]))
    }

    fn build_as(&self, graph: impl FnOnce(Work) -> FlatGraph) -> Case {
        let rig = Rig::new();
        let (engine, module) = (rig.engine(self.settings.clone()), load(&*rig.device, PTX, None).unwrap());
        let (start, (old, new)) = (PTX.find(&format!(".entry {}(", self.kernel)).unwrap(), self.edit);
        assert!(PTX[start..].contains(old));
        let edited = kernweld_ptx::parse(&[&PTX[..start], &PTX[start..].replacen(old, new, 1)].concat()).unwrap();
        let mut code = kernweld_ir::ptx::import(&edited, self.kernel).unwrap().kernel;
        code.header.is_lifted = self.is_lifted;
        let source = Source::Foreign(Foreign::standing_for(&engine, code, None, Variables(module.clone())));
        let kernels = [(KernelId(0), LoadedKernel { source, code: module.kernel(self.kernel).unwrap() })];

        let to = rig.allocate(self.to_bytes, MemoryKind::Device) + (self.to_bytes - 4 * WORDS) as u64;
        let from = rig.buffer();
        let work = Work::Kernel(Launch { kernel: KernelId(0), ..kernel("add", 1, WORDS as u32, &[to, from], None) });
        let executable = Executable::new(&engine, graph(work), kernels.into(), namer()).unwrap();
        Case { rig, executable, to, from }
    }
}

impl Case {
    fn launch(&mut self, times: usize) -> Standing {
        (0..times).for_each(|_| self.rig.launch(&mut self.executable));
        self.executable.summary().kernels.remove(0).standing
    }

    fn fused_runs(&mut self) -> u64 {
        self.executable.summary().fused_runs
    }

    fn memory(&self) -> [Vec<u32>; 2] {
        [self.to, self.from].map(|buffer| self.rig.read(buffer))
    }
}

/// The memory after so many launches of the original alone.
fn alone(kernel: &str, launches: usize) -> [Vec<u32>; 2] {
    let settings = Settings { level: kernweld_compiler::Level::Plain, ..Settings::default() };
    let mut case = Setup { settings, ..setup(kernel) }.build();
    case.launch(launches);
    case.memory()
}

#[track_caller]
fn assert_refused(standing: Standing, why: &str) {
    assert!(
        matches!(&standing, Standing::Refused(reason) | Standing::Undecided(reason) if reason.contains(why)),
        "{standing:?}"
    );
}

#[test]
fn right_code_is_proven_at_the_first_launch_and_only_then_used() {
    let expected = alone("mix", 3);
    // The second is too large to be copied whole.
    for to_bytes in [4 * WORDS, 5 << 20] {
        let mut case = Setup { to_bytes, ..setup("mix") }.build();
        assert_eq!((case.launch(0), case.launch(1), case.fused_runs()), (Standing::Lifted, Standing::Proven, 0));
        case.launch(2);
        assert_eq!((case.fused_runs(), case.memory()), (2, expected.clone()));
    }
}

#[test]
fn nvidias_assembler_takes_the_twins() {
    let folder = tempfile::tempdir().unwrap();
    let mut dumping = setup("mix");
    dumping.settings.dump = Some(folder.path().into());
    assert_eq!(dumping.build().launch(1), Standing::Proven);
    let files = Vec::from_iter(std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()));
    assert!(files.iter().any(|file| std::fs::read_to_string(file).unwrap().contains("kernweld_place")));
    for file in files {
        let assembled = std::process::Command::new("ptxas").args(["-arch=sm_90", "-o", "/dev/null"]).arg(file).output();
        assert!(assembled.as_ref().is_ok_and(|it| it.status.success()), "{assembled:?}");
    }
}

#[test]
fn each_planted_fault_is_found_and_never_touches_the_programs_memory() {
    let expected = alone("mix", ENOUGH_LAUNCHES);
    for (fault, why) in [
        (Plant::WrongOperation, "gave other bytes"),
        (Plant::DroppedStore, "left bytes that the original changed"),
        (Plant::WildAddress, "in no allocation"),
        (Plant::EndlessLoop, "looped over"),
    ] {
        let mut case = setup("mix").planted(fault).build();
        assert_refused(case.launch(ENOUGH_LAUNCHES), why);
        assert_eq!(case.memory(), expected, "{fault:?}");
    }
}

#[test]
fn a_twin_that_leaves_its_shared_memory_traps_or_is_misaligned_is_stopped() {
    for (edit, why) in [
        (("[%rd11]", "[%rd11+4]"), "shared or local"),
        (("[%rd11]", "[%rd11+-4]"), "shared or local"),
        (("[%rd13]", "[%rd13+2]"), "misaligned"),
        (("[%rd13]", "[%rd13+4]"), "in no allocation"),
        (("ret;", "trap;"), "trapped"),
    ] {
        assert_refused(Setup { edit, ..setup("mix") }.build().launch(1), why);
    }
}

#[test]
fn a_kernel_that_rewrites_the_same_bytes_is_judged_on_scrambled_copies() {
    let settled = |setup: Setup| {
        let mut case = setup.build();
        case.rig.submit(&fill(case.to, WORDS, 7));
        case.rig.submit(&fill(case.from + 2 * WORDS as u64, WORDS / 2, 5));
        let (before, standing) = (case.memory(), case.launch(1));
        assert_eq!(case.memory(), before);
        standing
    };
    assert_eq!(settled(setup("settle")), Standing::Proven);
    assert_refused(settled(setup("settle").planted(Plant::DroppedStore)), "in scrambled memory");
}

#[test]
fn a_kernel_that_adds_zeros_is_judged_on_made_up_numbers() {
    let on_zeros = |edit| {
        let mut case = Setup { edit, ..setup("accumulate") }.build();
        [case.to, case.from].into_iter().for_each(|buffer| case.rig.submit(&fill(buffer, WORDS, 0)));
        let standing = case.launch(1);
        assert_eq!(case.memory(), [[0; WORDS]; 2]);
        standing
    };
    assert_eq!(on_zeros(("", "")), Standing::Proven);
    assert_refused(on_zeros(("0f3F000000", "0f3F000100")), "in scrambled memory");
}

#[test]
fn a_kernel_that_changes_nothing_is_never_proven() {
    let mut case = setup("idle").build();
    for launches in [1, ENOUGH_LAUNCHES] {
        assert!(matches!(case.launch(launches), Standing::Undecided(why) if why.contains("changed no byte")));
    }
}

#[test]
fn a_kernel_that_was_undecided_is_tried_again_for_the_next_process() {
    let (cache, mut idle) = (tempfile::tempdir().unwrap(), setup("idle"));
    idle.settings.cache = Some(cache.path().into());
    idle.build().launch(ENOUGH_LAUNCHES);
    eventually(|| matches!(idle.build().launch(0), Standing::Undecided(_)));

    let mut busy = idle.build();
    busy.rig.submit(&fill(busy.from, WORDS, 99));
    busy.launch(2);
    assert!(!busy.executable.is_at_rest());
    busy.launch(300);
    drop(busy);
    eventually(|| idle.build().launch(0) == Standing::Proven);
}

#[test]
fn pointers_in_memory_are_followed() {
    let mut case = setup("follow").build();
    let hidden = case.rig.buffer();
    case.rig.write(case.to, &hidden.to_le_bytes());
    assert_eq!(case.launch(1), Standing::Proven);
    assert_eq!(case.rig.read(hidden), [2; WORDS]);
}

#[test]
fn order_is_allowed_for_only_where_atomics_leave_it_open() {
    let reversed = ("%tid.x;", "%tid.x; xor.b32 %r1, %r1, 63;");
    for kernel in ["total", "queue"] {
        assert_eq!(Setup { edit: reversed, ..setup(kernel) }.build().launch(1), Standing::Proven, "{kernel}");
    }
    assert_refused(Setup { edit: ("%r1, 3;", "%r1, 4;"), ..setup("total") }.build().launch(1), "other bytes");
    // The integers beside the sum are out by one, which as floats is very little.
    assert_refused(setup("total").planted(Plant::WrongOperation).build().launch(1), "other bytes");
    assert_refused(setup("queue").planted(Plant::WrongOperation).build().launch(1), "other bytes");
}

#[test]
fn a_kernel_that_polls_stays_as_it_is_and_the_cpu_device_refuses_lifted_code() {
    assert_refused(setup("await").build().launch(1), "polls");
    if !on_gpu() {
        assert_refused(Setup { is_lifted: true, ..setup("mix") }.build().launch(1), "the CPU device never runs");
    }
}

#[test]
fn a_verdict_is_remembered_and_a_later_check_on_other_data_takes_it_back() {
    let cache = tempfile::tempdir().unwrap();
    let mut wrong_when_99 = Setup { edit: (", 7;", ", 7; min.u32 %r4, %r4, 99;"), ..setup("settle") };
    wrong_when_99.settings.cache = Some(cache.path().into());
    assert_eq!(wrong_when_99.build().launch(1), Standing::Proven);
    eventually(|| wrong_when_99.build().launch(0) == Standing::Proven);

    let mut case = wrong_when_99.build();
    case.rig.submit(&fill(case.from, WORDS, 99));
    assert_eq!((case.launch(2), case.fused_runs()), (Standing::Proven, 2));
    assert_refused(case.launch(300), "failed its check");
    assert_eq!(case.rig.read(case.to), [106; WORDS]);
    drop(case);
    eventually(|| matches!(wrong_when_99.build().launch(0), Standing::Refused(_)));
}

#[test]
fn nodes_that_wait_for_each_other_still_end() {
    // NVIDIA's driver calls one host function at a time.
    if on_gpu() {
        return;
    }
    let mut case = setup("mix").build_as(|work| {
        let mut graph = FlatGraph::default();
        let (waiter, other) = (graph.push(FlatNode::Opaque, []), graph.push(FlatNode::Opaque, []));
        let checked = graph.push(FlatNode::Work(work.clone()), [other]);
        let opener = graph.push(FlatNode::Opaque, [checked]);
        graph.push(FlatNode::Work(work), [waiter, opener]);
        graph
    });
    let mut gate = None;
    launch_on(&mut case.executable, &case.rig.queue, |node, queue| {
        match node {
            0 => gate = Some(Gate::on(queue)),
            3 => {
                let gate = parking_lot::Mutex::new(gate.take());
                queue.call(Arc::new(move || {
                    gate.lock().take();
                    Ok(())
                }))?;
            }
            _ => {}
        }
        Ok(())
    });
    assert_eq!(case.memory(), alone("mix", 1));
}
