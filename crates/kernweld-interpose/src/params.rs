//! Reads the parameters of kernel, copy and fill nodes back from the driver, and judges nothing.

use crate::left_alone;
use cudarc::driver::sys::{
    self, CUDA_MEMCPY3D, CUfunction, CUgraphNode, CUlaunchAttributeID, CUlaunchAttributeID::*, CUmemorytype,
};
use kernweld_cuda::{call, get};
use kernweld_device::{Dim3, Extent, Fill, Pitched, Result, Transfer};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;

/// The keys of a launch's `extra` list.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// Each with the number of 32-bit words in its value.
const ATTRIBUTES: [(&str, CUlaunchAttributeID, usize); 7] = [
    ("cooperative", CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1),
    ("cluster", CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 3),
    ("priority", CU_LAUNCH_ATTRIBUTE_PRIORITY, 1),
    ("cluster_scheduling", CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, 1),
    ("access_policy_window", CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, 7),
    ("memory_domain", CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 1),
    ("shared_carveout", CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 1),
];

/// The first so many of `ATTRIBUTES` can keep a kernel from being fused.
const DECIDING_ATTRIBUTES: usize = 3;

/// A kernel node, which stays live and unchanged while this is used.
pub struct KernelNode {
    node: CUgraphNode,
    pub params: sys::CUDA_KERNEL_NODE_PARAMS,
}

impl KernelNode {
    /// # Safety
    /// It is a kernel node, and stays live and unchanged.
    pub unsafe fn new(node: CUgraphNode) -> Result<KernelNode> {
        // SAFETY: the caller's promise, and zero is valid for every field.
        unsafe {
            let mut params: sys::CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
            call!(cuGraphKernelNodeGetParams_v2(node, &mut params)).map(|()| KernelNode { node, params })
        }
    }

    pub fn function(&self) -> Result<CUfunction> {
        let sys::CUDA_KERNEL_NODE_PARAMS { func, kern, .. } = self.params;
        // SAFETY: a node names its code in one of the two ways.
        if func.is_null() { unsafe { get!(cuKernelGetFunction(kern)) } } else { Ok(func) }
    }

    pub fn grid(&self) -> Dim3 {
        [self.params.gridDimX, self.params.gridDimY, self.params.gridDimZ]
    }

    pub fn block(&self) -> Dim3 {
        [self.params.blockDimX, self.params.blockDimY, self.params.blockDimZ]
    }

    /// Those that are not zero.
    pub fn attributes(&self) -> BTreeMap<&'static str, Vec<u32>> {
        self.read_attributes(&ATTRIBUTES)
    }

    fn read_attributes(
        &self,
        which: &[(&'static str, CUlaunchAttributeID, usize)],
    ) -> BTreeMap<&'static str, Vec<u32>> {
        let read = |&(name, id, words): &(&'static str, CUlaunchAttributeID, usize)| {
            let mut value = [0u64; 8];
            // SAFETY: there is room for any value. One that this driver lacks stays zero.
            unsafe { sys::cuGraphKernelNodeGetAttribute(self.node, id, value.as_mut_ptr().cast()) };
            let value: Vec<_> = value.iter().flat_map(|&pair| [pair as u32, (pair >> 32) as u32]).take(words).collect();
            value.iter().any(|&word| word != 0).then_some((name, value))
        };
        which.iter().filter_map(read).collect()
    }

    /// What about the launch only the driver can honour. `has_priorities` says whether the executable obeys those.
    pub fn peculiarity(&self, has_priorities: bool) -> Option<&'static str> {
        let attributes = self.read_attributes(&ATTRIBUTES[..DECIDING_ATTRIBUTES]);
        if attributes.contains_key("cooperative") {
            Some("it is a cooperative launch")
        } else if attributes.get("cluster").is_some_and(|sides| sides.iter().any(|&side| side > 1)) {
            Some("it is a cluster launch")
        } else if has_priorities && attributes.contains_key("priority") {
            Some("it has a priority of its own")
        } else {
            None
        }
    }

    /// # Safety
    /// `layout` is that of the node's function.
    pub unsafe fn arguments(&self, layout: &[Range<usize>]) -> Option<Vec<u8>> {
        // SAFETY: the caller's promise, and the node holds what it was launched with.
        unsafe { arguments(self.params.kernelParams, self.params.extra, layout) }
    }
}

