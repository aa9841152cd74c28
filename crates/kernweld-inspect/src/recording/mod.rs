//! A graph with its kernels and its memory. `docs/recording.md` specifies the file; these types are its description, so
//! a change to them is a change to the format.

mod file;

pub use file::{MAGIC, VERSION};

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq)]
pub struct Recording {
    pub description: Description,
    /// One for each region.
    pub contents: Vec<Contents>,
}

#[derive(Debug, PartialEq)]
pub struct Contents {
    pub before: Vec<u8>,
    /// `None` if the launch changed nothing.
    pub after: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub device: String,
    /// What could not be saved, in sentences.
    pub omissions: Vec<String>,
    /// How the launch failed, if it did. Then no region has changed.
    pub failure: Option<String>,
    /// PTX.
    pub modules: Vec<String>,
    /// In the order of their addresses, and disjoint.
    pub regions: Vec<Region>,
    /// Each after those that it depends on.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub address: u64,
    pub bytes: u64,
    pub host: bool,
    pub variable: Option<Variable>,
    pub changed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub module: usize,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub label: Option<String>,
    pub after: Vec<u32>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Kernel {
        module: usize,
        name: String,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        cooperative: bool,
        arguments: Vec<u8>,
    },
    Copy {
        to: Place,
        from: Place,
        size: [u64; 3],
    },
    Fill {
        to: Place,
        size: [u64; 3],
        value: u32,
        element_bytes: u8,
    },
    Empty,
}

/// A box of (bytes, rows, slices) in memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub address: u64,
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

impl Place {
    /// Where the box ends, unless it is empty or reaches past all memory.
    pub fn end(&self, [bytes, rows, slices]: [u64; 3]) -> Option<u64> {
        let last_row = rows.checked_sub(1)?.checked_mul(self.row_pitch)?;
        let last_slice = slices.checked_sub(1)?.checked_mul(self.slice_pitch)?;
        self.address.checked_add(last_slice)?.checked_add(last_row)?.checked_add(bytes).filter(|_| bytes > 0)
    }
}

impl Description {
    /// The region that `pointer` points into, or else the one that it ends.
    pub fn region_of(&self, pointer: u64) -> Option<usize> {
        let index = self.regions.partition_point(|region| region.address <= pointer).checked_sub(1)?;
        (pointer - self.regions[index].address <= self.regions[index].bytes).then_some(index)
    }

    /// The first thing in it that a recorder would not have written.
    fn fault(&self) -> Option<String> {
        let mut free = 1;
        for (index, region) in self.regions.iter().enumerate() {
            let has_module = region.variable.as_ref().is_none_or(|variable| variable.module < self.modules.len());
            match region.address.checked_add(region.bytes) {
                Some(end) if region.address >= free && region.bytes > 0 && has_module => free = end,
                _ => return Some(format!("region {index} is empty, out of order or of no module")),
            }
        }
        let inside = |place: &Place, size: &[u64; 3]| {
            let region = self.region_of(place.address).map(|index| &self.regions[index]);
            region.zip(place.end(*size)).is_some_and(|(region, end)| end <= region.address + region.bytes)
        };
        (0..).zip(&self.nodes).find_map(|(index, node)| {
            let fits = match &node.work {
                Work::Kernel { module, .. } => *module < self.modules.len(),
                Work::Copy { to, from, size } => inside(to, size) && inside(from, size),
                Work::Fill { to, size, element_bytes, .. } => {
                    inside(to, size) && matches!(element_bytes, 1 | 2 | 4) && size[0] % u64::from(*element_bytes) == 0
                }
                Work::Empty => true,
            };
            let ordered = node.after.iter().all(|&before| before < index);
            (!(fits && ordered)).then(|| format!("node {index} names a node, a module or memory that is not there"))
        })
    }
}
