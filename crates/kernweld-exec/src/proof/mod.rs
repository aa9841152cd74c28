//! The first-use check: no lifted kernel is used until it has matched its original on the program's own data.
//!
//! One of the program's launches runs node by node (`walk`). Before a kernel that is to be checked runs, its twin, which
//! is the lifted code in a `sandbox`, runs on copies of all that it can `reach`. The two results are then compared
//! (`trial`). The program's memory is only ever written by its own kernels. The `verdict` is kept, and tried again later.

mod bench;
mod leeway;
mod lifted;
mod oblivious;
mod plant;
mod probe;
mod reach;
mod sandbox;
mod single;
mod table;
mod trial;
mod verdict;
mod walk;

pub(crate) use bench::{Code, Tools};
pub(crate) use lifted::Lifted;
pub use plant::Plant;
pub use single::SingleKernel;
pub(crate) use walk::happens_soon;

use crate::background::{self, COMPILES, GRACE};
use crate::loader::in_parallel;
use crate::patience::Patience;
use crate::snapshot::Snapshot;
use crate::{Engine, RunOpaque, Source, demangled};
use bench::Bench;
use kernweld_device::{Error, Queue, Result};
use kernweld_graph::{FlatNode, KernelId, Work};
use probe::Probe;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use trial::Asked;
use verdict::Finding;
use walk::Walk;

/// How many of a kernel's nodes its first check tries, since their arguments may take other branches.
const FIRST_NODES: usize = 4;

/// After this long, a launch tries no kernel a second time.
const THOROUGH_TIME: Duration = Duration::from_millis(40);

/// Launches from the first check to the second. Each later interval is twice the one before.
const FIRST_INTERVAL: u64 = 256;

/// However few launches that is, checking again takes at most this part of the program's time.
const TIME_SHARE: u32 = 20;

/// Launches until a kernel that a check left undecided is tried again.
const RETRY_INTERVAL: u64 = 2;

/// Checks the lifted kernels of one executable.
pub struct Prover {
    /// Whether every kernel has been lifted or refused, and every twin assembled.
    is_prepared: Arc<AtomicBool>,
    /// Whether all the lifted code that the compiler was given is proven.
    is_clear: bool,
    /// The engine's count of withdrawn kernels when we last looked, and how many of ours were.
    withdrawn: (u64, usize),
    /// Why no plan may ever run. A plan cannot hold the original of a lifted setter, as it can any other kernel's.
    veto: Option<String>,
    patience: Patience,
    /// Set from when a check is due until it is made.
    walk: Option<Walk>,
    launches: u64,
    checks: usize,
    next_check: u64,
    not_before: Instant,
    interval: u64,
}

/// What may be done with an executable's fused plans.
#[derive(PartialEq, Eq)]
pub enum Permit {
    Run,
    Wait,
    /// They hold code that has been withdrawn.
    Discard,
    /// The text says why only the original may run.
    Never(String),
}

impl Prover {
    /// `None` if no kernel of the graph can be lifted.
    pub fn new(state: &Snapshot) -> Option<Prover> {
        state.kernels.values().find(|kernel| matches!(kernel.source, Source::Foreign(_)))?;
        let (is_prepared, waits) = (Arc::default(), state.engine.settings.waits());
        let (wanted, state) = (Arc::downgrade(&is_prepared), state.clone());
        if waits {
            prepare(&state, &wanted);
        } else {
            COMPILES.after(GRACE, move || prepare(&state, &wanted));
        }
        Some(Prover {
            is_prepared,
            is_clear: false,
            withdrawn: (0, 0),
            veto: None,
            patience: Patience::new(waits),
            walk: None,
            launches: 0,
            checks: 0,
            next_check: 0,
            not_before: Instant::now(),
            interval: FIRST_INTERVAL,
        })
    }

