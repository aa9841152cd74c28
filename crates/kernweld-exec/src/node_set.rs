//! A set of nodes whose operations cost nothing for the nodes outside it.

use fixedbitset::FixedBitSet;

#[derive(Default)]
pub struct NodeSet {
    present: FixedBitSet,
    members: Vec<u32>,
}

impl NodeSet {
    pub fn insert(&mut self, node: u32) {
        if !self.present.contains(node as usize) {
            self.present.grow_and_insert(node as usize);
            self.members.push(node);
        }
    }

    pub fn extend(&mut self, nodes: &[u32]) {
        nodes.iter().for_each(|&node| self.insert(node));
    }

    pub fn as_slice(&self) -> &[u32] {
        &self.members
    }

    pub fn clear(&mut self) {
        self.members.drain(..).for_each(|node| self.present.remove(node as usize));
    }
}
