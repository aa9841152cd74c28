//! Internal to kernweld, with no stable API: compiles other programs' CUDA graphs.
//!
//! A graph is read back from the driver (`program`), with each kernel's code found where its module came from (`image`),
//! and becomes one of `kernweld-exec`'s executables (`import`). [`compile_graph`] takes that one's first plan. Under `kernweld run`,
//! the driver's entry points lead to `hooks`, which launch it in place of the program's own (`deputy`).

mod blas;
mod deputy;
mod followed;
mod function;
mod helpers;
mod hooks;
mod image;
mod import;
mod lease;
mod library;
mod mappings;
mod memory;
mod modules;
mod node;
mod objects;
mod origin;
mod program;
mod record;
mod redirect;
mod repeats;
mod report;
mod session;

pub use function::{Finder, Function};
pub use hooks::{DRIVER_LINK, SLOT_BYTES, ask_stand_in_to_stand_aside, entry_point, report_with_drawings, take_over};
pub use image::{Cubin, Image};
pub use objects::Objects;
pub use report::REPORT_VARIABLE;
pub use session::OLDEST_VERSION as OLDEST_FOLLOWED_DRIVER;

use cudarc::driver::sys::CUgraph;
use import::Own;
use kernweld_cuda::foreign::Visit;
use kernweld_device::{Device, Error, Result};
use kernweld_exec::{Executable, Settings};
use program::{Description, Functions};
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
    let (sm, own) = (session.gpu.info().target.sm.unwrap_or(0), Own { handle: std::ptr::null_mut(), flags: 0 });
    // SAFETY: the caller's promise, and nothing is launched.
    unsafe {
        let description = Description::of(graph, sm, &mut Functions::default(), find)?;
        let (imported, foreign) = import::import(&session, &description, own, None, find)?;
        let mut executable = imported.instantiate(&session, foreign, &description);
        let summary = executable.as_mut().map(Executable::summary).unwrap_or_default();
        report::log_obstacles(&imported.nodes, &summary);
        let (commands, tables) = executable?.export()?;
        imported.original.export(graph, commands, tables)
    }
}

/// Spreads the driver's handles, which are aligned addresses, over so many places of a table.
#[inline]
fn place_of(handle: usize, places: usize) -> usize {
    (handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) % places
}
