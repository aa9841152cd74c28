//! The pieces of copies and fills in the driver's terms, for a stream or for a graph. The context is current.

use crate::driver::call;
use cudarc::driver::sys::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUmemorytype, CUpointer_attribute, CUstream};
use kernweld_device::{Extent, Fill, Pitched, Result, Transfer};
use std::ffi::c_void;
use std::ptr::null_mut;

pub fn is_linear(extent: Extent) -> bool {
    extent.rows == 1 && extent.slices == 1
}

fn memory_type(address: u64) -> Result<u32> {
    let mut found = 0u32;
    let (mut attribute, mut data) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut found).cast());
    // SAFETY: the attribute is an `unsigned int`. For memory that the driver does not know, it stores zero.
    unsafe { call!(cuPointerGetAttributes(1, &mut attribute, &mut data, address))? };
    Ok(found)
}

pub fn is_unpinned(address: u64) -> Result<bool> {
    Ok(memory_type(address)? == 0)
}

/// One end of a copy.
struct End {
    kind: CUmemorytype,
    host: *mut c_void,
    device: u64,
    pitch: usize,
    /// Rows from one slice to the next.
    height: usize,
}

impl End {
    fn new(end: Pitched, extent: Extent) -> Result<End> {
        let found = memory_type(end.address)?;
        let (kind, host, device) = match found {
            0 => (CUmemorytype::CU_MEMORYTYPE_HOST, end.address as *mut c_void, 0),
            _ if found == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => {
                (CUmemorytype::CU_MEMORYTYPE_DEVICE, null_mut(), end.address)
            }
            // Pinned memory, which may be named by its address on either side.
            _ => (CUmemorytype::CU_MEMORYTYPE_UNIFIED, null_mut(), end.address),
        };
        let (pitch, height) = match extent {
            _ if is_linear(extent) => (0, 0),
            Extent { slices: 1, rows, .. } => (end.row_pitch, rows),
            _ => (end.row_pitch, end.slice_pitch / end.row_pitch),
        };
        Ok(End { kind, host, device, pitch: pitch as usize, height: height as usize })
    }
}

pub fn copy_params(piece: &Transfer) -> Result<CUDA_MEMCPY3D> {
    let (to, from) = (End::new(piece.to, piece.extent)?, End::new(piece.from, piece.extent)?);
    Ok(CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: from.kind,
        srcHost: from.host,
        srcDevice: from.device,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: from.pitch,
        srcHeight: from.height,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: to.kind,
        dstHost: to.host,
        dstDevice: to.device,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: to.pitch,
        dstHeight: to.height,
        WidthInBytes: piece.extent.row_bytes as usize,
        Height: piece.extent.rows as usize,
        Depth: piece.extent.slices as usize,
    })
}

pub fn fill_params(piece: &Fill) -> CUDA_MEMSET_NODE_PARAMS {
    CUDA_MEMSET_NODE_PARAMS {
        dst: piece.to.address,
        pitch: if is_linear(piece.extent) { 0 } else { piece.to.row_pitch as usize },
        value: piece.value,
        elementSize: piece.element_bytes.into(),
        width: piece.extent.row_bytes as usize / usize::from(piece.element_bytes),
        height: piece.extent.rows as usize,
    }
}

/// # Safety
/// The stream is live, and the memory stays so until the copy has run.
pub unsafe fn enqueue_copy(piece: &Transfer, stream: CUstream) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if is_linear(piece.extent) {
            call!(cuMemcpyAsync(piece.to.address, piece.from.address, piece.extent.row_bytes as usize, stream))
        } else {
            call!(cuMemcpy3DAsync_v2(&copy_params(piece)?, stream))
        }
    }
}

/// # Safety
/// As for [`enqueue_copy`].
pub unsafe fn enqueue_fill(piece: &Fill, stream: CUstream) -> Result<()> {
    let CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize, width, height } = fill_params(piece);
    // SAFETY: the caller's promise.
    unsafe {
        match (elementSize, height) {
            (1, 1) => call!(cuMemsetD8Async(dst, value as u8, width, stream)),
            (2, 1) => call!(cuMemsetD16Async(dst, value as u16, width, stream)),
            (_, 1) => call!(cuMemsetD32Async(dst, value, width, stream)),
            (1, _) => call!(cuMemsetD2D8Async(dst, pitch, value as u8, width, height, stream)),
            (2, _) => call!(cuMemsetD2D16Async(dst, pitch, value as u16, width, height, stream)),
            (_, _) => call!(cuMemsetD2D32Async(dst, pitch, value, width, height, stream)),
        }
    }
}
