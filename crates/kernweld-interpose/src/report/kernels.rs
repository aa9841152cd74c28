//! What became of the process's kernels.

use kernweld_exec::{KernelSummary, Standing, readable};
use kernweld_inspect::report::{self, Kernel};
use std::collections::BTreeMap;

/// One that several graphs launch counts once. A graph that was destroyed early knows less, so the furthest standing counts.
pub fn listed<'a>(kernels: impl Iterator<Item = &'a KernelSummary>) -> Vec<Kernel> {
    let mut furthest = BTreeMap::<u64, &KernelSummary>::new();
    for (identity, kernel) in kernels.filter_map(|kernel| Some((kernel.identity?, kernel))) {
        let known = furthest.entry(identity).or_insert(kernel);
        if kernel.standing > known.standing {
            *known = kernel;
        }
    }
    furthest.into_values().map(row).collect()
}

fn row(kernel: &KernelSummary) -> Kernel {
    let (standing, why) = match kernel.standing.clone() {
        Standing::Unread => (report::Standing::Unread, None),
        Standing::Ptx(why) => (report::Standing::Ptx, why),
        Standing::Lifted => (report::Standing::Lifted, None),
        Standing::Undecided(why) => (report::Standing::Undecided, Some(why)),
        Standing::Proven => (report::Standing::Proven, None),
        Standing::Refused(why) => (report::Standing::Refused, Some(why)),
    };
    Kernel { name: readable(&kernel.name), symbol: kernel.name.clone(), standing, why }
}

#[test]
fn a_kernel_counts_once_by_its_furthest_standing_and_refusals_are_grouped() {
    let refused = || Standing::Refused("it has HMMA".into());
    let standings =
        [(0, Standing::Proven), (0, Standing::Lifted), (1, refused()), (2, refused()), (3, Standing::Unread)];
    let kernels = standings.map(|(identity, standing)| KernelSummary {
        identity: Some(identity),
        name: format!("k{identity}"),
        standing,
        nodes: vec![],
    });
    let text = report::Report { kernels: listed(kernels.iter()), ..Default::default() }.to_string();
    let wanted = "kernweld: 4 kernels besides NVIDIA's: 1 lifted and proven, 2 refused, 1 not yet read\n  \
                  2 refused, as it has HMMA: k1, k2\n";
    assert!(text.ends_with(wanted), "{text}");
}
