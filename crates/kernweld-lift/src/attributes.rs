//! The records in a cubin's `.nv.info` sections.

use crate::cubin::Damaged;
use std::collections::BTreeMap;

const MAX_THREADS: u8 = 0x05;
const PARAMETER_BANK: u8 = 0x0a;
const REQUIRED_THREADS: u8 = 0x10;
const STACK_BYTES: u8 = 0x12;
const PARAMETER: u8 = 0x17;
const SYNCED_OFFSETS: u8 = 0x28;
const SYNCED_MASKS: u8 = 0x29;
const BRANCH_TARGETS: u8 = 0x34;
const CLUSTER_SHAPE: u8 = 0x3d;
const EXPLICIT_CLUSTER: u8 = 0x3e;
const LARGE_PARAMETER: u8 = 0x45;

/// The format of a record whose length follows its kind. The others are four bytes long.
const SIZED: u8 = 4;
/// CUDA's limit.
const MOST_PARAMETER_BYTES: u32 = 32764;

/// What lifting needs of one kernel's records.
#[derive(Default)]
pub(crate) struct Attributes {
    /// Where the parameters start in constant bank 0.
    pub first_parameter: u32,
    /// Offsets and sizes, in order.
    pub parameters: Vec<(u32, u32)>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub has_clusters: bool,
    /// The instructions that were `.sync` ones in the source, by offset. Each has the register that holds its mask.
    pub synced: BTreeMap<u32, u32>,
    /// The assemblers of CUDA 12.1 and before list those instructions, and not always their masks.
    pub lacks_masks: bool,
    /// Where each indirect branch may go, by offset.
    pub branch_targets: BTreeMap<u32, Vec<u32>>,
}

impl Attributes {
    pub fn read(section: &[u8]) -> Result<Attributes, Damaged> {
        let mut all = Attributes::default();
        let (mut offsets, mut masks) = (Vec::new(), Vec::new());
        for (kind, words) in records(section)? {
            match (kind, words.as_slice()) {
                (MAX_THREADS, &[x, y, z]) => all.max_threads = Some([x, y, z]),
                (REQUIRED_THREADS, &[x, y, z]) => all.required_threads = Some([x, y, z]),
                (PARAMETER_BANK, &[_, place]) => all.first_parameter = place & 0xffff,
                (PARAMETER, &[_, place, size]) => all.parameters.push((place >> 16, size >> 18)),
                (LARGE_PARAMETER, &[_, place, size]) => all.parameters.push((place >> 16, size & 0xffff)),
                (MAX_THREADS | REQUIRED_THREADS | PARAMETER_BANK | PARAMETER | LARGE_PARAMETER, _) => {
                    return Err(Damaged(format!("attribute {kind:#x} has the wrong length")));
                }
                (SYNCED_OFFSETS, _) => offsets.extend(words),
                (SYNCED_MASKS, _) => masks.extend(words),
                (BRANCH_TARGETS, words) => read_branch_targets(words, &mut all.branch_targets)?,
                (CLUSTER_SHAPE | EXPLICIT_CLUSTER, _) => all.has_clusters = true,
                _ => {}
            }
        }
        all.lacks_masks = offsets.len() != masks.len();
        all.synced = offsets.into_iter().zip(masks).collect();
        all.parameters.sort_unstable();
        all.check_parameters()?;
        Ok(all)
    }

    pub fn parameter_bytes(&self) -> u32 {
        self.parameters.last().map_or(0, |&(offset, size)| offset + size)
    }

    fn check_parameters(&self) -> Result<(), Damaged> {
        let overlap = self.parameters.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0);
        let has_empty = self.parameters.iter().any(|&(_, size)| size == 0);
        if overlap || has_empty || self.parameter_bytes() > MOST_PARAMETER_BYTES {
            return Err(Damaged("its parameters overlap, or have impossible sizes".into()));
        }
        Ok(())
    }
}

/// The stack of the kernel with this symbol, and of all that it calls, from the whole cubin's records.
pub(crate) fn stack_bytes(section: &[u8], symbol: usize) -> Result<u32, Damaged> {
    let found = records(section)?.into_iter().find_map(|(kind, words)| match (kind, words.as_slice()) {
        (STACK_BYTES, &[of, bytes]) if of as usize == symbol => Some(bytes),
        _ => None,
    });
    found.ok_or_else(|| Damaged("it does not give the size of the stack".into()))
}

fn read_branch_targets(mut words: &[u32], all: &mut BTreeMap<u32, Vec<u32>>) -> Result<(), Damaged> {
    while let [branch, _, count, rest @ ..] = words {
        let split = rest.split_at_checked(*count as usize);
        let (targets, rest) = split.ok_or_else(|| Damaged("a list of branch targets is cut short".into()))?;
        all.insert(*branch, targets.to_vec());
        words = rest;
    }
    Ok(())
}

/// Each record's kind and words.
fn records(mut section: &[u8]) -> Result<Vec<(u8, Vec<u32>)>, Damaged> {
    let mut all = Vec::new();
    while let Some((&[format, kind, low, high], rest)) = section.split_first_chunk() {
        let length = if format == SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let (body, rest) = rest.split_at_checked(length).ok_or_else(|| Damaged("an attribute is cut short".into()))?;
        all.push((kind, body.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()));
        section = rest;
    }
    Ok(all)
}
