//! Compiles one state of a graph and loads its plans, handing each over as it becomes ready.

use crate::background::{self, COMPILES, GRACE};
use crate::candidate::Candidate;
use crate::draft::Draft;
use crate::loader::{Assembled, IsWanted};
use crate::snapshot::{MemoryGuard, Snapshot};
use crate::tuner::Choice;
use crate::{fingerprint, line};
use blake3::Hash;
use kernweld_compiler::{Command, Obstacle, Options, Plan, SegmentBody};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// Compiling this many nodes frees tens of megabytes.
const LARGE_GRAPH: usize = 1 << 14;

/// What a job reports, in this order.
pub enum News {
    /// What every plan of the job takes for granted.
    Memory(MemoryGuard),
    /// What limits the fusion of another runtime's graph.
    Obstacles(Vec<(Obstacle, Vec<u32>)>),
    /// An earlier run timed this graph's plans, and found the plain plan fastest, or else the only one that follows.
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

/// Dropping it cancels the job.
pub struct Job {
    unstarted: Arc<Mutex<Option<Compile>>>,
    cancelled: Arc<AtomicBool>,
    news: Receiver<News>,
}

struct Compile {
    state: Snapshot,
    options: Options,
    cancelled: Arc<AtomicBool>,
    news: Sender<News>,
    stalled: AtomicBool,
}

impl Job {
    /// Unless the settings say to wait, the job starts by itself in the background.
    pub fn new(state: &Snapshot, varying: BTreeSet<(u32, u32)>) -> Job {
        let engine = &state.engine;
        let computations = state.library_calls.keys().copied().collect();
        let options = Options { level: engine.settings.level, target: engine.target().clone(), varying, computations };
        let ((sender, news), cancelled) = (channel(), Arc::new(AtomicBool::new(false)));
        let compile = Compile {
            state: state.clone(),
            options,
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
        Job { unstarted, cancelled, news }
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
    fn run(self) {
        let in_background = background::is_worker();
        let is_wanted = || !(self.cancelled.load(Ordering::Relaxed) || in_background && background::is_exiting());
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.compile(&is_wanted))) {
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

    fn compile(&self, is_wanted: IsWanted) {
        let (state, engine) = (&self.state, &self.state.engine);
        let mut started = Instant::now();
        let ((memory, guard), sources) = (state.memory(), state.sources());
        self.tell(News::Memory(guard));
        let compile = || kernweld_compiler::compile(&state.graph, &sources, &memory, &self.options, state.strategies());
        let mut plans = match background::away_from_device(compile) {
            Ok(plans) => plans,
            Err(why) => return self.fail(format!("the compiler gave up: {why}")),
        };
        let mut next = || is_wanted().then(|| background::away_from_device(|| plans.next())).flatten();
        let Some(first) = next() else { return };

        if state.original.is_some() {
            self.tell(News::Obstacles(first.1.report.obstacles.clone()));
        }

        let mut remembered = None;
        if state.tunes() && engine.cache.is_on() {
            let key = fingerprint::of_choice(state, &memory, &self.options, &first.1);
            remembered = engine.cache.get(key).and_then(|name| Choice::named(&name));
            self.tell(News::ChoiceKey(key));
        }
        let mut passed_over = Vec::new();
        for (strategy, plan) in std::iter::once(first).chain(std::iter::from_fn(next)) {
            match remembered {
                Some(Choice::Plain) => return self.tell(News::Remembered(Choice::Plain)),
                Some(chosen) if chosen.strategy() != Some(strategy) => passed_over.push((strategy, plan)),
                _ if is_pointless(&plan, state) => {}
                _ => {
                    let mut choices = line::choices(state, strategy, &plan);
                    remembered = remembered.filter(|chosen| choices.contains(chosen));
                    choices.retain(|&choice| remembered.is_none_or(|chosen| chosen == choice));
                    if let Some(news) = self.prepare(choices, plan, started, is_wanted) {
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
        for (strategy, plan) in passed_over.into_iter().filter(|(_, plan)| !is_pointless(plan, state)) {
            let news = self.prepare(line::choices(state, strategy, &plan), plan, Instant::now(), is_wanted);
            news.into_iter().for_each(|news| self.tell(news));
        }
    }

    /// Takes a plan as far as this thread may.
    fn prepare(&self, choices: Vec<Choice>, mut plan: Plan, started: Instant, is_wanted: IsWanted) -> Option<News> {
        let state = &self.state;
        // A round of a GPU's own while node costs several launches' worth.
        if let Some(address) = state.flow.as_ref().and_then(|flow| flow.simple_loop())
            && self.options.target.sm.is_some()
        {
            plan.repeat_while(address);
        }
        let (name, compiling) = (choices[0], started.elapsed());
        let assembled = Assembled::new(&state.engine, &plan.kernels, is_wanted)?;
        let assembled =
            assembled.inspect_err(|why| self.fail(format!("the {name} plan cannot be loaded: {why}"))).ok()?;
        let draft = Draft { choices, plan: Arc::new(plan), assembled };
        let (launches, kernels) = (draft.plan.launches(), draft.plan.kernels.len());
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
        let kernels = draft.assembled.load(&self.state.engine, &draft.plan.kernels, is_wanted);
        self.stalled.store(kernels.is_none() && is_wanted(), Ordering::Relaxed);
        let kernels = kernels.filter(|_| is_wanted())?;
        draft.prebuild(&self.state, kernels).map_err(|why| self.fail(why)).ok().map(News::Ready)
    }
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