    /// Asked at every launch.
    pub fn permit(&mut self, state: &Snapshot) -> Permit {
        let everywhere = state.engine.withdrawn.load(SeqCst);
        if self.is_clear && everywhere == self.withdrawn.0 && self.veto.is_none() {
            return Permit::Run;
        }
        let is_settled = |source: &Source| match source {
            Source::Foreign(foreign) => {
                foreign.lifted.get().is_some() && !source.lifted().is_some_and(Lifted::is_pending)
            }
            Source::Ptx(_) => true,
        };
        if !self.is_clear && state.kernels.values().all(|kernel| is_settled(&kernel.source)) {
            (self.is_clear, self.next_check) = (true, self.launches + self.interval);
            self.veto = self.veto.take().or_else(|| state.admit_lifted_setters().err().map(unchecked_setters));
        }
        let mut setters = lifted(state).filter(|(_, lifted)| lifted.words_at.is_some());
        if let Some((setter, why)) = setters.find_map(|(_, lifted)| Some((lifted, lifted.objection()?))) {
            self.veto = Some(format!("{} sets a condition, and {why}", demangled(&setter.header.name)));
            // One that an earlier process left undecided is tried once more, for the sake of the next.
            let is_inherited = setter.doubt().is_some() && !setter.was_withdrawn();
            let awaits_later_check = self.interval == FIRST_INTERVAL && self.next_check != u64::MAX;
            if is_inherited && awaits_later_check {
                return Permit::Wait;
            }
        }
        if let Some(why) = &self.veto {
            return Permit::Never(why.clone());
        }
        // Counted last, as a kernel stops being pending when it is withdrawn.
        let ours = lifted(state).filter(|(_, lifted)| lifted.was_withdrawn()).count();
        match std::mem::replace(&mut self.withdrawn, (everywhere, ours)) {
            (_, before) if ours > before => Permit::Discard,
            _ if self.is_clear => Permit::Run,
            _ => Permit::Wait,
        }
    }

    /// Counts a launch, and says whether it is to be a check. If so, the twins are loaded and the device is idle.
    pub fn is_due(&mut self, state: &Snapshot) -> bool {
        (self.launches, self.walk) = (self.launches + 1, None);
        if self.launches < self.next_check || !self.is_prepared.load(SeqCst) {
            return false;
        }
        if self.is_clear && Instant::now() < self.not_before {
            return false;
        }
        if self.candidates(state).next().is_none() {
            self.next_check = u64::MAX;
            return false;
        }
        let (engine, mut walk) = (&state.engine, None);
        self.patience.attempt(&*engine.device, &mut || {
            walk = Some(Walk::new(state));
            engine.tools.all().iter().for_each(|tool| tool.load(engine));
            lifted(state).filter(|(_, lifted)| lifted.is_worth_trying()).for_each(|(_, it)| it.twin.load(engine));
        });
        match walk.transpose() {
            Ok(walk) => self.walk = walk,
            Err(why) if state.has_lifted_setters() => {
                (self.veto, self.next_check) = (Some(unchecked_setters(why)), u64::MAX)
            }
            Err(why) => {
                tracing::info!("graph {}: cannot be run node by node: {why}", state.number);
                let finding = || Finding::Undecided("its graph cannot be run node by node".into());
                self.candidates(state).for_each(|(_, lifted)| lifted.note(engine, finding()));
                self.next_check = if self.is_clear { u64::MAX } else { 0 };
            }
        }
        self.walk.is_some()
    }

    /// Whether an earlier process left a kernel undecided that this one has yet to try, for the sake of the next.
    pub fn owes_a_retry(&self, state: &Snapshot) -> bool {
        let is_undecided =
            |lifted: &Lifted| lifted.is_worth_trying() && lifted.objection().is_some() && !lifted.is_proven();
        self.checks == 0 && self.next_check != u64::MAX && lifted(state).any(|(_, lifted)| is_undecided(lifted))
    }

    /// How many of the next launches cannot be checks, and need only [`Prover::count_launch`].
    pub fn quiet_launches(&self) -> u64 {
        let put_off = || if Instant::now() < self.not_before { FIRST_INTERVAL } else { 0 };
        self.next_check.checked_sub(self.launches + 1).unwrap_or_else(put_off)
    }

    pub fn is_prepared(&self) -> bool {
        self.is_prepared.load(SeqCst)
    }

    pub fn count_launch(&mut self) {
        self.launches += 1;
    }

