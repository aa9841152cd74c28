//! Rebuilding a recorded graph. Memory that cannot have its old addresses gets new ones, and every word that pointed into
//! it is moved along.

use super::Recording;
use super::site::Site;
use crate::error::refuse;
use crate::operation::{copy_surfaces, fill_surface, packed_kernel};
use crate::{Device, Executable, Graph, Kernel, LaunchShape, MemoryKind, Module, Operation, Result};
use kernweld_exec::Source;
use kernweld_graph::LaunchAttributes;
use kernweld_graph::validate::Surface;
use kernweld_inspect::Progress;
use kernweld_inspect::recording::{Launch, Place, Region, Work};
use std::collections::BTreeSet;
use std::fmt;

/// Allocations are aligned to this, and a region keeps its distance from such a boundary.
const ALIGNMENT: u64 = 256;

/// A [`Recording`] loaded on a device. Dropping it waits for the device, and frees its memory.
pub struct Replay {
    executable: Executable,
    pub(super) memory: Memory,
}

pub(super) struct Memory {
    pub device: Device,
    pub recording: Recording,
    /// Where each region now starts.
    pub addresses: Vec<u64>,
    allocations: Vec<u64>,
    site: Site,
    /// The recorded addresses of the allocations that have moved.
    moved: Vec<u64>,
    modules: Vec<Module>,
}

impl Recording {
    /// Loads its kernels and memory, and instantiates its graph.
    ///
    /// # Safety
    /// **Replaying runs the file's code**, which is trusted as for [`Device::load_ptx`]: on the CPU device it can do
    /// anything that the process can.
    pub unsafe fn load(&self, device: &Device) -> Result<Replay> {
        let description = &self.0.description;
        self.require_replayable()?;
        // First, since whatever else is allocated may take the addresses.
        let site = Site::claim(device, &description.regions)?;
        // SAFETY: the caller trusts the code.
        let modules = description.modules.iter().map(|ptx| unsafe { device.load_ptx(ptx) }).collect::<Result<_>>()?;
        let (addresses, allocations, moved) = Default::default();
        let mut memory =
            Memory { device: device.clone(), recording: self.clone(), addresses, allocations, site, moved, modules };
        description.regions.iter().try_for_each(|region| memory.place(region))?;
        memory.restore()?;

        let (graph, mut nodes) = (Graph::new(), Vec::new());
        for node in &description.nodes {
            // SAFETY: the caller trusts the file, and `Replay` keeps the memory until its launches are over.
            let mut operation = unsafe { memory.operation(&node.work) }?;
            if let Some(label) = &node.label {
                operation = operation.labelled(label);
            }
            let after: Vec<_> = node.after.iter().map(|&before| nodes[before as usize]).collect();
            nodes.push(graph.add(&operation, &after)?);
        }
        Ok(Replay { executable: graph.instantiate(device)?, memory })
    }

    fn require_replayable(&self) -> Result<()> {
        let description = &self.0.description;
        if description.no_data {
            refuse!(File, "it was recorded with --no-data, so it cannot run: `kernweld explain` plans it as it is");
        }
        for node in &description.nodes {
            if let Work::Kernel(Launch { module: None, load: Some(_), name, .. }) = &node.work {
                refuse!(
                    Unsupported,
                    "its kernel {:?} is NVIDIA machine code with no PTX, which only the program itself can run: \
                     `kernweld explain` plans it without running it",
                    kernweld_exec::demangled(name)
                );
            }
        }
        Ok(())
    }
}

impl Replay {
    /// Launches the graph, and waits. The first run starts from the recorded memory.
    pub fn run(&mut self) -> Result<()> {
        let stream = self.memory.device.default_stream();
        self.executable.launch(&stream)?;
        stream.synchronize()
    }

    /// Puts the memory back as it was before the recorded launch.
    pub fn restore(&mut self) -> Result<()> {
        self.memory.restore()
    }

    /// The recorded addresses of the allocations that lie elsewhere now, because this process or device could not give them
    /// the same. Pointers to those have been moved along, but only where they are aligned 8-byte words.
    pub fn moved_allocations(&self) -> &[u64] {
        &self.memory.moved
    }

    /// The kernels whose results can differ from run to run: they add floats atomically, or use what an atomic gives.
    pub fn unrepeatable_kernels(&self) -> Vec<String> {
        let Memory { recording, modules, .. } = &self.memory;
        let launched = recording.0.description.nodes.iter().filter_map(|node| match &node.work {
            Work::Kernel(launch) => Some((&launch.name, launch.module?)),
            _ => None,
        });
        let varies =
            |kernel: Kernel| matches!(&kernel.entry().loaded.source, Source::Ptx(code) if code.depends_on_timing());
        let distinct = BTreeSet::from_iter(launched).into_iter();
        let found = distinct.filter(|&(name, module)| modules[module].kernel(name).is_ok_and(varies));
        found.map(|(name, _)| kernweld_exec::demangled(name)).collect()
    }

