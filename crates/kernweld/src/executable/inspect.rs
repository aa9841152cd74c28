//! Looking at an executable and its plan.

use super::Executable;
use crate::error::{error, refuse};
use crate::{ErrorKind, Node, Operation, Result, Stream};
use kernweld_compiler::SegmentBody;
use kernweld_exec::Recorder;
use kernweld_graph::{Place, dot};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

impl Executable {
    /// How many kernels, copies and fills the next launch takes, after fusing. The body of an if or while node
    /// counts once.
    pub fn launches(&self) -> usize {
        self.state.lock().plans.status().launches
    }

    /// Whether compiling and tuning are over, so that the plan stays as it is until an update. Tuning times the
    /// program's own launches, so it gets nowhere without them.
    pub fn is_settled(&self) -> bool {
        self.state.lock().plans.status().settled
    }

    /// A drawing in Graphviz's DOT language, with the segment and queue of each node in the next launch.
    pub fn to_dot(&self) -> String {
        let mut state = self.state.lock();
        let (plan, slots) = (state.plans.plan(), self.slots.read());
        let mut places = vec![None; slots.len()];
        for (index, segment) in plan.segments.iter().enumerate() {
            let place =
                |&node: &u32| _ = places[state.inlining.outermost(node) as usize].get_or_insert((index, segment.queue));
            match &segment.body {
                SegmentBody::Commands(commands) => commands.iter().flat_map(|command| &command.nodes).for_each(place),
                SegmentBody::Single(node) => [node].into_iter().for_each(place),
            }
        }
        dot::draw(&self.shape, Some(&self.expansion), |stored, flat| {
            let Some(flat) = flat.map(|flat| flat as usize) else { return stored.0.caption() };
            let place = match places[flat] {
                _ if !slots[flat].enabled => "disabled".into(),
                Some((segment, queue)) => format!("segment {segment}, queue {queue}"),
                None => "needs no launch".into(),
            };
            format!("{}\n{place}", slots[flat].operation.caption())
        })
    }

    /// Launches it and waits, saving its graph, kernels and memory for [`Recording::open`](crate::Recording::open).
    /// Returns what could not be saved, such as host functions, in sentences.
    ///
    /// If the launch fails, the file is written all the same, and the fault is returned.
    pub fn launch_recorded(&self, stream: &Stream, path: impl AsRef<Path>) -> Result<Vec<String>> {
        crate::stream::check_not_capturing(stream, "recording a launch")?;
        self.state.lock().plans.recorder = Recorder::wanting(path.as_ref().into());
        let launched = self.launch(stream);
        let outcome = std::mem::take(&mut self.state.lock().plans.recorder).outcome;
        launched?;
        outcome.unwrap_or(Err("another thread was recording it too".into())).map_err(|why| error(ErrorKind::File, why))
    }

    /// Serves `DEBUG_HIP_GRAPH_DOT_PRINT`.
    pub(super) fn draw_if_asked(&self) {
        static DRAWN: AtomicU64 = AtomicU64::new(0);
        let Some(folder) = &self.device.0.settings.diagnostics.dot else { return };
        let number = DRAWN.fetch_add(1, Ordering::Relaxed) + 1;
        let path = folder.join(format!("graph_{}_dot_print_{number}", std::process::id()));
        if let Err(error) = std::fs::write(&path, self.to_dot()) {
            eprintln!("kernweld: cannot write {}: {error}", path.display());
        }
    }
}

/// What a node of an executable does now. A child graph has no one operation.
pub fn executable_operation(executable: &Executable, node: Node) -> Result<Operation> {
    let Place::Flat(flat) = executable.place(node)?.0 else { refuse!(InvalidValue, "{node} is a child graph") };
    Ok(executable.slots.read()[flat as usize].operation.clone())
}

/// The PTX of each kernel that the compiler generated for the next launch.
pub fn generated_ptx(executable: &Executable) -> Vec<Arc<str>> {
    executable.state.lock().plans.plan().kernels.iter().map(|kernel| kernel.text.clone()).collect()
}

/// Waits for the background compiler, during which other calls on the executable wait too.
pub fn finish_compiling(executable: &Executable) {
    executable.state.lock().plans.finish_compiling();
}

/// How many launches have run a fused plan, and how many have kept their order in its place for each cause.
pub fn launch_counts(executable: &Executable) -> (u64, Vec<(kernweld_exec::Cause, u64)>) {
    let summary = executable.state.lock().plans.summary();
    (summary.fused_runs, summary.kept_order.into_iter().collect())
}
