//! Graphs whose conditions are set by lifted code. As in `proof`, code that is imported from PTX stands for that.

use crate::foreign::line;
use crate::proof::Variables;
use crate::rig::*;
use kernweld_device::*;
use kernweld_exec::{
    Branchings, CONDITION_WORDS, Controls, Executable, Foreign, ForeignControl, ForeignGraph, Inspect, LoadedKernel,
    Outcome, Settings, Source, Standing, Summary,
};
use kernweld_graph::{FlatNode, KernelId};
use kernweld_inspect::recording::Control;
use kernweld_inspect::verification::Comparison;
use std::sync::{Arc, OnceLock};

const PTX: &str = include_str!("setters.ptx");
const SETTER: KernelId = KernelId(100);
const WORDS_AT: u32 = 24;
const LAUNCHES: u32 = 6;
/// More than the host goes through, and than a lifted setter stores.
const ROUNDS: u32 = 20;

/// A runtime whose handles are a variable.
struct Driver {
    device: Arc<dyn Device>,
    branchings: Branchings,
    words: u64,
    handles: u64,
    /// The address of a word that is not zero.
    always: u64,
    take: KernelRef,
    whole: OnceLock<Arc<dyn Prebuilt>>,
}

impl Driver {
    /// The conditional nodes obey the words at `obeyed`.
    fn stages(
        &self,
        commands: &mut dyn Iterator<Item = Command<KernelRef>>,
        end: Option<u32>,
        obeyed: u64,
    ) -> Vec<Stage> {
        let mut stages = Vec::new();
        while let Some(command) = commands.next().filter(|it| end.is_none_or(|end| it.nodes[..] != [end])) {
            let opened = command.nodes.first().filter(|_| matches!(command.work, Work::Empty));
            stages.push(match opened.and_then(|node| self.branchings.get(node)) {
                Some(Branching { word, kind, markers }) => Stage::Conditional(Conditional {
                    condition: Condition { address: word - self.words + obeyed, repeats: *kind == BranchKind::While },
                    body: self.stages(commands, Some(markers[1]), obeyed),
                }),
                None => Stage::Commands(line([command.work])),
            });
        }
        stages
    }

    fn in_turn(&self, body: Vec<Stage>) -> Result<Arc<dyn Prebuilt>> {
        let condition = Condition { address: self.always, repeats: false };
        self.device.prebuild_conditional(Conditional { condition, body }, namer())
    }

    fn take(&self, to: u64, from: u64, most: u32) -> Work<KernelRef> {
        launch_of(&self.take, &kernel("add", 1, 1, &[to, from, most.into()], None).args)
    }
}

fn launch_of(kernel: &KernelRef, args: &Arc<[u8]>) -> Work<KernelRef> {
    let (kernel, args, attributes) = (kernel.clone(), args.clone(), LaunchAttributes::default());
    Work::Kernel(Launch { kernel, grid: [1; 3], block: [1; 3], shared_bytes: 0, args, attributes })
}

impl Original for Driver {
    fn whole(&self) -> &Arc<dyn Prebuilt> {
        self.whole.get().unwrap()
    }

    fn prebuild(&self, commands: Vec<Command<KernelRef>>) -> Result<Arc<dyn Prebuilt>> {
        self.in_turn(self.stages(&mut commands.into_iter(), None, self.words))
    }

    fn with_handles(&self, commands: Vec<Command<KernelRef>>, words: u64, most: u32) -> Result<Arc<dyn Prebuilt>> {
        let places = || self.branchings.iter().map(|(&first, it)| (first, it.word - self.words));
        let is_obeyed = |first| commands.iter().any(|it| it.nodes[..] == [first]);
        let load = places().map(|(_, at)| Work::Copy(Transfer::linear(self.handles + at, words + at, 4)));
        let read = |(first, at)| self.take(words + at, self.handles + at, if is_obeyed(first) { 0 } else { most });
        let read = Vec::from_iter(places().map(read));
        if let [only] = &commands[..] {
            return self.device.prebuild(line([only.work.clone()].into_iter().chain(read)), namer());
        }
        let middle = self.stages(&mut commands.into_iter(), None, self.handles);
        let stages = [Stage::Commands(line(load))].into_iter().chain(middle).chain([Stage::Commands(line(read))]);
        self.in_turn(stages.collect())
    }

    fn alone(&self, _: u32) -> Result<Arc<dyn Prebuilt>> {
        unreachable!("only its markers are opaque")
    }
}

