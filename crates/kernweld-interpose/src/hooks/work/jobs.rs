//! What a piece of submitted work touches, and whether it can block.

use super::super::call::Call;
use super::super::effect::Job;
use super::{Arguments, Hook, conducts};
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUmemorytype};
use kernweld_exec::{Conduct, Touches, Track};
use std::ops::Range;
use std::sync::Arc;

/// `None` if it does nothing.
///
/// # Safety
/// The arguments suit the hook's function, which submits this job.
pub unsafe fn read(
    job: Job,
    hook: &Hook,
    arguments: &Arguments,
    track: &Track,
) -> Option<(Touches, Option<Arc<Conduct>>)> {
    let everything = || Touches::Spans { read: 0..u64::MAX, written: 0..u64::MAX };
    let [first, second, third, fourth, fifth, ..] = arguments.map(|word| word as u64);
    let spans = |read: Range<u64>, written: Range<u64>| {
        (!read.is_empty() || !written.is_empty()).then_some((Touches::Spans { read, written }, None))
    };
    // SAFETY: the caller's promise. A description is read field by field, as it may hold what no enum does.
    unsafe {
        match job {
            Job::Kernel(place) => Some((Touches::Anything, Some(conducts::of_function(arguments[place])))),
            Job::Launch(place) => {
                let conduct = conducts::of_function(arguments[place]);
                Some((track.touches(|| conducts::describe_launch(Call::read(hook, arguments)?)), Some(conduct)))
            }
            Job::Copy { to, from, bytes } => {
                let side = |place: usize| span(arguments[place] as u64, arguments[bytes] as u64);
                spans(from.map_or(0..0, side), to.map_or(0..0, side))
            }
            Job::Copy2D => sides_in_2d(arguments[0] as _).and_then(|[from, to]| spans(from, to)),
            Job::Copy3D => sides_in_3d(arguments[0] as _).and_then(|[from, to]| spans(from, to)),
            Job::Fill(element) => spans(0..0, span(first, third.saturating_mul(element.into()))),
            Job::Fill2D(element) => {
                spans(0..0, rows(first, 0, fourth.saturating_mul(element.into()), second, 0, fifth))
            }
            Job::WriteValue(bytes) => spans(0..0, span(second, bytes.into())),
            Job::WaitValue(bytes) => Some((
                Touches::Spans { read: span(second, bytes.into()), written: 0..0 },
                Some(Conduct::wait().clone()),
            )),
            Job::Calls => Some((Touches::Nothing, Some(Conduct::host_function().clone()))),
            Job::Waits => Some((Touches::Nothing, Some(Conduct::wait().clone()))),
            Job::Passes | Job::Frees => None,
            Job::Touches => Some((everything(), None)),
            Job::Anything => Some((everything(), Some(Conduct::wait().clone()))),
        }
    }
}

fn span(start: u64, bytes: u64) -> Range<u64> {
    start..start.saturating_add(bytes)
}

/// All from the first byte of a rectangle to its last.
fn rows(base: u64, x: u64, width: u64, pitch: u64, y: u64, height: u64) -> Range<u64> {
    let pitch = if pitch == 0 { x.saturating_add(width) } else { pitch };
    let start = base.saturating_add(y.saturating_mul(pitch)).saturating_add(x);
    if width == 0 || height == 0 { 0..0 } else { span(start, (height - 1).saturating_mul(pitch).saturating_add(width)) }
}

/// Where one side of a copy starts. An array has no address that a plan could use.
fn base(kind: u32, host: usize, device: u64) -> Option<u64> {
    let is = |known: CUmemorytype| kind == known as u32;
    (!is(CUmemorytype::CU_MEMORYTYPE_ARRAY)).then_some(if is(CUmemorytype::CU_MEMORYTYPE_HOST) {
        host as u64
    } else {
        device
    })
}

macro_rules! base {
    ($copy:ident: $kind:ident, $host:ident, $device:ident) => {
        base(*(&raw const (*$copy).$kind).cast(), (*$copy).$host.addr(), (*$copy).$device)
    };
}

/// # Safety
/// It is null, or describes a copy.
unsafe fn sides_in_2d(copy: *const CUDA_MEMCPY2D) -> Option<[Range<u64>; 2]> {
    // SAFETY: the caller's promise.
    (!copy.is_null()).then(|| unsafe {
        let (width, height) = ((*copy).WidthInBytes as u64, (*copy).Height as u64);
        let side = |base: Option<u64>, at: [usize; 3]| {
            let [x, pitch, y] = at.map(|it| it as u64);
            base.map_or(0..0, |base| rows(base, x, width, pitch, y, height))
        };
        [
            side(base!(copy: srcMemoryType, srcHost, srcDevice), [(*copy).srcXInBytes, (*copy).srcPitch, (*copy).srcY]),
            side(base!(copy: dstMemoryType, dstHost, dstDevice), [(*copy).dstXInBytes, (*copy).dstPitch, (*copy).dstY]),
        ]
    })
}

/// # Safety
/// It is null, or describes a copy. One between peers has these fields in the same places.
unsafe fn sides_in_3d(copy: *const CUDA_MEMCPY3D) -> Option<[Range<u64>; 2]> {
    // SAFETY: the caller's promise.
    (!copy.is_null()).then(|| unsafe {
        let [width, height, depth] = [(*copy).WidthInBytes, (*copy).Height, (*copy).Depth].map(|it| it as u64);
        let side = |base: Option<u64>, at: [usize; 5]| {
            let [x, y, z, pitch, slice] = at.map(|it| it as u64);
            let slice = if slice == 0 { y.saturating_add(height) } else { slice };
            let all_rows = depth.saturating_sub(1).saturating_mul(slice).saturating_add(height);
            base.map_or(0..0, |base| rows(base, x, width, pitch, z.saturating_mul(slice).saturating_add(y), all_rows))
        };
        let from = [(*copy).srcXInBytes, (*copy).srcY, (*copy).srcZ, (*copy).srcPitch, (*copy).srcHeight];
        let to = [(*copy).dstXInBytes, (*copy).dstY, (*copy).dstZ, (*copy).dstPitch, (*copy).dstHeight];
        [
            side(base!(copy: srcMemoryType, srcHost, srcDevice), from),
            side(base!(copy: dstMemoryType, dstHost, dstDevice), to),
        ]
    })
}
