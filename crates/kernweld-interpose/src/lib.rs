//! Internal to kernweld, with no stable API: compiles other programs' CUDA graphs.
//!
//! A graph is read back from the driver (`import`), with each kernel's PTX found where its module came from (`image`),
//! and a clone of it gets the plan in place of the nodes that were understood (`rewrite`). [`compile_graph`] does that
//! once. Under `kernweld run`, the driver's entry points lead to `hooks`, which do it for every executable (`watched`).

mod function;
mod hooks;
mod image;
mod import;
mod listing;
mod memory;
mod modules;
mod node;
mod objects;
mod params;
mod record;
mod report;
mod rewrite;
mod session;
mod watched;

pub use function::{Finder, Function};
pub use hooks::{DRIVER_LINK, REPORT_VARIABLE, entry_point, is_hooked};
pub use image::{Cubin, Image};
pub use objects::Objects;

use cudarc::driver::sys::CUgraph;
use kernweld_device::{Error, Result};
use kernweld_exec::Settings;
use session::Session;

/// Why something is left as it is.
fn left_alone(why: impl Into<String>) -> Error {
    Error::Unsupported(why.into())
}

/// A new graph that gives the same bytes in fewer launches, or why there is none. It may block until the GPU is idle.
///
/// # Safety
/// `graph` is a graph of the current context that no other thread uses, and `find` gives only the image that a function
/// was loaded from.
pub unsafe fn compile_graph(graph: CUgraph, settings: Settings, find: &mut Finder) -> Result<CUgraph> {
    let session = Session::current(Settings { wait: true, ..settings })?;
    // SAFETY: the caller's promise.
    let imported = unsafe { import::import(&session, import::OwnedGraph::clone_of(graph)?, false, find)? };
    let drafts = imported.subject.draft()?;
    let draft = drafts.iter().find(|draft| !draft.plan.kernels.is_empty());
    imported.reasons(draft.or(drafts.first()).map(|draft| &draft.plan)).iter().for_each(|why| tracing::info!("{why}"));
    session.gpu.release();
    rewrite::rewrite(&session, &imported, draft.ok_or_else(|| left_alone(rewrite::NOTHING_FUSED))?)
}
