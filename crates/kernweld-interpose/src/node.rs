//! Reads a kernel, copy or fill node back from the driver, or says why it must stay as it is.

use crate::image::Image;
use crate::left_alone;
use crate::memory::Place;
use crate::session::Session;
use cudarc::driver::sys::{
    self, CUDA_MEMCPY3D, CUfunction, CUfunction_attribute, CUgraphNode, CUkernel, CUlaunchAttributeID,
    CUlaunchAttributeID::*, CUmemorytype, CUmodule,
};
use kernweld_compiler::Kernel;
use kernweld_cuda::{call, get};
use kernweld_device::{Device, Error, Extent, Fill, Launch, LaunchAttributes, Pitched, Result, Transfer, Work};
use kernweld_exec::LoadedKernel;
use kernweld_exec::foreign::demangled;
use kernweld_graph::KernelId;
use kernweld_ptx::{Module, Space, Word};
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Arc;

/// A kernel node's code.
pub struct Function {
    pub node: CUgraphNode,
    pub handle: CUfunction,
    /// Its handle in a library, or null.
    pub kernel: CUkernel,
    pub module: CUmodule,
    pub name: String,
    /// The virtual architecture that it was compiled for, and the GPU's own.
    pub arch: u32,
    pub sm: u32,
}

/// Gives the image that a function was loaded from, or why that is not certain.
pub type Finder<'a> = dyn FnMut(&Function) -> std::result::Result<Arc<Image>, String> + 'a;

/// A kernel with PTX, and where its parameters lie.
type Known = (KernelId, Arc<[Range<usize>]>);

pub struct Reader<'a, 'f> {
    session: &'a Session,
    find: &'a mut Finder<'f>,
    /// Whether the executable obeys each node's priority.
    has_priorities: bool,
    functions: HashMap<CUfunction, Result<Known>>,
    variables: HashMap<CUmodule, Arc<BTreeMap<Word, u64>>>,
    /// For each word seen in an argument, whether it points into another GPU.
    is_elsewhere: HashMap<u64, bool>,
    pub kernels: BTreeMap<KernelId, LoadedKernel>,
}

impl<'a, 'f> Reader<'a, 'f> {
    pub fn new(session: &'a Session, has_priorities: bool, find: &'a mut Finder<'f>) -> Self {
        let (functions, variables, is_elsewhere, kernels) = Default::default();
        Reader { session, find, has_priorities, functions, variables, is_elsewhere, kernels }
    }

    /// # Safety
    /// It is a live kernel node.
    pub unsafe fn kernel(&mut self, node: CUgraphNode) -> Result<Work> {
        // SAFETY: the caller's promise. Zero is valid for every field, and each parameter has the size that its PTX says.
        unsafe {
            let mut params: sys::CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
            call!(cuGraphKernelNodeGetParams_v2(node, &mut params))?;
            if !params.ctx.is_null() && params.ctx != self.session.gpu.context() {
                return Err(left_alone("a kernel of another context"));
            }
            let handle = if params.func.is_null() { get!(cuKernelGetFunction(params.kern))? } else { params.func };
            if !self.functions.contains_key(&handle) {
                let read = self.function(node, handle, params.kern);
                self.functions.insert(handle, read);
            }
            let (kernel, layout) = self.functions[&handle].clone()?;
            let refuse = |why: &str| {
                Err(left_alone(format!("{}: {why}", demangled(&format!("{:?}", self.kernels[&kernel].code)))))
            };

            let attribute = |id: CUlaunchAttributeID| {
                let mut value = [0u64; 8];
                let _ = sys::cuGraphKernelNodeGetAttribute(node, id, value.as_mut_ptr().cast());
                [value[0] as u32, (value[0] >> 32) as u32, value[1] as u32]
            };
            if attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE)[0] != 0 {
                return refuse("it is a cooperative launch");
            } else if attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).iter().any(|&side| side > 1) {
                return refuse("it is a cluster launch");
            } else if self.has_priorities && attribute(CU_LAUNCH_ATTRIBUTE_PRIORITY)[0] != 0 {
                return refuse("it has a priority of its own");
            } else if params.kernelParams.is_null() && !layout.is_empty() {
                return refuse("its arguments were given in one buffer");
            }

