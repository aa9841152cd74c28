//! Compares plans with the graph that another runtime made, on the program's own data.
//!
//! All the memory that the graph reaches is saved. The plan runs, the memory is put back, and the original runs. So the
//! program's state comes from the original alone. A node that must not be seen to run twice cuts both into `stretch`es.

mod memory;
mod stretch;

use crate::candidate::Candidate;
use crate::control::read_word;
use crate::inspect::names::Names;
use crate::snapshot::{Snapshot, pointers};
use crate::{LibraryCall, Opaque, RunOpaque};
use kernweld_compiler::{Kernel, Obstacle};
use kernweld_device::{BranchKind, Branching, Error, Original, Queue, Result};
use kernweld_graph::{FlatNode, Work};
use kernweld_inspect::explanation::listed;
use kernweld_inspect::verification::Comparison;
use memory::{Changes, Saved};
use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use stretch::Stretch;

/// After the first few, this many launches are compared between one power of two and the next.
const PER_DOUBLING: u64 = 8;

/// Once comparing one graph has taken this long, only the powers of two are left.
const ENOUGH_TIME: Duration = Duration::from_secs(10);

/// How long a launch waits for the program's other work, which would change the memory under us.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where a plan is compared in parts, a loop's later rounds are not.
const MOST_ROUNDS: usize = 4;

#[derive(Default)]
pub struct Verifier {
    launches: u64,
    compared: usize,
    spent: Duration,
}

impl Verifier {
    /// Runs the original. If the launch is due, the next of `candidates` is compared with it.
    ///
    /// # Safety
    /// The memory that the graph touches is live, and `queue` waits for the previous launch.
    pub unsafe fn launch(
        &mut self,
        state: &Snapshot,
        candidates: &mut [Candidate],
        queue: &Arc<dyn Queue>,
        opaque: &mut RunOpaque,
    ) -> Result<()> {
        let original = state.original.as_deref().expect("only another runtime's graph is verified");
        self.launches += 1;
        if !self.is_due() {
            // SAFETY: the caller's promise.
            return unsafe { queue.run(original.whole()) };
        }
        let (started, candidate) = (Instant::now(), &mut candidates[self.compared % candidates.len()]);
        let found = Comparison { graph: state.number, plan: candidate.choice.to_string(), ..Comparison::default() };
        let (absorbed, transient) = (candidate.plan.report.absorbed.clone(), candidate.plan.transient.clone());
        let mut trial = Trial { state, original, queue, opaque, absorbed, transient, found };
        let launched = trial.launch(candidate);
        if let Err(error) = &launched {
            trial.found.difference.get_or_insert(format!("the launch failed: {error}"));
        }
        log(state, &trial.found);
        (self.compared, self.spent) = (self.compared + 1, self.spent + started.elapsed());
        launched
    }

    fn is_due(&self) -> bool {
        let power = 1 << self.launches.ilog2();
        self.launches.is_multiple_of(if self.spent < ENOUGH_TIME { (power / PER_DOUBLING).max(1) } else { power })
    }
}

fn log(state: &Snapshot, found: &Comparison) {
    let Some(path) = &state.engine.settings.inspect.verify else { return };
    let line = serde_json::to_string(found).expect("a comparison is plain data") + "\n";
    let file = std::fs::File::options().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
        eprintln!("kernweld: cannot write {}: {error}; the comparison gave {line}", path.display());
    }
}

/// When a node of a stretch runs.
enum Turn<'a> {
    Now,
    Never,
    /// With the rest of this loop, which one launch stands for.
    InLoop(&'a Branching),
}

enum Cut {
    Whole(Stretch),
    /// Each node that runs only once is one of them, and so is each marker.
    Parts(Vec<Stretch>),
}

/// One launch. It is made only under the promise of [`Verifier::launch`], and waits for all that it enqueues.
struct Trial<'a, 'o> {
    state: &'a Snapshot,
    original: &'a dyn Original,
    queue: &'a Arc<dyn Queue>,
    opaque: &'a mut RunOpaque<'o>,
    /// The nodes that the plan has no command for, in order.
    absorbed: Vec<u32>,
    /// The bytes of temporaries that the plan need not store.
    transient: Vec<Range<u64>>,
    found: Comparison,
}

impl Trial<'_, '_> {
    fn launch(&mut self, candidate: &mut Candidate) -> Result<()> {
        let (state, queue) = (self.state, self.queue);
        let whole = match self.prepare(candidate) {
            Ok(Cut::Whole(whole)) => whole,
            Ok(Cut::Parts(parts)) => return self.go_through(&parts, "it must not be seen to run twice"),
            Err(why) => {
                self.found.omissions.push(format!("not compared, as {why}"));
                // SAFETY: the trial's promise.
                return unsafe { queue.run(self.original.whole()) };
            }
        };
        // SAFETY: the trial's promise.
        let fused =
            |trial: &mut Self| unsafe { candidate.launch(state, queue, Opaque { enqueue: trial.opaque, calls: None }) };
        // The original has no words.
        let saved = self.save(&whole, |pointer| !state.is_condition(pointer));
        // SAFETY: the trial's promise.
        self.compare(&whole, saved, fused, |trial| unsafe { queue.run(trial.original.whole()) })
    }