/// A launch's arguments, given one by one in `each` or in one buffer in `extra`, with zeros between them.
///
/// # Safety
/// The driver would accept the two lists for a kernel whose parameters lie at `layout`.
pub unsafe fn arguments(each: *mut *mut c_void, extra: *mut *mut c_void, layout: &[Range<usize>]) -> Option<Vec<u8>> {
    let mut all = vec![0; layout.iter().map(|place| place.end).max().unwrap_or(0)];
    for (index, place) in layout.iter().enumerate().filter(|(_, place)| !place.is_empty()) {
        // SAFETY: the caller's promise.
        all[place.clone()].copy_from_slice(unsafe {
            match each.is_null() {
                true => buffer(extra)?.get(place.clone())?,
                false => std::slice::from_raw_parts((*each.add(index)).cast(), place.len()),
            }
        });
    }
    Some(all)
}

/// # Safety
/// `extra` is null, or a list of keys and values that ends with a null key and outlives the slice.
unsafe fn buffer<'a>(mut extra: *mut *mut c_void) -> Option<&'a [u8]> {
    let (mut start, mut length) = (None, None);
    // SAFETY: the caller's promise.
    unsafe {
        while !extra.is_null() && !(*extra).is_null() {
            match (*extra).addr() {
                BUFFER_POINTER => start = Some(*extra.add(1)).filter(|start| !start.is_null()),
                BUFFER_SIZE => length = (*extra.add(1)).cast::<usize>().as_ref().copied(),
                _ => return None,
            }
            extra = extra.add(2);
        }
        Some(std::slice::from_raw_parts(start?.cast(), length?))
    }
}

/// # Safety
/// It is a live copy node.
pub unsafe fn copy(node: CUgraphNode) -> Result<Transfer> {
    use CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_UNIFIED};
    let mut params = std::mem::MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
    // SAFETY: the caller's promise. The two kinds of memory are read as numbers until they are known to be valid.
    let copy = unsafe {
        call!(cuGraphMemcpyNodeGetParams(node, params.as_mut_ptr()))?;
        let kinds = [&raw const (*params.as_ptr()).srcMemoryType, &raw const (*params.as_ptr()).dstMemoryType];
        let by_address = [CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED].map(|kind| kind as u32);
        if !kinds.iter().all(|kind| by_address.contains(&*kind.cast())) {
            return Err(left_alone("a copy to or from an array"));
        }
        params.assume_init()
    };
    let side = |base: u64, [x, y, z]: [usize; 3], pitch: usize, height: usize| {
        let row_pitch = if pitch == 0 { x + copy.WidthInBytes } else { pitch };
        let rows = if height == 0 { y + copy.Height } else { height };
        let address = base + ((z * rows + y) * row_pitch + x) as u64;
        Pitched { address, row_pitch: row_pitch as u64, slice_pitch: (row_pitch * rows) as u64 }
    };
    let to = if copy.dstMemoryType == CU_MEMORYTYPE_HOST { copy.dstHost as u64 } else { copy.dstDevice };
    let from = if copy.srcMemoryType == CU_MEMORYTYPE_HOST { copy.srcHost as u64 } else { copy.srcDevice };
    Ok(Transfer {
        to: side(to, [copy.dstXInBytes, copy.dstY, copy.dstZ], copy.dstPitch, copy.dstHeight),
        from: side(from, [copy.srcXInBytes, copy.srcY, copy.srcZ], copy.srcPitch, copy.srcHeight),
        extent: extent([copy.WidthInBytes, copy.Height, copy.Depth])?,
    })
}

/// # Safety
/// It is a live fill node.
pub unsafe fn fill(node: CUgraphNode) -> Result<Fill> {
    // SAFETY: the caller's promise, and zero is valid for every field.
    let fill = unsafe {
        let mut fill: sys::CUDA_MEMSET_NODE_PARAMS = std::mem::zeroed();
        call!(cuGraphMemsetNodeGetParams(node, &mut fill)).map(|()| fill)?
    };
    let extent = extent([fill.width * fill.elementSize as usize, fill.height, 1])?;
    let row_pitch = if extent.rows == 1 { extent.row_bytes } else { fill.pitch as u64 };
    let to = Pitched { address: fill.dst, row_pitch, slice_pitch: row_pitch * extent.rows };
    Ok(Fill { to, extent, value: fill.value, element_bytes: fill.elementSize as u8 })
}

fn extent(sides: [usize; 3]) -> Result<Extent> {
    let [row_bytes, rows, slices] = sides.map(|side| side as u64);
    if sides.contains(&0) {
        Err(left_alone("a copy or fill of nothing"))
    } else {
        Ok(Extent { row_bytes, rows, slices })
    }
}
