//! What became of the process's kernels. One that several graphs launch counts once.

use super::some_of;
use kernweld_exec::{KernelSummary, Standing, demangled};
use kernweld_inspect::explanation::counted;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Default)]
pub struct Totals(BTreeMap<u64, (String, Standing)>);

impl Totals {
    /// A graph that was destroyed early knows less, so the furthest standing counts.
    pub fn add(&mut self, kernel: &KernelSummary) {
        let Some(identity) = kernel.identity else { return };
        let (_, standing) = self.0.entry(identity).or_insert_with(|| (demangled(&kernel.name), Standing::Unread));
        if kernel.standing > *standing {
            *standing = kernel.standing.clone();
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let count = |is_so: fn(&Standing) -> bool| self.0.values().filter(|(_, standing)| is_so(standing)).count();
        let (all, proven) = (counted(self.0.len(), "kernel", "kernels"), count(|it| *it == Standing::Proven));
        write!(out, "kernweld: {all} besides NVIDIA's: {proven} lifted and proven")?;
        for (count, what) in [
            (count(|it| *it == Standing::Lifted), "lifted and not yet checked"),
            (count(|it| matches!(it, Standing::Undecided(_))), "undecided"),
            (count(|it| matches!(it, Standing::Ptx(_))), "taken from PTX"),
            (count(|it| matches!(it, Standing::Refused(_))), "refused"),
            (count(|it| *it == Standing::Unread), "not yet read"),
        ] {
            if count > 0 {
                write!(out, ", {count} {what}")?;
            }
        }
        let mut by_reason: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (name, standing) in self.0.values() {
            match standing {
                Standing::Refused(why) => by_reason.entry(("refused", why)).or_default().push(name),
                Standing::Undecided(why) => by_reason.entry(("undecided", why)).or_default().push(name),
                Standing::Ptx(Some(why)) => by_reason.entry(("taken from PTX", why)).or_default().push(name),
                _ => {}
            }
        }
        for ((what, why), names) in by_reason {
            write!(out, "\n  {} {what}, as {why}: {}", names.len(), some_of(names))?;
        }
        writeln!(out)
    }
}

#[test]
fn a_kernel_counts_once_by_its_furthest_standing_and_refusals_are_grouped() {
    let (mut totals, refused) = (Totals::default(), || Standing::Refused("it has HMMA".into()));
    let standings =
        [(0, Standing::Proven), (0, Standing::Lifted), (1, refused()), (2, refused()), (3, Standing::Unread)];
    for (identity, standing) in standings {
        totals.add(&KernelSummary { identity: Some(identity), name: format!("k{identity}"), standing, nodes: vec![] });
    }
    assert_eq!(
        totals.to_string(),
        "kernweld: 4 kernels besides NVIDIA's: 1 lifted and proven, 2 refused, 1 not yet read\n  \
         2 refused, as it has HMMA: k1, k2\n"
    );
}