    /// `parts` are a whole plan's or a body's, with each marker a part of its own.
    fn go_through(&mut self, mut parts: &[Stretch], why: &str) -> Result<()> {
        let state = self.state;
        while let [part, rest @ ..] = parts {
            parts = match part.nodes.first().and_then(|node| state.branchings.get(node)) {
                Some(branching) => self.branch(branching, parts, why)?,
                None if part.is_apart => self.leave_out(part, why).map(|()| rest)?,
                None => self.compare_stretch(part).map(|()| rest)?,
            };
        }
        Ok(())
    }

    /// Goes through the conditional node that `parts` start with, and gives those after it.
    fn branch<'p>(&mut self, branching: &Branching, parts: &'p [Stretch], why: &str) -> Result<&'p [Stretch]> {
        let place = |marker: &u32| {
            parts.iter().position(|part| part.nodes.first() == Some(marker)).expect("a plan keeps its markers")
        };
        let places = Vec::from_iter(branching.markers.iter().map(place));
        let rest = &parts[places[places.len() - 1] + 1..];
        for _ in 0..MOST_ROUNDS {
            // SAFETY: the trial's promise.
            let Some(value) = (unsafe { read_word(branching, self.queue)? }) else { break };
            let Some(body) = branching.choice(value) else { return Ok(rest) };
            self.go_through(&parts[places[body] + 1..places[body + 1]], why)?;
            if branching.kind != BranchKind::While {
                return Ok(rest);
            }
        }
        // SAFETY: the trial's promise.
        unsafe { self.queue.run(&self.state.prebuild_plain(branching)?) }.map(|()| rest)
    }

    /// Cuts the plan at the nodes that run only once.
    fn prepare(&self, candidate: &mut Candidate) -> Result<Cut> {
        let (state, refuse) = (self.state, |why: &str| Err(Error::Unsupported(why.into())));
        let obstacles = &candidate.plan.report.obstacles;
        if obstacles.iter().any(|(obstacle, _)| *obstacle == Obstacle::Polls) {
            return refuse("a kernel polls memory, so the launch cannot wait for it");
        }
        let is_seen = |obstacle: &Obstacle| obstacle.may_block() || *obstacle == Obstacle::HostMemory;
        let seen = obstacles.iter().filter(|(obstacle, _)| is_seen(obstacle)).flat_map(|(_, nodes)| nodes);
        let seen: BTreeSet<_> = seen.copied().collect();
        let is_stranger = |node| state.is_caller(node) && !state.library_calls.contains_key(&node);
        let runs_once = |node| (seen.contains(&node) || is_stranger(node)) && !state.is_marker(node);
        let (commands, has_parts) = (candidate.commands(state)?, (0..state.graph.nodes.len() as u32).any(runs_once));
        // The nodes of a part would be the reference, and a lifted setter's node is not the program's own code.
        if has_parts && state.has_lifted_setters() {
            return refuse(
                "it has a node that must not be seen to run twice, and a lifted kernel that sets a condition",
            );
        }
        let mut parts = stretch::cut(state, &commands, |node| has_parts && (runs_once(node) || state.is_marker(node)));
        if has_parts && !stretch::keep_order(state, &mut parts, &candidate.plan.report.absorbed) {
            return refuse("the plan moves nodes past one that must not be seen to run twice");
        }
        if !state.engine.device.between_work(PATIENCE, &mut || {}) {
            return refuse("the program had other work running, or a capture under way");
        }
        candidate.send_tables(self.queue)?;
        Ok(if has_parts || parts.is_empty() { Cut::Parts(parts) } else { Cut::Whole(parts.remove(0)) })
    }

    /// Leaves the memory as `reference` does.
    fn compare(
        &mut self,
        stretch: &Stretch,
        saved: Result<Saved>,
        fused: impl FnOnce(&mut Self) -> Result<()>,
        reference: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let saved = match saved {
            Ok(saved) => saved,
            Err(why) => {
                self.found.omissions.push(format!("not compared, as its memory cannot be saved: {why}"));
                return reference(self);
            }
        };
        let got = fused(self).and_then(|()| saved.changes())?;
        saved.put_back(&got)?;
        let wanted = reference(self).and_then(|()| saved.changes())?;
        let Some(difference) = saved.difference(&got, &wanted, &self.transient) else {
            self.found.bytes += saved.bytes();
            self.found.changed_bytes += saved.changed_bytes(&wanted);
            return Ok(());
        };
        if !self.may_vary(stretch, &saved, &wanted, reference)? {
            let nodes = listed(&Names::new(self.state).census(&stretch.nodes));
            self.found.difference.get_or_insert(format!("{difference}, after {nodes}"));
            return Ok(());
        }
        saved.put_back(&saved.changes()?)?;
        self.compare_around_atomics(stretch)?;
        saved.put_back(&saved.changes()?)?;
        saved.redo(&wanted)
    }

    /// Whether the original need not repeat itself. A library's code is never read, so it is run again to find out.
    fn may_vary(
        &mut self,
        stretch: &Stretch,
        saved: &Saved,
        wanted: &Changes,
        reference: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<bool> {
        if stretch.nodes.iter().any(|&node| self.depends_on_timing(node)) {
            return Ok(true);
        } else if !stretch.nodes.iter().any(|&node| self.state.is_caller(node) && !self.state.is_marker(node)) {
            return Ok(false);
        }
        saved.put_back(wanted)?;
        let again = reference(self).and_then(|()| saved.changes())?;
        Ok(saved.difference(&again, wanted, &self.transient).is_some())
    }

    /// Compares the commands between those that may vary, each time from the results of the original's nodes.
    fn compare_around_atomics(&mut self, stretch: &Stretch) -> Result<()> {
        let may_vary = |node| self.depends_on_timing(node) || self.state.is_caller(node);
        let parts = stretch::cut(self.state, &stretch.commands, may_vary);
        self.go_through(&parts, "the order of its atomics is not promised")
    }

    fn compare_stretch(&mut self, stretch: &Stretch) -> Result<()> {
        if !stretch.fuses {
            return self.run_nodes(stretch);
        }
        self.compare(
            stretch,
            self.save(stretch, |_| true),
            |trial| trial.run_commands(stretch),
            |trial| trial.run_nodes(stretch),
        )
    }

    fn leave_out(&mut self, stretch: &Stretch, why: &str) -> Result<()> {
        if stretch.fuses {
            let nodes = listed(&Names::new(self.state).census(&stretch.nodes));
            self.found.omissions.push(format!("the launch of {nodes} is not compared, as {why}"));
        }
        self.run_nodes(stretch)
    }

    fn source(&self, node: u32) -> Option<Arc<Kernel>> {
        let FlatNode::Work(Work::Kernel(launch)) = &self.state.graph.nodes[node as usize] else { return None };
        self.state.kernels.get(&launch.kernel)?.source.for_compiler(&self.state.engine)
    }

    fn depends_on_timing(&self, node: u32) -> bool {
        self.source(node).is_some_and(|kernel| kernel.depends_on_timing())
    }

    fn save(&self, stretch: &Stretch, is_wanted: impl Fn(u64) -> bool) -> Result<Saved> {
        let mut named = Vec::new();
        for &node in &stretch.nodes {
            if let FlatNode::Work(work) = &self.state.graph.nodes[node as usize] {
                named.extend(pointers(work));
            }
            named.extend(self.source(node).iter().flat_map(|kernel| kernel.variables.values()));
            named.extend(self.state.library_calls.get(&node).into_iter().flat_map(LibraryCall::pointers));
        }
        named.retain(|&pointer| is_wanted(pointer));
        Saved::reached_from(named, &*self.state.allocations, self.queue)
    }

    fn run_commands(&mut self, stretch: &Stretch) -> Result<()> {
        // SAFETY: the trial's promise.
        unsafe { self.queue.run(&self.original.prebuild(stretch.commands.clone())?) }
    }

    /// Where the plan has absorbed a conditional node's markers, the stretch holds only the nodes of its bodies.
    fn run_nodes(&mut self, stretch: &Stretch) -> Result<()> {
        let (state, mut done_below) = (self.state, 0);
        for &node in &stretch.nodes {
            let openers = self.absorbed.iter().take_while(|&&marker| marker < node);
            let around = openers.filter_map(|it| state.branchings.get(it)).filter(|it| it.span().contains(&node));
            // SAFETY: the trial's promise.
            unsafe {
                match (self.turn_of(node, around)?, &state.graph.nodes[node as usize]) {
                    (Turn::Never, _) => {}
                    (Turn::InLoop(_), _) if node < done_below => {}
                    (Turn::InLoop(whole), _) => {
                        self.queue.run(&state.prebuild_plain(whole)?)?;
                        done_below = whole.span().end;
                    }
                    (Turn::Now, FlatNode::Work(work)) => self.queue.submit(&state.on_device(work)?)?,
                    (Turn::Now, FlatNode::Opaque) => (self.opaque)(node, self.queue)?,
                }
            }
        }
        Ok(())
    }

    /// `around` has the absorbed conditional nodes that hold it, the outermost first. No such if or switch writes its word.
    fn turn_of<'b>(&self, node: u32, around: impl Iterator<Item = &'b Branching>) -> Result<Turn<'b>> {
        for branching in around {
            if branching.kind == BranchKind::While {
                return Ok(Turn::InLoop(branching));
            }
            self.queue.synchronize()?;
            // SAFETY: the trial's promise.
            let body = unsafe { read_word(branching, self.queue)? }.and_then(|value| branching.choice(value));
            if !body.is_some_and(|body| branching.body(body).contains(&node)) {
                return Ok(Turn::Never);
            }
        }
        Ok(Turn::Now)
    }
}
