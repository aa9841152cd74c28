//! Compiles one state of a graph and loads its plans, handing each over as it becomes ready.

use crate::background::{self, COMPILES, GRACE};
use crate::candidate::Candidate;
use crate::draft::Draft;
use crate::follower::{Compiled, Follower};
use crate::loader::{Assembled, IsWanted};
use crate::recompile::Legacy;
use crate::snapshot::Snapshot;
use crate::tuner::Choice;
use crate::{Subject, fingerprint, line};
use blake3::Hash;
use kernweld_compiler::{Blame, Command, Lessons, Options, Plan, SegmentBody, Strategy};
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// Compiling this many nodes frees tens of megabytes.
const LARGE_GRAPH: usize = 1 << 14;

/// What a job reports, in this order.
pub enum News {
    /// What was compiled, and the strategy of its first plan.
    Compiled(Arc<Subject>, Strategy),
    /// The times that an earlier run measured for the plain plan and for the best other.
    Timed((f64, f64)),
    /// An earlier run or compile timed this graph's plans, and found the plain plan fastest, or else the only one that follows.
    Remembered(Choice),
    /// Where the tuner's choice is to be kept.
    ChoiceKey(Hash),
    /// A plan, in each of its layouts.
    Ready(Vec<Candidate>),
    /// A plan that a launch must load.
    Drafted(Draft),
    /// Why the compiler gave up, or a plan could not be loaded.
    Failed(String),
    /// The device is too busy to load code, so the job starts again in the background and must not be waited for.
    Stalled,
    Finished,
}

/// What the cache keeps of tuning: the winner's name, and the times of the plain plan and of the best other.
pub type Verdict = (String, Option<(f64, f64)>);

/// Dropping it cancels the job.
pub struct Job {
    unstarted: Arc<Mutex<Option<Compile>>>,
    cancelled: Arc<AtomicBool>,
    latest: Latest,
    news: Receiver<News>,
}

/// The graph as it now is, for as long as a job may yet turn to that. An executable's first state is often a transient one,
/// and the program may make no launch between the end of its compile and the launches that matter.
type Latest = Arc<Mutex<Option<Snapshot>>>;

struct Compile {
    state: Snapshot,
    legacy: Legacy,
    latest: Latest,
    cancelled: Arc<AtomicBool>,
    news: Sender<News>,
    stalled: AtomicBool,
}

impl Job {
    /// Unless the settings say to wait, the job starts by itself in the background.
    pub fn new(state: &Snapshot, legacy: Legacy) -> Job {
        let engine = &state.engine;
        let latest = Arc::new(Mutex::new(legacy.is_first.then(|| state.clone())));
        let ((sender, news), cancelled) = (channel(), Arc::new(AtomicBool::new(false)));
        let compile = Compile {
            state: state.clone(),
            legacy,
            latest: latest.clone(),
            cancelled: cancelled.clone(),
            news: sender,
            stalled: false.into(),
        };
        let unstarted = Arc::new(Mutex::new(Some(compile)));
        if !engine.settings.waits() {
            let wanted = Arc::downgrade(&unstarted);
            COMPILES.after(GRACE, move || {
                if let Some(compile) = wanted.upgrade().and_then(|unstarted| unstarted.lock().take()) {
                    compile.run();
                }
            });
        }
        Job { unstarted, cancelled, latest, news }
    }

    pub fn note_state(&self, state: &Snapshot) {
        self.latest.lock().iter_mut().for_each(|latest| *latest = state.clone());
    }

    pub fn poll(&self) -> Option<News> {
        self.news.try_recv().ok()
    }

