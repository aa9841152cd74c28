//! How large a graph is once its children are expanded, kept up to date so that checking a limit takes no walk.

use crate::EditError;

/// The most nodes in a graph, counting those of its children.
pub const MAX_NODES: u64 = 1 << 23;
/// The most edges in a graph, counting those of its children.
pub const MAX_EDGES: u64 = 1 << 25;
/// How deep children may nest.
pub const MAX_NESTING: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub nodes: u64,
    pub edges: u64,
    pub nesting: usize,
}

impl Size {
    pub const EDGE: Size = Size { nodes: 0, edges: 1, nesting: 0 };

    pub fn within_limits(self) -> Result<(), EditError> {
        let limits = [
            (self.nodes, MAX_NODES, "nodes"),
            (self.edges, MAX_EDGES, "edges"),
            (self.nesting as u64, MAX_NESTING as u64, "levels of children"),
        ];
        match limits.into_iter().find(|(count, limit, _)| count > limit) {
            Some((count, limit, what)) => Err(EditError::TooLarge { count, limit, what }),
            None => Ok(()),
        }
    }
}

/// A sum of sizes, from which one can be taken out again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Total {
    nodes: u64,
    edges: u64,
    /// How many of the sizes nest 1, 2, ... deep. The last count is not zero.
    nestings: Vec<u32>,
}

impl Total {
    pub fn size(&self) -> Size {
        Size { nodes: self.nodes, edges: self.edges, nesting: self.nestings.len() }
    }

    pub fn add(&mut self, size: Size) {
        self.nodes += size.nodes;
        self.edges += size.edges;
        if size.nesting > 0 {
            self.nestings.resize(self.nestings.len().max(size.nesting), 0);
            self.nestings[size.nesting - 1] += 1;
        }
    }

    pub fn subtract(&mut self, size: Size) {
        self.nodes -= size.nodes;
        self.edges -= size.edges;
        if size.nesting > 0 {
            self.nestings[size.nesting - 1] -= 1;
            while self.nestings.pop_if(|count| *count == 0).is_some() {}
        }
    }
}
