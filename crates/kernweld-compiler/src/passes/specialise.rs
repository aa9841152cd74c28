//! Folds launches' shapes and steering numbers into their kernels. A node gets only code that was made for its values.
//!
//! What all of a kernel's launches agree on is always folded. Beyond that, each version is more code to assemble and keeps
//! nodes from sharing a program, so launches get one of their own only where that makes the kernel much smaller, or
//! rids it of loops.

use crate::kernel::{Analysis, Code, Piece};
use crate::memo::Identity;
use crate::{Kernel, Kernels, MemoryMap, Obstacle, Options, lower, parallel};
use indexmap::IndexMap;
use kernweld_graph::{Dim3, KernelId, Launch};
use kernweld_ir::{Known, Type};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::borrow::Cow;
use std::sync::Arc;

const MAX_VERSIONS: usize = 12;
/// A version of its own must save a quarter of the instructions, and at least this many.
const MIN_SAVING: usize = 16;

pub type Variant = Result<Arc<Analysis>, Obstacle>;

/// What may be folded in for one launch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Setting {
    grid: Option<Dim3>,
    block: Option<Dim3>,
    /// For each piece of the arguments.
    values: Vec<Option<u64>>,
}

/// A kernel's versions, each with the indices of the settings that use it.
pub type Versions = Vec<(Variant, Vec<u32>)>;

/// A kernel's distinct settings, each with the nodes that have it.
type Settings = IndexMap<Setting, Vec<u32>, FxBuildHasher>;

/// The code for each launch, or why it has none.
pub fn run(launches: &[Option<Cow<Launch>>], kernels: &Kernels, memory: &MemoryMap, options: &Options) -> Vec<Variant> {
    let mut variants = vec![Err(Obstacle::NoCode); launches.len()];
    let mut users: IndexMap<KernelId, (&Kernel, &Code, Settings)> = IndexMap::new();
    for (node, launch) in (0..).zip(launches) {
        let Some(launch) = launch else { continue };
        let Some(kernel) = lower::builtin(launch.kernel).or(kernels.get(&launch.kernel).map(|it| &**it)) else {
            continue;
        };
        match kernel.code() {
            Ok(code) => {
                let settings = &mut users.entry(launch.kernel).or_insert((kernel, code, Settings::default())).2;
                settings.entry(Setting::of(node, launch, code, memory, options)).or_default().push(node);
            }
            Err(why) => variants[node as usize] = Err(why.clone()),
        }
    }
    let (users, unrolls) = (Vec::from_iter(users), options.target.sm.is_some());
    let effort = users.iter().map(|(_, (_, code, _))| 4 * code.ir.size()).sum();
    let found = parallel::map(&users, effort, |(id, (kernel, code, settings))| {
        let settings = Vec::from_iter(settings.keys().cloned());
        let Some(own) = kernels.get(id) else { return Arc::new(versions(kernel, code, &settings, unrolls)) };
        let key = (Identity::of(own), settings, unrolls);
        options.memo.versions.get(&key).unwrap_or_else(|| {
            let found = Arc::new(versions(kernel, code, &key.1, unrolls));
            let instructions = found.iter().flat_map(|version| &version.0).map(|analysis| analysis.instructions);
            let weight = instructions.sum::<usize>() + key.1.len();
            options.memo.versions.put(key, found.clone(), weight);
            found
        })
    });
    for ((_, (_, _, settings)), versions) in users.iter().zip(found) {
        for (variant, indices) in versions.iter() {
            let nodes = indices.iter().flat_map(|&index| &settings[index as usize]);
            nodes.for_each(|&node| variants[node as usize] = variant.clone());
        }
    }
    variants
}

fn versions(kernel: &Kernel, code: &Code, settings: &[Setting], unrolls: bool) -> Versions {
    let settings = &Settings::from_iter(settings.iter().cloned().zip((0..).map(|index| vec![index])));
    let analyse = |ir, setting: &Setting| {
        let folded = code.pieces.all.iter().zip(&setting.values).filter(|it| it.1.is_some()).map(|it| *it.0);
        Analysis::new(ir, &kernel.variables, folded.collect()).map(Arc::new)
    };
    let Some(common) = settings.keys().cloned().reduce(|all, next| all.shared_with(&next)) else { return Vec::new() };
    let (general, mut versions, mut rest) = (common.fold_into(code, unrolls), Vec::new(), Vec::new());
    for (setting, nodes) in few(settings) {
        let pays = |own: &kernweld_ir::Kernel| {
            own.size() + MIN_SAVING.max(general.size() / 4) <= general.size() || has_loop(&general) && !has_loop(own)
        };
        match (setting != common && general.size() > MIN_SAVING).then(|| setting.fold_into(code, unrolls)).filter(pays)
        {
            Some(own) => versions.push((analyse(own, &setting), nodes)),
            None => rest.extend(nodes),
        }
    }
    versions.extend((!rest.is_empty()).then(|| (analyse(general, &common), rest)));
    versions
}

fn has_loop(code: &kernweld_ir::Kernel) -> bool {
    code.block_handles().any(|block| code[block].exit.successors().any(|to| to <= block))
}

/// The settings, made few by forgetting whatever differs most among them.
fn few(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    while settings.len() > MAX_VERSIONS {
        let count = |part: usize| settings.keys().map(|it| it.part(part)).collect::<FxHashSet<_>>().len();
        let counts: Vec<_> = (0..settings.keys()[0].values.len() + 2).map(count).collect();
        let limit = counts.iter().copied().max().unwrap_or(0).min(MAX_VERSIONS + 1);
        for (mut setting, nodes) in std::mem::take(&mut settings) {
            (0..counts.len()).filter(|&part| counts[part] >= limit).for_each(|part| setting.forget(part));
            settings.entry(setting).or_default().extend(nodes);
        }
    }
    settings
}

impl Setting {
    fn of(node: u32, launch: &Launch, code: &Code, memory: &MemoryMap, options: &Options) -> Setting {
        let value = |(piece, steers): (Piece, bool)| {
            let is_steady = steers && !memory.may_be_address(piece, &launch.args) && !options.varies(node, piece);
            is_steady.then(|| piece.value(&launch.args))
        };
        Setting { grid: Some(launch.grid), block: Some(launch.block), values: code.pieces.iter().map(value).collect() }
    }

    /// Its grid, its block, or one of its values.
    fn part(&self, part: usize) -> (Option<Dim3>, Option<u64>) {
        match part {
            0 => (self.grid, None),
            1 => (self.block, None),
            _ => (None, self.values[part - 2]),
        }
    }

    fn forget(&mut self, part: usize) {
        match part {
            0 => self.grid = None,
            1 => self.block = None,
            _ => self.values[part - 2] = None,
        }
    }

    fn shared_with(mut self, other: &Setting) -> Setting {
        for part in 0..self.values.len() + 2 {
            if self.part(part) != other.part(part) {
                self.forget(part);
            }
        }
        self
    }

    fn fold_into(&self, code: &Code, unrolls: bool) -> kernweld_ir::Kernel {
        let argument = |offset: u32, ty: Type| {
            self.values[code.pieces.all.get_index_of(&Piece::Argument { offset, bytes: ty.bytes() })?]
        };
        kernweld_ir::specialise(&code.ir, &Known { argument: &argument, grid: self.grid, block: self.block, unrolls })
    }
}