    /// The kernels that the next check tries.
    fn candidates<'a>(&self, state: &'a Snapshot) -> impl Iterator<Item = (KernelId, &'a Lifted)> + use<'a> {
        let is_first = !self.is_clear;
        lifted(state).filter(move |(_, lifted)| if is_first { lifted.is_pending() } else { lifted.is_worth_trying() })
    }

    /// The nodes that the next check tries. They are spread over each kernel's, and differ from one check to the next.
    fn sample(&self, state: &Snapshot) -> Vec<bool> {
        let mut nodes: BTreeMap<_, _> = self.candidates(state).map(|(id, _)| (id, Vec::new())).collect();
        for (index, node) in state.graph.nodes.iter().enumerate() {
            if let FlatNode::Work(Work::Kernel(launch)) = node {
                nodes.entry(launch.kernel).and_modify(|nodes| nodes.push(index));
            }
        }
        let (mut is_tried, most) = (vec![false; state.graph.nodes.len()], if self.is_clear { 1 } else { FIRST_NODES });
        for nodes in nodes.values().filter(|nodes| !nodes.is_empty()) {
            (0..most).for_each(|turn| is_tried[nodes[(self.checks + turn * nodes.len() / most) % nodes.len()]] = true);
        }
        // All depends on the setters, and a launch may pass over many of their nodes.
        for (id, _) in self.candidates(state).filter(|(_, lifted)| lifted.words_at.is_some() && !lifted.is_proven()) {
            nodes.get(&id).into_iter().flatten().for_each(|&node| is_tried[node] = true);
        }
        is_tried
    }

    /// Makes the launch that [`Prover::is_due`] asked for, and waits for much of it.
    ///
    /// # Safety
    /// As for [`Executable::launch`](crate::Executable::launch).
    pub unsafe fn launch(&mut self, state: &Snapshot, queue: &Arc<dyn Queue>, opaque: &mut RunOpaque) -> Result<()> {
        let (engine, started, is_tried) = (&state.engine, Instant::now(), self.sample(state));
        let mut findings: BTreeMap<KernelId, Finding> = BTreeMap::new();
        let (mut bench, walk) = (Bench::new(state, queue), self.walk.take().expect("a check is due"));
        let preparing = walk.cost;
        let mut submit = |node: u32, work: &Work, probe: Option<&Probe>| {
            if let (Work::Kernel(launch), true) = (work, is_tried[node as usize])
                && let Some(lifted) = state.kernels.get(&launch.kernel).and_then(|kernel| kernel.source.lifted())
                && findings.get(&launch.kernel).is_none_or(|it| it.invites_more(started.elapsed() < THOROUGH_TIME))
                && let Work::Kernel(original) = state.on_device(work)?
            {
                // SAFETY: the caller's promise.
                let finding = unsafe { trial::run(&mut bench, lifted, Asked { launch: &original, probe })? };
                tracing::debug!("graph {}, node {node}, {:?}: {finding:?}", state.number, original.kernel);
                findings.entry(launch.kernel).and_modify(|it| it.add(finding.clone())).or_insert(finding);
                return Ok(());
            }
            // SAFETY: the caller's promise.
            unsafe {
                match probe {
                    Some(probe) => queue.run(&probe.commands),
                    None => queue.submit(&state.on_device(work)?),
                }
            }
        };
        // SAFETY: the caller's promise.
        unsafe { walk.run(state, queue, &mut submit, opaque)? };
        drop(bench);

        let tried = findings.len();
        for (id, lifted) in self.candidates(state) {
            lifted.note(engine, findings.remove(&id).unwrap_or(Finding::Undecided("no node launches it".into())));
        }
        let spent = preparing + started.elapsed();
        tracing::info!("graph {}: checked {tried} lifted kernels in {spent:.1?}", state.number);
        self.interval = self.interval.saturating_mul(if self.is_clear { 2 } else { 1 });
        self.next_check = self.launches.saturating_add(if self.is_clear { self.interval } else { RETRY_INTERVAL });
        (self.checks, self.not_before) = (self.checks + 1, Instant::now() + TIME_SHARE * spent);
        Ok(())
    }
}

fn unchecked_setters(why: Error) -> String {
    format!("machine code sets its conditions, which cannot be checked: {why}")
}

fn lifted(state: &Snapshot) -> impl Iterator<Item = (KernelId, &Lifted)> {
    state.kernels.iter().filter_map(|(&id, kernel)| Some((id, kernel.source.lifted()?)))
}

/// Does all that a check needs and that cannot disturb the device, unless the executable has gone.
fn prepare(state: &Snapshot, wanted: &Weak<AtomicBool>) {
    let (engine, in_background): (&Engine, _) = (&state.engine, background::is_worker());
    let is_wanted = || wanted.strong_count() > 0 && !(in_background && background::is_exiting());
    if !is_wanted() {
        return;
    }
    let lifted = state.kernels.values().filter_map(|kernel| match &kernel.source {
        Source::Foreign(foreign) => foreign.lift(engine),
        Source::Ptx(_) => None,
    });
    let mut code: Vec<_> = lifted.filter(|lifted| lifted.is_worth_trying()).map(|lifted| &lifted.twin).collect();
    if !code.is_empty() {
        code.extend(engine.tools.all());
    }
    let started = Instant::now();
    // The longest first, so that the threads end together.
    code.sort_by_key(|code| std::cmp::Reverse(code.text().len()));
    if in_parallel(code.len(), &is_wanted, |index| code[index].assemble(engine)).is_some() {
        tracing::info!(
            "graph {}: {} kernels for checking assembled in {:.1?}",
            state.number,
            code.len(),
            started.elapsed()
        );
        wanted.upgrade().inspect(|is_prepared| is_prepared.store(true, SeqCst));
    }
}
