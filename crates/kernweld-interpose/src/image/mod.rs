//! What a module was loaded from, kept for the machine code and PTX in it. Nothing is unpacked until it is asked for.

mod cubin;
pub(crate) mod fatbin;
mod loaded;
mod ptx;
pub(crate) mod vendor;

pub use cubin::Cubin;
pub(crate) use cubin::section;
pub(crate) use loaded::Home;

use fatbin::Fatbin;
use kernweld_ptx::Module;
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// Each makes the driver compile a fat binary's PTX, and pass over its machine code.
const FORCING_VARIABLES: [&str; 2] = ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"];

pub const VENDOR_CODE: &str = "it is NVIDIA's own library code, which is never disassembled";

/// By the architecture that was asked for, and the GPU's.
type Memo<T> = Mutex<HashMap<(u32, u32), Result<T, String>>>;

pub struct Image {
    /// Or why nothing can be had of it.
    bytes: Result<Bytes, String>,
    /// It was linked from relocatable code, so its PTX is at most a part of it.
    is_linked: bool,
    /// The options that the driver was given for assembling PTX, as `ptxas` would take them.
    pub(crate) jit_options: String,
    modules: Memo<Arc<Module>>,
    /// They can be tens of megabytes long, so they last only while they are used.
    cubins: Memo<Vec<Weak<Cubin>>>,
    /// Held to read while its module is used on a thread other than the program's.
    pub(crate) is_unloaded: RwLock<bool>,
}

enum Bytes {
    Owned(Arc<[u8]>),
    Mapped(memmap2::Mmap),
}

enum Form<'a> {
    Fatbin(Fatbin<'a>),
    Cubin(&'a [u8]),
    Ptx(&'a [u8]),
}

impl Image {
    /// From a fat binary, machine code or PTX text. One that is damaged just has no code.
    pub fn new(bytes: &[u8]) -> Image {
        Image::of(Ok(Bytes::Owned(bytes.into())))
    }

    fn of(bytes: Result<Bytes, String>) -> Image {
        let (jit_options, modules, cubins, is_unloaded) = Default::default();
        Image { bytes, is_linked: false, jit_options, modules, cubins, is_unloaded }
    }

    pub(crate) fn of_vendor(library: &str) -> Image {
        Image::of(Err(format!("{VENDOR_CODE} ({library})")))
    }

    /// Why nothing at all can be had of it, if that is known without reading it.
    pub(crate) fn refusal(&self) -> Option<&str> {
        self.bytes.as_ref().err().map(String::as_str)
    }

    /// Whether all its PTX can be parsed in a few milliseconds.
    pub(crate) fn is_small(&self) -> bool {
        self.contents().is_ok_and(|bytes| bytes.len() <= 1 << 20)
    }

    fn contents(&self) -> Result<&[u8], String> {
        Ok(match self.bytes.as_ref()? {
            Bytes::Owned(bytes) => bytes,
            Bytes::Mapped(view) => view,
        })
    }

    fn form(&self) -> Result<Form<'_>, String> {
        let bytes = self.contents()?;
        Ok(match bytes.first_chunk().map(|&magic| u32::from_le_bytes(magic)) {
            Some(fatbin::MAGIC) => Form::Fatbin(Fatbin::read(bytes)?),
            Some(ELF_MAGIC) => Form::Cubin(bytes),
            _ => Form::Ptx(bytes),
        })
    }

    /// The source of code that was compiled for the virtual architecture `arch`, and runs on a GPU of `sm`.
    pub fn source(&self, arch: u32, sm: u32) -> Result<Arc<Module>, String> {
        self.modules.lock().entry((arch, sm)).or_insert_with(|| self.parse(arch, sm)).clone()
    }

    /// The same, if it defines `kernel`.
    pub(crate) fn ptx(&self, kernel: &str, arch: u32, sm: u32) -> Result<Arc<Module>, String> {
        let module = self.source(arch, sm)?;
        let is_defined = module.function(kernel).is_some_and(|source| source.is_kernel && source.body.is_some());
        if is_defined { Ok(module) } else { Err("its module's PTX lacks it".into()) }
    }

    fn parse(&self, arch: u32, sm: u32) -> Result<Arc<Module>, String> {
        let module = match self.form()? {
            _ if self.is_linked => return Err("it was linked as relocatable device code".into()),
            Form::Fatbin(fatbin) => {
                let (text, options) = fatbin.ptx(arch, sm)?;
                ptx::parse(&text, &[options, self.jit_options.as_bytes()])?
            }
            Form::Cubin(bytes) => {
                // The assembler keeps its input there when asked for line numbers, as Triton asks.
                let text = section(bytes, ".nv_debug_ptx_txt").ok_or("it is machine code with no PTX")?;
                ptx::parse(text, &[section(bytes, ".note.nv.tkinfo").unwrap_or_default()])?
            }
            Form::Ptx(text) => ptx::parse(text, &[self.jit_options.as_bytes()])?,
        };
        let is_theirs = module.functions().any(|function| function.is_kernel && vendor::is_theirs(&function.name));
        if is_theirs { Err(VENDOR_CODE.into()) } else { Ok(Arc::new(module)) }
    }

    /// The cubin from which the driver took `kernel`, for which it reports the architecture `binary` on a GPU of `sm`.
    pub fn cubin(&self, kernel: &str, binary: u32, sm: u32) -> Result<Arc<Cubin>, String> {
        let candidates = self.candidates(binary, sm)?;
        let mut holders = candidates.iter().filter(|cubin| cubin.instructions(kernel).is_some());
        let first = holders.next().ok_or("its machine code lacks it")?;
        // The driver does not say which it took, so that must not matter.
        if holders.all(|other| other.instructions(kernel) == first.instructions(kernel)) {
            Ok(first.clone())
        } else {
            Err(format!("its fat binary holds different machine code for it in several sm_{binary} cubins"))
        }
    }

    fn candidates(&self, binary: u32, sm: u32) -> Result<Vec<Arc<Cubin>>, String> {
        let mut known = self.cubins.lock();
        let alive =
            known.get(&(binary, sm)).cloned().transpose()?.and_then(|all| all.iter().map(Weak::upgrade).collect());
        let cubins = alive.map_or_else(|| self.unpack(binary, sm), Ok);
        known.insert((binary, sm), cubins.clone().map(|all| all.iter().map(Arc::downgrade).collect()));
        cubins
    }

    fn unpack(&self, binary: u32, sm: u32) -> Result<Vec<Arc<Cubin>>, String> {
        let is_forced =
            || FORCING_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|value| value != "0"));
        let files: Vec<Arc<[u8]>> = match (self.form()?, &self.bytes) {
            (Form::Fatbin(fatbin), _) if !is_forced() => {
                fatbin.machine_code(binary, sm).map(|entry| entry.unpack().map(Arc::from)).collect::<Result<_, _>>()?
            }
            (Form::Cubin(_), Ok(Bytes::Owned(bytes))) => vec![bytes.clone()],
            (Form::Cubin(bytes), _) => vec![bytes.into()],
            (Form::Fatbin(_) | Form::Ptx(_), _) => Vec::new(),
        };
        let cubins: Vec<_> = files.into_iter().map(|file| Cubin::read(file).map(Arc::new)).collect::<Result<_, _>>()?;
        if cubins.is_empty() {
            Err("the driver assembled it from PTX".into())
        } else if cubins.iter().flat_map(|cubin| cubin.kernels()).any(vendor::is_theirs) {
            Err(VENDOR_CODE.into())
        } else {
            Ok(cubins)
        }
    }
}
