//! Writes a call of the driver's for the holder, if it may be held and is certain to succeed like those before it.

use super::super::call;
use super::super::effect::{Effect, Job, On};
use super::super::streams::stream_of;
use super::super::{Arguments, Hook};
use super::PLAIN_EVENTS;
use super::known::Known;
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype, CUstream};
use kernweld_cuda::foreign::{PER_THREAD_STREAM, captures};
use kernweld_cuda::get;
use kernweld_device::{Dim3, Extent, Fill, Pitched, Transfer, Work};
use kernweld_exec::rounds::{Call, Said};

/// That of every GPU since compute capability 3.0.
const LARGEST_GRID: Dim3 = [i32::MAX as u32, 65_535, 65_535];

#[inline]
pub fn may_be_held(job: Job) -> bool {
    matches!(
        job,
        Job::Launch(_) | Job::Copy { to: Some(0), from: Some(1), .. } | Job::Copy2D | Job::Fill(_) | Job::Fill2D(_)
    )
}

#[inline]
pub fn current_context() -> Option<usize> {
    // SAFETY: it only reads.
    Some(unsafe { get!(cuCtxGetCurrent()) }.ok()?.addr()).filter(|&context| context != 0)
}

/// What names a stream to the holder, and the current context. No other thread could submit to this thread's own stream.
#[inline]
pub fn stream_key(stream: CUstream) -> Option<(u64, usize)> {
    let context = current_context().filter(|_| stream.addr() != PER_THREAD_STREAM)?;
    Some((if stream.addr() < PER_THREAD_STREAM { context | 1 } else { stream.addr() } as u64, context))
}

/// `None` if it must be made now.
///
/// # Safety
/// The arguments suit the hook's function.
#[inline]
pub unsafe fn call(known: &mut Known, hook: &Hook, arguments: &Arguments, out: &mut Call) -> Option<()> {
    let [first, second, third, ..] = *arguments;
    let on = |known: &mut Known, stream| {
        let (key, context) = stream_key(stream).filter(|_| !captures::any())?;
        // SAFETY: the caller's promise.
        unsafe { known.is_stream_of(key, context) }.then_some((key, context))
    };
    let plain_event =
        |event: usize, context| (PLAIN_EVENTS.lock().get(&event) == Some(&context)).then_some(event as u64);
    // SAFETY: the caller's promise, and the table says where the arguments are.
    unsafe {
        match hook.row.effect {
            Effect::Submits(_, Job::Launch(_)) => {
                let launch = call::Call::read(hook, arguments)?;
                let (stream, context) = on(known, launch.stream)?;
                kernel(known, stream, context, &launch, out)?;
            }
            Effect::Submits(On::Stream(place), job) => {
                let (stream, _) = on(known, stream_of(hook, arguments[place]))?;
                known.write(stream, &transfer(job, arguments)?, out)?;
            }
            Effect::Records if third as u32 == 0 || !hook.name.starts_with("cuEventRecordWithFlags") => {
                let (stream, context) = on(known, stream_of(hook, second))?;
                out.record(stream, plain_event(first, context)?);
            }
            Effect::Awaits if third as u32 == 0 => {
                let (stream, context) = on(known, stream_of(hook, first))?;
                out.wait(stream, plain_event(second, context)?);
            }
            Effect::Launches => {
                let (stream, _) = on(known, stream_of(hook, second))?;
                out.graph(stream, first as u64, known.version_of_graph(first, stream)?);
            }
            _ => return None,
        }
    }
    Some(())
}

/// # Safety
/// The program is making the call, in this context.
#[inline]
unsafe fn kernel(known: &mut Known, stream: u64, context: usize, call: &call::Call, out: &mut Call) -> Option<()> {
    call.shape[0].iter().zip(LARGEST_GRID).all(|(side, most)| (1..=most).contains(side)).then_some(())?;
    // SAFETY: the caller's promise, and the layout is the function's.
    unsafe {
        let code = known.function(context, call.function)?;
        let arguments = out.kernel(stream, code.id, call.shape, call.shared_bytes, code.bytes);
        call.copy_arguments(&code.layout, arguments)
    }
}

