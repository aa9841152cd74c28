//! Internal to kernweld, with no stable API: executables, with their plans, tuning and updates.
//!
//! An [`Executable`] can always run its graph node for node (`plain`). A compile (`job`) turns one state of the graph
//! into a `version`: fused plans (`candidate`) that a `tuner` times against the plain one. Each launch takes the most
//! recently used version whose guards hold for the graph as it now is.
//!
//! A graph that another runtime has instantiated is no different, except that its `Original` is the plain plan, and
//! builds the others around the nodes that only it can run.

mod allocated;
mod arena;
mod background;
mod built;
mod cache;
mod candidate;
mod control;
mod draft;
mod engine;
mod executable;
mod extras;
mod fingerprint;
mod follower;
mod inspect;
mod job;
mod ledger;
mod line;
mod loader;
mod node_set;
mod order;
mod patience;
mod plain;
mod progress;
mod proof;
mod ration;
mod recompile;
mod replica;
mod reshaping;
pub mod rounds;
mod schedule;
mod settings;
mod snapshot;
mod source;
mod summary;
mod tuner;
mod verify;
mod version;

pub use background::{is_worker, unless_exiting, without_workers};
pub use control::{
    Branchings, CONDITION_WORDS, Controls, ForeignControl, MOST_CONDITION, SETTING_FUNCTION, Setter, Setters,
};
pub use engine::{Engine, LibraryCalls, LoadedKernel, Memory};
pub use executable::{Executable, ForeignGraph, OwnGraph, Ripeness, Status};
pub use extras::{Extras, Made};
pub use inspect::{
    Draw, Inspect, Labeller, NodeLabel, Recorder, Subject, demangled, explain_recording, readable, record,
};
pub use kernweld_compiler::LibraryCall;
pub use kernweld_compiler::segments::Blocks;
pub use ledger::{
    Admission, Blocking, Cause, Conduct, Home, Item, Kin, Launches, Ledger, Line, Moment, Pass, Sighting, Solo,
    SoloTicket, Ticket, Touches, Track,
};
pub use proof::{Plant, SingleKernel};
pub use settings::{Explain, MachineCode, Settings, TARGET_NAMES, target_named};
pub use snapshot::{pointers, words};
pub use source::{Cubin, Foreign, Origin, Skip, Source, Standing};
pub use summary::{KernelSummary, Outcome, Summary};

use kernweld_device::{HostCalls, Queue, Result};
use std::sync::Arc;

/// Enqueues an opaque node of the flat graph on a queue. An if or a while needs nothing enqueued, but an outermost one that
/// is about to run as a whole is given too, by its first marker.
pub type RunOpaque<'a> = dyn FnMut(u32, &Arc<dyn Queue>) -> Result<()> + 'a;

/// What a launch needs to run the opaque nodes.
struct Opaque<'a, 'b> {
    enqueue: &'a mut RunOpaque<'b>,
    /// Present if the device prebuilds host nodes, and the graph has some.
    calls: Option<&'a HostCalls>,
}