/// A node of a line, which names counters by their indices.
#[derive(Clone, Copy)]
enum Node {
    Start(u64, u32),
    /// Takes so much from the counter, and sets the handle whose number is one more than its index.
    Decide(u64, u64),
    Count,
    Control(Control),
}
use Node::{Count, Decide, Start};

const END: Node = Node::Control(Control::End);
const WHILE: Node = Node::Control(Control::While(1));
const IF: Node = Node::Control(Control::If(2));
const INNER_WHILE: Node = Node::Control(Control::While(2));
const LOOP: [Node; 7] = [Start(0, ROUNDS), Decide(0, 0), WHILE, Count, Count, Decide(0, 1), END];

/// The count after some launches, and what became of the graph. `edit` is made in the lifted code.
fn run(nodes: &[Node], edit: (&str, &str), inspect: Inspect) -> (u32, Summary) {
    run_with(nodes, edit, Settings { inspect, ..Settings::default() }, LAUNCHES)
}

fn run_with(nodes: &[Node], (old, new): (&str, &str), settings: Settings, launches: u32) -> (u32, Summary) {
    let rig = Rig::new();
    let engine = rig.engine(Settings { wait: true, ..settings });
    let (start, mut kernels) = (PTX.find(".entry lifted(").unwrap(), rig.kernels.clone());
    assert!(PTX[start..].contains(old));
    let text = [&PTX[..start], &PTX[start..].replacen(old, new, 1)].concat();
    let module = load(&*rig.device, &text, None).unwrap();
    let code = kernweld_ir::ptx::import(&kernweld_ptx::parse(&text).unwrap(), "lifted").unwrap().kernel;
    let source = Source::Foreign(Foreign::standing_for(&engine, code, Some(WORDS_AT), Variables(module.clone())));
    kernels.insert(SETTER, LoadedKernel { source, code: module.kernel("lifted").unwrap() });

    let [counters, count, always] = [(); 3].map(|()| rig.buffer());
    rig.submit(&fill(always, 1, 1));
    let words = rig.allocate(4 * CONDITION_WORDS as usize, MemoryKind::Device);
    let (mut graph, mut controls) = (FlatGraph::default(), Controls::new(words));
    for (index, &node) in (0u32..).zip(nodes) {
        let node = match node {
            Start(counter, value) => FlatNode::Work(fill(counters + 4 * counter, 1, value)),
            Decide(counter, step) => {
                let launch = kernel("add", 1, 1, &[counter + 1, counters + 4 * counter, step, words], None);
                FlatNode::Work(Work::Kernel(Launch { kernel: SETTER, ..launch }))
            }
            Count => FlatNode::Work(Work::Kernel(kernel("add", 1, 1, &[count], Some(1)))),
            Node::Control(control) => controls.add(index, control).unwrap(),
        };
        graph.push(node, index.checked_sub(1));
    }

    let (branchings, original) = (controls.finish().unwrap(), module.kernel("decide").unwrap());
    let driver = Driver {
        device: rig.device.clone(),
        branchings: branchings.clone(),
        words,
        handles: module.variable("handles").unwrap().start,
        always,
        take: module.kernel("take").unwrap(),
        whole: OnceLock::new(),
    };
    let as_given = graph.nodes.iter().map(|node| match node {
        FlatNode::Work(Work::Kernel(Launch { kernel: SETTER, args, .. })) => launch_of(&original, args),
        FlatNode::Work(work) => rig.on_device(work),
        FlatNode::Opaque => Work::Empty,
    });
    let unused = rig.buffer();
    driver.whole.get_or_init(|| driver.with_handles(line(as_given), unused, 0).unwrap());
    let control = Some(ForeignControl { branchings, words, setters: [(SETTER, original.clone())].into() });
    let (library_calls, allocated, temporaries, is_updated, repeat) = Default::default();
    let original = Arc::new(driver);
    let foreign =
        ForeignGraph { graph, kernels, original, library_calls, control, allocated, temporaries, is_updated, repeat };
    let mut executable = Executable::foreign(&engine, foreign, Arc::new(|_| None)).unwrap();
    for _ in 0..launches {
        // SAFETY: the rig's memory is never freed.
        unsafe { executable.launch_foreign(&rig.queue, None).unwrap() };
    }
    (rig.read(count)[0], executable.summary())
}

#[track_caller]
fn assert_fused(nodes: &[Node], count: u32) {
    let (found, summary) = run(nodes, ("", ""), Inspect::default());
    assert_eq!((found, summary.fused_runs), (LAUNCHES * count, u64::from(LAUNCHES) - 1), "{:?}", summary.outcome);
}