    /// Describes the plan that [`Replay::run`] runs.
    pub fn explain(&self) -> crate::Explanation {
        self.executable.explain()
    }
}

impl Memory {
    fn place(&mut self, region: &Region) -> Result<()> {
        // A device may have dropped a variable that no kernel uses.
        let variable =
            region.variable.as_ref().and_then(|it| Some((&it.name, self.modules[it.module].variable(&it.name).ok()?)));
        let address = match variable {
            Some((name, range)) if range.end - range.start < region.bytes => {
                refuse!(File, "the recording holds {} bytes for the smaller variable {name:?}", region.bytes)
            }
            Some((_, range)) => range.start,
            None if self.site.admit(region) => region.address,
            None => {
                self.moved.extend(region.variable.is_none().then_some(region.address));
                let (offset, kind) =
                    (region.address % ALIGNMENT, if region.host { MemoryKind::Pinned } else { MemoryKind::Device });
                *self.allocations.push_mut(self.device.allocate_bytes(offset + region.bytes, kind)?) + offset
            }
        };
        self.addresses.push(address);
        Ok(())
    }

    fn moved(&self, pointer: u64) -> u64 {
        let description = &self.recording.0.description;
        let region = description.region_of(pointer);
        region.map_or(pointer, |index| self.addresses[index] + (pointer - description.regions[index].address))
    }

    /// `bytes`, which lay at `address`, with their pointers moved.
    pub fn with_pointers_moved(&self, bytes: &[u8], address: u64) -> Vec<u8> {
        let (mut bytes, regions) = (bytes.to_vec(), &self.recording.0.description.regions);
        let Some((lowest, highest)) = regions.first().zip(regions.last()) else { return bytes };
        let (lowest, highest) = (lowest.address, highest.address + highest.bytes);
        for word in bytes.get_mut(address.wrapping_neg() as usize % 8..).unwrap_or_default().as_chunks_mut().0 {
            let value = u64::from_le_bytes(*word);
            if lowest <= value && value <= highest {
                *word = self.moved(value).to_le_bytes();
            }
        }
        bytes
    }

    fn restore(&self) -> Result<()> {
        let recording = &self.recording.0;
        let regions = &recording.description.regions;
        let mut progress = Progress::new("loading memory", regions.iter().map(|region| region.bytes).sum());
        for ((region, contents), &address) in regions.iter().zip(&recording.contents).zip(&self.addresses) {
            if region.blank {
                continue;
            }
            // SAFETY: `place` made room for the region, which nothing but this replay uses.
            unsafe { self.device.write_bytes(address, &self.with_pointers_moved(&contents.before, region.address)) }?;
            progress.advance(contents.before.len());
        }
        Ok(())
    }

    fn surface(&self, place: &Place, [_, rows, slices]: [u64; 3]) -> Result<Surface> {
        let rows = if slices > 1 { place.slice_pitch.checked_div(place.row_pitch).unwrap_or(0) } else { rows };
        if slices > 1 && rows * place.row_pitch != place.slice_pitch {
            refuse!(File, "the recording has a box whose slices are not a whole number of rows apart");
        }
        Ok(Surface { address: self.moved(place.address), pitch: place.row_pitch, rows, origin: [0; 3] })
    }

    /// # Safety
    /// As for the operation's own constructor.
    unsafe fn operation(&self, work: &Work) -> Result<Operation> {
        // SAFETY: the caller makes the same promise.
        unsafe {
            match *work {
                Work::Kernel(Launch {
                    module: Some(module),
                    ref name,
                    grid,
                    block,
                    shared_bytes,
                    cooperative,
                    ref arguments,
                    ..
                }) => packed_kernel(
                    &self.modules[module].kernel(name)?,
                    LaunchShape { grid, block, shared_bytes },
                    self.with_pointers_moved(arguments, 0).into(),
                    LaunchAttributes { cooperative, ..LaunchAttributes::default() },
                ),
                Work::Copy { to, from, size } => {
                    copy_surfaces(&self.device, self.surface(&to, size)?, self.surface(&from, size)?, size)
                }
                Work::Fill { to, size: size @ [bytes, rows, slices], value, element_bytes } => {
                    let elements = [bytes / u64::from(element_bytes), rows, slices];
                    fill_surface(&self.device, self.surface(&to, size)?, elements, value, element_bytes.into())
                }
                Work::Kernel(_) | Work::Empty | Work::Opaque(_) => Ok(Operation::empty()),
                Work::Control(_) => {
                    refuse!(Unsupported, "a recording of CUDA's conditional nodes can be explained, and not replayed")
                }
            }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for &address in &self.allocations {
            // SAFETY: `place` allocated it, freeing waits for the device, and the executable has gone.
            if let Err(error) = unsafe { self.device.free_bytes(address) } {
                tracing::warn!("while freeing a replay's memory: {error}");
            }
        }
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Replay").field(&self.memory.recording).finish()
    }
}
