//! Which nodes of a graph some path orders.

use kernweld_graph::FlatGraph;
use std::collections::BTreeSet;

/// Nodes are in a topological order, and are covered by chains: within one, each node depends on the one before.
pub struct Order {
    dependencies: Vec<Box<[u32]>>,
    chains: Vec<u32>,
    has_rivals: Vec<bool>,
}

impl Order {
    pub fn new(graph: &FlatGraph) -> Order {
        let count = graph.nodes.len();
        let dependencies: Vec<Box<[u32]>> = (0..count as u32).map(|node| graph.dependencies(node).into()).collect();
        let (mut chains, mut is_continued) = (Vec::with_capacity(count), vec![false; count]);
        let mut first_dependent = vec![u32::MAX; count];
        for (node, before) in (0..).zip(&dependencies) {
            before.iter().for_each(|&from| first_dependent[from as usize] = first_dependent[from as usize].min(node));
            let continued = before.iter().map(|&from| from as usize).filter(|&from| !is_continued[from]).max();
            chains.push(continued.map_or(node, |from| chains[from]));
            continued.into_iter().for_each(|from| is_continued[from] = true);
        }
        // Every earlier node leads to this one exactly if each has a dependent no later than it; likewise backwards.
        let mut has_rivals = vec![false; count];
        let (mut latest, mut earliest) = (0, Some(u32::MAX));
        for node in 0..count {
            has_rivals[node] = latest > node as u32;
            latest = latest.max(first_dependent[node]);
        }
        for node in (0..count).rev() {
            has_rivals[node] |= earliest < Some(node as u32);
            earliest = earliest.min(dependencies[node].iter().copied().max());
        }
        Order { dependencies, chains, has_rivals }
    }

    /// Whether some other node is neither before nor after it.
    pub fn has_rivals(&self, node: u32) -> bool {
        self.has_rivals[node as usize]
    }

    pub fn share_a_chain(&self, a: u32, b: u32) -> bool {
        self.chains[a as usize] == self.chains[b as usize]
    }

    /// Those of `earlier` from which no path leads to `node`. The search goes back only until it has met their chains.
    pub fn unordered(&self, node: u32, earlier: impl Iterator<Item = u32>) -> Vec<u32> {
        let mut sought: BTreeSet<_> = earlier.map(|earlier| (self.chains[earlier as usize], earlier)).collect();
        let Some(lowest) = sought.iter().map(|&(_, earlier)| earlier).min() else { return Vec::new() };
        let mut pending = BTreeSet::from([node]);
        while let Some(reached) = pending.pop_last().filter(|_| !sought.is_empty()) {
            let chain = self.chains[reached as usize];
            sought.extract_if((chain, 0)..=(chain, reached), |_| true).for_each(drop);
            pending.extend(self.dependencies[reached as usize].iter().filter(|&&from| from >= lowest));
        }
        sought.into_iter().map(|(_, earlier)| earlier).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kernweld_graph::FlatNode;

    #[test]
    fn it_agrees_with_the_transitive_closure() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..500 {
            let (mut graph, mut ancestors) = (FlatGraph::default(), Vec::<u32>::new());
            for node in 0..24u32 {
                let before: Vec<_> = (0..node).filter(|from| random.u32(..8 * (node - from)) <= round % 10).collect();
                ancestors.push(before.iter().fold(0, |all, &from| all | 1 << from | ancestors[from as usize]));
                graph.push(FlatNode::Opaque, before);
            }
            let (order, leads) = (Order::new(&graph), |from: u32, to: u32| ancestors[to as usize] >> from & 1 == 1);
            for node in 0..24 {
                let asked: Vec<_> = (0..node).filter(|_| random.bool()).collect();
                let mut unordered = order.unordered(node, asked.iter().copied());
                unordered.sort_unstable();
                assert!(unordered.into_iter().eq(asked.into_iter().filter(|&from| !leads(from, node))));
                let is_rival = |other: u32| other != node && !leads(other, node) && !leads(node, other);
                assert_eq!(order.has_rivals(node), (0..24).any(is_rival));
            }
        }
    }
}
