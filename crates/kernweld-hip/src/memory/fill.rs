//! Fills on streams.

use super::copy::When::{self, Now, Queued};
use crate::abi::*;
use crate::call::call;
use crate::error::Result;
use crate::stream;
use kernweld::internal::{self, Surface};
use kernweld::{Device, Operation};
use std::sync::Arc;

/// A fill of `depth` slices that lie `rows` apart. A fill node keeps its parameters, to give them back.
fn slices(device: &Device, params: hipMemsetParams, rows: u64, depth: u64) -> Result<Operation> {
    let to = Surface { address: params.dst, pitch: params.pitch, rows, origin: [0; 3] };
    let size = [params.width, params.height, depth];
    // SAFETY: HIP asks the program to keep the memory live, and free of races, whenever the fill runs.
    let operation = unsafe { internal::fill_surface(device, to, size, params.value, params.elementSize) }?;
    Ok(internal::annotate(operation, Arc::new(params)))
}

pub(crate) fn fill_operation(device: &Device, params: hipMemsetParams) -> Result<Operation> {
    slices(device, params, params.height, 1)
}

fn row(dst: Address, value: u32, elementSize: u32, width: u64) -> hipMemsetParams {
    hipMemsetParams { dst, elementSize, height: 1, pitch: 0, value, width }
}

fn run(device: &Device, when: When, params: hipMemsetParams) -> Result {
    let hipMemsetParams { dst: address, pitch, width, height, value, elementSize } = params;
    let to = Surface { address, pitch, rows: height, origin: [0; 3] };
    // SAFETY: as for its operation.
    let repeat = |stream: &_| unsafe { internal::repeat_fill(stream, to, [width, height, 1], value, elementSize) };
    if matches!(when, Queued(on) if stream::repeats(device, on, repeat)) {
        return Ok(());
    }
    when.run(device, params.width == 0 || params.height == 0, || fill_operation(device, params))
}

fn run_3d(device: &Device, when: When, to: hipPitchedPtr, value: i32, extent: hipExtent) -> Result {
    let hipExtent { width, height, depth } = extent;
    let params = hipMemsetParams { pitch: to.pitch, height, ..row(to.ptr, value as u32, 1, width) };
    when.run(device, [width, height, depth].contains(&0), || slices(device, params, to.ysize, depth))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemset(to: Address, value: i32, bytes: u64) -> hipError_t {
    call(|device| run(device, Now(0), row(to, value as u32, 1, bytes)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetAsync(to: Address, value: i32, bytes: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), row(to, value as u32, 1, bytes)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD8(to: Address, value: u8, count: u64) -> hipError_t {
    call(|device| run(device, Now(0), row(to, value.into(), 1, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD8Async(to: Address, value: u8, count: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), row(to, value.into(), 1, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD16(to: Address, value: u16, count: u64) -> hipError_t {
    call(|device| run(device, Now(0), row(to, value.into(), 2, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD16Async(to: Address, value: u16, count: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), row(to, value.into(), 2, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD32(to: Address, value: i32, count: u64) -> hipError_t {
    call(|device| run(device, Now(0), row(to, value as u32, 4, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD32Async(to: Address, value: i32, count: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), row(to, value as u32, 4, count)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemset2D(to: Address, pitch: u64, value: i32, width: u64, height: u64) -> hipError_t {
    call(|device| run(device, Now(0), hipMemsetParams { pitch, height, ..row(to, value as u32, 1, width) }))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemset2DAsync(
    to: Address,
    pitch: u64,
    value: i32,
    width: u64,
    height: u64,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run(device, Queued(stream), hipMemsetParams { pitch, height, ..row(to, value as u32, 1, width) }))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemset3D(to: hipPitchedPtr, value: i32, extent: hipExtent) -> hipError_t {
    call(|device| run_3d(device, Now(0), to, value, extent))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemset3DAsync(
    to: hipPitchedPtr,
    value: i32,
    extent: hipExtent,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run_3d(device, Queued(stream), to, value, extent))
}
