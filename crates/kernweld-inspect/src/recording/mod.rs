//! A graph with its kernels and its memory. `docs/recording.md` specifies the file; these types are its description, so
//! a change to them is a change to the format.

mod file;

pub use file::{MAGIC, VERSION};

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug, Default, PartialEq)]
pub struct Recording {
    pub description: Description,
    /// One for each length in the description.
    pub cubins: Vec<Arc<[u8]>>,
    /// One for each region.
    pub contents: Vec<Contents>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    /// Empty if the region is blank.
    pub before: Vec<u8>,
    /// `None` if the launch changed nothing.
    pub after: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub device: String,
    /// Absent in format 1.
    pub target: Option<Target>,
    /// Whether the memory's contents were left out on purpose. Then every region is blank.
    #[serde(default)]
    pub no_data: bool,
    /// What could not be saved, in sentences.
    pub omissions: Vec<String>,
    /// How the launch failed, if it did. Then no region has changed.
    pub failure: Option<String>,
    /// PTX.
    pub modules: Vec<String>,
    /// The length of each distinct cubin.
    #[serde(default)]
    pub cubins: Vec<u64>,
    #[serde(default)]
    pub loads: Vec<Load>,
    /// In the order of their addresses, and disjoint.
    pub regions: Vec<Region>,
    /// Each after those that it depends on.
    pub nodes: Vec<Node>,
}

/// What planning needs to know of the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// `None` for the CPU device.
    pub sm: Option<u32>,
    pub processors: u32,
    pub shared_bytes: u32,
}

/// A cubin as it was loaded once, with variables of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub cubin: usize,
    /// Each one's address and length.
    pub variables: BTreeMap<String, [u64; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub address: u64,
    pub bytes: u64,
    pub host: bool,
    pub variable: Option<Variable>,
    pub changed: bool,
    /// The program mapped it itself, or the graph allocates it, so it may be the same memory as another region.
    #[serde(default)]
    pub mapped: bool,
    /// Its contents are not in the file.
    #[serde(default)]
    pub blank: bool,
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
    /// Why it is left to CUDA, whatever its code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// Its PTX, if it has any.
    pub module: Option<usize>,
    /// Its machine code, if it has any. A kernel with neither is known only by name.
    pub load: Option<usize>,
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub arguments: Vec<u8>,
    /// The offset and length of each among the arguments, for a kernel that CUDA launched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<[usize; 2]>,
    /// Its other launch attributes that are not zero, each as the driver's 32-bit words.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Vec<u32>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Kernel(Launch),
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
    /// A node of which only the kind is known, such as "host function".
    Opaque(String),
    Control(Control),
}

/// A part of CUDA's conditional nodes. Those that start one name its handle, and its bodies' nodes follow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Control {
    /// Gives a handle its default value.
    Preset {
        handle: u64,
        value: u32,
    },
    If(u64),
    While(u64),
    Switch(u64),
    /// Ends a body, and starts the next.
    Next,
    End,
}

impl Control {
    pub fn title(self) -> &'static str {
        match self {
            Control::Preset { .. } => "default of a condition",
            Control::If(_) => "if",
            Control::While(_) => "while",
            Control::Switch(_) => "switch",
            Control::Next => "else",
            Control::End => "end of a body",
        }
    }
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

impl Region {
    pub fn end(&self) -> u64 {
        self.address + self.bytes
    }
}

impl Description {
    /// Whether every box of memory that `work` copies or fills lies in one region.
    pub fn holds(&self, work: &Work) -> bool {
        let inside = |place: &Place, size: &[u64; 3]| {
            let region = self.region_of(place.address).map(|index| &self.regions[index]);
            region.zip(place.end(*size)).is_some_and(|(region, end)| end <= region.end())
        };
        match work {
            Work::Copy { to, from, size } => inside(to, size) && inside(from, size),
            Work::Fill { to, size, .. } => inside(to, size),
            Work::Kernel(_) | Work::Empty | Work::Opaque(_) | Work::Control(_) => true,
        }
    }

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
        if let Some(index) = self.regions.iter().position(|region| region.blank && region.changed) {
            return Some(format!("region {index} has results and no contents"));
        }
        let is_sound = |load: &Load| {
            let mut variables = load.variables.values();
            load.cubin < self.cubins.len() && variables.all(|&[address, bytes]| address.checked_add(bytes).is_some())
        };
        if let Some(index) = self.loads.iter().position(|load| !is_sound(load)) {
            return Some(format!("load {index} names a cubin or memory that is not there"));
        }
        (0..).zip(&self.nodes).find_map(|(index, node)| {
            let fits = match &node.work {
                Work::Kernel(Launch { module, load, .. }) => {
                    module.is_none_or(|module| module < self.modules.len())
                        && load.is_none_or(|load| load < self.loads.len())
                }
                Work::Fill { size, element_bytes, .. } => {
                    matches!(element_bytes, 1 | 2 | 4) && size[0] % u64::from(*element_bytes) == 0
                }
                Work::Copy { .. } | Work::Empty | Work::Opaque(_) | Work::Control(_) => true,
            };
            let ordered = node.after.iter().all(|&before| before < index);
            let is_sound = fits && ordered && self.holds(&node.work);
            (!is_sound).then(|| format!("node {index} names a node, a module or memory that is not there"))
        })
    }
}