            let mut args = vec![0; layout.last().map_or(0, |last| last.end)];
            for (index, place) in layout.iter().enumerate() {
                args[place.clone()]
                    .copy_from_slice(std::slice::from_raw_parts((*params.kernelParams.add(index)).cast(), place.len()));
            }
            let is_elsewhere = |&word: &u64| matches!(self.session.memory.place(word), Place::OtherGpu);
            if args
                .as_chunks()
                .0
                .iter()
                .any(|&word| *self.is_elsewhere.entry(u64::from_le_bytes(word)).or_insert_with_key(is_elsewhere))
            {
                return refuse("it uses another GPU's memory");
            }
            Ok(Work::Kernel(Launch {
                kernel,
                grid: [params.gridDimX, params.gridDimY, params.gridDimZ],
                block: [params.blockDimX, params.blockDimY, params.blockDimZ],
                shared_bytes: params.sharedMemBytes,
                args: args.into(),
                attributes: LaunchAttributes::default(),
            }))
        }
    }

    /// # Safety
    /// The function is live.
    unsafe fn function(&mut self, node: CUgraphNode, handle: CUfunction, kernel: CUkernel) -> Result<Known> {
        // SAFETY: the caller's promise.
        let function = unsafe {
            Function {
                name: CStr::from_ptr(get!(cuFuncGetName(handle))?).to_string_lossy().into(),
                module: get!(cuFuncGetModule(handle))?,
                arch: get!(cuFuncGetAttribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION, handle))? as u32,
                sm: self.session.gpu.info().target.sm.unwrap_or(0),
                node,
                handle,
                kernel,
            }
        };
        let refusal = |why: String| left_alone(format!("{}: {why}", demangled(&function.name)));
        let module =
            (self.find)(&function).and_then(|image| image.source(function.arch, function.sm)).map_err(refusal)?;
        let source = module.function(&function.name).filter(|source| source.is_kernel && source.body.is_some());
        let layout = source.ok_or_else(|| refusal("its module's PTX lacks it".into()))?.param_layout();
        // SAFETY: the module is the live function's.
        let variables =
            self.variables.entry(function.module).or_insert_with(|| unsafe { variables(function.module, &module) });
        let code =
            kernweld_cuda::foreign::kernel(handle, &function.name, layout.iter().map(|place| place.start).collect());
        let source = Some(Arc::new(Kernel::new(module, function.name.as_str().into(), variables.clone())));
        let id = KernelId(self.kernels.len() as u64);
        self.kernels.insert(id, LoadedKernel { source, code });
        Ok((id, layout.into()))
    }

    /// Copies and fills of any other memory have ordering rules that are the driver's to keep.
    fn require_device_memory(&self, address: u64) -> Result<()> {
        match self.session.memory.place(address) {
            Place::Allocation(allocation) if !allocation.host_visible => Ok(()),
            Place::Mapped => Ok(()),
            _ => Err(left_alone("a copy or fill of memory that is not this GPU's alone")),
        }
    }

    /// # Safety
    /// It is a live copy node.
    pub unsafe fn copy(&self, node: CUgraphNode) -> Result<Work> {
        let mut params = std::mem::MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
        // SAFETY: the caller's promise. The two kinds of memory are read as numbers until they are known to be valid.
        let copy = unsafe {
            call!(cuGraphMemcpyNodeGetParams(node, params.as_mut_ptr()))?;
            let kinds = [&raw const (*params.as_ptr()).srcMemoryType, &raw const (*params.as_ptr()).dstMemoryType];
            let by_address = [CUmemorytype::CU_MEMORYTYPE_DEVICE as u32, CUmemorytype::CU_MEMORYTYPE_UNIFIED as u32];
            if !kinds.iter().all(|kind| by_address.contains(&*kind.cast())) {
                return Err(left_alone("a copy to or from the host or an array"));
            }
            params.assume_init()
        };
        let extent = extent([copy.WidthInBytes, copy.Height, copy.Depth])?;
        let end = |base: u64, [x, y, z]: [usize; 3], pitch: usize, height: usize| {
            let (row_pitch, rows) = (
                if pitch == 0 { x + copy.WidthInBytes } else { pitch },
                if height == 0 { y + copy.Height } else { height },
            );
            let address = base + ((z * rows + y) * row_pitch + x) as u64;
            self.require_device_memory(address)?;
            Ok::<_, Error>(Pitched { address, row_pitch: row_pitch as u64, slice_pitch: (row_pitch * rows) as u64 })
        };
        let to = end(copy.dstDevice, [copy.dstXInBytes, copy.dstY, copy.dstZ], copy.dstPitch, copy.dstHeight)?;
        let from = end(copy.srcDevice, [copy.srcXInBytes, copy.srcY, copy.srcZ], copy.srcPitch, copy.srcHeight)?;
        Ok(Work::Copy(Transfer { to, from, extent }))
    }

    /// # Safety
    /// It is a live fill node.
    pub unsafe fn fill(&self, node: CUgraphNode) -> Result<Work> {
        // SAFETY: the caller's promise, and zero is valid for every field.
        let fill = unsafe {
            let mut fill: sys::CUDA_MEMSET_NODE_PARAMS = std::mem::zeroed();
            call!(cuGraphMemsetNodeGetParams(node, &mut fill)).map(|()| fill)?
        };
        self.require_device_memory(fill.dst)?;
        let extent = extent([fill.width * fill.elementSize as usize, fill.height, 1])?;
        let row_pitch = if extent.rows == 1 { extent.row_bytes } else { fill.pitch as u64 };
        let to = Pitched { address: fill.dst, row_pitch, slice_pitch: row_pitch * extent.rows };
        Ok(Work::Fill(Fill { to, extent, value: fill.value, element_bytes: fill.elementSize as u8 }))
    }
}

fn extent(sides: [usize; 3]) -> Result<Extent> {
    let [row_bytes, rows, slices] = sides.map(|side| side as u64);
    if sides.contains(&0) {
        Err(left_alone("a copy or fill of nothing"))
    } else {
        Ok(Extent { row_bytes, rows, slices })
    }
}

/// The addresses of a module's variables. A kernel that names one that is missing here is not rewritten.
///
/// # Safety
/// The module is live.
unsafe fn variables(handle: CUmodule, module: &Module) -> Arc<BTreeMap<Word, u64>> {
    let on_device = module.variables().filter(|variable| {
        matches!(variable.space, Space::Global | Space::Const)
            && !variable.annotations.iter().any(|note| note.contains("managed"))
    });
    let located = on_device.filter_map(|variable| {
        let (name, mut bytes) = (CString::new(variable.name.as_str()).ok()?, 0);
        // SAFETY: the caller's promise.
        Some((variable.name.clone(), unsafe { get!(cuModuleGetGlobal_v2(&mut bytes, handle, name.as_ptr())).ok()? }))
    });
    Arc::new(located.collect())
}
