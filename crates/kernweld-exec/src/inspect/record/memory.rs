//! Finds and reads all the memory that a graph can reach.
//!
//! Any aligned 8-byte word that points into an allocation is taken for a pointer, in arguments and in memory alike.

use crate::snapshot::words;
use kernweld_device::{Error, Result};
use kernweld_inspect::Progress;
use kernweld_inspect::recording::{Contents, Description, Recording, Region, Work};
use std::collections::BTreeMap;
use std::ops::Range;

/// Where allocations can lie. It rules out most floating-point data at once.
const ADDRESSES: Range<u64> = 4096..1 << 57;

/// The memory of the program that is being recorded.
pub trait Subject {
    /// The allocations that contain or end at any of `pointers`, which are sorted and distinct.
    fn allocations(&self, pointers: &[u64]) -> Vec<Region>;

    /// # Safety
    /// The bytes at `address` lie in a live allocation, or in a side of one of the graph's copies.
    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
}

pub fn region(range: Range<u64>, host: bool) -> Region {
    Region { address: range.start, bytes: range.end - range.start, host, ..Region::default() }
}

/// Completes the regions, with their contents as they are now. Of two that overlap, the one found first is kept.
pub(super) fn gather(recording: &mut Recording, subject: &dyn Subject) -> Result<()> {
    let description = &mut recording.description;
    let mut found = std::mem::take(&mut description.regions);
    let sides = sides_of_copies(description);
    found.extend(allocations(subject, named_pointers(description)));
    found.extend(ordinary_memory(sides, &found));

    let mut regions: BTreeMap<u64, (Region, Contents)> = BTreeMap::new();
    while !found.is_empty() {
        found.iter_mut().for_each(|region| region.blank |= description.no_data);
        let mut progress = Progress::new("reading memory", saved_bytes(&found));
        for region in std::mem::take(&mut found) {
            let below = regions.range(..region.end()).next_back();
            if region.bytes == 0 || below.is_some_and(|(_, (known, _))| known.end() > region.address) {
                continue;
            }
            let before = read(subject, &region, &mut progress)?;
            let aligned = before.get(region.address.wrapping_neg() as usize % 8..).unwrap_or_default();
            found.extend(allocations(subject, words(aligned).filter(|word| ADDRESSES.contains(word)).collect()));
            regions.insert(region.address, (region, Contents { before, after: None }));
        }
    }
    (description.regions, recording.contents) = regions.into_values().unzip();
    hide_stray_transfers(description);
    Ok(())
}

pub(super) fn add_results(recording: &mut Recording, subject: &dyn Subject) -> Result<()> {
    let regions = &mut recording.description.regions;
    let mut progress = Progress::new("reading the results", saved_bytes(regions));
    for (region, contents) in regions.iter_mut().zip(&mut recording.contents) {
        let after = read(subject, region, &mut progress)?;
        region.changed = after != contents.before;
        contents.after = region.changed.then_some(after);
    }
    Ok(())
}

fn saved_bytes(regions: &[Region]) -> u64 {
    regions.iter().filter(|region| !region.blank).map(|region| region.bytes).sum()
}

fn read(subject: &dyn Subject, region: &Region, progress: &mut Progress) -> Result<Vec<u8>> {
    let (mut bytes, length) = (Vec::new(), if region.blank { 0 } else { region.bytes as usize });
    bytes.try_reserve_exact(length).map_err(|error| Error::OutOfMemory(error.to_string()))?;
    bytes.resize(length, 0);
    for (piece, address) in bytes.chunks_mut(Progress::STEP).zip((region.address..).step_by(Progress::STEP)) {
        // SAFETY: every region that is not blank is an allocation, a variable or a side of one of the graph's copies.
        unsafe { subject.read(address, piece)? };
        progress.advance(piece.len());
    }
    Ok(bytes)
}

fn named_pointers(description: &Description) -> Vec<u64> {
    let variables = description.loads.iter().flat_map(|load| load.variables.values());
    let mut pointers: Vec<u64> = variables.map(|&[address, _]| address).collect();
    for node in &description.nodes {
        match &node.work {
            Work::Kernel(launch) => pointers.extend(words(&launch.arguments)),
            Work::Copy { to, from, .. } => pointers.extend([to.address, from.address]),
            Work::Fill { to, .. } => pointers.push(to.address),
            Work::Empty | Work::Opaque(_) | Work::Control(_) => {}
        }
    }
    pointers
}

fn sides_of_copies(description: &Description) -> Vec<Range<u64>> {
    let mut sides = Vec::new();
    for node in &description.nodes {
        if let Work::Copy { to, from, size } = &node.work {
            sides.extend([to, from].iter().filter_map(|side| Some(side.address..side.end(*size)?)));
        }
    }
    sides
}

fn allocations(subject: &dyn Subject, mut pointers: Vec<u64>) -> Vec<Region> {
    pointers.sort_unstable();
    pointers.dedup();
    subject.allocations(&pointers)
}

/// The sides of copies that lie in no allocation, merged where they touch.
fn ordinary_memory(mut sides: Vec<Range<u64>>, allocations: &[Region]) -> Vec<Region> {
    let ends: BTreeMap<_, _> = allocations.iter().map(|region| (region.address, region.end())).collect();
    sides.retain(|side| ends.range(..=side.start).next_back().is_none_or(|(_, &end)| end <= side.start));
    sides.sort_by_key(|side| side.start);
    sides.dedup_by(|next, merged| {
        let touches = next.start <= merged.end;
        merged.end = if touches { merged.end.max(next.end) } else { merged.end };
        touches
    });
    sides.into_iter().map(|side| region(side, true)).collect()
}

/// A reader refuses a copy or a fill that no one region holds, so such a node is saved by its kind alone.
fn hide_stray_transfers(description: &mut Description) {
    let count = description.nodes.len();
    let strays: Vec<_> = (0..count).filter(|&node| !description.holds(&description.nodes[node].work)).collect();
    strays.iter().for_each(|&node| description.nodes[node].work = Work::Opaque("copy or fill".into()));
    if let Some(first) = strays.first() {
        let what = format!("{} copies or fills that lie in no one allocation", strays.len());
        description.omissions.push(format!("not saved, and replayed as empty nodes: {what}; first at node {first}"));
    }
}
