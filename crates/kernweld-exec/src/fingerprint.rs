//! Keys for the disk cache. They cover all that an entry depends on, and no address.

use crate::reshaping::Shape;
use crate::snapshot::{Snapshot, words};
use crate::{Engine, LoadedKernel};
use blake3::Hash;
use indexmap::IndexSet;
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

/// Hashes what no update changes: the edges, each node's kind and each kernel's name. Returns the kernels, as they appear.
fn hash_shape(state: &Snapshot, key: &mut Key) -> IndexSet<KernelId> {
    let mut kernels = IndexSet::new();
    for (index, node) in (0..).zip(&state.graph.nodes) {
        (state.graph.dependencies(index), std::mem::discriminant(node)).hash(key);
        let FlatNode::Work(work) = node else { continue };
        std::mem::discriminant(work).hash(key);
        if let Work::Kernel(launch) = work {
            (kernels.insert_full(launch.kernel).0, launch.args.len()).hash(key);
        }
    }
    kernels.iter().for_each(|kernel| state.kernels.get(kernel).map(|it| it.source.name()).hash(key));
    kernels
}

/// The key of what updates have changed in graphs of this shape.
pub fn of_lessons(state: &Snapshot) -> Hash {
    let mut key = Key::new("lessons", &state.engine);
    hash_shape(state, &mut key);
    key.0.finalize()
}

/// The key of a note that no plan repaid following the updates of such a graph. Finding it reads no kernel.
pub fn of_following(state: &Snapshot) -> Hash {
    let (mut key, engine) = (Key::new("following", &state.engine), &state.engine);
    let is_skipped = |kernel: &LoadedKernel| engine.settings.skip.matches(kernel.source.name());
    (&engine.device.info().name, engine.settings.level, state.kernels.values().any(is_skipped)).hash(&mut key);
    hash_shape(state, &mut key);
    state.work().for_each(|work| Shape::of(work).hash(&mut key));
    key.0.finalize()
}

/// The key of the plan that was fastest for a graph. `first` is its first strategy's plan, and stands for the compiler and
/// for how the buffers lie.
pub fn of_choice(state: &Snapshot, memory: &MemoryMap, options: &Options, first: &Plan) -> Hash {
    let (mut key, lessons) = (Key::new("choice", &state.engine), &options.lessons);
    (&state.engine.device.info().name, options.level, &options.target, lessons).hash(&mut key);
    (first.launches(), first.arena.len()).hash(&mut key);
    first.kernels.iter().for_each(|kernel| kernel.text.hash(&mut key));

    let kernels = hash_shape(state, &mut key);
    let kind = |pointer: u64| memory.around(pointer).next().map(|allocation| allocation.host_visible);
    let boxed = |at: &Pitched| (kind(at.address), at.row_pitch, at.slice_pitch);
    for (index, node) in (0..).zip(&state.graph.nodes).filter(|(index, _)| !lessons.reshaped.contains(index)) {
        match node {
            FlatNode::Work(Work::Copy(copy)) => (boxed(&copy.to), boxed(&copy.from), copy.extent).hash(&mut key),
            FlatNode::Work(Work::Fill(fill)) => (boxed(&fill.to), fill.extent, fill.element_bytes).hash(&mut key),
            FlatNode::Work(Work::Kernel(launch)) => {
                (launch.grid, launch.block, launch.shared_bytes, launch.attributes).hash(&mut key);
                let mut args = launch.args.to_vec();
                for &(_, offset) in lessons.varying.range((index, 0)..=(index, u32::MAX)) {
                    args.iter_mut().skip(offset as usize).take(4).for_each(|byte| *byte = 0);
                }
                words(&args).for_each(|word| kind(word).ok_or(word).hash(&mut key));
                args.as_chunks::<8>().1.hash(&mut key);
            }
            FlatNode::Work(Work::Empty) | FlatNode::Opaque => {}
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
