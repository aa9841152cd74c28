//! Copies on streams.

use super::{ARRAYS, Side, Transfer};
use crate::abi::*;
use crate::call::call;
use crate::device::check_ordinal;
use crate::error::Result;
use crate::stream;
use When::{Now, Queued};
use kernweld::{Device, Operation, internal};

/// Whether a copy or fill is waited for, and its stream.
#[derive(Clone, Copy)]
pub(super) enum When {
    Now(hipStream_t),
    Queued(hipStream_t),
}

impl When {
    /// On a stream, unlike in a graph, an empty copy or fill is allowed and does nothing.
    pub fn run(self, device: &Device, is_empty: bool, operation: impl FnOnce() -> Result<Operation>) -> Result {
        let (Now(stream) | Queued(stream)) = self;
        let stream = stream::get(device, stream)?;
        match self {
            _ if is_empty => Ok(()),
            Now(_) => Ok(internal::run_now(&stream, &operation()?)?),
            Queued(_) => Ok(stream.submit(&operation()?)?),
        }
    }
}

#[inline(always)]
fn run(device: &Device, when: When, transfer: Transfer) -> Result {
    if matches!(when, Queued(on) if stream::repeats(device, on, |stream| transfer.repeats(stream))) {
        return Ok(());
    }
    when.run(device, transfer.is_empty(), || transfer.operation(device))
}

