//! What became of each graph, printed when the process exits.

use parking_lot::{Mutex, Once};
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::Arc;

/// Later graphs are only counted, so that a program which makes them for ever does not grow.
const MOST_GRAPHS: usize = 1000;

#[derive(Default)]
pub struct Record {
    pub nodes: Option<usize>,
    /// The plan's launches, kept nodes included, while a plan is in use.
    pub launches: Option<usize>,
    /// The original's time and the best plan's, in seconds.
    pub times: Option<(f64, f64)>,
    /// Why the original runs.
    pub why_unchanged: String,
    pub reasons: Vec<String>,
    pub runs: u64,
    pub fused_runs: u64,
}

static RECORDS: Mutex<(Vec<Arc<Mutex<Record>>>, usize)> = Mutex::new((Vec::new(), 0));

pub fn new_record() -> Arc<Mutex<Record>> {
    let (record, (records, count)) = (Arc::default(), &mut *RECORDS.lock());
    *count += 1;
    records.extend((records.len() < MOST_GRAPHS).then(|| Arc::clone(&record)));
    record
}

pub fn print_at_exit() {
    static ASKED: Once = Once::new();
    // SAFETY: `print` takes no arguments and does not unwind.
    ASKED.call_once(|| _ = unsafe { libc::atexit(print) });
}

extern "C" fn print() {
    let (mut text, (records, count)) = (String::new(), &*RECORDS.lock());
    for (number, record) in records.iter().enumerate() {
        let Record { nodes, launches, times, why_unchanged, reasons, runs, fused_runs } = &*record.lock();
        let nodes = nodes.map_or(String::new(), |nodes| format!("{nodes} nodes "));
        let _ = match launches {
            Some(launches) => write!(text, "kernweld: graph {number}: {nodes}in {launches} launches"),
            None => write!(text, "kernweld: graph {number}: {nodes}unchanged, as {why_unchanged}"),
        };
        if let Some((before, after)) = times {
            let _ = write!(text, "; {:.1} µs before, {:.1} µs after", before * 1e6, after * 1e6);
        }
        // The runs of a graph that was left alone at once are not counted.
        let _ = if *runs > 0 { writeln!(text, "; {fused_runs} of {runs} runs fused") } else { writeln!(text) };
        reasons.iter().for_each(|why| _ = writeln!(text, "  {why}"));
    }
    if *count > records.len() {
        let _ = writeln!(text, "kernweld: and {} more graphs", count - records.len());
    }
    let _ = std::io::stderr().write_all(text.as_bytes());
}
