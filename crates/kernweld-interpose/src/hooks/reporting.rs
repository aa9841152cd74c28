//! Gives the report at exit, or when the program asks for it.

use super::{IS_INSIDE, contexts, graphs, guarded, holding, survey};
use crate::report::{self, AT_EXIT, Format, Standings};
use parking_lot::Once;
use std::io::Write;

/// To be called on any sign that the process uses the GPU. The driver may have been started before we were loaded.
pub fn ask_for_report_at_exit() {
    if AT_EXIT.is_some() {
        static ASKED: Once = Once::new();
        // SAFETY: `print` takes no arguments and does not unwind.
        ASKED.call_once(|| _ = unsafe { libc::atexit(print) });
    }
}

extern "C" fn print() {
    if contexts::is_forked() {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        let report = standings().report(&survey::summaries(), holding::repeats());
        let text = if let Some(Format::Json) = *AT_EXIT { report.to_json() + "\n" } else { report.to_string() };
        // In one write, so that the reports of several processes do not mingle.
        std::io::stderr().write_all(text.as_bytes())
    });
}

/// The process's report so far, as JSON: its data, its text, and drawings of its busiest graphs.
pub fn report_with_drawings() -> String {
    if contexts::is_forked() {
        return report::of_forked_child().to_json_with(&[]);
    }
    let standings = standings();
    standings.report(&survey::summaries(), holding::repeats()).to_json_with(&standings.drawings())
}

fn standings() -> Standings {
    // This thread may come to be the last that holds a graph, and its calls of the driver are then ours.
    let was_inside = IS_INSIDE.replace(true);
    guarded(graphs::update_records);
    IS_INSIDE.set(was_inside);
    Standings::now()
}