fn between(ordinals: [i32; 2], to: Address, from: Address, bytes: u64) -> Result<Transfer> {
    ordinals.into_iter().try_for_each(check_ordinal)?;
    Transfer::linear(to, from, bytes, hipMemcpyDeviceToDevice)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy(to: Address, from: Address, bytes: u64, kind: hipMemcpyKind) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::linear(to, from, bytes, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyAsync(
    to: Address,
    from: Address,
    bytes: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::linear(to, from, bytes, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyWithStream(
    to: Address,
    from: Address,
    bytes: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run(device, Now(stream), Transfer::linear(to, from, bytes, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyHtoD(to: Address, from: Address, bytes: u64) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::linear(to, from, bytes, hipMemcpyHostToDevice)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyHtoDAsync(to: Address, from: Address, bytes: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::linear(to, from, bytes, hipMemcpyHostToDevice)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyDtoH(to: Address, from: Address, bytes: u64) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::linear(to, from, bytes, hipMemcpyDeviceToHost)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyDtoHAsync(to: Address, from: Address, bytes: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::linear(to, from, bytes, hipMemcpyDeviceToHost)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyDtoD(to: Address, from: Address, bytes: u64) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::linear(to, from, bytes, hipMemcpyDeviceToDevice)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyDtoDAsync(to: Address, from: Address, bytes: u64, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::linear(to, from, bytes, hipMemcpyDeviceToDevice)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyPeer(
    to: Address,
    to_device: i32,
    from: Address,
    from_device: i32,
    bytes: u64,
) -> hipError_t {
    call(|device| run(device, Now(0), between([to_device, from_device], to, from, bytes)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyPeerAsync(
    to: Address,
    to_device: i32,
    from: Address,
    from_device: i32,
    bytes: u64,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run(device, Queued(stream), between([to_device, from_device], to, from, bytes)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2D(
    to: Address,
    to_pitch: u64,
    from: Address,
    from_pitch: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| {
        run(
            device,
            Now(0),
            Transfer::flat(Side::rows(to, to_pitch), Side::rows(from, from_pitch), width, height, kind)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2DAsync(
    to: Address,
    to_pitch: u64,
    from: Address,
    from_pitch: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| {
        run(
            device,
            Queued(stream),
            Transfer::flat(Side::rows(to, to_pitch), Side::rows(from, from_pitch), width, height, kind)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2DToArray(
    to: hipArray_t,
    x: u64,
    y: u64,
    from: Address,
    pitch: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| {
        run(device, Now(0), Transfer::flat(Side::array(to, x, y), Side::rows(from, pitch), width, height, kind)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2DToArrayAsync(
    to: hipArray_t,
    x: u64,
    y: u64,
    from: Address,
    pitch: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| {
        run(
            device,
            Queued(stream),
            Transfer::flat(Side::array(to, x, y), Side::rows(from, pitch), width, height, kind)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2DFromArray(
    to: Address,
    pitch: u64,
    from: hipArray_t,
    x: u64,
    y: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| {
        run(device, Now(0), Transfer::flat(Side::rows(to, pitch), Side::array(from, x, y), width, height, kind)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2DFromArrayAsync(
    to: Address,
    pitch: u64,
    from: hipArray_t,
    x: u64,
    y: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| {
        run(
            device,
            Queued(stream),
            Transfer::flat(Side::rows(to, pitch), Side::array(from, x, y), width, height, kind)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyHtoA(to: hipArray_t, x: u64, from: Address, bytes: u64) -> hipError_t {
    call(|device| {
        run(
            device,
            Now(0),
            Transfer::flat(Side::array(to, x, 0), Side::rows(from, bytes), bytes, 1, hipMemcpyHostToDevice)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyAtoH(to: Address, from: hipArray_t, x: u64, bytes: u64) -> hipError_t {
    call(|device| {
        run(
            device,
            Now(0),
            Transfer::flat(Side::rows(to, bytes), Side::array(from, x, 0), bytes, 1, hipMemcpyDeviceToHost)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyParam2D(copy: In<hip_Memcpy2D>) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::from_driver_2d(copy.read("copy")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyParam2DAsync(copy: In<hip_Memcpy2D>, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::from_driver_2d(copy.read("copy")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy3D(copy: In<hipMemcpy3DParms>) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::from_params(&copy.read("copy")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy3DAsync(copy: In<hipMemcpy3DParms>, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::from_params(&copy.read("copy")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvMemcpy3D(copy: In<HIP_MEMCPY3D>) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::from_driver(&copy.read("copy")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDrvMemcpy3DAsync(copy: In<HIP_MEMCPY3D>, stream: hipStream_t) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::from_driver(&copy.read("copy")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyToSymbol(
    symbol: Address,
    from: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::to_symbol(device, symbol, from, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyToSymbolAsync(
    symbol: Address,
    from: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::to_symbol(device, symbol, from, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyFromSymbol(
    to: Address,
    symbol: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::from_symbol(device, to, symbol, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyFromSymbolAsync(
    to: Address,
    symbol: Address,
    bytes: u64,
    offset: u64,
    kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    call(|device| run(device, Queued(stream), Transfer::from_symbol(device, to, symbol, bytes, offset, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyHtoAAsync(
    to: hipArray_t,
    x: u64,
    from: Address,
    bytes: u64,
    stream: hipStream_t,
) -> hipError_t {
    hipMemcpy2DToArrayAsync(to, x, 0, from, bytes, bytes, 1, hipMemcpyHostToDevice, stream)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyAtoHAsync(
    to: Address,
    from: hipArray_t,
    x: u64,
    bytes: u64,
    stream: hipStream_t,
) -> hipError_t {
    hipMemcpy2DFromArrayAsync(to, bytes, from, x, 0, bytes, 1, hipMemcpyDeviceToHost, stream)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpy2DArrayToArray(
    to: hipArray_t,
    to_x: u64,
    to_y: u64,
    from: hipArray_t,
    from_x: u64,
    from_y: u64,
    width: u64,
    height: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    let (to, from) = (Side::array(to, to_x, to_y), Side::array(from, from_x, from_y));
    call(|device| run(device, Now(0), Transfer::flat(to, from, width, height, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyToArray(
    to: hipArray_t,
    x: u64,
    y: u64,
    from: Address,
    bytes: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::linear(ARRAYS.get(to)?.address_of(x, y)?, from, bytes, kind)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyFromArray(
    to: Address,
    from: hipArray_t,
    x: u64,
    y: u64,
    bytes: u64,
    kind: hipMemcpyKind,
) -> hipError_t {
    call(|device| run(device, Now(0), Transfer::linear(to, ARRAYS.get(from)?.address_of(x, y)?, bytes, kind)?))
}
