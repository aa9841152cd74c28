//! Keys for the disk cache. They cover all that an entry depends on, and no address.

use crate::Engine;
use crate::snapshot::{Snapshot, words};
use blake3::Hash;
use kernweld_compiler::{FusedKernel, MemoryMap, Options, Plan};
use kernweld_graph::{FlatNode, KernelId, Pitched, Work};
use rustc_hash::FxHashMap;
use std::hash::{Hash as _, Hasher};
use std::io::Write;
use std::sync::Arc;

struct Key(blake3::Hasher);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is read in full")
    }
}

impl Key {
    fn new(kind: &str, engine: &Engine) -> Key {
        let mut key = Key(blake3::Hasher::new());
        (kind, env!("CARGO_PKG_VERSION"), &engine.device.info().code_version).hash(&mut key);
        key
    }
}

/// The key of a generated kernel's native code.
pub fn of_code(engine: &Engine, kernel: &FusedKernel) -> Hash {
    let mut key = Key::new("code", engine);
    (&kernel.name, &kernel.text).hash(&mut key);
    key.0.finalize()
}

/// The key of what `nvdisasm` makes of some machine code.
pub fn of_listing(function: &kernweld_lift::Function) -> Hash {
    let mut key = Key(blake3::Hasher::new());
    ("listing", kernweld_lift::VERSION, function.sm(), function.code()).hash(&mut key);
    key.0.finalize()
}

/// The key of a lifted kernel's verdict. Its twin's text stands for the lifter, and for all that comes after that.
pub fn of_verdict(engine: &Engine, cubin: Hash, twin: &str) -> Hash {
    let mut key = Key::new("verdict", engine);
    (cubin.as_bytes(), twin).hash(&mut key);
    key.0.finalize()
}

/// The key of the plan that was fastest for a graph. `first` is its first strategy's plan, and stands for the compiler.
pub fn of_choice(state: &Snapshot, memory: &MemoryMap, options: &Options, first: &Plan) -> Hash {
    let mut key = Key::new("choice", &state.engine);
    (&state.engine.device.info().name, options.level, &options.target, &options.varying).hash(&mut key);
    (first.launches(), first.arena.len()).hash(&mut key);
    first.kernels.iter().for_each(|kernel| kernel.text.hash(&mut key));

    // Allocations and kernels are numbered as they first appear.
    let mut allocations = FxHashMap::default();
    let mut place = |pointer: u64| {
        let allocation = memory.around(pointer).next()?;
        let (count, range) = (allocations.len(), &allocation.range);
        let number = *allocations.entry(range.start).or_insert(count);
        Some((number, pointer - range.start, range.end - range.start, allocation.host_visible))
    };
    let mut kernels: Vec<KernelId> = Vec::new();
    let mut numbers = FxHashMap::default();
    for (index, node) in (0..).zip(&state.graph.nodes) {
        state.graph.dependencies(index).hash(&mut key);
        std::mem::discriminant(node).hash(&mut key);
        let FlatNode::Work(work) = node else { continue };
        std::mem::discriminant(work).hash(&mut key);
        let mut boxed = |at: &Pitched| (place(at.address), at.row_pitch, at.slice_pitch);
        match work {
            Work::Copy(copy) => (boxed(&copy.to), boxed(&copy.from), copy.extent).hash(&mut key),
            Work::Fill(fill) => (boxed(&fill.to), fill.extent, fill.element_bytes).hash(&mut key),
            Work::Empty => {}
            Work::Kernel(launch) => {
                let number = *numbers.entry(launch.kernel).or_insert_with(|| {
                    kernels.push(launch.kernel);
                    kernels.len()
                });
                (number, launch.grid, launch.block, launch.shared_bytes, launch.attributes).hash(&mut key);
                let mut args = launch.args.to_vec();
                for &(_, offset) in options.varying.range((index, 0)..=(index, u32::MAX)) {
                    args.iter_mut().skip(offset as usize).take(4).for_each(|byte| *byte = 0);
                }
                words(&args).for_each(|word| place(word).ok_or(word).hash(&mut key));
                args.as_chunks::<8>().1.hash(&mut key);
            }
        }
    }

    let mut modules = FxHashMap::default();
    let sources = state.sources();
    for source in kernels.iter().filter_map(|kernel| sources.get(kernel)) {
        let hash = |code: &dyn std::fmt::Display| {
            let mut text = std::io::BufWriter::new(blake3::Hasher::new());
            let _ = write!(text, "{code}").and_then(|()| text.flush());
            text.get_ref().finalize()
        };
        let ptx = source.module().map(|module| *modules.entry(Arc::as_ptr(module)).or_insert_with(|| hash(module)));
        (&source.name, ptx.or_else(|| Some(hash(source.lifted_code()?)))).hash(&mut key);
    }
    key.0.finalize()
}
