//! Loaded modules, and their kernels, each compiled when it is first asked for.

use crate::Vectors;
use crate::codegen::vector::{self, WarpCode};
use crate::codegen::{self, Code, Outline};
use crate::device::MAX_BLOCK_THREADS;
use crate::image::Image;
use crate::run::Detour;
use crate::run::team::Geometry;
use kernweld_check::Checker;
use kernweld_device::{Error, Kernel, KernelRef, Module, Resources, Result};
use kernweld_ptx::Word;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

/// A kernel gets vector code for so many shapes of block.
const MOST_SHAPES: usize = 64;

pub struct CpuModule {
    image: Arc<Image>,
    vectors: Vectors,
    kernels: FxHashMap<Word, OnceLock<Result<KernelRef>>>,
}

impl CpuModule {
    pub fn new(
        module: &Arc<kernweld_ptx::Module>,
        checker: Option<Arc<Checker>>,
        vectors: Vectors,
    ) -> Result<CpuModule> {
        let kernels = module.functions().filter(|function| function.is_kernel && function.body.is_some());
        let kernels = kernels.map(|kernel| (kernel.name.clone(), OnceLock::new())).collect();
        Ok(CpuModule { image: Arc::new(Image::new(module, checker)?), vectors, kernels })
    }
}

impl Module for CpuModule {
    fn kernel(&self, name: &str) -> Result<KernelRef> {
        let kernel =
            self.kernels.get(name).ok_or_else(|| Error::BadCode(format!("the module has no kernel {name}")))?;
        kernel.get_or_init(|| Ok(Arc::new(CpuKernel::new(&self.image, name, self.vectors)?))).clone()
    }

    fn variable(&self, name: &str) -> Result<Range<u64>> {
        self.image.placed(name).ok_or_else(|| Error::BadCode(format!("the module has no device variable {name}")))
    }
}

pub struct CpuKernel {
    pub name: Word,
    image: Arc<Image>,
    pub outline: Outline,
    /// Plain, and audited.
    scalar: [OnceLock<Result<Code>>; 2],
    vectors: Vectors,
    shaped: OnceLock<Box<Shaped>>,
    /// How long a block took in the last launch. At first it is taken to be long.
    pub block_nanos: AtomicU64,
    pub detour: Detour,
}

/// A list of the kernel's vector code, with an entry for each shape of block that it has been launched with.
struct Shaped {
    geometry: Geometry,
    code: std::result::Result<WarpCode, String>,
    next: OnceLock<Box<Shaped>>,
}

impl CpuKernel {
    fn new(image: &Arc<Image>, name: &str, vectors: Vectors) -> Result<CpuKernel> {
        let outline = codegen::outline(image, name)?;
        let block_nanos = AtomicU64::new(u64::MAX);
        let (scalar, shaped, detour) = Default::default();
        Ok(CpuKernel { name: name.into(), image: image.clone(), outline, scalar, vectors, shaped, block_nanos, detour })
    }

    pub fn code(&self, audited: bool) -> Result<&Code> {
        let compile = || codegen::compile(&self.image, &self.outline.source, audited);
        self.scalar[usize::from(audited)].get_or_init(compile).as_ref().map_err(Error::clone)
    }

    /// Compiles what a launch will run, so that no worker has to.
    pub fn prepare(&self, geometry: Geometry) -> Result<()> {
        self.warp_code(geometry).map(drop).or_else(|_| self.code(false).map(drop))
    }

    /// An error says why its threads must run one at a time.
    pub fn warp_code(&self, geometry: Geometry) -> std::result::Result<&WarpCode, &str> {
        if self.vectors == Vectors::Off {
            return Err("vectors are turned off");
        }
        let compile = || {
            let code = vector::compile(&self.image, &self.outline.source, geometry, self.vectors);
            let code = code.inspect_err(|why| tracing::info!("kernel {} runs one thread at a time: {why}", self.name));
            Box::new(Shaped { geometry, code, next: OnceLock::new() })
        };
        let mut link = &self.shaped;
        for _ in 0..MOST_SHAPES {
            let shaped = link.get_or_init(compile);
            if shaped.geometry == geometry {
                return shaped.code.as_ref().map_err(String::as_str);
            }
            link = &shaped.next;
        }
        Err("it has been launched with too many shapes of block")
    }

    /// Where the module's variables lie.
    pub fn variables(&self) -> Range<u64> {
        self.image.memory()
    }
}

impl Kernel for CpuKernel {
    fn resources(&self) -> Resources {
        let function = self.image.function(&self.name);
        let bound = function.and_then(|function| function.attribute("reqntid").or(function.attribute("maxntid")));
        let threads = bound.map_or(u64::MAX, |sides| sides.iter().fold(1, |all, &side| side.saturating_mul(all)));
        Resources {
            max_block_threads: threads.min(MAX_BLOCK_THREADS.into()) as u32,
            // Registers limit nothing here. This is a count at which a GPU also runs its largest blocks.
            registers: 32,
            static_shared_bytes: self.outline.static_shared_bytes,
            local_bytes: self.outline.local_bytes,
        }
    }
}

impl std::fmt::Debug for CpuKernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}