    /// The next news. A job that no thread has started runs on this one.
    pub fn wait(&self) -> News {
        let unstarted = self.unstarted.lock().take();
        if let Some(compile) = unstarted {
            compile.run();
        }
        loop {
            match self.news.recv_timeout(Duration::from_millis(100)) {
                Ok(news) => return news,
                Err(RecvTimeoutError::Timeout) if !background::is_exiting() => {}
                Err(_) => return News::Finished,
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

impl Compile {
    fn run(mut self) {
        let in_background = background::is_worker();
        let cancelled = self.cancelled.clone();
        let is_wanted = || !(cancelled.load(Ordering::Relaxed) || in_background && background::is_exiting());
        let compile = || {
            self.learn();
            if let Some((lost, latest)) = self.compile(&is_wanted) {
                (self.legacy.lost, self.state) = (Some(lost), latest);
                self.learn();
                self.compile(&is_wanted);
            }
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(compile)) {
            let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            self.fail(format!("the compiler panicked: {}", text.unwrap_or("no message")));
        }
        if self.stalled.swap(false, Ordering::Relaxed) {
            tracing::warn!(
                "graph {}: runs node for node until the device is idle and can load code",
                self.state.number
            );
            self.tell(News::Stalled);
            return COMPILES.after(Duration::ZERO, || self.run());
        }
        self.state.engine.cache.trim();
        if self.state.graph.nodes.len() >= LARGE_GRAPH {
            release_free_memory();
        }
        self.tell(News::Finished);
    }

    fn tell(&self, news: News) {
        // Nobody listens once the executable is destroyed.
        let _ = self.news.send(news);
    }

    fn fail(&self, why: String) {
        tracing::warn!("graph {}: {why}", self.state.number);
        self.tell(News::Failed(why));
    }

    /// Adds to the lessons those of the plan that was lost, or those that the cache has for graphs of this shape.
    fn learn(&mut self) {
        let (state, cache) = (&self.state, &self.state.engine.cache);
        let (mut lessons, uses_cache) = (self.legacy.lessons.lock(), state.tunes() && cache.is_on());
        if let Some(lost) = self.legacy.lost.take() {
            let before = lessons.clone();
            lost.teach(&mut lessons, state, self.legacy.blame);
            // What is given up strictly would cost other graphs of the shape too much.
            if uses_cache && *lessons != before && self.legacy.blame == Blame::Lenient {
                let text = serde_json::to_vec(&(&lessons.varying, &lessons.reshaped, lessons.forbids_pins))
                    .expect("they are plain data");
                cache.put(fingerprint::of_lessons(state), &text);
            }
        } else if uses_cache
            && self.legacy.is_first
            && let Some(text) = cache.get(fingerprint::of_lessons(state))
            && let Ok((varying, reshaped, forbids_pins)) = serde_json::from_slice(&text)
        {
            *lessons = Lessons { varying, reshaped, forbids_pins };
        }
    }

    /// Hands over the plans of `self.state`. If updates have already broken the first, gives that and the latest state.
    fn compile(&self, is_wanted: IsWanted) -> Option<(Compiled, Snapshot)> {
        let (state, engine) = (&self.state, &self.state.engine);
        let started = Instant::now();
        let ((memory, generation), sources) = (state.memory(), state.sources());
        let options = Options {
            memo: engine.memo.clone(),
            lessons: self.legacy.lessons.lock().clone(),
            branchings: state.branchings.values().cloned().collect(),
            temporaries: state.temporaries.to_vec(),
            computations: state.library_calls.clone(),
            ..Options::new(engine.settings.level, engine.target().clone())
        };
        let subject = Arc::new(Subject::new(state, sources, memory, options));
        let Subject { kernels: sources, memory, options, .. } = &*subject;
        let inherited = self.legacy.choice.filter(|_| !state.verifies());
        let only = inherited.and_then(Choice::strategy);
        let strategies = if only.is_some() { only.as_slice() } else { state.strategies() };
        let compile = || kernweld_compiler::compile(&state.graph, sources, memory, options, strategies);
        let plans = background::away_from_device(compile);
        let mut plans = plans.map_err(|why| self.fail(format!("the compiler gave up: {why}"))).ok()?;
        let mut next = || {
            let (strategy, plan) = is_wanted().then(|| background::away_from_device(|| plans.next()))??;
            let (plan, graph) = (Arc::new(plan), state.graph.clone());
            Some((strategy, Compiled { plan, graph, generation, is_mapped_once: memory.is_mapped_once }))
        };
        let first = next()?;
        let latest = self.latest.lock().take();
        if let Some(latest) = latest.filter(|latest| !holds(&first.1, latest)) {
            return Some((first.1, latest));
        }
        self.tell(News::Compiled(subject.clone(), first.0));

        let mut remembered = inherited;
        if inherited.is_none() && state.tunes() && engine.cache.is_on() {
            let key = fingerprint::of_choice(state, memory, options, &first.1.plan);
            let kept: Option<Verdict> = engine.cache.get(key).and_then(|text| serde_json::from_slice(&text).ok());
            remembered = kept.as_ref().and_then(|(winner, _)| Choice::named(winner.as_bytes()));
            kept.and_then(|(_, times)| times).into_iter().for_each(|times| self.tell(News::Timed(times)));
            self.tell(News::ChoiceKey(key));
        }
        self.offer(std::iter::once(first).chain(std::iter::from_fn(next)), remembered, started, is_wanted);
        None
    }

    /// Hands over the plan that is `remembered` to be fastest, or else all that are worth timing.
    fn offer(
        &self,
        plans: impl Iterator<Item = (Strategy, Compiled)>,
        mut remembered: Option<Choice>,
        mut started: Instant,
        is_wanted: IsWanted,
    ) {
        let state = &self.state;
        let mut passed_over = Vec::new();
        for (strategy, compiled) in plans {
            match remembered {
                Some(Choice::Plain) => return self.tell(News::Remembered(Choice::Plain)),
                Some(chosen) if chosen.strategy() != Some(strategy) => passed_over.push((strategy, compiled)),
                _ if is_pointless(&compiled.plan, state) => {}
                _ => {
                    let mut choices = line::choices(state, strategy, &compiled.plan);
                    remembered = remembered.filter(|chosen| choices.contains(chosen));
                    choices.retain(|&choice| remembered.is_none_or(|chosen| chosen == choice));
                    if let Some(news) = self.prepare(choices, compiled, started, is_wanted) {
                        if let Some(choice) = remembered {
                            self.tell(News::Remembered(choice));
                            return self.tell(news);
                        }
                        self.tell(news);
                    }
                    (remembered, started) = (None, Instant::now());
                }
            }
        }
        // The remembered plan was not to be had, so the others compete after all.
        for (strategy, compiled) in passed_over.into_iter().filter(|(_, it)| !is_pointless(&it.plan, state)) {
            let news =
                self.prepare(line::choices(state, strategy, &compiled.plan), compiled, Instant::now(), is_wanted);
            news.into_iter().for_each(|news| self.tell(news));
        }
    }

    /// Takes a plan as far as this thread may.
    fn prepare(&self, choices: Vec<Choice>, compiled: Compiled, started: Instant, is_wanted: IsWanted) -> Option<News> {
        let state = &self.state;
        let (name, compiling) = (choices[0], started.elapsed());
        let assembled = Assembled::new(&state.engine, &compiled.plan.kernels, is_wanted)?;
        let assembled =
            assembled.inspect_err(|why| self.fail(format!("the {name} plan cannot be loaded: {why}"))).ok()?;
        let draft = Draft { choices, compiled, assembled };
        let (launches, kernels) = (draft.compiled.plan.launches(), draft.compiled.plan.kernels.len());
        // Nothing here can hold back another runtime's work, so its own launches load the code.
        let news = if state.original.is_some() { News::Drafted(draft) } else { self.load(&draft, is_wanted)? };
        tracing::info!(
            "graph {}: {name} plan: {} nodes in {launches} launches of {kernels} generated kernels; compiled in \
             {compiling:.1?}, assembled in {:.1?}",
            state.number,
            state.graph.nodes.len(),
            started.elapsed() - compiling,
        );
        Some(news)
    }

    fn load(&self, draft: &Draft, is_wanted: IsWanted) -> Option<News> {
        let kernels = draft.assembled.load(&self.state.engine, &draft.compiled.plan.kernels, is_wanted);
        self.stalled.store(kernels.is_none() && is_wanted(), Ordering::Relaxed);
        let kernels = kernels.filter(|_| is_wanted())?;
        draft.prebuild(&self.state, kernels).map_err(|why| self.fail(why)).ok().map(News::Ready)
    }
}

fn holds(compiled: &Compiled, state: &Snapshot) -> bool {
    let mut follower = Follower::new(compiled.clone());
    follower.note_differences(&state.graph);
    !follower.is_behind(state) || follower.follow(state, |_, _| {})
}

/// The allocator would keep the compiler's small allocations for a thread that may never need them again.
fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no precondition.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Whether a plan is not worth loading.
fn is_pointless(plan: &Plan, state: &Snapshot) -> bool {
    if state.original.is_some() { plan.kernels.is_empty() } else { state.tunes() && is_plain(plan, state) }
}

/// Whether a plan launches every node as it is and keeps every edge, so that it cannot beat the plain plan.
fn is_plain(plan: &Plan, state: &Snapshot) -> bool {
    let keeps_edges = |commands: &[Command]| {
        commands.iter().all(|command| {
            let mut before: Vec<u32> =
                command.after.iter().flat_map(|edge| &commands[edge.from as usize].nodes).copied().collect();
            before.sort_unstable();
            let mut given = command.nodes.iter().flat_map(|&node| state.graph.dependencies(node));
            given.all(|node| before.binary_search(node).is_ok())
        })
    };
    plan.kernels.is_empty()
        && plan.launches() == state.launches()
        && plan
            .segments
            .iter()
            .all(|segment| matches!(&segment.body, SegmentBody::Commands(commands) if keeps_edges(commands)))
}
