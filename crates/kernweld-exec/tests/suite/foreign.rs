//! Graphs that another runtime has instantiated, and comparing plans with them.

use crate::rig::*;
use kernweld_device::*;
use kernweld_exec::{Executable, ForeignGraph, Inspect, LibraryCall, LibraryCalls, Settings, pointers};
use kernweld_graph::FlatNode;
use kernweld_inspect::verification::Comparison;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A runtime whose opaque nodes are work that only it knows.
struct Stranger {
    device: Arc<dyn Device>,
    whole: Arc<dyn Prebuilt>,
    hidden: BTreeMap<u32, Work<KernelRef>>,
    /// What it adds to the end of every plan.
    fault: Option<Work<KernelRef>>,
    runs_alone: AtomicUsize,
}

pub fn line(works: impl IntoIterator<Item = Work<KernelRef>>) -> Vec<Command<KernelRef>> {
    let command = |(index, work): (u32, _)| {
        let after = index.checked_sub(1).map(|from| Edge { from, kind: EdgeKind::Full }).into_iter().collect();
        Command { work, after, nodes: [index].into_iter().collect() }
    };
    (0..).zip(works).map(command).collect()
}

impl Original for Stranger {
    fn whole(&self) -> &Arc<dyn Prebuilt> {
        &self.whole
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>) -> Result<Arc<dyn Prebuilt>> {
        let work = |command: Command<KernelRef>| match command.nodes[..] {
            [node] if self.hidden.contains_key(&node) => self.hidden[&node].clone(),
            _ => command.work,
        };
        self.device.prebuild(line(commands.into_iter().map(work).chain(self.fault.clone())), namer())
    }

    fn with_handles(&self, _: Vec<Command<KernelRef>>, _: u64, _: u32) -> Result<Arc<dyn Prebuilt>> {
        unreachable!("it has no conditional nodes")
    }

    fn alone(&self, node: u32) -> Result<Arc<dyn Prebuilt>> {
        self.runs_alone.fetch_add(1, SeqCst);
        self.device.prebuild(line([self.hidden[&node].clone()]), namer())
    }
}

const MIDDLE: u32 = 3;
const LAUNCHES: usize = 5;

