//! What `kernweld run --verify` finds. Each process appends a line of JSON for each launch, which outlasts a crash.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// How many reasons and differences are printed.
const MOST_LINES: usize = 20;

/// One launch at which a plan was compared with its graph, or was meant to be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub graph: u64,
    pub plan: String,
    /// The bytes that were compared, and how many of those the graph changed.
    pub bytes: u64,
    pub changed_bytes: u64,
    /// Why nodes that the plan fuses were left out of the comparison.
    pub omissions: Vec<String>,
    pub difference: Option<String>,
}

#[derive(Default)]
pub struct Verdict {
    launches: u64,
    bytes: u64,
    changed_bytes: u64,
    /// At how many launches each was found.
    omissions: BTreeMap<String, u64>,
    differences: Vec<String>,
}

impl Verdict {
    pub fn add(&mut self, Comparison { graph, plan, bytes, changed_bytes, omissions, difference }: Comparison) {
        self.launches += u64::from(bytes > 0);
        self.bytes += bytes;
        self.changed_bytes += changed_bytes;
        omissions.iter().for_each(|why| *self.omissions.entry(format!("graph {graph}: {why}")).or_insert(0) += 1);
        self.differences.extend(difference.map(|what| format!("graph {graph}: the {plan} plan differs: {what}")));
    }

    pub fn is_clean(&self) -> bool {
        self.launches > 0 && self.differences.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (why, launches) in self.omissions.iter().take(MOST_LINES) {
            writeln!(out, "kernweld: {why} (launches: {launches})")?;
        }
        self.differences.iter().take(MOST_LINES).try_for_each(|what| writeln!(out, "kernweld: {what}"))?;
        let Verdict { launches, bytes, changed_bytes, .. } = self;
        if *launches == 0 && self.differences.is_empty() {
            return write!(out, "kernweld: no plan was compared with its graph; --report says why");
        }
        write!(
            out,
            "kernweld: compared {launches} launches and {bytes} bytes, of which they changed {changed_bytes}: "
        )?;
        match self.differences.len() {
            0 => write!(out, "no difference"),
            count => write!(out, "{count} differed"),
        }
    }
}