/// Whether the call is that very launch, with nothing left to learn of its stream or its function.
///
/// # Safety
/// The arguments suit the hook's function, which launches a kernel.
#[inline]
pub unsafe fn is_launch(known: &Known, hook: &Hook, arguments: &Arguments, expected: Said) -> bool {
    // SAFETY: the caller's promise, and the layout is the function's.
    let compare = || unsafe {
        let call = call::Call::read(hook, arguments)?;
        let (stream, context) = stream_key(call.stream)?;
        // A function is one context's, so this also finds that the stream's is current.
        let code = known.described(context, call.function)?;
        Some(call.is(expected, [stream, code.id], &code.layout))
    };
    compare() == Some(true)
}

/// Writes a copy or fill with no look at its memory. That serves to compare it with one in a held round, whose memory is live.
///
/// # Safety
/// The arguments suit the hook's function, whose job may be held.
#[inline(never)]
pub unsafe fn unchecked_transfer(known: &Known, hook: &Hook, arguments: &Arguments, out: &mut Call) -> Option<()> {
    let Effect::Submits(On::Stream(place), job) = hook.row.effect else { return None };
    let (stream, context) = stream_key(stream_of(hook, arguments[place]))?;
    (known.streams.get(&stream)?.home.context == context).then_some(())?;
    // SAFETY: the caller's promise.
    match unsafe { transfer(job, arguments)? } {
        Work::Copy(copy) => out.copy(stream, &copy),
        Work::Fill(fill) => out.fill(stream, &fill),
        _ => return None,
    }
    Some(())
}

fn rows(address: u64, pitch: u64, extent: Extent) -> Option<Pitched> {
    (extent.row_bytes > 0 && extent.rows > 0 && pitch >= extent.row_bytes).then_some(())?;
    let row_pitch = if extent.rows == 1 { extent.row_bytes } else { pitch };
    let slice_pitch = row_pitch.checked_mul(extent.rows)?;
    address.checked_add(slice_pitch).map(|_| Pitched { address, row_pitch, slice_pitch })
}

/// # Safety
/// The arguments suit a function that submits this job.
unsafe fn transfer(job: Job, arguments: &Arguments) -> Option<Work<()>> {
    let [to, second, third, fourth, fifth, ..] = arguments.map(|word| word as u64);
    let fill = |pitch: Option<u64>, value: u64, count: u64, height, element_bytes: u8| {
        let extent = Extent { row_bytes: count.checked_mul(element_bytes.into())?, rows: height, slices: 1 };
        let pitch = pitch.unwrap_or(extent.row_bytes);
        let to = rows(to, pitch, extent).filter(|_| (to | pitch).is_multiple_of(element_bytes.into()))?;
        Some(Work::Fill(Fill { to, extent, value: value as u32 & u32::MAX >> (32 - 8 * element_bytes), element_bytes }))
    };
    match job {
        Job::Fill(element) => fill(None, second, third, 1, element),
        Job::Fill2D(element) => fill(Some(second), third, fourth, fifth, element),
        // SAFETY: the caller's promise.
        Job::Copy2D => unsafe { copy_in_2d(arguments[0] as _) }.map(Work::Copy),
        _ => {
            let extent = Extent { row_bytes: third, rows: 1, slices: 1 };
            Some(Work::Copy(Transfer { to: rows(to, third, extent)?, from: rows(second, third, extent)?, extent }))
        }
    }
}

/// # Safety
/// It is null, or describes a copy. That is read field by field, as it may hold what no enum does.
unsafe fn copy_in_2d(copy: *const CUDA_MEMCPY2D) -> Option<Transfer> {
    if copy.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let extent = Extent { row_bytes: (*copy).WidthInBytes as u64, rows: (*copy).Height as u64, slices: 1 };
        let side = |kind: *const CUmemorytype, base: u64, at: [usize; 3]| {
            let by_address =
                [CUmemorytype::CU_MEMORYTYPE_DEVICE, CUmemorytype::CU_MEMORYTYPE_UNIFIED].map(|it| it as u32);
            let [x, y, pitch] = at.map(|it| it as u64);
            (by_address.contains(&*kind.cast()) && x.checked_add(extent.row_bytes)? <= pitch).then_some(())?;
            rows(base.checked_add(y.checked_mul(pitch)?.checked_add(x)?)?, pitch, extent)
        };
        let (from, to) = (&raw const (*copy).srcMemoryType, &raw const (*copy).dstMemoryType);
        let from = side(from, (*copy).srcDevice, [(*copy).srcXInBytes, (*copy).srcY, (*copy).srcPitch])?;
        let to = side(to, (*copy).dstDevice, [(*copy).dstXInBytes, (*copy).dstY, (*copy).dstPitch])?;
        Some(Transfer { to, from, extent })
    }
}