struct Outcome {
    comparisons: Vec<Comparison>,
    runs_alone: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Middle {
    LibraryCall,
    OtherOpaque,
    Atomic,
}

/// Verifies six steps around `middle`, and checks that the program's state is the original's.
fn verify(middle: Middle, is_faulty: bool) -> Outcome {
    let (rig, log) = (Rig::new(), tempfile::NamedTempFile::new().unwrap());
    let [ours, theirs] = [(); 2].map(|()| [rig.buffer(), rig.buffer()]);
    // Only the middle node names the second buffer.
    let steps = |[first, second]: [u64; 2]| {
        Vec::from_iter((0..7).map(|at| match (at, middle) {
            (MIDDLE, Middle::Atomic) => Work::Kernel(kernel("ticket", 1, 1, &[second], None)),
            (MIDDLE, _) => step(second, second, 1),
            _ => step(first, first, at),
        }))
    };
    let (works, mut graph) = (steps(ours), chain(steps(ours)));
    if middle != Middle::Atomic {
        graph.nodes[MIDDLE as usize] = FlatNode::Opaque;
    }
    let stranger = Arc::new(Stranger {
        device: rig.device.clone(),
        whole: rig.device.prebuild(line(works.iter().map(|work| rig.on_device(work))), namer()).unwrap(),
        hidden: [(MIDDLE, rig.on_device(&works[MIDDLE as usize]))].into(),
        fault: is_faulty.then(|| rig.on_device(&fill(ours[0] + 8, 1, u32::MAX))),
        runs_alone: 0.into(),
    });
    let calls = LibraryCalls::from_iter(
        (middle == Middle::LibraryCall)
            .then(|| (MIDDLE, LibraryCall { words: pointers(&works[MIDDLE as usize]), effects: None })),
    );
    let inspect = Inspect { verify: Some(log.path().into()), ..Inspect::default() };
    let engine = rig.engine(Settings { wait: true, inspect, ..Settings::default() });
    let (kernels, original) = (rig.kernels.clone(), stranger.clone());
    let (control, allocated, temporaries, is_updated, repeat) = Default::default();
    let foreign = ForeignGraph {
        graph,
        kernels,
        original,
        library_calls: calls,
        control,
        allocated,
        temporaries,
        is_updated,
        repeat,
    };
    let mut executable = Executable::foreign(&engine, foreign, Arc::new(|_| None)).unwrap();
    for _ in 0..LAUNCHES {
        // SAFETY: the rig's memory is never freed.
        unsafe { executable.launch_foreign(&rig.queue, None).unwrap() };
        steps(theirs).iter().for_each(|work| rig.submit(work));
    }
    assert_eq!(ours.map(|buffer| rig.read(buffer)), theirs.map(|buffer| rig.read(buffer)));
    let lines = std::fs::read_to_string(log.path()).unwrap();
    let comparisons: Vec<Comparison> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(comparisons.len(), LAUNCHES);
    Outcome { comparisons, runs_alone: stranger.runs_alone.load(SeqCst) }
}

#[test]
fn a_plan_with_a_library_call_is_compared_whole_over_that_calls_memory_too() {
    let Outcome { comparisons, runs_alone } = verify(Middle::LibraryCall, false);
    assert_eq!(runs_alone, 0);
    for found in comparisons {
        assert!(found.difference.is_none() && found.omissions.is_empty(), "{found:?}");
        assert!(found.bytes == 8 * WORDS as u64 && found.changed_bytes >= 2 * WORDS as u64, "{found:?}");
    }
}

#[test]
fn any_other_opaque_node_runs_once_a_launch_and_the_plan_is_compared_on_both_sides() {
    let Outcome { comparisons, runs_alone } = verify(Middle::OtherOpaque, false);
    assert_eq!(runs_alone, LAUNCHES);
    assert!(comparisons.iter().all(|found| found.difference.is_none() && found.bytes == 8 * WORDS as u64));
}

#[test]
fn a_wrong_plan_is_caught_and_never_reaches_the_program() {
    for middle in [Middle::LibraryCall, Middle::OtherOpaque] {
        for found in verify(middle, true).comparisons {
            assert!(found.difference.as_ref().is_some_and(|what| what.contains("with 0xff for")), "{found:?}");
        }
    }
}

#[test]
fn a_launch_with_atomics_is_left_out_only_once_the_plan_has_differed() {
    assert!(
        verify(Middle::Atomic, false).comparisons.iter().all(|found| found.omissions.is_empty() && found.bytes > 0)
    );
    for found in verify(Middle::Atomic, true).comparisons {
        assert!(found.omissions.len() == 1 && found.omissions[0].contains("ticket"), "{found:?}");
    }
}

#[test]
fn a_plan_outlives_memory_that_the_graph_no_longer_names() {
    let rig = Rig::new();
    let [old, new] = [(); 2].map(|()| rig.buffer());
    let steps = |buffer| Vec::from_iter((0..3).map(|_| step(buffer, buffer, 1)));
    let whole = rig.device.prebuild(line([]), namer()).unwrap();
    let stranger = Stranger { device: rig.device.clone(), whole, hidden: [].into(), fault: None, runs_alone: 0.into() };
    let (engine, graph) = (rig.engine(Settings { wait: true, ..Settings::default() }), chain(steps(old)));
    let (kernels, stranger) = (rig.kernels.clone(), Arc::new(stranger));
    let foreign = ForeignGraph {
        repeat: None,
        graph,
        kernels,
        original: stranger,
        library_calls: [].into(),
        control: None,
        allocated: [].into(),
        temporaries: [].into(),
        is_updated: false,
    };
    let mut executable = Executable::foreign(&engine, foreign, Arc::new(|_| None)).unwrap();
    let plan = executable.plan();
    rig.allocations.set(kernweld_compiler::Allocation { range: old..old, host_visible: false });
    (0..).zip(steps(new)).for_each(|(node, work)| executable.set_work(node, work));
    // SAFETY: the rig's memory is never freed.
    unsafe { executable.launch_foreign(&rig.queue, None).unwrap() };
    assert!(Arc::ptr_eq(&executable.plan(), &plan) && rig.read(new) == [13; WORDS] && rig.read(old) == [0; WORDS]);
}
