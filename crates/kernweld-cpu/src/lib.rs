//! Internal to kernweld, with no stable API: runs PTX on the CPU.

mod codegen;
mod device;
mod expand;
mod helpers;
mod image;
mod memory;
mod module;
mod pages;
mod run;
mod schedule;
mod shuffle;

pub use run::MAX_RESIDENT_BLOCKS;

use kernweld_check::Checker;
use kernweld_device::{Device, KernelRef, Launch, Result};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// How many threads run work at once; 0 means one for each core that the process may use.
    pub workers: usize,
    /// Shuffles whatever has no promised order: commands, blocks, and a block's threads between barriers.
    pub seed: Option<u64>,
    pub vectors: Vectors,
}

/// How the threads of a warp run together. Those of a launch that is audited or shuffled never do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vectors {
    /// In the widest vectors that the processor has.
    #[default]
    Widest,
    /// In vectors of 256 bits if the processor has them, and otherwise as `Portable`.
    Avx2,
    /// In the 128-bit vectors that Cranelift has for every processor.
    Portable,
    Off,
}

pub fn open(config: Config) -> Result<Arc<dyn Device>> {
    Ok(Arc::new(device::Cpu::new(&config, None)?))
}

/// A device that tells `checker` of every allocation and access. It expects each graph to run node for node.
pub fn open_checked(config: Config, checker: Arc<Checker>) -> Result<Arc<dyn Device>> {
    Ok(Arc::new(device::Cpu::new(&config, Some(checker))?))
}

/// Why the threads of a launch on a CPU device run one at a time, unless they run in vectors.
pub fn why_scalar(launch: &Launch<KernelRef>) -> Option<String> {
    let kernel = schedule::ours::<module::CpuKernel>(&*launch.kernel);
    let idles = kernel.detour.is_in_force().then_some("its loops have left most lanes idle");
    kernel.warp_code(run::team::Geometry::of(launch)).err().or(idles).map(Into::into)
}
