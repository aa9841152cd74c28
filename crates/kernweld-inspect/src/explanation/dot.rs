//! Every node for Graphviz, with a box around those that share a launch.

use super::picture::colour;
use super::{Explanation, LinkKind};
use kernweld_graph::dot::quote;
use std::collections::BTreeMap;

impl Explanation {
    pub fn to_dot(&self) -> String {
        let mut dot = format!("digraph {{\nlabel={};\nnode [shape=box, style=filled];\n", quote(&self.headline()));
        let mut launches: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        for (index, tile) in self.graph_picture.tiles.iter().enumerate() {
            let (label, tip) = (quote(&format!("{}\n{}", tile.title, tile.note)), quote(&tile.detail));
            dot += &format!("n{index} [label={label}, tooltip={tip}, fillcolor=\"{}\"];\n", colour(tile.group));
            tile.launch.iter().for_each(|&launch| launches.entry(launch).or_default().push(index));
        }
        for (launch, nodes) in launches.into_iter().filter(|(_, nodes)| nodes.len() > 1) {
            let members: String = nodes.iter().map(|node| format!(" n{node};")).collect();
            dot += &format!("subgraph cluster_{launch} {{ label=\"launch {launch}\";{members} }}\n");
        }
        for link in &self.graph_picture.links {
            let style =
                if link.kind == LinkKind::Dropped { " [style=dashed, color=red, constraint=false]" } else { "" };
            dot += &format!("n{} -> n{}{style};\n", link.from, link.to);
        }
        dot + "}\n"
    }
}
