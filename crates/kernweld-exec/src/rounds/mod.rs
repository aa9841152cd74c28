//! Finds the *rounds* of calls that a program repeats, and holds them back to run a plan in their place.
//!
//! A *run* is the launches, copies, fills and events that a program submits between two other calls. A run that keeps
//! coming becomes a round, and so does the period of a long one (`finder`). Two calls are *alike* if one node of a graph can
//! be updated from either to the other (`call`).
//!
//! While calls are like those of a round, they only update its plan, and the last launches that (`piece`). A few rounds have
//! several pieces (`cuts`). Any other call, from any thread, first *releases* those that are held: they are submitted
//! as they were (`follower`). So does a timer.
//!
//! Holding changes when work is submitted, and orders some work that was not ordered. Only time can show either, unless
//! something waits for later work. So nothing is held unless the ledger finds that nothing in it or ahead of it can block.
//! Whether holding pays is measured (`trial`).

mod attention;
mod call;
mod calls;
mod cuts;
mod finder;
mod follower;
mod holder;
mod piece;
mod repeat;
mod round;
mod timer;
mod trial;
mod wiring;

pub use call::{Call, Deed, Said};
pub use calls::Calls;
pub use holder::Holder;
pub use repeat::{Ending, Waits};
pub use timer::{LONGEST_HOLD, LONGEST_PAUSE};
pub use wiring::Outline;

use crate::{Kin, Ripeness, Settings};
use kernweld_graph::Work;
use std::time::Instant;

/// A graph with more nodes gains little from being held with the calls around it.
pub const MOST_GRAPH_NODES: usize = 512;

/// What a runtime does for its [`Holder`]. Streams, kernels, events and graphs go by the numbers that it gave in its calls.
pub trait Front: Send + 'static {
    /// An executable.
    type Plan: Send;

    fn kin(&self, stream: u64) -> Option<Kin>;

    fn kernel_name(&self, kernel: u64) -> String;

    /// What a launch of the graph would now do, in an order in which it can run.
    fn nodes_of(&mut self, stream: u64, graph: u64) -> Option<Calls>;

    /// Whether nothing on any stream beside this one can block. Making a plan may wait for them all.
    fn may_prepare(&mut self, stream: u64) -> bool;

    fn prepare(&mut self, outline: &Outline) -> Option<Self::Plan>;

    fn ripeness(&mut self, plan: &mut Self::Plan) -> Ripeness;

    /// Whether it can still be launched, as far as the memory of its copies and fills goes.
    fn is_intact(&mut self, plan: &mut Self::Plan) -> bool;

    /// Whether nothing in the plan, or ahead in the stream, can block.
    fn is_clear(&mut self, plan: &Self::Plan, stream: u64) -> bool;

    /// Whether nothing that the event's latest record comes after can block.
    fn may_await(&mut self, stream: u64, event: u64) -> bool;

    /// `false` means that the node is as it was, and that the call must be made for its error.
    fn update(&mut self, plan: &mut Self::Plan, node: u32, work: Work<u64>) -> bool;

    /// `false` means that nothing has been submitted.
    fn launch(&mut self, plan: &mut Self::Plan, stream: u64) -> bool;

    /// Makes a call that was held, and says whether it could. A graph's launch may be refused, to get its nodes in its place.
    fn submit(&mut self, stream: u64, deed: Deed) -> bool;

    /// Makes the later work of `stream` wait for the earlier work of `leader`, and says whether it could.
    fn follow(&mut self, stream: u64, leader: u64) -> bool;

    /// Notes that the graphs which were held on this stream have been submitted. Their launches on another must wait for that.
    fn mark_graphs(&mut self, stream: u64);

    /// Surrounds what a thread that is in no call of the program's does with it.
    fn on_its_own(work: impl FnOnce()) {
        work();
    }

    fn now(&mut self) -> Instant {
        Instant::now()
    }
}

/// How readily rounds are held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// A run becomes a round once it has come with this many calls in all.
    pub least_calls: usize,
    /// If not, the first calls are looked at too, and every round is held and compiled.
    pub has_trials: bool,
    /// For tests: into how many pieces every round is cut, as far as it can be.
    pub pieces: Option<usize>,
    /// If not, whoever drives the holder calls [`Holder::time_out`].
    pub has_timer: bool,
    /// Whether each repeat is described on standard error.
    pub explain: Option<crate::Explain>,
}

impl Settings {
    /// `None` if nothing is to be held.
    pub fn holding(&self) -> Option<Policy> {
        let inspect = &self.inspect;
        let is_shown = self.explain.is_some() || inspect.trace.is_some() || inspect.record.is_some();
        let policy = Policy {
            least_calls: if is_shown { 8 } else { 512 },
            has_trials: !(is_shown || self.waits()),
            pieces: None,
            has_timer: true,
            explain: self.explain,
        };
        (self.compiles() && !self.never_holds).then_some(policy)
    }
}
