//! Runs an eventful case as a graph and node by node, and compares.
//!
//! All memory here lives as long as the rig's device, and the generator orders every access. That is what each `unsafe` needs.

use super::graphs::{BUFFER_BYTES, Case, Job};
use super::rig::Rig;
use super::scenes::{Act, Scene, Signal, Waiter, Watcher};
use kernweld::internal::{diagnostics, graph_allocation_after, graph_free, launch_counts};
use kernweld::*;
use std::cell::Cell;
use std::fs::File;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// What has not finished by then is taken to hang.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_CONDITIONS: u64 = 64;
const MOST_LAUNCHES: usize = 6;

/// The words through which acts signal. Each is an allocation of its own.
#[derive(Clone, Copy)]
enum Word {
    Tickets,
    Armed,
    One,
    Seen,
    Flag,
}

pub struct Stage {
    pub rig: Rig,
    /// How many comparisons have seen a fused plan run.
    pub fused: Cell<usize>,
    acts: Module,
    words: [u64; 5],
    /// The flag, in the scenes in which the host reads or writes it.
    host_flag: &'static AtomicU32,
    conditions: u64,
    conditions_used: Cell<u64>,
    /// Stands for a graph's allocations when there is no graph.
    scratch: u64,
    others: [Stream; 2],
    asked: Event,
    raised: Event,
    /// Whether memory can be read after a trap, in the plans that this device runs.
    pub lets_guards_trap: bool,
}

/// A case with its kernels loaded.
struct Play<'a> {
    stage: &'a Stage,
    case: Case,
    module: Module,
}

impl Stage {
    pub fn new(settings: &Settings) -> Stage {
        let rig = Rig::new(settings);
        let (device, mut options) = (rig.device.clone(), StreamOptions::default());
        let allocate = |bytes| device.allocate_bytes(bytes, MemoryKind::Device).unwrap();
        let is_native = diagnostics(&mut settings.clone()).plan_for.is_none();
        options.blocking = false;
        Stage {
            // SAFETY: see the top of the file.
            acts: unsafe { device.load_ptx(include_str!("acts.ptx")) }.unwrap(),
            words: [4; 5].map(allocate),
            // SAFETY: see the top of the file.
            host_flag: unsafe { AtomicU32::from_ptr(device.allocate_bytes(4, MemoryKind::Pinned).unwrap() as _) },
            conditions: allocate(4 * MOST_CONDITIONS),
            conditions_used: Cell::new(0),
            fused: Cell::new(0),
            scratch: allocate(BUFFER_BYTES.into()),
            others: [(); 2].map(|()| device.stream_with(options).unwrap()),
            asked: device.event().unwrap(),
            raised: device.event().unwrap(),
            lets_guards_trap: device.info().kind == DeviceKind::Cpu && is_native,
            rig,
        }
    }

    /// Says what differs or hangs. A graph that is one line is then updated, and compared again.
    pub fn check(&self, case: Case, seed: u64) -> Result<(), String> {
        self.conditions_used.set(0);
        let mut play = Play { stage: self, module: self.rig.load(&case), case };
        let (graph, nodes) = play.graph();
        let (executable, mut rng) = (graph.instantiate(&self.rig.device).unwrap(), fastrand::Rng::with_seed(seed));
        for round in 0.. {
            play.compare(&executable).map_err(|what| format!("seed {seed}, round {round}: {what}\n{:?}", play.case))?;
            let job = rng.usize(..nodes.len());
            let is_updated = play.case.is_serial && round < 2;
            let Some(moved) = play.case.with_views(&play.case.jobs[job], &mut rng).filter(|_| is_updated) else {
                break;
            };
            executable.set(nodes[job], &self.rig.operation(&play.case, &play.module, &moved)).unwrap();
            play.case.jobs[job] = moved;
            // A GPU cannot load code once a watcher is running.
            executable.upload().unwrap();
        }
        Ok(())
    }

    /// Processes that share out a long run of seeds compile side by side, but would slow each other on a GPU.
    fn gpu_turn(&self) -> Option<File> {
        let open = || File::create(std::env::temp_dir().join("kernweld-stage.lock")).unwrap();
        (self.rig.device.info().kind == DeviceKind::Cuda).then(open).inspect(|file| file.lock().unwrap())
    }