#[track_caller]
fn assert_left_alone(nodes: &[Node], edit: (&str, &str), count: u32, why: &str) {
    let trace = tempfile::NamedTempFile::new().unwrap();
    for inspect in [Inspect::default(), Inspect { trace: Some(trace.path().into()), ..Inspect::default() }] {
        let (found, Summary { fused_runs, outcome, .. }) = run(nodes, edit, inspect);
        assert_eq!((found, fused_runs), (LAUNCHES * count, 0));
        assert!(matches!(&outcome, Outcome::Plain(reason) if reason.contains(why)), "{outcome:?}");
    }
}

#[test]
fn a_loop_is_fused_once_its_setter_has_matched_its_original() {
    assert_fused(&LOOP, 2 * ROUNDS);
}

#[test]
fn a_wrong_setter_never_runs_not_even_in_a_loops_later_rounds() {
    for edit in [("%value, 8;", "%value, 0;"), ("st.global.u32 [%word], %value;", ""), ("%handle, 4,", "%handle, 8,")] {
        assert_left_alone(&LOOP, edit, 2 * ROUNDS, "lifted sets a condition, and its lifted code failed its check");
    }
}

#[test]
fn a_setter_that_changes_nothing_is_judged_on_other_conditions() {
    let never = [Decide(0, 0), WHILE, Count, Count, END, Count, Count];
    assert_fused(&never, 2);
    assert_left_alone(&never, ("st.global.u32 [%word], %value;", ""), 2, "in scrambled memory");
}

#[test]
fn a_graph_whose_setter_is_never_reached_is_left_alone() {
    let unreached = [WHILE, Count, Decide(0, 0), END, Count, Count];
    assert_left_alone(&unreached, ("", ""), 2, "could not be checked");

    // The next process tries it again, and the one after that uses it.
    let cache = tempfile::tempdir().unwrap();
    let run = |nodes, launches| {
        run_with(nodes, ("", ""), Settings { cache: Some(cache.path().into()), ..Settings::default() }, launches).1
    };
    let standing = || run(&LOOP, 0).kernels.into_iter().find(|kernel| kernel.name == "lifted").unwrap().standing;
    run(&unreached, LAUNCHES);
    eventually(|| matches!(standing(), Standing::Undecided(_)));
    assert_eq!(run(&LOOP, 300).fused_runs, 0);
    eventually(|| standing() == Standing::Proven);
    assert_eq!(run(&LOOP, LAUNCHES).fused_runs, u64::from(LAUNCHES));
}

#[test]
fn a_condition_that_an_inner_body_sets_lasts_into_the_next_round() {
    let body = [IF, Count, Decide(1, 1), END, Count, Decide(0, 1)];
    let before = [Start(0, ROUNDS), Start(1, 6), Decide(0, 0), Decide(1, 0), WHILE];
    assert_fused(&[&before[..], &body, &[END]].concat(), ROUNDS + 6);
}

#[test]
fn a_loop_in_a_loop_is_fused_unless_it_has_a_body_that_the_host_would_wait_for() {
    let around = |inner: &[Node]| {
        let before = [Start(0, ROUNDS), Decide(0, 0), WHILE, Start(1, 7), Decide(1, 0), INNER_WHILE, Count];
        [&before[..], inner, &[Decide(1, 1), END, Decide(0, 1), END]].concat()
    };
    assert_fused(&around(&[]), 7 * ROUNDS);
    let third = [Decide(2, 0), Node::Control(Control::If(3)), Count, END];
    assert_left_alone(&around(&third), ("", ""), 7 * ROUNDS, "also a loop or a node that may wait");
}

#[test]
fn a_plan_with_a_lifted_setter_is_verified_against_the_original() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let (count, summary) = run(&LOOP, ("", ""), Inspect { verify: Some(log.path().into()), ..Inspect::default() });
    assert_eq!((count, summary.fused_runs), (LAUNCHES * 2 * ROUNDS, 0));
    assert!(summary.kernels.iter().any(|kernel| kernel.standing == Standing::Proven));
    let lines = std::fs::read_to_string(log.path()).unwrap();
    let found = Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Comparison>(line).unwrap()));
    assert_eq!(found.len() as u32, LAUNCHES - 1);
    assert!(found.iter().all(|it| it.difference.is_none() && it.omissions.is_empty()), "{found:?}");
}
