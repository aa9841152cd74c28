//! Internal to kernweld, with no stable API: executables, with their plans, tuning and updates.
//!
//! An [`Executable`] can always run its graph node for node (`plain`). A compile (`job`) turns one state of the graph
//! into a `version`: fused plans (`candidate`) that a `tuner` times against the plain one. Each launch takes the most
//! recently used version whose guards hold for the graph as it now is.

mod arena;
mod background;
mod built;
mod cache;
mod candidate;
mod engine;
mod executable;
mod fingerprint;
mod flow;
pub mod foreign;
mod inspect;
mod job;
mod loader;
mod node_set;
mod order;
mod plain;
mod recompile;
mod schedule;
mod settings;
mod snapshot;
mod tuner;
mod version;

pub use engine::{Engine, LoadedKernel, Memory};
pub use executable::{Executable, Status};
pub use flow::{Body, MOST_NESTING};
pub use inspect::{Draw, Inspect, Labeller, NodeLabel, Recorder, explain_recording, record};
pub use settings::{Explain, Settings, TARGET_NAMES, target_named};

use kernweld_device::{HostCalls, Queue, Result};
use std::sync::Arc;

/// Enqueues an opaque node of the flat graph on a queue.
pub type RunOpaque<'a> = dyn FnMut(u32, &Arc<dyn Queue>) -> Result<()> + 'a;

/// What a launch needs to run the opaque nodes.
struct Opaque<'a, 'b> {
    enqueue: &'a mut RunOpaque<'b>,
    /// Present if the device prebuilds host nodes, and the graph has some.
    calls: Option<&'a HostCalls>,
}