    fn word(&self, word: Word) -> u64 {
        self.words[word as usize]
    }

    fn kernel(&self, name: &str, addresses: &[u64], scalars: &[u32]) -> Operation {
        let addresses = addresses.iter().map(|address| address.to_le_bytes().to_vec());
        let arguments: Vec<_> = addresses.chain(scalars.iter().map(|scalar| scalar.to_le_bytes().to_vec())).collect();
        let (kernel, arguments) =
            (self.acts.kernel(name).unwrap(), Vec::from_iter(arguments.iter().map(Vec::as_slice)));
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_kernel(&kernel, LaunchShape::linear(1, 1), &arguments) }.unwrap()
    }

    fn fill(&self, to: u64, value: u32) -> Operation {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_fill(&self.rig.device, to, Pattern::U32(value), 1) }.unwrap()
    }

    fn copy(&self, to: u64, from: u64, words: u32) -> Operation {
        // SAFETY: see the top of the file.
        unsafe { Operation::raw_copy(&self.rig.device, to, from, 4 * u64::from(words)) }.unwrap()
    }

    fn through(&self, scratch: u64, to: u64, from: u64, words: u32) -> [Operation; 3] {
        [
            self.copy(scratch, from, words),
            self.kernel("churn", &[scratch, scratch], &[5]),
            self.copy(to, scratch, words),
        ]
    }

    /// If it never does, the host's flag is raised so that all can end.
    fn comes_to_hold(&self, what: &str, holds: impl Fn() -> Result<bool>) -> Result<(), String> {
        let start = Instant::now();
        while !holds().unwrap() {
            if start.elapsed() > PATIENCE {
                self.host_flag.store(1, SeqCst);
                return Err(format!("it hangs until {what}"));
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        Ok(())
    }
}

fn add_line(graph: &Graph, after: &[Node], operations: impl IntoIterator<Item = Operation>) -> Vec<Node> {
    operations.into_iter().fold(after.to_vec(), |after, operation| vec![graph.add(&operation, &after).unwrap()])
}

impl Play<'_> {
    fn flag(&self) -> u64 {
        match self.case.scene {
            Scene::Watched { by: Watcher::Kernel { .. } | Watcher::Copy, .. } => self.stage.word(Word::Flag),
            _ => self.stage.host_flag.as_ptr() as u64,
        }
    }

    /// With each job's last node.
    fn graph(&self) -> (Graph, Vec<Node>) {
        let (graph, mut nodes) = (Graph::new(), Vec::new());
        for (job, after) in self.case.jobs.iter().zip(&self.case.after) {
            let after: Vec<_> = after.iter().map(|&earlier| nodes[earlier]).collect();
            nodes.extend(self.add(&graph, job, &after));
        }
        (graph, nodes)
    }

    fn add(&self, graph: &Graph, job: &Job, after: &[Node]) -> Vec<Node> {
        let (stage, device, at) = (self.stage, &self.stage.rig.device, |view| self.stage.rig.address(view));
        let operations = match *job {
            Job::Act(Act::Scratch { to, from, words }) => {
                let (allocate, scratch) = graph_allocation_after(device, graph, after, 4 * u64::from(words)).unwrap();
                let free = graph_free(device, scratch).unwrap();
                [&[allocate][..], &stage.through(scratch, at(to), at(from), words), &[free]].concat()
            }
            Job::Act(Act::Conditional { repeats, rounds, body: ref jobs }) => {
                let used = stage.conditions_used.replace(stage.conditions_used.get() + 1);
                let (word, body) = (stage.conditions + 4 * used, Graph::new());
                assert!(used < MOST_CONDITIONS);
                let last = jobs.iter().fold(Vec::new(), |after, job| self.add(&body, job, &after));
                add_line(&body, &last, [stage.kernel("count_down", &[word], &[])]);
                let conditional = if repeats { Operation::raw_while } else { Operation::raw_if };
                // SAFETY: see the top of the file.
                vec![stage.fill(word, rounds), unsafe { conditional(device, word, &body) }.unwrap()]
            }
            _ => vec![self.operation(job)],
        };
        add_line(graph, after, operations)
    }

    /// For a job that is one node.
    fn operation(&self, job: &Job) -> Operation {
        let (stage, flag, at) = (self.stage, self.flag(), |view| self.stage.rig.address(view));
        let Job::Act(act) = job else { return stage.rig.operation(&self.case, &self.module, job) };
        match *act {
            Act::Churn { to, from, rounds } => stage.kernel("churn", &[at(to), at(from)], &[rounds]),
            Act::GoOn { to, from } => stage.kernel("go_on", &[at(to), at(from)], &[]),
            Act::Ticket { parts, member, members, fence } => {
                let [mine, next, previous] = [0, 1, members - 1].map(|step| at(parts + (member + step) % members * 4));
                let addresses = [mine, next, previous, at(parts + 4 * members), stage.word(Word::Tickets)];
                stage.kernel(&format!("ticket_{fence:?}"), &addresses, &[member, members - 1])
            }
            Act::Guard => stage.kernel("guard", &[stage.word(Word::Armed)], &[]),
            Act::Record => Operation::record(&stage.rig.device.event().unwrap()),
            Act::Ask => Operation::record(&stage.asked),
            Act::Await(Waiter::Kernel) => stage.kernel("wait", &[flag], &[]),
            Act::Await(Waiter::Event) => Operation::wait(&stage.raised),
            Act::Await(Waiter::Host) => {
                let flag = stage.host_flag;
                Operation::host(move || {
                    while flag.load(SeqCst) == 0 {
                        std::thread::sleep(Duration::from_micros(50));
                    }
                })
            }
            Act::Raise(Signal::Fill) => stage.fill(flag, 1),
            Act::Raise(Signal::Copy) => stage.copy(flag, stage.word(Word::One), 1),
            Act::Raise(signal) => stage.kernel(&format!("raise_{signal:?}"), &[flag], &[]),
            Act::Scratch { .. } | Act::Conditional { .. } => unreachable!("{act:?} is several nodes"),
        }
    }

    /// What the jobs do to the buffers, with no graph.
    fn unrolled(&self, jobs: &[Job]) -> Vec<Operation> {
        let at = |view| self.stage.rig.address(view);
        let unroll = |job: &Job| match *job {
            Job::Empty | Job::Act(Act::Await(_) | Act::Raise(_) | Act::Ask) => Vec::new(),
            Job::Act(Act::Scratch { to, from, words }) => {
                self.stage.through(self.stage.scratch, at(to), at(from), words).to_vec()
            }
            Job::Act(Act::Conditional { repeats, rounds, ref body }) => {
                vec![self.unrolled(body); if repeats { rounds } else { rounds.min(1) } as usize].concat()
            }
            _ => vec![self.operation(job)],
        };
        jobs.iter().flat_map(unroll).collect()
    }

    fn compare(&self, executable: &Executable) -> Result<(), String> {
        let (stage, scene) = (self.stage, self.case.scene);
        let _turn = stage.gpu_turn();
        let operations = vec![self.unrolled(&self.case.jobs); if scene == Scene::Moved { 2 } else { 1 }].concat();
        let wanted = self.outcome(|stream| operations.iter().for_each(|it| stream.submit(it).unwrap()));
        // A graph that may block keeps its order until some launches have met no watcher.
        let fused_before = launch_counts(executable).0;
        for _ in 0..MOST_LAUNCHES {
            self.matches(executable, &wanted)?;
            if launch_counts(executable).0 > fused_before {
                stage.fused.set(stage.fused.get() + 1);
                break;
            }
        }
        Ok(())
    }

    fn matches(&self, executable: &Executable, wanted: &[u8]) -> Result<(), String> {
        let (stage, scene, mut finished) = (self.stage, self.case.scene, Ok(()));
        let got = self.outcome(|stream| finished = self.perform(executable, stream));
        finished?;
        if let Some(at) = wanted.iter().zip(&got).position(|(a, b)| a != b) {
            return Err(format!("buffer {} differs at byte {}", at as u32 / BUFFER_BYTES, at as u32 % BUFFER_BYTES));
        }
        let (Scene::Watched { word, .. }, mut seen) = (scene, [0; 4]) else { return Ok(()) };
        // SAFETY: see the top of the file.
        unsafe { stage.rig.device.read_bytes(stage.word(Word::Seen), &mut seen) }.unwrap();
        if seen == wanted[word as usize..][..4] { Ok(()) } else { Err("the flag overtook its data".into()) }
    }

    fn outcome(&self, run: impl FnOnce(&Stream)) -> Vec<u8> {
        let stage = self.stage;
        let traps = self.case.scene == Scene::Trap && stage.lets_guards_trap;
        stage.host_flag.store(0, SeqCst);
        stage.rig.outcome(|stream| {
            let values = [(Word::Tickets, 0), (Word::Armed, traps.into()), (Word::One, 1), (Word::Flag, 0)];
            values.into_iter().for_each(|(word, value)| stream.submit(&stage.fill(stage.word(word), value)).unwrap());
            stream.synchronize().unwrap();
            run(stream);
            assert_eq!(
                stage.rig.device.synchronize().err().map(|error| error.kind()),
                traps.then_some(ErrorKind::Fault)
            );
        })
    }

    /// Launches the graph, and does what its scene does around that.
    fn perform(&self, executable: &Executable, stream: &Stream) -> Result<(), String> {
        let (stage, [other, second]) = (self.stage, &self.stage.others);
        let (launch, wait) = (|stream| executable.launch(stream).unwrap(), stage.kernel("wait", &[self.flag()], &[]));
        let has = |is_it: fn(&Act) -> bool| self.case.jobs.iter().any(|job| matches!(job, Job::Act(act) if is_it(act)));
        match self.case.scene {
            Scene::Quiet | Scene::Trap => launch(stream),
            Scene::Watched { word, by } => self.watch(stage.rig.address(word), by, || launch(stream))?,
            Scene::Blocked => {
                if has(|act| matches!(act, Act::Await(Waiter::Event))) {
                    other.submit(&wait).and_then(|()| other.record(&stage.raised)).unwrap();
                }
                launch(stream);
                if has(|act| matches!(act, Act::Ask)) {
                    stage.comes_to_hold("its event is reached", || stage.asked.is_complete())?;
                    stage.host_flag.store(1, SeqCst);
                }
                stage.comes_to_hold("it ends", || stream.is_idle())?;
            }
            Scene::Moved => {
                launch(other);
                other.submit(&wait).unwrap();
                launch(second);
                stage.comes_to_hold("its second launch ends", || second.is_idle())?;
                stage.host_flag.store(1, SeqCst);
            }
        }
        Ok(())
    }

    fn watch(&self, word: u64, watcher: Watcher, launch: impl FnOnce()) -> Result<(), String> {
        let (stage, flag, seen) = (self.stage, self.flag(), self.stage.word(Word::Seen));
        let submit = |operation: Operation| stage.others[0].submit(&operation).unwrap();
        if watcher == (Watcher::Kernel { is_early: true }) {
            submit(stage.kernel("watch", &[flag, seen, word], &[]));
        }
        launch();
        match watcher {
            Watcher::Kernel { is_early: true } => {}
            Watcher::Kernel { is_early: false } => submit(stage.kernel("watch", &[flag, seen, word], &[])),
            Watcher::Copy => {
                [stage.kernel("wait", &[flag], &[]), stage.copy(seen, word, 1)].into_iter().for_each(submit)
            }
            Watcher::Host => {
                stage.comes_to_hold("it raises the flag", || Ok(stage.host_flag.load(SeqCst) != 0))?;
                submit(stage.copy(seen, word, 1));
            }
        }
        let ended = stage.comes_to_hold("its watcher ends", || stage.others[0].is_idle());
        // Only the graph can raise a flag in device memory, so there is no going on.
        assert!(ended.is_ok() || watcher == Watcher::Host, "{ended:?}: {:?}", self.case);
        ended
    }
}
