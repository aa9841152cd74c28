//! Looking inside an executable: explaining its plan, tracing its launches and recording one.

mod edges;
mod explain;
pub(crate) mod names;
mod obstacles;
mod pictures;
mod readable;
pub mod record;
mod recorded;
mod subject;
mod trace;
mod tracer;

pub use explain::{explanation, report, report_repeat};
pub use names::{Labeller, NodeLabel};
pub use readable::{demangled, readable};
pub use record::Recorder;
pub use recorded::explain_recording;
pub use subject::Subject;
pub use trace::Trace;
pub use tracer::Tracer;

use kernweld_inspect::explanation::Explanation;
use std::io::Write;
use std::path::PathBuf;

/// Writes an explanation in some format.
pub type Draw = fn(&Explanation) -> String;

/// The files that the `kernweld` command asks a program for.
#[derive(Clone, Debug, Default)]
pub struct Inspect {
    /// The executable to draw or record. By default, the first to be made is drawn and the first to run is recorded.
    pub graph: Option<u64>,
    pub drawings: Vec<(Draw, PathBuf)>,
    pub trace: Option<PathBuf>,
    /// The log of comparisons between another runtime's graphs and their plans.
    pub verify: Option<PathBuf>,
    /// A file, or with `record_all` a folder.
    pub record: Option<PathBuf>,
    pub record_all: bool,
    /// Recordings leave out the memory's contents.
    pub no_data: bool,
}

/// In one write, so that the program's own output cannot split it. A closed stream is the program's business.
pub(crate) fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
