//! Internal to kernweld, with no stable API: compiles other programs' CUDA graphs.
//!
//! A graph is read back from the driver (`import`), with each kernel's PTX found where its module came from (`image`),
//! and becomes one of `kernweld-exec`'s executables. [`compile_graph`] takes that one's first plan. Under `kernweld run`,
//! the driver's entry points lead to `hooks`, which launch it in place of the program's own (`deputy`).

mod deputy;
mod function;
mod hooks;
mod image;
mod import;
mod library;
mod listing;
mod memory;
mod modules;
mod node;
mod objects;
mod origin;
mod params;
mod record;
mod repeats;
mod report;
mod session;

pub use function::{Finder, Function};
pub use hooks::{DRIVER_LINK, SLOT_BYTES, ask_stand_in_to_stand_aside, entry_point};
pub use image::{Cubin, Image};
pub use objects::Objects;
pub use report::REPORT_VARIABLE;

use cudarc::driver::sys::CUgraph;
use kernweld_cuda::foreign::{OwnedGraph, Visit};
use kernweld_device::{Error, Result};
use kernweld_exec::{Executable, Settings};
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
    let (_visit, session) = (Visit::begin(), Session::current(Settings { wait: true, ..settings })?);
    // SAFETY: the caller's promise, and nothing is launched.
    let imported =
        unsafe { import::import(&session, OwnedGraph::clone_of(graph)?, std::ptr::null_mut(), false, find)? };
    let (original, nodes) = (imported.original.clone(), imported.nodes.clone());
    let mut executable = imported.instantiate(&session);
    let summary = executable.as_mut().map(Executable::summary).unwrap_or_default();
    report::reasons(&nodes, &summary).iter().for_each(|why| tracing::info!("{why}"));
    let (commands, tables) = executable?.export()?;
    original.export(commands, tables)
}
